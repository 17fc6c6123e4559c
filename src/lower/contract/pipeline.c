#include "lower/contract/pipeline.h"

#include "kernel/instruction.h"

enum { FULL, EMPTY }; /* a slot's signals */

int tw_ring_slots(tw_copy_kind kind, int slots) { return kind == TW_COPY_REGISTERS && slots > 2 ? 2 : slots; }

void tw_allocate_feed(const tw_nest *nest, tw_kernel_builder *b, tw_feed *feed, bool uses_engine) {
    for (tw_staged *s = feed->factors; s < feed->factors + feed->count; s++) {
        if (uses_engine) tw_add_tensor_map(nest, b, s);
        tw_allocate_stage(b, s, s->factor.value->type, tw_ring_slots(s->copy.kind, feed->slots));
    }
    if (uses_engine) feed->signals = tw_local_buffer(b, TW_I64, 2, feed->slots);
    feed->turns_before = tw_ix_const(b->ctx, 0);
}

/* Two roles */

static const tw_scalar *signal_at(tw_context *ctx, const tw_feed *feed, int which, const tw_ix *turn) {
    const tw_ix *slot = tw_ix_mod(ctx, turn, tw_ix_const(ctx, feed->slots));
    return tw_address(ctx, feed->signals, tw_ix_plus(ctx, tw_ix_times(ctx, slot, 2), which));
}

/* A slot is full for the nth time when phase n of that signal ends, and free to be filled when phase n - 1 of the
 * other does. A new signal counts as having ended phase -1. */
static void await_signal(tw_kernel_builder *b, const tw_feed *feed, int which, const tw_ix *turn) {
    tw_context *ctx = b->ctx;
    const tw_ix *phase = tw_ix_plus(ctx, tw_ix_div(ctx, turn, tw_ix_const(ctx, feed->slots)), which == EMPTY);
    tw_instruction(b, "tw_signal_wait($0, $1)",
                   TW_OPERANDS(signal_at(ctx, feed, which, turn),
                               tw_scalar_index(ctx, TW_INDEX, tw_ix_mod(ctx, phase, tw_ix_const(ctx, 2)))));
}

void tw_take_tiles(tw_kernel_builder *b, const tw_feed *feed, const tw_ix *number) {
    const tw_ix *turn = tw_ix_add(b->ctx, feed->turns_before, number);
    for (int i = 0; i < feed->count; i++) feed->factors[i].turn = turn;
    await_signal(b, feed, FULL, turn);
}

/* One thread speaks for each warp. There is no step -1 to hand back. */
void tw_release_tiles(tw_kernel_builder *b, const tw_feed *feed, const tw_ix *number) {
    tw_context *ctx = b->ctx;
    const tw_scalar *speaks = tw_test_less(ctx, tw_thread_digit(b, 1, TW_WARP), tw_ix_const(ctx, 1));
    const tw_ix *turn = tw_ix_plus(ctx, tw_ix_add(ctx, feed->turns_before, number), feed->slots);
    tw_instruction(
        b, "tw_signal_arrive($0, $1)",
        TW_OPERANDS(signal_at(ctx, feed, EMPTY, turn), tw_test_and(ctx, speaks, tw_test_nonnegative(ctx, number))));
}

static void prepare_signals(tw_kernel_builder *b, int count, const tw_feed *feeds, int consumers) {
    tw_context *ctx = b->ctx;
    tw_begin_if(b, tw_test_less(ctx, b->kernel->thread, tw_ix_const(ctx, 1)));
    for (int i = 0; i < b->kernel->maps.count; i++) tw_instruction(b, tw_format(ctx, "tw_prefetch_map(m%d)", i), NULL);
    for (const tw_feed *feed = feeds; feed < feeds + count; feed++)
        for (int slot = 0; slot < feed->slots; slot++)
            for (int which = FULL; which <= EMPTY; which++)
                tw_instruction(b, tw_format(ctx, "tw_signal_init($0, %d)", which == FULL ? 1 : consumers / TW_WARP),
                               TW_OPERANDS(signal_at(ctx, feed, which, tw_ix_const(ctx, slot))));
    tw_assemble(&(tw_assembly){b}, "fence.mbarrier_init.release.cluster");
    tw_assemble(&(tw_assembly){b}, "fence.proxy.async");
    tw_end(b);
    tw_append(b, TW_STMT_BARRIER);
}

