/* Reading MLIR text for a test, and checking how it is refused. */
#include "support/reading.h"

#include "mlir/read.h"
#include "reference/reference.h"
#include "support/harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ANY_VALUE = 3 };

const tw_function *read_text(tw_context *ctx, const char *text) {
    return tw_mlir_read(ctx, text, strlen(text), false, NULL);
}

static int64_t element_count(const tw_declared *declared, const tw_host_tensor *tensor) {
    int64_t count = 1;
    for (int d = 0; d < declared->rank; d++) count *= tensor->sizes[d];
    return count;
}

static tw_host_tensor counting_argument(tw_context *ctx, const tw_declared *declared) {
    tw_host_tensor tensor = {0};
    for (int d = 0; d < declared->rank; d++) tensor.sizes[d] = declared->sizes[d] < 0 ? ANY_VALUE : declared->sizes[d];
    const int64_t count = element_count(declared, &tensor);
    tensor.data = TW_NEW(ctx, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        tw_value value = {declared->is_scalar ? ANY_VALUE : i + 1};
        if (tw_type_is_float(declared->type)) value = (tw_value){.real = (double)value.integer};
        tw_value_store(declared->type, tensor.data, i, value);
    }
    return tensor;
}

static void print_result(tw_context *ctx, tw_text *text, const tw_declared *declared, const tw_host_tensor *tensor) {
    for (int d = 0; d < declared->rank; d++)
        tw_text_printf(ctx, text, "%s%" PRId64 "%s", d ? "x" : "[", tensor->sizes[d],
                       d + 1 < declared->rank ? "" : "]");
    for (int64_t i = 0; i < element_count(declared, tensor); i++) {
        const tw_value value = tw_value_load(declared->type, tensor->data, i);
        if (declared->rank) tw_text_printf(ctx, text, " ");
        if (tw_type_is_float(declared->type))
            tw_text_printf(ctx, text, "%.4g", value.real);
        else
            tw_text_printf(ctx, text, "%" PRId64, declared->type == TW_I1 ? value.integer & 1 : value.integer);
    }
}

static tw_status run(tw_context *ctx, const tw_function *function, tw_text *text, tw_error **error) {
    tw_host_tensor *arguments = TW_NEW(ctx, tw_host_tensor, function->body.parameters.count);
    tw_host_tensor *results = TW_NEW(ctx, tw_host_tensor, function->body.results.count);
    for (int i = 0; i < function->body.parameters.count; i++)
        arguments[i] = counting_argument(ctx, &function->declared_arguments[i]);
    const tw_status status = tw_reference_run(&(tw_reference_call){function, arguments}, results, error);
    for (int i = 0; status == TW_OK && i < function->body.results.count; i++) {
        if (i) tw_text_printf(ctx, text, "; ");
        print_result(ctx, text, &function->declared_results[i], &results[i]);
        free(results[i].data);
    }
    return status;
}

typedef struct {
    const char *text;
    size_t size;
    const tw_function *function;
} reading;

static void read_protected(tw_context *ctx, void *data) {
    reading *r = data;
    r->function = tw_mlir_read(ctx, r->text, r->size, false, NULL);
}

const char *outcome_of(tw_context *ctx, const char *text, size_t size) {
    /* A block of the exact size, so that the sanitizer sees a read past its end, or any later use. */
    char *copy = malloc(size + !size);
    reading r = {memcpy(copy, text, size), size};
    tw_error *error = NULL;
    tw_status status = tw_protect(ctx, read_protected, &r, &error);
    free(copy);
    tw_text outcome = {0};
    tw_text_append(ctx, &outcome, "", 0);
    if (status == TW_OK) status = run(ctx, r.function, &outcome, &error);
    if (status != TW_OK)
        tw_text_printf(ctx, &outcome, "%s at %u:%u: %s",
                       status == TW_INVALID       ? "invalid"
                       : status == TW_UNSUPPORTED ? "unsupported"
                                                  : "failed",
                       tw_error_line(error), tw_error_column(error), tw_error_message(error));
    tw_error_free(error);
    return outcome.chars;
}

void expect_outcome(tw_context *ctx, const char *text, const char *expected) {
    const char *outcome = outcome_of(ctx, text, strlen(text));
    const bool agrees =
        strstr(expected, " at ") ? !strncmp(outcome, expected, strlen(expected)) : !strcmp(outcome, expected);
    if (!agrees) printf("  %.300s\n  gives    %s\n  expected %s\n", text, outcome, expected);
    CU_ASSERT(agrees);
}
