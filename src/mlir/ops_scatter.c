/* Gathers and scatters of whole slices. The graph only ever reads, so each element of a scatter's result goes through
 * the updates in order and takes those that fall on it. */
#include "mlir/translate.h"

enum { ABSENT = -1 };

/* How a tensor of slices relates to the whole that they come from or go to. The slices and their indices share their
 * leading `batch_rank` dimensions. */
typedef struct {
    const tw_tensor *whole, *indices;
    int batch_rank;
    int columns[TW_MAX_RANK];    /* for each dimension of the whole, which index gives a slice's start, or ABSENT */
    int slice_dims[TW_MAX_RANK]; /* for each of them, the dimension of the slices that runs along it, or ABSENT */
} slicing;

static slicing begin_slicing(tw_translator *t, const tw_mlir_op *op, const tw_tensor *whole, const tw_tensor *indices,
                             tw_integers indexed, int batch_rank) {
    const bool has_columns = indices->rank == batch_rank + 1;
    if (tw_type_is_float(indices->type) || batch_rank < 0 ||
        (has_columns ? !tw_ix_equals(indices->shape[batch_rank], indexed.count) : indexed.count != 1))
        tw_op_invalid(t->ctx, op, "needs %d integer indices for each slice", indexed.count);
    slicing s = {whole, indices, batch_rank};
    for (int d = 0; d < whole->rank; d++) s.columns[d] = s.slice_dims[d] = ABSENT;
    for (int i = 0; i < indexed.count; i++) s.columns[indexed.items[i]] = i;
    return s;
}

/* The tensor dialect's slices have every dimension of the whole, or all that are not indexed. */
static slicing tensor_slicing(tw_translator *t, const tw_mlir_op *op, const char *name, const tw_tensor *whole,
                              const tw_tensor *indices, int slices_rank) {
    const tw_integers indexed = tw_need_dimensions(t, op, name, whole->rank);
    slicing s = begin_slicing(t, op, whole, indices, indexed, indices->rank - 1);
    const bool keeps_all = slices_rank == s.batch_rank + whole->rank;
    int next = s.batch_rank;
    for (int d = 0; d < whole->rank; d++)
        if (keeps_all || s.columns[d] == ABSENT) s.slice_dims[d] = next++;
    tw_require_count(t, op, "dimensions in its slices", slices_rank, next);
    return s;
}

/* The slices of tm_tensor and iree_linalg_ext have the last dimensions of the whole. Where a slice has one index, the
 * indices may lack a dimension for it. */
static slicing trailing_slicing(tw_translator *t, const tw_mlir_op *op, const tw_tensor *whole,
                                const tw_tensor *indices, const tw_tensor *slices) {
    const tw_integers indexed = tw_need_dimensions(t, op, "dimension_map", whole->rank);
    const int last = indices->rank - 1;
    const bool has_columns = last >= 0 && tw_ix_equals(indices->shape[last], indexed.count);
    slicing s = begin_slicing(t, op, whole, indices, indexed, indices->rank - has_columns);
    const int slice_rank = slices->rank - s.batch_rank;
    if (slice_rank < 0 || slice_rank > whole->rank) tw_op_invalid(t->ctx, op, "has slices of the wrong rank");
    for (int i = 1; i <= slice_rank; i++) s.slice_dims[whole->rank - i] = slices->rank - i;
    return s;
}

static const tw_ix *slice_start(tw_context *ctx, const slicing *s, const tw_ix *const *batch, int d) {
    if (s->columns[d] == ABSENT) return tw_ix_const(ctx, 0);
    const tw_ix *index[TW_MAX_RANK + 1];
    for (int i = 0; i < s->batch_rank; i++) index[i] = batch[i];
    index[s->batch_rank] = tw_ix_const(ctx, s->columns[d]);
    return tw_scalar_to_ix(ctx, tw_scalar_read(ctx, s->indices, index));
}

static void require_same_batch(tw_translator *t, const slicing *s, const tw_ix *const *shape) {
    for (int d = 0; d < s->batch_rank; d++)
        tw_build_require_equal(t->b, shape[d], s->indices->shape[d], "there are {0} slices, but indices for {1}");
}

static void gather(tw_translator *t, const tw_mlir_op *op, const slicing *s, int rank, const tw_ix *const *shape) {
    require_same_batch(t, s, shape);
    const tw_ix **loops = tw_build_loops(t->b, rank, shape), *index[TW_MAX_RANK];
    for (int d = 0; d < s->whole->rank; d++) {
        index[d] = slice_start(t->ctx, s, loops, d);
        if (s->slice_dims[d] != ABSENT) index[d] = tw_ix_add(t->ctx, index[d], loops[s->slice_dims[d]]);
    }
    const tw_scalar *value = tw_build_extract(t->b, s->whole, tw_index_scalars(t, s->whole->rank, index));
    tw_give_tensor(t, op, tw_build_map(t->b, rank, loops, value));
}

