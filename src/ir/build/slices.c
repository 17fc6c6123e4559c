/* Ops that take or place a box of a tensor: slices, inserts, pads and concatenations. */
#include "ir/build/parts.h"

/* A stride up to this, times any size, stays far from overflow. */
#define SAFE_STRIDE ((int64_t)1 << 13)
#define OUT_OF_RANGE "a slice with offset {0}, size {1} and stride {2} is out of range in dimension %d, of size {3}"

static bool is_dropped(const tw_slice *slice, int d) { return slice->is_dropped && slice->is_dropped[d]; }

static const tw_scalar *magnitude_at_most(tw_context *ctx, const tw_ix *e, const tw_ix *most) {
    return tw_test_and(ctx, tw_test_nonnegative(ctx, tw_ix_add(ctx, most, e)), tw_test_at_most(ctx, e, most));
}

static void check_stride(tw_graph_builder *b, int d, const tw_ix *extent, const tw_ix *size, const tw_ix *stride) {
    if (stride->lo >= -SAFE_STRIDE && stride->hi <= SAFE_STRIDE) return;
    tw_context *ctx = b->ctx;
    const tw_ix *longest = tw_ix_div(ctx, extent, tw_ix_max(ctx, tw_ix_plus(ctx, size, -1), tw_ix_const(ctx, 1)));
    const tw_scalar *fits = magnitude_at_most(ctx, stride, longest);
    tw_build_require(b, tw_build_either(ctx, tw_test_less(ctx, size, tw_ix_const(ctx, 2)), fits),
                     tw_build_message(b, "{0} elements with stride {1} do not fit dimension %d, of size {2}", d), 3,
                     (const tw_ix *[]){size, stride, extent});
}

/* An empty slice may start at the very end. Returns what is left for a kernel to test, which is of offsets that the
 * host does not know. */
static const tw_scalar *check_slice(tw_graph_builder *b, const tw_tensor *larger, const tw_slice *slice) {
    tw_context *ctx = b->ctx;
    const tw_scalar *left = tw_scalar_bool(ctx, true);
    for (int d = 0; d < larger->rank; d++) {
        const tw_ix *extent = larger->shape[d], *first = slice->offsets[d], *size = slice->sizes[d];
        const tw_ix *stride = slice->strides[d], *one = tw_ix_const(ctx, 1);
        tw_build_require_size(b, size);
        if (is_dropped(slice, d))
            tw_build_require_equal(b, size, one, tw_build_message(b, "dimension %d is dropped, but has size {0}", d));
        check_stride(b, d, extent, size, stride);
        const tw_ix *last = tw_ix_add(ctx, first, tw_ix_mul(ctx, tw_ix_plus(ctx, size, -1), stride));
        const tw_scalar *fits = tw_test_within(ctx, first, tw_ix_plus(ctx, extent, 1));
        if (stride == one) {
            fits = tw_test_and(ctx, fits, tw_test_less(ctx, last, extent));
        } else {
            const tw_scalar *ends_fit =
                tw_test_and(ctx, tw_test_less(ctx, first, extent), tw_test_within(ctx, last, extent));
            fits = tw_test_and(ctx, fits, tw_build_either(ctx, tw_test_less(ctx, size, one), ends_fit));
        }
        if (first->has_opaque)
            left = tw_test_and(ctx, left, fits);
        else
            tw_build_require(b, fits, tw_build_message(b, OUT_OF_RANGE, d), 4,
                             (const tw_ix *[]){first, size, stride, extent});
    }
    return left;
}

/* NULL if there is nothing to test. */
static const tw_check *kernel_check(tw_graph_builder *b, const tw_scalar *fits) {
    return tw_is_true(fits) ? NULL : tw_build_check(b, tw_build_message(b, "a slice is out of range"));
}

/* The index into the larger tensor at `loops`, which are over the smaller one. */
static const tw_ix **place(tw_context *ctx, int rank, const tw_slice *slice, const tw_ix *const *loops) {
    const tw_ix **index = TW_COPY(ctx, slice->offsets, rank);
    for (int d = 0; d < rank; d++)
        if (!is_dropped(slice, d)) index[d] = tw_ix_add(ctx, index[d], tw_ix_mul(ctx, *loops++, slice->strides[d]));
    return index;
}

static tw_ix_list kept_sizes(tw_context *ctx, int rank, const tw_slice *slice) {
    tw_ix_list sizes = {0};
    for (int d = 0; d < rank; d++)
        if (!is_dropped(slice, d)) TW_PUSH(ctx, sizes, slice->sizes[d]);
    return sizes;
}

const tw_tensor *tw_build_extract_slice(tw_graph_builder *b, const tw_tensor *source, const tw_slice *slice) {
    const tw_scalar *fits = check_slice(b, source, slice);
    const tw_ix_list shape = kept_sizes(b->ctx, source->rank, slice);
    const tw_ix **loops = tw_build_loops(b, shape.count, shape.items);
    const tw_scalar *element = tw_scalar_read(b->ctx, source, place(b->ctx, source->rank, slice, loops));
    return tw_build_map(b, shape.count, loops, tw_scalar_checked(b->ctx, fits, element, kernel_check(b, fits)));
}

