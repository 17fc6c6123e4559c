/* Programs at the edges of what simplifying, fusion and the strategies may assume. The reference runs the same
 * simplified graph, so where that is in question the expected values are worked out here. */
#include "backends.h"
#include "lower/lower.h"
#include "support/reading.h"
#include "support/running.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static float *filled(tw_context *ctx, int64_t count, float value) {
    float *data = TW_NEW(ctx, float, count);
    for (int64_t i = 0; i < count; i++) data[i] = value;
    return data;
}

static float *seeded(tw_context *ctx, int64_t count) {
    uint64_t state = (uint64_t)count;
    float *data = TW_NEW(ctx, float, count);
    for (int64_t i = 0; i < count; i++) data[i] = (float)random_between(&state, -64, 64) / 64;
    return data;
}

static void check_program(const runner *r) {
    tw_call_set_trace(r->call, TW_TRACE_LAUNCHES);
    REQUIRE(tw_call_check(r->call, NULL, &last_error));
}

static bool starts_with_strategy(const runner *r, const char *name) {
    return !strncmp(tw_call_launch(r->call, 0)->schedule, name, strlen(name));
}

/* Lowers a program of one kernel, which must get that strategy. */
static tw_lowered lower_by_default(tw_context *ctx, const tw_target *target, tw_strategy strategy, const char *source) {
    const tw_lower_options options = {target};
    const tw_block body = tw_fuse(ctx, read_text(ctx, source), NULL)->body;
    CU_ASSERT_EQUAL_FATAL(body.steps.count, 1);
    const tw_dispatch *dispatch = body.steps.items[0]->dispatch;
    const tw_schedule schedule = tw_default_schedule(ctx, dispatch, &options, NULL);
    CU_ASSERT_EQUAL(schedule.strategy, strategy);
    return tw_lower(ctx, dispatch, &options, &schedule);
}

static void a_hash_of_an_index_wraps_around(void) {
    runner r = start_program("func.func @f() -> tensor<64xi64> {\n"
                             "  %m = arith.constant 16777213 : index\n"
                             "  %seven = arith.constant 7 : index\n"
                             "  %zero = arith.constant 0 : index\n"
                             "  %r = tensor.generate { ^bb0(%i: index):\n"
                             "    %a = arith.muli %i, %m : index\n"
                             "    %b = arith.divsi %a, %seven : index\n"
                             "    %c = arith.muli %b, %m : index\n"
                             "    %d = arith.divsi %c, %seven : index\n"
                             "    %e = arith.muli %d, %m : index\n"
                             "    %g = arith.maxsi %e, %zero : index\n"
                             "    %h = arith.index_cast %g : index to i64\n"
                             "    tensor.yield %h : i64 } : tensor<64xi64>\n"
                             "  return %r : tensor<64xi64> }");
    run_program(&r);
    const int64_t *found = host_result(&r, 0)->data;
    const uint64_t m = 16777213;
    for (uint64_t i = 0; i < 64; i++) CU_ASSERT_EQUAL(found[i], tw_max((int64_t)(i * m / 7 * m / 7 * m), 0));
    finish_program(&r);
}

static void a_proof_does_not_rest_on_a_wrapped_coefficient(tw_context *ctx) {
    const tw_ix *m = tw_ix_const(ctx, 16777213), *e = tw_ix_var(ctx, tw_ix_const(ctx, 64));
    for (int i = 0; i < 3; i++) e = tw_ix_div(ctx, tw_ix_mul(ctx, e, m), tw_ix_const(ctx, 16777199 - i));
    for (int64_t limit = 0; limit < 63; limit++) CU_ASSERT_FALSE(tw_ix_at_most(ctx, e, tw_ix_const(ctx, limit)));
}

static void a_sum_far_longer_than_its_estimate_stays_accurate(tw_context *ctx) {
    enum { ROWS = 2000000 };
    runner r = start_program(
        "func.func @f(%x: tensor<?x4xf32>) -> tensor<4xf32> {\n"
        "  %z = arith.constant dense<0.0> : tensor<4xf32>\n"
        "  %t = linalg.reduce { arith.addf } ins(%x: tensor<?x4xf32>) outs(%z: tensor<4xf32>) dimensions = [0]\n"
        "  return %t : tensor<4xf32> }");
    set_input(&r, 0, FLOATS(filled(ctx, (int64_t)ROWS * 4, 0.1f), ROWS, 4));
    run_program(&r);
    CU_ASSERT_DOUBLE_EQUAL(*(const float *)host_result(&r, 0)->data, ROWS * 0.1, ROWS * 0.1 * 1e-4);
    finish_program(&r);
}

