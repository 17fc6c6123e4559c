/* A host program with a CUDA stream or an OpenCL queue and buffers of its own. Runs take their place in that queue,
 * and the program waits only by its own means. */
#include "opencl/driver.h"
#include "support/library.h"
#include "support/running.h"

#ifdef TW_HAVE_CUDA
#include "cuda/driver.h"
#endif

#include <unistd.h>

enum { BYTES = 4 * sizeof(float), ROUNDS = 3, PATIENCE_SECONDS = 300 };

/* x to the 32nd power, in enough kernels for CUDA to replay them as a graph. */
static const char powers[] = "!t = tensor<2x2xf32>\n"
                             "func.func @f(%x: !t) -> !t {\n"
                             "  %z = arith.constant dense<0.0> : !t\n"
                             "  %a = linalg.matmul ins(%x, %x : !t, !t) outs(%z : !t) -> !t\n"
                             "  %b = linalg.matmul ins(%a, %a : !t, !t) outs(%z : !t) -> !t\n"
                             "  %c = linalg.matmul ins(%b, %b : !t, !t) outs(%z : !t) -> !t\n"
                             "  %d = linalg.matmul ins(%c, %c : !t, !t) outs(%z : !t) -> !t\n"
                             "  %e = linalg.matmul ins(%d, %d : !t, !t) outs(%z : !t) -> !t\n"
                             "  return %e : !t\n}\n";
static const float shears[ROUNDS][4] = {{1, 1, 0, 1}, {1, 2, 0, 1}, {1, 3, 0, 1}};

static bool is_power_of_shear(const float *found, int round) {
    return found[0] == 1 && found[1] == 32 * shears[round][1] && found[2] == 0 && found[3] == 1;
}

static bool is_present(const char *device) {
    runner r = parse_program(powers);
    if (!open_device(&r, device)) return false;
    finish_program(&r);
    return true;
}

static runner start_on(const char *device, void *stream, void *input, void *output) {
    runner r = parse_program(powers);
    tw_options_set_stream(r.options, stream);
    CU_ASSERT_FATAL(open_device(&r, device));
    compile_program(&r);
    DLTensor tensor = *FLOATS(input, 2, 2);
    tensor.device = tw_device_describe(r.device)->memory;
    set_input(&r, 0, &tensor);
    tensor.data = output;
    REQUIRE(tw_call_set_output(r.call, 0, &tensor, &last_error));
    return r;
}

static void a_stream_needs_a_named_device(void) {
    runner r = parse_program(powers);
    tw_options_set_stream(r.options, &r);
    REFUSED(tw_device_open("auto", r.options, &r.device, &last_error), TW_INVALID, "name that device");
    finish_program(&r);
}

/* OpenCL */

#define HOST_OPENCL_SYMBOLS(X)         \
    TW_OPENCL_SYMBOLS(X)               \
    X(create_event, clCreateUserEvent) \
    X(set_event, clSetUserEventStatus) \
    X(release_event, clReleaseEvent)

static struct { HOST_OPENCL_SYMBOLS(TW_SYMBOL_FIELD) } cl;

/* On the device that the library would choose. NULL, having skipped the test, if there is no such queue. */
static cl_command_queue make_queue(cl_command_queue_properties properties, cl_context *context) {
    static const char *const names[] = {HOST_OPENCL_SYMBOLS(TW_SYMBOL_NAME) NULL};
    runner r = parse_program(powers);
    if (!open_device(&r, "opencl")) return NULL;
    cl_device_id device = ((tw_opencl_driver *)r.device->driver)->device;
    finish_program(&r);
    REQUIRE(tw_load_library("libOpenCL.so.1", names, &cl, &last_error));
    *context = cl.create_context(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = cl.create_queue(*context, device, properties, NULL);
    if (queue) return queue;
    cl.release_context(*context);
    skip_test("the OpenCL driver makes no such queue");
    return NULL;
}

/* The queue is held up until the run and both copies are in it, so a run that waited would never return. */
static void runs_keep_their_place_in_the_callers_opencl_queue(void) {
    cl_context context;
    cl_command_queue queue = make_queue(0, &context);
    if (!queue) return;
    cl_mem input = cl.create_buffer(context, CL_MEM_READ_WRITE, BYTES, NULL, NULL);
    cl_mem output = cl.create_buffer(context, CL_MEM_READ_WRITE, BYTES, NULL, NULL);
    runner r = start_on("opencl", queue, input, output);

    float found[ROUNDS][4] = {{0}};
    cl_event gate = cl.create_event(context, NULL);
    alarm(PATIENCE_SECONDS);
    for (int i = 0; i < ROUNDS; i++) {
        CU_ASSERT(!cl.write(queue, input, CL_FALSE, 0, BYTES, shears[i], 1, &gate, NULL));
        REQUIRE(tw_call_start(r.call, &last_error));
        CU_ASSERT(!cl.read(queue, output, CL_FALSE, 0, BYTES, found[i], 0, NULL, NULL));
    }
    alarm(0);
    CU_ASSERT(!cl.set_event(gate, CL_COMPLETE) && !cl.finish(queue));
    for (int i = 0; i < ROUNDS; i++) CU_ASSERT(is_power_of_shear(found[i], i));

    finish_program(&r);
    CU_ASSERT(!cl.read(queue, output, CL_TRUE, 0, BYTES, found[0], 0, NULL, NULL));
    CU_ASSERT(is_power_of_shear(found[0], ROUNDS - 1));
    CU_ASSERT(!cl.release_event(gate) && !cl.release_buffer(input) && !cl.release_buffer(output));
    CU_ASSERT(!cl.release_queue(queue) && !cl.release_context(context));
}

static void an_opencl_queue_that_runs_out_of_order_is_refused(void) {
    cl_context context;
    cl_command_queue queue = make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, &context);
    if (!queue) return;
    runner r = parse_program(powers);
    tw_options_set_stream(r.options, queue);
    REFUSED(tw_device_open("opencl", r.options, &r.device, &last_error), TW_INVALID, "out of order");
    finish_program(&r);
    CU_ASSERT(!cl.release_queue(queue) && !cl.release_context(context));
}

