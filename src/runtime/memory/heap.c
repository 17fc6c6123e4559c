/* Choosing and growing a call's blocks of device memory. */
#include "runtime/memory/heap.h"

#include "support/memory.h"

#include <inttypes.h>
#include <stdlib.h>

static int64_t capacity_of(const tw_allocation *block) { return block->block ? block->block->bytes : 0; }

static void empty_block(tw_heap *heap, tw_allocation *block) {
    heap->held_bytes -= capacity_of(block);
    tw_block_release(block->block, heap->stream);
    block->block = NULL;
}

/* A graph may be replayed at any time, so what it shares serves no other work. */
static void shed_idle_blocks(tw_heap *heap) {
    for (int i = 0; i < heap->count; i++) {
        const tw_memory_block *block = heap->blocks[i]->block;
        if (!block || heap->blocks[i]->users) continue;
        if (heap->allocator.allocate || block->allocator.allocate ||
            (block->capture && block->capture != heap->stream->capture))
            empty_block(heap, heap->blocks[i]);
    }
}

void tw_heap_restart(tw_heap *heap, bool is_guarded) {
    shed_idle_blocks(heap);
    heap->held_bytes = 0; /* results may have been handed over */
    for (int i = 0; i < heap->count; i++) {
        heap->blocks[i]->most_temp_bytes = 0;
        heap->blocks[i]->is_used = false;
        heap->held_bytes += capacity_of(heap->blocks[i]);
    }
    heap->idle = NULL;
    heap->used_count = 0;
    heap->is_guarded = is_guarded;
}

tw_status tw_heap_finish(tw_heap *heap, tw_error **error) {
    for (int i = 0; i < heap->used_count && heap->stream->capture; i++)
        TW_TRY(tw_block_share(heap->blocks[i]->block, heap->stream, error));
    shed_idle_blocks(heap);
    return TW_OK;
}

void tw_heap_clear(tw_heap *heap) {
    for (int i = 0; i < heap->count; i++) {
        empty_block(heap, heap->blocks[i]);
        free(heap->blocks[i]);
    }
    free(heap->blocks);
    *heap = (tw_heap){heap->device, heap->stream};
}

int64_t tw_heap_temp_bytes(const tw_heap *heap) {
    int64_t total = 0;
    for (int i = 0; i < heap->used_count; i++) total += heap->blocks[i]->most_temp_bytes;
    return total;
}

/* The next block that this run has not used, which may have no memory yet; NULL when out of memory. */
static tw_allocation *next_block(tw_heap *heap) {
    while (heap->used_count < heap->count)
        if (!heap->blocks[heap->used_count++]->users) return heap->blocks[heap->used_count - 1];
    tw_allocation **blocks = reallocarray(heap->blocks, (size_t)heap->count + 1, sizeof(tw_allocation *));
    if (!blocks) return NULL;
    heap->blocks = blocks;
    blocks[heap->count] = calloc(1, sizeof(tw_allocation));
    if (!blocks[heap->count]) return NULL;
    heap->used_count = ++heap->count;
    return blocks[heap->count - 1];
}

/* Blocks that no kernel has written yet cost the system nothing, so it would not refuse too many of them. */
static tw_status allocate_block(tw_heap *heap, int64_t bytes, tw_loc loc, tw_memory_block **out, tw_error **error) {
    const tw_device *device = heap->device;
    const int64_t held = heap->held_bytes;
    if (bytes <= device->driver->max_buffer_bytes && held + bytes > device->driver->memory_bytes)
        return tw_fail_at(error, TW_NO_MEMORY, loc,
                          "out of memory: this call's tensors would hold %" PRId64
                          " MiB, and the limit on %s is %" PRId64 " MiB",
                          tw_ceil_div(held + bytes, TW_MIB), device->id, device->driver->memory_bytes / TW_MIB);
    TW_TRY(tw_block_allocate(heap->device, heap->stream, &heap->allocator, bytes, loc, out, error));
    heap->held_bytes += (*out)->bytes;
    return TW_OK;
}

/* A size that has crept past `outgrown` will go on creeping, so it gets room to. */
static tw_status grow(tw_heap *heap, tw_allocation *block, int64_t bytes, int64_t outgrown, tw_loc loc,
                      tw_error **error) {
    const int64_t roomy = tw_min(outgrown + outgrown / 2, heap->device->driver->max_buffer_bytes);
    empty_block(heap, block);
    *block = (tw_allocation){0};
    if (roomy > bytes && !heap->allocator.allocate && !allocate_block(heap, roomy, loc, &block->block, NULL))
        return TW_OK;
    return allocate_block(heap, bytes, loc, &block->block, error);
}

