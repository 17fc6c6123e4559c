/* The walk over a region's ops, and the checks and helpers that every dialect uses. */
#include "mlir/ops/translate.h"

#include <inttypes.h>
#include <string.h>

/* Operands and results */

tw_built tw_built_of(const tw_translator *t, tw_mlir_value value) { return t->shared->values[value.slot]; }

tw_built *tw_built_list(tw_translator *t, tw_mlir_values values) {
    tw_built *list = TW_NEW(t->ctx, tw_built, values.count);
    for (int i = 0; i < values.count; i++) list[i] = tw_built_of(t, values.items[i]);
    return list;
}

const tw_scalar **tw_scalars_of(tw_translator *t, tw_mlir_values values) {
    const tw_scalar **list = TW_NEW(t->ctx, const tw_scalar *, values.count);
    for (int i = 0; i < values.count; i++) list[i] = tw_built_of(t, values.items[i]).scalar;
    return list;
}

tw_tensor_list tw_tensors_of(tw_translator *t, tw_mlir_values values) {
    tw_tensor_list tensors = {0};
    TW_EACH (value, values) TW_PUSH(t->ctx, tensors, tw_built_of(t, *value).tensor);
    return tensors;
}

const tw_tensor *tw_tensor_operand(const tw_translator *t, const tw_mlir_op *op, int group) {
    return tw_built_of(t, op->groups[group].items[0]).tensor;
}

const tw_scalar *tw_scalar_operand(const tw_translator *t, const tw_mlir_op *op, int group) {
    return tw_built_of(t, op->groups[group].items[0]).scalar;
}

static tw_mlir_type known_type(tw_built value, int64_t sizes[TW_MAX_RANK]) {
    if (!value.tensor) return (tw_mlir_type){value.scalar->type, .rank = TW_SCALAR_RANK};
    for (int d = 0; d < value.tensor->rank; d++)
        sizes[d] = tw_ix_is_const(value.tensor->shape[d]) ? value.tensor->shape[d]->constant : TW_DYNAMIC;
    return (tw_mlir_type){value.tensor->type, 0, value.tensor->rank, sizes};
}

/* A stated type may know less than the graph does, or more; then the run checks it. */
static void bind(tw_translator *t, const tw_mlir_op *op, const char *what, tw_mlir_value value, tw_built built) {
    int64_t sizes[TW_MAX_RANK];
    const tw_mlir_type known = known_type(built, sizes), *stated = value.type;
    bool agrees = known.element == stated->element && known.rank == stated->rank, needs_cast = false;
    for (int d = 0; agrees && d < known.rank; d++) {
        if (stated->sizes[d] == TW_DYNAMIC) continue;
        needs_cast |= sizes[d] == TW_DYNAMIC;
        agrees = sizes[d] == TW_DYNAMIC || sizes[d] == stated->sizes[d];
    }
    if (!agrees)
        tw_op_invalid(t->ctx, op, "has %s of type %s, but states %s", what, tw_mlir_type_text(t->ctx, &known),
                      tw_mlir_type_text(t->ctx, stated));
    if (needs_cast) built.tensor = tw_build_cast(t->b, built.tensor, stated->sizes);
    t->shared->values[value.slot] = built;
}

void tw_give(tw_translator *t, const tw_mlir_op *op, int count, const tw_built *results) {
    tw_require_count(t, op, "results", op->results.count, count);
    for (int i = 0; i < count; i++) bind(t, op, "a result", op->results.items[i], results[i]);
}

void tw_give_tensor(tw_translator *t, const tw_mlir_op *op, const tw_tensor *result) {
    tw_give(t, op, 1, &(tw_built){.tensor = result});
}

void tw_give_tensors(tw_translator *t, const tw_mlir_op *op, int count, const tw_tensor *const *results) {
    tw_built *list = TW_NEW(t->ctx, tw_built, count);
    for (int i = 0; i < count; i++) list[i].tensor = results[i];
    tw_give(t, op, count, list);
}

void tw_give_scalar(tw_translator *t, const tw_mlir_op *op, const tw_scalar *result) {
    tw_give(t, op, 1, &(tw_built){.scalar = result});
}

void tw_require_count(tw_translator *t, const tw_mlir_op *op, const char *what, int count, int wanted) {
    if (count != wanted) tw_op_invalid(t->ctx, op, "has the wrong number of %s: %d instead of %d", what, count, wanted);
}

void tw_require_type(tw_translator *t, const tw_mlir_op *op, const tw_mlir_type *type, const tw_mlir_type *wanted) {
    if (!tw_mlir_same_type(type, wanted))
        tw_op_invalid(t->ctx, op, "has a value of type %s where %s is needed", tw_mlir_type_text(t->ctx, type),
                      tw_mlir_type_text(t->ctx, wanted));
}

