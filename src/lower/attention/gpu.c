/* Attention on a GPU. A workgroup keeps a block of queries in local memory and walks the keys and values through a
 * ring. Scores, weights and sums stay in registers, in the layouts of whatever multiplies them.
 *
 * `step` counts keys. With FMA units the thread tile is queries by keys; with a matrix instruction a subgroup has
 * `subgroup` queries and all keys. With `group`, workgroups stay and take that many blocks at a time, so that the next
 * block's copies overlap this one's end. */
#include "lower/attention/gpu.h"

#include "kernel/instruction.h"
#include "lower/attention/gpu_softmax.h"

#include <math.h>

typedef struct {
    tw_kernel_builder *b;
    tw_gpu_chain g;
    tw_feed feeds[3]; /* by operand; without a supplier the keys' has the values too */
    tw_sums scores, sums;
    tw_staged weights;
    tw_softmax softmax;
    tw_rota rota;
    const tw_ix *blocks; /* of queries, in each batch */
    const tw_ix *batch, *first_query;
} attention;

const char *tw_prepare_gpu_chain(const tw_nest *nest, const int *knobs, tw_gpu_chain *out) {
    const tw_chain c = out->chain = tw_analyse_chain(nest);
    const tw_multiplier *m = &out->multiplier;
    tw_factor factors[] = {{c.queries, c.batch, {c.query, c.depth}},
                           {c.keys, c.batch, {c.key, c.depth}},
                           {c.values, c.batch, {c.column, c.key}}};
    const char *reason = tw_find_multiplier(nest, (tw_matrix_level)knobs[TW_KNOB_MATRIX], 3, factors, &out->multiplier);
    if (reason) return reason;
    if (m->instruction && (tw_type_size(m->type) != 2 || m->type != c.weight_type))
        return "its weights are not of the same 16-bit type as its operands";
    out->multiplier.has_supplier = m->level == TW_MATRIX_WARPGROUP;
    const int keys = knobs[TW_KNOB_STEP],
              depth = tw_power_of_two_from(c.depth->extent->hi, tw_slice_depth(m), INT32_MAX);
    const int across = m->instruction ? 16 : keys / (int)tw_max(knobs[TW_KNOB_THREAD_COLUMNS], 1);
    out->stages[TW_QUERIES] = tw_stage_for(nest, m, &factors[0], knobs[TW_KNOB_BLOCK_ROWS], depth, TW_DEPTH);
    out->stages[TW_KEYS] = tw_stage_for(nest, m, &factors[1], keys, depth, TW_OWN);
    out->stages[TW_VALUES] =
        tw_stage_for(nest, m, &factors[2],
                     tw_power_of_two_from(c.column->extent->hi, (int)tw_max(across, 4), INT32_MAX), keys, TW_DEPTH);
    return NULL;
}

static const tw_ix *at_query(const attention *a) { return tw_ix_add(a->b->ctx, a->first_query, a->scores.axes[0]); }

static const tw_scalar *in_block(const attention *a, const tw_scalar *value) {
    return tw_at_both(a->b->ctx, value, a->g.chain.batch, a->batch, a->g.chain.query, at_query(a));
}

/* Past the last query nothing may be loaded, and any value will do. */
static const tw_scalar *for_queries(const attention *a, const tw_scalar *value) {
    tw_context *ctx = a->b->ctx;
    value = in_block(a, value);
    return tw_loads_in(ctx, value).count ? tw_zero_unless_below(ctx, value, at_query(a), a->g.chain.query) : value;
}

static const tw_ix *at_key(const attention *a, const tw_ix *step) {
    return tw_ix_add(a->b->ctx, tw_ix_mul(a->b->ctx, step, a->scores.axes[1]->extent), a->scores.axes[1]);
}

typedef struct {
    const tw_scalar *score, *is_hidden, *is_unmasked;
    tw_rewriter inside;
} masking;

static masking mask_at(const attention *a, const tw_ix *step) {
    tw_context *ctx = a->b->ctx;
    masking m = {tw_at(ctx, a->g.chain.score, a->g.chain.key, at_key(a, step)), .inside = {ctx}};
    m.is_hidden = tw_chain_masks(ctx, in_block(a, m.score),
                                 (tw_ix_list){(const tw_ix *[]){a->scores.axes[0], a->scores.axes[1]}, 2, 2},
                                 &m.is_unmasked, &m.inside);
    return m;
}

