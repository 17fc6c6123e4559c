/* Recognising attention: a sum over keys whose weights are a softmax of scores that hold one contraction. */
#include "ir/reduction.h"

#include <math.h>

static bool is_real(const tw_scalar *s, double value) { return s->kind == TW_SCALAR_CONST && s->value.real == value; }

/* Matches a reduction over as many loops as `keys`, with the same extents, and restates its term in those. */
static bool match_over_keys(tw_context *ctx, const tw_scalar *s, tw_ix_list keys, tw_reduction *out) {
    if (!tw_match_reduction(ctx, s, out) || out->loops.count != keys.count ||
        tw_leaves_have_any(s->leaves, keys.count, keys.items))
        return false;
    tw_rewriter rewriter = {ctx};
    for (int i = 0; i < keys.count; i++) {
        if (out->loops.items[i]->extent != keys.items[i]->extent) return false;
        tw_bind(&rewriter, out->loops.items[i], keys.items[i]);
    }
    out->term = tw_rewrite(&rewriter, out->term);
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

/* "No score is above -inf", as PyTorch's safe softmax spells it. */
static bool is_empty_row_test(tw_context *ctx, const tw_scalar *test, const tw_attention *attention) {
    bool test_negated = false, term_negated = false;
    tw_reduction any;
    if (!match_over_keys(ctx, bare_truth(test, &test_negated), attention->output.loops, &any)) return false;
    const tw_scalar *term = bare_truth(any.term, &term_negated);
    const bool says_all =
        any.op == TW_OP_ANDI && any.init->type == TW_I1 && tw_is_true(any.init) && !test_negated && !term_negated;
    const bool says_none_is_not = any.op == TW_OP_ORI && tw_is_false(any.init) && test_negated && term_negated;
    return (says_all || says_none_is_not) && tw_is_op(term, TW_OP_FOEQ) && term->args[0] == attention->score &&
           is_real(term->args[1], -INFINITY);
}

/* d, where `s` is x / d or x * (1 / d); or NULL. */
static const tw_scalar *divisor_of(const tw_scalar *s) {
    if (tw_is_op(s, TW_OP_DIVF)) return s->args[1];
    const tw_scalar *factor = tw_is_op(s, TW_OP_MULF) ? s->args[1] : NULL;
    return factor && tw_is_op(factor, TW_OP_DIVF) && is_real(factor->args[0], 1) ? factor->args[1] : NULL;
}

static bool match_softmax(tw_context *ctx, const tw_scalar *weight, tw_attention *out) {
    const tw_scalar *total = divisor_of(weight);
    if (!total) return false;
    const tw_scalar *power = weight->args[0];
    if (power->type != TW_F32 || !tw_is_op(power, TW_OP_EXP) || !tw_is_op(power->args[0], TW_OP_SUBF)) return false;
    out->score = power->args[0]->args[0];

    const tw_scalar *largest = power->args[0]->args[1];
    for (int i = 0; i < 2; i++)
        if (tw_is_op(largest, TW_OP_MAXIMUMF) && is_real(largest->args[i], -INFINITY)) largest = largest->args[1 - i];
    tw_reduction sum, max;
    if (!match_over_keys(ctx, total, out->output.loops, &sum) || sum.op != TW_OP_ADDF || sum.term != power)
        return false;
    if (!match_over_keys(ctx, largest, out->output.loops, &max) || max.term != out->score) return false;
    /* maxnumf passes over the NaN that it may start from. */
    const tw_scalar *is_passed_over =
        max.op == TW_OP_MAXNUMF ? tw_scalar_binary(ctx, TW_OP_FUNO, max.init, max.init) : tw_scalar_bool(ctx, false);
    out->max_init = tw_scalar_select(ctx, is_passed_over, tw_scalar_float(ctx, TW_F32, -INFINITY), max.init);
    out->sum_init = sum.init;
    out->max_op = max.op;
    return max.op == TW_OP_MAXIMUMF || max.op == TW_OP_MAXNUMF;
}

static bool match_weights(tw_context *ctx, const tw_scalar *weight, tw_attention *out) {
    const tw_scalar *empty_row = NULL;
    out->weight_type = weight->type;
    while (weight->kind == TW_SCALAR_OP) {
        if (weight->op == TW_OP_SELECT && !empty_row && is_real(weight->args[1], 0))
            empty_row = weight->args[0];
        else if (weight->op != TW_OP_EXTF && weight->op != TW_OP_TRUNCF)
            break;
        weight = weight->args[weight->arg_count - 1];
        if (tw_type_bits(weight->type) < tw_type_bits(out->weight_type)) out->weight_type = weight->type;
    }
    out->zeroes_empty_rows = empty_row;
    return out->weight_type >= TW_F16 && match_softmax(ctx, weight, out) &&
           (!empty_row || is_empty_row_test(ctx, empty_row, out));
}

bool tw_match_attention(tw_context *ctx, const tw_scalar *s, tw_attention *out) {
    if (!tw_match_reduction(ctx, s, &out->output) || out->output.op != TW_OP_ADDF || s->type == TW_F64 ||
        !tw_is_op(out->output.term, TW_OP_MULF))
        return false;
    const tw_scalar *const *factors = out->output.term->args;
    const int weights = tw_scalar_contains(factors[0], TW_SCALAR_FOLD) ? 0 : 1;
    out->value = factors[1 - weights];
    if (tw_scalar_contains(out->value, TW_SCALAR_FOLD) || !match_weights(ctx, factors[weights], out)) return false;
    const tw_scalar_list results = tw_scalar_nodes(ctx, out->score, TW_SCALAR_RESULT);
    return results.count == 1 && tw_match_reduction(ctx, results.items[0], &out->products) &&
           out->products.op == TW_OP_ADDF && results.items[0]->type != TW_F64 && tw_is_contraction(&out->products);
}
