/* Prints a fold as a loop nest, with what does not change in a loop evaluated before it.
 *
 * When the fold depends on the lane, all its carried values are vectors. Its loops then run while any lane has steps
 * left, and a lane that has none keeps its values. */
#include "emit/printer.h"

#include <assert.h>

typedef struct {
    tw_fold fold;
    bool is_vector;
    tw_c_value *variables;
    tw_c_value running; /* with a condition: a variable that says where it has held so far */
    bool lanes_diverge; /* some lanes may stop before others */
} loop_nest;

typedef struct {
    tw_ix_list changing;
    tw_map seen;
} hoister;

static bool changes(const hoister *h, tw_leaves leaves) {
    return tw_leaves_have_any(leaves, h->changing.count, h->changing.items);
}

static tw_region *hoist_steps(tw_printer *p, hoister *h, tw_region *region, const tw_fold *fold, int level);

/* Only what every step is sure to evaluate moves out: anything else might read out of range or report a fault. */
static void hoist(tw_printer *p, hoister *h, tw_region *region, const tw_scalar *s) {
    if (!(tw_traits(p, s) & TW_IS_PREDICATED) || !tw_map_visit(p->ctx, &h->seen, s)) return;
    if (!changes(h, s->leaves)) {
        tw_emit_alone(p, region, s);
    } else if (s->kind == TW_SCALAR_IF) {
        hoist(p, h, region, s->args[0]);
        if (changes(h, s->args[0]->leaves)) return;
        for (int side = 0; side < 2; side++) hoist(p, h, tw_subregion(p, region, s->args[0], side), s->args[1 + side]);
    } else {
        const tw_scalar_list operands = tw_direct_operands(p, s);
        TW_EACH (operand, operands) hoist(p, h, region, *operand);
        if (s->kind != TW_SCALAR_FOLD) return;
        const tw_fold inner = tw_fold_of(s);
        hoist_steps(p, h, region, &inner, 0);
    }
}

/* Hoists out of the loops from `level` on. Returns the region in which they are not known to be empty. */
static tw_region *hoist_steps(tw_printer *p, hoister *h, tw_region *region, const tw_fold *fold, int level) {
    const int outer_count = h->changing.count;
    bool will_step = true;
    TW_PUSH(p->ctx, h->changing, fold->token);
    for (int i = level; i < fold->loop_count && will_step; i++) {
        const tw_ix *extent = fold->loops[i]->extent;
        will_step = !changes(h, extent->leaves);
        if (will_step) region = tw_subregion(p, region, tw_test_less(p->ctx, tw_ix_const(p->ctx, 0), extent), false);
        TW_PUSH(p->ctx, h->changing, fold->loops[i]);
    }
    if (will_step && fold->condition && level == 0) hoist(p, h, region, fold->condition);
    for (int i = 0; will_step && !fold->condition && i < fold->count; i++) hoist(p, h, region, fold->updates[i]);
    h->changing.count = outer_count;
    return region;
}

/* Leaves the innermost loop once `test` holds in no lane. Returns the mask of the code after that. */
static const tw_mask *continue_where(tw_printer *p, loop_nest *nest, const tw_mask *mask, tw_c_value test) {
    mask = tw_mask_and(p, mask, test);
    const char *any = tw_mask_any(p, mask);
    if (any) tw_line(p, "if (!%s) break;", any);
    nest->lanes_diverge |= test.type.is_vector;
    return tw_mask_assumed(p, mask, nest->is_vector);
}

static const tw_mask *print_condition(tw_printer *p, loop_nest *nest, const tw_mask *mask) {
    const tw_c_type type = nest->running.type;
    const char *running = nest->running.text;
    const tw_c_value stepping = tw_mask_value(p, mask);
    tw_c_value test = tw_convert(p, tw_emit_alone(p, tw_root_region(p, mask), nest->fold.condition), type);
    if (stepping.text) test = tw_spell(p, type, "(%s | @not(%s))", test.text, stepping.text);
    tw_line(p, "%s &= %s;", running, test.text);
    return continue_where(p, nest, mask, tw_define(p, "goes_on", nest->running));
}

