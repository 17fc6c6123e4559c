#include "ir/ops/walk.h"

tw_walk tw_begin_walk(tw_graph_builder *b, int rank, const tw_ix *const *shape, int dimension, const tw_ix *steps) {
    return (tw_walk){rank, dimension, tw_build_loops(b, rank, shape), tw_ix_var(b->ctx, steps), tw_fold_token(b->ctx)};
}

const tw_scalar *tw_read_along(tw_context *ctx, const tw_walk *w, const tw_tensor *tensor, const tw_ix *position) {
    const tw_ix **index = TW_COPY(ctx, w->loops, w->rank);
    index[w->dimension] = position;
    return tw_scalar_read(ctx, tensor, index);
}

const tw_scalar *tw_end_walk(tw_context *ctx, const tw_walk *w, const tw_scalar *init, const tw_scalar *update) {
    return tw_scalar_fold(ctx, &(tw_fold){w->token, 1, 1, &w->step, &init, &update}, 0);
}
