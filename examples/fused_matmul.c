/* Builds relu(x @ w + bias), runs it as one kernel on the best device, and checks it against the reference. */
#include <stdio.h>
#include <stdlib.h>
#include <tilewright.h>

int main(void) {
    static float data[3][256 * 256];
    static int64_t shapes[3][2] = {{100, 256}, {256, 192}, {1, 192}};
    for (int i = 0; i < 3 * 256 * 256; i++) data[i % 3][i / 3] = (float)(i * 37 % 101) / 50 - 1;

    tw_builder *b = tw_builder_create("dense");
    const tw_expr *x = tw_expr_input(b, "f32", 2, (int64_t[]){-1, 256}); /* any number of rows */
    const tw_expr *w = tw_expr_input(b, "f32", 2, shapes[1]);
    const tw_expr *bias = tw_expr_input(b, "f32", 2, shapes[2]);
    const tw_expr *sum = tw_expr_binary(b, "add", tw_expr_einsum(b, "mk,kn->mn", x, w, NULL), bias);
    const tw_expr *relu = tw_expr_binary(b, "max", sum, tw_expr_float(b, "f32", 0));

    tw_module *module = NULL;
    tw_device *device = NULL;
    tw_program *program = NULL;
    tw_call *call = NULL;
    tw_error *error = NULL;
    char *summary = NULL;
    bool failed = tw_builder_finish(b, 1, &relu, &module, &error) || tw_device_open("auto", NULL, &device, &error) ||
                  tw_compile(module, device, NULL, &program, &error) || tw_call_create(program, &call, &error);
    for (int i = 0; i < 3 && !failed; i++)
        failed = tw_call_set_input(call, i, &(DLTensor){data[i], {kDLCPU}, 2, {kDLFloat, 32, 1}, shapes[i]}, &error);
    failed = failed || tw_call_check(call, &summary, &error);
    puts(failed ? tw_error_message(error) : summary);

    free(summary);
    tw_error_free(error);
    tw_call_free(call);
    tw_program_free(program);
    tw_device_free(device);
    tw_module_free(module);
    return failed;
}
