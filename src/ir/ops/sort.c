/* Sorting, out of ops in which every element finds its own origin. Short runs are ordered by comparing all pairs, and
 * then merged two at a time by binary searches. */
#include "ir/ops/internal.h"

#include <math.h>

enum { FIRST_RUN = 64, GREATEST_F8E4M3FN = 448 };

typedef struct {
    tw_graph_builder *b;
    tw_ordering o; /* with the tensors as far as they are ordered */
    const tw_ix *length;
    const tw_check *check;
} sorter;

static tw_walk begin(const sorter *s, const tw_ix *const *shape, const tw_ix *steps) {
    return tw_begin_walk(s->b, s->o.tensors.items[0]->rank, shape, s->o.dimension, steps);
}

static const tw_tensor *build(const sorter *s, const tw_walk *w, const tw_scalar *value) {
    return tw_build_map(s->b, w->rank, w->loops, value);
}

static const tw_scalar *as_integer(tw_context *ctx, const tw_ix *e, tw_type type) {
    return tw_scalar_unary(ctx, TW_OP_INDEX_CAST, type, tw_scalar_index(ctx, TW_INDEX, e));
}

/* Comparing */

/* The comparison's arguments for the elements at two positions, which are first moved inside the row. */
static const tw_scalar **keys_at(const sorter *s, const tw_walk *w, const tw_ix *first, const tw_ix *second) {
    tw_context *ctx = s->b->ctx;
    const tw_ix *at[] = {first, second}, *last = tw_ix_plus(ctx, s->length, -1);
    const tw_scalar **keys = TW_NEW(ctx, const tw_scalar *, 2 * (size_t)s->o.tensors.count);
    for (int i = 0; i < 2 * s->o.tensors.count; i++)
        keys[i] = tw_read_along(ctx, w, s->o.tensors.items[i / 2],
                                tw_ix_min(ctx, tw_ix_max(ctx, at[i % 2], tw_ix_const(ctx, 0)), last));
    return keys;
}

/* Whether the comparison puts the two elements one way round and not the other; *forward says which. */
static const tw_scalar *comparison_orders(const sorter *s, const tw_scalar *const *keys, const tw_scalar **forward) {
    const int count = 2 * s->o.key_count;
    const tw_scalar **swapped = TW_NEW(s->b->ctx, const tw_scalar *, count);
    for (int i = 0; i < count; i++) swapped[i] = keys[i ^ 1];
    *forward = tw_call_back(s->b, s->o.before, count, keys);
    return tw_scalar_binary(s->b->ctx, TW_OP_XORI, *forward, tw_call_back(s->b, s->o.before, count, swapped));
}

/* Whether the comparison, given two elements that differ only in one key, ties NaN with a number. */
static const tw_scalar *ties_nan(const sorter *s, const tw_scalar *const *keys, int key) {
    tw_context *ctx = s->b->ctx;
    const tw_scalar **probe = TW_NEW(ctx, const tw_scalar *, 2 * (size_t)s->o.key_count), *forward;
    for (int i = 0; i < 2 * s->o.key_count; i++)
        probe[i] = tw_type_is_float(keys[i]->type) ? tw_scalar_float(ctx, keys[i]->type, i == 2 * key ? NAN : 1)
                                                   : keys[i & ~1];
    return tw_test_not(ctx, comparison_orders(s, probe, &forward));
}

/* Unless the comparison gives NaN a place, NaN counts as greater than any number, as in NumPy and PyTorch. No value is,
 * so the comparison is shown the greatest one for NaN and zero for a number that meets it. */
