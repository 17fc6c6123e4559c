/* The printer's text: lines, regions, names and literals. */
#include "mlir/print/printer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LISTED_CONSTANT = 64 };

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

static void append_line(tw_printer *p, int depth, const char *prefix, const char *line) {
    tw_text_printf(p->ctx, &p->scope->text, "%*s%s%s\n", 2 * depth, "", prefix, line);
}

const char *tw_print_new_name(tw_printer *p) { return tw_format(p->ctx, "%%%d", p->name_count++); }

void tw_print_line(tw_printer *p, const char *format, ...) {
    tw_text line = {0};
    TW_PRINT_ARGUMENTS(p->ctx, &line, format);
    const bool is_label = line.chars[0] == '^';
    append_line(p, p->scope->depth - is_label, "", line.chars);
}

const char *tw_print_value(tw_printer *p, const char *format, ...) {
    tw_text line = {0};
    TW_PRINT_ARGUMENTS(p->ctx, &line, format);
    const char *key = tw_intern_text(p->ctx, line.chars);
    for (const tw_print_scope *scope = p->scope; scope; scope = scope->parent) {
        const char *known = tw_map_get(&scope->names, key);
        if (known) return known;
    }
    const char *name = tw_print_new_name(p);
    append_line(p, p->scope->depth, tw_format(p->ctx, "%s = ", name), key);
    tw_map_put(p->ctx, &p->scope->names, key, name);
    return name;
}

tw_names tw_print_open(tw_printer *p, int count, const char *format, ...) {
    tw_text line = {0};
    TW_PRINT_ARGUMENTS(p->ctx, &line, format);
    tw_names results = {0};
    for (int i = 0; i < count; i++) TW_PUSH(p->ctx, results, tw_print_new_name(p));
    tw_print_scope *scope = TW_NEW(p->ctx, tw_print_scope, 1);
    *scope = (tw_print_scope){.parent = p->scope, .depth = p->scope->depth + 1};
    p->scope = scope;
    append_line(p, scope->depth - 1, count ? tw_format(p->ctx, "%s = ", tw_print_join(p, results)) : "", line.chars);
    return results;
}

void tw_print_next_region(tw_printer *p, const char *separator) {
    tw_print_scope *scope = p->scope;
    append_line(p, scope->depth - 1, "", separator);
    *scope = (tw_print_scope){.parent = scope->parent, .depth = scope->depth, .text = scope->text};
}

void tw_print_close(tw_printer *p, const char *format, ...) {
    tw_text line = {0};
    TW_PRINT_ARGUMENTS(p->ctx, &line, format);
    const tw_print_scope *scope = p->scope;
    append_line(p, scope->depth - 1, "", line.chars);
    p->scope = scope->parent;
    tw_text_append(p->ctx, &p->scope->text, scope->text.chars, scope->text.size);
}

void tw_print_yield(tw_printer *p, const char *op, tw_names values, tw_names types) {
    if (values.count)
        tw_print_line(p, "%s %s : %s", op, tw_print_join(p, values), tw_print_join(p, types));
    else
        tw_print_line(p, "%s", op);
}

const char *tw_print_rename(tw_printer *p, tw_names *values) {
    const tw_names old = *values;
    *values = (tw_names){0};
    for (int i = 0; i < old.count; i++) TW_PUSH(p->ctx, *values, tw_print_new_name(p));
    return tw_print_pairs(p, *values, " = ", old);
}

tw_names tw_print_open_for(tw_printer *p, const tw_ix *trips, const char **index, tw_names *carried, tw_names types) {
    const char *zero = tw_print_index(p, tw_ix_const(p->ctx, 0)), *one = tw_print_index(p, tw_ix_const(p->ctx, 1));
    const char *end = tw_print_index(p, trips), *arguments = "";
    *index = tw_print_new_name(p);
    if (types.count)
        arguments = tw_format(p->ctx, " iter_args(%s) -> (%s)", tw_print_rename(p, carried), tw_print_join(p, types));
    return tw_print_open(p, types.count, "scf.for %s = %s to %s step %s%s {", *index, zero, end, one, arguments);
}

