/* Finding the last use of each tensor, in one walk over the steps. */
#include "runtime/plan/liveness.h"

typedef struct {
    tw_context *ctx;
    tw_lifetime *tensors;
    TW_LIST(const void *) places; /* the present step of each open block, outermost first */
} walker;

static void use(walker *w, const tw_tensor *tensor, bool on_device) {
    tw_lifetime *life = &w->tensors[tensor->id];
    life->tensor = tensor;
    life->is_on_device |= on_device;
    if (tensor->kind == TW_TENSOR_CONSTANT) return;
    const void *place = w->places.items[life->depth];
    life->is_used_inside = (life->is_used_inside && life->last_use == place) || life->depth < w->places.count - 1;
    life->last_use = place;
}

static void use_all(walker *w, tw_tensor_list tensors) {
    TW_EACH (tensor, tensors) use(w, *tensor, true);
}

static void define(walker *w, const tw_tensor *tensor, const tw_step *step) {
    tw_lifetime *life = &w->tensors[tensor->id];
    if (!life->tensor) *life = (tw_lifetime){tensor, step, w->places.count - 1, .result = -1};
    use(w, tensor, false);
}

static bool use_if_read(const tw_scalar *s, void *data) {
    if (s->kind == TW_SCALAR_READ) use(data, s->tensor, false);
    return tw_scalar_contains(s, TW_SCALAR_READ);
}

static void use_reads(walker *w, const tw_scalar *s) {
    tw_map seen = {0};
    if (s) tw_scalar_walk(w->ctx, s, &seen, use_if_read, w);
}

static void use_index_reads(walker *w, const tw_ix *e) {
    if (e) use_reads(w, tw_scalar_index(w->ctx, TW_INDEX, e));
}

static void walk_block(walker *w, const tw_block *block, const tw_scalar *last_value);

static void walk_step(walker *w, const tw_step *step) {
    if (step->kind == TW_STEP_DISPATCH) {
        use_all(w, step->dispatch->inputs);
        if (step->dispatch->updated) use(w, step->dispatch->updated, true);
        TW_EACH (store, step->dispatch->stores) define(w, store->tensor, step);
        return;
    }
    const bool is_while = step->kind == TW_STEP_WHILE;
    if (!is_while) use_reads(w, step->value);
    use_index_reads(w, step->trips);
    for (int i = 0; i < TW_MAX_CHECK_VALUES; i++) use_index_reads(w, step->shown[i]);
    use_all(w, step->inputs);
    walk_block(w, &step->blocks[0], is_while ? step->value : NULL);
    walk_block(w, &step->blocks[1], NULL);
    TW_EACH (result, step->results) define(w, *result, step);
}

/* `last_value`, unless NULL, is evaluated at the block's end. */
static void walk_block(walker *w, const tw_block *block, const tw_scalar *last_value) {
    const int depth = w->places.count;
    TW_PUSH(w->ctx, w->places, tw_block_start(block));
    TW_EACH (parameter, block->parameters) define(w, *parameter, NULL);
    TW_EACH (step, block->steps) {
        w->places.items[depth] = *step;
        walk_step(w, *step);
    }
    w->places.items[depth] = tw_block_end(block);
    use_reads(w, last_value);
    use_all(w, block->results);
    w->places.count = depth;
}

static void inherit_result(tw_lifetime *tensors, const tw_tensor *heir, const tw_tensor *later, const void *place) {
    tw_lifetime *life = &tensors[heir->id];
    if (life->result < 0 && life->last_use == place) life->result = tensors[later->id].result;
}

/* Follows each result back through the steps that may hand its memory on. */
static void trace_results(tw_lifetime *tensors, const tw_block *block) {
    for (int n = block->steps.count - 1; n >= 0; n--) {
        const tw_step *step = block->steps.items[n];
        if (step->kind == TW_STEP_DISPATCH && step->dispatch->updated)
            inherit_result(tensors, step->dispatch->updated, step->dispatch->stores.items[0].tensor, step);
        for (int i = 0; step->kind == TW_STEP_FOR && i < step->results.count; i++)
            inherit_result(tensors, step->inputs.items[i], step->results.items[i], step);
        for (int side = 0; step->kind == TW_STEP_IF && side < 2; side++) {
            const tw_block *branch = &step->blocks[side];
            for (int i = 0; i < step->results.count; i++)
                inherit_result(tensors, branch->results.items[i], step->results.items[i], tw_block_end(branch));
            trace_results(tensors, branch);
        }
    }
}

tw_liveness tw_find_liveness(tw_context *ctx, const tw_function *function) {
    walker w = {ctx, TW_NEW(ctx, tw_lifetime, function->tensor_count)};
    walk_block(&w, &function->body, NULL);
    for (int i = function->body.results.count - 1; i >= 0; i--)
        w.tensors[function->body.results.items[i]->id].result = i;
    trace_results(w.tensors, &function->body);

    tw_liveness liveness = {w.tensors};
    for (const tw_lifetime *life = w.tensors; life < w.tensors + function->tensor_count; life++) {
        if (!life->last_use) continue;
        tw_tensor_list *dying = tw_map_get(&liveness.deaths, life->last_use);
        if (!dying) {
            dying = TW_NEW(ctx, tw_tensor_list, 1);
            tw_map_put(ctx, &liveness.deaths, life->last_use, dying);
        }
        TW_PUSH(ctx, *dying, life->tensor);
    }
    return liveness;
}

tw_tensor_list tw_dying_at(const tw_liveness *liveness, const void *last_use) {
    const tw_tensor_list *dying = tw_map_get(&liveness->deaths, last_use);
    return dying ? *dying : (tw_tensor_list){0};
}
