/* The loops that say a tile plan in MLIR, where a tile is a box and the tiles of an scf.forall may not overlap.
 *
 * A block of an axis that merges several loops is often no box of them. Such a nest is `merged`: each innermost tile
 * computes the least box around it, and keeps its own elements in a tensor that has a dimension for each axis. */
#ifndef TW_MLIR_PRINT_NEST_H
#define TW_MLIR_PRINT_NEST_H

#include "mlir/print/print.h"
#include "tile/regions.h"

/* The grid, or a tier that cuts some axis. */
typedef struct {
    tw_ix_list numbers;  /* of a tile: the loops' variables, outermost first */
    const char *mapping; /* "block", "warp", "thread" or NULL */
    bool is_parallel;
    tw_tile_plan tile; /* of one tile alone */
    tw_box of_axes;    /* that tile, in the nest's `axes` */
    tw_box *regions;   /* of each store */
} tw_nest_level;

/* How a store's elements and the points of the axes correspond. */
typedef struct {
    const tw_ix **index;     /* of the element at the axes' variables */
    const tw_ix **dims;      /* a variable for each dimension of the grid's region */
    const tw_ix **positions; /* on the axes, of the element at `dims`; NULL unless each element has one */
    bool is_inside;          /* each point of the axes has an element */
    bool is_one_to_one;      /* and one of its own */
} tw_store_map;

typedef struct {
    TW_LIST(tw_nest_level) levels; /* the grid first */
    tw_tile_plan stepped;          /* the innermost tile, with the steps of its reduction */
    tw_ix_list axes;               /* the variables of the parallel axes, then the loops that no axis has */
    tw_store_map *maps;
    bool is_merged;
    TW_LIST(const char *) unsaid; /* what the plan has and these loops lack */
} tw_loop_nest;

tw_loop_nest tw_nest_loops(tw_context *ctx, const tw_shown_plan *shown);

#endif