static void a_masked_sum_is_a_reduction(tw_context *ctx) {
    enum { LENGTH = 400000, POSITIVE = 300000 };
    runner r = start_program(
        "func.func @f(%x: tensor<400000xf32>) -> tensor<f32> {\n"
        "  %z = arith.constant dense<0.0> : tensor<f32>\n"
        "  %zero = arith.constant 0.0 : f32\n"
        "  %t = linalg.reduce ins(%x: tensor<400000xf32>) outs(%z: tensor<f32>) dimensions = [0] (%a: f32, %o: f32) {\n"
        "    %c = arith.cmpf ogt, %a, %zero : f32\n"
        "    %s = arith.addf %o, %a : f32\n"
        "    %r = arith.select %c, %s, %o : f32\n"
        "    linalg.yield %r : f32 }\n"
        "  return %t : tensor<f32> }");
    float *x = filled(ctx, LENGTH, 0.1f);
    for (int i = POSITIVE; i < LENGTH; i++) x[i] = i % 2 ? NAN : -1;
    set_input(&r, 0, FLOATS(x, LENGTH));
    check_program(&r);
    CU_ASSERT(starts_with_strategy(&r, "reduce"));
    CU_ASSERT_DOUBLE_EQUAL(*(const float *)host_result(&r, 0)->data, POSITIVE * 0.1, POSITIVE * 0.1 * 1e-4);
    finish_program(&r);
}

/* `body` makes %r from %a, %b and %o, which are f32. */
static void expect_a_contraction(tw_context *ctx, const char *body) {
    runner r = start_program(tw_format(
        ctx,
        "!m = tensor<64x64xf32>\n"
        "func.func @f(%%x: !m) -> !m {\n"
        "  %%t = linalg.generic {iterator_types = [\"parallel\", \"parallel\", \"reduction\"], indexing_maps = [\n"
        "      affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>]}\n"
        "      ins(%%x, %%x: !m, !m) outs(%%x: !m) { ^bb0(%%a: f32, %%b: f32, %%o: f32):\n"
        "    %s\n"
        "    linalg.yield %%r : f32 } -> !m\n"
        "  return %%t : !m }",
        body));
    set_input(&r, 0, FLOATS(seeded(ctx, 4096), 64, 64));
    check_program(&r);
    CU_ASSERT(starts_with_strategy(&r, "contract"));
    finish_program(&r);
}

static void subtracted_and_widened_products_are_contractions(tw_context *ctx) {
    expect_a_contraction(ctx, "%p = arith.mulf %a, %b : f32\n %r = arith.subf %o, %p : f32");
    expect_a_contraction(ctx, "%c = arith.truncf %a : f32 to f16\n %d = arith.truncf %b : f32 to f16\n"
                              "%p = arith.mulf %c, %d : f16\n %w = arith.extf %p : f16 to f32\n"
                              "%r = arith.addf %o, %w : f32");
}

static void a_fold_that_keeps_its_order_says_so(tw_context *ctx) {
    static const tw_target target = {8, 1, 1, 8, 16, 1 << 20, .costs = &tw_cpu_costs};
    const tw_lowered lowered = lower_by_default(
        ctx, &target, TW_STRATEGY_MAP,
        "func.func @f(%x: tensor<100xf32>, %z: tensor<f32>) -> tensor<f32> {\n"
        "  %t = linalg.reduce { arith.divf } ins(%x: tensor<100xf32>) outs(%z: tensor<f32>) dimensions = [0]\n"
        "  return %t : tensor<f32> }");
    CU_ASSERT_EQUAL_FATAL(lowered.notes.count, 1);
    CU_ASSERT_STRING_EQUAL(lowered.notes.items[0], "no reduce strategy: it has no reduction that may be reordered");
}

