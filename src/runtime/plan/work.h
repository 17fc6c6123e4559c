/* How much a dispatch has to do, whatever its schedule: the measure behind GFLOP/s and the roofline. */
#ifndef TW_RUNTIME_PLAN_WORK_H
#define TW_RUNTIME_PLAN_WORK_H

#include "fuse/fuse.h"

/* `factor` times the product of `extents`, which are expressions of symbols. */
typedef struct {
    int factor;
    tw_ix_list extents;
} tw_work_term;
typedef TW_LIST(tw_work_term) tw_work;

/* The arithmetic that its source ops ask for: a multiply-add counts two, an exp one, a comparison or a cast none. */
tw_work tw_count_flops(tw_context *ctx, const tw_dispatch *dispatch);
double tw_work_value(tw_work work, const int64_t *symbols);

/* Each element that it uses read once, and each that it stores written once. */
double tw_count_bytes(tw_context *ctx, const tw_dispatch *dispatch, const int64_t *symbols);

#endif
