/* Preparing a function to be run: which ops are needed, their formulas, and when each tensor dies.
 * Blocks are walked backwards, so the first use of a tensor that is met is its last. */
#include "reference/machine.h"

typedef struct {
    tw_reference *r;
    bool *is_used;             /* by tensor id */
    tw_planned_block **owners; /* likewise; NULL for a constant */
} planner;

static void use(planner *p, tw_tensor_list tensors) {
    TW_EACH (tensor, tensors) {
        const tw_planned_block *owner = p->owners[(*tensor)->id];
        if (!p->is_used[(*tensor)->id] && owner && owner->current) TW_PUSH(p->r->ctx, owner->current->dead, *tensor);
        p->is_used[(*tensor)->id] = true;
    }
}

static tw_formula *plan_formula(planner *p, const tw_scalar *value, int rank, const tw_ix *const *dims) {
    tw_formula *formula = tw_formula_compile(p->r, value, rank, dims);
    use(p, formula->reads);
    return formula;
}

static void plan_op(planner *p, tw_planned_step *planned) {
    const tw_op *op = planned->step->op;
    planned->results = TW_NEW(p->r->ctx, tw_formula *, op->result_count);
    for (int k = 0; k < op->result_count; k++) {
        const tw_result *result = &op->results[k];
        if (p->is_used[result->tensor->id] || tw_scalar_contains(result->value, TW_SCALAR_FAULT))
            planned->results[k] = plan_formula(p, result->value, result->tensor->rank, result->dims);
    }
}

static void find_owned(planner *p, tw_planned_block *planned) {
    tw_context *ctx = p->r->ctx;
    TW_EACH (parameter, planned->block->parameters) TW_PUSH(ctx, planned->owned, *parameter);
    TW_EACH (step, planned->block->steps) {
        TW_EACH (result, (*step)->results) TW_PUSH(ctx, planned->owned, *result);
        for (int k = 0; (*step)->kind == TW_STEP_OP && k < (*step)->op->result_count; k++)
            TW_PUSH(ctx, planned->owned, (*step)->op->results[k].tensor);
    }
}

/* `loop` is the WHILE step whose condition is evaluated at the block's end, or NULL. */
static void plan_block(planner *p, tw_planned_block *planned, const tw_block *block, tw_planned_step *loop) {
    *planned = (tw_planned_block){block, TW_NEW(p->r->ctx, tw_planned_step, block->steps.count)};
    find_owned(p, planned);
    TW_EACH (tensor, planned->owned) p->owners[(*tensor)->id] = planned;
    use(p, block->results);
    if (loop) loop->value = plan_formula(p, loop->step->value, 0, NULL);
    for (int i = block->steps.count - 1; i >= 0; i--) {
        const tw_step *step = block->steps.items[i];
        tw_planned_step *at = planned->current = &planned->steps[i];
        at->step = step;
        if (step->kind == TW_STEP_OP) plan_op(p, at);
        if (step->kind == TW_STEP_IF || step->kind == TW_STEP_FOR || step->kind == TW_STEP_WHILE) {
            plan_block(p, &at->blocks[1], &step->blocks[1], NULL);
            plan_block(p, &at->blocks[0], &step->blocks[0], step->kind == TW_STEP_WHILE ? at : NULL);
        }
        if (step->value && !at->value) at->value = plan_formula(p, step->value, 0, NULL);
        use(p, step->inputs);
    }
}

void tw_reference_plan(tw_reference *r) {
    const int count = r->call.function->tensor_count;
    planner p = {r, TW_NEW(r->ctx, bool, count), TW_NEW(r->ctx, tw_planned_block *, count)};
    plan_block(&p, &r->body, &r->call.function->body, NULL);
}
