/* Scan, sort, top-k and arg_compare along one dimension, as tm_tensor and iree_linalg_ext spell them. Except in
 * arg_compare and in a scan that may be reordered, each element of a result walks the whole dimension on its own: the
 * work is quadratic, and all of it is parallel. */
#include "ir/reduction.h"
#include "mlir/translate.h"

/* A walk along `dimension` from the element at `loops`. */
typedef struct {
    int rank, dimension;
    const tw_ix **loops, *step, *token;
} walk;

static walk begin_walk(tw_translator *t, int rank, const tw_ix *const *shape, int dimension, const tw_ix *length) {
    return (walk){rank, dimension, tw_build_loops(t->b, rank, shape), tw_ix_var(t->ctx, length), tw_fold_token(t->ctx)};
}

static const tw_ix **moved(tw_context *ctx, const walk *w, const tw_ix *position) {
    const tw_ix **index = TW_COPY(ctx, w->loops, w->rank);
    index[w->dimension] = position;
    return index;
}

static const tw_scalar *read_at(tw_context *ctx, const walk *w, const tw_tensor *tensor, const tw_ix *position) {
    return tw_scalar_read(ctx, tensor, moved(ctx, w, position));
}

static const tw_scalar *end_walk(tw_context *ctx, const walk *w, const tw_scalar *init, const tw_scalar *update) {
    return tw_scalar_fold(ctx, &(tw_fold){w->token, 1, 1, &w->step, &init, &update}, 0);
}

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
        const walk w = begin_walk(t, runs->rank, runs->shape, dimension, steps);
        const tw_ix *earlier = tw_ix_sub(ctx, w.loops[dimension], tw_ix_times(ctx, w.step, stride));
        const tw_scalar *term =
            tw_scalar_if(ctx, tw_test_nonnegative(ctx, earlier), read_at(ctx, &w, runs, earlier), identity);
        const tw_scalar *update = tw_scalar_binary(ctx, combiner, tw_scalar_carried(ctx, runs->type, w.token, 0), term);
        runs = tw_build_map(t->b, w.rank, w.loops, end_walk(ctx, &w, identity, update));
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
    const walk w = begin_walk(t, input->rank, input->shape, dimension, input->shape[dimension]);
    const tw_ix *row[TW_MAX_RANK];
    for (int d = 0; d < start->rank; d++) {
        row[d] = w.loops[d + (d >= dimension)];
        tw_build_require_equal(t->b, start->shape[d], row[d]->extent, "the accumulator has size {0} instead of {1}");
    }
    const bool is_inclusive = tw_need_integer(ctx, op, "inclusive");
    const tw_scalar *init =
        is_inclusive ? read_at(ctx, &w, input, tw_ix_const(ctx, 0)) : tw_scalar_read(ctx, start, row);
    const tw_scalar *args[] = {tw_scalar_carried(ctx, input->type, w.token, 0),
                               read_at(ctx, &w, input, tw_ix_plus(ctx, w.step, is_inclusive))};
    const tw_scalar *next = *tw_run_body(t, op, 2, args, (tw_mlir_values){op->results.items, 1});
    const tw_ix *own = w.loops[dimension];
    const tw_tensor *scanned;
    tw_reduction whole;
    if (tw_match_reduction(ctx, end_walk(ctx, &w, init, next), &whole) && whole.term == args[1]) {
        const tw_scalar *item = read_at(ctx, &w, input, tw_ix_plus(ctx, own, is_inclusive - 1));
        if (!is_inclusive) item = tw_scalar_if(ctx, tw_test_less(ctx, own, tw_ix_const(ctx, 1)), init, item);
        scanned = scan_in_passes(t, tw_build_map(t->b, w.rank, w.loops, item), dimension, whole.op);
    } else {
        const tw_scalar *update = tw_scalar_if(ctx, tw_test_less(ctx, w.step, own), next, args[0]);
        scanned = tw_build_map(t->b, w.rank, w.loops, end_walk(ctx, &w, init, update));
    }
    tw_give_tensors(t, op, 2, (const tw_tensor *[]){scanned, final_accumulator(t, scanned, start, dimension)});
}

