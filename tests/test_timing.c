/* Timed runs: which clock and caches they use, and how their launches lie in time. No test judges a speed. */
#include "runtime/run/call.h"
#include "support/running.h"

#include <string.h>

static const char program[] = "!t = tensor<2x2xf32>\n"
                              "func.func @f(%x: !t, %v: tensor<?xf16>) -> (!t, tensor<?xf16>) {\n"
                              "  %a = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t\n"
                              "  %b = arith.addf %v, %v : tensor<?xf16>\n"
                              "  return %a, %b : !t, tensor<?xf16>\n}\n";

static int64_t filled_bytes;

static tw_status count_fill(const tw_stream *stream, tw_memory to, size_t offset, int byte, size_t bytes,
                            tw_error **error) {
    filled_bytes += (int64_t)bytes;
    return ((const spy *)stream->driver->backend)->real->fill(stream, to, offset, byte, bytes, error);
}

static bool starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static void try_timing(const char *device, bool has_events) {
    static float x[] = {1, 2, 3, 4};
    static uint16_t v[3];
    runner r = parse_program(program);
    if (!open_device(&r, device)) return;
    r.spy->backend.fill = count_fill;
    compile_program(&r);
    set_input(&r, 0, FLOATS(x, 2, 2));
    set_input(&r, 1, TENSOR(kDLFloat, 16, v, 3));
    const tw_statistics *run = tw_call_statistics(r.call);
    for (tw_caches caches = TW_CACHES_DEFAULT; caches <= TW_CACHES_COLD; caches++) {
        filled_bytes = 0;
        tw_call_set_trace(r.call, caches == TW_CACHES_WARM ? TW_TRACE_OFF : TW_TRACE_TIMES);
        REQUIRE(tw_call_time(r.call, caches, &last_error));
        RESULT_IS(&r, 0, 8, 12, 18, 26);
        const bool is_cold = caches == TW_CACHES_DEFAULT ? r.device->info.is_gpu : caches == TW_CACHES_COLD;
        CU_ASSERT(run->ms > 0 && run->is_device_time == has_events && run->is_cold == is_cold);
        CU_ASSERT(is_cold ? filled_bytes >= 2 * r.device->driver->architecture.target.cache_bytes[2] && filled_bytes
                          : !filled_bytes);
    }
    CU_ASSERT_EQUAL_FATAL(run->launch_count, 2);
    const tw_launch_info *first = tw_call_launch(r.call, 0), *second = tw_call_launch(r.call, 1);
    const double slack = 1e-3; /* CUDA gives floats */
    CU_ASSERT(first->start_ms >= 0 && first->ms > 0 && first->start_ms + first->ms <= second->start_ms + slack);
    CU_ASSERT(second->ms > 0 && second->start_ms + second->ms <= run->ms + slack);
    CU_ASSERT(starts_with(first->name, "matmul_2x2x2_f32_") && starts_with(second->name, "map_"));
    CU_ASSERT_PTR_NOT_NULL(strstr(second->name, "_f16_"));
    finish_program(&r);
}

static void the_cpu_is_timed_by_the_hosts_clock(void) { try_timing("cpu", false); }
static void opencl_is_timed_by_events(void) { try_timing("opencl", true); }
static void cuda_is_timed_by_events(void) { try_timing("cuda", true); }

TEST_MAIN(TEST(the_cpu_is_timed_by_the_hosts_clock), TEST(opencl_is_timed_by_events), TEST(cuda_is_timed_by_events))
