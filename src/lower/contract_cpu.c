/* The contraction on a CPU. For each step of the depth, a workgroup packs its columns of the right operand into a panel
 * that stays in L2, then walks its rows in register tiles. An operand that is plain memory in a good order is read in
 * place. */
#include "lower/product.h"

enum { STAGES_LEFT = 1, STAGES_RIGHT = 2, LINE_BYTES = 64 };

typedef struct {
    const tw_nest *nest;
    tw_kernel_builder *b;
    tw_product p;
    int lanes, tile_rows, tile_columns, step;
    int64_t block_columns;
    unsigned store_flags;
    const tw_ix *batch;
    tw_span rows, columns, depths; /* of the block and the step in hand */
    const tw_ix *tile_row;         /* where the register tile's rows start */
    const tw_buffer *left, *right; /* panels, or NULL to read in place */
    const tw_ix *right_start;      /* of the block and step in hand, in `right` */
    int64_t right_depth;           /* rows of each run of columns in `right` */
    bool left_is_turned;           /* its panel has the rows innermost */
    const tw_buffer *partial;      /* the block's sums between steps, or NULL with one step */
    const tw_buffer *finished;     /* one register tile, for an epilogue that is too long to write out */
} contraction;

static bool is_plain(tw_context *ctx, const tw_scalar *operand, const tw_ix *var) {
    return operand->kind == TW_SCALAR_LOAD && !operand->index[0]->has_opaque &&
           tw_stride_estimate(ctx, operand->index[0], var) == 1;
}

static bool can_read_right_in_place(tw_context *ctx, const tw_product *p, int lanes) {
    return is_plain(ctx, p->right, p->column) && tw_ix_divisor(p->column->extent) % lanes == 0 &&
           tw_ix_stride(ctx, p->right->index[0], p->depth);
}

static bool right_is_constant(const tw_nest *nest, const tw_product *p) {
    const tw_scalar_list loads = tw_loads_in(nest->ctx, p->right);
    TW_EACH (load, loads) {
        const tw_tensor *tensor = (*load)->buffer->tensor;
        const bool *known = nest->options->constant_tensors;
        /* Packing narrow weights as wide ones would multiply what each run has to read. */
        if (tensor->id < 0 || (tensor->kind != TW_TENSOR_CONSTANT && !(known && known[tensor->id])) ||
            tw_type_size(tensor->type) < tw_type_size(p->type))
            return false;
    }
    for (int i = 0; i < p->right->leaves.count; i++)
        if (p->right->leaves.items[i] != p->column && p->right->leaves.items[i] != p->depth) return false;
    return tw_ix_is_const(p->column->extent) && tw_ix_is_const(p->depth->extent) &&
           !tw_scalar_contains(p->right, TW_SCALAR_FAULT) && !nest->is_tiled;
}

/* Where (depth, column) lies in a panel made of runs of `width` columns. */
static const tw_ix *panel_offset(tw_context *ctx, const tw_ix *depth, const tw_ix *column, int width, int64_t depths) {
    const tw_ix *size = tw_ix_const(ctx, width);
    const tw_ix *run = tw_ix_times(ctx, tw_ix_div(ctx, column, size), width * depths);
    return tw_ix_add(ctx, tw_ix_add(ctx, run, tw_ix_times(ctx, depth, width)), tw_ix_mod(ctx, column, size));
}

static void pack_right(const contraction *c, tw_kernel_builder *b, const tw_ix *start, tw_span columns,
                       tw_span depths) {
    tw_context *ctx = b->ctx;
    const tw_product *p = &c->p;
    const tw_ix *depth = tw_ix_var(ctx, depths.size),
                *column = tw_ix_var(ctx, tw_ix_const(ctx, tw_round_up(columns.size->hi, c->tile_columns)));
    const tw_ix *at = tw_ix_add(ctx, columns.offset, column);
    const tw_scalar *value = tw_zero_unless_below(
        ctx, tw_product_operand(ctx, p, true, c->batch, at, tw_ix_add(ctx, depths.offset, depth)), at, p->column);
    const tw_ix *offset = tw_ix_add(ctx, start, panel_offset(ctx, depth, column, c->tile_columns, c->right_depth));
    tw_fill_panel(b, &(tw_panel){c->right, depth, column, depths.size, columns.size, offset, c->tile_columns, value,
                                 tw_runs_along(ctx, p->right, p->depth, p->column)});
}

