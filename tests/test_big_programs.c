/* Large legal programs compile, on the stack that docs/numerics.md states. Those past a limit are
 * refused with a line, and no program's names reach its kernels. */
#include "cli/data/file_limits.h"
#include "ir/graph.h"
#include "mlir/parse/text_limits.h"
#include "support/harness.h"
#include "support/pattern.h"
#include "support/scratch.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
enum { STACK_BYTES = 16 << 20 };
#else
enum { STACK_BYTES = 2 << 20 };
#endif

typedef struct {
    const char *text;
    tw_status status;
    tw_error *error;
    char *sources[2];
} compilation;

static void *compile(void *data) {
    static const char *const targets[] = {"cpu", "opencl"};
    compilation *c = data;
    tw_module *module;
    c->status = tw_module_parse(c->text, strlen(c->text), NULL, &module, &c->error);
    for (int i = 0; i < TW_COUNT(targets) && !c->status; i++)
        c->status = tw_emit_source(module, targets[i], NULL, NULL, &c->sources[i], &c->error);
    tw_module_free(module);
    return NULL;
}

/* On one core, where the library starts no threads with stacks of their own. */
static compilation compile_on_small_stack(const char *text) {
    compilation c = {text};
    pthread_attr_t attributes;
    pthread_t thread;
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(sched_getcpu(), &core);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setaffinity_np(&attributes, sizeof core, &core);
    CU_ASSERT_FATAL(!pthread_create(&thread, &attributes, compile, &c));
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    return c;
}

static void forget(compilation c) {
    for (int i = 0; i < TW_COUNT(c.sources); i++) free(c.sources[i]);
    tw_error_free(c.error);
}

#define ON(type) "!t = " type " func.func @f(%v0: !t, %n: index, %x: f32) -> !t { %c0 = arith.constant 0 : index "
#define RETURN "return %v~ : !t }"
#define SCALARS "func.func @f(%v0: f32) -> f32 {", "%v` = arith.addf %v~, %v0 : f32 ", "return %v~ : f32 }"
#define BODY                                                                                           \
    ON("tensor<64xf32>")                                                                               \
    "%r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = [\"parallel\"]} " \
    "outs(%v0 : !t) { ^bb0(%s0: f32):",                                                                \
        "%s` = arith.mulf %s~, %s0 : f32 ", "linalg.yield %s~ : f32 } -> !t return %r : !t }"

