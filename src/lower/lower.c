/* Choosing a strategy and running it. */
#include "lower/strategy.h"

static const tw_form *form_of(const tw_nest *nest, tw_strategy strategy) {
    static const tw_form *const forms[TW_STRATEGY_COUNT][2] = {
        [TW_STRATEGY_MAP] = {&tw_map_gpu, &tw_map_cpu},
        [TW_STRATEGY_REDUCE] = {&tw_reduce_gpu, &tw_reduce_cpu},
        [TW_STRATEGY_CONTRACT] = {&tw_contract_gpu, &tw_contract_cpu},
        [TW_STRATEGY_ATTENTION] = {&tw_attention_gpu, &tw_attention_cpu},
    };
    return forms[strategy][tw_target_is_cpu(nest->target)];
}

/* The most particular strategy that pays. The map strategy runs anything. */
static tw_schedule choose(const tw_nest *nest) {
    tw_schedule schedule = {TW_STRATEGY_COUNT - 1};
    for (; schedule.strategy != TW_STRATEGY_MAP; schedule.strategy--) {
        const tw_form *form = form_of(nest, schedule.strategy);
        if (!form->why_not(nest) && (!form->pays || form->pays(nest))) break;
    }
    form_of(nest, schedule.strategy)->choose(nest, schedule.knobs);
    if (schedule.knobs[TW_KNOB_SPLIT] <= 1 || !tw_can_split(nest)) schedule.knobs[TW_KNOB_SPLIT] = 0;
    return schedule;
}

static tw_nest nest_for(tw_context *ctx, const tw_dispatch *dispatch, const tw_lower_options *options,
                        const tw_tiling *tiling) {
    const tw_tile_plan plan = tw_plan_tiles(ctx, dispatch, tiling);
    tw_nest nest = tw_make_nest(ctx, &plan, options, TW_NEW(ctx, tw_lowered, 1));
    nest.is_tiled = tiling && tiling->size_count;
    return nest;
}

tw_schedule tw_default_schedule(tw_context *ctx, const tw_dispatch *dispatch, const tw_lower_options *options,
                                const tw_tiling *tiling) {
    const tw_nest nest = nest_for(ctx, dispatch, options, tiling);
    tw_schedule schedule = choose(&nest);
    if (tiling) schedule.tiling = *tiling;
    return schedule;
}

void tw_fill_sizes(int *knobs, const int *defaults) {
    static const tw_knob sizes[] = {
        TW_KNOB_BLOCK_ROWS,  TW_KNOB_BLOCK_COLUMNS,  TW_KNOB_SUBGROUP_ROWS, TW_KNOB_SUBGROUP_COLUMNS,
        TW_KNOB_THREAD_ROWS, TW_KNOB_THREAD_COLUMNS, TW_KNOB_STEP,          TW_KNOB_VECTOR,
        TW_KNOB_STAGES};
    for (int i = 0; i < TW_COUNT(sizes); i++)
        if (knobs[sizes[i]] <= 0) knobs[sizes[i]] = defaults[sizes[i]];
}

static void complete(const tw_nest *nest, const tw_form *form, int *knobs) {
    if (form->complete) {
        form->complete(nest, knobs);
        return;
    }
    int defaults[TW_KNOB_COUNT] = {0};
    form->choose(nest, defaults);
    tw_fill_sizes(knobs, defaults);
}

static void lower_split(const tw_nest *nest, const tw_form *form, const int *knobs) {
    tw_insist(nest, tw_can_split(nest),
              "a reduction that can be split: one that waits for no other, without tile sizes");
    tw_nest merge;
    const tw_nest part = tw_split_nest(nest, knobs[TW_KNOB_SPLIT], &merge);
    const char *reason = form->why_not(&part);
    if (reason)
        tw_raise(nest->ctx, TW_INVALID, nest->loc, "the schedule cannot run a part of this reduction: %s", reason);
    form->lower(&part, knobs);
    const tw_schedule schedule = choose(&merge);
    form_of(&merge, schedule.strategy)->lower(&merge, schedule.knobs);
}

/* Tells why a contraction, or a fold of any kind, runs under a more general strategy than its own. */
static void note_missed_strategy(const tw_nest *nest, tw_strategy used) {
    tw_strategy own = TW_STRATEGY_MAP;
    TW_EACH (output, nest->outputs)
        if (tw_scalar_contains(output->element.value, TW_SCALAR_FOLD)) own = TW_STRATEGY_REDUCE;
    const tw_stage_list stages = tw_nest_stages(nest);
    TW_EACH (stage, stages)
        if (tw_is_contraction(stage)) own = TW_STRATEGY_CONTRACT;
    const char *reason = own > used ? form_of(nest, own)->why_not(nest) : NULL;
    if (reason) tw_note(nest, tw_format(nest->ctx, "no %s strategy: %s", tw_strategy_name(own), reason));
}