static void pack_right_once(contraction *c) {
    tw_context *ctx = c->nest->ctx;
    c->right_depth = tw_round_up(c->p.depth->extent->constant, c->lanes);
    c->right = tw_scratch_buffer(
        c->nest, c->p.type,
        tw_ix_const(ctx, tw_round_up(c->p.column->extent->constant, c->tile_columns) * c->right_depth));
    c->batch = tw_ix_const(ctx, 0);
    tw_kernel_builder b = tw_start_kernel(ctx, c->nest->target, c->nest->loc, 1, c->lanes);
    const tw_span columns = tw_begin_blocks(&b, c->p.column->extent, c->tile_columns);
    pack_right(c, &b, tw_ix_times(ctx, columns.offset, c->right_depth), columns, tw_whole(ctx, c->p.depth->extent));
    tw_add_launch(c->nest, &b, true);
}

static const tw_ix *left_offset(const contraction *c, const tw_ix *row, const tw_ix *depth) {
    tw_context *ctx = c->b->ctx;
    const int64_t pitch = tw_round_up(c->step, c->lanes) + c->lanes; /* so that rows fall in different cache sets */
    return c->left_is_turned ? tw_ix_add(ctx, tw_ix_times(ctx, depth, tw_round_up(c->tile_rows, c->lanes)), row)
                             : tw_ix_add(ctx, tw_ix_times(ctx, row, pitch), depth);
}

static void pack_left(const contraction *c) {
    tw_context *ctx = c->b->ctx;
    const tw_product *p = &c->p;
    const int64_t rows = c->left_is_turned ? tw_round_up(c->tile_rows, c->lanes) : c->tile_rows;
    const tw_ix *row = tw_tile_axis(ctx, rows), *depth = c->left_is_turned
                                                             ? tw_ix_var(ctx, c->depths.size)
                                                             : tw_tile_axis(ctx, tw_round_up(c->step, c->lanes));
    const tw_ix *at_row = tw_ix_add(ctx, c->tile_row, row), *at_depth = tw_ix_add(ctx, c->depths.offset, depth);
    const tw_scalar *value = tw_product_operand(ctx, p, false, c->batch,
                                                c->left_is_turned ? at_row : tw_clamped(ctx, p->row, at_row), at_depth);
    tw_panel panel = {c->left,        row,
                      depth,          row->extent,
                      c->depths.size, left_offset(c, row, depth),
                      c->lanes,       tw_zero_unless_below(ctx, value, at_depth, p->depth)};
    if (c->left_is_turned)
        panel = (tw_panel){c->left,     depth,        row,       c->depths.size,
                           row->extent, panel.offset, (int)rows, tw_zero_unless_below(ctx, value, at_row, p->row)};
    tw_fill_panel(c->b, &panel);
}

static tw_layout tile_layout(const contraction *c, const tw_ix *row, const tw_ix *column) {
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_LANE, column, c->lanes);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, column, (int)column->extent->constant / c->lanes);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, row, (int)row->extent->constant);
    return layout;
}

static void store_results(const contraction *c, const tw_layout *layout, const tw_ix *row, const tw_ix *column,
                          const tw_scalar *sum) {
    tw_context *ctx = c->b->ctx;
    const tw_scalar *guard =
        tw_test_and(ctx, tw_test_less(ctx, row, c->p.row->extent), tw_test_less(ctx, column, c->p.column->extent));
    tw_store_outputs(c->b, tw_product_outputs(ctx, &c->p, (const tw_ix *[]){c->batch, row, column}, sum), layout, guard,
                     c->store_flags);
}

/* The epilogue as a loop over the rows of a tile that has been put in local memory. */
static void finish_by_rows(const contraction *c, const tw_ix *first_column, int width) {
    tw_context *ctx = c->b->ctx;
    const tw_ix *row = tw_begin_for(
        c->b, tw_ix_min(ctx, tw_ix_const(ctx, c->tile_rows), tw_ix_sub(ctx, c->p.row->extent, c->tile_row)), 1);
    const tw_ix *column = tw_tile_axis(ctx, width);
    const tw_layout layout = tile_layout(c, tw_tile_axis(ctx, 1), column);
    const tw_scalar *sum = tw_load(ctx, c->finished, tw_ix_add(ctx, tw_ix_times(ctx, row, c->tile_columns), column));
    store_results(c, &layout, tw_ix_add(ctx, c->tile_row, row), tw_ix_add(ctx, first_column, column), sum);
    tw_end(c->b);
}

