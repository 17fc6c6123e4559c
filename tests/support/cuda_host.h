/* A CUDA program around the library: its streams, buffers, captures and allocator, through the driver alone. */
#ifndef TESTS_CUDA_HOST_H
#define TESTS_CUDA_HOST_H

#include "support/running.h"

typedef struct {
    runner r;
    void *streams[2]; /* which wait for no other */
    void *buffers[64];
    int buffer_count;
} cuda_host;

typedef struct cuda_graph cuda_graph;

/* Opens the device for `source`, and leaves compiling to the test. False, having skipped the test, without CUDA. */
bool start_cuda_host(cuda_host *h, const char *source);
/* Also checks that the streams, the buffers and the current context are still the host's. */
void finish_cuda_host(cuda_host *h);

/* A buffer with these bytes, which lives until the host is finished. */
void *device_copy(cuda_host *h, const void *data, size_t bytes);
/* `tensor`, said to lie on the device. */
const DLTensor *on_device(const cuda_host *h, DLTensor *tensor);
void queue_copy(void *stream, void *to, const void *from, size_t bytes); /* on the device */
void fetch(void *stream, void *to, const void *from, size_t bytes);      /* which waits for that stream alone */

void follow_stream(void *stream, void *leader); /* which also forks a capture, and joins it */

/* In the strictest mode, which is PyTorch's. */
void begin_capture(void *stream);
cuda_graph *end_capture(void *stream);
void replay_graph(cuda_graph *graph, void *stream);
void free_graph(cuda_graph *graph);

/* What the library's pool has taken from the device. Graphs let go on another thread, so the second waits a while. */
int64_t pool_bytes(const cuda_host *h);
bool pool_empties(const cuda_host *h);

/* These need a driver that counts, as the simulator does. Without one the first is false, having skipped the test. */
bool driver_counts_calls(void);
int64_t blocking_calls(void);
int64_t driver_calls(const char *prefix);

#endif
