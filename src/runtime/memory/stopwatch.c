#include "runtime/memory/stopwatch.h"

#include "support/machine.h"
#include "support/memory.h"

#include <stdlib.h>
#include <string.h>

/* OpenCL drivers report whichever cache they like, so there is a floor. */
enum { LEAST_EVICTED_BYTES = 128 * TW_MIB, MOST_EVICTED_FRACTION = 8 };

bool tw_wants_cold_caches(const tw_device *device, tw_caches caches) {
    return caches == TW_CACHES_COLD || (caches == TW_CACHES_DEFAULT && device->info.is_gpu);
}

bool tw_stopwatch_uses_events(const tw_stopwatch *watch) {
    return watch->device->driver->backend->async && !watch->stream->lacks_clock;
}

static tw_status evict(tw_stopwatch *watch, tw_error **error) {
    const tw_driver *driver = watch->device->driver;
    const int64_t bytes = tw_min(tw_max(2 * driver->architecture.target.cache_bytes[2], LEAST_EVICTED_BYTES),
                                 tw_min(driver->max_buffer_bytes, driver->memory_bytes / MOST_EVICTED_FRACTION));
    if (!watch->evictor)
        TW_TRY(tw_block_allocate(watch->device, watch->stream, NULL, bytes, TW_NOWHERE, &watch->evictor, error));
    return TW_ON(watch->stream, fill, watch->evictor->memory, 0, 0, (size_t)bytes, error);
}

tw_status tw_stopwatch_start(tw_stopwatch *watch, bool is_cold, tw_error **error) {
    watch->count = 0;
    if (is_cold) TW_TRY(evict(watch, error));
    if (tw_stopwatch_uses_events(watch)) TW_TRY(tw_stream_close_gate(watch->stream, error));
    return tw_stopwatch_mark(watch, error);
}

static tw_status make_room(tw_stopwatch *watch, tw_error **error) {
    if (watch->count < watch->capacity) return TW_OK;
    const int64_t capacity = 2 * watch->capacity + 2;
    tw_time_mark *larger = reallocarray(watch->marks, (size_t)capacity, sizeof *larger);
    if (!larger) return tw_fail_no_memory(error);
    memset(larger + watch->count, 0, (size_t)(capacity - watch->count) * sizeof *larger);
    watch->marks = larger;
    watch->capacity = capacity;
    return TW_OK;
}

tw_status tw_stopwatch_mark(tw_stopwatch *watch, tw_error **error) {
    TW_TRY(make_room(watch, error));
    tw_time_mark *mark = &watch->marks[watch->count++];
    if (tw_stopwatch_uses_events(watch)) return TW_ON(watch->stream, async->mark, true, &mark->event, error);
    TW_TRY(tw_stream_wait(watch->stream, error));
    mark->nanoseconds = tw_nanoseconds();
    return TW_OK;
}

tw_status tw_stopwatch_stop(tw_stopwatch *watch, tw_error **error) {
    TW_TRY(tw_stopwatch_mark(watch, error));
    return tw_stream_wait(watch->stream, error);
}

tw_status tw_stopwatch_read(const tw_stopwatch *watch, int64_t from, int64_t to, double *ms, tw_error **error) {
    tw_driver *driver = watch->device->driver;
    const tw_time_mark *first = &watch->marks[from], *last = &watch->marks[to];
    if (tw_stopwatch_uses_events(watch))
        return driver->backend->async->elapsed(driver, first->event, last->event, ms, error);
    *ms = (double)(last->nanoseconds - first->nanoseconds) / 1e6;
    return TW_OK;
}

void tw_stopwatch_clear(tw_stopwatch *watch) {
    for (int64_t i = 0; i < watch->capacity; i++) {
        tw_driver *driver = watch->device->driver;
        if (watch->marks[i].event) driver->backend->async->drop_event(driver, watch->marks[i].event);
    }
    free(watch->marks);
    tw_block_release(watch->evictor, watch->stream);
    *watch = (tw_stopwatch){watch->device, watch->stream};
}