static const tw_scalar **with_nan_greatest(const sorter *s, const tw_scalar *const *keys) {
    tw_context *ctx = s->b->ctx;
    const tw_scalar **shown = TW_COPY(ctx, keys, 2 * (size_t)s->o.key_count);
    for (int i = 0; i < 2 * s->o.key_count; i += 2) {
        const tw_type type = keys[i]->type;
        if (!tw_type_is_float(type)) continue;
        const tw_scalar *ties = ties_nan(s, keys, i / 2), *lacks_place[2];
        for (int side = 0; side < 2; side++) {
            const tw_scalar *is_nan = tw_scalar_binary(ctx, TW_OP_FUNO, keys[i + side], keys[i + side]);
            lacks_place[side] = tw_is_true(ties) ? is_nan : tw_scalar_if(ctx, is_nan, ties, tw_scalar_bool(ctx, false));
        }
        const tw_scalar *greatest = tw_scalar_float(ctx, type, type == TW_F8E4M3FN ? GREATEST_F8E4M3FN : INFINITY);
        for (int side = 0; side < 2; side++)
            shown[i + side] =
                tw_scalar_select(ctx, lacks_place[side], greatest,
                                 tw_scalar_select(ctx, lacks_place[!side], tw_scalar_zero(ctx, type), keys[i + side]));
    }
    return shown;
}

static const tw_scalar *are_ordered(const sorter *s, const tw_scalar *const *keys, const tw_scalar **forward) {
    if (s->o.key_count) return comparison_orders(s, with_nan_greatest(s, keys), forward);
    *forward = tw_scalar_binary(s->b->ctx, TW_OP_SLT, keys[0], keys[1]);
    return tw_scalar_binary(s->b->ctx, TW_OP_NE, keys[0], keys[1]);
}

static const tw_scalar *goes_before(const sorter *s, const tw_scalar *const *keys, const tw_scalar *is_earlier) {
    tw_context *ctx = s->b->ctx;
    const tw_scalar *forward, *is_decided = are_ordered(s, keys, &forward);
    if (s->o.has_labels)
        is_earlier = tw_scalar_select(ctx, tw_scalar_binary(ctx, TW_OP_EQ, keys[2], keys[3]), is_earlier,
                                      tw_scalar_binary(ctx, TW_OP_SLT, keys[2], keys[3]));
    return tw_scalar_select(ctx, is_decided, forward, is_earlier);
}

/* Moves each tensor's elements to where `origin` has their positions. One outside the row is a fault. */
static void reorder(sorter *s, const tw_tensor *origin) {
    tw_context *ctx = s->b->ctx;
    tw_tensor_list moved = {0};
    TW_EACH (tensor, s->o.tensors) {
        const tw_walk w = begin(s, origin->shape, s->length);
        const tw_ix *position = tw_scalar_to_ix(ctx, tw_scalar_read(ctx, origin, w.loops));
        const tw_scalar *value = tw_read_along(ctx, &w, *tensor, position);
        value = tw_scalar_checked(ctx, tw_test_within(ctx, position, s->length), value, s->check);
        TW_PUSH(ctx, moved, build(s, &w, value));
    }
    s->o.tensors = moved;
}

/* All pairs */

static const tw_ix *run_start(const sorter *s, const tw_walk *w, const tw_ix *run) {
    tw_context *ctx = s->b->ctx;
    if (run == s->length) return tw_ix_const(ctx, 0);
    return tw_ix_mul(ctx, tw_ix_div(ctx, w->loops[w->dimension], run), run);
}

/* For each element, its place in the row once its run is in order. */
static const tw_tensor *places(const sorter *s, const tw_ix *run, tw_type type) {
    tw_context *ctx = s->b->ctx;
    const tw_walk w = begin(s, s->o.tensors.items[0]->shape, run);
    const tw_ix *own = w.loops[w.dimension], *start = run_start(s, &w, run), *other = tw_ix_add(ctx, start, w.step);
    const tw_scalar *counts = tw_test_and(ctx, tw_test_less(ctx, other, s->length),
                                          goes_before(s, keys_at(s, &w, other, own), tw_test_less(ctx, other, own)));
    const tw_scalar *place = tw_end_walk(ctx, &w, as_integer(ctx, start, type),
                                         tw_scalar_binary(ctx, TW_OP_ADDI, tw_scalar_carried(ctx, type, w.token, 0),
                                                          tw_convert_scalar(ctx, counts, type, true)));
    return build(s, &w, place);
}

