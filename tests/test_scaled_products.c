/* Sums of (a * b) * c run as contractions, and are right wherever the program as written stays in range. */
#include "support/running.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { M = 20, K = 40, N = 23 };

static const char program[] =
    "func.func @f(%a: tensor<20x40xf32>, %b: tensor<40x23xf32>, %c: tensor<40xf32>) -> tensor<20x23xf32> {\n"
    "  %z = arith.constant dense<0.0> : tensor<20x23xf32>\n"
    "  %r = linalg.generic {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,\n"
    "      affine_map<(m, n, k) -> (k)>, affine_map<(m, n, k) -> (m, n)>],\n"
    "      iterator_types = [\"parallel\", \"parallel\", \"reduction\"]}\n"
    "      ins(%a, %b, %c : tensor<20x40xf32>, tensor<40x23xf32>, tensor<40xf32>) outs(%z : tensor<20x23xf32>) {\n"
    "  ^bb0(%x: f32, %y: f32, %s: f32, %sum: f32):\n"
    "    %p = arith.mulf %x, %y : f32\n"
    "    %t = arith.mulf %p, %s : f32\n"
    "    %n = arith.addf %sum, %t : f32\n"
    "    linalg.yield %n : f32\n"
    "  } -> tensor<20x23xf32>\n"
    "  return %r : tensor<20x23xf32>\n}\n";

/* Odd columns of b are 1 or 0, so that quick and careful sums share each vector. */
static void try_scales(const char *device) {
    static const float cases[][3] = {{2, 3, 0.5F},
                                     {1e-20F, 1e20F, 1e20F},
                                     {1e20F, 1e-20F, 1e20F},
                                     {1e25F, 1e-25F, 1e-25F},
                                     {1e19F, 1e19F, 1e-20F},
                                     {1e22F, 1e-22F, 1e-21F},
                                     {2, 3, 0}};
    static float a[M * K], b[K * N], c[K];
    runner r = parse_program(program);
    if (!open_device(&r, device)) return;
    compile_program(&r);
    tw_call_set_trace(r.call, TW_TRACE_LAUNCHES);
    set_input(&r, 0, FLOATS(a, M, K));
    set_input(&r, 1, FLOATS(b, K, N));
    set_input(&r, 2, FLOATS(c, K));
    for (int i = 0; i < TW_COUNT(cases); i++) {
        for (int j = 0; j < M * K; j++) a[j] = cases[i][0];
        for (int j = 0; j < K * N; j++) b[j] = j % N % 2 ? (float)(cases[i][2] <= 1) : cases[i][1];
        for (int j = 0; j < K; j++) c[j] = cases[i][2];
        run_program(&r);
        const float *found = host_result(&r, 0)->data;
        int wrong = 0;
        for (int j = 0; j < M * N; j++) {
            const double exact = (double)K * a[0] * b[j % N] * c[0];
            wrong += !(fabs(found[j] - exact) <= 1e-5 * exact);
        }
        CU_ASSERT_EQUAL(wrong, 0);
    }
    CU_ASSERT(!strncmp(tw_call_launch(r.call, 0)->schedule, "contract", strlen("contract")));
    finish_program(&r);
}

static void scales_stay_in_range_on_the_cpu(void) { try_scales("cpu"); }
static void scales_stay_in_range_on_opencl(void) { try_scales("opencl"); }
static void scales_stay_in_range_on_cuda(void) { try_scales("cuda"); }

TEST_MAIN(TEST(scales_stay_in_range_on_the_cpu), TEST(scales_stay_in_range_on_opencl),
          TEST(scales_stay_in_range_on_cuda))
