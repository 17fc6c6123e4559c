/* Random steps that move data: transposes, slices, pads, reshapes, packs, concatenations and gathers. */
#include "writer.h"

#include <string.h>

static const char *from_to(writer *w, const value *x, const value *out) {
    return TEXT(w, "ins(%s : %s) outs(%s : %s)", x->name, x->type, out->name, out->type);
}

static shape with_axis(shape s, int axis, dimension d) {
    for (int i = s.rank++; i > axis; i--) s.dims[i] = s.dims[i - 1];
    s.dims[axis] = d;
    return s;
}

/* A number, or in a dynamic program sometimes an argument. */
static dimension pick_known(writer *w, int64_t number) {
    return (dimension){number, chance(w, 30) && w->recipe->is_dynamic};
}

const value *transpose(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_max(x->shape.rank, 2));
    int order[MAX_RANK];
    shape s = x->shape;
    shuffle(w, s.rank, order);
    for (int d = 0; d < s.rank; d++) s.dims[d] = x->shape.dims[order[d]];
    const value *out = empty(w, s);
    return named_value(
        w, define(w, "linalg.transpose %s permutation = [%s]", from_to(w, x, out), join_numbers(w, "", s.rank, order)),
        s);
}

const value *broadcast(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_min(x->shape.rank, 4));
    const int axis = pick(w, 0, x->shape.rank);
    const value *out = empty(w, with_axis(x->shape, axis, pick_dimension(w, element_count(x->shape))));
    return named_value(w, define(w, "linalg.broadcast %s dimensions = [%d]", from_to(w, x, out), axis), out->shape);
}

/* Upstream refuses any slice of a dimension that is statically empty. */
static bool can_be_sliced(const value *x) { return !strstr(x->type, "<0x") && !strstr(x->type, "x0x"); }

/* "[offsets] [sizes] [strides]" of a slice of `whole`, whose shape goes to `part`. */
static const char *pick_slice(writer *w, shape whole, shape *part) {
    words offsets = {0}, sizes = {0}, strides = {0};
    *part = (shape){whole.type};
    for (int d = 0; d < whole.rank; d++) {
        dimension offset = fixed(0), size = whole.dims[d], stride = fixed(1);
        if (chance(w, 60) && size.size > 0) {
            offset = pick_known(w, pick(w, 0, (int)size.size - 1) / pick(w, 1, 4));
            stride = pick_known(w, chance(w, 70) ? 1 : pick(w, 2, 3));
            const int most = (int)tw_ceil_div(size.size - offset.size, stride.size);
            size = pick_known(w, chance(w, 15) ? 1 : most - pick(w, 0, most) / pick(w, 1, 4));
        }
        TW_PUSH(w->ctx, offsets, size_of(w, offset));
        TW_PUSH(w->ctx, sizes, size_of(w, size));
        TW_PUSH(w->ctx, strides, size_of(w, stride));
        if (chance(w, 40) || size.is_dynamic || size.size != 1) part->dims[part->rank++] = size;
    }
    return TEXT(w, "[%s] [%s] [%s]", join(w, offsets), join(w, sizes), join(w, strides));
}

const value *extract_slice(writer *w, const value *x) {
    if (!can_be_sliced(x)) return x;
    shape part;
    const char *slice = pick_slice(w, x->shape, &part);
    return define_tensor(w, part, "tensor.extract_slice %s%s : %s to ", x->name, slice, x->type);
}

/* Into `x`: an argument, or an update of that same slice of it. */
const value *insert_slice(writer *w, const value *x) {
    if (!can_be_sliced(x)) return x;
    shape part;
    const char *slice = pick_slice(w, x->shape, &part);
    const value *source = chance(w, 50)
                              ? earlier_or_new(w, part)
                              : named_elementwise(w, define_tensor(w, part, "tensor.extract_slice %s%s : %s to ",
                                                                   x->name, slice, x->type));
    return define_tensor(w, x->shape, "tensor.insert_slice %s into %s%s : %s into ", source->name, x->name, slice,
                         source->type);
}

