/* Sizes past 32 bits, grids past 16 bits, and devices with small limits. */
#include "support/running.h"

#include <stdlib.h>
#include <sys/mman.h>

static const char splat[] = "func.func @f(%m: index, %n: index) -> tensor<?x?xf32> {\n"
                            "  %one = arith.constant 1.0 : f32\n"
                            "  %all = tensor.splat %one[%m, %n] : tensor<?x?xf32>\n"
                            "  return %all : tensor<?x?xf32>\n}\n";

/* The input's pages are never written but for a few, so it takes almost no memory. */
static void a_tensor_may_have_more_than_2_to_the_31_elements(void) {
    const int64_t columns = 32768, rows = 65537;
    const size_t bytes = (size_t)(rows * columns);
    int8_t *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) {
        skip_test("2 GiB of addresses could not be reserved");
        return;
    }
    data[7] = 1;
    data[(rows - 1) * columns + 7] = 2;
    for (int specializes = 0; specializes < 2; specializes++) {
        runner r =
            parse_program("func.func @f(%a: tensor<?x?xi8>) -> tensor<17x8xi8> {\n"
                          "  %b = tensor.extract_slice %a[0, 0] [17, 8] [4096, 1] : tensor<?x?xi8> to tensor<17x8xi8>\n"
                          "  return %b : tensor<17x8xi8>\n}\n");
        tw_options_set_specialize(r.options, specializes);
        compile_program(&r);
        set_input(&r, 0, TENSOR(kDLInt, 8, data, rows, columns));
        run_program(&r);
        const int8_t *found = host_result(&r, 0)->data;
        CU_ASSERT(found[7] == 1 && found[15 * 8 + 7] == 0 && found[16 * 8 + 7] == 2);
        finish_program(&r);
    }
    munmap(data, bytes);
}

static void a_kernel_may_write_more_than_2_to_the_31_elements(void) {
    runner r = parse_program("func.func @f(%n: index) -> tensor<?xi8> {\n"
                             "  %shift = arith.constant 25 : index\n"
                             "  %b = tensor.generate %n { ^bb0(%i: index):\n"
                             "    %high = arith.shrui %i, %shift : index\n"
                             "    %byte = arith.index_cast %high : index to i8\n"
                             "    tensor.yield %byte : i8 } : tensor<?xi8>\n"
                             "  return %b : tensor<?xi8>\n}\n");
    int64_t count = ((int64_t)1 << 31) + 77;
    compile_program(&r);
    if (tw_device_describe(r.device)->memory_bytes < 4 * count) {
        skip_test("this machine has less than 8 GiB of memory");
    } else {
        set_input(&r, 0, INDEX_SCALAR(&count));
        run_program(&r);
        const int8_t *found = host_result(&r, 0)->data;
        for (int64_t i = count - 1; i >= 0; i -= i > count - 200 ? 1 : 1000003) CU_ASSERT_EQUAL(found[i], i >> 25);
    }
    finish_program(&r);
}

static void try_large_grid(const char *device) {
    enum { TILES = 66000 };
    static float data[TILES];
    for (int i = 0; i < TILES; i++) data[i] = (float)i;
    runner r = parse_program("func.func @f(%a: tensor<66000xf32>) -> tensor<66000xf32> {\n"
                             "  %b = math.absf %a : tensor<66000xf32>\n"
                             "  return %b : tensor<66000xf32>\n}\n");
    REQUIRE(tw_options_set_tile_sizes(r.options, 1, (int64_t[]){1}, &last_error));
    if (!open_device(&r, device)) return;
    compile_program(&r);
    set_input(&r, 0, FLOATS(data, TILES));
    tw_call_set_trace(r.call, TW_TRACE_LAUNCHES);
    run_program(&r);
    CU_ASSERT_EQUAL(tw_call_launch(r.call, 0)->workgroups, TILES);
    CU_ASSERT(result_is(&r, 0, TILES, data));
    finish_program(&r);
}

static void a_grid_may_have_more_than_65535_tiles_on_the_cpu(void) { try_large_grid("cpu"); }
static void a_grid_may_have_more_than_65535_tiles_on_opencl(void) { try_large_grid("opencl"); }
static void a_grid_may_have_more_than_65535_tiles_on_cuda(void) { try_large_grid("cuda"); }

