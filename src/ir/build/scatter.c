/* Outputs of structured ops whose maps are not all permutations of the same loops: offsets, strides, diagonals,
 * overlapping writes, or outputs that reduce over different loops.
 *
 * The writes are turned into reads. Each element of the result works out the loops that its position pins down, and
 * folds over the others, taking a step only where the map lands on it. */
#include "ir/build/parts.h"

#include <stdlib.h>

typedef struct {
    tw_graph_builder *b;
    const tw_structured *op;
    const tw_scalar *const *yields;
    int number;                 /* of the output that is being built */
    const tw_ix *const *target; /* the loops over its result */
    const tw_ix **solved;       /* for each loop its value at `target`, or NULL */
    TW_LIST(int) carried;       /* the outputs whose running values are needed, `number` first */
} scatter;

static const tw_operand *output_of(const scatter *s, int k) { return &s->op->operands[s->op->input_count + k]; }
static const tw_ix *const *index_of(const scatter *s, int k) { return s->op->indices[s->op->input_count + k]; }

/* What the terms of `e` other than `skipped` can add up to, counting those whose factors are no larger. */
static const tw_ix *span_below(tw_context *ctx, const tw_ix *e, int skipped) {
    const tw_ix *span = tw_ix_const(ctx, 0);
    for (int i = 0; i < tw_ix_term_count(e); i++) {
        const int64_t factor = llabs(tw_ix_factor(e, i));
        if (i != skipped && factor <= llabs(tw_ix_factor(e, skipped)))
            span = tw_ix_add(ctx, span, tw_ix_times(ctx, tw_ix_plus(ctx, tw_ix_term(e, i)->extent, -1), factor));
    }
    return span;
}

/* Whether `e` is a number whose digits are loops, like 8 * i + j with j below 8. */
static bool is_mixed_radix(tw_context *ctx, const tw_ix *e) {
    for (int i = 0; i < tw_ix_term_count(e); i++)
        if (tw_ix_term(e, i)->kind != TW_IX_VAR) return false;
    for (int i = 0; i < tw_ix_term_count(e); i++)
        if (!tw_ix_at_most(ctx, span_below(ctx, e, i), tw_ix_const(ctx, llabs(tw_ix_factor(e, i)) - 1))) return false;
    return true;
}

/* The value of term `wanted` at which the mixed-radix `e` equals `position`, if there is such a point. */
static const tw_ix *digit_of(tw_context *ctx, const tw_ix *e, int wanted, const tw_ix *position) {
    const tw_ix *rest = tw_ix_plus(ctx, position, -tw_ix_constant_term(e));
    for (int i = 0; i < tw_ix_term_count(e); i++) /* a loop with a negative factor counts down from its end */
        if (tw_ix_factor(e, i) < 0)
            rest = tw_ix_sub(ctx, rest,
                             tw_ix_times(ctx, tw_ix_plus(ctx, tw_ix_term(e, i)->extent, -1), tw_ix_factor(e, i)));
    const int64_t unit = llabs(tw_ix_factor(e, wanted));
    for (int64_t above = INT64_MAX;;) {
        int64_t next = unit;
        for (int i = 0; i < tw_ix_term_count(e); i++)
            if (llabs(tw_ix_factor(e, i)) < above) next = tw_max(next, llabs(tw_ix_factor(e, i)));
        if (next == unit) break;
        rest = tw_ix_mod(ctx, rest, tw_ix_const(ctx, next));
        above = next;
    }
    const tw_ix *digit = tw_ix_div(ctx, rest, tw_ix_const(ctx, unit));
    return tw_ix_factor(e, wanted) > 0 ? digit
                                       : tw_ix_sub(ctx, tw_ix_plus(ctx, tw_ix_term(e, wanted)->extent, -1), digit);
}

