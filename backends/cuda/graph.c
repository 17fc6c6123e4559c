/* A recording is an executable graph. It is captured on a stream of its own, so that the work which other threads give
 * to the device's stream meanwhile stays out of it. */
#include "cuda/graph.h"

static tw_status launch_each(tw_cuda_driver *cuda, CUstream stream, int count, const tw_launch *launches,
                             tw_error **error) {
    for (int i = 0; i < count; i++) TW_TRY(tw_cuda_launch_on(cuda, stream, &launches[i], error));
    return TW_OK;
}

static tw_status capture(tw_cuda_driver *cuda, CUstream stream, int count, const tw_launch *launches, CUgraph *graph,
                         tw_error **error) {
    CUresult result;
    TW_CUDA_CALL(result, cuda, begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    if (result) return tw_cuda_check(cuda, result, "start capturing a graph", error);
    const tw_status status = launch_each(cuda, stream, count, launches, error);
    TW_CUDA_CALL(result, cuda, end_capture(stream, graph));
    return status ? status : tw_cuda_check(cuda, result, "capture a graph", error);
}

tw_status tw_cuda_record(tw_driver *driver, int count, const tw_launch *launches, tw_recording **out,
                         tw_error **error) {
    tw_cuda_driver *cuda = (tw_cuda_driver *)driver;
    CUstream stream;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUresult result;
    TW_CUDA_CALL(result, cuda, create_stream(&stream, CU_STREAM_NON_BLOCKING));
    if (result) return tw_cuda_check(cuda, result, "make a stream", error);
    tw_status status = capture(cuda, stream, count, launches, &graph, error);
    if (!status) {
        TW_CUDA_CALL(result, cuda, instantiate_graph(&executable, graph, 0));
        status = tw_cuda_check(cuda, result, "instantiate a graph", error);
    }
    if (graph) TW_CUDA_CALL(result, cuda, destroy_graph(graph));
    TW_CUDA_CALL(result, cuda, destroy_stream(stream));
    *out = status ? NULL : (tw_recording *)executable;
    return status;
}

/* A caller that is capturing a graph of its own gets plain launches, which capture takes. */
tw_status tw_cuda_replay(tw_driver *driver, tw_recording *recording, int count, const tw_launch *launches,
                         tw_error **error) {
    tw_cuda_driver *cuda = (tw_cuda_driver *)driver;
    CUstreamCaptureStatus capturing = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = CUDA_SUCCESS;
    if (!cuda->owns_stream) TW_CUDA_CALL(result, cuda, is_capturing(cuda->stream, &capturing));
    if (!result && capturing != CU_STREAM_CAPTURE_STATUS_NONE)
        return launch_each(cuda, cuda->stream, count, launches, error);
    if (!result) TW_CUDA_CALL(result, cuda, launch_graph((CUgraphExec)recording, cuda->stream));
    return tw_cuda_check(cuda, result, "launch a graph", error);
}

/* The driver lets a graph that is still running finish. */
void tw_cuda_forget(tw_driver *driver, tw_recording *recording) {
    CUresult ignored;
    TW_CUDA_CALL(ignored, (tw_cuda_driver *)driver, destroy_executable_graph((CUgraphExec)recording));
}
