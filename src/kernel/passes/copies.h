/* What a COPY becomes at one turn of its ring. The pipeline pass says when. */
#ifndef TW_KERNEL_PASSES_COPIES_H
#define TW_KERNEL_PASSES_COPIES_H

#include "kernel/passes/select.h"

/* By threads. An asynchronous copy goes straight to the slot of `turn`, if `is_wanted`. One through registers is
 * fetched, whether wanted or not, and is stored by tw_finish_copy. */
void tw_start_copy(tw_kernel_builder *b, tw_tile_copy copy, const tw_ix *turn, const tw_scalar *is_wanted);
void tw_finish_copy(tw_kernel_builder *b, const tw_staged *s, const tw_ix *turn);

/* By the engine. One thread issues it, and the bytes that arrive are counted at the ADDRESS `barrier`. */
void tw_add_tensor_map(tw_kernel_builder *b, tw_staged *s);
void tw_start_engine_copy(tw_kernel_builder *b, tw_tile_copy copy, const tw_ix *turn, const tw_scalar *barrier);

#endif
