/* The device called "ref". It has memory, so that calls treat it like any other, but it compiles nothing. */
#include "device/backend.h"
#include "support/memory.h"

#include <stdlib.h>
#include <string.h>

static tw_status open_driver(int number TW_UNUSED, const tw_driver_options *options TW_UNUSED, tw_driver **out,
                             tw_error **error) {
    int64_t memory;
    TW_TRY(tw_memory_limit(&memory, error));
    *out = malloc(sizeof **out);
    if (!*out) return tw_fail_no_memory(error);
    **out = (tw_driver){.backend = &tw_reference_backend,
                        .architecture = {.target = {.units = 1}, .arch = "host"},
                        .name = "reference interpreter",
                        .shares_host_memory = true,
                        .memory_bytes = memory,
                        .max_buffer_bytes = memory};
    return TW_OK;
}

static void close_driver(tw_driver *driver) { free(driver); }

static tw_status allocate(const tw_stream *stream TW_UNUSED, size_t bytes, tw_memory *out, tw_error **error) {
    *out = malloc(bytes);
    return *out ? TW_OK : tw_fail_no_memory(error);
}

static void release(const tw_stream *stream TW_UNUSED, tw_memory memory) { free(memory); }

static tw_status copy_memory(const tw_stream *stream TW_UNUSED, tw_memory to, tw_memory source, size_t bytes,
                             tw_error **error TW_UNUSED) {
    memcpy(to, source, bytes);
    return TW_OK;
}

static tw_status fill_memory(const tw_stream *stream TW_UNUSED, tw_memory to, size_t offset, int byte, size_t bytes,
                             tw_error **error TW_UNUSED) {
    memset((char *)to + offset, byte, bytes);
    return TW_OK;
}

static tw_status wait_for_nothing(const tw_stream *stream TW_UNUSED, tw_error **error TW_UNUSED) { return TW_OK; }

const tw_backend tw_reference_backend = {.name = "ref",
                                         .memory = kDLCPU,
                                         .open = open_driver,
                                         .close = close_driver,
                                         .allocate = allocate,
                                         .release = release,
                                         .copy = copy_memory,
                                         .fill = fill_memory,
                                         .wait = wait_for_nothing};
