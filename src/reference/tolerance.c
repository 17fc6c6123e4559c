/* The error model; tolerance.h explains it. */
#include "reference/tolerance.h"

#include <float.h>
#include <math.h>

/* The standard deviation of one rounding, and of the library functions, in halves of a unit in the last place. */
#define ROUNDING 0.5
#define QUOTIENT 1.0 /* OpenCL allows 2.5 ULP for a division and 3 for a square root */
#define FUNCTION 2.0
#define HARD_FUNCTION 4.0

/* Terms share an error when their errors add up to this many times what chance would give. */
#define SHARED 4.0
/* From about this many steps on, the bias of rounding towards zero outgrows chance. */
#define BIAS_STEPS 1024.0
/* Where a network's paths meet again, as at a residual connection, their errors are not quite independent. The variance
 * is allowed to grow by its own size over this many layers. */
#define DRIFT_LAYERS 16.0
#define TF32_ROUNDING 0x1p-10 /* it may truncate */

typedef enum { SMOOTH, PERIODIC, STEPPED } shape;

typedef struct {
    double rounding;
    shape shape;
    bool is_listed;
} behaviour;

/* Float ops that are not listed are smooth library functions. */
static const behaviour behaviours[TW_OP_COUNT] = {
    [TW_OP_ADDF] = {ROUNDING, SMOOTH, true},
    [TW_OP_SUBF] = {ROUNDING, SMOOTH, true},
    [TW_OP_MULF] = {ROUNDING, SMOOTH, true},
    [TW_OP_FMA] = {ROUNDING, SMOOTH, true},
    [TW_OP_DIVF] = {QUOTIENT, SMOOTH, true},
    [TW_OP_SQRT] = {QUOTIENT, SMOOTH, true},
    [TW_OP_RSQRT] = {QUOTIENT, SMOOTH, true},
    [TW_OP_POWF] = {HARD_FUNCTION, SMOOTH, true},
    [TW_OP_ERF] = {HARD_FUNCTION, SMOOTH, true},
    [TW_OP_ERFC] = {HARD_FUNCTION, SMOOTH, true},
    [TW_OP_SIN] = {FUNCTION, PERIODIC, true},
    [TW_OP_COS] = {FUNCTION, PERIODIC, true},
    [TW_OP_TAN] = {FUNCTION, PERIODIC, true},
    [TW_OP_REMF] = {0, PERIODIC, true},
    [TW_OP_NEGF] = {0, SMOOTH, true},
    [TW_OP_ABSF] = {0, SMOOTH, true},
    [TW_OP_COPYSIGN] = {0, SMOOTH, true},
    [TW_OP_CEIL] = {0, STEPPED, true},
    [TW_OP_FLOOR] = {0, STEPPED, true},
    [TW_OP_ROUND] = {0, STEPPED, true},
    [TW_OP_ROUNDEVEN] = {0, STEPPED, true},
    [TW_OP_TRUNC] = {0, STEPPED, true},
};

static double reach(double error) { return TW_MARGIN * fabs(error); }
static double larger(double a, double b) { return fabs(a) > fabs(b) ? a : b; }
static double unit_roundoff(tw_type type) { return 1 / (double)((int64_t)1 << tw_type_precision(type)); }
static bool is_narrow(tw_type type) { return tw_type_bits(type) < 32; }
static double as_number(tw_type type, tw_value x) { return tw_type_is_float(type) ? x.real : (double)x.integer; }

static double combine(double a, double b) {
    if (a == 0 || b == 0) return a + b;
    const double squares = a * a + b * b;
    return copysign(isnormal(squares) ? sqrt(squares) : hypot(a, b), a + b);
}

/* Equal values round alike, and different ones by chance. */
static double with_sign_of_rounding(double error, double value) {
    return tw_hash_mix(0, (uint64_t)(tw_value){.real = value}.integer) >> 63 ? -error : error;
}

