/* Linalg's named ops, whose bodies and maps follow from their names. */
#include "mlir/ops/contractions.h"
#include "mlir/ops/translate.h"

#include <string.h>

/* Functions of elements */

#define NO_OP TW_OP_COUNT

typedef struct {
    const char *name;
    int arity;
    tw_opcode on_floats, on_integers, on_i1;
} element_function;

static const element_function functions[] = {
    [TW_FN_ADD] = {"add", 2, TW_OP_ADDF, TW_OP_ADDI, TW_OP_ORI},
    [TW_FN_MUL] = {"mul", 2, TW_OP_MULF, TW_OP_MULI, TW_OP_ANDI},
    [TW_FN_MAX_SIGNED] = {"max_signed", 2, TW_OP_MAXIMUMF, TW_OP_MAXSI, TW_OP_MAXSI},
    [TW_FN_MIN_SIGNED] = {"min_signed", 2, TW_OP_MINIMUMF, TW_OP_MINSI, TW_OP_MINSI},
    [TW_FN_MAX_UNSIGNED] = {"max_unsigned", 2, TW_OP_MAXIMUMF, TW_OP_MAXUI, TW_OP_MAXUI},
    [TW_FN_MIN_UNSIGNED] = {"min_unsigned", 2, TW_OP_MINIMUMF, TW_OP_MINUI, TW_OP_MINUI},
    [TW_FN_SUB] = {"sub", 2, TW_OP_SUBF, TW_OP_SUBI, NO_OP},
    [TW_FN_RECIPROCAL] = {"reciprocal", 1, TW_OP_DIVF, NO_OP, NO_OP},
    [TW_FN_SQUARE] = {"square", 1, TW_OP_MULF, NO_OP, NO_OP},
    [TW_FN_SELECT] = {"select", 3, TW_OP_SELECT, TW_OP_SELECT, TW_OP_SELECT},
    {"div", 2, TW_OP_DIVF, TW_OP_DIVSI, NO_OP},
    {"div_unsigned", 2, NO_OP, TW_OP_DIVUI, NO_OP},
    {"abs", 1, TW_OP_ABSF, NO_OP, NO_OP},
    {"negf", 1, TW_OP_NEGF, NO_OP, NO_OP},
};

static const tw_scalar *call(tw_context *ctx, const tw_mlir_op *op, const element_function *function,
                             const tw_scalar *const *args) {
    const tw_type type = args[function->arity - 1]->type;
    const tw_opcode opcode = tw_type_is_float(type) ? function->on_floats
                             : type == TW_I1        ? function->on_i1
                                                    : function->on_integers;
    if (opcode == NO_OP) tw_op_invalid(ctx, op, "cannot apply '%s' to %s", function->name, tw_type_name(type));
    for (int i = 0; i < function->arity; i++)
        if (args[i]->type != (function == &functions[TW_FN_SELECT] && !i ? TW_I1 : type))
            tw_op_invalid(ctx, op, "cannot take %s as operand %d", tw_type_name(args[i]->type), i);
    if (function == &functions[TW_FN_RECIPROCAL])
        return tw_scalar_binary(ctx, opcode, tw_scalar_float(ctx, type, 1), *args);
    if (function == &functions[TW_FN_SQUARE]) return tw_scalar_binary(ctx, opcode, *args, *args);
    return tw_scalar_op(ctx, opcode, type, args);
}

static const tw_scalar *call_binary(tw_context *ctx, const tw_mlir_op *op, tw_function_id id, const tw_scalar *a,
                                    const tw_scalar *b) {
    return call(ctx, op, &functions[id], (const tw_scalar *[]){a, b});
}

/* Input `number` in the type of the output. */
static const tw_scalar *converted(tw_translator *t, const tw_mlir_op *op, const tw_scalar *const *elements,
                                  int number) {
    const bool is_unsigned = strstr(op->kind->name, "_unsigned") ||
                             !strcmp(tw_attribute_word(tw_find_attribute(op, "cast")), "cast_unsigned");
    return tw_convert_scalar(t->ctx, elements[number], tw_result_type(op)->element, is_unsigned);
}

/* Elementwise ops */

static const element_function *look_up_function(tw_context *ctx, const tw_mlir_op *op, const char *name) {
    for (int i = 0; i < TW_COUNT(functions); i++)
        if (!strcmp(name, functions[i].name)) return &functions[i];
    /* The others, such as exp and sin, are named as in the math dialect. */
    const char *math_name = tw_format(ctx, "math.%s", name);
    for (tw_opcode opcode = 0; opcode < TW_OP_COUNT; opcode++)
        if (tw_ops[opcode].signature == TW_SIGNATURE_FLOAT && !strcmp(math_name, tw_ops[opcode].name))
            return TW_COPY(ctx, (&(element_function){name, tw_ops[opcode].arity, opcode, NO_OP, NO_OP}), 1);
    tw_op_unsupported(ctx, op, tw_format(ctx, "with the function '%s'", name));
}

