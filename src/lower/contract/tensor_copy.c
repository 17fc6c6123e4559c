/* Staging a factor with the copy engine (TMA). The tile's two axes are the inner dimensions of a tensor map, so the
 * engine zeroes what lies past their ends. All else in the offset, such as the batch, picks a plane of the third. */
#include "kernel/instruction.h"
#include "lower/contract/staging.h"

enum { LARGEST_COORDINATE = INT32_MAX - 1024 };

typedef struct {
    tw_tensor_map map;
    const tw_ix *plane;
} description;

/* An extent that differs between workgroups, as in a split, cannot be in the map; but whole tiles need no bound. */
static const tw_ix *map_extent(tw_context *ctx, const tw_ix *extent, int tile) {
    if (extent->hi > LARGEST_COORDINATE) return NULL;
    if (!tw_leaves_have_var(extent->leaves)) return extent->lo > 0 ? extent : NULL;
    return tw_ix_divisor(extent) % tile == 0 && extent->hi > 0 ? tw_ix_const(ctx, extent->hi) : NULL;
}

static bool is_stride(const tw_ix *e, int alignment) {
    return e && e->lo > 0 && !tw_leaves_have_var(e->leaves) && tw_ix_divisor(e) % alignment == 0;
}

/* Writes `rest` as a plane's number times a stride. */
static bool describe_planes(tw_context *ctx, const tw_ix *rest, const tw_ix *batch, int size, description *d) {
    const int alignment = TW_CHUNK_BYTES / size;
    const tw_ix *stride = tw_ix_stride(ctx, rest, batch);
    if (tw_ix_equals(rest, 0)) {
        stride = tw_ix_mul(ctx, d->map.fields[TW_MAP_EXTENTS + 1],
                           tw_ix_div(ctx, d->map.fields[TW_MAP_STRIDES], tw_ix_const(ctx, size)));
        d->plane = rest;
    } else if (is_stride(stride, alignment) && rest == tw_ix_mul(ctx, stride, batch)) {
        d->plane = batch;
    } else {
        stride = tw_ix_const(ctx, tw_ix_divisor(rest));
        d->plane = tw_ix_div(ctx, rest, stride);
    }
    if (!is_stride(stride, alignment) || d->plane->lo < 0 || d->plane->hi > LARGEST_COORDINATE) return false;
    d->map.fields[TW_MAP_EXTENTS + 2] = d->plane == batch && !tw_leaves_have_var(batch->extent->leaves)
                                            ? batch->extent
                                            : tw_ix_const(ctx, d->plane->hi + 1);
    d->map.fields[TW_MAP_STRIDES + 1] = tw_ix_times(ctx, stride, size);
    return true;
}

static const char *describe(const tw_nest *nest, const tw_staged *s, description *d) {
    tw_context *ctx = nest->ctx;
    const tw_factor *f = &s->factor;
    const int size = tw_type_size(f->value->type), major = s->copy.major;
    const tw_scalar *guard, *load = tw_guarded_load(ctx, f->value, &guard);
    if (!load || major != s->copy.lead) return tw_why_slow_copy(nest, f, &s->copy);
    if (!tw_is_true(guard)) return "it has a guard";
    const tw_ix *rest = load->index[0], **fields = d->map.fields;
    for (int i = 0; i < 2; i++) {
        const int axis = i ? !major : major;
        const tw_ix *loop = f->loops[axis], *stride = tw_ix_stride(ctx, rest, loop);
        if (!stride) return "its strides are irregular";
        if (i ? !is_stride(stride, TW_CHUNK_BYTES / size) : !tw_ix_equals(stride, 1))
            return "its rows are not contiguous and a multiple of 16 bytes apart";
        fields[TW_MAP_EXTENTS + i] = map_extent(ctx, loop->extent, s->extents[axis]);
        if (!fields[TW_MAP_EXTENTS + i]) return "its extents are not known to suit a tensor map";
        fields[TW_MAP_STRIDES] = tw_ix_times(ctx, stride, size);
        fields[TW_MAP_BOX + i] = tw_ix_const(ctx, tw_min(s->extents[axis], i ? INT32_MAX : TW_SWIZZLE_BYTES / size));
        rest = tw_ix_substitute(ctx, rest, loop, tw_ix_const(ctx, 0));
    }
    d->map.buffer = load->buffer;
    fields[TW_MAP_ELEMENT_BYTES] = tw_ix_const(ctx, size);
    return describe_planes(ctx, rest, f->batch, size, d) ? NULL : "its matrices do not start at multiples of 16 bytes";
}

const char *tw_why_not_tensor_copy(const tw_nest *nest, const tw_staged *s) {
    return describe(nest, s, &(description){0});
}

void tw_add_tensor_map(const tw_nest *nest, tw_kernel_builder *b, tw_staged *s) {
    description d = {0};
    const char *reason = describe(nest, s, &d);
    if (reason)
        tw_raise(nest->ctx, TW_INVALID, nest->loc, "the schedule needs operands that TMA can copy, but of one, %s",
                 reason);
    s->copy.kind = TW_COPY_TENSOR;
    s->map = b->kernel->maps.count;
    s->plane = d.plane;
    TW_PUSH(b->ctx, b->kernel->maps, d.map);
}

void tw_start_tensor_copy(tw_kernel_builder *b, const tw_staged *s, const tw_ix *step, const tw_ix *turn,
                          const tw_scalar *signal) {
    tw_context *ctx = b->ctx;
    const int major = s->copy.major;
    const tw_ix *corner[2], *plane = tw_ix_substitute(ctx, s->plane, s->factor.batch, s->batch);
    corner[s->stepped] = tw_ix_times(ctx, step, s->extents[s->stepped]);
    corner[!s->stepped] = s->origin;
    for (int panel = 0; panel < s->extents[major]; panel += s->line) {
        const tw_ix *at[2];
        at[major] = tw_ix_const(ctx, panel);
        at[!major] = tw_ix_const(ctx, 0);
        tw_instruction(b, tw_format(ctx, "tw_copy_box($0, m%d, $1, $2, $3, $4)", s->map),
                       TW_OPERANDS(tw_staged_address(ctx, s, turn, at),
                                   tw_scalar_index(ctx, TW_INDEX, tw_ix_plus(ctx, corner[major], panel)),
                                   tw_scalar_index(ctx, TW_INDEX, corner[!major]),
                                   tw_scalar_index(ctx, TW_INDEX, plane), signal));
    }
}
