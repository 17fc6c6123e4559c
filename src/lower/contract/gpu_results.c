#include "lower/contract/gpu_results.h"

enum { PIECE_ROWS = TW_STRIP_ROWS, HALF = PIECE_ROWS / 2, WIDEST_PIECE = 64, MOST_ADJACENT = 8 };

int tw_result_vector(tw_context *ctx, const tw_product *p) {
    const tw_output *first = p->outputs.items;
    int vector = (int)tw_min(TW_CHUNK_BYTES / tw_type_size(first->buffer->type), MOST_ADJACENT);
    const tw_factor stored = {tw_load(ctx, first->buffer, first->element.offset), p->batch, {p->column}};
    while (vector > 1 && !tw_moves_as_one(ctx, &stored, TW_OWN, vector)) vector /= 2;
    return vector;
}

int64_t tw_result_bytes(const tw_dot_form *form, int subgroups, int columns) {
    return subgroups * tw_min(columns, WIDEST_PIECE) * PIECE_ROWS * tw_type_size(tw_wide_type(form->type));
}

static void store(tw_kernel_builder *b, const tw_product *p, const tw_ix *const origin[3], const tw_ix *const within[2],
                  const tw_layout *layout, const tw_scalar *const sums[2]) {
    tw_context *ctx = b->ctx;
    const tw_product known = p->twin ? tw_with_twin_sum(ctx, p, sums[1]) : *p;
    const tw_ix *at[] = {origin[0], tw_ix_add(ctx, origin[1], within[0]), tw_ix_add(ctx, origin[2], within[1])};
    const tw_scalar *guard =
        tw_test_and(ctx, tw_test_less(ctx, at[1], p->row->extent), tw_test_less(ctx, at[2], p->column->extent));
    tw_store_outputs(b, tw_product_outputs(ctx, &known, at, sums[0]), layout, guard, 0);
}

/* A piece is a strip's rows by up to 64 columns, in lines of up to 64 sums. One narrower than that has the lower half
 * of its rows beside the upper half. */
typedef struct {
    const tw_sums *sums;
    const tw_buffer *buffer;
    int columns, line;
    int down, across, row_stride; /* of a subgroup's pieces */
    const tw_ix *start;           /* of the subgroup's part of the buffer */
} turning;

/* The swizzle spreads four rows' pairs when they are written, and eight threads' runs of eight when they are read. */
static turning plan_turning(tw_kernel_builder *b, const tw_sums *sums, bool has_producer) {
    const tw_layout *layout = &sums->tile->layout;
    const int subgroup = b->kernel->target->subgroup_size, subgroups = b->kernel->threads / subgroup;
    turning t = {sums, .down = 1};
    for (const tw_digit *d = layout->digits; d < layout->digits + layout->count; d++) {
        if (d->axis != sums->axes[0] || d->level != TW_LEVEL_REGISTER || d->stride < PIECE_ROWS) continue;
        t.down = d->size;
        t.row_stride = d->stride;
    }
    const int columns = (int)sums->tile->size * subgroup / (t.down * PIECE_ROWS);
    t.columns = (int)tw_min(columns, WIDEST_PIECE);
    t.line = (int)tw_min(2 * (int64_t)columns, WIDEST_PIECE);
    t.across = columns / t.columns;
    t.start = tw_ix_times(b->ctx, tw_thread_digit(b, subgroup, subgroups), (int64_t)PIECE_ROWS * t.columns);
    tw_buffer *buffer =
        tw_named(tw_local_buffer(b, sums->tile->type, (int64_t)subgroups * PIECE_ROWS * t.columns, 1), "turned");
    buffer->swizzle_shift = 3;
    buffer->swizzle_mask = 7 << 2;
    buffer->is_per_subgroup = true;
    buffer->reuses_memory = !has_producer;
    if (buffer->reuses_memory) tw_append(b, TW_STMT_BARRIER);
    t.buffer = buffer;
    return t;
}