static const element_function *find_function(tw_translator *t, const tw_mlir_op *op, const char *name) {
    const element_function *function = look_up_function(t->ctx, op, name);
    tw_require_count(t, op, "inputs", op->groups[0].count, function->arity);
    return function;
}

static const tw_scalar *function_body(tw_translator *t, const tw_mlir_op *op, const tw_scalar *const *elements) {
    const char *name = op->kind->data ? op->kind->data : tw_attribute_word(tw_find_attribute(op, "kind"));
    return call(t->ctx, op, find_function(t, op, name), elements);
}

/* elemwise_unary and elemwise_binary convert their inputs first. */
static const tw_scalar *converting_body(tw_translator *t, const tw_mlir_op *op, const tw_scalar *const *elements) {
    const tw_attribute *stated = tw_find_attribute(op, "fun");
    const element_function *function = find_function(t, op, stated ? tw_attribute_word(stated) : op->kind->data);
    const tw_scalar *args[3];
    for (int i = 0; i < function->arity; i++) args[i] = converted(t, op, elements, i);
    return call(t->ctx, op, function, args);
}

static const tw_scalar *copy_body(tw_translator *t, const tw_mlir_op *op, const tw_scalar *const *elements) {
    return converted(t, op, elements, 0);
}

static void translate_with(tw_translator *t, const tw_mlir_op *op, tw_named_body *body) {
    const bool states_maps = tw_find_attribute(op, "indexing_maps");
    tw_translate_linalg(t, op, states_maps ? tw_stated_form(t, op) : tw_identity_form(t, op), body);
}

static void translate_function(tw_translator *t, const tw_mlir_op *op) { translate_with(t, op, function_body); }
static void translate_converting(tw_translator *t, const tw_mlir_op *op) { translate_with(t, op, converting_body); }
static void translate_copy(tw_translator *t, const tw_mlir_op *op) { translate_with(t, op, copy_body); }

/* Two rounds of a linear congruential generator, scaled to lie between the first two inputs. */
static void translate_fill_rng(tw_translator *t, const tw_mlir_op *op) {
    tw_context *ctx = t->ctx;
    tw_require_count(t, op, "inputs", op->groups[0].count, 3);
    const tw_tensor *output = tw_tensor_operand(t, op, 1);
    tw_require_count(t, op, "dimensions", output->rank, 2);
    const tw_scalar **inputs = tw_scalars_of(t, op->groups[0]), *state = inputs[2];
    const tw_ix **loops = tw_build_loops(t->b, 2, output->shape);
    for (int d = 0; d < 2; d++) {
        state = call_binary(ctx, op, TW_FN_ADD,
                            tw_convert_scalar(ctx, tw_scalar_index(ctx, TW_INDEX, loops[d]), TW_I32, false), state);
        state = call_binary(ctx, op, TW_FN_MUL, state, tw_scalar_int(ctx, TW_I32, 1103515245));
        state = call_binary(ctx, op, TW_FN_ADD, state, tw_scalar_int(ctx, TW_I32, 12345));
    }
    const tw_scalar *scale = call_binary(ctx, op, TW_FN_SUB, inputs[1], inputs[0]);
    scale = call_binary(ctx, op, TW_FN_MUL, scale, tw_scalar_float(ctx, TW_F64, 2.3283064e-10));
    const tw_scalar *value = call_binary(ctx, op, TW_FN_ADD, tw_scalar_float(ctx, TW_F64, INT32_MAX),
                                         tw_convert_scalar(ctx, state, TW_F64, false));
    value = call_binary(ctx, op, TW_FN_ADD, call_binary(ctx, op, TW_FN_MUL, value, scale), inputs[0]);
    tw_give_tensor(t, op, tw_build_map(t->b, 2, loops, tw_convert_scalar(ctx, value, output->type, false)));
}

/* Contractions, convolutions and pooling */

static const tw_scalar *contraction_body(tw_translator *t, const tw_mlir_op *op, const tw_scalar *const *elements) {
    const tw_contraction *row = op->kind->data;
    const tw_scalar *factors[2];
    for (int i = 0; i < 2; i++) {
        factors[i] = converted(t, op, elements, i);
        if (row->body == TW_BODY_QUANTIZED)
            factors[i] = call_binary(t->ctx, op, TW_FN_SUB, factors[i], converted(t, op, elements, i + 2));
    }
    const tw_scalar *term = row->body == TW_BODY_POOL ? factors[0] : call(t->ctx, op, &functions[TW_FN_MUL], factors);
    return call_binary(t->ctx, op, row->combiner, elements[op->groups[0].count], term);
}

static const char window_letters[] = "DHW", position_letters[] = "dhw", offset_letters[] = "zyx";
enum { WINDOW_DIMS = sizeof window_letters - 1 };

