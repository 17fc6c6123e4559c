/* Sums whose weights come from other contractions, in many spellings: each must be one kernel with no tensor of scores,
 * and agree with the reference, also for rows that are empty, infinite or NaN. */
#include "support/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A program in index notation. A tensor is written name:indices:type, and its type may be left out for f32. The letters
 * are h for heads, q for queries, k for keys, d for a head's features and c for its columns. */
typedef struct {
    tw_context *ctx;
    const char *operand_type;
    bool is_dynamic; /* in q and k */
    tw_text arguments, body, inputs;
} program;

typedef struct {
    char name[16], indices[8], type[8];
} tensor;

static const int keys = 150;

static int extent_of(char index) {
    return index == 'h' ? 2 : index == 'q' ? 70 : index == 'k' ? keys : index == 'd' ? 32 : 24;
}

static tensor tensor_of(const program *p, const char *text) {
    tensor t = {.type = "f32"};
    sscanf(text, "%15[^:]:%7[^: ]:%7s", t.name, t.indices, t.type);
    if (!strcmp(t.type, "T")) snprintf(t.type, sizeof t.type, "%s", p->operand_type);
    return t;
}

static const char *shape_of(const program *p, tensor t, bool shows_dynamic) {
    const char *text = "";
    for (const char *i = t.indices; *i; i++)
        text = shows_dynamic && p->is_dynamic && strchr("qk", *i) ? tw_format(p->ctx, "%s?x", text)
                                                                  : tw_format(p->ctx, "%s%dx", text, extent_of(*i));
    return tw_format(p->ctx, "%s%s", text, t.type);
}

static const char *type_of(const program *p, tensor t) { return tw_format(p->ctx, "tensor<%s>", shape_of(p, t, true)); }

static void argument(program *p, const char *text) {
    const tensor t = tensor_of(p, text);
    tw_text_printf(p->ctx, &p->arguments, "%s%%%s: %s", p->arguments.size ? ", " : "", t.name, type_of(p, t));
    tw_text_printf(p->ctx, &p->inputs, " --input %s", shape_of(p, t, false));
}

static const char *commas(tw_context *ctx, const char *letters, const char *format) {
    tw_text text = {0};
    for (const char *c = letters; *c; c++) tw_text_printf(ctx, &text, "%s%s%c", text.size ? ", " : "", format, *c);
    return text.chars;
}

/* result = `init`, updated by `body` over the indices that only the operands have. The body sees the operands as %a, %b
 * and so on, the result so far as %r and the indices as %q and %k, and yields %y. */
