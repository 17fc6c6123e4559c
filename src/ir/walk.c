/* Walking scalar expressions: to visit, collect, cost and print their nodes. */
#include "ir/graph.h"

#include <inttypes.h>

typedef struct {
    tw_context *ctx;
    tw_map *seen;
    bool (*visit)(const tw_scalar *, void *); /* NULL to collect the nodes of `kind` in `found` */
    void *data;
    tw_scalar_kind kind;
    tw_scalar_list *found;
} walker;

static void walk(const walker *w, const tw_scalar *s);

static void walk_index(const walker *w, const tw_ix *e) {
    if (!e->has_opaque) return;
    if (e->kind == TW_IX_OPAQUE) walk(w, e->payload);
    for (int i = 0; i < e->count; i++) walk_index(w, e->args[i]);
}

static void walk(const walker *w, const tw_scalar *s) {
    if (!tw_map_visit(w->ctx, w->seen, s) || !(w->visit ? w->visit(s, w->data) : tw_scalar_contains(s, w->kind)))
        return;
    for (int i = 0; i < s->index_count; i++)
        walk_index(w, s->kind == TW_SCALAR_FOLD ? s->index[i]->extent : s->index[i]);
    for (int i = 0; i < s->arg_count; i++) walk(w, s->args[i]);
    if (!w->visit && s->kind == w->kind) TW_PUSH(w->ctx, *w->found, s);
}

void tw_scalar_walk(tw_context *ctx, const tw_scalar *s, tw_map *seen, bool (*visit)(const tw_scalar *, void *),
                    void *data) {
    walk(&(walker){ctx, seen, visit, data}, s);
}

void tw_scalar_collect(tw_context *ctx, const tw_scalar *s, tw_scalar_kind kind, tw_map *seen, tw_scalar_list *found) {
    walk(&(walker){ctx, seen, .kind = kind, .found = found}, s);
}

tw_scalar_list tw_scalar_nodes(tw_context *ctx, const tw_scalar *s, tw_scalar_kind kind) {
    tw_scalar_list found = {0};
    if (s) tw_scalar_collect(ctx, s, kind, &(tw_map){0}, &found);
    return found;
}

int tw_scalar_cost(tw_context *ctx, const tw_scalar *s) {
    const tw_scalar_list ops = tw_scalar_nodes(ctx, s, TW_SCALAR_OP);
    int total = 0;
    TW_EACH (op, ops) total += tw_ops[(*op)->op].cost;
    return total;
}

const char *tw_scalar_format(tw_context *ctx, const tw_scalar *s, const char *const *args) {
    static const char *const names[] = {
        [TW_SCALAR_INDEX] = "index",     [TW_SCALAR_TEST] = "test",     [TW_SCALAR_READ] = "read",
        [TW_SCALAR_IF] = "if",           [TW_SCALAR_FAULT] = "fault",   [TW_SCALAR_FOLD] = "fold",
        [TW_SCALAR_CARRIED] = "carried", [TW_SCALAR_RESULT] = "result", [TW_SCALAR_LOAD] = "load",
        [TW_SCALAR_ADDRESS] = "address", [TW_SCALAR_SWAP] = "swap"};
    if (s->kind == TW_SCALAR_CONST)
        return tw_type_is_float(s->type) ? tw_format(ctx, "%g", s->value.real)
                                         : tw_format(ctx, "%" PRId64, s->value.integer);
    tw_text text = {0};
    tw_text_printf(ctx, &text, "%s", s->kind == TW_SCALAR_OP ? tw_ops[s->op].name : names[s->kind]);
    if (s->kind == TW_SCALAR_READ || s->number)
        tw_text_printf(ctx, &text, "%d", s->kind == TW_SCALAR_READ ? s->tensor->id : s->number);
    for (int i = 0; i < s->index_count; i++)
        tw_text_printf(ctx, &text, "%s%s%s", i ? ", " : "[", tw_ix_format(ctx, s->index[i]),
                       i + 1 == s->index_count ? "]" : "");
    for (int i = 0; i < s->arg_count; i++)
        tw_text_printf(ctx, &text, "%s%s%s", i ? ", " : "(", args ? args[i] : tw_scalar_format(ctx, s->args[i], NULL),
                       i + 1 == s->arg_count ? ")" : "");
    return text.chars;
}
