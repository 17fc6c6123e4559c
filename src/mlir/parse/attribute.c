/* Parsing attributes. The elements of a constant are only skipped here: constant.c decodes them from the text. */
#include "mlir/parse/parse.h"

#include <string.h>

tw_attribute *tw_new_attribute(tw_parser *p, tw_attribute_kind kind) {
    tw_attribute *attribute = TW_NEW(p->ctx, tw_attribute, 1);
    attribute->kind = kind;
    attribute->loc = tw_lex_loc(p->in);
    return attribute;
}

const tw_attribute *tw_integer_attribute(tw_parser *p, int64_t value) {
    tw_attribute *attribute = tw_new_attribute(p, TW_ATTRIBUTE_NUMBER);
    attribute->number = (tw_number){TW_NUMBER_DECIMAL, value < 0, value < 0 ? -(uint64_t)value : (uint64_t)value};
    return attribute;
}

void tw_add_attribute(tw_parser *p, tw_mlir_op *op, const char *name, const tw_attribute *value) {
    if (op->attributes.count == TW_MAX_ATTRIBUTES)
        tw_op_unsupported(p->ctx, op,
                          tw_format(p->ctx, "with more than the limit of %d attributes", TW_MAX_ATTRIBUTES));
    if (tw_find_attribute(op, name)) tw_op_invalid(p->ctx, op, "has the attribute '%s' twice", name);
    TW_PUSH(p->ctx, op->attributes, ((tw_named_attribute){name, value}));
}

const void *tw_parse_alias_use(tw_parser *p, char sigil, const char **name) {
    const tw_loc loc = tw_lex_loc(p->in);
    *name = tw_lex_name(p->in, sigil);
    const void *aliased = tw_map_get(&p->aliases, *name);
    if (!aliased && !strchr(*name, '.') && tw_lex_peek(p->in) != '<')
        tw_raise(p->ctx, TW_INVALID, loc, "undefined alias '%s'", *name);
    return aliased;
}

void tw_parse_location(tw_parser *p) {
    if (tw_lex_accept(p->in, "loc")) tw_lex_skip_brackets(p->in);
}

static const tw_lexer *skip_body(tw_parser *p) {
    tw_lexer body = *p->in;
    tw_lex_expect(&body, "<");
    tw_lex_skip_brackets(p->in);
    return TW_COPY(p->ctx, &body, 1);
}

static void parse_items(tw_parser *p, tw_attribute *list, const char *closer) {
    list->kind = TW_ATTRIBUTE_LIST;
    TW_LEX_LIST (p->in, closer) TW_PUSH(p->ctx, list->items, ((tw_named_attribute){NULL, tw_parse_attribute(p)}));
}

static void parse_list(tw_parser *p, tw_attribute *list) { parse_items(p, list, "]"); }

static void parse_array(tw_parser *p, tw_attribute *list) {
    tw_lex_expect(p->in, "<");
    tw_parse_type(p);
    if (!tw_lex_sees(p->in, ">")) tw_lex_expect(p->in, ":");
    parse_items(p, list, ">");
}

static void parse_entries(tw_parser *p, tw_attribute *dictionary, const char *closer) {
    dictionary->kind = TW_ATTRIBUTE_DICT;
    TW_LEX_LIST (p->in, closer) {
        tw_named_attribute entry = {tw_lex_key(p->in)};
        entry.value = tw_lex_accept(p->in, "=") ? tw_parse_attribute(p) : tw_new_attribute(p, TW_ATTRIBUTE_OTHER);
        TW_PUSH(p->ctx, dictionary->items, entry);
    }
}

static void parse_dictionary(tw_parser *p, tw_attribute *dictionary) { parse_entries(p, dictionary, "}"); }

static void parse_optional_type(tw_parser *p, tw_attribute *attribute) {
    if (tw_lex_accept(p->in, ":")) attribute->type = tw_parse_type(p);
}

static void parse_dense(tw_parser *p, tw_attribute *dense) {
    dense->kind = TW_ATTRIBUTE_DENSE;
    dense->body = skip_body(p);
    tw_lex_expect(p->in, ":");
    dense->type = tw_parse_elements_type(p);
}

