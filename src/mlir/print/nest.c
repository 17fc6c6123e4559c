#include "mlir/print/nest.h"

#include "index/radix.h"

#include <inttypes.h>

static void add_level(tw_context *ctx, tw_loop_nest *nest, tw_nest_level level) {
    const tw_dispatch *dispatch = level.tile.dispatch;
    level.regions = TW_NEW(ctx, tw_box, dispatch->stores.count);
    for (int i = 0; i < dispatch->stores.count; i++)
        level.regions[i] = tw_store_region(ctx, &level.tile, &dispatch->stores.items[i]);
    TW_PUSH(ctx, nest->levels, level);
}

static bool has_dimension(const tw_axis *axis) { return !axis->is_reduction && axis->loops.count; }

/* Returns, for each of nest->axes, the loops that it runs over, and binds those in `merger`. */
static tw_ix_list *list_axes(tw_rewriter *merger, tw_loop_nest *nest, const tw_tile_plan *plan) {
    tw_ix_list *loops = TW_NEW(merger->ctx, tw_ix_list, plan->inner_loops.count);
    for (const tw_axis *axis = plan->axes; axis < plan->axes + plan->axis_count; axis++) {
        if (!has_dimension(axis)) continue;
        tw_bind_digits(merger, axis->loops, axis->var);
        loops[nest->axes.count] = axis->loops;
        TW_PUSH(merger->ctx, nest->axes, axis->var);
    }
    TW_EACH (loop, plan->inner_loops) {
        if (tw_map_get(&merger->done, *loop)) continue;
        loops[nest->axes.count] = tw_ix_list_of(1, loop);
        TW_PUSH(merger->ctx, nest->axes, *loop);
    }
    return loops;
}

/* `index` is in terms of the plan's inner loops, and counts from the start of the grid's region. */
static void invert_store(tw_context *ctx, tw_store_map *map, const tw_tile_plan *plan, tw_ix_list index, int axis_count,
                         const tw_ix_list *loops) {
    const tw_map_traits traits = tw_analyse_map(ctx, plan->inner_loops, index.count, index.items, map->dims);
    tw_rewriter at_start = {ctx};
    TW_EACH (loop, plan->inner_loops) tw_bind(&at_start, *loop, tw_ix_const(ctx, 0));
    bool has_inverse = traits.covers; /* as a padded pack's producer has, though the loops go on beyond it */
    TW_EACH (e, index) has_inverse &= tw_ix_equals(tw_rewrite_ix(&at_start, *e), 0);
    if (!has_inverse) return;
    map->positions = TW_NEW(ctx, const tw_ix *, axis_count);
    map->is_one_to_one = map->is_inside = traits.is_bijective;
    for (int a = 0; a < axis_count; a++) {
        map->positions[a] = tw_ix_const(ctx, 0);
        TW_EACH (loop, loops[a]) {
            const tw_ix *digit = traits.inverse[tw_ix_position(plan->inner_loops, *loop)];
            map->positions[a] = tw_ix_mul(ctx, map->positions[a], (*loop)->extent);
            if (digit) map->positions[a] = tw_ix_add(ctx, map->positions[a], digit);
            map->is_one_to_one &= digit != NULL;
        }
    }
}

static void map_stores(tw_context *ctx, tw_loop_nest *nest, const tw_tile_plan *plan) {
    const tw_dispatch *dispatch = plan->dispatch;
    tw_rewriter inside = {ctx}, merger = {ctx};
    const tw_ix_list *loops = list_axes(&merger, nest, plan);
    for (int i = 0; i < dispatch->loops.count; i++) tw_bind(&inside, dispatch->loops.items[i], plan->point[i]);
    nest->maps = TW_NEW(ctx, tw_store_map, dispatch->stores.count);
    for (int i = 0; i < dispatch->stores.count; i++) {
        const tw_box region = nest->levels.items[0].regions[i];
        const tw_ix **index = tw_rewrite_index(&inside, region.rank, dispatch->stores.items[i].index);
        tw_store_map *map = &nest->maps[i];
        *map = (tw_store_map){tw_rewrite_index(&merger, region.rank, index), TW_NEW(ctx, const tw_ix *, region.rank)};
        for (int d = 0; d < region.rank; d++) {
            map->dims[d] = tw_ix_var(ctx, region.sizes[d]);
            index[d] = tw_ix_sub(ctx, index[d], region.offsets[d]);
        }
        invert_store(ctx, map, plan, tw_ix_list_of(region.rank, index), nest->axes.count, loops);
    }
}

