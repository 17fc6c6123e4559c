/* How far rounding is likely to take a correct device from the reference.
 *
 * Beside each value goes an "error": a standard deviation with a sign. Errors from different roundings add in
 * quadrature, as independent ones do. The sign is that of the rounding where that is known, is otherwise arbitrary, and
 * then follows the derivatives. So a sum can tell when its terms share one error, as the elements of x - mean(x) do,
 * and add those in full. sum.h and product.h have the errors of what a device may reorder. */
#ifndef TW_REFERENCE_TOLERANCE_H
#define TW_REFERENCE_TOLERANCE_H

#include "ir/scalar.h"

#include <float.h>
#include <math.h>

#define TW_MARGIN 8.0   /* how many errors away a value may be */
#define TW_ROUNDING 0.5 /* the standard deviation of one rounding, in halves of a unit in the last place */

/* A device that reorders a fold is taken to deal its terms out to up to this many strands, like a vector's lanes. */
enum { TW_STRANDS = 16 };

static inline double tw_reach(double error) { return TW_MARGIN * fabs(error); }

/* The error of a value that may jump by `distance`, with room left for the small errors beside it. */
static inline double tw_jump_error(double distance) { return 2 * distance / TW_MARGIN; }

/* The error of a value whose roundings may all go one way, and take it as far as `distance`. There is room for a few
 * such errors to meet, although they are then added in quadrature. */
static inline double tw_bias_error(double distance) { return 1.5 * distance / TW_MARGIN; }

/* A device computes on floats of `type` in f32 or f64. These are that format's roundoff, and its least normal number,
 * below which it may take an operand or a result for zero. */
static inline double tw_carried_roundoff(tw_type type) { return type == TW_F64 ? DBL_EPSILON / 2 : FLT_EPSILON / 2; }
static inline double tw_flush_limit(tw_type type) { return type == TW_F64 ? DBL_MIN : FLT_MIN; }

/* The error of an operand that came with `error`, once arithmetic has read it. */
double tw_operand_error(tw_type type, double value, double error);

double tw_combine_errors(double a, double b); /* that are independent */

/* Equal values round alike, and different ones by chance. */
double tw_with_sign_of_rounding(double error, double value);

/* The errors of the terms of a sum. Equal terms round alike, so with few distinct ones the signs say little. */
typedef struct {
    double sum, squares;
    double aligned; /* the sum with each one signed as its term is */
    double alike;   /* the chance that two terms have the same error */
} tw_term_errors;

double tw_total_error(tw_term_errors errors);

/* Adds the rounding of `exact` to `result`, of `type`, to the error that it came with. */
double tw_rounded_error(tw_type type, double exact, double error, double result);

/* The error of `result`, which the OP `s` gave for operands `x` with errors `e`. */
double tw_op_error(const tw_scalar *s, const tw_value *x, const double *e, tw_value result);

/* The tolerance of a result that has a chain of `layers` float sums behind it. */
double tw_tolerance(double error, int64_t layers);

#endif
