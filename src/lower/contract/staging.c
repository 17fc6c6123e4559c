#include "lower/contract/staging.h"

#include "kernel/instruction.h"
#include "lower/contract/product.h"

enum { WORD_BYTES = 4, SWIZZLED_LINES = 8 };

/* Choosing a copy */

const tw_scalar *tw_guarded_load(tw_context *ctx, const tw_scalar *value, const tw_scalar **guard) {
    const unsigned of_indices = 1u << TW_SCALAR_TEST | 1u << TW_SCALAR_OP | 1u << TW_SCALAR_CONST;
    *guard = tw_scalar_bool(ctx, true);
    for (; value->kind == TW_SCALAR_IF; value = value->args[1]) {
        if (value->args[2] != tw_scalar_zero(ctx, value->type) || value->args[0]->contains & ~of_indices) return NULL;
        *guard = tw_test_and(ctx, *guard, value->args[0]);
    }
    return value->kind == TW_SCALAR_LOAD && !value->index[0]->has_opaque ? value : NULL;
}

/* The factor, zero past its end, over aligned runs of `axis`; `within` counts through a run. */
static const tw_scalar *in_runs(tw_context *ctx, const tw_factor *factor, int axis, const tw_ix *within) {
    const tw_ix *loop = factor->loops[axis], *run = tw_ix_var(ctx, tw_ix_ceil_div(ctx, loop->extent, within->extent));
    const tw_ix *position = tw_ix_add(ctx, tw_ix_mul(ctx, run, within->extent), within);
    return tw_zero_unless_below(ctx, tw_at(ctx, factor->value, loop, position), position, loop);
}

bool tw_moves_as_one(tw_context *ctx, const tw_factor *factor, int axis, int vector) {
    const tw_ix *within = tw_tile_axis(ctx, vector);
    const tw_scalar *value = in_runs(ctx, factor, axis, within), *load = tw_main_load(ctx, value);
    for (const tw_scalar *s = value; s->kind == TW_SCALAR_IF; s = s->args[1])
        if (tw_leaves_have(s->args[0]->leaves, within)) return false;
    return load && tw_stride_estimate(ctx, load->index[0], within) == 1 &&
           tw_ix_equals(tw_ix_stride(ctx, load->index[0], within), 1) &&
           tw_ix_divisor(tw_ix_sub(ctx, load->index[0], within)) % vector == 0;
}

/* How often the step from one element to the next along `axis` is a step of one in memory, among the first few. */
static int contiguity(tw_context *ctx, const tw_factor *factor, int axis) {
    enum { SAMPLES = 8 };
    const tw_scalar *load = tw_main_load(ctx, factor->value);
    const tw_ix *loop = factor->loops[axis];
    int count = 0;
    for (int i = 0; load && i < tw_min(SAMPLES, loop->hi); i++) {
        const tw_ix *here = tw_ix_substitute(ctx, load->index[0], loop, tw_ix_const(ctx, i)),
                    *next = tw_ix_substitute(ctx, load->index[0], loop, tw_ix_const(ctx, i + 1));
        count += tw_ix_equals(tw_ix_sub(ctx, next, here), 1);
    }
    return count;
}

tw_copy_plan tw_plan_copy(const tw_nest *nest, const tw_factor *factor, bool must_be_depth_major) {
    tw_context *ctx = nest->ctx;
    const int size = tw_type_size(factor->value->type);
    const bool follows_own = tw_runs_along(ctx, factor->value, factor->loops[TW_OWN], factor->loops[TW_DEPTH]) ||
                             contiguity(ctx, factor, TW_OWN) > contiguity(ctx, factor, TW_DEPTH);
    tw_copy_plan plan = {.lead = follows_own ? TW_OWN : TW_DEPTH, .vector = TW_CHUNK_BYTES / size};
    plan.major = must_be_depth_major ? TW_DEPTH : plan.lead;
    if (plan.major != plan.lead) plan.vector = (int)tw_min(plan.vector, WORD_BYTES);
    while (plan.vector > 1 && !tw_moves_as_one(ctx, factor, plan.lead, plan.vector)) plan.vector /= 2;
    const tw_scalar *guard;
    if (nest->target->abilities & TW_CAN_COPY_ASYNC && tw_guarded_load(ctx, factor->value, &guard) &&
        plan.major == plan.lead && plan.vector * size >= WORD_BYTES)
        plan.kind = TW_COPY_ASYNC;
    return plan;
}

