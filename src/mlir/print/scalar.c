/* Printing index expressions as affine ops, and scalar expressions as arith, math and scf ops. */
#include "mlir/print/printer.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

/* Whether a node with these leaves means something else outside `scope`. */
static bool is_bound_in(const tw_print_scope *scope, tw_leaves leaves) {
    return tw_leaves_have_any(leaves, scope->bound.count, scope->bound.items);
}

static const char *known_name(const tw_printer *p, const void *node, tw_leaves leaves) {
    for (const tw_print_scope *scope = p->scope; scope; scope = scope->parent) {
        const char *name = tw_map_get(&scope->names, node);
        if (name || is_bound_in(scope, leaves)) return name;
    }
    return NULL;
}

void tw_print_bind(tw_printer *p, const tw_ix *var, const char *name) {
    if (var->kind != TW_IX_VAR) return; /* a loop of one step may have become the constant 0 */
    tw_map_put(p->ctx, &p->scope->names, var, name);
    TW_PUSH(p->ctx, p->scope->bound, var);
}

static const char *print_constant(tw_printer *p, tw_type type, tw_value value) {
    tw_print_scope *scope = p->scope;
    const char *suffix = type == TW_I1 ? "" : tw_format(p->ctx, " : %s", tw_type_name(type));
    p->scope = p->function_scope;
    const char *name = tw_print_value(p, "arith.constant %s%s", tw_print_literal(p, type, value), suffix);
    p->scope = scope;
    return name;
}

/* Index expressions */

static bool is_affine_division(const tw_ix *e) {
    return (e->kind == TW_IX_DIV || e->kind == TW_IX_MOD) && tw_ix_is_const(e->args[1]) && e->args[1]->constant > 0;
}

static const char *affine_sum(tw_printer *p, const tw_ix *e, tw_names *operands);

/* Whatever an affine map cannot say is printed first, and becomes one of its `operands`. */
static const char *affine_atom(tw_printer *p, const tw_ix *e, tw_names *operands) {
    if (is_affine_division(e)) {
        const char *dividend = affine_sum(p, e->args[0], operands);
        if (strchr(dividend, ' ')) dividend = tw_format(p->ctx, "(%s)", dividend);
        return tw_format(p->ctx, "%s %s %" PRId64, dividend, e->kind == TW_IX_DIV ? "floordiv" : "mod",
                         e->args[1]->constant);
    }
    const char *name = tw_print_index(p, e);
    int position = 0;
    while (position < operands->count && operands->items[position] != name) position++;
    if (position == operands->count) TW_PUSH(p->ctx, *operands, name);
    return tw_format(p->ctx, "d%d", position);
}

static void append_term(tw_printer *p, tw_text *text, int64_t factor, const char *atom) {
    const uint64_t magnitude = factor < 0 ? -(uint64_t)factor : (uint64_t)factor;
    tw_text_printf(p->ctx, text, "%s", text->size ? (factor < 0 ? " - " : " + ") : (factor < 0 ? "-" : ""));
    if (!atom) {
        tw_text_printf(p->ctx, text, "%" PRIu64, magnitude);
        return;
    }
    tw_text_printf(p->ctx, text, factor != 1 && strchr(atom, ' ') ? "(%s)" : "%s", atom);
    if (magnitude != 1) tw_text_printf(p->ctx, text, " * %" PRIu64, magnitude);
}

static const char *affine_sum(tw_printer *p, const tw_ix *e, tw_names *operands) {
    tw_text text = {0};
    for (int i = 0; i < tw_ix_term_count(e); i++)
        append_term(p, &text, tw_ix_factor(e, i), affine_atom(p, tw_ix_term(e, i), operands));
    if (tw_ix_constant_term(e) || !text.size) append_term(p, &text, tw_ix_constant_term(e), NULL);
    return text.chars;
}

static const char *print_affine(tw_printer *p, const char *op, int count, const tw_ix *const *results) {
    tw_names operands = {0}, dims = {0}, sums = {0};
    for (int i = 0; i < count; i++) TW_PUSH(p->ctx, sums, affine_sum(p, results[i], &operands));
    for (int i = 0; i < operands.count; i++) TW_PUSH(p->ctx, dims, tw_format(p->ctx, "d%d", i));
    return tw_print_value(p, "%s affine_map<(%s) -> (%s)>(%s)", op, tw_print_join(p, dims), tw_print_join(p, sums),
                          tw_print_join(p, operands));
}

static const char *print_arith(tw_printer *p, const char *op, const char *a, const char *b) {
    return tw_print_value(p, "arith.%s %s, %s : index", op, a, b);
}

