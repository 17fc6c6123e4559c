/* tilewright compile */
#include "cli/command.h"
#include "cli/data/report.h"
#include "cli/session/inputs.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *full_targets(const settings *given) {
    if (!given->target) fail("compile needs --target, such as cpu or cuda:sm_90a,cpu:x86-64-v3");
    if (!given->architecture) return given->target;
    if (strpbrk(given->target, ":,"))
        fail("--arch goes with one plain --target; write TARGET:ARCH for each of several");
    return format_text("%s:%s", given->target, given->architecture);
}

static int compile(const settings *given) {
    const char *targets = full_targets(given), *path = given->text_output;
    if (!path) fail("compile needs --output, such as -o model.twb");
    if (!strcmp(path, "-") && isatty(STDOUT_FILENO)) fail("a bundle is not text, so it cannot go to a terminal");
    session s = open_session(given);
    fix_input_sizes(&s);
    if (given->weights.count || given->random_weights)
        load_weights(&s);
    else if (s.interface->weight_count)
        note("no --weights were given, so the bundle will need its %d named weights when it is run",
             s.interface->weight_count);
    void *bundle;
    size_t size;
    require(&s, tw_compile_bundle(s.module, targets, s.options, &bundle, &size, &s.error));
    fwrite(bundle, 1, size, open_output(path));
    free(bundle);
    commit_outputs();
    close_session(&s);
    return 0;
}

const command compile_command = {
    .name = "compile",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Compile a program ahead of time into a bundle for run and bench; needs no device",
    .examples = "  tilewright compile model.mlir --target cuda:sm_90a,cpu:x86-64-v3 -o model.twb\n"
                "  tilewright compile model.mlir --target cpu --weights w.safetensors --input 8x512xf32 -o model.twb\n",
    .options = OPTIONS_PROGRAM | OPTIONS_TILING | OPTIONS_COMPILER | OPTIONS_BUNDLE,
    .run = compile,
};
