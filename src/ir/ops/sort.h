/* What a scatter uses of sorting. */
#ifndef TW_IR_OPS_SORT_H
#define TW_IR_OPS_SORT_H

#include "ir/ops/composite.h"

/* Whether a row of that length is ordered by merging. Any other takes quadratic time. */
static inline bool tw_is_merged(const tw_ix *length) {
    return tw_ix_is_const(length) && length->constant > 512 && length->constant <= INT32_MAX / 4;
}

/* For each integer from 0 to `limit`, how many of the ascending i64 `keys` are below it. Their count is static. */
const tw_tensor *tw_build_counts_below(tw_graph_builder *b, const tw_tensor *keys, const tw_ix *limit);

#endif
