/* The running softmax of GPU attention, in registers. Each step's scores become weights relative to the largest score
 * so far, and what was summed before is brought to that new maximum. */
#ifndef TW_LOWER_ATTENTION_GPU_SOFTMAX_H
#define TW_LOWER_ATTENTION_GPU_SOFTMAX_H

#include "lower/attention/chain.h"

typedef struct {
    const tw_chain *chain;
    const tw_sums *scores;
    bool is_approximate;                   /* weights are rounded to 16 bits, so the hardware's exponential will do */
    double scale;                          /* by which the scores are still to be multiplied */
    const tw_buffer *largest, *correction; /* for each query; the second is the last step's factor for earlier sums */
    const tw_buffer *total;                /* of the weights of the thread's own keys */
} tw_softmax;

/* It may take a constant factor out of chain->score, to apply it with the exponential's own. */
tw_softmax tw_start_softmax(tw_kernel_builder *b, tw_chain *chain, const tw_sums *scores, bool is_approximate);
void tw_reset_softmax(tw_kernel_builder *b, const tw_softmax *s);
/* Turns the scores into weights, in place. Earlier sums need `correction` before these weights add to them. */
void tw_weigh_scores(tw_kernel_builder *b, const tw_softmax *s);
/* After the last step; it also stores the row outputs. */
void tw_scale_sums(tw_kernel_builder *b, const tw_softmax *s, const tw_ix *batch, const tw_ix *query,
                   const tw_buffer *sums);

#endif