/* Asks for what the tile will need when its sum is done, and for its share of the next rows of the left operand. */
static void prefetch_results(const contraction *c, const tw_ix *first_column, int width) {
    tw_context *ctx = c->b->ctx;
    const tw_ix *row = tw_begin_for(c->b, tw_ix_const(ctx, c->tile_rows), 1);
    const tw_output *output =
        &tw_product_outputs(ctx, &c->p, (const tw_ix *[]){c->batch, tw_ix_add(ctx, c->tile_row, row), first_column},
                            c->p.sum)
             .items[0];
    for (int i = 0; i < width; i += LINE_BYTES / tw_type_size(output->buffer->type))
        tw_prefetch(c->b, output->buffer, tw_ix_plus(ctx, output->element.offset, i));
    tw_end(c->b);
}

/* One register tile of `width` columns, from `start` in the block, through the step in hand. */
static void multiply_tile(const contraction *c, const tw_ix *start, int width) {
    tw_kernel_builder *b = c->b;
    tw_context *ctx = b->ctx;
    const tw_product *p = &c->p;
    const tw_ix *row = tw_tile_axis(ctx, c->tile_rows), *column = tw_tile_axis(ctx, width),
                *first_column = tw_ix_add(ctx, c->columns.offset, start);
    const tw_ix *at_row = tw_ix_add(ctx, c->tile_row, row), *at_column = tw_ix_add(ctx, first_column, column);
    const tw_layout layout = tile_layout(c, row, column);
    const tw_scalar *is_last = tw_test_less(ctx, p->depth->extent, tw_ix_plus(ctx, c->depths.offset, c->step + 1));
    if (!(c->store_flags & TW_STORE_STREAMS)) {
        tw_begin_if(b, is_last);
        prefetch_results(c, first_column, width);
        tw_end(b);
    }
    const tw_buffer *sums = tw_register_tile(b, p->type, &layout);
    tw_set(b, sums, tw_identity(ctx, p->add, p->type));

    const tw_ix *depth = tw_begin_for(b, c->depths.size, 2), *at_depth = tw_ix_add(ctx, c->depths.offset, depth);
    const tw_scalar *left =
        c->left ? tw_load(ctx, c->left, left_offset(c, row, depth))
                : tw_product_operand(ctx, p, false, c->batch, tw_clamped(ctx, p->row, at_row), at_depth);
    const tw_ix *in_panel =
        c->right ? tw_ix_add(ctx, tw_ix_add(ctx, c->right_start, tw_ix_times(ctx, start, c->right_depth)),
                             tw_ix_add(ctx, tw_ix_times(ctx, depth, c->tile_columns), column))
                 : NULL;
    const tw_scalar *right =
        c->right ? tw_load(ctx, c->right, in_panel) : tw_product_operand(ctx, p, true, c->batch, at_column, at_depth);
    tw_accumulate(b, sums, &layout, p->add, tw_scalar_binary(ctx, p->multiply, left, right));
    tw_end(b);

    /* Each step's sum is added to the earlier ones as a whole, which keeps long sums accurate. */
    const tw_scalar *sum = tw_tile_value(ctx, sums);
    const tw_ix *in_tile = tw_ix_add(ctx, tw_ix_times(ctx, row, c->tile_columns), column);
    if (c->partial) {
        const tw_ix *band = tw_ix_times(ctx, tw_ix_sub(ctx, c->tile_row, c->rows.offset), c->block_columns);
        const tw_ix *offset = tw_ix_add(ctx, tw_ix_add(ctx, band, tw_ix_times(ctx, start, c->tile_rows)), in_tile);
        tw_begin_if(b, tw_test_less(ctx, tw_ix_const(ctx, 0), c->depths.offset));
        tw_accumulate(b, sums, &layout, p->add, tw_load(ctx, c->partial, offset));
        tw_end(b);
        tw_stmt *branch = tw_begin_if(b, tw_test_not(ctx, is_last));
        tw_store_tile(b, c->partial, &layout, (tw_element){offset, NULL, sum});
        tw_begin_else(b, branch);
    }
    const tw_scalar *is_whole =
        tw_test_and(ctx, tw_test_less(ctx, tw_ix_plus(ctx, c->tile_row, c->tile_rows - 1), p->row->extent),
                    tw_test_less(ctx, tw_ix_plus(ctx, first_column, width - 1), p->column->extent));
    const bool is_short = p->outputs.count == 1 && tw_scalar_cost(ctx, p->outputs.items[0].element.value) <= 4;
    tw_stmt *branch = tw_begin_if(b, is_short ? is_whole : tw_scalar_bool(ctx, false));
    if (is_short)
        tw_store_outputs(b, tw_product_outputs(ctx, p, (const tw_ix *[]){c->batch, at_row, at_column}, sum), &layout,
                         tw_scalar_bool(ctx, true), c->store_flags & TW_STORE_STREAMS);
    tw_begin_else(b, branch);
    tw_store_tile(b, c->finished, &layout, (tw_element){in_tile, NULL, sum});
    finish_by_rows(c, first_column, width);
    tw_end(b);
    if (c->partial) tw_end(b);
}

