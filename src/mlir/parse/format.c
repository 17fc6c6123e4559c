/* The custom syntax of ops, parsed by following a format.
 *
 * A format is words with one space between them. A word in capitals is one of the directives below, where N is a
 * group of operands and `name` an attribute, as in TYPES:0 or MIXED:1:static_offsets. %N is the operands of a group.
 * `IF token ... END` is optional, and present when `token` comes next. Any other word stands for itself. */
#include "mlir/parse/parse.h"

#include <assert.h>
#include <string.h>

typedef struct {
    tw_parser *p;
    tw_mlir_op *op;
    tw_mlir_values *group;
    const char *name;
} site;

static void operand_types(const site *s) {
    tw_mlir_types types = {0};
    do TW_PUSH(s->p->ctx, types, tw_parse_type(s->p));
    while (types.count < s->group->count && tw_lex_accept(s->p->in, ","));
    tw_check_stated_types(s->p, s->op, *s->group, types);
}

static void shared_type(const site *s) {
    const tw_mlir_type *type = tw_parse_type(s->p);
    TW_EACH (value, *s->group)
        tw_check_stated_types(s->p, s->op, (tw_mlir_values){value, 1}, (tw_mlir_types){&type, 1});
}

static void function_type(const site *s) {
    const tw_function_type type = tw_parse_function_type(s->p);
    tw_mlir_values operands = s->op->operands; /* the generic syntax gives these, and a custom one the groups */
    for (int g = 0; g < TW_MAX_GROUPS; g++)
        TW_EACH (value, s->op->groups[g]) TW_PUSH(s->p->ctx, operands, *value);
    tw_check_stated_types(s->p, s->op, operands, type.inputs);
    tw_add_results(s->p, s->op, type.results);
}

static void result_types(const site *s) {
    do tw_add_results(s->p, s->op, tw_parse_result_types(s->p));
    while (tw_lex_accept(s->p->in, ","));
}

static const tw_mlir_type *first_type(const site *s) {
    if (!s->group->count) tw_op_invalid(s->p->ctx, s->op, "has too few operands");
    return s->group->items[0].type;
}

static void results_like_each(const site *s) {
    TW_EACH (value, *s->group) tw_add_result(s->p, s->op, value->type);
}

static void result_like_first(const site *s) { tw_add_result(s->p, s->op, first_type(s)); }
static void element_result(const site *s) {
    tw_add_result(s->p, s->op, tw_mlir_element_type(s->p->ctx, first_type(s)));
}
static void index_result(const site *s) { tw_add_result(s->p, s->op, tw_mlir_scalar_type(s->p->ctx, TW_INDEX)); }

static void bool_result(const site *s) {
    const tw_mlir_type *like = first_type(s);
    tw_add_result(s->p, s->op, TW_COPY(s->p->ctx, (&(tw_mlir_type){TW_I1, 0, like->rank, like->sizes}), 1));
}

static void attribute(const site *s) { tw_add_attribute(s->p, s->op, s->name, tw_parse_attribute(s->p)); }

static void word(const site *s) {
    const char *text = tw_lex_word(s->p->in, "a keyword");
    tw_attribute *keyword = tw_new_attribute(s->p, TW_ATTRIBUTE_STRING);
    keyword->text = text;
    tw_add_attribute(s->p, s->op, s->name, keyword);
}

static void integer(const site *s) {
    tw_add_attribute(s->p, s->op, s->name, tw_integer_attribute(s->p, tw_lex_integer(s->p->in)));
}

static void mixed_list(const site *s) {
    tw_parser *p = s->p;
    tw_attribute *list = tw_new_attribute(p, TW_ATTRIBUTE_LIST);
    for (bool more = tw_lex_peek(p->in) == '%' || tw_lex_sees_number(p->in); more; more = tw_lex_accept(p->in, ",")) {
        const bool is_operand = tw_lex_peek(p->in) == '%';
        if (is_operand) tw_parse_operand(p, s->group);
        const tw_attribute *item = tw_integer_attribute(p, is_operand ? TW_FROM_OPERAND : tw_lex_integer(p->in));
        TW_PUSH(p->ctx, list->items, ((tw_named_attribute){NULL, item}));
    }
    tw_add_attribute(p, s->op, s->name, list);
}

