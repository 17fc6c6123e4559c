/* The schedules that the tuner draws for real kernels. Nothing is compiled or timed. */
#include "backends.h"
#include "fuse/fuse.h"
#include "lower/lower.h"
#include "support/harness.h"
#include "support/reading.h"
#include "support/scratch.h"
#include "tune/search.h"

#include <string.h>

static const tw_target
    wide = {2, 1, 1, 16, 32, 1 << 24, {48 << 10, 1 << 20, 32 << 20}, 4096, TW_CAN_STREAM, .costs = &tw_cpu_costs},
    narrow = {8, 1, 1, 4, 16, 1 << 24, {32 << 10, 256 << 10}, 4096, .costs = &tw_cpu_costs};

typedef struct {
    tw_context *ctx;
    const tw_dispatch *dispatch;
    tw_lower_options options;
    tw_schedule drawn;
} kernel;

static kernel kernel_of(tw_context *ctx, const tw_target *target, const char *source) {
    const tw_block body = tw_fuse(ctx, read_text(ctx, source), NULL)->body;
    return (kernel){ctx, body.steps.items[body.steps.count - 1]->dispatch, {target}};
}

static kernel workload(tw_context *ctx, const tw_target *target, const char *name) {
    return kernel_of(ctx, target,
                     read_scratch_file(ctx, tw_format(ctx, SOURCE_DIR "/kernels/cpu/%s.mlir", name)).chars);
}

static kernel matmul(tw_context *ctx, int m, int n, int k) {
    return kernel_of(ctx, &wide,
                     tw_format(ctx,
                               "!a = tensor<%dx%dxf32>\n!b = tensor<%dx%dxf32>\n!c = tensor<%dx%dxf32>\n"
                               "func.func @f(%%a: !a, %%b: !b, %%c: !c) -> !c {\n"
                               "%%r = linalg.matmul ins(%%a, %%b : !a, !b) outs(%%c : !c) -> !c\nreturn %%r : !c }",
                               m, k, k, n, m, n));
}

static tw_schedule default_of(const kernel *k) { return tw_default_schedule(k->ctx, k->dispatch, &k->options, NULL); }

static tw_search *search_around(const kernel *k, tw_schedule usual, bool is_random) {
    const tw_schedule_space space = tw_space_of(k->ctx, k->dispatch, &k->options, NULL, &usual);
    return tw_search_create(k->ctx, &space, (tw_search_settings){is_random, 1, 0, 1});
}

static bool keep(const tw_schedule *schedule, void *data) {
    ((kernel *)data)->drawn = *schedule;
    return true;
}

static const int *draw(kernel *k, tw_search *search) {
    CU_ASSERT_FATAL(tw_search_offer(search, keep, k));
    return k->drawn.knobs;
}

static void lowering_takes_whatever_is_drawn_for_a_cpu(tw_context *ctx) {
    static const char *const names[] = {"gemm_ragged",    "gemm_large_k", "conv3x3_bias_relu", "gemv_decode",
                                        "reduce_columns", "softmax",      "transpose",         "attention_causal"};
    for (int i = 0; i < 2 * TW_COUNT(names); i++) {
        kernel k = workload(ctx, i % 2 ? &narrow : &wide, names[i / 2]);
        tw_search *search = search_around(&k, default_of(&k), true);
        for (int draws = 0; draws < 6; draws++) {
            draw(&k, search);
            CU_ASSERT(tw_lower(ctx, k.dispatch, &k.options, &k.drawn).launches.count > 0);
        }
    }
}

static void blocks_are_whole_tiles_and_stay_within_the_extents(tw_context *ctx) {
    kernel k = matmul(ctx, 70, 100, 48);
    tw_search *search = search_around(&k, default_of(&k), true);
    for (int draws = 0; draws < 200; draws++) {
        const int *knobs = draw(&k, search), *block = knobs + TW_KNOB_BLOCK_ROWS, *tile = knobs + TW_KNOB_THREAD_ROWS;
        CU_ASSERT(block[0] % tile[0] == 0 && block[0] < 70 + tile[0] && block[1] % tile[1] == 0 &&
                  block[1] < 100 + tile[1]);
        CU_ASSERT(knobs[TW_KNOB_STEP] <= 48 && !knobs[TW_KNOB_SPLIT] && !knobs[TW_KNOB_STREAM]);
    }
}

static void a_long_sum_is_always_split_enough_to_stay_accurate(tw_context *ctx) {
    kernel k = workload(ctx, &wide, "reduce_all");
    tw_search *search = search_around(&k, default_of(&k), true);
    for (int draws = 0; draws < 50; draws++) {
        const int *knobs = draw(&k, search);
        CU_ASSERT(50257 * 768 / tw_max(knobs[TW_KNOB_SPLIT], 1) / knobs[TW_KNOB_THREAD_COLUMNS] <= 2 * 4096);
    }
}

static void a_poor_start_is_left_at_once_and_with_no_help_from_the_default(tw_context *ctx) {
    kernel k = matmul(ctx, 1000, 1000, 1000);
    const tw_schedule poor = tw_schedule_parse(ctx, "contract block=32x32 thread=2x8 step=32 vector=8 run=1");
    tw_search *told = search_around(&k, default_of(&k), false), *untold = search_around(&k, poor, false);
    tw_search_learn(told, &poor, 100);
    tw_search_learn(untold, &poor, 100);
    const int *knobs = draw(&k, told);
    const tw_schedule first = k.drawn;
    CU_ASSERT(knobs[TW_KNOB_VECTOR] == 16 && knobs[TW_KNOB_THREAD_ROWS] * knobs[TW_KNOB_THREAD_COLUMNS] >= 8 * 16);
    CU_ASSERT(!memcmp(draw(&k, untold), first.knobs, sizeof first.knobs));
}

static void the_model_gives_the_default_fewer_cycles_than_a_poor_schedule(tw_context *ctx) {
    const kernel k = matmul(ctx, 1024, 1024, 1024);
    const tw_schedule usual = default_of(&k), poor = tw_schedule_parse(ctx, "contract block=4x16 thread=1x16 step=16");
    const double cycles = tw_estimate_cycles(ctx, k.dispatch, &k.options, NULL, &usual);
    const double ideal = 1024.0 * 1024 * 1024 / wide.vector_lanes / wide.units * tw_cpu_costs.products[0];
    CU_ASSERT(cycles > ideal && cycles < 1.5 * ideal);
    CU_ASSERT(tw_estimate_cycles(ctx, k.dispatch, &k.options, NULL, &poor) > 4 * cycles);
}

TEST_MAIN(CONTEXT_TEST(the_model_gives_the_default_fewer_cycles_than_a_poor_schedule),
          CONTEXT_TEST(lowering_takes_whatever_is_drawn_for_a_cpu),
          CONTEXT_TEST(blocks_are_whole_tiles_and_stay_within_the_extents),
          CONTEXT_TEST(a_long_sum_is_always_split_enough_to_stay_accurate),
          CONTEXT_TEST(a_poor_start_is_left_at_once_and_with_no_help_from_the_default))
