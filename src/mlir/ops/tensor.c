/* The tensor dialect, and pack and unpack under each of their names. */
#include "mlir/ops/translate.h"

typedef const tw_ix *host_conversion(tw_graph_builder *b, const tw_scalar *value);

static const tw_ix **host_list(tw_translator *t, const tw_mlir_op *op, const char *name, int group, int count,
                               host_conversion *convert) {
    const tw_scalar_list scalars = tw_need_mixed(t, op, name, group);
    tw_require_count(t, op, tw_format(t->ctx, "entries in '%s'", name), scalars.count, count);
    const tw_ix **list = TW_NEW(t->ctx, const tw_ix *, count);
    for (int i = 0; i < count; i++) list[i] = convert(t->b, scalars.items[i]);
    return list;
}

static void require_element(tw_translator *t, const tw_mlir_op *op, const tw_mlir_type *a, const tw_mlir_type *b) {
    tw_require_type(t, op, tw_mlir_element_type(t->ctx, a), tw_mlir_element_type(t->ctx, b));
}

/* New tensors */

/* The result's shape, with the operands of `group` as its dynamic sizes. */
static const tw_ix **stated_shape(tw_translator *t, const tw_mlir_op *op, int group) {
    const tw_mlir_type *type = tw_result_type(op);
    int dynamic_count = 0;
    for (int d = 0; d < type->rank; d++) dynamic_count += type->sizes[d] == TW_DYNAMIC;
    tw_require_count(t, op, "dynamic sizes", op->groups[group].count, dynamic_count);
    const tw_scalar **sizes = tw_scalars_of(t, op->groups[group]);
    const tw_ix **shape = tw_constant_shape(t, type->rank, type->sizes);
    for (int d = 0; d < type->rank; d++)
        if (type->sizes[d] == TW_DYNAMIC) shape[d] = tw_build_host_size(t->b, *sizes++);
    return shape;
}

static void give_filled(tw_translator *t, const tw_mlir_op *op, int size_group, const tw_scalar *value) {
    tw_give_tensor(t, op, tw_build_filled(t->b, tw_result_type(op)->rank, stated_shape(t, op, size_group), value));
}

static void translate_empty(tw_translator *t, const tw_mlir_op *op) {
    give_filled(t, op, 0, tw_scalar_zero(t->ctx, tw_result_type(op)->element));
}

static void translate_splat(tw_translator *t, const tw_mlir_op *op) {
    give_filled(t, op, 1, tw_scalar_operand(t, op, 0));
}

static void translate_generate(tw_translator *t, const tw_mlir_op *op) {
    const int rank = tw_result_type(op)->rank;
    const tw_ix **loops = tw_build_loops(t->b, rank, stated_shape(t, op, 0));
    const tw_scalar *value = *tw_run_body(t, op, rank, tw_index_scalars(t->ctx, rank, loops), op->results);
    tw_give_tensor(t, op, tw_build_map(t->b, rank, loops, value));
}

static void translate_from_elements(tw_translator *t, const tw_mlir_op *op) {
    const tw_mlir_type *type = tw_result_type(op);
    const int count = op->operands.count;
    const tw_ix **shape = stated_shape(t, op, 1);
    if (!tw_ix_equals(tw_ix_product(t->ctx, type->rank, shape), count))
        tw_op_invalid(t->ctx, op, "cannot make a %s from %d elements", tw_mlir_type_text(t->ctx, type), count);
    TW_EACH (element, op->operands) require_element(t, op, element->type, type);
    tw_give_tensor(t, op, tw_build_elements(t->b, type->element, type->rank, shape, tw_scalars_of(t, op->operands)));
}

/* Sizes and elements */

static void translate_dim(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *source = tw_tensor_operand(t, op, 0);
    const tw_ix *d = tw_scalar_to_ix(t->ctx, tw_scalar_operand(t, op, 1));
    if (!source->rank) tw_op_invalid(t->ctx, op, "needs a tensor that has dimensions");
    const tw_scalar *size =
        tw_scalar_choice(t->ctx, d, source->rank, tw_index_scalars(t->ctx, source->rank, source->shape));
    const tw_scalar *exists = tw_test_within(t->ctx, d, tw_ix_const(t->ctx, source->rank));
    tw_give_scalar(t, op, tw_build_checked(t->b, exists, size, "'tensor.dim' names a dimension that the tensor lacks"));
}

static void translate_rank(tw_translator *t, const tw_mlir_op *op) {
    tw_give_scalar(t, op, tw_scalar_int(t->ctx, TW_INDEX, tw_operand_type(op, 0)->rank));
}

