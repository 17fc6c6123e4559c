/* What the files that implement build.h share with each other and with the public builder. */
#ifndef TW_IR_BUILD_PARTS_H
#define TW_IR_BUILD_PARTS_H

#include "ir/build/build.h"

/* Raises TW_INVALID at the op that is being built, with its name in front. */
_Noreturn void tw_build_refuse(tw_graph_builder *b, const char *format, ...) TW_PRINTF(2);
/* The same wording, for a check. */
const char *tw_build_message(tw_graph_builder *b, const char *format, ...) TW_PRINTF(2);

/* Refuses a rank or a static number of elements that is past the limit. */
void tw_build_limit_shape(tw_graph_builder *b, int rank, const tw_ix *const *shape);
void tw_build_limit_loops(tw_graph_builder *b, int count);
void tw_build_require_size(tw_graph_builder *b, const tw_ix *size);
void tw_build_require_type(tw_graph_builder *b, const char *what, tw_type type, tw_type expected);
/* Checks that two sizes agree, and returns the static one if there is one, else the first. */
const tw_ix *tw_build_unify(tw_graph_builder *b, const tw_ix *x, const tw_ix *y, const char *message);

/* Appends an op, whose results the caller then gives in order. `is_reduction` may be NULL. */
tw_op *tw_build_op(tw_graph_builder *b, int loop_count, const tw_ix *const *loops, const bool *is_reduction,
                   int result_count);
const tw_tensor *tw_build_result(tw_graph_builder *b, tw_op *op, int number, int rank, const tw_ix *const *dims,
                                 const tw_scalar *value);

/* An earlier tensor of this block that is computed in the same way, leaving the new op dead; or else `tensor`. */
const tw_tensor *tw_build_reuse(tw_graph_builder *b, const tw_tensor *tensor);

/* Output `number` of a structured op as an op of its own, whatever the output maps are. */
const tw_tensor *tw_build_scattered(tw_graph_builder *b, const tw_structured *op, const tw_scalar *const *yields,
                                    int number);

static inline const tw_scalar *tw_build_either(tw_context *ctx, const tw_scalar *x, const tw_scalar *y) {
    return tw_is_true(x) || tw_is_false(y)   ? x
           : tw_is_true(y) || tw_is_false(x) ? y
                                             : tw_scalar_binary(ctx, TW_OP_ORI, x, y);
}

/* The position in `op->dims` of a map's result that is a lone dim, or -1. */
static inline int tw_structured_loop_of(const tw_structured *op, const tw_ix *map_result) {
    for (int i = 0; i < op->loop_count; i++)
        if (op->dims[i] == map_result) return i;
    return -1;
}

#endif
