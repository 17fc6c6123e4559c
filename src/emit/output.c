/* The printer's output: lines, blocks, temporaries, literals and conversions between C types. */
#include "emit/printer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { INDENT = 2, MAX_WORK = 1000000 };

void tw_count_work(tw_printer *p) {
    if (++p->work > MAX_WORK)
        tw_raise(p->ctx, TW_UNSUPPORTED, TW_NOWHERE, "a kernel is too large to print: over %d values", MAX_WORK);
}

void tw_line(tw_printer *p, const char *format, ...) {
    tw_count_work(p);
    tw_text_printf(p->ctx, &p->body, "%*s", INDENT * p->scope->depth, "");
    TW_PRINT_ARGUMENTS(p->ctx, &p->body, format);
    tw_text_append(p->ctx, &p->body, "\n", 1);
}

void tw_open_block(tw_printer *p, const char *head) {
    tw_line(p, "%s {", head);
    tw_block_scope *inner = TW_NEW(p->ctx, tw_block_scope, 1);
    *inner = (tw_block_scope){p->scope, p->scope->depth + 1};
    p->scope = inner;
}

void tw_close_block(tw_printer *p) {
    p->scope->is_closed = true;
    p->scope = p->scope->outer;
    tw_line(p, "}");
}

const char *tw_fill(tw_printer *p, tw_c_type type, const char *text, int count, const char *const *operands) {
    const int lanes = type.is_vector ? p->kernel->lanes : 1;
    const tw_instance instance = {p->dialect, type.element, lanes, .stem = "", count, operands};
    return tw_expand(p->ctx, &instance, text);
}

const char *tw_c_type_name(tw_printer *p, tw_c_type type) {
    return type.is_vector ? tw_fill(p, type, "$T", 0, NULL) : tw_c_elements[type.element].name;
}

tw_c_value tw_spell(tw_printer *p, tw_c_type type, const char *format, ...) {
    tw_text text = {0};
    TW_PRINT_ARGUMENTS(p->ctx, &text, format);
    return (tw_c_value){type, strpbrk(text.chars, "$@") ? tw_fill(p, type, text.chars, 0, NULL) : text.chars};
}

tw_c_value tw_define(tw_printer *p, const char *stem, tw_c_value value) {
    const char *name = tw_new_name(p, stem);
    tw_line(p, "const %s %s = %s;", tw_c_type_name(p, value.type), name, value.text);
    return (tw_c_value){value.type, name};
}

typedef struct {
    tw_c_value value;
    const tw_block_scope *scope;
} shared_value;

tw_c_value tw_share(tw_printer *p, const char *stem, tw_c_value value) {
    const char *key = tw_intern_text(p->ctx, value.text);
    const shared_value *found = tw_map_get(&p->shared, key);
    if (found && !found->scope->is_closed && found->value.type.element == value.type.element) return found->value;
    shared_value *added = TW_NEW(p->ctx, shared_value, 1);
    *added = (shared_value){tw_define(p, stem, value), p->scope};
    tw_map_put(p->ctx, &p->shared, key, added);
    return added->value;
}

/* A true mask becomes -1, and an integer's lowest bit becomes a mask. */
static tw_c_value convert_element(tw_printer *p, tw_c_value value, tw_c_element element) {
    const tw_c_type type = tw_with_element(value.type, element), integer = tw_with_element(value.type, TW_C_INT);
    if (value.type.element == element) return value;
    if (value.type.element == TW_C_MASK)
        return convert_element(p, tw_spell(p, integer, "@spread(%s)", value.text), element);
    if (element == TW_C_MASK)
        return (tw_c_value){type, tw_spell(p, integer, "@is_odd(%s)", convert_element(p, value, TW_C_INT).text).text};
    return tw_spell(p, type, type.is_vector ? "@to(%s)" : "($T)%s", value.text);
}

tw_c_value tw_convert(tw_printer *p, tw_c_value value, tw_c_type type) {
    value = convert_element(p, value, type.element);
    return type.is_vector && !value.type.is_vector ? tw_spell(p, type, "@splat(%s)", value.text) : value;
}

tw_c_value tw_first_lane(tw_printer *p, tw_c_value value) {
    if (!value.type.is_vector) return value;
    return (tw_c_value){tw_uniform(value.type.element), tw_spell(p, value.type, "@first(%s)", value.text).text};
}

tw_c_value tw_select(tw_printer *p, tw_c_value test, tw_c_value a, tw_c_value b) {
    const tw_c_type type = {a.type.element, test.type.is_vector || a.type.is_vector || b.type.is_vector};
    return tw_spell(p, type, test.type.is_vector ? "@select(%s, %s, %s)" : "%s ? %s : %s", test.text,
                    tw_convert(p, a, type).text, tw_convert(p, b, type).text);
}

tw_c_value tw_integer_literal(tw_printer *p, tw_c_element element, int64_t value) {
    const char *suffix = element == TW_C_LONG ? "L" : "";
    const tw_c_type type = tw_uniform(element);
    if (element == TW_C_MASK) return (tw_c_value){type, value ? "1" : "0"};
    if (value == (element == TW_C_LONG ? INT64_MIN : INT32_MIN))
        return tw_spell(p, type, "(%" PRId64 "%s - 1)", value + 1, suffix);
    return tw_spell(p, type, value < 0 ? "(%" PRId64 "%s)" : "%" PRId64 "%s", value, suffix);
}

/* Printed from integers, because printf's floats follow the host program's locale. */
tw_c_value tw_float_literal(tw_printer *p, tw_c_element element, double value) {
    const tw_c_type type = tw_uniform(element);
    if (!isfinite(value)) {
        const uint64_t bits = tw_value_to_bits(element == TW_C_FLOAT ? TW_F32 : TW_F64, (tw_value){.real = value});
        return tw_spell(p, type, "@as(($I)0x%" PRIx64 "%s)", bits, element == TW_C_FLOAT ? "U" : "UL");
    }
    if (signbit(value)) return tw_spell(p, type, "(-%s)", tw_float_literal(p, element, -value).text);
    if (value < 1e6 && value == floor(value)) return tw_spell(p, type, "%d.0$f", (int)value);
    int exponent;
    const uint64_t digits = (uint64_t)ldexp(frexp(value, &exponent), 53);
    const int zeros = __builtin_ctzll(digits);
    return tw_spell(p, type, "0x%" PRIx64 "p%d$f", digits >> zeros, exponent - 53 + zeros);
}

tw_c_value tw_zero_literal(tw_printer *p, tw_c_type type) {
    return tw_convert(p, (tw_c_value){tw_uniform(type.element), "0"}, type);
}

tw_c_element tw_compute_element(tw_type type) {
    if (type == TW_I1) return TW_C_MASK;
    if (tw_type_is_float(type)) return type == TW_F64 ? TW_C_DOUBLE : TW_C_FLOAT;
    return tw_type_bits(type) > 32 ? TW_C_LONG : TW_C_INT;
}

tw_c_element tw_storage_element(tw_type type) {
    const int size = tw_type_size(type);
    return size == 1 ? TW_C_UCHAR : size == 2 ? TW_C_USHORT : tw_compute_element(type);
}
