/* The memory behind a run's tensors, and the heap in which a call reuses it. */
#ifndef TW_RUNTIME_MEMORY_HEAP_H
#define TW_RUNTIME_MEMORY_HEAP_H

#include "runtime/memory/block.h"
#include "runtime/memory/view.h"

typedef enum {
    TW_OWNED, /* a block of the call's heap */
    TW_LOOSE, /* the call's, outside its heap: an upload or a result's copy on the host. It goes with its last user */
    TW_BORROWED, /* the caller's, to be read only */
    TW_LENT,     /* the caller's, to be written: a donated input or an output */
    TW_KEPT      /* a program's constant, which threads share, so `users` is not kept up */
} tw_ownership;

typedef struct tw_variant tw_variant;

typedef struct tw_allocation {
    tw_ownership ownership;
    tw_memory memory; /* NULL when only the host reads it */
    const void *host; /* the same elements in host memory, or NULL */
    int64_t bytes;
    int users;
    const tw_view *view; /* the caller's tensor, if it is one */

    /* The dispatch that wrote it last, and the tensor that it was then. */
    const tw_variant *writer;
    int written_tensor;

    tw_memory_block *block; /* that holds `memory`, between guard bands or not, if this owns that; else NULL */

    /* In a heap. */
    int64_t most_temp_bytes;
    bool is_input, is_used; /* the second by this run */
    struct tw_allocation *next_idle;
} tw_allocation;

/* Each run takes the blocks into use in the same order and chooses only among those in use so far. So a run that asks
 * for the same sizes as the last makes the same choices, and allocates nothing. With a caller's allocator, which can
 * lend the memory to other work between runs, blocks are reused only within a run. */
typedef struct {
    tw_device *device;
    const tw_stream *stream; /* the call's */
    tw_allocator allocator;
    tw_allocation **blocks;
    int count, used_count;
    tw_allocation *idle; /* those that this run has used and released, the latest first */
    int64_t held_bytes;
    bool is_guarded;
} tw_heap;

/* Starts a run. A guarded one poisons what it takes and puts guard bands around it. */
void tw_heap_restart(tw_heap *heap, bool is_guarded);
/* Ends it, once its work has been handed to the stream. A graph that is being captured shares what it used. */
tw_status tw_heap_finish(tw_heap *heap, tw_error **error);
void tw_heap_clear(tw_heap *heap);
/* The bytes of this run's blocks that held something other than an input or a result. */
int64_t tw_heap_temp_bytes(const tw_heap *heap);

/* An allocation with one user, for an input or else for elements of `type` that the op at `loc` writes. */
tw_status tw_heap_take_input(tw_heap *heap, int64_t bytes, tw_allocation **out, tw_error **error);
tw_status tw_heap_take(tw_heap *heap, int64_t bytes, tw_type type, tw_loc loc, tw_allocation **out, tw_error **error);
/* The same for a result, which a caller's allocator gives a block of just its size. */
tw_status tw_heap_take_result(tw_heap *heap, int64_t bytes, tw_type type, tw_loc loc, tw_allocation **out,
                              tw_error **error);

/* A loose allocation with one user, in the host's memory or else in the device's. */
tw_status tw_allocate_loose(tw_heap *heap, int64_t bytes, bool is_on_host, tw_allocation **out, tw_error **error);

static inline tw_allocation *tw_add_user(tw_allocation *allocation) {
    if (allocation && allocation->ownership != TW_KEPT) allocation->users++;
    return allocation;
}

/* Ends one use and sets *allocation to NULL, which it may be already. */
void tw_heap_release(tw_heap *heap, tw_allocation **allocation);

/* Guard bands */

enum { TW_GUARD_BYTES = 4 * TW_SLICE_ALIGNMENT, TW_POISON_BYTE = 0xa5 };

/* Repeated, it is a NaN, or an integer that is unlikely to be a result. */
int tw_poison_byte(tw_type type);

/* Makes `memory` the middle of `block`, fills the bands around it, and poisons it unless it is an input. */
tw_status tw_guard(const tw_stream *stream, tw_allocation *allocation, tw_type type, tw_error **error);
/* Finds a changed byte in the bands, as an offset from `memory`. */
tw_status tw_find_damage(tw_stream *stream, const tw_allocation *allocation, bool *is_damaged, int64_t *offset,
                         tw_error **error);

static inline bool tw_is_guarded(const tw_allocation *allocation) {
    return allocation->ownership == TW_OWNED && allocation->block && allocation->memory != allocation->block->memory;
}

#endif
