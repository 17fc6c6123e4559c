/* Floor division and its remainder, simplified from known ranges and divisibility. */
#include "index/internal.h"

int64_t tw_gcd(int64_t a, int64_t b) {
    uint64_t x = a < 0 ? -(uint64_t)a : (uint64_t)a, y = b < 0 ? -(uint64_t)b : (uint64_t)b;
    while (y) {
        const uint64_t rest = x % y;
        x = y;
        y = rest;
    }
    return x > INT64_MAX ? 1 : (int64_t)x;
}

int64_t tw_ix_divisor(const tw_ix *e) {
    if (e->kind == TW_IX_MIN || e->kind == TW_IX_MAX || e->kind == TW_IX_MOD)
        return tw_gcd(tw_ix_divisor(e->args[0]), tw_ix_divisor(e->args[1]));
    if (e->kind != TW_IX_SUM) return tw_ix_is_const(e) ? tw_gcd(e->constant, 0) : !tw_ix_equals(e, 0);
    int64_t divisor = e->constant;
    for (int i = 0; i < e->count; i++) divisor = tw_gcd(divisor, tw_wrap_mul(e->factors[i], tw_ix_divisor(e->args[i])));
    return divisor;
}

const tw_ix *tw_ix_exact_quotient(tw_context *ctx, const tw_ix *a, const tw_ix *b) {
    const tw_ix_split split = tw_ix_split_by(ctx, a, b);
    return tw_ix_equals(split.rest, 0) ? split.quotient : NULL;
}

/* tw_ix_split_by, with the rest proved to be from 0 to divisor - 1; false if it is not. */
static bool split_exactly(tw_context *ctx, const tw_ix *e, const tw_ix *divisor, tw_ix_split *out) {
    *out = tw_ix_split_by(ctx, e, divisor);
    if (tw_ix_equals(out->rest, 0)) return true;
    if (tw_ix_is_const(divisor) && out->rest->lo > -TW_IX_INFINITY) {
        const int64_t carried = tw_floor_div(out->rest->lo, divisor->constant);
        if (carried && carried == tw_floor_div(out->rest->hi, divisor->constant))
            *out = (tw_ix_split){tw_ix_plus(ctx, out->quotient, carried),
                                 tw_ix_plus(ctx, out->rest, tw_wrap_mul(-carried, divisor->constant))};
    }
    return tw_ix_nonnegative(ctx, out->rest) && tw_ix_at_most(ctx, tw_ix_plus(ctx, out->rest, 1), divisor);
}

/* Looks for a proper factor g of `divisor` with e = g * u + w and 0 <= w < g, so that only u needs dividing. */
static const tw_ix *common_factor(tw_context *ctx, const tw_ix *e, const tw_ix *divisor, tw_ix_split *split) {
    if (tw_ix_term_count(divisor) > 1 || (tw_ix_term_count(divisor) && tw_ix_constant_term(divisor))) return NULL;
    const bool is_const = tw_ix_is_const(divisor);
    const int64_t number = is_const ? divisor->constant : tw_ix_factor(divisor, 0);
    const int atoms = is_const ? 0 : tw_atom_count(tw_ix_term(divisor, 0));
    for (int i = 0; i < tw_ix_term_count(e) + atoms; i++) {
        const tw_ix *g = i < atoms ? tw_atom(tw_ix_term(divisor, 0), i)
                                   : tw_ix_const(ctx, tw_gcd(number, tw_ix_factor(e, i - atoms)));
        if (g == divisor || g->lo < 0 || tw_ix_equals(g, 1)) continue;
        if (split_exactly(ctx, e, g, split) && !tw_ix_equals(split->quotient, 0)) return g;
    }
    return NULL;
}