/* A static last run of columns that is narrower than the tile gets a tile of its own. */
static void multiply_row_of_tiles(const contraction *c) {
    tw_context *ctx = c->b->ctx;
    const tw_ix *extent = c->p.column->extent;
    const int64_t rest = tw_ix_is_const(extent) ? extent->constant % c->tile_columns : 0;
    const int narrow = (int)tw_round_up(rest, c->lanes) % c->tile_columns;
    const tw_span run = tw_begin_steps(c->b, tw_whole(ctx, c->columns.size), c->tile_columns);
    const tw_scalar *is_wide =
        narrow ? tw_test_less(ctx, tw_ix_plus(ctx, tw_ix_add(ctx, c->columns.offset, run.offset), narrow), extent)
               : tw_scalar_bool(ctx, true);
    tw_stmt *branch = tw_begin_if(c->b, is_wide);
    if (!tw_is_false(is_wide)) multiply_tile(c, run.offset, c->tile_columns);
    tw_begin_else(c->b, branch);
    if (narrow) multiply_tile(c, run.offset, narrow);
    tw_end(c->b);
    tw_end(c->b);
}

static void lower(const tw_nest *nest, const int *knobs) {
    tw_context *ctx = nest->ctx;
    contraction c = {nest,
                     NULL,
                     tw_analyse_product(nest),
                     tw_cpu_lanes(nest, knobs),
                     knobs[TW_KNOB_THREAD_ROWS],
                     knobs[TW_KNOB_THREAD_COLUMNS]};
    const tw_product *p = &c.p;
    tw_insist(nest,
              c.tile_columns % c.lanes == 0 &&
                  (int64_t)c.tile_rows * (c.tile_columns / c.lanes) < nest->target->registers,
              "a thread tile of whole vectors that fits in the registers");
    c.step = (int)tw_min(knobs[TW_KNOB_STEP], tw_max(p->depth->extent->hi, 1));
    c.block_columns = tw_round_up(knobs[TW_KNOB_BLOCK_COLUMNS], c.tile_columns);
    c.store_flags = knobs[TW_KNOB_STREAM] ? TW_STORE_STREAMS : 0;
    const int64_t block_rows = tw_round_up(knobs[TW_KNOB_BLOCK_ROWS], c.tile_rows);
    const bool fits_in_place =
        can_read_right_in_place(ctx, p, c.lanes) && (tw_ix_is_const(p->column->extent) || c.tile_columns == c.lanes);
    const bool packs_right = knobs[TW_KNOB_STAGED] & STAGES_RIGHT || !fits_in_place,
               packs_once = packs_right && right_is_constant(nest, p);
    if (packs_once) pack_right_once(&c);

    tw_kernel_builder b = tw_start_launch(nest, 1, c.lanes);
    c.b = &b;
    c.finished = tw_local_buffer(&b, p->type, (int64_t)c.tile_rows * c.tile_columns, 1);
    if (p->depth->extent->hi > c.step) c.partial = tw_local_buffer(&b, p->type, block_rows * c.block_columns, 1);
    if (knobs[TW_KNOB_STAGED] & STAGES_LEFT || p->left->kind != TW_SCALAR_LOAD || p->depth->extent->lo <= 0) {
        c.left_is_turned = tw_runs_along(ctx, p->left, p->row, p->depth);
        c.left = tw_local_buffer(&b, p->type,
                                 tw_round_up(c.tile_rows, c.lanes) * (tw_round_up(c.step, c.lanes) + c.lanes), 1);
    }
    c.batch = tw_begin_blocks(&b, p->batch->extent, 1).offset;
    c.columns = tw_begin_blocks(&b, p->column->extent, c.block_columns);
    c.rows = tw_begin_blocks(&b, p->row->extent, block_rows);
    /* With no depth at all there is still one step, which stores the init. */
    c.depths = tw_begin_steps(&b, tw_whole(ctx, tw_ix_max(ctx, p->depth->extent, tw_ix_const(ctx, 1))), c.step);
    if (p->depth->extent->lo <= 0) c.depths.size = tw_ix_min(ctx, c.depths.size, p->depth->extent);
    if (packs_once) {
        c.right_start = tw_ix_add(ctx, tw_ix_times(ctx, c.columns.offset, c.right_depth),
                                  tw_ix_times(ctx, c.depths.offset, c.tile_columns));
    } else if (packs_right) {
        c.right_depth = tw_round_up(c.step, c.lanes);
        c.right = tw_local_buffer(&b, p->type, c.right_depth * c.block_columns, 1);
        c.right_start = tw_ix_const(ctx, 0);
        pack_right(&c, &b, c.right_start, c.columns, c.depths);
    }
    c.tile_row = tw_begin_steps(&b, c.rows, c.tile_rows).offset;
    if (c.left) pack_left(&c);
    multiply_row_of_tiles(&c);
    tw_add_launch(nest, &b, false);
}