void tw_require_types(tw_translator *t, const tw_mlir_op *op, const char *what, tw_mlir_values values,
                      tw_mlir_types wanted) {
    tw_require_count(t, op, what, values.count, wanted.count);
    for (int i = 0; i < values.count; i++) tw_require_type(t, op, values.items[i].type, wanted.items[i]);
}

tw_mlir_types tw_types_of(tw_translator *t, tw_mlir_values values) {
    tw_mlir_types types = {0};
    TW_EACH (value, values) TW_PUSH(t->ctx, types, value->type);
    return types;
}

/* Attributes */

tw_integers tw_integers_of(tw_translator *t, const tw_mlir_op *op, const char *name, const tw_attribute *attribute) {
    if (attribute->kind == TW_ATTRIBUTE_DENSE) return tw_dense_integers(t, op, attribute);
    if (attribute->kind != TW_ATTRIBUTE_LIST) tw_op_invalid(t->ctx, op, "needs a list of integers in '%s'", name);
    if (attribute->items.count > TW_MAX_LOOPS)
        tw_op_unsupported(t->ctx, op, tw_format(t->ctx, "with more than %d entries in '%s'", TW_MAX_LOOPS, name));
    int64_t *items = TW_NEW(t->ctx, int64_t, attribute->items.count);
    for (int i = 0; i < attribute->items.count; i++)
        items[i] = tw_attribute_integer(t->ctx, op, name, attribute->items.items[i].value);
    return (tw_integers){items, attribute->items.count};
}

tw_integers tw_need_integers(tw_translator *t, const tw_mlir_op *op, const char *name) {
    return tw_integers_of(t, op, name, tw_need_attribute(t->ctx, op, name, TW_ATTRIBUTE_OTHER));
}

static int checked_dimension(tw_translator *t, const tw_mlir_op *op, const char *name, int64_t d, int rank) {
    if (d < 0 || d >= rank) tw_op_invalid(t->ctx, op, "has %" PRId64 " in '%s', but the rank is %d", d, name, rank);
    return (int)d;
}

tw_integers tw_need_dimensions(tw_translator *t, const tw_mlir_op *op, const char *name, int rank) {
    const tw_integers dimensions = tw_need_integers(t, op, name);
    uint64_t seen = 0;
    for (int i = 0; i < dimensions.count; i++) {
        const int d = checked_dimension(t, op, name, dimensions.items[i], rank);
        if (seen >> d & 1) tw_op_invalid(t->ctx, op, "has dimension %d twice in '%s'", d, name);
        seen |= (uint64_t)1 << d;
    }
    return dimensions;
}

int tw_need_dimension(tw_translator *t, const tw_mlir_op *op, const char *name, int rank) {
    return checked_dimension(t, op, name, tw_need_integer(t->ctx, op, name), rank);
}

tw_scalar_list tw_need_mixed(tw_translator *t, const tw_mlir_op *op, const char *name, int group) {
    const tw_integers stated = tw_need_integers(t, op, name);
    int open = 0;
    for (int i = 0; i < stated.count; i++) open += stated.items[i] == TW_FROM_OPERAND;
    tw_require_count(t, op, "operands", op->groups[group].count, open);
    const tw_scalar **operands = tw_scalars_of(t, op->groups[group]);
    tw_scalar_list list = {0};
    for (int i = 0; i < stated.count; i++)
        TW_PUSH(t->ctx, list,
                stated.items[i] == TW_FROM_OPERAND ? *operands++ : tw_scalar_int(t->ctx, TW_INDEX, stated.items[i]));
    return list;
}

/* Regions */

static void point_at(tw_translator *t, const tw_mlir_op *op) {
    tw_work_at(t->ctx, op->loc);
    t->b->loc = op->loc;
    t->b->name = op->kind->name;
}

static void translate_op(tw_translator *t, const tw_mlir_op *op) {
    if (++t->shared->op_count > TW_MAX_OPS)
        tw_raise(t->ctx, TW_UNSUPPORTED, op->loc, "with its calls inlined, the file has more ops than the limit of %d",
                 TW_MAX_OPS);
    if (!op->kind->translate) tw_op_invalid(t->ctx, op, "is out of place here");
    if (t->is_in_body && op->kind->role != TW_ROLE_CONSTANT)
        TW_EACH (result, op->results)
            if (tw_is_tensor_type(result->type)) tw_op_unsupported(t->ctx, op, "on tensors inside a scalar body");
    point_at(t, op);
    op->kind->translate(t, op);
}

