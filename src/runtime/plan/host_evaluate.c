/* Evaluating host code. A node is computed when it is first needed, and its value is good for the rest of the
 * evaluation, or of the fold's iteration if the node is bound. */
#include "runtime/plan/host_code.h"

#include <stdlib.h>

struct tw_host_memo {
    tw_value value;
    uint64_t time; /* the evaluation or the iteration that it is good for */
};

enum { VARIABLE, EXTENT = 1, INITIAL = 1, UPDATE = 2 }; /* among a FOLD's operands for one loop or carried value */

tw_status tw_evaluator_fit(tw_evaluator *evaluator, const tw_host_code *code, tw_error **error) {
    if (code->nodes.count <= evaluator->memo_count && code->operands.count <= evaluator->held_count) return TW_OK;
    const int memo_count = (int)tw_max(code->nodes.count, evaluator->memo_count);
    const int held_count = (int)tw_max(code->operands.count, evaluator->held_count);
    tw_evaluator_clear(evaluator);
    evaluator->memos = calloc((size_t)memo_count + 1, sizeof *evaluator->memos);
    evaluator->held = calloc((size_t)held_count + 1, sizeof *evaluator->held);
    if (!evaluator->memos || !evaluator->held) return tw_fail_no_memory(error);
    evaluator->memo_count = memo_count;
    evaluator->held_count = held_count;
    return TW_OK;
}

void tw_evaluator_clear(tw_evaluator *evaluator) {
    free(evaluator->memos);
    free(evaluator->held);
    evaluator->memos = NULL;
    evaluator->held = NULL;
    evaluator->memo_count = evaluator->held_count = 0;
}

static tw_value value_of(tw_evaluator *e, const tw_host_code *code, int expression);

static tw_value operand(tw_evaluator *e, const tw_host_code *code, int position) {
    return value_of(e, code, code->operands.items[position]);
}

static tw_value *variable(tw_evaluator *e, const tw_host_code *code, int position) {
    return &e->memos[code->operands.items[position + VARIABLE]].value;
}

/* Loops in which `at` is where a fold's operands for each carried value begin; and those for each of its variables. */
#define EACH_CARRIED(at, fold) \
    for (int at = tw_host_carried(fold, 0); at < (fold)->first + (fold)->count; at += TW_HOST_CARRIED_OPERANDS)
#define EACH_VARIABLE(at, fold)                                              \
    for (int at = tw_host_loop(fold, 0); at < (fold)->first + (fold)->count; \
         at += at < tw_host_carried(fold, 0) ? TW_HOST_LOOP_OPERANDS : TW_HOST_CARRIED_OPERANDS)

/* Replaces all carried values at once. Returns false if the fold must end instead. */
static bool take_step(tw_evaluator *e, const tw_host_code *code, const tw_host_node *fold) {
    if (!operand(e, code, fold->first).integer) return false;
    EACH_CARRIED (at, fold) e->held[at + UPDATE] = operand(e, code, at + UPDATE);
    EACH_CARRIED (at, fold) *variable(e, code, at) = e->held[at + UPDATE];
    return !e->is_stopped;
}

/* Runs loop `level` and those inside it. Returns false once the fold must end. */
static bool run_loops(tw_evaluator *e, const tw_host_code *code, const tw_host_node *fold, int level) {
    e->iteration++;
    if (level == fold->number) return take_step(e, code, fold);
    const int at = tw_host_loop(fold, level);
    const int64_t extent = operand(e, code, at + EXTENT).integer;
    for (int64_t i = 0; i < extent; i++) {
        variable(e, code, at)->integer = i;
        if (!run_loops(e, code, fold, level + 1)) return false;
    }
    return true;
}

/* Leaves each final value in `held`, in place of its initial one. Folds may share variables, so it restores those. */
static void run_fold(tw_evaluator *e, const tw_host_code *code, const tw_host_node *fold) {
    EACH_CARRIED (at, fold) e->held[at + INITIAL] = operand(e, code, at + INITIAL);
    EACH_VARIABLE (at, fold) e->held[at + VARIABLE] = *variable(e, code, at);
    EACH_CARRIED (at, fold) *variable(e, code, at) = e->held[at + INITIAL];
    run_loops(e, code, fold, 0);
    EACH_CARRIED (at, fold) e->held[at + INITIAL] = *variable(e, code, at);
    EACH_VARIABLE (at, fold) *variable(e, code, at) = e->held[at + VARIABLE];
    e->iteration++;
}

static tw_value apply_op(tw_evaluator *e, const tw_host_code *code, const tw_host_node *node) {
    tw_value operands[3];
    for (int i = 0; i < node->count; i++) operands[i] = operand(e, code, node->first + i);
    const tw_type operand_type = code->nodes.items[code->operands.items[node->first]].type;
    return tw_op_apply((tw_opcode)node->number, node->type, operand_type, operands);
}

static tw_value sum(tw_evaluator *e, const tw_host_code *code, const tw_host_node *node) {
    uint64_t total = 0;
    for (int i = 0; i < node->count; i++) total += (uint64_t)operand(e, code, node->first + i).integer;
    return (tw_value){.integer = (int64_t)total};
}

static tw_value size(tw_evaluator *e, const tw_host_code *code, const tw_host_node *node) {
    int64_t total = 1;
    for (int i = 0; i < node->count; i++)
        if (__builtin_mul_overflow(total, operand(e, code, node->first + i).integer, &total)) total = INT64_MAX;
    return (tw_value){.integer = total};
}

static tw_value compute(tw_evaluator *e, const tw_host_code *code, const tw_host_node *node) {
    tw_value value = {0};
    switch (node->kind) {
    case TW_HOST_OP: return apply_op(e, code, node);
    case TW_HOST_SUM: return sum(e, code, node);
    case TW_HOST_SIZE: return size(e, code, node);
    case TW_HOST_IF: return operand(e, code, node->first + (operand(e, code, node->first).integer ? 1 : 2));
    case TW_HOST_READ: {
        const int64_t position = operand(e, code, node->first).integer;
        e->is_stopped = e->is_stopped || !e->read(e->data, node->number, node->type, position, &value);
        return value;
    }
    case TW_HOST_FAULT:
        e->fault = node->number;
        e->is_stopped = true;
        return value;
    case TW_HOST_FOLD: run_fold(e, code, node); return value;
    default: {
        const int fold = code->operands.items[node->first];
        value_of(e, code, fold);
        return e->held[tw_host_carried(&code->nodes.items[fold], node->number) + INITIAL];
    }
    }
}

static tw_value value_of(tw_evaluator *e, const tw_host_code *code, int expression) {
    const tw_host_node *node = &code->nodes.items[expression];
    if (node->kind == TW_HOST_CONST) return node->value;
    if (node->kind == TW_HOST_SYMBOL) {
        e->is_stopped |= e->unknown_symbols && e->unknown_symbols[node->number];
        return (tw_value){.integer = e->symbols[node->number]};
    }
    struct tw_host_memo *memo = &e->memos[expression];
    if (node->kind == TW_HOST_VARIABLE || e->is_stopped) return memo->value;
    if (memo->time != (node->is_bound ? e->iteration : e->evaluation)) {
        memo->value = compute(e, code, node);
        memo->time = node->is_bound ? e->iteration : e->evaluation;
    }
    return memo->value;
}

int64_t tw_evaluate(tw_evaluator *evaluator, const tw_host_code *code, int expression) {
    evaluator->evaluation = ++evaluator->iteration;
    evaluator->is_stopped = false;
    evaluator->fault = 0;
    return value_of(evaluator, code, expression).integer;
}
