/* Staging a GPU contraction's operands through rings in local memory, ahead of the products that use them. */
#ifndef TW_LOWER_STAGING_H
#define TW_LOWER_STAGING_H

#include "lower/strategy.h"

/* One operand's tile for each step. */
typedef struct {
    const tw_buffer *ring;
    const tw_ix *step;      /* a variable that `value` depends on, beside the layout's axes */
    const tw_scalar *value; /* zero outside the operand */
    const tw_ix *offset;    /* in a slot */
    tw_layout layout;       /* of the copy */
    const tw_buffer *in_flight;
} tw_staged;

/* Runs consume(b, step, data) for each step, with that step's tiles in their rings. With more than one slot, the next
 * step's loads are in flight meanwhile. Barriers come from the pass that places them. */
void tw_pipeline(tw_kernel_builder *b, int count, tw_staged *operands, const tw_ix *steps,
                 void (*consume)(tw_kernel_builder *, const tw_ix *, void *), void *data);

#endif
