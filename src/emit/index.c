/* Prints index expressions, in 32 bits where that is both safe and faster. */
#include "emit/printer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A CPU's scalars stay 64 bits wide, since they end up in addresses. */
tw_c_element tw_index_element(const tw_printer *p, int64_t lo, int64_t hi, bool is_vector) {
    const bool fits = lo > INT32_MIN && hi <= INT32_MAX;
    return fits && (is_vector || !tw_target_is_cpu(p->kernel->target)) ? TW_C_INT : TW_C_LONG;
}

static double magnitude(const tw_ix *e) { return fmax(1, fmax(fabs((double)e->lo), fabs((double)e->hi))); }

/* A type that holds every intermediate result of `e`, given its operands. */
static tw_c_type working_type(const tw_printer *p, const tw_ix *e) {
    double largest = e->kind == TW_IX_SUM ? fabs((double)e->constant) : e->kind == TW_IX_PRODUCT ? 1 : magnitude(e);
    for (int i = 0; i < e->count; i++) {
        const double size = magnitude(e->args[i]);
        if (e->kind == TW_IX_SUM)
            largest += size * fabs((double)e->factors[i]);
        else
            largest = e->kind == TW_IX_PRODUCT ? largest * size : fmax(largest, size);
    }
    const bool is_vector = tw_varies(p, e->leaves);
    return (tw_c_type){largest <= INT32_MAX ? tw_index_element(p, 0, 0, is_vector) : TW_C_LONG, is_vector};
}

static tw_c_value print_as(tw_printer *p, tw_region *region, const tw_ix *e, tw_c_type type) {
    const bool is_literal = tw_ix_is_const(e);
    return tw_convert(p, is_literal ? tw_integer_literal(p, type.element, e->constant) : tw_emit_index(p, region, e),
                      type);
}

enum { KEY_SIZE = 5 };

typedef struct {
    const tw_ix *atom;
    int64_t factor, key[KEY_SIZE];
} operand;

static int compare_operands(const void *a, const void *b) {
    const int64_t *x = ((const operand *)a)->key, *y = ((const operand *)b)->key;
    for (int i = 0; i < KEY_SIZE; i++)
        if (x[i] != y[i]) return x[i] < y[i] ? -1 : 1;
    return 0;
}

/* Those of outer loops come first, so that a compiler finds the part that a loop does not change. Nodes keep theirs in
 * order of age, which would make the texts of equal kernels differ. */
static const operand *sorted_operands(tw_printer *p, const tw_ix *e) {
    operand *operands = TW_NEW(p->ctx, operand, e->count);
    for (int i = 0; i < e->count; i++) {
        const tw_ix *atom = e->args[i];
        const int64_t factor = e->kind == TW_IX_SUM ? e->factors[i] : 1;
        operands[i] = (operand){atom, factor, {tw_latest_binding(p, atom->leaves), ~factor, atom->kind, atom->hi, i}};
    }
    qsort(operands, (size_t)e->count, sizeof *operands, compare_operands);
    return operands;
}

/* Data may make these overflow, which must wrap; sizes and loop variables cannot. */
static bool may_wrap(const tw_ix *e) {
    for (int i = 0; i < e->count; i++)
        if (e->args[i]->lo <= -TW_IX_INFINITY || (e->args[i]->kind == TW_IX_OPAQUE && magnitude(e) >= 0x1p63))
            return true;
    return false;
}

static tw_c_value print_wrapping_sum(tw_printer *p, tw_region *region, const tw_ix *e, tw_c_type type) {
    tw_c_value sum = tw_convert(p, tw_integer_literal(p, type.element, e->constant), type);
    for (int i = 0; i < e->count; i++) {
        const tw_c_value factor = tw_convert(p, tw_integer_literal(p, type.element, e->factors[i]), type);
        sum = tw_spell(p, type, "@add(%s, @mul(%s, %s))", sum.text, print_as(p, region, e->args[i], type).text,
                       factor.text);
    }
    return sum;
}

static const char *signed_term(tw_printer *p, int64_t value) {
    return tw_format(p->ctx, " %c %" PRIu64, value < 0 ? '-' : '+', value < 0 ? -(uint64_t)value : (uint64_t)value);
}