static const char *print_division(tw_printer *p, const tw_ix *e) {
    const char *a = tw_print_index(p, e->args[0]), *b = tw_print_index(p, e->args[1]);
    if (e->args[1]->lo < 1) b = print_arith(p, "maxsi", b, tw_print_index(p, tw_ix_const(p->ctx, 1)));
    if (e->args[0]->lo >= 0) return print_arith(p, e->kind == TW_IX_DIV ? "divsi" : "remsi", a, b);
    const char *quotient = print_arith(p, "floordivsi", a, b);
    return e->kind == TW_IX_DIV ? quotient : print_arith(p, "subi", a, print_arith(p, "muli", quotient, b));
}

static const char *print_new_index(tw_printer *p, const tw_ix *e) {
    switch (e->kind) {
    case TW_IX_CONST: return print_constant(p, TW_INDEX, (tw_value){.integer = e->constant});
    case TW_IX_SYMBOL: return p->symbols[e->constant];
    case TW_IX_OPAQUE: {
        const tw_scalar *s = e->payload;
        const char *name = tw_print_scalar(p, s);
        if (s->type == TW_INDEX) return name;
        return tw_print_value(p, "arith.index_cast %s : %s to index", name, tw_type_name(s->type));
    }
    case TW_IX_PRODUCT: {
        const char *name = tw_print_index(p, e->args[0]);
        for (int i = 1; i < e->count; i++) name = print_arith(p, "muli", name, tw_print_index(p, e->args[i]));
        return name;
    }
    case TW_IX_MIN: return print_affine(p, "affine.min", e->count, e->args);
    case TW_IX_MAX: return print_affine(p, "affine.max", e->count, e->args);
    case TW_IX_DIV:
    case TW_IX_MOD: return is_affine_division(e) ? print_affine(p, "affine.apply", 1, &e) : print_division(p, e);
    case TW_IX_SUM: return print_affine(p, "affine.apply", 1, &e);
    case TW_IX_VAR: break;
    }
    return NULL;
}

const char *tw_print_index(tw_printer *p, const tw_ix *e) {
    const char *name = known_name(p, e, e->leaves);
    if (name) return name;
    name = print_new_index(p, e);
    assert(name && "a variable or a symbol is used outside its scope");
    tw_map_put(p->ctx, &p->scope->names, e, name);
    return name;
}

const char *tw_print_mixed(tw_printer *p, int count, const tw_ix *const *list) {
    tw_names words = {0};
    for (int i = 0; i < count; i++)
        TW_PUSH(p->ctx, words,
                tw_ix_is_const(list[i]) ? tw_format(p->ctx, "%" PRId64, list[i]->constant)
                                        : tw_print_index(p, list[i]));
    return tw_print_join(p, words);
}

/* Placement. A value goes to the outermost region that is certain to evaluate it; otherwise a chain of conditionals
 * that share operands would double the text at each link. */

typedef struct {
    tw_context *ctx;
    tw_map *seen;
    tw_scalar_list *found;
} unguarded_walk;

static bool visit_unguarded(const tw_scalar *s, void *data) {
    const unguarded_walk *walk = data;
    TW_PUSH(walk->ctx, *walk->found, s);
    if (s->kind == TW_SCALAR_IF) tw_print_unguarded(walk->ctx, s->args[0], walk->seen, walk->found);
    return s->kind != TW_SCALAR_IF && s->kind != TW_SCALAR_FOLD;
}

void tw_print_unguarded(tw_context *ctx, const tw_scalar *s, tw_map *seen, tw_scalar_list *found) {
    tw_scalar_walk(ctx, s, seen, visit_unguarded, &(unguarded_walk){ctx, seen, found});
}

static void note_common_to_branches(tw_printer *p, const tw_scalar *s) {
    tw_map in_then = {0};
    tw_scalar_list in_else = {0};
    tw_print_unguarded(p->ctx, s->args[1], &in_then, &(tw_scalar_list){0});
    tw_print_unguarded(p->ctx, s->args[2], &(tw_map){0}, &in_else);
    TW_EACH (node, in_else) {
        if (tw_map_get(&in_then, *node)) tw_map_visit(p->ctx, &p->scope->certain, *node);
    }
}

static tw_print_scope *home_of(const tw_printer *p, const tw_scalar *s) {
    tw_print_scope *home = p->scope;
    for (tw_print_scope *scope = p->scope; scope; scope = scope->parent) {
        if (tw_map_get(&scope->certain, s)) home = scope;
        if (is_bound_in(scope, s->leaves)) break;
    }
    return home;
}

/* Scalars */

