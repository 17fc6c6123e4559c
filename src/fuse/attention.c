/* Finding the ops that make up an attention, which fuse although each alone would be computed many times over. */
#include "fuse/internal.h"
#include "ir/reduction.h"

#include <limits.h>

enum { MAX_OPS = 48, MAX_EXPANSIONS = 8 * MAX_OPS }; /* the search gives up beyond these */

typedef struct {
    tw_fusion *f;
    const tw_node *owner;
    TW_LIST(tw_node *) nodes;
    tw_map members;
    int expansions;
    bool is_in_products;
} region;

static const tw_scalar *expand(tw_rewriter *rewriter, const tw_scalar *s);

/* Inside a contraction, only its initial value is looked into. */
static const tw_scalar *expand_products(region *r, const tw_scalar *value) {
    region inner = {r->f, r->owner, .is_in_products = true};
    return tw_rewrite(&(tw_rewriter){r->f->ctx, expand, &inner}, value);
}

static const tw_scalar *expand(tw_rewriter *rewriter, const tw_scalar *s) {
    region *r = rewriter->data;
    tw_node *node = s->kind == TW_SCALAR_READ ? tw_producer(r->f, s->tensor) : NULL;
    if (!node || ++r->expansions > MAX_EXPANSIONS) return NULL;
    if (node->is_from_indices) return tw_rewrite(rewriter, tw_expand_read(r->f, s));
    if (r->is_in_products || (!node->is_contraction && !node->follows_contraction) || r->nodes.count > MAX_OPS)
        return NULL;
    if (tw_map_visit(rewriter->ctx, &r->members, node)) TW_PUSH(rewriter->ctx, r->nodes, node);
    const tw_scalar *value = tw_expand_read(r->f, s);
    return node->is_contraction ? expand_products(r, value) : tw_rewrite(rewriter, value);
}

static bool is_private(const region *r) {
    TW_EACH (each, r->nodes) {
        const tw_node *node = *each;
        if (node->block != r->owner->block || node->wanted_by != INT_MAX) return false;
        TW_EACH (consumer, node->consumers)
            if (*consumer != r->owner && !tw_map_get(&r->members, *consumer)) return false;
    }
    return true;
}

static bool is_in_range(tw_fusion *f, const tw_scalar *read) {
    for (int i = 0; i < read->index_count; i++)
        if (!tw_is_true(tw_test_within(f->ctx, read->index[i], read->tensor->shape[i]))) return false;
    return true;
}

/* The first product runs for every query and key, so no guard may be what keeps it in range, as a pad's is. */
static bool needs_no_guard(const region *r) {
    TW_EACH (node, r->nodes)
        for (int i = 0; i < (*node)->op->result_count; i++)
            TW_EACH (access, (*node)->accesses[i]) {
                const tw_node *producer = tw_producer(r->f, access->read->tensor);
                if (access->place.is_guarded && producer && tw_map_get(&r->members, producer) &&
                    !is_in_range(r->f, access->read))
                    return false;
            }
    return true;
}

/* Both head sizes must be small and static, since a workgroup keeps whole heads on chip. */
static bool fits_on_chip(tw_fusion *f, const tw_node *node, const tw_attention *attention) {
    tw_ix_list columns = {0};
    for (int i = 0; i < node->op->loop_count; i++)
        if (!node->op->is_reduction[i] && tw_leaves_have(attention->value->leaves, node->loops[i]) &&
            !tw_leaves_have(attention->score->leaves, node->loops[i]))
            TW_PUSH(f->ctx, columns, node->loops[i]);
    return tw_ix_volume(f->ctx, columns)->hi <= TW_MAX_HEAD_SIZE &&
           tw_ix_volume(f->ctx, attention->products.loops)->hi <= TW_MAX_HEAD_SIZE;
}

/* With a query or two, as in decoding, the scores are small beside the keys. Kernels of their own then share a long run
 * of keys among all lanes and workgroups, where the fused one shares only queries. */
static bool pays_to_fuse(tw_fusion *f, const tw_node *node, const tw_attention *attention) {
    enum { FEWEST_QUERIES = 3, MANY_KEYS = 512 };
    tw_ix_list queries = {0};
    for (int i = 0; i < node->op->loop_count; i++)
        if (!node->op->is_reduction[i] && !tw_leaves_have(attention->value->leaves, node->loops[i]))
            TW_PUSH(f->ctx, queries, node->loops[i]);
    return tw_ix_volume(f->ctx, queries)->hi >= FEWEST_QUERIES ||
           tw_ix_volume(f->ctx, attention->output.loops)->lo < MANY_KEYS;
}

void tw_claim_attention(tw_fusion *f, tw_node *node, tw_group *group) {
    tw_context *ctx = f->ctx;
    if (node->op->result_count != 1 || !node->follows_contraction) return;
    tw_reduction output;
    const tw_scalar *value = tw_rewrite(&f->sizes, tw_op_value(ctx, node->op, 0, node->loops));
    if (!tw_match_reduction(ctx, value, &output) || !tw_is_contraction(&output)) return;
    for (int weights = 0; weights < 2; weights++) {
        region r = {f, node};
        const tw_scalar *expanded = tw_rewrite(&(tw_rewriter){ctx, expand, &r}, output.term->args[weights]);
        const tw_scalar *term = tw_scalar_binary(ctx, output.term->op, expanded, output.term->args[1 - weights]);
        tw_attention attention;
        if (!tw_match_attention(ctx, tw_reduce(ctx, output.loops, output.op, output.init, term), &attention) ||
            !is_private(&r) || !needs_no_guard(&r) || !fits_on_chip(f, node, &attention) ||
            !pays_to_fuse(f, node, &attention))
            continue;
        TW_EACH (member, r.nodes) (*member)->attention = group;
        return;
    }
}
