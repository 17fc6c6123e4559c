/* An open CUDA device, and calls to NVIDIA's driver API. */
#ifndef TW_CUDA_DRIVER_H
#define TW_CUDA_DRIVER_H

#include "cuda/compiler.h"

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>

/* Each name is the exported one: cuda.h renames many by macro, and the plain symbols have an obsolete ABI. */
#define TW_CUDA_SYMBOLS(X)                            \
    X(init, cuInit)                                   \
    X(driver_version, cuDriverGetVersion)             \
    X(error_name, cuGetErrorName)                     \
    X(error_string, cuGetErrorString)                 \
    X(device_count, cuDeviceGetCount)                 \
    X(device, cuDeviceGet)                            \
    X(device_name, cuDeviceGetName)                   \
    X(device_attribute, cuDeviceGetAttribute)         \
    X(device_memory, cuDeviceTotalMem_v2)             \
    X(retain_context, cuDevicePrimaryCtxRetain)       \
    X(release_context, cuDevicePrimaryCtxRelease_v2)  \
    X(push_context, cuCtxPushCurrent_v2)              \
    X(pop_context, cuCtxPopCurrent_v2)                \
    X(create_stream, cuStreamCreate)                  \
    X(destroy_stream, cuStreamDestroy_v2)             \
    X(synchronize, cuStreamSynchronize)               \
    X(load_module, cuModuleLoadDataEx)                \
    X(unload_module, cuModuleUnload)                  \
    X(function, cuModuleGetFunction)                  \
    X(function_attribute, cuFuncGetAttribute)         \
    X(set_function_attribute, cuFuncSetAttribute)     \
    X(allocate, cuMemAlloc_v2)                        \
    X(release, cuMemFree_v2)                          \
    X(write, cuMemcpyHtoDAsync_v2)                    \
    X(read, cuMemcpyDtoHAsync_v2)                     \
    X(copy, cuMemcpyDtoDAsync_v2)                     \
    X(launch, cuLaunchKernel)                         \
    X(encode_tensor_map, cuTensorMapEncodeTiled)      \
    X(begin_capture, cuStreamBeginCapture_v2)         \
    X(end_capture, cuStreamEndCapture)                \
    X(is_capturing, cuStreamIsCapturing)              \
    X(instantiate_graph, cuGraphInstantiateWithFlags) \
    X(launch_graph, cuGraphLaunch)                    \
    X(destroy_graph, cuGraphDestroy)                  \
    X(destroy_executable_graph, cuGraphExecDestroy)

typedef struct {
    TW_CUDA_SYMBOLS(TW_SYMBOL_FIELD)
} tw_cuda_api;

enum { TW_KNOWN_MAPS = 1024 };

typedef struct {
    int64_t key[TW_MAP_FIELDS];
    char map[sizeof(CUtensorMap)];
} tw_known_map;

typedef struct {
    tw_driver base;
    tw_cuda_api api;
    tw_nvrtc nvrtc; /* its `major` is 0 if it was not loaded */
    CUdevice device;
    CUcontext context; /* the primary one, which the CUDA runtime and PyTorch use too */
    CUstream stream;
    bool owns_stream;
    atomic_bool refuses_cubins;
    pthread_mutex_t maps_lock;
    tw_known_map known_maps[TW_KNOWN_MAPS]; /* by hash */
} tw_cuda_driver;

tw_status tw_cuda_open(int number, const tw_driver_options *options, tw_driver **out, tw_error **error);
void tw_cuda_close(tw_driver *base);
tw_status tw_cuda_launch_on(tw_cuda_driver *driver, CUstream stream, const tw_launch *launch, tw_error **error);

/* TW_OK for success; else an error that says "CUDA could not ACTION" and why. */
tw_status tw_cuda_check(const tw_cuda_driver *driver, CUresult result, const char *action, tw_error **error);

/* Sets `result` to what api.CALL returns with the device's context current, and leaves the thread's own as it was. */
#define TW_CUDA_CALL(result, driver, call)                        \
    do {                                                          \
        (result) = (driver)->api.push_context((driver)->context); \
        if (result) break;                                        \
        (result) = (driver)->api.call;                            \
        (driver)->api.pop_context(&(CUcontext){NULL});            \
    } while (0)

#endif