static void translate_extract(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *source = tw_tensor_operand(t, op, 0);
    tw_require_count(t, op, "indices", op->groups[1].count, source->rank);
    tw_give_scalar(t, op, tw_build_extract(t->b, source, tw_scalars_of(t, op->groups[1])));
}

static void translate_insert(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *destination = tw_tensor_operand(t, op, 1);
    tw_require_count(t, op, "indices", op->groups[2].count, destination->rank);
    require_element(t, op, tw_operand_type(op, 0), tw_operand_type(op, 1));
    const tw_ix *offsets[TW_MAX_RANK], *ones[TW_MAX_RANK];
    bool is_dropped[TW_MAX_RANK];
    for (int d = 0; d < destination->rank; d++) {
        offsets[d] = tw_build_offset(t->b, tw_built_of(t, op->groups[2].items[d]).scalar);
        ones[d] = tw_ix_const(t->ctx, 1);
        is_dropped[d] = true;
    }
    const tw_tensor *element = tw_build_filled(t->b, 0, NULL, tw_scalar_operand(t, op, 0));
    tw_give_tensor(t, op,
                   tw_build_insert_slice(t->b, element, destination, &(tw_slice){offsets, ones, ones, is_dropped}));
}

/* Slices */

/* Which dimensions are dropped follows from the sizes as they are written, never from what an operand folds to. */
static const bool *dropped_dimensions(tw_translator *t, const tw_mlir_op *op, const tw_mlir_type *smaller) {
    const tw_integers sizes = tw_need_integers(t, op, "static_sizes");
    bool *is_dropped = TW_NEW(t->ctx, bool, sizes.count), fits = true;
    int kept = 0;
    for (int d = 0; d < sizes.count; d++) {
        const int64_t size = sizes.items[d] == TW_FROM_OPERAND ? TW_DYNAMIC : sizes.items[d];
        is_dropped[d] = kept == smaller->rank || smaller->sizes[kept] != size;
        fits &= !is_dropped[d] || size == 1;
        kept += !is_dropped[d];
    }
    if (!fits || kept != smaller->rank)
        tw_op_invalid(t->ctx, op, "has sizes that do not match %s", tw_mlir_type_text(t->ctx, smaller));
    return is_dropped;
}

static tw_slice stated_slice(tw_translator *t, const tw_mlir_op *op, int first_group, int rank,
                             const tw_mlir_type *smaller) {
    tw_slice slice;
    slice.offsets = host_list(t, op, "static_offsets", first_group, rank, tw_build_offset);
    slice.sizes = host_list(t, op, "static_sizes", first_group + 1, rank, tw_build_host_size);
    slice.strides = host_list(t, op, "static_strides", first_group + 2, rank, tw_build_host_index);
    slice.is_dropped = dropped_dimensions(t, op, smaller);
    return slice;
}

static void translate_extract_slice(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *source = tw_tensor_operand(t, op, 0);
    const tw_slice slice = stated_slice(t, op, 1, source->rank, tw_result_type(op));
    tw_give_tensor(t, op, tw_build_extract_slice(t->b, source, &slice));
}

const tw_tensor *tw_insert_slice(tw_translator *t, const tw_mlir_op *op, const tw_tensor *destination) {
    require_element(t, op, tw_operand_type(op, 0), tw_operand_type(op, 1));
    const tw_slice slice = stated_slice(t, op, 2, destination->rank, tw_operand_type(op, 0));
    return tw_build_insert_slice(t->b, tw_tensor_operand(t, op, 0), destination, &slice);
}

static void translate_insert_slice(tw_translator *t, const tw_mlir_op *op) {
    tw_give_tensor(t, op, tw_insert_slice(t, op, tw_tensor_operand(t, op, 1)));
}

/* Reshapes */

static const int *group_sizes(tw_translator *t, const tw_mlir_op *op, int low_rank, int high_rank) {
    const tw_attributes groups = tw_need_attribute(t->ctx, op, "reassociation", TW_ATTRIBUTE_LIST)->items;
    tw_require_count(t, op, "groups", groups.count, low_rank);
    int *sizes = TW_NEW(t->ctx, int, low_rank), next = 0;
    bool is_in_order = true;
    for (int g = 0; g < low_rank; g++) {
        const tw_integers group = tw_integers_of(t, op, "reassociation", groups.items[g].value);
        for (int i = 0; i < group.count; i++) is_in_order &= group.items[i] == next++;
        is_in_order &= group.count > 0;
        sizes[g] = group.count;
    }
    if (!is_in_order || (low_rank && next != high_rank))
        tw_op_invalid(t->ctx, op, "needs groups that name each of %d dimensions in order", high_rank);
    return sizes;
}

static void translate_collapse(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *source = tw_tensor_operand(t, op, 0);
    const int rank = tw_result_type(op)->rank;
    tw_give_tensor(t, op, tw_build_collapse(t->b, source, rank, group_sizes(t, op, rank, source->rank)));
}

