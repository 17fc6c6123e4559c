/* Splitting reductions over workgroups. Each part stores its own total and a second kernel adds them in a fixed order,
 * so the result has the same bits on every run. The init and the epilogue belong to that second kernel alone. */
#include "lower/nest/strategy.h"

enum { PART_ALIGNMENT = 64 };

static bool same_extents(tw_ix_list a, tw_ix_list b) {
    for (int i = 0; i < a.count && a.count == b.count; i++)
        if (a.items[i]->extent != b.items[i]->extent) return false;
    return a.count == b.count;
}

bool tw_can_split(const tw_nest *nest) {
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

tw_nest tw_split_nest(const tw_nest *nest, int parts, tw_nest *merge) {
    tw_context *ctx = nest->ctx;
    const tw_stage_list stages = tw_nest_stages(nest);
    bool is_innermost;
    const int cut = loop_to_split(ctx, &stages.items[0], parts, &is_innermost);
    const tw_ix *extent = stages.items[0].loops.items[cut]->extent;
    const int64_t alignment = is_innermost ? PART_ALIGNMENT : 1;
    const tw_ix *length = tw_ix_times(ctx, tw_ix_ceil_div(ctx, extent, tw_ix_const(ctx, parts * alignment)), alignment);
    const tw_ix *count = tw_ix_is_const(length) ? tw_ix_ceil_div(ctx, extent, length) : tw_ix_const(ctx, parts);
    const tw_ix *part = tw_ix_var(ctx, count), *start = tw_ix_mul(ctx, part, length);
    const tw_ix *inside =
        tw_ix_var(ctx, tw_ix_max(ctx, tw_ix_min(ctx, length, tw_ix_sub(ctx, extent, start)), tw_ix_const(ctx, 0)));

    tw_leaves leaves = {0};
    TW_EACH (stage, stages) leaves = tw_leaves_union(ctx, leaves, stage->term->leaves);
    tw_nest partial = *nest;
    partial.whole = nest;
    partial.plan.parts = (int)count->constant;
    partial.loops = tw_filter_loops(ctx, nest->loops, leaves, true);
    partial.outputs = (tw_output_list){0};
    TW_PUSH(ctx, partial.grid, part);
    const tw_ix *offset = part;
    TW_EACH (loop, partial.loops) offset = tw_ix_add(ctx, tw_ix_mul(ctx, offset, (*loop)->extent), *loop);

    tw_rewriter merged = {ctx};
    TW_EACH (stage, stages) {
        const tw_type type = stage->result->type;
        const tw_ix_list loops = {TW_COPY(ctx, stage->loops.items, stage->loops.count), stage->loops.count,
                                  stage->loops.count};
        const tw_scalar *term = tw_at(ctx, stage->term, loops.items[cut], tw_ix_add(ctx, start, inside));
        loops.items[cut] = inside;
        const tw_scalar *total = tw_reduce(ctx, loops, stage->op, tw_identity(ctx, stage->op, type), term);
        const bool widens = tw_type_is_float(type);
        const tw_buffer *totals = tw_scratch_buffer(nest, widens ? tw_wide_type(type) : type,
                                                    tw_ix_mul(ctx, count, tw_ix_volume(ctx, partial.loops)));
        TW_PUSH(ctx, partial.outputs,
                ((tw_output){totals, {offset, tw_scalar_bool(ctx, true), widens ? tw_widen(ctx, total) : total}}));

        const tw_ix *each = tw_ix_var(ctx, count);
        const tw_scalar *init = tw_rewrite(&merged, stage->init);
        total = tw_reduce(ctx, (tw_ix_list){&each, 1, 1}, stage->op, widens ? tw_widen(ctx, init) : init,
                          tw_load(ctx, totals, tw_ix_substitute(ctx, offset, part, each)));
        tw_bind_scalar(&merged, stage->result, tw_narrow(ctx, total, type));
    }
    *merge = *nest;
    merge->outputs = tw_rewrite_outputs(&merged, nest->outputs);
    return partial;
}
