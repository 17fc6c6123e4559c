/* The public API: modules. */
#include "runtime/program/module.h"

#include "bundle/bundle.h"
#include "mlir/parse/text_limits.h"
#include "mlir/read.h"

typedef struct {
    const char *text;
    size_t size;
    const char *function;
    bool is_mapped;
    tw_module *module;
} parse_job;

static void parse(tw_context *ctx, void *data) {
    parse_job *job = data;
    job->module = tw_module_of(ctx, tw_mlir_read(ctx, job->text, job->size, job->is_mapped, job->function));
}

static void load(tw_context *ctx, void *data) {
    parse_job *job = data;
    const tw_bundle *bundle = tw_bundle_read(ctx, job->text, job->size);
    job->module = TW_COPY(ctx, (&(tw_module){1, ctx, .interface = bundle->interface, .bundle = bundle}), 1);
}

static tw_status make_module(void (*reader)(tw_context *, void *), parse_job job, tw_module **out, tw_error **error) {
    *out = NULL;
    if (job.size > (size_t)TW_MAX_FILE_GIB << 30)
        return tw_fail(error, TW_UNSUPPORTED, "the program is larger than the limit of %d GiB", TW_MAX_FILE_GIB);
    tw_context *ctx = tw_context_create(NULL);
    const tw_status status = ctx ? tw_protect(ctx, reader, &job, error) : tw_fail_no_memory(error);
    if (status) tw_context_free(ctx);
    *out = job.module;
    return status;
}

static tw_status parse_text(parse_job job, tw_module **out, tw_error **error) {
    *out = NULL;
    if (tw_is_bundle(job.text, job.size)) return tw_fail(error, TW_INVALID, "this is a compiled bundle, not MLIR text");
    return make_module(parse, job, out, error);
}

tw_status tw_module_parse(const char *text, size_t size, const char *function, tw_module **out, tw_error **error) {
    return parse_text((parse_job){text, size, function}, out, error);
}

tw_status tw_module_parse_mapped(const char *text, size_t size, const char *function, tw_module **out,
                                 tw_error **error) {
    return parse_text((parse_job){text, size, function, true}, out, error);
}

tw_status tw_module_load(const void *bundle, size_t size, tw_module **out, tw_error **error) {
    return make_module(load, (parse_job){bundle, size}, out, error);
}

const tw_interface *tw_module_interface(const tw_module *module) { return &module->interface; }

const char *tw_module_warning(const tw_module *module, int index) {
    const tw_function *function = module->function;
    return function && index >= 0 && index < function->warnings.count ? function->warnings.items[index] : NULL;
}
