/* A recipe is a random program in a form that can shrink: each step has its own seed, so changing one step leaves the
 * choices of the others alone. */
#ifndef DIFFERENTIAL_RECIPE_H
#define DIFFERENTIAL_RECIPE_H

#include "ir/type.h"

enum { MAX_STEPS = 8, MAX_RANK = 6 };

typedef enum {
    STEP_KEPT,
    STEP_CUT,    /* an argument of the same type takes its place */
    STEP_SKIPPED /* its source takes its place */
} step_state;

typedef struct {
    uint64_t seed;
    int source; /* an earlier step, or -1 for a new argument */
    step_state state;
    bool is_result; /* even though a later step uses it */
} step;

typedef struct {
    uint64_t seed;
    int step_count;
    step steps[MAX_STEPS];
    int64_t size_limit;
    bool is_large, is_dynamic, has_many_types;
    bool is_of_products; /* it starts with a contraction, in the types and mostly the sizes that tensor cores take */
    bool has_special_values; /* NaN, infinities and signed zeros among its inputs */
} recipe;

typedef struct {
    tw_type type;
    int rank;
    int64_t sizes[MAX_RANK];
    void *data;
} input;

typedef struct {
    const char *text;
    TW_LIST(input) inputs;
    bool has_narrow_sum; /* upstream rounds each of its additions, which no tolerance of ours allows for */
} program;

recipe random_recipe(uint64_t seed);
/* One function that holds the programs of all the recipes side by side. */
program write_program(tw_context *ctx, int count, const recipe *recipes);

#endif
