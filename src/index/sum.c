/* Sums and products in normal form. */
#include "index/internal.h"

/* A sum being collected, its terms in order of id. */
typedef struct {
    int count;
    int64_t constant;
    const tw_ix *terms[TW_IX_MAX_TERMS];
    int64_t factors[TW_IX_MAX_TERMS];
} sum;

static _Noreturn void raise_too_large(tw_context *ctx) {
    tw_raise(ctx, TW_UNSUPPORTED, TW_NOWHERE, "an index expression is past the limit of %d terms or %d factors",
             TW_IX_MAX_TERMS, TW_IX_MAX_ATOMS);
}

/* The terms are left unset, since clearing them would take longer than most sums do. */
static void start(sum *s, int64_t constant) {
    s->count = 0;
    s->constant = constant;
}

static void add_term(tw_context *ctx, sum *s, const tw_ix *term, int64_t factor) {
    if (term->lo == term->hi) {
        s->constant = tw_wrap_add(s->constant, tw_wrap_mul(term->lo, factor));
        return;
    }
    int at = 0;
    while (at < s->count && s->terms[at]->id < term->id) at++;
    if (at == s->count || s->terms[at] != term) {
        if (s->count == TW_IX_MAX_TERMS) raise_too_large(ctx);
        for (int i = s->count++; i > at; i--) {
            s->terms[i] = s->terms[i - 1];
            s->factors[i] = s->factors[i - 1];
        }
        s->terms[at] = term;
        s->factors[at] = 0;
    }
    s->factors[at] = tw_wrap_add(s->factors[at], factor);
    if (s->factors[at]) return;
    for (s->count--; at < s->count; at++) {
        s->terms[at] = s->terms[at + 1];
        s->factors[at] = s->factors[at + 1];
    }
}

static void add_scaled(tw_context *ctx, sum *s, const tw_ix *e, int64_t scale) {
    s->constant = tw_wrap_add(s->constant, tw_wrap_mul(tw_ix_constant_term(e), scale));
    for (int i = 0; i < tw_ix_term_count(e); i++)
        add_term(ctx, s, tw_ix_term(e, i), tw_wrap_mul(tw_ix_factor(e, i), scale));
}

static bool has_division(const tw_ix *term) {
    for (int i = 0; i < tw_atom_count(term); i++)
        if (tw_atom(term, i)->kind == TW_IX_DIV || tw_atom(term, i)->kind == TW_IX_MOD) return true;
    return false;
}

/* Whether `part` has a division, and the sum has each of its terms that do, with the same factor. */
static bool has_divisions_of(const sum *s, const tw_ix *part) {
    int matched = 0;
    for (int i = 0; i < tw_ix_term_count(part); i++) {
        if (!has_division(tw_ix_term(part, i))) continue;
        int at = 0;
        while (at < s->count && s->terms[at] != tw_ix_term(part, i)) at++;
        if (at == s->count || s->factors[at] != tw_ix_factor(part, i)) return false;
        matched++;
    }
    return matched > 0;
}

/* With weight * (x mod d) in the sum, tries
 *     (x div d) * d + x mod d = x, and then
 *     (x div d mod m) * d + x mod d = x mod dm. */
static bool recombine_mod(tw_context *ctx, sum *s, const tw_ix *mod, const tw_ix *weight) {
    const tw_ix *x = mod->args[0], *d = mod->args[1];
    const tw_ix *upper = tw_ix_div(ctx, x, d), *whole = x, *upper_weight = tw_ix_mul(ctx, weight, d);
    bool found = has_divisions_of(s, tw_ix_mul(ctx, upper, upper_weight));
    for (int i = 0; i < s->count && !found; i++)
        for (int j = 0; j < tw_atom_count(s->terms[i]) && !found; j++) {
            const tw_ix *other = tw_atom(s->terms[i], j);
            if (other->kind != TW_IX_MOD || other->args[0] != upper) continue;
            if (!has_divisions_of(s, tw_ix_mul(ctx, other, upper_weight))) continue;
            found = true;
            upper = other;
            whole = tw_ix_binary(ctx, TW_IX_MOD, x, tw_ix_mul(ctx, d, other->args[1]));
        }
    if (!found) return false;
    add_scaled(ctx, s, tw_ix_mul(ctx, mod, weight), -1);
    add_scaled(ctx, s, tw_ix_mul(ctx, upper, upper_weight), -1);
    add_scaled(ctx, s, tw_ix_mul(ctx, whole, weight), 1);
    return true;
}

