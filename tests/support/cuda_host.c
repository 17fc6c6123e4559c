#include "support/cuda_host.h"

#include <stdlib.h>

#ifdef TW_HAVE_CUDA
#include "cuda/driver.h"

#include <unistd.h>

#define HOST_SYMBOLS(X)                       \
    TW_CUDA_SYMBOLS(X)                        \
    X(begin_capture, cuStreamBeginCapture_v2) \
    X(end_capture, cuStreamEndCapture)        \
    X(pool_attribute, cuMemPoolGetAttribute)

static struct { HOST_SYMBOLS(TW_SYMBOL_FIELD) } cu;
static struct { unsigned long long (*blocking)(void), (*named)(const char *); } counters;

struct cuda_graph {
    CUgraphExec executable;
};

static const tw_cuda_driver *driver_of(const cuda_host *h) { return (const tw_cuda_driver *)h->r.device->driver; }
static CUdeviceptr address(const void *memory) { return (CUdeviceptr)(uintptr_t)memory; }

bool start_cuda_host(cuda_host *h, const char *source) {
    static const char *const names[] = {HOST_SYMBOLS(TW_SYMBOL_NAME) NULL};
    *h = (cuda_host){parse_program(source)};
    if (!open_device(&h->r, "cuda")) return false;
    REQUIRE(tw_load_library("libcuda.so.1", names, &cu, &last_error));
    CUcontext context;
    CU_ASSERT_FATAL(!cu.retain_context(&context, 0) && !cu.push_context(context));
    for (int i = 0; i < TW_COUNT(h->streams); i++) {
        CUstream stream;
        CU_ASSERT_FATAL(!cu.create_stream(&stream, CU_STREAM_NON_BLOCKING));
        h->streams[i] = stream;
    }
    return true;
}

void finish_cuda_host(cuda_host *h) {
    CUcontext own = driver_of(h)->context, current;
    tw_device *device = tw_device_retain(h->r.device);
    finish_program(&h->r);
    for (int i = 0; i < TW_COUNT(h->streams); i++)
        CU_ASSERT(!cu.synchronize(h->streams[i]) && !cu.destroy_stream(h->streams[i]));
    for (int i = 0; i < 5000 && device->users > 1; i++) usleep(1000);
    CU_ASSERT_EQUAL(device->users, 1);
    tw_device_free(device);
    for (int i = 0; i < h->buffer_count; i++) CU_ASSERT(!cu.release(address(h->buffers[i])));
    CU_ASSERT(!cu.pop_context(&current) && current == own && !cu.release_context(0));
}

void *device_copy(cuda_host *h, const void *data, size_t bytes) {
    CUdeviceptr memory = 0;
    CU_ASSERT_FATAL(h->buffer_count < TW_COUNT(h->buffers) && !cu.allocate(&memory, bytes));
    CU_ASSERT(!cu.write(memory, data, bytes, h->streams[0]) && !cu.synchronize(h->streams[0]));
    return h->buffers[h->buffer_count++] = (void *)(uintptr_t)memory;
}

void queue_copy(void *stream, void *to, const void *from, size_t bytes) {
    CU_ASSERT(!cu.copy(address(to), address(from), bytes, stream));
}

void fetch(void *stream, void *to, const void *from, size_t bytes) {
    CU_ASSERT_FATAL(!cu.read(to, address(from), bytes, stream) && !cu.synchronize(stream));
}

void follow_stream(void *stream, void *leader) {
    CUevent event;
    CU_ASSERT_FATAL(!cu.create_event(&event, CU_EVENT_DISABLE_TIMING) && !cu.record_event(event, leader) &&
                    !cu.follow_event(stream, event, 0) && !cu.destroy_event(event));
}

void begin_capture(void *stream) { CU_ASSERT_FATAL(!cu.begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); }

cuda_graph *end_capture(void *stream) {
    CUgraph captured;
    CUgraphExec executable = NULL;
    CU_ASSERT_FATAL(!cu.end_capture(stream, &captured) && !cu.instantiate_graph(&executable, captured, 0) &&
                    !cu.destroy_graph(captured));
    cuda_graph *graph = malloc(sizeof *graph);
    graph->executable = executable;
    return graph;
}

void replay_graph(cuda_graph *graph, void *stream) { CU_ASSERT(!cu.launch_graph(graph->executable, stream)); }

void free_graph(cuda_graph *graph) {
    CU_ASSERT(!cu.destroy_executable_graph(graph->executable));
    free(graph);
}

int64_t pool_bytes(const cuda_host *h) {
    cuuint64_t bytes = 0;
    CU_ASSERT(!cu.pool_attribute(driver_of(h)->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
    return (int64_t)bytes;
}

bool pool_empties(const cuda_host *h) {
    for (int i = 0; i < 5000; i++, usleep(1000)) {
        CU_ASSERT(!cu.synchronize(h->streams[0]) && !cu.synchronize(h->streams[1]));
        if (!pool_bytes(h)) return true;
    }
    return false;
}

bool driver_counts_calls(void) {
    static const char *const names[] = {"ptxsimBlockingCalls", "ptxsimCalls", NULL};
    if (!tw_load_library("libcuda.so.1", names, &counters, NULL)) return true;
    skip_test("there is no CUDA driver that counts calls");
    return false;
}

int64_t blocking_calls(void) { return (int64_t)counters.blocking(); }
int64_t driver_calls(const char *prefix) { return (int64_t)counters.named(prefix); }

const DLTensor *on_device(const cuda_host *h, DLTensor *tensor) {
    tensor->device = tw_device_describe(h->r.device)->memory;
    return tensor;
}
#endif
