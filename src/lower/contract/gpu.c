/* The contraction on a GPU. For each block a workgroup steps through the depth in a pipelined loop, which copies a tile
 * of each factor and adds their product to sums in registers. */
#include "lower/contract/gpu.h"

/* A part of a split has a producer only if the whole would, since its sizes were chosen for that. */
static const char *select_engine(const tw_nest *nest, const int *knobs, tw_gpu_product *g) {
    const bool is_usual = knobs[TW_KNOB_MATRIX] == TW_MATRIX_WARPGROUP && knobs[TW_KNOB_STAGES] != 1;
    if (knobs[TW_KNOB_COPY] ? knobs[TW_KNOB_COPY] != TW_BY_ENGINE : !is_usual) return NULL;
    if (nest->is_tiled) return "the op has tile sizes";
    tw_gpu_product whole;
    if (nest->whole && !tw_prepare_gpu_product(nest->whole, knobs, false, &whole) && whole.why_no_engine)
        return whole.why_no_engine;
    return tw_select_engine(nest->ctx, nest->target, g->side_count, g->sides);
}

const char *tw_prepare_gpu_product(const tw_nest *given, const int *knobs, bool adds_launches, tw_gpu_product *out) {
    tw_context *ctx = given->ctx;
    tw_nest nest = *given;
    if (!adds_launches) nest.lowered = TW_NEW(ctx, tw_lowered, 1);
    if (knobs[TW_KNOB_PREPACK] == TW_WINDOWED) nest = tw_pack_channels(&nest, adds_launches);
    const tw_product p = out->product = tw_analyse_product(&nest);
    tw_factor factors[] = {{p.left, p.batch, {p.row, p.depth}},
                           {p.right, p.batch, {p.column, p.depth}},
                           {p.twin, p.batch, {p.column, p.depth}}};
    out->side_count = p.twin ? 3 : 2;
    const char *reason = tw_select_instruction(ctx, nest.target, (tw_matrix_level)knobs[TW_KNOB_MATRIX],
                                               nest.options->allows_tf32, out->side_count, factors, &out->form);
    if (reason) return reason;
    for (int i = 0; i < out->side_count; i++) {
        const char *name = i == 2 ? "twin" : i ? "right" : "left";
        const int own = (int)tw_max(knobs[TW_KNOB_BLOCK_ROWS + (i > 0)], 1), step = (int)tw_max(knobs[TW_KNOB_STEP], 1);
        out->sides[i] = tw_select_copy(ctx, nest.target, &out->form, name, &factors[i], own, step);
        if (!(knobs[TW_KNOB_PREPACK] & TW_LEFT << (i > 0))) continue;
        const tw_factor packed = tw_pack_factor(&nest, factors[i], out->sides[i].copy.major, adds_launches);
        out->sides[i] = tw_select_copy(ctx, nest.target, &out->form, name, &packed, own, step);
    }
    out->why_no_engine = select_engine(&nest, knobs, out);
    return NULL;
}

/* The barriers take the room of one more swizzle's alignment. */
int64_t tw_producer_local_bytes(const tw_target *target, const tw_dot_form *form, const int *knobs, int rights) {
    const int *block = knobs + TW_KNOB_BLOCK_ROWS, *part = knobs + TW_KNOB_SUBGROUP_ROWS,
              columns = part[1] ? part[1] : block[1];
    return (int64_t)(block[0] + rights * block[1]) * knobs[TW_KNOB_STEP] * tw_type_size(form->type) *
               knobs[TW_KNOB_STAGES] +
           tw_swizzle_period(target) +
           (form->instruction ? tw_result_bytes(form, block[0] / part[0] * (block[1] / columns), columns) : 0);
}

