/* Splitting reductions over workgroups. Each part stores its own total or state, and a second kernel merges them in a
 * fixed order, so the result has the same bits on every run. The init and the epilogue belong to that second kernel
 * alone. */
#include "lower/nest/strategy.h"

enum { PART_ALIGNMENT = 64 };

static bool same_extents(tw_ix_list a, tw_ix_list b) {
    for (int i = 0; i < a.count && a.count == b.count; i++)
        if (a.items[i]->extent != b.items[i]->extent) return false;
    return a.count == b.count;
}

bool tw_can_split(const tw_nest *nest, tw_strategy strategy) {
    if (strategy == TW_STRATEGY_ATTENTION) return !nest->is_tiled && !nest->grid.count;
    const tw_stage_list stages = tw_nest_stages(nest);
    TW_EACH (stage, stages)
        if (tw_scalar_contains(stage->term, TW_SCALAR_FOLD) || !same_extents(stage->loops, stages.items[0].loops))
            return false;
    return stages.count && !nest->is_tiled && !nest->grid.count;
}

/* The outermost loop that is long enough, else the longest. */
static int loop_to_split(tw_context *ctx, const tw_reduction *stage, int parts, bool *is_innermost) {
    const tw_scalar *load = tw_main_load(ctx, stage->term);
    const tw_ix_list loops = load ? tw_sort_loops(ctx, stage->loops, load->index[0]) : stage->loops;
    int best = 0;
    for (int i = 1; i < loops.count && tw_size_estimate(loops.items[best]) < parts; i++)
        if (tw_size_estimate(loops.items[i]) > tw_size_estimate(loops.items[best])) best = i;
    *is_innermost = best == loops.count - 1;
    return tw_ix_position(stage->loops, loops.items[best]);
}

typedef struct {
    const tw_nest *nest;
    tw_nest partial;
    int cut;                               /* the position of the loop that is split, in each reduction */
    const tw_ix *part, *inside, *position; /* which part, how far into that, and so where in the loop */
    tw_rewriter merged;                    /* from the whole's reductions to those that merge the parts */
} splitting;

static splitting start_splitting(const tw_nest *nest, const tw_reduction *stage, int parts, tw_leaves leaves) {
    tw_context *ctx = nest->ctx;
    bool is_innermost;
    splitting s = {nest, *nest, loop_to_split(ctx, stage, parts, &is_innermost), .merged = {ctx}};
    const tw_ix *extent = stage->loops.items[s.cut]->extent;
    const int64_t alignment = is_innermost ? PART_ALIGNMENT : 1;
    const tw_ix *length = tw_ix_times(ctx, tw_ix_ceil_div(ctx, extent, tw_ix_const(ctx, parts * alignment)), alignment);
    s.part = tw_ix_var(ctx, tw_ix_is_const(length) ? tw_ix_ceil_div(ctx, extent, length) : tw_ix_const(ctx, parts));
    const tw_ix *start = tw_ix_mul(ctx, s.part, length);
    s.inside =
        tw_ix_var(ctx, tw_ix_max(ctx, tw_ix_min(ctx, length, tw_ix_sub(ctx, extent, start)), tw_ix_const(ctx, 0)));
    s.position = tw_ix_add(ctx, start, s.inside);
    s.partial.whole = nest;
    s.partial.plan.parts = (int)s.part->extent->constant;
    s.partial.loops = tw_filter_loops(ctx, nest->loops, leaves, true);
    s.partial.outputs = (tw_output_list){0};
    TW_PUSH(ctx, s.partial.grid, s.part);
    return s;
}

/* `term`, which is of the loops of `stage`, reduced over one part of those. */
static const tw_scalar *over_part(const splitting *s, const tw_reduction *stage, tw_opcode op, const tw_scalar *init,
                                  const tw_scalar *term) {
    tw_context *ctx = s->nest->ctx;
    const tw_ix_list loops = {TW_COPY(ctx, stage->loops.items, stage->loops.count), stage->loops.count,
                              stage->loops.count};
    term = tw_at(ctx, term, loops.items[s->cut], s->position);
    loops.items[s->cut] = s->inside;
    return tw_reduce(ctx, loops, op, init, term);
}

/* Has each part store `total`, once for each value of the loops among `leaves`, and returns the load of that. */
static const tw_scalar *pass_on(splitting *s, const tw_scalar *total, tw_leaves leaves) {
    tw_context *ctx = s->nest->ctx;
    const tw_ix *offset = s->part, *size = s->part->extent;
    const tw_scalar *guard = tw_scalar_bool(ctx, true);
    TW_EACH (loop, s->partial.loops) {
        if (tw_leaves_have(leaves, *loop)) {
            offset = tw_ix_add(ctx, tw_ix_mul(ctx, offset, (*loop)->extent), *loop);
            size = tw_ix_mul(ctx, size, (*loop)->extent);
        } else {
            guard = tw_test_and(ctx, guard, tw_test_less(ctx, *loop, tw_ix_const(ctx, 1)));
        }
    }
    const tw_buffer *totals = tw_scratch_buffer(s->nest, total->type, size);
    TW_PUSH(ctx, s->partial.outputs, ((tw_output){totals, {offset, guard, total}}));
    return tw_load(ctx, totals, offset);
}

