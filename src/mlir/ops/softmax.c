/* Softmax and attention, expanded into the structured ops that an exporter's own decomposition would have. */
#include "mlir/ops/translate.h"

#include <float.h>
#include <math.h>

/* Tensors whose dimensions are labelled with the loops of the whole op */

enum { BROADCAST = -1 }; /* the label of a dimension of size 1 that stands for any */

typedef struct {
    const tw_tensor *tensor;
    int rank, labels[TW_MAX_RANK];
} labelled;

typedef uint64_t label_set;

static label_set labels_of(const labelled *x) {
    label_set set = 0;
    for (int d = 0; d < x->rank; d++)
        if (x->labels[d] != BROADCAST) set |= (label_set)1 << x->labels[d];
    return set;
}

static labelled layout_of(tw_translator *t, label_set set) {
    labelled layout = {0};
    if (__builtin_popcountll(set) > TW_MAX_RANK)
        tw_raise(t->ctx, TW_UNSUPPORTED, t->b->loc, "'%s' needs a rank above the limit of %d", t->b->name, TW_MAX_RANK);
    for (int label = 0; label < TW_MAX_LOOPS; label++)
        if (set >> label & 1) layout.labels[layout.rank++] = label;
    return layout;
}

typedef struct {
    tw_translator *t;
    const tw_mlir_op *op;
    const tw_ix *sizes[TW_MAX_LOOPS]; /* by label */
    tw_structured open;
    labelled output;
} expansion;

static void note_sizes(expansion *e, const labelled *x) {
    for (int d = 0; d < x->rank; d++) {
        if (x->labels[d] == BROADCAST) continue;
        const tw_ix **size = &e->sizes[x->labels[d]];
        if (*size)
            tw_build_require_equal(e->t->b, *size, x->tensor->shape[d],
                                   "operands have sizes {0} and {1} along one loop");
        if (!*size || tw_ix_is_const(x->tensor->shape[d])) *size = x->tensor->shape[d];
    }
}

/* Opens a structured op that makes a tensor laid out like `output`, starting from `init`, and reduces over the other
 * labels of its inputs. Returns the elements of the inputs and then of the output. */
static const tw_scalar *const *begin(expansion *e, int count, const labelled *inputs, labelled output,
                                     const tw_scalar *init) {
    tw_context *ctx = e->t->ctx;
    const tw_ix *shape[TW_MAX_RANK];
    int loop_of[TW_MAX_LOOPS], loop_count = 0;
    for (int d = 0; d < output.rank; d++) {
        shape[d] = e->sizes[output.labels[d]];
        loop_of[output.labels[d]] = loop_count++;
    }
    output.tensor = tw_filled(e->t, output.rank, shape, init);
    label_set reduced = 0;
    for (int i = 0; i < count; i++) reduced |= labels_of(&inputs[i]) & ~labels_of(&output);
    bool *is_reduction = TW_NEW(ctx, bool, TW_MAX_LOOPS);
    for (int label = 0; label < TW_MAX_LOOPS; label++)
        if (reduced >> label & 1) is_reduction[loop_of[label] = loop_count++] = true;
    const tw_ix **dims = tw_build_dims(ctx, loop_count);
    tw_operand *operands = TW_NEW(ctx, tw_operand, count + 1);
    for (int i = 0; i <= count; i++) {
        const labelled *x = i < count ? &inputs[i] : &output;
        const tw_ix **map = TW_NEW(ctx, const tw_ix *, x->rank);
        for (int d = 0; d < x->rank; d++)
            map[d] = x->labels[d] == BROADCAST ? tw_ix_const(ctx, 0) : dims[loop_of[x->labels[d]]];
        operands[i] = (tw_operand){x->tensor, NULL, map};
    }
    e->output = output;
    e->open = (tw_structured){loop_count, count, 1, dims, is_reduction, operands};
    tw_build_structured_begin(e->t->b, &e->open);
    return e->open.elements;
}