/* The position of the best of x / 3, taken in f16, in each row. `best` gives the next best value. */
static void expect_search(tw_context *ctx, const char *device, const char *predicate, const char *best) {
    enum { ROWS = 6, COLUMNS = 300 };
    runner r = parse_program(tw_format(
        ctx,
        "!x = tensor<6x300xf32>\n !v = tensor<6xf16>\n !p = tensor<6xi64>\n #row = affine_map<(i, k) -> (i)>\n"
        "func.func @f(%%x: !x) -> !p {\n"
        "  %%v = arith.constant dense<[0.0, 0.0, 0.0, 0.25, -0.25, 0x7E00]> : !v\n"
        "  %%p = arith.constant dense<-1> : !p\n"
        "  %%three = arith.constant 3.0 : f16\n"
        "  %%r:2 = linalg.generic {iterator_types = [\"parallel\", \"reduction\"],\n"
        "      indexing_maps = [affine_map<(i, k) -> (i, k)>, #row, #row]}\n"
        "      ins(%%x: !x) outs(%%v, %%p: !v, !p) { ^bb0(%%a: f32, %%m: f16, %%o: i64):\n"
        "    %%k = linalg.index 1 : index\n"
        "    %%n = arith.index_cast %%k : index to i64\n"
        "    %%h = arith.truncf %%a : f32 to f16\n"
        "    %%t = arith.divf %%h, %%three : f16\n"
        "    %%c = arith.cmpf %s, %%t, %%m : f16\n"
        "    %%u = %s %%t, %%m : f16\n"
        "    %%w = arith.select %%c, %%n, %%o : i64\n"
        "    linalg.yield %%u, %%w : f16, i64 } -> (!v, !p)\n"
        "  return %%r#1 : !p }",
        predicate, best));
    if (!open_device(&r, device)) return;
    compile_program(&r);
    /* Row 0 has ties, row 1 only zeros of both signs, and row 2 a NaN before its extremes. */
    float *x = seeded(ctx, (int64_t)ROWS * COLUMNS);
    for (int k = 0; k < COLUMNS; k++) x[COLUMNS + k] = k % 2 ? 0.0f : -0.0f;
    memcpy(&x[2 * COLUMNS + 100], (float[]){NAN, 5, -5}, 3 * sizeof(float));
    set_input(&r, 0, FLOATS(x, ROWS, COLUMNS));
    check_program(&r);
    CU_ASSERT(starts_with_strategy(&r, "reduce"));

    const float starts[ROWS] = {0, 0, 0, 0.75f, -0.75f, NAN}, sign = strcmp(predicate, "ogt") ? -1 : 1;
    const bool stops_at_nan = !strstr(best, "select");
    for (int i = 0; i < ROWS; i++) {
        const float *row = x + (int64_t)i * COLUMNS;
        int64_t expected = -1;
        for (int k = 0; k < COLUMNS && !(stops_at_nan && isnan(row[k])); k++)
            if (sign * row[k] > sign * (expected < 0 ? starts[i] : row[expected])) expected = k;
        CU_ASSERT_EQUAL(((const int64_t *)host_result(&r, 0)->data)[i], expected);
    }
    finish_program(&r);
}

static void a_search_through_computed_terms_finds_the_first_best(tw_context *ctx) {
    expect_search(ctx, "cpu", "ogt", "arith.select %c,");
    expect_search(ctx, "cpu", "olt", "arith.minimumf");
    setenv("TILEWRIGHT_OPENCL_PROFILE", "gpu", 1);
    expect_search(ctx, "opencl", "ogt", "arith.maximumf");
    unsetenv("TILEWRIGHT_OPENCL_PROFILE");
}

/* An attention of 40 queries over 64 values. Its scores are padded where there are fewer keys. */
static const char *attention(tw_context *ctx, int head, int keys, const char *max_op, const char *max_init) {
    static const char text[] =
        "!q = tensor<40x%dxf32>\n !k = tensor<%dx%dxf32>\n !v = tensor<64x%dxf32>\n !p = tensor<40x%dxf32>\n"
        "!s = tensor<40x64xf32>\n !r = tensor<40xf32>\n"
        "#row = affine_map<(i, k) -> (i)>\n #all = affine_map<(i, k) -> (i, k)>\n"
        "func.func @f(%%q: !q, %%k: !k, %%v: !v) -> !q {\n"
        "  %%no_products = arith.constant dense<0.0> : !p\n"
        "  %%no_total = arith.constant dense<0.0> : !r\n"
        "  %%no_result = arith.constant dense<0.0> : !q\n"
        "  %%start = arith.constant dense<%s> : !r\n"
        "  %%hidden = arith.constant 0xFF800000 : f32\n"
        "  %%p = linalg.matmul ins(%%q, %%k: !q, !k) outs(%%no_products: !p) -> !p\n"
        "  %%s = tensor.pad %%p low[0, 0] high[0, %d] { ^bb0(%%i: index, %%j: index):\n"
        "    tensor.yield %%hidden : f32 } : !p to !s\n"
        "  %%m = linalg.reduce { %s } ins(%%s: !s) outs(%%start: !r) dimensions = [1]\n"
        "  %%e = linalg.generic {indexing_maps = [#row, #all], iterator_types = [\"parallel\", \"parallel\"]}\n"
        "      ins(%%m: !r) outs(%%s: !s) { ^bb0(%%a: f32, %%b: f32):\n"
        "    %%d = arith.subf %%b, %%a : f32\n"
        "    %%x = math.exp %%d : f32\n"
        "    linalg.yield %%x : f32 } -> !s\n"
        "  %%t = linalg.reduce { arith.addf } ins(%%e: !s) outs(%%no_total: !r) dimensions = [1]\n"
        "  %%w = linalg.generic {indexing_maps = [#row, #all], iterator_types = [\"parallel\", \"parallel\"]}\n"
        "      ins(%%t: !r) outs(%%e: !s) { ^bb0(%%a: f32, %%b: f32):\n"
        "    %%d = arith.divf %%b, %%a : f32\n"
        "    linalg.yield %%d : f32 } -> !s\n"
        "  %%o = linalg.matmul ins(%%w, %%v: !s, !v) outs(%%no_result: !q) -> !q\n"
        "  return %%o : !q }";
    return tw_format(ctx, text, head, head, keys, head, keys, max_init, 64 - keys, max_op);
}

