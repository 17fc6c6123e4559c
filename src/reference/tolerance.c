/* The error model; tolerance.h explains it. */
#include "reference/tolerance.h"

/* The standard deviations of other operations, in the unit of TW_ROUNDING. */
#define QUOTIENT 1.0 /* OpenCL allows 2.5 ULP for a division and 3 for a square root */
#define FUNCTION 2.0
#define HARD_FUNCTION 4.0

/* Terms share an error when their errors add up to this many times what chance would give. */
#define SHARED 4.0
/* Where a network's paths meet again, as at a residual connection, their errors are not quite independent. The variance
 * is allowed to grow by its own size over this many layers. */
#define DRIFT_LAYERS 16.0

typedef enum { SMOOTH, PERIODIC, STEPPED } shape;

typedef struct {
    double rounding;
    shape shape;
} behaviour;

static const behaviour basic = {TW_ROUNDING}, quotient = {QUOTIENT}, library = {FUNCTION}, hard = {HARD_FUNCTION};
static const behaviour wave = {FUNCTION, PERIODIC}, sawtooth = {0, PERIODIC}, sign_only = {0}, stairs = {0, STEPPED};

/* Float ops that are not listed are smooth library functions. */
static const behaviour *const behaviours[TW_OP_COUNT] = {
    [TW_OP_ADDF] = &basic,         [TW_OP_SUBF] = &basic,    [TW_OP_MULF] = &basic,     [TW_OP_FMA] = &basic,
    [TW_OP_DIVF] = &quotient,      [TW_OP_SQRT] = &quotient, [TW_OP_RSQRT] = &quotient, [TW_OP_POWF] = &hard,
    [TW_OP_ERF] = &hard,           [TW_OP_ERFC] = &hard,     [TW_OP_SIN] = &wave,       [TW_OP_COS] = &wave,
    [TW_OP_TAN] = &wave,           [TW_OP_REMF] = &sawtooth, [TW_OP_NEGF] = &sign_only, [TW_OP_ABSF] = &sign_only,
    [TW_OP_COPYSIGN] = &sign_only, [TW_OP_CEIL] = &stairs,   [TW_OP_FLOOR] = &stairs,   [TW_OP_ROUND] = &stairs,
    [TW_OP_ROUNDEVEN] = &stairs,   [TW_OP_TRUNC] = &stairs,
};

static double larger(double a, double b) { return fabs(a) > fabs(b) ? a : b; }
static double unit_roundoff(tw_type type) { return 1 / (double)((int64_t)1 << tw_type_precision(type)); }
static bool is_narrow(tw_type type) { return tw_type_bits(type) < 32; }
static double as_number(tw_type type, tw_value x) { return tw_type_is_float(type) ? x.real : (double)x.integer; }

double tw_combine_errors(double a, double b) {
    if (a == 0 || b == 0) return a + b;
    const double squares = a * a + b * b;
    return copysign(isnormal(squares) ? sqrt(squares) : hypot(a, b), a + b);
}

double tw_with_sign_of_rounding(double error, double value) {
    return tw_hash_mix(0, (uint64_t)(tw_value){.real = value}.integer) >> 63 ? -error : error;
}

double tw_total_error(tw_term_errors errors) {
    const double chance = sqrt(errors.squares), sum = fabs(errors.sum);
    if (!isfinite(chance)) return INFINITY;
    return copysign(fmax(sum > SHARED * chance ? sum : chance, fabs(errors.aligned) * sqrt(errors.alike)), errors.sum);
}

/* Roundings */

/* What a flush loses is counted as one whole deviation, so that any sum of such losses is within the margin. */
double tw_operand_error(tw_type type, double value, double error) {
    return fabs(value) < tw_flush_limit(type) ? copysign(fabs(error) + fabs(value), larger(error, -value)) : error;
}

static double with_flush(tw_type type, double exact, double error) {
    const double limit = tw_flush_limit(type);
    if (exact == 0 || fabs(exact) - tw_reach(error) >= limit) return error;
    return tw_combine_errors(error, copysign(fmin(fmax(fabs(exact), tw_jump_error(limit)), limit), -exact));
}

static double fresh_error(tw_type type, double rounding, double exact, double result) {
    if (!is_narrow(type)) return tw_with_sign_of_rounding(rounding * unit_roundoff(type) * fabs(exact), exact);
    const double size = TW_ROUNDING * unit_roundoff(type) * fmax(fabs(exact), tw_type_smallest_normal(type));
    /* A device that carries the value in f32 keeps what the reference has lost. */
    return exact == result ? tw_with_sign_of_rounding(size, exact) : copysign(size, exact - result);
}

