/* A function with the context that owns it: what is behind the public handle. */
#ifndef TW_RUNTIME_PROGRAM_MODULE_H
#define TW_RUNTIME_PROGRAM_MODULE_H

#include "ir/graph.h"

#include <stdatomic.h>

typedef struct tw_bundle tw_bundle;

struct tw_module {
    atomic_int users;
    tw_context *ctx; /* frozen: work on the function goes on in children */
    const tw_function *function;
    const tw_function *for_reference; /* as it was read, if that can be run */
    tw_interface interface;
    const tw_bundle *bundle; /* in place of `function`, when it was loaded from one */
    atomic_bool is_donated;  /* to its one program, so that its weights may be gone */
};

/* TW_UNSUPPORTED unless the module has its whole function, which is needed in order `to` do something. */
tw_status tw_require_function(const tw_module *module, const char *to, tw_error **error);

/* A module that lives in `ctx` and will free it. Raises. */
tw_module *tw_module_of(tw_context *ctx, const tw_function *function);

/* `sizes` is copied. Raises. */
tw_parameter *tw_new_parameter(tw_context *ctx, tw_type type, int rank, const int64_t *sizes);
/* Makes an i8 an si8 with 's' and a ui8 with 'u', and leaves it with 0. Raises. */
void tw_give_sign(tw_context *ctx, tw_parameter *parameter, char sign);

#endif
