#include "lower/nest/lookahead.h"

tw_lookahead tw_plan_lookahead(tw_context *ctx, const tw_scalar *load, tw_lookahead_side a, tw_lookahead_side b) {
    const tw_ix *offset = load->index[0];
    const bool swaps = tw_stride_estimate(ctx, offset, a.var) != 1;
    tw_lookahead ahead = {load->buffer, offset, swaps ? b : a, swaps ? a : b};
    const int64_t pitch = tw_stride_estimate(ctx, offset, ahead.across.var);
    if (offset->has_opaque || tw_stride_estimate(ctx, offset, ahead.along.var) != 1 || pitch == TW_IRREGULAR)
        return (tw_lookahead){0};
    if (pitch == ahead.along.count) {
        ahead.along.count *= ahead.across.count;
        ahead.across.count = 1;
    }
    return ahead;
}

void tw_look_ahead(tw_kernel_builder *b, const tw_lookahead *ahead, const tw_ix *turn, int64_t turns) {
    enum { MOST_AT_ONCE = 8 }; /* more would only queue behind each other */
    if (!ahead->buffer) return;
    tw_context *ctx = b->ctx;
    const int64_t per_line = TW_LINE_BYTES / tw_type_size(ahead->buffer->type),
                  lines = tw_ceil_div(ahead->along.count, per_line);
    const int64_t at_once = tw_min(tw_min(tw_ceil_div(lines * ahead->across.count, turns), MOST_AT_ONCE), lines);
    const tw_ix *pieces = tw_ix_const(ctx, tw_ceil_div(lines, at_once));
    tw_begin_if(b, tw_test_less(ctx, turn, tw_ix_times(ctx, pieces, ahead->across.count)));
    const tw_ix *piece = ahead->across.count > 1 ? tw_ix_mod(ctx, turn, pieces) : turn;
    const tw_ix *across = ahead->across.count > 1 ? tw_ix_add(ctx, ahead->across.first, tw_ix_div(ctx, turn, pieces))
                                                  : ahead->across.first;
    const tw_ix *along = tw_ix_add(ctx, ahead->along.first, tw_ix_times(ctx, piece, at_once * per_line));
    const tw_ix *start =
        tw_ix_substitute(ctx, tw_ix_substitute(ctx, ahead->offset, ahead->along.var, along), ahead->across.var, across);
    for (int i = 0; i < at_once; i++) tw_prefetch(b, ahead->buffer, tw_ix_plus(ctx, start, i * per_line));
    tw_end(b);
}

bool tw_is_far(const tw_buffer *buffer, const tw_target *target) {
    double bytes = tw_type_size(buffer->type);
    for (int i = 0; i < buffer->tensor->rank; i++) bytes *= (double)tw_ix_estimate(buffer->tensor->shape[i]);
    return bytes > (double)target->cache_bytes[1] * target->units;
}

void tw_prefetch_tile(tw_kernel_builder *b, const tw_scalar *load, const tw_ix *along, const tw_ix *across) {
    tw_context *ctx = b->ctx;
    const tw_ix *offset = load->index[0];
    if (offset->has_opaque || tw_stride_estimate(ctx, offset, along) != 1) return;
    const int64_t lines = tw_leaves_have(offset->leaves, across) ? across->extent->constant : 1;
    for (int64_t line = 0; line < lines; line++)
        for (int64_t i = 0; i < along->extent->constant; i += TW_LINE_BYTES / tw_type_size(load->type))
            tw_prefetch(b, load->buffer,
                        tw_ix_substitute(ctx, tw_ix_substitute(ctx, offset, across, tw_ix_const(ctx, line)), along,
                                         tw_ix_const(ctx, i)));
}
