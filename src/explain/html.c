/* An explanation as one page that loads nothing and runs no script. Every text goes through tw_escape_html. */
#include "explain/pictures.h"

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root { color-scheme: light dark; --faint: #8884; --soft: #8882; --reads: #2f7ed8; --writes: #e8710a }\n"
    "body { font: 15px/1.45 system-ui, sans-serif; max-width: 68em; margin: 2em auto; padding: 0 1em;"
    " overflow-wrap: anywhere }\n"
    "h1 { font-size: 1.4em } h2 { font-size: 1.15em; margin-top: 1.5em; padding-top: 1em;"
    " border-top: 1px solid var(--faint) }\n"
    "table { border-collapse: collapse } th, td { text-align: left; vertical-align: top; padding: .1em 1.2em .1em 0 }\n"
    "th { font-weight: 600; white-space: nowrap } meter { width: 10em }\n"
    ".pictures { display: flex; flex-wrap: wrap; gap: 0 .6em } .pictures figure { width: 194px }\n"
    "figure { margin: 1em 0 0 } figcaption { font-size: .85em; opacity: .8 } .pictures figcaption { min-height: 3em }\n"
    "svg { max-width: 100%; height: auto; overflow: visible } text { font-size: 12px; fill: currentColor }\n"
    ".whole { fill: var(--soft); stroke: #888 } .grid { stroke: var(--faint) }\n"
    ".reads { fill: var(--reads) } .writes { fill: var(--writes) } .failed { fill: none; stroke: #d22 }\n"
    ".roof { fill: none; stroke: currentColor; stroke-width: 1.5 }\n"
    "</style>\n";

static void add_figure(tw_context *ctx, tw_text *page, const char *caption, const char *picture) {
    if (picture)
        tw_text_printf(ctx, page, "<figure><figcaption>%s</figcaption>%s</figure>\n", tw_escape_html(ctx, caption),
                       picture);
}

static void add_contents(tw_context *ctx, tw_text *page, const tw_explanation *e) {
    tw_text_printf(ctx, page, "<table>\n");
    TW_EACH (k, e->kernels) {
        tw_text_printf(ctx, page, "<tr><td><a href=\"#k%d\">%s</a><td>%s", k->number,
                       tw_escape_html(ctx, tw_kernel_title(ctx, k)), k->strategy);
        if (k->ms > 0)
            tw_text_printf(ctx, page, "<td>%.3g ms<td><meter max=\"1000\" value=\"%.0f\"></meter>", k->ms,
                           1000 * k->ms / e->total_ms);
        tw_text_printf(ctx, page, "\n");
    }
    tw_text_printf(ctx, page, "</table>\n");
}

static void add_kernel(tw_context *ctx, tw_text *page, const tw_explanation *e, const tw_kernel_facts *k) {
    tw_text_printf(ctx, page, "<h2 id=\"k%d\">%s</h2>\n<table>\n", k->number,
                   tw_escape_html(ctx, tw_kernel_title(ctx, k)));
    const tw_fact_lines lines = tw_describe_kernel(ctx, e, k);
    TW_EACH (line, lines) tw_text_printf(ctx, page, "<tr><th>%s<td>%s\n", line->label, tw_escape_html(ctx, line->text));
    tw_text_printf(ctx, page, "</table>\n<div class=\"pictures\">\n");
    add_figure(ctx, page, "The grid of workgroup tiles, and one of them", tw_draw_tile_grid(ctx, k));
    TW_EACH (operand, k->operands) {
        const char *verb = operand->is_written ? "writes" : "reads";
        add_figure(ctx, page, tw_format(ctx, "It %s %s of %s", verb, tw_describe_region(ctx, operand), operand->name),
                   tw_draw_region(ctx, operand));
    }
    tw_text_printf(ctx, page, "</div>\n");
    add_figure(ctx, page,
               "Tuning history. The line is the best time so far, and a ring is a schedule that failed or was refused.",
               tw_draw_history(ctx, k->history));
}

const char *tw_explanation_html(tw_context *ctx, const tw_explanation *e) {
    tw_text page = {0};
    tw_text_printf(ctx, &page, "%s<title>tilewright: @%s</title>\n<h1>%s</h1>\n", head,
                   tw_escape_html(ctx, e->function), tw_escape_html(ctx, tw_describe_program(ctx, e)));
    add_contents(ctx, &page, e);
    const char *caption =
        tw_format(ctx,
                  "Roofline. The roofs were measured on this device: %.3g GB/s by a plain pass over memory, "
                  "and %.4g GFLOP/s by tilewright's f32 matmul. "
                  "Data that stays in a cache, or a narrower type, can lift a kernel above them.",
                  e->peak_gbytes, e->peak_gflops);
    add_figure(ctx, &page, caption, tw_draw_roofline(ctx, e));
    TW_EACH (kernel, e->kernels) add_kernel(ctx, &page, e, kernel);
    tw_text_printf(ctx, &page, "</html>\n");
    return page.chars;
}
