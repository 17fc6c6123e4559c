#include "device/stream.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum { GATE_NANOSECONDS = 20000000, SECOND = 1000000000 };

tw_status tw_stream_examine(tw_stream *stream, tw_error **error) {
    const tw_async_backend *async = stream->driver->backend->async;
    return async ? async->examine(stream, error) : TW_OK;
}

tw_status tw_stream_follow(const tw_stream *stream, const tw_stream *leader, tw_error **error) {
    const tw_async_backend *async = stream->driver->backend->async;
    if (!async || stream->handle == leader->handle) return TW_OK;
    tw_event *event = NULL;
    tw_status status = async->mark(leader, false, &event, error);
    if (!status) status = async->follow(stream, event, error);
    if (event) async->drop_event(stream->driver, event);
    return status;
}

static tw_status prepare_to_wait(tw_stream *stream, tw_error **error) {
    tw_stream_open_gate(stream);
    if (!stream->capture) return TW_OK;
    return tw_fail(error, TW_INVALID,
                   "the stream is being captured into a graph, so the host cannot wait for it or read its data; only "
                   "start the run, and leave its results on the device");
}

tw_status tw_stream_wait(tw_stream *stream, tw_error **error) {
    TW_TRY(prepare_to_wait(stream, error));
    return TW_ON(stream, wait, error);
}

tw_status tw_stream_read(tw_stream *stream, void *to, tw_memory source, size_t offset, size_t bytes, tw_error **error) {
    TW_TRY(prepare_to_wait(stream, error));
    return TW_ON(stream, read, to, source, offset, bytes, error);
}

/* Gates */

struct tw_gate {
    atomic_int users; /* the host and the stream */
    sem_t opening;
};

static void leave_gate(struct tw_gate *gate) {
    if (--gate->users) return;
    sem_destroy(&gate->opening);
    free(gate);
}

static void pass_gate(void *data) {
    struct tw_gate *gate = data;
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_nsec += GATE_NANOSECONDS;
    limit.tv_sec += limit.tv_nsec / SECOND;
    limit.tv_nsec %= SECOND;
    while (sem_timedwait(&gate->opening, &limit) && errno == EINTR) continue;
    leave_gate(gate);
}

tw_status tw_stream_close_gate(tw_stream *stream, tw_error **error) {
    struct tw_gate *gate = malloc(sizeof *gate);
    if (!gate) return tw_fail_no_memory(error);
    gate->users = 2;
    sem_init(&gate->opening, 0, 0);
    stream->gate = gate;
    const tw_status status = TW_ON(stream, async->call_host, pass_gate, gate, error);
    if (status) gate->users--;
    return status;
}

void tw_stream_open_gate(tw_stream *stream) {
    if (!stream->gate) return;
    sem_post(&stream->gate->opening);
    leave_gate(stream->gate);
    stream->gate = NULL;
}
