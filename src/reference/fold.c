/* Running folds, in the source's order. Lanes take their steps together, and drop out as their loops end. */
#include "reference/machine.h"

typedef struct {
    tw_reference *r;
    tw_node *node;
    tw_loop_nest *nest;
    tw_lanes running;
    tw_lanes doubtful; /* where a device may take other steps */
    int64_t steps;
    /* A sum for one element alone has lanes to spare, and computes the terms of its last loop in them. */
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

/* Float sums */

/* The products in `lanes`, and -0, which adds nothing, in the others up to the end of the last group. */
static void multiply(tw_lanes lanes, double sign, const double *a, const double *b, double *restrict out) {
    const int end = (int)tw_round_up(tw_lane_end(lanes), TW_LANE_GROUP);
    if (b)
        TW_EACH_LANE_BELOW (i, end) out[i] = sign * a[i] * b[i];
    else
        TW_EACH_LANE_BELOW (i, end) out[i] = sign * a[i];
    for (tw_lanes idle = tw_first_lanes(end) & ~lanes; idle; idle &= idle - 1) out[tw_first_lane(idle)] = -0.0;
}

static inline void add_term(tw_sums *sums, int lane, double term) {
    sums->total[lane] += term;
    sums->squared_partials[lane] += sums->total[lane] * sums->total[lane];
    sums->squared_terms[lane] += term * term;
}

static inline void add_error(tw_sums *sums, int lane, double error) {
    sums->errors[lane] += error;
    sums->squared_errors[lane] += error * error;
}

static void add_errors(folding *f, tw_lanes lanes, double sign, tw_node *inexact, const double *scales) {
    double errors[TW_LANES];
    multiply(lanes, sign, tw_node_errors(inexact), scales, errors);
    tw_sums *sums = f->nest->sums;
    const int end = tw_lane_end(lanes);
    if (f->has_steps_in_lanes)
        for (int i = 0; i < end; i++) add_error(sums, 0, errors[i]);
    else
        TW_EACH_LANE_BELOW (i, end) add_error(sums, i, errors[i]);
}

static const double *reals_of(tw_node *node) { return node ? &tw_node_values(node)->real : NULL; }

static void add_terms(folding *f, tw_lanes lanes, double sign, tw_node *term, tw_node *factor) {
    tw_demand(f->r, term, lanes);
    if (factor) tw_demand(f->r, factor, lanes);
    double terms[TW_LANES];
    multiply(lanes, sign, reals_of(term), reals_of(factor), terms);
    tw_sums *sums = f->nest->sums;
    const int end = tw_lane_end(lanes);
    if (factor && f->nest->type == TW_F32)
        TW_EACH_LANE_BELOW (i, end) terms[i] = (float)terms[i];
    if (f->has_steps_in_lanes)
        for (int i = 0; i < end; i++) add_term(sums, 0, terms[i]);
    else
        TW_EACH_LANE_BELOW (i, end) add_term(sums, i, terms[i]);
    if (!term->is_exact) add_errors(f, lanes, sign, term, reals_of(factor));
    if (factor && !factor->is_exact) add_errors(f, lanes, sign, factor, reals_of(term));
}

static void start_sums(folding *f, tw_lanes lanes) {
    tw_loop_nest *nest = f->nest;
    *nest->sums = (tw_sums){0};
    TW_EACH_LANE (i, lanes) nest->sums->total[i] = -0.0;
    add_terms(f, lanes, 1, nest->inits[0], NULL);
    f->has_steps_in_lanes = lanes == 1;
    TW_EACH (variable, nest->outer) /* a token has a nest, and stands for values that vary */
        f->has_steps_in_lanes &= tw_node_is_uniform(*variable) && !(*variable)->nest;
}

static void finish_sums(folding *f, tw_lanes lanes) {
    const tw_loop_nest *nest = f->nest;
    const bool is_f32_product = nest->type == TW_F32 && nest->factor && !nest->has_narrow_factors;
    const tw_sum_traits traits = {nest->type, f->steps, nest->has_narrow_factors,
                                  is_f32_product && f->r->call.allows_tf32};
    const tw_sums *s = nest->sums;
    tw_node *state = nest->state[0];
    TW_EACH_LANE (i, lanes) {
        const tw_sum sum = {s->total[i], s->squared_partials[i], s->squared_terms[i], s->squared_errors[i],
                            s->errors[i]};
        state->lanes->values[i] = tw_value_narrow(nest->type, (tw_value){.real = sum.total});
        if (f->r->tracks_errors)
            tw_node_errors_to_write(state)[i] = tw_sum_error(&sum, &traits, state->lanes->values[i]);
    }
}

/* Loops */

static void take_step(folding *f, tw_lanes lanes) {
    const tw_loop_nest *nest = f->nest;
    if (nest->guard) lanes = lanes_where(f, nest->guard, lanes);
    if (!lanes) return;
    f->steps += f->has_steps_in_lanes ? __builtin_popcountll(lanes) : 1;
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
    if (nest->term) {
        start_sums(&f, lanes);
    } else {
        replace_state(&f, nest->inits, lanes);
    }
    run_loop(&f, 0, lanes);
    if (nest->term) finish_sums(&f, lanes);
    for (int k = 0; k < nest->count; k++) tw_node_give_up(nest->state[k], f.doubtful);
}
