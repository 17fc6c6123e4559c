/* The public API: calls, their inputs and outputs, and running them. */
#include "runtime/run/call.h"

#include <stdlib.h>

tw_status tw_call_create(tw_program *program, tw_call **out, tw_error **error) {
    tw_call *call = malloc(sizeof *call);
    tw_input *inputs = calloc((size_t)program->interface.argument_count + 1, sizeof *inputs);
    tw_output *outputs = calloc((size_t)program->interface.result_count + 1, sizeof *outputs);
    *out = NULL;
    if (!call || !inputs || !outputs) {
        free(call);
        free(inputs);
        free(outputs);
        return tw_fail_no_memory(error);
    }
    program->users++;
    *call = (tw_call){.program = program,
                      .device = program->device,
                      .inputs = inputs,
                      .outputs = outputs,
                      .is_changed = true,
                      .heap = {program->device, &call->stream},
                      .queue = {&call->stream},
                      .stream = tw_default_stream(program->device->driver),
                      .next_stream = program->device->driver->stream,
                      .stopwatch = {program->device, &call->stream},
                      .evaluator = {.read = tw_read_element, .data = call}};
    *out = call;
    return TW_OK;
}

/* `direct` is about to describe other memory. A result that lies there goes with it, unless it is all of `pinned`,
 * which may be NULL. */
static void detach_results(tw_call *call, const tw_allocation *direct, tw_allocation *pinned) {
    const bool survives = pinned && pinned->memory == direct->memory && pinned->bytes == direct->bytes;
    for (int i = 0; i < call->program->interface.result_count && direct->users; i++) {
        tw_output *output = &call->outputs[i];
        if (output->held != direct) continue;
        tw_heap_release(&call->heap, &output->held);
        if (survives) output->held = tw_add_user(pinned);
    }
    call->is_changed = true;
}

/* Takes over the caller's use of `pinned`, which may be NULL. */
static void replace_input(tw_call *call, tw_input *input, const tw_view *view, tw_allocation *pinned) {
    detach_results(call, &input->direct, input->pinned);
    tw_heap_release(&call->heap, &input->pinned);
    input->is_set = true;
    input->has_copy = false;
    input->view = *view;
    input->pinned = pinned;
}

void tw_call_free(tw_call *call) {
    if (!call) return;
    (void)tw_wait_for_fence(call, NULL);
    if (tw_enter_stream(call, NULL)) call->stream = tw_side_stream(call->device->driver);
    tw_free_inspection(call);
    tw_drop_results(call);
    for (int i = 0; i < call->program->interface.argument_count; i++)
        tw_heap_release(&call->heap, &call->inputs[i].pinned);
    for (int i = 0; i < call->program->interface.result_count; i++)
        tw_heap_release(&call->heap, &call->outputs[i].host_copy);
    tw_queue_clear(&call->queue);
    tw_heap_clear(&call->heap);
    tw_stopwatch_clear(&call->stopwatch);
    tw_block_release(call->status_word, &call->stream);
    if (call->fence) call->program->backend->async->drop_event(call->device->driver, call->fence);
    tw_evaluator_clear(&call->evaluator);
    tw_program_free(call->program);
    free(call->tensors);
    free(call->symbols);
    free(call->launches);
    free(call->inputs);
    free(call->outputs);
    free(call);
}

void tw_call_set_stream(tw_call *call, void *stream) {
    call->next_stream = stream ? stream : call->device->driver->stream;
}

void tw_call_set_allocator(tw_call *call, const tw_allocator *allocator) {
    call->heap.allocator = allocator ? *allocator : (tw_allocator){0};
}

static tw_status check_input(const tw_call *call, int argument, const DLTensor *tensor, tw_view *view,
                             tw_error **error) {
    const tw_interface *interface = &call->program->interface;
    if (argument < 0 || argument >= interface->argument_count)
        return tw_fail(error, TW_INVALID, "there is no argument %d: @%s has %d", argument, interface->name,
                       interface->argument_count);
    if (interface->arguments[argument]->is_bound)
        return tw_fail(error, TW_INVALID, "argument %d is bound to a constant, so it takes no input", argument);
    TW_TRY(tw_view_of(tensor, "argument", argument, view, error));
    return tw_view_check(view, interface->arguments[argument], call->device, "argument", argument, error);
}

static bool lies_in(const tw_call *call, const tw_view *view, const tw_allocation *own) {
    if (!own || (own->ownership != TW_OWNED && own->ownership != TW_LOOSE)) return false;
    void *start = own->memory ? own->memory : (void *)own->host;
    const DLDevice place = own->memory ? call->device->info.memory : (DLDevice){kDLCPU};
    const tw_view whole = tw_dense_view(start, place, tw_dtype_of(TW_I8), 1, &own->bytes);
    return tw_views_overlap(&whole, view);
}