static void scatter(tw_translator *t, const tw_mlir_op *op, const slicing *s, const tw_tensor *updates) {
    tw_context *ctx = t->ctx;
    const tw_tensor *whole = s->whole;
    if (updates->type != whole->type) tw_op_invalid(ctx, op, "needs updates of the type of its destination");
    require_same_batch(t, s, updates->shape);
    const tw_ix **loops = tw_build_loops(t->b, whole->rank, whole->shape);
    const tw_ix **batch = tw_build_loops(t->b, s->batch_rank, updates->shape), *index[TW_MAX_RANK];
    for (int i = 0; i < s->batch_rank; i++) index[i] = batch[i];
    const tw_scalar *fits = tw_scalar_bool(ctx, true), *falls_here = fits;
    for (int d = 0; d < whole->rank; d++) {
        const int along = s->slice_dims[d];
        const tw_ix *start = slice_start(ctx, s, batch, d), *offset = tw_ix_sub(ctx, loops[d], start);
        const tw_ix *size = along == ABSENT ? tw_ix_const(ctx, 1) : updates->shape[along];
        if (along != ABSENT) index[along] = offset;
        fits = tw_test_and(ctx, fits,
                           tw_test_within(ctx, start, tw_ix_plus(ctx, tw_ix_sub(ctx, whole->shape[d], size), 1)));
        falls_here = tw_test_and(ctx, falls_here, tw_test_within(ctx, offset, size));
    }
    const tw_ix *token = tw_fold_token(ctx);
    const tw_scalar *init = tw_scalar_read(ctx, whole, loops), *current = tw_scalar_carried(ctx, whole->type, token, 0);
    const tw_scalar *update = tw_scalar_read(ctx, updates, index);
    if (op->regions.count) update = *tw_run_body(t, op, 2, (const tw_scalar *[]){update, current}, op->results);
    const tw_check *check = tw_build_check(t->b, tw_format(ctx, "%s: an index is out of range", op->kind->name));
    update = tw_scalar_if(ctx, fits, tw_scalar_if(ctx, falls_here, update, current),
                          tw_scalar_fault(ctx, whole->type, check));
    const tw_scalar *value = tw_scalar_fold(ctx, &(tw_fold){token, s->batch_rank, 1, batch, &init, &update}, 0);
    tw_give_tensor(t, op, tw_build_map(t->b, whole->rank, loops, value));
}

static void translate_tensor_gather(tw_translator *t, const tw_mlir_op *op) {
    const int rank = tw_result_type(op)->rank;
    const slicing s =
        tensor_slicing(t, op, "gather_dims", tw_tensor_operand(t, op, 0), tw_tensor_operand(t, op, 1), rank);
    const tw_ix *shape[TW_MAX_RANK];
    for (int d = 0; d < s.batch_rank; d++) shape[d] = s.indices->shape[d];
    for (int d = 0; d < s.whole->rank; d++)
        if (s.slice_dims[d] != ABSENT)
            shape[s.slice_dims[d]] = s.columns[d] == ABSENT ? s.whole->shape[d] : tw_ix_const(t->ctx, 1);
    gather(t, op, &s, rank, shape);
}

static void translate_tensor_scatter(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *updates = tw_tensor_operand(t, op, 0);
    const slicing s =
        tensor_slicing(t, op, "scatter_dims", tw_tensor_operand(t, op, 1), tw_tensor_operand(t, op, 2), updates->rank);
    scatter(t, op, &s, updates);
}

static const tw_tensor *indices_input(tw_translator *t, const tw_mlir_op *op) {
    if (op->groups[0].count == 3) tw_op_unsupported(t->ctx, op, "with a mask");
    tw_require_count(t, op, "inputs", op->groups[0].count, 2);
    return tw_built_of(t, op->groups[0].items[1]).tensor;
}

static void translate_gather(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *indices = indices_input(t, op), *output = tw_tensor_operand(t, op, 1);
    const slicing s = trailing_slicing(t, op, tw_tensor_operand(t, op, 0), indices, output);
    gather(t, op, &s, output->rank, output->shape);
}

static void translate_scatter(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *indices = indices_input(t, op), *updates = tw_tensor_operand(t, op, 0);
    const slicing s = trailing_slicing(t, op, tw_tensor_operand(t, op, 1), indices, updates);
    scatter(t, op, &s, updates);
}

#define DIMENSION_MAP "ATTRS IF dimension_map = ATTR:dimension_map END "
static const char scatter_format[] =
    DIMENSION_MAP "IF unique_indices ( ATTR:unique_indices ) END INS_OUTS REGION -> RESULTS";

static const tw_op_kind rows[] = {
    {"tensor.gather", "tt>t", "%0 [ %1 ] gather_dims ( ATTR:gather_dims ) IF unique END ATTRS : SIGNATURE",
     translate_tensor_gather},
    {"tensor.scatter", "ttt>t", "%0 into %1 [ %2 ] scatter_dims ( ATTR:scatter_dims ) IF unique END ATTRS : SIGNATURE",
     translate_tensor_scatter},
    {"tm_tensor.scatter", "Tt>t", scatter_format, translate_scatter},
    {"iree_linalg_ext.gather", "Tt>t", DIMENSION_MAP "INS_OUTS -> RESULTS", translate_gather},
    {"iree_linalg_ext.scatter", "Tt>t", scatter_format, translate_scatter},
};

void tw_add_scatter_ops(tw_context *ctx, tw_op_kinds *kinds) { tw_add_ops(ctx, kinds, TW_COUNT(rows), rows); }
