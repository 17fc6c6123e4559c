#include "cuda/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = 256 << 10, PAGE_WORDS = 1024 };

/* Pinning and unpinning wait for the whole device, so a page stays until the device is closed. */
typedef struct tw_word_page {
    struct tw_word_page *next;
    uint32_t *host;
    CUdeviceptr device;
    bool is_taken[PAGE_WORDS];
} word_page;

static CUdeviceptr address(tw_memory memory) { return (CUdeviceptr)(uintptr_t)memory; }

/* The default pool's settings are the host program's. */
tw_status tw_cuda_open_memory(tw_cuda_driver *driver, tw_error **error) {
    int has_pools = 0;
    CUresult result =
        driver->api.device_attribute(&has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, driver->device);
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = driver->device}};
    if (!result && has_pools) TW_CUDA_CALL(result, driver, create_pool(&driver->pool, &properties));
    return tw_cuda_check(driver, result, "make a memory pool", error);
}

void tw_cuda_close_memory(tw_cuda_driver *driver) {
    CUresult ignored;
    for (int i = 0; i < TW_STAGING_PIECES && driver->staged[i]; i++) {
        TW_CUDA_CALL(ignored, driver, wait_for_event(driver->staged[i]));
        TW_CUDA_CALL(ignored, driver, destroy_event(driver->staged[i]));
    }
    if (driver->staging) TW_CUDA_CALL(ignored, driver, release_pinned(driver->staging));
    for (word_page *page = driver->word_pages, *next; page; page = next) {
        next = page->next;
        TW_CUDA_CALL(ignored, driver, release_pinned(page->host));
        free(page);
    }
    if (driver->pool) TW_CUDA_CALL(ignored, driver, destroy_pool(driver->pool));
}

tw_status tw_cuda_allocate(const tw_stream *stream, size_t bytes, tw_memory *out, tw_error **error) {
    tw_cuda_driver *driver = tw_cuda_of(stream);
    CUdeviceptr memory = 0;
    CUresult result;
    if (driver->pool)
        TW_CUDA_CALL(result, driver, allocate_in_stream(&memory, bytes, driver->pool, stream->handle));
    else
        TW_CUDA_CALL(result, driver, allocate(&memory, bytes));
    *out = (tw_memory)(uintptr_t)memory;
    if (!result) return TW_OK;
    char action[64];
    snprintf(action, sizeof action, "allocate %zu bytes", bytes);
    return tw_cuda_check(driver, result, action, error);
}

void tw_cuda_release(const tw_stream *stream, tw_memory memory) {
    tw_cuda_driver *driver = tw_cuda_of(stream);
    CUresult ignored;
    if (driver->pool) {
        TW_CUDA_CALL(ignored, driver, release_in_stream(address(memory), stream->handle));
        return;
    }
    TW_CUDA_CALL(ignored, driver, synchronize(stream->handle));
    TW_CUDA_CALL(ignored, driver, release(address(memory)));
}

void tw_cuda_set_spare_limit(tw_driver *base, int64_t bytes) {
    tw_cuda_driver *driver = (tw_cuda_driver *)base;
    cuuint64_t limit = (cuuint64_t)bytes;
    CUresult ignored;
    if (!driver->pool) return;
    TW_CUDA_CALL(ignored, driver, set_pool_attribute(driver->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &limit));
    TW_CUDA_CALL(ignored, driver, trim_pool(driver->pool, limit));
}

/* Copies */

/* A fill carries its value with it, into a capture too. */
static CUresult write_by_filling(const tw_stream *stream, CUdeviceptr to, const unsigned char *source, size_t bytes) {
    CUresult result = CUDA_SUCCESS;
    size_t done = 0;
    for (uint32_t word; done + sizeof word <= bytes && !result; done += sizeof word) {
        memcpy(&word, source + done, sizeof word);
        TW_CUDA_CALL(result, tw_cuda_of(stream), fill_words(to + done, word, 1, stream->handle));
    }
    for (; done < bytes && !result; done++)
        TW_CUDA_CALL(result, tw_cuda_of(stream), fill_bytes(to + done, source[done], 1, stream->handle));
    return result;
}

/* Waits only if the whole ring is still on its way. Hold the lock. */
static CUresult write_piece(const tw_stream *stream, CUdeviceptr to, const void *source, size_t bytes) {
    tw_cuda_driver *driver = tw_cuda_of(stream);
    CUevent *staged = &driver->staged[driver->next_piece];
    char *piece = driver->staging + (size_t)driver->next_piece * PIECE_BYTES;
    CUresult result;
    if (*staged)
        TW_CUDA_CALL(result, driver, query_event(*staged));
    else
        TW_CUDA_CALL(result, driver, create_event(staged, CU_EVENT_DISABLE_TIMING));
    if (result == CUDA_ERROR_NOT_READY) TW_CUDA_CALL(result, driver, wait_for_event(*staged));
    if (result) return result;
    driver->next_piece = (driver->next_piece + 1) % TW_STAGING_PIECES;
    memcpy(piece, source, bytes);
    TW_CUDA_CALL(result, driver, write(to, piece, bytes, stream->handle));
    if (!result) TW_CUDA_CALL(result, driver, record_event(*staged, stream->handle));
    return result;
}

