/* Common subexpressions among ops. Every op has variables of its own, so two are compared in a shared set. */
#include "ir/build/parts.h"

#include <string.h>

struct tw_reuse {
    const tw_ix *vars[TW_MAX_RANK + TW_MAX_LOOPS], *token;
    tw_map earlier; /* from a value in those variables to the last op that has it */
};

typedef struct {
    const tw_block *block;
    const tw_tensor *tensor;
} computed;

static const tw_ix *shared_var(tw_context *ctx, struct tw_reuse *reuse, int number, const tw_ix *extent) {
    if (!reuse->vars[number]) reuse->vars[number] = tw_ix_var(ctx, extent);
    return tw_ix_resized(ctx, reuse->vars[number], extent);
}

/* NULL for a result with folds other than one plain reduction at the top. */
static const tw_scalar *shared_form(tw_context *ctx, struct tw_reuse *reuse, const tw_result *result) {
    tw_rewriter rewriter = {ctx};
    for (int i = 0; i < result->tensor->rank; i++)
        if (result->dims[i]->kind == TW_IX_VAR)
            tw_bind(&rewriter, result->dims[i], shared_var(ctx, reuse, i, result->dims[i]->extent));
    if (!tw_scalar_contains(result->value, TW_SCALAR_FOLD)) return tw_rewrite(&rewriter, result->value);
    if (result->value->kind != TW_SCALAR_RESULT) return NULL;

    const tw_fold fold = tw_fold_of(result->value);
    const tw_ix *loops[TW_MAX_LOOPS];
    if (fold.count != 1 || fold.condition || fold.loop_count > TW_MAX_LOOPS) return NULL;
    for (int i = 0; i < fold.loop_count; i++) {
        if (tw_leaves_have_var(fold.loops[i]->extent->leaves)) return NULL;
        loops[i] = shared_var(ctx, reuse, TW_MAX_RANK + i, fold.loops[i]->extent);
        tw_bind(&rewriter, fold.loops[i], loops[i]);
    }
    const tw_type type = result->value->type;
    tw_bind_scalar(&rewriter, tw_scalar_carried(ctx, type, fold.token, 0),
                   tw_scalar_carried(ctx, type, reuse->token, 0));
    const tw_scalar *init = tw_rewrite(&rewriter, fold.inits[0]), *update = tw_rewrite(&rewriter, fold.updates[0]);
    return tw_scalar_fold(ctx, &(tw_fold){reuse->token, fold.loop_count, 1, loops, &init, &update}, 0);
}

const tw_tensor *tw_build_reuse(tw_graph_builder *b, const tw_tensor *tensor) {
    tw_context *ctx = b->ctx;
    if (tw_is_literal(ctx)) return tensor;
    if (!b->reuse) {
        b->reuse = TW_NEW(ctx, struct tw_reuse, 1);
        b->reuse->token = tw_fold_token(ctx);
    }
    const tw_scalar *form = shared_form(ctx, b->reuse, &tensor->op->results[tensor->number]);
    if (!form) return tensor;
    const computed *earlier = tw_map_get(&b->reuse->earlier, form);
    if (earlier && earlier->block == b->block && earlier->tensor->rank == tensor->rank &&
        !memcmp(earlier->tensor->shape, tensor->shape, (size_t)tensor->rank * sizeof(const tw_ix *)))
        return earlier->tensor;
    tw_map_put(ctx, &b->reuse->earlier, form, TW_COPY(ctx, (&(computed){b->block, tensor}), 1));
    return tensor;
}
