/* The public API: checks, branches and loops. A region is not part of a step: steps open and close its block, and the
 * calls between them are ordinary ones, which the twin repeats as they come. */
#include "api/builder.h"

static const tw_scalar *condition(tw_builder *b, const tw_expr *test) {
    tw_builder_require_outside_body(b);
    const tw_scalar *value = tw_builder_scalar(b, test);
    tw_build_require_type(&b->graph, "the test", value->type, TW_I1);
    return value;
}

static const tw_expr *require(tw_builder *b, const tw_builder_request *r) {
    if (!r->op) tw_build_refuse(&b->graph, "the message is NULL");
    tw_build_require(&b->graph, condition(b, r->x), tw_build_message(&b->graph, "%s", r->op), 0, NULL);
    return NULL;
}

void tw_builder_require(tw_builder *builder, const tw_expr *test, const char *message) {
    tw_builder_attempt(builder, "require", require, (tw_builder_request){.x = test, .op = message});
}

/* Blocks */

static tw_step *open_step(tw_builder *b, const tw_builder_request *r, tw_step_kind kind) {
    if (!r->flag) tw_build_refuse(&b->graph, "a region is NULL");
    if (r->count < 1) tw_build_refuse(&b->graph, "there must be at least one result");
    tw_step *step = tw_build_step(&b->graph, kind);
    b->open = TW_COPY(b->graph.ctx, (&(tw_open_step){step, b->graph.block, b->open}), 1);
    b->graph.block = &step->blocks[0];
    return step;
}

static void leave_step(tw_builder *b) {
    b->graph.block = b->open->outer_block;
    b->open = b->open->outer;
}

static tw_tensor_list sent(tw_builder *b, const tw_builder_request *r) {
    return (tw_tensor_list){tw_builder_tensors(b, r->count, r->list), r->count, r->count};
}

static void require_alike(tw_builder *b, tw_tensor_list these, tw_tensor_list those) {
    for (int i = 0; i < these.count; i++) {
        tw_build_require_type(&b->graph, "a region's result", these.items[i]->type, those.items[i]->type);
        if (these.items[i]->rank != those.items[i]->rank)
            tw_build_refuse(&b->graph, "result %d has rank %d, not %d", i, these.items[i]->rank, those.items[i]->rank);
    }
}

/* The static sizes that two tensors share, and -1 for the others. */
static int64_t *shared_sizes(tw_context *ctx, const tw_tensor *x, const tw_tensor *y) {
    int64_t *sizes = TW_NEW(ctx, int64_t, x->rank);
    for (int d = 0; d < x->rank; d++)
        sizes[d] = x->shape[d] == y->shape[d] && tw_ix_is_const(x->shape[d]) ? x->shape[d]->constant : -1;
    return sizes;
}

/* Fills `list` with tensors that can take the value of either `these` or `those`, and gives them. */
static const tw_expr *receive(tw_builder *b, tw_tensor_list *list, tw_tensor_list these, tw_tensor_list those) {
    for (int i = 0; i < these.count; i++) {
        const tw_tensor *x = these.items[i];
        const int64_t *sizes = shared_sizes(b->graph.ctx, x, those.items[i]);
        TW_PUSH(b->graph.ctx, *list, tw_build_input(&b->graph, TW_TENSOR_PASSED, x->type, x->rank, sizes));
    }
    return tw_builder_give(b, list->count, list->items);
}

/* Calls a region with what the last step gave, and returns its results. */
static const tw_expr *const *call_region(tw_builder *b, tw_expr_region *region, void *data) {
    if (tw_builder_status(b, NULL)) return NULL;
    const tw_expr **results = b->open->room;
    const tw_expr *const *values = b->several.items;
    b->several = (tw_expr_list){0}; /* the region keeps the array */
    region(b, values, results, data);
    return results;
}

static void make_room(tw_builder *b, int count) { b->open->room = TW_NEW(b->graph.ctx, const tw_expr *, count); }

/* Branches */

static const tw_expr *begin_branch(tw_builder *b, const tw_builder_request *r) {
    const tw_scalar *test = condition(b, r->x);
    open_step(b, r, TW_STEP_IF)->value = test;
    make_room(b, r->count);
    return NULL;
}

static const tw_expr *turn_to_other_side(tw_builder *b, const tw_builder_request *r) {
    b->graph.block->results = sent(b, r);
    b->graph.block = &b->open->step->blocks[1];
    make_room(b, r->count);
    return NULL;
}