/* Leaves out the steps that a mask hides at either end. Returns whether that is all that it hides. */
static bool bound_steps(const attention *a, tw_span *steps) {
    tw_context *ctx = a->b->ctx;
    const tw_ix *count = tw_ix_ceil_div(ctx, a->g.chain.key->extent, a->scores.axes[1]->extent),
                *step = tw_ix_var(ctx, count), *zero = tw_ix_const(ctx, 0);
    const tw_scalar *is_hidden = mask_at(a, step).is_hidden;
    const tw_ix *slope = is_hidden->kind == TW_SCALAR_TEST ? tw_ix_stride(ctx, is_hidden->index[0], step) : NULL;
    *steps = tw_whole(ctx, count);
    if (!slope || !tw_ix_is_const(slope) || !slope->constant) return tw_is_false(is_hidden);
    const tw_ix *start = tw_ix_substitute(ctx, is_hidden->index[0], step, zero);
    const tw_ix *edge = slope->constant > 0 ? tw_ix_ceil_div(ctx, tw_ix_times(ctx, start, -1), slope)
                                            : tw_ix_plus(ctx, tw_ix_div(ctx, start, tw_ix_times(ctx, slope, -1)), 1);
    edge = tw_ix_min(ctx, tw_ix_max(ctx, edge, zero), count);
    *steps = slope->constant > 0 ? tw_whole(ctx, edge) : (tw_span){edge, tw_ix_sub(ctx, count, edge)};
    return true;
}

/* Tiles that no mask and no end of the keys touches take a path without tests. */
static void score_products(const attention *a, const tw_ix *step, masking *m) {
    tw_kernel_builder *b = a->b;
    tw_context *ctx = b->ctx;
    const tw_chain *c = &a->g.chain;
    const tw_scalar *product = tw_tile_value(ctx, a->scores.tile);
    tw_rewriter known = {ctx};
    tw_bind_scalar(&known, c->product, product);
    const tw_scalar *score = for_queries(a, m->score), *bare = tw_rewrite(&m->inside, score);
    const tw_ix *end = tw_ix_mul(ctx, tw_ix_plus(ctx, step, 1), a->scores.axes[1]->extent);
    const bool is_even = tw_ix_divisor(c->key->extent) % a->scores.axes[1]->extent->constant == 0;
    const tw_scalar *is_whole =
        is_even ? tw_scalar_bool(ctx, true) : tw_test_nonnegative(ctx, tw_ix_sub(ctx, c->key->extent, end));
    tw_stmt *branch = tw_begin_if(b, bare == score ? is_whole : tw_test_and(ctx, is_whole, m->is_unmasked));
    tw_set(b, a->scores.tile, tw_rewrite(&known, bare));
    tw_begin_else(b, branch);
    score = tw_rewrite(&known, score);
    tw_set(b, a->scores.tile,
           is_even ? score
                   : tw_scalar_if(ctx, tw_test_less(ctx, at_key(a, step), c->key->extent), score,
                                  tw_scalar_float(ctx, TW_F32, -INFINITY)));
    tw_end(b);
}

static void start_scores(const attention *a) {
    const tw_multiplier *m = &a->g.multiplier;
    const int depth = (int)tw_round_up(tw_max(a->g.chain.depth->extent->hi, 1), tw_slice_depth(m));
    tw_multiply(a->b, m,
                &(tw_multiplication){&a->scores, {&a->g.stages[TW_QUERIES], &a->g.stages[TW_KEYS]}, 0, depth, true});
}

static void weigh(const attention *a, const tw_ix *step) {
    masking mask = mask_at(a, step);
    score_products(a, step, &mask);
    tw_weigh_scores(a->b, &a->softmax);
}

static void start_sums(const attention *a) {
    tw_multiply(
        a->b, &a->g.multiplier,
        &(tw_multiplication){&a->sums, {&a->weights, &a->g.stages[TW_VALUES]}, 0, a->weights.extents[TW_DEPTH]});
}

