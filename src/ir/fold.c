/* Making folds, with only the loops and the carried values that a result needs.
 * A FOLD's index is its token, then its loops. Its args are the inits, the updates and the condition, if any. */
#include "ir/scalar.h"

const tw_ix *tw_fold_token(tw_context *ctx) { return tw_ix_var(ctx, tw_ix_const(ctx, 2)); }

const tw_scalar *tw_scalar_carried(tw_context *ctx, tw_type type, const tw_ix *token, int number) {
    const tw_scalar node = {TW_SCALAR_CARRIED, type, .number = number, .index_count = 1, .index = &token};
    return tw_scalar_intern(ctx, node);
}

tw_fold tw_fold_of(const tw_scalar *s) {
    if (s->kind == TW_SCALAR_RESULT) s = s->args[0];
    const int count = s->arg_count / 2;
    const tw_scalar *condition = s->arg_count % 2 ? s->args[s->arg_count - 1] : NULL;
    return (tw_fold){s->index[0], s->index_count - 1, count, s->index + 1, s->args, s->args + count, condition};
}

typedef struct {
    tw_context *ctx;
    const tw_fold *fold;
    bool *is_needed;
    tw_scalar_list pending;
} needs;

static void need(needs *n, int number) {
    if (n->is_needed[number]) return;
    n->is_needed[number] = true;
    TW_PUSH(n->ctx, n->pending, n->fold->updates[number]);
}

static bool note_carried(const tw_scalar *s, void *data) {
    needs *n = data;
    if (s->kind == TW_SCALAR_CARRIED && s->index[0] == n->fold->token) need(n, s->number);
    return tw_leaves_have(s->leaves, n->fold->token);
}

static bool *needed_values(tw_context *ctx, const tw_fold *fold, int number) {
    needs n = {ctx, fold, TW_NEW(ctx, bool, fold->count)};
    tw_map seen = {0};
    need(&n, number);
    if (fold->condition) TW_PUSH(ctx, n.pending, fold->condition);
    for (int i = 0; i < n.pending.count && fold->count > 1; i++)
        tw_scalar_walk(ctx, n.pending.items[i], &seen, note_carried, &n);
    return n.is_needed;
}

const tw_scalar *tw_scalar_fold(tw_context *ctx, const tw_fold *fold, int number) {
    tw_rewriter rewriter = {ctx};
    tw_ix_list index = {0};
    TW_PUSH(ctx, index, fold->token);
    for (int i = 0; i < fold->loop_count; i++) {
        const tw_ix *loop = fold->loops[i];
        if (loop->extent->hi <= 0) return fold->inits[number];
        if (tw_ix_equals(loop->extent, 1) && !fold->condition)
            tw_bind(&rewriter, loop, tw_ix_const(ctx, 0));
        else
            TW_PUSH(ctx, index, loop);
    }

    const bool *is_needed = needed_values(ctx, fold, number);
    const bool is_one_step = index.count == 1 && !fold->condition;
    tw_scalar_list args = {0};
    int kept_number = 0;
    for (int i = 0; i < fold->count; i++) {
        if (!is_needed[i]) continue;
        const tw_type type = fold->inits[i]->type;
        if (is_one_step || args.count != i)
            tw_bind_scalar(&rewriter, tw_scalar_carried(ctx, type, fold->token, i),
                           is_one_step ? fold->inits[i] : tw_scalar_carried(ctx, type, fold->token, args.count));
        if (i == number) kept_number = args.count;
        TW_PUSH(ctx, args, fold->inits[i]);
    }
    if (is_one_step) return tw_rewrite(&rewriter, fold->updates[number]);
    for (int i = 0; i < fold->count; i++)
        if (is_needed[i]) TW_PUSH(ctx, args, tw_rewrite(&rewriter, fold->updates[i]));
    if (fold->condition) TW_PUSH(ctx, args, tw_rewrite(&rewriter, fold->condition));

    const tw_scalar *whole =
        tw_scalar_intern(ctx, (tw_scalar){TW_SCALAR_FOLD, TW_I1, .arg_count = args.count, .index_count = index.count,
                                          .args = args.items, .index = index.items});
    const tw_type type = fold->inits[number]->type;
    return tw_scalar_intern(ctx,
                            (tw_scalar){TW_SCALAR_RESULT, type, .number = kept_number, .arg_count = 1, .args = &whole});
}
