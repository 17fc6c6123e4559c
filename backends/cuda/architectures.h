/* The record of each NVIDIA architecture. */
#ifndef TW_CUDA_ARCHITECTURES_H
#define TW_CUDA_ARCHITECTURES_H

#include "device/backend.h"

enum { TW_CUDA_PARAMETER_BYTES = 4096 };
#define TW_CUDA_DEFAULT_ARCH "sm_80"

/* `arch` is a name such as sm_80 or sm_90a, or NULL for the default. */
tw_status tw_cuda_describe(const char *arch, tw_architecture *out, tw_error **error);
/* The best record for a GPU of this compute capability, given as 10 * major + minor; false if it is too old. */
bool tw_cuda_describe_capability(int capability, tw_architecture *out);
int tw_cuda_capability(const tw_architecture *architecture);
int tw_cuda_fitness(const tw_driver *driver, const char *arch);

#endif
