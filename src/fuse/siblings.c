/* Ops that share a kernel although neither needs the other: two products of one factor, reductions that read the same
 * memory, and small elementwise ops where there are many. */
#include "fuse/internal.h"
#include "ir/reduction.h"

#include <limits.h>

enum {
    MAX_STEPS = 16,  /* producers that are looked through, and kernels that are looked at */
    SMALL = 1 << 16, /* elements, that take about as long as a launch */
    MANY_SMALL = 8
};

static bool serves_only_its_consumer(const tw_node *node) {
    return node->consumers.count == 1 && node->wanted_by == INT_MAX && !node->op->is_stored;
}

static tw_ix_list parallel_loops(tw_context *ctx, const tw_node *node) {
    tw_ix_list loops = {0};
    for (int i = 0; i < node->op->loop_count; i++)
        if (!node->op->is_reduction[i]) TW_PUSH(ctx, loops, node->loops[i]);
    return loops;
}

static const tw_ix **point_at(tw_context *ctx, const tw_node *node, tw_ix_list loops) {
    const tw_ix **point = TW_NEW(ctx, const tw_ix *, node->op->loop_count);
    for (int i = 0, next = 0; i < node->op->loop_count; i++)
        if (!node->op->is_reduction[i]) point[i] = tw_ix_plus(ctx, loops.items[next++], 0);
    return point;
}

static bool reduction_at(tw_fusion *f, const tw_node *node, const tw_ix *const *point, tw_reduction *out) {
    return node->op->result_count == 1 && !node->is_chained && !node->owns_chain &&
           tw_match_reduction(f->ctx, tw_rewrite(&f->sizes, tw_op_value(f->ctx, node->op, 0, point)), out);
}

/* Products */

typedef struct {
    tw_fusion *f;
    int steps;
    tw_scalar_list reads; /* all that were met */
    bool only_views;
} search;

static const tw_scalar *look_through(tw_rewriter *rewriter, const tw_scalar *s) {
    search *look = rewriter->data;
    if (s->kind != TW_SCALAR_READ) return NULL;
    const tw_node *node = tw_producer(look->f, s->tensor);
    TW_PUSH(rewriter->ctx, look->reads, s);
    if (!node || node->has_fold || node->home ||
        (look->only_views && (node->cost || !serves_only_its_consumer(node))) || ++look->steps > MAX_STEPS)
        return s;
    return tw_rewrite(rewriter, tw_expand_read(look->f, s));
}

static bool have_same_loops(tw_ix_list loops, const tw_scalar *a, const tw_scalar *b) {
    TW_EACH (loop, loops)
        if (tw_leaves_have(a->leaves, *loop) != tw_leaves_have(b->leaves, *loop)) return false;
    return true;
}

bool tw_are_twins(tw_fusion *f, const tw_node *node, const tw_use *use) {
    tw_context *ctx = f->ctx;
    const tw_group *group = use->group;
    tw_reduction sums[2];
    if (group->stage_count != 1 || !group->loops.count || use->place.is_factor ||
        !reduction_at(f, node, use->point, &sums[0]) || !reduction_at(f, group->stage, group->stage->point, &sums[1]) ||
        sums[0].loops.count != 1 || !tw_same_extents(sums[0].loops, sums[1].loops))
        return false;
    sums[1].term = tw_in_loops(ctx, sums[1].term, sums[1].loops, sums[0].loops);
    for (int i = 0; i < 2; i++)
        sums[i].term = tw_rewrite(&(tw_rewriter){ctx, look_through, &(search){f, .only_views = true}}, sums[i].term);
    const tw_scalar *shared, *own[2];
    if (!tw_share_factor(&sums[0], &sums[1], &shared, own)) return false;
    /* A factor that turns out to be a broadcast, or to read nothing, would cost the other product its strategy. */
    for (int i = 0; i < 2; i++) {
        own[i] = tw_rewrite(&(tw_rewriter){ctx, look_through, &(search){f}}, own[i]);
        if (!tw_scalar_contains(own[i], TW_SCALAR_READ)) return false;
    }
    return have_same_loops(group->loops, own[0], own[1]) &&
           !tw_leaves_have(shared->leaves, group->loops.items[group->loops.count - 1]);
}