/* For each loop, the one value at which output `k` can write to `position`, or NULL if there may be several. */
static const tw_ix **solve(const scatter *s, int k, const tw_ix *const *position) {
    tw_context *ctx = s->b->ctx;
    const tw_ix **solved = TW_NEW(ctx, const tw_ix *, s->op->loop_count);
    for (int i = 0; i < s->op->loop_count; i++)
        if (tw_ix_equals(s->op->loops[i]->extent, 1)) solved[i] = tw_ix_const(ctx, 0);
    for (int d = 0; d < output_of(s, k)->tensor->rank; d++) {
        const tw_ix *e = index_of(s, k)[d];
        if (!is_mixed_radix(ctx, e)) continue;
        for (int term = 0; term < tw_ix_term_count(e); term++)
            for (int i = 0; i < s->op->loop_count; i++)
                if (!solved[i] && s->op->loops[i] == tw_ix_term(e, term))
                    solved[i] = digit_of(ctx, e, term, position[d]);
    }
    return solved;
}

static bool writes_each_element_once(const scatter *s, int k) {
    const tw_ix **solved = solve(s, k, index_of(s, k));
    for (int i = 0; i < s->op->loop_count; i++)
        if (!solved[i]) return false;
    return true;
}

static int position_in_carried(const scatter *s, int k) {
    for (int i = 0; i < s->carried.count; i++)
        if (s->carried.items[i] == k) return i;
    return -1;
}

/* The value of `e` at every point where output `k` writes to `position`, or NULL if it may vary among them. */
static const tw_ix *settled_value(const scatter *s, int k, const tw_ix *const *position, const tw_ix *e) {
    for (int d = 0; d < output_of(s, k)->tensor->rank; d++)
        if (index_of(s, k)[d] == e) return position[d];
    const tw_ix **solved = solve(s, k, position);
    tw_rewriter rewriter = {s->b->ctx};
    for (int i = 0; i < s->op->loop_count; i++) {
        if (solved[i])
            tw_bind(&rewriter, s->op->loops[i], solved[i]);
        else if (tw_leaves_have(e->leaves, s->op->loops[i]))
            return NULL;
    }
    return tw_rewrite_ix(&rewriter, e);
}

/* The one element of output `k` that the writes to `position` of output `user` see. */
static const tw_ix **element_seen(const scatter *s, int user, const tw_ix *const *position, int k) {
    const tw_ix **seen = TW_NEW(s->b->ctx, const tw_ix *, output_of(s, k)->tensor->rank);
    for (int d = 0; d < output_of(s, k)->tensor->rank; d++) {
        seen[d] = settled_value(s, user, position, index_of(s, k)[d]);
        if (!seen[d])
            tw_raise(s->b->ctx, TW_UNSUPPORTED, s->b->loc, "%s",
                     tw_build_message(
                         s->b, "an element of output %d depends on partial results in several elements of output %d",
                         user, k));
    }
    return seen;
}

/* One carried value for each output is enough only if none of them moves between the elements of another, which
 * element_seen refuses. */
static void find_carried(scatter *s) {
    TW_PUSH(s->b->ctx, s->carried, s->number);
    for (int i = 0; i < s->carried.count; i++) {
        const int user = s->carried.items[i];
        const tw_scalar_list used = tw_scalar_nodes(s->b->ctx, s->yields[user], TW_SCALAR_CARRIED);
        TW_EACH (use, used) {
            const int k = (*use)->number;
            if ((*use)->index[0] != s->op->token) continue;
            if (position_in_carried(s, k) < 0 && !writes_each_element_once(s, k)) TW_PUSH(s->b->ctx, s->carried, k);
            if (position_in_carried(s, k) >= 0) element_seen(s, user, index_of(s, user), k);
        }
    }
}

/* A loop stays solved only if it is so for every carried output; the others are folded over. */
static void pin_loops(scatter *s) {
    s->solved = solve(s, s->number, s->target);
    TW_EACH (k, s->carried) {
        const tw_ix **solved = solve(s, *k, index_of(s, *k));
        for (int i = 0; i < s->op->loop_count; i++)
            if (!solved[i]) s->solved[i] = NULL;
    }
}

static const tw_ix **loops_over_result(const scatter *s) {
    const tw_operand *output = output_of(s, s->number);
    const tw_ix *shape[TW_MAX_RANK];
    for (int d = 0; d < output->tensor->rank; d++) {
        const int loop = tw_structured_loop_of(s->op, output->map[d]);
        shape[d] = loop < 0 ? output->tensor->shape[d] : s->op->loops[loop]->extent;
    }
    return tw_build_loops(s->b, output->tensor->rank, shape);
}

