/* Tiles as MLIR values: their types, slices of them, and which value holds which tensor. */
#include "mlir/print/printer.h"

#include <inttypes.h>

bool tw_print_same_box(tw_box a, tw_box b) {
    for (int d = 0; d < a.rank; d++)
        if (a.offsets[d] != b.offsets[d] || a.sizes[d] != b.sizes[d]) return false;
    return true;
}

const char *tw_print_type(tw_printer *p, tw_tile tile) {
    tw_text text = {0};
    tw_text_printf(p->ctx, &text, "tensor<");
    for (int d = 0; d < tile.box.rank; d++) {
        const tw_ix *size = tile.box.sizes[d];
        tw_text_printf(p->ctx, &text, tw_ix_is_const(size) ? "%" PRId64 "x" : "?x", size->constant);
    }
    tw_text_printf(p->ctx, &text, "%s>", tw_type_name(tile.type));
    return text.chars;
}

tw_names tw_print_tile_names(tw_printer *p, int count, const tw_tile *tiles) {
    tw_names names = {0};
    for (int i = 0; i < count; i++) TW_PUSH(p->ctx, names, tiles[i].name);
    return names;
}

tw_names tw_print_tile_types(tw_printer *p, int count, const tw_tile *tiles) {
    tw_names types = {0};
    for (int i = 0; i < count; i++) TW_PUSH(p->ctx, types, tw_print_type(p, tiles[i]));
    return types;
}

void tw_print_name_tiles(tw_tile *tiles, tw_names names) {
    for (int i = 0; i < names.count; i++) tiles[i].name = names.items[i];
}

tw_tile tw_print_empty(tw_printer *p, tw_type type, tw_box box) {
    tw_tile tile = {NULL, type, box};
    tw_names sizes = {0};
    for (int d = 0; d < box.rank; d++)
        if (!tw_ix_is_const(box.sizes[d])) TW_PUSH(p->ctx, sizes, tw_print_index(p, box.sizes[d]));
    tile.name = tw_print_value(p, "tensor.empty(%s) : %s", tw_print_join(p, sizes), tw_print_type(p, tile));
    return tile;
}

/* "%tile[offsets] [sizes] [strides]" */
static const char *place_in(tw_printer *p, tw_tile tile, tw_box box) {
    const tw_ix **offsets = TW_NEW(p->ctx, const tw_ix *, box.rank);
    tw_names strides = {0};
    for (int d = 0; d < box.rank; d++) {
        offsets[d] = tw_ix_sub(p->ctx, box.offsets[d], tile.box.offsets[d]);
        TW_PUSH(p->ctx, strides, "1");
    }
    const char *offset_list = tw_print_mixed(p, box.rank, offsets);
    return tw_format(p->ctx, "%s[%s] [%s] [%s]", tile.name, offset_list, tw_print_mixed(p, box.rank, box.sizes),
                     tw_print_join(p, strides));
}

bool tw_print_is_empty(tw_box box) {
    for (int d = 0; d < box.rank; d++)
        if (box.sizes[d]->hi <= 0) return true;
    return false;
}

/* A dynamic size can only be 0 at the very end of a tile, and upstream refuses such an offset when it is static. */
static bool starts_at_end(tw_printer *p, tw_tile tile, tw_box box) {
    for (int d = 0; d < box.rank; d++)
        if (tw_ix_sub(p->ctx, box.offsets[d], tile.box.offsets[d])->lo >= tile.box.sizes[d]->hi) return true;
    return false;
}

tw_tile tw_print_slice(tw_printer *p, tw_tile tile, tw_box box) {
    if (tw_print_same_box(tile.box, box)) return tile;
    if (tw_print_is_empty(box) || starts_at_end(p, tile, box)) return tw_print_empty(p, tile.type, box);
    tw_tile slice = {NULL, tile.type, box};
    slice.name = tw_print_value(p, "tensor.extract_slice %s : %s to %s", place_in(p, tile, box), tw_print_type(p, tile),
                                tw_print_type(p, slice));
    return slice;
}

const char *tw_print_insertion(tw_printer *p, tw_tile tile, tw_tile whole) {
    return tw_format(p->ctx, "%s into %s : %s into %s", tile.name, place_in(p, whole, tile.box), tw_print_type(p, tile),
                     tw_print_type(p, whole));
}

void tw_print_hold(tw_printer *p, const tw_tensor *tensor, tw_tile tile) {
    tw_map_put(p->ctx, &p->scope->names, tensor, TW_COPY(p->ctx, &tile, 1));
}

const tw_scalar *tw_print_read_tile(tw_printer *p, tw_tile tile, const tw_ix *const *shape, const tw_ix *const *index) {
    tw_tensor *tensor = TW_NEW(p->ctx, tw_tensor, 1);
    *tensor = (tw_tensor){TW_PRINT_TILE_ONLY, TW_TENSOR_PASSED, tile.type, tile.box.rank, shape};
    tw_print_hold(p, tensor, tile);
    return tw_scalar_read(p->ctx, tensor, index);
}

/* Constants, and the tensors behind scalar arguments, are printed when they are first needed. */
static const tw_tile *print_at_entry(tw_printer *p, const tw_tensor *tensor) {
    tw_print_scope *scope = p->scope;
    p->scope = p->function_scope;
    tw_tile tile = {NULL, tensor->type, tw_whole_box(p->ctx, tensor->rank, tensor->shape)};
    const char *type = tw_print_type(p, tile);
    if (tensor->kind == TW_TENSOR_CONSTANT)
        tile.name = tw_print_value(p, "arith.constant %s : %s", tw_print_dense(p, tensor), type);
    else
        tile.name = tw_print_value(p, "tensor.from_elements %s : %s",
                                   tw_print_scalar(p, tw_scalar_read(p->ctx, tensor, NULL)), type);
    tw_print_hold(p, tensor, tile);
    p->scope = scope;
    return tw_map_get(&p->function_scope->names, tensor);
}

const tw_tile *tw_print_holder(tw_printer *p, const tw_tensor *tensor) {
    const tw_tile *tile = tw_map_get(&p->operands, tensor);
    for (const tw_print_scope *scope = p->scope; scope && !tile; scope = scope->parent)
        tile = tw_map_get(&scope->names, tensor);
    return tile || tensor->kind == TW_TENSOR_COMPUTED ? tile : print_at_entry(p, tensor);
}
