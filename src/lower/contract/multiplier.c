/* Choosing a multiplier, and the products of FMA units. */
#include "lower/contract/multiplier.h"

#include "kernel/instruction.h"

/* The first that fits is taken. An f32 one is TF32. */
static const tw_matrix_instruction instructions[] = {
    {TW_MATRIX_WARPGROUP, TW_CAN_MMA_WARPGROUP, TW_F16, 64, 16, "f16"},
    {TW_MATRIX_WARPGROUP, TW_CAN_MMA_WARPGROUP, TW_BF16, 64, 16, "bf16"},
    {TW_MATRIX_WARPGROUP, TW_CAN_MMA_WARPGROUP, TW_I8, 64, 32, "s8"},
    {TW_MATRIX_WARP, TW_CAN_MMA_SM80, TW_F16, 16, 16, "f16"},
    {TW_MATRIX_WARP, TW_CAN_MMA_SM80, TW_BF16, 16, 16, "bf16"},
    {TW_MATRIX_WARP, TW_CAN_MMA_SM80, TW_I8, 16, 32, "s8"},
    {TW_MATRIX_WARP, TW_CAN_MMA_SM80, TW_F32, 16, 8, "tf32", "tw_round_tf32"},
    {TW_MATRIX_WARP, TW_CAN_MMA_SM75, TW_F16, 16, 8, "f16"},
    {TW_MATRIX_WARP, TW_CAN_MMA_SM75, TW_I8, 8, 16, "s8"},
};

static const tw_scalar *constant_as(tw_context *ctx, const tw_scalar *s, tw_type type, bool is_unsigned) {
    const tw_scalar *narrow = tw_scalar_const(ctx, type, s->value);
    const bool is_exact = tw_type_is_float(type) ? narrow->value.real == s->value.real
                          : is_unsigned          ? s->value.integer >= 0 && s->value.integer <= UINT8_MAX
                                                 : narrow->value.integer == s->value.integer;
    return is_exact ? narrow : NULL;
}

/* The value of `type` that `s` is the widening of, or NULL. */
static const tw_scalar *narrowed(tw_context *ctx, const tw_scalar *s, tw_type type, bool is_unsigned) {
    if (s->type == type) return s;
    if (s->kind == TW_SCALAR_CONST) return constant_as(ctx, s, type, is_unsigned);
    if (s->kind == TW_SCALAR_IF) {
        const tw_scalar *a = narrowed(ctx, s->args[1], type, is_unsigned),
                        *b = a ? narrowed(ctx, s->args[2], type, is_unsigned) : NULL;
        return b ? tw_scalar_if(ctx, s->args[0], a, b) : NULL;
    }
    if (s->kind != TW_SCALAR_OP) return NULL;
    const tw_scalar *from = s->args[0];
    const bool is_byte = tw_type_bits(from->type) <= 8;
    switch (s->op) {
    case TW_OP_EXTF: return is_byte ? tw_scalar_unary(ctx, s->op, type, from) : narrowed(ctx, from, type, false);
    case TW_OP_SITOFP:
    case TW_OP_UITOFP: return is_byte ? tw_scalar_unary(ctx, s->op, type, from) : NULL;
    case TW_OP_EXTSI:
    case TW_OP_EXTUI:
        if (is_byte) return is_unsigned == (s->op == TW_OP_EXTUI) ? tw_scalar_unary(ctx, s->op, type, from) : NULL;
        return s->op == TW_OP_EXTSI || is_unsigned ? narrowed(ctx, from, type, is_unsigned) : NULL;
    default: return NULL;
    }
}

static bool narrow_factors(tw_context *ctx, int count, tw_factor *factors, tw_multiplier *m) {
    const tw_scalar **values = TW_NEW(ctx, const tw_scalar *, count);
    for (int i = 0; i < count; i++) {
        values[i] = narrowed(ctx, factors[i].value, m->type, false);
        m->is_unsigned[i > 0] = !values[i];
        if (!values[i] && m->type == TW_I8) values[i] = narrowed(ctx, factors[i].value, m->type, true);
        if (!values[i]) return false;
    }
    for (int i = 0; i < count; i++) factors[i].value = values[i];
    return true;
}

const char *tw_find_multiplier(const tw_nest *nest, tw_matrix_level level, int count, tw_factor *factors,
                               tw_multiplier *out) {
    const tw_type wide = factors[0].value->type;
    *out = (tw_multiplier){level, NULL, wide, wide};
    if (level == TW_MATRIX_NONE) return NULL;
    const char *reason = "the device has none";
    for (const tw_matrix_instruction *i = instructions; i < instructions + TW_COUNT(instructions); i++) {
        if (i->level != level || !(nest->target->abilities & i->ability)) continue;
        reason = wide == TW_F32 && !nest->options->allows_tf32 ? "none takes these factors, and TF32 is not allowed"
                                                               : "none takes these factors";
        if (tw_wide_type(i->type) != wide || (i->type == TW_F32 && !nest->options->allows_tf32)) continue;
        *out = (tw_multiplier){level, i, i->type, wide};
        if (narrow_factors(nest->ctx, count, factors, out)) return NULL;
    }
    return reason;
}

int tw_slice_depth(const tw_multiplier *m) { return (m->instruction ? 2 : 1) * TW_CHUNK_BYTES / tw_type_size(m->type); }