static const tw_scalar *over_parts(const splitting *s, tw_opcode op, const tw_scalar *init, const tw_scalar *term) {
    const tw_ix *each = tw_ix_var(s->nest->ctx, s->part->extent);
    return tw_reduce(s->nest->ctx, (tw_ix_list){&each, 1, 1}, op, init, tw_at(s->nest->ctx, term, s->part, each));
}

static void split_stage(splitting *s, const tw_reduction *stage, tw_leaves leaves) {
    tw_context *ctx = s->nest->ctx;
    const tw_type type = stage->result->type;
    const bool widens = tw_type_is_float(type);
    const tw_scalar *total = over_part(s, stage, stage->op, tw_identity(ctx, stage->op, type), stage->term),
                    *init = tw_rewrite(&s->merged, stage->init);
    total = over_parts(s, stage->op, widens ? tw_widen(ctx, init) : init,
                       pass_on(s, widens ? tw_widen(ctx, total) : total, leaves));
    tw_bind_scalar(&s->merged, stage->result, tw_narrow(ctx, total, type));
}

static const tw_scalar *times(tw_context *ctx, const tw_scalar *a, const tw_scalar *b) {
    return b ? tw_scalar_binary(ctx, TW_OP_MULF, a, b) : a;
}

static const tw_scalar *weight_of(tw_context *ctx, const tw_scalar *score, const tw_scalar *largest) {
    return tw_scalar_unary(ctx, TW_OP_EXP, TW_F32,
                           tw_scalar_binary(ctx, TW_OP_SUBF, score, tw_chain_shift(ctx, largest)));
}

/* Each part has a state of its own, which the merge brings to the largest score of all. */
static void split_state(splitting *s, const tw_derived_chain *c, tw_output_list *outputs) {
    tw_context *ctx = s->nest->ctx;
    const tw_reduction *keys = &c->output;
    const tw_scalar *zero = tw_scalar_zero(ctx, TW_F32), *lowest = tw_identity(ctx, TW_OP_MAXIMUMF, TW_F32);
    const tw_scalar *const *factors = keys->term->args;
    const tw_leaves of_rows = factors[factors[0] == c->value]->leaves;
    const tw_scalar *largest = over_part(s, keys, c->max_op, lowest, c->score),
                    *power = weight_of(ctx, c->score, largest);
    const tw_scalar *term = times(ctx, tw_widen(ctx, tw_narrow(ctx, times(ctx, power, c->factor), c->weight_type)),
                                  tw_widen(ctx, c->value));
    const tw_scalar *weighted = pass_on(s, over_part(s, keys, TW_OP_ADDF, zero, term), keys->term->leaves),
                    *total = pass_on(s, over_part(s, keys, TW_OP_ADDF, zero, power), of_rows),
                    *own = pass_on(s, largest, of_rows);

    largest = over_parts(s, c->max_op, lowest, own);
    const tw_scalar *share = weight_of(ctx, own, largest);
    tw_bind_scalar(&s->merged, c->largest, largest);
    tw_bind_scalar(&s->merged, c->total, over_parts(s, TW_OP_ADDF, zero, times(ctx, share, total)));
    weighted =
        times(ctx, over_parts(s, TW_OP_ADDF, zero, times(ctx, share, weighted)), tw_rewrite(&s->merged, c->scale));
    tw_bind_scalar(
        &s->merged, keys->result,
        tw_narrow(ctx, tw_scalar_binary(ctx, TW_OP_ADDF, tw_widen(ctx, keys->init), weighted), keys->result->type));
    outputs->items = TW_COPY(ctx, outputs->items, outputs->count);
    TW_EACH (output, *outputs) {
        const tw_scalar *of_state = tw_in_state(ctx, c, output->element.value);
        if (of_state) output->element.value = of_state;
    }
}

tw_nest tw_split_nest(const tw_nest *nest, tw_strategy strategy, int parts, tw_nest *merge) {
    tw_stage_list stages = tw_nest_stages(nest);
    tw_derived_chain chain = {0};
    if (strategy == TW_STRATEGY_ATTENTION && tw_derive_chain(nest->ctx, stages.items[stages.count - 1].result, &chain))
        stages = (tw_stage_list){&chain.output, 1, 1};
    tw_leaves leaves = {0};
    TW_EACH (stage, stages) leaves = tw_leaves_union(nest->ctx, leaves, stage->term->leaves);
    splitting s = start_splitting(nest, &stages.items[0], parts, leaves);
    *merge = *nest;
    if (chain.largest)
        split_state(&s, &chain, &merge->outputs);
    else
        TW_EACH (stage, stages) split_stage(&s, stage, leaves);
    merge->outputs = tw_rewrite_outputs(&s.merged, merge->outputs);
    return s.partial;
}
