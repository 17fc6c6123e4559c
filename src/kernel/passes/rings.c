#include "kernel/passes/rings.h"

#include "kernel/passes/copies.h"

const tw_scalar *tw_slot_barrier(tw_context *ctx, const tw_buffer *barriers, tw_slot_state state, const tw_ix *turn) {
    const tw_ix *slot = tw_ix_mod(ctx, turn, tw_ix_const(ctx, barriers->slots));
    return tw_address(ctx, barriers, tw_ix_plus(ctx, tw_ix_times(ctx, slot, 2), state));
}

/* A slot is full for the nth time when phase n of that barrier ends, and free to be filled when phase n - 1 of the
 * other does. A new barrier counts as having ended phase -1. */
void tw_await_slot(tw_kernel_builder *b, const tw_buffer *barriers, tw_slot_state state, const tw_ix *turn) {
    tw_context *ctx = b->ctx;
    const tw_ix *phase = tw_ix_plus(ctx, tw_ix_div(ctx, turn, tw_ix_const(ctx, barriers->slots)), state == TW_EMPTY);
    tw_instruction(b, b->kernel->target->copy_engine->wait,
                   TW_OPERANDS(tw_slot_barrier(ctx, barriers, state, turn),
                               tw_scalar_index(ctx, TW_INDEX, tw_ix_mod(ctx, phase, tw_ix_const(ctx, 2)))));
}

/* One thread speaks for each subgroup, once all of that have read what they read by themselves. */
void tw_release_slot(tw_kernel_builder *b, const tw_buffer *barriers, const tw_ix *turn, const tw_scalar *is_wanted) {
    tw_context *ctx = b->ctx;
    const tw_target *target = b->kernel->target;
    const tw_scalar *speaks = tw_test_less(ctx, tw_thread_digit(b, 1, target->subgroup_size), tw_ix_const(ctx, 1));
    if (!tw_is_async(&b->dots)) {
        tw_instruction(b, target->copy_engine->retire, NULL);
        tw_instruction(b, "tw_sync_subgroup()", NULL);
    }
    tw_instruction(b, target->copy_engine->arrive,
                   TW_OPERANDS(tw_slot_barrier(ctx, barriers, TW_EMPTY, tw_ix_plus(ctx, turn, barriers->slots)),
                               tw_test_and(ctx, speaks, is_wanted)));
}

bool tw_reads_tile(const tw_stmt *stmt, const void *tile) {
    return stmt->dot && (stmt->dot->factors[0] == tile || stmt->dot->factors[1] == tile);
}

static void init_barriers(tw_kernel_builder *b, const tw_buffer *barriers) {
    tw_context *ctx = b->ctx;
    const tw_target *target = b->kernel->target;
    for (int slot = 0; slot < barriers->slots; slot++)
        for (tw_slot_state state = TW_FULL; state <= TW_EMPTY; state++)
            tw_instruction(
                b, target->copy_engine->init,
                TW_OPERANDS(tw_slot_barrier(ctx, barriers, state, tw_ix_const(ctx, slot)),
                            tw_number(ctx, state == TW_FULL ? 1 : b->kernel->threads / target->subgroup_size)));
}

static void allocate_in(tw_kernel_builder *b, tw_body body, int stages) {
    tw_map by_reader = {0};
    TW_EACH (each, body) {
        allocate_in(b, (*each)->body, (*each)->stages);
        allocate_in(b, (*each)->otherwise, 0);
        if (!(*each)->copy) continue;
        tw_staged *s = (*each)->copy->to;
        tw_allocate_ring(b, s, s->factor.value->type, stages);
        if (s->copy.kind != TW_COPY_ENGINE) continue;
        tw_add_tensor_map(b, s);
        tw_instruction(b, b->kernel->target->copy_engine->prefetch, TW_OPERANDS(tw_number(b->ctx, s->map)));
        const tw_stmt *reader = tw_find_stmt(body, tw_reads_tile, s);
        if ((s->barriers = tw_map_get(&by_reader, reader))) continue;
        tw_buffer *barriers = tw_named(tw_local_buffer(b, TW_I64, 2, stages), "barriers");
        tw_map_put(b->ctx, &by_reader, reader, s->barriers = barriers);
        init_barriers(b, barriers);
    }
}

void tw_allocate_rings(tw_kernel_builder *b) {
    tw_body setup = {0};
    tw_begin_body(b, &setup);
    allocate_in(b, b->kernel->body, 0);
    tw_begin_body(b, &b->prologue);
    const char *find_team = b->dots.instruction ? b->dots.instruction->family->find_team : NULL;
    if (find_team) {
        tw_buffer *team = tw_named(tw_word_tile(b, TW_I32, 1), "team");
        tw_instruction(b, find_team, TW_OPERANDS(b->team = tw_register_value(b, team, 0)));
    }
    if (!setup.count) return;
    const int subgroup = b->kernel->target->subgroup_size;
    if (b->kernel->threads % subgroup)
        tw_raise(b->ctx, TW_INVALID, b->loc, "the schedule needs whole subgroups for %s",
                 b->kernel->target->copy_engine->name);
    const int producers = find_team ? tw_team_size(b->dots.instruction->family) : subgroup;
    b->any_thread = tw_tile_axis(b->ctx, b->kernel->threads + producers);
    tw_begin_if(b, tw_test_less(b->ctx, b->any_thread, tw_ix_const(b->ctx, 1)))->body = setup;
    tw_instruction(b, b->kernel->target->copy_engine->publish, NULL);
    tw_end(b);
    tw_append(b, TW_STMT_BARRIER);
}
