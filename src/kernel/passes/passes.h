/* The passes that tw_finish_kernel runs. */
#ifndef TW_KERNEL_PASSES_PASSES_H
#define TW_KERNEL_PASSES_PASSES_H

#include "kernel/build.h"

/* Runs the passes. Raises TW_INVALID when the kernel needs more than the target has. Scopes may be left open. */
const tw_kernel *tw_finish_kernel(tw_kernel_builder *b);

/* Puts a barrier between two uses of local memory wherever one writes what the other may touch, back edges included. */
void tw_place_barriers(tw_context *ctx, tw_body *body);
/* Gives each tile statement one element for each register, and the kernel its own global buffers. */
void tw_expand_tiles(tw_kernel_builder *b);

#endif
