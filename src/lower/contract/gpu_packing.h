/* Packing a GPU contraction's factors, by kernels of their own, into forms that the fastest copies can take. */
#ifndef TW_LOWER_CONTRACT_GPU_PACKING_H
#define TW_LOWER_CONTRACT_GPU_PACKING_H

#include "lower/nest/strategy.h"

/* Both add scratch tensors to the nest's lowering, and with `adds_launches` the kernels that fill those. */

/* The factor written out in aligned lines along the axis `major`. */
tw_factor tw_pack_factor(const tw_nest *nest, tw_factor factor, int major, bool adds_launches);
/* The nest of an untiled contraction, reading copies of its operands in which the longest loop of the sum is innermost.
 * For a convolution that is the channels, so a window's elements come in runs and are still stored only once. */
tw_nest tw_pack_channels(const tw_nest *nest, bool adds_launches);

#endif