static void plan_tiles(const tw_nest *nest, tw_gpu_product *g, const int *knobs) {
    enum { LONGEST_SIDE = 256, LONGEST_STEP_BYTES = 256, MOST_SUM_BYTES = 512 };
    const tw_dot_form *form = &g->form;
    tw_tile_plan *plan = &g->product.plan;
    const int *block = knobs + TW_KNOB_BLOCK_ROWS, *part = knobs + TW_KNOB_SUBGROUP_ROWS,
              least = form->instruction ? TW_STRIP_ROWS : 1;
    int each[2];
    for (int i = 0; i < 2; i++) {
        const int of_subgroup = part[i] || !form->instruction ? part[i] : block[i];
        each[i] = tw_part_of_block(tw_cut_axis(plan, TW_ROW + i, block[i], of_subgroup, knobs[TW_KNOB_THREAD_ROWS + i]),
                                   form);
        tw_insist(nest,
                  tw_is_power_of_two_in(block[i], least, LONGEST_SIDE) &&
                      tw_is_power_of_two_in(each[i], least, block[i]),
                  "a block of powers of two up to 256, that holds whole thread tiles, or subgroup tiles of 16 or more");
    }
    tw_cut_axis(plan, TW_BATCH, 1, 0, 0);
    tw_cut_axis(plan, TW_STEPS, knobs[TW_KNOB_STEP], 0, 0);
    tw_insist(nest,
              each[0] * each[1] * (g->side_count - 1) * (form->instruction ? tw_type_size(g->product.type) : 4) <=
                  MOST_SUM_BYTES * (form->instruction ? nest->target->subgroup_size : 1),
              "at most 128 sums in a thread, or 64 of f64 with a matrix instruction");
    tw_insist(
        nest,
        tw_is_power_of_two_in(knobs[TW_KNOB_STEP], tw_slice_depth(form), LONGEST_STEP_BYTES / tw_type_size(form->type)),
        "a step that is a power of two, from 16 bytes (8 words with a matrix instruction) to 256");
    tw_insist(nest, knobs[TW_KNOB_STAGES] <= TW_MOST_STAGES, "at most 8 stages");
    if (!tw_is_async(form)) return;
    tw_insist(nest, each[1] == block[1], "subgroups that are as wide as the block, at this matrix level");
    tw_insist_on_teams(nest, form, block[0] / each[0]);
}

/* A thread's elements are adjacent where one read of local memory, and one store, can take them together. */
static tw_sum_shape shape_sums(tw_context *ctx, const tw_gpu_product *g) {
    tw_sum_shape shape;
    const int slice = tw_slice_depth(&g->form);
    for (int i = 0; i < 2; i++) {
        shape.each[i] = tw_part_of_block(&g->product.plan.axes[TW_ROW + i], &g->form);
        shape.adjacent[i] = g->sides[i].copy.major == TW_OWN ? slice : 1;
    }
    const int vector = tw_result_vector(ctx, &g->product);
    shape.adjacent[1] = (int)tw_min(shape.adjacent[1], vector);
    shape.across = shape.adjacent[1] < slice ? 16 : 8;
    return shape;
}

/* Eight subgroups with small tiles leave room for eight more, whose products hide their copies. With a producer, two
 * workgroups of one team each take turns at the matrix units. */
static bool comes_in_pairs(const tw_kernel_builder *b, const tw_gpu_product *g, const tw_sums *sums, const int *knobs) {
    enum { SUBGROUPS = 8, FEW_SUM_BYTES = 256 };
    const tw_target *target = b->kernel->target;
    if (!tw_has_producer(g->sides))
        return g->form.instruction && b->kernel->threads == SUBGROUPS * target->subgroup_size &&
               sums->tile->size * (g->side_count - 1) * tw_type_size(sums->tile->type) <= FEW_SUM_BYTES;
    return tw_is_async(&g->form) && b->kernel->threads == tw_team_size(g->form.instruction->family) &&
           tw_producer_local_bytes(target, &g->form, knobs, g->side_count - 1) <= tw_half_local_bytes(target);
}

/* So many `rows` of blocks are walked column by column, so that workgroups which run together share factors in cache.
 */
static void locate_block(tw_context *ctx, const tw_ix *const counts[3], int rows, const tw_ix *number,
                         const tw_ix *at[3]) {
    const tw_ix *group = tw_ix_const(ctx, rows);
    const tw_ix **plain = tw_ix_delinearise(ctx, number, 3, counts);
    for (int i = 0; i < 3; i++) at[i] = plain[i];
    if (rows <= 1 || counts[1]->hi <= 1 || counts[2]->hi <= 1) return;
    const tw_ix *first = tw_ix_mul(ctx, tw_ix_div(ctx, plain[1], group), group);
    const tw_ix *in_group = tw_ix_add(ctx, tw_ix_mul(ctx, tw_ix_mod(ctx, plain[1], group), counts[2]), plain[2]);
    const tw_ix *height =
        tw_ix_divisor(counts[1]) % rows ? tw_ix_min(ctx, group, tw_ix_sub(ctx, counts[1], first)) : group;
    at[1] = tw_ix_add(ctx, first, tw_ix_mod(ctx, in_group, height));
    at[2] = tw_ix_div(ctx, in_group, height);
}

