/* The index algebra against plain evaluation, and the identities that tiling relies on. */
#include "index/index.h"
#include "support/harness.h"

enum { SYMBOLS = 2, VARS = 4, POINTS = 24 };

typedef struct {
    tw_context *ctx;
    uint64_t seed;
    const tw_ix *leaves[SYMBOLS + VARS];
    int64_t values[POINTS][SYMBOLS + VARS];
} world;

/* An expression, with the values that unsimplified arithmetic gives it at each point. */
typedef struct {
    const tw_ix *e;
    int64_t values[POINTS];
} sample;

typedef struct {
    const world *w;
    int point;
} place;

static int64_t leaf_value(const tw_ix *leaf, void *data) {
    const place *p = data;
    int i = 0;
    while (p->w->leaves[i] != leaf) i++;
    return p->w->values[p->point][i];
}

static int64_t value_at(const world *w, const tw_ix *e, int point) {
    return tw_ix_evaluate(e, leaf_value, &(place){w, point});
}

static world random_world(tw_context *ctx, uint64_t seed) {
    world w = {ctx, seed};
    for (int i = 0; i < SYMBOLS; i++) w.leaves[i] = tw_ix_symbol(ctx, i, 1, TW_MAX_SIZE);
    const tw_ix *extents[] = {w.leaves[0],         w.leaves[1],         tw_ix_mul(ctx, w.leaves[0], w.leaves[1]),
                              tw_ix_const(ctx, 1), tw_ix_const(ctx, 3), tw_ix_const(ctx, 4),
                              tw_ix_const(ctx, 8), tw_ix_const(ctx, 24)};
    for (int i = 0; i < VARS; i++)
        w.leaves[SYMBOLS + i] = tw_ix_var(ctx, extents[random_between(&w.seed, 0, TW_COUNT(extents) - 1)]);
    for (int p = 0; p < POINTS; p++)
        for (int i = 0; i < SYMBOLS + VARS; i++)
            w.values[p][i] = i < SYMBOLS ? random_between(&w.seed, 1, 6)
                                         : random_between(&w.seed, 0, value_at(&w, w.leaves[i]->extent, p) - 1);
    return w;
}

static sample sample_of(const world *w, const tw_ix *e) {
    sample s = {e};
    for (int p = 0; p < POINTS; p++) s.values[p] = value_at(w, e, p);
    return s;
}

static sample random_divisor(world *w) {
    static const int64_t numbers[] = {1, 2, 3, 4, 6, 8, 12};
    const tw_ix *e = tw_ix_const(w->ctx, numbers[random_between(&w->seed, 0, TW_COUNT(numbers) - 1)]);
    for (int i = 0; i < SYMBOLS; i++)
        if (!random_between(&w->seed, 0, 3)) e = tw_ix_mul(w->ctx, e, w->leaves[i]);
    return sample_of(w, random_between(&w->seed, 0, 9) ? e : tw_ix_plus(w->ctx, e, 1));
}

static int64_t plain(int op, int64_t a, int64_t b) {
    const int64_t rest = op == 3 || op == 4 ? (a % b + b) % b : 0;
    const int64_t results[] = {a + b, a - b, a * b, op == 3 ? (a - rest) / b : 0, rest, tw_min(a, b), tw_max(a, b)};
    return results[op];
}

static sample random_sample(world *w, int depth) {
    static const tw_ix *(*const builders[])(tw_context *, const tw_ix *, const tw_ix *) = {
        tw_ix_add, tw_ix_sub, tw_ix_mul, tw_ix_div, tw_ix_mod, tw_ix_min, tw_ix_max};
    static const int ops[] = {0, 0, 0, 1, 2, 2, 3, 3, 4, 4, 5, 6};
    if (!depth || !random_between(&w->seed, 0, 7)) {
        const int64_t pick = random_between(&w->seed, 0, SYMBOLS + VARS);
        return sample_of(w, pick < SYMBOLS + VARS ? w->leaves[pick]
                                                  : tw_ix_const(w->ctx, random_between(&w->seed, -9, 9)));
    }
    const int op = ops[random_between(&w->seed, 0, TW_COUNT(ops) - 1)];
    sample a = random_sample(w, depth - 1);
    const sample b = op >= 2 && op <= 4 ? random_divisor(w) : random_sample(w, depth - 1);
    a.e = builders[op](w->ctx, a.e, b.e);
    for (int p = 0; p < POINTS; p++) a.values[p] = plain(op, a.values[p], b.values[p]);
    return a;
}

