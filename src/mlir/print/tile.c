/* Printing one tile of a dispatch: each fused op on its region, and the root's reduction in steps. */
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

tw_print_nest tw_print_open_nest(tw_printer *p, tw_ix_list numbers, int count, tw_tile *tiles) {
    tw_print_nest nest = {0};
    TW_EACH (number, numbers) {
        tw_names carried = tw_print_tile_names(p, count, tiles);
        const char *index;
        TW_PUSH(p->ctx, nest,
                tw_print_open_for(p, (*number)->extent, &index, &carried, tw_print_tile_types(p, count, tiles)));
        tw_print_bind(p, *number, index);
        tw_print_name_tiles(tiles, carried);
    }
    return nest;
}

void tw_print_close_nest(tw_printer *p, tw_print_nest nest, tw_tile *tiles) {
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
    tw_ix_list numbers = {0};
    TW_EACH (tiled, plan->loops) {
        if (!tiled->is_reduction) continue;
        const int loop = stepped_loop(plan->dispatch, fold, tiled);
        if (loop < 0) return (tw_print_nest){0};
        step.offsets[loop] = tiled->offset;
        step.sizes[loop] = tiled->size;
        TW_PUSH(p->ctx, numbers, tiled->number);
    }
    *box = step;
    const tw_print_nest nest = tw_print_open_nest(p, numbers, fold->count, tiles);
    if (nest.count) enter_level(p, plan, tw_plan_regions(p->ctx, plan));
    return nest;
}

void tw_print_close_steps(tw_printer *p, tw_print_nest nest, tw_tile *tiles) {
    if (nest.count) p->level = p->level->outer;
    tw_print_close_nest(p, nest, tiles);
}

tw_tile *tw_print_tile(tw_printer *p, const tw_loop_nest *nest) {
    const tw_nest_level *innermost = &nest->levels.items[nest->levels.count - 1];
    const tw_dispatch *dispatch = innermost->tile.dispatch;
    tw_tile *values = TW_NEW(p->ctx, tw_tile, dispatch->stores.count);
    enter_level(p, &nest->stepped, tw_plan_regions(p->ctx, &innermost->tile));
    for (int i = 0; i < dispatch->stores.count; i++) {
        const tw_tensor *tensor = dispatch->stores.items[i].tensor;
        const int position = producer_position(p->level, tensor);
        const tw_tile tile =
            position < 0 ? tw_print_whole(p, tensor) : fused_results(p, p->level, position)[tensor->number];
        values[i] = tw_print_slice(p, tile, innermost->regions[i]);
    }
    p->level = NULL;
    return values;
}
