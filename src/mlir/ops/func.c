/* Modules, functions, calls and globals, as the func, util and ml_program dialects each spell them, and the ops that
 * only pass values on. */
#include "mlir/ops/translate.h"

/* Syntax */

static void parse_module(tw_parser *p, tw_mlir_op *op) {
    if (tw_lex_sees(p->in, "@")) tw_parse_attribute(p);
    tw_parse_format(p, op, "IF attributes ATTRS END REGION");
}

static void parse_symbol_name(tw_parser *p, tw_mlir_op *op) {
    if (tw_lex_sees_word(p->in) && !tw_lex_sees(p->in, "mutable")) tw_parse_format(p, op, "WORD:sym_visibility");
    if (tw_lex_accept(p->in, "mutable")) tw_add_attribute(p, op, "is_mutable", tw_new_attribute(p, TW_ATTRIBUTE_OTHER));
    if (!tw_lex_sees(p->in, "@")) tw_lex_expected(p->in, "a name that starts with '@'");
    tw_parse_format(p, op, "ATTR:sym_name");
}

static void parse_function(tw_parser *p, tw_mlir_op *op) {
    parse_symbol_name(p, op);
    tw_attribute *type = tw_new_attribute(p, TW_ATTRIBUTE_FUNCTION);
    tw_arguments arguments = {0};
    tw_lex_expect(p->in, "(");
    TW_LEX_LIST (p->in, ")") {
        tw_argument argument = {0};
        if (tw_lex_peek(p->in) == '%') {
            argument = tw_parse_argument_name(p);
            tw_lex_expect(p->in, ":");
        }
        argument.type = tw_parse_type(p);
        if (tw_lex_sees(p->in, "{")) tw_parse_attribute(p);
        tw_parse_location(p);
        if (argument.name) TW_PUSH(p->ctx, arguments, argument);
        TW_PUSH(p->ctx, type->function.inputs, argument.type);
    }
    if (tw_lex_accept(p->in, "->")) type->function.results = tw_parse_result_types(p);
    tw_add_attribute(p, op, "function_type", type);
    tw_parse_format(p, op, "IF attributes ATTRS END");
    if (tw_lex_sees(p->in, "{")) tw_parse_region(p, op, arguments);
}

/* Operands that may each have hints in brackets after them, then their types. */
static void parse_hinted_operands(tw_parser *p, tw_mlir_op *op) {
    do {
        tw_parse_operand(p, &op->groups[0]);
        if (tw_lex_sees(p->in, "<") || tw_lex_sees(p->in, "[")) tw_lex_skip_brackets(p->in);
    } while (tw_lex_accept(p->in, ","));
}

/* Functions */

static tw_function_type type_of(tw_translator *t, const tw_mlir_op *function) {
    return tw_need_attribute(t->ctx, function, "function_type", TW_ATTRIBUTE_FUNCTION)->function;
}

static const tw_mlir_op *find_symbol(tw_translator *t, const tw_mlir_op *op, const char *attribute, tw_op_role role) {
    const char *name = tw_need_attribute(t->ctx, op, attribute, TW_ATTRIBUTE_STRING)->text;
    const tw_mlir_op *symbol = tw_map_get(&t->file->symbols, name);
    if (!symbol || symbol->kind->role != role)
        tw_op_invalid(t->ctx, op, "names '@%s', which is no %s", name, role == TW_ROLE_GLOBAL ? "global" : "function");
    return symbol;
}

static const tw_built *run_function(tw_translator *t, const tw_mlir_op *function, const tw_built *arguments) {
    const tw_function_type type = type_of(t, function);
    tw_require_types(t, function, "arguments", function->regions.items[0].arguments, type.inputs);
    tw_map_visit(t->ctx, &t->shared->reached, function);
    tw_map_put(t->ctx, &t->callers, function, function);
    const tw_mlir_op *end = tw_run_region(t, function, 0, type.inputs.count, arguments);
    tw_map_put(t->ctx, &t->callers, function, NULL);
    if (end->kind == function->kind) tw_op_invalid(t->ctx, function, "does not end in a return");
    tw_require_types(t, end, "values", end->operands, type.results);
    return tw_built_list(t, end->operands);
}

