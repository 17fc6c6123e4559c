/* Constants and the ops of the affine dialect that compute indices. */
#include "mlir/ops/translate.h"

static void parse_constant_type(tw_parser *p, tw_mlir_op *op) {
    const tw_attribute *value = tw_find_attribute(op, "value");
    if (value->type) {
        tw_add_result(p, op, value->type);
        return;
    }
    if (value->kind != TW_ATTRIBUTE_NUMBER) tw_op_invalid(p->ctx, op, "needs a value with a type");
    static const tw_type defaults[] = {
        [TW_NUMBER_DECIMAL] = TW_I64, [TW_NUMBER_HEX] = TW_I64, [TW_NUMBER_FLOAT] = TW_F64, [TW_NUMBER_BOOL] = TW_I1};
    tw_add_result(p, op, tw_mlir_scalar_type(p->ctx, defaults[value->number.form]));
}

static void translate_constant(tw_translator *t, const tw_mlir_op *op) {
    const tw_attribute *value = tw_find_attribute(op, "value");
    if (!value) tw_op_invalid(t->ctx, op, "lacks the attribute 'value'");
    const tw_built constant = tw_constant(t, op, value, tw_result_type(op));
    tw_give(t, op, 1, &constant);
}

static void give_index(tw_translator *t, const tw_mlir_op *op, const tw_ix *value) {
    tw_give_scalar(t, op, tw_scalar_index(t->ctx, TW_INDEX, value));
}

static void translate_sizeof(tw_translator *t, const tw_mlir_op *op) {
    give_index(t, op, tw_ix_const(t->ctx, tw_type_bits(TW_INDEX)));
}

static const tw_ix **as_indices(tw_translator *t, int count, const tw_scalar *const *scalars) {
    const tw_ix **indices = TW_NEW(t->ctx, const tw_ix *, count);
    for (int i = 0; i < count; i++) indices[i] = tw_scalar_to_ix(t->ctx, scalars[i]);
    return indices;
}

/* `combine` is NULL for a map that must have one result. */
static void apply_map(tw_translator *t, const tw_mlir_op *op,
                      const tw_ix *(*combine)(tw_context *, const tw_ix *, const tw_ix *)) {
    const tw_affine_map *map = &tw_need_attribute(t->ctx, op, "map", TW_ATTRIBUTE_MAP)->map;
    tw_require_count(t, op, "operands", op->operands.count, map->dim_count + map->symbol_count);
    if (!combine || !map->results.count) tw_require_count(t, op, "results in its map", map->results.count, 1);
    const tw_ix **inputs = as_indices(t, op->operands.count, tw_scalars_of(t, op->operands));
    const tw_ix **results = tw_affine_apply(t->ctx, map, inputs, op->loc);
    for (int i = 1; combine && i < map->results.count; i++) results[0] = combine(t->ctx, results[0], results[i]);
    give_index(t, op, results[0]);
}

static void translate_apply(tw_translator *t, const tw_mlir_op *op) { apply_map(t, op, NULL); }
static void translate_min(tw_translator *t, const tw_mlir_op *op) { apply_map(t, op, tw_ix_min); }
static void translate_max(tw_translator *t, const tw_mlir_op *op) { apply_map(t, op, tw_ix_max); }

/* The sizes of all `rank` dimensions but the first, which may be left out and does not matter. */
static const tw_ix **inner_basis(tw_translator *t, const tw_mlir_op *op, int rank) {
    const tw_scalar_list basis = tw_need_mixed(t, op, "static_basis", 1);
    if (!rank || basis.count != rank) tw_require_count(t, op, "sizes", basis.count, rank - 1);
    const tw_ix **sizes = as_indices(t, basis.count, basis.items);
    for (int i = 0; i < basis.count; i++)
        if (sizes[i]->hi < 1) tw_op_invalid(t->ctx, op, "needs positive sizes");
    return sizes + (basis.count == rank);
}

static void translate_linearize(tw_translator *t, const tw_mlir_op *op) {
    const int rank = op->groups[0].count;
    const tw_ix **sizes = inner_basis(t, op, rank), **index = as_indices(t, rank, tw_scalars_of(t, op->groups[0]));
    const tw_ix *position = index[0];
    for (int d = 1; d < rank; d++) position = tw_ix_add(t->ctx, tw_ix_mul(t->ctx, position, sizes[d - 1]), index[d]);
    give_index(t, op, position);
}

static void translate_delinearize(tw_translator *t, const tw_mlir_op *op) {
    const int rank = op->results.count;
    const tw_ix **sizes = inner_basis(t, op, rank), **index = TW_NEW(t->ctx, const tw_ix *, rank);
    index[0] = tw_scalar_to_ix(t->ctx, tw_scalar_operand(t, op, 0));
    for (int d = rank - 1; d > 0; d--) {
        index[d] = tw_ix_mod(t->ctx, index[0], sizes[d - 1]);
        index[0] = tw_ix_div(t->ctx, index[0], sizes[d - 1]);
    }
    tw_give(t, op, rank, tw_built_scalars(t, rank, tw_index_scalars(t->ctx, rank, index)));
}

static const char constant_format[] = "ATTRS ATTR:value PARSE";
static const char map_format[] = "ATTR:map ( %0 ) IF [ %0 ] END ATTRS INDEX";

static const tw_op_kind rows[] = {
    {"arith.constant", ">a", constant_format, translate_constant, TW_ROLE_CONSTANT, .parse = parse_constant_type},
    {"index.bool.constant", ">b", constant_format, translate_constant, .parse = parse_constant_type},
    {"index.constant", ">i", "ATTRS INTEGER:value INDEX", translate_constant},
    {"index.sizeof", ">i", "ATTRS INDEX", translate_sizeof},
    {"affine.apply", "I>i", map_format, translate_apply},
    {"affine.max", "I>i", map_format, translate_max},
    {"affine.min", "I>i", map_format, translate_min},
    {"affine.delinearize_index", "iI>I", "%0 into ( MIXED:1:static_basis ) ATTRS : RESULTS", translate_delinearize},
    {"affine.linearize_index", "II>i", "IF disjoint END [ %0 ] by ( MIXED:1:static_basis ) ATTRS : RESULTS",
     translate_linearize},
};

void tw_add_index_ops(tw_context *ctx, tw_op_kinds *kinds) { tw_add_ops(ctx, kinds, TW_COUNT(rows), rows); }