/* Which element of the slice is at `position` of dimension `d`. Adds to *is_inside that there is one. */
static const tw_ix *locate(tw_context *ctx, const tw_slice *slice, int d, const tw_ix *position,
                           const tw_scalar **is_inside) {
    const tw_ix *one = tw_ix_const(ctx, 1), *stride = slice->sizes[d] == one ? one : slice->strides[d];
    const tw_ix *ahead = tw_ix_sub(ctx, position, slice->offsets[d]), *behind = tw_ix_times(ctx, ahead, -1);
    const tw_ix *distance = stride->lo >= 0 ? ahead : stride->hi <= 0 ? behind : tw_ix_max(ctx, ahead, behind);
    const tw_ix *step = tw_ix_max(ctx, tw_ix_max(ctx, stride, tw_ix_times(ctx, stride, -1)), one);
    const tw_ix *element = tw_ix_div(ctx, distance, step);
    const tw_scalar *is_hit = tw_ix_is_const(stride) ? tw_test_less(ctx, tw_ix_mod(ctx, distance, step), one)
                                                     : tw_test_equal(ctx, tw_ix_mul(ctx, element, stride), ahead);
    *is_inside = tw_test_and(ctx, *is_inside, tw_test_and(ctx, tw_test_within(ctx, element, slice->sizes[d]), is_hit));
    return element;
}

static void check_insert(tw_graph_builder *b, const tw_tensor *source, const tw_tensor *destination,
                         const tw_slice *slice) {
    tw_context *ctx = b->ctx;
    tw_build_require_type(b, "the source", source->type, destination->type);
    const tw_ix_list sizes = kept_sizes(ctx, destination->rank, slice);
    if (sizes.count != source->rank)
        tw_build_refuse(b, "the source has rank %d, but the slice has rank %d", source->rank, sizes.count);
    for (int d = 0; d < sizes.count; d++)
        tw_build_require_equal(
            b, source->shape[d], sizes.items[d],
            tw_build_message(b, "dimension %d of the source has size {0}, but the slice has size {1}", d));
    for (int d = 0; d < destination->rank; d++) {
        const tw_scalar *moves = tw_test_not(ctx, tw_test_equal(ctx, slice->strides[d], tw_ix_const(ctx, 0)));
        tw_build_require(b, tw_build_either(ctx, moves, tw_test_less(ctx, slice->sizes[d], tw_ix_const(ctx, 2))),
                         tw_build_message(b, "a stride of 0 would write one element {0} times"), 1, &slice->sizes[d]);
    }
}

const tw_tensor *tw_build_insert_slice(tw_graph_builder *b, const tw_tensor *source, const tw_tensor *destination,
                                       const tw_slice *slice) {
    tw_context *ctx = b->ctx;
    const tw_scalar *fits = check_slice(b, destination, slice);
    const tw_check *check = kernel_check(b, fits);
    check_insert(b, source, destination, slice);
    const int rank = destination->rank;
    const tw_ix **loops = tw_build_loops(b, rank, destination->shape);
    tw_ix_list index = {0};
    const tw_scalar *is_inside = tw_scalar_bool(ctx, true);
    for (int d = 0; d < rank; d++) {
        const tw_ix *element = locate(ctx, slice, d, loops[d], &is_inside);
        if (!is_dropped(slice, d)) TW_PUSH(ctx, index, element);
    }
    const tw_ix **source_loops = tw_build_loops(b, source->rank, source->shape);
    tw_update *update = TW_NEW(ctx, tw_update, 1);
    *update = (tw_update){destination, source, source_loops, place(ctx, rank, slice, source_loops),
                          tw_scalar_checked(ctx, fits, tw_scalar_bool(ctx, true), check)};
    tw_op *op = tw_build_op(b, rank, loops, NULL, 1);
    op->update = update;
    const tw_scalar *inserted = tw_scalar_read(ctx, source, index.items);
    const tw_scalar *value = tw_scalar_if(ctx, is_inside, inserted, tw_scalar_read(ctx, destination, loops));
    return tw_build_result(b, op, 0, rank, loops, tw_scalar_checked(ctx, fits, value, check));
}

/* Pads */

const tw_ix **tw_build_pad_loops(tw_graph_builder *b, const tw_tensor *source, const tw_ix *const *low,
                                 const tw_ix *const *high) {
    tw_context *ctx = b->ctx;
    const tw_ix *shape[TW_MAX_RANK], *most = tw_ix_const(ctx, TW_MAX_SIZE);
    for (int d = 0; d < source->rank; d++) {
        const tw_ix *shown[] = {low[d], high[d], source->shape[d]};
        const tw_scalar *fits =
            tw_test_and(ctx, magnitude_at_most(ctx, low[d], most), magnitude_at_most(ctx, high[d], most));
        const char *message =
            tw_build_message(b, "the padding of dimension %d must be within 2^48 of 0, but is {0} and {1}", d);
        tw_build_require(b, fits, message, 2, shown);
        shape[d] = tw_ix_add(ctx, tw_ix_add(ctx, low[d], source->shape[d]), high[d]);
        message = tw_build_message(b, "a padding of {0} and {1} crops more than all of dimension %d, of size {2}", d);
        tw_build_require(b, tw_test_nonnegative(ctx, shape[d]), message, 3, shown);
    }
    return tw_build_loops(b, source->rank, shape);
}

