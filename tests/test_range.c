/* The ranges of computed indices hold every value, and spare resizes and reflections their checks. */
#include "ir/scalar.h"
#include "support/harness.h"

#include <math.h>

typedef struct {
    tw_context *ctx;
    const tw_ix *position;
    uint64_t seed;
} maker;

#define ONE_OF(m, array) (array)[random_between(&(m)->seed, 0, TW_COUNT(array) - 1)]

static const tw_scalar *random_value(maker *m, tw_type type, int depth);

static const tw_scalar *random_leaf(maker *m, tw_type type) {
    static const double reals[] = {0, -0.5, 0.1, 1.0 / 3, 2, 63, -7, 16777217, 1e30, INFINITY, NAN};
    static const int64_t integers[] = {0, 1, -1, 7, 127, -128, 40000, INT32_MAX, INT64_MAX, INT64_MIN};
    if (tw_type_is_float(type)) return tw_scalar_float(m->ctx, type, ONE_OF(m, reals));
    if (!random_between(&m->seed, 0, 2)) return tw_scalar_int(m->ctx, type, ONE_OF(m, integers));
    return tw_scalar_unary(m->ctx, TW_OP_TRUNCI, type,
                           tw_scalar_index(m->ctx, TW_I64, tw_ix_plus(m->ctx, m->position, -9)));
}

static const tw_scalar *random_cast(maker *m, tw_type type, int depth) {
    static const tw_type types[] = {TW_I8, TW_I32, TW_I64, TW_I64, TW_F16, TW_F32, TW_F32, TW_F64};
    const tw_scalar *x = random_value(m, ONE_OF(m, types), depth - 1);
    const bool widens = tw_type_bits(type) > tw_type_bits(x->type);
    const tw_opcode ops[2][2] = {{widens ? TW_OP_EXTSI : TW_OP_TRUNCI, TW_OP_SITOFP},
                                 {TW_OP_FPTOSI, widens ? TW_OP_EXTF : TW_OP_TRUNCF}};
    return tw_scalar_unary(m->ctx, ops[tw_type_is_float(x->type)][tw_type_is_float(type)], type, x);
}

static const tw_scalar *random_value(maker *m, tw_type type, int depth) {
    static const tw_opcode of_floats[] = {TW_OP_ADDF,     TW_OP_SUBF,    TW_OP_MULF,  TW_OP_DIVF, TW_OP_MAXIMUMF,
                                          TW_OP_MINIMUMF, TW_OP_MINNUMF, TW_OP_FLOOR, TW_OP_CEIL, TW_OP_FOLT};
    static const tw_opcode of_integers[] = {TW_OP_ADDI,  TW_OP_SUBI, TW_OP_MULI, TW_OP_MAXSI,
                                            TW_OP_MINSI, TW_OP_ABSI, TW_OP_SLT};
    if (depth <= 0) return random_leaf(m, type);
    if (!random_between(&m->seed, 0, 2)) return random_cast(m, type, depth);
    const tw_opcode op = tw_type_is_float(type) ? ONE_OF(m, of_floats) : ONE_OF(m, of_integers);
    const tw_scalar *a = random_value(m, type, depth - 1), *b = random_value(m, type, depth - 3);
    const tw_scalar *result = tw_scalar_binary(m->ctx, op, a, b);
    return result->type == TW_I1 ? tw_scalar_select(m->ctx, result, b, a) : result;
}

static void every_value_lies_in_its_range(tw_context *ctx) {
    enum { POSITIONS = 40, TRIALS = 4000 };
    maker m = {ctx, tw_ix_var(ctx, tw_ix_const(ctx, POSITIONS)), 1};
    int narrow = 0, outside = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        const tw_scalar *value = random_value(&m, TW_I64, 6);
        const tw_range range = tw_scalar_range(value);
        narrow += value->kind == TW_SCALAR_OP && range.lo > -100 && range.hi < 100;
        for (int i = 0; i < POSITIONS; i++) {
            tw_rewriter at = {ctx};
            tw_bind(&at, m.position, tw_ix_const(ctx, i));
            const tw_scalar *known = tw_rewrite(&at, value);
            outside +=
                known->kind != TW_SCALAR_CONST || known->value.integer < range.lo || known->value.integer > range.hi;
        }
    }
    CU_ASSERT_EQUAL(outside, 0);
    CU_ASSERT(narrow > TRIALS / 20);
}

static void the_source_of_a_resized_pixel_is_known_to_exist(tw_context *ctx) {
    const tw_scalar *x = tw_scalar_index(ctx, TW_I64, tw_ix_var(ctx, tw_ix_const(ctx, 128))),
                    *half = tw_scalar_float(ctx, TW_F32, 0.5);
    x = tw_scalar_binary(ctx, TW_OP_ADDF, tw_scalar_unary(ctx, TW_OP_SITOFP, TW_F32, x), half);
    x = tw_scalar_binary(ctx, TW_OP_SUBF, tw_scalar_binary(ctx, TW_OP_MULF, x, half), half);
    const tw_ix *source = tw_scalar_to_ix(ctx, tw_scalar_unary(ctx, TW_OP_FPTOSI, TW_I64, x));
    CU_ASSERT(tw_is_true(tw_test_within(ctx, source, tw_ix_const(ctx, 64))));
    CU_ASSERT(!tw_is_true(tw_test_within(ctx, source, tw_ix_const(ctx, 63))));
}

TEST_MAIN(CONTEXT_TEST(every_value_lies_in_its_range), CONTEXT_TEST(the_source_of_a_resized_pixel_is_known_to_exist))
