/* The tile plan: a dispatch's loops cut into workgroup tiles, and the regions that flow backwards from a tile.
 * Kernels are lowered from it, and `tilewright tile` prints it. */
#ifndef TW_TILE_PLAN_H
#define TW_TILE_PLAN_H

#include "fuse/fuse.h"
#include "schedule/schedule.h"

/* One tiled loop: tile `number` covers `size` values of `loop`, from `offset` = number * step. */
typedef struct {
    const tw_ix *loop;
    bool is_reduction; /* its tiles are steps inside a workgroup */
    int64_t step;
    const tw_ix *number; /* a variable; its extent is the count of tiles */
    const tw_ix *offset, *size;
} tw_tiled_loop;

typedef struct {
    const tw_dispatch *dispatch;
    TW_LIST(tw_tiled_loop) loops; /* outermost first; an untiled loop is absent */
    const tw_ix *workgroups;      /* the product of the parallel loops' tile counts */
} tw_tile_plan;

/* Never refuses a tiling. A size for a reduction loop is ignored where steps would reorder an order-dependent fold. */
tw_tile_plan tw_plan_tiles(tw_context *ctx, const tw_dispatch *dispatch, const tw_tiling *tiling);

/* A box of a tensor or of an op's loops, in terms of symbols and tile numbers. It lies inside the whole, may be empty,
 * and may be larger than needed. */
typedef struct {
    int rank;
    const tw_ix **offsets, **sizes;
} tw_box;

/* The box of the dispatch's loops that a tile covers. */
tw_box tw_plan_tile(tw_context *ctx, const tw_tile_plan *plan);
/* The box of `shape` that `index` can reach while `loops` stay in `box`. Other variables cover their whole extent. */
tw_box tw_box_image(tw_context *ctx, const tw_ix *const *loops, tw_box box, int rank, const tw_ix *const *index,
                    const tw_ix *const *shape);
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
