/* Long programs from a line that repeats. */
#ifndef TESTS_PATTERN_H
#define TESTS_PATTERN_H

#include "support/containers.h"

/* A text is `start`, then `step` for each number from 0, then `end`. In each, ~ stands for the number and ` for the
 * next one. The step is one line, the second of the text. */
typedef struct {
    const char *name, *start, *step, *end;
    int count;
} pattern;

const char *text_of(tw_context *ctx, const pattern *p);

#endif
