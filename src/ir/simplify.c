/* Making scalar ops: constants fold, exact identities apply, and arithmetic on indices joins the index algebra. */
#include "ir/scalar.h"

#include <math.h>

static bool is_const(const tw_scalar *s) { return s->kind == TW_SCALAR_CONST; }
static bool is_int(const tw_scalar *s, int64_t value) { return is_const(s) && s->value.integer == value; }

static bool is_real(const tw_scalar *s, double value) {
    return is_const(s) && s->value.real == value && !signbit(s->value.real) == !signbit(value);
}

static double known_magnitude(const tw_ix *e) { return fmax(fabs((double)e->lo), fabs((double)e->hi)); }

/* How large `e` can get, if no dynamic size, and no product of different ones, counts more elements than a machine
 * holds. */
static double magnitude(const tw_ix *e) {
    const double most_elements = 0x1p36, known = known_magnitude(e);
    if (known <= most_elements) return known;
    double total = e->kind == TW_IX_PRODUCT ? 1 : fabs((double)e->constant);
    switch (e->kind) {
    case TW_IX_VAR:
    case TW_IX_SYMBOL: return known <= (double)TW_MAX_SIZE ? most_elements : known;
    case TW_IX_SUM:
        for (int i = 0; i < e->count; i++) total += fabs((double)e->factors[i]) * magnitude(e->args[i]);
        return total;
    case TW_IX_PRODUCT:
        for (int i = 0, sizes = 0; i < e->count; i++) {
            const double atom = magnitude(e->args[i]);
            const bool is_size = atom < known_magnitude(e->args[i]) && e->leaves.count >= e->count;
            total *= is_size && sizes++ ? atom / most_elements : atom;
        }
        return total;
    case TW_IX_DIV: return magnitude(e->args[0]) / (double)tw_max(e->args[1]->lo, 1);
    case TW_IX_MOD: return magnitude(e->args[1]);
    case TW_IX_MIN:
    case TW_IX_MAX: return fmax(magnitude(e->args[0]), magnitude(e->args[1]));
    default: return known;
    }
}

/* The algebra assumes that nothing wraps, so it takes sizes and positions but not the arithmetic of a hash. */
static bool cannot_wrap(const tw_ix *e) { return magnitude(e) < 0x1p61; }

static const tw_ix *as_index(tw_context *ctx, const tw_scalar *s) {
    /* Beyond these, products would grow faster than they simplify. */
    enum { DEEPEST = 15, HEAVIEST = 1000, MOST_TERMS = 8 };
    if (tw_type_is_float(s->type) || tw_type_bits(s->type) != 64 || (!is_const(s) && s->kind != TW_SCALAR_INDEX))
        return NULL;
    const tw_ix *e = tw_scalar_to_ix(ctx, s);
    const bool is_small = e->depth <= DEEPEST && e->weight <= HEAVIEST && tw_ix_term_count(e) <= MOST_TERMS;
    return is_small && cannot_wrap(e) ? e : NULL;
}

static const tw_ix *index_arithmetic(tw_context *ctx, tw_opcode op, const tw_ix *a, const tw_ix *b) {
    const bool is_natural = a->lo >= 0 && b->lo > 0;
    switch (op) {
    case TW_OP_ADDI: return tw_ix_add(ctx, a, b);
    case TW_OP_SUBI: return tw_ix_sub(ctx, a, b);
    case TW_OP_MULI: return tw_ix_mul(ctx, a, b); /* exact modulo 2^64, and the caller checks the result */
    case TW_OP_MINSI: return tw_ix_min(ctx, a, b);
    case TW_OP_MAXSI: return tw_ix_max(ctx, a, b);
    case TW_OP_MINUI: return a->lo >= 0 && b->lo >= 0 ? tw_ix_min(ctx, a, b) : NULL;
    case TW_OP_MAXUI: return a->lo >= 0 && b->lo >= 0 ? tw_ix_max(ctx, a, b) : NULL;
    case TW_OP_FLOORDIVSI: return b->lo > 0 ? tw_ix_div(ctx, a, b) : NULL;
    case TW_OP_CEILDIVSI: return b->lo > 0 ? tw_ix_ceil_div(ctx, a, b) : NULL;
    case TW_OP_CEILDIVUI: return is_natural ? tw_ix_ceil_div(ctx, a, b) : NULL;
    case TW_OP_DIVSI:
    case TW_OP_DIVUI:
        /* Exporters infer a size by dividing one product of sizes by another. MLIR leaves dividing by 0 undefined. */
        if (a->lo >= 0 && b->lo == 0 && b->hi > 0) return tw_ix_exact_quotient(ctx, a, b);
        return is_natural ? tw_ix_div(ctx, a, b) : NULL;
    case TW_OP_REMSI:
    case TW_OP_REMUI: return is_natural ? tw_ix_mod(ctx, a, b) : NULL;
    default: return NULL;
    }
}

