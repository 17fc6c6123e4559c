/* Printing a function: its signature and its host steps. */
#include "mlir/print/printer.h"

#include <string.h>

static tw_tile whole_named(tw_printer *p, const tw_tensor *tensor, const char *name) {
    return (tw_tile){name, tensor->type, tw_whole_box(p->ctx, tensor->rank, tensor->shape)};
}

static const char *declared_type(tw_printer *p, const tw_declared *declared) {
    if (declared->is_scalar) return tw_type_name(declared->type);
    const tw_ix **shape = TW_NEW(p->ctx, const tw_ix *, declared->rank);
    const tw_ix *dynamic = tw_ix_symbol(p->ctx, 0, 0, TW_MAX_SIZE);
    for (int d = 0; d < declared->rank; d++)
        shape[d] = declared->sizes[d] < 0 ? dynamic : tw_ix_const(p->ctx, declared->sizes[d]);
    return tw_print_type(p, (tw_tile){NULL, declared->type, tw_whole_box(p->ctx, declared->rank, shape)});
}

static const char *print_cast(tw_printer *p, const char *name, const char *from, const char *to) {
    return strcmp(from, to) == 0 ? name : tw_print_value(p, "tensor.cast %s : %s to %s", name, from, to);
}

/* Gives `tensor` its value, and so its dynamic sizes theirs. */
static void receive(tw_printer *p, const tw_tensor *tensor, const char *name, const char *type) {
    tw_tile tile = whole_named(p, tensor, NULL);
    tile.name = print_cast(p, name, type, tw_print_type(p, tile));
    tw_print_hold(p, tensor, tile);
    for (int d = 0; d < tensor->rank; d++) {
        if (tensor->shape[d]->kind != TW_IX_SYMBOL) continue;
        const char *dimension = tw_print_index(p, tw_ix_const(p->ctx, d));
        p->symbols[tensor->shape[d]->constant] = tw_print_value(p, "tensor.dim %s, %s : %s", name, dimension, type);
    }
}

static void receive_all(tw_printer *p, tw_tensor_list tensors, tw_names names, tw_names types) {
    for (int i = 0; i < tensors.count; i++) receive(p, tensors.items[i], names.items[i], types.items[i]);
}

static const char *pass(tw_printer *p, const tw_tensor *tensor, const char *type) {
    const tw_tile tile = tw_print_whole(p, tensor);
    return print_cast(p, tile.name, tw_print_type(p, tile), type);
}

static tw_names pass_all(tw_printer *p, tw_tensor_list tensors, tw_names types) {
    tw_names names = {0};
    for (int i = 0; i < tensors.count; i++) TW_PUSH(p->ctx, names, pass(p, tensors.items[i], types.items[i]));
    return names;
}

static tw_names types_of(tw_printer *p, tw_tensor_list tensors) {
    tw_names types = {0};
    TW_EACH (tensor, tensors) TW_PUSH(p->ctx, types, tw_print_type(p, whole_named(p, *tensor, NULL)));
    return types;
}

static const char *print_host_value(tw_printer *p, const tw_scalar *value) {
    tw_scalar_list reads = {0};
    tw_scalar_collect(p->ctx, value, TW_SCALAR_READ, &(tw_map){0}, &reads);
    TW_EACH (read, reads) {
        if ((*read)->tensor->kind == TW_TENSOR_COMPUTED) tw_print_whole(p, (*read)->tensor);
    }
    return tw_print_scalar(p, value);
}

/* The message of a check, with a question mark for each value that only a run knows. */
static const char *check_message(tw_printer *p, const tw_step *step) {
    tw_text text = {0};
    tw_text_append(p->ctx, &text, "", 0);
    for (const char *c = step->check->message; *c; c++) {
        if (c[0] != '{' || c[1] < '0' || c[1] >= '0' + TW_MAX_CHECK_VALUES || c[2] != '}') {
            tw_text_append(p->ctx, &text, c, 1);
            continue;
        }
        const tw_ix *shown = step->shown[c[1] - '0'];
        tw_text_printf(p->ctx, &text, "%s", shown && tw_ix_is_const(shown) ? tw_print_mixed(p, 1, &shown) : "?");
        c += 2;
    }
    return tw_print_quoted(p, text.chars);
}

static void print_check(tw_printer *p, const tw_step *step) {
    const char *holds;
    if (step->is_equality && !step->shown[0]->has_opaque && !step->shown[1]->has_opaque)
        holds = tw_print_value(p, "arith.cmpi eq, %s, %s : index", tw_print_index(p, step->shown[0]),
                               tw_print_index(p, step->shown[1]));
    else
        holds = print_host_value(p, step->value);
    tw_print_line(p, "cf.assert %s, %s", holds, check_message(p, step));
}

static void print_definition(tw_printer *p, const tw_step *step) {
    const char *name = print_host_value(p, step->value);
    if (step->value->type != TW_INDEX)
        name = tw_print_value(p, "arith.index_cast %s : %s to index", name, tw_type_name(step->value->type));
    p->symbols[step->symbol->constant] = name;
    const int64_t bounds[] = {step->symbol->lo, step->symbol->hi};
    for (int i = 0; step->check && i < TW_COUNT(bounds); i++) {
        const char *bound = tw_print_index(p, tw_ix_const(p->ctx, bounds[i]));
        const char *holds = tw_print_value(p, "arith.cmpi %s, %s, %s : index", i ? "sle" : "sge", name, bound);
        tw_print_line(p, "cf.assert %s, %s", holds, check_message(p, step));
    }
}

