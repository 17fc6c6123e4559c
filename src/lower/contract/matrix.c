/* Products by matrix instructions: mma.sync on fragments that ldmatrix loads, and wgmma straight from local memory.
 *
 * A warp's sums are 16 x 8 tiles of four registers, along the columns first. A slice of the depth is two cores deep. */
#include "kernel/instruction.h"
#include "lower/contract/multiplier.h"

enum { CORE_ROWS = 8, TILE_ROWS = 16, TILE_REGISTERS = 4, WARPS_IN_GROUP = TW_WARPGROUP / TW_WARP };

tw_layout tw_fragment_layout(const tw_multiplier *m, const tw_ix *const axes[2], const int each[2]) {
    const int together = m->level == TW_MATRIX_WARPGROUP ? WARPS_IN_GROUP : 1;
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_REGISTER, axes[1], 2);
    tw_layout_add(&layout, TW_LEVEL_THREAD, axes[1], 4);
    tw_layout_add(&layout, TW_LEVEL_THREAD, axes[0], CORE_ROWS);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, axes[0], 2);
    tw_layout_add(&layout, TW_LEVEL_THREAD, axes[0], together);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, axes[1], each[1] / CORE_ROWS);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, axes[0], each[0] / TILE_ROWS);
    tw_layout_add(&layout, TW_LEVEL_THREAD, axes[1], (int)axes[1]->extent->constant / each[1]);
    tw_layout_add(&layout, TW_LEVEL_THREAD, axes[0], (int)axes[0]->extent->constant / (each[0] * together));
    return layout;
}

const tw_ix *tw_warp_origin(tw_kernel_builder *b, const tw_layout *layout, const tw_ix *axis) {
    const tw_ix *origin = tw_coordinate(b, layout, axis, 0), *zero = tw_ix_const(b->ctx, 0);
    origin = tw_ix_substitute(b->ctx, origin, tw_thread_digit(b, 1, 4), zero);
    return tw_ix_substitute(b->ctx, origin, tw_thread_digit(b, 4, CORE_ROWS), zero);
}

void tw_count_fragments(const tw_sums *sums, int tiles[2]) {
    const tw_layout row = tw_layout_without(&sums->tile->layout, sums->axes[1]);
    tiles[0] = tw_layout_count(&row, TW_LEVEL_REGISTER) / 2;
    tiles[1] = (int)sums->tile->size / (TILE_REGISTERS * tiles[0]);
}

static const char *spell_types(tw_context *ctx, const tw_multiplier *m) {
    const char *name = m->instruction->name;
    return tw_format(ctx, "%s.%s.%s", m->sum_type == TW_F32 ? "f32" : "s32", m->is_unsigned[0] ? "u8" : name,
                     m->is_unsigned[1] ? "u8" : name);
}

/* Fragments in registers: for each 16 rows, four words for each slice. */
typedef struct {
    const tw_buffer *words;
    int first, stride;
} fragments;

static fragments held_fragments(const tw_multiplier *m, const tw_staged *s, int depth) {
    const int slice = tw_slice_depth(m);
    return (fragments){s->registers, depth / slice * TILE_REGISTERS, s->extents[TW_DEPTH] / slice * TILE_REGISTERS};
}

/* Each group of eight lanes gives the lines of one core. The cores come in the order in which mma.sync takes them: for
 * the left factor the rows change first, and for the right one the depth. */
