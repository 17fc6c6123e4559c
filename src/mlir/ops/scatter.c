/* Gathers and scatters of slices, as tensor, tm_tensor and iree_linalg_ext spell them. */
#include "mlir/ops/translate.h"

/* The tensor dialect's slices have every dimension of the whole, or all that are not indexed. */
static tw_slicing tensor_slicing(tw_translator *t, const tw_mlir_op *op, const char *name, const tw_tensor *whole,
                                 const tw_tensor *indices, int slices_rank) {
    const tw_integers indexed = tw_need_dimensions(t, op, name, whole->rank);
    tw_slicing s = tw_begin_slicing(t->b, whole, indices, indices->rank - 1, indexed.count, indexed.items);
    const bool keeps_all = slices_rank == s.batch_rank + whole->rank;
    int next = s.batch_rank;
    for (int d = 0; d < whole->rank; d++)
        if (keeps_all || s.columns[d] == TW_ABSENT) s.slice_dims[d] = next++;
    tw_require_count(t, op, "dimensions in its slices", slices_rank, next);
    return s;
}

/* The slices of tm_tensor and iree_linalg_ext have the last dimensions of the whole. Where a slice has one index, the
 * indices may lack a dimension for it. */
static tw_slicing trailing_slicing(tw_translator *t, const tw_mlir_op *op, const tw_tensor *whole,
                                   const tw_tensor *indices, const tw_tensor *slices) {
    const tw_integers indexed = tw_need_dimensions(t, op, "dimension_map", whole->rank);
    const int last = indices->rank - 1;
    const bool has_columns = last >= 0 && tw_ix_equals(indices->shape[last], indexed.count);
    tw_slicing s = tw_begin_slicing(t->b, whole, indices, indices->rank - has_columns, indexed.count, indexed.items);
    const int slice_rank = slices->rank - s.batch_rank;
    if (slice_rank < 0 || slice_rank > whole->rank) tw_op_invalid(t->ctx, op, "has slices of the wrong rank");
    for (int i = 1; i <= slice_rank; i++) s.slice_dims[whole->rank - i] = slices->rank - i;
    return s;
}

static void translate_tensor_gather(tw_translator *t, const tw_mlir_op *op) {
    const int rank = tw_result_type(op)->rank;
    const tw_slicing s =
        tensor_slicing(t, op, "gather_dims", tw_tensor_operand(t, op, 0), tw_tensor_operand(t, op, 1), rank);
    const tw_ix *shape[TW_MAX_RANK];
    for (int d = 0; d < s.batch_rank; d++) shape[d] = s.indices->shape[d];
    for (int d = 0; d < s.whole->rank; d++)
        if (s.slice_dims[d] != TW_ABSENT)
            shape[s.slice_dims[d]] = s.columns[d] == TW_ABSENT ? s.whole->shape[d] : tw_ix_const(t->ctx, 1);
    tw_give_tensor(t, op, tw_build_gather(t->b, &s, rank, shape));
}

static tw_callback combiner(tw_translator *t, const tw_mlir_op *op) {
    return op->regions.count ? tw_region_callback(t, op, tw_result_type(op)->element) : (tw_callback){0};
}

static void translate_tensor_scatter(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *updates = tw_tensor_operand(t, op, 0);
    const tw_slicing s =
        tensor_slicing(t, op, "scatter_dims", tw_tensor_operand(t, op, 1), tw_tensor_operand(t, op, 2), updates->rank);
    tw_give_tensor(t, op, tw_build_scatter(t->b, &s, updates, combiner(t, op)));
}

static const tw_tensor *indices_input(tw_translator *t, const tw_mlir_op *op) {
    if (op->groups[0].count == 3) tw_op_unsupported(t->ctx, op, "with a mask");
    tw_require_count(t, op, "inputs", op->groups[0].count, 2);
    return tw_built_of(t, op->groups[0].items[1]).tensor;
}

static void translate_gather(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *indices = indices_input(t, op), *output = tw_tensor_operand(t, op, 1);
    const tw_slicing s = trailing_slicing(t, op, tw_tensor_operand(t, op, 0), indices, output);
    tw_give_tensor(t, op, tw_build_gather(t->b, &s, output->rank, output->shape));
}

static void translate_scatter(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *indices = indices_input(t, op), *updates = tw_tensor_operand(t, op, 0);
    const tw_slicing s = trailing_slicing(t, op, tw_tensor_operand(t, op, 1), indices, updates);
    tw_give_tensor(t, op, tw_build_scatter(t->b, &s, updates, combiner(t, op)));
}

#define DIMENSION_MAP "ATTRS IF dimension_map = ATTR:dimension_map END "
static const char scatter_format[] =
    DIMENSION_MAP "IF unique_indices ( ATTR:unique_indices ) END INS_OUTS REGION -> RESULTS";

const tw_op_kind tw_scatter_ops[] = {
    {"tensor.gather", "tt>t", "%0 [ %1 ] gather_dims ( ATTR:gather_dims ) IF unique END ATTRS : SIGNATURE",
     translate_tensor_gather},
    {"tensor.scatter", "ttt>t", "%0 into %1 [ %2 ] scatter_dims ( ATTR:scatter_dims ) IF unique END ATTRS : SIGNATURE",
     translate_tensor_scatter},
    {"tm_tensor.scatter", "Tt>t", scatter_format, translate_scatter},
    {"iree_linalg_ext.gather", "Tt>t", DIMENSION_MAP "INS_OUTS -> RESULTS", translate_gather},
    {"iree_linalg_ext.scatter", "Tt>t", scatter_format, translate_scatter},
    {0},
};
