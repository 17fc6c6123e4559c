/* Reducing a register tile along an axis, for any layout: first registers, then lanes, then threads. */
#include "ir/reduction.h"
#include "kernel/build.h"

const tw_scalar *tw_combine(tw_context *ctx, tw_opcode op, const tw_scalar *total, const tw_scalar *term) {
    if (op == TW_OP_ADDF && tw_is_op(term, TW_OP_MULF))
        return tw_scalar_op(ctx, TW_OP_FMA, total->type, (const tw_scalar *[]){term->args[0], term->args[1], total});
    if (op == TW_OP_ADDI && tw_is_op(term, TW_OP_DOT_PAIRS) && tw_is_false(term->args[2]))
        return tw_scalar_op(ctx, term->op, total->type, (const tw_scalar *[]){term->args[0], term->args[1], total});
    return tw_scalar_binary(ctx, op, total, term);
}

/* Combines the lanes or threads whose numbers differ in the bits from `nearest` up to below `limit`. */
static const tw_scalar *butterfly(tw_kernel_builder *b, const tw_layout *layout, const tw_scalar *value, tw_opcode op,
                                  int nearest, int limit) {
    for (int distance = limit / 2; distance >= nearest; distance /= 2) {
        const tw_scalar *other = tw_scalar_intern(
            b->ctx,
            (tw_scalar){
                .kind = TW_SCALAR_SWAP, .type = value->type, .number = distance, .arg_count = 1, .args = &value});
        value = tw_keep(b, layout, tw_scalar_binary(b->ctx, op, value, other));
    }
    return value;
}

/* Combines the `size` threads that are `divisor` apart, through local memory. Each register has a row of its own there.
 */
static const tw_scalar *exchange(tw_kernel_builder *b, const tw_layout *layout, const tw_scalar *value, tw_opcode op,
                                 int divisor, int size) {
    tw_context *ctx = b->ctx;
    const int threads = b->kernel->threads, registers = tw_layout_count(layout, TW_LEVEL_REGISTER);
    const bool is_narrow = tw_type_is_float(value->type) && value->type < TW_F32;
    const tw_buffer *shared = tw_local_buffer(b, is_narrow ? TW_F32 : value->type, (int64_t)threads * registers, 1);
    const tw_scalar *own = tw_keep(b, layout, is_narrow ? tw_scalar_unary(ctx, TW_OP_EXTF, TW_F32, value) : value);
    const tw_ix *thread = b->kernel->thread;
    const tw_ix *first = tw_ix_sub(ctx, thread, tw_ix_times(ctx, tw_thread_digit(b, divisor, size), divisor));

    /* These two statements are written per register, so they have no layout. */
    tw_buffer *totals = tw_register_tile(b, shared->type, layout);
    tw_stmt *publish = tw_append(b, TW_STMT_SET), *gather = tw_append(b, TW_STMT_SET);
    publish->buffer = shared;
    gather->buffer = totals;
    publish->is_per_thread = gather->is_per_thread = totals->is_final = true;
    TW_PUSH(ctx, publish->uses, ((tw_local_use){shared, NULL, true}));
    for (int r = 0; r < registers; r++) {
        const int64_t row = (int64_t)r * threads;
        const tw_scalar *total = tw_load(ctx, shared, tw_ix_plus(ctx, first, row));
        for (int i = 1; i < size; i++)
            total = tw_scalar_binary(ctx, op, total,
                                     tw_load(ctx, shared, tw_ix_plus(ctx, first, row + (int64_t)i * divisor)));
        TW_PUSH(ctx, publish->elements,
                ((tw_element){tw_ix_plus(ctx, thread, row), tw_scalar_bool(ctx, true),
                              tw_register_value(b, own->buffer, r)}));
        TW_PUSH(ctx, gather->elements, ((tw_element){tw_ix_const(ctx, r), tw_scalar_bool(ctx, true), total}));
    }
    return tw_scalar_unary(ctx, TW_OP_TRUNCF, value->type, tw_tile_value(ctx, totals));
}

static bool is_power_of_two(int n) { return !(n & (n - 1)); }

static const tw_scalar *across_threads(tw_kernel_builder *b, const tw_layout *layout, const tw_scalar *value,
                                       tw_opcode op, int divisor, int size) {
    enum { WIDEST_EXCHANGE = 16 };
    const tw_target *target = b->kernel->target;
    if (target->abilities & TW_CAN_SHUFFLE && is_power_of_two(divisor) && is_power_of_two(size) &&
        divisor < target->subgroup_size && b->kernel->threads % target->subgroup_size == 0) {
        const int near = (int)tw_min(size, target->subgroup_size / divisor);
        value = butterfly(b, layout, value, op, divisor, divisor * near);
        divisor *= near;
        size /= near;
    }
    while (size > 1) {
        const int part = size % WIDEST_EXCHANGE ? size : WIDEST_EXCHANGE;
        value = exchange(b, layout, value, op, divisor, part);
        divisor *= part;
        size /= part;
    }
    return value;
}

const tw_scalar *tw_combine_along(tw_kernel_builder *b, const tw_buffer *tile, const tw_ix *axis, tw_opcode op) {
    tw_context *ctx = b->ctx;
    const tw_layout spread = tw_layout_without_level(&tile->layout, axis, TW_LEVEL_REGISTER);
    const tw_scalar *value = tw_tile_value(ctx, tile);
    if (spread.count != tile->layout.count) {
        const tw_buffer *folded = tw_register_tile(b, tile->type, &spread);
        tw_set(b, folded, tw_identity(ctx, op, tile->type));
        tw_accumulate(b, folded, &tile->layout, op, value);
        value = tw_tile_value(ctx, folded);
    }
    int threads = 1;
    for (const tw_digit *digit = spread.digits; digit < spread.digits + spread.count; digit++) {
        if (digit->axis == axis)
            value = digit->level == TW_LEVEL_LANE ? butterfly(b, &spread, value, op, 1, digit->size)
                                                  : across_threads(b, &spread, value, op, threads, digit->size);
        if (digit->level == TW_LEVEL_THREAD) threads *= digit->size;
    }
    const tw_layout left = tw_layout_without(&spread, axis);
    return tw_keep(b, &left, value);
}
