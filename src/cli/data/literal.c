/* Parsing literals, and making seeded random data that is the same on every machine. */
#include "cli/data/literal.h"

#include "cli/data/report.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char separators[] = " \t\n,[]";

typedef struct {
    double real;
    int64_t integer;
} number;

bool parse_literal_type(const char *text, array *out) {
    *out = (array){.origin = text};
    const char *at = text;
    while (isdigit((unsigned char)*at) && at[strspn(at, "0123456789")] == 'x' && out->rank < MAX_RANK) {
        out->shape[out->rank++] = strtoll(at, NULL, 10);
        at = strchr(at, 'x') + 1;
    }
    const size_t length = strcspn(at, "=");
    for (const element_type *type = element_types; type->mlir; type++)
        if (strlen(type->mlir) == length && memcmp(type->mlir, at, length) == 0) out->type = type;
    if (!out->type && out->rank && strcspn(at, "./") >= length && access(text, F_OK) != 0)
        fail("%s is neither a file nor a literal: '%.*s' is not an element type such as f32 or i64", text, (int)length,
             at);
    if (out->type && element_count(out) < 0) fail("%s is too large", text);
    return out->type != NULL;
}

static void *give_data(array *a) {
    void *data = allocate((size_t)element_count(a), element_size(a->type));
    a->data = data;
    return data;
}

static uint64_t next_random(uint64_t *state) { /* SplitMix64 */
    uint64_t word = *state += 0x9e3779b97f4a7c15u;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9u;
    word = (word ^ word >> 27) * 0x94d049bb133111ebu;
    return word ^ word >> 31;
}

static void fill_between(array *a, number lo, number hi, uint64_t seed) {
    void *data = give_data(a);
    uint64_t state = next_random(&seed);
    const uint64_t span = (uint64_t)hi.integer - (uint64_t)lo.integer + 1; /* 0 is all 64-bit values */
    for (int64_t i = 0, count = element_count(a); i < count; i++) {
        const uint64_t word = next_random(&state);
        const double share = (double)(word >> 11) * 0x1p-53;
        if (is_float(a->type))
            store_real(a->type, data, i, lo.real * (1 - share) + hi.real * share);
        else
            store_integer(a->type, data, i, (int64_t)((uint64_t)lo.integer + (span ? word % span : word)));
    }
}

void fill_random(array *a, int bits, double least, double greatest, uint64_t seed) {
    number lo = {least, 0}, hi = {greatest, 1};
    if (bits > 1 && bits <= 8 && a->type->dtype.code != TW_DL_BOOL) {
        lo.integer = a->type->dtype.code == kDLUInt ? 0 : -(1 << (bits - 1));
        hi.integer = lo.integer + (1 << bits) - 1;
    }
    fill_between(a, lo, hi, seed);
}

static number parse_number(const array *a, const char *start, size_t length) {
    const char *text = format_text("%.*s", (int)length, start);
    if (a->type->dtype.code == TW_DL_BOOL && (!strcmp(text, "true") || !strcmp(text, "false")))
        return (number){.integer = *text == 't'};
    number n = {0};
    int64_t stored;
    char *end;
    bool fits;
    errno = 0;
    if (is_float(a->type)) {
        n.real = strtod(text, &end);
        store_real(a->type, &stored, 0, n.real);
        fits = isinf(n.real) ? errno == 0 : isnan(n.real) || isfinite(load_real(a->type, &stored, 0));
    } else {
        const bool is_unsigned = a->type->dtype.code == kDLUInt;
        n.integer = is_unsigned ? (int64_t)strtoull(text, &end, 10) : strtoll(text, &end, 10);
        store_integer(a->type, &stored, 0, n.integer);
        fits = errno == 0 && !(is_unsigned && *text == '-') && load_integer(a->type, &stored, 0) == n.integer;
    }
    if (end == text || *end) fail("%s: '%s' is not %s", a->origin, text, is_float(a->type) ? "a number" : "an integer");
    if (!fits) fail("%s: %s is out of range for %s", a->origin, text, a->type->mlir);
    return n;
}

static void fill_range(array *a, const char *text, const char *dots, uint64_t seed) {
    const number lo = parse_number(a, text, (size_t)(dots - text)), hi = parse_number(a, dots + 2, strlen(dots + 2));
    const bool is_ordered = is_float(a->type) ? isfinite(lo.real) && isfinite(hi.real) && lo.real <= hi.real
                            : a->type->dtype.code == kDLUInt ? (uint64_t)lo.integer <= (uint64_t)hi.integer
                                                             : lo.integer <= hi.integer;
    if (!is_ordered) fail("%s: a range is LEAST..GREATEST, both finite", a->origin);
    fill_between(a, lo, hi, seed);
}

static void fill_values(array *a, const char *text) {
    char *data = give_data(a);
    const int64_t count = element_count(a);
    int64_t given = 0;
    for (; *(text += strspn(text, separators)); text += strcspn(text, separators), given++) {
        const number n = parse_number(a, text, strcspn(text, separators));
        if (given >= count) continue;
        if (is_float(a->type))
            store_real(a->type, data, given, n.real);
        else
            store_integer(a->type, data, given, n.integer);
    }
    if (given != 1 && given != count)
        fail("%s has %" PRId64 " values, but its shape takes one or %" PRId64, a->origin, given, count);
    const size_t size = element_size(a->type);
    for (int64_t i = given; i < count; i++) memcpy(data + (size_t)i * size, data, size);
}

void fill_literal(array *a, int bits, uint64_t seed) {
    const char *equals = strchr(a->origin, '='), *dots = equals ? strstr(equals, "..") : NULL;
    if (!equals)
        fill_random(a, bits, -1, 1, seed);
    else if (dots)
        fill_range(a, equals + 1, dots, seed);
    else
        fill_values(a, equals + 1);
}
