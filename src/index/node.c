/* Index nodes: interning, constant bounds and sets of leaves. */
#include "index/internal.h"

/* Wide enough that sums and products of bounds cannot overflow. */
__extension__ typedef __int128 wide;

typedef struct {
    int64_t lo, hi;
} range;

static const range unbounded = {-TW_IX_INFINITY, TW_IX_INFINITY};

static bool is_infinite(int64_t bound) { return bound <= -TW_IX_INFINITY || bound == TW_IX_INFINITY; }
static int64_t saturate(wide x) {
    return x >= TW_IX_INFINITY ? TW_IX_INFINITY : x <= -TW_IX_INFINITY ? -TW_IX_INFINITY : (int64_t)x;
}
static range range_of(const tw_ix *e) { return (range){e->lo, e->hi}; }

static range range_add(range a, range b) {
    return (range){is_infinite(a.lo) || is_infinite(b.lo) ? -TW_IX_INFINITY : saturate((wide)a.lo + b.lo),
                   is_infinite(a.hi) || is_infinite(b.hi) ? TW_IX_INFINITY : saturate((wide)a.hi + b.hi)};
}

static range range_mul(range a, range b) {
    const int64_t corners[] = {saturate((wide)a.lo * b.lo), saturate((wide)a.lo * b.hi), saturate((wide)a.hi * b.lo),
                               saturate((wide)a.hi * b.hi)};
    range r = {corners[0], corners[0]};
    for (int i = 1; i < 4; i++) r = (range){tw_min(r.lo, corners[i]), tw_max(r.hi, corners[i])};
    return r;
}

static range range_div(range a, range divisor) {
    const int64_t least = tw_max(divisor.lo, 1), most = tw_max(divisor.hi, 1);
    return (range){is_infinite(a.lo) ? a.lo : tw_floor_div(a.lo, a.lo < 0 ? least : most),
                   is_infinite(a.hi) ? a.hi : tw_floor_div(a.hi, a.hi < 0 ? most : least)};
}

static range compute_range(const tw_ix *e) {
    range r = range_of(e);
    switch (e->kind) {
    case TW_IX_SUM:
        r = (range){e->constant, e->constant};
        for (int i = 0; i < e->count; i++)
            r = range_add(r, range_mul(range_of(e->args[i]), (range){e->factors[i], e->factors[i]}));
        break;
    case TW_IX_PRODUCT:
        r = (range){1, 1};
        for (int i = 0; i < e->count; i++) r = range_mul(r, range_of(e->args[i]));
        break;
    case TW_IX_DIV: r = range_div(range_of(e->args[0]), range_of(e->args[1])); break;
    case TW_IX_MOD:
        r = (range){0, tw_max(e->args[1]->hi, 1) - 1};
        if (e->args[0]->lo >= 0) r.hi = tw_min(r.hi, e->args[0]->hi);
        break;
    case TW_IX_MIN: r = (range){tw_min(e->args[0]->lo, e->args[1]->lo), tw_min(e->args[0]->hi, e->args[1]->hi)}; break;
    case TW_IX_MAX: r = (range){tw_max(e->args[0]->lo, e->args[1]->lo), tw_max(e->args[0]->hi, e->args[1]->hi)}; break;
    default: return r;
    }
    return r.lo == TW_IX_INFINITY || r.hi <= -TW_IX_INFINITY ? unbounded : r;
}

static uint64_t hash_node(const tw_ix *e) {
    uint64_t hash =
        tw_hash_mix(tw_hash_mix(e->kind, (uint64_t)e->constant), (uintptr_t)e->payload + (uintptr_t)e->extent);
    for (int i = 0; i < e->count; i++)
        hash = tw_hash_mix(hash, e->args[i]->id + (e->factors ? (uint64_t)e->factors[i] << 24 : 0));
    return hash << 1; /* scalars have odd hashes, so the two never meet in the table */
}

static bool same_node(const void *stored, const void *key) {
    const tw_ix *a = stored, *b = key;
    if (a->kind != b->kind || a->constant != b->constant || a->count != b->count || a->extent != b->extent ||
        a->payload != b->payload)
        return false;
    if (a->kind == TW_IX_SYMBOL) return a->lo == b->lo && a->hi == b->hi;
    for (int i = 0; i < a->count; i++)
        if (a->args[i] != b->args[i] || (a->factors && a->factors[i] != b->factors[i])) return false;
    return true;
}

const tw_ix *tw_ix_intern(tw_context *ctx, tw_ix node) {
    const uint64_t hash = hash_node(&node);
    const tw_ix *found = tw_intern_find(ctx, hash, same_node, &node);
    if (found) return found;
    const range r = compute_range(&node);
    if (node.count && r.lo == r.hi) return tw_ix_const(ctx, r.lo);

    tw_ix *e = TW_COPY(ctx, &node, 1);
    e->id = tw_next_id(ctx);
    e->lo = r.lo;
    e->hi = r.hi;
    e->weight = 1;
    if (node.count) e->args = TW_COPY(ctx, node.args, node.count);
    if (node.factors) e->factors = TW_COPY(ctx, node.factors, node.count);
    for (int i = 0; i < node.count; i++) {
        e->leaves = tw_leaves_union(ctx, e->leaves, node.args[i]->leaves);
        e->weight += node.args[i]->weight;
        e->has_opaque |= node.args[i]->has_opaque;
        e->depth = (int)tw_max(e->depth, node.args[i]->depth + 1);
    }
    if (e->depth > TW_IX_MAX_DEPTH || e->weight > TW_IX_MAX_WEIGHT)
        tw_raise(ctx, TW_UNSUPPORTED, TW_NOWHERE, "an index expression is past the limit of %d levels or %d parts",
                 TW_IX_MAX_DEPTH, TW_IX_MAX_WEIGHT);
    if (e->kind == TW_IX_VAR || e->kind == TW_IX_SYMBOL) e->leaves = (tw_leaves){TW_COPY(ctx, &e, 1), 1};
    tw_intern_add(ctx, hash, e);
    return e;
}

