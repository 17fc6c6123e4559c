/* Reading one element. Small tensors are seen through, so that arithmetic on shapes stays on the host. */
#include "ir/build/parts.h"

enum {
    SMALL_TENSOR = 64,   /* in elements */
    INLINING_DEPTH = 400 /* the summed depth of the expressions that one extract may take in */
};

static const tw_scalar *element(tw_context *ctx, const tw_tensor *tensor, const tw_ix *const *index, int *budget);

static bool is_worth_inlining(tw_context *ctx, const tw_tensor *tensor, const tw_ix *const *index, int budget) {
    const tw_scalar *value = tensor->op->results[tensor->number].value;
    for (int i = 0; i < tensor->rank; i++)
        if (tw_leaves_have_var(index[i]->leaves)) return false;
    if (tw_is_literal(ctx) && tw_type_is_float(tensor->type)) return false; /* it is no size */
    if (value->depth >= budget || tw_scalar_contains(value, TW_SCALAR_FOLD)) return false;
    return !tw_scalar_contains(value, TW_SCALAR_READ) || tw_tensor_size(ctx, tensor)->hi <= SMALL_TENSOR;
}

static const tw_scalar *inline_read(tw_rewriter *rewriter, const tw_scalar *s) {
    if (s->kind != TW_SCALAR_READ) return NULL;
    return element(rewriter->ctx, s->tensor, tw_rewrite_index(rewriter, s->index_count, s->index), rewriter->data);
}

static const tw_scalar *element(tw_context *ctx, const tw_tensor *tensor, const tw_ix *const *index, int *budget) {
    if (!tensor->op || !is_worth_inlining(ctx, tensor, index, *budget)) return tw_scalar_read(ctx, tensor, index);
    const tw_scalar *value = tw_op_value(ctx, tensor->op, tensor->number, tw_op_point(ctx, tensor, index));
    *budget -= value->depth + 1;
    tw_rewriter rewriter = {.ctx = ctx, .hook = inline_read, .data = budget};
    return tw_rewrite(&rewriter, value);
}

const tw_scalar *tw_build_extract(tw_graph_builder *b, const tw_tensor *tensor, const tw_scalar *const *index) {
    tw_context *ctx = b->ctx;
    const tw_ix **point = TW_NEW(ctx, const tw_ix *, tensor->rank);
    const tw_scalar *is_inside = tw_scalar_bool(ctx, true);
    for (int i = 0; i < tensor->rank; i++) {
        if (tw_type_is_float(index[i]->type))
            tw_build_refuse(b, "index %d has type %s, not an integer type", i, tw_type_name(index[i]->type));
        point[i] = tw_scalar_to_ix(ctx, index[i]);
        is_inside = tw_test_and(ctx, is_inside, tw_test_within(ctx, point[i], tensor->shape[i]));
    }
    int budget = INLINING_DEPTH;
    if (tw_is_true(is_inside)) return element(ctx, tensor, point, &budget);
    const tw_check *check = tw_build_check(b, tw_build_message(b, "an index is out of range"));
    const tw_scalar *fault = tw_scalar_fault(ctx, tensor->type, check);
    return tw_is_false(is_inside) ? fault : tw_scalar_if(ctx, is_inside, element(ctx, tensor, point, &budget), fault);
}
