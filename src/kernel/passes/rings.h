/* The barriers that join a producer to its consumers. Tiles that one dot is the first to read share a pair for each
 * slot.
 *
 *   producer   wait EMPTY, expect bytes at FULL, copy ──► slot ──► wait FULL, dot, arrive at EMPTY   consumers */
#ifndef TW_KERNEL_PASSES_RINGS_H
#define TW_KERNEL_PASSES_RINGS_H

#include "kernel/passes/passes.h"

typedef enum { TW_FULL, TW_EMPTY } tw_slot_state;

const tw_scalar *tw_slot_barrier(tw_context *ctx, const tw_buffer *barriers, tw_slot_state state, const tw_ix *turn);
void tw_await_slot(tw_kernel_builder *b, const tw_buffer *barriers, tw_slot_state state, const tw_ix *turn);
/* A consumer hands the slot back, if `is_wanted`. */
void tw_release_slot(tw_kernel_builder *b, const tw_buffer *barriers, const tw_ix *turn, const tw_scalar *is_wanted);
bool tw_reads_tile(const tw_stmt *stmt, const void *tile);

#endif
