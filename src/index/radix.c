/* Reading a map as numbers whose digits are loops, to tell whether it is one to one and to invert it. */
#include "index/radix.h"

enum { MAX_SPLITS = 32 };

int tw_ix_position(tw_ix_list list, const tw_ix *e) {
    for (int i = 0; i < list.count; i++)
        if (list.items[i] == e) return i;
    return -1;
}

const tw_ix *tw_ix_volume(tw_context *ctx, tw_ix_list loops) {
    const tw_ix *volume = tw_ix_const(ctx, 1);
    TW_EACH (loop, loops) volume = tw_ix_mul(ctx, volume, (*loop)->extent);
    return volume;
}

bool tw_find_loop_split(tw_context *ctx, const tw_ix *e, tw_ix_list vars, tw_loop_split *out) {
    if (!tw_leaves_have_any(e->leaves, vars.count, vars.items)) return false;
    if ((e->kind == TW_IX_DIV || e->kind == TW_IX_MOD) && tw_ix_position(vars, e->args[0]) >= 0 &&
        !tw_leaves_have_var(e->args[1]->leaves)) {
        const tw_ix *parts = tw_ix_exact_quotient(ctx, e->args[0]->extent, e->args[1]);
        if (parts) {
            const tw_ix *outer = tw_ix_var(ctx, parts), *inner = tw_ix_var(ctx, e->args[1]);
            *out = (tw_loop_split){e->args[0], outer, inner, tw_ix_add(ctx, tw_ix_mul(ctx, outer, e->args[1]), inner)};
            return true;
        }
    }
    for (int i = 0; i < e->count; i++)
        if (tw_find_loop_split(ctx, e->args[i], vars, out)) return true;
    return false;
}

typedef struct {
    tw_context *ctx;
    tw_ix_list digits;       /* the loops after splitting */
    tw_ix_list loops, index; /* both in terms of the digits */
    const tw_ix **inverse;   /* of each digit that has been met */
    tw_map_traits traits;
} analysis;

static void split_into_digits(analysis *a) {
    tw_loop_split split;
    for (int i = 0, splits = 0; i < a->index.count && splits < MAX_SPLITS; i++) {
        if (!tw_find_loop_split(a->ctx, a->index.items[i], a->digits, &split)) continue;
        a->digits.items[tw_ix_position(a->digits, split.var)] = split.outer;
        TW_PUSH(a->ctx, a->digits, split.inner);
        TW_EACH (e, a->index) *e = tw_ix_substitute(a->ctx, *e, split.var, split.value);
        TW_EACH (e, a->loops) *e = tw_ix_substitute(a->ctx, *e, split.var, split.value);
        splits++;
        i = -1;
    }
}

/* The unused digit whose stride in `e` is `stride`; or with NULL, the one with the least constant stride. */
static int find_digit(const analysis *a, const tw_ix *e, const tw_ix *stride) {
    int found = -1;
    int64_t least = INT64_MAX;
    for (int i = 0; i < a->digits.count; i++) {
        const tw_ix *own = a->inverse[i] ? NULL : tw_ix_stride(a->ctx, e, a->digits.items[i]);
        if (!own || tw_ix_equals(own, 0)) continue;
        if (own == stride) return i;
        if (stride || !tw_ix_is_const(own) || own->constant < 0 || own->constant > least) continue;
        least = own->constant;
        found = i;
    }
    return found;
}

