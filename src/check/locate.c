/* Finding the workgroup that stores an element of a result, for a mismatch's message. The kernel is lowered again, and
 * the ranges of its variables are halved until a store's offset is that element's. So the answer holds for any strategy
 * and block order. */
#include "runtime/program/batch.h"
#include "runtime/run/call.h"
#include "runtime/run/inspect.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_VARIABLES = 64, MAX_VISITS = 200000 };

typedef struct {
    const tw_call *call;
    const tw_allocation *result;
    int64_t position;
    tw_schedule schedule;
    char *name;

    tw_context *ctx;
    tw_ix_list tests; /* nonnegative wherever the store at hand happens, and at that element */
    int visits;
    int64_t workgroup;
} search;

typedef struct {
    int64_t lo, hi;
} range;

/* The variables that the tests depend on, the workgroup first. */
typedef struct {
    const int64_t *symbols;
    int count;
    const tw_ix *variables[MAX_VARIABLES];
    range ranges[MAX_VARIABLES];
} box;

static range combine(tw_ix_kind kind, range a, range b) {
    if (kind == TW_IX_MIN) return (range){tw_min(a.lo, b.lo), tw_min(a.hi, b.hi)};
    if (kind == TW_IX_MAX) return (range){tw_max(a.lo, b.lo), tw_max(a.hi, b.hi)};
    if (kind == TW_IX_PRODUCT) {
        const int64_t w = a.lo * b.lo, x = a.lo * b.hi, y = a.hi * b.lo, z = a.hi * b.hi;
        return (range){tw_min(tw_min(w, x), tw_min(y, z)), tw_max(tw_max(w, x), tw_max(y, z))};
    }
    b = (range){tw_max(b.lo, 1), tw_max(b.hi, 1)};
    const range quotient = {-tw_ceil_div(-a.lo, a.lo < 0 ? b.lo : b.hi), -tw_ceil_div(-a.hi, a.hi < 0 ? b.hi : b.lo)};
    if (kind == TW_IX_DIV) return quotient;
    if (b.lo != b.hi || quotient.lo != quotient.hi) return (range){0, b.hi - 1};
    return (range){a.lo - quotient.lo * b.lo, a.hi - quotient.lo * b.lo};
}

/* Exact where each variable has one value. */
static range range_of(const box *b, const tw_ix *e) {
    if (e->kind == TW_IX_SYMBOL) return (range){tw_ix_value(e, b->symbols), tw_ix_value(e, b->symbols)};
    for (int i = 0; e->kind == TW_IX_VAR && i < b->count; i++)
        if (b->variables[i] == e) return b->ranges[i];
    if (!e->count) return (range){tw_max(e->lo, -INT32_MAX), tw_min(e->hi, TW_MAX_SIZE)};
    range total = e->kind == TW_IX_SUM ? (range){e->constant, e->constant} : range_of(b, e->args[0]);
    for (int i = e->kind != TW_IX_SUM; i < e->count; i++) {
        const range term = range_of(b, e->args[i]);
        if (e->kind != TW_IX_SUM) {
            total = combine(e->kind, total, term);
            continue;
        }
        const range scaled = combine(TW_IX_PRODUCT, term, (range){e->factors[i], e->factors[i]});
        total = (range){total.lo + scaled.lo, total.hi + scaled.hi};
    }
    return total;
}

static bool bisect(search *s, box *b) {
    if (++s->visits > MAX_VISITS) return false;
    TW_EACH (test, s->tests)
        if (range_of(b, *test).hi < 0) return false;
    range *open = b->ranges;
    while (open < b->ranges + b->count && open->lo == open->hi) open++;
    if (open == b->ranges + b->count) {
        s->workgroup = b->ranges[0].lo;
        return true;
    }
    const range whole = *open;
    const int64_t middle = whole.lo + (whole.hi - whole.lo) / 2;
    *open = (range){whole.lo, middle};
    if (bisect(s, b)) return true;
    *open = (range){middle + 1, whole.hi};
    if (bisect(s, b)) return true;
    *open = whole;
    return false;
}

static bool add_variable(box *b, const tw_ix *variable) {
    for (int i = 0; i < b->count; i++)
        if (b->variables[i] == variable) return true;
    const int64_t extent = range_of(b, variable->extent).hi;
    if (b->count == MAX_VARIABLES || extent < 1) return false;
    b->variables[b->count] = variable;
    b->ranges[b->count++] = (range){0, extent - 1};
    return true;
}

