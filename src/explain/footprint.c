/* Goes through each offset that one workgroup stores at, and turns it back into a point of the dispatch's loops. */
#include "explain/footprint.h"

#include "index/radix.h"

#include <stdlib.h>

enum { MAX_POINTS = 1 << 23 };

/* One term of a store's offset: `factor` times a digit of the loop at `position`, which is worth `weight` there. */
typedef struct {
    int64_t factor, weight;
    int position;
} digit;

typedef struct {
    int64_t lo, hi;
} range;

typedef struct {
    tw_context *ctx;
    const tw_dispatch *dispatch;
    const int64_t *symbols;

    const tw_tensor *tensor; /* whose stores are followed */
    int64_t base;
    TW_LIST(digit) digits; /* the largest factor first */

    tw_rewriter known; /* the symbols and the workgroup */
    tw_ix_list tests;  /* nonnegative where the statement at hand runs */
    const tw_ix *offset;
    int64_t *values; /* of the offset's leaves */
    int64_t points;
    range *box;
} tracer;

static void bind_symbols(tw_rewriter *rewriter, tw_ix_list list, const int64_t *symbols) {
    TW_EACH (symbol, list) tw_bind(rewriter, *symbol, tw_ix_const(rewriter->ctx, tw_ix_value(*symbol, symbols)));
}

static int by_factor(const void *a, const void *b) {
    const int64_t x = ((const digit *)a)->factor, y = ((const digit *)b)->factor;
    return (x < y) - (x > y);
}

/* A digit is a loop under any quotients and remainders by constants. */
static bool read_digits(tracer *t, const tw_store *store) {
    tw_rewriter sizes = {t->ctx};
    bind_symbols(&sizes, t->dispatch->symbols, t->symbols);
    const tw_ix *offset =
        tw_rewrite_ix(&sizes, tw_ix_linearise(t->ctx, store->tensor->rank, store->index, store->tensor->shape));
    t->tensor = store->tensor;
    t->base = tw_ix_constant_term(offset);
    t->digits.count = 0;
    for (int i = 0; i < tw_ix_term_count(offset); i++) {
        digit d = {tw_ix_factor(offset, i), 1};
        const tw_ix *atom = tw_ix_term(offset, i);
        for (; (atom->kind == TW_IX_DIV || atom->kind == TW_IX_MOD) && tw_ix_is_const(atom->args[1]);
             atom = atom->args[0])
            if (atom->kind == TW_IX_DIV) d.weight *= atom->args[1]->constant;
        d.position = tw_ix_position(t->dispatch->loops, atom);
        if (d.position < 0 || d.factor < 1) return false;
        TW_PUSH(t->ctx, t->digits, d);
    }
    if (t->digits.count) qsort(t->digits.items, (size_t)t->digits.count, sizeof(digit), by_factor);
    return true;
}

static void include_offset(tracer *t, int64_t offset) {
    const int count = t->dispatch->loops.count;
    int64_t point[TW_MAX_LOOPS] = {0}, rest = offset - t->base;
    TW_EACH (d, t->digits) {
        point[d->position] += rest / d->factor * d->weight;
        rest %= d->factor;
    }
    for (int i = 0; i < count; i++) t->box[i] = (range){tw_min(t->box[i].lo, point[i]), tw_max(t->box[i].hi, point[i])};
}

static int64_t leaf_value(const tw_ix *leaf, void *data) {
    const tracer *t = data;
    if (leaf->kind == TW_IX_SYMBOL) return t->symbols[leaf->constant];
    for (int i = 0; i < t->offset->leaves.count; i++)
        if (t->offset->leaves.items[i] == leaf) return t->values[i];
    return 0;
}

/* Tries each value of the offset's leaves from `first` on. */
static void enumerate(tracer *t, tw_ix_list tests, int first) {
    if (first == t->offset->leaves.count) {
        t->points++;
        TW_EACH (test, tests)
            if (tw_ix_evaluate(*test, leaf_value, t) < 0) return;
        include_offset(t, tw_ix_evaluate(t->offset, leaf_value, t));
        return;
    }
    const tw_ix *leaf = t->offset->leaves.items[first];
    const int64_t extent =
        leaf->kind == TW_IX_VAR ? tw_ix_evaluate(tw_rewrite_ix(&t->known, leaf->extent), leaf_value, t) : 1;
    for (t->values[first] = 0; t->values[first] < extent && t->points < MAX_POINTS; t->values[first]++)
        enumerate(t, tests, first + 1);
}

static void assume(tracer *t, const tw_scalar *guard) {
    if (guard->kind == TW_SCALAR_TEST) TW_PUSH(t->ctx, t->tests, tw_rewrite_ix(&t->known, guard->index[0]));
    for (int i = 0; tw_is_op(guard, TW_OP_ANDI) && i < guard->arg_count; i++) assume(t, guard->args[i]);
}