static bool recombine(tw_context *ctx, sum *s) {
    enum { DEEPEST = 10 }; /* it divides, which adds again, so each level of a remainder multiplies the work */
    int divisions = 0;
    for (int i = 0; i < s->count; i++) divisions += has_division(s->terms[i]);
    for (int i = 0; i < s->count && divisions > 1; i++)
        for (int j = 0; j < tw_atom_count(s->terms[i]); j++) {
            const tw_ix *atom = tw_atom(s->terms[i], j);
            if (atom->kind != TW_IX_MOD || atom->depth > DEEPEST) continue;
            const tw_ix *others = tw_term_quotient(ctx, s->terms[i], atom);
            if (has_division(others) || has_division(atom->args[1]) || tw_ix_term_count(atom->args[1]) > 1) continue;
            if (recombine_mod(ctx, s, atom, tw_ix_times(ctx, others, s->factors[i]))) return true;
        }
    return false;
}

static const tw_ix *finish_as_it_is(tw_context *ctx, const sum *s) {
    if (!s->count) return tw_ix_const(ctx, s->constant);
    if (s->count == 1 && s->factors[0] == 1 && !s->constant) return s->terms[0];
    const tw_ix node = {TW_IX_SUM, .constant = s->constant, .count = s->count, .args = s->terms, .factors = s->factors};
    return tw_ix_intern(ctx, node);
}

static const tw_ix *finish(tw_context *ctx, sum *s) {
    for (int rounds = 0; rounds < TW_IX_MAX_ATOMS && recombine(ctx, s);) rounds++;
    return finish_as_it_is(ctx, s);
}

static const tw_ix *add_times(tw_context *ctx, const tw_ix *a, const tw_ix *b, int64_t scale) {
    sum s;
    start(&s, 0);
    add_scaled(ctx, &s, a, 1);
    add_scaled(ctx, &s, b, scale);
    return finish(ctx, &s);
}

const tw_ix *tw_ix_add(tw_context *ctx, const tw_ix *a, const tw_ix *b) { return add_times(ctx, a, b, 1); }
const tw_ix *tw_ix_sub(tw_context *ctx, const tw_ix *a, const tw_ix *b) { return add_times(ctx, a, b, -1); }

static const tw_ix *affine(tw_context *ctx, const tw_ix *a, int64_t factor, int64_t constant) {
    sum s;
    start(&s, constant);
    add_scaled(ctx, &s, a, factor);
    return finish_as_it_is(ctx, &s);
}

const tw_ix *tw_ix_plus(tw_context *ctx, const tw_ix *a, int64_t constant) { return affine(ctx, a, 1, constant); }
const tw_ix *tw_ix_times(tw_context *ctx, const tw_ix *a, int64_t factor) { return affine(ctx, a, factor, 0); }

static const tw_ix *make_term(tw_context *ctx, int count, const tw_ix *const *atoms) {
    if (count <= 1) return count ? atoms[0] : tw_ix_const(ctx, 1);
    return tw_ix_intern(ctx, (tw_ix){.kind = TW_IX_PRODUCT, .count = count, .args = atoms});
}

static const tw_ix *multiply_terms(tw_context *ctx, const tw_ix *a, const tw_ix *b) {
    const int a_count = tw_atom_count(a), b_count = tw_atom_count(b);
    if (a_count + b_count > TW_IX_MAX_ATOMS) raise_too_large(ctx);
    const tw_ix *atoms[TW_IX_MAX_ATOMS];
    for (int i = 0, j = 0; i + j < a_count + b_count;) {
        const bool from_a = j == b_count || (i < a_count && tw_atom(a, i)->id <= tw_atom(b, j)->id);
        const int at = i + j;
        atoms[at] = from_a ? tw_atom(a, i++) : tw_atom(b, j++);
    }
    return make_term(ctx, a_count + b_count, atoms);
}

const tw_ix *tw_ix_mul(tw_context *ctx, const tw_ix *a, const tw_ix *b) {
    if (a->lo == a->hi) return tw_ix_times(ctx, b, a->lo);
    if (b->lo == b->hi) return tw_ix_times(ctx, a, b->lo);
    sum s;
    start(&s, 0);
    add_scaled(ctx, &s, b, tw_ix_constant_term(a));
    for (int i = 0; i < tw_ix_term_count(a); i++) {
        const tw_ix *term = tw_ix_term(a, i);
        add_term(ctx, &s, term, tw_wrap_mul(tw_ix_factor(a, i), tw_ix_constant_term(b)));
        for (int j = 0; j < tw_ix_term_count(b); j++)
            add_term(ctx, &s, multiply_terms(ctx, term, tw_ix_term(b, j)),
                     tw_wrap_mul(tw_ix_factor(a, i), tw_ix_factor(b, j)));
    }
    return finish_as_it_is(ctx, &s);
}

