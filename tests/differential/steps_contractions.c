/* Random steps that contract: matmuls, convolutions, pooling and attention. */
#include "writer.h"

#include <math.h>

/* The type that sums products of `type`: mostly a wider one. */
static tw_type accumulator_for(writer *w, tw_type type) {
    const bool widens = chance(w, 90) && tw_type_bits(type) < 32;
    return !widens ? type : tw_type_is_float(type) ? TW_F32 : TW_I32;
}

static const value *pick_init(writer *w, shape s) {
    note_sum(w, s.type);
    return chance(w, 70) ? filled(w, s, pick_scalar(w, s.type)) : earlier_or_new(w, s);
}

/* The second operand, sometimes with a prologue of its own. */
static const value *pick_weights(writer *w, shape s) {
    const int kind = pick(w, 0, 9);
    if (kind == 0)
        return converted(w, new_argument(w, with_type(s, w->recipe->has_many_types ? TW_I8 : s.type)), s.type);
    if (kind >= 8) return new_constant(w, s);
    const value *v = earlier_or_new(w, s);
    return kind == 1 ? named_elementwise(w, v) : v;
}

static const value *named_op(writer *w, const char *op, const value *x, const value *y, const value *init) {
    return define_tensor(w, init->shape, "linalg.%s ins(%s, %s : %s, %s) outs(%s : %s) -> ", op, x->name, y->name,
                         x->type, y->type, init->name, init->type);
}

const value *matmul(writer *w, const value *x) {
    const int rank = x->shape.rank < 3 ? 2 : pick(w, 2, 3);
    x = with_rank(w, x, rank);
    const bool is_left = chance(w, 75);
    const int outer = rank - 1 - is_left, summed = rank - 2 + is_left; /* axes of x */
    shape other = x->shape, result = with_type(x->shape, accumulator_for(w, x->shape.type));
    const int64_t largest =
        tw_max(element_count(without_axis(other, outer)), element_count(without_axis(other, summed)));
    other.dims[outer] = x->shape.dims[summed];
    other.dims[summed] = result.dims[summed] = pick_dimension(w, largest);
    const value *y = pick_weights(w, other), *init = pick_init(w, result);
    return named_op(w, rank == 2 ? "matmul" : "batch_matmul", is_left ? x : y, is_left ? y : x, init);
}

/* Sums `x` times `y` into `init` over the loops in `reductions`. */
static const value *sum_products(writer *w, generic *g) {
    const tw_type type = g->operands[2]->shape.type;
    const char kind = tw_type_is_float(type) ? 'f' : 'i';
    open_generic(w, g);
    const char *a = convert_scalar(w, g->elements[0], g->operands[0]->shape.type, type);
    const char *b = convert_scalar(w, g->elements[1], g->operands[1]->shape.type, type);
    const char *product = define(w, "arith.mul%c %s, %s : %s", kind, a, b, tw_type_name(type));
    const char *sum = define(w, "arith.add%c %s, %s : %s", kind, g->elements[2], product, tw_type_name(type));
    return close_generic(w, g, &sum).items[0];
}

/* The loops in `mask`, in order or shuffled, as a shape and its map. */
static shape pick_layout(writer *w, shape loops, unsigned mask, const char **map) {
    int order[MAX_RANK] = {0, 1, 2, 3, 4, 5}, chosen[MAX_RANK];
    if (chance(w, 50)) shuffle(w, loops.rank, order);
    shape s = {loops.type};
    for (int i = 0; i < loops.rank; i++) {
        if (!(mask >> order[i] & 1)) continue;
        chosen[s.rank] = order[i];
        s.dims[s.rank++] = loops.dims[order[i]];
    }
    *map = join_numbers(w, "d", s.rank, chosen);
    return s;
}

