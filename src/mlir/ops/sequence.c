/* Scan, sort, top-k and arg_compare along one dimension, as tm_tensor and iree_linalg_ext spell them. In a scan that
 * may not be reordered, each element walks the whole dimension on its own: the work is quadratic, and all parallel. */
#include "ir/build/sequence.h"
#include "ir/reduction.h"
#include "mlir/ops/ordering.h"

/* Scan */

enum { SCAN_RADIX = 16, MAX_SCAN_PASSES = 5 };

/* An inclusive scan in a few passes. Each combines an element with others at multiples of `stride` before it, and so
 * extends the run that the element stands for SCAN_RADIX times. The last pass goes back to the start. */
static const tw_tensor *scan_in_passes(tw_translator *t, const tw_tensor *runs, int dimension, tw_opcode combiner) {
    tw_context *ctx = t->ctx;
    const tw_ix *length = runs->shape[dimension];
    const tw_scalar *identity = tw_identity(ctx, combiner, runs->type);
    for (int64_t pass = 1, stride = 1; pass <= MAX_SCAN_PASSES && stride < length->hi; pass++, stride *= SCAN_RADIX) {
        const tw_ix *steps = tw_ix_ceil_div(ctx, length, tw_ix_const(ctx, stride));
        if (pass < MAX_SCAN_PASSES) steps = tw_ix_min(ctx, steps, tw_ix_const(ctx, SCAN_RADIX));
        const tw_walk w = tw_begin_walk(t->b, runs->rank, runs->shape, dimension, steps);
        const tw_ix *earlier = tw_ix_sub(ctx, w.loops[dimension], tw_ix_times(ctx, w.step, stride));
        const tw_scalar *term =
            tw_scalar_if(ctx, tw_test_nonnegative(ctx, earlier), tw_read_along(ctx, &w, runs, earlier), identity);
        const tw_scalar *update = tw_scalar_binary(ctx, combiner, tw_scalar_carried(ctx, runs->type, w.token, 0), term);
        runs = tw_build_map(t->b, w.rank, w.loops, tw_end_walk(ctx, &w, identity, update));
    }
    return runs;
}

/* Upstream writes the accumulator from the second step on, so a shorter scan leaves it as it was. */
static const tw_tensor *final_accumulator(tw_translator *t, const tw_tensor *scanned, const tw_tensor *start,
                                          int dimension) {
    tw_context *ctx = t->ctx;
    const tw_ix **loops = tw_build_loops(t->b, start->rank, start->shape), *index[TW_MAX_RANK];
    for (int d = 0; d < start->rank; d++) index[d + (d >= dimension)] = loops[d];
    index[dimension] = tw_ix_plus(ctx, scanned->shape[dimension], -1);
    const tw_scalar *is_written = tw_test_less(ctx, tw_ix_const(ctx, 0), index[dimension]);
    const tw_scalar *last = tw_scalar_read(ctx, scanned, index);
    return tw_build_map(t->b, start->rank, loops,
                        tw_scalar_if(ctx, is_written, last, tw_scalar_read(ctx, start, loops)));
}

