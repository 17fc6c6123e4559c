/* An OpenCL driver may allow a kernel, once it is built, a smaller workgroup than the device's limit. */
#include "support/running.h"

#include <stdlib.h>

static const char program[] = "!m = tensor<130x130xf32>\n"
                              "func.func @f(%x: !m) -> (!m, !m) {\n"
                              "  %p = linalg.matmul ins(%x, %x : !m, !m) outs(%x : !m) -> !m\n"
                              "  %s = linalg.softmax dimension(1) ins(%p : !m) outs(%x : !m) -> !m\n"
                              "  %e = math.exp %x : !m\n"
                              "  return %s, %e : !m, !m\n}\n";

static int allowed, most_launched;

static const tw_backend *real_backend(const tw_driver *driver) { return ((const spy *)driver->backend)->real; }

static tw_status find_narrow(tw_driver *driver, tw_code *code, const char *name, int64_t local_bytes, tw_entry **out,
                             int *max_threads, tw_error **error) {
    const tw_status status = real_backend(driver)->find(driver, code, name, local_bytes, out, max_threads, error);
    *max_threads = allowed;
    return status;
}

static tw_status note_launch(const tw_stream *stream, const tw_launch *launch, tw_error **error) {
    most_launched = (int)tw_max(most_launched, launch->threads);
    return real_backend(stream->driver)->launch(stream, launch, error);
}

static bool open_narrow(runner *r, int threads) {
    setenv("TILEWRIGHT_OPENCL_PROFILE", "gpu", 1);
    if (!open_device(r, "opencl")) return false;
    allowed = threads;
    most_launched = 0;
    r->spy->backend.find = find_narrow;
    r->spy->backend.launch = note_launch;
    return true;
}

static void a_smaller_schedule_is_chosen(void) {
    static float x[130 * 130];
    for (int i = 0; i < TW_COUNT(x); i++) x[i] = (float)(i % 17) / 64;
    static const int limits[] = {256, 96, 32};
    for (int i = 0; i < TW_COUNT(limits); i++) {
        runner r = parse_program(program);
        if (!open_narrow(&r, limits[i])) return;
        compile_program(&r);
        set_input(&r, 0, FLOATS(x, 130, 130));
        REQUIRE(tw_call_check(r.call, NULL, &last_error));
        CU_ASSERT(limits[i] / 2 < most_launched && most_launched <= limits[i]);
        char *text;
        REQUIRE(tw_call_explain(r.call, TW_FORMAT_TEXT, &text, &last_error));
        free(text);
        finish_program(&r);
    }
}

static void the_callers_own_schedule_is_refused(void) {
    runner r = parse_program("func.func @f(%x: tensor<4096xf32>) -> tensor<4096xf32> {\n"
                             "  %e = math.exp %x : tensor<4096xf32>\n"
                             "  return %e : tensor<4096xf32>\n}\n");
    REQUIRE(tw_options_set_schedule(r.options, "map block=0x256 thread=0x1 vector=1", &last_error));
    if (!open_narrow(&r, 64)) return;
    REFUSED(tw_compile(r.module, r.device, r.options, &r.program, &last_error), TW_DEVICE_FAILED, "allows it 64");
    finish_program(&r);
}

TEST_MAIN(TEST(a_smaller_schedule_is_chosen), TEST(the_callers_own_schedule_is_refused))
