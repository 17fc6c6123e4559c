#include "runtime/memory/block.h"

#include "support/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SPARE_FRACTION = 16 }; /* of the device's memory that spares may take */

/* Spares. A driver with a pool keeps them itself. The others' releases wait for nothing and so need no stream. */

static void release_spare(tw_device *device, tw_memory memory) {
    const tw_stream side = tw_side_stream(device->driver);
    TW_ON(&side, release, memory);
}

/* Hold the lock. */
static tw_memory remove_spare(tw_device *device, int position) {
    tw_spare *spare = &device->spares[position];
    tw_memory memory = spare->memory;
    memmove(spare, spare + 1, (size_t)(--device->spare_count - position) * sizeof *spare);
    return memory;
}

static int64_t spare_bytes(const tw_device *device) {
    int64_t total = 0;
    for (int i = 0; i < device->spare_count; i++) total += device->spares[i].bytes;
    return total;
}

static void keep_spare(const tw_memory_block *block, const tw_stream *stream) {
    tw_device *device = block->device;
    tw_driver *driver = device->driver;
    const int64_t limit = driver->memory_bytes / SPARE_FRACTION;
    pthread_mutex_lock(&device->lock);
    if (driver->backend->set_spare_limit) {
        if (!device->pool_keeps_spares) driver->backend->set_spare_limit(driver, limit);
        device->pool_keeps_spares = true;
        TW_ON(stream, release, block->memory);
    } else {
        device->spares[device->spare_count++] = (tw_spare){block->memory, block->bytes, stream->handle};
        while (device->spare_count == TW_MAX_SPARES || spare_bytes(device) > limit)
            release_spare(device, remove_spare(device, 0));
    }
    pthread_mutex_unlock(&device->lock);
}

void tw_device_release_spares(tw_device *device) {
    pthread_mutex_lock(&device->lock);
    while (device->spare_count) release_spare(device, remove_spare(device, 0));
    if (device->driver->backend->set_spare_limit) device->driver->backend->set_spare_limit(device->driver, 0);
    device->pool_keeps_spares = false;
    pthread_mutex_unlock(&device->lock);
}

static tw_memory take_spare(tw_device *device, const tw_stream *stream, int64_t bytes) {
    tw_memory memory = NULL;
    pthread_mutex_lock(&device->lock);
    for (int i = device->spare_count - 1; i >= 0 && !memory; i--)
        if (device->spares[i].bytes == bytes && device->spares[i].stream == stream->handle)
            memory = remove_spare(device, i);
    pthread_mutex_unlock(&device->lock);
    return memory;
}

/* Allocating */

/* Memory for a graph has to exist whenever that is launched, so it is made outside the capture. */
static tw_status allocate_anew(const tw_stream *stream, int64_t bytes, tw_loc loc, tw_memory *out, tw_error **error) {
    if (!stream->driver->is_gpu) TW_TRY(tw_check_memory(bytes, loc, error));
    if (!stream->capture) return TW_ON(stream, allocate, (size_t)tw_max(bytes, 1), out, error);
    tw_stream side = tw_side_stream(stream->driver);
    TW_TRY(TW_ON(&side, allocate, (size_t)tw_max(bytes, 1), out, error));
    const tw_status status = tw_stream_wait(&side, error);
    if (status) TW_ON(&side, release, *out);
    return status;
}

static tw_status allocate_own(tw_memory_block *block, const tw_stream *stream, tw_loc loc, tw_error **error) {
    tw_device *device = block->device;
    block->memory = take_spare(device, stream, block->bytes);
    if (block->memory) return TW_OK;
    if (device->spare_count) {
        if (!allocate_anew(stream, block->bytes, loc, &block->memory, NULL)) return TW_OK;
        tw_device_release_spares(device);
    }
    return allocate_anew(stream, block->bytes, loc, &block->memory, error);
}

static void release_callers(const tw_memory_block *block, const tw_stream *stream) {
    block->allocator.release(block->memory, (size_t)tw_max(block->bytes, 1), stream->handle, block->allocator.data);
}