/* Sort and top-k */

typedef struct {
    tw_tensor_list tensors; /* of one shape; all are reordered alike */
    int dimension;
    int key_count;           /* how many of them the region compares */
    const tw_tensor *labels; /* among equals the smaller label goes first, and then the earlier position; or NULL */
} ordering;

static const tw_scalar *run_comparison(tw_translator *t, const tw_mlir_op *op, int count,
                                       const tw_scalar *const *args) {
    tw_mlir_value verdict = {tw_mlir_scalar_type(t->ctx, TW_I1)};
    return *tw_run_body(t, op, count, args, (tw_mlir_values){&verdict, 1});
}

static const tw_scalar *region_says(tw_translator *t, const tw_mlir_op *op, const ordering *o, const walk *w,
                                    const tw_ix *first, const tw_ix *second) {
    tw_scalar_list args = {0};
    for (int i = 0; i < o->key_count; i++) {
        TW_PUSH(t->ctx, args, read_at(t->ctx, w, o->tensors.items[i], first));
        TW_PUSH(t->ctx, args, read_at(t->ctx, w, o->tensors.items[i], second));
    }
    return run_comparison(t, op, args.count, args.items);
}

/* `forward`, unless that says the same as `backward`. */
static const tw_scalar *or_on_tie(tw_context *ctx, const tw_scalar *forward, const tw_scalar *backward,
                                  const tw_scalar *tie_break) {
    return tw_scalar_select(ctx, tw_scalar_binary(ctx, TW_OP_XORI, forward, backward), forward, tie_break);
}

/* For each element, how many go before it. */
static const tw_tensor *places(tw_translator *t, const tw_mlir_op *op, const ordering *o) {
    tw_context *ctx = t->ctx;
    const tw_tensor *first = o->tensors.items[0];
    const walk w = begin_walk(t, first->rank, first->shape, o->dimension, first->shape[o->dimension]);
    const tw_ix *own = w.loops[o->dimension];
    const tw_scalar *goes_before = tw_test_less(ctx, w.step, own);
    if (o->labels) {
        const tw_scalar *a = read_at(ctx, &w, o->labels, w.step), *b = read_at(ctx, &w, o->labels, own);
        const tw_scalar *is_less = tw_scalar_binary(ctx, TW_OP_SLT, a, b);
        goes_before = or_on_tie(ctx, is_less, tw_scalar_binary(ctx, TW_OP_SLT, b, a), goes_before);
    }
    const tw_scalar *forward = region_says(t, op, o, &w, w.step, own);
    goes_before = or_on_tie(ctx, forward, region_says(t, op, o, &w, own, w.step), goes_before);
    const tw_scalar *count = tw_scalar_carried(ctx, TW_I64, w.token, 0);
    count = tw_scalar_binary(ctx, TW_OP_ADDI, count, tw_convert_scalar(ctx, goes_before, TW_I64, true));
    return tw_build_map(t->b, w.rank, w.loops, end_walk(ctx, &w, tw_scalar_zero(ctx, TW_I64), count));
}

/* For each place within `shape`, the position of the element that goes there. */
static const tw_tensor *origins(tw_translator *t, const tw_tensor *place, int dimension, const tw_ix *const *shape) {
    tw_context *ctx = t->ctx;
    const walk w = begin_walk(t, place->rank, shape, dimension, place->shape[dimension]);
    const tw_scalar *none = tw_scalar_int(ctx, TW_I64, -1), *wanted = tw_scalar_index(ctx, TW_I64, w.loops[dimension]);
    const tw_scalar *is_it = tw_scalar_binary(ctx, TW_OP_EQ, read_at(ctx, &w, place, w.step), wanted);
    const tw_scalar *candidate = tw_scalar_select(ctx, is_it, tw_scalar_index(ctx, TW_I64, w.step), none);
    const tw_scalar *update = tw_scalar_binary(ctx, TW_OP_MAXSI, tw_scalar_carried(ctx, TW_I64, w.token, 0), candidate);
    return tw_build_map(t->b, w.rank, w.loops, end_walk(ctx, &w, none, update));
}

