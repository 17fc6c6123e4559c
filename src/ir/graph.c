/* Moving between an op's loops and its results' indices. */
#include "ir/graph.h"

const tw_ix *tw_tensor_size(tw_context *ctx, const tw_tensor *tensor) {
    return tw_ix_product(ctx, tensor->rank, tensor->shape);
}

static tw_rewriter at_point(tw_context *ctx, const tw_op *op, const tw_ix *const *point) {
    tw_rewriter rewriter = {ctx};
    for (int i = 0; i < op->loop_count; i++)
        if (!op->is_reduction[i]) tw_bind(&rewriter, op->loops[i], point[i]);
    return rewriter;
}

const tw_ix **tw_op_index(tw_context *ctx, const tw_op *op, int number, const tw_ix *const *point) {
    tw_rewriter rewriter = at_point(ctx, op, point);
    return tw_rewrite_index(&rewriter, op->results[number].tensor->rank, op->results[number].dims);
}

const tw_ix **tw_op_point(tw_context *ctx, const tw_tensor *tensor, const tw_ix *const *index) {
    const tw_op *op = tensor->op;
    const tw_ix **point = TW_NEW(ctx, const tw_ix *, op->loop_count);
    for (int i = 0; i < op->loop_count; i++) {
        if (op->is_reduction[i]) continue;
        point[i] = tw_ix_const(ctx, 0);
        for (int d = 0; d < tensor->rank; d++)
            if (op->results[tensor->number].dims[d] == op->loops[i] && !tw_ix_equals(op->loops[i]->extent, 1))
                point[i] = index[d];
    }
    return point;
}

const tw_scalar *tw_op_value(tw_context *ctx, const tw_op *op, int number, const tw_ix *const *point) {
    tw_rewriter rewriter = at_point(ctx, op, point);
    return tw_rewrite(&rewriter, op->results[number].value);
}
