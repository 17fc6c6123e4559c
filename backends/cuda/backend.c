/* CUDA as a device: code, memory and launches, all on one stream. */
#include "backends.h"
#include "cuda/architectures.h"
#include "cuda/graph.h"
#include "cuda/tensor_maps.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

enum { DEFAULT_LOCAL_BYTES = 48 * 1024, MAX_PARAMETERS = TW_CUDA_PARAMETER_BYTES / 8 };

static tw_cuda_driver *own(tw_driver *driver) { return (tw_cuda_driver *)driver; }
static CUdeviceptr address(tw_memory memory) { return (CUdeviceptr)(uintptr_t)memory; }

static tw_status cuda_wait(tw_driver *driver, tw_error **error) {
    CUresult result;
    TW_CUDA_CALL(result, own(driver), synchronize(own(driver)->stream));
    return tw_cuda_check(own(driver), result, "finish its work", error);
}

/* Code is a module, and an entry is a function. */

static tw_status cuda_compile(tw_driver *driver, const tw_architecture *architecture, const char *source,
                              tw_binary *out, tw_error **error) {
    if (driver && own(driver)->nvrtc.major)
        return tw_nvrtc_compile(&own(driver)->nvrtc, architecture, source, out, error);
    tw_nvrtc nvrtc;
    tw_status status = tw_nvrtc_load(INT_MAX, &nvrtc, error);
    return status ? status : tw_nvrtc_compile(&nvrtc, architecture, source, out, error);
}

static const char *cuda_report(const tw_binary *binary) {
    tw_cuda_images images;
    return tw_cuda_unpack(binary, &images) ? images.log : "";
}

static tw_status load_ptx(tw_cuda_driver *driver, const char *ptx, CUmodule *module, tw_error **error) {
    char log[4096] = "", action[sizeof log + 32];
    CUjit_option names[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)};
    CUresult result;
    TW_CUDA_CALL(result, driver, load_module(module, ptx, TW_COUNT(names), names, values));
    snprintf(action, sizeof action, *log ? "load PTX (%s)" : "load PTX%s", log);
    return tw_cuda_check(driver, result, action, error);
}

static tw_status cuda_load(tw_driver *driver, const tw_binary *binary, tw_code **out, tw_error **error) {
    tw_cuda_images images;
    if (!tw_cuda_unpack(binary, &images)) return tw_fail(error, TW_DEVICE_FAILED, "the compiled CUDA code is damaged");
    CUmodule module = NULL;
    CUresult result = CUDA_ERROR_NO_BINARY_FOR_GPU;
    if (!atomic_load(&own(driver)->refuses_cubins))
        TW_CUDA_CALL(result, own(driver), load_module(&module, images.cubin, 0, NULL, NULL));
    /* What we compile is all for one architecture, so one refusal stands for all. */
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU && own(driver)->nvrtc.major)
        atomic_store(&own(driver)->refuses_cubins, true);
    tw_status status = result ? load_ptx(own(driver), images.ptx, &module, error) : TW_OK;
    *out = (tw_code *)module;
    return status;
}

static void cuda_unload(tw_driver *driver, tw_code *code) {
    CUresult ignored;
    cuda_wait(driver, NULL);
    TW_CUDA_CALL(ignored, own(driver), unload_module((CUmodule)code));
}

static tw_status cuda_find(tw_driver *driver, tw_code *code, const char *name, int threads, int64_t local_bytes,
                           tw_entry **out, tw_error **error) {
    tw_cuda_driver *cuda = own(driver);
    CUfunction function = NULL;
    CUresult result;
    int max_threads = 0;
    TW_CUDA_CALL(result, cuda, function(&function, (CUmodule)code, name));
    if (result == CUDA_ERROR_NOT_FOUND)
        return tw_fail(error, TW_DEVICE_FAILED, "the compiled code has no kernel %s", name);
    if (!result)
        TW_CUDA_CALL(result, cuda, function_attribute(&max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
    if (!result && local_bytes > DEFAULT_LOCAL_BYTES)
        TW_CUDA_CALL(
            result, cuda,
            set_function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)local_bytes));
    if (result) return tw_cuda_check(cuda, result, "prepare a kernel", error);
    if (threads > max_threads)
        return tw_fail(error, TW_DEVICE_FAILED,
                       "kernel %s needs %d threads in a workgroup, but the device allows it %d", name, threads,
                       max_threads);
    *out = (tw_entry *)function;
    return TW_OK;
}

/* Memory */