static double unless_it_may_overflow(tw_type type, double exact, double error, double result) {
    const double across = fabs(exact) + (isfinite(result) ? tw_reach(error) : -tw_reach(error));
    const bool may_cross_overflow =
        !isfinite(tw_value_narrow(type, (tw_value){.real = fmax(across, 0)}).real) != !isfinite(result);
    return may_cross_overflow ? INFINITY : isfinite(result) ? error : 0;
}

static double after_rounding(tw_type type, double rounding, double exact, double error, double result) {
    if (isnan(error) || isinf(error)) return INFINITY;
    if (!isfinite(exact)) return 0;
    if (rounding > 0 && exact != 0)
        error = with_flush(type, exact, tw_combine_errors(error, fresh_error(type, rounding, exact, result)));
    return unless_it_may_overflow(type, exact, error, result);
}

double tw_rounded_error(tw_type type, double exact, double error, double result) {
    return after_rounding(type, TW_ROUNDING, exact, error, result);
}

/* Arithmetic on a narrow type may be carried in f32, where it does not overflow so soon and keeps what is lost here.
 * With exact operands that loss is the whole error. Along a chain, as when a constant is added again and again or a
 * shrinking value sticks at a subnormal, the losses may all go one way. */
static double after_narrow_arithmetic(const tw_scalar *s, const double *e, double rounding, double exact, double error,
                                      double result) {
    if (!isfinite(result) && fabs(exact) <= FLT_MAX) return INFINITY;
    const double rounded = after_rounding(s->type, rounding, exact, error, result), lost = exact - result;
    if (rounding != TW_ROUNDING || !isfinite(rounded) || !isfinite(lost) || lost == 0) return rounded;
    if (error == 0) return with_flush(s->type, exact, lost);
    const bool is_chain = e[0] == 0 || e[1] == 0 || tw_scalar_contains(s, TW_SCALAR_CARRIED);
    return is_chain ? copysign(fmax(fabs(rounded), fabs(error) + tw_bias_error(fabs(lost))), rounded) : rounded;
}

/* Float ops */

static double apply_wide(const tw_scalar *s, const tw_value *x) {
    const tw_type type = tw_type_is_float(s->type) ? TW_F64 : s->type;
    return as_number(type, tw_op_apply(s->op, type, s->args[0]->type, x));
}

/* What moving operand `i` by up to `step` either way does to the result: the largest change, signed as the slope is.
 * Zero is tried too when it lies in between, since a flush lands on it and many functions jump there. */
static double swing(const tw_scalar *s, const tw_value *x, int i, double step, double centre) {
    tw_value moved[3];
    for (int k = 0; k < s->arg_count; k++) moved[k] = x[k];
    const double from = x[i].real, probes[] = {from - step, from + step, copysign(0, from)};
    double change = 0;
    for (int k = 0; k < 2 + (fabs(from) < fabs(step)); k++) {
        moved[i].real = probes[k];
        const double result = apply_wide(s, moved);
        if (result == centre || (isnan(result) && isnan(centre))) continue;
        if (!isfinite(result - centre)) return INFINITY;
        change = larger(change, (probes[k] > from) == (step > 0) ? result - centre : centre - result);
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
        error = tw_combine_errors(error, is_jump ? tw_jump_error(change) : change / TW_MARGIN);
    }
    return error;
}

static double scaled(double error, double slope) {
    return error == 0 || isinf(error) ? error : isfinite(slope) ? error * slope : 0;
}

static double linear_error(const tw_scalar *s, const double *e, double first_slope, double second_slope) {
    const double first = scaled(e[0], first_slope), second = scaled(e[1], second_slope);
    return s->args[0] == s->args[1] || first == second ? first + second : tw_combine_errors(first, second);
}

static bool may_be_zero(double value, double error) { return error != 0 && tw_reach(error) >= fabs(value); }

