/* The public API: explaining a call's kernels. */
#include "api/text.h"
#include "explain/explanation.h"
#include "explain/roofs.h"

typedef const char *renderer(tw_context *ctx, const tw_explanation *explanation);
static renderer *const renderers[] = {[TW_FORMAT_TEXT] = tw_explanation_text,
                                      [TW_FORMAT_JSON] = tw_explanation_json,
                                      [TW_FORMAT_HTML] = tw_explanation_html};

typedef struct {
    const tw_call *call;
    tw_instance *instance;
    tw_format_kind format;
    double peak_gflops, peak_gbytes;
} explain_job;

static const char *explain(tw_context *ctx, void *data) {
    const explain_job *job = data;
    tw_explanation e = tw_gather_explanation(ctx, job->call, job->instance);
    e.peak_gflops = job->peak_gflops;
    e.peak_gbytes = job->peak_gbytes;
    return renderers[job->format](ctx, &e);
}

static bool is_timed(const tw_call *call) {
    const tw_launch_info *traced;
    for (int64_t i = 0; (traced = tw_call_launch(call, i)); i++)
        if (traced->ms > 0) return true;
    return false;
}

tw_status tw_call_explain(tw_call *call, tw_format_kind format, char **out, tw_error **error) {
    *out = NULL;
    tw_program *program = call->program;
    explain_job job = {call, call->instance, format};
    if ((unsigned)format >= TW_COUNT(renderers))
        return tw_fail(error, TW_INVALID, "there is no format %d", (int)format);
    TW_TRY(tw_require_function(program->module, "explain it", error));
    if (tw_device_is_reference(call->device))
        return tw_fail(error, TW_UNSUPPORTED,
                       "the reference interpreter has no kernels to explain; choose another device");
    if (!job.instance && program->options.specializes && program->dynamic_size_count)
        return tw_fail(error, TW_INVALID,
                       "a program that specialises has no kernels until the sizes of its inputs are known");
    if (!job.instance) TW_TRY(tw_program_instance(program, NULL, &job.instance, error));
    if (format == TW_FORMAT_HTML && is_timed(call))
        TW_TRY(tw_measure_roofs(call->device, &job.peak_gflops, &job.peak_gbytes, error));
    return tw_write_text(job.instance->ctx, explain, &job, out, error);
}
