/* The public API: compiling, for a device or into text. */
#include "bundle/bundle.h"
#include "mlir/print/print.h"
#include "runtime/program/batch.h"
#include "runtime/program/tuning_key.h"

#include <string.h>

static tw_status compile_static_kernels(tw_program *program, tw_error **error) {
    if (tw_device_is_reference(program->device)) return TW_OK;
    if (program->options.specializes && program->dynamic_size_count) return TW_OK;
    tw_instance *instance;
    TW_TRY(tw_program_instance(program, NULL, &instance, error));
    return tw_run_batch(program, instance, tw_request_static, tw_batch_load, NULL, error);
}

static tw_status take_module(tw_program *program, tw_error **error) {
    enum { CALLER_AND_PROGRAM = 2 };
    if (!program->options.donates_module || strcmp(program->backend->name, "cpu") != 0) return TW_OK;
    if (program->module->users > CALLER_AND_PROGRAM)
        return tw_fail(error, TW_INVALID, "the module cannot be donated while another program uses it");
    program->module->is_donated = true;
    return TW_OK;
}

tw_status tw_compile(tw_module *module, tw_device *device, const tw_options *options, tw_program **out,
                     tw_error **error) {
    if (module->bundle) return tw_load_bundle(module, device, options, out, error);
    *out = NULL;
    TW_TRY(tw_require_function(module, "compile it again", error));
    TW_TRY(tw_program_create(module, device, options, out, error));
    tw_options *own = &(*out)->options;
    if (!own->ignores_tuning && !own->find_schedule) own->find_schedule = tw_find_tuned_schedule;
    TW_TRY(tw_program_settle(compile_static_kernels(*out, error), out));
    return tw_program_settle(take_module(*out, error), out);
}

const tw_interface *tw_program_interface(const tw_program *program) { return &program->interface; }

static tw_status hand_over_text(const char *text, char **out, tw_error **error) {
    *out = strdup(text);
    return *out ? TW_OK : tw_fail_no_memory(error);
}

typedef struct {
    const tw_batch *batch;
    const char *text;
} source_job;

static void write_source(tw_context *ctx, void *data) {
    source_job *job = data;
    tw_kernel_list kernels = {0};
    TW_EACH (request, job->batch->requests) {
        const tw_dispatch *dispatch = job->batch->instance->dispatches[request->dispatch].source;
        tw_text ops = {0};
        TW_EACH (op, dispatch->ops)
            tw_text_printf(ctx, &ops, "%s%s (line %u)", ops.size ? ", " : "", (*op)->name, (*op)->loc.line);
        for (int i = 0, count = request->variant->launches.count; i < count; i++) {
            request->kernels[i].comment = tw_format(ctx, "// dispatch %d%s: %s\n// schedule: %s\n", request->dispatch,
                                                    count > 1 ? tw_format(ctx, ", launch %d of %d", i + 1, count) : "",
                                                    ops.chars, request->variant->schedule);
            TW_PUSH(ctx, kernels, request->kernels[i]);
        }
    }
    job->text = kernels.count
                    ? tw_print_source(ctx, job->batch->program->backend->dialect, kernels.count, kernels.items)
                    : "/* This program needs no kernel. */\n";
}

static tw_status print_source(tw_batch *batch, void *out, tw_error **error) {
    source_job job = {batch};
    TW_TRY(tw_protect(batch->ctx, write_source, &job, error));
    return hand_over_text(job.text, out, error);
}

tw_status tw_emit_source(tw_module *module, const char *target, const char *architecture, const tw_options *options,
                         char **out, tw_error **error) {
    *out = NULL;
    tw_program *program;
    tw_instance *instance;
    TW_TRY(tw_program_for_target(module, target, architecture, options, &program, error));
    tw_status status = tw_program_instance(program, NULL, &instance, error);
    if (!status) status = tw_run_batch(program, instance, tw_request_general, print_source, out, error);
    tw_program_free(program);
    return status;
}

typedef struct {
    const tw_function *function;
    tw_tiling tiling;
    const char *text;
} print_job;

static void print_tiled(tw_context *ctx, void *data) {
    print_job *job = data;
    job->text = tw_mlir_print_tiled(ctx, tw_fuse(ctx, job->function, &(tw_fuse_options){.needs_known_stores = true}),
                                    &job->tiling);
}

static void print_whole(tw_context *ctx, void *data) {
    print_job *job = data;
    job->text = tw_mlir_print(ctx, job->function);
}

static tw_status print_module(tw_module *module, void (*print)(tw_context *, void *), tw_tiling tiling, char **out,
                              tw_error **error) {
    *out = NULL;
    TW_TRY(tw_require_function(module, "print it as MLIR", error));
    print_job job = {module->function, tiling};
    tw_context *ctx = tw_context_create(module->ctx);
    tw_status status = ctx ? tw_protect(ctx, print, &job, error) : tw_fail_no_memory(error);
    if (!status) status = hand_over_text(job.text, out, error);
    tw_context_free(ctx);
    return status;
}

tw_status tw_emit_tiled_mlir(tw_module *module, const tw_options *options, char **out, tw_error **error) {
    tw_tiling tiling = {0};
    if (options)
        tiling = options->has_schedule && !tw_options_have_tiling(options) ? options->schedule.tiling : options->tiling;
    return print_module(module, print_tiled, tiling, out, error);
}

tw_status tw_emit_mlir(tw_module *module, char **out, tw_error **error) {
    return print_module(module, print_whole, (tw_tiling){0}, out, error);
}