/* The first value of an element of another output. That lies outside it only where no point uses it. */
static const tw_scalar *initial_value(tw_context *ctx, const tw_tensor *tensor, const tw_ix *const *position) {
    const tw_scalar *is_inside = tw_scalar_bool(ctx, true);
    for (int d = 0; d < tensor->rank; d++)
        is_inside = tw_test_and(ctx, is_inside, tw_test_within(ctx, position[d], tensor->shape[d]));
    return tw_scalar_if(ctx, is_inside, tw_scalar_read(ctx, tensor, position), tw_scalar_zero(ctx, tensor->type));
}

/* The fold for one element. `point` moves the body to the new loops. */
static const tw_scalar *fold_writes(const scatter *s, tw_rewriter *point, tw_ix_list folded) {
    tw_context *ctx = s->b->ctx;
    const tw_ix *token = tw_fold_token(ctx);
    tw_rewriter running = {ctx};
    for (int k = 0; k < s->op->output_count; k++) {
        const tw_tensor *tensor = output_of(s, k)->tensor;
        const int slot = position_in_carried(s, k);
        tw_bind_scalar(&running, s->op->elements[s->op->input_count + k],
                       slot < 0 ? tw_scalar_read(ctx, tensor, index_of(s, k))
                                : tw_scalar_carried(ctx, tensor->type, token, slot));
    }
    const tw_scalar **inits = TW_NEW(ctx, const tw_scalar *, s->carried.count);
    const tw_scalar **updates = TW_NEW(ctx, const tw_scalar *, s->carried.count);
    for (int slot = 0; slot < s->carried.count; slot++) {
        const int k = s->carried.items[slot];
        const tw_tensor *tensor = output_of(s, k)->tensor;
        const tw_ix *const *position = slot ? element_seen(s, s->number, s->target, k) : s->target;
        const tw_scalar *lands = tw_scalar_bool(ctx, true);
        for (int d = 0; d < tensor->rank; d++)
            lands = tw_test_and(ctx, lands, tw_test_equal(ctx, tw_rewrite_ix(point, index_of(s, k)[d]), position[d]));
        inits[slot] = slot ? initial_value(ctx, tensor, position) : tw_scalar_read(ctx, tensor, position);
        updates[slot] = tw_scalar_if(ctx, lands, tw_rewrite(point, tw_rewrite(&running, s->yields[k])),
                                     tw_scalar_carried(ctx, tensor->type, token, slot));
    }
    const tw_fold fold = {token, folded.count, s->carried.count, folded.items, inits, updates};
    return tw_scalar_fold(ctx, &fold, 0);
}

const tw_tensor *tw_build_scattered(tw_graph_builder *b, const tw_structured *op, const tw_scalar *const *yields,
                                    int number) {
    tw_context *ctx = b->ctx;
    scatter s = {b, op, yields, number};
    const tw_tensor *initial = output_of(&s, number)->tensor;
    s.target = loops_over_result(&s);
    find_carried(&s);
    pin_loops(&s);

    tw_ix_list loops = {0}, folded = {0};
    for (int d = 0; d < initial->rank; d++) TW_PUSH(ctx, loops, s.target[d]);
    tw_rewriter point = {ctx};
    const tw_scalar *is_written = tw_scalar_bool(ctx, true);
    for (int i = 0; i < op->loop_count; i++) {
        const tw_ix *extent = op->loops[i]->extent, *value = s.solved[i] ? s.solved[i] : tw_ix_var(ctx, extent);
        tw_bind(&point, op->loops[i], value);
        if (s.solved[i])
            is_written = tw_test_and(ctx, is_written, tw_test_within(ctx, value, extent));
        else
            TW_PUSH(ctx, folded, value);
    }
    bool *is_reduction = TW_NEW(ctx, bool, initial->rank + folded.count);
    TW_EACH (loop, folded) {
        is_reduction[loops.count] = true;
        TW_PUSH(ctx, loops, *loop);
    }
    const tw_scalar *value =
        tw_scalar_if(ctx, is_written, fold_writes(&s, &point, folded), tw_scalar_read(ctx, initial, s.target));
    tw_op *built = tw_build_op(b, loops.count, loops.items, is_reduction, 1);
    return tw_build_result(b, built, 0, initial->rank, s.target, value);
}
