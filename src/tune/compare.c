#include "tune/compare.h"

#include "runtime/memory/heap.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    NEIGHBOURS = 1024,
    TF32_BITS = 8,
    DRIFT_BITS = 3,    /* roundings that all go one way cost about this many bits less than half a unit for each term */
    LEAST_SUM_BITS = 8 /* a schedule that drifts further is not worth having */
};

typedef struct {
    const int64_t *symbols;
    int bits;
} agreement;

/* Two orders of a sum differ by many roundings, and those of a long sum of positive terms pile up. Narrow floats are
 * summed in f32, so they differ by a few. */
static bool limit_agreement(const tw_scalar *s, void *data) {
    agreement *a = data;
    if (!tw_type_is_float(s->type)) return true;
    a->bits = (int)tw_min(a->bits, tw_type_precision(s->type) - (s->type >= TW_F32 ? 10 : 2));
    if (s->kind != TW_SCALAR_RESULT) return true;
    const tw_fold fold = tw_fold_of(s);
    double steps = 1;
    for (int i = 0; i < fold.loop_count; i++) {
        const tw_ix *extent = fold.loops[i]->extent;
        if (!extent->has_opaque && !tw_leaves_have_var(extent->leaves))
            steps *= (double)tw_max(tw_ix_value(extent, a->symbols), 1);
    }
    const int precision = tw_type_precision(s->type == TW_F64 ? TW_F64 : TW_F32);
    a->bits = (int)tw_min(a->bits, tw_max(precision + DRIFT_BITS - (int)ceil(log2(steps)), LEAST_SUM_BITS));
    return true;
}

int tw_agreeing_bits(tw_context *ctx, const tw_dispatch *dispatch, const int64_t *symbols, bool allows_tf32) {
    agreement a = {symbols, allows_tf32 ? TF32_BITS : DBL_MANT_DIG};
    tw_map seen = {0};
    TW_EACH (store, dispatch->stores) tw_scalar_walk(ctx, store->value, &seen, limit_agreement, &a);
    return a.bits;
}

/* A sum that nearly cancels is as uncertain as those around it that do not. A zero may have been clipped, as by a ReLU,
 * from a sum of any size, so it counts as `overall`. */
static double typical_size(const double *values, int count, double overall) {
    double total = 0;
    for (int i = 0; i < count; i++) total += values[i] == 0 ? overall : isfinite(values[i]) ? fabs(values[i]) : 0;
    return fmin(total, DBL_MAX) / count;
}

static double overall_size(tw_type type, const void *elements, int64_t count) {
    double sample[NEIGHBOURS];
    for (uint64_t i = 0; i < NEIGHBOURS; i++)
        sample[i] = tw_value_load(type, elements, (int64_t)(tw_hash_mix(tw_hash_mix(i, 1), 2) % (uint64_t)count)).real;
    return typical_size(sample, NEIGHBOURS, 0);
}

/* Nearly all are f32, and loading those one by one would take longer than compiling the candidate. */
static void widen(tw_type type, const void *elements, int count, double *out) {
    if (type == TW_F32)
        for (int i = 0; i < count; i++) out[i] = ((const float *)elements)[i];
    else
        for (int i = 0; i < count; i++) out[i] = tw_value_load(type, elements, i).real;
}

static bool is_poison(tw_type type, const unsigned char *element) {
    for (int i = 0; i < tw_type_size(type); i++)
        if (element[i] != tw_poison_byte(type)) return false;
    return true;
}

/* The position of the first that disagrees, or `count`. */
static int compare_floats(tw_type type, int bits, double overall, int count, const unsigned char *found,
                          const unsigned char *expected) {
    double got[NEIGHBOURS], wanted[NEIGHBOURS];
    widen(type, found, count, got);
    widen(type, expected, count, wanted);
    const double share = ldexp(1, -bits),
                 slack = share * typical_size(wanted, count, overall) + tw_type_smallest_normal(type);
    const size_t size = (size_t)tw_type_size(type);
    for (int i = 0; i < count; i++, found += size, expected += size) {
        const bool agrees = isnan(wanted[i])   ? isnan(got[i]) && is_poison(type, found) == is_poison(type, expected)
                            : isinf(wanted[i]) ? got[i] == wanted[i]
                                               : fabs(got[i] - wanted[i]) <= share * fabs(wanted[i]) + slack;
        if (!agrees) return i;
    }
    return count;
}

static double as_number(tw_type type, const void *elements, int64_t position) {
    const tw_value value = tw_value_load(type, elements, position);
    return tw_type_is_float(type) ? value.real : (double)value.integer;
}

tw_status tw_compare_elements(tw_type type, int bits, int64_t count, const void *found, const void *expected,
                              tw_error **error) {
    const size_t size = (size_t)tw_type_size(type);
    const int length = (int)tw_min(count, NEIGHBOURS);
    const double overall = count && tw_type_is_float(type) ? overall_size(type, expected, count) : 0;
    for (int64_t next = 0; next < count; next += length) {
        const int64_t first = tw_min(next, count - length); /* the last stretch has as many neighbours as the others */
        const unsigned char *a = (const unsigned char *)found + (size_t)first * size;
        const unsigned char *b = (const unsigned char *)expected + (size_t)first * size;
        if (!memcmp(a, b, (size_t)length * size)) continue;
        int at = tw_type_is_float(type) ? compare_floats(type, bits, overall, length, a, b) : 0;
        while (!tw_type_is_float(type) && !memcmp(a + (size_t)at * size, b + (size_t)at * size, size)) at++;
        if (at < length)
            return tw_fail(error, TW_MISMATCH, "element %" PRId64 " is %.9g, and the default schedule has %.9g",
                           first + at, as_number(type, a, at), as_number(type, b, at));
    }
    return TW_OK;
}
