/* Filling a CPU's cache panel with whole vectors, transposing squares in registers where the source runs the other way.
 */
#include "lower/nest/strategy.h"

static tw_output_list panel_at(tw_context *ctx, const tw_panel *panel, const tw_ix *row, const tw_ix *column) {
    tw_rewriter rewriter = {ctx};
    tw_bind(&rewriter, panel->row, row);
    tw_bind(&rewriter, panel->column, column);
    tw_output whole = {panel->buffer, {panel->offset, tw_scalar_bool(ctx, true), panel->value}};
    return tw_rewrite_outputs(&rewriter, (tw_output_list){&whole, 1, 1});
}

static bool is_linear_in(tw_context *ctx, const tw_scalar *value, const tw_ix *var) {
    tw_ix_list expressions = {0};
    tw_collect_indices(ctx, value, &expressions);
    TW_EACH (e, expressions)
        if (!tw_ix_stride(ctx, *e, var)) return false;
    return true;
}

static void copy_rows(tw_kernel_builder *b, const tw_panel *panel) {
    tw_context *ctx = b->ctx;
    const tw_ix *run = tw_tile_axis(ctx, panel->width);
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_LANE, run, b->kernel->lanes);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, run, panel->width / b->kernel->lanes);
    /* Rows go outside, to read memory in order, unless columns need divisions that can then be done once. */
    const bool rows_outside = is_linear_in(ctx, panel->value, panel->column);
    const tw_ix *row = rows_outside ? tw_begin_for(b, panel->rows, 1) : NULL;
    const tw_span columns = tw_begin_steps(b, tw_whole(ctx, panel->columns), panel->width);
    const bool by_taps = !row && panel->taps > 1 && tw_ix_divisor(panel->rows) % panel->taps == 0;
    const tw_ix *taps = tw_ix_const(ctx, by_taps ? panel->taps : 1), *tap = tw_begin_for(b, taps, 1);
    if (!row) row = tw_ix_add(ctx, tw_ix_mul(ctx, tw_begin_for(b, tw_ix_div(ctx, panel->rows, taps), 1), taps), tap);
    tw_store_outputs(b, panel_at(ctx, panel, row, tw_ix_add(ctx, columns.offset, run)), &layout,
                     tw_scalar_bool(ctx, true), by_taps ? 0 : TW_STORE_SPLITS_EDGES);
    for (int i = 0; i < 3; i++) tw_end(b);
}

static void transpose(tw_kernel_builder *b, const tw_scalar *to, const tw_ix *to_pitch, const tw_scalar *from,
                      const tw_ix *from_pitch) {
    tw_stmt *stmt = tw_append(b, TW_STMT_TRANSPOSE);
    const tw_scalar *operands[] = {to, tw_scalar_index(b->ctx, TW_INDEX, to_pitch), from,
                                   tw_scalar_index(b->ctx, TW_INDEX, from_pitch)};
    for (int i = 0; i < TW_COUNT(operands); i++) TW_PUSH(b->ctx, stmt->operands, operands[i]);
}

static const tw_ix *corner(tw_context *ctx, const tw_ix *offset, const tw_ix *row, const tw_ix *column) {
    return tw_ix_substitute(ctx, tw_ix_substitute(ctx, offset, row, tw_ix_const(ctx, 0)), column, tw_ix_const(ctx, 0));
}

static void copy_transposing(tw_kernel_builder *b, const tw_panel *panel) {
    tw_context *ctx = b->ctx;
    const int lanes = b->kernel->lanes;
    const tw_ix *padded =
        tw_ix_times(ctx, tw_ix_ceil_div(ctx, panel->columns, tw_ix_const(ctx, panel->width)), panel->width);
    const tw_span columns = tw_begin_steps(b, tw_whole(ctx, padded), lanes),
                  rows = tw_begin_steps(b, tw_whole(ctx, panel->rows), lanes);
    const tw_ix *axes[] = {tw_tile_axis(ctx, lanes), tw_tile_axis(ctx, lanes)}, *row = axes[0], *column = axes[1];
    const tw_output_list square =
        panel_at(ctx, panel, tw_ix_add(ctx, rows.offset, row), tw_ix_add(ctx, columns.offset, column));
    tw_element *element = &square.items[0].element;
    element->value = tw_scalar_if(ctx, tw_test_less(ctx, tw_ix_add(ctx, rows.offset, row), panel->rows), element->value,
                                  tw_scalar_zero(ctx, panel->value->type));
    const tw_scalar *to = tw_address(ctx, panel->buffer, corner(ctx, element->offset, row, column));
    const tw_ix *to_pitch = tw_ix_stride(ctx, element->offset, row);

    /* A whole square that is a plain load goes straight from memory. */
    tw_rewriter inside = {ctx};
    const tw_scalar *is_inside = tw_interior(ctx, square, (tw_ix_list){axes, 2, 2}, &inside),
                    *plain = tw_rewrite(&inside, element->value);
    const tw_ix *along = plain->kind == TW_SCALAR_LOAD ? tw_ix_stride(ctx, plain->index[0], row) : NULL;
    const tw_ix *pitch = along && tw_ix_equals(along, 1) ? tw_ix_stride(ctx, plain->index[0], column) : NULL;
    tw_stmt *branch = tw_begin_if(b, pitch ? is_inside : tw_scalar_bool(ctx, false));
    if (pitch)
        transpose(b, to, to_pitch, tw_address(ctx, plain->buffer, corner(ctx, plain->index[0], row, column)), pitch);
    tw_begin_else(b, branch);

    const tw_buffer *turned = tw_local_buffer(b, panel->buffer->type, (int64_t)lanes * lanes, 1);
    const tw_ix *line = tw_begin_for(b, column->extent, 1);
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_LANE, row, lanes);
    tw_output one = {
        turned,
        {tw_ix_add(ctx, tw_ix_times(ctx, line, lanes), row), element->guard, tw_at(ctx, element->value, column, line)}};
    tw_store_outputs(b, (tw_output_list){&one, 1, 1}, &layout, element->guard, TW_STORE_SPLITS_EDGES);
    tw_end(b);
    transpose(b, to, to_pitch, tw_address(ctx, turned, tw_ix_const(ctx, 0)), row->extent);
    for (int i = 0; i < 3; i++) tw_end(b);
}

void tw_fill_panel(tw_kernel_builder *b, const tw_panel *panel) {
    /* A lone row has no pitch in the offset, and nothing to gain from a transpose. */
    if (panel->is_transposed && panel->rows->hi > 1 && tw_type_size(panel->buffer->type) == 4 && b->kernel->lanes > 1)
        copy_transposing(b, panel);
    else
        copy_rows(b, panel);
}