static void print_steps(tw_printer *p, const tw_block *block);

static void print_yielding_block(tw_printer *p, const tw_block *block, tw_names types) {
    print_steps(p, block);
    tw_print_yield(p, "scf.yield", pass_all(p, block->results, types), types);
}

static void print_if(tw_printer *p, const tw_step *step) {
    const tw_names types = types_of(p, step->results);
    const char *test = print_host_value(p, step->value);
    const tw_names results = tw_print_open(p, types.count, "scf.if %s -> (%s) {", test, tw_print_join(p, types));
    print_yielding_block(p, &step->blocks[0], types);
    tw_print_next_region(p, "} else {");
    print_yielding_block(p, &step->blocks[1], types);
    tw_print_close(p, "}");
    receive_all(p, step->results, results, types);
}

static void print_for(tw_printer *p, const tw_step *step) {
    const tw_names types = types_of(p, step->blocks[0].parameters);
    tw_names carried = pass_all(p, step->inputs, types);
    const tw_names results = tw_print_open_for(p, step->trips, &p->symbols[step->symbol->constant], &carried, types);
    receive_all(p, step->blocks[0].parameters, carried, types);
    print_yielding_block(p, &step->blocks[0], types);
    tw_print_close(p, "}");
    receive_all(p, step->results, results, types);
}

static void print_while(tw_printer *p, const tw_step *step) {
    const tw_block *before = &step->blocks[0], *after = &step->blocks[1];
    const tw_names before_types = types_of(p, before->parameters), after_types = types_of(p, after->parameters);
    tw_names carried = pass_all(p, step->inputs, before_types);
    const char *arguments = tw_print_rename(p, &carried);
    const tw_names results = tw_print_open(p, after_types.count, "scf.while (%s) : (%s) -> (%s) {", arguments,
                                           tw_print_join(p, before_types), tw_print_join(p, after_types));
    receive_all(p, before->parameters, carried, before_types);
    print_steps(p, before);
    const char *condition = tw_format(p->ctx, "scf.condition(%s)", print_host_value(p, step->value));
    carried = pass_all(p, before->results, after_types);
    tw_print_yield(p, condition, carried, after_types);

    tw_print_next_region(p, "} do {");
    tw_print_rename(p, &carried);
    tw_print_line(p, "^bb0(%s):", tw_print_pairs(p, carried, ": ", after_types));
    receive_all(p, after->parameters, carried, after_types);
    print_yielding_block(p, after, before_types);
    tw_print_close(p, "}");
    receive_all(p, step->results, results, after_types);
}

static void print_steps(tw_printer *p, const tw_block *block) {
    TW_EACH (each, block->steps) {
        const tw_step *step = *each;
        switch (step->kind) {
        case TW_STEP_OP: tw_print_whole(p, step->op->results[0].tensor); break;
        case TW_STEP_DISPATCH: tw_print_dispatch(p, step->dispatch); break;
        case TW_STEP_CHECK: print_check(p, step); break;
        case TW_STEP_DEFINE: print_definition(p, step); break;
        case TW_STEP_IF: print_if(p, step); break;
        case TW_STEP_FOR: print_for(p, step); break;
        case TW_STEP_WHILE: print_while(p, step); break;
        }
    }
}

static void print_body(tw_printer *p, const tw_function *function, tw_names arguments, tw_names argument_types,
                       tw_names result_types) {
    for (int i = 0; i < arguments.count; i++) {
        const tw_tensor *tensor = function->body.parameters.items[i];
        if (function->declared_arguments[i].is_scalar)
            tw_map_put(p->ctx, &p->scope->names, tw_scalar_read(p->ctx, tensor, NULL), arguments.items[i]);
        else
            receive(p, tensor, arguments.items[i], argument_types.items[i]);
    }
    print_steps(p, &function->body);
    tw_names results = {0};
    for (int i = 0; i < result_types.count; i++) {
        const tw_tensor *tensor = function->body.results.items[i];
        TW_PUSH(p->ctx, results,
                function->declared_results[i].is_scalar ? print_host_value(p, tw_scalar_read(p->ctx, tensor, NULL))
                                                        : pass(p, tensor, result_types.items[i]));
    }
    tw_print_yield(p, "return", results, result_types);
}

const char *tw_mlir_print(tw_context *ctx, const tw_function *function, const tw_tiling *tiling, const tw_map *plans) {
    tw_print_scope file = {0};
    tw_printer p = {ctx, tiling, plans, &file, .symbols = TW_NEW(ctx, const char *, function->symbol_count)};
    tw_names arguments = {0}, argument_types = {0}, result_types = {0};
    for (int i = 0; i < function->body.parameters.count; i++) {
        TW_PUSH(ctx, arguments, tw_format(ctx, "%%arg%d", i));
        TW_PUSH(ctx, argument_types, declared_type(&p, &function->declared_arguments[i]));
    }
    for (int i = 0; i < function->body.results.count; i++)
        TW_PUSH(ctx, result_types, declared_type(&p, &function->declared_results[i]));
    tw_print_open(&p, 0, "func.func @%s(%s) -> (%s) {", tw_print_identifier(&p, function->name),
                  tw_print_pairs(&p, arguments, ": ", argument_types), tw_print_join(&p, result_types));
    p.function_scope = p.scope;
    print_body(&p, function, arguments, argument_types, result_types);
    tw_print_close(&p, "}");
    return file.text.chars;
}
