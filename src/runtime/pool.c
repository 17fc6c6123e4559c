/* Choosing and growing a call's blocks of device memory. */
#include "runtime/pool.h"

#include <stdlib.h>

void tw_pool_restart(tw_pool *pool, bool is_guarded) {
    for (int i = 0; i < pool->count; i++) pool->blocks[i]->most_temp_bytes = 0;
    pool->used_count = 0;
    pool->is_guarded = is_guarded;
}

void tw_pool_clear(tw_pool *pool) {
    for (int i = 0; i < pool->count; i++) {
        tw_device_release(pool->device, pool->blocks[i]->block);
        free(pool->blocks[i]);
    }
    free(pool->blocks);
    *pool = (tw_pool){pool->device};
}

int64_t tw_pool_temp_bytes(const tw_pool *pool) {
    int64_t total = 0;
    for (int i = 0; i < pool->used_count; i++) total += pool->blocks[i]->most_temp_bytes;
    return total;
}

/* The next block that this run has not used, which may have no memory yet; NULL when out of memory. */
static tw_allocation *next_block(tw_pool *pool) {
    while (pool->used_count < pool->count)
        if (!pool->blocks[pool->used_count++]->users) return pool->blocks[pool->used_count - 1];
    tw_allocation **blocks = reallocarray(pool->blocks, (size_t)pool->count + 1, sizeof(tw_allocation *));
    if (!blocks) return NULL;
    pool->blocks = blocks;
    blocks[pool->count] = calloc(1, sizeof(tw_allocation));
    if (!blocks[pool->count]) return NULL;
    pool->used_count = ++pool->count;
    return blocks[pool->count - 1];
}

/* A size that has crept past `outgrown` will go on creeping, so it gets room to. */
static tw_status grow(tw_pool *pool, tw_allocation *block, int64_t bytes, int64_t outgrown, tw_loc loc,
                      tw_error **error) {
    const int64_t roomy = tw_min(outgrown + outgrown / 2, pool->device->driver->max_buffer_bytes);
    tw_device_release(pool->device, block->block);
    *block = (tw_allocation){0};
    const bool has_room = roomy > bytes && !tw_device_allocate(pool->device, roomy, loc, &block->block, NULL);
    if (!has_room) TW_TRY(tw_device_allocate(pool->device, bytes, loc, &block->block, error));
    block->capacity = has_room ? roomy : bytes;
    return TW_OK;
}

static tw_status find_block(tw_pool *pool, int64_t bytes, tw_loc loc, tw_allocation **out, tw_error **error) {
    tw_allocation *best = NULL;
    int64_t outgrown = 0;
    for (int i = 0; i < pool->used_count; i++) {
        tw_allocation *block = pool->blocks[i];
        if (block->users || !block->block) continue;
        if (block->capacity < bytes)
            outgrown = tw_max(outgrown, block->capacity);
        else if (!best || block->capacity < best->capacity)
            best = block;
    }
    if (!best) best = next_block(pool);
    if (!best) return tw_fail_no_memory(error);
    if (!best->block || best->capacity < bytes)
        TW_TRY(grow(pool, best, bytes, tw_max(outgrown, best->capacity), loc, error));
    *out = best;
    return TW_OK;
}

static tw_status take(tw_pool *pool, int64_t bytes, bool is_input, tw_type type, tw_loc loc, tw_allocation **out,
                      tw_error **error) {
    const bool is_guarded = pool->is_guarded && bytes < INT64_MAX / 2;
    tw_allocation *taken = NULL;
    TW_TRY(find_block(pool, bytes + (is_guarded ? 2 * TW_GUARD_BYTES : 0), loc, &taken, error));
    taken->memory = taken->block;
    taken->host = NULL;
    taken->writer = NULL;
    taken->bytes = bytes;
    taken->is_input = is_input;
    taken->users = 1;
    *out = taken;
    return is_guarded ? tw_guard(pool->device->driver, taken, type, error) : TW_OK;
}

tw_status tw_pool_take_input(tw_pool *pool, int64_t bytes, tw_allocation **out, tw_error **error) {
    return take(pool, bytes, true, TW_I8, TW_NOWHERE, out, error);
}

tw_status tw_pool_take(tw_pool *pool, int64_t bytes, tw_type type, tw_loc loc, tw_allocation **out, tw_error **error) {
    if (bytes < 0) return tw_fail_at(error, TW_INVALID, loc, "a tensor would have a negative size");
    return take(pool, bytes, false, type, loc, out, error);
}

void tw_pool_release(tw_pool *pool, tw_allocation **allocation) {
    tw_allocation *released = *allocation;
    *allocation = NULL;
    if (!released || released->ownership == TW_KEPT || --released->users || released->ownership != TW_POOLED) return;
    if (!released->is_input) released->most_temp_bytes = tw_max(released->most_temp_bytes, released->bytes);
    tw_driver *driver = pool->device->driver;
    if (tw_is_guarded(released)) driver->backend->unslice(driver, released->memory);
}
