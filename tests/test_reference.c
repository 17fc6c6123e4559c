/* The reference interpreter: its sums, control flow, lazy elements, work and tolerances. */
#include "mlir/read.h"
#include "reference/machine.h"
#include "support/harness.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONG_SUM = 100000 };

static tw_reference_call call_of(tw_context *ctx, const char *text, const tw_host_tensor *arguments) {
    return (tw_reference_call){tw_mlir_read(ctx, text, strlen(text), false, NULL), arguments};
}

static float *random_floats(tw_context *ctx, uint64_t seed, int64_t count, float lo, float hi) {
    float *values = TW_NEW(ctx, float, count);
    for (int64_t i = 0; i < count; i++) values[i] = lo + (hi - lo) * (float)random_between(&seed, 0, 1 << 24) / 0x1p24F;
    return values;
}

static const tw_expected *expect(tw_context *ctx, tw_reference_call call, bool is_lazy, int64_t count) {
    tw_expected *expected = TW_NEW(ctx, tw_expected, count);
    tw_reference *reference;
    CU_ASSERT_EQUAL_FATAL(tw_reference_open(&call, is_lazy, &reference, NULL), TW_OK);
    CU_ASSERT_EQUAL(tw_reference_expect(reference, 0, 0, count, expected, NULL), TW_OK);
    tw_reference_close(reference);
    return expected;
}

static bool accepts(const tw_expected *expected, double got) {
    return fabs(got - expected->value.real) <= expected->tolerance;
}

/* `body` makes %r of type `result` from the f32 %x. */
static const tw_expected *expect_map(tw_context *ctx, const char *result, const char *body, int64_t count, float *x) {
    const char *text = tw_format(
        ctx,
        "func.func @f(%%a: tensor<?xf32>, %%o: tensor<?x%1$s>) -> tensor<?x%1$s> {\n"
        "  %%m = linalg.map ins(%%a : tensor<?xf32>) outs(%%o : tensor<?x%1$s>) (%%x: f32, %%unused: %1$s) {\n"
        "    %2$s\n    linalg.yield %%r : %1$s\n  }\n  return %%m : tensor<?x%1$s>\n}",
        result, body);
    return expect(ctx, call_of(ctx, text, (tw_host_tensor[]){{{count}, x}, {{count}, TW_NEW(ctx, int64_t, count)}}),
                  false, count);
}

#define SUM(result, input)                                   \
    "  " result " = linalg.reduce { arith.addf } ins(" input \
    " : tensor<?xf32>) outs(%zero : tensor<f32>) dimensions = [0]\n"
#define SUMMING_FUNCTION(body)                                                                                   \
    "func.func @f(%a: tensor<?xf32>) -> tensor<f32> {\n  %zero = arith.constant dense<0.0> : tensor<f32>\n" body \
    "  return %s : tensor<f32>\n}"

static float sum_in_lanes(const float *x, int count, int lanes) {
    float total = 0;
    for (int lane = 0; lane < lanes; lane++) {
        float partial = 0;
        for (int i = lane; i < count; i += lanes) partial += x[i];
        total += partial;
    }
    return total;
}

static void a_sum_is_carried_in_f64_and_rounded_once(tw_context *ctx) {
    const tw_host_tensor x = {{5}, (float[]){0x1p24F, 1, 1, 1, 0.5F}};
    CU_ASSERT(expect(ctx, call_of(ctx, SUMMING_FUNCTION(SUM("%s", "%a")), &x), false, 1)->value.real == 0x1p24 + 4);
}

static void a_long_sum_may_be_reordered_but_not_lose_a_term(tw_context *ctx) {
    for (uint64_t seed = 1; seed <= 8; seed++) {
        float *x = random_floats(ctx, seed, LONG_SUM, seed % 2 ? -1 : 0, 1);
        const tw_expected *sum =
            expect(ctx, call_of(ctx, SUMMING_FUNCTION(SUM("%s", "%a")), &(tw_host_tensor){{LONG_SUM}, x}), false, 1);
        for (int lanes = 1; lanes < LONG_SUM; lanes *= 4) CU_ASSERT(accepts(sum, sum_in_lanes(x, LONG_SUM, lanes)));
        /* Without signs the sum is so large that adding in order loses as much as a term. */
        CU_ASSERT(sum->tolerance < (seed % 2 ? 0.05 : 1e-4 * sum->value.real));
    }
}

