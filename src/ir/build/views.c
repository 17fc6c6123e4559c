/* Views that only move elements: reshapes, casts, transposes, packs and unpacks. Each is a READ through a map. */
#include "ir/build/parts.h"

static const tw_tensor *view(tw_graph_builder *b, int rank, const tw_ix *const *loops, const tw_tensor *source,
                             const tw_ix *const *index) {
    return tw_build_map(b, rank, loops, tw_scalar_read(b->ctx, source, index));
}

static const tw_ix **loops_over(tw_graph_builder *b, int rank, const tw_ix *const *shape) {
    tw_build_limit_shape(b, rank, shape);
    return tw_build_loops(b, rank, shape);
}

/* Reshapes */

/* Fills in the index into `sizes` that has the row-major position of `loops`. Unit dimensions take no part. */
static void regroup(tw_context *ctx, int loop_count, const tw_ix *const *loops, int rank, const tw_ix *const *sizes,
                    const tw_ix **index) {
    const tw_ix *position = tw_ix_const(ctx, 0);
    for (int i = 0; i < loop_count; i++)
        if (!tw_ix_equals(loops[i]->extent, 1))
            position = tw_ix_add(ctx, tw_ix_mul(ctx, position, loops[i]->extent), loops[i]);
    const tw_ix *wide[TW_MAX_RANK];
    int wide_count = 0;
    for (int d = 0; d < rank; d++) {
        index[d] = tw_ix_const(ctx, 0);
        if (sizes[d]->hi > 1) wide[wide_count++] = sizes[d];
    }
    const tw_ix *const *digits = wide_count > 1 ? tw_ix_delinearise(ctx, position, wide_count, wide) : &position;
    for (int d = 0; d < rank; d++)
        if (sizes[d]->hi > 1) index[d] = *digits++;
}

/* Finds the fewest leading dimensions of two shapes that hold equally many elements; all of them at worst. */
static void first_group(tw_context *ctx, int *a_count, const tw_ix *const *a, int *b_count, const tw_ix *const *b) {
    for (int i = 1; i <= *a_count; i++) {
        for (int j = 1; j <= *b_count; j++) {
            if (tw_ix_product(ctx, i, a) != tw_ix_product(ctx, j, b)) continue;
            *a_count = i;
            *b_count = j;
            return;
        }
    }
}

const tw_tensor *tw_build_reshape(tw_graph_builder *b, const tw_tensor *source, int rank, const tw_ix *const *shape) {
    tw_context *ctx = b->ctx;
    const tw_ix **loops = loops_over(b, rank, shape), *index[TW_MAX_RANK];
    for (int d = 0; d < rank; d++) tw_build_require_size(b, shape[d]);
    tw_build_require_equal(b, tw_tensor_size(ctx, source), tw_ix_product(ctx, rank, shape),
                           tw_build_message(b, "the source has {0} elements, but the result has {1}"));
    for (int from = 0, to = 0; from < source->rank;) {
        int from_count = source->rank - from, to_count = rank - to;
        first_group(ctx, &from_count, source->shape + from, &to_count, shape + to);
        regroup(ctx, to_count, loops + to, from_count, source->shape + from, index + from);
        from += from_count;
        to += to_count;
    }
    return view(b, rank, loops, source, index);
}

const tw_tensor *tw_build_collapse(tw_graph_builder *b, const tw_tensor *source, int rank, const int *group_sizes) {
    if (!rank) return tw_build_reshape(b, source, 0, NULL);
    const tw_ix *loops[TW_MAX_RANK], *index[TW_MAX_RANK];
    for (int i = 0, first = 0; i < rank; first += group_sizes[i++]) {
        loops[i] = tw_ix_var(b->ctx, tw_ix_product(b->ctx, group_sizes[i], source->shape + first));
        regroup(b->ctx, 1, loops + i, group_sizes[i], source->shape + first, index + first);
    }
    return view(b, rank, loops, source, index);
}

const tw_tensor *tw_build_expand(tw_graph_builder *b, const tw_tensor *source, const int *group_sizes, int rank,
                                 const tw_ix *const *shape) {
    if (!source->rank) return tw_build_reshape(b, source, rank, shape);
    const tw_ix **loops = loops_over(b, rank, shape), *index[TW_MAX_RANK];
    for (int d = 0; d < rank; d++) tw_build_require_size(b, shape[d]);
    for (int i = 0, first = 0; i < source->rank; first += group_sizes[i++]) {
        tw_build_require_equal(b, source->shape[i], tw_ix_product(b->ctx, group_sizes[i], shape + first),
                               tw_build_message(b, "dimension %d has size {0}, but is expanded to {1} elements", i));
        regroup(b->ctx, group_sizes[i], loops + first, 1, source->shape + i, index + i);
    }
    return view(b, rank, loops, source, index);
}

/* Casts and transposes */

const tw_tensor *tw_build_cast(tw_graph_builder *b, const tw_tensor *source, const int64_t *sizes) {
    const tw_ix *shape[TW_MAX_RANK];
    bool is_refined = false;
    for (int d = 0; d < source->rank; d++) {
        shape[d] = sizes[d] < 0 ? source->shape[d] : tw_ix_const(b->ctx, sizes[d]);
        if (shape[d] == source->shape[d]) continue;
        tw_build_require_equal(b, source->shape[d], shape[d],
                               tw_build_message(b, "dimension %d has size {0}, not {1}", d));
        is_refined = true;
    }
    if (!is_refined) return source;
    const tw_ix **loops = loops_over(b, source->rank, shape);
    return view(b, source->rank, loops, source, loops);
}

