/* What the manual's fragments of C may take for granted. check_manual.py puts each at the two marks. */
#include <stdio.h>
#include <stdlib.h>
#include <tilewright.h>

static tw_error *error;

static void require(bool is_fine) {
    if (is_fine) return;
    fprintf(stderr, "%s\n", tw_error_message(error));
    exit(1);
}

/* FUNCTIONS */

int main(void) {
    tw_builder *b = tw_builder_create("square");
    const tw_expr *x = tw_expr_input(b, "f32", 2, (int64_t[]){64, 64});
    const tw_expr *square = tw_expr_einsum(b, "mk,kn->mn", x, x, NULL);
    static float elements[64 * 64];
    const DLTensor input = {elements, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){64, 64}, NULL, 0};

    tw_module *module;
    tw_options *options;
    tw_device *device;
    tw_program *program;
    tw_call *call;
    require(!tw_builder_finish(b, 1, &square, &module, &error) && !tw_options_create(&options, &error) &&
            !tw_device_open("cpu", options, &device, &error) &&
            !tw_compile(module, device, options, &program, &error) && !tw_call_create(program, &call, &error) &&
            !tw_call_set_input(call, 0, &input, &error));

    b = tw_builder_create("fragment");
    const tw_expr *ids = tw_expr_input(b, "i64", 1, (int64_t[]){-1});
    const tw_expr *table = tw_expr_input(b, "f32", 2, (int64_t[]){100, 16});
    { /* STATEMENTS */
    }
    require(!error && !tw_builder_finish(b, 1, &ids, &module, &error));
}
