/* tilewright tile */
#include "cli/command.h"
#include "cli/data/report.h"
#include "cli/session/session.h"

static int tile(const settings *given) {
    session s = open_session(given);
    if (given->inputs.count) note("--input has no effect, since the tiled program keeps its dynamic sizes");
    char *mlir;
    require(&s, tw_emit_tiled_mlir(s.module, s.options, &mlir, &s.error));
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
                "  tilewright tile matmul.mlir --tile-sizes 8,64,16 --interchange 1,0,2 | mlir-opt\n",
    .options = OPTIONS_PROGRAM | OPTIONS_TILING | OPTIONS_TEXT_OUTPUT,
    .run = tile,
};
