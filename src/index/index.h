/* The index algebra: the integer expressions of shapes, access maps, tile regions, guards and addresses.
 *
 * Nodes never change and equal ones are one node, so compare pointers. Every constructor simplifies. The normal form
 * is a sum of atoms with constant factors; products distribute over sums. */
#ifndef TW_INDEX_INDEX_H
#define TW_INDEX_INDEX_H

#include "support/containers.h"

typedef enum {
    TW_IX_CONST,
    TW_IX_VAR,     /* a loop variable: 0 <= var < extent wherever it is evaluated */
    TW_IX_SYMBOL,  /* a value that the host knows, such as a dynamic size */
    TW_IX_OPAQUE,  /* a value computed from data; `payload` is the tw_scalar */
    TW_IX_SUM,     /* constant + the sum of factors[i] * args[i], where the args are atoms */
    TW_IX_PRODUCT, /* of two or more atoms */
    TW_IX_DIV,     /* rounds down; the divisor is positive wherever the result matters */
    TW_IX_MOD,     /* never negative; the same holds for its divisor */
    TW_IX_MIN,
    TW_IX_MAX
} tw_ix_kind;

typedef struct tw_ix tw_ix;
typedef TW_LIST(const tw_ix *) tw_ix_list;

/* The variables and symbols that a value depends on, in order of id. */
typedef struct {
    const tw_ix *const *items;
    int count;
} tw_leaves;

#define TW_IX_INFINITY INT64_MAX       /* as a bound, with either sign: none is known */
#define TW_MAX_SIZE ((int64_t)1 << 48) /* of a dimension, and of a tensor in elements */

/* Of one expression: its depth, its weight, the terms of a sum and the factors of a product. */
enum { TW_IX_MAX_DEPTH = 2000, TW_IX_MAX_WEIGHT = 1000000, TW_IX_MAX_TERMS = 128, TW_IX_MAX_ATOMS = 64 };

struct tw_ix {
    tw_ix_kind kind;
    uint32_t id;
    int64_t lo, hi;   /* inclusive bounds */
    int64_t constant; /* of a CONST, a SUM or a parameter; a SYMBOL's slot in the host's table; a VAR's serial number */
    int count, depth;
    int weight; /* its nodes when written out as a tree, which is what a walk over it costs */
    const tw_ix *const *args;
    const int64_t *factors;
    const tw_ix *extent; /* of a VAR */
    const void *payload;
    bool has_opaque; /* in itself or below */
    tw_leaves leaves;
};

const tw_ix *tw_ix_const(tw_context *ctx, int64_t value);
const tw_ix *tw_ix_var(tw_context *ctx, const tw_ix *extent);                       /* a new variable */
const tw_ix *tw_ix_resized(tw_context *ctx, const tw_ix *var, const tw_ix *extent); /* one node for each pair */
const tw_ix *tw_ix_symbol(tw_context *ctx, int slot, int64_t lo, int64_t hi);
/* A new symbol that has no slot, since it keeps one value. Evaluating sees that value, and all else only the bounds. */
const tw_ix *tw_ix_parameter(tw_context *ctx, int64_t value, int64_t lo, int64_t hi);
const tw_ix *tw_ix_opaque(tw_context *ctx, const void *payload, tw_leaves leaves, int depth, int64_t lo, int64_t hi);

const tw_ix *tw_ix_add(tw_context *ctx, const tw_ix *a, const tw_ix *b);
const tw_ix *tw_ix_sub(tw_context *ctx, const tw_ix *a, const tw_ix *b);
const tw_ix *tw_ix_mul(tw_context *ctx, const tw_ix *a, const tw_ix *b);
const tw_ix *tw_ix_div(tw_context *ctx, const tw_ix *a, const tw_ix *divisor);
const tw_ix *tw_ix_ceil_div(tw_context *ctx, const tw_ix *a, const tw_ix *divisor);
const tw_ix *tw_ix_mod(tw_context *ctx, const tw_ix *a, const tw_ix *divisor);
const tw_ix *tw_ix_min(tw_context *ctx, const tw_ix *a, const tw_ix *b);
const tw_ix *tw_ix_max(tw_context *ctx, const tw_ix *a, const tw_ix *b);
const tw_ix *tw_ix_plus(tw_context *ctx, const tw_ix *a, int64_t constant);
const tw_ix *tw_ix_times(tw_context *ctx, const tw_ix *a, int64_t factor);
const tw_ix *tw_ix_product(tw_context *ctx, int count, const tw_ix *const *factors);
/* The row-major position of `index` in `shape`, and the reverse. */
const tw_ix *tw_ix_linearise(tw_context *ctx, int rank, const tw_ix *const *index, const tw_ix *const *shape);
const tw_ix **tw_ix_delinearise(tw_context *ctx, const tw_ix *position, int rank, const tw_ix *const *shape);
/* `e` with other args, simplified anew. */
const tw_ix *tw_ix_rebuild(tw_context *ctx, const tw_ix *e, const tw_ix *const *args);
/* `e` with `value` for `leaf`. Opaque values are left alone: tw_rewriter reaches inside them. */
const tw_ix *tw_ix_substitute(tw_context *ctx, const tw_ix *e, const tw_ix *leaf, const tw_ix *value);

