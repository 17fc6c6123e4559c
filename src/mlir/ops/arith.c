/* The elementwise ops of arith, math and index, on scalars and on whole tensors. Most rows come from tw_ops. */
#include "mlir/ops/translate.h"

#include <string.h>

typedef const tw_scalar *scalar_rule(tw_context *ctx, const tw_mlir_op *op, const tw_scalar *const *args, int result);

typedef struct {
    const char *name;
    /* A letter for each operand, '>', and one for each result. i, f and x are the op's one type, which is an integer, a
     * float or anything; b is an i1, n any integer, and c the other side of a cast. */
    const char *types;
    const char *format;
    scalar_rule *rule;
    tw_opcode opcode;
} elementwise;

static const elementwise *row_of(const tw_mlir_op *op) { return op->kind->data; }

static void check_rounding(tw_context *ctx, const tw_mlir_op *op) {
    const tw_attribute *mode = tw_find_attribute(op, "roundingmode");
    if (!mode || !strcmp(tw_attribute_word(mode), "to_nearest_even")) return;
    if (mode->kind != TW_ATTRIBUTE_NUMBER || mode->number.magnitude)
        tw_op_unsupported(ctx, op, "with a rounding mode other than to_nearest_even");
}

/* Rules */

static const tw_scalar *plain(tw_context *ctx, const tw_mlir_op *op, const tw_scalar *const *args, int result) {
    return tw_scalar_op(ctx, row_of(op)->opcode, op->results.items[result].type->element, args);
}

static const tw_scalar *cast(tw_context *ctx, const tw_mlir_op *op, const tw_scalar *const *args, int result) {
    const tw_type from = args[0]->type, to = tw_result_type(op)->element;
    if (!tw_cast_is_valid(row_of(op)->opcode, from, to))
        tw_op_invalid(ctx, op, "cannot turn %s into %s", tw_type_name(from), tw_type_name(to));
    return from == to ? args[0] : plain(ctx, op, args, result);
}

static const tw_scalar *convert_float(tw_context *ctx, const tw_mlir_op *op, const tw_scalar *const *args, int result) {
    const tw_type to = op->results.items[result].type->element;
    if (!tw_type_is_float(to)) tw_op_invalid(ctx, op, "cannot give %s", tw_type_name(to));
    return tw_convert_scalar(ctx, args[0], to, false);
}

static const tw_scalar *wide_product(tw_context *ctx, const tw_mlir_op *op, const tw_scalar *const *args, int result) {
    return tw_scalar_binary(ctx, result ? row_of(op)->opcode : TW_OP_MULI, args[0], args[1]);
}

static const tw_scalar *sum_and_carry(tw_context *ctx, const tw_mlir_op *op, const tw_scalar *const *args, int result) {
    const tw_scalar *sum = tw_scalar_binary(ctx, row_of(op)->opcode, args[0], args[1]);
    return result ? tw_scalar_op(ctx, TW_OP_ULT, TW_I1, (const tw_scalar *[]){sum, args[0]}) : sum;
}

static const tw_scalar *sine_and_cosine(tw_context *ctx, const tw_mlir_op *op, const tw_scalar *const *args,
                                        int result) {
    return tw_scalar_unary(ctx, result ? TW_OP_COS : row_of(op)->opcode, args[0]->type, args[0]);
}

static const tw_scalar *clamp(tw_context *ctx, const tw_mlir_op *op, const tw_scalar *const *args, int result) {
    (void)op, (void)result;
    return tw_scalar_binary(ctx, TW_OP_MAXIMUMF, tw_scalar_binary(ctx, TW_OP_MINIMUMF, args[0], args[2]), args[1]);
}

typedef struct {
    const char *word;
    tw_opcode opcode;
    bool is_swapped;
} predicate;

/* Each list is in the order of MLIR's numbers. "false" and "true" need no op. */
static const predicate integer_predicates[] = {
    {"eq", TW_OP_EQ},         {"ne", TW_OP_NE},         {"slt", TW_OP_SLT}, {"sle", TW_OP_SLE},
    {"sgt", TW_OP_SLT, true}, {"sge", TW_OP_SLE, true}, {"ult", TW_OP_ULT}, {"ule", TW_OP_ULE},
    {"ugt", TW_OP_ULT, true}, {"uge", TW_OP_ULE, true},
};
static const predicate float_predicates[] = {
    {"false", TW_OP_COUNT}, {"oeq", TW_OP_FOEQ},       {"ogt", TW_OP_FOLT, true}, {"oge", TW_OP_FOLE, true},
    {"olt", TW_OP_FOLT},    {"ole", TW_OP_FOLE},       {"one", TW_OP_FONE},       {"ord", TW_OP_FORD},
    {"ueq", TW_OP_FUEQ},    {"ugt", TW_OP_FULT, true}, {"uge", TW_OP_FULE, true}, {"ult", TW_OP_FULT},
    {"ule", TW_OP_FULE},    {"une", TW_OP_FUNE},       {"uno", TW_OP_FUNO},       {"true", TW_OP_COUNT},
};

