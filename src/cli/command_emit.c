/* tilewright emit */
#include "cli/command.h"
#include "cli/data/report.h"
#include "cli/session/session.h"

#include <string.h>

static tw_emit_level stage_named(const char *name) {
    static const char *const names[] = {"graph", "dispatches", "tiles", "kernel", "source"};
    for (tw_emit_level stage = TW_EMIT_GRAPH; stage <= TW_EMIT_SOURCE; stage++)
        if (!strcmp(name, names[stage])) return stage;
    fail("--stage takes graph, dispatches, tiles, kernel or source, not '%s'", name);
}

static int emit(const settings *given) {
    const tw_emit_level stage = given->stage ? stage_named(given->stage) : TW_EMIT_SOURCE;
    if (!given->target && stage >= TW_EMIT_TILES) fail("emit needs --target cuda, opencl or cpu");
    session s = open_session(given);
    fix_input_sizes(&s);
    char *text;
    require(&s, tw_emit_stage(s.module, stage, given->target, given->architecture, s.options, &text, &s.error));
    deliver_text(given->text_output, text);
    close_session(&s);
    return 0;
}

const command emit_command = {
    .name = "emit",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Print the source of a program's kernels, or an earlier stage; needs no device",
    .examples = "  tilewright emit model.mlir --target cuda --arch sm_90a\n"
                "  tilewright emit model.mlir --target cpu --input 8x512xf32 -o kernels.c\n"
                "  tilewright emit model.mlir --target cuda --stage tiles\n",
    .options =
        OPTIONS_PROGRAM | OPTIONS_TILING | OPTIONS_COMPILER | OPTIONS_TARGET | OPTIONS_EMIT | OPTIONS_TEXT_OUTPUT,
    .run = emit,
};
