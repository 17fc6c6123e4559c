/* The steps of fusion in order, and the function that comes of them. */
#include "fuse/internal.h"

static tw_block fuse_block(tw_fusion *f, const tw_block *block) {
    tw_context *ctx = f->ctx;
    tw_block fused = {.parameters = block->parameters, .results = block->results};
    TW_EACH (step, block->steps)
        if (tw_map_get(&f->hoisted, *step)) TW_PUSH(ctx, fused.steps, *step);
    TW_EACH (each, block->steps) {
        const tw_step *step = *each;
        const tw_node *node = step->kind == TW_STEP_OP ? &f->by_id[step->op->id] : NULL;
        if (tw_map_get(&f->hoisted, step) || (node && (!node->home || node->home->last != node))) continue;
        tw_work_at(ctx, step->loc);
        tw_step *copy = TW_COPY(ctx, step, 1);
        if (node) *copy = (tw_step){TW_STEP_DISPATCH, step->loc, .dispatch = tw_make_dispatch(f, node->home)};
        for (int i = 0; i < 2; i++) copy->blocks[i] = fuse_block(f, &step->blocks[i]);
        TW_PUSH(ctx, fused.steps, copy);
    }
    return fused;
}

const tw_function *tw_fuse(tw_context *ctx, const tw_function *function, const tw_fuse_options *options) {
    static const tw_fuse_options none;
    tw_fusion f = {ctx, function, options ? options : &none, .is_constant = TW_NEW(ctx, bool, function->tensor_count)};
    for (int i = 0; i < function->body.parameters.count && f.options->constant_arguments; i++)
        f.is_constant[function->body.parameters.items[i]->id] = f.options->constant_arguments[i];
    tw_unify_sizes(&f);
    tw_survey(&f);
    tw_cut(&f);
    tw_function *fused = TW_COPY(ctx, function, 1);
    fused->body = fuse_block(&f, &function->body);
    tw_work_at(ctx, TW_NOWHERE);
    return fused;
}
