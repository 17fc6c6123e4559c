/* The bytes of a bundle. A stream either writes or reads, and each function below does whichever that is, so one walk
 * over the structs defines the format for both. Reading raises TW_INVALID for anything out of range. */
#ifndef TW_RUNTIME_BUNDLE_STREAM_H
#define TW_RUNTIME_BUNDLE_STREAM_H

#include "runtime/bundle.h"

typedef struct {
    tw_context *ctx;
    bool is_reading;

    const unsigned char *next, *end; /* of the index that is being read */
    const unsigned char *data;
    int64_t data_size; /* that there is, or that has been written */

    tw_text index;
    TW_LIST(const struct tw_placed_blob *) blobs;
} tw_stream;

tw_stream tw_stream_open(tw_context *ctx, const void *bytes, size_t size);
/* The file that has been written to a stream that began as (tw_stream){ctx}. */
tw_binary tw_stream_finish(tw_stream *s);

_Noreturn void tw_stream_refuse(const tw_stream *s, const char *what);

/* Each returns `value` after writing it, or what it has read. */
int64_t tw_stream_number(tw_stream *s, int64_t value, int64_t lo, int64_t hi, const char *what);
const char *tw_stream_text(tw_stream *s, const char *value); /* which may be NULL */
tw_blob tw_stream_blob(tw_stream *s, tw_blob value);         /* equal ones are written once */
/* The length of a list. When reading, no more than the index has bytes left for. */
int tw_stream_count(tw_stream *s, int value);

#endif