/* For each place within `shape`, the position of the element that goes there, or -1. */
static const tw_tensor *origins(const sorter *s, const tw_tensor *place, const tw_ix *run, const tw_ix *const *shape) {
    tw_context *ctx = s->b->ctx;
    const tw_type type = place->type;
    const tw_walk w = begin(s, shape, run);
    const tw_ix *other = tw_ix_min(ctx, tw_ix_add(ctx, run_start(s, &w, run), w.step), tw_ix_plus(ctx, s->length, -1));
    const tw_scalar *none = tw_scalar_int(ctx, type, -1);
    const tw_scalar *is_it = tw_scalar_binary(ctx, TW_OP_EQ, tw_read_along(ctx, &w, place, other),
                                              as_integer(ctx, w.loops[w.dimension], type));
    const tw_scalar *update = tw_scalar_binary(ctx, TW_OP_MAXSI, tw_scalar_carried(ctx, type, w.token, 0),
                                               tw_scalar_select(ctx, is_it, as_integer(ctx, other, type), none));
    return build(s, &w, tw_end_walk(ctx, &w, none, update));
}

/* A binary search for the largest count, up to `most`, that passes a test. Each step of its walk settles one bit. */

static int bits_of(int64_t most) { return 64 - __builtin_clzll((uint64_t)most); }
static const tw_ix *search_steps(tw_context *ctx, int64_t most) { return tw_ix_const(ctx, bits_of(most)); }

/* It may exceed `most`, and must then fail the test. The clamps change nothing, but keep its range known. */
static const tw_ix *count_to_try(tw_context *ctx, const tw_walk *w, int64_t most) {
    const int64_t top = INT64_C(1) << (bits_of(most) - 1);
    const tw_scalar *bit =
        tw_scalar_binary(ctx, TW_OP_SHRSI, tw_scalar_int(ctx, TW_I32, top), as_integer(ctx, w->step, TW_I32));
    const tw_scalar *count = tw_scalar_binary(ctx, TW_OP_ORI, tw_scalar_carried(ctx, TW_I32, w->token, 0), bit);
    count = tw_scalar_binary(ctx, TW_OP_MINSI, count, tw_scalar_int(ctx, TW_I32, 2 * top));
    return tw_scalar_to_ix(ctx, tw_scalar_binary(ctx, TW_OP_MAXSI, count, tw_scalar_int(ctx, TW_I32, 1)));
}

static const tw_scalar *end_search(tw_context *ctx, const tw_walk *w, const tw_ix *tried, const tw_scalar *passes) {
    return tw_end_walk(ctx, w, tw_scalar_zero(ctx, TW_I32),
                       tw_scalar_select(ctx, passes, tried->payload, tw_scalar_carried(ctx, TW_I32, w->token, 0)));
}

const tw_tensor *tw_build_counts_below(tw_graph_builder *b, const tw_tensor *keys, const tw_ix *limit) {
    tw_context *ctx = b->ctx;
    const tw_ix *length = keys->shape[0], *values = tw_ix_plus(ctx, limit, 1);
    const tw_walk w = tw_begin_walk(b, 1, &values, 0, search_steps(ctx, length->constant));
    const tw_ix *count = count_to_try(ctx, &w, length->constant);
    const tw_scalar *key = tw_read_along(ctx, &w, keys, tw_ix_plus(ctx, tw_ix_min(ctx, count, length), -1));
    const tw_scalar *is_below = tw_scalar_binary(ctx, TW_OP_SLT, key, tw_scalar_index(ctx, TW_I64, w.loops[0]));
    const tw_scalar *passes = tw_test_and(ctx, tw_test_at_most(ctx, count, length), is_below);
    return tw_build_map(b, 1, w.loops, end_search(ctx, &w, count, passes));
}

