/* A schedule is data: one struct that the heuristic, the tuner and the user all produce. It prints as one line, such as
 * "contract block=128x128 step=16 thread=8x8 stages=2", and parses back. */
#ifndef TW_SCHEDULE_SCHEDULE_H
#define TW_SCHEDULE_SCHEDULE_H

#include "ir/graph.h"

#define TW_STRATEGIES(X) X(MAP, "map") X(REDUCE, "reduce") X(CONTRACT, "contract") X(ATTENTION, "attention")
#define TW_STRATEGY_ENUM(id, name) TW_STRATEGY_##id,
typedef enum { TW_STRATEGIES(TW_STRATEGY_ENUM) TW_STRATEGY_COUNT } tw_strategy;

/* A strategy sorts and merges a dispatch's loops into rows, columns and a reduction. A pair of knobs is rows, then
 * columns. A knob that a strategy does not use on a device is 0. */
typedef enum {
    TW_KNOB_BLOCK_ROWS, /* the static block that a workgroup computes at a time */
    TW_KNOB_BLOCK_COLUMNS,
    TW_KNOB_SUBGROUP_ROWS, /* one subgroup's part of the block */
    TW_KNOB_SUBGROUP_COLUMNS,
    TW_KNOB_THREAD_ROWS, /* one thread's register tile */
    TW_KNOB_THREAD_COLUMNS,
    TW_KNOB_STEP,   /* elements of the reduction taken at a time */
    TW_KNOB_SPLIT,  /* parts that the reduction is cut into, merged by a second kernel */
    TW_KNOB_VECTOR, /* adjacent elements that a thread accesses at once */
    TW_KNOB_STAGES, /* buffers in the staging ring */
    TW_KNOB_STAGED, /* which operands go through local memory: bit 0 the rows', bit 1 the columns' */
    TW_KNOB_GROUP,  /* block order: this many rows of blocks are walked column by column */
    TW_KNOB_MATRIX, /* the matrix instruction: 0 none, 1 mma.sync, 2 wgmma */
    TW_KNOB_STREAM, /* 1: results are stored past the caches */
    TW_KNOB_COUNT
} tw_knob;
enum { TW_MAX_KNOB = 1 << 20 };

/* Workgroup tiles in terms of the root op's loops, as --tile-sizes and --interchange give them. */
typedef struct {
    int size_count, order_count;
    int64_t sizes[TW_MAX_LOOPS]; /* 0 or missing: untiled */
    int order[TW_MAX_LOOPS];     /* loops, outermost first; those not named follow in their own order */
} tw_tiling;

typedef struct {
    tw_strategy strategy;
    int knobs[TW_KNOB_COUNT];
    /* With sizes, each workgroup walks one such tile in blocks. Without, each block is a workgroup. */
    tw_tiling tiling;
} tw_schedule;

const char *tw_strategy_name(tw_strategy strategy);
const char *tw_schedule_format(tw_context *ctx, const tw_schedule *schedule);
/* Raises TW_INVALID, naming the word at fault. */
tw_schedule tw_schedule_parse(tw_context *ctx, const char *text);

#endif