static tw_status allocate_callers(tw_memory_block *block, const tw_stream *stream, tw_loc loc, tw_error **error) {
    block->memory = block->allocator.allocate((size_t)tw_max(block->bytes, 1), stream->handle, block->allocator.data);
    if (!block->memory)
        return tw_fail_at(error, TW_NO_MEMORY, loc, "out of memory: the caller's allocator refused %" PRId64 " bytes",
                          block->bytes);
    if (block->device->info.memory.device_type == kDLOpenCL || (uintptr_t)block->memory % TW_ALLOCATOR_ALIGNMENT == 0)
        return TW_OK;
    release_callers(block, stream);
    return tw_fail(error, TW_INVALID, "the caller's allocator gave memory that is not aligned to %d bytes",
                   TW_ALLOCATOR_ALIGNMENT);
}

static tw_status finish_block(tw_status status, tw_memory_block *block, tw_memory_block **out) {
    if (status) {
        free(block);
        return status;
    }
    tw_device_retain(block->device);
    *out = block;
    return TW_OK;
}

tw_status tw_block_allocate(tw_device *device, const tw_stream *stream, const tw_allocator *allocator, int64_t bytes,
                            tw_loc loc, tw_memory_block **out, tw_error **error) {
    if (bytes < 0 || bytes > TW_MAX_SIZE * (int64_t)sizeof(double))
        return tw_fail_at(error, TW_UNSUPPORTED, loc, "a tensor would have more than 2^48 elements");
    if (bytes > device->driver->max_buffer_bytes)
        return tw_fail_at(error, TW_NO_MEMORY, loc,
                          "a tensor needs %" PRId64 " bytes, but the largest buffer on %s has %" PRId64, bytes,
                          device->id, device->driver->max_buffer_bytes);
    tw_memory_block *block = malloc(sizeof *block);
    if (!block) return tw_fail_no_memory(error);
    *block = (tw_memory_block){1, device, .bytes = bytes, .allocator = allocator ? *allocator : (tw_allocator){0}};
    return finish_block((block->allocator.allocate ? allocate_callers : allocate_own)(block, stream, loc, error), block,
                        out);
}

tw_status tw_block_allocate_word(tw_device *device, tw_memory_block **out, tw_error **error) {
    const tw_async_backend *async = device->driver->backend->async;
    tw_memory_block *block = malloc(sizeof *block + sizeof(uint32_t));
    if (!block) return tw_fail_no_memory(error);
    tw_shared_word word = {block + 1, (uint32_t *)(block + 1)};
    const tw_status status = async ? async->make_word(device->driver, &word, error) : TW_OK;
    *block = (tw_memory_block){1, device, word.memory, sizeof(uint32_t), .word = word.host};
    return finish_block(status, block, out);
}

/* Releasing */

static void drop_user(tw_memory_block *block, const tw_stream *stream, bool is_recycled) {
    if (--block->users) return;
    const tw_async_backend *async = stream->driver->backend->async;
    if (block->word) {
        if (async) async->drop_word(stream->driver, (tw_shared_word){block->memory, block->word});
    } else if (block->allocator.allocate) {
        release_callers(block, stream);
    } else if (is_recycled) {
        keep_spare(block, stream);
    } else {
        TW_ON(stream, release, block->memory);
    }
    tw_device_free(block->device);
    free(block);
}

static void release_for_graph(void *data) {
    tw_memory_block *block = data;
    tw_device *device = tw_device_retain(block->device);
    tw_stream side = tw_side_stream(device->driver);
    drop_user(block, &side, false);
    (void)tw_stream_wait(&side, NULL); /* which is when a pool gives memory back */
    tw_device_free(device);
}

tw_status tw_block_share(tw_memory_block *block, const tw_stream *stream, tw_error **error) {
    if (!block || !stream->capture || block->capture == stream->capture || block->allocator.allocate) return TW_OK;
    block->users++; /* It stays if this fails, since the graph may be launched all the same. */
    block->capture = stream->capture;
    return TW_ON(stream, graphs->attach, release_for_graph, block, error);
}

static void let_go(tw_memory_block *block, const tw_stream *stream, bool is_recycled) {
    if (!block) return;
    const tw_stream side = tw_side_stream(stream->driver);
    /* A graph that outlives the owner releases on the side stream. */
    if (block->capture && !stream->capture) (void)tw_stream_follow(&side, stream, NULL);
    drop_user(block, stream->capture && !block->allocator.allocate ? &side : stream, is_recycled);
}

void tw_block_release(tw_memory_block *block, const tw_stream *stream) { let_go(block, stream, false); }
void tw_block_recycle(tw_memory_block *block, const tw_stream *stream) { let_go(block, stream, true); }
