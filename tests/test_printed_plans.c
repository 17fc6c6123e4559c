/* What `tile` and `emit --stage` print of a schedule's tile plan. */
#include "support/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CUDA "--target cuda --arch sm_90a"
#define OPENCL "--target opencl --arch gpu"
#define CPU "--target cpu --arch x86-64-v3"

static const char *matmul(tw_context *ctx, const char *type, int rows, int columns, int depth) {
    return tw_format(
        ctx,
        "func.func @f(%%a: tensor<%2$dx%4$dx%1$s>, %%b: tensor<%4$dx%3$dx%1$s>, %%c: tensor<%2$dx%3$dxf32>)\n"
        "    -> tensor<%2$dx%3$dxf32> {\n"
        "  %%m = linalg.matmul ins(%%a, %%b : tensor<%2$dx%4$dx%1$s>, tensor<%4$dx%3$dx%1$s>)\n"
        "      outs(%%c : tensor<%2$dx%3$dxf32>) -> tensor<%2$dx%3$dxf32>\n"
        "  return %%m : tensor<%2$dx%3$dxf32>\n}",
        type, rows, columns, depth);
}

/* A GPU takes its elements as one axis, whose blocks end in the middle of a row. */
static const char flat_map[] = "func.func @f(%a: tensor<?x?xf32>) -> tensor<?x?xf32> {\n"
                               "  %e = math.exp %a : tensor<?x?xf32>\n"
                               "  return %e : tensor<?x?xf32>\n}";

static const char convolution[] =
    "func.func @f(%a: tensor<2x11x13x8xf32>, %w: tensor<3x3x8x24xf32>, %c: tensor<2x9x11x24xf32>)\n"
    "    -> tensor<2x9x11x24xf32> {\n"
    "  %r = linalg.conv_2d_nhwc_hwcf ins(%a, %w : tensor<2x11x13x8xf32>, tensor<3x3x8x24xf32>)\n"
    "      outs(%c : tensor<2x9x11x24xf32>) -> tensor<2x9x11x24xf32>\n"
    "  return %r : tensor<2x9x11x24xf32>\n}";

/* The loops go on beyond the second result. */
static const char padded_pack[] =
    "func.func @f(%a: tensor<61x45xf32>, %v: f32) -> (tensor<8x12x8x4xf32>, tensor<61x45xf32>) {\n"
    "  %s = math.exp %a : tensor<61x45xf32>\n"
    "  %d = tensor.empty() : tensor<8x12x8x4xf32>\n"
    "  %k = linalg.pack %s padding_value(%v : f32) inner_dims_pos = [0, 1] inner_tiles = [8, 4] into %d\n"
    "      : tensor<61x45xf32> -> tensor<8x12x8x4xf32>\n"
    "  return %k, %s : tensor<8x12x8x4xf32>, tensor<61x45xf32>\n}";

/* The second result starts in the middle of the loops. */
static const char shifted_pad[] =
    "func.func @f(%a: tensor<37x45xf32>, %v: f32) -> (tensor<42x50xf32>, tensor<37x45xf32>) {\n"
    "  %s = math.exp %a : tensor<37x45xf32>\n"
    "  %p = tensor.pad %s low[3, 4] high[2, 1] {\n"
    "  ^bb0(%i: index, %j: index):\n"
    "    tensor.yield %v : f32\n"
    "  } : tensor<37x45xf32> to tensor<42x50xf32>\n"
    "  return %p, %s : tensor<42x50xf32>, tensor<37x45xf32>\n}";

static const char *row_sums(tw_context *ctx, int rows, int columns) {
    return tw_format(
        ctx,
        "func.func @f(%%a: tensor<%1$dx%2$dxf32>, %%z: tensor<%1$dxf32>) -> tensor<%1$dxf32> {\n"
        "  %%r = linalg.reduce {arith.addf} ins(%%a : tensor<%1$dx%2$dxf32>) outs(%%z : tensor<%1$dxf32>)\n"
        "      dimensions = [1]\n"
        "  return %%r : tensor<%1$dxf32>\n}",
        rows, columns);
}

static const char *output_of(tw_context *ctx, const char *command, const char *source, const char *options) {
    write_scratch_text("p.mlir", source);
    const command_result result = run_shell("tilewright %s p.mlir %s", command, options);
    if (result.status) printf("%s", result.err);
    CU_ASSERT_EQUAL_FATAL(result.status, 0);
    return tw_format(ctx, "%s", result.out);
}

static long number_after(const char *text, const char *words) {
    const char *found = strstr(text, words);
    return found ? strtol(found + strlen(words), NULL, 10) : -1;
}

/* The trips of the scf.forall that is nested `depth` deep in the function. */
static long trips_at(tw_context *ctx, const char *text, int depth) {
    while (depth-- && text) text = strstr(text + 1, "= scf.forall (");
    long trips = 1;
    CU_ASSERT_PTR_NOT_NULL_FATAL(text);
    for (char *end = tw_format(ctx, "%s", strstr(text, " in (") + strlen(" in ")); *end != ')';)
        trips *= strtol(end + 1, &end, 10);
    return trips;
}

