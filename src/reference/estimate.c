/* How much work a run would be. A node is computed once for each point of the loops that it depends on. */
#include "reference/machine.h"

enum { GUESS = 64 }; /* for a size or a number of trips that depends on computed data */

static int64_t known_or_guessed(const tw_ix *leaf, void *symbols) {
    return leaf->kind == TW_IX_SYMBOL ? ((const int64_t *)symbols)[leaf->constant] : GUESS;
}

static double extent_of(const tw_reference *r, const tw_ix *loop) {
    if (loop->extent->lo >= TW_MAX_SIZE) return GUESS; /* a while loop */
    return (double)tw_max(tw_ix_evaluate(loop->extent, known_or_guessed, r->symbols), 0);
}

static double node_work(const tw_reference *r, const tw_node *node, const tw_map *tokens, const tw_ix *lane_loop,
                        double width) {
    const tw_leaves leaves = node->scalar ? node->scalar->leaves : node->ix->leaves;
    double points = 1;
    for (int i = 0; i < leaves.count; i++)
        if (leaves.items[i]->kind == TW_IX_VAR && !tw_map_get(tokens, leaves.items[i]))
            points *= extent_of(r, leaves.items[i]);
    for (int i = 0; node->kind == TW_NODE_FOLD && i < node->nest->loop_count; i++)
        points *= extent_of(r, node->nest->loops[i]->ix);
    return points * (node->work + TW_NODE_OVERHEAD / (lane_loop && tw_leaves_have(leaves, lane_loop) ? width : 1));
}

static double result_work(tw_reference *r, const tw_result *result, const tw_formula *formula) {
    const tw_tensor *tensor = result->tensor;
    int64_t sizes[TW_MAX_RANK];
    tw_evaluate_sizes(r, tensor, sizes);
    double work = 1;
    for (int d = 0; d < tensor->rank; d++) work *= (double)tw_max(sizes[d], 0);
    if (work == 0) return 0;
    const int along = tw_lane_dimension(tensor->rank, sizes);
    const double width = tensor->rank ? (double)tw_min(sizes[along], TW_LANES) : 1;
    tw_map tokens = {0};
    TW_EACH (node, formula->nodes)
        if ((*node)->kind == TW_NODE_FOLD) tw_map_visit(r->ctx, &tokens, (*node)->nest->token->ix);
    TW_EACH (node, formula->nodes)
        if ((*node)->kind != TW_NODE_CONSTANT && (*node)->kind != TW_NODE_VARIABLE)
            work += node_work(r, *node, &tokens, tensor->rank ? result->dims[along] : NULL, width);
    return work;
}

typedef struct {
    tw_reference *r;
    tw_formula *formula;
    int64_t value;
} attempt;

static void evaluate(tw_context *ctx, void *data) {
    (void)ctx;
    attempt *a = data;
    a->value = tw_formula_integer(a->r, a->formula);
}

/* No op is run, so a value that reads one's result fails and stays a guess. */
static void define(tw_reference *r, const tw_planned_step *planned) {
    attempt a = {r, planned->value, GUESS};
    const bool is_quick = !tw_scalar_contains(planned->step->value, TW_SCALAR_FOLD);
    if (is_quick && tw_protect(r->ctx, evaluate, &a, NULL) == TW_NO_MEMORY)
        tw_raise(r->ctx, TW_NO_MEMORY, TW_NOWHERE, "out of memory");
    const tw_ix *symbol = planned->step->symbol;
    r->symbols[symbol->constant] = tw_max(symbol->lo, tw_min(a.value, symbol->hi));
}

static void pass_sizes(tw_reference *r, tw_tensor_list from, tw_tensor_list to) {
    for (int i = 0; i < to.count; i++) {
        int64_t sizes[TW_MAX_RANK];
        tw_evaluate_sizes(r, from.items[i], sizes);
        tw_bind_sizes(r, to.items[i], sizes);
    }
}

static double block_work(tw_reference *r, const tw_planned_block *block);

static double control_work(tw_reference *r, const tw_planned_step *planned) {
    const tw_step *step = planned->step;
    pass_sizes(r, step->inputs, step->blocks[0].parameters);
    const double first = block_work(r, &planned->blocks[0]);
    pass_sizes(r, step->blocks[0].results, step->blocks[1].parameters);
    const double second = block_work(r, &planned->blocks[1]);
    pass_sizes(r, step->blocks[0].results, step->results);
    if (step->kind == TW_STEP_IF) return first > second ? first : second;
    return (first + second) *
           (step->kind == TW_STEP_FOR ? (double)tw_max(tw_ix_value(step->trips, r->symbols), 0) : GUESS);
}

static double block_work(tw_reference *r, const tw_planned_block *block) {
    double work = 0;
    for (const tw_planned_step *planned = block->steps; planned < block->steps + block->block->steps.count; planned++) {
        const tw_step *step = planned->step;
        if (step->kind == TW_STEP_DEFINE) define(r, planned);
        if (planned->blocks[0].block) work += control_work(r, planned);
        for (int k = 0; step->kind == TW_STEP_OP && k < step->op->result_count; k++)
            if (planned->results[k]) work += result_work(r, &step->op->results[k], planned->results[k]);
        work += TW_LANES;
    }
    return work;
}

static void estimate(tw_reference *r, void *work) { *(double *)work = block_work(r, &r->body); }

tw_status tw_reference_estimate_work(const tw_reference_call *call, double *work, tw_error **error) {
    tw_reference *r;
    const tw_status status = tw_reference_begin(call, estimate, work, &r, error);
    tw_reference_close(r);
    return status;
}
