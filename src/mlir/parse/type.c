/* Parsing types. Any type is skipped over, since attributes hold all sorts; few are allowed for values. */
#include "mlir/parse/parse.h"

#include <stdlib.h>
#include <string.h>

static const char torch_advice[] =
    "; convert the file with: torch-mlir-opt FILE -o model.mlir --pass-pipeline='builtin.module("
    "torch-backend-to-linalg-on-tensors-backend-pipeline)' (for an imported ONNX model, put "
    "torch-onnx-to-torch-backend-pipeline first), or export it with output_type=\"linalg-on-tensors\"";
static const char stablehlo_advice[] =
    "; convert the file with: iree-opt --iree-stablehlo-input-transformation-pipeline FILE -o model.mlir";

static const struct {
    const char *prefix, *advice;
} conversions[] = {
    {"torch.", torch_advice},
    {"torch_c.", torch_advice},
    {"stablehlo.", stablehlo_advice},
    {"chlo.", stablehlo_advice},
    {"mhlo.", stablehlo_advice},
    {"tosa.", "; convert the file with: mlir-opt FILE -o model.mlir --pass-pipeline='builtin.module(func.func("
              "tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith{include-apply-rescale},tosa-to-tensor,tosa-to-scf,"
              "canonicalize))'"},
    {"hal.", "; export the model with: iree-compile --compile-to=input --iree-torch-emit-async-entry-points=false"},
    {"memref", "; programs must be on tensors, so take the file from before bufferization"},
};

const char *tw_conversion_advice(const char *name) {
    name += *name == '!';
    for (int i = 0; i < TW_COUNT(conversions); i++)
        if (!strncmp(name, conversions[i].prefix, strlen(conversions[i].prefix))) return conversions[i].advice;
    return "";
}

void tw_require_supported(tw_context *ctx, const tw_mlir_type *type, tw_loc loc) {
    if (type->foreign)
        tw_raise(ctx, TW_UNSUPPORTED, loc, "unsupported type '%s'%s", type->foreign,
                 tw_conversion_advice(type->foreign));
}

static const tw_mlir_type *foreign_type(tw_parser *p, const char *spelling) {
    return TW_COPY(p->ctx, (&(tw_mlir_type){.rank = TW_SCALAR_RANK, .foreign = spelling}), 1);
}

static const tw_mlir_type *skip_foreign_type(tw_parser *p, const char *name) {
    if (tw_lex_peek(p->in) != '<') return foreign_type(p, name);
    const tw_excerpt inside = tw_lex_skip_brackets(p->in);
    return foreign_type(p, tw_format(p->ctx, "%s<%.*s>", name, (int)tw_min((int64_t)inside.size, 80), inside.chars));
}

static const tw_mlir_type *parse_tensor_type(tw_parser *p, tw_loc loc) {
    tw_lexer *in = p->in;
    const tw_lexer start = *in;
    tw_lex_expect(in, "<");
    int64_t sizes[TW_MAX_RANK];
    int rank = 0;
    while (tw_lex_sees(in, "?") || tw_lex_sees_number(in)) {
        if (rank == TW_MAX_RANK)
            tw_raise(p->ctx, TW_UNSUPPORTED, loc, "this tensor's rank is above the limit of %d", TW_MAX_RANK);
        sizes[rank++] = tw_lex_accept(in, "?") ? TW_DYNAMIC : tw_lex_size(in);
        if (!tw_lex_accept_char(in, 'x')) tw_lex_expected(in, "'x' after a size");
    }
    const tw_mlir_type *element = tw_lex_sees(in, "*") ? NULL : tw_parse_type(p);
    if (element && element->foreign && tw_lex_accept(in, ">")) return element;
    if (!element || tw_lex_sees(in, ",")) { /* unranked, or with an encoding */
        *in = start;
        return skip_foreign_type(p, "tensor");
    }
    if (tw_is_tensor_type(element)) tw_raise(p->ctx, TW_INVALID, loc, "a tensor's elements cannot be tensors");
    tw_lex_expect(in, ">");
    int64_t count = 1; /* with sizes of 0 as 1, so that no product of some of the sizes can overflow */
    for (int d = 0; d < rank; d++)
        if (__builtin_mul_overflow(count, tw_max(sizes[d], 1), &count) || count > TW_MAX_SIZE)
            tw_raise(p->ctx, TW_UNSUPPORTED, loc, "this tensor has more elements than the limit of 2^48");
    const tw_mlir_type type = {element->element, element->sign, rank, TW_COPY(p->ctx, sizes, rank)};
    return TW_COPY(p->ctx, &type, 1);
}

