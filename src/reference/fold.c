/* Running folds, in the source's order. Lanes take their steps together, and drop out as their loops end. */
#include "reference/machine.h"

typedef struct {
    tw_reference *r;
    tw_node *node;
    tw_loop_nest *nest;
    tw_lanes running;
    tw_lanes doubtful; /* where a device may take other steps */
    /* A sum or product for one element alone has lanes to spare, and computes the terms of its last loop in them. */
    bool has_steps_in_lanes;
} folding;

static tw_lanes lanes_where(folding *f, tw_node *test, tw_lanes lanes) {
    tw_demand(f->r, test, lanes);
    f->doubtful |= tw_lanes_in_doubt(test, lanes);
    return tw_lanes_where(test, lanes);
}

/* CARRIED nodes hold copies of the state, so it can be replaced one value after another. */
static void replace_state(folding *f, tw_node *const *values, tw_lanes lanes) {
    for (int k = 0; k < f->nest->count; k++) tw_demand(f->r, values[k], lanes);
    for (int k = 0; k < f->nest->count; k++) tw_node_copy(f->nest->state[k], values[k], lanes);
    tw_node_forget_users(f->nest->token);
}

static void update(folding *f, tw_lanes lanes) {
    if (f->nest->condition) {
        const tw_lanes continuing = lanes_where(f, f->nest->condition, lanes);
        f->running &= ~lanes | continuing;
        lanes = continuing;
    }
    if (lanes) replace_state(f, f->nest->updates, lanes);
}

/* Float sums and products */

static tw_operand operand_of(folding *f, tw_node *node, tw_lanes lanes) {
    if (!node) return (tw_operand){0};
    tw_demand(f->r, node, lanes);
    return (tw_operand){&tw_node_values(node)->real, node->is_exact ? NULL : tw_node_errors(node)};
}

static void take_factors(folding *f, tw_lanes lanes, tw_operand x) {
    TW_EACH_LANE (i, lanes)
        tw_product_take(&f->nest->products[f->has_steps_in_lanes ? 0 : i], x.values[i], x.errors ? x.errors[i] : 0);
}

static void take_terms(folding *f, tw_lanes lanes) {
    const tw_loop_nest *nest = f->nest;
    tw_demand(f->r, nest->term, lanes);
    const tw_operand factor = operand_of(f, nest->factor, lanes), term = operand_of(f, nest->term, lanes);
    if (nest->products)
        take_factors(f, lanes, term);
    else
        tw_sums_add(nest->sums, lanes, f->has_steps_in_lanes, nest->sign, term, factor);
}

static void start_totals(folding *f, tw_lanes lanes) {
    tw_loop_nest *nest = f->nest;
    const tw_operand init = operand_of(f, nest->inits[0], lanes);
    if (nest->products) {
        TW_EACH_LANE (i, lanes) nest->products[i] = tw_product_start(nest->type);
        take_factors(f, lanes, init);
    } else {
        tw_sums_start(nest->sums, lanes, init, f->r->tracks_errors);
    }
    f->has_steps_in_lanes = lanes == 1;
    TW_EACH (variable, f->node->loops) /* a token has a nest, and stands for values that vary */
        f->has_steps_in_lanes &= tw_node_is_uniform(*variable) && !(*variable)->nest;
}

static void finish_totals(folding *f, tw_lanes lanes) {
    const tw_loop_nest *nest = f->nest;
    tw_node *state = nest->state[0];
    if (nest->sums) tw_sums_finish(nest->sums, lanes);
    TW_EACH_LANE (i, lanes) {
        const double total = nest->products ? tw_product_value(&nest->products[i]) : nest->sums->state.total[i];
        const tw_value result = state->lanes->values[i] = tw_value_narrow(nest->type, (tw_value){.real = total});
        if (f->r->tracks_errors)
            tw_node_errors_to_write(state)[i] = nest->products ? tw_product_error(&nest->products[i], result.real)
                                                               : tw_sums_error(nest->sums, (int)i, result.real);
    }
}

/* Loops */

static void take_step(folding *f, tw_lanes lanes) {
    const tw_loop_nest *nest = f->nest;
    if (nest->guard) lanes = lanes_where(f, nest->guard, lanes);
    if (!lanes) return;
    f->r->work += TW_NODE_OVERHEAD + f->node->work * tw_lane_end(lanes);
    if (nest->term)
        take_terms(f, lanes);
    else
        update(f, lanes);
}

static tw_lanes lanes_within(tw_node *extent, int64_t position, tw_lanes lanes) {
    if (tw_node_is_uniform(extent)) return position < extent->lanes->values[0].integer ? lanes : 0;
    const tw_value *extents = tw_node_values(extent);
    tw_lanes within = 0;
    TW_EACH_LANE (i, lanes) within |= (tw_lanes)(position < extents[i].integer) << i;
    return within;
}

static void run_in_lanes(folding *f, tw_node *loop, int64_t extent) {
    for (int64_t position = 0; position < extent; position += TW_LANES) {
        tw_node_set_affine(loop, position, 1);
        tw_node_forget_users(loop);
        take_step(f, tw_first_lanes(extent - position));
    }
    f->doubtful = f->doubtful != 0;
}

static void run_loop(folding *f, int level, tw_lanes lanes) {
    if (level == f->nest->loop_count) {
        take_step(f, lanes);
        return;
    }
    tw_node *loop = f->nest->loops[level], *extent = f->nest->extents[level];
    tw_demand(f->r, extent, lanes);
    f->doubtful |= tw_lanes_in_doubt(extent, lanes);
    if (f->has_steps_in_lanes && level == f->nest->loop_count - 1) {
        run_in_lanes(f, loop, extent->lanes->values[0].integer);
        return;
    }
    for (int64_t position = 0; (lanes = lanes_within(extent, position, lanes & f->running)); position++) {
        tw_node_set_affine(loop, position, 0);
        tw_node_forget_users(loop);
        run_loop(f, level + 1, lanes);
    }
}

void tw_compute_fold(tw_reference *r, tw_node *node, tw_lanes lanes) {
    tw_loop_nest *nest = node->nest;
    folding f = {r, node, nest, .running = lanes};
    /* Another fold over the same loops may give an init, so those come before anything of this one is set. */
    for (int k = 0; k < nest->count; k++) tw_demand(r, nest->inits[k], lanes);
    for (int k = 0; k < nest->count; k++) tw_node_set_varying(nest->state[k]);
    nest->token->nest = nest;
    if (nest->term)
        start_totals(&f, lanes);
    else
        replace_state(&f, nest->inits, lanes);
    run_loop(&f, 0, lanes);
    if (nest->term) finish_totals(&f, lanes);
    for (int k = 0; k < nest->count; k++) tw_node_give_up(nest->state[k], f.doubtful);
}
