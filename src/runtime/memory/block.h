/* Blocks of device memory. Ours are allocated and released in a stream's order, and a graph that a caller captures
 * shares those that it touches. Those of a caller's allocator are the caller's to keep alive. */
#ifndef TW_RUNTIME_MEMORY_BLOCK_H
#define TW_RUNTIME_MEMORY_BLOCK_H

#include "device/stream.h"
#include "runtime/memory/device.h"

typedef struct {
    atomic_int users; /* its owner, and graphs */
    tw_device *device;
    tw_memory memory;
    int64_t bytes;
    tw_allocator allocator;  /* all zero for one of ours */
    uint64_t capture;        /* of the last graph that shared it, or 0 */
    volatile uint32_t *word; /* where the host sees it, if it is a shared word */
} tw_memory_block;

/* A stream below has been examined since the caller last had control. */

/* Of any size from 0. One past the device's limits is refused at `loc`. `allocator` may be NULL or all zero. */
tw_status tw_block_allocate(tw_device *device, const tw_stream *stream, const tw_allocator *allocator, int64_t bytes,
                            tw_loc loc, tw_memory_block **out, tw_error **error);
tw_status tw_block_allocate_word(tw_device *device, tw_memory_block **out, tw_error **error);

/* Has the graph that `stream` is being captured into, if any, keep the block alive. Accepts NULL. */
tw_status tw_block_share(tw_memory_block *block, const tw_stream *stream, tw_error **error);

/* The owner lets go, after the work that `stream` has been given. If that is being captured, no work outside the
 * capture may be using the block. Accepts NULL. */
void tw_block_release(tw_memory_block *block, const tw_stream *stream);
/* The same for a size that is likely to be wanted again. The memory is kept until a program is freed, so a caller that
 * takes each run's results costs no allocation and no page faults. */
void tw_block_recycle(tw_memory_block *block, const tw_stream *stream);
void tw_device_release_spares(tw_device *device);

#endif