const tw_ix *tw_ix_product(tw_context *ctx, int count, const tw_ix *const *factors) {
    const tw_ix *product = tw_ix_const(ctx, 1);
    for (int i = 0; i < count; i++) product = tw_ix_mul(ctx, product, factors[i]);
    return product;
}

const tw_ix *tw_term_quotient(tw_context *ctx, const tw_ix *term, const tw_ix *divisor) {
    const tw_ix *atoms[TW_IX_MAX_ATOMS];
    int kept = 0, removed = 0;
    for (int i = 0; i < tw_atom_count(term); i++) {
        if (removed < tw_atom_count(divisor) && tw_atom(term, i) == tw_atom(divisor, removed))
            removed++;
        else
            atoms[kept++] = tw_atom(term, i);
    }
    return removed == tw_atom_count(divisor) ? make_term(ctx, kept, atoms) : NULL;
}

static bool divides(int64_t divisor, int64_t value) { return divisor == -1 || value % divisor == 0; }
static int64_t divided(int64_t value, int64_t divisor) {
    return divisor == -1 ? tw_wrap_mul(value, -1) : value / divisor;
}

/* The quotient comes from the divisor's last term; a divisor of several terms then moves the others into the rest. */
tw_ix_split tw_ix_split_by(tw_context *ctx, const tw_ix *e, const tw_ix *divisor) {
    const int last = tw_ix_term_count(divisor) - 1;
    const int64_t factor = last < 0 ? divisor->constant : tw_ix_factor(divisor, last);
    sum quotient;
    start(&quotient, last < 0 && factor > 0 ? tw_floor_div(tw_ix_constant_term(e), factor) : 0);
    for (int i = 0; i < tw_ix_term_count(e) && factor; i++) {
        if (!divides(factor, tw_ix_factor(e, i))) continue;
        const tw_ix *term =
            last < 0 ? tw_ix_term(e, i) : tw_term_quotient(ctx, tw_ix_term(e, i), tw_ix_term(divisor, last));
        if (term) add_term(ctx, &quotient, term, divided(tw_ix_factor(e, i), factor));
    }
    const tw_ix *q = finish_as_it_is(ctx, &quotient);
    return (tw_ix_split){q, tw_ix_equals(q, 0) ? e : tw_ix_sub(ctx, e, tw_ix_mul(ctx, q, divisor))};
}

const tw_ix *tw_ix_linearise(tw_context *ctx, int rank, const tw_ix *const *index, const tw_ix *const *shape) {
    const tw_ix *position = tw_ix_const(ctx, 0);
    for (int i = 0; i < rank; i++) position = tw_ix_add(ctx, tw_ix_mul(ctx, position, shape[i]), index[i]);
    return position;
}

const tw_ix *tw_ix_rebuild(tw_context *ctx, const tw_ix *e, const tw_ix *const *args) {
    switch (e->kind) {
    case TW_IX_SUM: {
        sum s;
        start(&s, e->constant);
        for (int i = 0; i < e->count; i++) add_scaled(ctx, &s, args[i], e->factors[i]);
        return finish(ctx, &s);
    }
    case TW_IX_PRODUCT: return tw_ix_product(ctx, e->count, args);
    case TW_IX_DIV: return tw_ix_div(ctx, args[0], args[1]);
    case TW_IX_MOD: return tw_ix_mod(ctx, args[0], args[1]);
    case TW_IX_MIN: return tw_ix_min(ctx, args[0], args[1]);
    case TW_IX_MAX: return tw_ix_max(ctx, args[0], args[1]);
    default: return e;
    }
}

const tw_ix *tw_ix_substitute(tw_context *ctx, const tw_ix *e, const tw_ix *leaf, const tw_ix *value) {
    if (e == leaf) return value;
    if (!e->count || !tw_leaves_have(e->leaves, leaf)) return e;
    const tw_ix **args = TW_NEW(ctx, const tw_ix *, e->count);
    for (int i = 0; i < e->count; i++) args[i] = tw_ix_substitute(ctx, e->args[i], leaf, value);
    return tw_ix_rebuild(ctx, e, args);
}