/* The supplier gives up registers that the consumers' sums need. Counts are multiples of 8. */
static void trade_registers(tw_kernel_builder *b, bool supplies) {
    enum { UNIT_REGISTERS = 65536, OF_SUPPLIER = 40, ENOUGH = 232 };
    const int groups = b->kernel->threads / TW_WARPGROUP;
    const int at_launch = UNIT_REGISTERS / (b->kernel->threads * b->kernel->resident) / 8 * 8;
    const int of_consumer = (int)tw_min((at_launch * groups - OF_SUPPLIER) / (groups - 1) / 8 * 8, ENOUGH);
    if (at_launch < ENOUGH)
        tw_assemble(&(tw_assembly){b}, tw_format(b->ctx, "setmaxnreg.%s.sync.aligned.u32 %d", supplies ? "dec" : "inc",
                                                 supplies ? OF_SUPPLIER : of_consumer));
}

void tw_run_roles(tw_kernel_builder *b, int count, const tw_feed *feeds, const tw_scalar *warpgroup,
                  void (*walk)(void *data, bool supplies), void *data) {
    tw_context *ctx = b->ctx;
    if (!feeds[0].signals) {
        walk(data, false);
        return;
    }
    const int consumers = b->kernel->threads - TW_WARPGROUP;
    prepare_signals(b, count, feeds, consumers);
    tw_stmt *branch = tw_begin_if(
        b, tw_scalar_binary(ctx, TW_OP_EQ, warpgroup, tw_scalar_int(ctx, TW_I32, consumers / TW_WARPGROUP)));
    trade_registers(b, true);
    tw_begin_if(b, tw_test_less(ctx, b->kernel->thread, tw_ix_const(ctx, consumers + 1)));
    walk(data, true);
    tw_end(b);
    tw_begin_else(b, branch);
    trade_registers(b, false);
    walk(data, false);
    tw_end(b);
}

void tw_supply(tw_kernel_builder *b, int count, const tw_feed *feeds) {
    tw_context *ctx = b->ctx;
    const tw_ix *number = tw_begin_for(b, feeds->steps.size, 1);
    for (const tw_feed *feed = feeds; feed < feeds + count; feed++) {
        const tw_ix *turn = tw_ix_add(ctx, feed->turns_before, number);
        const tw_scalar *full = signal_at(ctx, feed, FULL, turn);
        int bytes = 0;
        for (int i = 0; i < feed->count; i++)
            bytes += (int)feed->factors[i].ring->size * tw_type_size(feed->factors[i].ring->type);
        await_signal(b, feed, EMPTY, turn);
        tw_instruction(b, tw_format(ctx, "tw_signal_expect($0, %d)", bytes), TW_OPERANDS(full));
        for (int i = 0; i < feed->count; i++)
            tw_start_tensor_copy(b, &feed->factors[i], tw_ix_add(ctx, feed->steps.offset, number), turn, full);
    }
    tw_end(b);
}

/* One role. Asynchronous copies run slots - 1 steps ahead, and those through registers one step. */

static bool has_copies(const tw_feed *feed, tw_copy_kind kind) {
    for (int i = 0; i < feed->count; i++)
        if (feed->factors[i].copy.kind == kind) return true;
    return false;
}

/* Neither kind branches, so the compiler may spread it among the products: past the end, a copy through registers
 * repeats the last step, and an asynchronous one commits an empty group, which keeps the count that waits go by. */
static void start_copies(tw_kernel_builder *b, const tw_feed *feed, tw_copy_kind kind, const tw_ix *number) {
    tw_context *ctx = b->ctx;
    const tw_ix *existing =
        kind == TW_COPY_ASYNC ? number : tw_ix_min(ctx, number, tw_ix_plus(ctx, feed->steps.size, -1));
    for (tw_staged *s = feed->factors; s < feed->factors + feed->count; s++)
        if (s->copy.kind == kind)
            tw_start_copy(b, s, tw_ix_add(ctx, feed->steps.offset, existing), number,
                          tw_test_less(ctx, number, feed->steps.size));
    if (kind == TW_COPY_ASYNC && has_copies(feed, kind)) tw_assemble(&(tw_assembly){b}, "cp.async.commit_group");
}

static void finish_copies(tw_kernel_builder *b, const tw_feed *feed, const tw_ix *number) {
    for (const tw_staged *s = feed->factors; s < feed->factors + feed->count; s++)
        if (s->copy.kind == TW_COPY_REGISTERS) tw_finish_copy(b, s, number);
}

static bool runs_ahead(const tw_feed *feed) { return feed->slots > 1 && feed->steps.size->hi > 1; }

