/* Sorting by an op's region, out of ops in which every element finds its own origin. Short runs are ordered by
 * comparing all pairs, and then merged two at a time by binary searches. */
#ifndef TW_MLIR_OPS_ORDERING_H
#define TW_MLIR_OPS_ORDERING_H

#include "mlir/ops/translate.h"

typedef struct {
    tw_tensor_list tensors; /* of one shape; all are reordered alike */
    int dimension;
    int key_count; /* how many of them the region compares; with none, the first has integers to put in ascending order
                    */
    /* Among equals, the one that is smaller in the second tensor goes first. Then it is the earlier one. */
    bool has_labels;
} tw_ordering;

/* Whether a row of that length is ordered by merging. Any other takes quadratic time. */
static inline bool tw_is_merged(const tw_ix *length) {
    return tw_ix_is_const(length) && length->constant > 512 && length->constant <= INT32_MAX / 4;
}

const tw_scalar *tw_run_comparison(tw_translator *t, const tw_mlir_op *op, int count, const tw_scalar *const *args);
/* The start of each tensor, within `shape`, once in order. A comparison that is no order is a fault. */
tw_tensor_list tw_build_ordered(tw_translator *t, const tw_mlir_op *op, const tw_ordering *o,
                                const tw_ix *const *shape);

/* For each integer from 0 to `limit`, how many of the ascending i64 `keys` are below it. Their count is static. */
const tw_tensor *tw_build_counts_below(tw_graph_builder *b, const tw_tensor *keys, const tw_ix *limit);

#endif