/* Any einsum: each axis of `x` is a batch, a row or summed, and there may be new columns. */
const value *contract(writer *w, const value *x) {
    x = with_rank(w, x, (int)tw_min(tw_max(x->shape.rank, 1), 4));
    shape loops = x->shape;
    const unsigned own = (1U << loops.rank) - 1;
    unsigned summed = 1U << pick(w, 0, loops.rank - 1), batch = 0;
    for (int d = 0; d < loops.rank; d++) {
        const int role = pick(w, 0, 5);
        summed |= (unsigned)(role == 0) << d;
        batch |= (unsigned)(role == 1) << d;
    }
    for (int count = pick(w, 0, 5) / 2; count > 0; count--) {
        loops.dims[loops.rank] = pick_dimension(w, element_count(loops) / 8);
        loops.rank++;
    }
    const unsigned all = (1U << loops.rank) - 1;
    generic g = {loops.rank, .reductions = summed};
    const char *map;
    add_input(&g, x, identity_map(w, x->shape.rank));
    const value *y = pick_weights(w, pick_layout(w, loops, summed | batch | (all & ~own), &map));
    add_input(&g, y, map);
    const shape result = pick_layout(w, loops, all & ~summed, &map);
    add_output(&g, pick_init(w, with_type(result, accumulator_for(w, loops.type))), map);
    return sum_products(w, &g);
}

/* The letters name each operand's axes: n batch, c channels, f filters, h and w space. */
typedef struct {
    const char *name, *image, *window, *result;
    bool multiplies;
} window_op;

static const window_op window_ops[] = {
    {"conv_2d_nhwc_hwcf", "nhwc", "hwcf", "nhwf", true},
    {"conv_2d_nhwc_fhwc", "nhwc", "fhwc", "nhwf", true},
    {"conv_2d_nchw_fchw", "nchw", "fchw", "nfhw", true},
    {"conv_1d_nwc_wcf", "nwc", "wcf", "nwf", true},
    {"conv_1d_ncw_fcw", "ncw", "fcw", "nfw", true},
    {"depthwise_conv_2d_nhwc_hwc", "nhwc", "hwc", "nhwc", true},
    {"depthwise_conv_2d_nchw_chw", "nchw", "chw", "nchw", true},
    {"pooling_nhwc_max", "nhwc", "hw", "nhwc"},
    {"pooling_nhwc_min", "nhwc", "hw", "nhwc"},
    {"pooling_nchw_max", "nchw", "hw", "nchw"},
    {"pooling_nchw_sum", "nchw", "hw", "nchw"},
    {"pooling_nwc_sum", "nwc", "w", "nwc"},
};

static shape shape_of_letters(tw_type type, const char *letters, const dimension *by_letter) {
    shape s = {type};
    for (; *letters; letters++) s.dims[s.rank++] = by_letter[*letters - 'a'];
    return s;
}

const value *convolve(writer *w, const value *x) {
    const window_op *op = &PICK_FROM(w, window_ops);
    const int rank = op->image[3] ? 4 : 3;
    x = with_rank(w, x, rank);
    int low[MAX_RANK] = {0}, high[MAX_RANK] = {0}, strides[2], dilations[2], spatial = 0;
    dimension window['z' - 'a'] = {0}, result['z' - 'a'] = {0};
    bool pads = chance(w, 50);
    for (int d = 0; d < rank; d++) {
        const int letter = op->image[d] - 'a';
        const dimension image = window[letter] = result[letter] = x->shape.dims[d];
        if (op->image[d] != 'h' && op->image[d] != 'w') continue;
        const int stride = strides[spatial] = chance(w, 60) ? 1 : pick(w, 2, 3), size = pick(w, 1, 3);
        const int reach = (size - 1) * (dilations[spatial++] = chance(w, 80) ? 1 : 2) + 1;
        low[d] = pads ? pick(w, -1, 2) : 0;
        high[d] = (int)tw_max(pads ? pick(w, -1, 2) : 0, reach - low[d] - image.size);
        pads |= high[d] > 0;
        const int extra = low[d] + high[d] - reach;
        window[letter] = fixed(size);
        result[letter] =
            derived(w, image, TEXT(w, "(d0 + %d) floordiv %d + 1", extra, stride), (image.size + extra) / stride + 1);
    }
    if (pads) x = padded(w, x, low, high);
    window['f' - 'a'] = result['f' - 'a'] = pick_dimension(
        w, tw_max(element_count(x->shape) / tw_max(window['c' - 'a'].size, 1), 9 * window['c' - 'a'].size));
    const tw_type type = x->shape.type;
    const shape window_shape = shape_of_letters(type, op->window, window);
    const value *weights = op->multiplies ? pick_weights(w, window_shape) : empty(w, window_shape);
    const value *init =
        pick_init(w, shape_of_letters(op->multiplies ? accumulator_for(w, type) : type, op->result, result));
    return named_op(w,
                    TEXT(w, "%s {strides = dense<[%s]> : tensor<%dxi64>, dilations = dense<[%s]> : tensor<%dxi64>}",
                         op->name, join_numbers(w, "", spatial, strides), spatial,
                         join_numbers(w, "", spatial, dilations), spatial),
                    x, weights, init);
}

