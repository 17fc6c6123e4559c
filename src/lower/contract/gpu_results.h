/* Storing a GPU block's outputs from its sums. Fragments hold only two adjacent columns, so each warp turns its own
 * through local memory, a piece at a time; the epilogue then loads and stores whole lines, and is written out once. */
#ifndef TW_LOWER_CONTRACT_GPU_RESULTS_H
#define TW_LOWER_CONTRACT_GPU_RESULTS_H

#include "lower/contract/multiplier.h"
#include "lower/contract/product.h"

/* How many adjacent columns the outputs' loads and stores can take at once. */
int tw_result_vector(tw_context *ctx, const tw_product *p);
/* The local memory that it takes for `warps` with that many columns each. */
int64_t tw_result_bytes(int warps, int columns);
/* `origin` is the block's batch, first row and first column. */
void tw_store_results(tw_kernel_builder *b, const tw_multiplier *m, const tw_product *p, const tw_sums *sums,
                      const tw_ix *const origin[3]);

#endif
