#include "schedule/space.h"

#include "schedule/cost.h"

double tw_problem_cost(const tw_schedule_space *space, const int *knobs) { return tw_cycles(space->facts, knobs); }

void tw_add_choice(tw_context *ctx, tw_choices *choices, int64_t value) {
    value = tw_min(value, TW_MAX_KNOB);
    TW_EACH (known, *choices)
        if (*known == value) return;
    TW_PUSH(ctx, *choices, (int)value);
    for (int *at = choices->items + choices->count - 1; at > choices->items && at[-1] > at[0]; at--) {
        at[0] = at[-1];
        at[-1] = (int)value;
    }
}

void tw_add_multiples(tw_context *ctx, tw_choices *choices, int64_t first, int64_t last, int unit) {
    for (int64_t i = first; i <= last; i++) tw_add_choice(ctx, choices, i * unit);
}

double tw_space_size(const tw_schedule_space *space) {
    double size = 1;
    for (int k = 0; k < TW_KNOB_COUNT; k++) size *= (double)tw_max(space->choices[k].count, 1);
    return size;
}