/* Before `output_shape` existed, a group could have one dynamic size, which the others determine. */
static const tw_ix **inferred_shape(tw_translator *t, const tw_mlir_op *op, const tw_tensor *source,
                                    const int *groups) {
    const tw_mlir_type *type = tw_result_type(op);
    const tw_ix **shape = tw_constant_shape(t, type->rank, type->sizes);
    for (int g = 0, d = 0; g < source->rank; g++) {
        int open = -1;
        int64_t known = 1;
        for (const int end = d + groups[g]; d < end; d++)
            if (type->sizes[d] != TW_DYNAMIC)
                known *= type->sizes[d];
            else if (open < 0)
                open = d;
            else
                tw_op_invalid(t->ctx, op, "needs an output_shape, since a group has two dynamic sizes");
        if (open >= 0) shape[open] = tw_ix_div(t->ctx, source->shape[g], tw_ix_const(t->ctx, tw_max(known, 1)));
    }
    return shape;
}

static void translate_expand(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *source = tw_tensor_operand(t, op, 0);
    const int rank = tw_result_type(op)->rank, *groups = group_sizes(t, op, source->rank, rank);
    const tw_ix **shape = tw_find_attribute(op, "static_output_shape")
                              ? host_list(t, op, "static_output_shape", 1, rank, tw_build_host_size)
                              : inferred_shape(t, op, source, groups);
    tw_give_tensor(t, op, tw_build_expand(t->b, source, groups, rank, shape));
}

static void translate_reshape(tw_translator *t, const tw_mlir_op *op) {
    const tw_mlir_type *type = tw_result_type(op), *stated = tw_operand_type(op, 1);
    if (stated->rank != 1 || stated->sizes[0] != type->rank || tw_type_is_float(stated->element))
        tw_op_invalid(t->ctx, op, "needs a shape of %d integers", type->rank);
    const tw_ix *shape[TW_MAX_RANK];
    for (int d = 0; d < type->rank; d++) {
        const tw_scalar *position = tw_scalar_int(t->ctx, TW_INDEX, d);
        shape[d] = tw_build_host_size(t->b, tw_build_extract(t->b, tw_tensor_operand(t, op, 1), &position));
    }
    tw_give_tensor(t, op, tw_build_reshape(t->b, tw_tensor_operand(t, op, 0), type->rank, shape));
}

/* Joining and padding */

static void translate_concat(tw_translator *t, const tw_mlir_op *op) {
    if (!op->operands.count) tw_op_invalid(t->ctx, op, "needs an operand");
    const tw_tensor_list sources = tw_tensors_of(t, op->operands);
    const int dimension = tw_need_dimension(t, op, "dim", sources.items[0]->rank);
    tw_give_tensor(t, op, tw_build_concat(t->b, dimension, sources.count, sources.items));
}

static void translate_pad(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *source = tw_tensor_operand(t, op, 0);
    const int rank = source->rank;
    require_element(t, op, tw_operand_type(op, 0), tw_result_type(op));
    const tw_ix **low = host_list(t, op, "static_low", 1, rank, tw_build_host_index);
    const tw_ix **high = host_list(t, op, "static_high", 2, rank, tw_build_host_index);
    const tw_ix **loops = tw_build_pad_loops(t->b, source, low, high);
    const tw_scalar *fill = *tw_run_body(t, op, rank, tw_index_scalars(t->ctx, rank, loops), op->results);
    tw_give_tensor(t, op, tw_build_pad(t->b, source, low, loops, fill));
}

/* `rank` is that of the side that is not packed. */
static tw_packing stated_packing(tw_translator *t, const tw_mlir_op *op, int rank, int tile_group) {
    require_element(t, op, tw_operand_type(op, 0), tw_operand_type(op, 1));
    const tw_integers inner = tw_need_dimensions(t, op, "inner_dims_pos", rank);
    tw_packing packing = {inner.count, inner.items,
                          host_list(t, op, "static_inner_tiles", tile_group, inner.count, tw_build_host_size)};
    if (!tw_find_attribute(op, "outer_dims_perm")) return packing;
    const tw_integers outer = tw_need_dimensions(t, op, "outer_dims_perm", rank);
    if (!outer.count) return packing;
    tw_require_count(t, op, "entries in 'outer_dims_perm'", outer.count, rank);
    packing.outer_permutation = outer.items;
    return packing;
}

