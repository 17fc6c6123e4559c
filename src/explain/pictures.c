/* SVG for tile grids, regions, the roofline and the tuning history. The page's style sheet gives the colours. */
#include "explain/pictures.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *tw_escape_html(tw_context *ctx, const char *text) {
    static const char special[] = "&<>\"'";
    tw_text out = {0};
    for (;; text++) {
        const size_t plain = strcspn(text, special);
        tw_text_append(ctx, &out, text, plain);
        text += plain;
        if (!*text) return out.chars;
        tw_text_printf(ctx, &out, "&#%d;", *text);
    }
}

typedef struct {
    tw_context *ctx;
    tw_text text;
} canvas;

#define DRAW(c, ...) tw_text_printf((c)->ctx, &(c)->text, __VA_ARGS__)

/* Pixels are whole numbers, which no locale of the host program prints with a comma. */
static int pixel(double x) { return (int)lround(x); }

static canvas begin(tw_context *ctx, int width, int height) {
    canvas c = {ctx};
    DRAW(&c, "<svg role=\"img\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\">", width, height, width, height);
    return c;
}

static const char *finish(canvas *c) {
    DRAW(c, "</svg>");
    return c->text.chars;
}

static void line(canvas *c, const char *style, int x1, int y1, int x2, int y2) {
    DRAW(c, "<path class=\"%s\" d=\"M%d %dL%d %d\"/>", style, x1, y1, x2, y2);
}

static void label(canvas *c, const char *anchor, int x, int y, const char *text) {
    DRAW(c, "<text text-anchor=\"%s\" x=\"%d\" y=\"%d\">%s</text>", anchor, x, y, tw_escape_html(c->ctx, text));
}

static void upright_label(canvas *c, int x, int y, const char *text) {
    DRAW(c, "<g transform=\"rotate(-90 %d %d)\">", x, y);
    label(c, "middle", x, y, text);
    DRAW(c, "</g>");
}

static void dot(canvas *c, const char *style, int x, int y, const char *title) {
    DRAW(c, "<circle class=\"%s\" cx=\"%d\" cy=\"%d\" r=\"4\"><title>%s</title></circle>", style, x, y,
         tw_escape_html(c->ctx, title));
}

/* Boxes: two dimensions of a tensor or of a kernel's loops, with one part marked */

enum { BOX_SIDE = 170, BOX_LEAST_SIDE = 24, BOX_MARGIN = 22, LEAST_MARK = 2, LEAST_GRID_GAP = 3 };

typedef struct {
    int number; /* -1 where there is no such dimension */
    int64_t extent, offset, size;
    int64_t step; /* between grid lines */
} side;

static const side no_side = {-1, 1, 0, 1, 1};

/* The two that the mark cuts finest, or else the longest, in their own order. */
static void choose_sides(int count, const side *sides, side *rows, side *columns) {
    side best[2] = {no_side, no_side};
    double scores[2] = {0, 0};
    for (int i = 0; i < count; i++) {
        const double score =
            (double)sides[i].extent / (double)tw_max(sides[i].size, 1) + 1 - 1 / (double)sides[i].extent;
        const int weaker = scores[1] <= scores[0];
        if (score <= scores[weaker]) continue;
        best[weaker] = sides[i];
        scores[weaker] = score;
    }
    *rows = best[best[0].number > best[1].number];
    *columns = best[best[0].number <= best[1].number];
}

static int place(side s, int length, int64_t at) {
    return BOX_MARGIN + pixel((double)length * (double)at / (double)s.extent);
}

static int mark_length(side s, int length) {
    return s.size > 0 ? (int)tw_max(LEAST_MARK, place(s, length, s.offset + s.size) - place(s, length, s.offset)) : 0;
}

static void grid_lines(canvas *c, side s, int length, int breadth, bool is_rows) {
    const int64_t tiles = tw_ceil_div(s.extent, s.step), stride = tw_ceil_div(tiles, length / LEAST_GRID_GAP);
    for (int64_t tile = stride; tile < tiles; tile += stride) {
        const int at = place(s, length, tile * s.step), end = BOX_MARGIN + breadth;
        line(c, "grid", is_rows ? BOX_MARGIN : at, is_rows ? at : BOX_MARGIN, is_rows ? end : at, is_rows ? at : end);
    }
}