/* Scales the scores, and may hide each query's later keys or add a bias. */
static const value *scale_and_mask(writer *w, const value *scores) {
    const int rank = scores->shape.rank, kind = pick(w, 0, 3);
    generic g = {rank};
    add_input(&g, scores, identity_map(w, rank));
    if (kind == 0)
        add_input(&g, new_argument(w, (shape){TW_F32, 1, {scores->shape.dims[rank - 1]}}), TEXT(w, "d%d", rank - 1));
    add_output(&g, empty(w, scores->shape), g.maps[0]);
    open_generic(w, &g);
    const char *score = define(w, "arith.mulf %s, %s : f32", g.elements[0], constant(w, TW_F32, 0.125));
    if (kind == 0) score = define(w, "arith.addf %s, %s : f32", score, g.elements[1]);
    if (kind == 1) {
        const char *query = define(w, "linalg.index %d : index", rank - 2);
        const char *is_seen =
            define(w, "arith.cmpi sle, %s, %s : index", define(w, "linalg.index %d : index", rank - 1), query);
        score = define(w, "arith.select %s, %s, %s : f32", is_seen, score, constant(w, TW_F32, -INFINITY));
    }
    return close_generic(w, &g, &score).items[0];
}

/* For each batch, x times y or its transpose, in f32. */
static const value *batched_product(writer *w, const value *x, const value *y, bool is_transposed) {
    const int rank = x->shape.rank, row = rank - 2, column = rank - 1;
    const char *batch = row ? TEXT(w, "%s, ", identity_map(w, row)) : "";
    shape result = with_type(x->shape, TW_F32);
    result.dims[column] = y->shape.dims[is_transposed ? row : column];
    generic g = {rank + 1, .reductions = 1U << rank};
    add_input(&g, x, TEXT(w, "%sd%d, d%d", batch, row, rank));
    add_input(&g, y, TEXT(w, "%sd%d, d%d", batch, is_transposed ? column : rank, is_transposed ? rank : column));
    add_output(&g, filled(w, result, constant(w, TW_F32, 0)), identity_map(w, rank));
    return sum_products(w, &g);
}

/* Fused attention may ignore V at masked positions, where the reference's 0 * NaN would show. */
static const value *made_finite(writer *w, const value *x) {
    if (!w->recipe->has_special_values) return x;
    const char *type = tw_type_name(x->shape.type);
    generic g = {x->shape.rank};
    add_input(&g, x, identity_map(w, x->shape.rank));
    add_output(&g, empty(w, x->shape), g.maps[0]);
    open_generic(w, &g);
    const char *is_finite = define(w, "math.isfinite %s : %s", g.elements[0], type);
    const char *element =
        define(w, "arith.select %s, %s, %s : %s", is_finite, g.elements[0], constant(w, x->shape.type, 0), type);
    return close_generic(w, &g, &element).items[0];
}

const value *attention(writer *w, const value *x) {
    const int rank = (int)tw_min(tw_max(x->shape.rank, 2), 4), row = rank - 2, column = rank - 1;
    const bool is_half = x->shape.type == TW_F16 || x->shape.type == TW_BF16;
    const value *queries = converted(w, with_rank(w, x, rank), is_half ? x->shape.type : TW_F32);
    shape s = queries->shape;
    s.dims[row] =
        pick_dimension(w, tw_max(element_count(without_axis(s, row)), element_count(without_axis(s, column))));
    const value *scores = scale_and_mask(w, batched_product(w, queries, earlier_or_new(w, s), true));
    const value *weights = converted(w, softmax_along(w, scores, column), s.type);
    if (chance(w, 40)) s.dims[column] = pick_dimension(w, element_count(without_axis(s, column)));
    return batched_product(w, weights, made_finite(w, new_argument(w, s)), false);
}