static void parse_resource(tw_parser *p, tw_attribute *resource) {
    resource->kind = TW_ATTRIBUTE_RESOURCE;
    tw_lex_expect(p->in, "<");
    resource->text = tw_lex_key(p->in);
    tw_lex_expect(p->in, ">");
    tw_lex_expect(p->in, ":");
    resource->type = tw_parse_type(p);
}

static void parse_map(tw_parser *p, tw_attribute *map) {
    map->kind = TW_ATTRIBUTE_MAP;
    map->map = tw_parse_affine_map(p->in);
}

static void parse_symbol(tw_parser *p, tw_attribute *symbol) {
    symbol->kind = TW_ATTRIBUTE_STRING;
    symbol->text = tw_lex_key(p->in);
    while (tw_lex_accept(p->in, "::")) { /* modules are flattened, so the last name is the one that counts */
        tw_lex_expect(p->in, "@");
        symbol->text = tw_lex_key(p->in);
    }
}

static void skip_unread(tw_parser *p, tw_attribute *attribute) {
    tw_lex_skip_brackets(p->in);
    parse_optional_type(p, attribute);
}

static void skip_distinct(tw_parser *p, tw_attribute *attribute) {
    tw_lex_skip_brackets(p->in);
    skip_unread(p, attribute);
}

static const struct {
    const char *first_token;
    void (*parse_rest)(tw_parser *, tw_attribute *);
} forms[] = {
    {"[", parse_list},           {"{", parse_dictionary},       {"@", parse_symbol},
    {"array", parse_array},      {"dense", parse_dense},        {"dense_resource", parse_resource},
    {"affine_map", parse_map},   {"affine_set", skip_unread},   {"loc", skip_unread},
    {"sparse", skip_unread},     {"strided", skip_unread},      {"opaque", skip_unread},
    {"distinct", skip_distinct}, {"unit", parse_optional_type},
};

static const tw_attribute *parse_alias_or_dialect(tw_parser *p, tw_attribute *attribute) {
    const tw_attribute *aliased = tw_parse_alias_use(p, '#', &attribute->text);
    if (aliased) return aliased;
    attribute->kind = TW_ATTRIBUTE_DIALECT;
    if (tw_lex_peek(p->in) == '<') attribute->body = skip_body(p);
    parse_optional_type(p, attribute);
    return attribute;
}

static const tw_attribute *parse_any_attribute(tw_parser *p) {
    tw_attribute *attribute = tw_new_attribute(p, TW_ATTRIBUTE_OTHER);
    for (int i = 0; i < TW_COUNT(forms); i++)
        if (tw_lex_accept(p->in, forms[i].first_token)) {
            forms[i].parse_rest(p, attribute);
            return attribute;
        }
    const char first = tw_lex_peek(p->in);
    if (first == '#') return parse_alias_or_dialect(p, attribute);
    if (first == '"') {
        attribute->kind = TW_ATTRIBUTE_STRING;
        attribute->text = tw_lex_string(p->in);
        parse_optional_type(p, attribute);
    } else if (tw_lex_sees_number(p->in)) {
        attribute->kind = TW_ATTRIBUTE_NUMBER;
        attribute->number = tw_lex_number(p->in);
        parse_optional_type(p, attribute);
    } else if (first == '(') {
        attribute->kind = TW_ATTRIBUTE_FUNCTION;
        attribute->function = tw_parse_function_type(p);
    } else if (first == '!' || tw_lex_sees_word(p->in)) {
        attribute->kind = TW_ATTRIBUTE_TYPE;
        attribute->type = tw_parse_type(p);
    } else {
        tw_lex_expected(p->in, "an attribute");
    }
    return attribute;
}

const tw_attribute *tw_parse_attribute(tw_parser *p) {
    tw_lex_enter(p->in);
    const tw_attribute *attribute = parse_any_attribute(p);
    p->in->depth--;
    return attribute;
}

void tw_parse_attributes(tw_parser *p, tw_mlir_op *op) {
    tw_attribute all = {0};
    if (tw_lex_accept(p->in, "<")) {
        const bool has_braces = tw_lex_accept(p->in, "{");
        parse_entries(p, &all, has_braces ? "}" : ">");
        if (has_braces) tw_lex_expect(p->in, ">");
    }
    if (tw_lex_accept(p->in, "{")) parse_dictionary(p, &all);
    TW_EACH (entry, all.items) tw_add_attribute(p, op, entry->name, entry->value);
}