static inline bool tw_ix_is_const(const tw_ix *e) { return e->kind == TW_IX_CONST; }
static inline bool tw_ix_is_parameter(const tw_ix *e) { return e->kind == TW_IX_SYMBOL && e->payload; }
static inline bool tw_ix_equals(const tw_ix *e, int64_t value) { return e->lo == value && e->hi == value; }

/* Any expression seen as a sum: tw_ix_constant_term plus tw_ix_factor(e, i) * tw_ix_term(e, i) for each term. */
static inline int tw_ix_term_count(const tw_ix *e) { return e->kind == TW_IX_SUM ? e->count : !tw_ix_is_const(e); }
static inline const tw_ix *tw_ix_term(const tw_ix *e, int i) { return e->kind == TW_IX_SUM ? e->args[i] : e; }
static inline int64_t tw_ix_factor(const tw_ix *e, int i) { return e->kind == TW_IX_SUM ? e->factors[i] : 1; }
static inline int64_t tw_ix_constant_term(const tw_ix *e) {
    return e->kind == TW_IX_SUM || tw_ix_is_const(e) ? e->constant : 0;
}

bool tw_leaves_have(tw_leaves leaves, const tw_ix *leaf);
bool tw_leaves_have_any(tw_leaves leaves, int count, const tw_ix *const *wanted);
bool tw_leaves_have_var(tw_leaves leaves);
tw_leaves tw_leaves_union(tw_context *ctx, tw_leaves a, tw_leaves b);
tw_leaves tw_leaves_without(tw_context *ctx, tw_leaves leaves, int count, const tw_ix *const *removed);

/* Analysis. A false or NULL answer means "not proved". */

bool tw_ix_nonnegative(tw_context *ctx, const tw_ix *e);
bool tw_ix_at_most(tw_context *ctx, const tw_ix *a, const tw_ix *b);
int64_t tw_gcd(int64_t a, int64_t b);
/* The largest constant known to divide `e`; 0 when `e` is 0. */
int64_t tw_ix_divisor(const tw_ix *e);
/* q such that a = q * b. */
const tw_ix *tw_ix_exact_quotient(tw_context *ctx, const tw_ix *a, const tw_ix *b);
/* s such that e = s * var + rest, where neither s nor rest depends on `var`. */
const tw_ix *tw_ix_stride(tw_context *ctx, const tw_ix *e, const tw_ix *var);
/* An expression that is nonnegative exactly where `e` is, with common factors divided out. */
const tw_ix *tw_ix_normalise_test(tw_context *ctx, const tw_ix *e);

typedef struct {
    const tw_ix *lo, *hi; /* inclusive; NULL where no bound is known */
} tw_interval;

/* Bounds of `e`, free of `vars`, while each of those moves in its interval. */
tw_interval tw_ix_interval(tw_context *ctx, const tw_ix *e, int count, const tw_ix *const *vars,
                           const tw_interval *intervals);

static inline int64_t tw_wrap_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static inline int64_t tw_wrap_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
static inline int64_t tw_floor_div(int64_t a, int64_t positive) { return a / positive - (a % positive < 0); }
static inline int64_t tw_floor_mod(int64_t a, int64_t positive) { return a % positive + (a % positive < 0) * positive; }

/* One step of evaluating `e`: takes the value of args[i] into what those before it have given. */
static inline int64_t tw_ix_take(const tw_ix *e, int i, int64_t so_far, int64_t operand) {
    if (e->kind == TW_IX_SUM) return tw_wrap_add(i ? so_far : e->constant, tw_wrap_mul(e->factors[i], operand));
    if (i == 0) return operand;
    switch (e->kind) {
    case TW_IX_PRODUCT: return tw_wrap_mul(so_far, operand);
    case TW_IX_DIV: return tw_floor_div(so_far, tw_max(operand, 1));
    case TW_IX_MOD: return tw_floor_mod(so_far, tw_max(operand, 1));
    case TW_IX_MIN: return tw_min(so_far, operand);
    default: return tw_max(so_far, operand);
    }
}

/* Plain evaluation, wrapping on overflow. `leaf` gives the value of a VAR, an OPAQUE or a SYMBOL with a slot. A divisor
 * below 1 counts as 1, which happens only where nothing uses the result, as in an empty tensor. */
int64_t tw_ix_evaluate(const tw_ix *e, int64_t (*leaf)(const tw_ix *, void *), void *data);
/* The value of an expression of symbols alone, given the host's table. */
int64_t tw_ix_value(const tw_ix *e, const int64_t *symbols);
/* A likely value for cost models: exact for constants, and a guess from the bounds otherwise. */
int64_t tw_ix_estimate(const tw_ix *e);

const char *tw_ix_format(tw_context *ctx, const tw_ix *e); /* for messages, dumps and tests */

#endif