static labelled end(expansion *e, const tw_scalar *yield) {
    e->output.tensor = *tw_build_structured_end(e->t->b, &e->open, &yield);
    return e->output;
}

static labelled convert(expansion *e, labelled x, tw_type type) {
    if (x.tensor->type == type) return x;
    return end(e, tw_convert_scalar(e->t->ctx, *begin(e, 1, &x, x, tw_scalar_zero(e->t->ctx, type)), type, false));
}

static labelled reduce(expansion *e, labelled x, labelled rows, tw_opcode combiner, double init) {
    const tw_scalar *const *in = begin(e, 1, &x, rows, tw_scalar_float(e->t->ctx, x.tensor->type, init));
    return end(e, tw_scalar_binary(e->t->ctx, combiner, in[1], in[0]));
}

/* Leaves the op open, for the caller to end. */
static const tw_scalar *combine(expansion *e, tw_opcode opcode, labelled a, labelled b) {
    const tw_scalar *const *in = begin(e, 2, (labelled[]){a, b}, a, tw_scalar_zero(e->t->ctx, a.tensor->type));
    return tw_scalar_binary(e->t->ctx, opcode, in[0], in[1]);
}

static labelled contract(expansion *e, labelled a, labelled b, labelled output, tw_type type) {
    tw_context *ctx = e->t->ctx;
    const tw_scalar *const *in = begin(e, 2, (labelled[]){a, b}, output, tw_scalar_zero(ctx, type));
    const tw_scalar *left = tw_convert_scalar(ctx, in[0], type, false),
                    *right = tw_convert_scalar(ctx, in[1], type, false);
    return end(e, tw_scalar_binary(ctx, TW_OP_ADDF, in[2], tw_scalar_binary(ctx, TW_OP_MULF, left, right)));
}

/* With `may_be_masked`, a row that is all -inf gives zeros, as in PyTorch, instead of NaN. The starting values alone
 * see to that: no other row notices them, since its largest exponential is 1. */
static labelled softmax(expansion *e, labelled x, label_set along, bool may_be_masked) {
    const tw_type type = x.tensor->type;
    const labelled rows = layout_of(e->t, labels_of(&x) & ~along);
    const double lowest = type == TW_F64 ? -DBL_MAX : -FLT_MAX;
    const labelled largest = reduce(e, x, rows, TW_OP_MAXIMUMF, may_be_masked ? lowest : -INFINITY);
    const labelled powers = end(e, tw_scalar_unary(e->t->ctx, TW_OP_EXP, type, combine(e, TW_OP_SUBF, x, largest)));
    const labelled sums = reduce(e, powers, rows, TW_OP_ADDF, may_be_masked ? FLT_MIN : 0);
    return end(e, combine(e, TW_OP_DIVF, powers, sums));
}

static labelled float_operand(expansion *e, int number) {
    const tw_mlir_value value = e->op->operands.items[number];
    if (!tw_is_tensor_type(value.type) || !tw_type_is_float(value.type->element))
        tw_op_invalid(e->t->ctx, e->op, "needs a tensor of floats as operand %d", number);
    labelled x = layout_of(e->t, ((label_set)1 << value.type->rank) - 1);
    x.tensor = tw_built_of(e->t, value).tensor;
    return x;
}

static tw_type working_type(tw_type type) { return type == TW_F64 ? TW_F64 : TW_F32; }

static void translate_softmax(tw_translator *t, const tw_mlir_op *op) {
    expansion e = {t, op};
    const labelled x = float_operand(&e, 0);
    const tw_tensor *output = float_operand(&e, 1).tensor;
    const label_set along = (label_set)1 << tw_need_dimension(t, op, "dimension", x.rank);
    tw_require_same_shape(t, x.tensor, output);
    note_sizes(&e, &x);
    const labelled result = softmax(&e, convert(&e, x, working_type(x.tensor->type)), along, false);
    tw_give_tensor(t, op, convert(&e, result, output->type).tensor);
}

/* Attention */