static void add_tiers(tw_context *ctx, tw_loop_nest *nest, const tw_shown_plan *shown) {
    static const char *const mappings[] = {"block", "warp", "thread"};
    const tw_tile_plan *plan = &shown->plan;
    tw_span spans[TW_MAX_AXES];
    for (int i = 0; i < plan->axis_count; i++) spans[i] = tw_whole(ctx, plan->axes[i].var->extent);
    for (tw_tier tier = 0; (int)tier < shown->tier_count; tier++) {
        tw_nest_level level = {.is_parallel = tier == TW_TIER_WORKGROUP ? !shown->walks_blocks : shown->has_threads,
                               .of_axes = tw_loops_box(ctx, nest->axes)};
        level.mapping = shown->tier_count == TW_TIERS ? mappings[tier] : NULL;
        for (int i = 0, side = 0; i < plan->axis_count; i++) {
            const tw_axis *axis = &plan->axes[i];
            if (!has_dimension(axis)) continue;
            const tw_ix *count = tw_tile_count(ctx, axis, tier, spans[i]);
            if (count->hi > 1) {
                TW_PUSH(ctx, level.numbers, tw_ix_var(ctx, count));
                spans[i] = tw_tile_span(ctx, axis, tier, spans[i], level.numbers.items[level.numbers.count - 1]);
            }
            level.of_axes.offsets[side] = spans[i].offset;
            level.of_axes.sizes[side++] = spans[i].size;
        }
        level.tile = tw_plan_within(ctx, plan, spans);
        if (level.numbers.count) add_level(ctx, nest, level);
    }
}

/* Whether two tiles that differ in `number` have no element of `region` in common. */
static bool keeps_tiles_apart(tw_context *ctx, tw_ix_list numbers, const tw_ix *number, tw_box region) {
    for (int d = 0; d < region.rank; d++) {
        const tw_ix *stride = tw_ix_stride(ctx, region.offsets[d], number);
        bool is_apart = stride && tw_ix_at_most(ctx, region.sizes[d], stride);
        TW_EACH (other, numbers) is_apart &= *other == number || !tw_leaves_have(region.offsets[d]->leaves, *other);
        if (is_apart) return true;
    }
    return number->hi <= 0;
}

/* Whether the region has as many elements as the tile, and so no others. */
static bool is_exact(tw_context *ctx, const tw_loop_nest *nest, const tw_nest_level *level, int store) {
    const tw_box tile = level->of_axes, region = level->regions[store];
    return tile.rank && nest->maps[store].is_one_to_one &&
           tw_ix_product(ctx, tile.rank, tile.sizes) == tw_ix_product(ctx, region.rank, region.sizes);
}

static bool contains(tw_context *ctx, tw_box outer, tw_box inner) {
    for (int d = 0; d < outer.rank; d++)
        if (!tw_ix_at_most(ctx, outer.offsets[d], inner.offsets[d]) ||
            !tw_ix_at_most(ctx, tw_ix_add(ctx, inner.offsets[d], inner.sizes[d]),
                           tw_ix_add(ctx, outer.offsets[d], outer.sizes[d])))
            return false;
    return true;
}

/* Whether the level's regions are disjoint, and hold those of `inner`, which are put together in them. */
static bool can_be_parallel(tw_context *ctx, const tw_loop_nest *nest, const tw_nest_level *level,
                            const tw_nest_level *inner) {
    for (int i = 0; i < level->tile.dispatch->stores.count; i++) {
        if (inner != level && !is_exact(ctx, nest, inner, i) && !contains(ctx, level->regions[i], inner->regions[i]))
            return false;
        TW_EACH (number, level->numbers)
            if (!keeps_tiles_apart(ctx, level->numbers, *number, level->regions[i]) && !is_exact(ctx, nest, level, i))
                return false;
    }
    return true;
}