static const tw_expr *end_branch(tw_builder *b, const tw_builder_request *r) {
    tw_step *step = b->open->step;
    step->blocks[1].results = sent(b, r);
    require_alike(b, step->blocks[1].results, step->blocks[0].results);
    leave_step(b);
    return receive(b, &step->results, step->blocks[0].results, step->blocks[1].results);
}

void tw_expr_branch(tw_builder *builder, const tw_expr *test, int count, tw_expr_region *if_true,
                    tw_expr_region *if_false, void *data, const tw_expr **results) {
    tw_builder_request r = {.x = test, .count = count, .flag = if_true && if_false};
    tw_builder_attempt(builder, "branch", begin_branch, r);
    r.list = call_region(builder, if_true, data);
    tw_builder_attempt(builder, "branch", turn_to_other_side, r);
    r.list = call_region(builder, if_false, data);
    tw_builder_attempt_several(builder, "branch", end_branch, r, count, results);
}

/* Loops */

static const tw_expr *enter_loop_block(tw_builder *b, int number) {
    tw_step *step = b->open->step;
    b->graph.block = &step->blocks[number];
    make_room(b, step->inputs.count);
    return receive(b, &b->graph.block->parameters, step->inputs, step->inputs);
}

static const tw_expr *begin_repeat(tw_builder *b, const tw_builder_request *r) {
    tw_context *ctx = b->graph.ctx;
    tw_builder_require_outside_body(b);
    const tw_ix *trips = tw_builder_size(b, r->value.integer);
    tw_build_require_size(&b->graph, trips);
    const tw_tensor_list inputs = sent(b, r);
    tw_step *step = open_step(b, r, TW_STEP_FOR);
    step->inputs = inputs;
    step->trips = trips;
    step->symbol = tw_build_symbol(&b->graph, 0, tw_max(tw_min(trips->hi, TW_MAX_SIZE) - 1, 1));
    const tw_expr *first = enter_loop_block(b, 0);
    TW_PUSH(ctx, b->several, tw_builder_wrap_scalar(b, tw_scalar_index(ctx, TW_INDEX, step->symbol)));
    return first;
}

static const tw_expr *begin_while(tw_builder *b, const tw_builder_request *r) {
    tw_builder_require_outside_body(b);
    const tw_tensor_list inputs = sent(b, r);
    open_step(b, r, TW_STEP_WHILE)->inputs = inputs;
    return enter_loop_block(b, 0);
}

static const tw_expr *end_test(tw_builder *b, const tw_builder_request *r) {
    b->open->step->value = condition(b, r->list[0]);
    b->graph.block->results = b->graph.block->parameters;
    return enter_loop_block(b, 1);
}

static const tw_expr *end_loop(tw_builder *b, const tw_builder_request *r) {
    tw_step *step = b->open->step;
    const tw_tensor_list next = sent(b, r);
    require_alike(b, next, step->inputs);
    for (int i = 0; i < next.count; i++) {
        const tw_tensor *first = step->inputs.items[i];
        next.items[i] = tw_build_cast(&b->graph, next.items[i], shared_sizes(b->graph.ctx, first, first));
    }
    b->graph.block->results = next;
    leave_step(b);
    return receive(b, &step->results, step->inputs, step->inputs);
}

void tw_expr_repeat(tw_builder *builder, int64_t trips, int count, const tw_expr *const *inits, tw_expr_region *body,
                    void *data, const tw_expr **results) {
    tw_builder_request r = {.value.integer = trips, .count = count, .list = inits, .flag = body};
    tw_builder_attempt(builder, "repeat", begin_repeat, r);
    r.list = call_region(builder, body, data);
    tw_builder_attempt_several(builder, "repeat", end_loop, r, count, results);
}

void tw_expr_while(tw_builder *builder, int count, const tw_expr *const *inits, tw_expr_region *test,
                   tw_expr_region *body, void *data, const tw_expr **results) {
    tw_builder_request r = {.count = count, .list = inits, .flag = test && body};
    tw_builder_attempt(builder, "while", begin_while, r);
    r.list = call_region(builder, test, data);
    tw_builder_attempt(builder, "while", end_test, r);
    r.list = call_region(builder, body, data);
    tw_builder_attempt_several(builder, "while", end_loop, r, count, results);
}
