/* Constants and the ops of the affine dialect that compute indices. */
#include "mlir/ops/translate.h"

static void parse_constant_type(tw_parser *p, tw_mlir_op *op) {
    static const tw_type defaults[] = {
        [TW_NUMBER_DECIMAL] = TW_I64, [TW_NUMBER_HEX] = TW_I64, [TW_NUMBER_FLOAT] = TW_F64, [TW_NUMBER_BOOL] = TW_I1};
    const tw_attribute *value = tw_find_attribute(op, "value");
    if (!value->type && value->kind != TW_ATTRIBUTE_NUMBER) tw_op_invalid(p->ctx, op, "needs a value with a type");
    tw_add_result(p, op, value->type ? value->type : tw_mlir_scalar_type(p->ctx, defaults[value->number.form]));
}

static void translate_constant(tw_translator *t, const tw_mlir_op *op) {
    const tw_attribute *value = tw_need_attribute(t->ctx, op, "value", TW_ATTRIBUTE_OTHER);
    const tw_built constant = tw_constant(t, op, value, tw_result_type(op));
    tw_give(t, op, 1, &constant);
}

static void give_index(tw_translator *t, const tw_mlir_op *op, const tw_ix *value) {
    tw_give_scalar(t, op, tw_scalar_index(t->ctx, TW_INDEX, value));
}

static void translate_sizeof(tw_translator *t, const tw_mlir_op *op) {
    give_index(t, op, tw_ix_const(t->ctx, tw_type_bits(TW_INDEX)));
}

static const tw_ix **indices_of(tw_translator *t, tw_mlir_values values) {
    const tw_ix **indices = TW_NEW(t->ctx, const tw_ix *, values.count);
    for (int i = 0; i < values.count; i++) indices[i] = tw_scalar_to_ix(t->ctx, tw_built_of(t, values.items[i]).scalar);
    return indices;
}

/* `combine` is NULL for a map that must have one result. */
static void apply_map(tw_translator *t, const tw_mlir_op *op,
                      const tw_ix *(*combine)(tw_context *, const tw_ix *, const tw_ix *)) {
    const tw_affine_map *map = &tw_need_attribute(t->ctx, op, "map", TW_ATTRIBUTE_MAP)->map;
    tw_require_count(t, op, "operands", op->operands.count, map->dim_count + map->symbol_count);
    if (!combine || !map->results.count) tw_require_count(t, op, "results in its map", map->results.count, 1);
    const tw_ix **results = tw_affine_apply(t->ctx, map, indices_of(t, op->operands), op->loc);
    for (int i = 1; combine && i < map->results.count; i++) results[0] = combine(t->ctx, results[0], results[i]);
    give_index(t, op, results[0]);
}

static void translate_apply(tw_translator *t, const tw_mlir_op *op) { apply_map(t, op, NULL); }
static void translate_min(tw_translator *t, const tw_mlir_op *op) { apply_map(t, op, tw_ix_min); }
static void translate_max(tw_translator *t, const tw_mlir_op *op) { apply_map(t, op, tw_ix_max); }

/* The sizes of `rank` dimensions. The first may be left out and sets no limit, so it is given as the largest. */
static const tw_ix **stated_basis(tw_translator *t, const tw_mlir_op *op, int rank) {
    const tw_scalar_list basis = tw_need_mixed(t, op, "static_basis", 1);
    if (!rank || basis.count != rank) tw_require_count(t, op, "sizes", basis.count, rank - 1);
    const tw_ix **sizes = TW_NEW(t->ctx, const tw_ix *, rank);
    for (int d = rank - basis.count, i = 0; d < rank; d++) {
        sizes[d] = tw_scalar_to_ix(t->ctx, basis.items[i++]);
        if (sizes[d]->hi < 1) tw_op_invalid(t->ctx, op, "needs positive sizes");
    }
    sizes[0] = tw_ix_const(t->ctx, TW_MAX_SIZE);
    return sizes;
}

static void translate_linearize(tw_translator *t, const tw_mlir_op *op) {
    const int rank = op->groups[0].count;
    const tw_ix **sizes = stated_basis(t, op, rank);
    give_index(t, op, tw_ix_linearise(t->ctx, rank, indices_of(t, op->groups[0]), sizes));
}

static void translate_delinearize(tw_translator *t, const tw_mlir_op *op) {
    const int rank = op->results.count;
    const tw_ix **sizes = stated_basis(t, op, rank);
    const tw_ix **index = tw_ix_delinearise(t->ctx, *indices_of(t, op->groups[0]), rank, sizes);
    tw_give(t, op, rank, tw_built_scalars(t, rank, tw_index_scalars(t->ctx, rank, index)));
}

static const char constant_format[] = "ATTRS ATTR:value PARSE";
static const char map_format[] = "ATTR:map ( %0 ) IF [ %0 ] END ATTRS INDEX";

const tw_op_kind tw_index_ops[] = {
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
    {0},
};