static void op(program *p, const char *result, const char *init, const char *operands, const char *body) {
    tw_context *ctx = p->ctx;
    const tensor out = tensor_of(p, result);
    tw_text maps = {0}, names = {0}, types = {0}, elements = {0}, kinds = {0}, sizes = {0}, indices = {0};
    char loops[8], *rest;
    tensor ins[4];
    int count = 0;
    snprintf(loops, sizeof loops, "%s", out.indices);
    for (const char *word = strtok_r(tw_format(ctx, "%s", operands), " ", &rest); word;
         word = strtok_r(NULL, " ", &rest)) {
        ins[count] = tensor_of(p, word);
        for (const char *i = ins[count++].indices; *i; i++)
            if (!strchr(loops, *i)) strncat(loops, i, 1);
    }
    for (int i = 0; i <= count; i++) {
        const tensor t = i < count ? ins[i] : out;
        tw_text_printf(ctx, &maps, "%saffine_map<(%s) -> (%s)>", i ? ", " : "", commas(ctx, loops, ""),
                       commas(ctx, t.indices, ""));
        tw_text_printf(ctx, &elements, "%s%%%c: %s", i ? ", " : "", i < count ? 'a' + i : 'r', t.type);
        if (i == count) break;
        tw_text_printf(ctx, &names, "%s%%%s", i ? ", " : "", t.name);
        tw_text_printf(ctx, &types, "%s%s", i ? ", " : "", type_of(p, t));
    }
    tw_text_printf(ctx, &sizes, "%s", "");
    tw_text_printf(ctx, &indices, "%s", "");
    for (const char *i = loops; *i; i++) {
        const bool is_parallel = strchr(out.indices, *i);
        tw_text_printf(ctx, &kinds, "%s\"%s\"", i > loops ? ", " : "", is_parallel ? "parallel" : "reduction");
        if (strchr("qk", *i)) tw_text_printf(ctx, &indices, "%%%c = linalg.index %d : index\n", *i, (int)(i - loops));
        if (is_parallel && p->is_dynamic && strchr("qk", *i))
            tw_text_printf(ctx, &sizes, "%s%%size_%c", sizes.size ? ", " : "", *i);
    }
    const char *name = out.name, *type = type_of(p, out);
    tw_text_printf(
        ctx, &p->body,
        "%%%s_e = tensor.empty(%s) : %s\n%%%s_i = arith.constant %s : %s\n"
        "%%%s_f = linalg.fill ins(%%%s_i : %s) outs(%%%s_e : %s) -> %s\n"
        "%%%s = linalg.generic {indexing_maps = [%s], iterator_types = [%s]} ins(%s : %s) outs(%%%s_f : %s) {\n"
        "^bb0(%s):\n%s%s\nlinalg.yield %%y : %s } -> %s\n",
        name, sizes.chars, type, name, init, out.type, name, name, out.type, name, type, type, name, maps.chars,
        kinds.chars, names.chars, types.chars, name, type, elements.chars, indices.chars, body, out.type, type);
}

static const char *cast(const program *p, const char *to, const char *from, bool widens) {
    if (!strcmp(p->operand_type, "f32")) return tw_format(p->ctx, "%%%s = arith.bitcast %%%s : f32 to f32\n", to, from);
    return tw_format(p->ctx, widens ? "%%%s = arith.extf %%%s : %s to f32\n" : "%%%s = arith.truncf %%%s : f32 to %s\n",
                     to, from, p->operand_type);
}

static void product(program *p, const char *result, const char *operands) {
    op(p, result, "0.0", operands,
       tw_format(p->ctx, "%s%s%%m = arith.mulf %%u, %%v : f32\n%%y = arith.addf %%r, %%m : f32",
                 cast(p, "u", "a", true), cast(p, "v", "b", true)));
}

static void narrow(program *p, const char *result, const char *operand) {
    op(p, result, "0.0", operand, cast(p, "y", "a", false));
}

#define MINUS_INFINITY "0xFF800000"
#define APPLY(name) "%y = arith." name " %a, %b : f32"
#define COMBINE(name) "%y = arith." name " %r, %a : f32"
#define EXP_OF_DIFFERENCE "%t = arith.subf %a, %b : f32\n%y = math.exp %t : f32"
#define SCALED "%t = arith.mulf %a, %factor : f32\n"
#define CAUSAL "%seen = arith.cmpi sle, %k, %q : index\n"
#define HIDDEN "%y = arith.select %seen, %t, %hidden : f32"

static program start(tw_context *ctx, const char *type, bool is_dynamic) {
    program p = {ctx, type, is_dynamic};
    argument(&p, "Q:hqd:T");
    argument(&p, "K:hkd:T");
    argument(&p, "V:hkc:T");
    tw_text_printf(
        ctx, &p.body,
        "%%factor = arith.constant 0.25 : f32\n%%hidden = arith.constant " MINUS_INFINITY " : f32\n"
        "%%zero = arith.constant 0.0 : f32\n%%one = arith.constant 1 : index\n%%width = arith.constant 40 : index\n"
        "%%size_q = tensor.dim %%Q, %%one : %s\n%%size_k = tensor.dim %%K, %%one : %s\n",
        type_of(&p, tensor_of(&p, "Q:hqd:T")), type_of(&p, tensor_of(&p, "K:hkd:T")));
    product(&p, "QK:hqk", "Q:hqd:T K:hkd:T");
    return p;
}

