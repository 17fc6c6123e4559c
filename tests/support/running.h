/* Running a program through the public API, on a device that counts what it is asked to do. */
#ifndef TESTS_RUNNING_H
#define TESTS_RUNNING_H

#include "runtime/memory/device.h"
#include "support/harness.h"

/* A call that fails is printed, and ends the test. */
#define REQUIRE(call) CU_ASSERT_FATAL(succeeded(call))
/* The call must fail with that status, and with `text` in its message. */
#define REFUSED(call, status, text) CU_ASSERT(failed_with(call, status, text))

extern _Thread_local tw_error *last_error; /* pass its address to the calls above */
extern _Thread_local uint32_t refused_line;
bool succeeded(tw_status status);
bool failed_with(tw_status status, tw_status expected, const char *text);

typedef struct {
    tw_backend backend; /* the device's own, with some calls replaced */
    const tw_backend *real;
    atomic_int allocations, releases, loads, compiles, launches, reads;
} spy;

typedef struct {
    tw_module *module;
    tw_options *options;
    tw_device *device;
    spy *spy;
    tw_program *program;
    tw_call *call;
} runner;

/* Parses, and makes options that the test may set. */
runner parse_program(const char *source);
/* Opens the device. Returns false, having skipped the test and freed the runner, when it is missing. */
bool open_device(runner *r, const char *id);
void compile_program(runner *r);          /* on the CPU unless a device is open */
runner start_program(const char *source); /* all of that */
void finish_program(runner *r);

/* A host tensor that lives as long as the block around it. */
#define TENSOR(code, bits, data, ...) \
    (&(DLTensor){data, {kDLCPU}, TW_COUNT(((int64_t[]){__VA_ARGS__})), {code, bits, 1}, (int64_t[]){__VA_ARGS__}})
#define FLOATS(data, ...) TENSOR(kDLFloat, 32, data, __VA_ARGS__)
#define INDEX_SCALAR(pointer) (&(DLTensor){pointer, {kDLCPU}, 0, {kDLInt, 64, 1}})

void set_input(const runner *r, int argument, const DLTensor *tensor);
void run_program(const runner *r);
const DLTensor *host_result(const runner *r, int result);
/* Whether the result has exactly these elements. */
bool result_is(const runner *r, int result, int64_t count, const float *expected);
#define RESULT_IS(r, result, ...) \
    CU_ASSERT(result_is(r, result, TW_COUNT(((float[]){__VA_ARGS__})), (float[]){__VA_ARGS__}))
/* Floats from -1 to 1 and integers from -64 to 64; a dynamic size is 300. */
void set_random_inputs(tw_context *ctx, const runner *r);

#endif
