/* The kernel IR's passes, on kernels built by hand: where barriers go, and who writes each element. */
#include "kernel/passes/passes.h"
#include "support/harness.h"

#include <stdio.h>
#include <string.h>

static const tw_target gpu = {4, 256, 32, 1, 255, 48 << 10, {0}, 4096, TW_CAN_SHUFFLE};

typedef struct {
    tw_kernel_builder b;
    const tw_ix *axis;
    tw_layout layout;
    const tw_buffer *tile;
} sketch;

static sketch start(tw_context *ctx) {
    sketch s = {tw_start_kernel(ctx, &gpu, TW_NOWHERE, 64, 1), tw_tile_axis(ctx, 64)};
    tw_layout_add(&s.layout, TW_LEVEL_THREAD, s.axis, 64);
    s.tile = tw_register_tile(&s.b, TW_F32, &s.layout);
    return s;
}

static void write_slot(sketch *s, const tw_buffer *ring, const tw_ix *step) {
    tw_store_ring(&s->b, ring, step, &s->layout, (tw_element){s->axis, NULL, tw_tile_value(s->b.ctx, s->tile)});
}

static void read_slot(sketch *s, const tw_buffer *ring, const tw_ix *step) {
    tw_context *ctx = s->b.ctx;
    tw_set(&s->b, s->tile, tw_load_ring(ctx, ring, step, tw_ix_sub(ctx, tw_ix_const(ctx, 63), s->axis)));
}

/* W writes local memory, R reads it, | is a barrier, and brackets are a loop. */
static void outline(tw_context *ctx, tw_text *text, tw_body body) {
    TW_EACH (each, body) {
        const tw_stmt *stmt = *each;
        if (stmt->kind == TW_STMT_BARRIER) tw_text_printf(ctx, text, "|");
        if (stmt->kind == TW_STMT_SET) tw_text_printf(ctx, text, stmt->buffer->space == TW_SPACE_LOCAL ? "W" : "R");
        if (stmt->kind != TW_STMT_FOR) continue;
        tw_text_printf(ctx, text, "[");
        outline(ctx, text, stmt->body);
        tw_text_printf(ctx, text, "]");
    }
}

static void expect_outline(sketch *s, const char *expected) {
    tw_text text = {0};
    outline(s->b.ctx, &text, tw_finish_kernel(&s->b, &(tw_text){0})->body);
    if (strcmp(text.chars, expected) != 0) printf("  got %s, expected %s\n", text.chars, expected);
    CU_ASSERT_STRING_EQUAL(text.chars, expected);
}

static void pipeline(tw_context *ctx, int slots, const char *expected) {
    sketch s = start(ctx);
    const tw_buffer *ring = tw_local_buffer(&s.b, TW_F32, 64, slots);
    write_slot(&s, ring, tw_ix_const(ctx, 0));
    const tw_ix *step = tw_begin_for(&s.b, tw_ix_const(ctx, 10), 1);
    read_slot(&s, ring, step);
    write_slot(&s, ring, tw_ix_plus(ctx, step, 1));
    expect_outline(&s, expected);
}

static void two_slots_need_one_barrier_a_turn_and_one_slot_needs_two(tw_context *ctx) {
    pipeline(ctx, 2, "W[|RW]");
    pipeline(ctx, 1, "W[|R|W]");
}

static void a_write_waits_for_the_previous_turns_reads(tw_context *ctx) {
    sketch s = start(ctx);
    const tw_buffer *buffer = tw_local_buffer(&s.b, TW_F32, 64, 1);
    const tw_ix *step = tw_begin_for(&s.b, tw_ix_const(ctx, 10), 1);
    write_slot(&s, buffer, step);
    read_slot(&s, buffer, step);
    expect_outline(&s, "[|W|R]");
}

static void a_loop_that_only_reads_has_its_barrier_outside(tw_context *ctx) {
    sketch s = start(ctx);
    const tw_buffer *buffer = tw_local_buffer(&s.b, TW_F32, 64, 1);
    write_slot(&s, buffer, tw_ix_const(ctx, 0));
    read_slot(&s, buffer, tw_begin_for(&s.b, tw_ix_const(ctx, 10), 1));
    expect_outline(&s, "W|[R]");
}

/* Runs the statements for one thread, counting its stores to each element. */
typedef struct {
    const tw_ix *vars[8];
    int64_t values[8];
    int count, *stores;
} thread;

static int64_t value_of(const tw_ix *var, void *data) {
    const thread *t = data;
    int i = 0;
    while (t->vars[i] != var) i++;
    return t->values[i];
}

