/* Scalar expressions: the bodies of ops, the host's scalar work and, later, the values of kernels.
 *
 * Like index expressions they never change, equal ones are one node, and constructors simplify (never in a way that
 * changes a result for NaN, an infinity or a signed zero). An access map is the `index` of a READ, and a reduction is
 * a FOLD, so fusing a producer is substituting its expression for a READ. */
#ifndef TW_IR_SCALAR_H
#define TW_IR_SCALAR_H

#include "index/index.h"
#include "ir/ops.h"

enum { TW_MAX_DEPTH = 2000 }; /* of an expression, so that recursion over one is safe */

typedef struct tw_tensor tw_tensor;
typedef struct tw_buffer tw_buffer;

/* A condition that a run can violate. In `message`, {0} to {3} stand for the values that a host step gives. */
typedef struct {
    int id; /* from 1: what a kernel writes to the status word */
    tw_loc loc;
    const char *message;
} tw_check;

typedef enum {
    TW_SCALAR_CONST,   /* `value` */
    TW_SCALAR_INDEX,   /* index[0], as an index or an i64 */
    TW_SCALAR_TEST,    /* index[0] >= 0, as an i1; a guard is a conjunction of these */
    TW_SCALAR_READ,    /* tensor[index...], in range wherever it is evaluated */
    TW_SCALAR_OP,      /* op(args...) */
    TW_SCALAR_IF,      /* args[0] ? args[1] : args[2]; the side not taken reads no memory and raises no fault */
    TW_SCALAR_FAULT,   /* reports `check`, whose id a shared kernel has as index[0], and gives 0 */
    TW_SCALAR_FOLD,    /* a loop nest with carried values, see below; not itself a value */
    TW_SCALAR_CARRIED, /* carried value `number` inside the fold whose token is index[0] */
    TW_SCALAR_RESULT,  /* final carried value `number` of the fold args[0] */
    /* Only in kernels; kernel/kernel.h describes them. */
    TW_SCALAR_LOAD,
    TW_SCALAR_ADDRESS,
    TW_SCALAR_SWAP
} tw_scalar_kind;

typedef struct tw_scalar tw_scalar;
typedef TW_LIST(const tw_scalar *) tw_scalar_list;

struct tw_scalar {
    tw_scalar_kind kind;
    tw_type type;
    tw_opcode op;
    uint32_t id;
    int number, depth;
    int arg_count, index_count;
    const tw_scalar *const *args;
    const tw_ix *const *index;
    tw_value value;
    union {
        const void *source;
        const tw_tensor *tensor;
        const tw_buffer *buffer;
        const tw_check *check;
    };
    unsigned contains; /* bit 1 << kind for this node and all below it, opaque indices included */
    tw_leaves leaves;  /* those that a fold binds are left out; a CARRIED depends on its token */
};

static inline bool tw_scalar_contains(const tw_scalar *s, tw_scalar_kind kind) { return s->contains >> kind & 1; }

/* A fold sets `count` carried values to `inits`, then replaces them all at once by `updates` at each point of `loops`,
 * the last loop fastest. It stops early when `condition`, tested before each step, is false. */
typedef struct {
    const tw_ix *token; /* from tw_fold_token */
    int loop_count, count;
    const tw_ix *const *loops;
    const tw_scalar *const *inits, *const *updates;
    const tw_scalar *condition; /* or NULL */
} tw_fold;

const tw_scalar *tw_scalar_const(tw_context *ctx, tw_type type, tw_value value); /* narrows `value` */
const tw_scalar *tw_scalar_int(tw_context *ctx, tw_type type, int64_t value);
const tw_scalar *tw_scalar_float(tw_context *ctx, tw_type type, double value);
const tw_scalar *tw_scalar_zero(tw_context *ctx, tw_type type);
const tw_scalar *tw_scalar_bool(tw_context *ctx, bool value);
const tw_scalar *tw_scalar_index(tw_context *ctx, tw_type type, const tw_ix *e); /* `type` is index or i64 */
const tw_scalar **tw_index_scalars(tw_context *ctx, int count, const tw_ix *const *index);
const tw_scalar *tw_scalar_read(tw_context *ctx, const tw_tensor *tensor, const tw_ix *const *index);
/* The caller has checked the operands' types. `type` is the result's. */
const tw_scalar *tw_scalar_op(tw_context *ctx, tw_opcode op, tw_type type, const tw_scalar *const *args);
const tw_scalar *tw_scalar_unary(tw_context *ctx, tw_opcode op, tw_type type, const tw_scalar *a);
const tw_scalar *tw_scalar_binary(tw_context *ctx, tw_opcode op, const tw_scalar *a, const tw_scalar *b);
const tw_scalar *tw_scalar_select(tw_context *ctx, const tw_scalar *test, const tw_scalar *a, const tw_scalar *b);
const tw_scalar *tw_scalar_if(tw_context *ctx, const tw_scalar *test, const tw_scalar *a, const tw_scalar *b);
/* choices[position], for a position below `count` */
const tw_scalar *tw_scalar_choice(tw_context *ctx, const tw_ix *position, int count, const tw_scalar *const *choices);
/* `value` where `holds`, and elsewhere a FAULT that reports `check`. */
const tw_scalar *tw_scalar_checked(tw_context *ctx, const tw_scalar *holds, const tw_scalar *value,
                                   const tw_check *check);