static tw_c_value print_terms(tw_printer *p, tw_region *region, const tw_ix *e, tw_c_type type) {
    const operand *terms = sorted_operands(p, e);
    tw_text sum = {0};
    for (int i = 0; i < e->count; i++) {
        const int64_t factor = terms[i].factor;
        const char *term = print_as(p, region, terms[i].atom, type).text;
        if (factor == 1 || factor == -1)
            tw_text_printf(p->ctx, &sum, " %c %s", factor < 0 ? '-' : '+', term);
        else
            tw_text_printf(p->ctx, &sum, "%s * %s", signed_term(p, factor), term);
    }
    return tw_spell(p, type, "%s%s", terms[0].factor < 0 ? "-" : "", sum.chars + strlen(" + "));
}

/* The part without the constant has its own temporary, which neighbouring elements share. */
static tw_c_value print_sum(tw_printer *p, tw_region *region, const tw_ix *e) {
    const tw_c_type type = working_type(p, e);
    if (may_wrap(e) || e->constant == INT64_MIN) return print_wrapping_sum(p, region, e, type);
    if (!e->constant) return print_terms(p, region, e, type);
    const tw_c_value base = print_as(p, region, tw_ix_plus(p->ctx, e, -e->constant), type);
    return tw_spell(p, type, "%s%s", base.text, signed_term(p, e->constant));
}

static tw_c_value print_product(tw_printer *p, tw_region *region, const tw_ix *e) {
    const tw_c_type type = working_type(p, e);
    const operand *factors = sorted_operands(p, e);
    tw_c_value product = print_as(p, region, factors[0].atom, type);
    for (int i = 1; i < e->count; i++)
        product = tw_spell(p, type, may_wrap(e) ? "@mul(%s, %s)" : "%s * %s", product.text,
                           print_as(p, region, factors[i].atom, type).text);
    return product;
}

static tw_c_value print_division(tw_printer *p, tw_region *region, const tw_ix *e) {
    const tw_c_type type = working_type(p, e);
    const tw_ix *divisor = e->args[1];
    const bool is_quotient = e->kind == TW_IX_DIV;
    const char *a = print_as(p, region, e->args[0], type).text;
    if (tw_ix_is_const(divisor) && divisor->constant > 0 && !(divisor->constant & (divisor->constant - 1))) {
        if (is_quotient) return tw_spell(p, type, "%s >> %d", a, __builtin_ctzll((uint64_t)divisor->constant));
        return tw_spell(p, type, "%s & %" PRId64, a, divisor->constant - 1);
    }
    tw_c_value b = print_as(p, region, divisor, type);
    if (divisor->lo < 1) b = tw_share(p, "divisor", tw_spell(p, type, "@max(%s, @splat(1))", b.text));
    return tw_spell(p, type, "@%s%s(%s, %s)", e->args[0]->lo < 0 ? "floor_" : "", is_quotient ? "quotient" : "modulo",
                    a, b.text);
}

static tw_c_value print_extreme(tw_printer *p, tw_region *region, const tw_ix *e) {
    const tw_c_type type = working_type(p, e);
    const operand *choices = sorted_operands(p, e);
    tw_c_value extreme = print_as(p, region, choices[0].atom, type);
    for (int i = 1; i < e->count; i++)
        extreme = tw_spell(p, type, "@%s(%s, %s)", e->kind == TW_IX_MIN ? "min" : "max", extreme.text,
                           print_as(p, region, choices[i].atom, type).text);
    return extreme;
}

static tw_c_value print_opaque(tw_printer *p, tw_region *region, const tw_ix *e) {
    const tw_scalar *s = e->payload;
    const tw_c_value value = tw_emit_value(p, region, s);
    const tw_c_type type = working_type(p, e);
    return tw_traits(p, s) & TW_IS_VOLATILE ? tw_define(p, "index", tw_convert(p, value, type))
                                            : tw_convert(p, value, type);
}

static tw_c_value print_compound(tw_printer *p, tw_region *region, const tw_ix *e) {
    const tw_buffer *addressed = p->addressed;
    const char *stem = addressed ? tw_format(p->ctx, "%s_at", tw_buffer_name(p, addressed)) : tw_index_stem(p, e);
    p->addressed = NULL;
    switch (e->kind) {
    case TW_IX_OPAQUE: return print_opaque(p, region, e);
    case TW_IX_SUM: return tw_share(p, stem, print_sum(p, region, e));
    case TW_IX_PRODUCT: return tw_share(p, stem, print_product(p, region, e));
    case TW_IX_DIV:
    case TW_IX_MOD: return tw_share(p, stem, print_division(p, region, e));
    default: return tw_share(p, stem, print_extreme(p, region, e));
    }
}

