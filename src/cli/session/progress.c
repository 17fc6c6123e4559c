/* The tuner's progress as a bar or as lines. */
#include "cli/session/progress.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_CELLS = 20, USUAL_COLUMNS = 80 };

void remove_progress_bar(progress_display *display) {
    if (display->has_bar) fputs("\r\033[K", stderr);
    display->has_bar = false;
}

static void draw_bar(progress_display *display, const tw_tune_progress *p) {
    char cells[BAR_CELLS + 1] = "", line[256];
    for (int i = 0; i < BAR_CELLS; i++) cells[i] = i < BAR_CELLS * p->seconds / p->budget ? '#' : '-';
    snprintf(line, sizeof line, "[%s] %.0fs left, kernel %d/%d, %d tried, best %.4g ms (%.2fx)", cells,
             fmax(p->budget - p->seconds, 0), p->kernel_number + 1, p->kernel_count, p->kernel->tried, p->kernel->ms,
             p->kernel->default_ms / p->kernel->ms);
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    fprintf(stderr, "\r%.*s\033[K", (size.ws_col ? size.ws_col : USUAL_COLUMNS) - 1, line);
    display->has_bar = true;
}

void show_progress(progress_display *display, const tw_tune_progress *p) {
    const tw_tuned_kernel *k = p->kernel;
    const bool is_terminal = isatty(STDERR_FILENO);
    if (strcmp(p->outcome, "ok") != 0) {
        remove_progress_bar(display);
        fprintf(stderr, "%5.1fs  skipped %s: %s: %.*s\n", p->seconds, p->schedule, p->outcome,
                (int)strcspn(p->reason, "\n"), p->reason);
    }
    if (is_terminal)
        draw_bar(display, p);
    else if (k != display->kernel)
        fprintf(stderr, "%5.1fs  kernel %d of %d, %s at line %u (%s): the default takes %.4g ms\n", p->seconds,
                p->kernel_number + 1, p->kernel_count, k->op, k->line, k->sizes, k->default_ms);
    else if (k->ms < display->best_ms)
        fprintf(stderr, "%5.1fs  %.4g ms after %d tried: %s\n", p->seconds, k->ms, k->tried, k->schedule);
    display->kernel = k;
    display->best_ms = k->ms;
}
