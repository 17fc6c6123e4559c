/* A call's place in the caller's streams and graphs. */
#include "runtime/run/call.h"

tw_status tw_wait_for_fence(tw_call *call, tw_error **error) {
    if (!call->is_busy) return TW_OK;
    call->is_busy = false;
    return call->program->backend->async->wait_for(call->device->driver, call->fence, error);
}

/* A capture cannot depend on work outside it, so the host waits in its place. One capture may span several streams. */
tw_status tw_enter_stream(tw_call *call, tw_error **error) {
    tw_stream stream = {call->device->driver, call->next_stream};
    TW_TRY(tw_stream_examine(&stream, error));
    if (stream.capture && stream.capture == call->stream.capture)
        TW_TRY(tw_stream_follow(&stream, &call->stream, error));
    else if (stream.capture)
        TW_TRY(tw_wait_for_fence(call, error));
    else if (call->is_busy && stream.handle != call->stream.handle)
        TW_TRY(TW_ON(&stream, async->follow, call->fence, error));
    call->stream = stream;
    return TW_OK;
}

static void release_program(void *program) { tw_program_free(program); }

static tw_status share_with_graph(tw_call *call, tw_error **error) {
    if (call->capture != call->stream.capture) {
        call->capture = call->stream.capture;
        call->program->users++;
        TW_TRY(TW_ON(&call->stream, graphs->attach, release_program, call->program, error));
    }
    for (const tw_input *input = call->inputs; input < call->inputs + call->program->interface.argument_count; input++)
        if (input->pinned) TW_TRY(tw_block_share(input->pinned->block, &call->stream, error));
    return tw_block_share(call->status_word, &call->stream, error);
}

tw_status tw_leave_stream(tw_call *call, tw_error **error) {
    if (call->stream.capture) return share_with_graph(call, error);
    if (!call->program->backend->async) return TW_OK;
    TW_TRY(TW_ON(&call->stream, async->mark, false, &call->fence, error));
    call->is_busy = true;
    return TW_OK;
}

tw_status tw_wait_for_stream(tw_call *call, tw_error **error) {
    TW_TRY(tw_stream_wait(&call->stream, error));
    call->is_busy = false;
    return tw_report_fault(call, error);
}
