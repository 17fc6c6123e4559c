/* The device called "ref". It has memory, so that calls treat it like any other, but it compiles nothing. */
#include "device/backend.h"
#include "support/memory.h"

#include <stdlib.h>
#include <string.h>

static tw_status open_driver(int number, const tw_driver_options *options, tw_driver **out, tw_error **error) {
    (void)number, (void)options;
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

static tw_status allocate(const tw_stream *stream, size_t bytes, tw_memory *out, tw_error **error) {
    (void)stream;
    *out = malloc(bytes);
    return *out ? TW_OK : tw_fail_no_memory(error);
}

static void release(const tw_stream *stream, tw_memory memory) {
    (void)stream;
    free(memory);
}

static tw_status copy_memory(const tw_stream *stream, tw_memory to, tw_memory source, size_t bytes, tw_error **error) {
    (void)stream, (void)error;
    memcpy(to, source, bytes);
    return TW_OK;
}

static tw_status fill_memory(const tw_stream *stream, tw_memory to, size_t offset, int byte, size_t bytes,
                             tw_error **error) {
    (void)stream, (void)error;
    memset((char *)to + offset, byte, bytes);
    return TW_OK;
}

static tw_status wait_for_nothing(const tw_stream *stream, tw_error **error) {
    (void)stream, (void)error;
    return TW_OK;
}

const tw_backend tw_reference_backend = {.name = "ref",
                                         .memory = kDLCPU,
                                         .open = open_driver,
                                         .close = close_driver,
                                         .allocate = allocate,
                                         .release = release,
                                         .copy = copy_memory,
                                         .fill = fill_memory,
                                         .wait = wait_for_nothing};