/* From the scores S: their largest M, the exponentials E, their total L, and the weights P. */
static void softmax(program *p) {
    op(p, "M:hq", MINUS_INFINITY, "S:hqk", COMBINE("maximumf"));
    op(p, "E:hqk", "0.0", "S:hqk M:hq", EXP_OF_DIFFERENCE);
    op(p, "L:hq", "0.0", "E:hqk", COMBINE("addf"));
    op(p, "P:hqk", "0.0", "E:hqk L:hq", APPLY("divf"));
}

static void log_sum_exp(program *p) {
    op(p, "LSE:hq", "0.0", "M:hq L:hq", "%t = math.log %b : f32\n%y = arith.addf %a, %t : f32");
}

static void weigh_values(program *p, const char *weights) {
    narrow(p, "W:hqk:T", weights);
    product(p, "O:hqc", "W:hqk:T V:hkc:T");
}

static int64_t reported(const char *json, const char *name) {
    const char *at = strstr(json, name);
    return at ? strtoll(at + strlen(name) + strlen("\": "), NULL, 10) : -1;
}

#define ON_CPU "tilewright run --device cpu"
static const char *device;

/* With `kernels` 0, only the results are looked at. */
static void check(program *p, const char *results, int kernels, const char *options) {
    tw_context *ctx = p->ctx;
    tw_text names = {0}, types = {0};
    char *rest;
    for (const char *word = strtok_r(tw_format(ctx, "%s", results), " ", &rest); word;
         word = strtok_r(NULL, " ", &rest)) {
        const tensor t = tensor_of(p, word);
        tw_text_printf(ctx, &names, "%s%%%s", names.size ? ", " : "", t.name);
        tw_text_printf(ctx, &types, "%s%s", types.size ? ", " : "", type_of(p, t));
    }
    const char *text = tw_format(ctx, "func.func @main(%s) -> (%s) {\n%sreturn %s : %s }", p->arguments.chars,
                                 types.chars, p->body.chars, names.chars, types.chars);
    write_scratch_text("program.mlir", text);
    const command_result result = run_shell("%s program.mlir --check --json %s %s", device,
                                            strstr(options, "--input") ? "" : p->inputs.chars, options);
    const int64_t score_bytes = (int64_t)extent_of('h') * extent_of('q') * keys * 2;
    const bool passed =
        !result.status &&
        (!kernels || (reported(result.out, "\"kernels") == kernels &&
                      (strstr(options, "split") || reported(result.out, "\"temp_bytes") < score_bytes)));
    if (!passed) printf("%s\n%s %s\n%s%s", text, device, options, result.out, result.err);
    CU_ASSERT(passed);
}

/* The spellings */

static void with_log_sum_exp(tw_context *ctx, const char *type) {
    for (int is_early = 0; is_early < 2; is_early++) {
        program p = start(ctx, type, is_early);
        op(&p, "S:hqk", "0.0", "QK:hqk", SCALED CAUSAL HIDDEN);
        softmax(&p);
        if (is_early) log_sum_exp(&p);
        weigh_values(&p, "P:hqk");
        if (!is_early) log_sum_exp(&p);
        narrow(&p, "turned:qhc:T", "O:hqc");
        check(&p, "turned:qhc:T LSE:hq", 2, is_early ? "" : "--tile-sizes 1,33,16");
        check(&p, "turned:qhc:T LSE:hq", 3, "--schedule 'attention split=3'");
    }
}

static void with_weights_from_the_log_sum_exp(tw_context *ctx, const char *type) {
    program p = start(ctx, type, false);
    argument(&p, "bias:qk");
    op(&p, "S:hqk", "0.0", "QK:hqk bias:qk", SCALED "%u = math.tanh %t : f32\n%y = arith.addf %u, %b : f32");
    softmax(&p);
    log_sum_exp(&p);
    op(&p, "again:hqk", "0.0", "S:hqk LSE:hq", EXP_OF_DIFFERENCE);
    weigh_values(&p, "again:hqk");
    check(&p, "O:hqc LSE:hq M:hq", 1, "");
}

