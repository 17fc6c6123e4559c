/* The public API: a program at each level of the compiler. */
#include "api/text.h"
#include "explain/explanation.h"

#include <inttypes.h>
#include <string.h>

static void write_axes(tw_context *ctx, tw_text *text, const tw_kernel_facts *k) {
    static const char row[] = "  %-20s %9s %9s %9s %9s  %s\n";
    tw_text_printf(ctx, text, row, "axis", "extent", "workgroup", "subgroup", "thread", "loops");
    TW_EACH (each, k->axes) {
        const char *sizes[TW_TIERS];
        for (int i = 0; i < TW_TIERS; i++)
            sizes[i] = each->axis.sizes[i] ? tw_format(ctx, "%" PRId64, each->axis.sizes[i]) : "-";
        tw_text_printf(ctx, text, row,
                       tw_format(ctx, "%s%s", each->axis.name, each->axis.is_reduction ? " (reduced)" : ""),
                       tw_format(ctx, "%" PRId64, each->extent), sizes[0], sizes[1], sizes[2], each->loops);
    }
}

static void write_dispatch(tw_context *ctx, tw_text *text, const tw_viewed_program *viewed, int number) {
    static const char *const labels[] = {[TW_EMIT_DISPATCHES] = "fuses, stops, loops, reads, writes",
                                         [TW_EMIT_TILES] = "schedule, launch, one tile, reads, writes",
                                         [TW_EMIT_KERNEL] = "schedule"};
    const tw_emit_level stage = (tw_emit_level)viewed->variety;
    const tw_scheduled s = stage == TW_EMIT_DISPATCHES ? (tw_scheduled){0} : tw_schedule_general(ctx, viewed, number);
    const tw_kernel_facts k = tw_gather_kernel(ctx, viewed->instance, number,
                                               tw_guess_symbols(ctx, viewed->instance, number), s.dispatch ? &s : NULL);
    const bool guesses = stage != TW_EMIT_KERNEL && viewed->instance->dispatches[number].source->symbols.count;
    tw_text_printf(ctx, text, "%sdispatch %d: %s at line %u%s\n", number ? "\n" : "", number, k.root.name, k.root.line,
                   guesses ? "; dynamic sizes are guessed" : "");
    const tw_fact_lines lines = tw_describe_kernel(ctx, NULL, &k);
    TW_EACH (line, lines) {
        if (!strstr(labels[stage], line->label)) continue;
        if (!strcmp(line->label, "one tile")) write_axes(ctx, text, &k);
        tw_text_printf(ctx, text, "  %-9s %s\n", line->label, line->text);
    }
    TW_EACH (launch, s.lowered.launches)
        if (launch->text) tw_text_printf(ctx, text, "\n%s", launch->text);
}

static const char *write_stage(tw_context *ctx, void *data) {
    const tw_viewed_program *viewed = data;
    viewed->instance->lowering.prints_kernels = viewed->variety == TW_EMIT_KERNEL;
    tw_text text = {0};
    for (int i = 0; i < viewed->instance->plan.dispatches.count; i++) write_dispatch(ctx, &text, viewed, i);
    return text.size ? text.chars : "This program needs no kernel.\n";
}

tw_status tw_emit_stage(tw_module *module, tw_emit_level stage, const char *target, const char *architecture,
                        const tw_options *options, char **out, tw_error **error) {
    *out = NULL;
    if ((unsigned)stage > TW_EMIT_SOURCE) return tw_fail(error, TW_INVALID, "there is no stage %d", (int)stage);
    if (stage == TW_EMIT_GRAPH) return tw_emit_mlir(module, out, error);
    if (stage == TW_EMIT_DISPATCHES && !target) target = "cpu"; /* fusion is the same for all */
    if (stage == TW_EMIT_SOURCE) return tw_emit_source(module, target, architecture, options, out, error);
    return tw_write_program(module, NULL, target, architecture, options, write_stage, (int)stage, out, error);
}