/* Reductions */

/* The op with a fold whose epilogue the node is, which may be the node itself; or NULL. */
static const tw_node *fold_behind(const tw_fusion *f, const tw_node *node) {
    for (int steps = 0; node && !node->has_fold && steps < MAX_STEPS; steps++) {
        const tw_node *behind = NULL;
        TW_EACH (access, node->accesses[0]) {
            const tw_node *producer = tw_producer(f, access->read->tensor);
            if (producer && (producer->has_fold || producer->follows_fold) && producer->size == node->size &&
                serves_only_its_consumer(producer))
                behind = producer;
        }
        node = behind;
    }
    return node;
}

static bool read_the_same(tw_fusion *f, const tw_node *const folds[2]) {
    tw_context *ctx = f->ctx;
    const tw_ix_list rows = parallel_loops(ctx, folds[0]);
    tw_reduction sums[2];
    search looks[2] = {{f}, {f}};
    for (int i = 0; i < 2; i++) {
        if (!folds[i] || folds[i]->is_contraction || !tw_same_extents(parallel_loops(ctx, folds[i]), rows) ||
            !reduction_at(f, folds[i], point_at(ctx, folds[i], rows), &sums[i]) ||
            !tw_same_extents(sums[i].loops, sums[0].loops))
            return false;
        tw_rewrite(&(tw_rewriter){ctx, look_through, &looks[i]},
                   tw_in_loops(ctx, sums[i].term, sums[i].loops, sums[0].loops));
    }
    TW_EACH (a, looks[0].reads)
        TW_EACH (b, looks[1].reads)
            if (*a == *b && tw_leaves_have_any((*a)->leaves, sums[0].loops.count, sums[0].loops.items) &&
                (folds[0]->size <= 1 || tw_leaves_have_any((*a)->leaves, rows.count, rows.items)))
                return true;
    return false;
}

/* Small ops */

static bool is_small(const tw_fusion *f, const tw_node *node) {
    return !node->consumers.count && node->wanted_by != INT_MAX && node->size <= SMALL && !fold_behind(f, node) &&
           tw_ix_is_const(tw_ix_volume(f->ctx, parallel_loops(f->ctx, node)));
}

bool tw_has_many_small_ops(const tw_fusion *f) {
    int count = 0;
    TW_EACH (node, f->nodes) count += is_small(f, *node);
    return count >= MANY_SMALL;
}

static bool fits_within(tw_ix_list inner, tw_ix_list outer) {
    for (int i = 0; i < inner.count && inner.count == outer.count; i++)
        if (inner.items[i]->extent->hi > outer.items[i]->extent->hi) return false;
    return inner.count == outer.count;
}

static bool can_wait_for(const tw_node *node, const tw_group *group) {
    TW_EACH (use, node->uses)
        if (use->group->last->position <= group->last->position) return false;
    return node->wanted_by > group->last->position && group->last->block == node->block && !group->updated &&
           !group->last->reads_constants && !group->has_contraction;
}

tw_use tw_find_sibling(tw_fusion *f, const tw_node *node, int most_operands) {
    tw_context *ctx = f->ctx;
    const tw_ix_list loops = parallel_loops(ctx, node);
    const tw_node *fold = fold_behind(f, node);
    if (node->op->update || node->op->is_stored || node->reads_constants || node->op->result_count != 1 ||
        (!fold && !(f->has_many_small_ops && is_small(f, node))))
        return (tw_use){0};
    for (int i = f->groups.count - 1; i >= tw_max(f->groups.count - MAX_STEPS, 0); i--) {
        tw_group *group = f->groups.items[i];
        if (!can_wait_for(node, group)) continue;
        if (fold ? group->sibling_count + 1 < TW_MOST_SIBLINGS && tw_same_extents(loops, group->loops) &&
                       read_the_same(f, (const tw_node *[]){fold, fold_behind(f, group->last)})
                 : is_small(f, group->last) && fits_within(loops, group->loops) &&
                       group->last->leaf_count + group->sibling_leaves + node->leaf_count <= most_operands)
            return (tw_use){group, 0, point_at(ctx, node, group->loops), {1}};
    }
    return (tw_use){0};
}