static void with_sinks_and_a_window(tw_context *ctx, const char *type) {
    program p = start(ctx, type, false);
    argument(&p, "sink:h");
    op(&p, "S:hqk", "0.0", "QK:hqk",
       SCALED "%end = arith.addi %k, %width : index\n%near = arith.cmpi sgt, %end, %q : index\n"
              "%past = arith.cmpi slt, %k, %q : index\n%seen = arith.andi %near, %past : i1\n" HIDDEN);
    op(&p, "top:hq", MINUS_INFINITY, "S:hqk", COMBINE("maximumf"));
    op(&p, "M:hq", "0.0", "top:hq sink:h", APPLY("maximumf"));
    op(&p, "E:hqk", "0.0", "S:hqk M:hq", EXP_OF_DIFFERENCE);
    op(&p, "sum:hq", "0.0", "E:hqk", COMBINE("addf"));
    op(&p, "L:hq", "0.0", "sink:h M:hq sum:hq",
       "%t = arith.subf %a, %b : f32\n%u = math.exp %t : f32\n%y = arith.addf %u, %c : f32");
    op(&p, "P:hqk", "0.0", "E:hqk L:hq", APPLY("divf"));
    weigh_values(&p, "P:hqk");
    check(&p, "O:hqc", 1, "");
}

static void with_dropout_and_documents(tw_context *ctx, const char *type) {
    program p = start(ctx, type, true);
    argument(&p, "kept:hqk:i1");
    argument(&p, "of_query:q:i1");
    argument(&p, "of_key:k:i1");
    op(&p, "S:hqk", "0.0", "QK:hqk of_query:q:i1 of_key:k:i1", SCALED "%seen = arith.cmpi eq, %b, %c : i1\n" HIDDEN);
    softmax(&p);
    op(&p, "dropped:hqk", "0.0", "P:hqk kept:hqk:i1",
       "%t = arith.uitofp %b : i1 to f32\n%u = arith.mulf %t, %a : f32\n%y = arith.divf %u, %factor : f32");
    weigh_values(&p, "dropped:hqk");
    check(&p, "O:hqc", 1, "");
    check(&p, "O:hqc", 2, "--schedule 'attention split=5'");
}

static void with_scores_from_two_products(tw_context *ctx, const char *type) {
    program p = start(ctx, type, false);
    argument(&p, "R:hqc:T");
    product(&p, "RV:hqk", "R:hqc:T V:hkc:T");
    op(&p, "S:hqk", "0.0", "QK:hqk RV:hqk", APPLY("addf"));
    softmax(&p);
    weigh_values(&p, "P:hqk");
    check(&p, "O:hqc", 1, "");
}

static void with_gradients(tw_context *ctx, const char *type) {
    program p = start(ctx, type, true);
    argument(&p, "dO:hqc:T");
    op(&p, "S:hqk", "0.0", "QK:hqk", SCALED CAUSAL HIDDEN);
    softmax(&p);
    log_sum_exp(&p);
    weigh_values(&p, "P:hqk");
    narrow(&p, "out:hqc:T", "O:hqc");
    product(&p, "D:hq", "dO:hqc:T out:hqc:T");
    op(&p, "again:hqk", "0.0", "QK:hqk LSE:hq",
       SCALED CAUSAL "%u = arith.subf %t, %b : f32\n%v = math.exp %u : f32\n%y = arith.select %seen, %v, %zero : f32");
    narrow(&p, "weights:hqk:T", "again:hqk");
    product(&p, "dV:hkc", "weights:hqk:T dO:hqc:T");
    product(&p, "dP:hqk", "dO:hqc:T V:hkc:T");
    op(&p, "change:hqk", "0.0", "again:hqk dP:hqk D:hq",
       CAUSAL "%u = arith.subf %b, %c : f32\n%v = arith.mulf %a, %u : f32\n%y = arith.select %seen, %v, %zero : f32");
    narrow(&p, "dS:hqk:T", "change:hqk");
    product(&p, "dQ:hqd", "dS:hqk:T K:hkd:T");
    product(&p, "dK:hkd", "dS:hqk:T Q:hqd:T");
    check(&p, "dQ:hqd dK:hkd dV:hkc", 6, "");
    check(&p, "dQ:hqd dK:hkd dV:hkc", 0, "--schedule 'attention split=2'");
}

