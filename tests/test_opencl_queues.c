/* A host program with OpenCL queues and buffers of its own. Runs take their place in those queues,
 * and the program waits only by its own means. */
#include "opencl/driver.h"
#include "support/library.h"
#include "support/running.h"

#include <unistd.h>

enum { BYTES = 4 * sizeof(float), ROUNDS = 3, PATIENCE_SECONDS = 300 };

/* x to the 32nd power. */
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

static tw_opencl_api cl;

/* On the device that the library would choose. NULL, having skipped the test, if there is no such queue. */
static cl_command_queue make_queue(cl_command_queue_properties properties, cl_context *context) {
    static const char *const names[] = {TW_OPENCL_SYMBOLS(TW_SYMBOL_NAME) NULL};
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

/* The second queue's run reads what the first wrote, and only the second is waited for. */
static void a_call_moves_between_opencl_queues_in_order(void) {
    cl_context context, foreign_context;
    cl_command_queue first = make_queue(0, &context);
    if (!first) return;
    cl_device_id device;
    CU_ASSERT(!cl.queue_info(first, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL));
    cl_command_queue second = cl.create_queue(context, device, 0, NULL), foreign = make_queue(0, &foreign_context);
    cl_mem input = cl.create_buffer(context, CL_MEM_READ_WRITE, BYTES, NULL, NULL);
    cl_mem output = cl.create_buffer(context, CL_MEM_READ_WRITE, BYTES, NULL, NULL);
    runner r = start_on("opencl", first, input, output);
    cl_event gate = cl.create_event(context, NULL);
    CU_ASSERT(!cl.write(first, input, CL_FALSE, 0, BYTES, shears[0], 1, &gate, NULL));
    REQUIRE(tw_call_start(r.call, &last_error));

    DLTensor tensor = *FLOATS(output, 2, 2);
    tensor.device = tw_device_describe(r.device)->memory;
    set_input(&r, 0, &tensor);
    REQUIRE(tw_call_set_output(r.call, 0, NULL, &last_error));
    tw_call_set_stream(r.call, second);
    REQUIRE(tw_call_start(r.call, &last_error));
    CU_ASSERT(!cl.set_event(gate, CL_COMPLETE));
    RESULT_IS(&r, 0, 1, 32 * 32, 0, 1);

    REQUIRE(tw_call_time(r.call, TW_CACHES_WARM, &last_error));
    CU_ASSERT(tw_call_statistics(r.call)->ms > 0 && !tw_call_statistics(r.call)->is_device_time);
    tw_call_set_stream(r.call, foreign);
    REFUSED(tw_call_start(r.call, &last_error), TW_INVALID, "another context");
    finish_program(&r);
    CU_ASSERT(!cl.release_event(gate) && !cl.release_buffer(input) && !cl.release_buffer(output));
    CU_ASSERT(!cl.release_queue(first) && !cl.release_queue(second) && !cl.release_context(context));
    CU_ASSERT(!cl.release_queue(foreign) && !cl.release_context(foreign_context));
}

TEST_MAIN(TEST(a_call_moves_between_opencl_queues_in_order), TEST(a_stream_needs_a_named_device),
          TEST(runs_keep_their_place_in_the_callers_opencl_queue),
          TEST(an_opencl_queue_that_runs_out_of_order_is_refused))
