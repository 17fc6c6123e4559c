/* Scalar nodes: interning, leaves and guards. Ops are in simplify.c, and folds in fold.c. */
#include "ir/graph.h"

static uint64_t hash_node(const tw_scalar *s) {
    uint64_t hash = tw_hash_mix(s->kind | (uint64_t)s->type << 8 | (uint64_t)s->op << 16 | (uint64_t)s->number << 32,
                                (uint64_t)s->value.integer);
    hash = tw_hash_mix(hash, (uintptr_t)s->source);
    for (int i = 0; i < s->arg_count; i++) hash = tw_hash_mix(hash, s->args[i]->id);
    for (int i = 0; i < s->index_count; i++) hash = tw_hash_mix(hash, s->index[i]->id);
    return hash << 1 | 1; /* index expressions have even hashes */
}

static bool same_node(const void *stored, const void *key) {
    const tw_scalar *a = stored, *b = key;
    if (a->kind != b->kind || a->type != b->type || a->op != b->op || a->number != b->number ||
        a->value.integer != b->value.integer || a->source != b->source || a->arg_count != b->arg_count ||
        a->index_count != b->index_count)
        return false;
    for (int i = 0; i < a->arg_count; i++)
        if (a->args[i] != b->args[i]) return false;
    for (int i = 0; i < a->index_count; i++)
        if (a->index[i] != b->index[i]) return false;
    return true;
}

static unsigned kinds_under(const tw_ix *e) {
    if (!e->has_opaque) return 0;
    if (e->kind == TW_IX_OPAQUE) return ((const tw_scalar *)e->payload)->contains;
    unsigned kinds = 0;
    for (int i = 0; i < e->count; i++) kinds |= kinds_under(e->args[i]);
    return kinds;
}

const tw_scalar *tw_scalar_intern(tw_context *ctx, tw_scalar node) {
    const uint64_t hash = hash_node(&node);
    const tw_scalar *found = tw_intern_find(ctx, hash, same_node, &node);
    if (found) return found;

    tw_scalar *s = TW_COPY(ctx, &node, 1);
    s->id = tw_next_id(ctx);
    s->args = node.arg_count ? TW_COPY(ctx, node.args, node.arg_count) : NULL;
    s->index = node.index_count ? TW_COPY(ctx, node.index, node.index_count) : NULL;
    s->contains = 1u << node.kind;
    s->leaves = (tw_leaves){0};
    s->depth = 0;
    for (int i = 0; i < node.arg_count; i++) {
        s->contains |= node.args[i]->contains;
        s->leaves = tw_leaves_union(ctx, s->leaves, node.args[i]->leaves);
        s->depth = (int)tw_max(s->depth, node.args[i]->depth + 1);
    }
    for (int i = 0; i < node.index_count; i++) {
        const tw_ix *e = node.kind == TW_SCALAR_FOLD ? node.index[i]->extent : node.index[i];
        s->contains |= kinds_under(e);
        s->leaves = tw_leaves_union(ctx, s->leaves, e->leaves);
        s->depth = (int)tw_max(s->depth, e->depth + 1);
    }
    if (node.kind == TW_SCALAR_FOLD) s->leaves = tw_leaves_without(ctx, s->leaves, node.index_count, node.index);
    if (s->depth > TW_MAX_DEPTH)
        tw_raise(ctx, TW_UNSUPPORTED, TW_NOWHERE, "a chain of scalar ops is longer than the limit of %d", TW_MAX_DEPTH);
    tw_intern_add(ctx, hash, s);
    return s;
}

const tw_scalar *tw_scalar_const(tw_context *ctx, tw_type type, tw_value value) {
    return tw_scalar_intern(ctx, (tw_scalar){TW_SCALAR_CONST, type, .value = tw_value_narrow(type, value)});
}

const tw_scalar *tw_scalar_int(tw_context *ctx, tw_type type, int64_t value) {
    return tw_scalar_const(ctx, type, (tw_value){.integer = value});
}

const tw_scalar *tw_scalar_float(tw_context *ctx, tw_type type, double value) {
    return tw_scalar_const(ctx, type, (tw_value){.real = value});
}

const tw_scalar *tw_scalar_zero(tw_context *ctx, tw_type type) { return tw_scalar_const(ctx, type, (tw_value){0}); }
const tw_scalar *tw_scalar_bool(tw_context *ctx, bool value) { return tw_scalar_int(ctx, TW_I1, -(int64_t)value); }

const tw_scalar *tw_scalar_index(tw_context *ctx, tw_type type, const tw_ix *e) {
    if (e->lo == e->hi) return tw_scalar_int(ctx, type, e->lo);
    if (e->kind == TW_IX_OPAQUE && ((const tw_scalar *)e->payload)->type == type) return e->payload;
    return tw_scalar_intern(ctx, (tw_scalar){.kind = TW_SCALAR_INDEX, .type = type, .index_count = 1, .index = &e});
}

