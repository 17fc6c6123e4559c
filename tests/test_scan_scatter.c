/* Scans, sorts and scatters give what a plain loop gives, whichever way they are computed. */
#include "support/running.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SUM_SCAN(inclusive)                                                                                   \
    "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {\n"                                                 \
    "  %start = arith.constant dense<5.0> : tensor<f32>\n"                                                    \
    "  %r:2 = tm_tensor.scan dimension(0) inclusive(" inclusive ") ins(%x : tensor<?xf32>)\n"                 \
    "      outs(%x, %start : tensor<?xf32>, tensor<f32>) {\n"                                                 \
    "  ^bb0(%sum: f32, %in: f32):\n    %next = arith.addf %sum, %in : f32\n    tm_tensor.yield %next : f32\n" \
    "  } -> tensor<?xf32>, tensor<f32>\n  return %r#0 : tensor<?xf32>\n}"

static void expect_running_sums(const char *source, bool is_inclusive) {
    enum { LONGEST = (1 << 20) + 70000 }; /* past what the last pass would reach in as many steps as the others */
    static const int64_t lengths[] = {0, 1, 16, 17, 300, LONGEST};
    float *x = malloc(2 * sizeof(float[LONGEST])), *expected = x + LONGEST, sum = is_inclusive ? 0 : 5;
    CU_ASSERT_PTR_NOT_NULL_FATAL(x);
    uint64_t seed = 1;
    for (int i = 0; i < LONGEST; i++) {
        x[i] = (float)random_between(&seed, 1, 4);
        expected[i] = is_inclusive ? sum + x[i] : sum;
        sum += x[i];
    }
    runner r = start_program(source);
    for (int i = 0; i < TW_COUNT(lengths); i++) {
        set_input(&r, 0, FLOATS(x, lengths[i]));
        run_program(&r);
        CU_ASSERT(result_is(&r, 0, lengths[i], expected));
    }
    finish_program(&r);
    free(x);
}

static void a_sum_is_scanned_at_any_length(void) {
    expect_running_sums(SUM_SCAN("true"), true);
    expect_running_sums(SUM_SCAN("false"), false);
}

/* Descending by the first operand, with the second carried along. */
static const char sort[] = "!t = tensor<2x%dxf32>\nfunc.func @main(%%keys: !t, %%load: !t) -> (!t, !t) {\n"
                           "  %%r:2 = tm_tensor.sort dimension(1) outs(%%keys, %%load : !t, !t) {\n"
                           "  ^bb0(%%a: f32, %%b: f32, %%c: f32, %%d: f32):\n"
                           "    %%first = arith.cmpf oge, %%a, %%b : f32\n    tm_tensor.yield %%first : i1\n"
                           "  } -> !t, !t\n  return %%r#0, %%r#1 : !t, !t\n}";

static void expect_stable_sort(tw_context *ctx, int length) {
    enum { DISTINCT = 300 };
    const int count = 2 * length;
    float *keys = TW_NEW(ctx, float, count), *load = TW_NEW(ctx, float, count);
    float *sorted_keys = TW_NEW(ctx, float, count), *sorted_load = TW_NEW(ctx, float, count);
    uint64_t seed = 1;
    for (int i = 0; i < count; i++) keys[i] = (float)random_between(&seed, 1, DISTINCT), load[i] = (float)i;
    for (int start = 0, next = 0; start < count; start += length)
        for (int key = DISTINCT; key > 0; key--)
            for (int i = start; i < start + length; i++)
                if ((int)keys[i] == key) sorted_keys[next] = keys[i], sorted_load[next++] = load[i];
    runner r = start_program(tw_format(ctx, sort, length));
    set_input(&r, 0, FLOATS(keys, 2, length));
    set_input(&r, 1, FLOATS(load, 2, length));
    run_program(&r);
    CU_ASSERT(result_is(&r, 0, count, sorted_keys) && result_is(&r, 1, count, sorted_load));
    load[3] = NAN;
    run_program(&r);
    CU_ASSERT(result_is(&r, 0, count, sorted_keys));
    load[3] = 3;
    for (int i = 0; i < count; i++)
        if (keys[i] >= DISTINCT - 10) keys[i] = keys[i] > DISTINCT - 5 ? NAN : INFINITY;
    for (int start = 0, next = 0; start < count; start += length) {
        for (int i = start; i < start + length; i++)
            if (isnan(keys[i])) sorted_load[next++] = load[i];
        for (int i = start; i < start + length; i++)
            if (isinf(keys[i])) sorted_load[next++] = load[i];
        next = start + length;
    }
    run_program(&r);
    CU_ASSERT(result_is(&r, 1, count, sorted_load));
    finish_program(&r);
}