/* Gives the start of each tensor in order. A comparison that is no order leaves a place empty, which is a fault. */
static void give_ordered(tw_translator *t, const tw_mlir_op *op, const ordering *o, const tw_ix *const *shape) {
    tw_context *ctx = t->ctx;
    TW_EACH (tensor, o->tensors) tw_require_same_shape(t, *tensor, o->tensors.items[0]);
    const tw_tensor *origin = origins(t, places(t, op, o), o->dimension, shape);
    const tw_check *check =
        tw_build_check(t->b, tw_format(ctx, "%s: these values have no order; is one NaN?", op->kind->name));
    tw_tensor_list results = {0};
    TW_EACH (tensor, o->tensors) {
        const walk w = {origin->rank, o->dimension, tw_build_loops(t->b, origin->rank, shape)};
        const tw_ix *position = tw_scalar_to_ix(ctx, tw_scalar_read(ctx, origin, w.loops));
        const tw_scalar *exists = tw_test_within(ctx, position, (*tensor)->shape[o->dimension]);
        const tw_scalar *fault = tw_scalar_fault(ctx, (*tensor)->type, check);
        TW_PUSH(
            ctx, results,
            tw_build_map(t->b, w.rank, w.loops, tw_scalar_if(ctx, exists, read_at(ctx, &w, *tensor, position), fault)));
    }
    tw_give_tensors(t, op, results.count, results.items);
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
    const ordering o = {tensors, tw_need_dimension(t, op, "dimension", tensors.items[0]->rank), tensors.count};
    give_ordered(t, op, &o, tensors.items[0]->shape);
}

static const tw_tensor *positions(tw_translator *t, const tw_tensor *like, int dimension, tw_type type) {
    const tw_ix **loops = tw_build_loops(t->b, like->rank, like->shape);
    const tw_scalar *position = tw_scalar_index(t->ctx, TW_INDEX, loops[dimension]);
    return tw_build_map(t->b, like->rank, loops, tw_convert_scalar(t->ctx, position, type, false));
}

/* The ordering of an op that picks values and, for a second output, their labels: a second input or their positions. */
static ordering labelled_values(tw_translator *t, const tw_mlir_op *op, int dropped_dimensions) {
    const tw_tensor_list outputs = tensors_of(t, op->groups[1]);
    ordering o = {tensors_of(t, op->groups[0]), .key_count = 1};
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
    const ordering o = labelled_values(t, op, 0);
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
    ordering o = labelled_values(t, op, 0);
    const tw_tensor_list outputs = tensors_of(t, op->groups[1]);
    for (int i = 0; i < 2; i++)
        o.tensors.items[i] =
            tw_build_concat(t->b, o.dimension, 2, (const tw_tensor *[]){outputs.items[i], o.tensors.items[i]});
    o.labels = o.tensors.items[1];
    give_ordered(t, op, &o, outputs.items[0]->shape);
}

/* A reduction that keeps the best value so far and its label. */
static void translate_arg_compare(tw_translator *t, const tw_mlir_op *op) {
    enum { VALUE, LABEL, BEST_VALUE, BEST_LABEL, OPERANDS };
    tw_require_count(t, op, "outputs", op->groups[1].count, 2);
    const ordering o = labelled_values(t, op, 1);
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
    const tw_scalar *is_better = run_comparison(t, op, 2, (const tw_scalar *[]){in[VALUE], in[BEST_VALUE]});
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
