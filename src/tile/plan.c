#include "tile/plan.h"

#include "index/radix.h"
#include "ir/reduction.h"

#include <assert.h>

/* Steps keep the order of a fold that may not be reordered only along its outermost loop. */
static bool can_step(tw_context *ctx, const tw_op *root, int loop) {
    bool is_outermost = true, is_reorderable = true;
    for (int i = 0; i < loop; i++) is_outermost &= !root->is_reduction[i];
    for (int i = 0; i < root->result_count; i++)
        is_reorderable &= tw_match_reduction(ctx, root->results[i].value, &(tw_reduction){0});
    return is_outermost || is_reorderable;
}

static void tile_loop(tw_context *ctx, tw_tile_plan *plan, const tw_tiling *tiling, int position) {
    const tw_dispatch *dispatch = plan->dispatch;
    const tw_ix *loop = dispatch->root_loops[position];
    const bool is_reduction = dispatch->root->is_reduction[position];
    if (!loop || position >= tiling->size_count || tiling->sizes[position] <= 0 ||
        (is_reduction && !can_step(ctx, dispatch->root, position)))
        return;
    const int64_t step = tw_min(tiling->sizes[position], tw_max(loop->extent->hi, 1));
    const tw_ix *count = tw_ix_ceil_div(ctx, loop->extent, tw_ix_const(ctx, step)), *number = tw_ix_var(ctx, count);
    const tw_span tile = tw_span_step(ctx, tw_whole(ctx, loop->extent), number, step);
    TW_PUSH(ctx, plan->loops, ((tw_tiled_loop){loop, is_reduction, step, number, tile.offset, tile.size}));
    if (!is_reduction) plan->workgroups = tw_ix_mul(ctx, plan->workgroups, count);
}

tw_tile_plan tw_plan_tiles(tw_context *ctx, const tw_dispatch *dispatch, const tw_tiling *tiling) {
    tw_tile_plan plan = {dispatch, .workgroups = tw_ix_const(ctx, 1), .inner_loops = dispatch->loops,
                         .point = dispatch->loops.items};
    const int count = dispatch->root->loop_count;
    bool *is_placed = TW_NEW(ctx, bool, count);
    for (int i = 0; tiling && i < tiling->order_count + count; i++) {
        const int position = i < tiling->order_count ? tiling->order[i] : i - tiling->order_count;
        if (position < 0 || position >= count || is_placed[position]) continue;
        is_placed[position] = true;
        tile_loop(ctx, &plan, tiling, position);
    }
    return plan;
}

void tw_bind_digits(tw_rewriter *rewriter, tw_ix_list loops, const tw_ix *value) {
    tw_ix_list shape = {0};
    TW_EACH (loop, loops) TW_PUSH(rewriter->ctx, shape, (*loop)->extent);
    const tw_ix **digits = tw_ix_delinearise(rewriter->ctx, value, shape.count, shape.items);
    for (int i = 0; i < loops.count; i++) tw_bind(rewriter, loops.items[i], digits[i]);
}

const tw_ix *tw_merge_loops(tw_rewriter *rewriter, tw_ix_list loops) {
    const tw_ix *merged = tw_ix_var(rewriter->ctx, tw_ix_volume(rewriter->ctx, loops));
    tw_bind_digits(rewriter, loops, merged);
    return merged;
}

const tw_ix *tw_add_axis(tw_tile_plan *plan, tw_rewriter *rewriter, const char *name, tw_ix_list loops,
                         bool is_reduction) {
    assert(plan->axis_count < TW_MAX_AXES);
    plan->axes[plan->axis_count] = (tw_axis){name, tw_merge_loops(rewriter, loops), loops, is_reduction};
    return plan->axes[plan->axis_count++].var;
}

const tw_axis *tw_cut_axis(tw_tile_plan *plan, int axis, int64_t workgroup, int64_t subgroup, int64_t thread) {
    int64_t *sizes = plan->axes[axis].sizes;
    sizes[TW_TIER_WORKGROUP] = workgroup;
    sizes[TW_TIER_SUBGROUP] = subgroup;
    sizes[TW_TIER_THREAD] = thread;
    return &plan->axes[axis];
}

tw_span tw_span_step(tw_context *ctx, tw_span span, const tw_ix *number, int64_t step) {
    const tw_ix *start = tw_ix_times(ctx, number, step);
    return (tw_span){tw_ix_add(ctx, span.offset, start),
                     tw_ix_min(ctx, tw_ix_const(ctx, step), tw_ix_sub(ctx, span.size, start))};
}

tw_span tw_span_share(tw_context *ctx, const tw_ix *extent, const tw_ix *number, const tw_ix *parts) {
    const tw_ix *begin = tw_ix_div(ctx, tw_ix_mul(ctx, number, extent), parts),
                *end = tw_ix_div(ctx, tw_ix_mul(ctx, tw_ix_plus(ctx, number, 1), extent), parts);
    return (tw_span){begin, tw_ix_sub(ctx, end, begin)};
}

const tw_ix *tw_tile_count(tw_context *ctx, const tw_axis *axis, tw_tier tier, tw_span outer) {
    if (axis->shares && tier == TW_TIER_WORKGROUP) return axis->shares;
    return axis->sizes[tier] ? tw_ix_ceil_div(ctx, outer.size, tw_ix_const(ctx, axis->sizes[tier]))
                             : tw_ix_const(ctx, 1);
}

tw_span tw_tile_span(tw_context *ctx, const tw_axis *axis, tw_tier tier, tw_span outer, const tw_ix *number) {
    if (!axis->shares || tier != TW_TIER_WORKGROUP)
        return axis->sizes[tier] ? tw_span_step(ctx, outer, number, axis->sizes[tier]) : outer;
    const int64_t unit = axis->sizes[TW_TIER_THREAD];
    const tw_span tiles = tw_span_share(ctx, tw_tile_count(ctx, axis, TW_TIER_THREAD, outer), number, axis->shares);
    const tw_ix *offset = tw_ix_times(ctx, tiles.offset, unit);
    return (tw_span){offset, tw_ix_min(ctx, tw_ix_times(ctx, tiles.size, unit), tw_ix_sub(ctx, outer.size, offset))};
}
