/* What the composite ops share: walks along a dimension, binary searches, and passes that the host repeats. */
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

/* The shape of `like`, with another size along one dimension. */
static inline const tw_ix **tw_shape_with(tw_context *ctx, const tw_tensor *like, int dimension, const tw_ix *size) {
    const tw_ix **shape = TW_COPY(ctx, like->shape, like->rank);
    shape[dimension] = size;
    return shape;
}

/* Positions in a row that is sorted are i32. */

enum { TW_LONGEST_SORT = 1 << 30 };

static inline const tw_scalar *tw_position(tw_context *ctx, const tw_ix *e) {
    return tw_scalar_unary(ctx, TW_OP_INDEX_CAST, TW_I32, tw_scalar_index(ctx, TW_INDEX, e));
}

/* The index from 0 to `most` that is nearest to an i32. */
static inline const tw_ix *tw_clamped(tw_context *ctx, const tw_scalar *position, const tw_ix *most) {
    position = tw_scalar_binary(ctx, TW_OP_MINSI, position, tw_position(ctx, most));
    return tw_scalar_to_ix(ctx, tw_scalar_binary(ctx, TW_OP_MAXSI, position, tw_scalar_zero(ctx, TW_I32)));
}

/* A binary search for the first position that fails a test, which the caller builds from `tried`. */
typedef struct {
    const tw_ix *token;
    const tw_scalar *low, *high, *tried;
} tw_bisection;

tw_bisection tw_begin_bisection(tw_context *ctx);
/* It tries positions from `low` up to but not including `high`, and gives `high` if they pass. */
const tw_scalar *tw_end_bisection(tw_context *ctx, const tw_bisection *search, const tw_scalar *low,
                                  const tw_scalar *high, const tw_scalar *passes);

/* A loop of the host. Ops that are built between the two calls make its body, which keeps the tensors' shapes. */
typedef struct {
    tw_step *step;
    tw_block *outer;
    const tw_ix *number; /* of the pass, from 0 */
    tw_tensor_list tensors;
} tw_passes;

tw_passes tw_begin_passes(tw_graph_builder *b, const tw_ix *count, tw_tensor_list first);
tw_tensor_list tw_end_passes(tw_graph_builder *b, const tw_passes *passes, tw_tensor_list next);

#endif
