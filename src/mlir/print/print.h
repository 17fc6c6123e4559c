/* Printing a function as upstream MLIR 22 text with the same name and signature. The text lives in the context. */
#ifndef TW_MLIR_PRINT_PRINT_H
#define TW_MLIR_PRINT_PRINT_H

#include "tile/plan.h"

typedef struct {
    tw_tile_plan plan;
    int tier_count;      /* that are printed inside the grid; with all of them, loops get their mappings */
    bool walks_blocks;   /* a workgroup is a tile of the grid, and takes its blocks in turn */
    bool has_threads;    /* else one thread takes the thread tiles in turn */
    const char *comment; /* one line */
} tw_shown_plan;

/* Each op of a function that is not fused is printed whole. Each dispatch of one that is becomes the loops of a tile
 * plan, with its ops inside: the tw_shown_plan that `plans` maps it to, else the grid of `tiling`. Both may be NULL. */
const char *tw_mlir_print(tw_context *ctx, const tw_function *function, const tw_tiling *tiling, const tw_map *plans);

#endif