static const char *draw_box(tw_context *ctx, int count, const side *sides, const char *noun, const char *style) {
    for (int i = 0; i < count; i++)
        if (sides[i].extent < 1) return NULL;
    if (count == 0) return NULL;
    side rows, columns;
    choose_sides(count, sides, &rows, &columns);
    const double scale = BOX_SIDE / (double)tw_max(rows.extent, columns.extent);
    const int height = (int)tw_max(BOX_LEAST_SIDE, pixel(scale * (double)rows.extent));
    const int width = (int)tw_max(BOX_LEAST_SIDE, pixel(scale * (double)columns.extent));

    canvas c = begin(ctx, BOX_SIDE + BOX_MARGIN + 2, BOX_SIDE + BOX_MARGIN + 2);
    static const char rectangle[] = "<rect class=\"%s\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\"/>";
    DRAW(&c, rectangle, "whole", BOX_MARGIN, BOX_MARGIN, width, height);
    grid_lines(&c, rows, height, width, true);
    grid_lines(&c, columns, width, height, false);
    DRAW(&c, rectangle, style, place(columns, width, columns.offset), place(rows, height, rows.offset),
         mark_length(columns, width), mark_length(rows, height));
    label(&c, "start", BOX_MARGIN, BOX_MARGIN - 7,
          tw_format(ctx, "%s%d: %" PRId64, noun, columns.number, columns.extent));
    if (rows.number >= 0)
        upright_label(&c, BOX_MARGIN - 7, BOX_MARGIN + height / 2,
                      tw_format(ctx, "%s%d: %" PRId64, noun, rows.number, rows.extent));
    return finish(&c);
}

const char *tw_draw_tile_grid(tw_context *ctx, const tw_kernel_facts *kernel) {
    side sides[TW_MAX_LOOPS];
    int count = 0;
    for (int i = 0; i < kernel->loops.count; i++) {
        const tw_loop_facts *loop = &kernel->loops.items[i];
        const bool is_regular =
            loop->size > 0 && loop->offset % loop->size == 0; /* merged loops need not form a grid */
        if (!loop->is_reduction)
            sides[count++] = (side){i, loop->extent, loop->offset, loop->size, is_regular ? loop->size : loop->extent};
    }
    return draw_box(ctx, count, sides, "d", "writes");
}

const char *tw_draw_region(tw_context *ctx, const tw_operand_facts *operand) {
    side sides[TW_MAX_RANK];
    for (int d = 0; d < operand->rank; d++)
        sides[d] = (side){d, operand->shape[d], operand->offsets[d], operand->sizes[d], operand->shape[d]};
    return draw_box(ctx, operand->rank, sides, "dim ", operand->is_written ? "writes" : "reads");
}

/* Charts */

enum { CHART_WIDTH = 640, CHART_LEFT = 64, CHART_RIGHT = CHART_WIDTH - 24, CHART_TOP = 12, CHART_FOOT = 42 };

/* A logarithmic axis: powers of `base` from `least` to `greatest`, between two pixels. */
typedef struct {
    double base;
    int least, greatest, from, to;
} axis;

static axis axis_around(double base, double least, double greatest, int from, int to) {
    return (axis){base, (int)floor(log(least) / log(base)), (int)floor(log(greatest) / log(base)) + 1, from, to};
}

static int along(axis a, double value) {
    return pixel(a.from + (a.to - a.from) * (log(value) / log(a.base) - a.least) / (a.greatest - a.least));
}

static void draw_vertical_axis(canvas *c, axis y, const char *title) {
    for (int power = y.least; power <= y.greatest; power++) {
        const double value = pow(y.base, power);
        line(c, "grid", CHART_LEFT, along(y, value), CHART_RIGHT, along(y, value));
        label(c, "end", CHART_LEFT - 6, along(y, value) + 4, tw_format(c->ctx, value < 1 ? "%.2g" : "%g", value));
    }
    upright_label(c, 12, (y.from + y.to) / 2, title);
}

static bool is_on_roofline(const tw_kernel_facts *k) { return k->ms > 0 && k->flops > 0 && k->bytes > 0; }
static double gflops_of(const tw_kernel_facts *k) { return k->flops / k->ms * 1e-6; }