static fragments load_fragments(tw_kernel_builder *b, const tw_multiplier *m, const tw_multiplication *what, int side,
                                int count, int depth) {
    tw_context *ctx = b->ctx;
    const tw_staged *s = what->factors[side];
    if (!s->ring) return held_fragments(m, s, depth);
    const tw_ix *cores[] = {tw_thread_digit(b, CORE_ROWS, 2), tw_thread_digit(b, 2 * CORE_ROWS, 2)};
    const tw_ix *at[] = {tw_ix_add(ctx, tw_warp_origin(b, &what->sums->tile->layout, what->sums->axes[side]),
                                   tw_ix_times(ctx, cores[side], CORE_ROWS)),
                         tw_ix_plus(ctx, tw_ix_times(ctx, cores[!side], tw_slice_depth(m) / 2), depth)};
    at[!s->copy.major] = tw_ix_add(ctx, at[!s->copy.major], tw_thread_digit(b, 1, CORE_ROWS));
    const tw_buffer *words = tw_word_tile(b, count * TILE_REGISTERS);
    for (int i = 0; i < count; i++, at[TW_OWN] = tw_ix_plus(ctx, at[TW_OWN], TILE_ROWS)) {
        tw_assembly a = {b};
        const char *to = tw_assembly_registers(&a, "=", words, i * TILE_REGISTERS, TILE_REGISTERS);
        const char *from = tw_assembly_operand(
            &a, "r",
            tw_format(ctx, "tw_shared_address(%s)", tw_assembly_value(&a, tw_staged_address(ctx, s, s->turn, at))));
        tw_stmt *load = tw_assemble(&a, tw_format(ctx, "ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 %s, [%s]",
                                                  s->copy.major == TW_OWN ? ".trans" : "", to, from));
        TW_PUSH(ctx, load->uses, ((tw_local_use){s->ring, s->turn, false}));
    }
    for (int i = 0; m->instruction->rounding && i < words->size; i++)
        tw_instruction(b, tw_format(ctx, "$0 = %s($0)", m->instruction->rounding),
                       TW_OPERANDS(tw_register_value(b, words, i)));
    return (fragments){words, 0, TILE_REGISTERS};
}

/* One 16 x 8 tile, from the core `core` of a slice on. */
static void multiply_tile(tw_kernel_builder *b, const tw_multiplier *m, const tw_buffer *sums, int first_sum,
                          const fragments f[2], const int tile[2], int core) {
    const tw_matrix_instruction *instruction = m->instruction;
    const int high = instruction->rows / CORE_ROWS, deep = 2 * instruction->depth / tw_slice_depth(m);
    for (int half = 0; half < 2; half += high) {
        tw_assembly a = {b};
        const char *d = tw_assembly_registers(&a, "+", sums, first_sum + 2 * half, 2 * high);
        const char *left = tw_assembly_registers(&a, "", f[0].words,
                                                 f[0].first + tile[0] * f[0].stride + 2 * core + half, high * deep);
        const char *right = tw_assembly_registers(&a, "", f[1].words, 2 * tile[1] + core, deep);
        tw_assemble(&a, tw_format(b->ctx, "mma.sync.aligned.m%dn8k%d.row.col.%s.%s %s, %s, %s, %s", instruction->rows,
                                  instruction->depth, spell_types(b->ctx, m), m->sum_type == TW_F32 ? "f32" : "s32", d,
                                  left, right, d));
    }
}

static void multiply_by_warps(tw_kernel_builder *b, const tw_multiplier *m, const tw_multiplication *what,
                              const int tiles[2], int depth) {
    const fragments f[] = {load_fragments(b, m, what, 0, tiles[0], depth),
                           load_fragments(b, m, what, 1, tiles[1] / 2, depth)};
    for (int core = 0; core < 2; core += 2 * m->instruction->depth / tw_slice_depth(m))
        for (int column = 0; column < tiles[1]; column++)
            for (int row = 0; row < tiles[0]; row++)
                multiply_tile(b, m, what->sums->tile, (row * tiles[1] + column) * TILE_REGISTERS, f,
                              (int[]){row, column}, core);
}

static int chunks_to(tw_context *ctx, const tw_staged *s, int own, int depth) {
    const tw_ix *offset = tw_staged_offset(ctx, s, (const tw_ix *[]){tw_ix_const(ctx, own), tw_ix_const(ctx, depth)});
    return (int)offset->constant * tw_type_size(s->ring->type) / TW_CHUNK_BYTES;
}

/* The descriptor of a factor from (own, depth) on, and `group_rows` further for each warpgroup. */
static const char *describe(tw_assembly *a, const tw_multiplier *m, const tw_staged *s, int own, int depth,
                            int group_rows) {
    tw_context *ctx = a->b->ctx;
    const int size = tw_type_size(m->type);
    const tw_ix *slot = tw_ix_mod(ctx, s->turn, tw_ix_const(ctx, s->ring->slots));
    const tw_ix *chunks =
        tw_ix_plus(ctx, tw_ix_times(ctx, slot, s->ring->size * size / TW_CHUNK_BYTES), chunks_to(ctx, s, own, depth));
    const int panel = s->copy.major == TW_OWN ? size * s->line * s->extents[TW_DEPTH] : TW_CHUNK_BYTES;
    const char *ring = tw_assembly_value(a, tw_address(ctx, s->ring, tw_ix_const(ctx, 0)));
    const char *group = tw_assembly_value(a, m->warpgroup),
               *start = tw_assembly_value(a, tw_scalar_index(ctx, TW_INDEX, chunks));
    return tw_assembly_operand(a, "l",
                               tw_format(ctx, "tw_describe_matrix(%s, %s * %d + (int)%s, %d, %d)", ring, group,
                                         chunks_to(ctx, s, group_rows, 0), start, size * s->line, panel));
}