/* The stride or the dilation for one of `window_letters`. An op with fewer windows has the last of them. */
static int64_t window_step(tw_translator *t, const tw_mlir_op *op, const char *name, int window) {
    if (!tw_find_attribute(op, name)) return 1;
    const tw_contraction *row = op->kind->data;
    const int first = (int)strcspn(window_letters, row->left);
    const tw_integers steps = tw_need_integers(t, op, name);
    tw_require_count(t, op, name, steps.count, WINDOW_DIMS - first);
    return steps.items[window - first];
}

static const tw_ix *loop_named(const tw_contraction *row, const tw_ix *const *dims, char letter) {
    return dims[strchr(row->loops, letter) - row->loops];
}

static tw_ix_list spelled_map(tw_translator *t, const tw_mlir_op *op, const tw_ix *const *dims, const char *letters) {
    tw_context *ctx = t->ctx;
    const tw_contraction *row = op->kind->data;
    tw_ix_list map = {0};
    for (; *letters; letters++) {
        const int w = (int)strcspn(window_letters, (char[]){*letters, '\0'});
        const tw_ix *index = loop_named(row, dims, w < WINDOW_DIMS ? position_letters[w] : *letters);
        if (w < WINDOW_DIMS) {
            const tw_ix *offset =
                tw_ix_times(ctx, loop_named(row, dims, offset_letters[w]), window_step(t, op, "dilations", w));
            index = tw_ix_add(ctx, tw_ix_times(ctx, index, window_step(t, op, "strides", w)), offset);
        }
        TW_PUSH(ctx, map, index);
    }
    return map;
}

static tw_linalg_form spelled_form(tw_translator *t, const tw_mlir_op *op) {
    const tw_contraction *row = op->kind->data;
    const int loop_count = (int)strlen(row->loops);
    const tw_ix **dims = tw_build_dims(t->ctx, loop_count);
    tw_ix_list *maps = TW_NEW(t->ctx, tw_ix_list, op->operands.count);
    maps[0] = spelled_map(t, op, dims, row->left);
    maps[1] = spelled_map(t, op, dims, row->right);
    maps[op->groups[0].count] = spelled_map(t, op, dims, row->output);
    return (tw_linalg_form){loop_count, dims, maps};
}

static void translate_contraction(tw_translator *t, const tw_mlir_op *op) {
    const tw_contraction *row = op->kind->data;
    tw_require_count(t, op, "inputs", op->groups[0].count, row->body == TW_BODY_QUANTIZED ? 4 : 2);
    const bool states_maps = !row->loops || tw_find_attribute(op, "indexing_maps");
    tw_translate_linalg(t, op, states_maps ? tw_stated_form(t, op) : spelled_form(t, op), contraction_body);
}

/* The table */

#define NAMED "ATTRS IF indexing_maps = ATTR:indexing_maps END ATTRS INS_OUTS ATTRS IF -> RESULTS END ATTRS"

/* `kind=#linalg.elementwise_kind<add>`, or in newer files `<add>`. */
static void parse_kind(tw_parser *p, tw_mlir_op *op) {
    tw_parse_format(p, op, tw_lex_sees(p->in, "<") ? "< WORD:kind >" : "kind = ATTR:kind");
}

static const tw_op_kind rows[] = {
    {"linalg.copy", "at>t", NAMED, translate_copy},
    {"linalg.elementwise", "At>t", "PARSE " NAMED, translate_function, .parse = parse_kind},
    {"linalg.elemwise_binary", "At>t", NAMED, translate_converting, .data = "add"},
    {"linalg.elemwise_unary", "At>t", NAMED, translate_converting, .data = "exp"},
    {"linalg.fill", "st>t", NAMED, translate_copy},
    {"linalg.fill_rng_2d", "St>t", NAMED, translate_fill_rng},
    {"linalg.max", "At>t", NAMED, translate_function, .data = "max_signed"},
    {"linalg.min", "At>t", NAMED, translate_function, .data = "min_signed"},
};

/* The functions that are ops under their own names. */
static const char *const function_ops[] = {"abs",   "add",    "ceil", "div",    "div_unsigned", "erf",        "exp",
                                           "floor", "log",    "mul",  "negf",   "powf",         "reciprocal", "round",
                                           "rsqrt", "select", "sqrt", "square", "sub",          "tanh"};

static void add_named(tw_context *ctx, tw_op_kinds *kinds, const char *name,
                      void (*translate)(tw_translator *, const tw_mlir_op *), const void *data) {
    const tw_op_kind kind = {tw_format(ctx, "linalg.%s", name), "At>t", NAMED, translate, .data = data};
    TW_PUSH(ctx, *kinds, TW_COPY(ctx, &kind, 1));
}

void tw_add_named_ops(tw_context *ctx, tw_op_kinds *kinds) {
    for (int i = 0; i < TW_COUNT(rows); i++) TW_PUSH(ctx, *kinds, &rows[i]);
    for (int i = 0; i < TW_COUNT(function_ops); i++)
        add_named(ctx, kinds, function_ops[i], translate_function, function_ops[i]);
    for (int i = 0; i < tw_contraction_count; i++)
        add_named(ctx, kinds, tw_contractions[i].name, translate_contraction, &tw_contractions[i]);
}