/* Adds the rounding of `exact` to `result` to the error that it came with. */
static double after_rounding(tw_type type, double rounding, double exact, double error, double result) {
    if (isnan(error) || isinf(error)) return INFINITY;
    if (!isfinite(exact)) return 0;
    if (rounding > 0 && exact != 0) {
        const double least = type == TW_F64 ? DBL_MIN : is_narrow(type) ? tw_type_smallest_normal(type) : FLT_MIN;
        double fresh = (is_narrow(type) ? ROUNDING : rounding) * unit_roundoff(type) * fabs(larger(exact, least));
        if (fabs(exact) < FLT_MIN && type != TW_F64) fresh = larger(fresh, tw_jump_error(FLT_MIN)); /* may be flushed */
        error = combine(error, with_sign_of_rounding(fresh, exact));
    }
    const double across = fabs(exact) + (isfinite(result) ? reach(error) : -reach(error));
    const bool may_cross_overflow =
        !isfinite(tw_value_narrow(type, (tw_value){.real = across}).real) != !isfinite(result);
    return may_cross_overflow ? INFINITY : isfinite(result) ? error : 0;
}

/* Arithmetic on a narrow type may be carried in f32, where it does not overflow so soon. */
static double after_arithmetic(tw_type type, double rounding, double exact, double error, double result) {
    if (is_narrow(type) && !isfinite(result) && fabs(exact) <= FLT_MAX) return INFINITY;
    return after_rounding(type, rounding, exact, error, result);
}

/* Float ops */

static double apply_wide(const tw_scalar *s, const tw_value *x) {
    const tw_type type = tw_type_is_float(s->type) ? TW_F64 : s->type;
    return as_number(type, tw_op_apply(s->op, type, s->args[0]->type, x));
}

/* What moving operand `i` by `step` either way does to the result: the larger change, signed as the slope is. */
static double swing(const tw_scalar *s, const tw_value *x, int i, double step, double centre) {
    tw_value moved[3];
    for (int k = 0; k < s->arg_count; k++) moved[k] = x[k];
    double change = 0;
    for (int side = -1; side <= 1; side += 2) {
        moved[i].real = x[i].real + side * step;
        const double result = apply_wide(s, moved);
        if (result == centre || (isnan(result) && isnan(centre))) continue;
        if (!isfinite(result - centre)) return INFINITY;
        change = larger(change, side * (result - centre));
    }
    return change;
}

/* Probing sees kinks, steps and the edges of domains, which a derivative would miss. */
static double probed_error(const tw_scalar *s, const tw_value *x, const double *e, double centre, shape form) {
    double error = 0;
    for (int i = 0; i < s->arg_count; i++) {
        if (e[i] == 0) continue;
        if (isinf(e[i]) || !tw_type_is_float(s->args[i]->type)) return INFINITY;
        double change = swing(s, x, i, TW_MARGIN * e[i], centre);
        if (form == PERIODIC) change = larger(change, swing(s, x, i, 2 * e[i], centre));
        const bool is_jump = form == STEPPED || fabs(change) > fabs(centre) / 2;
        error = combine(error, is_jump ? tw_jump_error(change) : change / TW_MARGIN);
    }
    return error;
}

static double scaled(double error, double slope) {
    return error == 0 || isinf(error) ? error : isfinite(slope) ? error * slope : 0;
}

static double linear_error(const tw_scalar *s, const double *e, double first_slope, double second_slope) {
    const double first = scaled(e[0], first_slope), second = scaled(e[1], second_slope);
    return s->args[0] == s->args[1] ? first + second : combine(first, second);
}

