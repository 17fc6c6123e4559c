/* The contraction on a GPU. A workgroup stages both factors of a block through rings in local memory, and sums their
 * products in registers, with FMA units or a matrix instruction.
 *
 * The thread tile is for FMA units, and the subgroup tile for matrix instructions; with wgmma it is as wide as the
 * block. `staged` says what is packed first. */
#include "lower/contract/gpu.h"

/* A part of a split has a supplier only if the whole would, since its sizes were chosen for that. */
static bool suits_supplier(const tw_nest *nest, const int *knobs, const tw_gpu_product *g) {
    tw_gpu_product whole;
    return g->multiplier.level == TW_MATRIX_WARPGROUP && !nest->is_tiled && knobs[TW_KNOB_STAGES] != 1 &&
           !tw_why_not_tensor_copy(nest, &g->sides[0]) && !tw_why_not_tensor_copy(nest, &g->sides[1]) &&
           (!nest->whole ||
            (!tw_prepare_gpu_product(nest->whole, knobs, false, &whole) && whole.multiplier.has_supplier));
}

const char *tw_prepare_gpu_product(const tw_nest *given, const int *knobs, bool adds_launches, tw_gpu_product *out) {
    tw_nest nest = *given;
    if (!adds_launches) nest.lowered = TW_NEW(nest.ctx, tw_lowered, 1);
    if (knobs[TW_KNOB_PREPACK] & TW_WINDOWED) nest = tw_pack_channels(&nest, adds_launches);
    const tw_product p = out->product = tw_analyse_product(&nest);
    tw_factor factors[] = {{p.left, p.batch, {p.row, p.depth}}, {p.right, p.batch, {p.column, p.depth}}};
    const char *reason =
        tw_find_multiplier(&nest, (tw_matrix_level)knobs[TW_KNOB_MATRIX], 2, factors, &out->multiplier);
    if (reason) return reason;
    for (int i = 0; i < 2; i++) {
        const int own = (int)tw_max(knobs[TW_KNOB_BLOCK_ROWS + i], 1), step = (int)tw_max(knobs[TW_KNOB_STEP], 1);
        out->sides[i] = tw_stage_for(&nest, &out->multiplier, &factors[i], own, step, TW_DEPTH);
        if (!(knobs[TW_KNOB_PREPACK] & TW_LEFT << i)) continue;
        const tw_factor packed = tw_pack_factor(&nest, factors[i], out->sides[i].copy.major, adds_launches);
        out->sides[i] = tw_stage_for(&nest, &out->multiplier, &packed, own, step, TW_DEPTH);
    }
    out->multiplier.has_supplier = suits_supplier(&nest, knobs, out);
    return NULL;
}

typedef struct {
    tw_kernel_builder *b;
    tw_gpu_product g;
    tw_sums sums;
    tw_feed feed;
    int group;
    const tw_ix *counts[3]; /* of batches, and of blocks down and across */
    tw_rota rota;
} contraction;

/* `group` rows of blocks are walked column by column, so that workgroups which run together share factors in cache. */
static void locate_block(const contraction *c, const tw_ix *number, const tw_ix *at[3]) {
    tw_context *ctx = c->b->ctx;
    const tw_ix *const *counts = c->counts, *group = tw_ix_const(ctx, c->group);
    const tw_ix **plain = tw_ix_delinearise(ctx, number, 3, counts);
    for (int i = 0; i < 3; i++) at[i] = plain[i];
    if (c->group <= 1 || counts[1]->hi <= 1 || counts[2]->hi <= 1) return;
    const tw_ix *first = tw_ix_mul(ctx, tw_ix_div(ctx, plain[1], group), group);
    const tw_ix *in_group = tw_ix_add(ctx, tw_ix_mul(ctx, tw_ix_mod(ctx, plain[1], group), counts[2]), plain[2]);
    const tw_ix *height =
        tw_ix_divisor(counts[1]) % c->group ? tw_ix_min(ctx, group, tw_ix_sub(ctx, counts[1], first)) : group;
    at[1] = tw_ix_add(ctx, first, tw_ix_mod(ctx, in_group, height));
    at[2] = tw_ix_div(ctx, in_group, height);
}

