/* The public API: calls, their inputs and outputs, and running them. */
#include "runtime/call.h"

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
    *call = (tw_call){program,
                      program->device,
                      inputs,
                      outputs,
                      .is_changed = true,
                      .heap = {program->device},
                      .queue = {program->device->driver},
                      .evaluator = {.read = tw_read_element, .data = call}};
    *out = call;
    return TW_OK;
}

/* The caller's memory is about to go, and any result that lies there with it. */
static void forget_results_in(tw_call *call, const tw_allocation *direct) {
    for (int i = 0; i < call->program->interface.result_count; i++)
        if (call->outputs[i].held == direct) tw_heap_release(&call->heap, &call->outputs[i].held);
    call->is_changed = true;
}

static void clear_input(tw_call *call, tw_input *input) {
    forget_results_in(call, &input->direct);
    tw_heap_release(&call->heap, &input->pinned);
    tw_device_release(call->device, input->uploaded);
    input->uploaded = NULL;
    input->is_set = input->has_copy = false;
}

void tw_call_free(tw_call *call) {
    if (!call) return;
    (void)tw_call_wait(call, NULL);
    tw_free_inspection(call);
    tw_drop_results(call);
    for (int i = 0; i < call->program->interface.argument_count; i++) clear_input(call, &call->inputs[i]);
    for (int i = 0; i < call->program->interface.result_count; i++) free(call->outputs[i].host_copy);
    tw_queue_clear(&call->queue);
    tw_heap_clear(&call->heap);
    tw_device_release(call->device, call->status_word);
    tw_evaluator_clear(&call->evaluator);
    tw_program_free(call->program);
    free(call->tensors);
    free(call->symbols);
    free(call->launches);
    free(call->inputs);
    free(call->outputs);
    free(call);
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

/* The call's own memory in which `view` lies, with one more user so that runs leave it alone; or NULL. */
static tw_allocation *pin(const tw_call *call, const tw_view *view) {
    for (int i = 0; i < call->heap.count; i++) {
        tw_allocation *block = call->heap.blocks[i];
        if (!block->users) continue;
        const tw_view whole =
            tw_dense_view(block->memory, call->device->info.memory, tw_dtype_of(TW_I8), 1, &block->bytes);
        if (tw_views_overlap(&whole, view)) return tw_add_user(block);
    }
    return NULL;
}

tw_status tw_call_set_input(tw_call *call, int argument, const DLTensor *tensor, tw_error **error) {
    tw_view view;
    TW_TRY(check_input(call, argument, tensor, &view, error));
    tw_input *input = &call->inputs[argument];
    tw_allocation *pinned = pin(call, &view);
    tw_memory uploaded = view.data == input->uploaded ? input->uploaded : NULL; /* a result that updated it in place */
    if (uploaded) input->uploaded = NULL;
    clear_input(call, input);
    input->view = view;
    input->pinned = pinned;
    input->uploaded = uploaded;
    input->is_set = true;
    return TW_OK;
}

tw_status tw_call_upload_input(tw_call *call, int argument, const DLTensor *tensor, tw_error **error) {
    tw_view view;
    tw_memory memory;
    TW_TRY(check_input(call, argument, tensor, &view, error));
    TW_TRY(tw_device_allocate(call->device, view.bytes, TW_NOWHERE, &memory, error));
    tw_status status = tw_view_to_device(&view, call->device, memory, error);
    if (!status && !tw_view_is_on_host(&view)) status = call->program->backend->wait(call->device->driver, error);
    if (status) {
        tw_device_release(call->device, memory);
        return status;
    }
    tw_input *input = &call->inputs[argument];
    const bool has_copy = view.bytes <= (int64_t)sizeof input->copy && tw_view_is_on_host(&view) &&
                          !call->program->interface.arguments[argument]->is_donated;
    if (has_copy) (void)tw_view_to_host(&view, call->device, input->copy, NULL);
    clear_input(call, input);
    input->view = tw_dense_view(memory, call->device->info.memory, view.dtype, view.rank, view.sizes);
    input->uploaded = memory;
    input->has_copy = has_copy;
    input->is_set = true;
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
    forget_results_in(call, &output->direct);
    output->target = view;
    output->has_target = tensor;
    return TW_OK;
}

tw_status tw_call_start(tw_call *call, tw_error **error) {
    tw_free_inspection(call);
    return tw_start_run(call, false, error);
}

tw_status tw_call_wait(tw_call *call, tw_error **error) {
    if (!call->is_busy) return TW_OK;
    call->is_busy = false;
    tw_status status = call->program->backend->wait(call->device->driver, error);
    if (!status) status = tw_report_fault(call, error);
    if (status) tw_drop_results(call);
    return status;
}

tw_status tw_call_run(tw_call *call, tw_error **error) {
    TW_TRY(tw_call_start(call, error));
    return tw_call_wait(call, error);
}

void tw_call_set_trace(tw_call *call, tw_trace trace) { call->trace = trace; }

const tw_statistics *tw_call_statistics(const tw_call *call) { return &call->statistics; }

const tw_launch_info *tw_call_launch(const tw_call *call, int64_t index) {
    return index >= 0 && index < call->statistics.launch_count ? &call->launches[index] : NULL;
}
