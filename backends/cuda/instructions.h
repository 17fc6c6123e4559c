/* The records of NVIDIA's matrix instructions and copy units. */
#ifndef TW_CUDA_INSTRUCTIONS_H
#define TW_CUDA_INSTRUCTIONS_H

#include "kernel/staging.h"

enum { TW_WARP = 32, TW_WARPGROUP = 4 * TW_WARP };

/* A chip has the matrix instructions of its generation and of those before it. No chip after sm_90a has its own. */
typedef enum { TW_TURING, TW_AMPERE, TW_HOPPER } tw_cuda_generation;

const tw_matrix_instruction *tw_cuda_matrix_instructions(tw_cuda_generation generation);
extern const tw_matrix_family tw_mma_sync, tw_wgmma;
extern const tw_async_copy tw_cp_async;
extern const tw_copy_engine tw_tma;

#endif
