/* Symbolic bounds: proving inequalities, and the interval that an expression covers. */
#include "index/internal.h"

#include <math.h>

enum { PROOF_STEPS = 24 };

/* The newest atom that is not a symbol. Its bounds are made of older nodes, so eliminating it makes progress. */
static const tw_ix *newest_atom(const tw_ix *e) {
    const tw_ix *newest = NULL;
    for (int i = 0; i < tw_ix_term_count(e); i++)
        for (int j = 0; j < tw_atom_count(tw_ix_term(e, i)); j++) {
            const tw_ix *atom = tw_atom(tw_ix_term(e, i), j);
            if (atom->kind != TW_IX_SYMBOL && (!newest || atom->id > newest->id)) newest = atom;
        }
    return newest;
}

static bool prove(tw_context *ctx, const tw_ix *e, int *steps);

static double coefficient_total(const tw_ix *e) {
    double total = fabs((double)tw_ix_constant_term(e));
    for (int i = 0; i < tw_ix_term_count(e); i++) total += fabs((double)tw_ix_factor(e, i));
    return total;
}

/* A coefficient that wrapped around would prove anything. */
static bool product_fits(const tw_ix *a, const tw_ix *b) {
    return coefficient_total(a) * coefficient_total(b) < 0x1p62;
}

static bool prove_with(tw_context *ctx, tw_ix_split e, const tw_ix *bound, int *steps) {
    if (!product_fits(e.quotient, bound) || coefficient_total(e.rest) >= 0x1p62) return false;
    return prove(ctx, tw_ix_add(ctx, e.rest, tw_ix_mul(ctx, e.quotient, bound)), steps);
}

/* Uses x - d + 1 <= (x div d) * d <= x, scaling the whole inequality by d unless the weight already is. */
static bool prove_division(tw_context *ctx, tw_ix_split e, const tw_ix *atom, bool needs_lower, int *steps) {
    const tw_ix *d = atom->args[1], *slack = tw_ix_plus(ctx, d, -1);
    const tw_ix *bound = needs_lower ? tw_ix_sub(ctx, atom->args[0], slack) : atom->args[0];
    const tw_ix *weight = tw_ix_exact_quotient(ctx, e.quotient, d);
    if (weight) return prove_with(ctx, (tw_ix_split){weight, e.rest}, bound, steps);
    if (!product_fits(e.rest, d)) return false;
    return prove_with(ctx, (tw_ix_split){e.quotient, tw_ix_add(ctx, tw_ix_mul(ctx, e.rest, d), slack)}, bound, steps);
}

/* Replaces one atom after another by its least favourable bound. */
static bool prove(tw_context *ctx, const tw_ix *e, int *steps) {
    if (e->lo >= 0 || e->hi < 0) return e->lo >= 0;
    const tw_ix *atom = newest_atom(e);
    if (!atom || --*steps < 0) return false;
    const tw_ix_split split = tw_ix_split_by(ctx, e, atom);
    const bool needs_lower = split.quotient->lo >= 0;
    if ((!needs_lower && split.quotient->hi > 0) || newest_atom(split.quotient) == atom) return false;
    switch (atom->kind) {
    case TW_IX_VAR:
    case TW_IX_MOD: {
        const tw_ix *limit = atom->kind == TW_IX_VAR ? atom->extent : atom->args[1];
        return prove_with(ctx, split, needs_lower ? tw_ix_const(ctx, 0) : tw_ix_plus(ctx, limit, -1), steps);
    }
    case TW_IX_DIV: return prove_division(ctx, split, atom, needs_lower, steps);
    case TW_IX_MIN:
    case TW_IX_MAX:
        if (needs_lower == (atom->kind == TW_IX_MIN))
            return prove_with(ctx, split, atom->args[0], steps) && prove_with(ctx, split, atom->args[1], steps);
        return prove_with(ctx, split, atom->args[0], steps) || prove_with(ctx, split, atom->args[1], steps);
    default: return false;
    }
}

bool tw_ix_nonnegative(tw_context *ctx, const tw_ix *e) {
    int steps = PROOF_STEPS;
    return prove(ctx, e, &steps);
}

bool tw_ix_at_most(tw_context *ctx, const tw_ix *a, const tw_ix *b) {
    if (a->hi <= b->lo || a->lo > b->hi) return a->hi <= b->lo;
    return tw_ix_nonnegative(ctx, tw_ix_sub(ctx, b, a));
}

static const tw_ix *extremum(tw_context *ctx, tw_ix_kind kind, const tw_ix *a, const tw_ix *b) {
    if (tw_ix_at_most(ctx, a, b)) return kind == TW_IX_MIN ? a : b;
    if (tw_ix_at_most(ctx, b, a)) return kind == TW_IX_MIN ? b : a;
    return a->id < b->id ? tw_ix_binary(ctx, kind, a, b) : tw_ix_binary(ctx, kind, b, a);
}

const tw_ix *tw_ix_min(tw_context *ctx, const tw_ix *a, const tw_ix *b) { return extremum(ctx, TW_IX_MIN, a, b); }
const tw_ix *tw_ix_max(tw_context *ctx, const tw_ix *a, const tw_ix *b) { return extremum(ctx, TW_IX_MAX, a, b); }

