/* tilewright emit */
#include "cli/command.h"
#include "cli/data/report.h"
#include "cli/session/session.h"

static int emit(const settings *given) {
    if (!given->target) fail("emit needs --target cuda, opencl or cpu");
    session s = open_session(given);
    fix_input_sizes(&s);
    char *source;
    require(&s, tw_emit_source(s.module, given->target, given->architecture, s.options, &source, &s.error));
    deliver_text(given->text_output, source);
    close_session(&s);
    return 0;
}

const command emit_command = {
    .name = "emit",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Print the source of a program's kernels; needs no device",
    .examples = "  tilewright emit model.mlir --target cuda --arch sm_90a\n"
                "  tilewright emit model.mlir --target cpu --input 8x512xf32 -o kernels.c\n",
    .options = OPTIONS_PROGRAM | OPTIONS_TILING | OPTIONS_COMPILER | OPTIONS_TARGET | OPTIONS_TEXT_OUTPUT,
    .run = emit,
};
