/* Parsing the structure of a file: aliases, ops in the generic syntax, regions, names and resources. */
#include "mlir/parse/parse.h"

#include <inttypes.h>
#include <string.h>

/* Values */

tw_mlir_value tw_new_value(tw_parser *p, const tw_mlir_type *type, tw_loc loc) {
    tw_require_supported(p->ctx, type, loc);
    return (tw_mlir_value){type, p->file->slot_count++};
}

static void push_limited(tw_parser *p, tw_mlir_values *list, tw_mlir_value value) {
    if (list->count == TW_MAX_OPERANDS)
        tw_raise(p->ctx, TW_UNSUPPORTED, tw_lex_loc(p->in), "this list is longer than the limit of %d values",
                 TW_MAX_OPERANDS);
    TW_PUSH(p->ctx, *list, value);
}

void tw_add_result(tw_parser *p, tw_mlir_op *op, const tw_mlir_type *type) {
    push_limited(p, &op->results, tw_new_value(p, type, op->loc));
}

void tw_add_results(tw_parser *p, tw_mlir_op *op, tw_mlir_types types) {
    TW_EACH (type, types) tw_add_result(p, op, *type);
}

static void define(tw_parser *p, const char *name, tw_loc loc, tw_mlir_value *values, int count) {
    if (tw_map_get(&p->values, name)) tw_raise(p->ctx, TW_INVALID, loc, "'%s' is defined twice", name);
    tw_map_put(p->ctx, &p->values, name, TW_COPY(p->ctx, (&(tw_mlir_values){values, count}), 1));
    TW_PUSH(p->ctx, p->in_scope, name);
}

void tw_parse_operand(tw_parser *p, tw_mlir_values *list) {
    const tw_loc loc = tw_lex_loc(p->in);
    const char *name = tw_lex_name(p->in, '%');
    const tw_mlir_values *values = tw_map_get(&p->values, name);
    if (!values) tw_raise(p->ctx, TW_INVALID, loc, "undefined value '%s'", name);
    const int64_t number = tw_lex_accept(p->in, "#") ? tw_lex_size(p->in) : 0;
    if (number >= values->count) tw_raise(p->ctx, TW_INVALID, loc, "'%s' has no result #%" PRId64, name, number);
    push_limited(p, list, values->items[number]);
}

void tw_check_stated_types(tw_parser *p, const tw_mlir_op *op, tw_mlir_values values, tw_mlir_types stated) {
    if (values.count != stated.count)
        tw_op_invalid(p->ctx, op, "states %d types for %d values", stated.count, values.count);
    for (int i = 0; i < values.count; i++)
        if (!tw_mlir_same_type(values.items[i].type, stated.items[i]))
            tw_op_invalid(p->ctx, op, "uses a value of type %s as %s", tw_mlir_type_text(p->ctx, values.items[i].type),
                          tw_mlir_type_text(p->ctx, stated.items[i]));
}

/* Signatures */

static bool is_any_number(char letter) { return letter < 'a'; }

/* What `letter` asks for, if `type` is not that. */
static const char *unmet_demand(char letter, const tw_mlir_type *type) {
    const bool is_tensor = tw_is_tensor_type(type);
    switch (letter | 0x20) {
    case 't': return is_tensor ? NULL : "a tensor";
    case 's': return is_tensor ? "a scalar" : NULL;
    case 'i': return is_tensor || type->element != TW_INDEX ? "an index" : NULL;
    case 'b': return is_tensor || type->element != TW_I1 ? "an i1" : NULL;
    default: return NULL;
    }
}

static void check_group(tw_parser *p, const tw_mlir_op *op, char letter, tw_mlir_values values, const char *noun) {
    if (letter ? !is_any_number(letter) && values.count != 1 : values.count)
        tw_op_invalid(p->ctx, op, "has the wrong number of %ss", noun);
    TW_EACH (value, values) {
        const char *demand = unmet_demand(letter, value->type);
        if (demand)
            tw_op_invalid(p->ctx, op, "needs %s as its %s, not %s", demand, noun,
                          tw_mlir_type_text(p->ctx, value->type));
    }
}

/* Without stated sizes, the groups that take any number share what the others leave. */
static void divide_operands(tw_parser *p, tw_mlir_op *op, int group_count) {
    const char *signature = op->kind->signature;
    const char *name = tw_find_attribute(op, "operand_segment_sizes") ? "operand_segment_sizes" : "operandSegmentSizes";
    const tw_attributes *stated =
        tw_find_attribute(op, name) ? &tw_need_attribute(p->ctx, op, name, TW_ATTRIBUTE_LIST)->items : NULL;
    int open_groups = 0, used = 0;
    for (int g = 0; g < group_count; g++) open_groups += is_any_number(signature[g]);
    for (int g = 0; g < group_count; g++) {
        int64_t count = 1;
        if (stated)
            count = g < stated->count ? tw_attribute_integer(p->ctx, op, name, stated->items[g].value) : -1;
        else if (is_any_number(signature[g]))
            count = (op->operands.count - (group_count - open_groups)) / open_groups;
        if (count < 0 || count > op->operands.count - used) tw_op_invalid(p->ctx, op, "has too few operands");
        op->groups[g] = (tw_mlir_values){op->operands.items + used, (int)count, (int)count};
        used += (int)count;
    }
    if (used != op->operands.count) tw_op_invalid(p->ctx, op, "has too many operands");
}

