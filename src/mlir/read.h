/* Reading MLIR text into a graph. docs/ops.md lists what is accepted.
 *
 * It raises TW_INVALID for a broken program and TW_UNSUPPORTED for one that uses something else or is past a limit.
 * `text` need not end in a NUL, and nothing that is returned points into it. */
#ifndef TW_MLIR_READ_H
#define TW_MLIR_READ_H

#include "ir/graph.h"

/* Verifies every function and returns the one called `name`, with its calls inlined. NULL stands for the only public
 * function, or else the one called "main" or "forward". With `is_mapped`, the text is a read-only mapping of a file,
 * whose pages it gives back as it goes. */
const tw_function *tw_mlir_read(tw_context *ctx, const char *text, size_t size, bool is_mapped, const char *name);

#endif
