/* Reductions that wait for each other along rows that are too long for one workgroup, and extrema spelled as choices.
 */
#include "support/notation.h"

#include <stdio.h>
#include <string.h>

#define ROWS "tensor<?x?xf32>"
#define ROW "tensor<?xf32>"
#define START                                                                                          \
    "#all = affine_map<(i, j) -> (i, j)> #row = affine_map<(i, j) -> (i)>\n"                           \
    "func.func @main(%x: " ROWS ") -> " ROWS " {\n"                                                    \
    "%c0 = arith.constant 0 : index %c1 = arith.constant 1 : index %zero = arith.constant 0.0 : f32\n" \
    "%lowest = arith.constant 0xFF800000 : f32 %rows = tensor.dim %x, %c0 : " ROWS "\n"                \
    "%length = tensor.dim %x, %c1 : " ROWS " %wide = arith.index_cast %length : index to i64\n"        \
    "%n = arith.sitofp %wide : i64 to f32 %empty = tensor.empty(%rows) : " ROW "\n"                    \
    "%zeros = linalg.fill ins(%zero : f32) outs(%empty : " ROW ") -> " ROW "\n"                        \
    "%lowests = linalg.fill ins(%lowest : f32) outs(%empty : " ROW ") -> " ROW "\n"
/* The body sees an element as %a, the value of its row in `before` as %b, and the total as %t. */
#define REDUCE(name, init, before, body)                                                                              \
    name " = linalg.generic {indexing_maps = [#all, #row, #row], iterator_types = [\"parallel\", \"reduction\"]} "    \
         "ins(%x, " before " : " ROWS ", " ROW ") outs(" init " : " ROW ") { ^bb0(%a: f32, %b: f32, %t: f32):\n" body \
         " linalg.yield %y : f32 } -> " ROW "\n"
#define FINISH(first, second, body)                                                                                 \
    "%result = linalg.generic {indexing_maps = [#all, #row, #row, #all], iterator_types = [\"parallel\", "          \
    "\"parallel\"]} ins(%x, " first ", " second " : " ROWS ", " ROW ", " ROW ") outs(%x : " ROWS ") {\n"            \
    "^bb0(%a: f32, %b: f32, %c: f32, %t: f32): " body " linalg.yield %y : f32 } -> " ROWS " return %result : " ROWS \
    " }"

#define ADD(term) "%y = arith.addf %t, " term " : f32"
#define EXPONENTIAL "%d = arith.subf %a, %b : f32 %e = math.exp %d : f32 "
#define CENTRED "%m = arith.divf %b, %n : f32 %d = arith.subf %a, %m : f32 "
#define SOFTMAX(maximum)                                                                                          \
    START REDUCE("%top", "%lowests", "%zeros", maximum) REDUCE("%total", "%zeros", "%top", EXPONENTIAL ADD("%e")) \
        FINISH("%top", "%total", EXPONENTIAL "%y = arith.divf %e, %c : f32")
#define NORM(spread)                                                                                                  \
    START REDUCE("%sum", "%zeros", "%zeros", ADD("%a")) REDUCE("%spread", "%zeros", "%sum", CENTRED spread ADD("%s")) \
        FINISH("%sum", "%spread", CENTRED "%r = math.rsqrt %c : f32 %y = arith.mulf %d, %r : f32")

static const char softmax[] = SOFTMAX("%y = arith.maximumf %t, %a : f32"),
                  chosen_softmax[] = SOFTMAX("%p = arith.cmpf ogt, %a, %t : f32 %y = arith.select %p, %a, %t : f32"),
                  norm[] = NORM("%s = arith.mulf %d, %d : f32 "),
                  norm_with_no_rule[] = NORM("%s = math.absf %d : f32 ");

/* With `kernels` 0, only the results are looked at. */
static void check_text(tw_context *ctx, const char *command, const char *text, int kernels, const char *options) {
    write_scratch_text("program.mlir", text);
    const command_result result = run_shell("%s program.mlir --check --json %s", command, options);
    const bool passed = !result.status && (!kernels || strstr(result.out, tw_format(ctx, "\"kernels\": %d,", kernels)));
    if (!passed) printf("%s\n%s %s\n%s%s", text, command, options, result.out, result.err);
    CU_ASSERT(passed);
}

/* Parts, their merge, and the pass that stores; with no rule, parts and a merge for each reduction. */
static void run_long_rows(tw_context *ctx, const char *command) {
    if (!has_device(command)) return;
    check_text(ctx, command, softmax, 3, "--input 1x70001xf32");
    check_text(ctx, command, chosen_softmax, 3, "--input 1x70001xf32");
    check_text(ctx, command, norm, 3, "--input 3x5001xf32 --schedule 'reduce split=7'");
    check_text(ctx, command, norm, 3, "--input 3x40xf32 --schedule 'reduce split=7'");
    check_text(ctx, command, norm_with_no_rule, 5, "--input 1x70001xf32");
    check_text(ctx, command, softmax, 1, "--input 3x5001xf32");
}

