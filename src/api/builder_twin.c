/* A builder's twin, which makes the graph as it is written. */
#include "api/builder.h"

typedef struct {
    const char *name;
    tw_builder_step *step;
    tw_builder_request request;
    const tw_expr *result;
} noted_call;

struct tw_body_record {
    int element_count, result_count;
    const tw_expr *const *elements, **results;
    TW_LIST(noted_call) calls;
};

static const tw_expr *twin_of(const tw_expr *x) { return x ? x->twin : NULL; }

static const tw_expr **twins_of(tw_context *ctx, int count, const tw_expr *const *list) {
    const tw_expr **twins = list ? TW_NEW(ctx, const tw_expr *, count) : NULL;
    for (int i = 0; twins && i < count; i++) twins[i] = twin_of(list[i]);
    return twins;
}

static void repeat(tw_builder *twin, noted_call call) {
    tw_builder_request r = call.request;
    int64_t size; /* a token means the same to both, since both number them alike */
    r.x = twin_of(r.x);
    r.y = twin_of(r.y);
    r.z = twin_of(r.z);
    r.list = twins_of(twin->graph.ctx, r.count, r.list);
    r.others = twins_of(twin->graph.ctx, r.other_count, r.others);
    r.size = &size;
    const tw_expr *result = tw_builder_attempt(twin, call.name, call.step, r);
    if (call.result) ((tw_expr *)call.result)->twin = result;
}

static void repeat_body(tw_builder *twin, const tw_expr *const *elements, const tw_expr **results, void *data) {
    const struct tw_body_record *record = data;
    for (int i = 0; i < record->element_count; i++) ((tw_expr *)record->elements[i])->twin = elements[i];
    TW_EACH (call, record->calls) repeat(twin, *call);
    for (int i = 0; i < record->result_count; i++) results[i] = twin_of(record->results[i]);
}

const tw_expr **tw_builder_call_body(tw_builder *b, const tw_builder_request *r, int count,
                                     const tw_expr *const *elements, int result_count) {
    const tw_expr **results = TW_NEW(b->graph.ctx, const tw_expr *, result_count);
    b->record = TW_COPY(b->graph.ctx, (&(struct tw_body_record){count, result_count, elements, results}), 1);
    r->body(b, elements, results, r->data);
    return results;
}

static const char *copy_text(tw_context *ctx, const char *text) { return text ? tw_format(ctx, "%s", text) : NULL; }

void tw_builder_repeat(tw_builder *b, const char *name, tw_builder_step *step, tw_builder_request request,
                       const tw_expr *result) {
    tw_context *ctx = b->graph.ctx;
    if (!b->twin) return;
    if (b->scope) { /* a body makes only scalars, whose requests point to nothing else */
        request.op = copy_text(ctx, request.op);
        request.type = copy_text(ctx, request.type);
        if (request.list) request.list = TW_COPY(ctx, request.list, request.count);
        TW_PUSH(ctx, b->record->calls, ((noted_call){name, step, request, result}));
        return;
    }
    if (request.body) {
        request.body = repeat_body;
        request.data = b->record;
    }
    tw_set_literal(ctx, true);
    repeat(b->twin, (noted_call){name, step, request, result});
    tw_set_literal(ctx, false);
    if (b->twin->status == TW_NO_MEMORY) tw_raise_no_memory(ctx);
    if (b->twin->sizes.count != b->sizes.count) b->twin->status = TW_UNSUPPORTED;
    for (int i = 0; !b->twin->status && i < b->several.count; i++)
        ((tw_expr *)b->several.items[i])->twin = b->twin->several.items[i];
}
