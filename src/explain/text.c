/* An explanation as lines of text. */
#include "explain/explanation.h"

#include <inttypes.h>
#include <string.h>

static const char *counted(tw_context *ctx, int64_t count, const char *noun) {
    return tw_format(ctx, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

static const char *with_prefix(tw_context *ctx, double amount, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    int i = 0;
    for (; amount >= 999.5 && i < TW_COUNT(prefixes) - 1; i++) amount /= 1000;
    return tw_format(ctx, "%.3g %s%s", amount, prefixes[i], unit);
}

const char *tw_describe_program(tw_context *ctx, const tw_explanation *e) {
    return tw_format(ctx, "@%s on %s (%s): %s%s%s", e->function, e->device, e->hardware,
                     counted(ctx, e->kernels.count, "kernel"),
                     e->total_ms > 0 ? tw_format(ctx, " in %.3g ms", e->total_ms) : "",
                     e->guesses_sizes ? "; dynamic sizes are guessed" : "");
}

const char *tw_kernel_title(tw_context *ctx, const tw_kernel_facts *k) {
    return tw_format(ctx, "kernel %d: %s at line %u", k->number, k->root.name, k->root.line);
}

const char *tw_describe_region(tw_context *ctx, const tw_operand_facts *operand) {
    tw_text text = {0};
    tw_text_printf(ctx, &text, "[");
    for (int d = 0; d < operand->rank; d++)
        tw_text_printf(ctx, &text, "%s%" PRId64 ":%" PRId64, d ? ", " : "", operand->offsets[d],
                       operand->offsets[d] + operand->sizes[d]);
    tw_text_printf(ctx, &text, "]");
    return text.chars;
}

static const char *describe_ops(tw_context *ctx, const tw_kernel_facts *k) {
    tw_text text = {0};
    TW_EACH (op, k->ops) tw_text_printf(ctx, &text, "%s%s (line %u)", text.size ? ", " : "", op->name, op->line);
    return text.chars;
}

static const char *describe_loops(tw_context *ctx, const tw_kernel_facts *k) {
    tw_text text = {0};
    TW_EACH (loop, k->loops) {
        tw_text_printf(ctx, &text, "%sd%d ", text.size ? ", " : "", (int)(loop - k->loops.items));
        if (loop->size < loop->extent)
            tw_text_printf(ctx, &text, "%" PRId64 ":%" PRId64 " of ", loop->offset, loop->offset + loop->size);
        else
            tw_text_printf(ctx, &text, "all ");
        tw_text_printf(ctx, &text, "%" PRId64 "%s", loop->extent, loop->is_reduction ? " (reduced)" : "");
    }
    return text.chars;
}

static const char *describe_launch(tw_context *ctx, const tw_launch_facts *launch) {
    return tw_format(ctx, "%s of %s, with %s of local memory%s", counted(ctx, launch->workgroups, "workgroup"),
                     counted(ctx, launch->threads, "thread"), counted(ctx, launch->local_bytes, "byte"),
                     launch->is_constant ? "; in the first run only" : "");
}

static const char *describe_history(tw_context *ctx, tw_trial_list history) {
    const tw_tuning_trial *best = NULL;
    int failures = 0;
    TW_EACH (trial, history) {
        const bool is_ok = strcmp(trial->outcome, "ok") == 0;
        failures += !is_ok;
        if (is_ok && (!best || trial->ms < best->ms)) best = trial;
    }
    return tw_format(ctx, "%s tried, %d failed or refused%s", counted(ctx, history.count, "schedule"), failures,
                     best ? tw_format(ctx, "; the fastest took %.3g ms: %s", best->ms, best->schedule) : "");
}

static void add(tw_context *ctx, tw_fact_lines *lines, const char *label, const char *text) {
    if (text) TW_PUSH(ctx, *lines, ((tw_fact_line){label, text}));
}

tw_fact_lines tw_describe_kernel(tw_context *ctx, const tw_explanation *e, const tw_kernel_facts *k) {
    tw_fact_lines lines = {0};
    if (k->ms > 0)
        add(ctx, &lines, "time",
            tw_format(ctx, "%.3g ms (%.0f%%), %s, %s", k->ms, 100 * k->ms / e->total_ms,
                      with_prefix(ctx, k->flops / k->ms * 1e3, "FLOP/s"),
                      with_prefix(ctx, k->bytes / k->ms * 1e3, "B/s")));
    add(ctx, &lines, "fuses", describe_ops(ctx, k));
    add(ctx, &lines, "stops", k->stopped_by);
    if (k->schedule) add(ctx, &lines, "schedule", tw_format(ctx, "%s (%s)", k->schedule, k->origin));
    TW_EACH (launch, k->launches) add(ctx, &lines, "launch", describe_launch(ctx, launch));
    add(ctx, &lines, k->schedule ? "one tile" : "loops", describe_loops(ctx, k));
    TW_EACH (operand, k->operands)
        add(ctx, &lines, operand->is_written ? "writes" : "reads",
            tw_format(ctx, "%s of %s, %s", tw_describe_region(ctx, operand), operand->name, operand->type));
    add(ctx, &lines, "work",
        tw_format(ctx, "%s on %s: %.3g FLOP per byte", with_prefix(ctx, k->flops, "FLOP"),
                  with_prefix(ctx, k->bytes, "B"), k->bytes > 0 ? k->flops / k->bytes : 0));
    if (k->cycles > 0) add(ctx, &lines, "model", tw_format(ctx, "%.3g cycles of the busiest unit", k->cycles));
    TW_EACH (reason, k->missed) add(ctx, &lines, "missed", *reason);
    if (k->history.count) add(ctx, &lines, "tuning", describe_history(ctx, k->history));
    return lines;
}

const char *tw_explanation_text(tw_context *ctx, const tw_explanation *e) {
    tw_text text = {0};
    tw_text_printf(ctx, &text, "%s\n", tw_describe_program(ctx, e));
    TW_EACH (kernel, e->kernels) {
        tw_text_printf(ctx, &text, "\n%s\n", tw_kernel_title(ctx, kernel));
        const tw_fact_lines lines = tw_describe_kernel(ctx, e, kernel);
        TW_EACH (line, lines) tw_text_printf(ctx, &text, "  %-9s %s\n", line->label, line->text);
    }
    return text.chars;
}
