/* Recognising folds by their structure: those that may be reordered, and contractions. */
#ifndef TW_IR_REDUCTION_H
#define TW_IR_REDUCTION_H

#include "ir/scalar.h"

/* init `op` term `op` term ..., for an `op` that is associative and commutative up to rounding. */
typedef struct {
    const tw_scalar *result; /* the RESULT that was matched */
    tw_ix_list loops;
    tw_opcode op;
    const tw_scalar *init, *term;
} tw_reduction;

enum { TW_MOST_SIBLINGS = 4 }; /* reductions in one walk */

bool tw_match_reduction(tw_context *ctx, const tw_scalar *s, tw_reduction *out);
/* Sets only `op` and `term`, such that update = carried `op` term. */
bool tw_match_update(tw_context *ctx, const tw_scalar *update, const tw_ix *token, tw_reduction *out);
const tw_scalar *tw_identity(tw_context *ctx, tw_opcode op, tw_type type);
const tw_scalar *tw_reduce(tw_context *ctx, tw_ix_list loops, tw_opcode op, const tw_scalar *init,
                           const tw_scalar *term);

bool tw_same_extents(tw_ix_list a, tw_ix_list b);
/* `term` with each of the loops `from` renamed to the one at its place in `to`. */
const tw_scalar *tw_in_loops(tw_context *ctx, const tw_scalar *term, tw_ix_list from, tw_ix_list to);

/* A sum of products whose factors both come from memory, and which differ in the loops that they depend on. */
bool tw_is_contraction(const tw_reduction *reduction);

/* For two float contractions over the same loops: finds the factor that both have, and the other one of each. */
bool tw_share_factor(const tw_reduction *a, const tw_reduction *b, const tw_scalar **shared, const tw_scalar *own[2]);

/* An argmax or argmin as reductions that may be reordered, with the same result for ties and NaN; or NULL. */
const tw_scalar *tw_reorderable_search(tw_context *ctx, const tw_scalar *result);

/* Turns a float sum of (a * b) * c into one of a * (b * c), which is a contraction; false if it is not such a sum.
 * Where b * c leaves the range the new sum is not finite, and the first has to be taken: see tw_finite_or_else. */
bool tw_move_scale(tw_context *ctx, tw_reduction *reduction);
const tw_scalar *tw_finite_or_else(tw_context *ctx, const tw_scalar *quick, const tw_scalar *sure);

#endif
