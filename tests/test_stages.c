/* What `tilewright emit` shows of each stage, and that the source is fit to read. */
#include "emit/template.h"
#include "support/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MATMUL "$SOURCE/kernels/matmul_bias_relu.mlir"

static void no_line_of_any_workload_passes_160_columns(void) {
    static const char *const targets[] = {"cpu", "opencl", "cuda --arch sm_80", "cuda --arch sm_90a"};
    for (int i = 0; i < TW_COUNT(targets); i++) {
        const command_result r = run_shell("for f in $SOURCE/kernels/*.mlir $SOURCE/kernels/*/*.mlir; do "
                                           "tilewright emit $f --target %s || exit; done > all.c; "
                                           "grep -c '^// schedule' all.c; awk 'length > 160' all.c",
                                           targets[i]);
        char *rest;
        CU_ASSERT_EQUAL(r.status, 0);
        CU_ASSERT(strtol(r.out, &rest, 10) > 30);
        CU_ASSERT_STRING_EQUAL(rest, "\n");
    }
}

static const char *wrapped(tw_context *ctx, const char *start, const char *repeated, const char *end) {
    tw_text line = {0}, out = {0};
    for (int i = 0; i < 60; i++) tw_text_printf(ctx, &line, "%s", repeated);
    tw_append_wrapped(ctx, &out, tw_format(ctx, "%s%s%s\n", start, line.chars, end));
    return out.chars;
}

static void broken_strings_macros_and_comments_keep_their_meaning(tw_context *ctx) {
    const char *program = tw_format(ctx, "%s%s%s%s", wrapped(ctx, "// ", "no code ", ""),
                                    wrapped(ctx, "#define SIXTY (", "1 + 0 + ", "0)"),
                                    wrapped(ctx, "const char text[] = \"", "a,\\\" b;", "\";"),
                                    "_Static_assert(SIXTY == 60 && sizeof text == 60 * 6 + 1, \"changed\");\n");
    write_scratch_text("long.c", program);
    CU_ASSERT(command_prints("fine", "cc -fsyntax-only long.c && ! grep -E '.{161}' long.c && echo fine"));
}

static void a_kernel_has_a_header_and_telling_names(void) {
    static const char *const parts[] = {
        "\n// dispatch 0: tensor.empty (line 7), linalg.matmul (line 9), linalg.generic (line 11)\n",
        "(line 11)\n// schedule: contract ",
        " in2,",
        " out0)",
        "const int thread_1 = (int)threadIdx.x;",
        "for (int step_",
        "const int in0_at_",
        "const float sum_"};
    const command_result r = run_shell("tilewright emit " MATMUL " --target cuda --arch sm_80");
    for (int i = 0; i < TW_COUNT(parts); i++) CU_ASSERT_PTR_NOT_NULL(strstr(r.out, parts[i]));
}

static void write_twins(const char *file, const char *blank_lines, const char *name) {
    const char *format = "%s!t = tensor<64xf32>\nfunc.func @%s(%%%s: !t, %%b: !t) -> (!t, !t) {\n"
                         "  %%x = linalg.exp ins(%%%s : !t) outs(%%b : !t) -> !t\n"
                         "  %%y = linalg.exp ins(%%b : !t) outs(%%b : !t) -> !t\n"
                         "  return %%x, %%y : !t, !t\n}\n";
    char text[400];
    snprintf(text, sizeof text, format, blank_lines, name, name, name);
    write_scratch_text(file, text);
}

static void lines_and_names_change_only_the_header(void) {
    write_twins("a.mlir", "", "first");
    write_twins("b.mlir", "\n\n", "second");
    CU_ASSERT(
        command_prints("// dispatch 0: linalg.exp (line 5)\n// dispatch 1: linalg.exp (line 6)\n1\n",
                       "tilewright emit b.mlir --target cuda > b.cu; grep '^// d' b.cu; grep -c __global__ b.cu"));
    CU_ASSERT(command_prints("same", "tilewright emit a.mlir --target cuda | grep -v '^// d' > a.cu; "
                                     "grep -v '^// d' b.cu | cmp - a.cu && echo same"));
    CU_ASSERT(command_prints("same", "export TILEWRIGHT_CACHE_DIR=$PWD/store; "
                                     "tilewright run a.mlir --device cpu && tilewright store list > before && "
                                     "tilewright run b.mlir --device cpu && tilewright store list | cmp - before && "
                                     "echo same"));
}

TEST_MAIN(TEST(no_line_of_any_workload_passes_160_columns),
          CONTEXT_TEST(broken_strings_macros_and_comments_keep_their_meaning),
          TEST(a_kernel_has_a_header_and_telling_names), TEST(lines_and_names_change_only_the_header))