static const tw_scalar *compare(tw_context *ctx, const tw_mlir_op *op, const tw_scalar *const *args, int result) {
    (void)result;
    const bool is_float = tw_type_is_float(args[0]->type);
    const predicate *predicates = is_float ? float_predicates : integer_predicates;
    const int count = is_float ? TW_COUNT(float_predicates) : TW_COUNT(integer_predicates);
    const tw_attribute *stated = tw_find_attribute(op, "predicate");
    if (!stated) stated = tw_find_attribute(op, "pred");
    const char *word = tw_attribute_word(stated);
    const int64_t number = stated && !*word ? tw_attribute_integer(ctx, op, "predicate", stated) : -1;
    for (int i = 0; i < count; i++) {
        const predicate *p = &predicates[i];
        if (i != number && strcmp(word, p->word) != 0) continue;
        if (p->opcode == TW_OP_COUNT) return tw_scalar_bool(ctx, i > 0);
        return tw_scalar_op(ctx, p->opcode, TW_I1, (const tw_scalar *[]){args[p->is_swapped], args[!p->is_swapped]});
    }
    tw_op_invalid(ctx, op, "has an unknown predicate");
}

/* Translation */

static void check_value(tw_translator *t, const tw_mlir_op *op, char letter, const tw_mlir_type *type,
                        const tw_mlir_type **shared) {
    const bool is_float = tw_type_is_float(type->element);
    const char *demand = NULL;
    if (letter == 'f' && !is_float) demand = "floats";
    if ((letter == 'i' || letter == 'n') && is_float) demand = "integers";
    if (letter == 'b' && type->element != TW_I1) demand = "an i1";
    if (letter != 'x' && type->sign) demand = "signless types";
    if (demand) tw_op_invalid(t->ctx, op, "needs %s, not %s", demand, tw_mlir_type_text(t->ctx, type));
    if (!strchr("ifx", letter)) return;
    if (!*shared) *shared = type;
    tw_require_type(t, op, type, *shared);
}

static void check_types(tw_translator *t, const tw_mlir_op *op) {
    const char *letters = row_of(op)->types, *result_letters = strchr(letters, '>') + 1;
    tw_require_count(t, op, "operands", op->operands.count, (int)(result_letters - letters) - 1);
    tw_require_count(t, op, "results", op->results.count, (int)strlen(result_letters));
    const tw_mlir_type *shared = NULL;
    for (int i = 0; i < op->operands.count; i++) {
        const tw_mlir_type *type = op->operands.items[i].type;
        check_value(t, op, letters[i], type, &shared);
        const bool selects_whole = letters[i] == 'b' && !tw_is_tensor_type(type);
        if (type->rank != tw_result_type(op)->rank && !selects_whole)
            tw_op_invalid(t->ctx, op, "needs operands and results of one shape");
    }
    for (int i = 0; i < op->results.count; i++)
        check_value(t, op, result_letters[i], op->results.items[i].type, &shared);
    check_rounding(t->ctx, op);
}

enum { MAX_OPERANDS = 3, MAX_RESULTS = 2 };

static tw_built apply(tw_translator *t, const tw_mlir_op *op, const tw_built *operands, int result) {
    const tw_tensor *like = operands[op->operands.count - 1].tensor;
    const tw_ix **loops = like ? tw_build_loops(t->b, like->rank, like->shape) : NULL;
    const tw_scalar *args[MAX_OPERANDS];
    for (int i = 0; i < op->operands.count; i++)
        args[i] = operands[i].tensor ? tw_scalar_read(t->ctx, operands[i].tensor, loops) : operands[i].scalar;
    const tw_scalar *value = row_of(op)->rule(t->ctx, op, args, result);
    return like ? (tw_built){.tensor = tw_build_map(t->b, like->rank, loops, value)} : (tw_built){.scalar = value};
}

static void translate_elementwise(tw_translator *t, const tw_mlir_op *op) {
    check_types(t, op);
    const tw_built *operands = tw_built_list(t, op->operands);
    const int last = op->operands.count - 1;
    for (int i = 0; i < last; i++)
        if (operands[i].tensor) tw_build_require_same_shape(t->b, operands[i].tensor, operands[last].tensor);
    tw_built results[MAX_RESULTS];
    for (int r = 0; r < op->results.count; r++) results[r] = apply(t, op, operands, r);
    tw_give(t, op, op->results.count, results);
}

/* Syntax */

#define UNIFORM "%0 FLAGS ATTRS : TYPE:0"
static const char same_format[] = UNIFORM " LIKE:0";
static const char pair_format[] = UNIFORM " LIKE:0 LIKE:0";
static const char test_format[] = UNIFORM " BOOL:0";
static const char compare_format[] = "WORD:predicate , " UNIFORM " BOOL:0";
static const char cast_format[] = UNIFORM " to RESULTS";
static const char index_format[] = "%0 ATTRS INDEX";

