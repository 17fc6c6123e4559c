/* Scans, in linear time. A row is cut into blocks, and each element walks its own block from where that starts. If the
 * scan may be reordered, the starts are a shorter scan of the blocks' totals; if not, the host finds them one by one.
 */
#include "ir/ops/internal.h"
#include "ir/reduction.h"

enum { LEVELS = 4, ORDERED_BLOCK = 256 };

/* At each level. The first has nearly all the work; the others grow, so that few levels serve any length. */
static const int block_sizes[LEVELS] = {8, 16, 64, 256};

static const tw_scalar *combined(tw_context *ctx, const tw_walk *w, tw_opcode combiner, const tw_scalar *init,
                                 const tw_scalar *term) {
    return tw_end_walk(ctx, w, init,
                       tw_scalar_binary(ctx, combiner, tw_scalar_carried(ctx, term->type, w->token, 0), term));
}

/* An inclusive scan. */
static const tw_tensor *scan_in_levels(tw_graph_builder *b, const tw_tensor *items, int dimension, tw_opcode combiner,
                                       int level) {
    tw_context *ctx = b->ctx;
    const tw_ix *length = items->shape[dimension];
    const bool is_one_block = level == LEVELS || length->hi <= 4 * (int64_t)block_sizes[level];
    const tw_ix *size = is_one_block ? length : tw_ix_const(ctx, block_sizes[level]);
    const tw_walk w = tw_begin_walk(b, items->rank, items->shape, dimension, size);
    const tw_ix *own = w.loops[dimension], *block = is_one_block ? tw_ix_const(ctx, 0) : tw_ix_div(ctx, own, size);
    const tw_scalar *identity = tw_identity(ctx, combiner, items->type), *start = identity;
    if (!is_one_block) {
        const tw_ix **shape = tw_shape_with(ctx, items, dimension, tw_ix_div(ctx, length, size));
        const tw_walk whole = tw_begin_walk(b, items->rank, shape, dimension, size);
        const tw_ix *position = tw_ix_add(ctx, tw_ix_mul(ctx, whole.loops[dimension], size), whole.step);
        const tw_scalar *total = combined(ctx, &whole, combiner, identity, tw_read_along(ctx, &whole, items, position));
        const tw_tensor *ends =
            scan_in_levels(b, tw_build_map(b, whole.rank, whole.loops, total), dimension, combiner, level + 1);
        const tw_ix *earlier = tw_ix_plus(ctx, block, -1);
        start = tw_scalar_if(ctx, tw_test_nonnegative(ctx, earlier), tw_read_along(ctx, &w, ends, earlier), identity);
    }
    const tw_ix *other = tw_ix_add(ctx, tw_ix_mul(ctx, block, size), w.step);
    const tw_scalar *item = tw_read_along(ctx, &w, items, tw_ix_min(ctx, other, tw_ix_plus(ctx, length, -1)));
    const tw_scalar *in_block =
        combined(ctx, &w, combiner, identity, tw_scalar_select(ctx, tw_test_at_most(ctx, other, own), item, identity));
    return tw_build_map(b, w.rank, w.loops, tw_scalar_binary(ctx, combiner, start, in_block));
}

/* A scan that keeps its order. Element i of a row is `items` 1 to i, combined in turn into item 0. */
typedef struct {
    tw_graph_builder *b;
    const tw_tensor *items;
    tw_callback combine;
} ordered_scan;

/* Element `last` at the latest, by a walk from the start of a block. `starts` has the first element of each. */
static const tw_scalar *walk_block(const ordered_scan *s, const tw_walk *w, const tw_tensor *starts, const tw_ix *block,
                                   const tw_ix *last) {
    tw_context *ctx = s->b->ctx;
    const tw_ix *position = tw_ix_plus(ctx, tw_ix_add(ctx, tw_ix_times(ctx, block, ORDERED_BLOCK), w->step), 1);
    const tw_scalar *args[] = {tw_scalar_carried(ctx, starts->type, w->token, 0),
                               tw_read_along(ctx, w, s->items, position)};
    const tw_scalar *update =
        tw_scalar_if(ctx, tw_test_at_most(ctx, position, last), tw_call_back(s->b, s->combine, 2, args), args[0]);
    return tw_end_walk(ctx, w, tw_read_along(ctx, w, starts, block), update);
}

