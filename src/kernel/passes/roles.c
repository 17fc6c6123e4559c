/* Splitting a workgroup into consumers, which run the kernel as it was written, and one producer. That is the first of
 * some more threads, and keeps only the copies and the loops and branches around them. */
#include "kernel/passes/passes.h"

static bool is_copy(const tw_stmt *stmt, const void *unused) {
    (void)unused;
    return stmt->copy;
}

static void keep_copies(void *data, tw_body body) {
    TW_EACH (each, body) {
        tw_stmt stmt = **each;
        stmt.is_producer = stmt.kind == TW_STMT_PIPELINE;
        if (tw_find_stmt((tw_body){each, 1}, is_copy, NULL)) tw_rebuild_stmt(data, &stmt, keep_copies, data);
    }
}

void tw_split_roles(tw_kernel_builder *b) {
    if (!b->any_thread) return;
    tw_context *ctx = b->ctx;
    const tw_copy_engine *engine = b->kernel->target->copy_engine;
    const int consumers = b->kernel->threads, threads = (int)b->any_thread->extent->constant,
              producers = threads - consumers;
    const tw_body body = tw_take_body(b);
    tw_stmt *branch =
        tw_begin_if(b, b->team ? tw_scalar_binary(ctx, TW_OP_EQ, b->team, tw_number(ctx, consumers / producers))
                               : tw_test_less(ctx, tw_ix_const(ctx, consumers - 1), b->any_thread));
    engine->enter_role(b, threads, producers, true);
    tw_begin_if(b, tw_test_less(ctx, b->any_thread, tw_ix_const(ctx, consumers + 1)));
    keep_copies(b, body);
    tw_end(b);
    tw_begin_else(b, branch);
    engine->enter_role(b, threads, producers, false);
    TW_EACH (stmt, body) TW_PUSH(ctx, branch->otherwise, *stmt);
}
