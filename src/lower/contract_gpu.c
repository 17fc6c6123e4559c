/* The contraction on a GPU's FMA units: both operands are staged in local memory in the order that they have in global
 * memory, and each thread sums a register tile from 16-byte reads of them. */
#include "lower/product.h"
#include "lower/staging.h"

enum { BANKS = 32, CHUNK = 4 }; /* 32-bit elements in local memory's banks, and in one read */

typedef struct {
    const tw_ix *axis;   /* the block's rows or columns */
    bool is_depth_major; /* contiguous along the depth */
    int pitch;
    tw_staged staged;
} side;

typedef struct {
    tw_product p;
    side sides[2];
    int step;
    const tw_buffer *sums;
} contraction;

static const tw_ix *local_offset(tw_context *ctx, const side *s, const tw_ix *depth) {
    return s->is_depth_major ? tw_ix_add(ctx, tw_ix_times(ctx, s->axis, s->pitch), depth)
                             : tw_ix_add(ctx, tw_ix_times(ctx, depth, s->pitch), s->axis);
}

/* Threads take vectors along the operand's lines. Short lines that share a wavefront are picked so far apart that their
 * padded rows tile the banks. */
static tw_layout copy_layout(const tw_ix *along, const tw_ix *across, int vector, int threads) {
    const int length = (int)along->extent->constant, lines = (int)across->extent->constant;
    const int line_threads = (int)tw_min(length / vector, threads),
              at_once = (int)tw_min(threads / line_threads, lines);
    const int together = length < BANKS && length >= 8 && at_once >= 8 ? BANKS / length : 1;
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_REGISTER, along, vector);
    tw_layout_add(&layout, TW_LEVEL_THREAD, along, line_threads);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, along, length / vector / line_threads);
    if (together > 1) {
        layout.digits[layout.count++] = (tw_digit){TW_LEVEL_THREAD, across, together, 8 / together};
        layout.digits[layout.count++] = (tw_digit){TW_LEVEL_THREAD, across, 8 / together, 1};
    }
    tw_layout_add(&layout, TW_LEVEL_THREAD, across, together > 1 ? at_once / 8 : at_once);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, across, lines / at_once);
    tw_layout_add(&layout, TW_LEVEL_THREAD, NULL, threads / line_threads / at_once);
    return layout;
}

static int copy_vector(tw_context *ctx, const tw_scalar *operand, const tw_ix *along, int most) {
    const tw_ix *within = tw_tile_axis(ctx, CHUNK),
                *chunk = tw_ix_var(ctx, tw_ix_div(ctx, along->extent, within->extent));
    const tw_scalar *chunked = tw_at(ctx, operand, along, tw_ix_add(ctx, tw_ix_times(ctx, chunk, CHUNK), within));
    const int vector =
        tw_ix_divisor(along->extent) % CHUNK ? 1 : tw_aligned_vector(ctx, tw_loads_in(ctx, chunked), within);
    return (int)tw_min(tw_min(vector, CHUNK), tw_max(most, 1));
}

static void plan_side(tw_kernel_builder *b, contraction *c, bool is_right, const tw_ix *batch, const tw_ix *position,
                      int slots) {
    tw_context *ctx = b->ctx;
    const tw_product *p = &c->p;
    side *s = &c->sides[is_right];
    const tw_ix *own = is_right ? p->column : p->row, *depth = tw_tile_axis(ctx, c->step);
    const tw_scalar *operand = is_right ? p->right : p->left;
    const int extent = (int)s->axis->extent->constant, threads = b->kernel->threads;
    const int vector = copy_vector(ctx, operand, s->is_depth_major ? p->depth : own, extent * c->step / threads);
    s->pitch = s->is_depth_major ? c->step + CHUNK : extent;

    const tw_ix *step = tw_ix_var(ctx, tw_ix_ceil_div(ctx, p->depth->extent, depth->extent));
    const tw_ix *at_depth = tw_ix_add(ctx, tw_ix_times(ctx, step, c->step), depth);
    const tw_scalar *value = tw_product_operand(ctx, p, is_right, batch, position, at_depth);
    s->staged = (tw_staged){
        tw_local_buffer(b, p->type, (int64_t)s->pitch * (s->is_depth_major ? extent : c->step), slots), step,
        tw_zero_unless_below(ctx, tw_zero_unless_below(ctx, value, at_depth, p->depth), position, own),
        local_offset(ctx, s, depth),
        s->is_depth_major ? copy_layout(depth, s->axis, vector, threads)
                          : copy_layout(s->axis, depth, vector, threads)};
}