/* Fewer rows than this are a matrix-vector product, which is better off reading the large operand once, in place. */
static bool pays(const tw_nest *nest) {
    enum { FEWEST_ROWS = 9, FEWEST_COLUMNS = 6 };
    const tw_product p = tw_analyse_product(nest);
    const bool streams_well = tw_runs_along(nest->ctx, p.right, p.depth, p.column) &&
                              tw_size_estimate(p.depth) >= 4 * (int64_t)nest->target->vector_lanes;
    const int fewest_rows = streams_well && !right_is_constant(nest, &p) ? FEWEST_ROWS : 2;
    return p.row->extent->hi >= fewest_rows && p.column->extent->hi >= FEWEST_COLUMNS;
}

/* The register tile that wastes least: on ragged edges, and on loads for each product. */
static void choose_tile(const tw_nest *nest, const tw_product *p, int lanes, int *knobs) {
    const int registers = nest->target->registers / (tw_type_size(p->type) / 4);
    const int64_t rows = tw_size_estimate(p->row), vectors = tw_ceil_div(tw_size_estimate(p->column), lanes);
    double least = 0;
    for (int width = (int)tw_min(vectors, 4); width >= 1; width--)
        for (int height = (int)tw_min(tw_min((registers - width - 1) / width, rows), 8); height >= 1; height--) {
            const int64_t runs = tw_ceil_div(vectors, width),
                          wide = tw_ix_is_const(p->column->extent) ? vectors : runs * width;
            const double per_tile_row = (double)tw_max(wide * height, 8 * runs) + 0.25 * (double)(wide + runs * height);
            const double cost = (double)tw_ceil_div(rows, height) * per_tile_row;
            if (least && cost >= least) continue;
            least = cost;
            knobs[TW_KNOB_THREAD_ROWS] = height;
            knobs[TW_KNOB_THREAD_COLUMNS] = width * lanes;
        }
}

/* Cuts rows and columns into blocks: the panel must fit, every unit must get the same work, and each cut costs another
 * pass over the other operand. */
