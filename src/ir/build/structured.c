/* Structured ops: loop extents from the operands' shapes, the checks that the maps need, and the results. */
#include "ir/build/parts.h"
#include "ir/reduction.h"

const tw_ix **tw_build_dims(tw_context *ctx, int count) {
    const tw_ix **dims = TW_NEW(ctx, const tw_ix *, count);
    for (int i = 0; i < count; i++) dims[i] = tw_ix_var(ctx, tw_ix_const(ctx, TW_MAX_SIZE));
    return dims;
}

static int operand_count(const tw_structured *op) { return op->input_count + op->output_count; }
static int rank_of(const tw_operand *operand) { return operand->tensor ? operand->tensor->rank : 0; }

/* Extents and checks */

static const tw_ix **find_extents(tw_graph_builder *b, const tw_structured *op) {
    const tw_ix **extents = TW_NEW(b->ctx, const tw_ix *, op->loop_count);
    for (const tw_operand *operand = op->operands; operand < op->operands + operand_count(op); operand++) {
        for (int d = 0; d < rank_of(operand); d++) {
            const int loop = tw_structured_loop_of(op, operand->map[d]);
            const tw_ix *size = operand->tensor->shape[d];
            if (loop >= 0 && (!extents[loop] || (tw_ix_is_const(size) && !tw_ix_is_const(extents[loop]))))
                extents[loop] = size;
        }
    }
    for (int i = 0; i < op->loop_count; i++)
        if (!extents[i])
            tw_build_refuse(b, "no operand has a dimension indexed by d%d alone, so its size is unknown", i);
    return extents;
}

static bool share_a_var(tw_leaves a, tw_leaves b) {
    for (int i = 0; i < a.count; i++)
        if (a.items[i]->kind == TW_IX_VAR && tw_leaves_have(b, a.items[i])) return true;
    return false;
}

/* The least or the greatest value that `e` takes while no loop is empty, or NULL where that has no simple formula.
 * A mere bound will not do, since it could fail a valid program. */
static const tw_ix *extreme(tw_context *ctx, const tw_ix *e, bool is_greatest) {
    if (!tw_leaves_have_var(e->leaves)) return e;
    if (e->kind == TW_IX_VAR) return is_greatest ? tw_ix_plus(ctx, e->extent, -1) : tw_ix_const(ctx, 0);
    if (e->kind == TW_IX_DIV && tw_ix_is_const(e->args[1])) {
        const tw_ix *dividend = extreme(ctx, e->args[0], is_greatest);
        return dividend ? tw_ix_div(ctx, dividend, e->args[1]) : NULL;
    }
    if (e->kind == TW_IX_MOD && tw_ix_is_const(e->args[1]) && e->args[0]->kind == TW_IX_VAR)
        return tw_ix_min(ctx, extreme(ctx, e->args[0], is_greatest), tw_ix_plus(ctx, e->args[1], -1));
    if (e->kind != TW_IX_SUM) return NULL;
    const tw_ix *sum = tw_ix_const(ctx, e->constant);
    for (int i = 0; i < e->count; i++) {
        const tw_ix *term = extreme(ctx, e->args[i], is_greatest == (e->factors[i] > 0));
        if (!term) return NULL;
        for (int j = 0; j < i; j++)
            if (share_a_var(e->args[i]->leaves, e->args[j]->leaves)) return NULL;
        sum = tw_ix_add(ctx, sum, tw_ix_times(ctx, term, e->factors[i]));
    }
    return sum;
}

static const tw_scalar *is_domain_empty(tw_context *ctx, const tw_structured *op) {
    const tw_scalar *is_empty = tw_scalar_bool(ctx, false);
    for (int i = 0; i < op->loop_count; i++)
        is_empty = tw_build_either(ctx, is_empty, tw_test_less(ctx, op->loops[i]->extent, tw_ix_const(ctx, 1)));
    return is_empty;
}