static double float_error(const tw_scalar *s, const tw_value *x, const double *e, double result) {
    const behaviour op = behaviours[s->op].is_listed ? behaviours[s->op] : (behaviour){FUNCTION, SMOOTH};
    const double a = x[0].real, b = x[s->arg_count > 1].real;
    double exact, error, rounding = op.rounding;
    switch (s->op) {
    case TW_OP_ADDF: exact = a + b, error = linear_error(s, e, 1, 1); break;
    case TW_OP_SUBF: exact = a - b, error = linear_error(s, e, 1, -1); break;
    case TW_OP_MULF: exact = a * b, error = combine(linear_error(s, e, b, a), scaled(e[0], reach(e[1]))); break;
    case TW_OP_DIVF: {
        const double nearest = copysign(fabs(b) - reach(e[1]), b);
        exact = a / b;
        error = e[1] != 0 && reach(e[1]) >= fabs(b) ? INFINITY : linear_error(s, e, 1 / nearest, -exact / nearest);
        break;
    }
    default: exact = apply_wide(s, x), error = probed_error(s, x, e, exact, op.shape); break;
    }
    if (s->op == TW_OP_FPOWI) rounding += ROUNDING * fabs((double)x[1].integer); /* by repeated multiplication */
    return after_arithmetic(s->type, rounding, exact, error, result);
}

/* Choices */

static bool is_near_tie(const tw_scalar *s, const tw_value *x, const double *e) {
    const tw_type type = s->args[0]->type;
    const double slack = reach(e[0]) + reach(e[1]);
    return isinf(slack) || (slack > 0 && fabs(as_number(type, x[0]) - as_number(type, x[1])) <= slack);
}

static double extremum_error(const tw_scalar *s, const tw_value *x, const double *e, tw_value result) {
    return is_near_tie(s, x, e) ? larger(e[0], e[1]) : e[result.integer != x[0].integer];
}

static double select_error(const tw_scalar *s, const tw_value *x, const double *e) {
    if (e[0] == 0) return x[0].integer ? e[1] : e[2];
    const double distance =
        x[1].integer == x[2].integer ? 0 : fabs(as_number(s->type, x[1]) - as_number(s->type, x[2]));
    return isnan(distance) ? INFINITY : combine(larger(e[1], e[2]), tw_jump_error(distance));
}

/* Integer ops. Their operands are exact unless a float was near a tie or a whole number. */

static bool may_change_sign(tw_value x, double error) {
    return error != 0 && fabs((double)x.integer + 0.5) <= reach(error);
}

static double unless_it_may_wrap(tw_type type, tw_value result, double error) {
    return fabs((double)result.integer) + reach(error) >= ldexp(1, tw_type_bits(type) - 1) ? INFINITY : error;
}

static double truth_error(const tw_scalar *s, const tw_value *x, const double *e, tw_value result) {
    bool may_flip = true;
    if (s->op == TW_OP_ANDI || s->op == TW_OP_ORI) {
        const int64_t decisive = s->op == TW_OP_ANDI ? 0 : -1;
        may_flip = result.integer != decisive || e[x[0].integer != decisive] != 0;
    } else if (s->op == TW_OP_ULT || s->op == TW_OP_ULE) {
        may_flip = is_near_tie(s, x, e) || may_change_sign(x[0], e[0]) || may_change_sign(x[1], e[1]);
    } else if (s->op == TW_OP_FORD || s->op == TW_OP_FUNO || s->args[0] == s->args[s->arg_count - 1]) {
        may_flip = !tw_type_is_float(s->args[0]->type) || tw_ops[s->op].signature == TW_SIGNATURE_CAST || isinf(e[0]) ||
                   isinf(e[s->arg_count - 1]);
    } else if (s->args[0]->type != TW_I1) {
        may_flip = is_near_tie(s, x, e);
    }
    return may_flip ? tw_jump_error(1) : 0;
}

static double zero_extension_error(const tw_scalar *s, tw_value x, double error) {
    return s->args[0]->type != TW_I1 && may_change_sign(x, error) ? INFINITY : error;
}