/* `: T` or `: C, T` after a select's operands, where C is the condition's type. */
static void parse_select(tw_parser *p, tw_mlir_op *op) {
    const tw_mlir_type *first = tw_parse_type(p);
    const bool states_condition = tw_lex_accept(p->in, ",");
    const tw_mlir_type *type = states_condition ? tw_parse_type(p) : first;
    const tw_mlir_type *stated[] = {states_condition ? first : tw_mlir_scalar_type(p->ctx, TW_I1), type, type};
    tw_check_stated_types(p, op, op->groups[0], (tw_mlir_types){stated, TW_COUNT(stated)});
    tw_add_result(p, op, type);
}

/* The ops that tw_ops lacks or spells otherwise. */
static const elementwise special_rows[] = {
    {"arith.addui_extended", "ii>ib", "%0 ATTRS : TYPE:0 LIKE:0 , RESULTS", sum_and_carry, TW_OP_ADDI},
    {"arith.cmpf", "ff>b", compare_format, compare},
    {"arith.cmpi", "ii>b", compare_format, compare},
    {"arith.convertf", "f>c", cast_format, convert_float},
    {"arith.maxf", "ff>f", same_format, plain, TW_OP_MAXIMUMF},
    {"arith.minf", "ff>f", same_format, plain, TW_OP_MINIMUMF},
    {"arith.mulsi_extended", "ii>ii", pair_format, wide_product, TW_OP_MULHSI},
    {"arith.mului_extended", "ii>ii", pair_format, wide_product, TW_OP_MULHUI},
    {"arith.select", "bxx>x", "%0 ATTRS : PARSE", plain, TW_OP_SELECT},
    {"math.abs", "f>f", same_format, plain, TW_OP_ABSF},
    {"math.clampf", "fff>f", "%0 to [ %0 ] FLAGS ATTRS : TYPE:0 LIKE:0", clamp},
    {"math.fpowi", "fn>f", "%0 FLAGS ATTRS : TYPES:0 LIKE:0", plain, TW_OP_FPOWI},
    {"math.sincos", "f>ff", pair_format, sine_and_cosine, TW_OP_SIN},
    {"tensor.bitcast", "x>c", cast_format, cast, TW_OP_BITCAST},
    {"index.casts", "c>c", cast_format, cast, TW_OP_INDEX_CAST},
    {"index.castu", "c>c", cast_format, cast, TW_OP_INDEX_CASTUI},
    {"index.cmp", "ii>b", "WORD:pred ( %0 ) ATTRS BOOL:0", compare},
};

static void add_row(tw_context *ctx, tw_op_kinds *kinds, elementwise row) {
    const tw_op_kind kind = {
        row.name, "A>A", row.format, translate_elementwise, .data = TW_COPY(ctx, &row, 1), .parse = parse_select};
    TW_PUSH(ctx, *kinds, TW_COPY(ctx, &kind, 1));
}

static void add_table_op(tw_context *ctx, tw_op_kinds *kinds, tw_opcode opcode) {
    const tw_op_info *info = &tw_ops[opcode];
    const int unused = MAX_OPERANDS - info->arity;
    if (strchr(info->name, ' ')) return; /* a predicate, or no op of MLIR */
    for (int i = 0; i < TW_COUNT(special_rows); i++)
        if (!strcmp(info->name, special_rows[i].name)) return;
    elementwise row = {info->name, &"iii>i"[unused], same_format, plain, opcode};
    if (info->signature == TW_SIGNATURE_FLOAT) row.types = &"fff>f"[unused];
    if (info->signature == TW_SIGNATURE_COMPARE_FLOAT) row = (elementwise){row.name, "f>b", test_format, plain, opcode};
    if (info->signature == TW_SIGNATURE_CAST) row = (elementwise){row.name, "c>c", cast_format, cast, opcode};
    add_row(ctx, kinds, row);
    /* The index dialect has each integer op of arith, without its last letter: index.divs for arith.divsi. */
    if (info->signature != TW_SIGNATURE_INT || strncmp(info->name, "arith.", strlen("arith.")) != 0) return;
    const char *stem = info->name + strlen("arith.");
    const char *name = tw_format(ctx, "index.%.*s", (int)strlen(stem) - 1, stem);
    add_row(ctx, kinds, (elementwise){name, "ii>i", index_format, plain, opcode});
}

void tw_add_arith_ops(tw_context *ctx, tw_op_kinds *kinds) {
    for (tw_opcode opcode = 0; opcode < TW_OP_COUNT; opcode++) add_table_op(ctx, kinds, opcode);
    for (int i = 0; i < TW_COUNT(special_rows); i++) add_row(ctx, kinds, special_rows[i]);
}
