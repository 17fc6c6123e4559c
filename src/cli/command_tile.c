/* tilewright tile */
#include "cli/command.h"
#include "cli/data/report.h"
#include "cli/session/session.h"

static int tile(const settings *given) {
    if (given->device && given->target) fail("give --device or --target, not both");
    if (given->architecture && !given->target) fail("--arch needs --target cuda, opencl or cpu");
    session s = open_session(given);
    if (given->inputs.count) note("--input has no effect, since the tiled program keeps its dynamic sizes");
    char *mlir;
    if (given->tile_sizes.count && !given->distribute && !given->schedule) {
        require(&s, tw_emit_tiled_mlir(s.module, s.options, &mlir, &s.error));
    } else {
        if (!given->target) require(&s, tw_device_open(given->device, s.options, &s.device, &s.error));
        require(&s, tw_emit_scheduled_mlir(s.module, s.device, given->target, given->architecture, s.options,
                                           given->distribute, &mlir, &s.error));
    }
    deliver_text(given->text_output, mlir);
    close_session(&s);
    return 0;
}

const command tile_command = {
    .name = "tile",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Print the tiled and fused program as upstream MLIR",
    .examples = "  tilewright tile matmul.mlir --tile-sizes 8,64\n"
                "  tilewright tile matmul.mlir --tile-sizes 8,64,16 --interchange 1,0,2 | mlir-opt\n"
                "  tilewright tile matmul.mlir --target cuda --arch sm_90a --distribute\n",
    .options = OPTIONS_PROGRAM | OPTIONS_TILING | OPTIONS_TILE | OPTIONS_TARGET | OPTIONS_TEXT_OUTPUT,
    .run = tile,
};
