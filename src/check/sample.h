/* Which elements of a result to compare when there is no time for all. Each walk calls `visit` with a run of row-major
 * positions, maybe not for the first time, and stops when that returns false. It returns whether it got to its end. */
#ifndef TW_CHECK_SAMPLE_H
#define TW_CHECK_SAMPLE_H

#include "schedule/schedule.h"

typedef struct {
    tw_type type;
    int rank;
    const int64_t *sizes;
    int64_t count; /* of elements; at least 1 */
    const void *data;
    bool (*visit)(int64_t first, int64_t count, void *visitor);
    void *visitor;
} tw_sampler;

/* Whether the element still holds what a guarded run began with. A right result may, too. */
bool tw_looks_poisoned(tw_type type, const void *data, int64_t position);

/* Elements that look poisoned, from all over the result: the trace of a tile that was skipped. */
bool tw_sample_poison(const tw_sampler *sampler);
/* The corners, and both sides of the first, an inner and the last edge of each kind of tile that the schedule has, in
 * each dimension and each run of dimensions that a strategy may have merged. `schedule` may be NULL. */
bool tw_sample_edges(const tw_sampler *sampler, const tw_schedule *schedule);
/* Every element in the end, in an order of which any start is spread evenly. */
bool tw_sample_evenly(const tw_sampler *sampler);

#endif
