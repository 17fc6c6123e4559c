/* The space of schedules that the tuner searches, and the model that orders it. The default schedule already reflects
 * the dispatch's sizes and the device's limits, so both are stated in terms of it. */
#include "lower/lower.h"

#include <math.h>

static void add(tw_context *ctx, tw_choices *choices, int64_t value) {
    TW_EACH (known, *choices)
        if (*known == value) return;
    TW_PUSH(ctx, *choices, (int)value);
    for (int *at = choices->items + choices->count - 1; at > choices->items && at[-1] > at[0]; at--) {
        at[0] = at[-1];
        at[-1] = (int)value;
    }
}

static void add_range(tw_context *ctx, tw_choices *choices, int first, int last, int unit) {
    for (int i = first; i <= last; i++) add(ctx, choices, (int64_t)i * unit);
}

/* Multiples of `unit` from an eighth of `usual` to eight times it; halfway values too where sizes need not be powers of
 * two. */
static void add_scaled(tw_context *ctx, tw_choices *choices, int usual, int unit, bool is_fine) {
    for (int half_steps = is_fine ? -6 : -4; half_steps <= (is_fine ? 6 : 4); half_steps += is_fine ? 1 : 2) {
        const double scale = exp2(floor(half_steps / 2.0)) * (half_steps % 2 ? 1.5 : 1);
        add(ctx, choices, tw_min(tw_round_up(tw_max((int64_t)(usual * scale), 1), unit), 1 << 20));
    }
}

static void add_cpu_thread_tile(tw_context *ctx, tw_choices *choices, const tw_schedule *usual, tw_knob knob) {
    const int lanes = usual->knobs[TW_KNOB_VECTOR], value = usual->knobs[knob];
    const bool holds_lanes = usual->strategy == TW_STRATEGY_ATTENTION ? knob == TW_KNOB_THREAD_ROWS
                             : usual->strategy == TW_STRATEGY_REDUCE  ? value % lanes == 0
                                                                      : knob == TW_KNOB_THREAD_COLUMNS;
    const bool multiplies = usual->strategy >= TW_STRATEGY_CONTRACT;
    if (holds_lanes)
        add_range(ctx, choices, 1, multiplies ? 6 : 4, lanes);
    else
        add_range(ctx, choices, multiplies ? 3 : 1, multiplies ? 14 : 4, 1);
    if (!multiplies) add_scaled(ctx, choices, value, holds_lanes ? lanes : 1, false);
}

tw_choices tw_knob_choices(tw_context *ctx, const tw_lower_options *options, const tw_schedule *usual, tw_knob knob) {
    const bool is_cpu = tw_target_is_cpu(options->target), contracts = usual->strategy == TW_STRATEGY_CONTRACT;
    const int value = usual->knobs[knob];
    tw_choices choices = {0};
    add(ctx, &choices, value);
    switch (knob) {
    case TW_KNOB_SPLIT:
        if (!contracts && usual->strategy != TW_STRATEGY_REDUCE) break;
        add(ctx, &choices, 0);
        add_scaled(ctx, &choices, (int)tw_max(value, 4), 2, false);
        break;
    case TW_KNOB_STAGED:
        add_range(ctx, &choices, 0, contracts && (is_cpu || usual->knobs[TW_KNOB_MATRIX]) ? 3 : value > 0, 1);
        break;
    case TW_KNOB_STREAM:
        add_range(ctx, &choices, 0,
                  options->target->abilities & TW_CAN_STREAM && usual->strategy != TW_STRATEGY_ATTENTION, 1);
        break;
    case TW_KNOB_MATRIX: add_range(ctx, &choices, value > 0, value, 1); break;
    case TW_KNOB_STAGES:
        add_range(ctx, &choices, value ? (int)tw_max(value - 3, 1) : 0, value ? value + 2 : 0, 1);
        break;
    case TW_KNOB_SUBGROUP_ROWS:
    case TW_KNOB_SUBGROUP_COLUMNS:
        for (int size = 16; value && size <= 128; size *= 2) add(ctx, &choices, size);
        break;
    case TW_KNOB_VECTOR:
        if (value >= (is_cpu ? 8 : 2)) add(ctx, &choices, value / 2);
        break;
    default:
        if (value && is_cpu && (knob == TW_KNOB_THREAD_ROWS || knob == TW_KNOB_THREAD_COLUMNS))
            add_cpu_thread_tile(ctx, &choices, usual, knob);
        else if (value)
            add_scaled(ctx, &choices, value, 1, is_cpu);
    }
    return choices;
}

/* Loads for each product in a tile of the given pair of knobs. */
static double traffic(const int *pair) { return 1.0 / (double)tw_max(pair[0], 1) + 1.0 / (double)tw_max(pair[1], 1); }

static double product_cost(const tw_target *target, const tw_schedule *schedule) {
    const int *knobs = schedule->knobs;
    const int lanes = tw_target_is_cpu(target) ? (int)tw_max(knobs[TW_KNOB_VECTOR], 1) : 1;
    const int lanes_in_rows = schedule->strategy == TW_STRATEGY_ATTENTION;
    if (knobs[TW_KNOB_MATRIX]) /* a warpgroup's instruction reads local memory itself, and runs about half as fast again
                                */
        return (1 + 32 * traffic(knobs + TW_KNOB_BLOCK_ROWS) + 8.0 / (double)tw_max(knobs[TW_KNOB_STEP], 1)) *
               (knobs[TW_KNOB_MATRIX] > 1 ? 1 : 1.5 + 8 * traffic(knobs + TW_KNOB_SUBGROUP_ROWS)) / 16;
    const int tile[] = {knobs[TW_KNOB_THREAD_ROWS] / (lanes_in_rows ? lanes : 1),
                        knobs[TW_KNOB_THREAD_COLUMNS] / (lanes_in_rows ? 1 : lanes)};
    const bool spills = tile[0] * tile[1] + tw_min(tile[0], tile[1]) + 1 > target->registers;
    return (1 + traffic(tile) / 2 + 8 * traffic(knobs + TW_KNOB_BLOCK_ROWS) * !lanes_in_rows +
            8.0 / (double)tw_max(knobs[TW_KNOB_STEP], 1)) *
           (spills ? 2 : 1) / lanes;
}

double tw_schedule_cost(const tw_lower_options *options, const tw_schedule *usual, const tw_schedule *schedule) {
    const double per_doubling = 0.03; /* what moving away from the default is expected to lose */
    double cost = schedule->strategy >= TW_STRATEGY_CONTRACT
                      ? product_cost(options->target, schedule) / product_cost(options->target, usual)
                      : 1;
    for (int knob = 0; knob < TW_KNOB_COUNT; knob++)
        cost *= 1 + per_doubling * fabs(log2((schedule->knobs[knob] + 1.0) / (usual->knobs[knob] + 1.0)));
    return cost;
}
