/* Running one trial. A device is checked by tw_call_check. Results from elsewhere, the oracle's or those of tiled text,
 * are held to the same tolerances, which only the reference's own interface gives. */
#include "trial.h"

#include "runtime/run/inspect.h"

#include <err.h>
#include <ftw.h>
#include <inttypes.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TIME_LIMIT_SECONDS = 600, ORACLE_CANNOT_RUN = 3 };

/* The process of one trial. It ends at the first verdict, and the system frees what it holds. */
typedef struct {
    tw_context *ctx;
    const trial *trial;
    program program;
    outcome *outcome;
    tw_error *error;
} attempt;

static _Noreturn void conclude(const attempt *a, verdict v, const char *message) {
    a->outcome->verdict = v;
    snprintf(a->outcome->message, sizeof a->outcome->message, "%s", message);
    _exit(0);
}

static void require(const attempt *a, tw_status status) {
    if (status == TW_OK) return;
    const bool is_refusal = a->trial->schedule[0] && (status == TW_INVALID || status == TW_UNSUPPORTED) &&
                            strstr(tw_error_message(a->error), "schedule");
    conclude(a,
             status == TW_MISMATCH ? WRONG_RESULT
             : is_refusal          ? SKIPPED
                                   : FAILED,
             tw_format(a->ctx, "line %u: %s", tw_error_line(a->error), tw_error_message(a->error)));
}

static tw_options *options_of(attempt *a) {
    const trial *t = a->trial;
    tw_options *options;
    require(a, tw_options_create(&options, &a->error));
    if (t->size_count) require(a, tw_options_set_tile_sizes(options, t->size_count, t->sizes, &a->error));
    if (t->order_count) require(a, tw_options_set_interchange(options, t->order_count, t->order, &a->error));
    if (t->schedule[0]) require(a, tw_options_set_schedule(options, t->schedule, &a->error));
    tw_options_set_specialize(options, t->specializes);
    return options;
}

static tw_module *parse(attempt *a, const char *text) {
    tw_module *module;
    require(a, tw_module_parse(text, strlen(text), NULL, &module, &a->error));
    return module;
}

static tw_call *prepare_call(attempt *a, const char *text, const char *device_id, const tw_options *options) {
    tw_device *device;
    tw_program *compiled;
    tw_call *call;
    require(a, tw_device_open(device_id, NULL, &device, &a->error));
    require(a, tw_compile(parse(a, text), device, options, &compiled, &a->error));
    require(a, tw_call_create(compiled, &call, &a->error));
    for (int i = 0; i < a->program.inputs.count; i++) {
        input *in = &a->program.inputs.items[i];
        const DLTensor tensor = {
            in->data, {kDLCPU}, in->rank, tw_program_interface(compiled)->arguments[i]->dtype, in->sizes};
        require(a, tw_call_set_input(call, i, &tensor, &a->error));
    }
    return call;
}

static void check_device(attempt *a) {
    tw_call *call = prepare_call(a, a->program.text, a->trial->device, options_of(a));
    tw_call_set_trace(call, TW_TRACE_LAUNCHES);
    require(a, tw_call_check(call, NULL, &a->error));
    const int64_t count = tw_call_statistics(call)->launch_count;
    const tw_launch_info *launch =
        count ? tw_call_launch(call, (int64_t)(a->trial->recipes[0].steps[0].seed % (uint64_t)count)) : NULL;
    if (launch && launch->schedule) snprintf(a->outcome->schedule, SCHEDULE_SIZE, "%s", launch->schedule);
}

static bool agrees(tw_type type, tw_value got, tw_expected want) {
    if (isinf(want.tolerance)) return true;
    if (!tw_type_is_float(type))
        return got.integer == want.value.integer ||
               fabs((double)got.integer - (double)want.value.integer) < want.tolerance + (want.tolerance > 0) * 0.5;
    if (isnan(want.value.real)) return isnan(got.real);
    return got.real == want.value.real || fabs(got.real - want.value.real) <= want.tolerance;
}

static void compare(attempt *a, tw_reference *reference, int number, const tw_tensor *result, const void *data) {
    if (!data) conclude(a, WRONG_RESULT, tw_format(a->ctx, "result %d has the wrong shape", number));
    int64_t count = 1;
    for (int d = 0; d < result->rank; d++) count *= tw_reference_sizes(reference, number)[d];
    for (int64_t i = 0; i < count; i++) {
        tw_expected want;
        require(a, tw_reference_expect(reference, number, i, 1, &want, &a->error));
        const tw_value got = tw_value_load(result->type, data, i);
        if (agrees(result->type, got, want)) continue;
        const bool is_float = tw_type_is_float(result->type);
        conclude(a, WRONG_RESULT,
                 tw_format(a->ctx, "element %" PRId64 " of result %d is %.9g, and the reference has %.9g +/- %.2g", i,
                           number, is_float ? got.real : (double)got.integer,
                           is_float ? want.value.real : (double)want.value.integer, want.tolerance));
    }
}

