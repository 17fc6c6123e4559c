#include "ir/chain.h"

#include "index/radix.h"

#include <math.h>

static const tw_scalar *real(tw_context *ctx, double value) { return tw_scalar_float(ctx, TW_F32, value); }
static bool is_real(const tw_scalar *s, double value) { return s->kind == TW_SCALAR_CONST && s->value.real == value; }
static bool is_keyed(const tw_scalar *s, tw_ix_list keys) {
    return tw_leaves_have_any(s->leaves, keys.count, keys.items);
}

/* Whether it holds a fold that is the same for all keys. */
static bool has_row_fold(tw_context *ctx, const tw_scalar *s, tw_ix_list keys) {
    if (!tw_scalar_contains(s, TW_SCALAR_FOLD)) return false;
    const tw_scalar_list folds = tw_scalar_nodes(ctx, s, TW_SCALAR_RESULT);
    TW_EACH (fold, folds)
        if (!is_keyed(*fold, keys)) return true;
    return false;
}

const tw_scalar *tw_chain_shift(tw_context *ctx, const tw_scalar *largest) {
    return tw_scalar_select(ctx, tw_scalar_binary(ctx, TW_OP_FOEQ, largest, real(ctx, -INFINITY)), real(ctx, 0),
                            largest);
}

const tw_scalar *tw_chain_weight(tw_context *ctx, const tw_scalar *score, const tw_scalar *largest) {
    return tw_scalar_unary(ctx, TW_OP_EXP, TW_F32,
                           tw_scalar_binary(ctx, TW_OP_SUBF, score, tw_chain_shift(ctx, largest)));
}

/* Taking a term apart */

/* term = exp(score - largest) * factor * scale, where `scale` has `hole` in the place of the largest score. */
typedef struct {
    tw_context *ctx;
    tw_ix_list keys;
    const tw_scalar *hole, *score, *factor;
    const tw_scalar *is_dropped; /* where a select makes the term 0 for all keys */
    tw_type narrowest;
} factoring;

/* The exponent with the hole for its score, from which only what is the same for all keys may be taken or added. */
static const tw_scalar *exponent_at_hole(factoring *f, const tw_scalar *e) {
    const bool adds = tw_is_op(e, TW_OP_ADDF);
    const int side = adds && !is_keyed(e->args[0], f->keys);
    if (!has_row_fold(f->ctx, e, f->keys)) {
        f->score = e;
        return f->hole;
    }
    const tw_scalar *inner = (adds || tw_is_op(e, TW_OP_SUBF)) && !is_keyed(e->args[!side], f->keys)
                                 ? exponent_at_hole(f, e->args[side])
                                 : NULL;
    return inner ? tw_scalar_binary(f->ctx, e->op, inner, e->args[!side]) : NULL;
}

/* Returns the scale, or NULL. */
static const tw_scalar *take_apart(factoring *f, const tw_scalar *term) {
    tw_context *ctx = f->ctx;
    if (tw_type_bits(term->type) < tw_type_bits(f->narrowest)) f->narrowest = term->type;
    if (term->type == TW_F64 || term->type < TW_F16) return NULL;
    const tw_scalar *wide = tw_convert_scalar(ctx, term, TW_F32, false), *const *args = term->args;
    if (!is_keyed(term, f->keys)) return wide;
    if (!tw_scalar_contains(term, TW_SCALAR_FOLD)) {
        f->factor = f->factor ? tw_scalar_binary(ctx, TW_OP_MULF, f->factor, wide) : wide;
        return real(ctx, 1);
    }
    if (term->kind != TW_SCALAR_OP) return NULL;
    const tw_scalar *a = NULL, *b = NULL;
    switch (term->op) {
    case TW_OP_EXTF:
    case TW_OP_TRUNCF: return take_apart(f, args[0]);
    case TW_OP_EXP:
        a = f->score || term->type != TW_F32 ? NULL : exponent_at_hole(f, args[0]);
        return a ? tw_scalar_unary(ctx, TW_OP_EXP, TW_F32, a) : NULL;
    case TW_OP_DIVF:
    case TW_OP_MULF:
        if (term->op == TW_OP_MULF || !is_keyed(args[1], f->keys)) a = take_apart(f, args[0]);
        b = a ? take_apart(f, args[1]) : NULL;
        return b ? tw_scalar_binary(ctx, term->op, a, b) : NULL;
    case TW_OP_SELECT: {
        const int kept = is_real(args[1], 0) ? 2 : 1;
        if (is_keyed(args[0], f->keys) || !is_real(args[3 - kept], 0)) return NULL;
        f->is_dropped = tw_scalar_binary(ctx, TW_OP_ORI, f->is_dropped,
                                         tw_scalar_binary(ctx, TW_OP_XORI, args[0], tw_scalar_bool(ctx, kept == 1)));
        a = take_apart(f, args[kept]);
        return a ? tw_scalar_select(ctx, args[0], kept == 1 ? a : real(ctx, 0), kept == 2 ? a : real(ctx, 0)) : NULL;
    }
    default: return NULL;
    }
}