static void large_programs_compile(tw_context *ctx) {
    static const pattern patterns[] = {
        {"chain", ON("tensor<?x?xf32>"), "%v` = arith.addf %v~, %v0 : !t ", RETURN, 3000},
        {"diamonds", ON("tensor<64xf32>"),
         "%a~ = math.exp %v~ : !t %b~ = math.absf %v~ : !t %v` = arith.subf %a~, %b~ : !t ", RETURN, 1000},
        {"slices and pads", ON("tensor<64xf32>"),
         "%a~ = tensor.extract_slice %v~[1][63][1] : !t to tensor<63xf32> "
         "%v` = tensor.pad %a~ low[0] high[1] { ^bb0(%i: index): tensor.yield %x : f32 } : tensor<63xf32> to !t ",
         RETURN, 500},
        {"reshaped transposes", ON("tensor<6x35xf32>") "%e = tensor.empty() : tensor<35x6xf32>",
         "%a~ = linalg.transpose ins(%v~ : !t) outs(%e : tensor<35x6xf32>) permutation = [1, 0] "
         "%b~ = tensor.collapse_shape %a~ [[0, 1]] : tensor<35x6xf32> into tensor<210xf32> "
         "%v` = tensor.expand_shape %b~ [[0, 1]] : tensor<210xf32> into !t ",
         RETURN, 200},
        {"inserts", ON("tensor<500xf32>"), "%i~ = arith.constant ~ : index %v` = tensor.insert %x into %v~[%i~] : !t ",
         RETURN, 500},
        {"updates at a dynamic offset", ON("tensor<?xf32>"),
         "%a~ = tensor.extract_slice %v~[~][1][1] : !t to tensor<1xf32> %b~ = math.exp %a~ : tensor<1xf32> "
         "%v` = tensor.insert_slice %b~ into %v~[%n][1][1] : tensor<1xf32> into !t ",
         RETURN, 40},
        {"rank 16", ON("tensor<2x?x2x?x2x?x2x?x2x?x2x?x2x?x2x?xf32>"),
         "%v` = linalg.softmax dimension(~) ins(%v~ : !t) outs(%v0 : !t) -> !t ", RETURN, 16},
        {"2^48 elements", ON("tensor<16777216x16777216xf32>"),
         "%v` = linalg.matmul ins(%v~, %v0 : !t, !t) outs(%v0 : !t) -> !t ", RETURN, 2},
        {"a scatter of 2^64 steps", ON("tensor<4294967296xf32>") "%at = tensor.splat %n : tensor<4294967296x1xindex>",
         "%v` = tensor.scatter %v~ into %v~[%at] scatter_dims([0]) unique : (!t, !t, tensor<4294967296x1xindex>) -> "
         "!t ",
         RETURN, 1},
        {"a convolution of 2^70 steps",
         "!x = tensor<2x3x35184372088832xf32> !w = tensor<5x3x16777216xf32> "
         "!t = tensor<2x5x17592186044415xf32> func.func @f(%x: !x, %w: !w, %v0: !t) -> !t {",
         "%v` = linalg.conv_1d_ncw_fcw ins(%x, %w : !x, !w) outs(%v~ : !t) -> !t ", RETURN, 1},
        {"scalars", SCALARS, 1990},
        {"a long body", BODY, 1990},
        {"index arithmetic", "func.func @f(%v0: index, %n: index) -> tensor<?xindex> {",
         "%a~ = arith.divsi %v~, %n : index %v` = arith.addi %a~, %v~ : index ",
         "%r = tensor.splat %n[%v~] : tensor<?xindex> return %r : tensor<?xindex> }", 990},
    };
    for (int i = 0; i < TW_COUNT(patterns); i++) {
        const compilation c = compile_on_small_stack(text_of(ctx, &patterns[i]));
        if (c.status) printf("  %s: %s\n", patterns[i].name, tw_error_message(c.error));
        CU_ASSERT_EQUAL(c.status, TW_OK);
        forget(c);
    }
}

static void an_expression_past_a_limit_is_refused_with_its_line(tw_context *ctx) {
    static const pattern patterns[] = {
        {"chain of scalar ops", SCALARS, 100000},
        {"chain of scalar ops", BODY, 100000},
        {"index expression", ON("tensor<64xf32>") "%r = tensor.generate { ^bb0(%i0: index):",
         "%i` = affine.apply affine_map<(d) -> (d mod 7 * 9 + d floordiv 7)>(%i~) ",
         "%e = tensor.extract %v0[%i~] : !t tensor.yield %e : f32 } : !t return %r : !t }", 100},
    };
    for (int i = 0; i < TW_COUNT(patterns); i++) {
        const compilation c = compile_on_small_stack(text_of(ctx, &patterns[i]));
        CU_ASSERT_EQUAL_FATAL(c.status, TW_UNSUPPORTED);
        CU_ASSERT_PTR_NOT_NULL(strstr(tw_error_message(c.error), patterns[i].name));
        CU_ASSERT_EQUAL(tw_error_line(c.error), 2);
        forget(c);
    }
}

/* Its parts are `count` arguments, which it also returns. */
static compilation compile_concat(tw_context *ctx, int count, const char *part, const char *whole) {
    tw_text arguments = {0}, names = {0}, types = {0};
    for (int i = 0; i < count; i++) {
        const char *comma = i ? ", " : "";
        tw_text_printf(ctx, &arguments, "%s%%a%d: %s", comma, i, part);
        tw_text_printf(ctx, &names, "%s%%a%d", comma, i);
        tw_text_printf(ctx, &types, "%s%s", comma, part);
    }
    return compile_on_small_stack(tw_format(
        ctx, "func.func @f(%s) -> (%s, %s) {\n%%r = tensor.concat dim(0) %s : (%s) -> %s\nreturn %%r, %s : %s, %s }",
        arguments.chars, whole, types.chars, names.chars, types.chars, whole, names.chars, whole, types.chars));
}

