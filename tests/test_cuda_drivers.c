/* Drivers that are there and cannot be used, each as a libcuda that the test compiles, and the errors of those that
 * can. */
#include "support/command.h"

#include <string.h>

#ifdef TW_HAVE_CUDA
#include "cuda/driver.h"

/* A driver for CUDA `version` with one Ampere GPU, unless it fails to start with `failure`. */
static void make_driver(tw_context *ctx, int version, int failure) {
    static const char *const names[] = {TW_CUDA_SYMBOLS(TW_SYMBOL_NAME)};
    tw_text text = {0};
    tw_text_printf(ctx, &text,
                   "int cuInit(void) { return %d; }\n"
                   "int cuDriverGetVersion(int *out) { *out = %d; return 0; }\n"
                   "int cuDeviceGetCount(int *out) { *out = 1; return 0; }\n"
                   "int cuDeviceGetAttribute(int *out, int name) { *out = name == %d ? 8 : 0; return 0; }\n"
                   "int cuGetErrorName(void) { return 1; }\n"
                   "int cuGetErrorString(void) { return 1; }\n",
                   failure, version, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    for (int i = 0; i < TW_COUNT(names) && version >= 12000; i++)
        if (!strstr(text.chars, tw_format(ctx, " %s(", names[i])))
            tw_text_printf(ctx, &text, "int %s(void) { return 0; }\n", names[i]);
    write_scratch_text("driver.c", text.chars);
    write_scratch_text("p.mlir", "func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }");
    CU_ASSERT_EQUAL_FATAL(run_shell("cc -shared -fPIC driver.c -o libcuda.so.1").status, 0);
}

/* The loader takes the first file of a name, so an empty one hides any NVRTC 12 that it knows of. */
#define WITH_DRIVER ": >libnvrtc.so.12; LD_LIBRARY_PATH=$PWD CUDA_HOME= TILEWRIGHT_NVRTC_DIR= "

static void expect_warning(const char *remedy) {
    const command_result result = run_shell(WITH_DRIVER "tilewright run p.mlir");
    CU_ASSERT_EQUAL(result.status, 0);
    const char *warning = strstr(result.err, "this machine's GPU cannot be used through cuda");
    CU_ASSERT(warning && strstr(warning, remedy) && !strstr(warning + 1, "this machine's GPU"));
    CU_ASSERT(command_fails(3, remedy, WITH_DRIVER "tilewright run p.mlir --device cuda"));
    CU_ASSERT_STRING_EQUAL(run_shell(WITH_DRIVER "tilewright run p.mlir --device cpu").err, "");
}

static void an_old_driver_is_named(tw_context *ctx) {
    make_driver(ctx, 11080, CUDA_SUCCESS);
    expect_warning("install version 525 or later");
}

static void a_half_installed_driver_is_named(tw_context *ctx) {
    make_driver(ctx, 13000, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
    expect_warning("restart the machine");
}

static void a_driver_older_than_every_nvrtc_is_named(tw_context *ctx) {
    if (run_shell("test -e /usr/local/cuda/lib64/libnvrtc.so.12").status == 0) {
        skip_test("the toolkit has NVRTC 12, which cannot be hidden");
        return;
    }
    make_driver(ctx, 12040, CUDA_SUCCESS);
    expect_warning("this driver cannot run what a newer NVRTC compiles; install tilewright[cuda]");
}

static void a_driver_without_a_gpu_is_no_trouble(tw_context *ctx) {
    make_driver(ctx, 13000, CUDA_ERROR_NO_DEVICE);
    const command_result result = run_shell(WITH_DRIVER "tilewright run p.mlir");
    CU_ASSERT(result.status == 0 && !strstr(result.err, "warning"));
}

static CUresult know_nothing(CUresult result, const char **text) {
    (void)result, (void)text;
    return CUDA_ERROR_INVALID_VALUE;
}

static void errors_that_end_a_context_lose_the_device(void) {
    static const tw_cuda_driver driver = {.api = {.error_name = know_nothing, .error_string = know_nothing}};
    static const int fatal[] = {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911},
                     others[] = {1, 222, 701, 900};
    for (int i = 0; i < TW_COUNT(fatal); i++)
        CU_ASSERT_EQUAL(tw_cuda_check(&driver, (CUresult)fatal[i], "run", NULL), TW_DEVICE_LOST);
    for (int i = 0; i < TW_COUNT(others); i++)
        CU_ASSERT_EQUAL(tw_cuda_check(&driver, (CUresult)others[i], "run", NULL), TW_DEVICE_FAILED);
}

TEST_MAIN(CONTEXT_TEST(an_old_driver_is_named), CONTEXT_TEST(a_half_installed_driver_is_named),
          CONTEXT_TEST(a_driver_older_than_every_nvrtc_is_named), CONTEXT_TEST(a_driver_without_a_gpu_is_no_trouble),
          TEST(errors_that_end_a_context_lose_the_device))

#else
static void drivers(void) { skip_test("this build has no CUDA backend"); }
TEST_MAIN(TEST(drivers))
#endif
