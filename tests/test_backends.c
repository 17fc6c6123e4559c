/* One suite for every backend, with handwritten kernels, and then what is particular to OpenCL and CUDA. */
#include "backends.h"
#include "kernel/passes/select.h"
#include "support/harness.h"

#include "store/store.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GROUPS = 300, THREADS = 32 };

/* `mark` adds the symbol and its own position to each element. */
#define STREAM_OF(driver) (&(tw_stream){driver, (driver)->stream})

static const char *source_for(const tw_backend *backend) {
    if (backend == &tw_cuda_backend)
        return "extern \"C\" __global__ void mark(int *x, long long n) { extern __shared__ int local[];\n"
               "  int i = blockIdx.x * blockDim.x + threadIdx.x; local[15000 + threadIdx.x] = i; __syncthreads();\n"
               "  x[i] += n + local[15000] + threadIdx.x; }";
    if (backend == &tw_opencl_backend)
        return "__kernel void mark(__global int *x, long n) { x[get_global_id(0)] += n + get_global_id(0); }";
    return "void mark(int **x, long *n, long group, void *local) {\n"
           "  for (int i = group * 32; i < group * 32 + 32; i++) x[0][i] += *n + i; }";
}

/* Skips the test unless the device is there. */
static tw_driver *open_driver(const tw_backend *backend, int threads) {
    static char reason[256];
    tw_driver *driver = NULL;
    tw_error *error = NULL;
    tw_status status = backend->open(0, &(tw_driver_options){threads}, &driver, &error);
    if (status == TW_UNAVAILABLE)
        skip_test(strncpy(reason, tw_error_message(error), sizeof reason - 1));
    else
        CU_ASSERT_EQUAL(status, TW_OK);
    tw_error_free(error);
    return driver;
}

static void assert_error(tw_status status, tw_error **error, tw_status expected, const char *words) {
    CU_ASSERT_EQUAL_FATAL(status, expected);
    if (!strstr(tw_error_message(*error), words)) fprintf(stderr, "%s\n", tw_error_message(*error));
    CU_ASSERT_PTR_NOT_NULL(strstr(tw_error_message(*error), words));
    tw_error_free(*error);
}

/* Marks a slice of a slice, and checks a copy of the whole buffer. */
static void check_marking(tw_driver *driver, tw_entry *entry) {
    const tw_backend *b = driver->backend;
    enum { MARGIN = TW_SLICE_ALIGNMENT / sizeof(int), COUNT = GROUPS * THREADS, TOTAL = COUNT + 3 * MARGIN };
    static int values[TOTAL];
    for (int i = 0; i < TOTAL; i++) values[i] = 7;
    tw_memory whole, outer, inner, copy;
    CU_ASSERT_FATAL(!b->allocate(STREAM_OF(driver), sizeof values, &whole, NULL));
    CU_ASSERT_FATAL(!b->allocate(STREAM_OF(driver), sizeof values, &copy, NULL));
    CU_ASSERT_FATAL(!b->write(STREAM_OF(driver), whole, values, sizeof values, NULL));
    memset(values, 0, sizeof values);
    CU_ASSERT_FATAL(!b->slice(driver, whole, TW_SLICE_ALIGNMENT, sizeof values - TW_SLICE_ALIGNMENT, &outer, NULL));
    CU_ASSERT_FATAL(!b->slice(driver, outer, TW_SLICE_ALIGNMENT, COUNT * sizeof(int), &inner, NULL));
    tw_launch launch = {entry, GROUPS, THREADS, 61440, 1, 1, &inner, &(int64_t){100}};
    CU_ASSERT(!b->launch(STREAM_OF(driver), &launch, NULL) && !b->launch(STREAM_OF(driver), &launch, NULL));
    CU_ASSERT(!b->copy(STREAM_OF(driver), copy, whole, sizeof values, NULL));
    CU_ASSERT(!b->read(STREAM_OF(driver), values + 1, copy, sizeof(int), sizeof values - sizeof(int), NULL));
    int wrong = 0;
    for (int i = 1; i < TOTAL; i++) {
        int position = i - 2 * MARGIN;
        wrong += values[i] != (position >= 0 && position < COUNT ? 7 + 2 * (100 + position) : 7);
    }
    CU_ASSERT_EQUAL(wrong, 0);
    b->unslice(driver, inner);
    b->unslice(driver, outer);
    b->release(STREAM_OF(driver), whole);
    b->release(STREAM_OF(driver), copy);
}