const char *tw_draw_roofline(tw_context *ctx, const tw_explanation *e) {
    enum { HEIGHT = 340, BOTTOM = HEIGHT - CHART_FOOT };
    if (e->peak_gflops <= 0 || e->peak_gbytes <= 0) return NULL;
    const double ridge = e->peak_gflops / e->peak_gbytes;
    double left = ridge / 10, right = ridge * 2, low = e->peak_gflops, high = e->peak_gflops * 1.5;
    TW_EACH (k, e->kernels) {
        if (!is_on_roofline(k)) continue;
        left = fmin(left, k->flops / k->bytes), right = fmax(right, k->flops / k->bytes);
        low = fmin(low, gflops_of(k)), high = fmax(high, gflops_of(k));
    }
    const axis x = axis_around(10, left, right, CHART_LEFT, CHART_RIGHT);
    const double roof_start = e->peak_gbytes * pow(10, x.least);
    const axis y = axis_around(10, fmin(low, roof_start), high, BOTTOM, CHART_TOP);

    canvas c = begin(ctx, CHART_WIDTH, HEIGHT);
    draw_vertical_axis(&c, y, "GFLOP/s");
    for (int power = x.least; power <= x.greatest; power++) {
        const double value = pow(10, power);
        line(&c, "grid", along(x, value), BOTTOM, along(x, value), CHART_TOP);
        label(&c, "middle", along(x, value), BOTTOM + 16, tw_format(ctx, "%g", value));
    }
    label(&c, "middle", (CHART_LEFT + CHART_RIGHT) / 2, HEIGHT - 6, "FLOP per byte");
    line(&c, "roof", CHART_LEFT, along(y, roof_start), along(x, ridge), along(y, e->peak_gflops));
    line(&c, "roof", along(x, ridge), along(y, e->peak_gflops), CHART_RIGHT, along(y, e->peak_gflops));
    TW_EACH (k, e->kernels) {
        if (!is_on_roofline(k)) continue;
        const int at_x = along(x, k->flops / k->bytes), at_y = along(y, gflops_of(k));
        DRAW(&c, "<a href=\"#k%d\">", k->number);
        dot(&c, "writes", at_x, at_y, tw_format(ctx, "%s, %.3g GFLOP/s", tw_kernel_title(ctx, k), gflops_of(k)));
        if (k->ms > 0.05 * e->total_ms) label(&c, "start", at_x + 7, at_y + 13, tw_format(ctx, "%d", k->number));
        DRAW(&c, "</a>");
    }
    return finish(&c);
}

static bool was_timed(const tw_tuning_trial *trial) { return strcmp(trial->outcome, "ok") == 0 && trial->ms > 0; }

const char *tw_draw_history(tw_context *ctx, tw_trial_list history) {
    enum { HEIGHT = 220, BOTTOM = HEIGHT - CHART_FOOT };
    double fastest = INFINITY, slowest = 0;
    TW_EACH (trial, history)
        if (was_timed(trial)) fastest = fmin(fastest, trial->ms), slowest = fmax(slowest, trial->ms);
    if (slowest == 0) return NULL;
    const axis y = axis_around(slowest < 100 * fastest ? 2 : 10, fastest, slowest, BOTTOM, CHART_TOP);

    canvas c = begin(ctx, CHART_WIDTH, HEIGHT);
    draw_vertical_axis(&c, y, "ms");
    label(&c, "middle", (CHART_LEFT + CHART_RIGHT) / 2, BOTTOM + 22,
          tw_format(ctx, "%d schedules, in the order in which they were tried", history.count));
    double best = INFINITY;
    tw_text steps = {0};
    for (int i = 0; i < history.count; i++) {
        const tw_tuning_trial *trial = &history.items[i];
        const int x = pixel(CHART_LEFT + (CHART_RIGHT - CHART_LEFT) * (i + 0.5) / history.count);
        if (!was_timed(trial)) {
            dot(&c, "failed", x, CHART_TOP, tw_format(ctx, "%s: %s", trial->outcome, trial->schedule));
            continue;
        }
        dot(&c, "reads", x, along(y, trial->ms), tw_format(ctx, "%.3g ms: %s", trial->ms, trial->schedule));
        if (trial->ms < best)
            tw_text_printf(ctx, &steps, steps.size ? "H%dV%d" : "M%d %d", x, along(y, best = trial->ms));
    }
    DRAW(&c, "<path class=\"roof\" d=\"%sH%d\"/>", steps.chars, CHART_RIGHT);
    return finish(&c);
}