static void every_printed_plan_gives_the_programs_results(tw_context *ctx) {
    const struct {
        const char *source, *inputs;
        int results;
    } programs[] = {{matmul(ctx, "f32", 70, 45, 50), "", 1},
                    {matmul(ctx, "f16", 150, 72, 80), "", 1},
                    {flat_map, "--input 67x93xf32", 1},
                    {flat_map, "--input 5x0xf32", 1},
                    {convolution, "", 1},
                    {padded_pack, "", 2},
                    {shifted_pad, "", 2},
                    {row_sums(ctx, 37, 700), "", 1}};
    static const char *const targets[] = {CPU, OPENCL, CUDA}, *const ways[] = {"", "--distribute",
                                                                               "--distribute --tile-sizes 40,7"};
    for (int i = 0; i < TW_COUNT(programs); i++) {
        const bool has_two = programs[i].results == 2;
        output_of(ctx, "run", programs[i].source,
                  tw_format(ctx, "--device ref %s -o 0.npy %s", programs[i].inputs, has_two ? "-o 1.npy" : ""));
        for (int k = 0; k < TW_COUNT(targets) * TW_COUNT(ways); k++)
            CU_ASSERT(command_prints("expect   passed",
                                     tw_format(ctx,
                                               "tilewright tile p.mlir %s %s | tilewright run - --device ref %s "
                                               "--expect 0.npy %s",
                                               targets[k / TW_COUNT(ways)], ways[k % TW_COUNT(ways)],
                                               programs[i].inputs, has_two ? "--expect 1.npy" : "")));
    }
}

static void dispatches_that_share_a_kernel_keep_their_own_numbers(tw_context *ctx) {
    enum { STEPS = 40 };
    const char *source = "func.func @f(%t0: tensor<9000xf32>) -> tensor<9000xf32> {\n";
    for (int i = 1; i <= STEPS; i++)
        source = tw_format(
            ctx,
            "%1$s%%s%2$d = tensor.extract_slice %%t%3$d[%2$d] [%4$d] [1] : tensor<9000xf32> to tensor<%4$dxf32>\n"
            "%%n%2$d = math.cos %%s%2$d : tensor<%4$dxf32>\n"
            "%%t%2$d = tensor.insert_slice %%n%2$d into %%t%3$d[%5$d] [%4$d] [1] : tensor<%4$dxf32> into "
            "tensor<9000xf32>\n",
            source, i, i - 1, 300 + i, 100 * i);
    source = tw_format(ctx, "%sreturn %%t%d : tensor<9000xf32>\n}", source, STEPS);
    CU_ASSERT_PTR_NOT_NULL(strstr(output_of(ctx, "emit", source, CUDA), "long symbol0"));
    CU_ASSERT_PTR_NOT_NULL(strstr(output_of(ctx, "emit --stage tiles", source, CUDA), "d0:340"));
    CU_ASSERT(command_prints("expect   passed",
                             "tilewright run p.mlir --device ref -o y.npy && tilewright tile p.mlir " CUDA
                             " | tilewright run - --device ref --expect y.npy"));
}

static void the_loops_are_the_launchs_workgroups_and_threads(tw_context *ctx) {
    const struct {
        const char *source, *target, *mapping;
        int threads_in_a_trip;
    } cases[] = {{matmul(ctx, "f32", 1024, 512, 256), CUDA, "#gpu.thread<linear_dim_1>, #gpu.thread<linear_dim_0>", 1},
                 {matmul(ctx, "f32", 1024, 512, 256), OPENCL, "#gpu.thread<linear_dim_0>", 1},
                 {matmul(ctx, "f16", 1024, 512, 256), "--target cuda --arch sm_80", "#gpu.warp<linear_dim_0>", 32}};
    for (int i = 0; i < TW_COUNT(cases); i++) {
        const char *text = output_of(ctx, "tile --distribute", cases[i].source, cases[i].target),
                   *launch = output_of(ctx, "emit --stage tiles", cases[i].source, cases[i].target);
        CU_ASSERT_EQUAL(trips_at(ctx, text, 1), number_after(launch, "launch "));
        CU_ASSERT_EQUAL(trips_at(ctx, text, 2) * cases[i].threads_in_a_trip, number_after(launch, "workgroups of "));
        CU_ASSERT(strstr(text, "[#gpu.block<y>, #gpu.block<x>]") && strstr(text, cases[i].mapping));
    }
}

static void a_given_schedule_sets_the_sizes_at_each_tier(tw_context *ctx) {
    const char *source = matmul(ctx, "f32", 256, 192, 80),
               *options = CUDA " --schedule 'contract block=64x32 thread=4x2 step=16'";
    const char *blocks = output_of(ctx, "tile", source, options),
               *threads = output_of(ctx, "tile --distribute", source, options),
               *table = output_of(ctx, "emit --stage tiles", source, options);
    CU_ASSERT(strstr(blocks, "in (4, 6)") && strstr(blocks, "tensor<64x16xf32>, tensor<16x32xf32>)"));
    CU_ASSERT_PTR_NULL(strstr(blocks, "#gpu"));
    CU_ASSERT(strstr(threads, "in (16, 16)") && strstr(threads, "tensor<4x16xf32>, tensor<16x2xf32>)"));
    CU_ASSERT_PTR_NOT_NULL(strstr(table, "  row                        256        64         -         4  d0:256\n"
                                         "  column                     192        32         -         2  d1:192\n"
                                         "  depth (reduced)             80        16         -         -  d2:80\n"));
    CU_ASSERT_PTR_NOT_NULL(strstr(table, "reads     [64:128, 0:80] of argument 0"));
}

