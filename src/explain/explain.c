/* The public API: explaining a call's kernels. */
#include "explain/explanation.h"
#include "explain/roofs.h"

#include <string.h>

typedef const char *renderer(tw_context *ctx, const tw_explanation *explanation);
static renderer *const renderers[] = {[TW_FORMAT_TEXT] = tw_explanation_text,
                                      [TW_FORMAT_JSON] = tw_explanation_json,
                                      [TW_FORMAT_HTML] = tw_explanation_html};

typedef struct {
    const tw_call *call;
    tw_instance *instance;
    tw_format_kind format;
    tw_explanation explanation;
    const char *text;
} explain_job;

static void gather(tw_context *ctx, void *data) {
    explain_job *job = data;
    job->explanation = tw_gather_explanation(ctx, job->call, job->instance);
}

static void render(tw_context *ctx, void *data) {
    explain_job *job = data;
    job->text = renderers[job->format](ctx, &job->explanation);
}

static tw_status explain(tw_context *ctx, explain_job *job, char **out, tw_error **error) {
    tw_explanation *e = &job->explanation;
    TW_TRY(tw_protect(ctx, gather, job, error));
    if (job->format == TW_FORMAT_HTML && e->total_ms > 0)
        TW_TRY(tw_measure_roofs(job->call->device, &e->peak_gflops, &e->peak_gbytes, error));
    TW_TRY(tw_protect(ctx, render, job, error));
    *out = strdup(job->text);
    return *out ? TW_OK : tw_fail_no_memory(error);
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

    tw_context *ctx = tw_context_create(job.instance->ctx);
    const tw_status status = ctx ? explain(ctx, &job, out, error) : tw_fail_no_memory(error);
    tw_context_free(ctx);
    return status;
}