/* The call's own memory in which `view` lies, with one more user so that it stays as it is; or NULL. */
static tw_allocation *pin(const tw_call *call, const tw_view *view) {
    for (int i = 0; i < call->program->interface.result_count; i++) {
        const tw_output *output = &call->outputs[i];
        if (lies_in(call, view, output->held)) return tw_add_user(output->held);
        if (lies_in(call, view, output->host_copy)) return tw_add_user(output->host_copy);
    }
    for (int i = 0; i < call->program->interface.argument_count; i++)
        if (lies_in(call, view, call->inputs[i].pinned)) return tw_add_user(call->inputs[i].pinned);
    return NULL;
}

tw_status tw_call_set_input(tw_call *call, int argument, const DLTensor *tensor, tw_error **error) {
    tw_view view;
    TW_TRY(check_input(call, argument, tensor, &view, error));
    if (call->inputs[argument].pinned) TW_TRY(tw_enter_stream(call, error));
    replace_input(call, &call->inputs[argument], &view, pin(call, &view));
    return TW_OK;
}

tw_status tw_call_upload_input(tw_call *call, int argument, const DLTensor *tensor, tw_error **error) {
    tw_view view;
    tw_allocation *upload;
    TW_TRY(check_input(call, argument, tensor, &view, error));
    TW_TRY(tw_enter_stream(call, error));
    TW_TRY(tw_allocate_loose(&call->heap, view.bytes, false, &upload, error));
    tw_status status = tw_block_share(upload->block, &call->stream, error);
    if (!status) status = tw_view_to_device(&view, &call->stream, upload->memory, error);
    /* Arguments need not outlive a function, and the device reads its own memory only later. */
    if (!status)
        status = tw_view_is_on_host(&view) || call->stream.capture ? tw_leave_stream(call, error)
                                                                   : tw_stream_wait(&call->stream, error);
    if (status) {
        tw_heap_release(&call->heap, &upload);
        return status;
    }

    tw_input *input = &call->inputs[argument];
    const bool has_copy = view.bytes <= (int64_t)sizeof input->copy && tw_view_is_on_host(&view) &&
                          !call->program->interface.arguments[argument]->is_donated;
    if (has_copy) (void)tw_view_to_host(&view, NULL, input->copy, NULL);
    const tw_view uploaded =
        tw_dense_view(upload->memory, call->device->info.memory, view.dtype, view.rank, view.sizes);
    replace_input(call, input, &uploaded, upload);
    input->has_copy = has_copy;
    return TW_OK;
}

tw_status tw_call_set_output(tw_call *call, int result, const DLTensor *tensor, tw_error **error) {
    TW_TRY(tw_check_result_number(call, result, error));
    tw_output *output = &call->outputs[result];
    tw_view view = {0};
    if (tensor) {
        TW_TRY(tw_view_of(tensor, "result", result, &view, error));
        TW_TRY(tw_view_check(&view, call->program->interface.results[result], call->device, "result", result, error));
    }
    detach_results(call, &output->direct, NULL);
    output->target = view;
    output->has_target = tensor;
    return TW_OK;
}

static tw_status run(tw_call *call, tw_run_kind kind, tw_error **error) {
    tw_free_inspection(call);
    return tw_run(call, kind, error);
}

tw_status tw_call_start(tw_call *call, tw_error **error) { return run(call, (tw_run_kind){0}, error); }
tw_status tw_call_run(tw_call *call, tw_error **error) { return run(call, (tw_run_kind){.waits = true}, error); }

tw_status tw_call_time(tw_call *call, tw_caches caches, tw_error **error) {
    return run(call, (tw_run_kind){.is_timed = true, .caches = caches}, error);
}

/* Once a graph has taken a run, any work on the stream may be a replay of it. */
tw_status tw_call_wait(tw_call *call, tw_error **error) {
    tw_status status = tw_enter_stream(call, error);
    if (!status)
        status = (call->is_busy || call->capture) && !call->stream.capture ? tw_wait_for_stream(call, error)
                                                                           : tw_report_fault(call, error);
    if (status) tw_drop_results(call);
    return status;
}

void tw_call_set_trace(tw_call *call, tw_trace trace) { call->trace = trace; }

const tw_statistics *tw_call_statistics(const tw_call *call) { return &call->statistics; }

const tw_launch_info *tw_call_launch(const tw_call *call, int64_t index) {
    return index >= 0 && index < call->statistics.launch_count ? &call->launches[index] : NULL;
}