static void check_backend(const tw_backend *b, int threads) {
    tw_driver *driver = open_driver(b, threads);
    if (!driver) return;
    tw_code *code;
    tw_entry *entry;
    int max_threads;
    tw_memory memory;
    tw_error *error;
    CU_ASSERT_FATAL(!tw_store_load_code(NULL, driver, source_for(b), &code, NULL, NULL));
    CU_ASSERT_FATAL(!b->find(driver, code, "mark", 61440, &entry, &max_threads, NULL));
    CU_ASSERT(max_threads >= (b == &tw_cpu_backend ? 1 : THREADS));
    check_marking(driver, entry);
    assert_error(b->find(driver, code, "absent", 0, &entry, &max_threads, &error), &error, TW_DEVICE_FAILED,
                 "no kernel absent");
    b->unload(driver, code);
    assert_error(tw_store_load_code(NULL, driver, "unheard_of x;", &code, NULL, &error), &error, TW_DEVICE_FAILED,
                 "unheard_of");
    CU_ASSERT_EQUAL(b->load(driver, &(tw_binary){"junk", 4}, &code, NULL), TW_DEVICE_FAILED);
    assert_error(b->allocate(STREAM_OF(driver), (size_t)1 << 50, &memory, &error), &error, TW_NO_MEMORY,
                 "1125899906842624 bytes");
    b->close(driver);
    assert_error(b->open(99, &(tw_driver_options){0}, &driver, &error), &error, TW_UNAVAILABLE, "device 99");
}

static void the_cpu_keeps_the_device_contract(void) { check_backend(&tw_cpu_backend, 3); }
static void opencl_keeps_the_device_contract(void) { check_backend(&tw_opencl_backend, 0); }
static void opencl_keeps_it_on_one_thread(void) { check_backend(&tw_opencl_backend, 1); }
static void cuda_keeps_the_device_contract(void) { check_backend(&tw_cuda_backend, 0); }

static void an_unknown_architecture_is_named(void) {
    for (const tw_backend *const *b = tw_backends; *b; b++) {
        tw_architecture architecture;
        tw_error *error;
        CU_ASSERT(!(*b)->describe(NULL, &architecture, NULL));
        CU_ASSERT_EQUAL(tw_target_is_cpu(&architecture.target), *b == &tw_cpu_backend);
        assert_error((*b)->describe("pdp-11", &architecture, &error), &error, TW_INVALID, "'pdp-11'");
    }
}

/* It comes first, since a driver starts only once. */
static void opencl_leaves_the_signal_handlers_alone(void) {
    struct sigaction before[SIGSYS], after;
    for (int number = 1; number < SIGSYS; number++) sigaction(number, NULL, &before[number]);
    tw_driver *driver = open_driver(&tw_opencl_backend, 0);
    if (!driver) return;
    tw_code *code;
    CU_ASSERT_FATAL(!tw_store_load_code(NULL, driver, source_for(driver->backend), &code, NULL, NULL));
    for (int number = 1; number < SIGSYS; number++) {
        sigaction(number, NULL, &after);
        CU_ASSERT(after.sa_handler == before[number].sa_handler);
    }
    driver->backend->unload(driver, code);
    driver->backend->close(driver);
}

static void an_opencl_cpu_has_one_thread_in_a_workgroup_and_obeys_a_thread_limit(void) {
    unsetenv("TILEWRIGHT_OPENCL_PROFILE");
    tw_driver *driver = open_driver(&tw_opencl_backend, 1);
    if (!driver) return;
    CU_ASSERT_EQUAL(tw_target_is_cpu(&driver->architecture.target), !driver->is_gpu);
    if (!driver->is_gpu) CU_ASSERT_EQUAL(driver->architecture.target.units, 1);
    driver->backend->close(driver);
}

