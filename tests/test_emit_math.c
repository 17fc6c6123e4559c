/* The vector math functions are within a few ULP of libm's doubles, over the whole range of f32. */
#include "support/kernels.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const struct {
    tw_opcode op;
    double ulps;
} functions[] = {
    {TW_OP_EXP, 3},   {TW_OP_EXP2, 2}, {TW_OP_EXPM1, 3}, {TW_OP_TANH, 3},  {TW_OP_SINH, 4},
    {TW_OP_COSH, 3},  {TW_OP_LOG, 2},  {TW_OP_LOG2, 3},  {TW_OP_LOG10, 3}, {TW_OP_LOG1P, 3},
    {TW_OP_SIN, 2},   {TW_OP_COS, 2},  {TW_OP_TAN, 4},   {TW_OP_ERF, 3},   {TW_OP_POWF, 2},
    {TW_OP_ROUND, 0}, {TW_OP_ATAN, 2}, {TW_OP_ATAN2, 3}, {TW_OP_ASIN, 4},  {TW_OP_ACOS, 4},
};

static const float specials[] = {0,         -0.0f,   1,        -1,      2,        -2,        3,       -3,
                                 0.5f,      -0.5f,   88.7f,    89.4f,   -103.9f,  127.99f,   -149.5f, FLT_MIN,
                                 0x1p-149f, FLT_MAX, -FLT_MAX, 0x1p24f, INFINITY, -INFINITY, NAN};

/* Any bits at all, values of everyday size, and values next to a multiple of pi/2 or to 1. */
static double random_argument(uint64_t *state) {
    const double unit = (double)random_between(state, -(1 << 30), 1 << 30) / (1 << 30);
    switch (random_between(state, 0, 4)) {
    case 0: return tw_value_from_bits(TW_F32, (uint64_t)random_between(state, 0, UINT32_MAX)).real;
    case 1: return 160 * unit;
    case 2: return 5 * unit;
    case 3: return round(45000 * unit) * M_PI_2;
    default: return 1 + ldexp(unit, (int)random_between(state, -20, 0));
    }
}

/* Most exponents keep the power in range, where the logarithm's error is magnified most. */
static double random_exponent(uint64_t *state, double base) {
    if (!random_between(state, 0, 3)) return random_argument(state);
    const double exponent = (double)random_between(state, -155000, 130000) / 1000 / log2(fabs(base));
    return base < 0 ? round(exponent) : exponent;
}

static void check_functions(tw_context *ctx, kernel_form form) {
    const int64_t items = getenv("TILEWRIGHT_TEST_ALL_OPS") ? 1 << 22 : 1 << 16;
    const int count = TW_COUNT(specials);
    test_kernel *k = new_kernel(ctx, form, items);
    const tw_buffer *x = add_global(k, TW_F32, items, false), *y = add_global(k, TW_F32, items, false);
    uint64_t state = 1;
    for (int64_t i = 0; i < items; i++) {
        const bool is_special = i < (int64_t)count * count;
        const double base = is_special ? specials[i % count] : random_argument(&state);
        set_element(k, x, i, (tw_value){.real = base});
        set_element(k, y, i, (tw_value){.real = is_special ? specials[i / count] : random_exponent(&state, base)});
    }
    const tw_buffer *outputs[TW_COUNT(functions)];
    for (int f = 0; f < TW_COUNT(functions); f++) {
        const tw_scalar *args[] = {load_of(k, x, k->item), load_of(k, y, k->item)};
        outputs[f] = add_global(k, TW_F32, items, true);
        add_set(k, &k->kernel.body, outputs[f], k->item, NULL, tw_scalar_op(ctx, functions[f].op, TW_F32, args));
    }
    if (!run_kernel(k)) return;
    for (int f = 0; f < TW_COUNT(functions); f++) {
        double worst = 0;
        int64_t where = 0;
        for (int64_t i = 0; i < items; i++) {
            const tw_value args[] = {element_of(k, x, i), element_of(k, y, i)};
            const double exact = tw_op_apply(functions[f].op, TW_F64, TW_F64, args).real;
            const double error = ulps_apart(TW_F32, element_of(k, outputs[f], i).real, exact);
            if (error > worst) where = i;
            worst = fmax(worst, error);
        }
        if (worst > functions[f].ulps || getenv("TILEWRIGHT_TEST_ALL_OPS"))
            printf("%s: %.2f ULP at %a, %a\n", tw_ops[functions[f].op].name, worst, element_of(k, x, where).real,
                   element_of(k, y, where).real);
        CU_ASSERT(worst <= functions[f].ulps);
    }
}

static void math_is_accurate_in_c_with_4_lanes(tw_context *ctx) { check_functions(ctx, (kernel_form){"cpu", 4, 1}); }
static void math_is_accurate_in_c_with_8_lanes(tw_context *ctx) { check_functions(ctx, (kernel_form){"cpu", 8, 1}); }
static void math_is_accurate_in_c_with_16_lanes(tw_context *ctx) { check_functions(ctx, (kernel_form){"cpu", 16, 1}); }
static void math_is_accurate_in_opencl(tw_context *ctx) { check_functions(ctx, (kernel_form){"opencl", 16, 1}); }

TEST_MAIN(CONTEXT_TEST(math_is_accurate_in_c_with_4_lanes), CONTEXT_TEST(math_is_accurate_in_c_with_8_lanes),
          CONTEXT_TEST(math_is_accurate_in_c_with_16_lanes), CONTEXT_TEST(math_is_accurate_in_opencl))
