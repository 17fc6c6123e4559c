/* A CPU's reduction down the columns of a large operand, as in a sum of rows or a skinny product with plain weights. */
#include "lower/reduce/rows.h"

typedef struct {
    tw_rewriter placer;
    const tw_scalar *live;
    const tw_ix *offset; /* of the tile's totals in local memory */
} place;

/* Opens the loop over the block's tiles. */
static place begin_tiles(tw_kernel_builder *b, const tw_rows *rows, const tw_row_tile *tile, const tw_ix *const at[2],
                         tw_span block) {
    tw_context *ctx = b->ctx;
    const tw_ix *start = tw_begin_tiles(b, &rows->plan.axes[TW_ROWS_ROW], block).offset,
                *row = tw_ix_add(ctx, start, tile->row);
    const tw_ix *corner = tw_ix_mul(ctx, tw_ix_sub(ctx, start, block.offset), tile->shared->extent);
    place p = {{ctx},
               tw_test_less(ctx, row, rows->row->extent),
               tw_ix_add(ctx, tw_ix_add(ctx, corner, tw_ix_mul(ctx, tile->shared, tile->row->extent)), tile->row)};
    tw_bind(&p.placer, rows->outer, at[0]);
    tw_bind(&p.placer, rows->shared, tw_clamped(ctx, rows->shared, at[1]));
    tw_bind(&p.placer, rows->row, row);
    return p;
}

static void add_lines(tw_kernel_builder *b, const tw_pass *pass, const tw_buffer *totals, const tw_scalar *term,
                      tw_span lines) {
    const tw_ix *line = tw_ix_add(b->ctx, lines.offset, tw_begin_for(b, lines.size, 1));
    tw_accumulate(b, totals, &totals->layout, pass->op, tw_at(b->ctx, term, pass->inner, line));
    tw_end(b);
}

void tw_sweep_rows(tw_kernel_builder *b, const tw_rows *rows, const tw_row_tile *tile) {
    tw_context *ctx = b->ctx;
    const tw_pass *pass = &rows->passes.items[0];
    const tw_layout *layout = &tile->tail;
    const tw_type type = pass->total->type, kept_type = tw_type_is_float(type) ? tw_wide_type(type) : type;
    const tw_scalar *identity = tw_identity(ctx, pass->op, kept_type);
    const tw_axis *axes = rows->plan.axes;
    const int64_t size = axes[TW_ROWS_ROW].sizes[TW_TIER_WORKGROUP] * axes[TW_ROWS_SHARED].sizes[TW_TIER_WORKGROUP];
    const tw_buffer *kept = tw_local_buffer(b, kept_type, size, 1), *totals = tw_register_tile(b, kept_type, layout);
    const tw_ix *at[2] = {tw_begin_blocks(b, &axes[TW_ROWS_OUTER]).offset};
    const tw_span block = tw_begin_blocks(b, &axes[TW_ROWS_ROW]);
    at[1] = tw_ix_add(ctx, tw_begin_blocks(b, &axes[TW_ROWS_SHARED]).offset, tile->shared);

    tw_store_tile(b, kept, layout, (tw_element){begin_tiles(b, rows, tile, at, block).offset, NULL, identity});
    tw_end(b);

    const tw_span steps = tw_begin_blocks(b, &axes[TW_ROWS_TERM]);
    place p = begin_tiles(b, rows, tile, at, block);
    const tw_scalar *term = tw_rewrite(&p.placer, pass->outputs.items[0].element.value);
    if (kept_type != type) term = tw_widen(ctx, term);
    tw_set(b, totals, identity);
    tw_rewriter inside = {ctx};
    tw_output guard = {NULL, {p.offset, p.live, identity}};
    tw_stmt *branch =
        tw_begin_if(b, tw_interior(ctx, (tw_output_list){&guard, 1, 1}, tw_layout_axes(ctx, layout), &inside));
    add_lines(b, pass, totals, tw_scalar_if(ctx, tw_rewrite(&inside, p.live), term, identity), steps);
    tw_begin_else(b, branch);
    add_lines(b, pass, totals, tw_scalar_if(ctx, p.live, term, identity), steps);
    tw_end(b);
    tw_accumulate(b, totals, layout, pass->op, tw_load(ctx, kept, p.offset));
    tw_store_tile(b, kept, layout, (tw_element){p.offset, NULL, tw_tile_value(ctx, totals)});
    tw_end(b);
    tw_end(b);

    p = begin_tiles(b, rows, tile, at, block);
    const tw_scalar *init = tw_rewrite(&p.placer, pass->init);
    const tw_scalar *total =
        tw_scalar_binary(ctx, pass->op, kept_type != type ? tw_widen(ctx, init) : init, tw_load(ctx, kept, p.offset));
    tw_rewriter known = {ctx};
    tw_bind_scalar(&known, pass->total, tw_narrow(ctx, total, type));
    tw_store_outputs(b, tw_rewrite_outputs(&known, tw_rewrite_outputs(&p.placer, rows->passes.items[1].outputs)),
                     layout, tw_test_and(ctx, p.live, tw_test_less(ctx, at[1], rows->shared->extent)), 0);
}