static inline const tw_ix *tw_fault_id(tw_context *ctx, const tw_scalar *fault) {
    return fault->index_count ? fault->index[0] : tw_ix_const(ctx, fault->check->id);
}

bool tw_cast_is_valid(tw_opcode opcode, tw_type from, tw_type to);
/* By whichever casts that takes, as linalg's named ops convert their inputs. */
const tw_scalar *tw_convert_scalar(tw_context *ctx, const tw_scalar *value, tw_type type, bool is_unsigned);

const tw_scalar *tw_test_nonnegative(tw_context *ctx, const tw_ix *e);
const tw_scalar *tw_test_less(tw_context *ctx, const tw_ix *a, const tw_ix *b);
const tw_scalar *tw_test_at_most(tw_context *ctx, const tw_ix *a, const tw_ix *b);
const tw_scalar *tw_test_equal(tw_context *ctx, const tw_ix *a, const tw_ix *b);
const tw_scalar *tw_test_within(tw_context *ctx, const tw_ix *e, const tw_ix *extent); /* 0 <= e < extent */
const tw_scalar *tw_test_and(tw_context *ctx, const tw_scalar *a, const tw_scalar *b);
const tw_scalar *tw_test_not(tw_context *ctx, const tw_scalar *a);
static inline bool tw_is_true(const tw_scalar *s) { return s->kind == TW_SCALAR_CONST && s->value.integer; }
static inline bool tw_is_false(const tw_scalar *s) { return s->kind == TW_SCALAR_CONST && !s->value.integer; }
static inline bool tw_is_op(const tw_scalar *s, tw_opcode op) { return s->kind == TW_SCALAR_OP && s->op == op; }

const tw_ix *tw_fold_token(tw_context *ctx);
const tw_scalar *tw_scalar_carried(tw_context *ctx, tw_type type, const tw_ix *token, int number);
/* Final value `number`. The fold behind it keeps only the carried values that this one needs, and no loop of one
 * step, so what comes back need not be a RESULT. */
const tw_scalar *tw_scalar_fold(tw_context *ctx, const tw_fold *fold, int number);
tw_fold tw_fold_of(const tw_scalar *s); /* of a FOLD or a RESULT */

typedef struct {
    int64_t lo, hi; /* inclusive, with the value sign-extended */
} tw_range;

/* Of an integer. It looks only at the nearest few ops, so it is quick; beyond them a value is any of its type. */
tw_range tw_scalar_range(const tw_scalar *s);
static inline bool tw_fits_32_bits(tw_range range) { return range.lo > INT32_MIN && range.hi < INT32_MAX; }

/* An integer scalar as an index expression, sign-extended; opaque unless it is a constant or an INDEX. */
const tw_ix *tw_scalar_to_ix(tw_context *ctx, const tw_scalar *s);

/* Interns a node as it is, filling in id, depth, contains and leaves. */
const tw_scalar *tw_scalar_intern(tw_context *ctx, tw_scalar node);
/* A node with new operands, simplified anew. It is no part of a fold. */
const tw_scalar *tw_scalar_remake(tw_context *ctx, tw_scalar node);

/* Calls `visit` once for each node under `s`, opaque indices included, parents first. It returns false to skip what is
 * below a node. `seen` may be shared between calls. */
void tw_scalar_walk(tw_context *ctx, const tw_scalar *s, tw_map *seen, bool (*visit)(const tw_scalar *, void *),
                    void *data);
/* Appends the nodes of one kind under `s` that `seen` lacks, each after those that it depends on. */
void tw_scalar_collect(tw_context *ctx, const tw_scalar *s, tw_scalar_kind kind, tw_map *seen, tw_scalar_list *found);
tw_scalar_list tw_scalar_nodes(tw_context *ctx, const tw_scalar *s, tw_scalar_kind kind); /* all; `s` may be NULL */
int tw_scalar_cost(tw_context *ctx, const tw_scalar *s); /* of its distinct ops, in additions */
const char *tw_scalar_format(tw_context *ctx, const tw_scalar *s, const char *const *args); /* their texts, or NULL */

/* Substitution. Start from (tw_rewriter){ctx}, bind, then rewrite any number of expressions; results are remembered. */
typedef struct tw_rewriter tw_rewriter;
struct tw_rewriter {
    tw_context *ctx;
    /* Optional. Sees each node before its operands; a result other than NULL replaces it as it is. */
    const tw_scalar *(*hook)(tw_rewriter *rewriter, const tw_scalar *s);
    void *data;
    tw_map done;
    tw_ix_list bound;
    bool replaces_scalars;
};

void tw_bind(tw_rewriter *rewriter, const tw_ix *leaf, const tw_ix *value);
void tw_bind_scalar(tw_rewriter *rewriter, const tw_scalar *node, const tw_scalar *value);
const tw_scalar *tw_rewrite(tw_rewriter *rewriter, const tw_scalar *s);
const tw_ix *tw_rewrite_ix(tw_rewriter *rewriter, const tw_ix *e);
const tw_ix **tw_rewrite_index(tw_rewriter *rewriter, int count, const tw_ix *const *index);

#endif