static bool is_scalar_work(const tw_mlir_op *op) {
    TW_EACH (result, op->results)
        if (tw_is_tensor_type(result->type)) return false;
    TW_EACH (region, op->regions)
        TW_EACH (inner, region->ops)
            if (!(*inner)->is_scalar_work) return false;
    return op->kind->role != TW_ROLE_EFFECT;
}

void tw_finish_op(tw_parser *p, tw_mlir_op *op) {
    const char *signature = op->kind->signature;
    const int group_count = (int)strcspn(signature, ">");
    if (op->operands.count)
        divide_operands(p, op, group_count);
    else
        for (int g = 0; g < group_count; g++)
            TW_EACH (value, op->groups[g]) push_limited(p, &op->operands, *value);
    for (int g = 0; g < group_count; g++) check_group(p, op, signature[g], op->groups[g], "operand");
    check_group(p, op, signature[group_count + 1], op->results, "result");
    op->is_scalar_work = is_scalar_work(op);
}

/* Ops */

tw_mlir_op *tw_new_op(tw_parser *p, const char *name, tw_loc loc) {
    const tw_op_kind *kind = tw_map_get(&p->kinds, name);
    if (!kind) tw_raise(p->ctx, TW_UNSUPPORTED, loc, "unsupported op '%s'%s", name, tw_conversion_advice(name));
    if (++p->op_count > TW_MAX_OPS)
        tw_raise(p->ctx, TW_UNSUPPORTED, loc, "the file has more ops than the limit of %d", TW_MAX_OPS);
    return TW_COPY(p->ctx, (&(tw_mlir_op){kind, loc}), 1);
}

static void parse_generic_form(tw_parser *p, tw_mlir_op *op) {
    tw_lex_expect(p->in, "(");
    TW_LEX_LIST (p->in, ")") tw_parse_operand(p, &op->operands);
    tw_parse_attributes(p, op);
    if (tw_lex_accept(p->in, "("))
        TW_LEX_LIST (p->in, ")") tw_parse_region(p, op, (tw_arguments){0});
    tw_parse_format(p, op, "ATTRS : SIGNATURE");
}

/* Ops of the builtin and func dialects may leave out their prefix. */
static const char *full_name(tw_parser *p, const char *name) {
    static const char *const prefixes[] = {"builtin", "func"};
    for (int i = 0; i < TW_COUNT(prefixes) && !strchr(name, '.'); i++) {
        const char *text = tw_format(p->ctx, "%s.%s", prefixes[i], name);
        const char *full = tw_intern_name(p->ctx, text, strlen(text));
        if (tw_map_get(&p->kinds, full)) return full;
    }
    return name;
}

typedef struct {
    tw_argument declared;
    int count;
} result_name;
typedef TW_LIST(result_name) result_names;

static result_names parse_result_names(tw_parser *p) {
    result_names names = {0};
    if (tw_lex_peek(p->in) != '%') return names;
    TW_LEX_LIST (p->in, "=") {
        result_name name = {tw_parse_argument_name(p), 1};
        if (tw_lex_accept(p->in, ":")) name.count = (int)tw_min(tw_lex_size(p->in), TW_MAX_OPERANDS + 1);
        TW_PUSH(p->ctx, names, name);
    }
    return names;
}

static void name_results(tw_parser *p, const tw_mlir_op *op, result_names names) {
    int64_t total = 0;
    TW_EACH (name, names) total += name->count;
    if (names.count && (total != op->results.count || !total))
        tw_op_invalid(p->ctx, op, "has %d results, but %" PRId64 " are named", op->results.count, total);
    tw_mlir_value *next = op->results.items;
    TW_EACH (name, names) {
        define(p, name->declared.name, name->declared.loc, next, name->count);
        next += name->count;
    }
}

static void declare_symbol(tw_parser *p, const tw_mlir_op *op) {
    const char *name = tw_need_attribute(p->ctx, op, "sym_name", TW_ATTRIBUTE_STRING)->text;
    if (tw_map_get(&p->file->symbols, name)) tw_raise(p->ctx, TW_INVALID, op->loc, "'@%s' is defined twice", name);
    tw_map_put(p->ctx, &p->file->symbols, name, op);
    if (op->kind->role == TW_ROLE_FUNCTION && op->regions.count && op->regions.items[0].ops.count)
        TW_PUSH(p->ctx, p->file->functions, op);
}

