/* Questions about the types, attributes and ops of a parsed file. */
#include "mlir/parse/tree.h"

#include <inttypes.h>
#include <string.h>

const tw_mlir_type *tw_mlir_scalar_type(tw_context *ctx, tw_type element) {
    return TW_COPY(ctx, (&(tw_mlir_type){element, .rank = TW_SCALAR_RANK}), 1);
}

const tw_mlir_type *tw_mlir_element_type(tw_context *ctx, const tw_mlir_type *type) {
    return TW_COPY(ctx, (&(tw_mlir_type){type->element, type->sign, TW_SCALAR_RANK}), 1);
}

bool tw_mlir_same_type(const tw_mlir_type *a, const tw_mlir_type *b) {
    return !a->foreign && !b->foreign && a->element == b->element && a->sign == b->sign && a->rank == b->rank &&
           (a->rank <= 0 || !memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof *a->sizes));
}

const char *tw_mlir_type_text(tw_context *ctx, const tw_mlir_type *type) {
    if (type->foreign) return type->foreign;
    const char *element = tw_format(ctx, "%.1s%s", &type->sign, tw_type_name(type->element));
    if (!tw_is_tensor_type(type)) return element;
    tw_text text = {0};
    tw_text_printf(ctx, &text, "tensor<");
    for (int d = 0; d < type->rank; d++)
        if (type->sizes[d] == TW_DYNAMIC)
            tw_text_printf(ctx, &text, "?x");
        else
            tw_text_printf(ctx, &text, "%" PRId64 "x", type->sizes[d]);
    tw_text_printf(ctx, &text, "%s>", element);
    return text.chars;
}

void tw_op_invalid(tw_context *ctx, const tw_mlir_op *op, const char *format, ...) {
    tw_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    tw_text_vprintf(ctx, &text, format, arguments);
    va_end(arguments);
    tw_raise(ctx, TW_INVALID, op->loc, "'%s' %s", op->kind->name, text.chars);
}

void tw_op_unsupported(tw_context *ctx, const tw_mlir_op *op, const char *what) {
    tw_raise(ctx, TW_UNSUPPORTED, op->loc, "'%s' is unsupported %s", op->kind->name, what);
}

const tw_attribute *tw_find_attribute(const tw_mlir_op *op, const char *name) {
    TW_EACH (entry, op->attributes)
        if (!strcmp(entry->name, name)) return entry->value;
    return NULL;
}

const tw_attribute *tw_need_attribute(tw_context *ctx, const tw_mlir_op *op, const char *name, tw_attribute_kind kind) {
    const tw_attribute *attribute = tw_find_attribute(op, name);
    if (!attribute) tw_op_invalid(ctx, op, "lacks the attribute '%s'", name);
    if (kind && attribute->kind != kind) tw_op_invalid(ctx, op, "has the wrong kind of value for '%s'", name);
    return attribute;
}

int64_t tw_attribute_integer(tw_context *ctx, const tw_mlir_op *op, const char *name, const tw_attribute *attribute) {
    if (attribute->kind != TW_ATTRIBUTE_NUMBER || attribute->number.form == TW_NUMBER_FLOAT)
        tw_op_invalid(ctx, op, "needs an integer in '%s'", name);
    return (int64_t)(attribute->number.is_negative ? -attribute->number.magnitude : attribute->number.magnitude);
}

int64_t tw_need_integer(tw_context *ctx, const tw_mlir_op *op, const char *name) {
    return tw_attribute_integer(ctx, op, name, tw_need_attribute(ctx, op, name, TW_ATTRIBUTE_NUMBER));
}

const char *tw_attribute_word(const tw_attribute *attribute) {
    if (!attribute) return "";
    if (attribute->kind == TW_ATTRIBUTE_STRING) return attribute->text;
    const char *word = "";
    if (attribute->kind == TW_ATTRIBUTE_DIALECT && attribute->body)
        for (tw_lexer in = *attribute->body; tw_lex_sees_word(&in);) word = tw_lex_word(&in, "a word");
    return word;
}
