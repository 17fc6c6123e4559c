/* Float products and their errors. */
#include "reference/product.h"

/* An order that is neither runs nor strands strays by chance, by at most this many roots of the sum of squares. */
#define SPREAD 4.0

static void extend(tw_excursion *excursion, double bits) {
    excursion->all += fmax(bits, 0);
    excursion->recent = fmax(excursion->recent + bits, 0);
    excursion->unbroken = fmax(excursion->unbroken, excursion->recent);
}

static void note_size(tw_product *p, double bits) {
    extend(&p->up, bits);
    extend(&p->down, -bits);
    p->strands[p->count % TW_STRANDS] += bits;
    p->squares += bits * bits;
}

void tw_product_take(tw_product *p, double factor, double error) {
    int own = 0, carried = 0;
    const double fraction = isfinite(factor) ? frexp(factor, &own) : factor;
    p->fraction *= fraction;
    if (isfinite(p->fraction)) p->fraction = frexp(p->fraction, &carried);
    p->exponent += own + carried;
    p->roundings += fabs(fraction) != 0.5;
    p->count++;

    error = tw_operand_error(p->type, factor, error);
    const bool is_vague = error != 0 && !(tw_reach(error) < fabs(factor));
    const double bits = log2(fabs(factor) + (is_vague ? tw_reach(error) : 0));
    if (isfinite(bits)) note_size(p, bits);
    p->ceiling += bits;
    p->has_vague_factor |= is_vague;
    if (is_vague || error == 0) return;
    p->relative.sum += error / factor;
    p->relative.squares += error / factor * (error / factor);
    p->relative.aligned += fabs(error / factor);
    p->inexact++;
    p->repeats += factor == p->last_factor;
    p->last_factor = factor;
}

double tw_product_value(const tw_product *p) {
    return ldexp(p->fraction, (int)tw_max(-2 * DBL_MAX_EXP, tw_min(p->exponent, 2 * DBL_MAX_EXP)));
}

/* The most bits by which a partial product is likely to lie above 1, or with a `direction` of -1 below it. */
static double farthest(const tw_product *p, const tw_excursion *excursion, double direction) {
    double strands = 0;
    for (int k = 0; k < TW_STRANDS; k++) strands += fmax(direction * p->strands[k], 0);
    return fmin(excursion->all, fmax(excursion->unbroken, strands) + SPREAD * sqrt(p->squares));
}

double tw_product_error(const tw_product *p, double result) {
    const double value = tw_product_value(p), limit = tw_flush_limit(p->type), range = -log2(limit);
    const double rise = farthest(p, &p->up, 1), fall = farthest(p, &p->down, -1);
    const bool may_overflow = rise >= range + 1, may_vanish = fall >= range - 1 || p->has_vague_factor;
    if (isnan(value)) return p->has_vague_factor ? INFINITY : 0;
    /* A partial product that has overflowed stays infinite, or meets a zero and becomes NaN. */
    if (isfinite(result) ? may_overflow || !(p->ceiling < INFINITY) : may_vanish) return INFINITY;
    if (isinf(value)) return 0;

    /* Equal factors give equal partial products, whose roundings agree, so the worst case is no rare one. */
    const double drift = (double)p->roundings * tw_carried_roundoff(p->type);
    tw_term_errors errors = p->relative;
    errors.alike = (double)p->repeats / (double)tw_max(p->inexact - 1, 1);
    const double given = tw_total_error(errors);
    double relative = expm1(tw_reach(given) + tw_reach(tw_bias_error(drift))) / TW_MARGIN;
    relative = given != 0 ? copysign(relative, given) : tw_with_sign_of_rounding(relative, value);
    double error = value == 0 ? 0 : relative * value;
    if (p->has_vague_factor) error = tw_combine_errors(error, tw_jump_error(exp2(p->ceiling)));
    /* One that has underflowed is off by up to the limit, which the other factors may then magnify. */
    if (fall >= range - 1 && p->fraction != 0) error = tw_combine_errors(error, tw_jump_error(limit * exp2(rise)));
    return tw_rounded_error(p->type, value, error, result);
}