const tw_tensor *tw_build_pad(tw_graph_builder *b, const tw_tensor *source, const tw_ix *const *low,
                              const tw_ix *const *loops, const tw_scalar *fill) {
    tw_context *ctx = b->ctx;
    tw_build_require_type(b, "the padding", fill->type, source->type);
    const tw_ix *index[TW_MAX_RANK];
    const tw_scalar *is_inside = tw_scalar_bool(ctx, true);
    for (int d = 0; d < source->rank; d++) {
        index[d] = tw_ix_sub(ctx, loops[d], low[d]);
        is_inside = tw_test_and(ctx, is_inside, tw_test_nonnegative(ctx, index[d]));
        if (loops[d]->extent != tw_ix_add(ctx, low[d], source->shape[d]))
            is_inside = tw_test_and(ctx, is_inside, tw_test_less(ctx, index[d], source->shape[d]));
    }
    return tw_build_map(b, source->rank, loops, tw_scalar_if(ctx, is_inside, tw_scalar_read(ctx, source, index), fill));
}

/* Concatenations */

typedef struct {
    const tw_tensor *const *sources;
    const tw_ix *const *starts, *const *loops;
    int dimension;
} concatenation;

/* A search by halves among sources `first` to `end` - 1, so that many sources make no deep expression. */
static const tw_scalar *choose_source(tw_context *ctx, const concatenation *c, int first, int end) {
    const tw_ix *position = c->loops[c->dimension];
    if (end - first == 1) {
        const tw_ix **index = TW_COPY(ctx, c->loops, c->sources[first]->rank);
        index[c->dimension] = tw_ix_sub(ctx, position, c->starts[first]);
        return tw_scalar_read(ctx, c->sources[first], index);
    }
    const int middle = first + (end - first) / 2;
    const tw_scalar *before = choose_source(ctx, c, first, middle), *after = choose_source(ctx, c, middle, end);
    if (c->starts[first] == c->starts[middle]) return after;
    if (c->starts[middle] == c->starts[end]) return before;
    return tw_scalar_if(ctx, tw_test_less(ctx, position, c->starts[middle]), before, after);
}

/* A kernel takes each source as a parameter, and a device may allow only 128 of those. */
enum { MAX_SOURCES = 48 };

static const tw_tensor *concat_in_groups(tw_graph_builder *b, int dimension, int count,
                                         const tw_tensor *const *sources) {
    tw_tensor_list groups = {0};
    for (int first = 0; first < count; first += MAX_SOURCES)
        TW_PUSH(b->ctx, groups,
                tw_build_concat(b, dimension, (int)tw_min(count - first, MAX_SOURCES), sources + first));
    return tw_build_concat(b, dimension, groups.count, groups.items);
}

const tw_tensor *tw_build_concat(tw_graph_builder *b, int dimension, int count, const tw_tensor *const *sources) {
    tw_context *ctx = b->ctx;
    if (count < 1) tw_build_refuse(b, "there must be at least one source");
    const int rank = sources[0]->rank;
    if (dimension < 0 || dimension >= rank)
        tw_build_refuse(b, "a tensor of rank %d has no dimension %d", rank, dimension);
    const tw_ix **shape = TW_COPY(ctx, sources[0]->shape, rank), **starts = TW_NEW(ctx, const tw_ix *, count + 1);
    starts[0] = tw_ix_const(ctx, 0);
    for (int i = 0; i < count; i++) {
        tw_build_require_type(b, "a source", sources[i]->type, sources[0]->type);
        if (sources[i]->rank != rank) tw_build_refuse(b, "source %d has rank %d, not %d", i, sources[i]->rank, rank);
        for (int d = 0; d < rank; d++)
            if (d != dimension && sources[i]->shape[d] != shape[d])
                shape[d] = tw_build_unify(b, shape[d], sources[i]->shape[d],
                                          tw_build_message(b, "dimension %d of source %d has size {1}, not {0}", d, i));
        shape[dimension] = starts[i + 1] = tw_ix_add(ctx, starts[i], sources[i]->shape[dimension]);
        tw_build_limit_shape(b, rank, shape);
    }
    if (count > MAX_SOURCES) return concat_in_groups(b, dimension, count, sources);
    const concatenation c = {sources, starts, tw_build_loops(b, rank, shape), dimension};
    return tw_build_map(b, rank, c.loops, choose_source(ctx, &c, 0, count));
}
