/* Between tensors and their elements. Small tensors are seen through, so that work on shapes stays on the host. */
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
    if (!tensor->op || tensor->op->is_stored || !is_worth_inlining(ctx, tensor, index, *budget))
        return tw_scalar_read(ctx, tensor, index);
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
    const tw_scalar *value =
        tw_is_false(is_inside) ? tw_scalar_zero(ctx, tensor->type) : element(ctx, tensor, point, &budget);
    return tw_build_checked(b, is_inside, value, tw_build_message(b, "an index is out of range"));
}

/* Each element of one op costs a choice among all. So a large tensor is made in pieces, which fusion keeps apart and
 * which share a kernel where they are alike, and its constants are read from a table. */
const tw_tensor *tw_build_elements(tw_graph_builder *b, tw_type type, int rank, const tw_ix *const *shape,
                                   const tw_scalar *const *elements) {
    enum { PIECE = 32 };
    tw_context *ctx = b->ctx;
    const int64_t count = tw_ix_product(ctx, rank, shape)->constant;
    if (count <= SMALL_TENSOR) {
        const tw_ix **loops = tw_build_loops(b, rank, shape), *position = tw_ix_linearise(ctx, rank, loops, shape);
        return tw_build_map(b, rank, loops,
                            count ? tw_scalar_choice(ctx, position, (int)count, elements) : tw_scalar_zero(ctx, type));
    }
    void *constants = tw_alloc(ctx, (size_t)count, (size_t)tw_type_size(type));
    const tw_tensor *table = tw_build_constant(b, type, 1, &count, constants, NULL);
    tw_tensor_list pieces = {0};
    for (int64_t first = 0, end = 0; first < count; first = end) {
        const tw_scalar *choices[PIECE];
        int64_t run = first;
        while (run < count && elements[run]->kind == TW_SCALAR_CONST) run++;
        end = tw_min(tw_max(run, first + PIECE), count);
        const tw_ix *loop = tw_ix_var(ctx, tw_ix_const(ctx, end - first)), *position = tw_ix_plus(ctx, loop, first);
        for (int64_t i = first; i < end; i++)
            if (elements[i]->kind == TW_SCALAR_CONST) tw_value_store(type, constants, i, elements[i]->value);
        const tw_scalar *value = tw_scalar_read(ctx, table, &position);
        for (int64_t i = first; i < end && run < end; i++)
            choices[i - first] = elements[i]->kind == TW_SCALAR_CONST ? value : elements[i];
        if (run < end) value = tw_scalar_choice(ctx, loop, (int)(end - first), choices);
        TW_PUSH(ctx, pieces, tw_build_map(b, 1, &loop, value));
    }
    return tw_build_reshape(b, tw_build_concat(b, 0, pieces.count, pieces.items), rank, shape);
}