static bool runs_as_one_attention(tw_context *ctx, int keys, const char *max_op, const char *max_init) {
    runner r = start_program(attention(ctx, 16, keys, max_op, max_init));
    set_input(&r, 0, FLOATS(seeded(ctx, 640), 40, 16));
    set_input(&r, 1, FLOATS(seeded(ctx, 16 * (int64_t)keys), 16, keys));
    set_input(&r, 2, FLOATS(seeded(ctx, 1024), 64, 16));
    check_program(&r);
    const bool is_fused = starts_with_strategy(&r, "attention");
    finish_program(&r);
    return is_fused;
}

static void attention_takes_a_maxnumf_that_starts_from_nan(tw_context *ctx) {
    CU_ASSERT(runs_as_one_attention(ctx, 64, "arith.maxnumf", "0x7FC00000"));
}

static void attention_reads_no_keys_for_padded_scores(tw_context *ctx) {
    CU_ASSERT_FALSE(runs_as_one_attention(ctx, 3, "arith.maximumf", "0xFF800000"));
}

/* OpenCL promises no more than 32 KiB, and lowering raises an error when a kernel needs more than there is. */
static void default_schedules_fit_a_cpu_with_little_local_memory(tw_context *ctx) {
    static const tw_target target = {
        8, 1, 1, 16, 32, 32 << 10, {32 << 10, 1 << 20, 8 << 20}, 1024, TW_CAN_F64, .costs = &tw_cpu_costs};
    lower_by_default(ctx, &target, TW_STRATEGY_ATTENTION, attention(ctx, 256, 64, "arith.maximumf", "0xFF800000"));
    lower_by_default(ctx, &target, TW_STRATEGY_REDUCE,
                     "!x = tensor<64x16000xf32>\n"
                     "func.func @f(%x: !x) -> !x {\n"
                     "  %r = linalg.softmax dimension(1) ins(%x: !x) outs(%x: !x) -> !x\n"
                     "  return %r : !x }");
}

static void a_whole_dynamic_matrix_is_not_left_to_one_workgroup(tw_context *ctx) {
    const tw_function *function =
        read_text(ctx, "!x = tensor<?x?xf32>\n"
                       "func.func @f(%x: !x, %z: tensor<f32>) -> !x {\n"
                       "  %t = linalg.reduce { arith.addf } ins(%x: !x) outs(%z: tensor<f32>) dimensions = [0, 1]\n"
                       "  %b = linalg.broadcast ins(%t: tensor<f32>) outs(%x: !x) dimensions = [0, 1]\n"
                       "  %r = arith.divf %x, %b : !x\n"
                       "  return %r : !x }");
    const tw_target target = {8, 1, 1, 16, 32, 1 << 20, {32 << 10, 1 << 20, 8 << 20}, 1024, .costs = &tw_cpu_costs};
    const tw_block body = tw_fuse(ctx, function, NULL)->body;
    const tw_dispatch *dispatch = body.steps.items[body.steps.count - 1]->dispatch;
    CU_ASSERT(tw_default_schedule(ctx, dispatch, &(tw_lower_options){&target}, NULL).knobs[TW_KNOB_SPLIT] > 1);
}

TEST_MAIN(TEST(a_hash_of_an_index_wraps_around), CONTEXT_TEST(a_proof_does_not_rest_on_a_wrapped_coefficient),
          CONTEXT_TEST(a_sum_far_longer_than_its_estimate_stays_accurate), CONTEXT_TEST(a_masked_sum_is_a_reduction),
          CONTEXT_TEST(subtracted_and_widened_products_are_contractions),
          CONTEXT_TEST(a_search_through_computed_terms_finds_the_first_best),
          CONTEXT_TEST(a_fold_that_keeps_its_order_says_so),
          CONTEXT_TEST(a_whole_dynamic_matrix_is_not_left_to_one_workgroup),
          CONTEXT_TEST(attention_takes_a_maxnumf_that_starts_from_nan),
          CONTEXT_TEST(attention_reads_no_keys_for_padded_scores),
          CONTEXT_TEST(default_schedules_fit_a_cpu_with_little_local_memory))
