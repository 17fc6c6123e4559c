/* The reader's tables agree with upstream MLIR, and docs/ops.md with them. */
#include "mlir/ops/contractions.h"
#include "mlir/parse/tree.h"
#include "mlir/print/print.h"
#include "support/harness.h"
#include "support/reading.h"
#include "support/scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Upstream */

/* What mlir-opt prints for `text`, or NULL when it is not installed. */
static const char *through_upstream(tw_context *ctx, const char *text, const char *option) {
    if (system("command -v mlir-opt-22 > /dev/null") != 0) {
        skip_test("mlir-opt-22 is not installed");
        return NULL;
    }
    const char *directory = scratch_directory(ctx), *path = write_scratch_file(ctx, directory, "in.mlir", text);
    CU_ASSERT_EQUAL_FATAL(system(tw_format(ctx, "mlir-opt-22 %s '%s' -o '%s.out'", option, path, path)), 0);
    const char *printed = read_scratch_file(ctx, tw_format(ctx, "%s.out", path)).chars;
    remove_scratch_directory(directory);
    return printed;
}

static const char *operand_type(tw_context *ctx, const char *letters, const char *element) {
    return tw_format(ctx, "tensor<%.*s%s>", 2 * (int)strlen(letters), "?x?x?x?x?x?x?x?x", element);
}

static const char *window_attributes(tw_context *ctx, const tw_contraction *row) {
    const int count = (int)(strlen("DHW") - strcspn("DHW", row->left));
    if (!count || !strpbrk(row->loops, "n")) return "";
    return tw_format(ctx, "{strides = dense<[%.*s]> : tensor<%dxi64>, dilations = dense<[%.*s]> : tensor<%dxi64>}",
                     2 * count - 1, "2,3,4", count, 2 * count - 1, "5,6,7", count);
}

/* Narrow integers, so that a wrong conversion or combiner shows too. */
static const char *contraction_program(tw_context *ctx, const tw_contraction *row) {
    const char *left = operand_type(ctx, row->left, "i8"), *right = operand_type(ctx, row->right, "i8");
    const char *output = operand_type(ctx, row->output, "i32");
    const bool is_quantized = row->body == TW_BODY_QUANTIZED;
    return tw_format(ctx,
                     "func.func @%s(%%a: %s, %%b: %s, %%c: %s, %%p: i32, %%q: i32) -> %s {\n"
                     "  %%r = linalg.%s %s ins(%%a, %%b%s : %s, %s%s) outs(%%c : %s) -> %s\n"
                     "  return %%r : %s\n}\n",
                     row->name, left, right, output, output, row->name, window_attributes(ctx, row),
                     is_quantized ? ", %p, %q" : "", left, right, is_quantized ? ", i32, i32" : "", output, output,
                     output);
}

static bool is_in_mlir_22(const tw_contraction *row) {
    return row->loops && !strstr(row->name, "matmul_transpose") && !strstr(row->name, "matmul_unsigned");
}

/* The op as it is printed, without the checks before it, whose messages hold its name. */
static const char *as_generic(tw_context *ctx, const char *text) {
    return strstr(tw_mlir_print(ctx, read_text(ctx, text), NULL, NULL), "= linalg.generic");
}

static void each_contraction_is_the_generic_that_upstream_makes_of_it(tw_context *ctx) {
    tw_text programs = {0};
    for (int i = 0; i < tw_contraction_count; i++)
        if (is_in_mlir_22(&tw_contractions[i]))
            tw_text_printf(ctx, &programs, "%s// -----\n", contraction_program(ctx, &tw_contractions[i]));
    const char *generic = through_upstream(ctx, programs.chars, "--split-input-file --linalg-generalize-named-ops");
    for (int i = 0; generic && i < tw_contraction_count; i++) {
        if (!is_in_mlir_22(&tw_contractions[i])) continue;
        const char *end = strstr(generic, "// -----");
        const char *upstream = tw_format(ctx, "%.*s", (int)(end - generic), generic);
        const char *ours = as_generic(ctx, contraction_program(ctx, &tw_contractions[i]));
        const bool agrees = strstr(upstream, "linalg.generic") && !strcmp(ours, as_generic(ctx, upstream));
        if (!agrees) printf("  linalg.%s differs from\n%s", tw_contractions[i].name, upstream);
        CU_ASSERT(agrees);
        generic = end + 1;
        generic += strcspn(generic, "\n");
    }
}

