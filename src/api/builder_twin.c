/* A builder's twin, which makes the graph as it is written. */
#include "api/builder.h"

typedef struct {
    const char *name;
    tw_builder_step *step;
    tw_builder_request request;
    const tw_expr *result;
} noted_call;

struct tw_body_record {
    int element_count;
    const tw_expr *const *elements, *result;
    TW_LIST(noted_call) calls;
};

static const tw_expr *twin_of(const tw_expr *x) { return x ? x->twin : NULL; }

static void repeat(tw_builder *twin, noted_call call) {
    tw_builder_request r = call.request;
    const tw_expr **list = r.list ? TW_NEW(twin->graph.ctx, const tw_expr *, r.count) : NULL;
    for (int i = 0; list && i < r.count; i++) list[i] = twin_of(r.list[i]);
    int64_t size; /* a token means the same to both, since both number them alike */
    r.x = twin_of(r.x);
    r.y = twin_of(r.y);
    r.z = twin_of(r.z);
    r.list = list;
    r.size = &size;
    const tw_expr *result = tw_builder_attempt(twin, call.name, call.step, r);
    if (call.result) ((tw_expr *)call.result)->twin = result;
}

static const tw_expr *repeat_body(tw_builder *twin, const tw_expr *const *elements, void *data) {
    const struct tw_body_record *record = data;
    for (int i = 0; i < record->element_count; i++) ((tw_expr *)record->elements[i])->twin = elements[i];
    TW_EACH (call, record->calls) repeat(twin, *call);
    return twin_of(record->result);
}

const tw_expr *tw_builder_call_body(tw_builder *b, const tw_builder_request *r, const tw_expr *const *elements) {
    b->record = TW_COPY(b->graph.ctx, (&(struct tw_body_record){r->count + 1, elements}), 1);
    return b->record->result = r->body(b, elements, r->data);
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
}
