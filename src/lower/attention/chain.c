#include "lower/attention/chain.h"

#include <math.h>

typedef struct {
    tw_attention attention;
    const tw_scalar *queries, *keys;
    tw_ix_list query_loops, column_loops, batch_loops;
} sorted;

static const char *sort(const tw_nest *nest, sorted *s) {
    tw_context *ctx = nest->ctx;
    const tw_stage_list stages = tw_nest_stages(nest);
    const tw_attention *a = &s->attention;
    if (!stages.count || !tw_match_attention(ctx, stages.items[stages.count - 1].result, &s->attention))
        return "it is no softmax between two contractions";
    const tw_ix_list keys = a->output.loops;
    const tw_scalar *const *factors = a->products.term->args;
    const int key_side = tw_leaves_have_any(factors[1]->leaves, keys.count, keys.items);
    s->keys = factors[key_side];
    s->queries = factors[!key_side];
    const tw_leaves of_weights =
        tw_leaves_union(ctx, a->score->leaves, tw_leaves_union(ctx, a->max_init->leaves, a->sum_init->leaves));
    s->column_loops = tw_filter_loops(ctx, nest->loops, of_weights, false);
    const tw_ix_list rows = tw_filter_loops(ctx, nest->loops, of_weights, true);
    s->query_loops = tw_filter_loops(ctx, rows, tw_leaves_union(ctx, s->keys->leaves, a->value->leaves), false);
    /* Heads that share their keys stay apart, so that a mask is linear in the query. */
    enum { FILLS_A_TILE = 32 };
    if (s->query_loops.count > 1 && tw_size_estimate(s->query_loops.items[s->query_loops.count - 1]) >= FILLS_A_TILE)
        s->query_loops = tw_some_loops(s->query_loops, s->query_loops.count - 1, s->query_loops.count);
    s->batch_loops = tw_filter_loops(ctx, rows, (tw_leaves){s->query_loops.items, s->query_loops.count}, false);

    if (tw_leaves_have_any(s->queries->leaves, keys.count, keys.items))
        return "both factors of its scores depend on the key";
    if (tw_ix_volume(ctx, s->column_loops)->hi > TW_MAX_HEAD_SIZE ||
        tw_ix_volume(ctx, a->products.loops)->hi > TW_MAX_HEAD_SIZE)
        return "a head has more than 256 elements";
    tw_rewriter without = {ctx};
    tw_bind_scalar(&without, a->output.result, a->output.init);
    const tw_output_list epilogue = tw_rewrite_outputs(&without, nest->outputs);
    TW_EACH (output, epilogue)
        if (tw_scalar_contains(output->element.value, TW_SCALAR_FOLD)) return "its epilogue has a reduction";
    return NULL;
}

const char *tw_why_not_chain(const tw_nest *nest) { return sort(nest, &(sorted){0}); }

tw_chain tw_analyse_chain(const tw_nest *nest) {
    tw_context *ctx = nest->ctx;
    sorted s = {0};
    sort(nest, &s);
    const tw_attention *a = &s.attention;
    tw_rewriter merger = {ctx};
    tw_chain c = {.max_op = a->max_op, .weight_type = a->weight_type, .zeroes_empty_rows = a->zeroes_empty_rows};
    c.plan = nest->plan;
    c.batch = tw_add_axis(&c.plan, &merger, "batch", s.batch_loops, false);
    c.query = tw_add_axis(&c.plan, &merger, "query", s.query_loops, false);
    c.column = tw_add_axis(&c.plan, &merger, "column", s.column_loops, false);
    c.key = tw_add_axis(&c.plan, &merger, "key", a->output.loops, true);
    c.depth = tw_add_axis(&c.plan, &merger, "depth", tw_in_memory_order(ctx, a->products.loops, s.keys), true);
    c.queries = tw_widen(ctx, tw_rewrite(&merger, s.queries));
    c.keys = tw_widen(ctx, tw_rewrite(&merger, s.keys));
    c.values = tw_widen(ctx, tw_rewrite(&merger, a->value));
    c.max_init = tw_rewrite(&merger, a->max_init);
    c.sum_init = tw_rewrite(&merger, a->sum_init);
    c.product = tw_placeholder(ctx, TW_F32);
    c.sum = tw_placeholder(ctx, TW_F32);
    const tw_reduction *sums[] = {&a->products, &a->output};
    for (int i = 0; i < 2; i++) {
        const tw_scalar *total =
            tw_scalar_binary(ctx, TW_OP_ADDF, tw_widen(ctx, tw_rewrite(&merger, sums[i]->init)), i ? c.sum : c.product);
        tw_bind_scalar(&merger, sums[i]->result, tw_narrow(ctx, total, sums[i]->result->type));
    }
    c.score = tw_rewrite(&merger, a->score);
    c.outputs = tw_rewrite_outputs(&merger, nest->outputs);
    return c;
}