static void translate_call(tw_translator *t, const tw_mlir_op *op) {
    const tw_mlir_op *callee = find_symbol(t, op, "callee", TW_ROLE_FUNCTION);
    const tw_function_type type = type_of(t, callee);
    tw_require_types(t, op, "arguments", op->operands, type.inputs);
    tw_require_types(t, op, "results", op->results, type.results);
    if (!callee->regions.count || !callee->regions.items[0].ops.count)
        tw_op_unsupported(t->ctx, op, "for a function that has no body");
    if (tw_map_get(&t->callers, callee)) tw_op_unsupported(t->ctx, op, "where it is recursive");
    tw_give(t, op, type.results.count, run_function(t, callee, tw_built_list(t, op->operands)));
}

static const tw_declared *declare(tw_context *ctx, tw_mlir_types types) {
    tw_declared *declared = TW_NEW(ctx, tw_declared, types.count);
    for (int i = 0; i < types.count; i++) {
        const tw_mlir_type *type = types.items[i];
        declared[i] =
            (tw_declared){type->element, (int)tw_max(type->rank, 0), type->sizes, !tw_is_tensor_type(type), type->sign};
    }
    return declared;
}

tw_function *tw_translate_function(tw_context *ctx, const tw_mlir_file *file, tw_file_state *shared,
                                   const tw_mlir_op *function) {
    tw_graph_builder b = tw_build_function(ctx, tw_find_attribute(function, "sym_name")->text, function->loc);
    tw_translator t = {ctx, &b, file, shared};
    const tw_function_type type = type_of(&t, function);
    tw_block *body = &b.function->body;
    tw_built *arguments = TW_NEW(ctx, tw_built, type.inputs.count);
    for (int i = 0; i < type.inputs.count; i++) {
        tw_require_supported(ctx, type.inputs.items[i], function->loc);
        TW_PUSH(ctx, body->parameters, tw_new_input(&t, TW_TENSOR_ARGUMENT, type.inputs.items[i]));
        arguments[i] = tw_from_tensor(&t, body->parameters.items[i], type.inputs.items[i]);
    }
    b.function->declared_arguments = declare(ctx, type.inputs);
    const tw_built *results = run_function(&t, function, arguments);
    for (int i = 0; i < type.results.count; i++) TW_PUSH(ctx, body->results, tw_as_tensor(&t, results[i]));
    b.function->declared_results = declare(ctx, type.results);
    if (t.stored.count)
        TW_PUSH(ctx, b.function->warnings, "what is stored in a global lasts for one run; the next starts afresh");
    return b.function;
}

/* Globals */

static tw_built initial_value(tw_translator *t, const tw_mlir_op *load, const tw_mlir_op *global) {
    const tw_mlir_type *type = tw_result_type(load);
    const tw_attribute *value = tw_find_attribute(global, "initial_value"), *stated = tw_find_attribute(global, "type");
    if (!value) value = tw_find_attribute(global, "value");
    if (stated && stated->type) tw_require_type(t, load, type, stated->type);
    if (!value) tw_op_unsupported(t->ctx, load, "for a global that has no initial value");
    return tw_constant(t, load, value, type);
}

static void translate_load(tw_translator *t, const tw_mlir_op *op) {
    const tw_mlir_op *global = find_symbol(t, op, "global", TW_ROLE_GLOBAL);
    const tw_built *stored = tw_map_get(&t->stored, global);
    const tw_built value = stored ? *stored : initial_value(t, op, global);
    tw_give(t, op, 1, &value);
}

static void translate_store(tw_translator *t, const tw_mlir_op *op) {
    const tw_mlir_op *global = find_symbol(t, op, "global", TW_ROLE_GLOBAL);
    if (!tw_find_attribute(global, "is_mutable")) tw_op_invalid(t->ctx, op, "needs a mutable global");
    if (t->is_in_body || t->b->block != &t->b->function->body)
        tw_op_unsupported(t->ctx, op, "inside a body, a branch or a loop");
    tw_map_put(t->ctx, &t->stored, global, tw_built_list(t, op->operands));
}