static double float_error(const tw_scalar *s, const tw_value *x, const double *e, double result) {
    const behaviour op = behaviours[s->op] ? *behaviours[s->op] : library;
    const double a = x[0].real, b = x[s->arg_count > 1].real;
    double exact, error, rounding = op.rounding;
    switch (s->op) {
    case TW_OP_ADDF: exact = a + b, error = linear_error(s, e, 1, 1); break;
    case TW_OP_SUBF: exact = a - b, error = linear_error(s, e, 1, -1); break;
    case TW_OP_MULF:
        if ((isinf(a) && may_be_zero(b, e[1])) || (isinf(b) && may_be_zero(a, e[0]))) return INFINITY;
        exact = a * b, error = tw_combine_errors(linear_error(s, e, b, a), scaled(e[0], tw_reach(e[1])));
        break;
    case TW_OP_DIVF: {
        const double nearest = copysign(fabs(b) - tw_reach(e[1]), b);
        exact = a / b;
        error = may_be_zero(b, e[1]) || (b == 0 && may_be_zero(a, e[0]))
                    ? INFINITY
                    : linear_error(s, e, 1 / nearest, -exact / nearest);
        break;
    }
    default: exact = apply_wide(s, x), error = probed_error(s, x, e, exact, op.shape); break;
    }
    if (s->op == TW_OP_FPOWI) rounding += TW_ROUNDING * fabs((double)x[1].integer); /* by repeated multiplication */
    if (s->op == TW_OP_REMF) error = with_flush(s->type, exact, error); /* the one that shrinks without rounding */
    return is_narrow(s->type) ? after_narrow_arithmetic(s, e, rounding, exact, error, result)
                              : after_rounding(s->type, rounding, exact, error, result);
}

/* Choices */

static bool is_near_tie(const tw_scalar *s, const tw_value *x, const double *e) {
    const tw_type type = s->args[0]->type;
    const double slack = tw_reach(e[0]) + tw_reach(e[1]);
    return isinf(slack) || (slack > 0 && fabs(as_number(type, x[0]) - as_number(type, x[1])) <= slack);
}

static double extremum_error(const tw_scalar *s, const tw_value *x, const double *e, tw_value result) {
    return is_near_tie(s, x, e) ? larger(e[0], e[1]) : e[result.integer != x[0].integer];
}

static double select_error(const tw_scalar *s, const tw_value *x, const double *e) {
    if (e[0] == 0) return x[0].integer ? e[1] : e[2];
    const double distance =
        x[1].integer == x[2].integer ? 0 : fabs(as_number(s->type, x[1]) - as_number(s->type, x[2]));
    return isnan(distance) ? INFINITY : tw_combine_errors(larger(e[1], e[2]), tw_jump_error(distance));
}

/* Integer ops. Their operands are exact unless a float was near a tie or a whole number. */

static bool may_change_sign(tw_value x, double error) {
    return error != 0 && fabs((double)x.integer + 0.5) <= tw_reach(error);
}

static double unless_it_may_wrap(tw_type type, tw_value result, double error) {
    return fabs((double)result.integer) + tw_reach(error) >= ldexp(1, tw_type_bits(type) - 1) ? INFINITY : error;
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
                                  linear_error(s, e,
                                               (double)x[1].integer + copysign(tw_reach(e[1]), (double)x[1].integer),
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
    if (error == 0) return s->op == TW_OP_TRUNCF && result != 0 ? with_flush(s->type, result, 0) : 0;
    if (s->op == TW_OP_BITCAST) return INFINITY;
    if (s->op == TW_OP_UITOFP) error = zero_extension_error(s, x, error);
    return after_rounding(s->type, TW_ROUNDING, s->op == TW_OP_TRUNCF ? x.real : result, error, result);
}

double tw_op_error(const tw_scalar *s, const tw_value *x, const double *given, tw_value result) {
    if (s->op == TW_OP_SELECT) return select_error(s, x, given);
    const bool only_moves_bits = s->op == TW_OP_BITCAST || behaviours[s->op] == &sign_only;
    double e[3] = {0};
    for (int i = 0; i < s->arg_count; i++) {
        const tw_type type = s->args[i]->type;
        e[i] = tw_type_is_float(type) && !only_moves_bits ? tw_operand_error(type, x[i].real, given[i]) : given[i];
    }
    if (!tw_type_is_float(s->type)) {
        if (e[0] == 0 && e[s->arg_count - 1] == 0) return 0;
        return s->type == TW_I1 ? truth_error(s, x, e, result) : integer_error(s, x, e, result);
    }
    if (tw_ops[s->op].signature == TW_SIGNATURE_CAST) return conversion_error(s, x[0], e[0], result.real);
    if (s->op == TW_OP_MAXIMUMF || s->op == TW_OP_MINIMUMF || s->op == TW_OP_MAXNUMF || s->op == TW_OP_MINNUMF)
        return extremum_error(s, x, e, result);
    return float_error(s, x, e, result.real);
}

double tw_tolerance(double error, int64_t layers) { return tw_reach(error) * sqrt(1 + (double)layers / DRIFT_LAYERS); }
