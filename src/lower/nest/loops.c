/* Sorting and merging a nest's loops by how they move through memory. */
#include "lower/nest/nest.h"

tw_ix_list tw_sort_loops(tw_context *ctx, tw_ix_list loops, const tw_ix *offset) {
    tw_ix_list sorted = {TW_NEW(ctx, const tw_ix *, loops.count), loops.count, loops.count};
    int64_t *keys = TW_NEW(ctx, int64_t, loops.count);
    for (int i = 0; i < loops.count; i++) {
        const int64_t stride = tw_stride_estimate(ctx, offset, loops.items[i]), key = stride ? stride : INT64_MAX;
        int at = i;
        for (; at > 0 && keys[at - 1] < key; at--) {
            keys[at] = keys[at - 1];
            sorted.items[at] = sorted.items[at - 1];
        }
        keys[at] = key;
        sorted.items[at] = loops.items[i];
    }
    return sorted;
}

tw_ix_list tw_some_loops(tw_ix_list loops, int begin, int end) {
    return end > begin ? (tw_ix_list){loops.items + begin, end - begin, end - begin} : (tw_ix_list){0};
}

tw_ix_list tw_filter_loops(tw_context *ctx, tw_ix_list loops, tw_leaves leaves, bool wanted) {
    tw_ix_list kept = {0};
    TW_EACH (loop, loops)
        if (tw_leaves_have(leaves, *loop) == wanted) TW_PUSH(ctx, kept, *loop);
    return kept;
}

static bool can_merge(tw_context *ctx, const tw_ix *outer, const tw_ix *inner, tw_ix_list expressions) {
    TW_EACH (e, expressions) {
        const tw_ix *outer_stride = tw_ix_stride(ctx, *e, outer), *inner_stride = tw_ix_stride(ctx, *e, inner);
        if (!outer_stride || !inner_stride || outer_stride != tw_ix_mul(ctx, inner_stride, inner->extent)) return false;
    }
    return true;
}

int tw_contiguous_run(tw_context *ctx, tw_ix_list loops, tw_ix_list expressions) {
    int begin = (int)tw_max(loops.count - 1, 0);
    while (begin > 0 && can_merge(ctx, loops.items[begin - 1], loops.items[begin], expressions)) begin--;
    return begin;
}

typedef struct {
    tw_context *ctx;
    tw_ix_list *expressions;
} index_collector;

static bool collect_index(const tw_scalar *s, void *data) {
    const index_collector *c = data;
    if (s->kind == TW_SCALAR_LOAD || s->kind == TW_SCALAR_TEST || s->kind == TW_SCALAR_INDEX)
        for (int i = 0; i < s->index_count; i++) TW_PUSH(c->ctx, *c->expressions, s->index[i]);
    return true;
}

void tw_collect_indices(tw_context *ctx, const tw_scalar *value, tw_ix_list *expressions) {
    tw_scalar_walk(ctx, value, &(tw_map){0}, collect_index, &(index_collector){ctx, expressions});
}

int64_t tw_volume_estimate(tw_ix_list loops) {
    double volume = 1;
    TW_EACH (loop, loops) volume *= (double)tw_size_estimate(*loop);
    return volume < (double)TW_MAX_SIZE ? (int64_t)volume : TW_MAX_SIZE;
}