typedef struct {
    labelled query, key, value, output, mask; /* the mask may have no tensor */
    const tw_scalar *scale;
} attention;

static labelled adjusted_scores(expansion *e, const attention *a, labelled products) {
    tw_context *ctx = e->t->ctx;
    const tw_type type = products.tensor->type;
    const tw_scalar *const *in =
        begin(e, a->mask.tensor ? 2 : 1, (labelled[]){products, a->mask}, products, tw_scalar_zero(ctx, type));
    const tw_scalar *score = tw_scalar_binary(ctx, TW_OP_MULF, in[0], tw_convert_scalar(ctx, a->scale, type, false));
    if (e->op->regions.count && e->op->regions.items[0].arguments.count == 1) {
        const tw_mlir_values declared = e->op->regions.items[0].arguments;
        score = tw_convert_scalar(ctx, score, declared.items[0].type->element, false);
        score = tw_convert_scalar(ctx, *tw_run_body(e->t, e->op, 1, &score, declared), type, false);
    }
    if (!a->mask.tensor) return end(e, score);
    if (tw_type_is_float(in[1]->type))
        return end(e, tw_scalar_binary(ctx, TW_OP_ADDF, score, tw_convert_scalar(ctx, in[1], type, false)));
    return end(e, tw_scalar_select(ctx, tw_convert_scalar(ctx, in[1], TW_I1, false), score,
                                   tw_scalar_float(ctx, type, -INFINITY)));
}

static void expand_attention(expansion *e, const attention *a) {
    tw_translator *t = e->t;
    const tw_attribute *causal = tw_find_attribute(e->op, "is_causal");
    if (causal && !a->mask.tensor && (causal->kind != TW_ATTRIBUTE_NUMBER || causal->number.magnitude))
        tw_op_unsupported(t->ctx, e->op, "with 'is_causal' in place of a mask");
    const labelled *operands[] = {&a->query, &a->key, &a->value, &a->output, &a->mask};
    for (int i = 0; i < TW_COUNT(operands); i++) note_sizes(e, operands[i]);
    const label_set query = labels_of(&a->query), key = labels_of(&a->key), output = labels_of(&a->output);
    const label_set features = query & key & ~labels_of(&a->value) & ~output, scored = (query | key) & ~features;
    if (labels_of(&a->mask) & ~scored) tw_op_invalid(t->ctx, e->op, "has a mask that does not fit its scores");
    const tw_type type = working_type(a->query.tensor->type);
    const labelled scores = adjusted_scores(e, a, contract(e, a->query, a->key, layout_of(t, scored), type));
    const labelled weights = convert(e, softmax(e, scores, scored & ~output, a->mask.tensor), a->value.tensor->type);
    const labelled result = convert(e, contract(e, weights, a->value, a->output, type), a->output.tensor->type);
    tw_give_tensor(t, e->op, result.tensor);
}

static labelled mask_operand(expansion *e, int number) {
    if (e->op->groups[0].count == number) return (labelled){0};
    tw_require_count(e->t, e->op, "inputs", e->op->groups[0].count, number + 1);
    const tw_tensor *mask = tw_built_of(e->t, e->op->operands.items[number]).tensor;
    if (!mask) tw_op_invalid(e->t->ctx, e->op, "needs a tensor as its mask");
    return (labelled){mask, mask->rank};
}

/* Batch dimensions, then two others. Operands line up at their ends. */
static void label_matrices(expansion *e, labelled *x, int batch_rank, int rows, int columns) {
    if (x->rank < 2 || x->rank > batch_rank + 2) tw_op_invalid(e->t->ctx, e->op, "has an operand of the wrong rank");
    for (int d = 0; d < x->rank - 2; d++) x->labels[d] = batch_rank + 2 - x->rank + d;
    x->labels[x->rank - 2] = rows;
    x->labels[x->rank - 1] = columns;
}