static void random_fill_is_the_generic_that_upstream_makes_of_it(tw_context *ctx) {
    static const char text[] = "!m = tensor<2x3xf32>\nfunc.func @main(%high: f64, %seed: i32, %x: !m) -> !m {\n"
                               "  %low = arith.constant -1.0 : f64\n"
                               "  %r = linalg.fill_rng_2d ins(%low, %high, %seed : f64, f64, i32) outs(%x : !m) -> !m\n"
                               "  return %r : !m\n}\n";
    const char *generic = through_upstream(ctx, text, "--linalg-generalize-named-ops");
    if (generic) expect_outcome(ctx, text, outcome_of(ctx, generic, strlen(generic)));
}

/* docs/ops.md */

static int compare_names(const void *a, const void *b) {
    return strcmp((*(const tw_op_kind *const *)a)->name, (*(const tw_op_kind *const *)b)->name);
}

static void print_ops(tw_context *ctx, tw_text *page) {
    tw_op_kinds kinds = tw_mlir_op_kinds(ctx);
    qsort((void *)kinds.items, (size_t)kinds.count, sizeof(const tw_op_kind *), compare_names);
    tw_text_printf(ctx, page, "\n## Ops\n\n| Dialect | Ops |\n|---|---");
    const char *previous = "";
    TW_EACH (kind, kinds) {
        const char *name = (*kind)->name;
        const int prefix = (int)strcspn(name, ".");
        CU_ASSERT_STRING_NOT_EQUAL(name, previous);
        if (strncmp(name, previous, (size_t)prefix + 1) != 0) tw_text_printf(ctx, page, "|\n| `%.*s` | ", prefix, name);
        tw_text_printf(ctx, page, "`%s` ", name + prefix + 1);
        previous = name;
    }
    tw_text_printf(ctx, page, "|\n");
}

static void print_contractions(tw_context *ctx, tw_text *page) {
    tw_text_printf(
        ctx, page,
        "\n## Loops of the named ops\n\n"
        "Each letter is a loop. Tile sizes follow the order under \"Loops\", and a loop that the output lacks is a\n"
        "reduction. `D` is `d * stride + z * dilation`; `H` is the same of `h` and `y`, and `W` of `w` and `x`.\n\n"
        "| `linalg` op | Loops | First input | Second input | Output |\n|---|---|---|---|---|\n");
    for (const tw_contraction *row = tw_contractions; row < tw_contractions + tw_contraction_count; row++)
        if (row->loops)
            tw_text_printf(ctx, page, "| `%s` | %s | %s | %s | %s |\n", row->name, row->loops, row->left, row->right,
                           row->output);
}

static void the_page_of_ops_is_up_to_date(tw_context *ctx) {
    static const char marker[] = "<!-- tests/test_reader_tables.c writes the rest of this page. -->\n";
    const char *written = read_scratch_file(ctx, SOURCE_DIR "/docs/ops.md").chars, *generated = strstr(written, marker);
    CU_ASSERT_PTR_NOT_NULL_FATAL(generated);
    tw_text page = {0};
    tw_text_printf(ctx, &page, "%.*s%s", (int)(generated - written), written, marker);
    print_ops(ctx, &page);
    print_contractions(ctx, &page);
    if (!strcmp(page.chars, written)) return;
    printf("  docs/ops.md is stale; replace it with %s\n", write_scratch_file(ctx, BUILD_DIR, "ops.md", page.chars));
    CU_FAIL("docs/ops.md is stale");
}

TEST_MAIN(CONTEXT_TEST(each_contraction_is_the_generic_that_upstream_makes_of_it),
          CONTEXT_TEST(random_fill_is_the_generic_that_upstream_makes_of_it),
          CONTEXT_TEST(the_page_of_ops_is_up_to_date))