const tw_tensor *tw_build_transpose(tw_graph_builder *b, const tw_tensor *source, const int64_t *permutation) {
    const tw_ix **index = tw_build_loops(b, source->rank, source->shape), *loops[TW_MAX_RANK];
    bool is_taken[TW_MAX_RANK] = {0};
    for (int d = 0; d < source->rank; d++) {
        if (permutation[d] < 0 || permutation[d] >= source->rank || is_taken[permutation[d]])
            tw_build_refuse(b, "the permutation must name each dimension from 0 to %d once", source->rank - 1);
        is_taken[permutation[d]] = true;
        loops[d] = index[permutation[d]];
    }
    return view(b, source->rank, loops, source, index);
}

/* Packs */

/* Where each dimension of the plain tensor went in the packed one. */
typedef struct {
    int outer, inner;  /* `inner` is -1 for one that is not tiled */
    const tw_ix *tile; /* then 1 */
} packed_dimension;

static packed_dimension *lay_out(tw_graph_builder *b, const tw_tensor *plain, const tw_tensor *packed,
                                 const tw_packing *packing) {
    tw_context *ctx = b->ctx;
    if (packed->rank != plain->rank + packing->tile_count)
        tw_build_refuse(b, "the packed tensor has rank %d, not %d", packed->rank, plain->rank + packing->tile_count);
    const int64_t *order = packing->outer_permutation;
    packed_dimension *layout = TW_NEW(ctx, packed_dimension, plain->rank);
    for (int d = 0; d < plain->rank; d++) layout[order ? order[d] : d] = (packed_dimension){d, -1, tw_ix_const(ctx, 1)};
    for (int i = 0; i < packing->tile_count; i++) {
        const int64_t d = packing->inner_dims[i];
        const tw_ix *tile = packing->tiles[i];
        tw_build_require(b, tw_test_less(ctx, tw_ix_const(ctx, 0), tile),
                         tw_build_message(b, "an inner tile must be at least 1, but is {0}"), 1, &tile);
        const int inner = layout[d].inner = plain->rank + i;
        tw_build_require_equal(
            b, packed->shape[inner], tile,
            tw_build_message(b, "dimension %d of the packed tensor has size {0}, but its tile is {1}", inner));
        layout[d].tile = tile->hi < 1 ? tw_ix_const(ctx, 1) : tile;
    }
    return layout;
}

static const char *wrong_tile_count(tw_graph_builder *b, int outer) {
    return tw_build_message(b, "dimension %d of the packed tensor has size {0}, but {1} tiles are needed", outer);
}

const tw_tensor *tw_build_pack(tw_graph_builder *b, const tw_tensor *source, const tw_tensor *destination,
                               const tw_packing *packing) {
    tw_context *ctx = b->ctx;
    const packed_dimension *layout = lay_out(b, source, destination, packing);
    const tw_ix *loops[TW_MAX_RANK], *index[TW_MAX_RANK];
    const tw_scalar *is_inside = tw_scalar_bool(ctx, true);
    for (int d = 0; d < source->rank; d++) {
        const packed_dimension at = layout[d];
        const tw_ix *size = source->shape[d], *tiles = tw_ix_ceil_div(ctx, size, at.tile);
        const tw_scalar *is_whole = tw_test_equal(ctx, tw_ix_mod(ctx, size, at.tile), tw_ix_const(ctx, 0));
        if (!packing->padding)
            tw_build_require(
                b, is_whole,
                tw_build_message(
                    b, "dimension %d has size {0}, which tiles of {1} do not divide, and there is no padding value", d),
                2, (const tw_ix *[]){size, at.tile});
        tw_build_require_equal(b, destination->shape[at.outer], tiles, wrong_tile_count(b, at.outer));
        index[d] = loops[at.outer] = tw_ix_var(ctx, tiles);
        if (at.inner < 0) continue;
        loops[at.inner] = tw_ix_var(ctx, at.tile);
        index[d] = tw_ix_add(ctx, tw_ix_mul(ctx, index[d], at.tile), loops[at.inner]);
        if (!tw_is_true(is_whole)) is_inside = tw_test_and(ctx, is_inside, tw_test_less(ctx, index[d], size));
    }
    const tw_scalar *element = tw_scalar_read(ctx, source, index);
    return tw_build_map(b, destination->rank, loops,
                        packing->padding ? tw_scalar_if(ctx, is_inside, element, packing->padding) : element);
}

const tw_tensor *tw_build_unpack(tw_graph_builder *b, const tw_tensor *source, const tw_tensor *destination,
                                 const tw_packing *packing) {
    tw_context *ctx = b->ctx;
    const packed_dimension *layout = lay_out(b, destination, source, packing);
    const tw_ix **loops = tw_build_loops(b, destination->rank, destination->shape), *index[TW_MAX_RANK];
    for (int d = 0; d < destination->rank; d++) {
        const packed_dimension at = layout[d];
        tw_build_require_equal(b, source->shape[at.outer], tw_ix_ceil_div(ctx, destination->shape[d], at.tile),
                               wrong_tile_count(b, at.outer));
        index[at.outer] = tw_ix_div(ctx, loops[d], at.tile);
        if (at.inner >= 0) index[at.inner] = tw_ix_mod(ctx, loops[d], at.tile);
    }
    return view(b, destination->rank, loops, source, index);
}
