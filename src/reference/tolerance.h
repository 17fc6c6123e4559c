/* How far rounding is likely to take a correct device from the reference.
 *
 * Beside each value goes an "error": a standard deviation with a sign. Errors from different roundings add in
 * quadrature, as independent ones do. The sign is arbitrary where a rounding happens and then follows the derivatives,
 * so that a sum can tell when its terms share one error, as the elements of x - mean(x) do, and add those in full. */
#ifndef TW_REFERENCE_TOLERANCE_H
#define TW_REFERENCE_TOLERANCE_H

#include "ir/scalar.h"

#define TW_MARGIN 8.0 /* how many errors away a value may be */

/* The error of a value that may jump by `distance`, with room left for the small errors beside it. */
static inline double tw_jump_error(double distance) { return 2 * distance / TW_MARGIN; }

/* The error of `result`, which the OP `s` gave for operands `x` with errors `e`. */
double tw_op_error(const tw_scalar *s, const tw_value *x, const double *e, tw_value result);

/* A float sum in progress. Its first term is the init. */
typedef struct {
    double total;
    double squared_partials, squared_terms;
    double squared_errors, errors; /* that the terms came with */
} tw_sum;

typedef struct {
    tw_type type;
    int64_t steps;
    bool has_narrow_factors; /* so it may run on tensor cores, which round towards zero */
    bool may_use_tf32;
} tw_sum_traits;

double tw_sum_error(const tw_sum *sum, const tw_sum_traits *traits, tw_value result);

/* The tolerance of a result that has a chain of `layers` float sums behind it. */
double tw_tolerance(double error, int64_t layers);

#endif