/* Checks one index of an operand on the host. Returns what is left to be tested at each point. */
static const tw_scalar *check_index(tw_graph_builder *b, const tw_structured *op, int number, int d) {
    tw_context *ctx = b->ctx;
    const tw_ix *index = op->indices[number][d], *size = op->operands[number].tensor->shape[d];
    const int loop = tw_structured_loop_of(op, op->operands[number].map[d]);
    if (loop >= 0) {
        if (size != op->loops[loop]->extent)
            tw_build_require_equal(
                b, size, op->loops[loop]->extent,
                tw_build_message(b, "dimension %d of operand %d has size {0}, but loop d%d has size {1}", d, number,
                                 loop));
        return tw_scalar_bool(ctx, true);
    }
    const tw_ix *least = extreme(ctx, index, false), *greatest = extreme(ctx, index, true);
    if (!least || !greatest) return tw_test_within(ctx, index, size);
    const tw_scalar *fits = tw_test_and(ctx, tw_test_nonnegative(ctx, least), tw_test_less(ctx, greatest, size));
    if (!tw_is_true(fits))
        tw_build_require(
            b, tw_build_either(ctx, is_domain_empty(ctx, op), fits),
            tw_build_message(b, "dimension %d of operand %d has size {0}, but is indexed from {1} to {2}", d, number),
            3, (const tw_ix *[]){size, least, greatest});
    return tw_scalar_bool(ctx, true);
}

static const char *out_of_range(tw_graph_builder *b, int number) {
    return tw_build_message(b, "the map of operand %d goes out of range", number);
}

/* Outputs */

/* When all outputs are permutations of the same loops, but for a 0 on a unit dimension, says which loops they lack;
 * otherwise returns NULL. Those are the reductions whatever the source calls them, since that is what running the loops
 * in order gives. */
static bool *find_reductions(tw_context *ctx, const tw_structured *op) {
    bool *is_reduction = TW_NEW(ctx, bool, op->loop_count);
    for (int k = 0; k < op->output_count; k++) {
        const tw_operand *output = &op->operands[op->input_count + k];
        int counts[TW_MAX_LOOPS] = {0};
        for (int d = 0; d < output->tensor->rank; d++) {
            const int loop = tw_structured_loop_of(op, output->map[d]);
            if (loop < 0 && !(tw_ix_equals(output->map[d], 0) && tw_ix_equals(output->tensor->shape[d], 1)))
                return NULL;
            if (loop >= 0) counts[loop]++;
        }
        for (int i = 0; i < op->loop_count; i++) {
            if (counts[i] > 1 || (k > 0 && is_reduction[i] != !counts[i])) return NULL;
            is_reduction[i] = !counts[i];
        }
    }
    return is_reduction;
}

static tw_ix_list reduction_loops(tw_context *ctx, const tw_structured *op, const bool *is_reduction) {
    tw_ix_list loops = {0};
    for (int i = 0; i < op->loop_count; i++)
        if (is_reduction[i]) TW_PUSH(ctx, loops, op->loops[i]);
    return loops;
}

static const tw_scalar *read_operand(tw_context *ctx, const tw_structured *op, int number) {
    return tw_scalar_read(ctx, op->operands[number].tensor, op->indices[number]);
}

static void place_operands(tw_graph_builder *b, tw_structured *op) {
    tw_rewriter to_loops = {b->ctx};
    for (int i = 0; i < op->loop_count; i++) tw_bind(&to_loops, op->dims[i], op->loops[i]);
    const tw_ix *const **indices = TW_NEW(b->ctx, const tw_ix *const *, operand_count(op));
    for (int k = 0; k < operand_count(op); k++) {
        if (k >= op->input_count && !op->operands[k].tensor)
            tw_build_refuse(b, "operand %d is an output, so it must be a tensor", k);
        indices[k] = tw_rewrite_index(&to_loops, rank_of(&op->operands[k]), op->operands[k].map);
    }
    op->indices = indices;
}

