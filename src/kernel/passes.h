/* The passes that tw_finish_kernel runs. */
#ifndef TW_KERNEL_PASSES_H
#define TW_KERNEL_PASSES_H

#include "kernel/build.h"

struct tw_thread_digit {
    int divisor, size;
    const tw_ix *var;
};

/* Puts a barrier between two uses of local memory wherever one writes what the other may touch, back edges included. */
void tw_place_barriers(tw_context *ctx, tw_body *body);
/* Gives each tile statement one element for each register, and the kernel its own global buffers. */
void tw_expand_tiles(tw_kernel_builder *b);

#endif