static void an_error_that_all_terms_share_adds_up_in_full(tw_context *ctx) {
    const char *text = SUMMING_FUNCTION(
        SUM("%t", "%a") "  %d = linalg.map ins(%a : tensor<?xf32>) outs(%a : tensor<?xf32>) (%x: f32, %unused: f32) {\n"
                        "    %total = tensor.extract %t[] : tensor<f32>\n"
                        "    %n = arith.constant 16384.0 : f32\n"
                        "    %mean = arith.divf %total, %n : f32\n"
                        "    %r = arith.subf %x, %mean : f32\n"
                        "    linalg.yield %r : f32\n  }\n" SUM("%s", "%d"));
    const int count = 16384;
    float *x = random_floats(ctx, 1, count, 99, 101);
    const tw_expected *sum = expect(ctx, call_of(ctx, text, &(tw_host_tensor){{count}, x}), false, 1);
    const float mean = sum_in_lanes(x, count, 1) / (float)count;
    for (int i = 0; i < count; i++) x[i] -= mean;
    CU_ASSERT(fabs(sum_in_lanes(x, count, 1) - sum->value.real) > 1);
    CU_ASSERT(accepts(sum, sum_in_lanes(x, count, 1)));
}

static void a_full_reduction_stores_none_of_the_elementwise_ops_behind_it(tw_context *ctx) {
    const char *text = SUMMING_FUNCTION("  %b = arith.mulf %a, %a : tensor<?xf32>\n"
                                        "  %c = arith.subf %b, %a : tensor<?xf32>\n" SUM("%s", "%c"));
    float *x = random_floats(ctx, 1, LONG_SUM, -1, 1);
    const tw_host_tensor argument = {{LONG_SUM}, x};
    const tw_reference_call call = call_of(ctx, text, &argument);
    tw_reference *reference;
    CU_ASSERT_EQUAL_FATAL(tw_reference_open(&call, true, &reference, NULL), TW_OK); /* lazy, so it frees nothing */
    tw_expected sum;
    CU_ASSERT_EQUAL(tw_reference_expect(reference, 0, 0, 1, &sum, NULL), TW_OK);
    for (const tw_storage *s = reference->storages; s; s = s->next) CU_ASSERT(s->is_borrowed || s->count == 1);
    tw_reference_close(reference);
    for (int i = 0; i < LONG_SUM; i++) x[i] = x[i] * x[i] - x[i];
    CU_ASSERT(accepts(&sum, sum_in_lanes(x, LONG_SUM, 16)) && sum.tolerance < 1e-4 * sum.value.real);
}

static void moved_data_has_no_tolerance_and_a_function_a_few_ulp(tw_context *ctx) {
    float x[] = {0.3F};
    CU_ASSERT(expect_map(ctx, "f32", "%r = arith.negf %x : f32", 1, x)->tolerance == 0);
    CU_ASSERT(expect_map(ctx, "f16", "%r = arith.truncf %x : f32 to f16", 1, x)->tolerance == 0);
    const tw_expected *power = expect_map(ctx, "f32", "%r = math.exp %x : f32", 1, x);
    CU_ASSERT(accepts(power, power->value.real + 4 * 0x1p-23));
    CU_ASSERT(!accepts(power, power->value.real + 32 * 0x1p-23));
}

static void f16_arithmetic_may_be_carried_in_f32(tw_context *ctx) {
    const int count = 4096;
    float *x = random_floats(ctx, 1, count, -8, 8);
    x[0] = 300; /* whose square overflows */
    const tw_expected *expected = expect_map(ctx, "f16",
                                             "%h = arith.truncf %x : f32 to f16\n %p = arith.mulf %h, %h : f16\n %q = "
                                             "arith.subf %p, %h : f16\n %r = arith.divf %q, %h : f16",
                                             count, x);
    int wrong = 0, loose = 0;
    for (int i = 1; i < count; i++) {
        const double h = tw_value_narrow(TW_F16, (tw_value){.real = x[i]}).real;
        wrong += !accepts(&expected[i], tw_value_narrow(TW_F16, (tw_value){.real = (h * h - h) / h}).real);
        loose += expected[i].tolerance > 0.005 * (fabs(h) + 1);
    }
    CU_ASSERT_EQUAL(wrong, 0);
    CU_ASSERT_EQUAL(loose, 0);
    CU_ASSERT(isinf(expected[0].tolerance));
}