static void translate_scan(tw_translator *t, const tw_mlir_op *op) {
    tw_context *ctx = t->ctx;
    tw_require_count(t, op, "outputs", op->groups[1].count, 2);
    tw_require_types(t, op, "results", op->results, tw_types_of(t, op->groups[1]));
    const tw_tensor *input = tw_tensor_operand(t, op, 0), *start = tw_built_of(t, op->groups[1].items[1]).tensor;
    const int dimension = tw_need_dimension(t, op, "dimension", input->rank);
    tw_require_same_shape(t, input, tw_tensor_operand(t, op, 1));
    if (start->rank != input->rank - 1 || start->type != input->type || input->type != tw_result_type(op)->element)
        tw_op_invalid(ctx, op, "needs outputs of its input's type, the second without the scanned dimension");
    const tw_walk w = tw_begin_walk(t->b, input->rank, input->shape, dimension, input->shape[dimension]);
    const tw_ix *row[TW_MAX_RANK];
    for (int d = 0; d < start->rank; d++) {
        row[d] = w.loops[d + (d >= dimension)];
        tw_build_require_equal(t->b, start->shape[d], row[d]->extent, "the accumulator has size {0} instead of {1}");
    }
    const bool is_inclusive = tw_need_integer(ctx, op, "inclusive");
    const tw_scalar *init =
        is_inclusive ? tw_read_along(ctx, &w, input, tw_ix_const(ctx, 0)) : tw_scalar_read(ctx, start, row);
    const tw_scalar *args[] = {tw_scalar_carried(ctx, input->type, w.token, 0),
                               tw_read_along(ctx, &w, input, tw_ix_plus(ctx, w.step, is_inclusive))};
    const tw_scalar *next = *tw_run_body(t, op, 2, args, (tw_mlir_values){op->results.items, 1});
    const tw_ix *own = w.loops[dimension];
    const tw_tensor *scanned;
    tw_reduction whole;
    if (tw_match_reduction(ctx, tw_end_walk(ctx, &w, init, next), &whole) && whole.term == args[1]) {
        const tw_scalar *item = tw_read_along(ctx, &w, input, tw_ix_plus(ctx, own, is_inclusive - 1));
        if (!is_inclusive) item = tw_scalar_if(ctx, tw_test_less(ctx, own, tw_ix_const(ctx, 1)), init, item);
        scanned = scan_in_passes(t, tw_build_map(t->b, w.rank, w.loops, item), dimension, whole.op);
    } else {
        const tw_scalar *update = tw_scalar_if(ctx, tw_test_less(ctx, w.step, own), next, args[0]);
        scanned = tw_build_map(t->b, w.rank, w.loops, tw_end_walk(ctx, &w, init, update));
    }
    tw_give_tensors(t, op, 2, (const tw_tensor *[]){scanned, final_accumulator(t, scanned, start, dimension)});
}

/* Sort and top-k */

static void give_ordered(tw_translator *t, const tw_mlir_op *op, const tw_ordering *o, const tw_ix *const *shape) {
    TW_EACH (tensor, o->tensors) tw_require_same_shape(t, *tensor, o->tensors.items[0]);
    tw_give_tensors(t, op, o->tensors.count, tw_build_ordered(t, op, o, shape).items);
}

static tw_tensor_list tensors_of(tw_translator *t, tw_mlir_values values) {
    tw_tensor_list tensors = {0};
    TW_EACH (value, values) TW_PUSH(t->ctx, tensors, tw_built_of(t, *value).tensor);
    return tensors;
}

/* An older sort has no inputs, and sorts its outputs. */
static void translate_sort(tw_translator *t, const tw_mlir_op *op) {
    if (!op->groups[1].count) tw_op_invalid(t->ctx, op, "needs an output");
    const tw_tensor_list tensors = tensors_of(t, op->groups[op->groups[0].count ? 0 : 1]);
    const tw_ordering o = {tensors, tw_need_dimension(t, op, "dimension", tensors.items[0]->rank), tensors.count};
    give_ordered(t, op, &o, tensors.items[0]->shape);
}

static const tw_tensor *positions(tw_translator *t, const tw_tensor *like, int dimension, tw_type type) {
    const tw_ix **loops = tw_build_loops(t->b, like->rank, like->shape);
    const tw_scalar *position = tw_scalar_index(t->ctx, TW_INDEX, loops[dimension]);
    return tw_build_map(t->b, like->rank, loops, tw_convert_scalar(t->ctx, position, type, false));
}

/* The ordering of an op that picks values and, for a second output, their labels: a second input or their positions. */
static tw_ordering labelled_values(tw_translator *t, const tw_mlir_op *op, int dropped_dimensions) {
    const tw_tensor_list outputs = tensors_of(t, op->groups[1]);
    tw_ordering o = {tensors_of(t, op->groups[0]), .key_count = 1};
    if (!o.tensors.count || o.tensors.count > outputs.count || outputs.count > 2)
        tw_op_invalid(t->ctx, op, "has the wrong number of operands");
    const tw_tensor *values = o.tensors.items[0];
    o.dimension = tw_need_dimension(t, op, "dimension", values->rank);
    if (o.tensors.count < outputs.count)
        TW_PUSH(t->ctx, o.tensors, positions(t, values, o.dimension, outputs.items[1]->type));
    for (int i = 0; i < outputs.count; i++) {
        tw_require_same_shape(t, values, o.tensors.items[i]);
        tw_require_count(t, op, "dimensions in an output", outputs.items[i]->rank, values->rank - dropped_dimensions);
        if (outputs.items[i]->type != o.tensors.items[i]->type || (i && tw_type_is_float(outputs.items[i]->type)))
            tw_op_invalid(t->ctx, op, "has the wrong type for output %d", i);
    }
    return o;
}