static tw_names types_of(tw_printer *p, int count, const tw_scalar *const *values) {
    tw_names types = {0};
    for (int i = 0; i < count; i++) TW_PUSH(p->ctx, types, tw_type_name(values[i]->type));
    return types;
}

static void yield_scalars(tw_printer *p, int count, const tw_scalar *const *values) {
    tw_print_yield(p, "scf.yield", tw_print_scalars(p, count, values), types_of(p, count, values));
}

static const char *print_read(tw_printer *p, const tw_scalar *s) {
    const tw_tile *tile = tw_print_holder(p, s->tensor);
    tw_names index = {0};
    for (int d = 0; d < s->index_count; d++)
        TW_PUSH(p->ctx, index, tw_print_index(p, tw_ix_sub(p->ctx, s->index[d], tile->box.offsets[d])));
    return tw_print_value(p, "tensor.extract %s[%s] : %s", tile->name, tw_print_join(p, index),
                          tw_print_type(p, *tile));
}

static const char *print_op(tw_printer *p, const tw_scalar *s) {
    const tw_op_info *op = &tw_ops[s->op];
    tw_names names = {0};
    for (int i = 0; i < s->arg_count; i++) TW_PUSH(p->ctx, names, tw_print_scalar(p, s->args[i]));
    const char *operands = tw_print_join(p, names), *type = tw_type_name(s->args[s->op == TW_OP_SELECT]->type);
    if (s->op == TW_OP_MULHSI || s->op == TW_OP_MULHUI) {
        const char *low = tw_print_new_name(p), *high = tw_print_new_name(p);
        tw_print_line(p, "%s, %s = %s %s : %s", low, high, op->name, operands, type);
        return high;
    }
    if (s->op == TW_OP_FPOWI) type = tw_print_join(p, types_of(p, 2, s->args));
    if (op->signature == TW_SIGNATURE_CAST) type = tw_format(p->ctx, "%s to %s", type, tw_type_name(s->type));
    const bool has_predicate = strchr(op->name, ' ');
    return tw_print_value(p, "%s%s %s : %s", op->name, has_predicate ? "," : "", operands, type);
}

static void print_assert(tw_printer *p, const tw_scalar *condition, const tw_check *check) {
    tw_print_line(p, "cf.assert %s, %s", tw_print_scalar(p, condition), tw_print_quoted(p, check->message));
}

static const char *print_if(tw_printer *p, const tw_scalar *s) {
    const char *test = tw_print_scalar(p, s->args[0]);
    note_common_to_branches(p, s);
    const tw_names results = tw_print_open(p, 1, "scf.if %s -> (%s) {", test, tw_type_name(s->type));
    yield_scalars(p, 1, &s->args[1]);
    tw_print_next_region(p, "} else {");
    yield_scalars(p, 1, &s->args[2]);
    tw_print_close(p, "}");
    return results.items[0];
}

static void bind_carried(tw_printer *p, const tw_fold *fold, const char *const *names) {
    TW_PUSH(p->ctx, p->scope->bound, fold->token);
    for (int i = 0; i < fold->count; i++)
        tw_map_put(p->ctx, &p->scope->names, tw_scalar_carried(p->ctx, fold->inits[i]->type, fold->token, i), names[i]);
}

static tw_names print_counted_loops(tw_printer *p, const tw_fold *fold, int depth, tw_names carried) {
    if (depth == fold->loop_count) {
        bind_carried(p, fold, carried.items);
        return tw_print_scalars(p, fold->count, fold->updates);
    }
    const tw_names types = types_of(p, fold->count, fold->inits);
    const char *index;
    const tw_names results = tw_print_open_for(p, fold->loops[depth]->extent, &index, &carried, types);
    tw_print_bind(p, fold->loops[depth], index);
    tw_print_yield(p, "scf.yield", print_counted_loops(p, fold, depth + 1, carried), types);
    tw_print_close(p, "}");
    return results;
}

/* `state` is the carried values, then the number of steps taken. */
static void bind_state(tw_printer *p, const tw_fold *fold, const tw_ix *const *extents, tw_names state) {
    const tw_ix *position = tw_ix_var(p->ctx, tw_ix_const(p->ctx, TW_IX_INFINITY));
    const tw_ix **point = tw_ix_delinearise(p->ctx, position, fold->loop_count, extents);
    tw_print_bind(p, position, state.items[fold->count]);
    for (int i = 0; i < fold->loop_count; i++) tw_print_bind(p, fold->loops[i], tw_print_index(p, point[i]));
    bind_carried(p, fold, state.items);
}

