/* Two small programs, each timed at growing sizes until a run is long enough to show the device's steady speed. */
#include "explain/roofs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RUNS = 8, FIRST_SIDE = 64, LAST_SIDE = 8192, ENOUGH_MS = 10 };

/* It takes one square matrix, and its work is factor * side^power. */
typedef struct {
    const char *source;
    int factor, power;
    bool needs_size; /* small sizes stay in the caches, so only the last counts; else the best does */
} probe;

static const probe matmul = {"!square = tensor<?x?xf32>\n"
                             "func.func @main(%a: !square) -> !square {\n"
                             "  %b = linalg.matmul ins(%a, %a : !square, !square) outs(%a : !square) -> !square\n"
                             "  return %b : !square\n}\n",
                             2, 3};

static const probe pass = {"!square = tensor<?x?xf32>\n"
                           "func.func @main(%a: !square) -> !square {\n"
                           "  %b = linalg.negf ins(%a : !square) outs(%a : !square) -> !square\n"
                           "  return %b : !square\n}\n",
                           2 * sizeof(float), 2, true};

static tw_status upload_square(tw_call *call, int64_t side, tw_error **error) {
    float *data = malloc((size_t)(side * side) * sizeof *data);
    if (!data) return tw_fail_no_memory(error);
    for (int64_t i = 0; i < side * side; i++) data[i] = (float)(i % 251) / 251;
    const DLTensor square = {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){side, side}};
    const tw_status status = tw_call_upload_input(call, 0, &square, error);
    free(data);
    return status;
}

static tw_status least_time(tw_call *call, double *ms, tw_error **error) {
    *ms = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        TW_TRY(tw_call_run(call, error));
        double total = 0;
        for (int64_t i = 0; tw_call_launch(call, i); i++) total += tw_call_launch(call, i)->ms;
        *ms = fmin(*ms, total);
    }
    return TW_OK;
}

static tw_status measure(tw_device *device, const probe *p, double *rate, tw_error **error) {
    tw_module *module = NULL;
    tw_program *program = NULL;
    tw_call *call = NULL;
    tw_status status = tw_module_parse(p->source, strlen(p->source), NULL, &module, error);
    if (status == TW_OK) status = tw_compile(module, device, NULL, &program, error);
    if (status == TW_OK) status = tw_call_create(program, &call, error);
    if (status == TW_OK) tw_call_set_trace(call, TW_TRACE_TIMES);
    double ms = *rate = 0;
    for (int64_t side = FIRST_SIDE; status == TW_OK && side <= LAST_SIDE && ms < ENOUGH_MS; side *= 2) {
        status = upload_square(call, side, error);
        if (status == TW_OK) status = least_time(call, &ms, error);
        const double reached = ms > 0 ? p->factor * pow((double)side, p->power) / ms * 1e-6 : 0;
        if (p->needs_size || reached > *rate) *rate = reached;
    }
    tw_call_free(call);
    tw_program_free(program);
    tw_module_free(module);
    return status;
}

tw_status tw_measure_roofs(tw_device *device, double *gflops, double *gbytes, tw_error **error) {
    const tw_status status = measure(device, &matmul, gflops, error);
    return status == TW_OK ? measure(device, &pass, gbytes, error) : status;
}