static void a_sort_is_stable_and_takes_nan_as_greatest_at_any_length(tw_context *ctx) {
    static const int lengths[] = {200, 513, 1024, 2301};
    for (int i = 0; i < TW_COUNT(lengths); i++) expect_stable_sort(ctx, lengths[i]);
}

static void a_long_sort_uses_a_second_key_even_with_nan(void) {
    enum { LENGTH = 600 };
    runner r = start_program("!t = tensor<600xf32>\nfunc.func @main(%x: !t, %y: !t) -> !t {\n"
                             "  %r:2 = tm_tensor.sort dimension(0) outs(%x, %y : !t, !t) {\n"
                             "  ^bb0(%a: f32, %b: f32, %c: f32, %d: f32):\n    %tie = arith.cmpf oeq, %a, %b : f32\n"
                             "    %by_x = arith.cmpf olt, %a, %b : f32\n    %by_y = arith.cmpf olt, %c, %d : f32\n"
                             "    %first = arith.select %tie, %by_y, %by_x : i1\n    tm_tensor.yield %first : i1\n"
                             "  } -> !t, !t\n  return %r#1 : !t\n}");
    float x[LENGTH], y[LENGTH], expected[LENGTH];
    for (int i = 0; i < LENGTH; i++) {
        x[i] = (float)(i % (LENGTH / 2));
        y[i] = (float)-i;
        expected[2 * (int)x[i] + (i < LENGTH / 2)] = y[i];
    }
    set_input(&r, 0, FLOATS(x, LENGTH));
    set_input(&r, 1, FLOATS(y, LENGTH));
    run_program(&r);
    CU_ASSERT(result_is(&r, 0, LENGTH, expected));
    y[7] = NAN; /* the greater of its pair before, too */
    y[LENGTH / 2 + 8] = NAN;
    run_program(&r);
    const float *got = host_result(&r, 0)->data;
    CU_ASSERT(got[14] == y[LENGTH / 2 + 7] && isnan(got[15]) && got[16] == y[8] && isnan(got[17]));
    int wrong = 0;
    for (int i = 18; i < LENGTH; i++) wrong += got[i] != expected[i];
    CU_ASSERT_EQUAL(wrong, 0);
    finish_program(&r);
}

static void a_comparison_that_places_nan_is_obeyed(void) {
    enum { LENGTH = 600 };
    runner r = start_program("!t = tensor<600xf32>\nfunc.func @main(%x: !t) -> !t {\n"
                             "  %r = tm_tensor.sort dimension(0) outs(%x : !t) {\n"
                             "  ^bb0(%a: f32, %b: f32):\n    %is_nan = arith.cmpf uno, %a, %a : f32\n"
                             "    %is_less = arith.cmpf olt, %a, %b : f32\n"
                             "    %first = arith.ori %is_nan, %is_less : i1\n    tm_tensor.yield %first : i1\n"
                             "  } -> !t\n  return %r : !t\n}");
    float x[LENGTH];
    for (int i = 0; i < LENGTH; i++) x[i] = i % 100 == 7 ? NAN : (float)-i;
    set_input(&r, 0, FLOATS(x, LENGTH));
    run_program(&r);
    const float *got = host_result(&r, 0)->data;
    CU_ASSERT(isnan(got[0]) && isnan(got[5]) && got[6] == 1 - LENGTH && got[LENGTH - 1] == 0);
    finish_program(&r);
}

enum { ROWS = 5, COLUMNS = 20, MOST_UPDATES = 6 };

/* Its region tells the order of the updates, and how many there were. */
static const char scatter[] =
    "func.func @main(%x: tensor<5x20xf32>, %at: tensor<?x2xi32>, %new: tensor<?xf32>) -> tensor<5x20xf32> {\n"
    "  %r = tm_tensor.scatter {dimension_map = array<i64: 0, 1>} unique_indices(false)\n"
    "      ins(%new, %at : tensor<?xf32>, tensor<?x2xi32>) outs(%x : tensor<5x20xf32>) {\n"
    "  ^bb0(%update: f32, %old: f32):\n    %next = arith.subf %update, %old : f32\n    tm_tensor.yield %next : f32\n"
    "  } -> tensor<5x20xf32>\n  return %r : tensor<5x20xf32>\n}";

