/* Choosing which schedule to try next. The search knows nothing of devices: it is told what was measured. */
#ifndef TW_TUNE_SEARCH_H
#define TW_TUNE_SEARCH_H

#include "lower/lower.h"
#include "tune/model.h"

/* Every combination of the knobs' choices. Many of them cannot fit a device. */
typedef struct {
    tw_schedule usual;
    tw_choices choices[TW_KNOB_COUNT]; /* with fewer than two, a knob keeps its usual value */
    const tw_lower_options *lowering;
    /* A guess at the time, as a multiple of the usual schedule's. */
    double (*cost)(const tw_lower_options *lowering, const tw_schedule *usual, const tw_schedule *schedule);
} tw_search_space;

/* What lowering says is worth trying, given the default schedule. It borrows `lowering`. */
tw_search_space tw_space_around(tw_context *ctx, const tw_lower_options *lowering, const tw_schedule *usual);
double tw_space_size(const tw_search_space *space);

typedef struct {
    bool is_random; /* uniform over the space, learning nothing */
    uint64_t seed;
    int part, parts; /* it offers only one of this many disjoint parts of the space; 0 and 1 for all */
} tw_search_settings;

typedef struct {
    tw_schedule schedule;
    double ms; /* INFINITY for a failure */
    tw_features features;
} tw_observation;
typedef TW_LIST(tw_observation) tw_observations;

typedef struct tw_search tw_search;

tw_search *tw_search_create(tw_context *ctx, const tw_search_space *space, tw_search_settings settings);

/* Keeps a schedule from being offered; true if it was new. */
bool tw_search_visit(tw_search *search, const tw_schedule *schedule);
void tw_search_learn(tw_search *search, const tw_schedule *schedule, double ms);
tw_observations tw_search_observations(const tw_search *search); /* fastest first */

/* Draws some new schedules and offers them, the most promising first, until one is taken. None is offered twice.
 * Returns false once the space seems to hold no more. */
bool tw_search_offer(tw_search *search, bool (*take)(const tw_schedule *schedule, void *data), void *data);

#endif