/* Merging */

/* The two runs that a place is filled from. The second starts where the first ends, and either may be cut short. */
typedef struct {
    const tw_ix *start, *middle, *end;
} pair;

static pair pair_at(const sorter *s, const tw_walk *w, int64_t run) {
    tw_context *ctx = s->b->ctx;
    const tw_ix *start = run_start(s, w, tw_ix_const(ctx, 2 * run));
    return (pair){start, tw_ix_min(ctx, tw_ix_plus(ctx, start, run), s->length),
                  tw_ix_min(ctx, tw_ix_plus(ctx, start, 2 * run), s->length)};
}

/* For each place, how many elements of the first run are there or before it.  */
static const tw_tensor *count_from_first(const sorter *s, int64_t run) {
    tw_context *ctx = s->b->ctx;
    const tw_walk w = begin(s, s->o.tensors.items[0]->shape, search_steps(ctx, run));
    const pair p = pair_at(s, &w, run);
    const tw_ix *count = count_to_try(ctx, &w, run);
    const tw_ix *last_taken = tw_ix_plus(ctx, tw_ix_add(ctx, p.start, count), -1),
                *first_left = tw_ix_add(ctx, p.middle, tw_ix_sub(ctx, w.loops[w.dimension], last_taken));
    const tw_scalar *exists =
        tw_test_and(ctx, tw_test_less(ctx, last_taken, p.middle), tw_test_at_most(ctx, p.middle, first_left));
    const tw_scalar *is_before = goes_before(s, keys_at(s, &w, last_taken, first_left), tw_scalar_bool(ctx, true));
    const tw_scalar *is_due = tw_scalar_binary(ctx, TW_OP_ORI, tw_test_at_most(ctx, p.end, first_left), is_before);
    return build(s, &w, end_search(ctx, &w, count, tw_test_and(ctx, exists, is_due)));
}

/* A count that rises by 0 or 1 from place to place takes each element once. Any other gets the origin -1. */
static const tw_tensor *merged_origins(const sorter *s, int64_t run, const tw_ix *const *shape) {
    tw_context *ctx = s->b->ctx;
    const tw_tensor *counts = count_from_first(s, run);
    const tw_walk w = begin(s, shape, s->length);
    const pair p = pair_at(s, &w, run);
    const tw_ix *own = w.loops[w.dimension];
    const tw_scalar *count = tw_read_along(ctx, &w, counts, own);
    const tw_scalar *before =
        tw_scalar_if(ctx, tw_test_less(ctx, p.start, own), tw_read_along(ctx, &w, counts, tw_ix_plus(ctx, own, -1)),
                     tw_scalar_zero(ctx, TW_I32));
    const tw_scalar *rise = tw_scalar_binary(ctx, TW_OP_SUBI, count, before), *one = tw_scalar_int(ctx, TW_I32, 1);
    const tw_scalar *in_first = tw_scalar_binary(ctx, TW_OP_ADDI, as_integer(ctx, p.start, TW_I32), before);
    const tw_ix *if_none_taken = tw_ix_add(ctx, p.middle, tw_ix_sub(ctx, own, p.start));
    const tw_scalar *in_second = tw_scalar_binary(ctx, TW_OP_SUBI, as_integer(ctx, if_none_taken, TW_I32), count);
    const tw_scalar *origin = tw_scalar_select(ctx, tw_scalar_binary(ctx, TW_OP_EQ, rise, one), in_first, in_second);
    const tw_scalar *none = tw_scalar_int(ctx, TW_I32, -1);
    return build(s, &w, tw_scalar_select(ctx, tw_scalar_binary(ctx, TW_OP_ULE, rise, one), origin, none));
}

