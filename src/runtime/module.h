/* A function with the context that owns it: what is behind the public handle. */
#ifndef TW_RUNTIME_MODULE_H
#define TW_RUNTIME_MODULE_H

#include "ir/graph.h"

#include <stdatomic.h>

struct tw_module {
    atomic_int users;
    tw_context *ctx; /* frozen: work on the function goes on in children */
    const tw_function *function;
    tw_interface interface;
};

/* A module that lives in `ctx` and will free it. Raises. */
tw_module *tw_module_of(tw_context *ctx, const tw_function *function);

/* `sizes` is copied. Raises. */
tw_parameter *tw_new_parameter(tw_context *ctx, tw_type type, int rank, const int64_t *sizes);

#endif
