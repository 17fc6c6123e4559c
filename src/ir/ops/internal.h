/* What the composite ops share: walks along a dimension, and what a scatter uses of sorting. */
#ifndef TW_IR_OPS_INTERNAL_H
#define TW_IR_OPS_INTERNAL_H

#include "ir/build/parts.h"
#include "ir/ops/composite.h"

/* A fold over `step`, in which the element at `loops` walks along one dimension of a tensor. */
typedef struct {
    int rank, dimension;
    const tw_ix **loops, *step, *token;
} tw_walk;

static inline tw_walk tw_begin_walk(tw_graph_builder *b, int rank, const tw_ix *const *shape, int dimension,
                                    const tw_ix *steps) {
    return (tw_walk){rank, dimension, tw_build_loops(b, rank, shape), tw_ix_var(b->ctx, steps), tw_fold_token(b->ctx)};
}

/* The element at `position` along the dimension, in the walk's own row. */
static inline const tw_scalar *tw_read_along(tw_context *ctx, const tw_walk *w, const tw_tensor *tensor,
                                             const tw_ix *position) {
    const tw_ix **index = TW_COPY(ctx, w->loops, w->rank);
    index[w->dimension] = position;
    return tw_scalar_read(ctx, tensor, index);
}

/* The last value of the one that it carries. */
static inline const tw_scalar *tw_end_walk(tw_context *ctx, const tw_walk *w, const tw_scalar *init,
                                           const tw_scalar *update) {
    return tw_scalar_fold(ctx, &(tw_fold){w->token, 1, 1, &w->step, &init, &update}, 0);
}

/* Whether a row of that length is ordered by merging. Any other takes quadratic time. */
static inline bool tw_is_merged(const tw_ix *length) {
    return tw_ix_is_const(length) && length->constant > 512 && length->constant <= INT32_MAX / 4;
}

/* For each integer from 0 to `limit`, how many of the ascending i64 `keys` are below it. Their count is static. */
const tw_tensor *tw_build_counts_below(tw_graph_builder *b, const tw_tensor *keys, const tw_ix *limit);

#endif
