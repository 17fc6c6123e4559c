/* Which part of a dispatch's loops one workgroup computes. Strategies merge, split and reorder loops as they see fit,
 * so this is read off the finished kernel's stores, and holds for any of them. */
#ifndef TW_EXPLAIN_FOOTPRINT_H
#define TW_EXPLAIN_FOOTPRINT_H

#include "lower/lower.h"

/* The least box of the dispatch's loops that holds a typical workgroup's work, as a plan whose offsets and sizes are
 * constants. False when the stores cannot be traced back to the loops. `lowered` must not split a reduction. */
bool tw_find_footprint(tw_context *ctx, const tw_dispatch *dispatch, const tw_lowered *lowered, const int64_t *symbols,
                       tw_tile_plan *out);

#endif
