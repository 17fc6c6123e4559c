/* The CUDA backend of a build without NVIDIA's headers. It can emit source, and says why it can do no more. */
#include "backends.h"
#include "cuda/architectures.h"

#include <unistd.h>

#ifndef TW_HAVE_CUDA

static tw_status fail_absent(tw_error **error) {
    return tw_fail(error, TW_UNAVAILABLE,
                   "this tilewright was built without the CUDA toolkit's headers; build it again with CUDA_HOME set");
}

static bool sees_gpu(void) { return access("/dev/nvidiactl", F_OK) == 0; }

static tw_status absent_open(int number TW_UNUSED, const tw_driver_options *options TW_UNUSED,
                             tw_driver **out TW_UNUSED, tw_error **error) {
    return fail_absent(error);
}

static tw_status absent_compile(tw_driver *driver TW_UNUSED, const tw_architecture *architecture TW_UNUSED,
                                const char *source TW_UNUSED, tw_binary *out TW_UNUSED, tw_error **error) {
    return fail_absent(error);
}

const tw_backend tw_cuda_backend = {
    .name = "cuda",
    .memory = kDLCUDA,
    .dialect = &tw_cuda_dialect,
    .describe = tw_cuda_describe,
    .open = absent_open,
    .sees_gpu = sees_gpu,
    .compile = absent_compile,
    .portable_arch = TW_CUDA_DEFAULT_ARCH,
    .fitness = tw_cuda_fitness,
};

#endif
