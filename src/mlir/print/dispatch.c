/* Printing a dispatch as its tile plan: loops over the tiles, each fused op on its region, and the stores. */
#include "mlir/print/printer.h"

/* One tile, or one step of the root's reduction in it. An op is printed when its first consumer asks for it. */
struct tw_print_level {
    const tw_tile_plan *plan; /* with the steps */
    tw_regions regions;
    tw_print_scope *scope;
    tw_print_level *outer;
    tw_tile **results; /* of each op of the dispatch, once printed */
};

static void enter_level(tw_printer *p, const tw_tile_plan *plan, tw_regions regions) {
    tw_print_level *level = TW_NEW(p->ctx, tw_print_level, 1);
    *level = (tw_print_level){plan, regions, p->scope, p->level, TW_NEW(p->ctx, tw_tile *, plan->dispatch->ops.count)};
    p->level = level;
}

/* Where the op that computes `tensor` stands among the dispatch's, or -1 when the tensor comes from outside. */
static int producer_position(const tw_print_level *level, const tw_tensor *tensor) {
    if (!level) return -1;
    const tw_dispatch *dispatch = level->plan->dispatch;
    TW_EACH (input, dispatch->inputs) {
        if (*input == tensor) return -1;
    }
    for (int i = 0; i < dispatch->ops.count; i++)
        if (dispatch->ops.items[i] == tensor->op) return i;
    return -1;
}

static const tw_tile *fused_results(tw_printer *p, tw_print_level *level, int position) {
    const tw_box box = level->regions.ops[position];
    if (level->outer && tw_print_same_box(box, level->outer->regions.ops[position]))
        return fused_results(p, level->outer, position);
    if (!level->results[position]) {
        const tw_printer consumer = *p;
        p->scope = level->scope;
        p->level = level;
        level->results[position] = tw_print_op(p, level->plan->dispatch->ops.items[position], box);
        p->scope = consumer.scope;
        p->level = consumer.level;
    }
    return level->results[position];
}

bool tw_print_is_at_hand(tw_printer *p, const tw_tensor *tensor) {
    return producer_position(p->level, tensor) < 0 && (!tensor->op || tw_print_holder(p, tensor));
}

tw_tile tw_print_operand(tw_printer *p, const tw_op *op, tw_box box, const tw_tensor *tensor) {
    const int position = producer_position(p->level, tensor);
    if (position >= 0) return fused_results(p, p->level, position)[tensor->number];
    const tw_tile whole = tw_print_whole(p, tensor);
    if (!p->level || tensor->id == TW_PRINT_TILE_ONLY) return whole;
    return tw_print_slice(p, whole, tw_op_needs(p->ctx, op, box, tensor));
}

/* Nests of scf.for */

static tw_print_nest open_nest(tw_printer *p, const tw_tile_plan *plan, bool is_reduction, int count, tw_tile *tiles) {
    tw_print_nest nest = {0};
    TW_EACH (tiled, plan->loops) {
        if (tiled->is_reduction != is_reduction) continue;
        tw_names carried = tw_print_tile_names(p, count, tiles);
        const char *index;
        TW_PUSH(p->ctx, nest,
                tw_print_open_for(p, tiled->number->extent, &index, &carried, tw_print_tile_types(p, count, tiles)));
        tw_print_bind(p, tiled->number, index);
        tw_print_name_tiles(tiles, carried);
    }
    return nest;
}

static void close_nest(tw_printer *p, tw_print_nest nest, tw_tile *tiles) {
    for (int i = nest.count - 1; i >= 0; i--) {
        const int count = nest.items[i].count;
        tw_print_yield(p, "scf.yield", tw_print_tile_names(p, count, tiles), tw_print_tile_types(p, count, tiles));
        tw_print_close(p, "}");
        tw_print_name_tiles(tiles, nest.items[i]);
    }
}

