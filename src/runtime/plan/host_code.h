/* The host's expressions as plain data: sizes, grids and conditions, with no pointer into the compiler's IR.
 * An expression is the position of its node in a table, where each node comes after its operands. */
#ifndef TW_RUNTIME_PLAN_HOST_CODE_H
#define TW_RUNTIME_PLAN_HOST_CODE_H

#include "ir/graph.h"

typedef TW_LIST(int) tw_int_list;

typedef enum {
    TW_HOST_CONST,    /* `value` */
    TW_HOST_SYMBOL,   /* the symbol in slot `number` */
    TW_HOST_VARIABLE, /* a loop variable or a carried value, which a FOLD sets */
    TW_HOST_OP,       /* the tw_opcode `number` */
    TW_HOST_SUM,      /* of any number of integers, wrapping */
    TW_HOST_SIZE,     /* the product of sizes; INT64_MAX when that overflows */
    TW_HOST_IF,       /* evaluates only the side that it takes */
    TW_HOST_READ,     /* the element of tensor `number` at a row-major position */
    TW_HOST_FAULT,    /* fails the run with check `number` */
    /* Its operands are a condition, then a variable and an extent for each of `number` loops, then a variable, an
     * initial value and an update for each carried value. */
    TW_HOST_FOLD,
    TW_HOST_RESULT, /* final carried value `number` of a FOLD */
    TW_HOST_KIND_COUNT
} tw_host_kind;

typedef struct {
    tw_host_kind kind;
    tw_type type;
    int number;
    int first, count; /* its operands, in the table's `operands` */
    bool is_bound;    /* it depends on a variable of a fold around it */
    tw_value value;
} tw_host_node;

typedef struct {
    TW_LIST(tw_host_node) nodes;
    tw_int_list operands;
} tw_host_code;

enum { TW_HOST_LOOP_OPERANDS = 2, TW_HOST_CARRIED_OPERANDS = 3 }; /* that a FOLD has for each */

/* Where a FOLD's operands for loop `level` begin, and those for carried value `number`. */
static inline int tw_host_loop(const tw_host_node *fold, int level) {
    return fold->first + 1 + TW_HOST_LOOP_OPERANDS * level;
}
static inline int tw_host_carried(const tw_host_node *fold, int number) {
    return tw_host_loop(fold, fold->number) + TW_HOST_CARRIED_OPERANDS * number;
}

/* Translating. Start from (tw_host_translator){ctx, code}; each function returns an expression. */

typedef struct {
    tw_context *ctx;
    tw_host_code *code;
    tw_map done;
} tw_host_translator;

int tw_host_scalar(tw_host_translator *t, const tw_scalar *s);
int tw_host_index(tw_host_translator *t, const tw_ix *e);
int tw_host_bytes(tw_host_translator *t, const tw_tensor *tensor);
int tw_host_integer(tw_host_translator *t, int64_t value);
int tw_host_symbol(tw_host_translator *t, int slot);
int tw_host_binary(tw_host_translator *t, tw_opcode op, tw_type type, int a, int b);

/* Evaluating. Zero an evaluator and fill in its first part. */

typedef struct {
    const int64_t *symbols;
    const bool *unknown_symbols; /* or NULL; meeting one stops the evaluation */
    /* Returns false to stop the evaluation. */
    bool (*read)(void *data, int tensor, tw_type type, int64_t position, tw_value *out);
    void *data;

    int fault; /* the check that stopped the last evaluation, or 0 */
    bool is_stopped;
    struct tw_host_memo *memos;
    tw_value *held;
    int memo_count, held_count;
    uint64_t evaluation, iteration;
} tw_evaluator;

/* Makes room for evaluating `code`. */
tw_status tw_evaluator_fit(tw_evaluator *evaluator, const tw_host_code *code, tw_error **error);
void tw_evaluator_clear(tw_evaluator *evaluator);
/* The value of an integer expression, where true is -1. It means nothing if `is_stopped` is then set. */
int64_t tw_evaluate(tw_evaluator *evaluator, const tw_host_code *code, int expression);

#endif