static void only_a_near_tie_may_flip(tw_context *ctx) {
    float x[] = {logf(2), logf(2.5F)};
    const tw_expected *whole =
        expect_map(ctx, "i32", "%e = math.exp %x : f32\n %r = arith.fptosi %e : f32 to i32", 2, x);
    CU_ASSERT(whole[0].tolerance >= 1 && whole[0].tolerance <= 2 && whole[1].tolerance == 0);
    const tw_expected *chosen = expect_map(ctx, "f32",
                                           "%e = math.exp %x : f32\n %two = arith.constant 2.0 : f32\n %c = arith.cmpf "
                                           "olt, %e, %two : f32\n %r = arith.select %c, %x, %two : f32",
                                           2, x);
    CU_ASSERT(accepts(&chosen[0], 2) && accepts(&chosen[0], x[0]) && chosen[1].tolerance == 0);
}

static void online_softmax_is_within_tolerance(tw_context *ctx) {
    const char *text = "func.func @f(%a: tensor<4096xf32>) -> tensor<4096xf32> {\n"
                       "  %s = linalg.softmax dimension(0) ins(%a : tensor<4096xf32>) outs(%a : tensor<4096xf32>) -> "
                       "tensor<4096xf32>\n"
                       "  return %s : tensor<4096xf32>\n}";
    const int count = 4096;
    float *x = random_floats(ctx, 1, count, -60, 60), top = x[0], total = 0;
    const tw_expected *expected = expect(ctx, call_of(ctx, text, &(tw_host_tensor){{count}, x}), false, count);
    for (int i = 0; i < count; i++) {
        total = total * expf(top - fmaxf(top, x[i])) + expf(x[i] - fmaxf(top, x[i]));
        top = fmaxf(top, x[i]);
    }
    int wrong = 0, loose = 0;
    for (int i = 0; i < count; i++) {
        const float got = expf(x[i] - top) * (1 / total);
        wrong += !accepts(&expected[i], got) || (!isnormal(got) && !accepts(&expected[i], 0));
        loose += expected[i].tolerance > 1e-4 * got + 1e-36;
    }
    CU_ASSERT_EQUAL(wrong, 0);
    CU_ASSERT_EQUAL(loose, 0);
}

static void lanes_leave_a_loop_one_by_one(tw_context *ctx) {
    const char *halvings =
        "%one = arith.constant 1.0 : f32\n %half = arith.constant 0.5 : f32\n"
        "%c0 = arith.constant 0 : i32\n %c1 = arith.constant 1 : i32\n"
        "%left, %r = scf.while (%v = %x, %n = %c0) : (f32, i32) -> (f32, i32) {\n"
        "  %more = arith.cmpf ogt, %v, %one : f32\n  scf.condition(%more) %v, %n : f32, i32\n"
        "} do {\n^bb0(%v: f32, %n: i32):\n"
        "  %w = arith.mulf %v, %half : f32\n  %k = arith.addi %n, %c1 : i32\n  scf.yield %w, %k : f32, i32\n}";
    const int count = 150;
    float *x = random_floats(ctx, 1, count, 0.6F, 300);
    const tw_expected *expected = expect_map(ctx, "i32", halvings, count, x);
    int wrong = 0;
    for (int i = 0; i < count; i++) wrong += expected[i].value.integer != (int64_t)ceilf(log2f(x[i]));
    CU_ASSERT_EQUAL(wrong, 0);
}

