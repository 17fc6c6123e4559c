#include "cuda/streams.h"

#include "cuda/memory.h"

static tw_cuda_driver *own(tw_driver *driver) { return (tw_cuda_driver *)driver; }

tw_status tw_cuda_wait(const tw_stream *stream, tw_error **error) {
    CUresult result;
    TW_CUDA_CALL(result, tw_cuda_of(stream), synchronize(stream->handle));
    return tw_cuda_check(tw_cuda_of(stream), result, "finish its work", error);
}

static tw_status examine(tw_stream *stream, tw_error **error) {
    tw_cuda_driver *driver = tw_cuda_of(stream);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUresult result = CUDA_SUCCESS;
    if (!driver->owns_stream || stream->handle != driver->base.stream)
        TW_CUDA_CALL(result, driver, capture_info(stream->handle, &status, &id, NULL, NULL, NULL));
    if (!result && status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    stream->capture = status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id + 1 : 0;
    return tw_cuda_check(driver, result, "use the stream", error);
}

static tw_status call_host(const tw_stream *stream, void (*function)(void *), void *data, tw_error **error) {
    CUresult result;
    TW_CUDA_CALL(result, tw_cuda_of(stream), call_host(stream->handle, function, data));
    return tw_cuda_check(tw_cuda_of(stream), result, "hold a stream back", error);
}

static tw_status mark(const tw_stream *stream, bool is_timed, tw_event **event, tw_error **error) {
    tw_cuda_driver *driver = tw_cuda_of(stream);
    CUevent handle = (CUevent)*event;
    CUresult result = CUDA_SUCCESS;
    if (!handle)
        TW_CUDA_CALL(result, driver, create_event(&handle, is_timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
    *event = (tw_event *)handle;
    if (!result) TW_CUDA_CALL(result, driver, record_event(handle, stream->handle));
    return tw_cuda_check(driver, result, "record an event", error);
}

static tw_status follow(const tw_stream *stream, tw_event *event, tw_error **error) {
    CUresult result;
    TW_CUDA_CALL(result, tw_cuda_of(stream), follow_event(stream->handle, (CUevent)event, CU_EVENT_WAIT_DEFAULT));
    return tw_cuda_check(tw_cuda_of(stream), result, "order two streams", error);
}

static tw_status wait_for(tw_driver *driver, tw_event *event, tw_error **error) {
    CUresult result;
    TW_CUDA_CALL(result, own(driver), wait_for_event((CUevent)event));
    return tw_cuda_check(own(driver), result, "finish its work", error);
}

static tw_status elapsed(tw_driver *driver, tw_event *from, tw_event *to, double *ms, tw_error **error) {
    float time = 0;
    CUresult result;
    TW_CUDA_CALL(result, own(driver), elapsed_time(&time, (CUevent)from, (CUevent)to));
    *ms = time;
    return tw_cuda_check(own(driver), result, "read its clock", error);
}

static void drop_event(tw_driver *driver, tw_event *event) {
    CUresult ignored;
    TW_CUDA_CALL(ignored, own(driver), destroy_event((CUevent)event));
}

const tw_async_backend tw_cuda_async = {
    .examine = examine,
    .rearrange = tw_cuda_rearrange,
    .call_host = call_host,
    .mark = mark,
    .follow = follow,
    .wait_for = wait_for,
    .elapsed = elapsed,
    .drop_event = drop_event,
    .make_word = tw_cuda_make_word,
    .drop_word = tw_cuda_drop_word,
};