static void run_scatter(const runner *r, int count, int32_t (*at)[2], bool is_in_range) {
    float x[ROWS * COLUMNS], expected[ROWS * COLUMNS], updates[MOST_UPDATES] = {1000, 3000, 7000, 200, 500, 900};
    for (int i = 0; i < ROWS * COLUMNS; i++) x[i] = expected[i] = (float)i;
    set_input(r, 0, FLOATS(x, ROWS, COLUMNS));
    set_input(r, 1, TENSOR(kDLInt, 32, at, count, 2));
    set_input(r, 2, FLOATS(updates, count));
    if (!is_in_range) {
        REFUSED(tw_call_run(r->call, &last_error), TW_INVALID, "an index is out of range");
        return;
    }
    for (int i = 0; i < count; i++) {
        float *element = &expected[at[i][0] * COLUMNS + at[i][1]];
        *element = updates[i] - *element;
    }
    run_program(r);
    CU_ASSERT(result_is(r, 0, TW_COUNT(expected), expected));
}

static void a_scatter_applies_each_update_once_and_in_order(void) {
    runner r = start_program(scatter);
    int32_t at[MOST_UPDATES][2] = {{3, 19}, {3, 0}, {3, 7}, {1, 19}, {1, 0}, {1, 7}}; /* a grid */
    for (int count = 0; count <= MOST_UPDATES; count++) run_scatter(&r, count, at, true);
    uint64_t seed = 2;
    for (int round = 0; round < 300; round++) {
        for (int i = 0; i < MOST_UPDATES; i++) {
            at[i][0] = (int32_t)random_between(&seed, 2, ROWS - 1);
            at[i][1] = (int32_t)random_between(&seed, 14, 17);
        }
        run_scatter(&r, 1 + round % MOST_UPDATES, at, true);
    }
    run_scatter(&r, 2, (int32_t[][2]){{0, 0}, {0, COLUMNS}}, false);
    run_scatter(&r, 2, (int32_t[][2]){{-1, 0}, {0, 1}}, false);
    finish_program(&r);
}

/* Whole rows, many for each place. The region shows their order. */
static void many_slices_are_accumulated_in_order(tw_context *ctx) {
    enum { PLACES = 37, WIDTH = 19, SLICES = 1100 };
    runner r = start_program(
        "!x = tensor<37x19xf32> !at = tensor<1100x1xi32> !new = tensor<1100x19xf32>\n"
        "func.func @main(%x: !x, %at: !at, %new: !new) -> !x {\n"
        "  %r = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false) ins(%new, %at : !new, !at)\n"
        "      outs(%x : !x) {\n  ^bb0(%update: f32, %old: f32):\n    %next = arith.subf %update, %old : f32\n"
        "    tm_tensor.yield %next : f32\n  } -> !x\n  return %r : !x\n}");
    float x[PLACES][WIDTH] = {{1, 2, 3}}, expected[PLACES][WIDTH] = {{1, 2, 3}};
    float *updates = TW_NEW(ctx, float, (size_t)SLICES *WIDTH);
    int32_t at[SLICES];
    uint64_t seed = 1;
    for (int i = 0; i < SLICES; i++) {
        at[i] = 2 * (int32_t)random_between(&seed, 0, PLACES / 2);
        for (int j = 0; j < WIDTH; j++) {
            updates[i * WIDTH + j] = (float)random_between(&seed, 1, 99);
            expected[at[i]][j] = updates[i * WIDTH + j] - expected[at[i]][j];
        }
    }
    set_input(&r, 0, FLOATS(x, PLACES, WIDTH));
    set_input(&r, 1, TENSOR(kDLInt, 32, at, SLICES, 1));
    set_input(&r, 2, FLOATS(updates, SLICES, WIDTH));
    run_program(&r);
    CU_ASSERT(result_is(&r, 0, (int64_t)PLACES * WIDTH, *expected));
    at[700] = PLACES;
    REFUSED(tw_call_run(r.call, &last_error), TW_INVALID, "an index is out of range");
    finish_program(&r);
}

TEST_MAIN(TEST(a_sum_is_scanned_at_any_length), CONTEXT_TEST(a_sort_is_stable_and_takes_nan_as_greatest_at_any_length),
          TEST(a_long_sort_uses_a_second_key_even_with_nan), TEST(a_comparison_that_places_nan_is_obeyed),
          TEST(a_scatter_applies_each_update_once_and_in_order), CONTEXT_TEST(many_slices_are_accumulated_in_order))
