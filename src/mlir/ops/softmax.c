/* Softmax, and attention as tm_tensor and iree_linalg_ext spell it. */
#include "mlir/ops/translate.h"

static tw_labelled float_operand(tw_translator *t, const tw_mlir_op *op, int number) {
    const tw_mlir_value value = op->operands.items[number];
    if (!tw_is_tensor_type(value.type) || !tw_type_is_float(value.type->element))
        tw_op_invalid(t->ctx, op, "needs a tensor of floats as operand %d", number);
    return (tw_labelled){tw_built_of(t, value).tensor, value.type->rank};
}

static void translate_softmax(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor *x = float_operand(t, op, 0).tensor, *output = float_operand(t, op, 1).tensor;
    const int dimension = tw_need_dimension(t, op, "dimension", x->rank);
    tw_build_require_same_shape(t->b, x, output);
    tw_give_tensor(t, op, tw_build_softmax(t->b, x, dimension, output->type));
}

static tw_labelled mask_operand(tw_translator *t, const tw_mlir_op *op, int number) {
    if (op->groups[0].count == number) {
        const tw_attribute *causal = tw_find_attribute(op, "is_causal");
        if (causal && (causal->kind != TW_ATTRIBUTE_NUMBER || causal->number.magnitude))
            tw_op_unsupported(t->ctx, op, "with 'is_causal' in place of a mask");
        return (tw_labelled){0};
    }
    tw_require_count(t, op, "inputs", op->groups[0].count, number + 1);
    const tw_tensor *mask = tw_built_of(t, op->operands.items[number]).tensor;
    if (!mask) tw_op_invalid(t->ctx, op, "needs a tensor as its mask");
    return (tw_labelled){mask, mask->rank};
}

static tw_attention_op unlabelled_attention(tw_translator *t, const tw_mlir_op *op, int mask_number) {
    tw_attention_op a = {.mask = mask_operand(t, op, mask_number)};
    a.query = float_operand(t, op, 0);
    a.key = float_operand(t, op, 1);
    a.value = float_operand(t, op, 2);
    a.output = float_operand(t, op, op->groups[0].count);
    a.type = a.output.tensor->type;
    if (op->regions.count && op->regions.items[0].arguments.count == 1) {
        a.score_type = op->regions.items[0].arguments.items[0].type->element;
        a.adjust = tw_region_callback(t, op, a.score_type);
    }
    return a;
}

static void translate_torch_attention(tw_translator *t, const tw_mlir_op *op) {
    tw_attention_op a = unlabelled_attention(t, op, 3);
    tw_label_attention(t->b, &a);
    if (tw_find_attribute(op, "scale")) {
        const tw_attribute *scale = tw_need_attribute(t->ctx, op, "scale", TW_ATTRIBUTE_NUMBER);
        a.scale = tw_constant(t, op, scale, scale->type ? scale->type : tw_mlir_scalar_type(t->ctx, TW_F64)).scalar;
    }
    tw_give_tensor(t, op, tw_build_attention(t->b, &a));
}

static void label_by_map(tw_translator *t, const tw_mlir_op *op, tw_labelled *x, const tw_linalg_form *form,
                         int number) {
    const tw_ix_list map = form->maps[number];
    tw_require_count(t, op, "results in a map", map.count, x->rank);
    bool is_used[TW_MAX_LOOPS] = {0};
    for (int d = 0; d < x->rank; d++) {
        int label = 0;
        while (label < form->loop_count && form->dims[label] != map.items[d]) label++;
        if (label == form->loop_count || is_used[label])
            tw_op_invalid(t->ctx, op, "needs maps whose results are distinct dimensions");
        is_used[x->labels[d] = label] = true;
    }
}

static void translate_iree_attention(tw_translator *t, const tw_mlir_op *op) {
    tw_attention_op a = unlabelled_attention(t, op, 4);
    a.scale = tw_built_of(t, op->operands.items[3]).scalar;
    if (!a.scale) tw_op_invalid(t->ctx, op, "needs a scalar as its scale");
    const tw_linalg_form form = tw_stated_form(t, op);
    label_by_map(t, op, &a.query, &form, 0);
    label_by_map(t, op, &a.key, &form, 1);
    label_by_map(t, op, &a.value, &form, 2);
    label_by_map(t, op, &a.output, &form, op->groups[0].count);
    if (a.mask.tensor) label_by_map(t, op, &a.mask, &form, 4);
    tw_give_tensor(t, op, tw_build_attention(t->b, &a));
}

static const char attention_format[] = "ATTRS INS_OUTS MAYBE_REGION IF -> RESULTS END";

const tw_op_kind tw_softmax_ops[] = {
    {"linalg.softmax", "tt>t", "ATTRS dimension ( INTEGER:dimension ) INS_OUTS IF -> RESULTS END", translate_softmax},
    {"tm_tensor.attention", "Tt>t", attention_format, translate_torch_attention},
    {"iree_linalg_ext.attention", "At>t", attention_format, translate_iree_attention},
    {0},
};
