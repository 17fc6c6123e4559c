/* What `tilewright explain` says of kernels, and that a program's names stay text on its page. */
#include "explain/pictures.h"
#include "support/command.h"

#include <jansson.h>
#include <string.h>

#define EXPLAIN "tilewright explain --device cpu "

static void write_padded_convolution(void) {
    write_scratch_text(
        "conv.mlir", "func.func @main(%x: tensor<98xf32>, %w: tensor<3xf32>, %y: tensor<98xf32>) -> tensor<98xf32> {\n"
                     "  %zero = arith.constant 0.0 : f32\n"
                     "  %p = tensor.pad %x low[1] high[1] { ^bb0(%i: index): tensor.yield %zero : f32 }\n"
                     "      : tensor<98xf32> to tensor<100xf32>\n"
                     "  %c = linalg.conv_1d ins(%p, %w : tensor<100xf32>, tensor<3xf32>) outs(%y : tensor<98xf32>) -> "
                     "tensor<98xf32>\n"
                     "  return %c : tensor<98xf32>\n}\n");
}

static void write_transpose(void) {
    write_scratch_text("t.mlir", "!m = tensor<?x?xf32>\n"
                                 "func.func @\"<script>&\\FF\\1B\"(%a: !m, %b: !m) -> !m {\n"
                                 "  %c = linalg.transpose ins(%a : !m) outs(%b : !m) permutation = [1, 0]\n"
                                 "  return %c : !m\n}\n");
}

static void it_names_fused_lines_regions_and_work(void) {
    static const char *const facts[] = {
        "kernel 0: linalg.conv_1d at line 5\n",
        "tensor.pad (line 3), linalg.conv_1d (line 5)\n",
        "(default for the given tile sizes)\n",
        "5 workgroups of 1 thread",
        "d0 40:60 of 98, d1 all 3 (reduced)\n",
        "[39:61] of argument 0, 98xf32\n", /* the halo, less the padding's shift */
        "[40:60] of result 0",
        "588 FLOP on 1.19 kB",
    };
    write_padded_convolution();
    for (int i = 0; i < TW_COUNT(facts); i++) CU_ASSERT(command_prints(facts[i], EXPLAIN "conv.mlir --tile-sizes 20"));
}

static void a_schedules_blocks_are_traced_back_to_the_loops(void) {
    write_transpose();
    const command_result result =
        run_shell(EXPLAIN "t.mlir --input 160x96xf32 --input 96x160xf32 --json --schedule 'map block=16x32'");
    json_t *report = json_loads(result.out, 0, NULL);
    const char *origin;
    int workgroups, row, column, read[2], written[2], read_at[2];
    double ms;
    CU_ASSERT_FATAL(!json_unpack(report, "{s:[{s:s, s:F, s:[{s:i}!], s:[{s:[ii], s:[ii]}, {s:[ii], s:[ii]}!]}!]}",
                                 "kernels", "origin", &origin, "ms", &ms, "launches", "workgroups", &workgroups,
                                 "operands", "sizes", &read[0], &read[1], "offsets", &read_at[0], &read_at[1], "sizes",
                                 &written[0], &written[1], "offsets", &row, &column));
    CU_ASSERT_STRING_EQUAL(origin, "given");
    CU_ASSERT(ms > 0);
    CU_ASSERT_EQUAL(workgroups, 6 * 5);
    CU_ASSERT(written[0] == 16 && written[1] == 32 && read[0] == 32 && read[1] == 16);
    CU_ASSERT(row > 0 && row % 16 == 0 && read_at[1] == row && read_at[0] == column);
    json_decref(report);
}

static void without_inputs_dynamic_sizes_are_guessed_and_it_says_so(void) {
    write_transpose();
    CU_ASSERT(command_prints("dynamic sizes are guessed", EXPLAIN "t.mlir"));
    CU_ASSERT(command_fails(2, "has no kernels", "tilewright explain t.mlir --device ref"));
}

static void a_size_that_a_cast_fixes_is_taken_as_known(void) {
    write_scratch_text("cast.mlir", "func.func @main(%x: tensor<?xf32>) -> tensor<7xf32> {\n"
                                    "  %y = tensor.cast %x : tensor<?xf32> to tensor<7xf32>\n"
                                    "  %z = arith.negf %y : tensor<7xf32>\n"
                                    "  return %z : tensor<7xf32>\n}\n");
    CU_ASSERT(command_prints("[0:7] of argument 0, 7xf32", EXPLAIN "cast.mlir"));
}

static void names_stay_text_on_a_page_that_needs_no_other_file(void) {
    write_transpose();
    const char *page = run_shell(EXPLAIN "t.mlir --no-run --html page.html >/dev/null && cat page.html").out;
    CU_ASSERT_PTR_NOT_NULL(strstr(page, "@&#60;script&#62;&#38;\\FF\\1B"));
    CU_ASSERT_PTR_NOT_NULL(strstr(page, "<svg"));
    CU_ASSERT(!strstr(page, "<script") && !strstr(page, "src=") && !strstr(page, "//"));
}

static void the_roofline_puts_a_kernel_at_its_speed_and_intensity(tw_context *ctx) {
    tw_explanation e = {.total_ms = 1, .peak_gflops = 100, .peak_gbytes = 10};
    TW_PUSH(ctx, e.kernels, ((tw_kernel_facts){.root = {"op", 1}, .flops = 1e8, .bytes = 1e7, .ms = 1}));
    const char *picture = tw_draw_roofline(ctx, &e);
    int ridge[2], point[2];
    CU_ASSERT_FATAL(
        sscanf(strstr(picture, "class=\"roof\""), "class=\"roof\" d=\"M%*d %*dL%d %d", &ridge[0], &ridge[1]) == 2);
    CU_ASSERT_FATAL(sscanf(strstr(picture, " cx="), " cx=\"%d\" cy=\"%d", &point[0], &point[1]) == 2);
    CU_ASSERT(point[0] == ridge[0] && point[1] == ridge[1]);
}

static void bench_counts_two_operations_for_a_multiply_add(void) {
    write_padded_convolution();
    CU_ASSERT(command_prints("\"flops\": 588,",
                             "tilewright bench conv.mlir --device cpu --tile-sizes 20 --repeats 1 --json"));
}

TEST_MAIN(TEST(it_names_fused_lines_regions_and_work), TEST(a_schedules_blocks_are_traced_back_to_the_loops),
          TEST(without_inputs_dynamic_sizes_are_guessed_and_it_says_so),
          TEST(a_size_that_a_cast_fixes_is_taken_as_known), TEST(names_stay_text_on_a_page_that_needs_no_other_file),
          CONTEXT_TEST(the_roofline_puts_a_kernel_at_its_speed_and_intensity),
          TEST(bench_counts_two_operations_for_a_multiply_add))
