/* NVRTC, which needs no GPU and no driver, and the form in which its output is kept. */
#ifndef TW_CUDA_COMPILER_H
#define TW_CUDA_COMPILER_H

#include "device/backend.h"
#include "support/library.h"

#include <nvrtc.h>

#define TW_NVRTC_SYMBOLS(X)                  \
    X(version, nvrtcVersion)                 \
    X(error_string, nvrtcGetErrorString)     \
    X(arch_count, nvrtcGetNumSupportedArchs) \
    X(archs, nvrtcGetSupportedArchs)         \
    X(create, nvrtcCreateProgram)            \
    X(destroy, nvrtcDestroyProgram)          \
    X(compile, nvrtcCompileProgram)          \
    X(log_size, nvrtcGetProgramLogSize)      \
    X(log, nvrtcGetProgramLog)               \
    X(ptx_size, nvrtcGetPTXSize)             \
    X(ptx, nvrtcGetPTX)                      \
    X(cubin_size, nvrtcGetCUBINSize)         \
    X(cubin, nvrtcGetCUBIN)

typedef struct {
    TW_NVRTC_SYMBOLS(TW_SYMBOL_FIELD)
    int major, minor;
} tw_nvrtc;

/* Loads an NVRTC whose cubins a driver for CUDA `newest_major` runs: the newest in TILEWRIGHT_NVRTC_DIR, else where
 * the system's loader looks, else in the toolkit. */
tw_status tw_nvrtc_load(int newest_major, tw_nvrtc *out, tw_error **error);
void tw_nvrtc_identify(const tw_nvrtc *nvrtc, const tw_architecture *architecture, char *identity, size_t size);
tw_status tw_nvrtc_compile(const tw_nvrtc *nvrtc, const tw_architecture *architecture, const char *source,
                           tw_binary *out, tw_error **error);

typedef struct {
    const void *cubin;
    const char *ptx, *log; /* the log holds ptxas's report of registers and spills */
} tw_cuda_images;

/* Points into `binary`; false if that is not something that tw_nvrtc_compile made. */
bool tw_cuda_unpack(const tw_binary *binary, tw_cuda_images *out);

#endif