static void multiply(tw_kernel_builder *b, const tw_ix *step, void *data) {
    tw_context *ctx = b->ctx;
    const contraction *c = data;
    const tw_ix *within = tw_tile_axis(ctx, CHUNK);
    const tw_ix *depth = tw_ix_add(
        ctx, tw_ix_times(ctx, tw_begin_for(b, tw_ix_const(ctx, c->step / CHUNK), c->step / CHUNK), CHUNK), within);
    tw_layout layout = c->sums->layout;
    tw_layout_add(&layout, TW_LEVEL_REGISTER, within, CHUNK);
    const tw_scalar *factors[2];
    for (int i = 0; i < 2; i++)
        factors[i] = tw_load_ring(ctx, c->sides[i].staged.ring, step, local_offset(ctx, &c->sides[i], depth));
    tw_accumulate(b, c->sums, &layout, c->p.add, tw_scalar_binary(ctx, c->p.multiply, factors[0], factors[1]));
    tw_end(b);
}

/* A thread's elements are adjacent where one read of local memory, and one store of the result, can take them together.
 */
static void lay_out_side(tw_layout *layout, const side *s, int each, int vector) {
    const int adjacent = s->is_depth_major ? 1 : (int)tw_min(each, vector);
    tw_layout_add(layout, TW_LEVEL_REGISTER, s->axis, adjacent);
    tw_layout_add(layout, TW_LEVEL_THREAD, s->axis, (int)s->axis->extent->constant / each);
    tw_layout_add(layout, TW_LEVEL_REGISTER, s->axis, each / adjacent);
}

static bool is_power_of_two(int n) { return n > 0 && !(n & (n - 1)); }

static void lower(const tw_nest *nest, const int *knobs) {
    tw_context *ctx = nest->ctx;
    contraction c = {tw_analyse_product(nest), .step = knobs[TW_KNOB_STEP]};
    const tw_product *p = &c.p;
    const int *block = knobs + TW_KNOB_BLOCK_ROWS, *each = knobs + TW_KNOB_THREAD_ROWS;
    for (int i = 0; i < 2; i++)
        tw_insist(nest,
                  is_power_of_two(block[i]) && is_power_of_two(each[i]) && each[i] <= tw_min(block[i], 16) &&
                      block[i] <= 512,
                  "a block and a thread tile of powers of two, the second within the first");
    tw_insist(nest, is_power_of_two(c.step) && c.step >= CHUNK && c.step <= 64 && each[0] * each[1] <= 128,
              "a step of 4 to 64 that is a power of two, and at most 128 sums in a thread");
    tw_insist(nest, knobs[TW_KNOB_STAGES] <= 2 && !knobs[TW_KNOB_MATRIX],
              "at most two stages and no matrix instruction");
    tw_kernel_builder b = tw_start_launch(nest, block[0] / each[0] * (block[1] / each[1]), 1);

    const tw_ix *at[3] = {tw_begin_blocks(&b, p->batch->extent, 1).offset};
    tw_staged staged[2];
    for (int i = 0; i < 2; i++) {
        const tw_ix *own = i ? p->column : p->row;
        c.sides[i] = (side){tw_tile_axis(ctx, block[i]), !tw_runs_along(ctx, i ? p->right : p->left, own, p->depth)};
        at[1 + i] = tw_ix_add(ctx, tw_begin_blocks(&b, own->extent, block[i]).offset, c.sides[i].axis);
        plan_side(&b, &c, i, at[0], at[1 + i], knobs[TW_KNOB_STAGES]);
        staged[i] = c.sides[i].staged;
    }
    tw_layout layout = {0};
    lay_out_side(&layout, &c.sides[1], each[1],
                 copy_vector(ctx, tw_load(ctx, p->outputs.items[0].buffer, p->outputs.items[0].element.offset),
                             p->column, CHUNK));
    lay_out_side(&layout, &c.sides[0], each[0], CHUNK);
    c.sums = tw_register_tile(&b, p->type, &layout);
    tw_set(&b, c.sums, tw_identity(ctx, p->add, p->type));
    tw_pipeline(&b, 2, staged, staged[0].step->extent, multiply, &c);

    const tw_scalar *guard =
        tw_test_and(ctx, tw_test_less(ctx, at[1], p->row->extent), tw_test_less(ctx, at[2], p->column->extent));
    tw_store_outputs(&b, tw_product_outputs(ctx, p, at, tw_tile_value(ctx, c.sums)), &layout, guard, 0);
    tw_add_launch(nest, &b, false);
}

