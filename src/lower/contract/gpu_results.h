/* Storing a GPU block's outputs from its sums. Fragments hold few adjacent columns, so each subgroup turns its own
 * through local memory, a piece at a time; the epilogue then loads and stores whole lines, and is written out once. */
#ifndef TW_LOWER_CONTRACT_GPU_RESULTS_H
#define TW_LOWER_CONTRACT_GPU_RESULTS_H

#include "lower/contract/gpu_blocks.h"

/* How many adjacent columns the outputs' loads and stores can take at once. */
int tw_result_vector(tw_context *ctx, const tw_product *p);
/* The local memory that it takes for `subgroups` with that many columns each. */
int64_t tw_result_bytes(const tw_dot_form *form, int subgroups, int columns);
/* `sums` has a second entry for a twin. `origin` is the block's batch, first row and first column. Local memory is
 * reused unless a producer is already filling the rings again. */
void tw_store_results(tw_kernel_builder *b, const tw_product *p, const tw_sums *sums, const tw_ix *const origin[3],
                      bool has_producer);

#endif
