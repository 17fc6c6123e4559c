/* The regions that flow backwards from a tile: what it needs of each op and each operand. */
#ifndef TW_TILE_REGIONS_H
#define TW_TILE_REGIONS_H

#include "tile/plan.h"

/* A box of a tensor or of an op's loops, in terms of symbols and tile numbers. It lies inside the whole, may be empty,
 * and may be larger than needed. */
typedef struct {
    int rank;
    const tw_ix **offsets, **sizes;
} tw_box;

tw_box tw_whole_box(tw_context *ctx, int rank, const tw_ix *const *shape);
tw_box tw_loops_box(tw_context *ctx, tw_ix_list loops); /* each over its whole extent */

/* The plan of one tile alone: the least box of the dispatch's loops that holds `spans`, one for each axis. */
tw_tile_plan tw_plan_within(tw_context *ctx, const tw_tile_plan *plan, const tw_span *spans);
/* The box of the dispatch's loops that a tile of the grid covers. */
tw_box tw_plan_tile(tw_context *ctx, const tw_tile_plan *plan);
/* The box of its tensor in which a tile's store writes. */
tw_box tw_store_region(tw_context *ctx, const tw_tile_plan *plan, const tw_store *store);
/* The one question that every op answers: which box of `operand` do its loops need while they stay in `box`? */
tw_box tw_op_needs(tw_context *ctx, const tw_op *op, tw_box box, const tw_tensor *operand);

/* The regions of one tile: for each op of the dispatch, the box of its loops; for each input, the box that is read. */
typedef struct {
    tw_box *ops, *inputs;
} tw_regions;

tw_regions tw_plan_regions(tw_context *ctx, const tw_tile_plan *plan);

#endif