static void take_keys(attention *a, bool are_all_seen) {
    tw_kernel_builder *b = a->b;
    const tw_multiplier *m = &a->g.multiplier;
    tw_feed *keys = &a->feeds[TW_KEYS], *values = &a->feeds[TW_VALUES];
    const tw_ix *step = tw_begin_feed(b, keys);
    if (m->has_supplier) tw_take_tiles(b, values, keys->number);
    if (!are_all_seen) tw_refill(b, keys);
    tw_begin_if(b, are_all_seen ? tw_scalar_bool(b->ctx, true) : tw_test_not(b->ctx, mask_at(a, step).is_hidden));
    start_scores(a);
    if (are_all_seen) tw_refill(b, keys);
    tw_await_products(b, m, 0, a->scores.tile, NULL);
    weigh(a, step);
    tw_rescale_sums(b, &a->softmax, a->sums.tile);
    tw_stage_sums(b, m, &a->scores, &a->weights);
    start_sums(a);
    tw_await_products(b, m, 0, a->sums.tile, NULL);
    tw_end(b);
    if (m->has_supplier) tw_release_tiles(b, values, keys->number);
    tw_end_feed(b, keys);
}

/* Each step's scores are weighed while the tensor cores add the values of the step before. */
static void take_keys_overlapped(const attention *a) {
    tw_kernel_builder *b = a->b;
    tw_context *ctx = b->ctx;
    const tw_multiplier *m = &a->g.multiplier;
    const tw_feed *keys = &a->feeds[TW_KEYS], *values = &a->feeds[TW_VALUES];
    const tw_ix *zero = tw_ix_const(ctx, 0), *last = tw_ix_plus(ctx, keys->steps.size, -1);
    tw_stmt *branch = tw_begin_if(b, tw_test_nonnegative(ctx, last));
    tw_take_tiles(b, keys, zero);
    start_scores(a);
    tw_await_products(b, m, 0, a->scores.tile, NULL);
    tw_release_tiles(b, keys, zero);
    weigh(a, keys->steps.offset);
    tw_stage_sums(b, m, &a->scores, &a->weights);

    const tw_ix *earlier = tw_begin_for(b, last, 1), *number = tw_ix_plus(ctx, earlier, 1);
    tw_take_tiles(b, keys, number);
    start_scores(a);
    tw_take_tiles(b, values, earlier);
    start_sums(a);
    tw_await_products(b, m, 1, a->scores.tile, NULL);
    tw_release_tiles(b, keys, number);
    weigh(a, tw_ix_add(ctx, keys->steps.offset, number));
    /* This wait is over at once, but its branch keeps ptxas from moving the next one ahead of the exponentials. */
    tw_take_tiles(b, values, earlier);
    tw_await_products(b, m, 0, a->sums.tile, a->scores.tile);
    tw_release_tiles(b, values, earlier);
    tw_rescale_sums(b, &a->softmax, a->sums.tile);
    tw_stage_sums(b, m, &a->scores, &a->weights);
    tw_end(b);

    tw_release_tiles(b, &a->feeds[TW_QUERIES], zero);
    tw_take_tiles(b, values, last);
    start_sums(a);
    tw_await_products(b, m, 0, a->sums.tile, NULL);
    tw_release_tiles(b, values, last);
    tw_begin_else(b, branch);
    tw_release_tiles(b, &a->feeds[TW_QUERIES], zero);
    tw_end(b);
}

static void store_results(const attention *a) {
    tw_kernel_builder *b = a->b;
    const tw_chain *c = &a->g.chain;
    tw_normalise_sums(b, &a->softmax, for_queries(a, c->sum_init), a->sums.tile);
    const tw_product result = {c->batch, c->query, c->column, .sum = c->sum, .outputs = c->outputs};
    tw_store_results(b, &a->g.multiplier, &result, &a->sums,
                     (const tw_ix *[]){a->batch, a->first_query, tw_ix_const(b->ctx, 0)});
}

static void consume_block(attention *a, bool are_all_seen) {
    enum { MOST_OVERLAPPED = 176 }; /* registers */
    tw_kernel_builder *b = a->b;
    tw_feed *queries = &a->feeds[TW_QUERIES];
    const bool has_supplier = a->g.multiplier.has_supplier;
    const tw_ix *zero = tw_ix_const(b->ctx, 0);
    if (has_supplier) {
        tw_take_tiles(b, queries, zero);
    } else {
        tw_begin_feed(b, queries);
        tw_end_feed(b, queries);
    }
    tw_reset_softmax(b, &a->softmax, for_queries(a, a->g.chain.max_init));
    tw_set(b, a->sums.tile, tw_scalar_zero(b->ctx, TW_F32));
    if (has_supplier && are_all_seen && a->sums.tile->size + a->scores.tile->size * 3 / 2 <= MOST_OVERLAPPED) {
        take_keys_overlapped(a);
    } else {
        take_keys(a, are_all_seen);
        if (has_supplier) tw_release_tiles(b, queries, zero);
    }
    store_results(a);
}

