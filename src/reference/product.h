/* A float product of many factors: its value, which cannot overflow or underflow on the way, and the error of a device
 * that multiplies in any order, in f32 or f64, where it can. */
#ifndef TW_REFERENCE_PRODUCT_H
#define TW_REFERENCE_PRODUCT_H

#include "reference/tolerance.h"

/* How far, in bits, some of the factors take a product in one direction, up or down. */
typedef struct {
    double all;              /* every factor that goes that way */
    double recent, unbroken; /* the most of any run that ends at the last factor, and of any run */
} tw_excursion;

typedef struct {
    tw_type type;
    double fraction; /* the value is this times 2^exponent */
    int64_t exponent, count, roundings;
    tw_excursion up, down;
    double strands[TW_STRANDS], squares; /* of the factors' base-2 logarithms */
    tw_term_errors relative;             /* without `alike`, which comes from these: */
    double last_factor;
    int64_t inexact, repeats;
    bool has_vague_factor; /* one whose error is as large as itself */
    double ceiling;        /* the logarithm of the product with each of those at its largest */
} tw_product;

static inline tw_product tw_product_start(tw_type type) { return (tw_product){type, .fraction = 1}; }
void tw_product_take(tw_product *product, double factor, double error);
double tw_product_value(const tw_product *product);
double tw_product_error(const tw_product *product, double result); /* which is the value, rounded */

#endif
