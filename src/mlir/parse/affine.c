/* Affine maps. They stay trees until they are applied, since only then are the ranges of their inputs known. */
#include "mlir/parse/parse.h"

typedef struct {
    const char *token;
    int precedence;
    const tw_ix *(*build)(tw_context *, const tw_ix *, const tw_ix *);
    bool divides;
} binary_operator;

static const binary_operator operators[] = {
    {"-", 0, tw_ix_sub},
    {"+", 0, tw_ix_add},
    {"*", 1, tw_ix_mul},
    {"floordiv", 1, tw_ix_div, true},
    {"ceildiv", 1, tw_ix_ceil_div, true},
    {"mod", 1, tw_ix_mod, true},
};
static const binary_operator *const minus = &operators[0];
enum { OPERAND_PRECEDENCE = 2 };

struct tw_affine_expr {
    const binary_operator *operation; /* NULL for a leaf */
    const tw_affine_expr *left, *right;
    bool is_input, has_dim;
    int64_t value; /* a constant, or the position of an input */
};

typedef struct {
    tw_lexer *in;
    tw_map inputs; /* from a name to its leaf */
    int term_count;
} map_parser;

static const tw_affine_expr *combine(tw_lexer *in, const binary_operator *operation, const tw_affine_expr *left,
                                     const tw_affine_expr *right) {
    if (operation->precedence && right->has_dim && (operation->divides || left->has_dim))
        tw_raise(in->ctx, TW_INVALID, in->previous_end,
                 "this '%s' is not affine: its right side depends on a dimension", operation->token);
    const tw_affine_expr node = {operation, left, right, .has_dim = left->has_dim || right->has_dim};
    return TW_COPY(in->ctx, &node, 1);
}

static const tw_affine_expr *parse_expression(map_parser *m, int precedence);

static const tw_affine_expr *parse_operand(map_parser *m) {
    static const tw_affine_expr zero = {0};
    tw_lexer *in = m->in;
    const tw_lexer start = *in;
    const tw_affine_expr *e;
    if (++m->term_count > TW_MAX_MAP_TERMS)
        tw_raise(in->ctx, TW_UNSUPPORTED, tw_lex_loc(in), "this map has more terms than the limit of %d",
                 TW_MAX_MAP_TERMS);
    tw_lex_enter(in);
    if (tw_lex_accept(in, "(")) {
        e = parse_expression(m, 0);
        tw_lex_expect(in, ")");
    } else if (tw_lex_accept(in, "-")) {
        e = combine(in, minus, &zero, parse_operand(m));
    } else if (tw_lex_sees_word(in)) {
        e = tw_map_get(&m->inputs, tw_lex_word(in, "a name"));
        if (!e) tw_lex_expected(&start, "a dimension or a symbol of this map");
    } else {
        e = TW_COPY(in->ctx, &(tw_affine_expr){.value = tw_lex_integer(in)}, 1);
    }
    in->depth--;
    return e;
}

static const binary_operator *accept_operator(tw_lexer *in, int precedence) {
    for (int i = 0; i < TW_COUNT(operators); i++)
        if (operators[i].precedence == precedence && tw_lex_accept(in, operators[i].token)) return &operators[i];
    return NULL;
}

static const tw_affine_expr *parse_expression(map_parser *m, int precedence) {
    if (precedence == OPERAND_PRECEDENCE) return parse_operand(m);
    const tw_affine_expr *e = parse_expression(m, precedence + 1);
    for (const binary_operator *operation; (operation = accept_operator(m->in, precedence));)
        e = combine(m->in, operation, e, parse_expression(m, precedence + 1));
    return e;
}

static int parse_inputs(map_parser *m, const char *closer, bool are_dims) {
    tw_lexer *in = m->in;
    const size_t first = m->inputs.count;
    TW_LEX_LIST (in, closer) {
        const tw_loc loc = tw_lex_loc(in);
        const char *name = tw_lex_word(in, "a name");
        if (tw_map_get(&m->inputs, name)) tw_raise(in->ctx, TW_INVALID, loc, "this map names '%s' twice", name);
        const tw_affine_expr leaf = {.is_input = true, .has_dim = are_dims, .value = (int64_t)m->inputs.count};
        tw_map_put(in->ctx, &m->inputs, name, TW_COPY(in->ctx, &leaf, 1));
    }
    return (int)(m->inputs.count - first);
}

tw_affine_map tw_parse_affine_map(tw_lexer *in) {
    map_parser m = {in};
    tw_affine_map map = {0};
    tw_lex_expect(in, "<");
    tw_lex_expect(in, "(");
    map.dim_count = parse_inputs(&m, ")", true);
    if (tw_lex_accept(in, "[")) map.symbol_count = parse_inputs(&m, "]", false);
    tw_lex_expect(in, "->");
    tw_lex_expect(in, "(");
    TW_LEX_LIST (in, ")") TW_PUSH(in->ctx, map.results, parse_expression(&m, 0));
    tw_lex_expect(in, ">");
    return map;
}

static const tw_ix *evaluate(tw_context *ctx, const tw_affine_expr *e, const tw_ix *const *inputs, tw_loc loc) {
    if (!e->operation) return e->is_input ? inputs[e->value] : tw_ix_const(ctx, e->value);
    const tw_ix *left = evaluate(ctx, e->left, inputs, loc), *right = evaluate(ctx, e->right, inputs, loc);
    if (e->operation->divides && right->hi < 1)
        tw_raise(ctx, TW_INVALID, loc, "the right side of '%s' must be positive", e->operation->token);
    return e->operation->build(ctx, left, right);
}

const tw_ix **tw_affine_apply(tw_context *ctx, const tw_affine_map *map, const tw_ix *const *inputs, tw_loc loc) {
    const tw_ix **results = TW_NEW(ctx, const tw_ix *, map->results.count);
    for (int i = 0; i < map->results.count; i++) results[i] = evaluate(ctx, map->results.items[i], inputs, loc);
    return results;
}