/* The position of the root's loop that `tiled` cuts, if `fold` runs over it; else -1. */
static int stepped_loop(const tw_dispatch *dispatch, const tw_fold *fold, const tw_tiled_loop *tiled) {
    for (int i = 0; i < dispatch->root->loop_count; i++)
        for (int k = 0; k < fold->loop_count; k++)
            if (dispatch->root_loops[i] == tiled->loop && dispatch->root->loops[i] == fold->loops[k]) return i;
    return -1;
}

tw_print_nest tw_print_open_steps(tw_printer *p, const tw_op *op, const tw_fold *fold, tw_box *box, tw_tile *tiles) {
    if (!p->level || op != p->level->plan->dispatch->root) return (tw_print_nest){0};
    const tw_tile_plan *plan = p->level->plan;
    const tw_box step = {box->rank, TW_COPY(p->ctx, box->offsets, box->rank), TW_COPY(p->ctx, box->sizes, box->rank)};
    TW_EACH (tiled, plan->loops) {
        if (!tiled->is_reduction) continue;
        const int loop = stepped_loop(plan->dispatch, fold, tiled);
        if (loop < 0) return (tw_print_nest){0};
        step.offsets[loop] = tiled->offset;
        step.sizes[loop] = tiled->size;
    }
    *box = step;
    const tw_print_nest nest = open_nest(p, plan, true, fold->count, tiles);
    if (nest.count) enter_level(p, plan, tw_plan_regions(p->ctx, plan));
    return nest;
}

void tw_print_close_steps(tw_printer *p, tw_print_nest nest, tw_tile *tiles) {
    if (nest.count) p->level = p->level->outer;
    close_nest(p, nest, tiles);
}

/* The loops over tiles */

/* Whether two tiles that differ in `tiled` have no element of `region` in common. */
static bool keeps_tiles_apart(tw_context *ctx, const tw_tile_plan *plan, const tw_tiled_loop *tiled, tw_box region) {
    for (int d = 0; d < region.rank; d++) {
        const tw_ix *stride = tw_ix_stride(ctx, region.offsets[d], tiled->number);
        bool is_apart = stride && tw_ix_at_most(ctx, region.sizes[d], stride);
        TW_EACH (other, plan->loops)
            is_apart &= other == tiled || !tw_leaves_have(region.offsets[d]->leaves, other->number);
        if (is_apart) return true;
    }
    return tiled->number->hi <= 0;
}

/* A box may be larger than what its tile writes. Such boxes overlap, with equal values, which scf.forall forbids. */
static bool are_disjoint(tw_context *ctx, const tw_tile_plan *plan, const tw_box *regions) {
    for (int i = 0; i < plan->dispatch->stores.count; i++) {
        TW_EACH (tiled, plan->loops) {
            if (!keeps_tiles_apart(ctx, plan, tiled, regions[i])) return false;
        }
    }
    return true;
}

/* The values of one tile, each over its store's region. */
static tw_tile *print_tile(tw_printer *p, const tw_tile_plan *plan, const tw_tile_plan *parallel,
                           const tw_box *regions) {
    const tw_dispatch *dispatch = plan->dispatch;
    tw_tile *values = TW_NEW(p->ctx, tw_tile, dispatch->stores.count);
    enter_level(p, plan, tw_plan_regions(p->ctx, parallel));
    for (int i = 0; i < dispatch->stores.count; i++) {
        const tw_tensor *tensor = dispatch->stores.items[i].tensor;
        const int position = producer_position(p->level, tensor);
        const tw_tile tile =
            position < 0 ? tw_print_whole(p, tensor) : fused_results(p, p->level, position)[tensor->number];
        values[i] = tw_print_slice(p, tile, regions[i]);
    }
    p->level = NULL;
    return values;
}