void tw_build_structured_begin(tw_graph_builder *b, tw_structured *op) {
    tw_context *ctx = b->ctx;
    tw_build_limit_loops(b, op->loop_count);
    const tw_ix_list loops = {tw_build_loops(b, op->loop_count, find_extents(b, op)), op->loop_count};
    op->loops = loops.items;
    op->token = tw_fold_token(ctx);
    place_operands(b, op);

    const bool *is_reduction = find_reductions(ctx, op);
    const bool is_carried = !is_reduction || reduction_loops(ctx, op, is_reduction).count;
    const tw_scalar **elements = TW_NEW(ctx, const tw_scalar *, operand_count(op));
    for (int k = 0; k < operand_count(op); k++) {
        const tw_operand *operand = &op->operands[k];
        const tw_scalar *is_inside = tw_scalar_bool(ctx, true);
        for (int d = 0; d < rank_of(operand); d++) is_inside = tw_test_and(ctx, is_inside, check_index(b, op, k, d));
        if (k < op->input_count) {
            elements[k] = operand->tensor ? read_operand(ctx, op, k) : operand->scalar;
            if (!tw_is_true(is_inside)) elements[k] = tw_build_checked(b, is_inside, elements[k], out_of_range(b, k));
            continue;
        }
        /* A write that falls outside its output belongs to no element, so the host looks for one. */
        if (!tw_is_true(is_inside)) {
            const tw_scalar *all_inside = tw_reduce(ctx, loops, TW_OP_ANDI, tw_scalar_bool(ctx, true), is_inside);
            tw_build_require(b, all_inside, out_of_range(b, k), 0, NULL);
        }
        elements[k] = is_carried ? tw_scalar_carried(ctx, operand->tensor->type, op->token, k - op->input_count)
                                 : read_operand(ctx, op, k);
    }
    op->elements = elements;
}

static void build_regular(tw_graph_builder *b, const tw_structured *op, const bool *is_reduction,
                          const tw_scalar *const *yields, const tw_tensor **results) {
    tw_context *ctx = b->ctx;
    const tw_scalar **inits = TW_NEW(ctx, const tw_scalar *, op->output_count);
    for (int k = 0; k < op->output_count; k++) inits[k] = read_operand(ctx, op, op->input_count + k);
    const tw_ix_list reduced = reduction_loops(ctx, op, is_reduction);
    const tw_fold fold = {op->token, reduced.count, op->output_count, reduced.items, inits, yields};

    tw_op *built = tw_build_op(b, op->loop_count, op->loops, is_reduction, op->output_count);
    for (int k = 0; k < op->output_count; k++) {
        const tw_operand *output = &op->operands[op->input_count + k];
        const tw_ix *dims[TW_MAX_RANK];
        for (int d = 0; d < output->tensor->rank; d++) {
            const int loop = tw_structured_loop_of(op, output->map[d]);
            dims[d] = loop < 0 ? tw_ix_const(ctx, 0) : op->loops[loop];
        }
        const tw_scalar *value = reduced.count ? tw_scalar_fold(ctx, &fold, k) : yields[k];
        results[k] = tw_build_result(b, built, k, output->tensor->rank, dims, value);
    }
}

const tw_tensor **tw_build_structured_end(tw_graph_builder *b, const tw_structured *op,
                                          const tw_scalar *const *yields) {
    for (int k = 0; k < op->output_count; k++)
        tw_build_require_type(b, "a yielded value", yields[k]->type, op->operands[op->input_count + k].tensor->type);
    const tw_tensor **results = TW_NEW(b->ctx, const tw_tensor *, op->output_count);
    const bool *is_reduction = op->output_count ? find_reductions(b->ctx, op) : NULL;
    if (is_reduction)
        build_regular(b, op, is_reduction, yields, results);
    else
        for (int k = 0; k < op->output_count; k++) results[k] = tw_build_scattered(b, op, yields, k);
    if (op->output_count == 1) results[0] = tw_build_reuse(b, results[0]);
    return results;
}