/* Weights are no longer divided by their total when they are rounded, so a factor must not take them out of range. */
static double bound_of(const tw_scalar *s) {
    if (s->kind == TW_SCALAR_CONST) return tw_type_is_float(s->type) ? fabs(s->value.real) : INFINITY;
    if (s->kind != TW_SCALAR_OP) return INFINITY;
    switch (s->op) {
    case TW_OP_UITOFP: return s->args[0]->type == TW_I1 ? 1 : INFINITY;
    case TW_OP_EXTF:
    case TW_OP_TRUNCF: return bound_of(s->args[0]);
    case TW_OP_SELECT: return fmax(bound_of(s->args[1]), bound_of(s->args[2]));
    case TW_OP_MULF:
        return s->args[1]->kind == TW_SCALAR_CONST || s->args[0]->kind == TW_SCALAR_CONST
                   ? bound_of(s->args[0]) * bound_of(s->args[1])
                   : INFINITY;
    case TW_OP_DIVF:
        return s->args[1]->kind == TW_SCALAR_CONST ? bound_of(s->args[0]) / bound_of(s->args[1]) : INFINITY;
    default: return INFINITY;
    }
}

/* The rules */

typedef struct {
    const tw_derived_chain *chain;
    tw_opcode max_op; /* of the maxima that were met */
    bool has_failed, may_lose_nan;
} restating;

/* Matches a reduction over as many loops as `keys`, with the same extents, and restates its term in those. */
static bool match_over_keys(tw_context *ctx, const tw_scalar *s, tw_ix_list keys, tw_reduction *out) {
    if (!tw_match_reduction(ctx, s, out) || !tw_same_extents(out->loops, keys) || is_keyed(s, keys)) return false;
    out->term = tw_in_loops(ctx, out->term, out->loops, keys);
    return true;
}

/* The boolean under negations, widenings and comparisons with zero. Flips *is_negated for each negation. */
static const tw_scalar *bare_truth(const tw_scalar *s, bool *is_negated) {
    while (s->kind == TW_SCALAR_OP) {
        const bool has_const =
            s->arg_count == 2 && s->args[1]->kind == TW_SCALAR_CONST && !tw_type_is_float(s->args[1]->type);
        if (has_const && (s->op == TW_OP_EQ ? tw_is_false(s->args[1]) : s->op == TW_OP_XORI && s->type == TW_I1))
            *is_negated ^= true;
        else if (s->op != TW_OP_EXTUI && !(has_const && s->op == TW_OP_NE && tw_is_false(s->args[1])))
            break;
        s = s->args[0];
    }
    return s;
}

/* A scale of 0 does not hide weights of NaN, as the select that it stands for does. So that may drop no row with a
 * score of NaN or +inf. A maximum that passes over NaN can be anything in such a row. */