static CUresult write_by_staging(const tw_stream *stream, CUdeviceptr to, const char *source, size_t bytes) {
    tw_cuda_driver *driver = tw_cuda_of(stream);
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&driver->staging_lock);
    if (!driver->staging)
        TW_CUDA_CALL(result, driver,
                     allocate_pinned((void **)&driver->staging, (size_t)TW_STAGING_PIECES * PIECE_BYTES, 0));
    for (size_t done = 0; done < bytes && !result; done += PIECE_BYTES)
        result = write_piece(stream, to + done, source + done, (size_t)tw_min(PIECE_BYTES, (int64_t)(bytes - done)));
    pthread_mutex_unlock(&driver->staging_lock);
    return result;
}

tw_status tw_cuda_write(const tw_stream *stream, tw_memory to, const void *source, size_t bytes, tw_error **error) {
    const CUresult result = bytes <= TW_SMALL_WRITE ? write_by_filling(stream, address(to), source, bytes)
                                                    : write_by_staging(stream, address(to), source, bytes);
    return tw_cuda_check(tw_cuda_of(stream), result, "copy to the device", error);
}

tw_status tw_cuda_read(const tw_stream *stream, void *to, tw_memory source, size_t offset, size_t bytes,
                       tw_error **error) {
    CUresult result = CUDA_SUCCESS;
    if (bytes) TW_CUDA_CALL(result, tw_cuda_of(stream), read(to, address(source) + offset, bytes, stream->handle));
    if (!result) TW_CUDA_CALL(result, tw_cuda_of(stream), synchronize(stream->handle));
    return tw_cuda_check(tw_cuda_of(stream), result, "copy from the device", error);
}

tw_status tw_cuda_copy(const tw_stream *stream, tw_memory to, tw_memory source, size_t bytes, tw_error **error) {
    CUresult result = CUDA_SUCCESS;
    if (bytes) TW_CUDA_CALL(result, tw_cuda_of(stream), copy(address(to), address(source), bytes, stream->handle));
    return tw_cuda_check(tw_cuda_of(stream), result, "copy a buffer", error);
}

tw_status tw_cuda_fill(const tw_stream *stream, tw_memory to, size_t offset, int byte, size_t bytes, tw_error **error) {
    CUresult result = CUDA_SUCCESS;
    if (bytes)
        TW_CUDA_CALL(result, tw_cuda_of(stream),
                     fill_bytes(address(to) + offset, (unsigned char)byte, bytes, stream->handle));
    return tw_cuda_check(tw_cuda_of(stream), result, "fill a buffer", error);
}

/* Shared words */

static bool take_word(word_page *page, tw_shared_word *out) {
    for (; page; page = page->next) {
        bool *vacant = memchr(page->is_taken, false, sizeof page->is_taken);
        if (!vacant) continue;
        *vacant = true;
        const size_t position = (size_t)(vacant - page->is_taken);
        *out =
            (tw_shared_word){(tw_memory)(uintptr_t)(page->device + position * sizeof(uint32_t)), page->host + position};
        return true;
    }
    return false;
}

static CUresult add_page(tw_cuda_driver *driver) {
    word_page *page = calloc(1, sizeof *page);
    if (!page) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result, ignored;
    TW_CUDA_CALL(result, driver,
                 allocate_pinned((void **)&page->host, PAGE_WORDS * sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
    if (!result) TW_CUDA_CALL(result, driver, map_pinned(&page->device, page->host, 0));
    if (result) {
        if (page->host) TW_CUDA_CALL(ignored, driver, release_pinned(page->host));
        free(page);
        return result;
    }
    page->next = driver->word_pages;
    driver->word_pages = page;
    return CUDA_SUCCESS;
}

tw_status tw_cuda_make_word(tw_driver *base, tw_shared_word *out, tw_error **error) {
    tw_cuda_driver *driver = (tw_cuda_driver *)base;
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&driver->lock);
    while (!result && !take_word(driver->word_pages, out)) result = add_page(driver);
    pthread_mutex_unlock(&driver->lock);
    return tw_cuda_check(driver, result, "map the host's memory", error);
}

void tw_cuda_drop_word(tw_driver *base, tw_shared_word word) {
    tw_cuda_driver *driver = (tw_cuda_driver *)base;
    pthread_mutex_lock(&driver->lock);
    for (word_page *page = driver->word_pages; page; page = page->next) {
        const CUdeviceptr position = (address(word.memory) - page->device) / sizeof(uint32_t);
        if (position < PAGE_WORDS) page->is_taken[position] = false;
    }
    pthread_mutex_unlock(&driver->lock);
}