static tw_names print_conditional_loop(tw_printer *p, const tw_fold *fold, tw_names state) {
    const tw_ix **extents = TW_NEW(p->ctx, const tw_ix *, fold->loop_count);
    for (int i = 0; i < fold->loop_count; i++) extents[i] = fold->loops[i]->extent;
    const char *trips = tw_print_index(p, tw_ix_product(p->ctx, fold->loop_count, extents));
    tw_names types = types_of(p, fold->count, fold->inits);
    TW_PUSH(p->ctx, types, "index");
    TW_PUSH(p->ctx, state, tw_print_index(p, tw_ix_const(p->ctx, 0)));
    const char *type_list = tw_print_join(p, types), *arguments = tw_print_rename(p, &state);
    const tw_names results =
        tw_print_open(p, types.count, "scf.while (%s) : (%s) -> (%s) {", arguments, type_list, type_list);

    const char *has_steps = tw_print_value(p, "arith.cmpi slt, %s, %s : index", state.items[fold->count], trips);
    const char *goes_on = tw_print_open(p, 1, "scf.if %s -> (i1) {", has_steps).items[0];
    bind_state(p, fold, extents, state);
    yield_scalars(p, 1, &fold->condition);
    tw_print_next_region(p, "} else {");
    tw_print_line(p, "scf.yield %s : i1", has_steps);
    tw_print_close(p, "}");
    tw_print_yield(p, tw_format(p->ctx, "scf.condition(%s)", goes_on), state, types);

    tw_print_next_region(p, "} do {");
    tw_print_rename(p, &state);
    tw_print_line(p, "^bb0(%s):", tw_print_pairs(p, state, ": ", types));
    bind_state(p, fold, extents, state);
    tw_names next = tw_print_scalars(p, fold->count, fold->updates);
    TW_PUSH(p->ctx, next, print_arith(p, "addi", state.items[fold->count], tw_print_index(p, tw_ix_const(p->ctx, 1))));
    tw_print_yield(p, "scf.yield", next, types);
    tw_print_close(p, "}");
    return results;
}

/* The names of the fold's final values. They are remembered as a value's one name is. */
static const char *const *print_fold(tw_printer *p, const tw_scalar *s) {
    const void *known = known_name(p, s, s->leaves);
    if (known) return known;
    const tw_fold fold = tw_fold_of(s);
    const tw_names inits = tw_print_scalars(p, fold.count, fold.inits);
    const tw_names results =
        fold.condition ? print_conditional_loop(p, &fold, inits) : print_counted_loops(p, &fold, 0, inits);
    tw_map_put(p->ctx, &p->scope->names, s, results.items);
    return results.items;
}

static const char *print_new_scalar(tw_printer *p, const tw_scalar *s) {
    switch (s->kind) {
    case TW_SCALAR_CONST: return print_constant(p, s->type, s->value);
    case TW_SCALAR_INDEX: {
        const char *name = tw_print_index(p, s->index[0]);
        if (s->type == TW_INDEX) return name;
        return tw_print_value(p, "arith.index_cast %s : index to %s", name, tw_type_name(s->type));
    }
    case TW_SCALAR_TEST: {
        const char *zero = tw_print_index(p, tw_ix_const(p->ctx, 0));
        return print_arith(p, "cmpi sge,", tw_print_index(p, s->index[0]), zero);
    }
    case TW_SCALAR_READ: return print_read(p, s);
    case TW_SCALAR_OP: return print_op(p, s);
    case TW_SCALAR_IF: return print_if(p, s);
    case TW_SCALAR_FAULT:
        print_assert(p, tw_scalar_bool(p->ctx, false), s->check);
        return tw_print_scalar(p, tw_scalar_zero(p->ctx, s->type));
    case TW_SCALAR_RESULT: return print_fold(p, s->args[0])[s->number];
    default: return NULL;
    }
}

const char *tw_print_scalar(tw_printer *p, const tw_scalar *s) {
    const char *name = known_name(p, s, s->leaves);
    if (name) return name;
    tw_print_scope *scope = p->scope;
    p->scope = home_of(p, s);
    name = print_new_scalar(p, s);
    assert(name && "a carried value is used outside its fold");
    tw_map_put(p->ctx, &p->scope->names, s, name);
    p->scope = scope;
    return name;
}

tw_names tw_print_scalars(tw_printer *p, int count, const tw_scalar *const *values) {
    tw_names names = {0};
    for (int i = 0; i < count; i++) tw_print_unguarded(p->ctx, values[i], &p->scope->certain, &(tw_scalar_list){0});
    for (int i = 0; i < count; i++) TW_PUSH(p->ctx, names, tw_print_scalar(p, values[i]));
    return names;
}