static bool may_drop_nan(const restating *state, tw_context *ctx, const tw_scalar *is_dropped,
                         const tw_scalar *has_keys) {
    const double largest[] = {NAN, INFINITY};
    for (int i = 0; i < TW_COUNT(largest); i++) {
        tw_rewriter in_such_a_row = {ctx};
        tw_bind_scalar(&in_such_a_row, has_keys, tw_scalar_bool(ctx, true));
        tw_bind_scalar(&in_such_a_row, state->chain->total, real(ctx, NAN));
        if (state->max_op != TW_OP_MAXNUMF)
            tw_bind_scalar(&in_such_a_row, state->chain->largest, real(ctx, largest[i]));
        if (!tw_is_false(tw_rewrite(&in_such_a_row, is_dropped))) return true;
    }
    return false;
}

/* The scale of a factored sum. With no keys there is nothing to scale, and the state would give NaN. */
static const tw_scalar *restate_scale(tw_rewriter *rewriter, const factoring *f, const tw_scalar *scale) {
    tw_context *ctx = rewriter->ctx;
    restating *state = rewriter->data;
    tw_bind_scalar(rewriter, f->hole, state->chain->largest);
    const tw_scalar *has_keys = tw_test_less(ctx, tw_ix_const(ctx, 0), tw_ix_volume(ctx, f->keys));
    if (may_drop_nan(state, ctx, tw_rewrite(rewriter, f->is_dropped), has_keys)) state->has_failed = true;
    return tw_scalar_select(ctx, has_keys, tw_rewrite(rewriter, scale), real(ctx, 0));
}

static factoring start_factoring(tw_context *ctx, tw_ix_list keys) {
    return (factoring){ctx, keys, tw_scalar_carried(ctx, TW_F32, tw_fold_token(ctx), 0),
                       .is_dropped = tw_scalar_bool(ctx, false), .narrowest = TW_F32};
}

/* What the fold's terms come to, or NULL. Only a row of -inf alone has a total of 0. */
static const tw_scalar *restate_terms(tw_rewriter *rewriter, const tw_reduction *r) {
    tw_context *ctx = rewriter->ctx;
    restating *state = rewriter->data;
    const tw_derived_chain *c = state->chain;
    if (r->op == TW_OP_MAXIMUMF || r->op == TW_OP_MAXNUMF) {
        state->may_lose_nan |=
            r->op == TW_OP_MAXNUMF && (r->init->kind != TW_SCALAR_CONST || isnan(r->init->value.real));
        state->has_failed |= state->max_op && state->max_op != r->op;
        state->max_op = r->op;
        return r->term == c->score ? c->largest : NULL;
    }
    if (r->op == TW_OP_ADDF) {
        factoring f = start_factoring(ctx, c->output.loops);
        const tw_scalar *scale = take_apart(&f, r->term);
        return scale && f.score == c->score && !f.factor && f.narrowest == TW_F32
                   ? tw_scalar_binary(ctx, TW_OP_MULF, c->total, restate_scale(rewriter, &f, scale))
                   : NULL;
    }
    bool is_negated = false;
    const tw_scalar *test = bare_truth(r->term, &is_negated);
    if (r->op != (is_negated ? TW_OP_ORI : TW_OP_ANDI) || !tw_is_op(test, TW_OP_FOEQ) || test->args[0] != c->score ||
        !is_real(test->args[1], -INFINITY) || (!is_negated && r->term->type != TW_I1))
        return NULL;
    return tw_convert_scalar(ctx, tw_scalar_binary(ctx, is_negated ? TW_OP_FUNE : TW_OP_FOEQ, c->total, real(ctx, 0)),
                             r->term->type, true);
}

static const tw_scalar *restate_fold(tw_rewriter *rewriter, const tw_scalar *s) {
    restating *state = rewriter->data;
    if (s->kind != TW_SCALAR_RESULT) return NULL;
    tw_reduction r;
    const tw_scalar *terms =
        match_over_keys(rewriter->ctx, s, state->chain->output.loops, &r) ? restate_terms(rewriter, &r) : NULL;
    state->has_failed |= !terms;
    return terms ? tw_scalar_binary(rewriter->ctx, r.op, tw_rewrite(rewriter, r.init), terms) : s;
}