static void fill_first_slots(tw_kernel_builder *b, const tw_feed *feed) {
    tw_context *ctx = b->ctx;
    const tw_ix *zero = tw_ix_const(ctx, 0);
    for (int i = 0; i < feed->slots - 1; i++) start_copies(b, feed, TW_COPY_ASYNC, tw_ix_const(ctx, i));
    if (!has_copies(feed, TW_COPY_REGISTERS)) return;
    tw_begin_if(b, tw_test_less(ctx, zero, feed->steps.size));
    start_copies(b, feed, TW_COPY_REGISTERS, zero);
    finish_copies(b, feed, zero);
    tw_end(b);
}

const tw_ix *tw_begin_feed(tw_kernel_builder *b, tw_feed *feed) {
    tw_context *ctx = b->ctx;
    if (!feed->signals && runs_ahead(feed)) fill_first_slots(b, feed);
    feed->number = tw_begin_for(b, feed->steps.size, 1);
    if (feed->signals) {
        tw_take_tiles(b, feed, feed->number);
    } else {
        const tw_ix *turn = feed->number;
        for (int i = 0; i < feed->count; i++) feed->factors[i].turn = turn;
        if (!runs_ahead(feed)) {
            start_copies(b, feed, TW_COPY_ASYNC, turn);
            start_copies(b, feed, TW_COPY_REGISTERS, turn);
            finish_copies(b, feed, turn);
        }
        /* The wait covers this thread's copies, and the barrier the others'. */
        if (has_copies(feed, TW_COPY_ASYNC))
            tw_assemble(&(tw_assembly){b},
                        tw_format(ctx, "cp.async.wait_group %d", runs_ahead(feed) ? feed->slots - 2 : 0));
        if (feed->factors[0].is_read_async) tw_assemble(&(tw_assembly){b}, "fence.proxy.async.shared::cta");
        tw_append(b, TW_STMT_BARRIER);
        if (runs_ahead(feed)) start_copies(b, feed, TW_COPY_REGISTERS, tw_ix_plus(ctx, turn, 1));
    }
    return tw_ix_add(ctx, feed->steps.offset, feed->number);
}

void tw_refill(tw_kernel_builder *b, const tw_feed *feed) {
    if (!feed->signals && runs_ahead(feed))
        start_copies(b, feed, TW_COPY_ASYNC, tw_ix_plus(b->ctx, feed->number, feed->slots - 1));
}

void tw_end_feed(tw_kernel_builder *b, const tw_feed *feed) {
    if (feed->signals)
        tw_release_tiles(b, feed, tw_ix_plus(b->ctx, feed->number, -feed->reads_late));
    else if (runs_ahead(feed))
        finish_copies(b, feed, tw_ix_plus(b->ctx, feed->number, 1));
    tw_end(b);
}

/* Many blocks for each workgroup */

tw_rota tw_plan_rota(tw_kernel_builder *b, const tw_ix *blocks, int run, const tw_ix *most) {
    tw_context *ctx = b->ctx;
    const tw_ix *runs = tw_ix_ceil_div(ctx, blocks, tw_ix_const(ctx, run));
    const tw_rota rota = {blocks, run, tw_ix_var(ctx, most ? tw_ix_min(ctx, runs, most) : runs)};
    TW_PUSH(ctx, b->grid, rota.workgroup);
    return rota;
}

const tw_ix *tw_begin_rota(tw_kernel_builder *b, const tw_rota *rota, const tw_ix **taken) {
    tw_context *ctx = b->ctx;
    const tw_ix *run = tw_ix_const(ctx, rota->run), *runs = tw_ix_ceil_div(ctx, rota->blocks, run),
                *workgroups = rota->workgroup->extent;
    const tw_ix *rounds = workgroups == runs ? tw_ix_const(ctx, 1)
                                             : tw_ix_ceil_div(ctx, tw_ix_sub(ctx, runs, rota->workgroup), workgroups);
    *taken = tw_begin_for(b, tw_ix_mul(ctx, rounds, run), 1);
    const tw_ix *first = tw_ix_add(ctx, tw_ix_mul(ctx, tw_ix_div(ctx, *taken, run), workgroups), rota->workgroup);
    const tw_ix *number = tw_ix_add(ctx, tw_ix_mul(ctx, first, run), tw_ix_mod(ctx, *taken, run));
    tw_begin_if(b, tw_ix_divisor(rota->blocks) % rota->run ? tw_test_less(ctx, number, rota->blocks)
                                                           : tw_scalar_bool(ctx, true));
    return tw_begin_let(b, number, rota->blocks);
}

void tw_end_rota(tw_kernel_builder *b) {
    for (int scope = 0; scope < 3; scope++) tw_end(b);
}
