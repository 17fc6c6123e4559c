/* MLIR text through the reader, fusion, default schedules, lowering and the printers. No kernel compiler runs. */
#include "fuzz.h"

#include "support/containers.h"

/* The input's size picks one row of each, so that a finding needs nothing but its input. */
static const char *const cpus[] = {"x86-64-v3", "x86-64-v4"};
static const char *const gpus[][2] = {{"cuda", "sm_90a"}, {"cuda", "sm_80"}, {"opencl", NULL}};
static const int64_t tilings[][4] = {{0}, {0}, {0}, {0}, {0}, {8, 64, 4}, {3, 0, 5, 1}};

static void emit(tw_module *module, const char *target, const char *architecture, const tw_options *options) {
    char *source;
    tw_error *error = NULL;
    const tw_status status = tw_emit_source(module, target, architecture, options, &source, &error);
    promise(!status || (status == TW_UNSUPPORTED && tw_error_line(error)) || status == TW_UNAVAILABLE,
            "a default schedule is never refused, and a limit has a line", error);
    free(source);
}

static bool can_be_tiled(tw_module *module, const tw_options *options) {
    char *text;
    const tw_status status = tw_emit_tiled_mlir(module, options, &text, NULL);
    free(text);
    return status != TW_INVALID;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tw_module *module;
    tw_options *options;
    if (tw_module_parse((const char *)data, size, NULL, &module, NULL)) return 0;
    promise(!tw_options_create(&options, NULL), "options can be made", NULL);
    const int64_t *tiling = tilings[size % TW_COUNT(tilings)];
    if (*tiling) tw_options_set_tile_sizes(options, TW_COUNT(*tilings), tiling, NULL);
    if (can_be_tiled(module, options)) {
        emit(module, "cpu", cpus[size % TW_COUNT(cpus)], options);
        emit(module, gpus[size % TW_COUNT(gpus)][0], gpus[size % TW_COUNT(gpus)][1], options);
    }
    tw_options_free(options);
    tw_module_free(module);
    return 0;
}
