/* What the files of the index algebra share. */
#ifndef TW_INDEX_INTERNAL_H
#define TW_INDEX_INTERNAL_H

#include "index/index.h"

/* Interns a node as it is and works out its bounds. One that can take a single value becomes that constant. */
const tw_ix *tw_ix_intern(tw_context *ctx, tw_ix node);
const tw_ix *tw_ix_binary(tw_context *ctx, tw_ix_kind kind, const tw_ix *a, const tw_ix *b);

/* A term seen as a product of atoms that are not products. */
static inline int tw_atom_count(const tw_ix *term) { return term->kind == TW_IX_PRODUCT ? term->count : 1; }
static inline const tw_ix *tw_atom(const tw_ix *term, int i) {
    return term->kind == TW_IX_PRODUCT ? term->args[i] : term;
}
/* `term` without one occurrence of each atom of `divisor`, or NULL if it lacks one. */
const tw_ix *tw_term_quotient(tw_context *ctx, const tw_ix *term, const tw_ix *divisor);

/* e = divisor * quotient + rest, where the quotient takes each term that `divisor` divides. */
typedef struct {
    const tw_ix *quotient, *rest;
} tw_ix_split;

tw_ix_split tw_ix_split_by(tw_context *ctx, const tw_ix *e, const tw_ix *divisor);

#endif
