#include "lower/contract/gpu_results.h"

#include "kernel/instruction.h"

enum { PIECE_ROWS = 16, WIDEST_PIECE = 64, MOST_ADJACENT = 8 };

int tw_result_vector(tw_context *ctx, const tw_product *p) {
    const tw_output *first = p->outputs.items;
    int vector = (int)tw_min(TW_CHUNK_BYTES / tw_type_size(first->buffer->type), MOST_ADJACENT);
    const tw_factor stored = {tw_load(ctx, first->buffer, first->element.offset), p->batch, {p->column}};
    while (vector > 1 && !tw_moves_as_one(ctx, &stored, TW_OWN, vector)) vector /= 2;
    return vector;
}

int64_t tw_result_bytes(int warps, int columns) {
    return warps * tw_min(columns, WIDEST_PIECE) * PIECE_ROWS * (int)sizeof(float);
}

static void store(tw_kernel_builder *b, const tw_product *p, const tw_ix *const origin[3], const tw_ix *const within[2],
                  const tw_layout *layout, const tw_scalar *sum) {
    tw_context *ctx = b->ctx;
    const tw_ix *at[] = {origin[0], tw_ix_add(ctx, origin[1], within[0]), tw_ix_add(ctx, origin[2], within[1])};
    const tw_scalar *guard =
        tw_test_and(ctx, tw_test_less(ctx, at[1], p->row->extent), tw_test_less(ctx, at[2], p->column->extent));
    tw_store_outputs(b, tw_product_outputs(ctx, p, at, sum), layout, guard, 0);
}

/* A piece lies in lines of up to 64 sums. One narrower than that has its lower eight rows beside its upper eight. */
typedef struct {
    const tw_buffer *buffer;
    int columns, line, across; /* `across` pieces make a warp's row of tiles */
    const tw_ix *warp;
} turning;

static const tw_ix *warp_start(tw_context *ctx, const turning *t) {
    return tw_ix_times(ctx, t->warp, (int64_t)PIECE_ROWS * t->columns);
}

static void write_piece(tw_kernel_builder *b, const turning *t, const tw_buffer *sums, int piece) {
    tw_context *ctx = b->ctx;
    const int count = PIECE_ROWS * t->columns / TW_WARP, lower = t->line > t->columns ? t->columns : 8 * t->line;
    const tw_ix *first = tw_ix_add(ctx, warp_start(ctx, t),
                                   tw_ix_add(ctx, tw_ix_times(ctx, tw_thread_digit(b, 4, 8), t->line),
                                             tw_ix_times(ctx, tw_thread_digit(b, 1, 4), 2)));
    tw_stmt *write = tw_append(b, TW_STMT_SET);
    write->buffer = t->buffer;
    write->is_per_thread = true;
    for (int r = 0; r < count; r++)
        TW_PUSH(ctx, write->elements,
                ((tw_element){tw_ix_plus(ctx, first, r % 2 + r / 2 % 2 * lower + r / 4 * 8), tw_scalar_bool(ctx, true),
                              tw_register_value(b, sums, piece * count + r)}));
}

/* The swizzle spreads four rows' pairs when they are written, and eight threads' runs of eight when they are read. */
static turning plan_turning(tw_kernel_builder *b, const tw_multiplier *m, const tw_sums *sums, int columns) {
    const int warps = tw_layout_count(&sums->tile->layout, TW_LEVEL_THREAD) / TW_WARP;
    turning t = {.columns = (int)tw_min(columns, WIDEST_PIECE),
                 .line = (int)tw_min(2 * (int64_t)columns, WIDEST_PIECE),
                 .warp = tw_thread_digit(b, TW_WARP, warps)};
    tw_buffer *buffer = tw_local_buffer(b, m->sum_type, (int64_t)warps * PIECE_ROWS * t.columns, 1);
    buffer->swizzle_shift = 3;
    buffer->swizzle_mask = 7 << 2;
    buffer->is_per_subgroup = true;
    buffer->reuses_memory = !m->has_supplier; /* a supplier is already filling the rings again */
    if (buffer->reuses_memory) tw_append(b, TW_STMT_BARRIER);
    t.buffer = buffer;
    t.across = columns / t.columns;
    return t;
}

void tw_store_results(tw_kernel_builder *b, const tw_multiplier *m, const tw_product *p, const tw_sums *sums,
                      const tw_ix *const origin[3]) {
    tw_context *ctx = b->ctx;
    const tw_layout *held = &sums->tile->layout;
    if (!m->instruction) {
        store(b, p, origin, sums->axes, held, tw_tile_value(ctx, sums->tile));
        return;
    }
    int tiles[2];
    tw_count_fragments(sums, tiles);
    const turning t = plan_turning(b, m, sums, tiles[1] * 8);
    const int pieces = tiles[0] * t.across, vector = tw_result_vector(ctx, p);
    const tw_ix *piece = tw_begin_for(b, tw_ix_const(ctx, pieces), 1);
    for (int i = 0; i < pieces; i++) {
        tw_begin_if(b, tw_test_equal(ctx, piece, tw_ix_const(ctx, i)));
        write_piece(b, &t, sums->tile, i);
        tw_end(b);
    }
    tw_instruction(b, "tw_sync_subgroup()", NULL);

    const tw_ix *position = tw_tile_axis(ctx, (int64_t)PIECE_ROWS * t.columns),
                *warp = tw_tile_axis(ctx, t.warp->hi + 1);
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_REGISTER, position, vector);
    tw_layout_add(&layout, TW_LEVEL_THREAD, position, TW_WARP);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, position, PIECE_ROWS * t.columns / (TW_WARP * vector));
    tw_layout_add(&layout, TW_LEVEL_THREAD, warp, (int)t.warp->hi + 1);
    const tw_ix **in_piece =
        tw_ix_delinearise(ctx, position, 3,
                          (const tw_ix *[]){tw_ix_const(ctx, PIECE_ROWS), tw_ix_const(ctx, t.line / t.columns),
                                            tw_ix_const(ctx, t.columns)});
    const tw_ix **of_piece =
        tw_ix_delinearise(ctx, piece, 2, (const tw_ix *[]){tw_ix_const(ctx, tiles[0]), tw_ix_const(ctx, t.across)});
    const int row_stride = tw_layout_register_part(held, sums->axes[0], 4 * tiles[1]);
    const tw_ix *within[] = {tw_ix_add(ctx, tw_ix_add(ctx, in_piece[0], tw_ix_times(ctx, in_piece[1], 8)),
                                       tw_ix_times(ctx, of_piece[0], row_stride)),
                             tw_ix_add(ctx, in_piece[2], tw_ix_times(ctx, of_piece[1], t.columns))};
    for (int i = 0; i < 2; i++) within[i] = tw_ix_add(ctx, within[i], tw_warp_origin(b, held, sums->axes[i]));
    const tw_scalar *sum = tw_keep(b, &layout, tw_load(ctx, t.buffer, tw_ix_add(ctx, warp_start(ctx, &t), position)));
    tw_instruction(b, "tw_sync_subgroup()", NULL);
    store(b, p, origin, within, &layout, sum);
    tw_end(b);
}