static void note_missed_paths(const tw_nest *nest, const tw_gpu_product *g, const int *knobs) {
    tw_context *ctx = nest->ctx;
    const tw_target *target = nest->target;
    const tw_matrix_family *faster = tw_faster_family(nest, knobs);
    const int faster_knobs[TW_KNOB_COUNT] = {[TW_KNOB_MATRIX] = knobs[TW_KNOB_MATRIX] + 1};
    const char *reason = faster ? tw_prepare_gpu_product(nest, faster_knobs, false, &(tw_gpu_product){0}) : NULL;
    if (reason) tw_note(nest, tw_format(ctx, "no %s instruction: %s", faster->name, reason));
    if (knobs[TW_KNOB_PREPACK] == TW_WINDOWED) tw_note(nest, "the operands are first copied with their channels last");
    if (g->why_no_engine) tw_note(nest, tw_format(ctx, "no %s: %s", target->copy_engine->name, g->why_no_engine));
    for (int i = 0; i < g->side_count; i++) {
        const tw_staged *s = &g->sides[i];
        if (knobs[TW_KNOB_PREPACK] & TW_LEFT << (i > 0))
            tw_note(nest, tw_format(ctx, "the %s operand is first packed into aligned rows", s->name));
        reason = target->async_copy && !tw_has_producer(s) ? tw_why_slow_copy(ctx, s) : NULL;
        if (reason)
            tw_note(nest,
                    tw_format(ctx, "no 16-byte %s for the %s operand: %s", target->async_copy->name, s->name, reason));
    }
}

static void lower(const tw_nest *nest, const int *knobs) {
    tw_context *ctx = nest->ctx;
    tw_gpu_product g;
    tw_insist(nest, !tw_prepare_gpu_product(nest, knobs, true, &g), "a matrix instruction that takes these factors");
    if (knobs[TW_KNOB_COPY] && g.why_no_engine)
        tw_insist(nest, false, tw_format(ctx, "a copy engine, but %s", g.why_no_engine));
    plan_tiles(nest, &g, knobs);
    const tw_axis *axes = g.product.plan.axes;
    const tw_ix *counts[TW_STEPS + 1], *at[TW_STEPS];
    for (int i = 0; i <= TW_STEPS; i++)
        counts[i] = tw_tile_count(ctx, &axes[i], TW_TIER_WORKGROUP, tw_whole(ctx, axes[i].var->extent));

    tw_kernel_builder b;
    tw_sums sums[2] = {tw_start_dots(nest, &b, &g.form, knobs + TW_KNOB_BLOCK_ROWS, shape_sums(ctx, &g))};
    sums[1] = sums[0];
    if (g.product.twin) sums[1].tile = tw_named(tw_register_tile(&b, sums->tile->type, &sums->tile->layout), "sums");
    if (comes_in_pairs(&b, &g, sums, knobs)) b.kernel->resident = 2;
    /* With a producer, workgroups stay for many blocks, so that it fills the rings while the last block is stored. */
    const int64_t workgroups =
        nest->is_tiled ? 1 : tw_has_producer(g.sides) * tw_max(b.kernel->resident, 1) * nest->target->units;
    const tw_ix *block = tw_begin_block_walk(&b, tw_ix_product(ctx, TW_STEPS, counts), 1,
                                             workgroups ? tw_ix_const(ctx, workgroups) : NULL);
    locate_block(ctx, counts, knobs[TW_KNOB_GROUP], block, at);
    for (int i = 0; i < TW_STEPS; i++) at[i] = tw_begin_let(&b, at[i], counts[i]);

    for (int i = 1; i < g.side_count; i++) tw_set(&b, sums[i - 1].tile, tw_scalar_zero(ctx, sums->tile->type));
    const tw_ix *step = tw_begin_pipeline(&b, counts[TW_STEPS], knobs[TW_KNOB_STAGES]);
    for (int i = 0; i < g.side_count; i++) tw_add_copy(&b, &g.sides[i], at[TW_BATCH], at[TW_ROW + (i > 0)], step);
    for (int i = 1; i < g.side_count; i++)
        tw_add_dot(&b, (tw_dot){&sums[i - 1], {&g.sides[0], &g.sides[i]}, 0, knobs[TW_KNOB_STEP]});
    tw_end(&b);
    for (int i = 0; i < TW_STEPS; i++) at[i] = tw_ix_times(ctx, at[i], axes[i].sizes[TW_TIER_WORKGROUP]);
    tw_store_results(&b, &g.product, sums, at, tw_has_producer(g.sides));

    note_missed_paths(nest, &g, knobs);
    tw_add_launch(nest, &b, &g.product.plan, false);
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