static const tw_scalar *index_comparison(tw_context *ctx, tw_opcode op, const tw_ix *a, const tw_ix *b) {
    if ((op == TW_OP_ULT || op == TW_OP_ULE) && (a->lo < 0 || b->lo < 0)) return NULL;
    switch (op) {
    case TW_OP_EQ: return tw_test_equal(ctx, a, b);
    case TW_OP_NE: return tw_test_not(ctx, tw_test_equal(ctx, a, b));
    case TW_OP_SLT:
    case TW_OP_ULT: return tw_test_less(ctx, a, b);
    default: return tw_test_at_most(ctx, a, b);
    }
}

static const tw_scalar *simplify_on_indices(tw_context *ctx, tw_opcode op, tw_type type, const tw_scalar *const *args) {
    const tw_ix *a = as_index(ctx, args[0]), *b = a ? as_index(ctx, args[1]) : NULL;
    if (!b) return NULL;
    if (tw_ops[op].signature == TW_SIGNATURE_COMPARE_INT) return index_comparison(ctx, op, a, b);
    const tw_ix *e = index_arithmetic(ctx, op, a, b);
    return e && cannot_wrap(e) ? tw_scalar_index(ctx, type, e) : NULL;
}

static bool is_commutative(tw_opcode op) {
    return op == TW_OP_ADDI || op == TW_OP_MULI || op == TW_OP_ANDI || op == TW_OP_ORI || op == TW_OP_XORI ||
           op == TW_OP_ADDF || op == TW_OP_MULF;
}

/* A power of two whose reciprocal is a normal number in every type from f16 up. */
static bool has_exact_reciprocal(const tw_scalar *s) {
    int exponent;
    return is_const(s) && s->type >= TW_F16 && fabs(frexp(s->value.real, &exponent)) == 0.5 && exponent <= 14 &&
           exponent >= -12;
}

/* A constant operand of a commutative op is the second. */
static const tw_scalar *simplify_binary(tw_context *ctx, tw_opcode op, const tw_scalar *a, const tw_scalar *b) {
    switch (op) {
    case TW_OP_ADDI:
    case TW_OP_SUBI: return is_int(b, 0) ? a : NULL;
    case TW_OP_MULI: return is_int(b, 1) ? a : NULL;
    case TW_OP_ANDI:
    case TW_OP_ORI: {
        const int64_t neutral = op == TW_OP_ANDI ? -1 : 0;
        if (is_int(b, neutral) || a == b || (tw_is_op(a, op) && (a->args[0] == b || a->args[1] == b))) return a;
        return is_int(b, ~neutral) && !tw_scalar_contains(a, TW_SCALAR_FAULT) ? b : NULL;
    }
    case TW_OP_XORI:
        if (is_int(b, -1) && a->kind == TW_SCALAR_TEST) return tw_test_less(ctx, a->index[0], tw_ix_const(ctx, 0));
        return is_int(b, 0) ? a : tw_is_op(a, op) && a->args[1] == b ? a->args[0] : NULL;
    case TW_OP_SLT: /* exporters wrap a negative index round, though the index was clamped just before */
        if (!is_int(b, 0) || tw_scalar_contains(a, TW_SCALAR_FAULT)) return NULL;
        return tw_scalar_range(a).lo >= 0 ? tw_scalar_bool(ctx, false) : NULL;
    case TW_OP_ADDF: return is_real(b, -0.0) ? a : NULL;
    case TW_OP_SUBF: return is_real(b, 0.0) ? a : NULL;
    case TW_OP_MULF: return is_real(b, 1.0) ? a : NULL;
    case TW_OP_DIVF:
        if (!has_exact_reciprocal(b)) return NULL;
        return tw_scalar_binary(ctx, TW_OP_MULF, a, tw_scalar_float(ctx, b->type, 1 / b->value.real));
    default: return NULL;
    }
}