/* A test of other variables, such as a reduction's, holds at some time and so restricts nothing. */
static void trace_element(tracer *t, const tw_element *element) {
    const int depth = t->tests.count;
    if (element->guard) assume(t, element->guard);
    t->offset = tw_rewrite_ix(&t->known, element->offset);
    const tw_leaves leaves = t->offset->leaves;
    tw_ix_list tests = {0};
    TW_EACH (test, t->tests)
        if (!tw_leaves_without(t->ctx, (*test)->leaves, leaves.count, leaves.items).count)
            TW_PUSH(t->ctx, tests, *test);
    t->values = TW_NEW(t->ctx, int64_t, leaves.count);
    enumerate(t, tests, 0);
    t->tests.count = depth;
}

/* A loop of one step is how a kernel defines a block's or a thread's coordinate. */
static void enter_loop(tracer *t, const tw_stmt *loop) {
    const tw_ix *begin = tw_rewrite_ix(&t->known, loop->begin);
    if (tw_ix_equals(tw_ix_sub(t->ctx, loop->end, loop->begin), 1)) {
        tw_bind(&t->known, loop->var, begin);
        return;
    }
    assume(t, tw_test_nonnegative(t->ctx, tw_ix_sub(t->ctx, loop->var, loop->begin)));
    assume(t, tw_test_less(t->ctx, loop->var, loop->end));
}

static void trace_body(tracer *t, tw_body body) {
    const int depth = t->tests.count;
    TW_EACH (at, body) {
        const tw_stmt *stmt = *at;
        if (stmt->kind == TW_STMT_SET && stmt->buffer->tensor && stmt->buffer->tensor->id == t->tensor->id)
            TW_EACH (element, stmt->elements) trace_element(t, element);
        if (stmt->kind == TW_STMT_IF) assume(t, stmt->operands.items[0]);
        if (stmt->kind == TW_STMT_FOR) enter_loop(t, stmt);
        trace_body(t, stmt->body);
        t->tests.count = depth;
        trace_body(t, stmt->otherwise);
    }
}

/* Sets t->box and returns its volume, which is 0 when it was not found. */
static double trace_workgroup(tracer *t, const tw_kernel *kernel, int64_t workgroup) {
    const int count = t->dispatch->loops.count;
    t->known = (tw_rewriter){t->ctx};
    bind_symbols(&t->known, kernel->symbols, t->symbols);
    tw_bind(&t->known, kernel->workgroup, tw_ix_const(t->ctx, workgroup));
    t->points = 0;
    t->box = TW_NEW(t->ctx, range, count);
    for (int i = 0; i < count; i++) t->box[i] = (range){TW_MAX_SIZE, -1};
    trace_body(t, kernel->body);
    double volume = t->points > 0 && t->points < MAX_POINTS;
    for (int i = 0; i < count; i++) volume *= (double)tw_max(t->box[i].hi - t->box[i].lo + 1, 0);
    return volume;
}

bool tw_find_footprint(tw_context *ctx, const tw_dispatch *dispatch, const tw_lowered *lowered, const int64_t *symbols,
                       tw_tile_plan *out) {
    if (!lowered->launches.count || dispatch->loops.count > TW_MAX_LOOPS) return false;
    tracer t = {ctx, dispatch, symbols};
    bool can_trace = false;
    TW_EACH (store, dispatch->stores) can_trace = can_trace || read_digits(&t, store);
    const tw_kernel *kernel = lowered->launches.items[lowered->launches.count - 1].kernel;
    const int64_t workgroups = tw_ix_value(kernel->workgroup->extent, symbols);
    if (!can_trace || workgroups < 1) return false;

    /* One from inside the grid, unless that is cut short by an edge. */
    const double inner_volume = trace_workgroup(&t, kernel, workgroups * 2 / 5);
    const range *inner = t.box;
    const double first_volume = trace_workgroup(&t, kernel, 0);
    if (inner_volume == 0 && first_volume == 0) return false;
    const range *box = inner_volume >= first_volume ? inner : t.box;
    *out = (tw_tile_plan){dispatch, .workgroups = kernel->workgroup->extent};
    for (int i = 0; i < dispatch->loops.count; i++) {
        const int64_t size = box[i].hi - box[i].lo + 1;
        TW_PUSH(ctx, out->loops,
                ((tw_tiled_loop){dispatch->loops.items[i], false, size, NULL, tw_ix_const(ctx, box[i].lo),
                                 tw_ix_const(ctx, size)}));
    }
    return true;
}
