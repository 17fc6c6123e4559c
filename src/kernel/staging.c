#include "kernel/staging.h"

/* A copy through registers runs only one step ahead. */
static int slots_of(const tw_staged *s, int stages) {
    return s->copy.kind == TW_COPY_REGISTERS && stages > 2 ? 2 : stages;
}

int64_t tw_ring_bytes(const tw_staged *s, int own, int depth, int stages) {
    return ((int64_t)depth * tw_type_size(s->factor.value->type) + (tw_is_padded(s) ? TW_CHUNK_BYTES : 0)) * own *
           slots_of(s, stages);
}

/* Padding lets products read with immediate offsets. It only helps where threads read different lines at once, which
 * they do when the lines run along the depth. Units that swizzle by themselves go by addresses. */
void tw_allocate_ring(tw_kernel_builder *b, tw_staged *s, tw_type type, int stages) {
    const tw_target *target = b->kernel->target;
    const int size = tw_type_size(type), chunk = TW_CHUNK_BYTES / size, length = s->extents[s->copy.major];
    s->line = s->is_swizzled ? (int)tw_min(length, target->bank_bytes / size) : length + (tw_is_padded(s) ? chunk : 0);
    tw_buffer *ring =
        tw_local_buffer(b, type, tw_max(s->line, length) * s->extents[!s->copy.major], slots_of(s, stages));
    ring->name = s->name;
    if (s->is_swizzled) {
        ring->swizzle_shift = __builtin_ctz((unsigned)target->bank_bytes / TW_CHUNK_BYTES);
        ring->swizzle_mask = s->line - chunk;
    }
    if (tw_is_async(&b->dots) || s->copy.kind == TW_COPY_ENGINE) ring->alignment = tw_swizzle_period(target);
    s->ring = ring;
}

const tw_ix *tw_staged_offset(tw_context *ctx, const tw_staged *s, const tw_ix *const at[2]) {
    const int major = s->copy.major;
    const tw_ix *line = tw_ix_const(ctx, s->line), *start = tw_ix_mul(ctx, at[!major], line);
    if (s->line >= s->extents[major]) return tw_ix_add(ctx, start, at[major]);
    const tw_ix *panel = tw_ix_times(ctx, tw_ix_div(ctx, at[major], line), (int64_t)s->line * s->extents[!major]);
    return tw_ix_add(ctx, tw_ix_add(ctx, panel, start), tw_ix_mod(ctx, at[major], line));
}

const tw_scalar *tw_staged_address(tw_context *ctx, const tw_staged *s, const tw_ix *turn, const tw_ix *const at[2]) {
    const tw_ix *slot = tw_ix_mod(ctx, turn, tw_ix_const(ctx, s->ring->slots));
    return tw_address(ctx, s->ring,
                      tw_ix_add(ctx, tw_ix_times(ctx, slot, s->ring->size), tw_staged_offset(ctx, s, at)));
}

int tw_slice_depth(const tw_dot_form *form) {
    const int size = tw_type_size(form->type);
    return (form->instruction ? form->instruction->family->slice_words * (int)tw_max(size, 4) : TW_CHUNK_BYTES) / size;
}