/* The rules of reuse are those of scalars, so an index is remembered under an INDEX node that wraps it. */
static const tw_scalar *as_node(tw_printer *p, const tw_ix *e) {
    const tw_scalar node = {TW_SCALAR_INDEX, TW_INDEX, .index_count = 1, .index = &e};
    return tw_scalar_intern(p->ctx, node);
}

tw_c_value tw_emit_index(tw_printer *p, tw_region *region, const tw_ix *e) {
    if (e->lo == e->hi) return tw_integer_literal(p, tw_index_element(p, e->lo, e->hi, false), e->lo);
    if (e->kind == TW_IX_VAR || e->kind == TW_IX_SYMBOL) {
        const tw_binding *binding = tw_map_get(&p->bindings, e);
        if (!binding)
            tw_raise(p->ctx, TW_UNSUPPORTED, TW_NOWHERE, "a kernel uses %s, which it does not define",
                     tw_ix_format(p->ctx, e));
        return binding->value;
    }
    const tw_scalar *node = as_node(p, e);
    const tw_printed *printed = tw_recall(p, &p->indices, region, node);
    if (printed) return *printed->values;
    const tw_c_value value = print_compound(p, region, e);
    tw_remember(p, &p->indices, region, node, &value, 1);
    return value;
}

tw_c_value tw_emit_offset(tw_printer *p, tw_region *region, const tw_ix *e) {
    return e->kind == TW_IX_SUM && e->constant ? print_sum(p, region, e) : tw_emit_index(p, region, e);
}

const tw_ix *tw_varying_part(tw_printer *p, const tw_ix *e) {
    const tw_ix *part = tw_ix_const(p->ctx, 0);
    for (int i = 0; i < tw_ix_term_count(e); i++)
        if (tw_varies(p, tw_ix_term(e, i)->leaves))
            part = tw_ix_add(p->ctx, part, tw_ix_times(p->ctx, tw_ix_term(e, i), tw_ix_factor(e, i)));
    return part;
}

/* varying + uniform >= 0 is varying >= -uniform, and clamping the right side keeps the comparison to 32 bits. */
static tw_c_value print_vector_test(tw_printer *p, tw_region *region, const tw_ix *e) {
    const tw_ix *left = tw_varying_part(p, e), *right = tw_ix_sub(p->ctx, left, e);
    tw_c_type type = tw_varying(TW_C_INT);
    if (magnitude(left) >= INT32_MAX || (e->kind == TW_IX_SUM && may_wrap(e))) {
        left = e;
        right = tw_ix_const(p->ctx, 0);
        type.element = TW_C_LONG;
    }
    tw_c_value bound = tw_emit_index(p, region, right);
    if (magnitude(right) > INT32_MAX)
        bound = tw_share(
            p, "bound",
            tw_spell(p, bound.type, "@min(@max(%s, %" PRId64 "), %" PRId64 ")", bound.text, left->lo, left->hi + 1));
    const char *lanes = print_as(p, region, left, type).text;
    return tw_spell(p, type, "@le(%s, %s)", tw_convert(p, bound, type).text, lanes);
}

static tw_c_value print_scalar_test(tw_printer *p, tw_region *region, const tw_ix *e) {
    const bool is_whole = e->kind != TW_IX_SUM || may_wrap(e) || e->constant == INT64_MIN;
    const int64_t constant = is_whole ? 0 : e->constant;
    const tw_ix *base = tw_ix_plus(p->ctx, e, -constant);
    const bool is_upper_bound = !is_whole && sorted_operands(p, e)[e->count - 1].factor < 0;
    const tw_c_value value = tw_emit_index(p, region, is_upper_bound ? tw_ix_times(p->ctx, base, -1) : base);
    return tw_spell(p, value.type, "%s %s %" PRId64, value.text,
                    is_upper_bound ? "<=" : ">=", is_upper_bound ? constant : -constant);
}

tw_c_value tw_emit_test(tw_printer *p, tw_region *region, const tw_ix *e) {
    tw_c_value test = tw_varies(p, e->leaves) ? print_vector_test(p, region, e) : print_scalar_test(p, region, e);
    test.type.element = TW_C_MASK;
    return tw_share(p, "inside", test);
}
