/* The tile plan: how a dispatch's loops are cut, from the grid down to a thread. A schedule fills it, kernels are
 * lowered from it, and `tilewright tile` prints it.
 *
 *   grid       the caller's tile sizes, on the root's own loops; without them each block is a tile of the grid
 *   workgroup  blocks and steps, on axes: what is left of the loops, sorted and merged by how it moves through memory
 *   subgroup   a warp's part of a block
 *   thread     a register tile. Which elements those are is the layout's choice; the plan gives how many */
#ifndef TW_TILE_PLAN_H
#define TW_TILE_PLAN_H

#include "fuse/fuse.h"
#include "schedule/schedule.h"

/* A loop of the grid: tile `number` covers `size` values of `loop`, from `offset` = number * step. */
typedef struct {
    const tw_ix *loop;
    bool is_reduction; /* its tiles are steps inside a workgroup */
    int64_t step;
    const tw_ix *number; /* a variable; its extent is the count of tiles */
    const tw_ix *offset, *size;
} tw_tiled_loop;

typedef enum { TW_TIER_WORKGROUP, TW_TIER_SUBGROUP, TW_TIER_THREAD, TW_TIERS } tw_tier;

typedef struct {
    const char *name;
    const tw_ix *var;
    tw_ix_list loops;        /* that `var` runs over, outermost first */
    bool is_reduction;       /* its loops are a fold's, and its blocks are steps inside a workgroup */
    int64_t sizes[TW_TIERS]; /* 0: the tile of the tier above stays whole */
    const tw_ix *shares;     /* when not NULL, its blocks are this many even shares of its thread tiles */
} tw_axis;

enum { TW_MAX_AXES = 6 };

typedef struct {
    const tw_dispatch *dispatch;
    TW_LIST(tw_tiled_loop) loops; /* outermost first; an untiled loop is absent */
    const tw_ix *workgroups;      /* the product of the parallel loops' tile counts */

    /* The parallel loops inside a tile of the grid, and each of the dispatch's in terms of those and the tile numbers.
     * A block is whole along one that no axis has. */
    tw_ix_list inner_loops;
    const tw_ix *const *point;
    int axis_count;
    tw_axis axes[TW_MAX_AXES];
    int parts; /* above 1: the reduction is cut into that many, which have workgroups of their own */
} tw_tile_plan;

/* The grid, with no axes yet. Never refuses a tiling: a size for a reduction loop is ignored where steps would reorder
 * an order-dependent fold. */
tw_tile_plan tw_plan_tiles(tw_context *ctx, const tw_dispatch *dispatch, const tw_tiling *tiling);

/* Binds `loops` to the digits of `value`. */
void tw_bind_digits(tw_rewriter *rewriter, tw_ix_list loops, const tw_ix *value);
/* Returns one variable over all of `loops`, and binds those to its digits. */
const tw_ix *tw_merge_loops(tw_rewriter *rewriter, tw_ix_list loops);
/* The same, as the plan's next axis. */
const tw_ix *tw_add_axis(tw_tile_plan *plan, tw_rewriter *rewriter, const char *name, tw_ix_list loops,
                         bool is_reduction);
const tw_axis *tw_cut_axis(tw_tile_plan *plan, int axis, int64_t workgroup, int64_t subgroup, int64_t thread);

typedef struct {
    const tw_ix *offset, *size;
} tw_span;

static inline tw_span tw_whole(tw_context *ctx, const tw_ix *extent) { return (tw_span){tw_ix_const(ctx, 0), extent}; }
/* Piece `number` of a span in steps of `step`, and of `parts` even shares of 0 to `extent`. */
tw_span tw_span_step(tw_context *ctx, tw_span span, const tw_ix *number, int64_t step);
tw_span tw_span_share(tw_context *ctx, const tw_ix *extent, const tw_ix *number, const tw_ix *parts);

/* How many tiles a tier cuts `outer` into, and one of them. `outer` is a tile of the tier above, or the whole axis. */
const tw_ix *tw_tile_count(tw_context *ctx, const tw_axis *axis, tw_tier tier, tw_span outer);
tw_span tw_tile_span(tw_context *ctx, const tw_axis *axis, tw_tier tier, tw_span outer, const tw_ix *number);

#endif