static tw_status cuda_allocate(tw_driver *driver, size_t bytes, tw_memory *out, tw_error **error) {
    CUdeviceptr memory = 0;
    CUresult result;
    TW_CUDA_CALL(result, own(driver), allocate(&memory, bytes));
    *out = (tw_memory)(uintptr_t)memory;
    if (!result) return TW_OK;
    char action[64];
    snprintf(action, sizeof action, "allocate %zu bytes", bytes);
    return tw_cuda_check(own(driver), result, action, error);
}

static void cuda_release(tw_driver *driver, tw_memory memory) {
    CUresult ignored;
    cuda_wait(driver, NULL);
    TW_CUDA_CALL(ignored, own(driver), release(address(memory)));
}

/* It waits, because the driver reads pinned memory only when the stream reaches the copy. */
static tw_status cuda_write(tw_driver *driver, tw_memory to, size_t offset, const void *source, size_t bytes,
                            tw_error **error) {
    CUresult result = CUDA_SUCCESS;
    if (bytes) TW_CUDA_CALL(result, own(driver), write(address(to) + offset, source, bytes, own(driver)->stream));
    return result ? tw_cuda_check(own(driver), result, "copy to the device", error) : cuda_wait(driver, error);
}

static tw_status cuda_read(tw_driver *driver, void *to, tw_memory source, size_t offset, size_t bytes,
                           tw_error **error) {
    CUresult result = CUDA_SUCCESS;
    if (bytes) TW_CUDA_CALL(result, own(driver), read(to, address(source) + offset, bytes, own(driver)->stream));
    return result ? tw_cuda_check(own(driver), result, "copy from the device", error) : cuda_wait(driver, error);
}

static tw_status cuda_copy(tw_driver *driver, tw_memory to, tw_memory source, size_t bytes, tw_error **error) {
    CUresult result = CUDA_SUCCESS;
    if (bytes) TW_CUDA_CALL(result, own(driver), copy(address(to), address(source), bytes, own(driver)->stream));
    return tw_cuda_check(own(driver), result, "copy a buffer", error);
}

tw_status tw_cuda_launch_on(tw_cuda_driver *driver, CUstream stream, const tw_launch *launch, tw_error **error) {
    if (launch->workgroups > INT32_MAX)
        return tw_fail(error, TW_UNSUPPORTED,
                       "a kernel has %" PRId64 " workgroups, and CUDA allows %d; use larger tiles", launch->workgroups,
                       INT32_MAX);
    if (launch->buffer_count + launch->symbol_count > MAX_PARAMETERS)
        return tw_fail(error, TW_UNSUPPORTED, "a kernel has %d parameters, and CUDA allows %d",
                       launch->buffer_count + launch->symbol_count, MAX_PARAMETERS);
    void *parameters[MAX_PARAMETERS], **next = parameters;
    for (int i = 0; i < launch->buffer_count; i++) *next++ = (void *)&launch->buffers[i];
    for (int i = 0; i < tw_launch_scalars(launch); i++) *next++ = (void *)&launch->symbols[i];
    CUtensorMap maps[TW_MAX_TENSOR_MAPS];
    TW_TRY(tw_cuda_tensor_maps(driver, launch, maps, error));
    for (int i = 0; i < launch->map_count; i++) *next++ = &maps[i];
    CUresult result;
    TW_CUDA_CALL(result, driver,
                 launch((CUfunction)launch->entry, (unsigned)launch->workgroups, 1, 1, (unsigned)launch->threads, 1, 1,
                        (unsigned)launch->local_bytes, stream, parameters, NULL));
    return tw_cuda_check(driver, result, "launch a kernel", error);
}

static tw_status cuda_launch(tw_driver *driver, const tw_launch *launch, tw_error **error) {
    return tw_cuda_launch_on(own(driver), own(driver)->stream, launch, error);
}

const tw_backend tw_cuda_backend = {
    .name = "cuda",
    .memory = kDLCUDA,
    .dialect = &tw_cuda_dialect,
    .describe = tw_cuda_describe,
    .open = tw_cuda_open,
    .close = tw_cuda_close,
    .compile = cuda_compile,
    .report = cuda_report,
    .load = cuda_load,
    .unload = cuda_unload,
    .find = cuda_find,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .slice = tw_slice_address,
    .unslice = tw_unslice_address,
    .write = cuda_write,
    .read = cuda_read,
    .copy = cuda_copy,
    .launch = cuda_launch,
    .wait = cuda_wait,
    .record = tw_cuda_record,
    .replay = tw_cuda_replay,
    .forget = tw_cuda_forget,
    .portable_arch = TW_CUDA_DEFAULT_ARCH,
    .fitness = tw_cuda_fitness,
};