#define ON_TWO_CORES "TILEWRIGHT_THREADS=2 " ON_CPU

static void long_rows_are_split_on_the_cpu(tw_context *ctx) { run_long_rows(ctx, ON_TWO_CORES); }
static void long_rows_are_split_on_cuda(tw_context *ctx) { run_long_rows(ctx, ON_CUDA); }
static void long_rows_are_split_on_opencl(tw_context *ctx) { run_long_rows(ctx, ON_OPENCL_GPU); }

/* Each row has one special value: in a whole part, in one place, or throughout. */
static void write_special_rows(tw_context *ctx, int length) {
    static const char *const values[] = {"-inf", "inf", "nan", "1e30", "-1e30"};
    tw_text text = {0};
    tw_text_printf(ctx, &text, "--input %dx%dxf32=", 3 * TW_COUNT(values), length);
    for (int row = 0; row < 3 * TW_COUNT(values); row++)
        for (int i = 0; i < length; i++) {
            const bool is_special = row % 3 == 2 || (row % 3 ? i == 70 : i < 64);
            tw_text_printf(ctx, &text, "%s%s", row + i ? "," : "",
                           is_special ? values[row / 3] : tw_format(ctx, "%d", 100 + i % 7));
        }
    write_scratch_text("options", text.chars);
}

static void parts_that_are_empty_or_not_finite_merge_as_written(tw_context *ctx) {
    const char *const programs[] = {softmax, chosen_softmax, SOFTMAX("%y = arith.maxnumf %t, %a : f32"), norm};
    write_special_rows(ctx, 150);
    for (int i = 0; i < TW_COUNT(programs); i++)
        check_text(ctx, ON_TWO_CORES, programs[i], 3, "$(cat options) --schedule 'reduce split=5'");
}

static void the_variance_of_a_row_with_an_infinity_is_nan(tw_context *ctx) {
    static const char variance[] = START REDUCE("%sum", "%zeros", "%zeros", ADD("%a"))
        REDUCE("%spread", "%zeros", "%sum", CENTRED "%s = arith.mulf %d, %d : f32 " ADD("%s"))
            FINISH("%sum", "%spread", "%y = arith.divf %c, %n : f32");
    check_text(ctx, ON_TWO_CORES, variance, 3, "--input 2x150xf32=inf --schedule 'reduce split=3'");
    check_text(ctx, ON_TWO_CORES, variance, 3, "--input 2x3xf32=1,-inf,2,3,4,inf --schedule 'reduce split=3'");
}

static void a_choice_is_an_extremum_unless_a_nan_makes_its_order_matter(tw_context *ctx) {
    static const char *const predicates[] = {"olt", "ole", "ogt", "oge", "ult", "ule", "ugt", "uge"};
    static const char format[] =
        "func.func @main(%%x: tensor<15x150xf32>) -> tensor<15xf32> {\n"
        "%%first = tensor.extract_slice %%x[0, 0][15, 1][1, 1] : tensor<15x150xf32> to tensor<15xf32>\n"
        "%%fixed = arith.constant dense<102.5> : tensor<15xf32>\n"
        "%%r = linalg.reduce ins(%%x : tensor<15x150xf32>) outs(%s : tensor<15xf32>) dimensions = [1] (%%a: f32, %%t: "
        "f32) {\n"
        "%%p = arith.cmpf %s, %%a, %%t : f32 %%y = arith.select %%p, %s : f32 linalg.yield %%y : f32 }\n"
        "return %%r : tensor<15xf32> }";
    write_special_rows(ctx, 150);
    for (int i = 0; i < 2 * TW_COUNT(predicates); i++) {
        const bool takes_term = i % 2, is_ordered = *predicates[i / 2] == 'o';
        const char *text = tw_format(ctx, format, i / 2 % 2 ? "%first" : "%fixed", predicates[i / 2],
                                     takes_term ? "%a, %t" : "%t, %a");
        check_text(ctx, ON_TWO_CORES, text, 1, "$(cat options)");
        const command_result emitted = run_shell("tilewright emit program.mlir --target cuda --stage tiles");
        CU_ASSERT_EQUAL(strstr(emitted.out, "schedule  reduce") != NULL, takes_term == is_ordered);
    }
}

TEST_MAIN(CONTEXT_TEST(long_rows_are_split_on_the_cpu), CONTEXT_TEST(long_rows_are_split_on_cuda),
          CONTEXT_TEST(long_rows_are_split_on_opencl),
          CONTEXT_TEST(parts_that_are_empty_or_not_finite_merge_as_written),
          CONTEXT_TEST(the_variance_of_a_row_with_an_infinity_is_nan),
          CONTEXT_TEST(a_choice_is_an_extremum_unless_a_nan_makes_its_order_matter))
