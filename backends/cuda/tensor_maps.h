/* Encoding the tensor maps that a launch describes, and keeping them for as long as their buffers stay the same. */
#ifndef TW_CUDA_TENSOR_MAPS_H
#define TW_CUDA_TENSOR_MAPS_H

#include "cuda/driver.h"

/* Fills `out` with the launch's maps, in order. */
tw_status tw_cuda_tensor_maps(tw_cuda_driver *driver, const tw_launch *launch, CUtensorMap *out, tw_error **error);

#endif
