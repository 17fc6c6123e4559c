/* The tuner's judgement, on made-up times: where it searches, what counts as faster, and what counts as the same. */
#include "support/harness.h"

#include "tune/compare.h"
#include "tune/tuner.h"

#include <math.h>
#include <string.h>

static const tw_knob knobs[] = {TW_KNOB_BLOCK_ROWS, TW_KNOB_BLOCK_COLUMNS, TW_KNOB_STEP,
                                TW_KNOB_SPLIT,      TW_KNOB_STAGES,        TW_KNOB_GROUP};

static double bowl(const int *values, const int *lowest) {
    double time = 1;
    for (int i = 0; i < TW_COUNT(knobs); i++) time *= 1 + 0.04 * pow(log2(values[knobs[i]] / (double)lowest[i]), 2);
    return time;
}

/* The least is 1. Two of the knobs matter together. */
static double true_time(const tw_schedule *schedule) {
    const double area = schedule->knobs[TW_KNOB_BLOCK_ROWS] * schedule->knobs[TW_KNOB_BLOCK_COLUMNS];
    return bowl(schedule->knobs, (int[]){24, 8, 32, 3, 6, 12}) * (area > 24 * 8 ? 1.2 : 1);
}

static double rough_cost(const tw_schedule_space *space, const int *values) {
    (void)space;
    return bowl(values, (int[]){8, 16, 16, 8, 8, 4});
}

static bool fits(const tw_schedule_space *space, int *values) {
    (void)space;
    return values[TW_KNOB_BLOCK_ROWS] * values[TW_KNOB_STEP] <= 2048;
}

static tw_schedule_space make_space(int knob_count) {
    static int choices[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64};
    tw_schedule_space space = {.mend = fits, .cost = rough_cost};
    for (int i = 0; i < TW_COUNT(knobs); i++) {
        space.base.knobs[knobs[i]] = 2;
        if (i < knob_count) space.choices[knobs[i]] = (tw_choices){choices, TW_COUNT(choices)};
    }
    return space;
}

typedef struct {
    tw_search *search;
    uint64_t noise;
    int count;
    double best;
    int offers[65][65];
} tally;

static bool measure(const tw_schedule *schedule, void *data) {
    tally *t = data;
    t->count++;
    t->best = fmin(t->best, true_time(schedule));
    t->offers[schedule->knobs[knobs[0]]][schedule->knobs[knobs[1]]]++;
    tw_search_learn(t->search, schedule, true_time(schedule) * (1 + (double)random_between(&t->noise, 0, 30) / 1e3));
    return true;
}

static double best_after(tw_context *ctx, int trials, bool is_random, uint64_t seed) {
    const tw_schedule_space space = make_space(TW_COUNT(knobs));
    tally t = {tw_search_create(ctx, &space, (tw_search_settings){is_random, seed, 0, 1}), seed, .best = INFINITY};
    measure(&space.base, &t);
    while (t.count < trials) CU_ASSERT_FATAL(tw_search_offer(t.search, measure, &t));
    return t.best;
}

static void from_a_poor_start_the_search_beats_a_random_one_ten_times_as_long(tw_context *ctx) {
    for (uint64_t seed = 0; seed < 5; seed++) {
        const double guided = best_after(ctx, 60, false, seed), random = best_after(ctx, 600, true, seed);
        CU_ASSERT(guided < 1.1 && guided < random);
    }
}

static void the_parts_of_a_space_hold_each_schedule_once(tw_context *ctx) {
    const tw_schedule_space space = make_space(2);
    CU_ASSERT_EQUAL(tw_space_size(&space), 144);
    tally t = {0};
    for (int part = 0; part < 3; part++) {
        const int before = t.count;
        t.search = tw_search_create(ctx, &space, (tw_search_settings){part == 1, 0, part, 3});
        while (tw_search_offer(t.search, measure, &t)) continue;
        CU_ASSERT(t.count - before > 144 / 6);
    }
    int most = 0;
    for (int i = 0; i < 65 * 65; i++) most = (int)tw_max(most, t.offers[i / 65][i % 65]);
    CU_ASSERT(most == 1 && t.count >= 142); /* a draw may miss the last few */
}

