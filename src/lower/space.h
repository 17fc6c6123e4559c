/* The schedules that are worth trying for one dispatch, and a model that ranks them. */
#ifndef TW_LOWER_SPACE_H
#define TW_LOWER_SPACE_H

#include "lower/lower.h"

typedef TW_LIST(int) tw_choices; /* in rising order */

typedef struct tw_schedule_space tw_schedule_space;
struct tw_schedule_space {
    tw_schedule base; /* the strategy, and the values of knobs that have no choices */
    tw_choices choices[TW_KNOB_COUNT];
    /* Makes a combination of choices consistent, as by rounding a block to whole tiles. False if it cannot fit. */
    bool (*mend)(const tw_schedule_space *space, int *knobs);
    /* A guess at a mended schedule's time, in any unit. It orders candidates and proves nothing. */
    double (*cost)(const tw_schedule_space *space, const int *knobs);
    const void *facts; /* for those two */
};

/* The space of the strategy of `usual`, a complete schedule, for the sizes that the table of `symbols` gives. On a CPU
 * it follows from the sizes and the device alone; on a GPU it lies around `usual`. */
tw_schedule_space tw_space_of(tw_context *ctx, const tw_dispatch *dispatch, const tw_lower_options *options,
                              const int64_t *symbols, const tw_schedule *usual);
double tw_space_size(const tw_schedule_space *space); /* in combinations, some of which mend to the same */

/* For the two forms */

struct tw_nest;

void tw_add_choice(tw_context *ctx, tw_choices *choices, int64_t value);
void tw_add_multiples(tw_context *ctx, tw_choices *choices, int64_t first, int64_t last, int unit);
tw_schedule_space tw_cpu_space(const struct tw_nest *nest, const int64_t *symbols, tw_strategy strategy);
tw_schedule_space tw_gpu_space(const struct tw_nest *nest, const tw_schedule *usual);

#endif