/* NULL unless `word` is like i8, si8 or ui8. */
static const tw_mlir_type *integer_type(tw_parser *p, const char *word) {
    const char sign = *word == 's' || *word == 'u' ? *word : '\0';
    const char *rest = word + (sign != 0);
    if (*rest++ != 'i' || !*rest || rest[strspn(rest, "0123456789")]) return NULL;
    const long bits = strtol(rest, NULL, 10);
    if (bits < 1 || bits > 64) return foreign_type(p, word);
    return TW_COPY(p->ctx, (&(tw_mlir_type){(tw_type)bits, sign, TW_SCALAR_RANK}), 1);
}

static const char *const foreign_prefixes[] = {"memref", "vector", "complex", "tuple", "none", "tf32",
                                               "f80",    "f128",   "f8E",     "f6E",   "f4E"};

static const tw_mlir_type *parse_any_type(tw_parser *p) {
    const tw_lexer start = *p->in;
    if (tw_lex_peek(p->in) == '!') {
        const char *name;
        const tw_mlir_type *aliased = tw_parse_alias_use(p, '!', &name);
        return aliased ? aliased : skip_foreign_type(p, name);
    }
    if (tw_lex_sees(p->in, "(")) {
        tw_parse_function_type(p);
        return foreign_type(p, "function");
    }
    const char *word = tw_lex_word(p->in, "a type");
    if (!strcmp(word, "tensor")) return parse_tensor_type(p, tw_lex_loc(&start));
    for (tw_type type = TW_INDEX; type <= TW_F64; type++)
        if (!strcmp(word, tw_type_name(type))) return tw_mlir_scalar_type(p->ctx, type);
    const tw_mlir_type *integer = integer_type(p, word);
    if (integer) return integer;
    for (int i = 0; i < TW_COUNT(foreign_prefixes); i++)
        if (!strncmp(word, foreign_prefixes[i], strlen(foreign_prefixes[i]))) return skip_foreign_type(p, word);
    tw_lex_expected(&start, "a type");
}

const tw_mlir_type *tw_parse_type(tw_parser *p) {
    tw_lex_enter(p->in);
    const tw_mlir_type *type = parse_any_type(p);
    p->in->depth--;
    return type;
}

const tw_mlir_type *tw_parse_elements_type(tw_parser *p) {
    const tw_loc loc = tw_lex_loc(p->in);
    return tw_lex_accept(p->in, "vector") ? parse_tensor_type(p, loc) : tw_parse_type(p);
}

tw_mlir_types tw_parse_result_types(tw_parser *p) {
    tw_mlir_types types = {0};
    if (!tw_lex_accept(p->in, "(")) {
        TW_PUSH(p->ctx, types, tw_parse_type(p));
        return types;
    }
    TW_LEX_LIST (p->in, ")") {
        TW_PUSH(p->ctx, types, tw_parse_type(p));
        if (tw_lex_sees(p->in, "{")) tw_lex_skip_brackets(p->in); /* the attributes of a function's result */
        tw_parse_location(p);
    }
    return types;
}

tw_function_type tw_parse_function_type(tw_parser *p) {
    if (!tw_lex_sees(p->in, "(")) tw_lex_expected(p->in, "a function type");
    const tw_mlir_types inputs = tw_parse_result_types(p);
    tw_lex_expect(p->in, "->");
    return (tw_function_type){inputs, tw_parse_result_types(p)};
}