static const tw_form *form_that_runs(const tw_nest *nest, tw_strategy strategy) {
    const tw_form *form = form_of(nest, strategy);
    const char *reason = form->why_not(nest);
    if (reason)
        tw_raise(nest->ctx, TW_INVALID, nest->loc, "the schedule's %s strategy cannot run this op: %s",
                 tw_strategy_name(strategy), reason);
    return form;
}

tw_schedule tw_complete_schedule(tw_context *ctx, const tw_dispatch *dispatch, const tw_lower_options *options,
                                 const tw_schedule *schedule) {
    const tw_nest nest = nest_for(ctx, dispatch, options, &schedule->tiling);
    tw_schedule whole = *schedule;
    complete(&nest, form_that_runs(&nest, schedule->strategy), whole.knobs);
    return whole;
}

tw_lowered tw_lower(tw_context *ctx, const tw_dispatch *dispatch, const tw_lower_options *options,
                    const tw_schedule *schedule) {
    const tw_nest nest = nest_for(ctx, dispatch, options, &schedule->tiling);
    const tw_form *form = form_that_runs(&nest, schedule->strategy);
    note_missed_strategy(&nest, schedule->strategy);
    tw_schedule whole = *schedule;
    complete(&nest, form, whole.knobs);
    if (whole.knobs[TW_KNOB_SPLIT] > 1)
        lower_split(&nest, form, whole.knobs);
    else
        form->lower(&nest, whole.knobs);
    TW_EACH (launch, nest.lowered->launches)
        ((tw_kernel *)launch->kernel)->label = tw_label_launch(ctx, dispatch, schedule->strategy, launch);
    return *nest.lowered;
}

tw_kernel_builder tw_start_launch(const tw_nest *nest, int threads, int lanes) {
    tw_kernel_builder b = tw_start_kernel(nest->ctx, nest->target, nest->loc, threads, lanes);
    TW_EACH (number, nest->grid) TW_PUSH(nest->ctx, b.grid, *number);
    b.walks_blocks = nest->is_tiled;
    return b;
}

void tw_add_launch(const tw_nest *nest, tw_kernel_builder *b, bool is_constant) {
    TW_PUSH(nest->ctx, nest->lowered->launches, ((tw_launch_plan){tw_finish_kernel(b), is_constant}));
}

const tw_tensor *tw_scratch_tensor(const tw_nest *nest, tw_type type, int rank, const tw_ix *const *shape) {
    tw_tensor *tensor = TW_NEW(nest->ctx, tw_tensor, 1);
    *tensor = (tw_tensor){-1 - nest->lowered->scratch.count, TW_TENSOR_PASSED, type, rank,
                          TW_COPY(nest->ctx, shape, rank),   nest->loc};
    TW_PUSH(nest->ctx, nest->lowered->scratch, tensor);
    return tensor;
}

const tw_buffer *tw_scratch_buffer(const tw_nest *nest, tw_type type, const tw_ix *size) {
    return tw_global_buffer(nest->ctx, tw_scratch_tensor(nest, type, 1, &size));
}

void tw_note(const tw_nest *nest, const char *note) { TW_PUSH(nest->ctx, nest->lowered->notes, note); }

void tw_insist(const tw_nest *nest, bool holds, const char *need) {
    if (!holds) tw_raise(nest->ctx, TW_INVALID, nest->loc, "the schedule needs %s", need);
}

int tw_cpu_lanes(const tw_nest *nest, const int *knobs) {
    const int lanes = knobs[TW_KNOB_VECTOR];
    tw_insist(nest, (lanes == 1 || lanes == 4 || lanes == 8 || lanes == 16) && lanes <= nest->target->vector_lanes,
              "a vector of 1, 4, 8 or 16 lanes, and no wider than the device's");
    return lanes;
}

int tw_lanes_for(const tw_target *target, const tw_ix *extent) {
    int lanes = target->vector_lanes;
    while (lanes > 4 && extent->hi <= lanes / 2) lanes /= 2;
    /* A vector that is partly idle anyway had better be the kind that has masks of its own. */
    if (target->abilities & TW_CAN_MASK_LANES && target->vector_lanes == 16 && !tw_ix_equals(extent, lanes)) lanes = 16;
    return extent->hi <= 1 ? 1 : lanes;
}

/* Results too large to stay in the caches until they are read had better not pass through them. */
bool tw_is_worth_streaming(const tw_target *target, double bytes) {
    const int64_t *caches = target->cache_bytes;
    return target->abilities & TW_CAN_STREAM && bytes > (double)tw_min(tw_max(caches[2], caches[1]) / 2, 16 << 20);
}

bool tw_wants_streaming(const tw_nest *nest) {
    return tw_is_worth_streaming(nest->target, (double)tw_volume_estimate(nest->loops) *
                                                   tw_type_size(nest->outputs.items[0].buffer->type));
}

int64_t tw_cache_room(const tw_target *target) {
    return tw_min(tw_max(target->cache_bytes[1], 1 << 18), target->local_bytes);
}