static void an_opencl_profile_imposes_its_limits(void) {
    setenv("TILEWRIGHT_OPENCL_PROFILE", "small", 1);
    tw_driver *driver = open_driver(&tw_opencl_backend, 0);
    unsetenv("TILEWRIGHT_OPENCL_PROFILE");
    if (!driver) return;
    const tw_target *target = &driver->architecture.target;
    CU_ASSERT(target->max_threads == 64 && target->local_bytes == 16384 && target->abilities == 0);
    tw_memory memory;
    tw_error *error;
    assert_error(driver->backend->allocate(STREAM_OF(driver), 17 << 20, &memory, &error), &error, TW_NO_MEMORY,
                 "allows 16777216");
    driver->backend->close(driver);
}

static void only_sm_90a_has_warpgroup_products(void) {
    static const char *const names[] = {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_120"};
    for (int i = 0; i < TW_COUNT(names); i++) {
        tw_architecture a;
        CU_ASSERT_FATAL(!tw_cuda_backend.describe(names[i], &a, NULL));
        CU_ASSERT_EQUAL(!!tw_family_at(&a.target, TW_MATRIX_WARPGROUP), !strcmp(names[i], "sm_90a"));
        CU_ASSERT_EQUAL(!!a.target.async_copy, i > 0);
    }
}

static void cuda_compiles_with_no_driver_and_reports_spills(void) {
    const tw_backend *b = &tw_cuda_backend;
    tw_architecture architecture;
    tw_binary binary;
    b->describe("sm_90a", &architecture, NULL);
    tw_status status = b->compile(NULL, &architecture, source_for(b), &binary, NULL);
    if (status == TW_UNAVAILABLE) {
        skip_test("there is no NVRTC");
        return;
    }
    CU_ASSERT_EQUAL_FATAL(status, TW_OK);
    CU_ASSERT_PTR_NOT_NULL(strstr(b->report(&binary), "0 bytes spill stores"));
    CU_ASSERT_PTR_NOT_NULL(memmem(binary.bytes, binary.size, "\177ELF", 4));
    CU_ASSERT_PTR_NOT_NULL(memmem(binary.bytes, binary.size, ".target sm_90a", 14));
    free(binary.bytes);
}

/* It comes last, since no later CUDA call would work. */
static void a_cuda_kernel_that_faults_loses_the_device(void) {
    const tw_backend *b = &tw_cuda_backend;
    tw_driver *driver = open_driver(b, 0);
    if (!driver) return;
    tw_code *code;
    tw_entry *entry;
    tw_error *error;
    CU_ASSERT_FATAL(!tw_store_load_code(NULL, driver, source_for(b), &code, NULL, NULL));
    CU_ASSERT_FATAL(!b->find(driver, code, "mark", 61440, &entry, &(int){0}, NULL));
    tw_launch launch = {entry, 1, THREADS, 61440, 1, 1, &(tw_memory){NULL}, &(int64_t){0}};
    tw_status status = b->launch(STREAM_OF(driver), &launch, &error);
    assert_error(status ? status : b->wait(STREAM_OF(driver), &error), &error, TW_DEVICE_LOST, "ILLEGAL_ADDRESS");
    b->unload(driver, code);
    b->close(driver);
}

TEST_MAIN(TEST(opencl_leaves_the_signal_handlers_alone), TEST(the_cpu_keeps_the_device_contract),
          TEST(opencl_keeps_the_device_contract), TEST(opencl_keeps_it_on_one_thread),
          TEST(cuda_keeps_the_device_contract), TEST(an_unknown_architecture_is_named),
          TEST(an_opencl_cpu_has_one_thread_in_a_workgroup_and_obeys_a_thread_limit),
          TEST(an_opencl_profile_imposes_its_limits), TEST(only_sm_90a_has_warpgroup_products),
          TEST(cuda_compiles_with_no_driver_and_reports_spills), TEST(a_cuda_kernel_that_faults_loses_the_device))