static bool is_minus_infinity(const tw_scalar *s) { return s->kind == TW_SCALAR_CONST && s->value.real == -INFINITY; }

/* Only a select hides a score whatever it is: adding -inf to a NaN or to +inf does not. */
const tw_scalar *tw_chain_masks(tw_context *ctx, const tw_scalar *score, tw_ix_list axes, const tw_scalar **is_unmasked,
                                tw_rewriter *inside) {
    *is_unmasked = tw_scalar_bool(ctx, false);
    const bool is_choice = tw_is_op(score, TW_OP_SELECT) || score->kind == TW_SCALAR_IF;
    if (!is_choice || score->args[0]->kind != TW_SCALAR_TEST ||
        (!is_minus_infinity(score->args[1]) && !is_minus_infinity(score->args[2])))
        return *is_unmasked;
    const bool keeps_if_true = is_minus_infinity(score->args[2]);
    const tw_ix *test = score->args[0]->index[0], *opposite = tw_ix_plus(ctx, tw_ix_times(ctx, test, -1), -1);
    *is_unmasked = tw_holds_throughout(ctx, keeps_if_true ? test : opposite, axes);
    tw_bind_scalar(inside, score->args[0], tw_scalar_bool(ctx, keeps_if_true));
    return tw_holds_throughout(ctx, keeps_if_true ? opposite : test, axes);
}

static const tw_scalar *is_empty_row(tw_context *ctx, const tw_scalar *largest) {
    return tw_scalar_binary(ctx, TW_OP_FOEQ, largest, tw_scalar_float(ctx, TW_F32, -INFINITY));
}

const tw_scalar *tw_chain_shift(tw_context *ctx, const tw_scalar *largest) {
    return tw_scalar_select(ctx, is_empty_row(ctx, largest), tw_scalar_zero(ctx, TW_F32), largest);
}

const tw_scalar *tw_chain_divisor(tw_context *ctx, const tw_chain *chain, const tw_scalar *largest,
                                  const tw_scalar *total, const tw_scalar *sum_init) {
    /* In the source, a row of -inf alone gives -inf minus -inf. With no keys at all there is nothing to divide. */
    const tw_scalar *one = tw_scalar_float(ctx, TW_F32, 1),
                    *divisor = tw_scalar_binary(ctx, TW_OP_ADDF, total, sum_init);
    divisor = tw_scalar_select(ctx, is_empty_row(ctx, largest), tw_scalar_float(ctx, TW_F32, NAN), divisor);
    if (chain->zeroes_empty_rows)
        divisor =
            tw_scalar_select(ctx, tw_scalar_binary(ctx, TW_OP_FOEQ, total, tw_scalar_zero(ctx, TW_F32)), one, divisor);
    return tw_scalar_select(ctx, tw_test_less(ctx, tw_ix_const(ctx, 0), chain->key->extent), divisor, one);
}
