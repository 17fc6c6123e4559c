/* Scan, sort, top-k and arg_compare along one dimension, as tm_tensor and iree_linalg_ext spell them. */
#include "mlir/ops/translate.h"

static void translate_scan(tw_translator *t, const tw_mlir_op *op) {
    tw_context *ctx = t->ctx;
    tw_require_count(t, op, "outputs", op->groups[1].count, 2);
    tw_require_types(t, op, "results", op->results, tw_types_of(t, op->groups[1]));
    const tw_tensor *input = tw_tensor_operand(t, op, 0), *start = tw_built_of(t, op->groups[1].items[1]).tensor;
    const int dimension = tw_need_dimension(t, op, "dimension", input->rank);
    tw_build_require_same_shape(t->b, input, tw_tensor_operand(t, op, 1));
    if (start->rank != input->rank - 1 || start->type != input->type || input->type != tw_result_type(op)->element)
        tw_op_invalid(ctx, op, "needs outputs of its input's type, the second without the scanned dimension");
    for (int d = 0; d < start->rank; d++)
        tw_build_require_equal(t->b, start->shape[d], input->shape[d + (d >= dimension)],
                               "the accumulator has size {0} instead of {1}");
    const tw_tensor *scanned =
        tw_build_scan(t->b, input, dimension, tw_need_integer(ctx, op, "inclusive") ? NULL : start,
                      tw_region_callback(t, op, input->type));
    /* Upstream writes the accumulator from the second step on, so a shorter scan leaves it as it was. */
    tw_give_tensors(t, op, 2, (const tw_tensor *[]){scanned, tw_build_scan_end(t->b, scanned, dimension, start)});
}

/* Sort and top-k */

/* An older sort has no inputs, and sorts its outputs. */
static void translate_sort(tw_translator *t, const tw_mlir_op *op) {
    if (!op->groups[1].count) tw_op_invalid(t->ctx, op, "needs an output");
    const tw_tensor_list tensors = tw_tensors_of(t, op->groups[op->groups[0].count ? 0 : 1]);
    const tw_ordering o = {tensors, tw_need_dimension(t, op, "dimension", tensors.items[0]->rank), tensors.count,
                           tw_region_callback(t, op, TW_I1)};
    tw_give_tensors(t, op, tensors.count, tw_build_top(t->b, &o, tensors.items[0]->shape).items);
}

/* The ordering of an op that picks values and, for a second output, their labels: a second input or their positions. */
static tw_ordering labelled_values(tw_translator *t, const tw_mlir_op *op, int dropped_dimensions) {
    const tw_tensor_list outputs = tw_tensors_of(t, op->groups[1]);
    tw_ordering o = {tw_tensors_of(t, op->groups[0]), .key_count = 1, .before = tw_region_callback(t, op, TW_I1)};
    if (!o.tensors.count || o.tensors.count > outputs.count || outputs.count > 2)
        tw_op_invalid(t->ctx, op, "has the wrong number of operands");
    const tw_tensor *values = o.tensors.items[0];
    o.dimension = tw_need_dimension(t, op, "dimension", values->rank);
    if (o.tensors.count < outputs.count)
        TW_PUSH(t->ctx, o.tensors, tw_build_positions(t->b, values, o.dimension, outputs.items[1]->type));
    for (int i = 0; i < outputs.count; i++) {
        tw_build_require_same_shape(t->b, values, o.tensors.items[i]);
        tw_require_count(t, op, "dimensions in an output", outputs.items[i]->rank, values->rank - dropped_dimensions);
        if (outputs.items[i]->type != o.tensors.items[i]->type || (i && tw_type_is_float(outputs.items[i]->type)))
            tw_op_invalid(t->ctx, op, "has the wrong type for output %d", i);
    }
    return o;
}

static void translate_topk_v2(tw_translator *t, const tw_mlir_op *op) {
    const tw_ordering o = labelled_values(t, op, 0);
    tw_give_tensors(t, op, o.tensors.count, tw_build_top(t->b, &o, tw_tensor_operand(t, op, 1)->shape).items);
}

static void translate_topk(tw_translator *t, const tw_mlir_op *op) {
    tw_require_count(t, op, "outputs", op->groups[1].count, 2);
    const tw_ordering o = labelled_values(t, op, 0);
    tw_give_tensors(t, op, 2, tw_build_top_from(t->b, &o, tw_tensors_of(t, op->groups[1]).items).items);
}

static void translate_arg_compare(tw_translator *t, const tw_mlir_op *op) {
    tw_require_count(t, op, "outputs", op->groups[1].count, 2);
    const tw_ordering o = labelled_values(t, op, 1);
    tw_give_tensors(t, op, 2, tw_build_best(t->b, &o, tw_tensors_of(t, op->groups[1]).items));
}

static const char sequence_format[] = "ATTRS dimension ( INTEGER:dimension ) IF inclusive ( ATTR:inclusive ) END "
                                      "IF is_sorted END ATTRS INS_OUTS REGION -> RESULTS";

const tw_op_kind tw_sequence_ops[] = {
    {"tm_tensor.scan", "tT>T", sequence_format, translate_scan},
    {"tm_tensor.sort", "TT>T", sequence_format, translate_sort},
    {"tm_tensor.topk", "TT>T", sequence_format, translate_topk},
    {"tm_tensor.yield", "S>", tw_yield_format, NULL, TW_ROLE_TERMINATOR},
    {"iree_linalg_ext.arg_compare", "TT>T", sequence_format, translate_arg_compare},
    {"iree_linalg_ext.scan", "tT>T", sequence_format, translate_scan},
    {"iree_linalg_ext.sort", "TT>T", sequence_format, translate_sort},
    {"iree_linalg_ext.topk", "TT>T", sequence_format, translate_topk},
    {"iree_linalg_ext.topk_v2", "TT>T", sequence_format, translate_topk_v2},
    {"iree_linalg_ext.yield", "S>", tw_yield_format, NULL, TW_ROLE_TERMINATOR},
    {0},
};
