/* Describing a function to the caller: its arguments, its results and the weights that it lacks. */
#include "runtime/program/module.h"

#include "runtime/memory/view.h"

tw_parameter *tw_new_parameter(tw_context *ctx, tw_type type, int rank, const int64_t *sizes) {
    tw_parameter *parameter = TW_NEW(ctx, tw_parameter, 1);
    *parameter = (tw_parameter){.type_name = tw_type_name(type),
                                .dtype = tw_dtype_of(type),
                                .bits = tw_type_bits(type),
                                .rank = rank,
                                .sizes = TW_COPY(ctx, sizes, rank)};
    return parameter;
}

void tw_give_sign(tw_context *ctx, tw_parameter *parameter, char sign) {
    if (!sign) return;
    parameter->type_name = tw_format(ctx, "%c%s", sign, parameter->type_name);
    if (sign == 'u' && parameter->bits == parameter->dtype.bits && parameter->dtype.code == kDLInt)
        parameter->dtype.code = kDLUInt;
}

static const tw_parameter *const *describe_declared(tw_context *ctx, int count, const tw_declared *declared) {
    const tw_parameter **parameters = TW_NEW(ctx, const tw_parameter *, count);
    for (int i = 0; i < count; i++) {
        tw_parameter *parameter = tw_new_parameter(ctx, declared[i].type, declared[i].rank, declared[i].sizes);
        parameter->is_scalar = declared[i].is_scalar;
        tw_give_sign(ctx, parameter, declared[i].sign);
        parameters[i] = parameter;
    }
    return parameters;
}

typedef struct {
    tw_context *ctx;
    tw_map seen;
    TW_LIST(const tw_parameter *) weights;
} weight_finder;

static void note_tensor(weight_finder *f, const tw_tensor *tensor) {
    if (tensor->kind != TW_TENSOR_CONSTANT || tensor->data || !tw_map_visit(f->ctx, &f->seen, tensor)) return;
    int64_t sizes[TW_MAX_RANK];
    for (int d = 0; d < tensor->rank; d++) sizes[d] = tensor->shape[d]->constant;
    tw_parameter *weight = tw_new_parameter(f->ctx, tensor->type, tensor->rank, sizes);
    weight->name = tensor->name;
    TW_PUSH(f->ctx, f->weights, weight);
}

static bool note_if_read(const tw_scalar *s, void *data) {
    if (s->kind == TW_SCALAR_READ) note_tensor(data, s->tensor);
    return tw_scalar_contains(s, TW_SCALAR_READ);
}

static void find_weights(weight_finder *f, const tw_block *block) {
    TW_EACH (at, block->steps) {
        const tw_step *step = *at;
        for (int i = 0; step->op && i < step->op->result_count; i++)
            tw_scalar_walk(f->ctx, step->op->results[i].value, &f->seen, note_if_read, f);
        if (step->value) tw_scalar_walk(f->ctx, step->value, &f->seen, note_if_read, f);
        TW_EACH (input, step->inputs) note_tensor(f, *input);
        for (int side = 0; side < 2; side++) find_weights(f, &step->blocks[side]);
    }
    TW_EACH (result, block->results) note_tensor(f, *result);
}

static const tw_function *simplified_alone(tw_context *ctx, const tw_function *function) {
    tw_function *copy = TW_COPY(ctx, function, 1);
    copy->as_read = NULL;
    return copy;
}

/* A weight that simplifying drops is not asked of the user. */
static const tw_function *choose_for_reference(tw_context *ctx, const tw_function *function, int weight_count) {
    if (!function->as_read) return function;
    weight_finder finder = {ctx};
    find_weights(&finder, &function->as_read->body);
    return finder.weights.count == weight_count ? function->as_read : simplified_alone(ctx, function);
}

tw_module *tw_module_of(tw_context *ctx, const tw_function *function) {
    weight_finder finder = {ctx};
    find_weights(&finder, &function->body);
    const int argument_count = function->body.parameters.count, result_count = function->body.results.count;
    const tw_interface interface = {.name = function->name,
                                    .argument_count = argument_count,
                                    .result_count = result_count,
                                    .weight_count = finder.weights.count,
                                    .arguments = describe_declared(ctx, argument_count, function->declared_arguments),
                                    .results = describe_declared(ctx, result_count, function->declared_results),
                                    .weights = finder.weights.items};
    tw_module *module = TW_NEW(ctx, tw_module, 1);
    *module = (tw_module){1, ctx, function, choose_for_reference(ctx, function, finder.weights.count), interface};
    return module;
}

tw_status tw_require_function(const tw_module *module, const char *to, tw_error **error) {
    if (module->is_donated)
        return tw_fail(error, TW_UNSUPPORTED, "the module was donated to its program, and is needed to %s", to);
    if (module->function) return TW_OK;
    return tw_fail(error, TW_UNSUPPORTED, "a bundle holds compiled code and not the program, which is needed to %s",
                   to);
}

void tw_module_free(tw_module *module) {
    if (module && !--module->users) tw_context_free(module->ctx);
}
