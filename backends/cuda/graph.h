/* Replaying a list of launches as a CUDA graph, which costs the host about as much as one launch. */
#ifndef TW_CUDA_GRAPH_H
#define TW_CUDA_GRAPH_H

#include "cuda/driver.h"

tw_status tw_cuda_record(tw_driver *driver, int count, const tw_launch *launches, tw_recording **out, tw_error **error);
tw_status tw_cuda_replay(tw_driver *driver, tw_recording *recording, int count, const tw_launch *launches,
                         tw_error **error);
void tw_cuda_forget(tw_driver *driver, tw_recording *recording);

#endif
