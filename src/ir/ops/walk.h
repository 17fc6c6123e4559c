/* Ops in which each element of the result walks along one dimension of a tensor. */
#ifndef TW_IR_OPS_WALK_H
#define TW_IR_OPS_WALK_H

#include "ir/build/build.h"

/* A fold over `step`, for the element at `loops`. */
typedef struct {
    int rank, dimension;
    const tw_ix **loops, *step, *token;
} tw_walk;

tw_walk tw_begin_walk(tw_graph_builder *b, int rank, const tw_ix *const *shape, int dimension, const tw_ix *steps);
/* The element at `position` along the dimension, in the walk's own row. */
const tw_scalar *tw_read_along(tw_context *ctx, const tw_walk *w, const tw_tensor *tensor, const tw_ix *position);
/* The last value of the one that it carries. */
const tw_scalar *tw_end_walk(tw_context *ctx, const tw_walk *w, const tw_scalar *init, const tw_scalar *update);

#endif
