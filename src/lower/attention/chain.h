/* Attention as two chained products. A workgroup keeps a tile of queries and walks the keys once, rescaling its sums
 * whenever a row's maximum grows, so the scores never reach memory. */
#ifndef TW_LOWER_ATTENTION_CHAIN_H
#define TW_LOWER_ATTENTION_CHAIN_H

#include "lower/contract/product.h"

typedef struct {
    const tw_ix *batch, *query, *key, *depth, *column; /* merged loops; the last two have small constant extents */
    const tw_scalar *queries;                          /* of (batch, query, depth) */
    const tw_scalar *keys;                             /* of (batch, key, depth) */
    const tw_scalar *values;                           /* of (batch, key, column) */
    const tw_scalar *product;                          /* stands for queries . keys in `score` */
    const tw_scalar *score;                            /* of (batch, query, key) */
    const tw_scalar *max_init, *sum_init;              /* of (batch, query) */
    tw_opcode max_op;
    tw_type weight_type;
    bool zeroes_empty_rows;
    const tw_scalar *sum;   /* stands for the weighted sum of values in `outputs` */
    tw_output_list outputs; /* of (batch, query, column) */
    tw_tile_plan plan;      /* a product's, whose rows are queries and whose steps take keys */
} tw_chain;

const char *tw_why_not_chain(const tw_nest *nest);
tw_chain tw_analyse_chain(const tw_nest *nest);

/* A condition under which each score of these queries and keys is -inf, whatever the data. `inside`, which the caller
 * starts, learns to drop the mask where *is_unmasked holds. */
const tw_scalar *tw_chain_masks(tw_context *ctx, const tw_scalar *score, tw_ix_list axes, const tw_scalar **is_unmasked,
                                tw_rewriter *inside);

/* What is subtracted from the scores, given the largest so far: never -inf, so that a partly seen row gives no NaN. */
const tw_scalar *tw_chain_shift(tw_context *ctx, const tw_scalar *largest);
/* What the weighted sum is divided by, given the largest score and the total of the weights. */
const tw_scalar *tw_chain_divisor(tw_context *ctx, const tw_chain *chain, const tw_scalar *largest,
                                  const tw_scalar *total, const tw_scalar *sum_init);

#endif