static void choose_block(const tw_nest *nest, const tw_product *p, bool packs, int *knobs) {
    const tw_target *target = nest->target;
    const int64_t size = tw_type_size(p->type), step = knobs[TW_KNOB_STEP], height = knobs[TW_KNOB_THREAD_ROWS],
                  width = knobs[TW_KNOB_THREAD_COLUMNS];
    const int64_t row_tiles = tw_ceil_div(tw_size_estimate(p->row), height),
                  runs = tw_ceil_div(tw_size_estimate(p->column), width);
    const int64_t room = tw_min(tw_max(target->cache_bytes[1], 1 << 18), target->local_bytes),
                  units = nest->is_tiled ? 1 : target->units;
    const int64_t batches = tw_size_estimate(p->batch) * tw_max(knobs[TW_KNOB_SPLIT], 1);
    const bool has_partial = p->depth->extent->hi > step;
    double least = 0;
    for (int64_t across = tw_max(tw_min(runs, room / 2 / (step * width * size)), 1); across >= 1; across--)
        for (int64_t cuts = 1; cuts <= row_tiles; cuts += 1 + cuts / 4) {
            const int64_t down = tw_ceil_div(row_tiles, cuts);
            const int64_t bytes =
                (tw_round_up(step, 16) * (across * width + 32) + (has_partial ? down * height * across * width : 0)) *
                    size +
                8192;
            if (down > 1 &&
                (bytes > target->local_bytes || down * height > 1 << 16 || (has_partial && bytes > 2 * room)))
                continue;
            const double blocks = (double)batches * (double)(tw_ceil_div(runs, across) * tw_ceil_div(row_tiles, down));
            const double total = (double)batches * (double)(row_tiles * runs),
                         turns = (double)tw_ceil_div((int64_t)blocks, units);
            const double busiest = blocks >= 4.0 * (double)units ? total / (double)units + 0.5 * (double)(down * across)
                                                                 : turns * (double)(down * across);
            const double cost =
                busiest * (1 + (packs ? 16.0 : 6.0) / (double)(down * height) + 8.0 / (double)(across * width)) +
                turns * 64.0 / (double)step;
            if (least && cost >= least) continue;
            least = cost;
            knobs[TW_KNOB_BLOCK_ROWS] = (int)(down * height);
            knobs[TW_KNOB_BLOCK_COLUMNS] = (int)(across * width);
        }
}

static void choose(const tw_nest *nest, int *knobs) {
    enum { LONGEST_STEP = 1024, LONG_SUM = 8192 };
    tw_context *ctx = nest->ctx;
    const tw_product p = tw_analyse_product(nest);
    const tw_target *target = nest->target;
    const int lanes = (int)tw_max(tw_lanes_for(target, p.column->extent), 4);
    const int64_t rows = tw_size_estimate(p.row), depth = tw_size_estimate(p.depth), size = tw_type_size(p.type);
    knobs[TW_KNOB_VECTOR] = lanes;
    choose_tile(nest, &p, lanes, knobs);

    const int64_t room = tw_min(tw_max(target->cache_bytes[1], 1 << 18), target->local_bytes);
    const int64_t longest =
        tw_max(tw_min(LONGEST_STEP, room / 2 / ((knobs[TW_KNOB_THREAD_COLUMNS] + 48) * size)) / lanes * lanes, lanes);
    const int64_t even =
        tw_ix_is_const(p.depth->extent) ? tw_round_up(tw_ceil_div(depth, tw_ceil_div(depth, longest)), lanes) : longest;
    knobs[TW_KNOB_STEP] = (int)(nest->step ? tw_min(nest->step, longest) : even);
    const double results = (double)tw_volume_estimate(nest->loops);
    if (depth >= LONG_SUM && results <= 16384.0 * target->units && tw_can_split(nest))
        knobs[TW_KNOB_SPLIT] = (int)tw_min(4 * (int64_t)target->units, depth / 2048);

    /* In place, the right operand must be narrow enough to be a panel already, or be read too few times to repay a
     * copy. */
    const bool is_panel = can_read_right_in_place(ctx, &p, lanes) && !right_is_constant(nest, &p) &&
                          (tw_stride_estimate(ctx, p.right->index[0], p.depth) <= 8 * (int64_t)lanes ||
                           (rows <= knobs[TW_KNOB_THREAD_ROWS] && depth <= 256));
    knobs[TW_KNOB_STAGED] = (is_plain(ctx, p.left, p.depth) ? 0 : STAGES_LEFT) | (is_panel ? 0 : STAGES_RIGHT);
    choose_block(nest, &p, !is_panel && !right_is_constant(nest, &p), knobs);
}

const tw_form tw_contract_cpu = {tw_why_not_product, pays, choose, lower};
