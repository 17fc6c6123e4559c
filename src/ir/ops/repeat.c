/* Work that the composite ops repeat: the steps of a binary search, and passes over whole tensors. */
#include "ir/ops/internal.h"

tw_bisection tw_begin_bisection(tw_context *ctx) {
    const tw_ix *token = tw_fold_token(ctx);
    const tw_scalar *low = tw_scalar_carried(ctx, TW_I32, token, 0), *high = tw_scalar_carried(ctx, TW_I32, token, 1);
    const tw_scalar *sum = tw_scalar_binary(ctx, TW_OP_ADDI, low, high);
    return (tw_bisection){token, low, high, tw_scalar_binary(ctx, TW_OP_SHRUI, sum, tw_scalar_int(ctx, TW_I32, 1))};
}

const tw_scalar *tw_end_bisection(tw_context *ctx, const tw_bisection *search, const tw_scalar *low,
                                  const tw_scalar *high, const tw_scalar *passes) {
    const tw_ix *step = tw_ix_var(ctx, tw_ix_const(ctx, tw_type_bits(TW_I32)));
    const tw_scalar *next = tw_scalar_binary(ctx, TW_OP_ADDI, search->tried, tw_scalar_int(ctx, TW_I32, 1));
    const tw_scalar *inits[] = {low, high}, *updates[] = {tw_scalar_select(ctx, passes, next, search->low),
                                                          tw_scalar_select(ctx, passes, search->high, search->tried)};
    const tw_scalar *goes_on = tw_scalar_binary(ctx, TW_OP_SLT, search->low, search->high);
    return tw_scalar_fold(ctx, &(tw_fold){search->token, 1, 2, &step, inits, updates, goes_on}, 0);
}

static tw_tensor_list passed_like(tw_graph_builder *b, tw_tensor_list tensors) {
    tw_tensor_list passed = {0};
    TW_EACH (each, tensors) {
        const tw_tensor *x = *each;
        int64_t sizes[TW_MAX_RANK];
        for (int d = 0; d < x->rank; d++) sizes[d] = tw_ix_is_const(x->shape[d]) ? x->shape[d]->constant : -1;
        TW_PUSH(b->ctx, passed, tw_build_input(b, TW_TENSOR_PASSED, x->type, x->rank, sizes));
    }
    return passed;
}

tw_passes tw_begin_passes(tw_graph_builder *b, const tw_ix *count, tw_tensor_list first) {
    tw_block *outer = b->block;
    tw_step *step = tw_build_step(b, TW_STEP_FOR);
    step->inputs = first;
    step->trips = count;
    step->symbol = tw_build_symbol(b, 0, tw_max(tw_min(count->hi, TW_MAX_SIZE) - 1, 1));
    b->block = &step->blocks[0];
    b->block->parameters = passed_like(b, first);
    return (tw_passes){step, outer, step->symbol, b->block->parameters};
}

tw_tensor_list tw_end_passes(tw_graph_builder *b, const tw_passes *passes, tw_tensor_list next) {
    b->block->results = next;
    b->block = passes->outer;
    return passes->step->results = passed_like(b, passes->step->inputs);
}