static void count_stores(thread *t, tw_body body) {
    TW_EACH (each, body) {
        const tw_stmt *stmt = *each;
        if (stmt->kind == TW_STMT_FOR) {
            t->vars[t->count] = stmt->var;
            t->values[t->count++] = tw_ix_evaluate(stmt->begin, value_of, t);
            count_stores(t, stmt->body);
        }
        TW_EACH (element, stmt->elements)
            if (tw_is_true(element->guard) || tw_ix_evaluate(element->guard->index[0], value_of, t) >= 0)
                t->stores[tw_ix_evaluate(element->offset, value_of, t)]++;
    }
}

static void each_element_has_one_writer_though_threads_hold_copies(tw_context *ctx) {
    tw_kernel_builder b = tw_start_kernel(ctx, &gpu, TW_NOWHERE, 64, 1);
    const tw_ix *row = tw_tile_axis(ctx, 8), *column = tw_tile_axis(ctx, 16);
    tw_layout layout = {0};
    tw_layout_add(&layout, TW_LEVEL_REGISTER, column, 2);
    tw_layout_add(&layout, TW_LEVEL_THREAD, column, 4);
    tw_layout_add(&layout, TW_LEVEL_THREAD, NULL, 4);
    tw_layout_add(&layout, TW_LEVEL_THREAD, row, 4);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, row, 2);
    tw_layout_add(&layout, TW_LEVEL_REGISTER, column, 2);
    const tw_ix *offset = tw_ix_add(ctx, tw_ix_times(ctx, row, 16), column);
    tw_store_tile(&b, tw_local_buffer(&b, TW_F32, 128, 1), &layout,
                  (tw_element){offset, NULL, tw_scalar_zero(ctx, TW_F32)});
    const tw_kernel *kernel = tw_finish_kernel(&b, &(tw_text){0});

    int stores[128] = {0};
    for (int number = 0; number < 64; number++)
        count_stores(&(thread){{kernel->thread}, {number}, 1, stores}, kernel->body);
    for (int i = 0; i < 128; i++) CU_ASSERT_EQUAL(stores[i], 1);
}

static void expect_fault(const sketch *s, const char *words) {
    const char *fault = tw_verify_kernel(&s->b, TW_STMT_KINDS);
    CU_ASSERT(fault && strstr(fault, words));
}

static void the_verifier_names_what_is_wrong(tw_context *ctx) {
    sketch s = start(ctx);
    const tw_ix *turn = tw_begin_for(&s.b, tw_ix_const(ctx, 4), 1);
    const tw_buffer *ring = tw_local_buffer(&s.b, TW_F32, 64, 2);
    read_slot(&s, ring, turn);
    tw_end(&s.b);
    CU_ASSERT_PTR_NULL(tw_verify_kernel(&s.b, TW_STMT_KINDS));
    read_slot(&s, ring, turn);
    expect_fault(&s, "a variable that nothing defines");

    s = start(ctx);
    tw_layout other = {0};
    tw_layout_add(&other, TW_LEVEL_REGISTER, s.axis, 2);
    tw_layout_add(&other, TW_LEVEL_THREAD, s.axis, 32);
    tw_keep(&s.b, &other, tw_tile_value(ctx, s.tile));
    expect_fault(&s, "threads that do not hold it");

    s = start(ctx);
    tw_begin_if(&s.b, tw_test_less(ctx, s.b.kernel->thread, tw_ix_const(ctx, 7)));
    tw_append(&s.b, TW_STMT_BARRIER);
    expect_fault(&s, "not all threads reach a barrier");

    s = start(ctx);
    tw_set(&s.b, tw_keep(&s.b, &s.layout, tw_tile_value(ctx, s.tile))->buffer, tw_tile_value(ctx, s.tile));
    expect_fault(&s, "set twice");

    s = start(ctx);
    tw_add_copy(&s.b, &(tw_staged){0}, turn, turn, turn);
    expect_fault(&s, "not at the start of a pipelined loop");
}

TEST_MAIN(CONTEXT_TEST(the_verifier_names_what_is_wrong),
          CONTEXT_TEST(two_slots_need_one_barrier_a_turn_and_one_slot_needs_two),
          CONTEXT_TEST(a_write_waits_for_the_previous_turns_reads),
          CONTEXT_TEST(a_loop_that_only_reads_has_its_barrier_outside),
          CONTEXT_TEST(each_element_has_one_writer_though_threads_hold_copies))
