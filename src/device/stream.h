/* Streams as the runtime uses them: choosing one, ordering two, and waiting. */
#ifndef TW_DEVICE_STREAM_H
#define TW_DEVICE_STREAM_H

#include "device/backend.h"

/* Calls the backend's `operation`. */
#define TW_ON(stream, operation, ...) (stream)->driver->backend->operation(stream, __VA_ARGS__)

static inline tw_stream tw_default_stream(tw_driver *driver) { return (tw_stream){driver, driver->stream}; }
static inline tw_stream tw_side_stream(tw_driver *driver) { return (tw_stream){driver, driver->side_stream}; }

/* Finds out whether the caller is capturing it, which may have changed whenever the caller has had control. */
tw_status tw_stream_examine(tw_stream *stream, tw_error **error);
/* Later work on `stream` waits for what `leader` has been given so far. Both are in one capture, or in none. */
tw_status tw_stream_follow(const tw_stream *stream, const tw_stream *leader, tw_error **error);

/* Both are TW_INVALID during a capture, which they leave intact. */
tw_status tw_stream_wait(tw_stream *stream, tw_error **error);
tw_status tw_stream_read(tw_stream *stream, void *to, tw_memory source, size_t offset, size_t bytes, tw_error **error);

/* Holds later work back, so that the device's clock does not see the host queue it. The gate opens when the host waits,
 * or by itself after a moment, in case the host waits inside the driver. */
tw_status tw_stream_close_gate(tw_stream *stream, tw_error **error);
void tw_stream_open_gate(tw_stream *stream);

#endif