const char *tw_print_join(tw_printer *p, tw_names words) {
    tw_text text = {0};
    for (int i = 0; i < words.count; i++) tw_text_printf(p->ctx, &text, "%s%s", i ? ", " : "", words.items[i]);
    return words.count ? text.chars : "";
}

const char *tw_print_pairs(tw_printer *p, tw_names left, const char *between, tw_names right) {
    tw_names pairs = {0};
    for (int i = 0; i < left.count; i++)
        TW_PUSH(p->ctx, pairs, tw_format(p->ctx, "%s%s%s", left.items[i], between, right.items[i]));
    return tw_print_join(p, pairs);
}

const char *tw_print_quoted(tw_printer *p, const char *string) {
    tw_text text = {0};
    tw_text_append(p->ctx, &text, "\"", 1);
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        const bool is_plain = *c >= ' ' && *c <= '~' && *c != '"' && *c != '\\';
        tw_text_printf(p->ctx, &text, is_plain ? "%c" : "\\%02X", *c);
    }
    tw_text_append(p->ctx, &text, "\"", 1);
    return text.chars;
}

const char *tw_print_identifier(tw_printer *p, const char *name) {
    const bool is_bare = strspn(name, LETTERS) > 0 && !name[strspn(name, LETTERS DIGITS "$.")];
    return is_bare ? name : tw_print_quoted(p, name);
}

/* The shortest decimal that reads back as `value`, with a point whatever the locale puts there. */
static const char *decimal(tw_printer *p, tw_type type, double value) {
    const char *text;
    int digits = 1;
    do text = tw_format(p->ctx, "%.*e", digits++, fabs(value));
    while (tw_value_narrow(type, (tw_value){.real = strtod(text, NULL)}).real != fabs(value) && digits <= 17);
    return tw_format(p->ctx, "%s%c.%s", signbit(value) ? "-" : "", text[0], strpbrk(text + 1, DIGITS));
}

const char *tw_print_literal(tw_printer *p, tw_type type, tw_value value) {
    if (type == TW_I1) return value.integer ? "true" : "false";
    if (!tw_type_is_float(type)) return tw_format(p->ctx, "%" PRId64, value.integer);
    if (isfinite(value.real)) return decimal(p, type, value.real);
    return tw_format(p->ctx, "0x%" PRIX64, tw_value_to_bits(type, value));
}

static void list_elements(tw_printer *p, tw_text *text, const tw_tensor *constant, int dimension, int64_t *position) {
    if (dimension == constant->rank) {
        const tw_value value = tw_value_load(constant->type, constant->data, (*position)++);
        tw_text_printf(p->ctx, text, "%s", tw_print_literal(p, constant->type, value));
        return;
    }
    for (int64_t i = 0; i < constant->shape[dimension]->constant; i++) {
        tw_text_printf(p->ctx, text, i ? ", " : "[");
        list_elements(p, text, constant, dimension + 1, position);
    }
    tw_text_printf(p->ctx, text, "]");
}

const char *tw_print_dense(tw_printer *p, const tw_tensor *constant) {
    const int64_t count = tw_tensor_size(p->ctx, constant)->constant;
    if (count == 0) return "dense<>";
    if (!constant->data) return tw_format(p->ctx, "dense_resource<%s>", tw_print_identifier(p, constant->name));
    const int size = tw_type_size(constant->type);
    tw_text text = {0};
    if (count <= LONGEST_LISTED_CONSTANT || tw_type_bits(constant->type) != 8 * size) {
        list_elements(p, &text, constant, 0, &(int64_t){0});
        return tw_format(p->ctx, "dense<%s>", text.chars);
    }
    const unsigned char *bytes = constant->data;
    for (int64_t i = 0; i < count * size; i++)
        tw_text_append(p->ctx, &text, (const char[]){DIGITS "ABCDEF"[bytes[i] >> 4], DIGITS "ABCDEF"[bytes[i] & 15]},
                       2);
    return tw_format(p->ctx, "dense<\"0x%s\">", text.chars);
}