/* Of 200 races between one kernel and another that takes `ratio` of its time, each with that much noise. */
static int races_won(double ratio, int noise_percent, int rounds) {
    uint64_t seed = 7;
    int wins = 0;
    for (int race = 0; race < 200; race++) {
        double ms[32], default_ms[32];
        for (int i = 0; i < rounds; i++) {
            const double drift = 1 + i / 10.0;
            ms[i] = drift * ratio * (1 + noise_percent * (double)random_between(&seed, 0, 1000) / 1e5);
            default_ms[i] = drift * (1 + noise_percent * (double)random_between(&seed, 0, 1000) / 1e5);
        }
        wins += tw_is_clearly_faster(rounds, ms, default_ms);
    }
    return wins;
}

static void a_gain_within_the_noise_is_not_a_win(void) {
    CU_ASSERT(races_won(1, 30, TW_LEAST_ROUNDS) <= 12);
    CU_ASSERT(races_won(1, 30, 25) <= 12);
    CU_ASSERT_EQUAL(races_won(0.99, 0, 25), 0);
    CU_ASSERT_EQUAL(races_won(0.9, 5, TW_LEAST_ROUNDS), 200);
    CU_ASSERT(races_won(0.8, 30, 25) >= 198);
}

static bool passes_with(int position, float value, float in_default) {
    static float expected[3000], found[3000];
    for (int i = 0; i < TW_COUNT(found); i++) found[i] = expected[i] = i < 2048 ? 100.0f : 0.001f;
    expected[position] = in_default;
    found[position] = value;
    return !tw_compare_elements(TW_F32, 14, TW_COUNT(found), found, expected, NULL);
}

static void candidates_may_differ_from_the_default_by_rounding_alone(void) {
    float poison;
    memset(&poison, 0xff, sizeof poison);
    CU_ASSERT(passes_with(5, 100.001f, 100) && passes_with(5, 0.001f, 0) && passes_with(5, NAN, -NAN));
    CU_ASSERT(!passes_with(5, 100.1f, 100) && !passes_with(2999, 0.01f, 0.001f));
    CU_ASSERT(!passes_with(5, NAN, 100) && !passes_with(5, 100, NAN) && !passes_with(5, poison, NAN));
    CU_ASSERT(!passes_with(5, 3e38f, INFINITY) && !passes_with(5, INFINITY, 100));
    CU_ASSERT_EQUAL(tw_compare_elements(TW_I32, 14, 2, (int[]){1, 1000000}, (int[]){1, 1000001}, NULL), TW_MISMATCH);
}

static void a_sum_among_clipped_ones_is_as_uncertain_as_the_rest_of_its_tensor(void) {
    static float expected[4096], found[4096];
    for (int i = 0; i < 2048; i++) found[i] = expected[i] = 1;
    expected[4000] = 3.19e-5f;
    found[4000] = 3.16e-5f;
    CU_ASSERT_EQUAL(tw_compare_elements(TW_F32, 14, TW_COUNT(found), found, expected, NULL), TW_OK);
    found[4001] = 1e-3f;
    CU_ASSERT_EQUAL(tw_compare_elements(TW_F32, 14, TW_COUNT(found), found, expected, NULL), TW_MISMATCH);
}

TEST_MAIN(CONTEXT_TEST(from_a_poor_start_the_search_beats_a_random_one_ten_times_as_long),
          CONTEXT_TEST(the_parts_of_a_space_hold_each_schedule_once), TEST(a_gain_within_the_noise_is_not_a_win),
          TEST(a_sum_among_clipped_ones_is_as_uncertain_as_the_rest_of_its_tensor),
          TEST(candidates_may_differ_from_the_default_by_rounding_alone))