const value *padded(writer *w, const value *x, const int *low, const int *high) {
    shape s = x->shape;
    words lows = {0}, highs = {0}, indices = {0}, arguments = {0};
    for (int d = 0; d < s.rank; d++) {
        const dimension before = s.dims[d].is_dynamic ? pick_known(w, low[d]) : fixed(low[d]);
        const dimension after = s.dims[d].is_dynamic ? pick_known(w, high[d]) : fixed(high[d]);
        TW_PUSH(w->ctx, lows, size_of(w, before));
        TW_PUSH(w->ctx, highs, size_of(w, after));
        TW_PUSH(w->ctx, indices, new_name(w));
        TW_PUSH(w->ctx, arguments, TEXT(w, "%s: index", indices.items[d]));
        s.dims[d].size += low[d] + high[d];
    }
    const char *fill = pick_scalar(w, s.type);
    const value *result =
        named_value(w, define(w, "tensor.pad %s low[%s] high[%s] {", x->name, join(w, lows), join(w, highs)), s);
    line(w, "^bb0(%s):", join(w, arguments));
    w->depth++;
    if (chance(w, 8) && indices.count) fill = convert_scalar(w, indices.items[indices.count - 1], TW_INDEX, s.type);
    line(w, "tensor.yield %s : %s", fill, tw_type_name(s.type));
    w->depth--;
    line(w, "} : %s to %s", x->type, result->type);
    return result;
}

const value *pad(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_max(x->shape.rank, 1));
    int low[MAX_RANK] = {0}, high[MAX_RANK] = {0};
    shape s = x->shape;
    for (int d = 0; d < s.rank; d++) {
        const int most = chance(w, 20) ? 17 : 3;
        if (chance(w, 30) || !is_affordable(w, element_count(s) / 2)) continue;
        low[d] = pick(w, 0, most);
        high[d] = pick(w, 0, most);
        if (chance(w, 25)) low[d] = -pick(w, 0, (int)s.dims[d].size + high[d] - (s.dims[d].size + high[d] > 0));
        if (chance(w, 25) && s.dims[d].size + low[d] > 0) high[d] = -pick(w, 0, (int)s.dims[d].size + low[d] - 1);
        s.dims[d].size += low[d] + high[d];
    }
    return padded(w, x, low, high);
}

/* The reassociation in which axes `axis` and `axis` + 1 of `rank` are one group. */
static const char *grouping(writer *w, int rank, int axis) {
    words groups = {0};
    for (int d = 0; d < rank && rank > 1; d += 1 + (d == axis))
        TW_PUSH(w->ctx, groups, d == axis ? TEXT(w, "[%d, %d]", d, d + 1) : TEXT(w, "[%d]", d));
    return join(w, groups);
}

const value *collapse(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_max(x->shape.rank, 2));
    const int axis = pick(w, 0, x->shape.rank - 2);
    const dimension outer = x->shape.dims[axis], inner = x->shape.dims[axis + 1];
    shape s = without_axis(x->shape, axis);
    s.dims[axis] = (dimension){outer.size * inner.size, outer.is_dynamic || inner.is_dynamic};
    return define_tensor(w, s, "tensor.collapse_shape %s [%s] : %s into ", x->name, grouping(w, x->shape.rank, axis),
                         x->type);
}

const value *expand(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_min(x->shape.rank, MAX_RANK - 1));
    shape s = with_axis(x->shape, 0, fixed(1));
    const int axis = pick(w, 0, (int)tw_max(x->shape.rank - 1, 0));
    if (x->shape.rank) {
        const dimension whole = x->shape.dims[axis];
        int factor = pick(w, 1, 9);
        while (whole.size % factor) factor--;
        s = x->shape;
        s.dims[axis] = derived(w, whole, TEXT(w, "d0 floordiv %d", factor), whole.size / factor);
        s = with_axis(s, axis + pick(w, 0, 1), fixed(factor));
    }
    words sizes = {0};
    for (int d = 0; d < s.rank; d++) TW_PUSH(w->ctx, sizes, size_of(w, s.dims[d]));
    return define_tensor(w, s, "tensor.expand_shape %s [%s] output_shape [%s] : %s into ", x->name,
                         grouping(w, s.rank, axis), join(w, sizes), x->type);
}

const value *with_rank(writer *w, const value *x, int rank) {
    while (x->shape.rank != rank) x = x->shape.rank < rank ? expand(w, x) : collapse(w, x);
    return x;
}

typedef struct {
    int rank, count; /* of the unpacked tensor; of its tiled axes */
    int outer_order[MAX_RANK], tiled_axes[MAX_RANK];
} packing;

static packing pick_packing(writer *w, int rank, int count) {
    packing p = {rank, count, {0, 1, 2, 3, 4, 5}};
    if (chance(w, 40)) shuffle(w, rank, p.outer_order);
    shuffle(w, rank, p.tiled_axes);
    return p;
}

static const value *write_packing(writer *w, const char *op, const value *x, const packing *p, shape packed,
                                  shape result) {
    words tiles = {0};
    for (int i = 0; i < p->count; i++) TW_PUSH(w->ctx, tiles, size_of(w, packed.dims[p->rank + i]));
    const value *out = empty(w, result);
    return define_tensor(w, result,
                         "linalg.%s outer_dims_perm = [%s] inner_dims_pos = [%s] inner_tiles = [%s] into %s : %s -> ",
                         op, join_numbers(w, "", p->rank, p->outer_order), join_numbers(w, "", p->count, p->tiled_axes),
                         join(w, tiles), out->name, x->type);
}