static const tw_scalar *simplify_cast(tw_context *ctx, tw_opcode op, tw_type type, const tw_scalar *a) {
    if (a->type == type) return a;
    const bool keeps_64_bits =
        (op == TW_OP_INDEX_CAST || op == TW_OP_INDEX_CASTUI) && tw_type_bits(type) == 64 && tw_type_bits(a->type) == 64;
    if (keeps_64_bits && a->kind == TW_SCALAR_INDEX) return tw_scalar_index(ctx, type, a->index[0]);
    if (keeps_64_bits && tw_is_op(a, op) && a->args[0]->type == type) return a->args[0];
    /* An index that was narrowed without loss, and is widened again. */
    if ((op == TW_OP_INDEX_CAST || op == TW_OP_EXTSI) && tw_type_bits(type) == 64 && tw_is_op(a, TW_OP_INDEX_CAST) &&
        a->args[0]->kind == TW_SCALAR_INDEX) {
        const tw_ix *e = a->args[0]->index[0];
        if (e->lo >= 0 && e->hi <= INT64_MAX >> (64 - tw_type_bits(a->type))) return tw_scalar_index(ctx, type, e);
    }
    /* Only what comes from memory or a narrowing is sure to be rounded to its type already. */
    if (op == TW_OP_TRUNCF && tw_is_op(a, TW_OP_EXTF) && a->args[0]->type == type &&
        (type >= TW_F32 || a->args[0]->kind == TW_SCALAR_LOAD || tw_is_op(a->args[0], TW_OP_TRUNCF)))
        return a->args[0];
    return NULL;
}

/* x^2 and x^3, as exporters spell them in GELU and the norms, stay within the error allowed for pow. */
static const tw_scalar *simplify_power(tw_context *ctx, tw_opcode op, const tw_scalar *x, const tw_scalar *exponent) {
    if (!is_const(exponent)) return NULL;
    const double n = op == TW_OP_POWF ? exponent->value.real : (double)exponent->value.integer;
    if (n != 2 && n != 3) return NULL;
    const tw_scalar *square = tw_scalar_binary(ctx, TW_OP_MULF, x, x);
    return n == 2 ? square : tw_scalar_binary(ctx, TW_OP_MULF, square, x);
}

static const tw_scalar *simplify_choice(const tw_scalar *test, const tw_scalar *a, const tw_scalar *b) {
    if (is_const(test)) return tw_is_true(test) ? a : b;
    if (a == b && !tw_scalar_contains(test, TW_SCALAR_FAULT)) return a;
    return a->type == TW_I1 && tw_is_true(a) && tw_is_false(b) ? test : NULL;
}

/* Whether `difference`, which is never negative, is 0 wherever `test` holds. */
static bool forces_zero(tw_context *ctx, const tw_scalar *test, const tw_ix *difference) {
    if (tw_is_op(test, TW_OP_ANDI) && test->depth < 8)
        return forces_zero(ctx, test->args[0], difference) || forces_zero(ctx, test->args[1], difference);
    return test->kind == TW_SCALAR_TEST && tw_ix_at_most(ctx, difference, tw_ix_times(ctx, test->index[0], -1));
}

/* Exporters broadcast a size that might be 1 with `size == 1 ? 0 : i`, which is i when i runs over that size. */
static const tw_scalar *simplify_select(tw_context *ctx, const tw_scalar *const *args) {
    const tw_ix *i = is_int(args[1], 0) ? as_index(ctx, args[2]) : NULL;
    return i && i->lo >= 0 && forces_zero(ctx, args[0], i) ? args[2] : simplify_choice(args[0], args[1], args[2]);
}

/* Exporters compare f32 values with Python's scalars in f64, which not every device has. */
static const tw_scalar *simplify_comparison(tw_context *ctx, tw_opcode op, const tw_scalar *const *args) {
    for (int i = 0; i < 2; i++) {
        if (!tw_is_op(args[i], TW_OP_EXTF) || args[i]->args[0]->type != TW_F32 || !is_const(args[1 - i])) continue;
        const tw_scalar *narrow = tw_scalar_const(ctx, TW_F32, args[1 - i]->value), *x = args[i]->args[0];
        if (narrow->value.real == args[1 - i]->value.real)
            return tw_scalar_binary(ctx, op, i ? narrow : x, i ? x : narrow);
    }
    return NULL;
}

static const tw_scalar *simplify_magnitude(tw_context *ctx, const tw_scalar *x) {
    const tw_ix *e = as_index(ctx, x);
    if (!e) return NULL;
    const tw_ix *larger = tw_ix_max(ctx, e, tw_ix_times(ctx, e, -1));
    return tw_scalar_index(ctx, x->type, larger->lo < 0 ? tw_ix_max(ctx, larger, tw_ix_const(ctx, 0)) : larger);
}