static void sum_block(contraction *c) {
    tw_kernel_builder *b = c->b;
    const tw_multiplier *m = &c->g.multiplier;
    const int step = c->g.sides[0].extents[TW_DEPTH], early = m->level == TW_MATRIX_WARP ? tw_slice_depth(m) : 0;
    tw_set(b, c->sums.tile, tw_scalar_zero(b->ctx, m->sum_type));
    tw_begin_feed(b, &c->feed);
    tw_multiply(b, m, &(tw_multiplication){&c->sums, {&c->g.sides[0], &c->g.sides[1]}, 0, early});
    tw_refill(b, &c->feed);
    tw_multiply(b, m, &(tw_multiplication){&c->sums, {&c->g.sides[0], &c->g.sides[1]}, early, step});
    tw_await_products(b, m, m->has_supplier, m->has_supplier ? NULL : c->sums.tile, NULL);
    tw_end_feed(b, &c->feed);
    if (!m->has_supplier) return;
    tw_await_products(b, m, 0, c->sums.tile, NULL);
    tw_release_tiles(b, &c->feed, tw_ix_plus(b->ctx, c->feed.steps.size, -1));
}

static void walk(void *data, bool supplies) {
    contraction *c = data;
    tw_kernel_builder *b = c->b;
    tw_context *ctx = b->ctx;
    const tw_ix *round, *at[3];
    locate_block(c, tw_begin_rota(b, &c->rota, &round), at);
    for (int i = 0; i < 3; i++) at[i] = tw_begin_let(b, at[i], c->counts[i]);
    for (int i = 0; i < 2; i++) {
        c->g.sides[i].batch = at[0];
        c->g.sides[i].origin = at[1 + i] = tw_ix_mul(ctx, at[1 + i], c->sums.axes[i]->extent);
    }
    c->feed.turns_before = tw_ix_mul(ctx, round, c->feed.steps.size);
    if (supplies) {
        tw_supply(b, 1, &c->feed);
    } else {
        sum_block(c);
        tw_store_results(b, &c->g.multiplier, &c->g.product, &c->sums, at);
    }
    for (int i = 0; i < 3; i++) tw_end(b);
    tw_end_rota(b);
}

/* With a supplier, workgroups stay for many blocks, so that it fills the rings while the last block is stored. */
static void share_blocks(const tw_nest *nest, contraction *c, const int *knobs) {
    tw_context *ctx = nest->ctx;
    const tw_product *p = &c->g.product;
    tw_kernel *kernel = c->b->kernel;
    c->counts[0] = p->batch->extent;
    c->counts[1] = tw_ix_ceil_div(ctx, p->row->extent, c->sums.axes[0]->extent);
    c->counts[2] = tw_ix_ceil_div(ctx, p->column->extent, c->sums.axes[1]->extent);
    const tw_ix *workgroups = nest->is_tiled ? tw_ix_const(ctx, 1) : NULL;
    if (c->g.multiplier.has_supplier) {
        const bool pairs = kernel->threads == 2 * TW_WARPGROUP &&
                           tw_warpgroup_local_bytes(&c->g.multiplier, knobs) <= tw_half_local_bytes(nest->target);
        kernel->resident = pairs ? 2 : 1;
        workgroups = tw_ix_const(ctx, (int64_t)kernel->resident * nest->target->units);
    }
    c->rota = tw_plan_rota(c->b, tw_ix_product(ctx, 3, c->counts), 1, workgroups);
}