static void multiply_by_warpgroups(tw_kernel_builder *b, const tw_multiplier *m, const tw_multiplication *what,
                                   const int tiles[2], int depth) {
    tw_context *ctx = b->ctx;
    const tw_staged *left = what->factors[0], *right = what->factors[1];
    const int rows = m->instruction->rows, count = tiles[1] * TILE_REGISTERS;
    const bool starts = what->starts_sums && depth == what->begin;
    for (int row = 0; row < tiles[0]; row++) {
        tw_assembly a = {b};
        const fragments held = held_fragments(m, left, depth);
        const char *d = tw_assembly_registers(&a, starts ? "=" : "+", what->sums->tile, row * count, count);
        const char *of_left =
            left->ring ? describe(&a, m, left, row * rows, depth, tiles[0] * rows)
                       : tw_assembly_registers(&a, "", held.words, held.first + row * held.stride, TILE_REGISTERS);
        const char *of_right = describe(&a, m, right, 0, depth, 0);
        tw_text options = {0};
        tw_text_printf(ctx, &options, "%d", !starts);
        if (tw_type_is_float(m->type)) tw_text_printf(ctx, &options, ", 1, 1"); /* neither factor is negated */
        for (int i = !left->ring; i < 2 && tw_type_size(m->type) == 2; i++)     /* which are transposed */
            tw_text_printf(ctx, &options, ", %d", what->factors[i]->copy.major == TW_OWN);
        tw_assemble(&a, tw_format(ctx, "wgmma.mma_async.sync.aligned.m%dn%dk%d.%s %s, %s, %s, %s", rows,
                                  tiles[1] * CORE_ROWS, m->instruction->depth, spell_types(ctx, m), d, of_left,
                                  of_right, options.chars));
    }
}

/* Naming registers as operands keeps the compiler from moving their uses across the instruction. */
static void order_registers(tw_kernel_builder *b, const char *text, const tw_buffer *first, const tw_buffer *second) {
    tw_assembly a = {b};
    if (first) tw_assembly_registers(&a, "+", first, 0, (int)first->size);
    if (second) tw_assembly_registers(&a, "+", second, 0, (int)second->size);
    tw_assemble(&a, text);
}

void tw_multiply_fragments(tw_kernel_builder *b, const tw_multiplier *m, const tw_multiplication *what) {
    const bool is_async = m->level == TW_MATRIX_WARPGROUP;
    int tiles[2];
    tw_count_fragments(what->sums, tiles);
    if (is_async)
        order_registers(b, "wgmma.fence.sync.aligned", what->starts_sums ? NULL : what->sums->tile,
                        what->factors[0]->ring ? NULL : what->factors[0]->registers);
    for (int depth = what->begin; depth < what->end; depth += tw_slice_depth(m))
        (is_async ? multiply_by_warpgroups : multiply_by_warps)(b, m, what, tiles, depth);
    if (!is_async) return;
    tw_stmt *commit = tw_assemble(&(tw_assembly){b}, "wgmma.commit_group.sync.aligned");
    for (int i = 0; i < 2; i++)
        if (what->factors[i]->ring)
            TW_PUSH(b->ctx, commit->uses, ((tw_local_use){what->factors[i]->ring, what->factors[i]->turn, false}));
}

void tw_await_products(tw_kernel_builder *b, const tw_multiplier *m, int pending, const tw_buffer *sums,
                       const tw_buffer *other) {
    if (m->level == TW_MATRIX_WARPGROUP)
        order_registers(b, tw_format(b->ctx, "wgmma.wait_group.sync.aligned %d", pending), sums, other);
}