/* Under a causal mask the last queries take longest. They come first; or, where a workgroup takes blocks in pairs,
 * each long one comes with a short one. */
static void begin_block(attention *a, const tw_ix *number) {
    tw_context *ctx = a->b->ctx;
    const tw_ix *place = tw_ix_mod(ctx, number, a->blocks), *last = tw_ix_plus(ctx, a->blocks, -1),
                *block = tw_ix_sub(ctx, last, place);
    if (a->rota.run > 1) {
        const tw_ix *two = tw_ix_const(ctx, 2), *pair = tw_ix_div(ctx, place, two),
                    *gap = tw_ix_sub(ctx, last, tw_ix_mul(ctx, pair, two));
        block = tw_ix_sub(ctx, tw_ix_sub(ctx, last, pair), tw_ix_mul(ctx, tw_ix_mod(ctx, place, two), gap));
    }
    a->batch = tw_begin_let(a->b, tw_ix_div(ctx, number, a->blocks), a->g.chain.batch->extent);
    a->first_query = tw_ix_mul(ctx, tw_begin_let(a->b, block, a->blocks), a->scores.axes[0]->extent);
    for (int i = 0; i < TW_COUNT(a->g.stages); i++) {
        a->g.stages[i].batch = a->batch;
        a->g.stages[i].origin = i == TW_QUERIES ? a->first_query : tw_ix_const(ctx, 0);
    }
}

static void walk(void *data, bool supplies) {
    attention *a = data;
    tw_kernel_builder *b = a->b;
    tw_context *ctx = b->ctx;
    tw_feed *keys = &a->feeds[TW_KEYS], *values = &a->feeds[TW_VALUES];
    /* Blocks differ in their steps, so a register counts the ring's turns, up to where its phases repeat. */
    const tw_ix *period = tw_ix_const(ctx, 2 * (int64_t)keys->slots);
    const tw_buffer *turns = tw_word_tile(b, 1);
    tw_set(b, turns, tw_scalar_zero(ctx, TW_I32));
    begin_block(a, tw_begin_rota(b, &a->rota, &a->feeds[TW_QUERIES].turns_before));
    const bool are_all_seen = bound_steps(a, &keys->steps);
    values->steps = keys->steps;
    keys->turns_before = values->turns_before =
        tw_begin_let(b, tw_scalar_to_ix(ctx, tw_register_value(b, turns, 0)), period);
    if (supplies) {
        tw_supply(b, 1, &a->feeds[TW_QUERIES]);
        tw_supply(b, 2, keys);
    } else {
        consume_block(a, are_all_seen);
    }
    tw_set(b, turns,
           tw_scalar_index(ctx, TW_I32, tw_ix_mod(ctx, tw_ix_add(ctx, keys->turns_before, keys->steps.size), period)));
    for (int scope = 0; scope < 3; scope++) tw_end(b);
    tw_end_rota(b);
}

/* The scores and the sums give each thread the same queries. */
static tw_layout lay_out(const attention *a, const tw_sums *sums, const tw_staged *right, const int *knobs) {
    const tw_multiplier *m = &a->g.multiplier;
    const int columns = right->extents[TW_OWN];
    if (m->instruction) return tw_fragment_layout(m, sums->axes, (int[]){knobs[TW_KNOB_SUBGROUP_ROWS], columns});
    const int across = knobs[TW_KNOB_STEP] / knobs[TW_KNOB_THREAD_COLUMNS];
    return tw_thread_tile_layout(sums->axes, (int[]){knobs[TW_KNOB_THREAD_ROWS], columns / across},
                                 (int[]){1, right->copy.major == TW_OWN ? tw_slice_depth(m) : 1}, across);
}

