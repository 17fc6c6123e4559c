#include "cuda/compiler.h"

#include "cuda/architectures.h"
#include "support/environment.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

/* A binary is this, then the cubin, the PTX and the log. The last two end in a counted NUL. */
typedef struct {
    uint64_t cubin, ptx, log, unused;
} part_sizes;

/* `folder` is empty or ends in a slash. */
static bool load_from(const char *root, const char *folder, int major, tw_nvrtc *out) {
    static const char *const names[] = {TW_NVRTC_SYMBOLS(TW_SYMBOL_NAME) NULL}, *const no_names[] = {NULL};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%slibnvrtc.so.%d", root, folder, major);
    if (tw_load_library(path, names, out, NULL) || out->version(&out->major, &out->minor)) return false;
    /* NVRTC asks for this by name at its first compile, and would not find it in a folder that only we know of. */
    snprintf(path, sizeof path, "%s%slibnvrtc-builtins.so.%d.%d", root, folder, out->major, out->minor);
    return !tw_load_library(path, no_names, NULL, NULL);
}

tw_status tw_nvrtc_load(int newest_major, tw_nvrtc *out, tw_error **error) {
    const char *given = tw_setting("TILEWRIGHT_NVRTC_DIR", NULL), *toolkit = tw_setting("CUDA_HOME", NULL);
    const char *places[][2] = {
        {given, "/"}, {"", ""}, {toolkit, "/lib64/"}, {toolkit, "/lib/"}, {"/usr/local/cuda", "/lib64/"}};
    int newest = (int)tw_min(newest_major, NEWEST_MAJOR);
    for (int i = 0; i < TW_COUNT(places); i++)
        for (int major = newest; major >= OLDEST_MAJOR; major--)
            if (places[i][0] && load_from(places[i][0], places[i][1], major, out)) return TW_OK;
    return tw_fail(
        error, TW_UNAVAILABLE,
        "libnvrtc.so.%d and its libnvrtc-builtins were not found%s; install tilewright[cuda] with pip, or a "
        "CUDA %d toolkit and name it in CUDA_HOME, or name the two libraries' folder in TILEWRIGHT_NVRTC_DIR",
        newest, newest < NEWEST_MAJOR ? ", and this driver cannot run what a newer NVRTC compiles" : "", newest);
}

typedef struct {
    char arch[80];
    const char *words[5];
    int count;
} options;

/* For a GPU newer than this NVRTC: the newest architecture that it knows, whose PTX the driver can finish. */
static int newest_supported(const tw_nvrtc *nvrtc, int capability) {
    int count, archs[256], best = 0;
    if (nvrtc->arch_count(&count) || count > TW_COUNT(archs) || nvrtc->archs(archs)) return capability;
    for (int i = 0; i < count; i++)
        if (archs[i] <= capability && archs[i] > best) best = archs[i];
    return best ? best : capability;
}

static void make_options(const tw_nvrtc *nvrtc, const tw_architecture *architecture, options *o) {
    int version = nvrtc->major * 100 + nvrtc->minor;
    int wanted = tw_cuda_capability(architecture), supported = newest_supported(nvrtc, wanted);
    *o = (options){.words = {o->arch, "--ptxas-options=-v", "--diag-suppress=177,550"}, .count = 3}; /* unused names */
    if (supported == wanted)
        snprintf(o->arch, sizeof o->arch, "-arch=%s", architecture->arch);
    else
        snprintf(o->arch, sizeof o->arch, "-arch=sm_%d", supported);
    if (version >= 1204) o->words[o->count++] = "-minimal";
    if (version >= 1209) o->words[o->count++] = "--no-cache"; /* its cache starts the driver and drops the report */
}

void tw_nvrtc_identify(const tw_nvrtc *nvrtc, const tw_architecture *architecture, char *identity, size_t size) {
    options o;
    make_options(nvrtc, architecture, &o);
    size_t used = (size_t)snprintf(identity, size, "NVRTC %d.%d", nvrtc->major, nvrtc->minor);
    for (int i = 0; i < o.count && used < size; i++)
        used += (size_t)snprintf(identity + used, size - used, " %s", o.words[i]);
}

static tw_status fail(const tw_nvrtc *nvrtc, nvrtcResult result, nvrtcProgram program, tw_error **error) {
    size_t size;
    char *log = program && !nvrtc->log_size(program, &size) ? calloc(size + 1, 1) : NULL;
    if (log) nvrtc->log(program, log);
    tw_status status = tw_fail(error, result == NVRTC_ERROR_OUT_OF_MEMORY ? TW_NO_MEMORY : TW_DEVICE_FAILED,
                               "NVRTC failed with %s:\n%s", nvrtc->error_string(result), log ? log : "");
    free(log);
    return status;
}

static nvrtcResult pack(const tw_nvrtc *nvrtc, nvrtcProgram program, tw_binary *out) {
    size_t cubin = 0, ptx = 0, log = 0;
    nvrtcResult result = nvrtc->cubin_size(program, &cubin);
    if (!result) result = nvrtc->ptx_size(program, &ptx);
    if (!result) result = nvrtc->log_size(program, &log);
    if (result) return result;
    size_t size = sizeof(part_sizes) + cubin + ptx + log;
    part_sizes *sizes = malloc(size);
    if (!sizes) return NVRTC_ERROR_OUT_OF_MEMORY;
    *sizes = (part_sizes){cubin, ptx, log};
    char *parts = (char *)(sizes + 1);
    result = nvrtc->cubin(program, parts);
    if (!result) result = nvrtc->ptx(program, parts + cubin);
    if (!result) result = nvrtc->log(program, parts + cubin + ptx);
    if (result)
        free(sizes);
    else
        *out = (tw_binary){sizes, size};
    return result;
}

tw_status tw_nvrtc_compile(const tw_nvrtc *nvrtc, const tw_architecture *architecture, const char *source,
                           tw_binary *out, tw_error **error) {
    options o;
    make_options(nvrtc, architecture, &o);
    nvrtcProgram program = NULL;
    nvrtcResult result = nvrtc->create(&program, source, "kernels.cu", 0, NULL, NULL);
    if (!result) result = nvrtc->compile(program, o.count, o.words);
    if (!result) result = pack(nvrtc, program, out);
    tw_status status = result ? fail(nvrtc, result, program, error) : TW_OK;
    if (program) nvrtc->destroy(&program);
    return status;
}

bool tw_cuda_unpack(const tw_binary *binary, tw_cuda_images *out) {
    part_sizes sizes;
    if (binary->size < sizeof sizes) return false;
    memcpy(&sizes, binary->bytes, sizeof sizes);
    size_t size = binary->size - sizeof sizes;
    if (sizes.cubin > size || sizes.ptx > size || sizes.log > size || sizes.cubin + sizes.ptx + sizes.log != size)
        return false;
    const char *parts = (const char *)binary->bytes + sizeof sizes;
    *out = (tw_cuda_images){parts, parts + sizes.cubin, parts + sizes.cubin + sizes.ptx};
    return sizes.cubin && sizes.ptx && sizes.log && !out->ptx[sizes.ptx - 1] && !out->log[sizes.log - 1];
}
