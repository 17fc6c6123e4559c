/* Maps from loops to indices that only regroup digits: permutations, reshapes, packs, slices and pads. */
#ifndef TW_INDEX_RADIX_H
#define TW_INDEX_RADIX_H

#include "index/index.h"

/* var = outer * (extent of inner) + inner. */
typedef struct {
    const tw_ix *var, *outer, *inner, *value;
} tw_loop_split;

/* Finds one of `vars` that `e` divides by a factor of its extent, so that splitting it removes the division. */
bool tw_find_loop_split(tw_context *ctx, const tw_ix *e, tw_ix_list vars, tw_loop_split *out);

typedef struct {
    bool is_injective; /* in the loops that the map depends on */
    bool covers;       /* and it reaches every index of the shape */
    bool is_bijective; /* and no other */
    /* Of a bijection, for each loop: its value at the index `targets`, or NULL if the map does not depend on it. */
    const tw_ix **inverse;
} tw_map_traits;

/* `targets` has a variable for each dimension, whose extents are the shape. A NULL in `index` skips that dimension. */
tw_map_traits tw_analyse_map(tw_context *ctx, tw_ix_list loops, int rank, const tw_ix *const *index,
                             const tw_ix *const *targets);

static inline tw_ix_list tw_ix_list_of(int count, const tw_ix *const *items) {
    return (tw_ix_list){(const tw_ix **)items, count, count};
}
int tw_ix_position(tw_ix_list list, const tw_ix *e);          /* -1 when absent */
const tw_ix *tw_ix_volume(tw_context *ctx, tw_ix_list loops); /* the product of their extents */

#endif
