/* A CUDA device's memory: a pool of our own, copies that do not make the host wait, and words that both sides see. */
#ifndef TW_CUDA_MEMORY_H
#define TW_CUDA_MEMORY_H

#include "cuda/driver.h"

tw_status tw_cuda_open_memory(tw_cuda_driver *driver, tw_error **error);
void tw_cuda_close_memory(tw_cuda_driver *driver); /* opened or not */

/* The backend's operations of these names. */
tw_status tw_cuda_allocate(const tw_stream *stream, size_t bytes, tw_memory *out, tw_error **error);
void tw_cuda_release(const tw_stream *stream, tw_memory memory);
void tw_cuda_set_spare_limit(tw_driver *driver, int64_t bytes);
tw_status tw_cuda_write(const tw_stream *stream, tw_memory to, const void *source, size_t bytes, tw_error **error);
tw_status tw_cuda_read(const tw_stream *stream, void *to, tw_memory source, size_t offset, size_t bytes,
                       tw_error **error);
tw_status tw_cuda_copy(const tw_stream *stream, tw_memory to, tw_memory source, size_t bytes, tw_error **error);
tw_status tw_cuda_fill(const tw_stream *stream, tw_memory to, size_t offset, int byte, size_t bytes, tw_error **error);
tw_status tw_cuda_make_word(tw_driver *driver, tw_shared_word *out, tw_error **error);
void tw_cuda_drop_word(tw_driver *driver, tw_shared_word word);
tw_status tw_cuda_rearrange(const tw_stream *stream, tw_memory strided, tw_memory dense,
                            const tw_strided_layout *layout, tw_error **error);

#endif
