/* Timing a stream's work: by the device's own events where it has them, and else by the host's clock. */
#ifndef TW_RUNTIME_MEMORY_STOPWATCH_H
#define TW_RUNTIME_MEMORY_STOPWATCH_H

#include "runtime/memory/block.h"

typedef struct {
    tw_event *event;
    int64_t nanoseconds;
} tw_time_mark;

/* Fill in the first two members, and leave the rest zero. */
typedef struct {
    tw_device *device;
    tw_stream *stream;
    tw_memory_block *evictor; /* what is written to empty the caches */
    tw_time_mark *marks;
    int64_t count, capacity;
} tw_stopwatch;

bool tw_wants_cold_caches(const tw_device *device, tw_caches caches);
bool tw_stopwatch_uses_events(const tw_stopwatch *watch);

/* Forgets earlier marks and makes mark 0. */
tw_status tw_stopwatch_start(tw_stopwatch *watch, bool is_cold, tw_error **error);
/* The next mark, after the work that the stream has been given. */
tw_status tw_stopwatch_mark(tw_stopwatch *watch, tw_error **error);
/* Makes the last mark, and waits for it. */
tw_status tw_stopwatch_stop(tw_stopwatch *watch, tw_error **error);
tw_status tw_stopwatch_read(const tw_stopwatch *watch, int64_t from, int64_t to, double *ms, tw_error **error);
void tw_stopwatch_clear(tw_stopwatch *watch);

#endif
