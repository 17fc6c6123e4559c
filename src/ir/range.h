/* The values that a scalar can take. Exporters compute the indices of a resize or a reflection with floats, clamps and
 * selects, and their ranges show that those need no check and fit in 32 bits. */
#ifndef TW_IR_RANGE_H
#define TW_IR_RANGE_H

#include "ir/scalar.h"

typedef struct {
    int64_t lo, hi; /* inclusive, with the value sign-extended */
} tw_range;

/* Of an integer. It looks only at the nearest few ops, so it is quick; beyond them a value is any of its type. */
tw_range tw_scalar_range(const tw_scalar *s);

static inline bool tw_fits_32_bits(tw_range range) { return range.lo > INT32_MIN && range.hi < INT32_MAX; }

#endif