static tw_status find_block(tw_heap *heap, int64_t bytes, bool is_exact, tw_loc loc, tw_allocation **out,
                            tw_error **error) {
    tw_allocation **best_link = NULL;
    int64_t outgrown = 0;
    for (tw_allocation **link = &heap->idle; *link; link = &(*link)->next_idle) {
        const int64_t capacity = capacity_of(*link);
        /* A small tensor that lives long would keep a large block from the next large one. */
        if (is_exact ? capacity != bytes : (*link)->most_temp_bytes / 4 > bytes) continue;
        if (capacity < bytes)
            outgrown = tw_max(outgrown, capacity);
        else if (!best_link || capacity < capacity_of(*best_link))
            best_link = link;
        if (capacity == bytes) break;
    }
    tw_allocation *best = best_link ? *best_link : next_block(heap);
    if (best_link) *best_link = best->next_idle;
    if (!best) return tw_fail_no_memory(error);
    if (!best->block || capacity_of(best) < bytes)
        TW_TRY(grow(heap, best, bytes, tw_max(outgrown, capacity_of(best)), loc, error));
    *out = best;
    return TW_OK;
}

typedef enum { INPUT, INTERMEDIATE, RESULT } purpose;

static tw_status take(tw_heap *heap, int64_t bytes, purpose use, tw_type type, tw_loc loc, tw_allocation **out,
                      tw_error **error) {
    if (bytes < 0) return tw_fail_at(error, TW_INVALID, loc, "a tensor would have a negative size");
    const bool is_guarded = heap->is_guarded && bytes < INT64_MAX / 2;
    tw_allocation *taken = NULL;
    TW_TRY(find_block(heap, bytes + (is_guarded ? 2 * TW_GUARD_BYTES : 0), use == RESULT && heap->allocator.allocate,
                      loc, &taken, error));
    taken->memory = taken->block->memory;
    taken->host = NULL;
    taken->writer = NULL;
    taken->bytes = bytes;
    taken->is_input = use == INPUT;
    taken->is_used = true;
    taken->users = 1;
    *out = taken;
    return is_guarded ? tw_guard(heap->stream, taken, type, error) : TW_OK;
}

tw_status tw_heap_take_input(tw_heap *heap, int64_t bytes, tw_allocation **out, tw_error **error) {
    return take(heap, bytes, INPUT, TW_I8, TW_NOWHERE, out, error);
}

tw_status tw_heap_take(tw_heap *heap, int64_t bytes, tw_type type, tw_loc loc, tw_allocation **out, tw_error **error) {
    return take(heap, bytes, INTERMEDIATE, type, loc, out, error);
}

tw_status tw_heap_take_result(tw_heap *heap, int64_t bytes, tw_type type, tw_loc loc, tw_allocation **out,
                              tw_error **error) {
    return take(heap, bytes, RESULT, type, loc, out, error);
}

static void free_loose(tw_heap *heap, tw_allocation *loose) {
    tw_block_release(loose->block, heap->stream);
    free((void *)loose->host);
    free(loose);
}

tw_status tw_allocate_loose(tw_heap *heap, int64_t bytes, bool is_on_host, tw_allocation **out, tw_error **error) {
    tw_allocation *loose = malloc(sizeof *loose);
    if (!loose) return tw_fail_no_memory(error);
    *loose = (tw_allocation){TW_LOOSE, .bytes = bytes, .users = 1};
    tw_status status = TW_OK;
    if (!is_on_host)
        status = tw_block_allocate(heap->device, heap->stream, NULL, bytes, TW_NOWHERE, &loose->block, error);
    else if (!(loose->host = malloc((size_t)bytes + 1)))
        status = tw_fail_no_memory(error);
    if (loose->block) loose->memory = loose->block->memory;
    if (status)
        free_loose(heap, loose);
    else
        *out = loose;
    return status;
}

static void retire_block(tw_heap *heap, tw_allocation *block) {
    tw_driver *driver = heap->device->driver;
    if (!block->is_input) block->most_temp_bytes = tw_max(block->most_temp_bytes, block->bytes);
    if (tw_is_guarded(block)) driver->backend->unslice(driver, block->memory);
    if (!block->is_used) return;
    block->next_idle = heap->idle;
    heap->idle = block;
}

void tw_heap_release(tw_heap *heap, tw_allocation **allocation) {
    tw_allocation *released = *allocation;
    *allocation = NULL;
    if (!released || released->ownership == TW_KEPT || --released->users) return;
    if (released->ownership == TW_OWNED)
        retire_block(heap, released);
    else if (released->ownership == TW_LOOSE)
        free_loose(heap, released);
}