static void write_piece(tw_kernel_builder *b, const turning *t, const tw_buffer *tile, int piece) {
    tw_context *ctx = b->ctx;
    const int count = (int)tile->size / (t->down * t->across),
              lower = t->line > t->columns ? t->columns : HALF * t->line;
    const tw_ix *half = tw_ix_const(ctx, HALF);
    tw_stmt *write = tw_append(b, TW_STMT_SET);
    write->buffer = t->buffer;
    write->is_per_thread = true;
    for (int r = 0; r < count; r++) {
        const tw_ix *at[2];
        for (int i = 0; i < 2; i++)
            at[i] = tw_ix_sub(ctx, tw_coordinate(b, &tile->layout, t->sums->axes[i], r),
                              tw_subgroup_origin(b, &tile->layout, t->sums->axes[i]));
        const tw_ix *row = tw_ix_add(ctx, tw_ix_times(ctx, tw_ix_mod(ctx, at[0], half), t->line),
                                     tw_ix_times(ctx, tw_ix_div(ctx, at[0], half), lower));
        TW_PUSH(ctx, write->elements,
                ((tw_element){tw_ix_add(ctx, tw_ix_add(ctx, t->start, row), at[1]), tw_scalar_bool(ctx, true),
                              tw_register_value(b, tile, piece * count + r)}));
    }
}

/* Returns the piece's sums in `layout`, which gives each thread adjacent ones along `position`. */
static const tw_scalar *turn_piece(tw_kernel_builder *b, const turning *t, const tw_buffer *tile, const tw_ix *piece,
                                   const tw_layout *layout, const tw_ix *position) {
    tw_context *ctx = b->ctx;
    for (int i = 0; i < t->down * t->across; i++) {
        tw_begin_if(b, tw_test_equal(ctx, piece, tw_ix_const(ctx, i)));
        write_piece(b, t, tile, i);
        tw_end(b);
    }
    tw_instruction(b, "tw_sync_subgroup()", NULL);
    const tw_scalar *sum = tw_keep(b, layout, tw_load(ctx, t->buffer, tw_ix_add(ctx, t->start, position)));
    tw_instruction(b, "tw_sync_subgroup()", NULL);
    return sum;
}

void tw_store_results(tw_kernel_builder *b, const tw_product *p, const tw_sums *sums, const tw_ix *const origin[3],
                      bool has_producer) {
    tw_context *ctx = b->ctx;
    const tw_layout *held = &sums->tile->layout;
    const int count = p->twin ? 2 : 1;
    const tw_scalar *values[2];
    if (!b->dots.instruction) {
        for (int i = 0; i < count; i++) values[i] = tw_tile_value(ctx, sums[i].tile);
        store(b, p, origin, sums->axes, held, values);
        return;
    }
    const turning t = plan_turning(b, sums, has_producer);
    const int subgroup = b->kernel->target->subgroup_size, vector = tw_result_vector(ctx, p);
    const tw_ix *piece = tw_begin_for(b, tw_ix_const(ctx, (int64_t)t.down * t.across), 1);
    const tw_ix *position = tw_tile_axis(ctx, (int64_t)PIECE_ROWS * t.columns);
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_REGISTER, position, vector);
    tw_layout_add(&layout, TW_LEVEL_THREAD, position, subgroup);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, position, PIECE_ROWS * t.columns / (subgroup * vector));
    tw_layout_add(&layout, TW_LEVEL_THREAD, tw_tile_axis(ctx, b->kernel->threads / subgroup),
                  b->kernel->threads / subgroup);
    const tw_ix **in_piece =
        tw_ix_delinearise(ctx, position, 3,
                          (const tw_ix *[]){tw_ix_const(ctx, PIECE_ROWS), tw_ix_const(ctx, t.line / t.columns),
                                            tw_ix_const(ctx, t.columns)});
    const tw_ix **of_piece =
        tw_ix_delinearise(ctx, piece, 2, (const tw_ix *[]){tw_ix_const(ctx, t.down), tw_ix_const(ctx, t.across)});
    const tw_ix *within[] = {tw_ix_add(ctx, tw_ix_add(ctx, in_piece[0], tw_ix_times(ctx, in_piece[1], HALF)),
                                       tw_ix_times(ctx, of_piece[0], t.row_stride)),
                             tw_ix_add(ctx, in_piece[2], tw_ix_times(ctx, of_piece[1], t.columns))};
    for (int i = 0; i < 2; i++) within[i] = tw_ix_add(ctx, within[i], tw_subgroup_origin(b, held, sums->axes[i]));
    for (int i = 0; i < count; i++) values[i] = turn_piece(b, &t, sums[i].tile, piece, &layout, position);
    store(b, p, origin, within, &layout, values);
    tw_end(b);
}