static double integer_error(const tw_scalar *s, const tw_value *x, const double *e, tw_value result) {
    switch (s->op) {
    case TW_OP_ADDI: return unless_it_may_wrap(s->type, result, linear_error(s, e, 1, 1));
    case TW_OP_SUBI: return unless_it_may_wrap(s->type, result, linear_error(s, e, 1, -1));
    case TW_OP_MULI:
        return unless_it_may_wrap(s->type, result,
                                  linear_error(s, e, (double)x[1].integer + copysign(reach(e[1]), (double)x[1].integer),
                                               (double)x[0].integer));
    case TW_OP_MAXSI:
    case TW_OP_MINSI: return extremum_error(s, x, e, result);
    case TW_OP_ABSI:
    case TW_OP_TRUNCI:
    case TW_OP_INDEX_CAST: return unless_it_may_wrap(s->type, result, e[0]);
    case TW_OP_EXTUI:
    case TW_OP_INDEX_CASTUI: return unless_it_may_wrap(s->type, result, zero_extension_error(s, x[0], e[0]));
    case TW_OP_FPTOSI:
    case TW_OP_FPTOUI: return probed_error(s, x, e, (double)result.integer, STEPPED);
    default: return INFINITY;
    }
}

/* A conversion of an exact value rounds alike everywhere. Fused attention may narrow a multiple of an inexact one. */
static double conversion_error(const tw_scalar *s, tw_value x, double error, double result) {
    if (error == 0) return 0;
    if (s->op == TW_OP_BITCAST) return INFINITY;
    if (s->op == TW_OP_UITOFP) error = zero_extension_error(s, x, error);
    return after_rounding(s->type, ROUNDING, s->op == TW_OP_TRUNCF ? x.real : result, error, result);
}

double tw_op_error(const tw_scalar *s, const tw_value *x, const double *e, tw_value result) {
    if (s->op == TW_OP_SELECT) return select_error(s, x, e);
    if (!tw_type_is_float(s->type)) {
        if (e[0] == 0 && e[s->arg_count - 1] == 0) return 0;
        return s->type == TW_I1 ? truth_error(s, x, e, result) : integer_error(s, x, e, result);
    }
    if (tw_ops[s->op].signature == TW_SIGNATURE_CAST) return conversion_error(s, x[0], e[0], result.real);
    if (s->op == TW_OP_MAXIMUMF || s->op == TW_OP_MINIMUMF || s->op == TW_OP_MAXNUMF || s->op == TW_OP_MINNUMF)
        return extremum_error(s, x, e, result);
    return float_error(s, x, e, result.real);
}

/* Sums */

double tw_sum_error(const tw_sum *sum, const tw_sum_traits *traits, tw_value result) {
    if (!traits->steps) return sum->errors;
    if (!isfinite(sum->total)) return isinf(sum->squared_errors) ? INFINITY : 0;
    const double chance = sqrt(sum->squared_errors), steps = (double)traits->steps;
    double error = fabs(sum->errors) > SHARED * chance ? sum->errors : copysign(chance, sum->errors);

    /* Each addition rounds a partial sum: those of the source's order, or those to be expected in any other. */
    double squares = sum->squared_partials + (1 + steps / 6) * sum->squared_terms;
    if (traits->has_narrow_factors) squares *= 1 + steps / BIAS_STEPS;
    double fresh = ROUNDING * unit_roundoff(traits->type == TW_F64 ? TW_F64 : TW_F32) * sqrt(squares);
    if (traits->may_use_tf32) fresh = combine(fresh, TF32_ROUNDING * hypot(sqrt(sum->squared_terms), sum->total / 2));
    if (sum->total != 0 && squares < DBL_MIN) fresh = sqrt(DBL_MIN * steps); /* the squares have underflowed */
    error = combine(error, with_sign_of_rounding(fresh, sum->total));
    return after_rounding(traits->type, ROUNDING, sum->total, error, result.real);
}

double tw_tolerance(double error, int64_t layers) { return reach(error) * sqrt(1 + (double)layers / DRIFT_LAYERS); }
