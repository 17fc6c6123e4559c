/* What the spaces of schedules for CPUs and GPUs share. */
#include "lower/space.h"

#include "lower/convolution.h"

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

tw_schedule_space tw_space_of(tw_context *ctx, const tw_dispatch *dispatch, const tw_lower_options *options,
                              const int64_t *symbols, const tw_schedule *usual) {
    const tw_tile_plan plan = tw_plan_tiles(ctx, dispatch, NULL);
    const tw_nest nest = tw_make_nest(ctx, &plan, options, TW_NEW(ctx, tw_lowered, 1));
    if (!tw_target_is_cpu(nest.target)) return tw_gpu_space(&nest, usual);
    tw_convolution c;
    if (usual->strategy == TW_STRATEGY_CONTRACT && tw_prefer_convolution(&nest, &c, (int[TW_KNOB_COUNT]){0}))
        return tw_convolution_space(&c);
    return tw_cpu_space(&nest, symbols, usual->strategy);
}

double tw_space_size(const tw_schedule_space *space) {
    double size = 1;
    for (int k = 0; k < TW_KNOB_COUNT; k++) size *= (double)tw_max(space->choices[k].count, 1);
    return size;
}