static void blocks_that_are_no_boxes_still_run_side_by_side(tw_context *ctx) {
    const char *const sources[] = {flat_map, convolution, padded_pack};
    for (int i = 0; i < TW_COUNT(sources); i++) {
        const char *text = output_of(ctx, "tile --distribute", sources[i], CUDA);
        CU_ASSERT(strstr(text, "#gpu.block<x>") && strstr(text, "#gpu.thread<") && !strstr(text, "may overlap"));
    }
    CU_ASSERT_PTR_NOT_NULL(strstr(output_of(ctx, "tile", flat_map, CUDA), "tensor<?xf32> into tensor<?xf32>"));
}

static void one_thread_takes_a_cpus_tiles_in_turn(tw_context *ctx) {
    const char *text = output_of(ctx, "tile --distribute", matmul(ctx, "f32", 1024, 2048, 256), CPU);
    CU_ASSERT(strstr(text, "#gpu.block<x>") && strstr(text, "scf.for ") && !strstr(text, "#gpu.thread"));
}

static void a_comment_gives_what_the_loops_cannot_say(tw_context *ctx) {
    const char *text = output_of(ctx, "tile --distribute", row_sums(ctx, 2, 65536),
                                 CUDA " --schedule 'reduce block=1x512 thread=1x4 split=8'");
    CU_ASSERT(strstr(text, "Not shown: 128 threads along") && strstr(text, "Not shown: the reduction's 8 parts"));
    text = output_of(ctx, "tile", convolution, CUDA " --schedule 'contract block=32x32 thread=4x4 step=16'");
    CU_ASSERT_PTR_NOT_NULL(strstr(text, "Not shown: steps of 16 along the depth axis"));
    text = output_of(ctx, "tile", convolution, CUDA " --schedule 'contract block=32x32 thread=4x4 step=8'");
    CU_ASSERT(!strstr(text, "Not shown") && strstr(text, "tensor<1x1x8x24xf32>"));
}

static void each_stage_is_printed(tw_context *ctx) {
    const char *source = matmul(ctx, "f32", 256, 192, 80);
    CU_ASSERT_PTR_NOT_NULL(strstr(output_of(ctx, "emit --stage graph", source, ""), "linalg.generic"));
    CU_ASSERT_PTR_NOT_NULL(
        strstr(output_of(ctx, "emit --stage dispatches", padded_pack, ""), "math.exp (line 2), linalg.pack (line 4)"));
    CU_ASSERT_PTR_NOT_NULL(strstr(output_of(ctx, "emit --stage tiles", convolution, CUDA), "d0:2 x d1:9 x d2:11\n"));
    CU_ASSERT_PTR_NOT_NULL(strstr(output_of(ctx, "emit --stage kernel", source, CUDA), "dot("));
    CU_ASSERT_STRING_EQUAL(output_of(ctx, "emit --stage source", source, CUDA), output_of(ctx, "emit", source, CUDA));
    CU_ASSERT(command_fails(2, "--stage takes graph,", "tilewright emit p.mlir --stage ptx"));
    CU_ASSERT(command_fails(2, "needs --target", "tilewright emit p.mlir --stage tiles"));
}

static void a_device_stands_in_for_a_target(tw_context *ctx) {
    CU_ASSERT_PTR_NOT_NULL(strstr(output_of(ctx, "tile", flat_map, "--device cpu"), "// Schedule: map"));
    CU_ASSERT(command_fails(2, "has no kernels", "tilewright tile p.mlir --device ref"));
    CU_ASSERT(command_fails(2, "not both", "tilewright tile p.mlir --device cpu --target cuda"));
    CU_ASSERT(command_fails(2, "--arch needs --target", "tilewright tile p.mlir --arch sm_80"));
}

TEST_MAIN(CONTEXT_TEST(every_printed_plan_gives_the_programs_results),
          CONTEXT_TEST(dispatches_that_share_a_kernel_keep_their_own_numbers),
          CONTEXT_TEST(the_loops_are_the_launchs_workgroups_and_threads),
          CONTEXT_TEST(a_given_schedule_sets_the_sizes_at_each_tier),
          CONTEXT_TEST(blocks_that_are_no_boxes_still_run_side_by_side),
          CONTEXT_TEST(one_thread_takes_a_cpus_tiles_in_turn), CONTEXT_TEST(a_comment_gives_what_the_loops_cannot_say),
          CONTEXT_TEST(each_stage_is_printed), CONTEXT_TEST(a_device_stands_in_for_a_target))
