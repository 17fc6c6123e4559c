/* tilewright run */
#include "cli/command.h"
#include "cli/session/outcome.h"

static int run(const settings *given) {
    session s = open_session(given);
    const outcome o = run_once(&s, false);
    if (given->json) {
        print_json(o.json);
    } else {
        print_device(&s);
        print_kernels(o.kernels, false);
        print_results(&s, &o);
    }
    close_session(&s);
    return o.exit_status;
}

const command run_command = {
    .name = "run",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Compile a program and run it once",
    .examples = "  tilewright run model.mlir --input x.npy --output y.npy --check\n"
                "  tilewright run matmul.mlir --input 512x768xf32 --input 768x64xf32=0.5 --tile-sizes 8,64\n"
                "  tilewright run model.mlir --device cuda --weights w.safetensors --input x.npz --expect y.npy\n",
    .options = OPTIONS_TO_RUN | OPTIONS_RESULTS,
    .run = run,
};
