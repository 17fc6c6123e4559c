/* tilewright explain */
#include "cli/command.h"
#include "cli/data/report.h"
#include "cli/session/session.h"

enum { WARM_UP_RUNS = 2 };

static bool has_dynamic_argument(const tw_interface *interface) {
    for (int i = 0; i < interface->argument_count; i++)
        for (int d = 0; d < interface->arguments[i]->rank; d++)
            if (interface->arguments[i]->sizes[d] < 0) return true;
    return false;
}

static void time_kernels(session *s) {
    load_inputs(s);
    load_weights(s);
    prepare_call(s, true);
    tw_call_set_trace(s->call, TW_TRACE_TIMES);
    for (int run = 0; run <= WARM_UP_RUNS; run++) require(s, tw_call_run(s->call, &s->error));
}

static void compile_only(session *s) {
    if (!s->settings->no_run) note("the program is not run, since it has dynamic sizes and no --input gives them");
    fix_input_sizes(s);
    load_weights_or_stand_ins(s);
    prepare_call(s, false);
}

static void write_explanation(session *s, tw_format_kind format, const char *path) {
    char *text;
    require(s, tw_call_explain(s->call, format, &text, &s->error));
    deliver_text(path, text);
}

static int explain(const settings *given) {
    session s = open_session(given);
    if (given->no_run || (!given->inputs.count && has_dynamic_argument(s.interface)))
        compile_only(&s);
    else
        time_kernels(&s);
    if (given->html) write_explanation(&s, TW_FORMAT_HTML, given->html);
    write_explanation(&s, given->json ? TW_FORMAT_JSON : TW_FORMAT_TEXT, NULL);
    close_session(&s);
    return 0;
}

const command explain_command = {
    .name = "explain",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Say what each kernel fuses, how it is tiled, and why",
    .examples = "  tilewright explain model.mlir --html model.html\n"
                "  tilewright explain model.mlir --input 8x512xi64 --tile-sizes 8,64 --no-run --json\n",
    .options = OPTIONS_TO_RUN | OPTIONS_EXPLAIN,
    .run = explain,
};