static void print_step(tw_printer *p, loop_nest *nest, const tw_mask *mask) {
    const tw_fold *fold = &nest->fold;
    tw_c_value *carried = TW_NEW(p->ctx, tw_c_value, fold->count), *updated = TW_NEW(p->ctx, tw_c_value, fold->count);
    for (int i = 0; i < fold->count; i++) carried[i] = tw_define(p, "so_far", nest->variables[i]);
    const tw_binding *hidden = tw_bind_leaf(p, fold->token, (tw_c_value){{TW_C_INT, nest->is_vector}}, carried);
    if (fold->condition) mask = print_condition(p, nest, mask);

    tw_region *region = tw_root_region(p, mask);
    tw_need_list needs = {0};
    for (int i = 0; i < fold->count; i++) TW_PUSH(p->ctx, needs, ((tw_need){region, fold->updates[i]}));
    tw_announce(p, needs);
    for (int i = 0; i < fold->count; i++) {
        updated[i] = tw_convert(p, tw_emit_value(p, region, fold->updates[i]), carried[i].type);
        if (nest->lanes_diverge) updated[i] = tw_select(p, tw_mask_value(p, mask), updated[i], carried[i]);
    }
    for (int i = 0; i < fold->count; i++) tw_line(p, "%s = %s;", nest->variables[i].text, updated[i].text);
    tw_unbind_leaf(p, fold->token, hidden);
}

static void print_level(tw_printer *p, loop_nest *nest, tw_region *region, int level);

static void print_loop(tw_printer *p, loop_nest *nest, const tw_mask *mask, tw_c_value extent, int level) {
    const tw_ix *var = nest->fold.loops[level];
    const tw_c_value counter = {tw_uniform(tw_index_element(p, 0, var->extent->hi, false)), tw_new_name(p, "step")};
    const char *bound = extent.type.is_vector ? "" : tw_format(p->ctx, "%s < %s", counter.text, extent.text);
    tw_open_block(p, tw_spell(p, counter.type, "for ($T %s = 0; %s; %s++)", counter.text, bound, counter.text).text);
    const tw_binding *hidden = tw_bind_leaf(p, var, counter, NULL);
    if (extent.type.is_vector) {
        const char *count = tw_convert(p, counter, extent.type).text;
        const char *test = tw_spell(p, extent.type, "@lt(%s, %s)", count, extent.text).text;
        mask = continue_where(p, nest, mask, tw_define(p, "goes_on", (tw_c_value){tw_varying(TW_C_MASK), test}));
    }
    if (nest->fold.condition) mask = continue_where(p, nest, mask, tw_define(p, "goes_on", nest->running));
    if (level + 1 < nest->fold.loop_count)
        print_level(p, nest, tw_root_region(p, mask), level + 1);
    else
        print_step(p, nest, mask);
    tw_unbind_leaf(p, var, hidden);
    tw_close_block(p);
}

static void print_level(tw_printer *p, loop_nest *nest, tw_region *region, int level) {
    const tw_c_value extent = tw_emit_index(p, region, nest->fold.loops[level]->extent);
    const tw_mask *before = tw_mask_of(p, region);
    const tw_mask *mask = tw_mask_of(p, hoist_steps(p, &(hoister){0}, region, &nest->fold, level));
    for (const tw_mask *added = mask; added != before; added = added->rest)
        nest->lanes_diverge |= added->condition.type.is_vector;
    const char *test = tw_mask_any(p, mask);
    if (test) tw_open_block(p, tw_format(p->ctx, "if (%s)", test));
    print_loop(p, nest, tw_mask_assumed(p, mask, nest->is_vector), extent, level);
    if (test) tw_close_block(p);
}

static tw_c_value declare(tw_printer *p, const char *stem, tw_c_type type, tw_c_value initial) {
    const tw_c_value variable = {type, tw_new_name(p, tw_format(p->ctx, "running_%s", stem))};
    tw_line(p, "%s %s = %s;", tw_c_type_name(p, type), variable.text, tw_convert(p, initial, type).text);
    return variable;
}

const tw_c_value *tw_emit_fold(tw_printer *p, tw_region *region, const tw_scalar *fold) {
    const tw_printed *printed = tw_recall(p, &p->values, region, fold);
    if (printed) return printed->values;
    tw_region *outermost = tw_region_needing(region, fold);
    if (outermost) region = outermost;

    loop_nest nest = {tw_fold_of(fold), tw_varies(p, fold->leaves)};
    assert(nest.fold.loop_count > 0);
    nest.variables = TW_NEW(p->ctx, tw_c_value, nest.fold.count);
    for (int i = 0; i < nest.fold.count; i++) {
        const tw_c_value initial = tw_emit_value(p, region, nest.fold.inits[i]);
        nest.variables[i] = declare(p, tw_value_stem(p, nest.fold.updates[i]),
                                    (tw_c_type){initial.type.element, nest.is_vector}, initial);
    }
    if (nest.fold.condition)
        nest.running = declare(p, "test", (tw_c_type){TW_C_MASK, nest.is_vector}, tw_integer_literal(p, TW_C_MASK, 1));
    print_level(p, &nest, region, 0);
    tw_remember(p, &p->values, region, fold, nest.variables, nest.fold.count);
    return nest.variables;
}
