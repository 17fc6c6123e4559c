#include "lower/staging.h"

static void fetch(tw_kernel_builder *b, int count, const tw_staged *operands, const tw_ix *step) {
    for (const tw_staged *o = operands; o < operands + count; o++)
        tw_set(b, o->in_flight, tw_at(b->ctx, o->value, o->step, step));
}

static void commit(tw_kernel_builder *b, int count, const tw_staged *operands, const tw_ix *step) {
    for (const tw_staged *o = operands; o < operands + count; o++)
        tw_store_ring(b, o->ring, step, &o->layout, (tw_element){o->offset, NULL, tw_tile_value(b->ctx, o->in_flight)});
}

void tw_pipeline(tw_kernel_builder *b, int count, tw_staged *operands, const tw_ix *steps,
                 void (*consume)(tw_kernel_builder *, const tw_ix *, void *), void *data) {
    tw_context *ctx = b->ctx;
    const tw_ix *zero = tw_ix_const(ctx, 0);
    for (tw_staged *o = operands; o < operands + count; o++) {
        o->in_flight = tw_register_tile(b, o->value->type, &o->layout);
        tw_set(b, o->in_flight, tw_scalar_zero(ctx, o->value->type));
    }
    tw_begin_if(b, tw_test_less(ctx, zero, steps));
    fetch(b, count, operands, zero);
    commit(b, count, operands, zero);
    tw_end(b);

    const tw_ix *step = tw_begin_for(b, steps, 1), *next = tw_ix_plus(ctx, step, 1);
    const tw_scalar *has_next = tw_test_less(ctx, next, steps);
    tw_begin_if(b, has_next);
    fetch(b, count, operands, next);
    tw_end(b);
    consume(b, step, data);
    tw_begin_if(b, has_next);
    commit(b, count, operands, next);
    tw_end(b);
    tw_end(b);
}
