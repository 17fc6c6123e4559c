/* How much work a run would be. For each batch of lanes, a node is computed at each point of the folds' loops
 * that it depends on. */
#include "reference/machine.h"

enum { GUESS = 64 }; /* for a size or a number of trips that depends on computed data */

static int64_t known_or_guessed(const tw_ix *leaf, void *symbols) {
    return leaf->kind == TW_IX_SYMBOL ? ((const int64_t *)symbols)[leaf->constant] : GUESS;
}

static double extent_of(const tw_reference *r, const tw_ix *loop) {
    if (loop->extent->lo >= TW_MAX_SIZE) return GUESS; /* a while loop */
    return (double)tw_max(tw_ix_evaluate(loop->extent, known_or_guessed, r->symbols), 0);
}

typedef struct {
    tw_map uncounted; /* the result's loops and the folds' tokens */
    tw_map summed;    /* the loops whose steps go in lanes, as they do for a lone element */
    const tw_ix *lane_loop;
    double width;
} batch;

static double node_work(const tw_reference *r, const tw_node *node, const batch *b) {
    const int outer_loops = node->loops.count, own_loops = node->kind == TW_SCALAR_FOLD ? node->nest->loop_count : 0;
    double times = 1;
    bool is_summed = false, is_in_lanes = false;
    for (int i = 0; i < outer_loops + own_loops; i++) {
        const tw_ix *loop = (i < outer_loops ? node->loops.items[i] : node->nest->loops[i - outer_loops])->ix;
        if (loop->kind == TW_IX_VAR && !tw_map_get(&b->uncounted, loop)) times *= extent_of(r, loop);
        is_summed |= tw_map_get(&b->summed, loop) != NULL;
        is_in_lanes |= loop == b->lane_loop;
    }
    if (is_summed) return times * (TW_NODE_OVERHEAD / TW_LANES + node->work);
    return times * (TW_NODE_OVERHEAD + (is_in_lanes ? node->work * b->width : 0));
}

static double result_work(tw_reference *r, const tw_result *result, const tw_formula *formula) {
    const tw_tensor *tensor = result->tensor;
    int64_t sizes[TW_MAX_RANK];
    tw_evaluate_sizes(r, tensor, sizes);
    double elements = 1;
    for (int d = 0; d < tensor->rank; d++) elements *= (double)tw_max(sizes[d], 0);
    if (elements == 0) return 0;
    batch b = {.width = 1};
    if (tensor->rank) {
        const int along = tw_lane_dimension(tensor->rank, sizes);
        b.lane_loop = result->dims[along];
        b.width = (double)sizes[along] / (double)tw_ceil_div(sizes[along], TW_LANES);
    }
    for (int d = 0; d < tensor->rank; d++) tw_map_visit(r->ctx, &b.uncounted, result->dims[d]);
    TW_EACH (node, formula->nodes) {
        if ((*node)->kind != TW_SCALAR_FOLD) continue;
        const tw_loop_nest *nest = (*node)->nest;
        tw_map_visit(r->ctx, &b.uncounted, nest->token->ix);
        if (nest->term && b.width == 1) tw_map_visit(r->ctx, &b.summed, nest->loops[nest->loop_count - 1]->ix);
    }
    double work = TW_NODE_OVERHEAD + b.width;
    TW_EACH (node, formula->nodes)
        if ((*node)->kind != TW_SCALAR_CONST) work += node_work(r, *node, &b);
    return elements / b.width * work;
}

typedef struct {
    tw_reference *r;
    tw_formula *formula;
    int64_t value;
} attempt;

static void evaluate(tw_context *ctx TW_UNUSED, void *data) {
    attempt *a = data;
    a->value = tw_formula_integer(a->r, a->formula);
}

/* No op is run, so a value that reads one's result fails and stays a guess. */
static void define(tw_reference *r, const tw_planned_step *planned) {
    attempt a = {r, planned->value, GUESS};
    const bool is_quick = !tw_scalar_contains(planned->step->value, TW_SCALAR_FOLD);
    if (is_quick && tw_protect(r->ctx, evaluate, &a, NULL) == TW_NO_MEMORY) tw_raise_no_memory(r->ctx);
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
    return tw_reference_begin(call, estimate, work, NULL, error);
}
