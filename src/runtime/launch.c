/* Handing work to the device: launches and copies, their trace, the status word, and the guard bands after each. */
#include "runtime/call.h"

#include <inttypes.h>
#include <stdlib.h>

static const uint32_t no_fault = UINT32_MAX;

static tw_status clear_status_word(tw_call *call, tw_error **error) {
    tw_driver *driver = call->device->driver;
    if (!call->status_word)
        TW_TRY(tw_device_allocate(call->device, sizeof no_fault, TW_NOWHERE, &call->status_word, error));
    const tw_status status = driver->backend->write(driver, call->status_word, 0, &no_fault, sizeof no_fault, error);
    if (status) {
        tw_device_release(call->device, call->status_word);
        call->status_word = NULL;
    }
    return status;
}

tw_status tw_report_fault(tw_call *call, tw_error **error) {
    TW_TRY(tw_queue_flush(&call->queue, error));
    if (!call->may_have_fault) return TW_OK;
    tw_driver *driver = call->device->driver;
    uint32_t id;
    TW_TRY(driver->backend->read(driver, &id, call->status_word, 0, sizeof id, error));
    call->may_have_fault = false;
    if (id == no_fault) return TW_OK;
    TW_TRY(clear_status_word(call, error));
    if (id < 1 || id > (uint32_t)call->instance->plan.checks.count)
        return tw_fail(error, TW_DEVICE_FAILED, "a kernel reported fault %" PRIu32 ", which the program lacks", id);
    return tw_fail_check(&call->instance->plan, (int)id, 0, NULL, error);
}

tw_status tw_copy_allocation(tw_call *call, tw_allocation *to, const tw_allocation *from, tw_error **error) {
    if (!from->bytes) return TW_OK;
    TW_TRY(tw_queue_flush(&call->queue, error));
    call->statistics.kernels++;
    tw_driver *driver = call->device->driver;
    return driver->backend->copy(driver, to->memory, from->memory, (size_t)from->bytes, error);
}

static tw_status record(tw_call *call, tw_launch_info info, tw_error **error) {
    if (call->statistics.launch_count == call->launch_capacity) {
        const int64_t capacity = 2 * call->launch_capacity + 8;
        tw_launch_info *larger = reallocarray(call->launches, (size_t)capacity, sizeof *larger);
        if (!larger) return tw_fail_no_memory(error);
        call->launches = larger;
        call->launch_capacity = capacity;
    }
    call->launches[call->statistics.launch_count++] = info;
    return TW_OK;
}

static tw_status launch_traced(tw_call *call, const tw_variant *variant, const tw_launch *launch, tw_error **error) {
    tw_driver *driver = call->device->driver;
    const tw_planned_dispatch *dispatch = &call->instance->plan.dispatches.items[variant->dispatch];
    const bool is_timed = call->trace == TW_TRACE_TIMES;
    if (is_timed) TW_TRY(driver->backend->wait(driver, error));
    const int64_t start = tw_nanoseconds();
    TW_TRY(driver->backend->launch(driver, launch, error));
    if (is_timed) TW_TRY(driver->backend->wait(driver, error));
    const double ms = is_timed ? (double)(tw_nanoseconds() - start) / 1e6 : 0;
    const tw_launch_info info = {.op = dispatch->op,
                                 .schedule = variant->schedule,
                                 .line = dispatch->loc.line,
                                 .workgroups = launch->workgroups,
                                 .ms = ms,
                                 .kernel = variant->dispatch};
    return record(call, info, error);
}

/* Work on constants is not held back, since other threads rely on it once it is marked as done. */
static tw_status submit(tw_call *call, const tw_variant *variant, const tw_launch *launch, bool is_constant,
                        tw_error **error) {
    tw_driver *driver = call->device->driver;
    call->statistics.kernels += !is_constant;
    if (call->trace && !is_constant) return launch_traced(call, variant, launch, error);
    if (is_constant || call->heap.is_guarded) return driver->backend->launch(driver, launch, error);
    return tw_queue_launch(&call->queue, launch, error);
}

static tw_status check_bands(tw_call *call, const tw_variant *variant, const tw_allocation *buffer, tw_error **error) {
    if (!tw_is_guarded(buffer) || call->damage_status) return TW_OK;
    const tw_planned_dispatch *dispatch = &call->instance->plan.dispatches.items[variant->dispatch];
    bool is_damaged;
    int64_t offset;
    TW_TRY(tw_find_damage(call->device->driver, buffer, &is_damaged, &offset, error));
    if (is_damaged)
        call->damage_status = tw_fail_at(&call->damage, TW_MISMATCH, dispatch->loc,
                                         "the kernel for %s (%s) wrote out of bounds: it damaged a guard band at byte "
                                         "%" PRId64 " of a buffer of %" PRId64 " bytes",
                                         dispatch->op, variant->schedule, offset, buffer->bytes);
    return TW_OK;
}

tw_status tw_launch_kernel(tw_call *call, const tw_variant *variant, const tw_planned_launch *planned,
                           tw_allocation *const *buffers, tw_error **error) {
    const int64_t workgroups = tw_evaluate(&call->evaluator, &variant->code, planned->workgroups);
    if (!workgroups) return TW_OK;
    if (workgroups < 0)
        return tw_fail_at(error, TW_UNSUPPORTED, call->instance->plan.dispatches.items[variant->dispatch].loc,
                          "the number of workgroup tiles overflows");
    if (planned->has_status && !call->status_word) TW_TRY(clear_status_word(call, error));
    call->may_have_fault |= planned->has_status;

    const int buffer_count = planned->tensors.count, symbol_count = planned->symbols.count;
    tw_memory memories[buffer_count + 1];
    int64_t symbols[symbol_count + 1];
    for (int i = 0; i < buffer_count; i++) memories[i] = buffers[i]->memory;
    memories[buffer_count] = call->status_word;
    for (int i = 0; i < symbol_count; i++)
        symbols[i] = tw_evaluate(&call->evaluator, &variant->code, planned->symbols.items[i]);
    const tw_launch launch = {.entry = planned->entry,
                              .workgroups = workgroups,
                              .threads = planned->threads,
                              .local_bytes = planned->local_bytes,
                              .buffer_count = buffer_count + planned->has_status,
                              .symbol_count = symbol_count,
                              .buffers = memories,
                              .symbols = symbols,
                              .map_count = planned->map_count};

    TW_TRY(submit(call, variant, &launch, planned->is_constant, error));
    for (int i = 0; i < buffer_count && call->heap.is_guarded; i++)
        TW_TRY(check_bands(call, variant, buffers[i], error));
    return TW_OK;
}