/* Takes `e` apart as an offset plus a number whose digits are loops. */
static void analyse_dimension(analysis *a, const tw_ix *e, const tw_ix *target) {
    tw_context *ctx = a->ctx;
    int digit = find_digit(a, e, NULL);
    const tw_ix *stride = digit < 0 ? tw_ix_const(ctx, 1) : tw_ix_stride(ctx, e, a->digits.items[digit]);
    const bool is_dense = tw_ix_equals(stride, 1);
    while (digit >= 0) {
        const tw_ix *var = a->digits.items[digit];
        a->inverse[digit] = tw_ix_mod(ctx, tw_ix_div(ctx, target, stride), var->extent);
        e = tw_ix_sub(ctx, e, tw_ix_mul(ctx, stride, var));
        stride = tw_ix_mul(ctx, stride, var->extent);
        digit = find_digit(a, e, stride);
    }
    const tw_ix *extent = target->kind == TW_IX_VAR ? target->extent : NULL;
    a->traits.is_injective &= !tw_leaves_have_var(e->leaves) && !e->has_opaque;
    a->traits.covers &= is_dense && extent && tw_ix_at_most(ctx, e, tw_ix_const(ctx, 0)) &&
                        tw_ix_at_most(ctx, extent, tw_ix_add(ctx, e, stride));
    a->traits.is_bijective &= is_dense && tw_ix_equals(e, 0) && extent == stride;
}

static tw_map_traits analyse(tw_context *ctx, tw_ix_list loops, tw_ix_list index, const tw_ix *const *targets) {
    analysis a = {ctx, .index = index, .traits = {true, true, true, TW_NEW(ctx, const tw_ix *, loops.count)}};
    TW_EACH (loop, loops) {
        TW_PUSH(ctx, a.digits, *loop);
        TW_PUSH(ctx, a.loops, *loop);
    }
    split_into_digits(&a);
    a.inverse = TW_NEW(ctx, const tw_ix *, a.digits.count);
    for (int i = 0; i < index.count; i++) analyse_dimension(&a, a.index.items[i], targets[i]);

    for (int i = 0; i < loops.count; i++) {
        int digits = 0, met = 0;
        const tw_ix *value = tw_ix_const(ctx, 0);
        for (int d = 0; d < a.digits.count; d++) {
            if (!tw_leaves_have(a.loops.items[i]->leaves, a.digits.items[d])) continue;
            digits++;
            if (!a.inverse[d]) continue;
            met++;
            value = tw_ix_add(ctx, value,
                              tw_ix_mul(ctx, tw_ix_stride(ctx, a.loops.items[i], a.digits.items[d]), a.inverse[d]));
        }
        a.traits.is_injective &= met == 0 || met == digits;
        a.traits.inverse[i] = met ? value : NULL;
    }
    a.traits.covers &= a.traits.is_injective;
    a.traits.is_bijective &= a.traits.is_injective;
    return a.traits;
}

tw_map_traits tw_analyse_map(tw_context *ctx, tw_ix_list loops, int rank, const tw_ix *const *index,
                             const tw_ix *const *targets) {
    tw_ix_list kept = {0}, vars = {0}, shape = {0};
    for (int i = 0; i < rank; i++) {
        if (!index[i]) continue;
        TW_PUSH(ctx, kept, index[i]);
        TW_PUSH(ctx, vars, targets[i]);
        TW_PUSH(ctx, shape, targets[i]->extent);
    }
    const tw_ix *position = tw_ix_linearise(ctx, kept.count, kept.items, shape.items);
    bool is_inside = true;
    for (int i = 0; i < kept.count; i++)
        is_inside &= tw_ix_nonnegative(ctx, kept.items[i]) &&
                     tw_ix_at_most(ctx, tw_ix_plus(ctx, kept.items[i], 1), shape.items[i]);
    const tw_map_traits by_dimension = analyse(ctx, loops, kept, vars.items);
    if (by_dimension.is_injective || !is_inside) return by_dimension;

    /* A reshape whose groups do not line up is still one number. */
    const tw_ix *flat = tw_ix_var(ctx, tw_ix_product(ctx, shape.count, shape.items));
    const tw_map_traits whole = analyse(ctx, loops, (tw_ix_list){&position, 1, 1}, &flat);
    for (int i = 0; i < loops.count; i++)
        if (whole.inverse[i])
            whole.inverse[i] = tw_ix_substitute(ctx, whole.inverse[i], flat,
                                                tw_ix_linearise(ctx, vars.count, vars.items, shape.items));
    return whole;
}