const tw_ix *tw_scalar_to_ix(tw_context *ctx, const tw_scalar *s) {
    if (s->kind == TW_SCALAR_CONST) return tw_ix_const(ctx, s->value.integer);
    if (s->kind == TW_SCALAR_INDEX) return s->index[0];
    const tw_range range = tw_scalar_range(s);
    /* With one value it would be taken for a constant, and a fault in it would be lost. */
    return tw_ix_opaque(ctx, s, s->leaves, s->depth + 1, range.lo, range.hi + (range.lo == range.hi));
}

const tw_scalar **tw_index_scalars(tw_context *ctx, int count, const tw_ix *const *index) {
    const tw_scalar **scalars = TW_NEW(ctx, const tw_scalar *, count);
    for (int i = 0; i < count; i++) scalars[i] = tw_scalar_index(ctx, TW_INDEX, index[i]);
    return scalars;
}

const tw_scalar *tw_scalar_read(tw_context *ctx, const tw_tensor *tensor, const tw_ix *const *index) {
    const tw_ix *plain[TW_MAX_RANK];
    bool is_known = tensor->kind == TW_TENSOR_CONSTANT && tensor->data;
    for (int i = 0; i < tensor->rank; i++) {
        const bool is_fixed = index[i]->lo == index[i]->hi;
        plain[i] = tw_ix_equals(tensor->shape[i], 1) ? tw_ix_const(ctx, 0)
                   : is_fixed                        ? tw_ix_const(ctx, index[i]->lo)
                                                     : index[i];
        is_known &= tw_ix_is_const(plain[i]) && plain[i]->lo >= 0 && plain[i]->lo < tensor->shape[i]->lo;
    }
    if (is_known) {
        const int64_t position = tw_ix_linearise(ctx, tensor->rank, plain, tensor->shape)->constant;
        return tw_scalar_const(ctx, tensor->type, tw_value_load(tensor->type, tensor->data, position));
    }
    return tw_scalar_intern(
        ctx, (tw_scalar){TW_SCALAR_READ, tensor->type, .index_count = tensor->rank, .index = plain, .tensor = tensor});
}

/* By halving, so that the expression stays shallow. */
const tw_scalar *tw_scalar_choice(tw_context *ctx, const tw_ix *position, int count, const tw_scalar *const *choices) {
    if (count == 1) return *choices;
    const int half = count / 2;
    const tw_scalar *low = tw_scalar_choice(ctx, position, half, choices);
    const tw_scalar *high = tw_scalar_choice(ctx, tw_ix_plus(ctx, position, -half), count - half, choices + half);
    return tw_scalar_select(ctx, tw_test_less(ctx, position, tw_ix_const(ctx, half)), low, high);
}

const tw_scalar *tw_scalar_checked(tw_context *ctx, const tw_scalar *holds, const tw_scalar *value,
                                   const tw_check *check) {
    if (tw_is_true(holds)) return value;
    const tw_scalar *fault = tw_scalar_intern(ctx, (tw_scalar){TW_SCALAR_FAULT, value->type, .check = check});
    return tw_scalar_if(ctx, holds, value, fault);
}

const tw_scalar *tw_test_nonnegative(tw_context *ctx, const tw_ix *e) {
    if (tw_ix_nonnegative(ctx, e)) return tw_scalar_bool(ctx, true);
    if (tw_ix_at_most(ctx, e, tw_ix_const(ctx, -1))) return tw_scalar_bool(ctx, false);
    e = tw_ix_normalise_test(ctx, e);
    return tw_scalar_intern(ctx, (tw_scalar){.kind = TW_SCALAR_TEST, .type = TW_I1, .index_count = 1, .index = &e});
}

const tw_scalar *tw_test_less(tw_context *ctx, const tw_ix *a, const tw_ix *b) {
    return tw_test_nonnegative(ctx, tw_ix_plus(ctx, tw_ix_sub(ctx, b, a), -1));
}

const tw_scalar *tw_test_at_most(tw_context *ctx, const tw_ix *a, const tw_ix *b) {
    return tw_test_nonnegative(ctx, tw_ix_sub(ctx, b, a));
}

const tw_scalar *tw_test_equal(tw_context *ctx, const tw_ix *a, const tw_ix *b) {
    return tw_test_and(ctx, tw_test_at_most(ctx, b, a), tw_test_at_most(ctx, a, b));
}

const tw_scalar *tw_test_within(tw_context *ctx, const tw_ix *e, const tw_ix *extent) {
    return tw_test_and(ctx, tw_test_nonnegative(ctx, e), tw_test_less(ctx, e, extent));
}

const tw_scalar *tw_test_and(tw_context *ctx, const tw_scalar *a, const tw_scalar *b) {
    return tw_scalar_binary(ctx, TW_OP_ANDI, a, b);
}

const tw_scalar *tw_test_not(tw_context *ctx, const tw_scalar *a) {
    return tw_scalar_binary(ctx, TW_OP_XORI, a, tw_scalar_bool(ctx, true));
}