static void translate_pack(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *source = tw_tensor_operand(t, op, 0);
    tw_packing packing = stated_packing(t, op, source->rank, 3);
    if (op->groups[2].count) {
        tw_require_count(t, op, "padding values", op->groups[2].count, 1);
        require_element(t, op, tw_operand_type(op, 2), tw_operand_type(op, 0));
        packing.padding = tw_scalar_operand(t, op, 2);
    }
    tw_give_tensor(t, op, tw_build_pack(t->b, source, tw_tensor_operand(t, op, 1), &packing));
}

static void translate_unpack(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *destination = tw_tensor_operand(t, op, 1);
    const tw_packing packing = stated_packing(t, op, destination->rank, 2);
    tw_give_tensor(t, op, tw_build_unpack(t->b, tw_tensor_operand(t, op, 0), destination, &packing));
}

#define SLICE(offsets, sizes, strides)                                                          \
    "[ MIXED:" #offsets ":static_offsets ] [ MIXED:" #sizes ":static_sizes ] [ MIXED:" #strides \
    ":static_strides ] ATTRS"
#define INSERT_SLICE "%0 into %1 " SLICE(2, 3, 4) " : TYPES:0 into TYPES:1"
#define TILES(group)                                                                      \
    "IF outer_dims_perm = ATTR:outer_dims_perm END inner_dims_pos = ATTR:inner_dims_pos " \
    "inner_tiles = [ MIXED:" #group ":static_inner_tiles ] into %1 ATTRS : "
#define PACK "%0 IF padding_value ( %2 : TYPES:2 ) END " TILES(3)
#define UNPACK "%0 " TILES(2)
#define ARROW "TYPES:0 -> TYPES:1 LIKE:1"
#define IREE_TYPES "( TYPES:0 TYPES:1 ) -> RESULTS"

const tw_op_kind tw_tensor_ops[] = {
    {"tensor.collapse_shape", "t>t", "%0 ATTR:reassociation ATTRS : TYPES:0 into RESULTS", translate_collapse},
    {"tensor.concat", "T>t", "dim ( INTEGER:dim ) %0 ATTRS : SIGNATURE", translate_concat},
    {"tensor.dim", "ti>i", "ATTRS %0 , %1 : TYPES:0 INDEX", translate_dim},
    {"tensor.empty", "I>t", "( %0 ) ATTRS : RESULTS", translate_empty},
    {"tensor.expand_shape", "tI>t",
     "%0 ATTR:reassociation IF output_shape [ MIXED:1:static_output_shape ] END ATTRS : TYPES:0 into RESULTS",
     translate_expand},
    {"tensor.extract", "tI>s", "%0 [ %1 ] ATTRS : TYPES:0 ELEMENT:0", translate_extract},
    {"tensor.extract_slice", "tIII>t", "%0 " SLICE(1, 2, 3) " : TYPES:0 to RESULTS", translate_extract_slice},
    {"tensor.from_elements", "S>t", "%0 ATTRS : RESULTS", translate_from_elements},
    {"tensor.generate", "I>t", "%0 REGION ATTRS : RESULTS", translate_generate},
    {"tensor.insert", "stI>t", "%0 into %1 [ %2 ] ATTRS : TYPES:1 LIKE:1", translate_insert},
    {"tensor.insert_slice", "ttIII>t", INSERT_SLICE " LIKE:1", translate_insert_slice},
    {"tensor.pack", "ttSI>t", PACK ARROW, translate_pack},
    {"tensor.pad", "tII>t",
     "%0 IF nofold END low [ MIXED:1:static_low ] high [ MIXED:2:static_high ] REGION ATTRS : TYPES:0 to RESULTS",
     translate_pad},
    {"tensor.parallel_insert_slice", "ttIII>", INSERT_SLICE, NULL, TW_ROLE_EFFECT},
    {"tensor.rank", "t>i", "%0 ATTRS : TYPES:0 INDEX", translate_rank},
    {"tensor.reshape", "tt>t", "%0 ( %1 ) ATTRS : SIGNATURE", translate_reshape},
    {"tensor.splat", "sI>t", "%0 IF [ %1 ] END ATTRS : RESULTS", translate_splat},
    {"tensor.unpack", "ttI>t", UNPACK ARROW, translate_unpack},
    {"tensor.yield", "s>", tw_yield_format, NULL, TW_ROLE_TERMINATOR},
    {"linalg.init_tensor", "I>t", "[ MIXED:0:static_sizes ] ATTRS : RESULTS", translate_empty},
    {"linalg.pack", "ttSI>t", PACK ARROW, translate_pack},
    {"linalg.unpack", "ttI>t", UNPACK ARROW, translate_unpack},
    {"iree_linalg_ext.pack", "ttSI>t", "ATTRS " PACK IREE_TYPES, translate_pack},
    {"iree_linalg_ext.unpack", "ttI>t", "ATTRS " UNPACK IREE_TYPES, translate_unpack},
    {0},
};
