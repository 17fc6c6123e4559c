/* Faults that the differential tester and the fuzzers found, each as the smallest program that showed it. */
#include "support/running.h"

#include <stdlib.h>

/* A reduction too short for its split has one part, whose number is a variable that no loop defines. */
static void a_split_that_leaves_one_part_still_runs(void) {
    runner r = parse_program("func.func @f(%a: tensor<5xf32>, %z: tensor<f32>) -> tensor<f32> {\n"
                             "  %r = linalg.reduce { arith.addf } ins(%a : tensor<5xf32>) outs(%z : tensor<f32>)\n"
                             "      dimensions = [0]\n"
                             "  return %r : tensor<f32>\n}");
    REQUIRE(tw_options_set_schedule(r.options, "reduce block=1x0 thread=1x4 reuse=1 split=2 vector=4", &last_error));
    compile_program(&r);
    set_input(&r, 0, FLOATS(((float[]){1, 2, 3, 4, 5}), 5));
    set_input(&r, 1, &(DLTensor){&(float){100}, {kDLCPU}, 0, {kDLFloat, 32, 1}});
    run_program(&r);
    RESULT_IS(&r, 0, 115);
    finish_program(&r);
}

/* Without shuffles, threads combine each of their totals through local memory. */
static void the_default_for_a_skinny_matmul_fits_a_modest_gpu(tw_context *ctx) {
    for (int rows = 1; rows <= 8; rows++) {
        runner r = parse_program(tw_format(ctx,
                                           "!a = tensor<%dx320xf16> !b = tensor<320x128xf16> !c = tensor<%dx128xf32>\n"
                                           "func.func @f(%%a: !a, %%b: !b, %%c: !c) -> !c {\n"
                                           "  %%d = linalg.matmul ins(%%a, %%b : !a, !b) outs(%%c : !c) -> !c\n"
                                           "  return %%d : !c\n}",
                                           rows, rows));
        char *source;
        CU_ASSERT(succeeded(tw_emit_source(r.module, "opencl", NULL, NULL, &source, &last_error)));
        free(source);
        finish_program(&r);
    }
}

/* The first result's short fold is written out and the second stays a loop, outside which its loads mean nothing. */
static void nothing_is_prefetched_for_a_fold_in_a_later_result(void) {
    runner r = parse_program(
        "!a = tensor<4x99999999xf32> !r = tensor<99999999xf32>\n"
        "#in = affine_map<(k, i) -> (k, i)>\n"
        "#out = affine_map<(k, i) -> (i)>\n"
        "func.func @f(%a: !a, %z: !r) -> (!r, !r) {\n"
        "  %r:2 = linalg.generic {indexing_maps = [#in, #out, #out], iterator_types = [\"reduction\", \"parallel\"]}\n"
        "      ins(%a : !a) outs(%z, %z : !r, !r) {\n"
        "  ^bb0(%x: f32, %sum: f32, %alternating: f32):\n"
        "    %0 = arith.addf %x, %sum : f32\n"
        "    %1 = arith.subf %x, %alternating : f32\n"
        "    linalg.yield %0, %1 : f32, f32\n"
        "  } -> (!r, !r)\n"
        "  return %r#0, %r#1 : !r, !r\n}");
    char *source;
    CU_ASSERT(succeeded(tw_emit_source(r.module, "cpu", NULL, NULL, &source, &last_error)));
    free(source);
    finish_program(&r);
}

/* The last, partial vector of the result is loaded from a local array by a helper function. */
static void part_of_a_vector_is_read_from_the_workgroups_own_local_memory(void) {
    float elements[] = {1, 2, 3, 4}, query[] = {0, 0};
    runner r = parse_program("!row = tensor<1x2xf32> !square = tensor<2x2xf32>\n"
                             "func.func @f(%q: !row, %k: !square, %v: !square) -> !row {\n"
                             "  %zero = arith.constant dense<0.0> : !row\n"
                             "  %s = linalg.matmul ins(%q, %k : !row, !square) outs(%zero : !row) -> !row\n"
                             "  %w = linalg.softmax dimension(1) ins(%s : !row) outs(%zero : !row) -> !row\n"
                             "  %o = linalg.matmul ins(%w, %v : !row, !square) outs(%zero : !row) -> !row\n"
                             "  return %o : !row\n"
                             "}\n");
    if (!open_device(&r, "opencl")) return;
    compile_program(&r);
    set_input(&r, 0, FLOATS(query, 1, 2));
    for (int i = 1; i <= 2; i++) set_input(&r, i, FLOATS(elements, 2, 2));
    run_program(&r);
    RESULT_IS(&r, 0, 2, 3);
    finish_program(&r);
}

TEST_MAIN(TEST(part_of_a_vector_is_read_from_the_workgroups_own_local_memory),
          TEST(nothing_is_prefetched_for_a_fold_in_a_later_result),
          CONTEXT_TEST(the_default_for_a_skinny_matmul_fits_a_modest_gpu),
          TEST(a_split_that_leaves_one_part_still_runs))