static bool can_pass_tests(search *s, const tw_kernel *kernel) {
    box b = {s->call->symbols};
    if (!add_variable(&b, kernel->workgroup)) return false;
    TW_EACH (test, s->tests)
        for (int i = 0; i < (*test)->leaves.count; i++)
            if ((*test)->leaves.items[i]->kind == TW_IX_VAR && !add_variable(&b, (*test)->leaves.items[i]))
                return false;
    return bisect(s, &b);
}

/* Takes what it can of a guard, which is mostly a conjunction of tests. */
static void assume(search *s, const tw_scalar *guard) {
    if (guard && guard->kind == TW_SCALAR_TEST) TW_PUSH(s->ctx, s->tests, guard->index[0]);
    for (int i = 0; guard && tw_is_op(guard, TW_OP_ANDI) && i < guard->arg_count; i++) assume(s, guard->args[i]);
}

static bool stores_element(search *s, const tw_kernel *kernel, const tw_element *element) {
    const int depth = s->tests.count;
    const tw_ix *distance = tw_ix_plus(s->ctx, element->offset, -s->position);
    TW_PUSH(s->ctx, s->tests, distance);
    TW_PUSH(s->ctx, s->tests, tw_ix_times(s->ctx, distance, -1));
    assume(s, element->guard);
    const bool is_found = can_pass_tests(s, kernel);
    s->tests.count = depth;
    return is_found;
}

static bool search_body(search *s, const tw_kernel *kernel, tw_body body) {
    const int depth = s->tests.count;
    TW_EACH (at, body) {
        const tw_stmt *stmt = *at;
        if (stmt->kind == TW_STMT_SET && stmt->buffer->tensor && stmt->buffer->tensor->id == s->result->written_tensor)
            TW_EACH (element, stmt->elements)
                if (stores_element(s, kernel, element)) return true;
        if (stmt->kind == TW_STMT_IF) assume(s, stmt->operands.items[0]);
        if (stmt->kind == TW_STMT_FOR) {
            assume(s, tw_test_nonnegative(s->ctx, tw_ix_sub(s->ctx, stmt->var, stmt->begin)));
            assume(s, tw_test_less(s->ctx, stmt->var, stmt->end));
        }
        if (search_body(s, kernel, stmt->body)) return true;
        s->tests.count = depth;
        if (search_body(s, kernel, stmt->otherwise)) return true;
    }
    return false;
}

static void parse_schedule(tw_context *ctx, void *data) {
    search *s = data;
    s->schedule = tw_schedule_parse(ctx, s->result->writer->schedule);
}

static void name_tile(tw_context *ctx, void *data) {
    search *s = data;
    const tw_instance *instance = s->call->instance;
    const tw_variant *variant = s->result->writer;
    s->ctx = ctx;
    parse_schedule(ctx, s);
    const tw_dispatch *dispatch = tw_variant_source(ctx, instance, variant->dispatch, variant->classes);
    const tw_lowered lowered = tw_lower(ctx, dispatch, &instance->lowering, &s->schedule);
    const char *tile = "a workgroup tile";
    TW_EACH (launch, lowered.launches) {
        s->tests.count = 0;
        if (search_body(s, launch->kernel, launch->kernel->body))
            tile = tw_format(ctx, "workgroup tile %" PRId64 " of %" PRId64, s->workgroup,
                             tw_ix_value(launch->kernel->workgroup->extent, s->call->symbols));
    }
    s->name = strdup(tw_format(ctx, "%s of %s at line %" PRIu32 " (%s)", tile, dispatch->root->name,
                               dispatch->root->loc.line, variant->schedule));
}

static bool run_search(search *s, void (*body)(tw_context *, void *)) {
    if (!s->result || !s->result->writer || !s->call->instance->fused) return false;
    tw_context *ctx = tw_context_create(s->call->instance->ctx);
    const bool is_done = ctx && !tw_protect(ctx, body, s, NULL);
    tw_context_free(ctx);
    return is_done;
}

bool tw_call_result_schedule(const tw_call *call, int result, tw_schedule *out) {
    search s = {call, call->outputs[result].held};
    const bool is_found = run_search(&s, parse_schedule);
    *out = s.schedule;
    return is_found;
}

char *tw_call_name_tile(const tw_call *call, int result, int64_t position) {
    search s = {call, call->outputs[result].held, position};
    run_search(&s, name_tile);
    return s.name;
}