/* These flags only permit things, so ignoring them is always right. A rounding mode is kept. */
static void flags(const site *s) {
    tw_lexer *in = s->p->in;
    while (tw_lex_sees_word(in))
        if (tw_lex_accept(in, "fastmath") || tw_lex_accept(in, "overflow"))
            tw_lex_skip_brackets(in);
        else if (!tw_lex_accept(in, "exact") && !tw_lex_accept(in, "nneg"))
            word(&(site){s->p, s->op, .name = "roundingmode"});
}

static void ins_and_outs(const site *s) {
    tw_parse_format(s->p, s->op, "IF ins ( %0 IF : TYPES:0 END ) END IF outs ( %1 : TYPES:1 ) END");
}

static void dictionary(const site *s) { tw_parse_attributes(s->p, s->op); }
static void region(const site *s) { tw_parse_region(s->p, s->op, (tw_arguments){0}); }
static void own_parser(const site *s) { s->op->kind->parse(s->p, s->op); }

static void optional_region(const site *s) {
    if (tw_lex_sees(s->p->in, "{")) region(s);
}

static const struct {
    const char *word;
    void (*parse)(const site *);
} directives[] = {
    {"ATTRS", dictionary},             /* optional properties and attributes */
    {"TYPES", operand_types},          /* N: a type for each operand */
    {"TYPE", shared_type},             /* N: one type for them all */
    {"SIGNATURE", function_type},      /* (the types of all operands) -> those of the results */
    {"RESULTS", result_types},         /* their types */
    {"EACH", results_like_each},       /* N: no text; a result like each operand */
    {"LIKE", result_like_first},       /* N: no text; a result like the first operand */
    {"ELEMENT", element_result},       /* N: no text; a result like its elements */
    {"BOOL", bool_result},             /* N: no text; an i1 result of its shape */
    {"INDEX", index_result},           /* no text; an index result */
    {"ATTR", attribute},               /* name: any attribute */
    {"WORD", word},                    /* name: a keyword */
    {"INTEGER", integer},              /* name: an integer without a type */
    {"MIXED", mixed_list},             /* N and name: integers and operands, with commas between */
    {"FLAGS", flags},                  /* fastmath<...> and the like */
    {"INS_OUTS", ins_and_outs},        /* groups 0 and 1 */
    {"REGION", region},                /* with its arguments in a label */
    {"MAYBE_REGION", optional_region}, /* the same, or nothing */
    {"PARSE", own_parser},             /* whatever the op's `parse` reads */
};

const char tw_yield_format[] = "ATTRS %0 ATTRS IF : TYPES:0 END";

enum { MAX_WORD = 48 };

static void run_directive(tw_parser *p, tw_mlir_op *op, char *text) {
    site s = {p, op};
    char *argument = strchr(text, ':');
    if (argument) *argument++ = '\0';
    if (argument && *argument <= '9') {
        s.group = &op->groups[*argument - '0'];
        argument = argument[1] ? argument + 2 : NULL;
    }
    if (argument) s.name = tw_intern_name(p->ctx, argument, strlen(argument));
    int i = 0;
    while (i < TW_COUNT(directives) && strcmp(text, directives[i].word) != 0) i++;
    assert(i < TW_COUNT(directives));
    directives[i].parse(&s);
}

static bool next_word(const char **format, char text[MAX_WORD]) {
    const size_t size = strcspn(*format, " ");
    assert(size < MAX_WORD);
    memcpy(text, *format, size);
    text[size] = '\0';
    *format += size + ((*format)[size] == ' ');
    return size;
}

static void skip_optional_part(const char **format) {
    char text[MAX_WORD];
    for (int depth = 1; depth && next_word(format, text);) depth += !strcmp(text, "IF") - !strcmp(text, "END");
}

void tw_parse_format(tw_parser *p, tw_mlir_op *op, const char *format) {
    for (char text[MAX_WORD]; next_word(&format, text);) {
        if (!strcmp(text, "IF")) {
            next_word(&format, text);
            if (!tw_lex_accept(p->in, text)) skip_optional_part(&format);
        } else if (*text == '%') {
            const int g = text[1] - '0';
            const bool is_list = op->kind->signature[g] < 'a';
            if (is_list && tw_lex_peek(p->in) != '%') continue;
            do tw_parse_operand(p, &op->groups[g]);
            while (is_list && tw_lex_accept(p->in, ","));
        } else if (*text < 'A' || *text > 'Z') {
            tw_lex_expect(p->in, text);
        } else if (strcmp(text, "END") != 0) {
            run_directive(p, op, text);
        }
    }
}