static void run_spellings(tw_context *ctx, const char *command, const char *type) {
    device = command;
    write_scratch_text("program.mlir", "func.func @main(%a: f32) -> f32 { return %a : f32 }");
    if (run_shell("%s program.mlir", device).status == 3) {
        skip_test("there is no such device");
        return;
    }
    with_log_sum_exp(ctx, type);
    with_weights_from_the_log_sum_exp(ctx, type);
    with_sinks_and_a_window(ctx, type);
    with_dropout_and_documents(ctx, type);
    with_scores_from_two_products(ctx, type);
    with_gradients(ctx, type);
}

static void each_spelling_is_one_pass_on_the_cpu(tw_context *ctx) { run_spellings(ctx, ON_CPU, "f32"); }

static void each_spelling_is_one_pass_with_fma_units(tw_context *ctx) {
    run_spellings(ctx, "TILEWRIGHT_OPENCL_PROFILE=gpu tilewright run --device opencl", "f16");
}

static void each_spelling_is_one_pass_on_cuda(tw_context *ctx) {
    run_spellings(ctx, "tilewright run --device cuda", "f16");
}

/* What is not finite */

static void rows_that_are_empty_or_not_finite_end_as_written(tw_context *ctx) {
    static const char *const scores[] = {"-inf", "inf", "nan", "3e38"};
    device = ON_CPU;
    program p = start(ctx, "f32", true);
    argument(&p, "odd:h");
    op(&p, "S:hqk", "0.0", "QK:hqk odd:h",
       "%seen = arith.cmpi sgt, %k, %q : index\n%y = arith.select %seen, %b, %a : f32");
    softmax(&p);
    log_sum_exp(&p);
    weigh_values(&p, "P:hqk");
    for (int i = 0; i <= TW_COUNT(scores); i++) {
        const int count = i < TW_COUNT(scores) ? 90 : 0;
        const char *inputs =
            tw_format(ctx, "--input 2x100x32xf32 --input 2x%dx32xf32 --input 2x%dx24xf32 --input 2xf32=%s", count,
                      count, count ? scores[i] : "0");
        check(&p, "O:hqc LSE:hq M:hq", 0, inputs);
        check(&p, "O:hqc LSE:hq M:hq", 0, tw_format(ctx, "%s --schedule 'attention split=4'", inputs));
    }
}

/* A row with no key to see has weights of NaN, which the second mask hides. */
static void a_mask_on_the_weights_is_not_taken_for_a_factor(tw_context *ctx) {
    device = ON_CPU;
    program p = start(ctx, "f32", false);
    op(&p, "S:hqk", "0.0", "QK:hqk", SCALED "%seen = arith.cmpi slt, %k, %q : index\n" HIDDEN);
    softmax(&p);
    op(&p, "masked:hqk", "0.0", "P:hqk",
       "%seen = arith.cmpi slt, %k, %q : index\n%y = arith.select %seen, %a, %zero : f32");
    weigh_values(&p, "masked:hqk");
    check(&p, "O:hqc", 0, "");
}

TEST_MAIN(CONTEXT_TEST(each_spelling_is_one_pass_on_the_cpu), CONTEXT_TEST(each_spelling_is_one_pass_with_fma_units),
          CONTEXT_TEST(each_spelling_is_one_pass_on_cuda),
          CONTEXT_TEST(rows_that_are_empty_or_not_finite_end_as_written),
          CONTEXT_TEST(a_mask_on_the_weights_is_not_taken_for_a_factor))
