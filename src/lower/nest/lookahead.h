/* Asking a CPU for the next piece of an operand a few cache lines at a time, so that memory works while it computes. */
#ifndef TW_LOWER_NEST_LOOKAHEAD_H
#define TW_LOWER_NEST_LOOKAHEAD_H

#include "lower/nest/strategy.h"

typedef struct {
    const tw_ix *var, *first;
    int64_t count;
} tw_lookahead_side;

typedef struct {
    const tw_buffer *buffer; /* NULL: there is nothing to ask for */
    const tw_ix *offset;
    tw_lookahead_side along, across; /* the operand is contiguous along the first */
} tw_lookahead;

/* For a rectangle of a load's two variables. Gives nothing unless the load is contiguous in one and linear in the
 * other. */
tw_lookahead tw_plan_lookahead(tw_context *ctx, const tw_scalar *load, tw_lookahead_side a, tw_lookahead_side b);
/* Asks for the lines that fall to `turn`, out of about `turns`. */
void tw_look_ahead(tw_kernel_builder *b, const tw_lookahead *ahead, const tw_ix *turn, int64_t turns);

/* Whether the buffer is too large to be found in a unit's own caches. */
bool tw_is_far(const tw_buffer *buffer, const tw_target *target);
/* Asks for each line of `load` over two axes of a tile, if it is contiguous along the first. */
void tw_prefetch_tile(tw_kernel_builder *b, const tw_scalar *load, const tw_ix *along, const tw_ix *across);

#endif
