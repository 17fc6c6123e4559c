/* Dispatches that differ only in numbers, as the layers of a network or the steps of an unrolled loop do. Where there
 * are many, those numbers become parameters, so that the dispatches lower to one kernel, which is compiled once. */
#ifndef TW_FUSE_FAMILY_H
#define TW_FUSE_FAMILY_H

#include "fuse/fuse.h"

typedef struct tw_family tw_family;

/* The family of each of `count` dispatches, or NULL for one that keeps its numbers. `constant_tensors` says by id which
 * tensors keep their elements between runs. A kernel may have `most_arguments` tensors, symbols and parameters. */
const tw_family **tw_find_families(tw_context *ctx, int count, const tw_dispatch *const *dispatches,
                                   const bool *constant_tensors, int most_arguments);

/* A member with a parameter (see tw_ix_parameter) for each number that varies in its family. Its `inputs`, `ops` and
 * `symbols` stay as they were. */
const tw_dispatch *tw_generalise(tw_context *ctx, const tw_dispatch *dispatch, const tw_family *family);

#endif
