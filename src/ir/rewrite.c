/* Substituting into index and scalar expressions. */
#include "ir/graph.h"

void tw_bind(tw_rewriter *rewriter, const tw_ix *leaf, const tw_ix *value) {
    if (leaf == value) return;
    tw_map_put(rewriter->ctx, &rewriter->done, leaf, value);
    TW_PUSH(rewriter->ctx, rewriter->bound, leaf);
}

void tw_bind_scalar(tw_rewriter *rewriter, const tw_scalar *node, const tw_scalar *value) {
    tw_map_put(rewriter->ctx, &rewriter->done, node, value);
    if (node->kind == TW_SCALAR_CARRIED)
        TW_PUSH(rewriter->ctx, rewriter->bound, node->index[0]);
    else
        rewriter->replaces_scalars = true;
}

/* Whether a value with these leaves may change. With many bindings, rewriting it is quicker than finding out. */
static bool touches(const tw_rewriter *rewriter, tw_leaves leaves) {
    enum { FEW = 8 };
    if (rewriter->bound.count <= FEW) return tw_leaves_have_any(leaves, rewriter->bound.count, rewriter->bound.items);
    return leaves.count > 0;
}

static bool sees_every_scalar(const tw_rewriter *rewriter) { return rewriter->hook || rewriter->replaces_scalars; }

const tw_ix **tw_rewrite_index(tw_rewriter *rewriter, int count, const tw_ix *const *index) {
    const tw_ix **rewritten = TW_NEW(rewriter->ctx, const tw_ix *, count);
    for (int i = 0; i < count; i++) rewritten[i] = index[i] ? tw_rewrite_ix(rewriter, index[i]) : NULL;
    return rewritten;
}

const tw_ix *tw_rewrite_ix(tw_rewriter *rewriter, const tw_ix *e) {
    if (!touches(rewriter, e->leaves) && !(e->has_opaque && sees_every_scalar(rewriter))) return e;
    const tw_ix *result = tw_map_get(&rewriter->done, e);
    if (result) return result;
    tw_context *ctx = rewriter->ctx;
    if (e->kind == TW_IX_OPAQUE)
        result = tw_scalar_to_ix(ctx, tw_rewrite(rewriter, e->payload));
    else if (e->count)
        result = tw_ix_rebuild(ctx, e, tw_rewrite_index(rewriter, e->count, e->args));
    else
        return e;
    tw_map_put(ctx, &rewriter->done, e, result);
    return result;
}

static const tw_scalar *const *rewrite_all(tw_rewriter *rewriter, int count, const tw_scalar *const *scalars) {
    const tw_scalar **rewritten = TW_NEW(rewriter->ctx, const tw_scalar *, count);
    for (int i = 0; i < count; i++) rewritten[i] = tw_rewrite(rewriter, scalars[i]);
    return rewritten;
}

/* A loop whose extent changes becomes another variable. Two folds can share a variable and differ in its new extent,
 * so that renaming is a rewrite of its own. */
static const tw_scalar *rewrite_result(tw_rewriter *rewriter, const tw_scalar *s) {
    tw_context *ctx = rewriter->ctx;
    tw_fold fold = tw_fold_of(s);
    const tw_scalar *node = s->args[0];
    const tw_ix **loops = TW_COPY(ctx, fold.loops, fold.loop_count);
    tw_rewriter renamer = {ctx};
    for (int i = 0; i < fold.loop_count; i++) {
        const tw_ix *extent = tw_rewrite_ix(rewriter, tw_rewrite_ix(&renamer, loops[i]->extent));
        loops[i] = tw_ix_resized(ctx, loops[i], extent);
        tw_bind(&renamer, fold.loops[i], loops[i]);
    }
    const tw_scalar *const *args =
        rewrite_all(rewriter, node->arg_count, rewrite_all(&renamer, node->arg_count, node->args));
    const tw_scalar *condition = fold.condition ? args[node->arg_count - 1] : NULL;
    fold = (tw_fold){fold.token, fold.loop_count, fold.count, loops, args, args + fold.count, condition};
    return tw_scalar_fold(ctx, &fold, s->number);
}

const tw_scalar *tw_scalar_remake(tw_context *ctx, tw_scalar node) {
    switch (node.kind) {
    case TW_SCALAR_OP: return tw_scalar_op(ctx, node.op, node.type, node.args);
    case TW_SCALAR_IF: return tw_scalar_if(ctx, node.args[0], node.args[1], node.args[2]);
    case TW_SCALAR_INDEX: return tw_scalar_index(ctx, node.type, node.index[0]);
    case TW_SCALAR_TEST: return tw_test_nonnegative(ctx, node.index[0]);
    case TW_SCALAR_READ: return tw_scalar_read(ctx, node.tensor, node.index);
    default: return tw_scalar_intern(ctx, node);
    }
}

static const tw_scalar *rebuild(tw_rewriter *rewriter, const tw_scalar *s) {
    if (s->kind == TW_SCALAR_RESULT) return rewrite_result(rewriter, s);
    if (s->kind == TW_SCALAR_CARRIED || (!s->arg_count && !s->index_count)) return s;
    const tw_scalar *args[3] = {0};
    for (int i = 0; i < s->arg_count; i++) {
        args[i] = tw_rewrite(rewriter, s->args[i]);
        if (s->kind == TW_SCALAR_IF && args[0]->kind == TW_SCALAR_CONST)
            return tw_rewrite(rewriter, s->args[tw_is_true(args[0]) ? 1 : 2]);
    }
    tw_scalar node = *s;
    node.args = args;
    if (s->index_count) node.index = tw_rewrite_index(rewriter, s->index_count, s->index);
    return tw_scalar_remake(rewriter->ctx, node);
}

const tw_scalar *tw_rewrite(tw_rewriter *rewriter, const tw_scalar *s) {
    if (!sees_every_scalar(rewriter) && !touches(rewriter, s->leaves)) return s;
    const tw_scalar *result = tw_map_get(&rewriter->done, s);
    if (result) return result;
    if (rewriter->hook) result = rewriter->hook(rewriter, s);
    if (!result) result = rebuild(rewriter, s);
    tw_map_put(rewriter->ctx, &rewriter->done, s, result);
    return result;
}