const tw_ix *tw_ix_stride(tw_context *ctx, const tw_ix *e, const tw_ix *var) {
    if (!tw_leaves_have(e->leaves, var)) return tw_ix_const(ctx, 0);
    const tw_ix_split split = tw_ix_split_by(ctx, e, var);
    const bool is_linear = !tw_leaves_have(split.quotient->leaves, var) && !tw_leaves_have(split.rest->leaves, var);
    return is_linear ? split.quotient : NULL;
}

typedef struct {
    tw_context *ctx;
    int count;
    const tw_ix *const *vars;
    const tw_interval *intervals;
} box;

static tw_interval interval_in(const box *b, const tw_ix *e);

static tw_interval constant_interval(tw_context *ctx, const tw_ix *e) {
    return (tw_interval){e->lo > -TW_IX_INFINITY ? tw_ix_const(ctx, e->lo) : NULL,
                         e->hi < TW_IX_INFINITY ? tw_ix_const(ctx, e->hi) : NULL};
}

/* Applies an operation that rises with both operands to both ends. */
static tw_interval rising(tw_context *ctx, const tw_ix *(*apply)(tw_context *, const tw_ix *, const tw_ix *),
                          tw_interval a, tw_interval b) {
    return (tw_interval){a.lo && b.lo ? apply(ctx, a.lo, b.lo) : NULL, a.hi && b.hi ? apply(ctx, a.hi, b.hi) : NULL};
}

static tw_interval sum_interval(const box *b, const tw_ix *e) {
    const tw_ix *constant = tw_ix_const(b->ctx, e->constant);
    tw_interval total = {constant, constant};
    for (int i = 0; i < e->count; i++) {
        const tw_ix *factor = tw_ix_const(b->ctx, e->factors[i]);
        const tw_interval term = rising(b->ctx, tw_ix_mul, interval_in(b, e->args[i]), (tw_interval){factor, factor});
        total = rising(b->ctx, tw_ix_add, total, e->factors[i] > 0 ? term : (tw_interval){term.hi, term.lo});
    }
    return total;
}

/* A product of a fixed part and one moving atom has its extremes at that atom's ends, in an order set by the sign. */
static tw_interval product_interval(const box *b, const tw_ix *e) {
    tw_context *ctx = b->ctx;
    const tw_ix *fixed = tw_ix_const(ctx, 1);
    tw_interval moving = {fixed, fixed};
    int moving_count = 0;
    bool all_nonnegative = true;
    for (int i = 0; i < e->count; i++) {
        if (!tw_leaves_have_any(e->args[i]->leaves, b->count, b->vars)) {
            fixed = tw_ix_mul(ctx, fixed, e->args[i]);
            continue;
        }
        const tw_interval atom = interval_in(b, e->args[i]);
        all_nonnegative &= atom.lo && tw_ix_nonnegative(ctx, atom.lo);
        moving = rising(ctx, tw_ix_mul, moving, atom);
        moving_count++;
    }
    if ((moving_count > 1 && !all_nonnegative) || !moving.lo || !moving.hi) return constant_interval(ctx, e);
    const tw_interval ends = rising(ctx, tw_ix_mul, moving, (tw_interval){fixed, fixed});
    if (fixed->lo >= 0) return ends;
    return (tw_interval){tw_ix_min(ctx, ends.lo, ends.hi), tw_ix_max(ctx, ends.lo, ends.hi)};
}

static tw_interval division_interval(const box *b, const tw_ix *e) {
    tw_context *ctx = b->ctx;
    const tw_ix *d = e->args[1];
    if (tw_leaves_have_any(d->leaves, b->count, b->vars)) return constant_interval(ctx, e);
    const tw_interval x = interval_in(b, e->args[0]), quotient = rising(ctx, tw_ix_div, x, (tw_interval){d, d});
    if (e->kind == TW_IX_DIV) return quotient;
    if (quotient.lo && quotient.lo == quotient.hi) return rising(ctx, tw_ix_mod, x, (tw_interval){d, d});
    return (tw_interval){tw_ix_const(ctx, 0), tw_ix_plus(ctx, d, -1)};
}

static tw_interval interval_in(const box *b, const tw_ix *e) {
    if (!tw_leaves_have_any(e->leaves, b->count, b->vars)) return (tw_interval){e, e};
    for (int i = 0; i < b->count; i++)
        if (e == b->vars[i]) return b->intervals[i];
    switch (e->kind) {
    case TW_IX_SUM: return sum_interval(b, e);
    case TW_IX_PRODUCT: return product_interval(b, e);
    case TW_IX_DIV:
    case TW_IX_MOD: return division_interval(b, e);
    case TW_IX_MIN: return rising(b->ctx, tw_ix_min, interval_in(b, e->args[0]), interval_in(b, e->args[1]));
    case TW_IX_MAX: return rising(b->ctx, tw_ix_max, interval_in(b, e->args[0]), interval_in(b, e->args[1]));
    default: return constant_interval(b->ctx, e);
    }
}

tw_interval tw_ix_interval(tw_context *ctx, const tw_ix *e, int count, const tw_ix *const *vars,
                           const tw_interval *intervals) {
    return interval_in(&(box){ctx, count, vars, intervals}, e);
}