/* Regions that overlap do so with equal values, so a level whose tiles run in order is always right. */
static void settle_levels(tw_context *ctx, tw_loop_nest *nest) {
    tw_nest_level *grid = nest->levels.items, *last = grid + nest->levels.count - 1;
    bool can_merge = true, is_shown = true;
    for (int i = 0; i < grid->tile.dispatch->stores.count; i++) can_merge &= nest->maps && nest->maps[i].positions;
    for (tw_nest_level *level = last, *inner = last; level >= grid; level--) {
        if (!level->is_parallel) continue;
        if (can_be_parallel(ctx, nest, level, nest->is_merged ? level : inner))
            inner = level;
        else if (can_merge && level > grid)
            nest->is_merged = true;
        else
            is_shown = level->is_parallel = false;
    }
    if (!is_shown) TW_PUSH(ctx, nest->unsaid, "that all tiles run side by side, since their regions may overlap");
}

/* Adds a step of `axis` to `steps`, if it is a box of the root's loops. */
static bool add_step(const tw_dispatch *dispatch, const tw_axis *axis, tw_tiling *steps) {
    tw_tiling with = *steps;
    int64_t left = axis->sizes[TW_TIER_WORKGROUP];
    with.order_count += axis->loops.count;
    for (int i = axis->loops.count - 1; i >= 0; i--) {
        const tw_ix *loop = axis->loops.items[i], *extent = loop->extent;
        const int position = tw_ix_position(tw_ix_list_of(dispatch->root->loop_count, dispatch->root_loops), loop);
        const bool is_whole = i && tw_ix_is_const(extent) && extent->constant && left % extent->constant == 0;
        if (position < 0 || (i && !is_whole && tw_ix_divisor(extent) % left)) return false;
        with.order[steps->order_count + i] = position;
        with.sizes[position] = is_whole || left >= extent->hi ? 0 : left;
        left = is_whole ? left / extent->constant : 1;
    }
    *steps = with;
    return true;
}

static tw_tile_plan find_steps(tw_context *ctx, tw_loop_nest *nest, const tw_shown_plan *shown) {
    const tw_tile_plan *plan = &shown->plan;
    tw_tiling steps = {TW_MAX_LOOPS};
    for (const tw_axis *axis = plan->axes; axis < plan->axes + plan->axis_count; axis++) {
        const int64_t step = axis->sizes[TW_TIER_WORKGROUP], each = axis->sizes[TW_TIER_THREAD];
        if (!axis->is_reduction) continue;
        if (step && step < axis->var->extent->hi && !add_step(plan->dispatch, axis, &steps))
            TW_PUSH(ctx, nest->unsaid, tw_format(ctx, "steps of %" PRId64 " along the %s axis", step, axis->name));
        if (shown->tier_count == TW_TIERS && shown->has_threads && each && each < step)
            TW_PUSH(ctx, nest->unsaid,
                    tw_format(ctx, "%" PRId64 " threads along the %s axis", step / each, axis->name));
    }
    if (plan->parts > 1) TW_PUSH(ctx, nest->unsaid, tw_format(ctx, "the reduction's %d parts", plan->parts));
    return tw_plan_tiles(ctx, plan->dispatch, &steps);
}

tw_loop_nest tw_nest_loops(tw_context *ctx, const tw_shown_plan *shown) {
    const tw_tile_plan *plan = &shown->plan;
    tw_loop_nest nest = {.stepped = {plan->dispatch}};
    tw_nest_level grid = {.mapping = shown->tier_count == TW_TIERS ? "block" : NULL, .tile = {plan->dispatch}};
    TW_EACH (tiled, plan->loops) {
        if (tiled->is_reduction) continue;
        TW_PUSH(ctx, grid.tile.loops, *tiled);
        TW_PUSH(ctx, grid.numbers, tiled->number);
        grid.is_parallel = true;
    }
    add_level(ctx, &nest, grid);
    if (shown->tier_count) map_stores(ctx, &nest, plan);
    add_tiers(ctx, &nest, shown);
    settle_levels(ctx, &nest);
    const tw_tile_plan steps = shown->tier_count ? find_steps(ctx, &nest, shown) : *plan;
    TW_EACH (tiled, nest.levels.items[nest.levels.count - 1].tile.loops) TW_PUSH(ctx, nest.stepped.loops, *tiled);
    TW_EACH (tiled, steps.loops)
        if (tiled->is_reduction) TW_PUSH(ctx, nest.stepped.loops, *tiled);
    return nest;
}
