/* A schedule is parsed, and a program for each strategy is lowered under it for a CPU and two GPUs. */
#include "fuzz.h"

#include "runtime/program/options.h"

#include <string.h>

static const char *const targets[][2] = {{"cpu", "x86-64-v3"}, {"cuda", "sm_90a"}, {"opencl", NULL}};

#define MATMUL(a, b, c)                                                                                         \
    "func.func @f(%a: tensor<" a ">, %b: tensor<" b ">, %c: tensor<" c ">) -> tensor<" c "> {"                  \
    "  %d = linalg.matmul ins(%a, %b : tensor<" a ">, tensor<" b ">) outs(%c : tensor<" c ">) -> tensor<" c ">" \
    "  return %d : tensor<" c "> }"

static struct {
    tw_strategy strategy;
    const char *text;
    tw_module *module;
} programs[] = {
    {TW_STRATEGY_MAP, "func.func @f(%a: tensor<?x70xf32>, %b: tensor<70x?xf32>) -> tensor<70x?xf32> {"
                      "  %c = linalg.transpose ins(%a : tensor<?x70xf32>) outs(%b : tensor<70x?xf32>)"
                      "       permutation = [1, 0]"
                      "  return %c : tensor<70x?xf32> }"},
    {TW_STRATEGY_REDUCE, "func.func @f(%a: tensor<37x1000xf32>) -> tensor<37x1000xf32> {"
                         "  %b = linalg.softmax dimension(1) ins(%a : tensor<37x1000xf32>)"
                         "       outs(%a : tensor<37x1000xf32>) -> tensor<37x1000xf32>"
                         "  return %b : tensor<37x1000xf32> }"},
    {TW_STRATEGY_REDUCE, "func.func @f(%a: tensor<?x50xf32>, %b: tensor<50xf32>) -> tensor<50xf32> {"
                         "  %c = linalg.reduce { arith.addf } ins(%a : tensor<?x50xf32>) outs(%b : tensor<50xf32>)"
                         "       dimensions = [0]"
                         "  return %c : tensor<50xf32> }"},
    {TW_STRATEGY_CONTRACT, MATMUL("?x100xf32", "100x70xf32", "?x70xf32")},
    {TW_STRATEGY_CONTRACT, MATMUL("256x512xf16", "512x256xf16", "256x256xf32")},
    {TW_STRATEGY_ATTENTION, "!t = tensor<2x100x64xf16>\n"
                            "func.func @f(%q: !t, %k: !t, %v: !t) -> !t {"
                            "  %o = tm_tensor.attention ins(%q, %k, %v : !t, !t, !t) outs(%q : !t) -> !t"
                            "  return %o : !t }"},
};

static void lower(tw_module *module, const tw_options *options) {
    for (int t = 0; t < TW_COUNT(targets); t++) {
        char *source;
        tw_error *error = NULL;
        const tw_status status = tw_emit_source(module, targets[t][0], targets[t][1], options, &source, &error);
        promise(!status || status == TW_INVALID || status == TW_UNSUPPORTED || status == TW_UNAVAILABLE,
                "a schedule is lowered or refused", error);
        free(source);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tw_options *options;
    promise(!tw_options_create(&options, NULL), "options can be made", NULL);
    char *text = strndup((const char *)data, size);
    const bool is_parsed = !tw_options_set_schedule(options, text, NULL);
    for (int i = 0; is_parsed && i < TW_COUNT(programs); i++) {
        if (programs[i].strategy != options->schedule.strategy) continue;
        tw_error *error = NULL;
        if (!programs[i].module)
            tw_module_parse(programs[i].text, strlen(programs[i].text), NULL, &programs[i].module, &error);
        promise(!error, "the fixed programs are valid", error);
        lower(programs[i].module, options);
    }
    free(text);
    tw_options_free(options);
    return 0;
}