static void a_host_loop_may_swap_its_tensors(tw_context *ctx) {
    const char *text =
        "func.func @f(%x: tensor<?xi32>, %n: index) -> (tensor<?xi32>, tensor<?xi32>) {\n"
        "  %c0 = arith.constant 0 : index\n  %c1 = arith.constant 1 : index\n"
        "  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %x) -> (tensor<?xi32>, tensor<?xi32>) {\n"
        "    %s = arith.addi %a, %b : tensor<?xi32>\n"
        "    scf.yield %s, %a : tensor<?xi32>, tensor<?xi32>\n  }\n"
        "  return %r#0, %r#1 : tensor<?xi32>, tensor<?xi32>\n}";
    static const int32_t fibonacci[] = {1, 1, 2, 3, 5};
    for (int64_t trips = 0; trips < 4; trips++) {
        const tw_reference_call call = call_of(ctx, text, (tw_host_tensor[]){{{2}, (int32_t[]){1, 10}}, {{0}, &trips}});
        tw_host_tensor results[2];
        CU_ASSERT_EQUAL_FATAL(tw_reference_run(&call, results, NULL), TW_OK);
        for (int k = 0; k < 2; k++) {
            CU_ASSERT_EQUAL(((int32_t *)results[k].data)[1], 10 * fibonacci[trips + 1 - k]);
            free(results[k].data);
        }
    }
}

static const char *const two_layers = "!m = tensor<?x?xf32>\n"
                                      "func.func @f(%a: !m, %b: !m) -> !m {\n"
                                      "  %h = linalg.matmul ins(%a, %b : !m, !m) outs(%a : !m) -> !m\n"
                                      "  %t = math.tanh %h : !m\n"
                                      "  %r = linalg.matmul ins(%t, %b : !m, !m) outs(%a : !m) -> !m\n"
                                      "  return %r : !m\n}";

static tw_reference_call two_layers_of(tw_context *ctx, int64_t rows, int64_t columns) {
    const tw_host_tensor arguments[] = {{{rows, columns}, random_floats(ctx, 1, rows * columns, -1, 1)},
                                        {{columns, columns}, random_floats(ctx, 2, columns * columns, -1, 1)}};
    return call_of(ctx, two_layers, TW_COPY(ctx, arguments, 2));
}

static void a_failed_check_gives_its_line_and_sizes(tw_context *ctx) {
    const tw_reference_call call =
        call_of(ctx, two_layers, (tw_host_tensor[]){{{1, 2}, (float[2]){0}}, {{3, 2}, (float[6]){0}}});
    tw_error *error;
    CU_ASSERT_EQUAL_FATAL(tw_reference_run(&call, &(tw_host_tensor){0}, &error), TW_INVALID);
    CU_ASSERT_EQUAL(tw_error_line(error), 3);
    CU_ASSERT_STRING_EQUAL(tw_error_message(error),
                           "linalg.matmul: dimension 0 of operand 1 has size 3, but loop d2 has size 2");
    tw_error_free(error);
}

static void lazy_elements_are_those_of_a_whole_run(tw_context *ctx) {
    for (int64_t columns = 7; columns <= 70; columns *= 10) {
        const tw_reference_call call = two_layers_of(ctx, 67, columns);
        const tw_expected *lazy = expect(ctx, call, true, 67 * columns),
                          *whole = expect(ctx, call, false, 67 * columns);
        int different = 0;
        for (int64_t i = 0; i < 67 * columns; i++)
            different += lazy[i].value.real != whole[i].value.real || lazy[i].tolerance != whole[i].tolerance;
        CU_ASSERT_EQUAL(different, 0);
    }
}

static void a_sample_takes_a_sliver_of_the_estimated_work(tw_context *ctx) {
    const tw_reference_call call = two_layers_of(ctx, 200, 100);
    double estimate;
    tw_reference *reference;
    CU_ASSERT_EQUAL_FATAL(tw_reference_estimate_work(&call, &estimate, NULL), TW_OK);
    CU_ASSERT_EQUAL_FATAL(tw_reference_open(&call, true, &reference, NULL), TW_OK);
    tw_expected *expected = TW_NEW(ctx, tw_expected, 200 * 100);
    CU_ASSERT_EQUAL(tw_reference_expect(reference, 0, 12345, 1, expected, NULL), TW_OK);
    CU_ASSERT(tw_reference_work_done(reference) < estimate / 100);
    CU_ASSERT_EQUAL(tw_reference_expect(reference, 0, 0, 200 * 100, expected, NULL), TW_OK);
    CU_ASSERT_DOUBLE_EQUAL(tw_reference_work_done(reference) / estimate, 1, 0.3);
    tw_reference_close(reference);
}