tw_tensor_list tw_build_top(tw_graph_builder *b, const tw_ordering *o, const tw_ix *const *shape) {
    tw_context *ctx = b->ctx;
    const tw_ix *const *whole = o->tensors.items[0]->shape;
    TW_EACH (tensor, o->tensors) tw_build_require_same_shape(b, *tensor, o->tensors.items[0]);
    for (int d = 0; d < o->tensors.items[0]->rank; d++)
        tw_build_require(b, tw_test_at_most(ctx, shape[d], whole[d]), "top-k cannot pick {0} of {1}", 2,
                         (const tw_ix *[]){shape[d], whole[d]});
    sorter s = {b, *o, whole[o->dimension],
                tw_build_check(b, tw_build_message(b, "its comparison gives these values no order"))};
    s.o.tensors.items = TW_COPY(ctx, o->tensors.items, o->tensors.count);
    for (int i = 0; i < o->key_count; i++) s.o.tensors.items[i] = tw_build_stored(b, o->tensors.items[i]);
    const bool is_narrow = s.length->hi <= INT32_MAX;
    const bool merges = tw_is_merged(s.length);
    const tw_ix *first_run = merges ? tw_ix_const(ctx, FIRST_RUN) : s.length;
    reorder(&s, origins(&s, places(&s, first_run, is_narrow ? TW_I32 : TW_I64), first_run, merges ? whole : shape));
    for (int64_t run = FIRST_RUN; merges && run < s.length->hi; run *= 2)
        reorder(&s, merged_origins(&s, run, 2 * run < s.length->hi ? whole : shape));
    return s.o.tensors;
}

tw_tensor_list tw_build_top_from(tw_graph_builder *b, const tw_ordering *o, const tw_tensor *const *starts) {
    tw_ordering all = {{0}, o->dimension, o->key_count, o->before, .has_labels = true};
    for (int i = 0; i < 2; i++)
        TW_PUSH(b->ctx, all.tensors,
                tw_build_concat(b, o->dimension, 2, (const tw_tensor *[]){starts[i], o->tensors.items[i]}));
    return tw_build_top(b, &all, starts[0]->shape);
}

const tw_tensor **tw_build_best(tw_graph_builder *b, const tw_ordering *o, const tw_tensor *const *starts) {
    enum { VALUE, LABEL, BEST_VALUE, BEST_LABEL, OPERANDS };
    const int rank = o->tensors.items[0]->rank;
    const tw_ix **dims = tw_build_dims(b->ctx, rank), *kept[TW_MAX_RANK];
    for (int d = 0; d < rank - 1; d++) kept[d] = dims[d + (d >= o->dimension)];
    const tw_operand operands[OPERANDS] = {{o->tensors.items[0], NULL, dims},
                                           {o->tensors.items[1], NULL, dims},
                                           {starts[0], NULL, kept},
                                           {starts[1], NULL, kept}};
    tw_structured reduction = {rank, 2, 2, dims, .operands = operands};
    tw_build_structured_begin(b, &reduction);
    const tw_scalar *const *in = reduction.elements;
    const tw_scalar *is_better = tw_call_back(b, o->before, 2, (const tw_scalar *[]){in[VALUE], in[BEST_VALUE]});
    const tw_scalar *yields[] = {tw_scalar_select(b->ctx, is_better, in[VALUE], in[BEST_VALUE]),
                                 tw_scalar_select(b->ctx, is_better, in[LABEL], in[BEST_LABEL])};
    return tw_build_structured_end(b, &reduction, yields);
}

const tw_tensor *tw_build_positions(tw_graph_builder *b, const tw_tensor *like, int dimension, tw_type type) {
    const tw_ix **loops = tw_build_loops(b, like->rank, like->shape);
    const tw_scalar *position = tw_scalar_index(b->ctx, TW_INDEX, loops[dimension]);
    return tw_build_map(b, like->rank, loops, tw_convert_scalar(b->ctx, position, type, false));
}