const value *pack(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_min(tw_max(x->shape.rank, 1), 4));
    const packing p = pick_packing(w, x->shape.rank, pick(w, 1, (int)tw_min(x->shape.rank, 2)));
    shape outer = x->shape, packed = {outer.type, p.rank + p.count};
    bool needs_padding = chance(w, 20);
    for (int i = 0; i < p.count; i++) {
        dimension *axis = &outer.dims[p.tiled_axes[i]];
        const dimension tile = packed.dims[p.rank + i] =
            pick_known(w, chance(w, 50) ? 1 << pick(w, 0, 3) : pick(w, 2, 5));
        const int64_t count = tw_ceil_div(axis->size, tile.size);
        needs_padding |= axis->size % tile.size != 0;
        *axis = tile.is_dynamic ? (dimension){count, true}
                                : derived(w, *axis, TEXT(w, "d0 ceildiv %d", (int)tile.size), count);
    }
    for (int d = 0; d < p.rank; d++) packed.dims[d] = outer.dims[p.outer_order[d]];
    const char *padding =
        needs_padding ? TEXT(w, " padding_value(%s : %s)", pick_scalar(w, outer.type), tw_type_name(outer.type)) : "";
    return write_packing(w, TEXT(w, "pack %s%s", x->name, padding), x, &p, packed, packed);
}

const value *unpack(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_max(x->shape.rank, 2));
    if (is_empty(x->shape)) return x; /* an inner tile must not be empty */
    const int count = pick(w, 1, x->shape.rank / 2);
    const packing p = pick_packing(w, x->shape.rank - count, count);
    shape s = {x->shape.type, p.rank};
    for (int d = 0; d < p.rank; d++) s.dims[p.outer_order[d]] = x->shape.dims[d];
    for (int i = 0; i < count; i++) {
        dimension *axis = &s.dims[p.tiled_axes[i]];
        const dimension tile = x->shape.dims[p.rank + i];
        const int unused = chance(w, 50) ? pick(w, 0, (int)tile.size - 1) : 0;
        const int64_t size = axis->size * tile.size - unused;
        *axis = tile.is_dynamic ? (dimension){size, true}
                                : derived(w, *axis, TEXT(w, "d0 * %d - %d", (int)tile.size, unused), size);
    }
    return write_packing(w, TEXT(w, "unpack %s", x->name), x, &p, x->shape, s);
}

const value *concat(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_max(x->shape.rank, 1));
    const int axis = pick(w, 0, x->shape.rank - 1), count = pick(w, 2, 3), own = pick(w, 0, count - 1);
    shape result = x->shape;
    result.dims[axis] = fixed(0);
    words names = {0}, types = {0};
    for (int i = 0; i < count; i++) {
        shape s = x->shape;
        if (chance(w, 60)) s.dims[axis] = pick_dimension(w, element_count(without_axis(s, axis)));
        const value *part = i == own ? x : earlier_or_new(w, s);
        result.dims[axis].size += part->shape.dims[axis].size;
        result.dims[axis].is_dynamic |= part->shape.dims[axis].is_dynamic;
        TW_PUSH(w->ctx, names, part->name);
        TW_PUSH(w->ctx, types, part->type);
    }
    return define_tensor(w, result, "tensor.concat dim(%d) %s : (%s) -> ", axis, join(w, names), join(w, types));
}

/* Takes rows of `x` along one axis, as an embedding does. */
const value *gather(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_max(x->shape.rank, 1));
    shape s = x->shape;
    const int axis = pick(w, 0, s.rank - 1);
    if (s.dims[axis].size == 0) return x;
    const char *extent = size_value(w, s.dims[axis]);
    const value *rows = new_argument(w, (shape){TW_I32, 1, {pick_dimension(w, element_count(without_axis(s, axis)))}});
    s.dims[axis] = rows->shape.dims[0];
    generic g = {s.rank};
    add_input(&g, rows, TEXT(w, "d%d", axis));
    add_output(&g, empty(w, s), identity_map(w, s.rank));
    open_generic(w, &g);
    const char *row =
        define(w, "arith.remui %s, %s : index", convert_scalar(w, g.elements[0], TW_I32, TW_INDEX), extent);
    words index = {0};
    for (int d = 0; d < s.rank; d++) TW_PUSH(w->ctx, index, d == axis ? row : define(w, "linalg.index %d : index", d));
    return close_generic(w, &g,
                         (const char *[]){define(w, "tensor.extract %s[%s] : %s", x->name, join(w, index), x->type)})
        .items[0];
}
