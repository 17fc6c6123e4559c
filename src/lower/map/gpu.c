/* The map strategy on a GPU. A block is a run of the flattened nest, or a square when something is turned. */
#include "lower/map/map.h"

/* The accesses without a window's shifted ones: adjacent outputs share those, so they are no reason to keep apart. */
static tw_scalar_list unshifted(tw_context *ctx, tw_scalar_list accesses) {
    tw_scalar_list kept = {0};
    TW_EACH (access, accesses) {
        const tw_ix *offset = (*access)->index[0];
        bool is_shifted = false;
        TW_EACH (other, accesses)
            for (int shift = -1; shift <= 1 && (*other)->buffer == (*access)->buffer; shift += 2)
                is_shifted |= (*other)->index[0] == tw_ix_plus(ctx, offset, shift);
        if (!is_shifted) TW_PUSH(ctx, kept, *access);
    }
    return kept;
}

static int gpu_vector(tw_context *ctx, const tw_map_view *m) {
    int vector = tw_aligned_vector(ctx, unshifted(ctx, tw_output_accesses(ctx, m->outputs)), m->column);
    const bool is_flat = tw_ix_equals(m->row->extent, 1) && tw_ix_equals(m->outer->extent, 1);
    while (vector > 1 && ((!is_flat && tw_ix_divisor(m->column->extent) % vector) || vector * m->cost > 512))
        vector /= 2;
    return vector;
}

static int64_t square_bytes(const tw_map_view *m, int side) {
    return m->turned.count * tw_round_up((int64_t)side * (side + 1) * 4, TW_LOCAL_ALIGNMENT);
}

static void choose_gpu(const tw_nest *nest, int *knobs) {
    const tw_map_view m = tw_analyse_map_view(nest);
    const tw_target *target = nest->target;
    int threads = (int)tw_min(256, target->max_threads);
    if (m.turned.count && threads >= 64 && square_bytes(&m, 32) <= target->local_bytes) {
        const int side = square_bytes(&m, 64) <= target->local_bytes &&
                                 tw_min(tw_size_estimate(m.row), tw_size_estimate(m.column)) >= 64 && m.cost < 16
                             ? 64
                             : 32;
        knobs[TW_KNOB_TRANSPOSE] = 1;
        knobs[TW_KNOB_BLOCK_ROWS] = knobs[TW_KNOB_BLOCK_COLUMNS] = side;
        knobs[TW_KNOB_THREAD_COLUMNS] = side * side / threads;
        return;
    }
    const int vector = gpu_vector(nest->ctx, &m);
    const int64_t vectors = tw_ceil_div(tw_volume_estimate(nest->loops), vector);
    int repeats = vector * m.cost <= 32 ? 4 : vector * m.cost <= 96 ? 2 : 1;
    while (repeats > 1 && vectors < (int64_t)8 * threads * repeats * target->units) repeats /= 2;
    while (threads > 32 && vectors < (int64_t)threads * (nest->is_tiled ? 1 : target->units)) threads /= 2;
    knobs[TW_KNOB_VECTOR] = vector;
    knobs[TW_KNOB_THREAD_COLUMNS] = vector * repeats;
    knobs[TW_KNOB_BLOCK_COLUMNS] = threads * vector * repeats;
}

static void lower_flat(const tw_nest *nest, const tw_map_view *m, const int *knobs) {
    tw_context *ctx = nest->ctx;
    const int vector = (int)tw_max(knobs[TW_KNOB_VECTOR], 1), each = knobs[TW_KNOB_THREAD_COLUMNS],
              block = knobs[TW_KNOB_BLOCK_COLUMNS];
    tw_insist(nest, each <= 64 && each % vector == 0 && block % each == 0,
              "a block of whole thread tiles, each of whole vectors and at most 64 columns");
    tw_kernel_builder b = tw_start_launch(nest, block / each, 1);
    const tw_ix *axis = tw_tile_axis(ctx, block);
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_REGISTER, axis, vector);
    tw_layout_add(&layout, TW_LEVEL_THREAD, axis, block / each);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, axis, each / vector);

    tw_rewriter flattener = {ctx};
    tw_tile_plan plan = nest->plan;
    const tw_ix *flat = tw_add_axis(&plan, &flattener, "element",
                                    (tw_ix_list){(const tw_ix *[]){m->outer, m->row, m->column}, 3, 3}, false);
    plan.axes[0].loops = (tw_ix_list){0};
    for (int i = 0; i < m->plan.axis_count; i++)
        TW_EACH (loop, m->plan.axes[i].loops) TW_PUSH(ctx, plan.axes[0].loops, *loop);
    const tw_ix *position = tw_ix_add(ctx, tw_begin_blocks(&b, tw_cut_axis(&plan, 0, block, 0, each)).offset, axis);
    tw_rewriter placer = {ctx};
    tw_bind(&placer, flat, position);
    const bool is_ragged = tw_ix_divisor(flat->extent) % vector != 0;
    tw_store_outputs(&b, tw_rewrite_outputs(&placer, tw_rewrite_outputs(&flattener, m->outputs)), &layout,
                     tw_test_less(ctx, position, flat->extent), is_ragged ? TW_STORE_SPLITS_EDGES : 0);
    tw_add_launch(nest, &b, &plan, false);
}