/* A maximum that passes over NaN and may start from one is NaN for a row of them, which the state does not show. A
 * weight is then NaN anyway. */
const tw_scalar *tw_in_state(tw_context *ctx, const tw_derived_chain *chain, const tw_scalar *value) {
    restating state = {chain, chain->max_op};
    if (!chain->largest) return NULL;
    value = tw_rewrite(&(tw_rewriter){ctx, restate_fold, &state}, value);
    return state.has_failed || state.may_lose_nan ? NULL : value;
}

static bool derive_state(tw_context *ctx, const tw_scalar *weight, tw_derived_chain *c) {
    enum { LARGEST_FACTOR = 256 };
    factoring f = start_factoring(ctx, c->output.loops);
    const tw_scalar *scale = take_apart(&f, weight);
    if (!scale || !f.score || (f.factor && !(bound_of(f.factor) <= LARGEST_FACTOR) && f.narrowest == TW_F16))
        return false;
    c->score = f.score;
    c->factor = f.factor;
    c->weight_type = f.narrowest;
    c->largest = tw_reduce(ctx, f.keys, TW_OP_MAXIMUMF, real(ctx, -INFINITY), c->score);
    c->total = tw_reduce(ctx, f.keys, TW_OP_ADDF, real(ctx, 0), tw_chain_weight(ctx, c->score, c->largest));
    restating state = {c};
    c->scale = restate_scale(&(tw_rewriter){ctx, restate_fold, &state}, &f, scale);
    c->max_op = state.max_op ? state.max_op : TW_OP_MAXIMUMF;
    return !state.has_failed;
}

/* The weight is rounded once more as it is multiplied, so a last rounding of its own can go. */
static bool take_weight_whole(tw_context *ctx, const tw_scalar *weight, tw_derived_chain *c) {
    while (tw_is_op(weight, TW_OP_EXTF)) weight = weight->args[0];
    c->weight_type = weight->type;
    if (tw_is_op(weight, TW_OP_TRUNCF) && weight->args[0]->type == TW_F32) weight = weight->args[0];
    c->score = tw_convert_scalar(ctx, weight, TW_F32, false);
    return c->weight_type >= TW_F16;
}

static bool find_links(tw_context *ctx, tw_derived_chain *c) {
    const tw_ix_list keys = c->output.loops;
    const tw_scalar_list folds = tw_scalar_nodes(ctx, c->score, TW_SCALAR_RESULT);
    if (!folds.count || folds.count > TW_MAX_LINKS) return false;
    TW_EACH (fold, folds) {
        tw_reduction *link = &c->links[c->link_count++];
        if (!tw_match_reduction(ctx, *fold, link) || link->op != TW_OP_ADDF || (*fold)->type == TW_F64 ||
            !tw_is_contraction(link) || tw_scalar_contains(link->term, TW_SCALAR_FOLD) ||
            tw_scalar_contains(link->init, TW_SCALAR_FOLD) ||
            is_keyed(link->term->args[0], keys) == is_keyed(link->term->args[1], keys))
            return false;
    }
    return true;
}

bool tw_derive_chain(tw_context *ctx, const tw_scalar *s, tw_derived_chain *out) {
    *out = (tw_derived_chain){0};
    if (!tw_match_reduction(ctx, s, &out->output) || out->output.op != TW_OP_ADDF || s->type == TW_F64 ||
        !tw_is_op(out->output.term, TW_OP_MULF) || tw_scalar_contains(out->output.init, TW_SCALAR_FOLD))
        return false;
    const tw_scalar *const *factors = out->output.term->args;
    const int side = tw_scalar_contains(factors[0], TW_SCALAR_FOLD) ? 0 : 1;
    out->value = factors[!side];
    return tw_scalar_contains(factors[side], TW_SCALAR_FOLD) && !tw_scalar_contains(out->value, TW_SCALAR_FOLD) &&
           (has_row_fold(ctx, factors[side], out->output.loops) ? derive_state : take_weight_whole)(ctx, factors[side],
                                                                                                    out) &&
           find_links(ctx, out);
}
