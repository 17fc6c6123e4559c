/* Printing a function as upstream MLIR 22 text with the same name and signature. The text lives in the context. */
#ifndef TW_MLIR_PRINT_PRINT_H
#define TW_MLIR_PRINT_PRINT_H

#include "schedule/schedule.h"

/* `function` is not fused: each op is printed whole. */
const char *tw_mlir_print(tw_context *ctx, const tw_function *function);

/* `function` comes from tw_fuse: each dispatch is printed as the loops of its tile plan, with its ops inside. */
const char *tw_mlir_print_tiled(tw_context *ctx, const tw_function *function, const tw_tiling *tiling);

#endif
