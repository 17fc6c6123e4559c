/* A trial: some random programs in one module, and one way to run them that must agree with the reference. */
#ifndef DIFFERENTIAL_TRIAL_H
#define DIFFERENTIAL_TRIAL_H

#include "recipe.h"

enum { MAX_BATCH = 32, MAX_TILED_LOOPS = 7, SCHEDULE_SIZE = 256 };

typedef struct {
    int recipe_count;
    recipe recipes[MAX_BATCH];

    const char *device;
    const char *oracle;                /* when not NULL, this program runs the text in place of `device` */
    bool reads_back;                   /* the text to run is what `tilewright tile` prints */
    const char *target, *architecture; /* when not NULL, it prints their default schedule */
    bool distributes;

    int size_count, order_count;
    int64_t sizes[MAX_TILED_LOOPS], order[MAX_TILED_LOOPS];
    char schedule[SCHEDULE_SIZE]; /* or empty */
    bool specializes;
} trial;

typedef enum {
    PASSED,
    SKIPPED, /* the schedule was refused, or the oracle cannot judge this program */
    WRONG_RESULT,
    FAILED,
    CRASHED
} verdict;

typedef struct {
    verdict verdict;
    char message[2048];
    char schedule[SCHEDULE_SIZE]; /* of one of the kernels that ran, or empty */
} outcome;

static inline bool is_failure(const outcome *o) { return o->verdict > SKIPPED; }

/* Runs in a process of its own, so that a crash or a hang is one more failure to shrink. */
outcome run_trial(const trial *t);

/* Makes the trial as small as it can be while it fails in the same way, and updates `failure` to match. */
void shrink(trial *t, outcome *failure);

/* Writes the program and its inputs into `directory`, and returns the options that name those inputs. */
const char *save_program(tw_context *ctx, const program *p, const char *directory);
/* The elements of the .npy file at `path`, or NULL unless it has this type and shape. */
const void *load_array(tw_context *ctx, const char *path, tw_type type, int rank, const int64_t *sizes);

#endif