/* Runs the oracle on `text` in the current directory, where it leaves result N as outN.npy. */
static void run_oracle(attempt *a, const char *text, int result_count) {
    program p = a->program;
    p.text = text;
    save_program(a->ctx, &p, ".");
    TW_LIST(char *) words = {0};
    TW_PUSH(a->ctx, words, tw_format(a->ctx, "%s", a->trial->oracle));
    TW_PUSH(a->ctx, words, "program.mlir");
    for (int i = 0; i < p.inputs.count; i++) TW_PUSH(a->ctx, words, tw_format(a->ctx, "--input=%d.npy", i));
    for (int i = 0; i < result_count; i++) TW_PUSH(a->ctx, words, tw_format(a->ctx, "--output=out%d.npy", i));
    TW_PUSH(a->ctx, words, NULL);
    FILE *log = fopen("log", "w+");
    pid_t child;
    int status;
    if (!log || dup2(fileno(log), STDERR_FILENO) < 0 ||
        posix_spawn(&child, words.items[0], NULL, NULL, words.items, environ) || waitpid(child, &status, 0) < 0)
        conclude(a, FAILED, "the oracle cannot be started");
    if (status == 0) return;
    char message[512] = "";
    rewind(log);
    message[fread(message, 1, sizeof message - 1, log)] = '\0';
    conclude(a, WIFEXITED(status) && WEXITSTATUS(status) == ORACLE_CANNOT_RUN ? SKIPPED : FAILED, message);
}

static const void *result_of(attempt *a, tw_call *call, int number, const int64_t *sizes) {
    const DLTensor *tensor;
    require(a, tw_call_result(call, number, TW_ON_HOST, &tensor, &a->error));
    for (int d = 0; d < tensor->ndim; d++)
        if (tensor->shape[d] != sizes[d]) return NULL;
    return tensor->data ? (const char *)tensor->data + tensor->byte_offset : "";
}

static void check_text(attempt *a) {
    const trial *t = a->trial;
    if (a->program.has_narrow_sum) conclude(a, SKIPPED, "a sum is rounded to 16 bits along the way");
    tw_reference_call inputs;
    tw_reference *reference;
    require(a, tw_call_for_reference(prepare_call(a, a->program.text, "ref", NULL), &inputs, &a->error));
    require(a, tw_reference_open(&inputs, false, &reference, &a->error));
    const tw_tensor_list results = inputs.function->body.results;

    char *text = tw_format(a->ctx, "%s", a->program.text);
    if (t->target)
        require(a, tw_emit_scheduled_mlir(parse(a, text), NULL, t->target, t->architecture, options_of(a),
                                          t->distributes, &text, &a->error));
    else if (t->reads_back)
        require(a, tw_emit_tiled_mlir(parse(a, text), options_of(a), &text, &a->error));
    tw_call *call = t->oracle ? NULL : prepare_call(a, text, t->device, NULL);
    if (call)
        require(a, tw_call_run(call, &a->error));
    else
        run_oracle(a, text, results.count);
    for (int i = 0; i < results.count; i++) {
        const tw_tensor *result = results.items[i];
        const int64_t *sizes = tw_reference_sizes(reference, i);
        compare(a, reference, i, result,
                call ? result_of(a, call, i, sizes)
                     : load_array(a->ctx, tw_format(a->ctx, "out%d.npy", i), result->type, result->rank, sizes));
    }
}

static void run_attempt(tw_context *ctx, void *data) {
    attempt *a = data;
    a->ctx = ctx;
    a->program = write_program(ctx, a->trial->recipe_count, a->trial->recipes);
    if (a->trial->oracle || a->trial->reads_back)
        check_text(a);
    else
        check_device(a);
    conclude(a, PASSED, "");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

outcome run_trial(const trial *t) {
    char directory[] = P_tmpdir "/tilewright-differential-XXXXXX";
    outcome *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || !mkdtemp(directory)) err(2, "cannot prepare a trial");
    *shared = (outcome){CRASHED, "the process ended early"};
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0) {
        attempt a = {.trial = t, .outcome = shared};
        alarm(TIME_LIMIT_SECONDS);
        if (!t->oracle || chdir(directory) == 0)
            require(&a, tw_protect(tw_context_create(NULL), run_attempt, &a, &a.error));
        _exit(1);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0) err(2, "cannot run a trial");
    outcome result = *shared;
    if (WIFSIGNALED(status)) snprintf(result.message, sizeof result.message, "%s", strsignal(WTERMSIG(status)));
    munmap(shared, sizeof *shared);
    nftw(directory, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
    return result;
}