static void translate_topk_v2(tw_translator *t, const tw_mlir_op *op) {
    const tw_ordering o = labelled_values(t, op, 0);
    const tw_ix *const *shape = tw_tensor_operand(t, op, 1)->shape;
    for (int d = 0; d < o.tensors.items[0]->rank; d++) {
        const tw_ix *sizes[] = {shape[d], o.tensors.items[0]->shape[d]};
        tw_build_require(t->b, tw_test_nonnegative(t->ctx, tw_ix_sub(t->ctx, sizes[1], sizes[0])),
                         "top-k cannot pick {0} of {1}", 2, sizes);
    }
    give_ordered(t, op, &o, shape);
}

/* What the outputs hold at the start competes with the input. */
static void translate_topk(tw_translator *t, const tw_mlir_op *op) {
    tw_require_count(t, op, "outputs", op->groups[1].count, 2);
    tw_ordering o = labelled_values(t, op, 0);
    const tw_tensor_list outputs = tensors_of(t, op->groups[1]);
    for (int i = 0; i < 2; i++)
        o.tensors.items[i] =
            tw_build_concat(t->b, o.dimension, 2, (const tw_tensor *[]){outputs.items[i], o.tensors.items[i]});
    o.has_labels = true;
    give_ordered(t, op, &o, outputs.items[0]->shape);
}

/* A reduction that keeps the best value so far and its label. */
static void translate_arg_compare(tw_translator *t, const tw_mlir_op *op) {
    enum { VALUE, LABEL, BEST_VALUE, BEST_LABEL, OPERANDS };
    tw_require_count(t, op, "outputs", op->groups[1].count, 2);
    const tw_ordering o = labelled_values(t, op, 1);
    const tw_tensor_list outputs = tensors_of(t, op->groups[1]);
    const int rank = o.tensors.items[0]->rank;
    const tw_ix **dims = tw_build_dims(t->ctx, rank), *kept[TW_MAX_RANK];
    for (int d = 0; d < rank - 1; d++) kept[d] = dims[d + (d >= o.dimension)];
    bool is_reduction[TW_MAX_RANK] = {0};
    is_reduction[o.dimension] = true;
    const tw_operand operands[OPERANDS] = {{o.tensors.items[0], NULL, dims},
                                           {o.tensors.items[1], NULL, dims},
                                           {outputs.items[0], NULL, kept},
                                           {outputs.items[1], NULL, kept}};
    tw_structured reduction = {rank, 2, 2, dims, is_reduction, operands};
    tw_build_structured_begin(t->b, &reduction);
    const tw_scalar *const *in = reduction.elements;
    const tw_scalar *is_better = tw_run_comparison(t, op, 2, (const tw_scalar *[]){in[VALUE], in[BEST_VALUE]});
    const tw_scalar *yields[] = {tw_scalar_select(t->ctx, is_better, in[VALUE], in[BEST_VALUE]),
                                 tw_scalar_select(t->ctx, is_better, in[LABEL], in[BEST_LABEL])};
    tw_give_tensors(t, op, 2, tw_build_structured_end(t->b, &reduction, yields));
}

static const char sequence_format[] = "ATTRS dimension ( INTEGER:dimension ) IF inclusive ( ATTR:inclusive ) END "
                                      "IF is_sorted END ATTRS INS_OUTS REGION -> RESULTS";

static const tw_op_kind rows[] = {
    {"tm_tensor.scan", "tT>T", sequence_format, translate_scan},
    {"tm_tensor.sort", "TT>T", sequence_format, translate_sort},
    {"tm_tensor.topk", "TT>T", sequence_format, translate_topk},
    {"tm_tensor.yield", "S>", tw_yield_format, NULL, TW_ROLE_TERMINATOR},
    {"iree_linalg_ext.arg_compare", "TT>T", sequence_format, translate_arg_compare},
    {"iree_linalg_ext.scan", "tT>T", sequence_format, translate_scan},
    {"iree_linalg_ext.sort", "TT>T", sequence_format, translate_sort},
    {"iree_linalg_ext.topk", "TT>T", sequence_format, translate_topk},
    {"iree_linalg_ext.topk_v2", "TT>T", sequence_format, translate_topk_v2},
    {"iree_linalg_ext.yield", "S>", tw_yield_format, NULL, TW_ROLE_TERMINATOR},
};

void tw_add_sequence_ops(tw_context *ctx, tw_op_kinds *kinds) { tw_add_ops(ctx, kinds, TW_COUNT(rows), rows); }