static const tw_mlir_op *parse_op(tw_parser *p, bool is_in_module) {
    const result_names names = parse_result_names(p);
    const tw_loc loc = tw_lex_loc(p->in);
    const bool is_generic = tw_lex_peek(p->in) == '"';
    tw_mlir_op *op = tw_new_op(p, is_generic ? tw_lex_string(p->in) : full_name(p, tw_lex_word(p->in, "an op")), loc);
    if (is_in_module != (op->kind->role >= TW_ROLE_MODULE))
        tw_op_invalid(p->ctx, op, "must be %s a function", is_in_module ? "inside" : "outside");
    if (is_generic)
        parse_generic_form(p, op);
    else
        tw_parse_format(p, op, op->kind->format);
    tw_parse_location(p);
    tw_finish_op(p, op);
    name_results(p, op, names);
    if (op->kind->role > TW_ROLE_MODULE) declare_symbol(p, op);
    return op;
}

/* Regions */

tw_argument tw_parse_argument_name(tw_parser *p) {
    const tw_loc loc = tw_lex_loc(p->in);
    return (tw_argument){tw_lex_name(p->in, '%'), loc};
}

tw_arguments tw_parse_arguments(tw_parser *p) {
    tw_arguments arguments = {0};
    TW_LEX_LIST (p->in, ")") {
        tw_argument argument = tw_parse_argument_name(p);
        tw_lex_expect(p->in, ":");
        argument.type = tw_parse_type(p);
        tw_parse_location(p);
        TW_PUSH(p->ctx, arguments, argument);
    }
    return arguments;
}

void tw_parse_region(tw_parser *p, tw_mlir_op *op, tw_arguments arguments) {
    tw_lex_enter(p->in);
    tw_lex_expect(p->in, "{");
    const int outer_names = p->in_scope.count;
    if (!arguments.count && tw_lex_peek(p->in) == '^') {
        tw_lex_name(p->in, '^');
        if (tw_lex_accept(p->in, "(")) arguments = tw_parse_arguments(p);
        tw_lex_expect(p->in, ":");
    }
    tw_region region = {0};
    TW_EACH (argument, arguments) push_limited(p, &region.arguments, tw_new_value(p, argument->type, argument->loc));
    for (int i = 0; i < arguments.count; i++)
        define(p, arguments.items[i].name, arguments.items[i].loc, &region.arguments.items[i], 1);
    while (!tw_lex_accept(p->in, "}")) {
        if (tw_lex_peek(p->in) == '^')
            tw_raise(p->ctx, TW_UNSUPPORTED, tw_lex_loc(p->in), "a region with several blocks is unsupported");
        TW_PUSH(p->ctx, region.ops, parse_op(p, op->kind->role == TW_ROLE_MODULE));
    }
    while (p->in_scope.count > outer_names)
        tw_map_put(p->ctx, &p->values, p->in_scope.items[--p->in_scope.count], NULL);
    TW_PUSH(p->ctx, op->regions, region);
    p->in->depth--;
}

/* The file */

static void parse_alias(tw_parser *p, char sigil) {
    const tw_loc loc = tw_lex_loc(p->in);
    const char *name = tw_lex_name(p->in, sigil);
    if (tw_map_get(&p->aliases, name)) tw_raise(p->ctx, TW_INVALID, loc, "the alias '%s' is defined twice", name);
    tw_lex_expect(p->in, "=");
    const void *aliased = sigil == '!' ? (const void *)tw_parse_type(p) : tw_parse_attribute(p);
    tw_map_put(p->ctx, &p->aliases, name, aliased);
}

/* The trailer is nested dictionaries. Every string in it is noted under its own key, and left where it is. */
static void parse_resources(tw_parser *p, const char *closer) {
    tw_lex_enter(p->in);
    TW_LEX_LIST (p->in, closer) {
        const char *key = tw_lex_key(p->in);
        tw_lex_expect(p->in, ":");
        if (tw_lex_accept(p->in, "{")) {
            parse_resources(p, "}");
        } else if (tw_lex_peek(p->in) == '"') {
            const tw_excerpt blob = tw_lex_raw_string(p->in);
            tw_map_put(p->ctx, &p->file->resources, key, TW_COPY(p->ctx, &blob, 1));
        } else {
            tw_lex_number(p->in);
        }
    }
    p->in->depth--;
}

const tw_mlir_file *tw_parse_file(tw_context *ctx, tw_excerpt text, bool is_mapped, tw_op_kinds kinds) {
    tw_lexer in = tw_lex_start(ctx, text.chars, text.size);
    tw_parser p = {ctx, &in, TW_NEW(ctx, tw_mlir_file, 1)};
    in.mapping = p.file->mapping = is_mapped ? text.chars : NULL;
    TW_EACH (kind, kinds) tw_map_put(ctx, &p.kinds, tw_intern_name(ctx, (*kind)->name, strlen((*kind)->name)), *kind);
    while (in.at < in.end)
        if (*in.at == '#' || *in.at == '!')
            parse_alias(&p, *in.at);
        else if (tw_lex_accept(&in, "{-#"))
            parse_resources(&p, "#-}");
        else
            parse_op(&p, true);
    return p.file;
}
