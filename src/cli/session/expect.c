/* Expected values come from another implementation, with rounding errors of its own that we cannot estimate. So, unlike
 * --check, this goes by a plain tolerance. */
#include "cli/session/expect.h"

#include "cli/data/report.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

static double default_rtol(const element_type *type) {
    if (type->dtype.code == kDLBfloat) return 0x1p-5;
    if (type->dtype.bits == 8) return 0x1p-2;
    return type->dtype.bits == 16 ? 0x1p-8 : type->dtype.bits == 32 ? 1e-4 : 1e-10;
}

/* The median of the magnitudes that are finite and not zero, as a power of two. A mean would follow a mask's -1e38. */
static double typical_magnitude(const array *a) {
    enum { LEAST = DBL_MIN_EXP - DBL_MANT_DIG };
    int64_t counts[DBL_MAX_EXP - LEAST] = {0}, total = 0;
    for (int64_t i = 0, count = element_count(a); i < count; i++) {
        const double value = load_real(a->type, a->data, i);
        if (!isfinite(value) || value == 0) continue;
        counts[ilogb(value) - LEAST]++;
        total++;
    }
    int bin = 0;
    for (int64_t seen = counts[0]; 2 * seen < total;) seen += counts[++bin];
    return total ? ldexp(1, bin + LEAST) : 0;
}

/* A result that has no sign is read as the expected array is. */
static bool integers_agree(const array *result, bool has_sign, const array *expected, int64_t i) {
    const int64_t got = load_integer(result->type, result->data, i),
                  want = load_integer(expected->type, expected->data, i);
    const bool wants_unsigned = expected->type->dtype.code == kDLUInt;
    if (has_sign) return got == want && (got >= 0 || wants_unsigned == (result->type->dtype.code == kDLUInt));
    const uint64_t mask = wants_unsigned ? UINT64_MAX >> (64 - result->type->dtype.bits) : UINT64_MAX;
    return ((uint64_t)got & mask) == (uint64_t)want;
}

static bool floats_agree(const array *result, const array *expected, int64_t i, double rtol, double atol) {
    const double got = load_real(result->type, result->data, i), want = load_real(expected->type, expected->data, i);
    if (!isfinite(want)) return isnan(want) ? isnan(got) : got == want;
    return fabs(got - want) <= atol + rtol * fabs(want);
}

const char *compare_with_expected(const array *result, bool has_sign, const array *expected, double rtol, double atol) {
    bool is_comparable = result->rank == expected->rank && is_float(result->type) == is_float(expected->type);
    for (int d = 0; d < result->rank && is_comparable; d++) is_comparable = result->shape[d] == expected->shape[d];
    if (!is_comparable) return format_text("it is %s, not %s", describe_type(result), describe_type(expected));

    if (rtol < 0) rtol = fmax(default_rtol(result->type), default_rtol(expected->type));
    if (atol < 0) atol = rtol * typical_magnitude(expected);
    const int64_t count = element_count(result);
    int64_t wrong = 0, first = 0;
    for (int64_t i = 0; i < count; i++) {
        const bool agree = is_float(result->type) ? floats_agree(result, expected, i, rtol, atol)
                                                  : integers_agree(result, has_sign, expected, i);
        if (!agree && wrong++ == 0) first = i;
    }
    if (!wrong) return NULL;
    return format_text("at %s it is %s, not %s; %" PRId64 " of %" PRId64 " elements differ%s",
                       describe_position(result, first), describe_element(result, first),
                       describe_element(expected, first), wrong, count,
                       is_float(result->type) ? format_text(" (rtol %g, atol %g)", rtol, atol) : "");
}