/* CUDA */

#ifdef TW_HAVE_CUDA
static tw_cuda_api cu;

typedef struct {
    CUdevice device;
    CUcontext context;
    CUstream stream;
    CUdeviceptr shears, input, output, results;
    runner r;
} cuda_host;

static cuda_host start_cuda_host(void) {
    static const char *const names[] = {TW_CUDA_SYMBOLS(TW_SYMBOL_NAME) NULL};
    REQUIRE(tw_load_library("libcuda.so.1", names, &cu, &last_error));
    cuda_host h;
    CU_ASSERT_FATAL(!cu.device(&h.device, 0) && !cu.retain_context(&h.context, h.device) &&
                    !cu.push_context(h.context) && !cu.create_stream(&h.stream, CU_STREAM_NON_BLOCKING));
    CU_ASSERT_FATAL(!cu.allocate(&h.shears, sizeof shears) && !cu.allocate(&h.results, sizeof shears) &&
                    !cu.allocate(&h.input, BYTES) && !cu.allocate(&h.output, BYTES));
    CU_ASSERT(!cu.write(h.shears, shears, sizeof shears, h.stream));
    h.r = start_on("cuda", h.stream, (void *)(uintptr_t)h.input, (void *)(uintptr_t)h.output);
    return h;
}

static void queue_rounds(const cuda_host *h) {
    for (int i = 0; i < ROUNDS; i++) {
        CU_ASSERT(!cu.copy(h->input, h->shears + (size_t)i * BYTES, BYTES, h->stream));
        REQUIRE(tw_call_start(h->r.call, &last_error));
        CU_ASSERT(!cu.copy(h->results + (size_t)i * BYTES, h->output, BYTES, h->stream));
    }
}

/* Checks the results, and that the stream, the buffers and the current context are still the host's. */
static void finish_cuda_host(cuda_host *h) {
    float found[ROUNDS][4] = {{0}};
    CU_ASSERT(!cu.read(found, h->results, sizeof found, h->stream) && !cu.synchronize(h->stream));
    for (int i = 0; i < ROUNDS; i++) CU_ASSERT(is_power_of_shear(found[i], i));
    finish_program(&h->r);
    CU_ASSERT(!cu.release(h->shears) && !cu.release(h->results) && !cu.release(h->input) && !cu.release(h->output));
    CUcontext current;
    CU_ASSERT(!cu.destroy_stream(h->stream) && !cu.pop_context(&current) && current == h->context);
    CU_ASSERT(!cu.release_context(h->device));
}

static void run_on_cuda_stream(void) {
    cuda_host h = start_cuda_host();
    queue_rounds(&h);
    finish_cuda_host(&h);
}

/* Capturing fails at any wait or allocation, and misses whatever goes to another stream. */
static void capture_cuda_stream(void) {
    static const float zeros[ROUNDS][4];
    cuda_host h = start_cuda_host();
    queue_rounds(&h);
    CU_ASSERT(!cu.write(h.results, zeros, sizeof zeros, h.stream) && !cu.synchronize(h.stream));

    CUgraph graph;
    CUgraphExec executable = NULL;
    CU_ASSERT_FATAL(!cu.begin_capture(h.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    queue_rounds(&h);
    CU_ASSERT_FATAL(!cu.end_capture(h.stream, &graph) && !cu.instantiate_graph(&executable, graph, 0));
    CU_ASSERT(!cu.launch_graph(executable, h.stream) && !cu.synchronize(h.stream));
    CU_ASSERT(!cu.destroy_executable_graph(executable) && !cu.destroy_graph(graph));
    finish_cuda_host(&h);
}
#else
static void run_on_cuda_stream(void) { CU_FAIL("a build without CUDA has a CUDA device"); }
static void capture_cuda_stream(void) { run_on_cuda_stream(); }
#endif

static void runs_keep_their_place_in_the_callers_cuda_stream(void) {
    if (is_present("cuda")) run_on_cuda_stream();
}

static void the_caller_may_capture_runs_in_a_cuda_graph(void) {
    if (is_present("cuda")) capture_cuda_stream();
}

TEST_MAIN(TEST(a_stream_needs_a_named_device), TEST(runs_keep_their_place_in_the_callers_opencl_queue),
          TEST(an_opencl_queue_that_runs_out_of_order_is_refused),
          TEST(runs_keep_their_place_in_the_callers_cuda_stream), TEST(the_caller_may_capture_runs_in_a_cuda_graph))