/* Divides what is left when the divisor's multiples have been taken out. */
static const tw_ix *divide_rest(tw_context *ctx, const tw_ix *rest, const tw_ix *divisor) {
    tw_ix_split split;
    const tw_ix *g = common_factor(ctx, rest, divisor, &split);
    if (g) return tw_ix_div(ctx, split.quotient, tw_ix_exact_quotient(ctx, divisor, g));

    const tw_ix *atom = tw_ix_term_count(rest) == 1 && tw_ix_factor(rest, 0) == 1 ? tw_ix_term(rest, 0) : NULL;
    if (atom && atom->kind == TW_IX_DIV && atom->args[1]->hi <= TW_MAX_SIZE) {
        const tw_ix *both = tw_ix_mul(ctx, atom->args[1], divisor);
        const tw_ix *shifted =
            tw_ix_add(ctx, atom->args[0], tw_ix_times(ctx, atom->args[1], tw_ix_constant_term(rest)));
        if (!tw_ix_is_const(both) || divisor->constant <= TW_MAX_SIZE / atom->args[1]->constant)
            return tw_ix_div(ctx, shifted, both);
    }
    if (rest->kind == TW_IX_MOD) {
        const tw_ix *parts = tw_ix_exact_quotient(ctx, rest->args[1], divisor);
        if (parts) return tw_ix_mod(ctx, tw_ix_div(ctx, rest->args[0], divisor), parts);
    }
    return tw_ix_binary(ctx, TW_IX_DIV, rest, divisor);
}

const tw_ix *tw_ix_div(tw_context *ctx, const tw_ix *a, const tw_ix *divisor) {
    if (divisor->hi <= 1) return tw_ix_plus(ctx, a, 0); /* which makes a constant of what has only one value */
    tw_ix_split split;
    if (split_exactly(ctx, a, divisor, &split)) return split.quotient;
    return tw_ix_add(ctx, split.quotient, divide_rest(ctx, split.rest, divisor));
}

const tw_ix *tw_ix_ceil_div(tw_context *ctx, const tw_ix *a, const tw_ix *divisor) {
    const tw_ix *exact = divisor->hi > 0 ? tw_ix_exact_quotient(ctx, a, divisor) : NULL;
    return exact ? exact : tw_ix_div(ctx, tw_ix_add(ctx, a, tw_ix_plus(ctx, divisor, -1)), divisor);
}

const tw_ix *tw_ix_mod(tw_context *ctx, const tw_ix *a, const tw_ix *divisor) {
    if (divisor->hi <= 1) return tw_ix_const(ctx, 0);
    tw_ix_split split;
    if (split_exactly(ctx, a, divisor, &split)) return split.rest;
    const tw_ix *rest = split.rest;

    const tw_ix *g = common_factor(ctx, rest, divisor, &split);
    if (g) {
        const tw_ix *upper = tw_ix_mod(ctx, split.quotient, tw_ix_exact_quotient(ctx, divisor, g));
        return tw_ix_add(ctx, tw_ix_mul(ctx, upper, g), split.rest);
    }
    /* An inner remainder by a multiple of the divisor changes nothing. */
    if (rest->kind == TW_IX_MOD && tw_ix_exact_quotient(ctx, rest->args[1], divisor))
        return tw_ix_mod(ctx, rest->args[0], divisor);
    return tw_ix_binary(ctx, TW_IX_MOD, rest, divisor);
}

const tw_ix **tw_ix_delinearise(tw_context *ctx, const tw_ix *position, int rank, const tw_ix *const *shape) {
    const tw_ix **index = TW_NEW(ctx, const tw_ix *, rank);
    for (int i = rank - 1; i > 0; i--) {
        index[i] = tw_ix_mod(ctx, position, shape[i]);
        position = tw_ix_div(ctx, position, shape[i]);
    }
    if (rank) index[0] = tw_ix_equals(shape[0], 1) ? tw_ix_const(ctx, 0) : position;
    return index;
}

/* e >= 0 exactly when e div g >= 0, which is the simpler test when that division comes out even. */
const tw_ix *tw_ix_normalise_test(tw_context *ctx, const tw_ix *e) {
    if (e->kind != TW_IX_SUM) return e;
    int64_t all = 0;
    for (int i = 0; i < e->count; i++) all = tw_gcd(all, e->factors[i]);
    if (all > 1) return tw_ix_normalise_test(ctx, tw_ix_split_by(ctx, e, tw_ix_const(ctx, all)).quotient);
    for (int i = 0; i < e->count; i++) {
        const int64_t g = tw_gcd(e->factors[i], 0);
        tw_ix_split split;
        if (g > 1 && split_exactly(ctx, e, tw_ix_const(ctx, g), &split))
            return tw_ix_normalise_test(ctx, split.quotient);
    }
    return e;
}