/* Values passed on. The graph's integers have no sign, so a cast that changes only that does nothing. */

static void pass_on(tw_translator *t, const tw_mlir_op *op) {
    tw_give(t, op, op->groups[0].count, tw_built_list(t, op->groups[0]));
}

static void translate_unrealized_cast(tw_translator *t, const tw_mlir_op *op) {
    bool is_same = op->operands.count == op->results.count;
    for (int i = 0; is_same && i < op->results.count; i++) {
        const tw_mlir_type *from = op->operands.items[i].type, *to = op->results.items[i].type;
        is_same = from->element == to->element && from->rank == to->rank;
    }
    if (!is_same) tw_op_unsupported(t->ctx, op, "where it changes more than the sign of integers");
    pass_on(t, op);
}

static const char call_format[] = "ATTR:callee ( %0 ) ATTRS : SIGNATURE";
static const char ml_global_format[] = "PARSE IF ( ATTR:value ) END : ATTR:type ATTRS";
static const char util_global_format[] = "PARSE ATTRS IF : ATTR:type END IF = ATTR:initial_value END";

const tw_op_kind tw_func_ops[] = {
    {"builtin.module", ">", "PARSE", NULL, TW_ROLE_MODULE, .parse = parse_module},
    {"builtin.unrealized_conversion_cast", "A>A", "%0 : TYPES:0 to RESULTS ATTRS", translate_unrealized_cast},
    {"func.func", ">", "PARSE", NULL, TW_ROLE_FUNCTION, .parse = parse_function},
    {"func.call", "A>A", call_format, translate_call, TW_ROLE_EFFECT},
    {"func.return", "A>", tw_yield_format, NULL, TW_ROLE_TERMINATOR},
    {"ml_program.func", ">", "PARSE", NULL, TW_ROLE_FUNCTION, .parse = parse_function},
    {"ml_program.return", "A>", tw_yield_format, NULL, TW_ROLE_TERMINATOR},
    {"ml_program.global", ">", ml_global_format, NULL, TW_ROLE_GLOBAL, .parse = parse_symbol_name},
    {"ml_program.global_load", ">a", "ATTR:global : RESULTS ATTRS", translate_load, TW_ROLE_CONSTANT},
    {"ml_program.global_load_const", ">a", "ATTR:global : RESULTS ATTRS", translate_load, TW_ROLE_CONSTANT},
    {"ml_program.global_store", "a>", "ATTR:global = %0 : TYPES:0 ATTRS", translate_store, TW_ROLE_EFFECT},
    {"util.func", ">", "PARSE", NULL, TW_ROLE_FUNCTION, .parse = parse_function},
    {"util.call", "A>A", call_format, translate_call, TW_ROLE_EFFECT},
    {"util.return", "A>", tw_yield_format, NULL, TW_ROLE_TERMINATOR},
    {"util.global", ">", util_global_format, NULL, TW_ROLE_GLOBAL, .parse = parse_symbol_name},
    {"util.global.load", ">a", "IF immutable END ATTR:global ATTRS : RESULTS", translate_load, TW_ROLE_CONSTANT},
    {"util.global.store", "a>", "%0 , ATTR:global ATTRS : TYPES:0", translate_store, TW_ROLE_EFFECT},
    {"util.assume.int", "S>S", "PARSE : TYPES:0 EACH:0 ATTRS", pass_on, .parse = parse_hinted_operands},
    {"util.optimization_barrier", "A>A", "ATTRS %0 IF : TYPES:0 END EACH:0", pass_on},
    {"flow.tensor.tie_shape", "tI>t", "%0 ATTRS : TYPES:0 IF { %1 } END LIKE:0", pass_on},
    {"tensor.cast", "t>t", "%0 ATTRS : TYPES:0 to RESULTS", pass_on},
    {0},
};