static void sizes_that_overflow_or_exceed_the_memory_are_refused(void) {
    runner r = start_program(splat);
    int64_t m = (int64_t)1 << 32, n = m;
    set_input(&r, 0, INDEX_SCALAR(&m));
    set_input(&r, 1, INDEX_SCALAR(&n));
    REFUSED(tw_call_run(r.call, &last_error), TW_UNSUPPORTED, "more than 2^48 elements");
    CU_ASSERT_EQUAL(refused_line, 3);
    n = 1 << 14;
    REFUSED(tw_call_run(r.call, &last_error), TW_NO_MEMORY, "the largest buffer on cpu");
    n = -1;
    REFUSED(tw_call_run(r.call, &last_error), TW_INVALID, "-1");
    n = 0;
    run_program(&r);
    CU_ASSERT_EQUAL(host_result(&r, 0)->shape[0], m);
    m = n = 2;
    run_program(&r);
    RESULT_IS(&r, 0, 1, 1, 1, 1);
    finish_program(&r);
}

static bool open_small_opencl(runner *r) {
    setenv("TILEWRIGHT_OPENCL_PROFILE", "small", 1);
    const bool is_open = open_device(r, "opencl");
    unsetenv("TILEWRIGHT_OPENCL_PROFILE");
    return is_open;
}

static void a_small_opencl_device_runs_a_matmul(void) {
    static float data[70 * 70];
    uint64_t seed = 1;
    for (int i = 0; i < TW_COUNT(data); i++) data[i] = (float)random_between(&seed, -9, 9);
    runner r = parse_program("func.func @f(%a: tensor<70x70xf32>) -> tensor<70x70xf32> {\n"
                             "  %b = linalg.matmul ins(%a, %a : tensor<70x70xf32>, tensor<70x70xf32>)\n"
                             "                     outs(%a : tensor<70x70xf32>) -> tensor<70x70xf32>\n"
                             "  return %b : tensor<70x70xf32>\n}\n");
    if (!open_small_opencl(&r)) return;
    compile_program(&r);
    set_input(&r, 0, FLOATS(data, 70, 70));
    CU_ASSERT(succeeded(tw_call_check(r.call, NULL, &last_error)));
    finish_program(&r);
}

static void a_small_opencl_device_refuses_f64_and_large_buffers(void) {
    runner r = parse_program("func.func @f(%a: tensor<4xf64>) -> tensor<4xf64> {\n"
                             "  %b = math.exp %a : tensor<4xf64>\n"
                             "  return %b : tensor<4xf64>\n}\n");
    if (!open_small_opencl(&r)) return;
    REFUSED(tw_compile(r.module, r.device, r.options, &r.program, &last_error), TW_UNSUPPORTED, "f64");
    CU_ASSERT_EQUAL(refused_line, 2);
    finish_program(&r);

    r = parse_program(splat);
    CU_ASSERT_FATAL(open_small_opencl(&r));
    compile_program(&r);
    int64_t m = r.device->driver->max_buffer_bytes / 4 + 1, n = 1;
    set_input(&r, 0, INDEX_SCALAR(&m));
    set_input(&r, 1, INDEX_SCALAR(&n));
    REFUSED(tw_call_run(r.call, &last_error), TW_NO_MEMORY, "the largest buffer on opencl:0");
    finish_program(&r);
}

TEST_MAIN(TEST(a_tensor_may_have_more_than_2_to_the_31_elements),
          TEST(a_kernel_may_write_more_than_2_to_the_31_elements),
          TEST(a_grid_may_have_more_than_65535_tiles_on_the_cpu), TEST(a_grid_may_have_more_than_65535_tiles_on_opencl),
          TEST(a_grid_may_have_more_than_65535_tiles_on_cuda),
          TEST(sizes_that_overflow_or_exceed_the_memory_are_refused), TEST(a_small_opencl_device_runs_a_matmul),
          TEST(a_small_opencl_device_refuses_f64_and_large_buffers))
