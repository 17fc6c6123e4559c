/* Running folds, in the source's order. Lanes take their steps together, and drop out as their loops end. */
#include "reference/machine.h"

typedef struct {
    tw_reference *r;
    tw_node *node;
    tw_loop_nest *nest;
    tw_lanes running;
    tw_lanes doubtful; /* where a device may take other steps */
    int64_t steps;
    tw_sum *sums; /* for each lane */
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

/* Float sums */

static void add_errors(tw_sum *sums, tw_lanes lanes, double sign, tw_node *inexact, const tw_value *scales) {
    const double *errors = tw_node_errors(inexact);
    TW_EACH_LANE (i, lanes) {
        const double error = sign * errors[i] * (scales ? scales[i].real : 1);
        sums[i].errors += error;
        sums[i].squared_errors += error * error;
    }
}

static void add_terms(folding *f, tw_lanes lanes, double sign, tw_node *term, tw_node *factor) {
    tw_demand(f->r, term, lanes);
    if (factor) tw_demand(f->r, factor, lanes);
    const tw_value *a = tw_node_values(term), *b = factor ? tw_node_values(factor) : NULL;
    const bool is_f32 = f->nest->type == TW_F32;
    TW_EACH_LANE (i, lanes) {
        const double product = sign * (b ? a[i].real * b[i].real : a[i].real),
                     value = is_f32 ? (float)product : product;
        tw_sum *sum = &f->sums[i];
        sum->total += value;
        sum->squared_partials += sum->total * sum->total;
        sum->squared_terms += value * value;
    }
    if (!term->is_exact) add_errors(f->sums, lanes, sign, term, b);
    if (factor && !factor->is_exact) add_errors(f->sums, lanes, sign, factor, a);
}

static void finish_sums(folding *f, tw_lanes lanes) {
    const tw_loop_nest *nest = f->nest;
    const bool is_f32_product = nest->type == TW_F32 && nest->factor && !nest->has_narrow_factors;
    const tw_sum_traits traits = {nest->type, f->steps, nest->has_narrow_factors,
                                  is_f32_product && f->r->call.allows_tf32};
    tw_node *state = nest->state[0];
    TW_EACH_LANE (i, lanes) {
        const tw_value total = state->lanes->values[i] =
            tw_value_narrow(nest->type, (tw_value){.real = f->sums[i].total});
        if (f->r->tracks_errors) tw_node_errors_to_write(state)[i] = tw_sum_error(&f->sums[i], &traits, total);
    }
}

/* Loops */

static void take_step(folding *f, tw_lanes lanes) {
    const tw_loop_nest *nest = f->nest;
    if (nest->guard) lanes = lanes_where(f, nest->guard, lanes);
    if (!lanes) return;
    f->steps++;
    f->r->work += TW_NODE_OVERHEAD + f->node->work * tw_lane_end(lanes);
    if (nest->term)
        add_terms(f, lanes, nest->sign, nest->term, nest->factor);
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

static void run_loop(folding *f, int level, tw_lanes lanes) {
    if (level == f->nest->loop_count) {
        take_step(f, lanes);
        return;
    }
    tw_node *loop = f->nest->loops[level], *extent = f->nest->extents[level];
    tw_demand(f->r, extent, lanes);
    f->doubtful |= tw_lanes_in_doubt(extent, lanes);
    for (int64_t position = 0; (lanes = lanes_within(extent, position, lanes & f->running)); position++) {
        tw_node_set_affine(loop, position, 0);
        tw_node_forget_users(loop);
        run_loop(f, level + 1, lanes);
    }
}

void tw_compute_fold(tw_reference *r, tw_node *node, tw_lanes lanes) {
    tw_loop_nest *nest = node->nest;
    folding f = {r, node, nest, .running = lanes, .sums = nest->sums};
    /* Another fold over the same loops may give an init, so those come before anything of this one is set. */
    for (int k = 0; k < nest->count; k++) tw_demand(r, nest->inits[k], lanes);
    for (int k = 0; k < nest->count; k++) tw_node_set_varying(nest->state[k]);
    nest->token->nest = nest;
    if (nest->term) {
        TW_EACH_LANE (i, lanes) f.sums[i] = (tw_sum){.total = -0.0};
        add_terms(&f, lanes, 1, nest->inits[0], NULL);
    } else {
        replace_state(&f, nest->inits, lanes);
    }
    run_loop(&f, 0, lanes);
    if (nest->term) finish_sums(&f, lanes);
    for (int k = 0; k < nest->count; k++) tw_node_give_up(nest->state[k], f.doubtful);
}
