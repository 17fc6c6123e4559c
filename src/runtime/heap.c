/* Choosing and growing a call's blocks of device memory. */
#include "runtime/heap.h"

#include "support/memory.h"

#include <inttypes.h>
#include <stdlib.h>

void tw_heap_restart(tw_heap *heap, bool is_guarded) {
    for (int i = 0; i < heap->count; i++) heap->blocks[i]->most_temp_bytes = 0;
    heap->used_count = 0;
    heap->is_guarded = is_guarded;
}

void tw_heap_clear(tw_heap *heap) {
    for (int i = 0; i < heap->count; i++) {
        tw_device_release(heap->device, heap->blocks[i]->block);
        free(heap->blocks[i]);
    }
    free(heap->blocks);
    *heap = (tw_heap){heap->device};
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
static tw_status allocate_block(tw_heap *heap, int64_t bytes, tw_loc loc, tw_memory *out, tw_error **error) {
    const tw_device *device = heap->device;
    int64_t held = 0;
    for (int i = 0; i < heap->count; i++) held += heap->blocks[i]->capacity;
    if (bytes <= device->driver->max_buffer_bytes && held + bytes > device->driver->memory_bytes)
        return tw_fail_at(error, TW_NO_MEMORY, loc,
                          "out of memory: this call's tensors would hold %" PRId64
                          " MiB, and the limit on %s is %" PRId64 " MiB",
                          tw_ceil_div(held + bytes, TW_MIB), device->id, device->driver->memory_bytes / TW_MIB);
    return tw_device_allocate(heap->device, bytes, loc, out, error);
}

/* A size that has crept past `outgrown` will go on creeping, so it gets room to. */
static tw_status grow(tw_heap *heap, tw_allocation *block, int64_t bytes, int64_t outgrown, tw_loc loc,
                      tw_error **error) {
    const int64_t roomy = tw_min(outgrown + outgrown / 2, heap->device->driver->max_buffer_bytes);
    tw_device_release(heap->device, block->block);
    *block = (tw_allocation){0};
    const bool has_room = roomy > bytes && !allocate_block(heap, roomy, loc, &block->block, NULL);
    if (!has_room) TW_TRY(allocate_block(heap, bytes, loc, &block->block, error));
    block->capacity = has_room ? roomy : bytes;
    return TW_OK;
}

static tw_status find_block(tw_heap *heap, int64_t bytes, tw_loc loc, tw_allocation **out, tw_error **error) {
    tw_allocation *best = NULL;
    int64_t outgrown = 0;
    for (int i = 0; i < heap->used_count; i++) {
        tw_allocation *block = heap->blocks[i];
        if (block->users || !block->block) continue;
        if (block->capacity < bytes)
            outgrown = tw_max(outgrown, block->capacity);
        else if (!best || block->capacity < best->capacity)
            best = block;
    }
    if (!best) best = next_block(heap);
    if (!best) return tw_fail_no_memory(error);
    if (!best->block || best->capacity < bytes)
        TW_TRY(grow(heap, best, bytes, tw_max(outgrown, best->capacity), loc, error));
    *out = best;
    return TW_OK;
}

static tw_status take(tw_heap *heap, int64_t bytes, bool is_input, tw_type type, tw_loc loc, tw_allocation **out,
                      tw_error **error) {
    const bool is_guarded = heap->is_guarded && bytes < INT64_MAX / 2;
    tw_allocation *taken = NULL;
    TW_TRY(find_block(heap, bytes + (is_guarded ? 2 * TW_GUARD_BYTES : 0), loc, &taken, error));
    taken->memory = taken->block;
    taken->host = NULL;
    taken->writer = NULL;
    taken->bytes = bytes;
    taken->is_input = is_input;
    taken->users = 1;
    *out = taken;
    return is_guarded ? tw_guard(heap->device->driver, taken, type, error) : TW_OK;
}

tw_status tw_heap_take_input(tw_heap *heap, int64_t bytes, tw_allocation **out, tw_error **error) {
    return take(heap, bytes, true, TW_I8, TW_NOWHERE, out, error);
}

tw_status tw_heap_take(tw_heap *heap, int64_t bytes, tw_type type, tw_loc loc, tw_allocation **out, tw_error **error) {
    if (bytes < 0) return tw_fail_at(error, TW_INVALID, loc, "a tensor would have a negative size");
    return take(heap, bytes, false, type, loc, out, error);
}

static void free_loose(tw_heap *heap, tw_allocation *loose) {
    tw_device_release(heap->device, loose->memory);
    free((void *)loose->host);
    free(loose);
}

tw_status tw_allocate_loose(tw_heap *heap, int64_t bytes, bool is_on_host, tw_allocation **out, tw_error **error) {
    tw_allocation *loose = malloc(sizeof *loose);
    if (!loose) return tw_fail_no_memory(error);
    *loose = (tw_allocation){TW_LOOSE, .bytes = bytes, .users = 1};
    tw_status status = TW_OK;
    if (!is_on_host)
        status = tw_device_allocate(heap->device, bytes, TW_NOWHERE, &loose->memory, error);
    else if (!(loose->host = malloc((size_t)bytes + 1)))
        status = tw_fail_no_memory(error);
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
