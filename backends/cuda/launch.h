/* Launching kernels, one at a time or as a CUDA graph, which costs the host about as much as one launch. */
#ifndef TW_CUDA_LAUNCH_H
#define TW_CUDA_LAUNCH_H

#include "cuda/driver.h"

extern const tw_graph_backend tw_cuda_graphs;

tw_status tw_cuda_launch(const tw_stream *stream, const tw_launch *launch, tw_error **error);
/* NVTX ranges, which do nothing unless a profiler has asked for them. */
void tw_cuda_begin_range(const char *name);
void tw_cuda_end_range(void);

#endif
