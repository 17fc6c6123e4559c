/* Reading MLIR text into a graph. docs/ops.md lists what is accepted.
 *
 * These calls raise TW_INVALID for a broken program and TW_UNSUPPORTED for one that uses something else or is past a
 * limit. `text` need not end in a NUL, and nothing that is returned points into it. */
#ifndef TW_MLIR_READ_H
#define TW_MLIR_READ_H

#include "ir/graph.h"

typedef TW_LIST(const char *) tw_name_list;

/* Verifies every function and returns the one called `function_name`, with its calls inlined. NULL stands for the
 * only public function, or else the one called "main" or "forward". */
const tw_function *tw_mlir_read(tw_context *ctx, const char *text, size_t size, const char *function_name);
/* The same for a read-only mapping of a file, whose pages it gives back as it goes. */
const tw_function *tw_mlir_read_mapped(tw_context *ctx, const char *text, size_t size, const char *function_name);

/* The names of the public functions that have a body, in the order of the text. */
tw_name_list tw_mlir_functions(tw_context *ctx, const char *text, size_t size);

#endif