static void a_concat_may_have_many_parts_but_not_too_many_unknown_sizes(tw_context *ctx) {
    compilation c = compile_concat(ctx, 500, "tensor<3x8xf32>", "tensor<1500x8xf32>");
    CU_ASSERT_EQUAL(c.status, TW_OK);
    forget(c);
    c = compile_concat(ctx, 100, "tensor<?x8xf32>", "tensor<?x8xf32>");
    CU_ASSERT_EQUAL(c.status, TW_OK);
    forget(c);
    c = compile_concat(ctx, TW_IX_MAX_TERMS + 1, "tensor<?x8xf32>", "tensor<?x8xf32>");
    CU_ASSERT(c.status == TW_UNSUPPORTED && tw_error_line(c.error) == 2);
    forget(c);
}

static void no_name_or_message_reaches_a_kernel(void) {
    const compilation c = compile_on_small_stack(
        "module @\"zebra*/\" { func.func @\"zebra\\0A#error\"(%zebra: tensor<4xf32> {zebra.name = \"zebra\"})"
        "    -> tensor<4xf32> {"
        "  %zebra1 = arith.constant #stream.parameter.named<\"zebra\"::\"zebra\"> : tensor<4xf32>"
        "  %zebra2 = linalg.generic {indexing_maps = [affine_map<(zebra) -> (zebra)>, affine_map<(i) -> (i)>],"
        "      iterator_types = [\"parallel\"], doc = \"zebra\", library_call = \"zebra\"}"
        "      ins(%zebra : tensor<4xf32>) outs(%zebra1 : tensor<4xf32>) { ^zebra(%zebra3: f32, %zebra4: f32):"
        "    %zebra5 = arith.cmpf olt, %zebra3, %zebra4 : f32"
        "    cf.assert %zebra5, \"zebra %s\""
        "    linalg.yield %zebra3 : f32 } -> tensor<4xf32> loc(\"zebra\":1:1)"
        "  return %zebra2 : tensor<4xf32> } }");
    if (c.status) printf("  %s\n", tw_error_message(c.error));
    CU_ASSERT_EQUAL_FATAL(c.status, TW_OK);
    for (int i = 0; i < TW_COUNT(c.sources); i++)
        CU_ASSERT(strchr(c.sources[i], '{') && !strstr(c.sources[i], "zebra"));
    forget(c);
}

static void the_manual_states_each_limit(tw_context *ctx) {
    static const struct {
        const char *row_end;
        int64_t limit;
    } limits[] = {
        {"Rank of a tensor", TW_MAX_RANK},           {"Elements of a tensor", TW_MAX_SIZE},
        {"Loops of one op", TW_MAX_LOOPS},           {"with calls inlined", TW_MAX_OPS},
        {"types and parentheses", TW_MAX_NESTING},   {"results of one op", TW_MAX_OPERANDS},
        {"Attributes of one op", TW_MAX_ATTRIBUTES}, {"Terms of an affine map", TW_MAX_MAP_TERMS},
        {"a name or a number", TW_MAX_NAME},         {"GiB of constants", TW_MAX_CONSTANT_GIB},
        {"in a body or on the host", TW_MAX_DEPTH},  {"parts of a concat", TW_IX_MAX_TERMS},
        {"a product of them", TW_IX_MAX_ATOMS},      {"written out", TW_IX_MAX_WEIGHT},
        {"or a tensor file", TW_MAX_FILE_GIB},       {"or a tensor file", MAX_FILE_GIB},
        {"half of the host memory", MAX_STREAM_GIB}, {"a safetensors file", MAX_INDEX_MIB},
    };
    const char *page = read_scratch_file(ctx, SOURCE_DIR "/docs/numerics.md").chars;
    for (int i = 0; i < TW_COUNT(limits); i++) {
        const char *row = tw_format(ctx, "%s | %lld |", limits[i].row_end, (long long)limits[i].limit);
        if (!strstr(page, row)) printf("  docs/numerics.md lacks: %s\n", row);
        CU_ASSERT_PTR_NOT_NULL(strstr(page, row));
    }
}

TEST_MAIN(CONTEXT_TEST(the_manual_states_each_limit), CONTEXT_TEST(large_programs_compile),
          CONTEXT_TEST(an_expression_past_a_limit_is_refused_with_its_line),
          CONTEXT_TEST(a_concat_may_have_many_parts_but_not_too_many_unknown_sizes),
          TEST(no_name_or_message_reaches_a_kernel))