int64_t tw_warpgroup_local_bytes(const tw_multiplier *m, const int *knobs) {
    const int64_t lines = knobs[TW_KNOB_BLOCK_ROWS] + knobs[TW_KNOB_BLOCK_COLUMNS];
    return lines * knobs[TW_KNOB_STEP] * tw_type_size(m->type) * knobs[TW_KNOB_STAGES] + TW_SIGNAL_BYTES +
           tw_result_bytes(knobs[TW_KNOB_BLOCK_ROWS] / knobs[TW_KNOB_SUBGROUP_ROWS], knobs[TW_KNOB_BLOCK_COLUMNS]);
}

static void check_knobs(const tw_nest *nest, const tw_multiplier *m, const int *knobs, const int *each) {
    const int *block = knobs + TW_KNOB_BLOCK_ROWS;
    const int step = knobs[TW_KNOB_STEP], least = m->instruction ? 16 : 1, sums = m->instruction ? 128 * TW_WARP : 128;
    for (int i = 0; i < 2; i++)
        tw_insist(nest, tw_is_power_of_two_in(block[i], least, 256) && tw_is_power_of_two_in(each[i], least, block[i]),
                  "a block of powers of two up to 256, that holds whole thread tiles, or subgroup tiles of 16 or more");
    tw_insist(nest, each[0] * each[1] <= sums, "at most 128 sums in a thread");
    tw_insist(nest, tw_is_power_of_two_in(step, tw_slice_depth(m), 256 / tw_type_size(m->type)),
              "a step that is a power of two, from 16 bytes (32 with a matrix instruction) to 256");
    tw_insist(nest, knobs[TW_KNOB_STAGES] <= TW_MOST_STAGES, "at most 8 stages");
    if (m->level != TW_MATRIX_WARPGROUP) return;
    const int warps = block[0] / each[0];
    tw_insist(nest, each[1] == block[1] && (warps == 4 || warps == 8),
              "4 or 8 subgroups, each as wide as the block, for wgmma");
}

static tw_layout lay_out_sums(tw_context *ctx, const contraction *c, const int *each) {
    const tw_multiplier *m = &c->g.multiplier;
    if (m->instruction) return tw_fragment_layout(m, c->sums.axes, each);
    /* A thread's elements are adjacent where one read of local memory, and one store, can take them together. */
    int adjacent[2];
    for (int i = 0; i < 2; i++) adjacent[i] = c->g.sides[i].copy.major == TW_OWN ? tw_slice_depth(m) : 1;
    const int vector = tw_result_vector(ctx, &c->g.product);
    adjacent[1] = (int)tw_min(adjacent[1], vector);
    return tw_thread_tile_layout(c->sums.axes, each, adjacent, adjacent[1] < tw_slice_depth(m) ? 16 : 8);
}

static void note_missed_paths(const tw_nest *nest, const contraction *c, const int *knobs) {
    tw_context *ctx = nest->ctx;
    const tw_matrix_level level = c->g.multiplier.level;
    const unsigned abilities = nest->target->abilities;
    tw_gpu_product faster;
    const int faster_knobs[TW_KNOB_COUNT] = {[TW_KNOB_MATRIX] = (int)level + 1};
    const char *reason = level < TW_MATRIX_WARPGROUP && abilities & (level ? TW_CAN_MMA_WARPGROUP : TW_CAN_MMA_SM75)
                             ? tw_prepare_gpu_product(nest, faster_knobs, false, &faster)
                             : NULL;
    if (reason) tw_note(nest, tw_format(ctx, "no %s instruction: %s", level ? "wgmma" : "matrix", reason));
    if (knobs[TW_KNOB_PREPACK] & TW_WINDOWED) tw_note(nest, "the operands are first copied with their channels last");
    for (int i = 0; i < 2; i++) {
        const tw_staged *s = &c->g.sides[i];
        const char *side = i ? "columns'" : "rows'";
        if (knobs[TW_KNOB_PREPACK] & TW_LEFT << i)
            tw_note(nest, tw_format(ctx, "the %s operand is first packed into aligned rows", side));
        reason = level == TW_MATRIX_WARPGROUP ? tw_why_not_tensor_copy(nest, s) : NULL;
        if (reason) tw_note(nest, tw_format(ctx, "no TMA for the %s operand: %s", side, reason));
        reason = abilities & TW_CAN_COPY_ASYNC ? tw_why_slow_copy(nest, &s->factor, &s->copy) : NULL;
        if (reason) tw_note(nest, tw_format(ctx, "no 16-byte cp.async for the %s operand: %s", side, reason));
    }
}