static void a_deep_residual_network_is_tolerated_yet_held_tightly(tw_context *ctx) {
    enum { WIDTH = 32, ROWS = 64, LAYERS = 60 };
    tw_text text = {0};
    tw_text_printf(ctx, &text,
                   "!x = tensor<%1$dx%2$dxf32>\n!w = tensor<%2$dx%2$dxf32>\nfunc.func @f(%%x0: !x, %%w: !w) -> !x {\n",
                   ROWS, WIDTH);
    for (int i = 0; i < LAYERS; i++)
        tw_text_printf(ctx, &text,
                       "%%t%1$d = math.tanh %%x%1$d : !x\n%%x%2$d = linalg.matmul ins(%%t%1$d, %%w : !x, !w) "
                       "outs(%%x%1$d : !x) -> !x\n",
                       i, i + 1);
    tw_text_printf(ctx, &text, "return %%x%d : !x\n}", LAYERS);
    float *x = random_floats(ctx, 1, ROWS * WIDTH, -1, 1), *w = random_floats(ctx, 2, WIDTH * WIDTH, -0.02F, 0.02F);
    const tw_host_tensor arguments[] = {{{ROWS, WIDTH}, x}, {{WIDTH, WIDTH}, w}};
    const tw_expected *expected = expect(ctx, call_of(ctx, text.chars, arguments), false, ROWS * WIDTH);
    int wrong = 0, loose = 0;
    for (int i = 0; i < ROWS; i++) {
        float *row = x + i * WIDTH, activated[WIDTH];
        for (int layer = 0; layer < LAYERS; layer++) {
            for (int k = 0; k < WIDTH; k++) activated[k] = tanhf(row[k]);
            for (int k = 0; k < WIDTH * WIDTH; k++) row[k % WIDTH] += activated[k / WIDTH] * w[k];
        }
        for (int j = 0; j < WIDTH; j++) {
            wrong += !accepts(&expected[i * WIDTH + j], row[j]);
            loose += expected[i * WIDTH + j].tolerance > 1e-3;
        }
    }
    CU_ASSERT_EQUAL(wrong, 0);
    CU_ASSERT_EQUAL(loose, 0);
}

static void a_long_chain_of_diamonds_is_linear_and_keeps_within_the_stack(tw_context *ctx) {
    const int length = 4000;
    tw_text text = {0};
    tw_text_printf(ctx, &text, "func.func @f(%%v0: tensor<3xf32>) -> tensor<3xf32> {\n");
    for (int i = 0; i < length; i++)
        tw_text_printf(
            ctx, &text,
            "%%n%1$d = arith.negf %%v%1$d : tensor<3xf32>\n%%v%2$d = arith.minimumf %%v%1$d, %%n%1$d : tensor<3xf32>\n",
            i, i + 1);
    tw_text_printf(ctx, &text, "return %%v%d : tensor<3xf32>\n}", length);
    CU_ASSERT(
        expect(ctx, call_of(ctx, text.chars, &(tw_host_tensor){{3}, (float[]){1, 2, 3}}), true, 3)[2].value.real == -3);
}

TEST_MAIN(CONTEXT_TEST(a_sum_is_carried_in_f64_and_rounded_once),
          CONTEXT_TEST(a_long_sum_may_be_reordered_but_not_lose_a_term),
          CONTEXT_TEST(an_error_that_all_terms_share_adds_up_in_full),
          CONTEXT_TEST(a_full_reduction_stores_none_of_the_elementwise_ops_behind_it),
          CONTEXT_TEST(moved_data_has_no_tolerance_and_a_function_a_few_ulp),
          CONTEXT_TEST(f16_arithmetic_may_be_carried_in_f32), CONTEXT_TEST(only_a_near_tie_may_flip),
          CONTEXT_TEST(online_softmax_is_within_tolerance), CONTEXT_TEST(lanes_leave_a_loop_one_by_one),
          CONTEXT_TEST(a_host_loop_may_swap_its_tensors), CONTEXT_TEST(a_failed_check_gives_its_line_and_sizes),
          CONTEXT_TEST(lazy_elements_are_those_of_a_whole_run),
          CONTEXT_TEST(a_sample_takes_a_sliver_of_the_estimated_work),
          CONTEXT_TEST(a_deep_residual_network_is_tolerated_yet_held_tightly),
          CONTEXT_TEST(a_long_chain_of_diamonds_is_linear_and_keeps_within_the_stack))