static void check_knobs(const tw_nest *nest, const int *knobs) {
    const tw_matrix_level level = (tw_matrix_level)knobs[TW_KNOB_MATRIX];
    const int queries = knobs[TW_KNOB_BLOCK_ROWS], keys = knobs[TW_KNOB_STEP],
              each = knobs[level ? TW_KNOB_SUBGROUP_ROWS : TW_KNOB_THREAD_ROWS];
    tw_insist(nest,
              tw_is_power_of_two_in(queries, 1, 256) && tw_is_power_of_two_in(keys, level ? 16 : 4, 256) &&
                  knobs[TW_KNOB_STAGES] <= TW_MOST_STAGES,
              "a block and a step that are powers of two up to 256, the step from 4 (16 with a matrix instruction), "
              "and at most 8 stages");
    tw_insist(nest,
              tw_is_power_of_two_in(each, level ? 16 : 1, (int)tw_min(queries, level ? 32 : 16)) &&
                  (level || tw_is_power_of_two_in(knobs[TW_KNOB_THREAD_COLUMNS], 1, (int)tw_min(keys, 16))),
              "a thread tile of powers of two up to 16, or subgroups of 16 or 32 queries, within the block");
    tw_insist(nest, level != TW_MATRIX_WARPGROUP || (!nest->is_tiled && (queries == 4 * each || queries == 8 * each)),
              "4 or 8 subgroups and no tile sizes, for wgmma");
    tw_insist(nest, knobs[TW_KNOB_PERSISTENT] <= (level == TW_MATRIX_WARPGROUP ? 2 : 0),
              "wgmma for a group, which is 1 or 2");
}

static void lower(const tw_nest *nest, const int *knobs) {
    enum { MOST_SUMS = 192 };
    tw_context *ctx = nest->ctx;
    attention a = {0};
    check_knobs(nest, knobs);
    tw_insist(nest, !tw_prepare_gpu_chain(nest, knobs, &a.g), "a matrix instruction that takes these factors");
    tw_staged *stages = a.g.stages;
    tw_tile_plan *plan = &a.g.chain.plan;
    tw_cut_axis(plan, TW_BATCH, 1, 0, 0);
    tw_cut_axis(plan, TW_ROW, knobs[TW_KNOB_BLOCK_ROWS], knobs[TW_KNOB_SUBGROUP_ROWS], knobs[TW_KNOB_THREAD_ROWS]);
    tw_cut_axis(plan, TW_STEPS, knobs[TW_KNOB_STEP], 0, knobs[TW_KNOB_THREAD_COLUMNS]);
    const tw_ix *query = tw_tile_axis(ctx, knobs[TW_KNOB_BLOCK_ROWS]);
    a.scores = (tw_sums){{query, tw_tile_axis(ctx, knobs[TW_KNOB_STEP])}};
    a.sums = (tw_sums){{query, tw_tile_axis(ctx, stages[TW_VALUES].extents[TW_OWN])}};
    const tw_layout of_scores = lay_out(&a, &a.scores, &stages[TW_KEYS], knobs),
                    of_sums = lay_out(&a, &a.sums, &stages[TW_VALUES], knobs);
    tw_kernel_builder b = tw_start_products(nest, &a.g.multiplier, tw_layout_count(&of_scores, TW_LEVEL_THREAD));
    a.b = &b;
    a.scores.tile = tw_register_tile(&b, TW_F32, &of_scores);
    a.sums.tile = tw_register_tile(&b, TW_F32, &of_sums);
    tw_insist(nest, a.scores.tile->size + a.sums.tile->size <= MOST_SUMS, "at most 192 scores and sums in a thread");
    const tw_multiplier *m = &a.g.multiplier;
    a.softmax = tw_start_softmax(&b, &a.g.chain, &a.scores, m->instruction);

    const int run = knobs[TW_KNOB_PERSISTENT];
    a.blocks = tw_ix_ceil_div(ctx, a.g.chain.query->extent, query->extent);
    a.rota = tw_plan_rota(&b, tw_ix_mul(ctx, a.g.chain.batch->extent, a.blocks), (int)tw_max(run, 1),
                          run || nest->is_tiled ? tw_ix_const(ctx, run ? nest->target->units : 1) : NULL);
    const int feeds = m->has_supplier ? 3 : 2;
    a.feeds[TW_QUERIES] = (tw_feed){1, &stages[TW_QUERIES], 1, .steps = tw_whole(ctx, tw_ix_const(ctx, 1))};
    for (int i = TW_KEYS; i < feeds; i++)
        a.feeds[i] = (tw_feed){m->has_supplier ? 1 : 2, &stages[i], knobs[TW_KNOB_STAGES]};
    for (int i = 0; i < feeds; i++) tw_allocate_feed(nest, &b, &a.feeds[i], m->has_supplier);
    a.weights = tw_stage_for_sums(&b, m, &a.scores);
    tw_run_roles(&b, feeds, a.feeds, m->warpgroup, walk, &a);
    tw_note_gpu_chain(nest, knobs);
    tw_add_launch(nest, &b, plan, false);
}

const tw_form tw_attention_gpu = {tw_why_not_chain, tw_gpu_chain_fits, tw_choose_gpu_chain, lower,
                                  tw_complete_gpu_chain};