static const tw_scalar *stated_scale(expansion *e, const tw_tensor *query) {
    tw_context *ctx = e->t->ctx;
    const tw_type type = working_type(query->type);
    if (tw_find_attribute(e->op, "scale")) {
        const tw_attribute *scale = tw_need_attribute(ctx, e->op, "scale", TW_ATTRIBUTE_NUMBER);
        return tw_constant(e->t, e->op, scale, scale->type ? scale->type : tw_mlir_scalar_type(ctx, TW_F64)).scalar;
    }
    const tw_scalar *size = tw_scalar_index(ctx, TW_I64, query->shape[query->rank - 1]);
    return tw_scalar_unary(ctx, TW_OP_RSQRT, type, tw_convert_scalar(ctx, size, type, false));
}

static void translate_torch_attention(tw_translator *t, const tw_mlir_op *op) {
    expansion e = {t, op};
    attention a = {.mask = mask_operand(&e, 3)};
    a.query = float_operand(&e, 0);
    a.key = float_operand(&e, 1);
    a.value = float_operand(&e, 2);
    a.output = float_operand(&e, op->groups[0].count);
    const int batch = a.query.rank - 2, queries = batch, keys = batch + 1, features = batch + 2, values = batch + 3;
    label_matrices(&e, &a.query, batch, queries, features);
    label_matrices(&e, &a.key, batch, keys, features);
    label_matrices(&e, &a.value, batch, keys, values);
    label_matrices(&e, &a.output, batch, queries, values);
    if (a.mask.tensor) label_matrices(&e, &a.mask, batch, queries, keys);
    for (int d = 0; d < a.mask.rank; d++)
        if (tw_ix_equals(a.mask.tensor->shape[d], 1)) a.mask.labels[d] = BROADCAST;
    a.scale = stated_scale(&e, a.query.tensor);
    expand_attention(&e, &a);
}

static labelled label_by_map(expansion *e, labelled x, const tw_linalg_form *form, int number) {
    const tw_ix_list map = form->maps[number];
    tw_require_count(e->t, e->op, "results in a map", map.count, x.rank);
    for (int d = 0; d < x.rank; d++) {
        int label = 0;
        while (label < form->loop_count && form->dims[label] != map.items[d]) label++;
        x.labels[d] = label < form->loop_count ? label : BROADCAST;
    }
    if (__builtin_popcountll(labels_of(&x)) != x.rank)
        tw_op_invalid(e->t->ctx, e->op, "needs maps whose results are distinct dimensions");
    return x;
}

static void translate_iree_attention(tw_translator *t, const tw_mlir_op *op) {
    expansion e = {t, op};
    attention a = {.mask = mask_operand(&e, 4)};
    a.scale = tw_built_of(t, op->operands.items[3]).scalar;
    if (!a.scale) tw_op_invalid(t->ctx, op, "needs a scalar as its scale");
    const tw_linalg_form form = tw_stated_form(t, op, op->operands.count);
    const int output = op->groups[0].count;
    a.query = label_by_map(&e, float_operand(&e, 0), &form, 0);
    a.key = label_by_map(&e, float_operand(&e, 1), &form, 1);
    a.value = label_by_map(&e, float_operand(&e, 2), &form, 2);
    a.output = label_by_map(&e, float_operand(&e, output), &form, output);
    if (a.mask.tensor) a.mask = label_by_map(&e, a.mask, &form, 4);
    expand_attention(&e, &a);
}

static const char attention_format[] = "ATTRS INS_OUTS MAYBE_REGION IF -> RESULTS END";

static const tw_op_kind rows[] = {
    {"linalg.softmax", "tt>t", "ATTRS dimension ( INTEGER:dimension ) INS_OUTS IF -> RESULTS END", translate_softmax},
    {"tm_tensor.attention", "Tt>t", attention_format, translate_torch_attention},
    {"iree_linalg_ext.attention", "At>t", attention_format, translate_iree_attention},
};

void tw_add_softmax_ops(tw_context *ctx, tw_op_kinds *kinds) { tw_add_ops(ctx, kinds, TW_COUNT(rows), rows); }