const tw_ix *tw_ix_binary(tw_context *ctx, tw_ix_kind kind, const tw_ix *a, const tw_ix *b) {
    return tw_ix_intern(ctx, (tw_ix){.kind = kind, .count = 2, .args = (const tw_ix *[]){a, b}});
}

const tw_ix *tw_ix_const(tw_context *ctx, int64_t value) {
    return tw_ix_intern(ctx, (tw_ix){.kind = TW_IX_CONST, .constant = value, .lo = value, .hi = value});
}

static const tw_ix *var_with(tw_context *ctx, int64_t serial, const tw_ix *extent) {
    const int64_t hi = extent->hi == TW_IX_INFINITY ? extent->hi : tw_max(extent->hi, 1) - 1;
    return tw_ix_intern(ctx, (tw_ix){.kind = TW_IX_VAR, .constant = serial, .extent = extent, .hi = hi});
}

const tw_ix *tw_ix_var(tw_context *ctx, const tw_ix *extent) { return var_with(ctx, tw_next_id(ctx), extent); }

const tw_ix *tw_ix_resized(tw_context *ctx, const tw_ix *var, const tw_ix *extent) {
    return var_with(ctx, var->constant, extent);
}

const tw_ix *tw_ix_symbol(tw_context *ctx, int slot, int64_t lo, int64_t hi) {
    return tw_ix_intern(ctx,
                        (tw_ix){.kind = TW_IX_SYMBOL, .constant = slot, .lo = tw_max(lo, -TW_IX_INFINITY), .hi = hi});
}

const tw_ix *tw_ix_parameter(tw_context *ctx, int64_t value, int64_t lo, int64_t hi) {
    const void *identity = TW_NEW(ctx, char, 1);
    return tw_ix_intern(ctx, (tw_ix){.kind = TW_IX_SYMBOL, .constant = value, .payload = identity, .lo = lo, .hi = hi});
}

const tw_ix *tw_ix_opaque(tw_context *ctx, const void *payload, tw_leaves leaves, int depth, int64_t lo, int64_t hi) {
    return tw_ix_intern(ctx, (tw_ix){.kind = TW_IX_OPAQUE,
                                     .payload = payload,
                                     .has_opaque = true,
                                     .leaves = leaves,
                                     .depth = depth,
                                     .lo = tw_max(lo, -TW_IX_INFINITY),
                                     .hi = hi});
}

bool tw_leaves_have(tw_leaves leaves, const tw_ix *leaf) {
    for (int i = 0; i < leaves.count; i++)
        if (leaves.items[i] == leaf) return true;
    return false;
}

bool tw_leaves_have_any(tw_leaves leaves, int count, const tw_ix *const *wanted) {
    for (int i = 0; i < count; i++)
        if (tw_leaves_have(leaves, wanted[i])) return true;
    return false;
}

bool tw_leaves_have_var(tw_leaves leaves) {
    for (int i = 0; i < leaves.count; i++)
        if (leaves.items[i]->kind == TW_IX_VAR) return true;
    return false;
}

/* Writes the union to `out` unless that is NULL, and returns its size. */
static int merge(tw_leaves a, tw_leaves b, const tw_ix **out) {
    int count = 0;
    for (int i = 0, j = 0; i < a.count || j < b.count; count++) {
        const bool from_a = j == b.count || (i < a.count && a.items[i]->id <= b.items[j]->id);
        const tw_ix *next = from_a ? a.items[i++] : b.items[j++];
        if (from_a && j < b.count && b.items[j] == next) j++;
        if (out) out[count] = next;
    }
    return count;
}

tw_leaves tw_leaves_union(tw_context *ctx, tw_leaves a, tw_leaves b) {
    const int count = merge(a, b, NULL);
    if (count == a.count) return a;
    if (count == b.count) return b;
    const tw_ix **items = TW_NEW(ctx, const tw_ix *, count);
    merge(a, b, items);
    return (tw_leaves){items, count};
}

tw_leaves tw_leaves_without(tw_context *ctx, tw_leaves leaves, int count, const tw_ix *const *removed) {
    const tw_ix **items = TW_NEW(ctx, const tw_ix *, leaves.count);
    int kept = 0;
    for (int i = 0; i < leaves.count; i++)
        if (!tw_leaves_have((tw_leaves){removed, count}, leaves.items[i])) items[kept++] = leaves.items[i];
    return (tw_leaves){items, kept};
}