/* Building a graph rests on what is known of its sizes and of the guards that it makes itself, so those are simplified
 * even in a literal one. */
static bool stays_literal(tw_context *ctx, int arity, const tw_scalar *const *args) {
    const unsigned of_guards = 1u << TW_SCALAR_CONST | 1u << TW_SCALAR_TEST | 1u << TW_SCALAR_OP;
    for (int i = 0; i < arity && tw_is_literal(ctx); i++)
        if (tw_type_is_float(args[i]->type) || (tw_leaves_have_var(args[i]->leaves) && args[i]->contains & ~of_guards))
            return true;
    return false;
}

/* Like the rules that it chooses among, NULL when nothing is simpler. */
static const tw_scalar *simplify_op(tw_context *ctx, tw_opcode op, tw_type type, const tw_scalar *const *args) {
    if (is_const(args[0]) && is_commutative(op))
        return tw_scalar_op(ctx, op, type, (const tw_scalar *[]){args[1], args[0]});
    if (op == TW_OP_SELECT) return simplify_select(ctx, args);
    if (op == TW_OP_ABSI) return simplify_magnitude(ctx, args[0]);
    if (op == TW_OP_POWF || op == TW_OP_FPOWI) return simplify_power(ctx, op, args[0], args[1]);
    if (tw_ops[op].signature == TW_SIGNATURE_CAST) return simplify_cast(ctx, op, type, args[0]);
    if (tw_ops[op].arity != 2) return NULL;
    if (tw_ops[op].signature == TW_SIGNATURE_COMPARE_FLOAT) return simplify_comparison(ctx, op, args);
    const tw_scalar *simpler = simplify_binary(ctx, op, args[0], args[1]);
    return simpler ? simpler : simplify_on_indices(ctx, op, type, args);
}

const tw_scalar *tw_scalar_op(tw_context *ctx, tw_opcode op, tw_type type, const tw_scalar *const *args) {
    const int arity = tw_ops[op].arity;
    tw_value values[3] = {{0}};
    int known = 0;
    for (; known < arity && is_const(args[known]); known++) values[known] = args[known]->value;
    if (known == arity) return tw_scalar_const(ctx, type, tw_op_apply(op, type, args[0]->type, values));
    const tw_scalar *simpler = stays_literal(ctx, arity, args) ? NULL : simplify_op(ctx, op, type, args);
    if (simpler) return simpler;
    return tw_scalar_intern(ctx, (tw_scalar){TW_SCALAR_OP, type, op, .arg_count = arity, .args = args});
}

const tw_scalar *tw_scalar_unary(tw_context *ctx, tw_opcode op, tw_type type, const tw_scalar *a) {
    return tw_scalar_op(ctx, op, type, (const tw_scalar *[]){a, a, a});
}

const tw_scalar *tw_scalar_binary(tw_context *ctx, tw_opcode op, const tw_scalar *a, const tw_scalar *b) {
    const tw_signature signature = tw_ops[op].signature;
    const bool compares = signature == TW_SIGNATURE_COMPARE_INT || signature == TW_SIGNATURE_COMPARE_FLOAT;
    return tw_scalar_op(ctx, op, compares ? TW_I1 : a->type, (const tw_scalar *[]){a, b, b});
}

const tw_scalar *tw_scalar_select(tw_context *ctx, const tw_scalar *test, const tw_scalar *a, const tw_scalar *b) {
    return tw_scalar_op(ctx, TW_OP_SELECT, a->type, (const tw_scalar *[]){test, a, b});
}

const tw_scalar *tw_scalar_if(tw_context *ctx, const tw_scalar *test, const tw_scalar *a, const tw_scalar *b) {
    const tw_scalar *simpler = simplify_choice(test, a, b);
    if (simpler) return simpler;
    /* Two guards with one fill become one, unless the inner test is safe only under the outer. */
    if (!tw_is_literal(ctx) && a->kind == TW_SCALAR_IF && a->args[2] == b &&
        !(a->args[0]->contains & ~(1u << TW_SCALAR_TEST | 1u << TW_SCALAR_OP)))
        return tw_scalar_if(ctx, tw_test_and(ctx, test, a->args[0]), a->args[1], b);
    const tw_scalar *args[] = {test, a, b};
    return tw_scalar_intern(ctx, (tw_scalar){TW_SCALAR_IF, a->type, .arg_count = 3, .args = args});
}