static const tw_tensor *block_starts(const ordered_scan *s, int dimension) {
    tw_graph_builder *b = s->b;
    tw_context *ctx = b->ctx;
    const int rank = s->items->rank;
    const tw_ix *zero = tw_ix_const(ctx, 0), *one = tw_ix_const(ctx, 1), *size = tw_ix_const(ctx, ORDERED_BLOCK),
                *length = s->items->shape[dimension], *blocks = tw_ix_ceil_div(ctx, length, size);
    const tw_walk all = tw_begin_walk(b, rank, tw_shape_with(ctx, s->items, dimension, blocks), dimension, one);
    const tw_tensor **starts = TW_NEW(ctx, const tw_tensor *, 2);
    starts[0] = tw_build_map(b, rank, all.loops, tw_read_along(ctx, &all, s->items, zero));
    const tw_passes passes =
        tw_begin_passes(b, tw_ix_max(ctx, tw_ix_plus(ctx, blocks, -1), zero), (tw_tensor_list){starts, 1, 1});
    const tw_ix **sizes = tw_shape_with(ctx, s->items, dimension, one), *offsets[TW_MAX_RANK], *strides[TW_MAX_RANK];
    for (int d = 0; d < rank; d++)
        offsets[d] = d == dimension ? tw_ix_plus(ctx, passes.number, 1) : zero, strides[d] = one;
    const tw_walk w = tw_begin_walk(b, rank, sizes, dimension, size);
    const tw_scalar *next = walk_block(s, &w, passes.tensors.items[0], passes.number, tw_ix_plus(ctx, length, -1));
    starts[1] = tw_build_insert_slice(b, tw_build_map(b, rank, w.loops, next), passes.tensors.items[0],
                                      &(tw_slice){offsets, sizes, strides});
    return tw_end_passes(b, &passes, (tw_tensor_list){starts + 1, 1, 1}).items[0];
}

static const tw_tensor *scan_in_order(const ordered_scan *s, int dimension) {
    tw_context *ctx = s->b->ctx;
    const tw_tensor *items = s->items;
    const tw_ix *length = items->shape[dimension], *size = tw_ix_const(ctx, ORDERED_BLOCK);
    const tw_tensor *starts = length->hi <= ORDERED_BLOCK ? items : block_starts(s, dimension);
    const tw_walk w = tw_begin_walk(s->b, items->rank, items->shape, dimension, tw_ix_min(ctx, length, size));
    const tw_ix *own = w.loops[dimension];
    return tw_build_map(s->b, w.rank, w.loops, walk_block(s, &w, starts, tw_ix_div(ctx, own, size), own));
}

const tw_tensor *tw_build_scan_end(tw_graph_builder *b, const tw_tensor *scanned, int dimension,
                                   const tw_tensor *start) {
    tw_context *ctx = b->ctx;
    const tw_ix **loops = tw_build_loops(b, start->rank, start->shape), *index[TW_MAX_RANK];
    for (int d = 0; d < start->rank; d++) index[d + (d >= dimension)] = loops[d];
    index[dimension] = tw_ix_plus(ctx, scanned->shape[dimension], -1);
    const tw_scalar *is_written = tw_test_less(ctx, tw_ix_const(ctx, 0), index[dimension]);
    const tw_scalar *last = tw_scalar_read(ctx, scanned, index);
    return tw_build_map(b, start->rank, loops, tw_scalar_if(ctx, is_written, last, tw_scalar_read(ctx, start, loops)));
}

const tw_tensor *tw_build_scan(tw_graph_builder *b, const tw_tensor *input, int dimension, const tw_tensor *start,
                               tw_callback combine) {
    tw_context *ctx = b->ctx;
    const bool is_inclusive = !start;
    const tw_walk w = tw_begin_walk(b, input->rank, input->shape, dimension, input->shape[dimension]);
    const tw_ix *row[TW_MAX_RANK];
    for (int d = 0; d < input->rank - 1; d++) row[d] = w.loops[d + (d >= dimension)];
    const tw_scalar *init =
        is_inclusive ? tw_read_along(ctx, &w, input, tw_ix_const(ctx, 0)) : tw_scalar_read(ctx, start, row);
    const tw_scalar *args[] = {tw_scalar_carried(ctx, input->type, w.token, 0),
                               tw_read_along(ctx, &w, input, tw_ix_plus(ctx, w.step, is_inclusive))};
    const tw_scalar *next = tw_call_back(b, combine, 2, args);
    const tw_ix *own = w.loops[dimension];
    const tw_scalar *item = tw_read_along(ctx, &w, input, tw_ix_plus(ctx, own, is_inclusive - 1));
    if (!is_inclusive) item = tw_scalar_if(ctx, tw_test_less(ctx, own, tw_ix_const(ctx, 1)), init, item);
    const tw_tensor *items = tw_build_map(b, w.rank, w.loops, item);
    tw_reduction whole;
    if (tw_match_reduction(ctx, tw_end_walk(ctx, &w, init, next), &whole) && whole.term == args[1])
        return scan_in_levels(b, items, dimension, whole.op, 0);
    return scan_in_order(&(ordered_scan){b, items, combine}, dimension);
}
