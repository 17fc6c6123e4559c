/* Questions about a graph: moving between an op's loops and its results' indices, and a failed check's message. */
#include "ir/graph.h"

#include <inttypes.h>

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

const char *tw_check_message(tw_context *ctx, const char *message, const tw_ix *const *shown, const int64_t *symbols) {
    tw_text text = {0};
    tw_text_append(ctx, &text, "", 0);
    for (const char *c = message; *c;) {
        const bool is_placeholder = c[0] == '{' && c[1] >= '0' && c[1] < '0' + TW_MAX_CHECK_VALUES && c[2] == '}';
        const tw_ix *value = is_placeholder ? shown[c[1] - '0'] : NULL;
        if (!value)
            tw_text_append(ctx, &text, c, 1);
        else if (symbols)
            tw_text_printf(ctx, &text, "%" PRId64, tw_ix_value(value, symbols));
        else
            tw_text_printf(ctx, &text, "%s", tw_ix_format(ctx, value));
        c += value ? sizeof "{0}" - 1 : 1;
    }
    return text.chars;
}
