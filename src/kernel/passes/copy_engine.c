/* Copies by the engine. The tile's two axes are the inner dimensions of a tensor map, so the
 * engine zeroes what lies past their ends. All else in the offset, such as the batch, picks a plane of the third. */
#include "kernel/passes/copies.h"

typedef struct {
    const tw_target *target;
    tw_tensor_map map;
    const tw_ix *plane;
} description;

/* An extent that differs between workgroups, as in a split, cannot be in the map; but whole tiles need no bound. */
static const tw_ix *map_extent(tw_context *ctx, const tw_copy_engine *engine, const tw_ix *extent, int tile) {
    if (extent->hi > engine->last_index) return NULL;
    if (!tw_leaves_have_var(extent->leaves)) return extent->lo > 0 ? extent : NULL;
    return tw_ix_divisor(extent) % tile == 0 && extent->hi > 0 ? tw_ix_const(ctx, extent->hi) : NULL;
}

static bool is_stride(const tw_ix *e, int alignment) {
    return e && e->lo > 0 && !tw_leaves_have_var(e->leaves) && tw_ix_divisor(e) % alignment == 0;
}

/* Writes `rest` as a plane's number times a stride. */
static bool describe_planes(tw_context *ctx, const tw_ix *rest, const tw_ix *batch, int size, description *d) {
    const tw_copy_engine *engine = d->target->copy_engine;
    const int alignment = engine->stride_bytes / size;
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
    if (!is_stride(stride, alignment) || d->plane->lo < 0 || d->plane->hi > engine->last_index) return false;
    d->map.fields[TW_MAP_EXTENTS + 2] = d->plane == batch && !tw_leaves_have_var(batch->extent->leaves)
                                            ? batch->extent
                                            : tw_ix_const(ctx, d->plane->hi + 1);
    d->map.fields[TW_MAP_STRIDES + 1] = tw_ix_times(ctx, stride, size);
    return true;
}

static const char *describe(tw_context *ctx, const tw_staged *s, description *d) {
    const tw_copy_engine *engine = d->target->copy_engine;
    const tw_factor *f = &s->factor;
    const int size = tw_type_size(f->value->type), major = s->copy.major;
    const tw_scalar *guard, *load = tw_guarded_load(ctx, f->value, &guard);
    if (!load || major != s->copy.lead) return tw_why_slow_copy(ctx, s);
    if (!tw_is_true(guard)) return "it has a guard";
    const tw_ix *rest = load->index[0], **fields = d->map.fields;
    for (int i = 0; i < 2; i++) {
        const int axis = i ? !major : major;
        const tw_ix *loop = f->loops[axis], *stride = tw_ix_stride(ctx, rest, loop);
        if (!stride) return "its strides are irregular";
        if (i ? !is_stride(stride, engine->stride_bytes / size) : !tw_ix_equals(stride, 1))
            return "its rows are not contiguous and a multiple of 16 bytes apart";
        fields[TW_MAP_EXTENTS + i] = map_extent(ctx, engine, loop->extent, s->extents[axis]);
        if (!fields[TW_MAP_EXTENTS + i]) return "its extents are not known to suit a tensor map";
        fields[TW_MAP_STRIDES] = tw_ix_times(ctx, stride, size);
        fields[TW_MAP_BOX + i] =
            tw_ix_const(ctx, tw_min(s->extents[axis], i ? INT32_MAX : d->target->bank_bytes / size));
        rest = tw_ix_substitute(ctx, rest, loop, tw_ix_const(ctx, 0));
    }
    d->map.buffer = load->buffer;
    fields[TW_MAP_ELEMENT_BYTES] = tw_ix_const(ctx, size);
    return describe_planes(ctx, rest, f->batch, size, d) ? NULL : "its matrices do not start at multiples of 16 bytes";
}

const char *tw_select_engine(tw_context *ctx, const tw_target *target, int count, tw_staged *tiles) {
    const char *reason = target->copy_engine ? NULL : "the device has none";
    for (int i = 0; i < count && !reason; i++)
        if ((reason = describe(ctx, &tiles[i], &(description){target})))
            reason = tw_format(ctx, "it cannot copy the %s operand, since %s", tiles[i].name, reason);
    for (int i = 0; i < count && !reason; i++) {
        tiles[i].copy.kind = TW_COPY_ENGINE;
        tiles[i].is_swizzled = true;
    }
    return reason;
}

void tw_add_tensor_map(tw_kernel_builder *b, tw_staged *s) {
    description d = {b->kernel->target};
    const tw_copy_engine *engine = d.target->copy_engine;
    const int64_t size = tw_type_size(s->ring->type), line = s->line * size;
    if (line < engine->shortest_line || s->ring->size * size % (line * d.target->bank_bytes / TW_CHUNK_BYTES))
        tw_raise(b->ctx, TW_INVALID, b->loc, "the schedule needs tiles of at least 8 lines of %d bytes for %s",
                 engine->shortest_line, engine->name);
    describe(b->ctx, s, &d);
    s->map = b->kernel->maps.count;
    s->plane = d.plane;
    TW_PUSH(b->ctx, b->kernel->maps, d.map);
}

void tw_start_engine_copy(tw_kernel_builder *b, tw_tile_copy copy, const tw_ix *turn, const tw_scalar *barrier) {
    tw_context *ctx = b->ctx;
    const tw_staged *s = copy.to;
    const int major = s->copy.major;
    const tw_ix *box[] = {tw_ix_times(ctx, copy.numbers[major], s->extents[major]),
                          tw_ix_times(ctx, copy.numbers[!major], s->extents[!major]),
                          tw_ix_substitute(ctx, s->plane, s->factor.batch, copy.batch)};
    for (int panel = 0; panel < s->extents[major]; panel += s->line, box[0] = tw_ix_plus(ctx, box[0], s->line)) {
        const tw_ix *at[] = {tw_ix_const(ctx, major ? 0 : panel), tw_ix_const(ctx, major ? panel : 0)};
        const tw_scalar **corner = tw_index_scalars(ctx, 3, box);
        tw_instruction(b, b->kernel->target->copy_engine->copy,
                       TW_OPERANDS(barrier, tw_staged_address(ctx, s, turn, at), tw_number(ctx, s->map), corner[0],
                                   corner[1], corner[2]));
    }
}
