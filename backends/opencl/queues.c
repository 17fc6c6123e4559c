/* OpenCL's queues and events. An event of ours is the cl_event of a marker. */
#include "opencl/driver.h"

#include <stdlib.h>

static const tw_opencl_api *api_of(tw_driver *driver) { return &((tw_opencl_driver *)driver)->api; }

static tw_status examine(tw_stream *stream, tw_error **error) {
    const tw_opencl_driver *cl = tw_opencl_of(stream);
    cl_context context = NULL;
    cl_device_id device = NULL;
    cl_command_queue_properties properties = 0;
    cl_int result = cl->api.queue_info(stream->handle, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    if (!result) result = cl->api.queue_info(stream->handle, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL);
    if (!result) result = cl->api.queue_info(stream->handle, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    if (result) return tw_fail(error, TW_INVALID, "the given OpenCL queue is not valid (error %d)", result);
    if (stream->handle != cl->base.stream && (context != cl->context || device != cl->device))
        return tw_fail(error, TW_INVALID, "the given OpenCL queue has another context or device than the program");
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return tw_fail(error, TW_INVALID, "the given OpenCL queue runs out of order; kernels need an in-order one");
    stream->lacks_clock = !(properties & CL_QUEUE_PROFILING_ENABLE);
    return TW_OK;
}

static void drop_event(tw_driver *driver, tw_event *event) { api_of(driver)->release_event((cl_event)event); }

/* Another queue may follow only an event that has been flushed. One that is timed is never followed. */
static tw_status mark(const tw_stream *stream, bool is_timed, tw_event **event, tw_error **error) {
    const tw_opencl_api *api = api_of(stream->driver);
    cl_event marker;
    TW_TRY(tw_opencl_check(api->marker(stream->handle, 0, NULL, &marker), "record an event", error));
    if (*event) drop_event(stream->driver, *event);
    *event = (tw_event *)marker;
    return is_timed ? TW_OK : tw_opencl_check(api->flush(stream->handle), "start its work", error);
}

static tw_status follow(const tw_stream *stream, tw_event *event, tw_error **error) {
    return tw_opencl_check(api_of(stream->driver)->barrier(stream->handle, 1, &(cl_event){(cl_event)event}, NULL),
                           "order two queues", error);
}

static tw_status wait_for(tw_driver *driver, tw_event *event, tw_error **error) {
    return tw_opencl_check(api_of(driver)->wait_for_events(1, &(cl_event){(cl_event)event}), "finish its work", error);
}

static tw_status elapsed(tw_driver *driver, tw_event *from, tw_event *to, double *ms, tw_error **error) {
    cl_ulong start = 0, end = 0;
    cl_int result = api_of(driver)->event_time((cl_event)from, CL_PROFILING_COMMAND_END, sizeof start, &start, NULL);
    if (!result) result = api_of(driver)->event_time((cl_event)to, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    *ms = (double)(int64_t)(end - start) / 1e6;
    return tw_opencl_check(result, "read its clock", error);
}

/* The host's functions: the queue waits for an event, which a thread of ours sets. */

typedef struct {
    tw_opencl_api api; /* the thread may outlive the device by a moment */
    cl_event done;
    void (*function)(void *), *data;
} host_call;

static void *finish_host_call(void *data) {
    host_call *call = data;
    if (call->function) call->function(call->data);
    call->api.set_event(call->done, CL_COMPLETE);
    call->api.release_event(call->done);
    free(call);
    return NULL;
}

static tw_status call_host(const tw_stream *stream, void (*function)(void *), void *data, tw_error **error) {
    const tw_opencl_driver *cl = tw_opencl_of(stream);
    host_call *call = malloc(sizeof *call);
    if (!call) return tw_fail_no_memory(error);
    cl_int result;
    *call = (host_call){cl->api, cl->api.create_event(cl->context, &result), function, data};
    if (result) {
        free(call);
        return tw_opencl_check(result, "make an event", error);
    }
    pthread_t thread;
    result = cl->api.barrier(stream->handle, 1, &call->done, NULL);
    if (!result && !pthread_create(&thread, NULL, finish_host_call, call)) {
        pthread_detach(thread);
        return TW_OK;
    }
    call->function = NULL;
    finish_host_call(call);
    return tw_opencl_check(result ? result : CL_OUT_OF_HOST_MEMORY, "hold a queue back", error);
}

/* OpenCL 1.2 has no memory that the host may read while a kernel writes it, so a shared word is copied. */

static tw_status make_word(tw_driver *driver, tw_shared_word *out, tw_error **error) {
    uint32_t *host = malloc(sizeof *host);
    if (!host) return tw_fail_no_memory(error);
    cl_int result;
    *out = (tw_shared_word){api_of(driver)->create_buffer(((tw_opencl_driver *)driver)->context, CL_MEM_READ_WRITE,
                                                          sizeof *host, NULL, &result),
                            host};
    if (result) free(host);
    return tw_opencl_check(result, "allocate a buffer", error);
}

static void drop_word(tw_driver *driver, tw_shared_word word) {
    api_of(driver)->release_buffer(word.memory);
    free((void *)word.host);
}

static tw_status refresh_word(const tw_stream *stream, tw_shared_word word, tw_error **error) {
    return tw_opencl_check(
        api_of(stream->driver)
            ->read(stream->handle, word.memory, CL_FALSE, 0, sizeof *word.host, (void *)word.host, 0, NULL, NULL),
        "copy from the device", error);
}

const tw_async_backend tw_opencl_async = {
    .examine = examine,
    .rearrange = tw_opencl_rearrange,
    .call_host = call_host,
    .mark = mark,
    .follow = follow,
    .wait_for = wait_for,
    .elapsed = elapsed,
    .drop_event = drop_event,
    .make_word = make_word,
    .drop_word = drop_word,
    .refresh_word = refresh_word,
};
