/* The public API: modules. */
#include "runtime/module.h"

#include "mlir/read.h"

typedef struct {
    const char *text;
    size_t size;
    const char *function;
    tw_module *module;
} parse_job;

static void parse(tw_context *ctx, void *data) {
    parse_job *job = data;
    job->module = tw_module_of(ctx, tw_mlir_read(ctx, job->text, job->size, job->function));
}

tw_status tw_module_parse(const char *text, size_t size, const char *function, tw_module **out, tw_error **error) {
    parse_job job = {text, size, function};
    tw_context *ctx = tw_context_create(NULL);
    const tw_status status = ctx ? tw_protect(ctx, parse, &job, error) : tw_fail_no_memory(error);
    if (status) tw_context_free(ctx);
    *out = job.module;
    return status;
}

void tw_module_free(tw_module *module) {
    if (module && !--module->users) tw_context_free(module->ctx);
}

const tw_interface *tw_module_interface(const tw_module *module) { return &module->interface; }

const char *tw_module_warning(const tw_module *module, int index) {
    const tw_function *function = module->function;
    return index >= 0 && index < function->warnings.count ? function->warnings.items[index] : NULL;
}
