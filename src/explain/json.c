/* An explanation as one JSON object. Any NULL makes the value that holds it NULL, so only the root is checked. */
#include "explain/explanation.h"

#include <jansson.h>

static json_t *appended(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0) return list;
    json_decref(list);
    return NULL;
}

static json_t *integers(int count, const int64_t *values) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) list = appended(list, json_integer(values[i]));
    return list;
}

static json_t *measured(double value) { return value > 0 ? json_real(value) : json_null(); }

static json_t *op_object(const tw_source_op *op) {
    return json_pack("{s:s, s:I}", "op", op->name, "line", (json_int_t)op->line);
}

static json_t *launch_object(const tw_launch_facts *launch) {
    return json_pack("{s:I, s:i, s:I, s:b}", "workgroups", (json_int_t)launch->workgroups, "threads", launch->threads,
                     "local_bytes", (json_int_t)launch->local_bytes, "first_run_only", launch->is_constant);
}

static json_t *loop_object(const tw_loop_facts *loop) {
    return json_pack("{s:I, s:I, s:I, s:b}", "extent", (json_int_t)loop->extent, "offset", (json_int_t)loop->offset,
                     "size", (json_int_t)loop->size, "reduction", loop->is_reduction);
}

static json_t *operand_object(const tw_operand_facts *operand) {
    return json_pack("{s:s, s:s, s:b, s:o, s:o}", "name", operand->name, "type", operand->type, "written",
                     operand->is_written, "offsets", integers(operand->rank, operand->offsets), "sizes",
                     integers(operand->rank, operand->sizes));
}

static json_t *trial_object(const tw_tuning_trial *trial) {
    return json_pack("{s:s, s:s, s:o}", "schedule", trial->schedule, "outcome", trial->outcome, "ms",
                     measured(trial->ms));
}

static json_t *kernel_object(const tw_kernel_facts *k) {
    json_t *ops = json_array(), *launches = json_array(), *loops = json_array(), *operands = json_array();
    json_t *missed = json_array(), *history = json_array();
    TW_EACH (op, k->ops) ops = appended(ops, op_object(op));
    TW_EACH (launch, k->launches) launches = appended(launches, launch_object(launch));
    TW_EACH (loop, k->loops) loops = appended(loops, loop_object(loop));
    TW_EACH (operand, k->operands) operands = appended(operands, operand_object(operand));
    TW_EACH (reason, k->missed) missed = appended(missed, json_string(*reason));
    TW_EACH (trial, k->history) history = appended(history, trial_object(trial));
    return json_pack("{s:i, s:o, s:o, s:s?, s:s, s:s, s:s, s:o, s:o, s:o, s:f, s:f, s:o, s:o, s:o, s:o}", "number",
                     k->number, "root", op_object(&k->root), "ops", ops, "stopped_by", k->stopped_by, "strategy",
                     k->strategy, "schedule", k->schedule, "origin", k->origin, "launches", launches, "loops", loops,
                     "operands", operands, "flops", k->flops, "bytes", k->bytes, "ms", measured(k->ms), "cycles",
                     measured(k->cycles), "missed", missed, "history", history);
}

static json_t *root_object(const tw_explanation *e) {
    json_t *kernels = json_array();
    TW_EACH (kernel, e->kernels) kernels = appended(kernels, kernel_object(kernel));
    return json_pack("{s:s, s:s, s:s, s:b, s:o}", "function", e->function, "device", e->device, "device_name",
                     e->hardware, "sizes_guessed", e->guesses_sizes, "kernels", kernels);
}

/* The size of the text, which is written if it fits; 0 when out of memory. */
static size_t dump(const tw_explanation *e, char *text, size_t capacity) {
    json_t *root = root_object(e);
    const size_t size = root ? json_dumpb(root, text, capacity, JSON_REAL_PRECISION(15)) : 0;
    json_decref(root);
    return size;
}

/* It is built twice, since the context may raise, and so must not allocate while the object is held. */
const char *tw_explanation_json(tw_context *ctx, const tw_explanation *e) {
    const size_t size = dump(e, NULL, 0);
    char *text = TW_NEW(ctx, char, size + 2);
    if (size == 0 || dump(e, text, size) != size) tw_raise_no_memory(ctx);
    text[size] = '\n';
    return text;
}
