/* The schedules that are worth trying for one dispatch. */
#ifndef TW_SCHEDULE_SPACE_H
#define TW_SCHEDULE_SPACE_H

#include "schedule/schedule.h"

typedef TW_LIST(int) tw_choices; /* in rising order */

typedef struct tw_schedule_space tw_schedule_space;
struct tw_schedule_space {
    tw_schedule base; /* the strategy, and the values of knobs that have no choices */
    tw_choices choices[TW_KNOB_COUNT];
    /* Makes a combination of choices consistent, as by rounding a block to whole tiles. False if it cannot fit. */
    bool (*mend)(const tw_schedule_space *space, int *knobs);
    /* The cost model's cycles for a mended schedule. */
    double (*cost)(const tw_schedule_space *space, const int *knobs);
    const void *facts; /* for those two */
};

double tw_problem_cost(const tw_schedule_space *space, const int *knobs); /* for facts that start with a tw_problem */
double tw_space_size(const tw_schedule_space *space); /* in combinations, some of which mend to the same */

void tw_add_choice(tw_context *ctx, tw_choices *choices, int64_t value);
void tw_add_multiples(tw_context *ctx, tw_choices *choices, int64_t first, int64_t last, int unit);

#endif
