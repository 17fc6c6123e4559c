/* Run-time checks that fail. Kernels report theirs through a status word that the host can read without waiting. */
#include "runtime/run/call.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { NO_FAULT_BYTE = 0xff };
static const uint32_t no_fault = UINT32_MAX;

/* No queued work uses the word. */
static tw_status clear_status_word(tw_call *call, tw_error **error) {
    const tw_async_backend *async = call->program->backend->async;
    *call->status_word->word = no_fault;
    if (!async || !async->refresh_word) return TW_OK;
    tw_stream side = tw_side_stream(call->device->driver);
    TW_TRY(TW_ON(&side, fill, call->status_word->memory, 0, NO_FAULT_BYTE, sizeof no_fault, error));
    return tw_stream_wait(&side, error);
}

tw_status tw_expect_faults(tw_call *call, tw_error **error) {
    if (!call->status_word) {
        TW_TRY(tw_block_allocate_word(call->device, &call->status_word, error));
        const tw_status status = clear_status_word(call, error);
        if (status) {
            tw_block_release(call->status_word, &call->stream);
            call->status_word = NULL;
            return status;
        }
    }
    call->has_stale_status = true;
    return TW_OK;
}

tw_status tw_flush_call(tw_call *call, tw_error **error) {
    const tw_async_backend *async = call->program->backend->async;
    TW_TRY(tw_queue_flush(&call->queue, error));
    if (!call->has_stale_status || !async || !async->refresh_word) return TW_OK;
    call->has_stale_status = false;
    const tw_shared_word word = {call->status_word->memory, call->status_word->word};
    return async->refresh_word(&call->stream, word, error);
}

/* Every instance numbers the checks alike, so it does not matter which of them ran the kernel. */
tw_status tw_report_fault(tw_call *call, tw_error **error) {
    if (!call->status_word || *call->status_word->word == no_fault) return TW_OK;
    if (!call->stream.capture) TW_TRY(tw_stream_wait(&call->stream, error)); /* or runs behind it would repeat it */
    const uint32_t id = *call->status_word->word;
    const tw_host_plan *plan = &call->program->instances->plan;
    TW_TRY(clear_status_word(call, error));
    if (id < 1 || id > (uint32_t)plan->checks.count)
        return tw_fail(error, TW_DEVICE_FAILED, "a kernel reported fault %" PRIu32 ", which the program lacks", id);
    return tw_fail_check(plan, (int)id, 0, NULL, error);
}

tw_status tw_fail_check(const tw_host_plan *plan, int id, int count, const int64_t *values, tw_error **error) {
    const tw_check *check = &plan->checks.items[id - 1];
    char *message = NULL;
    size_t size;
    FILE *text = open_memstream(&message, &size);
    if (!text) return tw_fail_no_memory(error);
    for (const char *c = check->message; *c; c++) {
        if (c[0] == '{' && c[1] >= '0' && c[1] < '0' + count && c[2] == '}') {
            (void)fprintf(text, "%" PRId64, values[c[1] - '0']);
            c += 2;
        } else {
            (void)fputc(*c, text);
        }
    }
    const bool is_whole = !fclose(text) && message;
    const tw_status status =
        is_whole ? tw_fail_at(error, TW_INVALID, check->loc, "%s", message) : tw_fail_no_memory(error);
    free(message);
    return status;
}