static void lower(const tw_nest *nest, const int *knobs) {
    tw_context *ctx = nest->ctx;
    contraction c = {.group = knobs[TW_KNOB_GROUP]};

    tw_insist(nest, !tw_prepare_gpu_product(nest, knobs, true, &c.g), "a matrix instruction that takes these factors");
    tw_multiplier *m = &c.g.multiplier;
    const int *part = knobs + (m->instruction ? TW_KNOB_SUBGROUP_ROWS : TW_KNOB_THREAD_ROWS);
    const int each[] = {part[0], part[1] ? part[1] : knobs[TW_KNOB_BLOCK_COLUMNS]};
    check_knobs(nest, m, knobs, each);
    tw_tile_plan *plan = &c.g.product.plan;
    tw_cut_axis(plan, TW_BATCH, 1, 0, 0);
    tw_cut_axis(plan, TW_STEPS, knobs[TW_KNOB_STEP], 0, 0);
    for (int i = 0; i < 2; i++) {
        tw_cut_axis(plan, TW_ROW + i, knobs[TW_KNOB_BLOCK_ROWS + i], m->instruction ? each[i] : 0,
                    m->instruction ? 0 : each[i]);
        c.sums.axes[i] = tw_tile_axis(ctx, knobs[TW_KNOB_BLOCK_ROWS + i]);
    }
    const tw_layout layout = lay_out_sums(ctx, &c, each);
    tw_kernel_builder b = tw_start_products(nest, m, tw_layout_count(&layout, TW_LEVEL_THREAD));
    c.b = &b;
    c.sums.tile = tw_register_tile(&b, m->sum_type, &layout);
    /* Eight warps with small tiles leave room for eight more, whose products hide their copies. */
    if (m->instruction && !m->has_supplier && b.kernel->threads == 8 * TW_WARP && c.sums.tile->size <= 64)
        b.kernel->resident = 2;
    const tw_ix *steps = tw_ix_ceil_div(ctx, c.g.product.depth->extent, tw_ix_const(ctx, knobs[TW_KNOB_STEP]));
    c.feed = (tw_feed){2, c.g.sides, knobs[TW_KNOB_STAGES], m->has_supplier, tw_whole(ctx, steps)};
    tw_allocate_feed(nest, &b, &c.feed, m->has_supplier);
    share_blocks(nest, &c, knobs);
    tw_run_roles(&b, 1, &c.feed, m->warpgroup, walk, &c);
    note_missed_paths(nest, &c, knobs);
    tw_add_launch(nest, &b, plan, false);
}

/* Tensor cores are so fast that padding a few rows to sixteen beats the reduce strategy's products. */
static bool pays(const tw_nest *nest) {
    enum { FEWEST = 9, FEWEST_ON_TENSOR_CORES = 3, MANY = 256 };
    const tw_product p = tw_analyse_product(nest);
    const int64_t fewer = tw_min(p.row->extent->hi, p.column->extent->hi),
                  more = tw_max(p.row->extent->hi, p.column->extent->hi);
    const int knobs[TW_KNOB_COUNT] = {[TW_KNOB_MATRIX] = TW_MATRIX_WARP};
    return fewer >= FEWEST || (tw_min(p.row->extent->lo, p.column->extent->lo) >= FEWEST_ON_TENSOR_CORES &&
                               more >= MANY && !tw_prepare_gpu_product(nest, knobs, false, &(tw_gpu_product){0}));
}

const tw_form tw_contract_gpu = {tw_why_not_product, pays, tw_choose_gpu_product, lower, tw_complete_gpu_product};