/* Threads take vectors along `along`, then successive values of `across`. */
static tw_layout square_layout(const tw_ix *along, const tw_ix *across, int vector, int threads) {
    const int side = (int)along->extent->constant, per_line = side / vector;
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_REGISTER, along, vector);
    tw_layout_add(&layout, TW_LEVEL_THREAD, along, per_line);
    tw_layout_add(&layout, TW_LEVEL_THREAD, across, threads / per_line);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, across, side * per_line / threads);
    return layout;
}

/* Deals the elements of each vector apart, so that with an odd pitch neither side has bank conflicts. */
static const tw_ix *dealt(tw_context *ctx, const tw_ix *axis, int vector) {
    const tw_ix *size = tw_ix_const(ctx, vector);
    return tw_ix_add(ctx, tw_ix_times(ctx, tw_ix_mod(ctx, axis, size), axis->extent->constant / vector),
                     tw_ix_div(ctx, axis, size));
}

static void lower_square(const tw_nest *nest, const tw_map_view *m, const int *knobs) {
    tw_context *ctx = nest->ctx;
    const int side = knobs[TW_KNOB_BLOCK_COLUMNS], each = knobs[TW_KNOB_THREAD_COLUMNS];
    tw_insist(nest, (side == 32 || side == 64) && knobs[TW_KNOB_BLOCK_ROWS] == side && each <= side && side % each == 0,
              "a block of 32x32 or 64x64 to transpose, and thread columns that divide its side");
    const int threads = side * side / each;
    tw_scalar_list stores = {0};
    TW_EACH (output, m->outputs) TW_PUSH(ctx, stores, tw_load(ctx, output->buffer, output->element.offset));
    int vector = (int)tw_min(tw_min(tw_aligned_vector(ctx, stores, m->column),
                                    tw_aligned_vector(ctx, tw_loads_in(ctx, m->turned.items[0]), m->row)),
                             tw_min(each, side / 8));
    while (tw_ix_divisor(m->row->extent) % vector || tw_ix_divisor(m->column->extent) % vector) vector /= 2;

    tw_kernel_builder b = tw_start_launch(nest, threads, 1);
    const tw_ix *row = tw_tile_axis(ctx, side), *column = tw_tile_axis(ctx, side), *at[3];
    tw_tile_plan plan = m->plan;
    at[0] = tw_begin_blocks(&b, tw_cut_axis(&plan, TW_MAP_OUTER, 1, 0, 0)).offset;
    at[1] = tw_ix_add(ctx, tw_begin_blocks(&b, tw_cut_axis(&plan, TW_MAP_ROW, side, 0, each / vector)).offset, row);
    at[2] = tw_ix_add(ctx, tw_begin_blocks(&b, tw_cut_axis(&plan, TW_MAP_COLUMN, side, 0, vector)).offset, column);
    const tw_layout reading = square_layout(row, column, vector, threads),
                    writing = square_layout(column, row, vector, threads);
    const tw_ix *offset =
        tw_ix_add(ctx, tw_ix_times(ctx, dealt(ctx, column, vector), side + 1), dealt(ctx, row, vector));
    const tw_scalar *staged[2];
    for (int i = 0; i < m->turned.count; i++) {
        const tw_scalar *value = tw_turned_at(ctx, m, i, at);
        const tw_buffer *square = tw_local_buffer(&b, value->type, (int64_t)side * (side + 1), 1);
        tw_store_tile(&b, square, &reading, (tw_element){offset, NULL, value});
        staged[i] = tw_load(ctx, square, offset);
    }
    tw_store_map_tile(&b, m, &writing, at, staged, 0);
    tw_add_launch(nest, &b, &plan, false);
}

static void lower_gpu(const tw_nest *nest, const int *knobs) {
    const tw_map_view m = tw_analyse_map_view(nest);
    if (tw_transposes(nest, &m, knobs))
        lower_square(nest, &m, knobs);
    else
        lower_flat(nest, &m, knobs);
}

const tw_form tw_map_gpu = {tw_runs_anything, NULL, choose_gpu, lower_gpu};