static bool analyses_hold(world *w, const sample *s) {
    tw_context *ctx = w->ctx;
    const tw_ix *var = w->leaves[SYMBOLS], *test = tw_ix_normalise_test(ctx, s->e);
    const tw_interval whole = {tw_ix_const(ctx, 0), tw_ix_plus(ctx, var->extent, -1)};
    const tw_interval bounds = tw_ix_interval(ctx, s->e, 1, &var, &whole);
    const bool nonnegative = tw_ix_nonnegative(ctx, s->e);
    const int64_t divisor = tw_ix_divisor(s->e);
    for (int p = 0; p < POINTS; p++) {
        const int64_t x = s->values[p];
        if (value_at(w, s->e, p) != x || x < s->e->lo || x > s->e->hi || (nonnegative && x < 0)) return false;
        if ((divisor ? x % divisor : x) != 0 || (value_at(w, test, p) >= 0) != (x >= 0)) return false;
        if ((bounds.lo && value_at(w, bounds.lo, p) > x) || (bounds.hi && value_at(w, bounds.hi, p) < x)) return false;
    }
    return true;
}

static void random_expressions_keep_their_values_and_bounds(tw_context *ctx) {
    for (uint64_t seed = 0; seed < 20000; seed++) {
        world w = random_world(ctx, seed);
        const sample s = random_sample(&w, 4);
        if (analyses_hold(&w, &s)) continue;
        printf("  seed %d: %s\n", (int)seed, tw_ix_format(ctx, s.e));
        CU_FAIL("the algebra disagrees with plain evaluation");
        return;
    }
}

static void splitting_a_position_and_joining_it_gives_it_back(tw_context *ctx) {
    for (uint64_t seed = 0; seed < 2000; seed++) {
        world w = random_world(ctx, seed);
        const tw_ix *shape[4], *index[4];
        for (int i = 0; i < 4; i++) {
            index[i] = tw_ix_plus(ctx, w.leaves[SYMBOLS + i], 0);
            shape[i] = w.leaves[SYMBOLS + i]->extent;
        }
        const tw_ix *position = tw_ix_plus(ctx, tw_ix_var(ctx, tw_ix_product(ctx, 4, shape)), 0);
        CU_ASSERT_PTR_EQUAL(tw_ix_linearise(ctx, 4, tw_ix_delinearise(ctx, position, 4, shape), shape), position);
        const tw_ix **again = tw_ix_delinearise(ctx, tw_ix_linearise(ctx, 4, index, shape), 4, shape);
        for (int i = 0; i < 4; i++) CU_ASSERT_PTR_EQUAL(again[i], index[i]);
    }
}

static void whole_tiles_cover_a_dynamic_size(tw_context *ctx) {
    const tw_ix *size = tw_ix_symbol(ctx, 0, 0, TW_MAX_SIZE);
    const tw_ix *tiles[] = {tw_ix_const(ctx, 8), tw_ix_symbol(ctx, 1, 1, TW_MAX_SIZE)};
    for (int i = 0; i < 2; i++) {
        const tw_ix *count = tw_ix_ceil_div(ctx, size, tiles[i]);
        const tw_ix *offset = tw_ix_mul(ctx, tw_ix_var(ctx, count), tiles[i]);
        const tw_ix *inside = tw_ix_var(ctx, tw_ix_min(ctx, tiles[i], tw_ix_sub(ctx, size, offset)));
        CU_ASSERT_TRUE(tw_ix_at_most(ctx, size, tw_ix_mul(ctx, count, tiles[i])));
        CU_ASSERT_FALSE(tw_ix_at_most(ctx, tw_ix_mul(ctx, count, tiles[i]), size));
        CU_ASSERT_TRUE(tw_ix_at_most(ctx, tw_ix_add(ctx, offset, inside), tw_ix_plus(ctx, size, -1)));
    }
}

static void a_guard_on_whole_vectors_loses_its_lane(tw_context *ctx) {
    const tw_ix *vector = tw_ix_var(ctx, tw_ix_const(ctx, 8)), *lane = tw_ix_var(ctx, tw_ix_const(ctx, 16));
    const tw_ix *room = tw_ix_sub(ctx, tw_ix_const(ctx, 95), tw_ix_add(ctx, tw_ix_times(ctx, vector, 16), lane));
    CU_ASSERT_PTR_EQUAL(tw_ix_normalise_test(ctx, room), tw_ix_sub(ctx, tw_ix_const(ctx, 5), vector));
}

TEST_MAIN(CONTEXT_TEST(random_expressions_keep_their_values_and_bounds),
          CONTEXT_TEST(splitting_a_position_and_joining_it_gives_it_back),
          CONTEXT_TEST(whole_tiles_cover_a_dynamic_size), CONTEXT_TEST(a_guard_on_whole_vectors_loses_its_lane))
