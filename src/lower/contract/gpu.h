/* What the GPU contraction's lowering and its choice of schedules share. */
#ifndef TW_LOWER_CONTRACT_GPU_H
#define TW_LOWER_CONTRACT_GPU_H

#include "lower/contract/gpu_packing.h"
#include "lower/contract/gpu_results.h"

typedef struct {
    tw_product product;
    tw_dot_form form;
    int side_count;
    tw_staged sides[3]; /* left, right and twin, with their copies chosen, and the extents that the knobs give */
    const char *why_no_engine;
} tw_gpu_product;

/* The product as the knobs have it multiplied. A factor that they pack is replaced by its scratch tensor, and with
 * `adds_launches` that is filled. Returns why the matrix instruction does not apply, or NULL. */
const char *tw_prepare_gpu_product(const tw_nest *nest, const int *knobs, bool adds_launches, tw_gpu_product *out);
/* Of a kernel with a producer, and that many right factors. */
int64_t tw_producer_local_bytes(const tw_target *target, const tw_dot_form *form, const int *knobs, int rights);

void tw_choose_gpu_product(const tw_nest *nest, int *knobs);
void tw_complete_gpu_product(const tw_nest *nest, int *knobs);

#endif