const char *tw_why_slow_copy(const tw_nest *nest, const tw_factor *factor, const tw_copy_plan *plan) {
    const tw_scalar *guard;
    if (!tw_guarded_load(nest->ctx, factor->value, &guard)) return "it is computed, not just loaded";
    if (plan->major != plan->lead) return "the matrix instruction needs it transposed";
    if (plan->vector * tw_type_size(factor->value->type) < TW_CHUNK_BYTES) return "it has no aligned runs of 16 bytes";
    return NULL;
}

/* Its place in local memory */

static bool is_padded(const tw_staged *s) { return !s->is_swizzled && s->copy.major == TW_DEPTH; }

int64_t tw_stage_bytes(const tw_staged *s, int own, int depth) {
    return own * ((int64_t)depth * tw_type_size(s->factor.value->type) + (is_padded(s) ? TW_CHUNK_BYTES : 0));
}

/* Padding lets products read with immediate offsets. It only helps where threads read different lines at once, which
 * they do when the lines run along the depth; the swizzle is the one that the copy engine and wgmma know. */
void tw_allocate_stage(tw_kernel_builder *b, tw_staged *s, tw_type type, int slots) {
    const int size = tw_type_size(type), chunk = TW_CHUNK_BYTES / size, length = s->extents[s->copy.major];
    s->line = s->is_swizzled ? (int)tw_min(length, TW_SWIZZLE_BYTES / size) : length + (is_padded(s) ? chunk : 0);
    tw_buffer *ring = tw_local_buffer(b, type, tw_max(s->line, length) * s->extents[!s->copy.major], slots);
    if (s->is_swizzled) {
        ring->swizzle_shift = __builtin_ctz(SWIZZLED_LINES);
        ring->swizzle_mask = s->line - chunk;
    }
    if (s->is_read_async) ring->alignment = SWIZZLED_LINES * TW_SWIZZLE_BYTES;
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

/* Copies by threads */

typedef struct {
    tw_layout layout;
    const tw_ix *axes[2];
    int threads; /* that have no digit yet */
} dealing;

static int undealt(const dealing *d, int axis) {
    return (int)d->axes[axis]->extent->constant / tw_layout_extent(&d->layout, d->axes[axis]);
}

static void deal(dealing *d, tw_level level, int axis, int64_t most) {
    const int size =
        (int)tw_max(tw_min(tw_min(most, undealt(d, axis)), level == TW_LEVEL_THREAD ? d->threads : most), 1);
    tw_layout_add(&d->layout, level, d->axes[axis], size);
    if (level == TW_LEVEL_THREAD) d->threads /= size;
}

/* Short padded lines that are stored together are picked so far apart that they tile the banks. */
static void deal_short_lines(dealing *d, int across, int line_bytes) {
    const int together = TW_SWIZZLE_BYTES / line_bytes;
    if (together <= 1 || together > 4 || tw_min(d->threads, undealt(d, across)) < 8) return;
    tw_layout *layout = &d->layout;
    layout->digits[layout->count++] = (tw_digit){TW_LEVEL_THREAD, d->axes[across], together, 8 / together};
    layout->digits[layout->count++] = (tw_digit){TW_LEVEL_THREAD, d->axes[across], 8 / together, 1};
    d->threads /= 8;
}

/* Threads take vectors along the lines of global memory. One that turns its elements stores them as whole words. */
static dealing deal_tile(tw_kernel_builder *b, const tw_staged *s) {
    enum { SECTOR_BYTES = 32 };
    const int lead = s->copy.lead, size = tw_type_size(s->ring->type), vector = s->copy.vector;
    dealing d = {.axes = {tw_tile_axis(b->ctx, s->extents[0]), tw_tile_axis(b->ctx, s->extents[1])},
                 .threads = b->kernel->threads};
    deal(&d, TW_LEVEL_REGISTER, lead, vector);
    if (lead != s->copy.major) {
        deal(&d, TW_LEVEL_REGISTER, !lead, WORD_BYTES / size);
        deal(&d, TW_LEVEL_THREAD, lead, SECTOR_BYTES / (vector * size));
    } else {
        const int contiguous = s->is_swizzled ? s->line : s->extents[lead];
        deal(&d, TW_LEVEL_THREAD, lead, tw_min(contiguous / vector, b->kernel->target->subgroup_size));
        if (is_padded(s)) deal_short_lines(&d, !lead, s->extents[lead] * size);
    }
    deal(&d, TW_LEVEL_THREAD, !lead, INT32_MAX);
    deal(&d, TW_LEVEL_THREAD, lead, INT32_MAX);
    deal(&d, TW_LEVEL_REGISTER, lead, INT32_MAX);
    deal(&d, TW_LEVEL_REGISTER, !lead, INT32_MAX);
    return d;
}

/* The tile of a step, zero outside the factor. The guards are simplified for a step that exists. */
static const tw_scalar *tile_value(tw_context *ctx, const tw_staged *s, const tw_ix *const axes[2], const tw_ix *step) {
    const tw_factor *f = &s->factor;
    const tw_ix *tile = tw_ix_const(ctx, s->extents[s->stepped]), *at[2];
    const tw_ix *any_step = tw_ix_var(ctx, tw_ix_ceil_div(ctx, f->loops[s->stepped]->extent, tile));
    for (int i = 0; i < 2; i++)
        at[i] = tw_ix_add(ctx, axes[i], i == s->stepped ? tw_ix_mul(ctx, any_step, tile) : s->origin);
    const tw_scalar *value =
        tw_at_both(ctx, tw_at(ctx, f->value, f->batch, s->batch), f->loops[0], at[0], f->loops[1], at[1]);
    for (int i = 0; i < 2; i++) value = tw_zero_unless_below(ctx, value, at[i], f->loops[i]);
    return tw_at(ctx, value, any_step, step);
}

static void copy_async(tw_kernel_builder *b, const tw_staged *s, const dealing *d, const tw_scalar *value,
                       const tw_ix *turn, const tw_scalar *is_wanted) {
    tw_context *ctx = b->ctx;
    const int vector = (int)tw_min(s->copy.vector, s->extents[s->copy.lead]);
    const char *text = tw_format(ctx, "tw_copy_async<%d>($0, $1, $2, $3)", vector * tw_type_size(s->ring->type));
    const tw_ix *busy = tw_ix_const(ctx, tw_layout_count(&d->layout, TW_LEVEL_THREAD));
    is_wanted = tw_test_and(ctx, is_wanted, tw_test_less(ctx, b->kernel->thread, busy));
    for (int r = 0; r < tw_layout_count(&d->layout, TW_LEVEL_REGISTER); r += vector) {
        const tw_ix *at[] = {tw_coordinate(b, &d->layout, d->axes[0], r), tw_coordinate(b, &d->layout, d->axes[1], r)};
        const tw_scalar *is_inside,
            *load = tw_guarded_load(ctx, tw_at_both(ctx, value, d->axes[0], at[0], d->axes[1], at[1]), &is_inside);
        if (!load) { /* the run is known to lie outside */
            load = tw_load(ctx, tw_main_load(ctx, s->factor.value)->buffer, tw_ix_const(ctx, 0));
            is_inside = tw_scalar_bool(ctx, false);
        }
        tw_stmt *copy =
            tw_instruction(b, text,
                           TW_OPERANDS(tw_staged_address(ctx, s, turn, at),
                                       tw_address(ctx, load->buffer, load->index[0]), is_inside, is_wanted));
        /* The runs are one write of the slot, with no barriers between them. */
        if (!r) TW_PUSH(ctx, copy->uses, ((tw_local_use){s->ring, turn, true}));
    }
}

void tw_start_copy(tw_kernel_builder *b, tw_staged *s, const tw_ix *step, const tw_ix *turn,
                   const tw_scalar *is_wanted) {
    const dealing d = deal_tile(b, s);
    const tw_scalar *value = tile_value(b->ctx, s, d.axes, step);
    if (s->copy.kind == TW_COPY_ASYNC) {
        if (!tw_is_false(is_wanted)) copy_async(b, s, &d, value, turn, is_wanted);
        return;
    }
    s->registers = tw_register_tile(b, value->type, &d.layout);
    s->offset = tw_staged_offset(b->ctx, s, d.axes);
    tw_set(b, s->registers, value);
}

void tw_finish_copy(tw_kernel_builder *b, const tw_staged *s, const tw_ix *turn) {
    tw_store_ring(b, s->ring, turn, &s->registers->layout,
                  (tw_element){s->offset, NULL, tw_tile_value(b->ctx, s->registers)});
}