static bool pays(const tw_nest *nest) {
    enum { FEWEST = 9 };
    const tw_product p = tw_analyse_product(nest);
    return p.row->extent->hi >= FEWEST && p.column->extent->hi >= FEWEST;
}

static int64_t local_bytes(const tw_product *p, const int *knobs) {
    return (int64_t)(knobs[TW_KNOB_BLOCK_ROWS] + knobs[TW_KNOB_BLOCK_COLUMNS]) * (knobs[TW_KNOB_STEP] + CHUNK) *
               knobs[TW_KNOB_STAGES] * tw_type_size(p->type) +
           TW_LOCAL_ALIGNMENT;
}

static void choose(const tw_nest *nest, int *knobs) {
    const tw_product p = tw_analyse_product(nest);
    const tw_target *target = nest->target;
    const int64_t extents[] = {tw_size_estimate(p.row), tw_size_estimate(p.column)}, depth = tw_size_estimate(p.depth);
    const bool is_heavy = tw_type_size(p.type) > 4 || tw_scalar_cost(nest->ctx, p.outputs.items[0].element.value) > 64;
    int *block = knobs + TW_KNOB_BLOCK_ROWS, *each = knobs + TW_KNOB_THREAD_ROWS;
    const bool fills_device = (double)tw_volume_estimate(nest->loops) >= 128.0 * 128 * target->units;
    for (int i = 0; i < 2; i++) {
        block[i] = fills_device && !is_heavy ? 128 : 64;
        while (block[i] > 16 && (block[i] / 2 >= extents[i] || block[0] * block[i] > 64 * target->max_threads))
            block[i] /= 2;
        each[i] = (int)tw_max(block[i] / 16, 2);
    }
    while (block[0] / each[0] * (block[1] / each[1]) > target->max_threads) each[each[1] < each[0]] *= 2;
    knobs[TW_KNOB_STEP] = depth <= 8 || (nest->step && nest->step <= 8) ? 8 : 16;
    knobs[TW_KNOB_STAGES] = 2;
    if (local_bytes(&p, knobs) > target->local_bytes) knobs[TW_KNOB_STEP] = 8;
    if (local_bytes(&p, knobs) > target->local_bytes) knobs[TW_KNOB_STAGES] = 1;
    const int64_t workgroups =
        tw_size_estimate(p.batch) * tw_ceil_div(extents[0], block[0]) * tw_ceil_div(extents[1], block[1]);
    if (2 * workgroups <= target->units)
        knobs[TW_KNOB_SPLIT] = (int)tw_min(2 * (int64_t)target->units / workgroups, depth / 1024);
}

const tw_form tw_contract_gpu = {tw_why_not_product, pays, choose, lower};