const tw_region *tw_need_region(tw_translator *t, const tw_mlir_op *op, int number) {
    if (number >= op->regions.count) tw_op_invalid(t->ctx, op, "lacks a region");
    return &op->regions.items[number];
}

const tw_mlir_op *tw_run_region(tw_translator *t, const tw_mlir_op *op, int number, int count,
                                const tw_built *arguments) {
    const tw_region *region = tw_need_region(t, op, number);
    tw_require_count(t, op, "region arguments", region->arguments.count, count);
    for (int i = 0; i < count; i++) bind(t, op, "a region argument", region->arguments.items[i], arguments[i]);
    if (++t->depth > TW_MAX_NESTING)
        tw_raise(t->ctx, TW_UNSUPPORTED, op->loc, "calls and regions nest deeper than the limit of %d", TW_MAX_NESTING);
    const tw_mlir_op *last = region->ops.count ? region->ops.items[region->ops.count - 1] : NULL;
    const bool is_terminated = last && last->kind->role == TW_ROLE_TERMINATOR;
    if (is_terminated && strncmp(last->kind->name, op->kind->name, strcspn(op->kind->name, ".") + 1) != 0)
        tw_op_invalid(t->ctx, last, "cannot end a region of '%s'", op->kind->name);
    for (int i = 0; i < region->ops.count - is_terminated; i++) translate_op(t, region->ops.items[i]);
    t->depth--;
    point_at(t, op);
    return is_terminated ? last : TW_COPY(t->ctx, (&(tw_mlir_op){op->kind, op->loc}), 1);
}

tw_built *tw_built_scalars(tw_translator *t, int count, const tw_scalar *const *scalars) {
    tw_built *list = TW_NEW(t->ctx, tw_built, count);
    for (int i = 0; i < count; i++) list[i].scalar = scalars[i];
    return list;
}

const tw_scalar **tw_run_body(tw_translator *t, const tw_mlir_op *op, int count, const tw_scalar *const *arguments,
                              tw_mlir_values like) {
    tw_context *ctx = t->ctx;
    t->is_in_body = true;
    const tw_mlir_op *yield = tw_run_region(t, op, 0, count, tw_built_scalars(t, count, arguments));
    t->is_in_body = false;
    tw_require_count(t, yield, "yielded values", yield->operands.count, like.count);
    const tw_scalar **yields = tw_scalars_of(t, yield->operands);
    for (int i = 0; i < like.count; i++) {
        tw_require_type(t, yield, yield->operands.items[i].type, tw_mlir_element_type(ctx, like.items[i].type));
        for (int a = t->assertions.count - 1; a >= 0; a--)
            yields[i] = tw_scalar_checked(ctx, t->assertions.items[a].holds, yields[i], t->assertions.items[a].check);
    }
    t->assertions.count = 0;
    return yields;
}

typedef struct {
    tw_translator *t;
    const tw_mlir_op *op;
    tw_mlir_value like;
} region_call;

static const tw_scalar *call_region(tw_graph_builder *b TW_UNUSED, int count, const tw_scalar *const *args,
                                    void *data) {
    region_call *r = data;
    return *tw_run_body(r->t, r->op, count, args, (tw_mlir_values){&r->like, 1});
}

tw_callback tw_region_callback(tw_translator *t, const tw_mlir_op *op, tw_type yielded) {
    return (tw_callback){call_region,
                         TW_COPY(t->ctx, (&(region_call){t, op, {tw_mlir_scalar_type(t->ctx, yielded)}}), 1)};
}

/* Tensors */

const tw_ix **tw_constant_shape(tw_translator *t, int rank, const int64_t *sizes) {
    const tw_ix **shape = TW_NEW(t->ctx, const tw_ix *, rank);
    for (int d = 0; d < rank; d++) shape[d] = tw_ix_const(t->ctx, sizes[d]);
    return shape;
}

const tw_tensor *tw_as_tensor(tw_translator *t, tw_built value) {
    return value.tensor ? value.tensor : tw_build_filled(t->b, 0, NULL, value.scalar);
}

tw_built tw_from_tensor(tw_translator *t, const tw_tensor *tensor, const tw_mlir_type *type) {
    if (tw_is_tensor_type(type)) return (tw_built){.tensor = tensor};
    return (tw_built){.scalar = tw_scalar_read(t->ctx, tensor, NULL)};
}

const tw_tensor *tw_new_input(tw_translator *t, tw_tensor_kind kind, const tw_mlir_type *type) {
    return tw_build_input(t->b, kind, type->element, (int)tw_max(type->rank, 0), type->sizes);
}
