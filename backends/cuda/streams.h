/* CUDA's streams and events. */
#ifndef TW_CUDA_STREAMS_H
#define TW_CUDA_STREAMS_H

#include "cuda/driver.h"

extern const tw_async_backend tw_cuda_async;

tw_status tw_cuda_wait(const tw_stream *stream, tw_error **error);

#endif