/* Matrix instructions can turn only 16-bit elements. */
tw_staged tw_stage_for(const tw_nest *nest, const tw_multiplier *m, const tw_factor *factor, int own, int depth,
                       int stepped) {
    return (tw_staged){*factor,        tw_plan_copy(nest, factor, m->instruction && tw_type_size(m->type) != 2),
                       {own, depth},   stepped,
                       m->instruction, m->level == TW_MATRIX_WARPGROUP};
}

tw_kernel_builder tw_start_products(const tw_nest *nest, tw_multiplier *m, int threads) {

    tw_kernel_builder b = tw_start_launch(nest, threads + (m->has_supplier ? TW_WARPGROUP : 0), 1);
    b.kernel->resident = m->instruction != NULL;
    if (m->level != TW_MATRIX_WARPGROUP) return b;
    m->warpgroup = tw_register_value(&b, tw_word_tile(&b, 1), 0);
    tw_instruction(&b, "$0 = tw_warpgroup()", TW_OPERANDS(m->warpgroup));
    return b;
}

tw_layout tw_thread_tile_layout(const tw_ix *const axes[2], const int each[2], const int adjacent[2], int across) {
    const int threads[] = {(int)axes[0]->extent->constant / each[0], (int)axes[1]->extent->constant / each[1]};
    const int near_columns = (int)tw_min(threads[1], across),
              near_rows = (int)tw_min(threads[0], tw_max(TW_WARP / near_columns, 1));
    tw_layout layout = {0};
    for (int i = 1; i >= 0; i--) tw_layout_add(&layout, TW_LEVEL_REGISTER, axes[i], (int)tw_min(adjacent[i], each[i]));
    tw_layout_add(&layout, TW_LEVEL_THREAD, axes[1], near_columns);
    tw_layout_add(&layout, TW_LEVEL_THREAD, axes[0], near_rows);
    tw_layout_add(&layout, TW_LEVEL_THREAD, axes[1], threads[1] / near_columns);
    tw_layout_add(&layout, TW_LEVEL_THREAD, axes[0], threads[0] / near_rows);
    for (int i = 1; i >= 0; i--)
        tw_layout_add(&layout, TW_LEVEL_REGISTER, axes[i], (int)tw_max(each[i] / adjacent[i], 1));
    return layout;
}

void tw_multiply(tw_kernel_builder *b, const tw_multiplier *m, const tw_multiplication *what) {
    enum { UNROLLED_SUMS = 256 };
    tw_context *ctx = b->ctx;
    const tw_buffer *sums = what->sums->tile;
    if (what->starts_sums && m->level != TW_MATRIX_WARPGROUP) tw_set(b, sums, tw_scalar_zero(ctx, sums->type));
    if (what->begin == what->end) return;
    if (m->instruction) {
        tw_multiply_fragments(b, m, what);
        return;
    }
    const int slice = tw_slice_depth(m), slices = (what->end - what->begin) / slice;
    const tw_ix *within = tw_tile_axis(ctx, slice),
                *number = tw_begin_for(b, tw_ix_const(ctx, slices),
                                       (int)tw_min(slices, tw_min(UNROLLED_SUMS / sums->size, 4)));
    const tw_ix *depth = tw_ix_add(ctx, tw_ix_plus(ctx, tw_ix_times(ctx, number, slice), what->begin), within);
    tw_layout layout = sums->layout;
    tw_layout_add(&layout, TW_LEVEL_REGISTER, within, slice);
    const tw_scalar *values[2];
    for (int i = 0; i < 2; i++) {
        const tw_staged *s = what->factors[i];
        values[i] = tw_load_ring(ctx, s->ring, s->turn,
                                 tw_staged_offset(ctx, s, (const tw_ix *[]){what->sums->axes[i], depth}));
    }
    const bool is_float = tw_type_is_float(sums->type);
    tw_accumulate(b, sums, &layout, is_float ? TW_OP_ADDF : TW_OP_ADDI,
                  tw_scalar_binary(ctx, is_float ? TW_OP_MULF : TW_OP_MULI, values[0], values[1]));
    tw_end(b);
}

tw_staged tw_stage_for_sums(tw_kernel_builder *b, const tw_multiplier *m, const tw_sums *sums) {
    tw_staged s = {.copy = {TW_DEPTH, TW_DEPTH},
                   .extents = {(int)sums->axes[0]->extent->constant, (int)sums->axes[1]->extent->constant},
                   .turn = tw_ix_const(b->ctx, 0)};
    if (m->instruction)
        s.registers = tw_word_tile(b, (int)sums->tile->size / 2);
    else
        tw_allocate_stage(b, &s, sums->tile->type, 1);
    return s;
}

/* Two adjacent sums are one word of a core, in the same order, so a matrix instruction takes them from registers. */
void tw_stage_sums(tw_kernel_builder *b, const tw_multiplier *m, const tw_sums *sums, const tw_staged *stage) {
    tw_context *ctx = b->ctx;
    const tw_buffer *tile = sums->tile;
    if (!m->instruction) {
        tw_store_tile(b, stage->ring, &tile->layout,
                      (tw_element){tw_staged_offset(ctx, stage, sums->axes), NULL, tw_tile_value(ctx, tile)});
        return;
    }
    for (int i = 0; i < stage->registers->size; i++)
        tw_instruction(b, tw_format(ctx, "$0 = tw_pair_%s($1, $2)", m->instruction->name),
                       TW_OPERANDS(tw_register_value(b, stage->registers, i), tw_register_value(b, tile, 2 * i),
                                   tw_register_value(b, tile, 2 * i + 1)));
}
