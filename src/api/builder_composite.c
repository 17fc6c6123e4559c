/* The public API: softmax, attention, scatter, scan and top-k. */
#include "api/builder.h"
#include "ir/ops/composite.h"

#include <inttypes.h>

static int dimension_of(tw_builder *b, const tw_tensor *x, int64_t dimension) {
    if (dimension < 0 || dimension >= x->rank)
        tw_build_refuse(&b->graph, "a tensor of rank %d has no dimension %" PRId64, x->rank, dimension);
    return (int)dimension;
}

static const tw_tensor *floats(tw_builder *b, const tw_expr *x) {
    const tw_tensor *tensor = tw_builder_tensor(b, x);
    if (!tw_type_is_float(tensor->type))
        tw_build_refuse(&b->graph, "it takes floats, not %s", tw_type_name(tensor->type));
    return tensor;
}

typedef struct {
    tw_builder *b;
    const char *op;
    bool swaps;
} named_op;

static const tw_scalar *apply_named(tw_graph_builder *graph, int count, const tw_scalar *const *args, void *data) {
    (void)graph;
    const named_op *named = data;
    return tw_builder_apply(named->b, named->op, count, (const tw_scalar *[]){args[named->swaps], args[!named->swaps]});
}

static const tw_expr *softmax(tw_builder *b, const tw_builder_request *r) {
    const tw_tensor *x = floats(b, r->x);
    return tw_builder_wrap_tensor(b, tw_build_softmax(&b->graph, x, dimension_of(b, x, r->dimension), x->type));
}

const tw_expr *tw_expr_softmax(tw_builder *builder, const tw_expr *x, int dimension) {
    return tw_builder_attempt(builder, "softmax", softmax, (tw_builder_request){.x = x, .dimension = dimension});
}

static tw_labelled unlabelled(const tw_tensor *x) { return (tw_labelled){x, x ? x->rank : 0}; }

static const tw_expr *attention(tw_builder *b, const tw_builder_request *r) {
    const tw_expr *mask = r->list[0], *scale = r->list[1];
    const tw_tensor *query = floats(b, r->x);
    tw_attention_op a = {unlabelled(query),
                         unlabelled(floats(b, r->y)),
                         unlabelled(floats(b, r->z)),
                         unlabelled(mask ? tw_builder_tensor(b, mask) : NULL),
                         {NULL, query->rank},
                         query->type,
                         scale ? tw_builder_scalar(b, scale) : NULL};
    tw_label_attention(&b->graph, &a);
    return tw_builder_wrap_tensor(b, tw_build_attention(&b->graph, &a));
}

const tw_expr *tw_expr_attention(tw_builder *builder, const tw_expr *query, const tw_expr *key, const tw_expr *value,
                                 const tw_expr *mask, const tw_expr *scale) {
    const tw_expr *optional[] = {mask, scale};
    return tw_builder_attempt(builder, "attention", attention,
                              (tw_builder_request){.x = query, .y = key, .z = value, .count = 2, .list = optional});
}

static const tw_expr *scatter(tw_builder *b, const tw_builder_request *r) {
    const tw_tensor *into = tw_builder_tensor(b, r->x), *indices = tw_builder_tensor(b, r->y),
                    *updates = tw_builder_tensor(b, r->z);
    const int64_t *dimensions = r->elements;
    tw_builder_require_array(b, r->count, dimensions);
    bool is_indexed[TW_MAX_RANK] = {0};
    for (int i = 0; i < r->count; i++) {
        const int d = dimension_of(b, into, dimensions[i]);
        if (is_indexed[d]) tw_build_refuse(&b->graph, "dimension %d is indexed twice", d);
        is_indexed[d] = true;
    }
    tw_slicing s = tw_begin_slicing(&b->graph, into, indices, indices->rank - 1, r->count, dimensions);
    s.is_irregular = true;
    const int rank = s.batch_rank + into->rank - r->count;
    if (updates->rank != rank) tw_build_refuse(&b->graph, "the updates have rank %d, not %d", updates->rank, rank);
    for (int d = 0, next = s.batch_rank; d < into->rank; d++) {
        if (is_indexed[d]) continue;
        tw_build_require_equal(&b->graph, updates->shape[next], into->shape[d],
                               tw_build_message(&b->graph, "an update has size {0} in dimension %d, not {1}", d));
        s.slice_dims[d] = next++;
    }
    const tw_callback combine = {r->op ? apply_named : NULL, &(named_op){b, r->op, .swaps = true}};
    return tw_builder_wrap_tensor(b, tw_build_scatter(&b->graph, &s, updates, combine));
}

const tw_expr *tw_expr_scatter(tw_builder *builder, const char *op, const tw_expr *into, int count,
                               const int64_t *dimensions, const tw_expr *indices, const tw_expr *updates) {
    return tw_builder_attempt(
        builder, "scatter", scatter,
        (tw_builder_request){.op = op, .x = into, .y = indices, .z = updates, .count = count, .elements = dimensions});
}

static const tw_expr *scan(tw_builder *b, const tw_builder_request *r) {
    const tw_tensor *x = tw_builder_tensor(b, r->x);
    const tw_callback combine = {apply_named, &(named_op){b, r->op}};
    return tw_builder_wrap_tensor(b, tw_build_scan(&b->graph, x, dimension_of(b, x, r->dimension), NULL, combine));
}

const tw_expr *tw_expr_scan(tw_builder *builder, const char *op, const tw_expr *x, int dimension) {
    return tw_builder_attempt(builder, "scan", scan, (tw_builder_request){.op = op, .x = x, .dimension = dimension});
}

static const tw_expr *top(tw_builder *b, const tw_builder_request *r) {
    const tw_tensor *x = tw_builder_tensor(b, r->x);
    const int dimension = dimension_of(b, x, r->dimension);
    const tw_ix **shape = TW_COPY(b->graph.ctx, x->shape, x->rank);
    shape[dimension] = tw_builder_size(b, r->value.integer);
    tw_build_require_size(&b->graph, shape[dimension]);
    const tw_tensor *tensors[] = {x, tw_build_positions(&b->graph, x, dimension, TW_I64)};
    named_op less = {b, r->x->is_unsigned || x->type == TW_I1 ? "arith.cmpi ult" : "lt", .swaps = r->flag};
    const tw_ordering ordering = {{tensors, 2, 2}, dimension, 1, {apply_named, &less}};
    return tw_builder_give(b, 2, tw_build_top(&b->graph, &ordering, shape).items);
}

void tw_expr_top(tw_builder *builder, const tw_expr *x, int dimension, int64_t count, bool descending,
                 const tw_expr *results[2]) {
    const tw_builder_request request = {.x = x, .dimension = dimension, .value.integer = count, .flag = descending};
    tw_builder_attempt_several(builder, "top", top, request, 2, results);
}