static void print_forall(tw_printer *p, const tw_tile_plan *plan, const tw_tile_plan *parallel, const tw_box *regions,
                         tw_tile *stored) {
    const int count = plan->dispatch->stores.count;
    tw_names numbers = {0}, shared = tw_print_tile_names(p, count, stored);
    tw_ix_list counts = {0};
    TW_EACH (tiled, parallel->loops) {
        TW_PUSH(p->ctx, numbers, tw_print_new_name(p));
        TW_PUSH(p->ctx, counts, tiled->number->extent);
    }
    const char *count_list = tw_print_mixed(p, counts.count, counts.items), *outs = tw_print_rename(p, &shared);
    const tw_names results =
        tw_print_open(p, count, "scf.forall (%s) in (%s) shared_outs(%s) -> (%s) {", tw_print_join(p, numbers),
                      count_list, outs, tw_print_join(p, tw_print_tile_types(p, count, stored)));
    for (int i = 0; i < numbers.count; i++) tw_print_bind(p, parallel->loops.items[i].number, numbers.items[i]);
    tw_print_name_tiles(stored, shared);
    const tw_tile *values = print_tile(p, plan, parallel, regions);
    tw_names insertions = {0};
    for (int i = 0; i < count; i++) TW_PUSH(p->ctx, insertions, tw_print_insertion(p, values[i], stored[i]));
    tw_print_open(p, 0, "scf.forall.in_parallel {");
    TW_EACH (insertion, insertions) tw_print_line(p, "tensor.parallel_insert_slice %s", *insertion);
    tw_print_close(p, "}");
    tw_print_close(p, "}");
    tw_print_name_tiles(stored, results);
}

static void print_for(tw_printer *p, const tw_tile_plan *plan, const tw_tile_plan *parallel, const tw_box *regions,
                      tw_tile *stored) {
    const int count = plan->dispatch->stores.count;
    const tw_print_nest nest = open_nest(p, plan, false, count, stored);
    const tw_tile *values = print_tile(p, plan, parallel, regions);
    for (int i = 0; i < count; i++)
        stored[i].name = tw_print_same_box(values[i].box, stored[i].box)
                             ? values[i].name
                             : tw_print_value(p, "tensor.insert_slice %s", tw_print_insertion(p, values[i], stored[i]));
    close_nest(p, nest, stored);
}

void tw_print_dispatch(tw_printer *p, const tw_dispatch *dispatch) {
    tw_context *ctx = p->ctx;
    const tw_tile_plan plan = tw_plan_tiles(ctx, dispatch, p->tiling);
    tw_tile_plan parallel = {dispatch, .workgroups = plan.workgroups};
    TW_EACH (tiled, plan.loops) {
        if (!tiled->is_reduction) TW_PUSH(ctx, parallel.loops, *tiled);
    }
    tw_print_line(p, "// Dispatch %d, whose root is the %s at line %u.", dispatch->id, dispatch->root->name,
                  dispatch->root->loc.line);
    tw_box *regions = TW_NEW(ctx, tw_box, dispatch->stores.count);
    tw_tile *stored = TW_NEW(ctx, tw_tile, dispatch->stores.count);
    for (int i = 0; i < dispatch->stores.count; i++) {
        const tw_store *store = &dispatch->stores.items[i];
        const tw_tensor *tensor = store->tensor;
        regions[i] = tw_store_region(ctx, &parallel, store);
        stored[i] = i == 0 && dispatch->updated
                        ? tw_print_whole(p, dispatch->updated)
                        : tw_print_empty(p, tensor->type, tw_print_whole_box(p, tensor->rank, tensor->shape));
    }
    const bool has_work = !tw_print_is_empty(tw_plan_tile(ctx, &parallel));
    if (has_work && parallel.loops.count && are_disjoint(ctx, &parallel, regions))
        print_forall(p, &plan, &parallel, regions, stored);
    else if (has_work)
        print_for(p, &plan, &parallel, regions, stored);
    for (int i = 0; i < dispatch->stores.count; i++) tw_print_hold(p, dispatch->stores.items[i].tensor, stored[i]);
}
