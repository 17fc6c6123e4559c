/* Showing the tuner's progress on standard error: a bar on a terminal, and elsewhere a line for each piece of news. */
#ifndef CLI_SESSION_PROGRESS_H
#define CLI_SESSION_PROGRESS_H

#include <tilewright.h>

/* A zeroed one has shown nothing. */
typedef struct {
    const tw_tuned_kernel *kernel;
    double best_ms;
    bool has_bar;
} progress_display;

void show_progress(progress_display *display, const tw_tune_progress *progress);
void remove_progress_bar(progress_display *display);

#endif
