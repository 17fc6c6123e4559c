#include "cuda/instructions.h"

#include "cuda/assembly.h"

/* The newest come first, and the first that fits is taken. An mma.sync has 8 columns, and a wgmma as many as its sums.
 */
static const tw_matrix_instruction instructions[] = {
    {&tw_wgmma, TW_HOPPER, TW_F16, 64, 16, "f16", .turns = true},
    {&tw_wgmma, TW_HOPPER, TW_BF16, 64, 16, "bf16", .turns = true},
    {&tw_wgmma, TW_HOPPER, TW_I8, 64, 32, "s8"},
    {&tw_mma_sync, TW_AMPERE, TW_F16, 16, 16, "f16", .turns = true},
    {&tw_mma_sync, TW_AMPERE, TW_BF16, 16, 16, "bf16", .turns = true},
    {&tw_mma_sync, TW_AMPERE, TW_I8, 16, 32, "s8"},
    {&tw_mma_sync, TW_AMPERE, TW_F32, 16, 8, "tf32", .rounding = "$0 = tw_round_tf32($0)"},
    {&tw_mma_sync, TW_AMPERE, TW_F64, 8, 4, "f64", .turns = true},
    {&tw_mma_sync, TW_TURING, TW_F16, 16, 8, "f16", .turns = true},
    {&tw_mma_sync, TW_TURING, TW_I8, 8, 16, "s8"},
    {NULL},
};

const tw_matrix_instruction *tw_cuda_matrix_instructions(tw_cuda_generation generation) {
    const tw_matrix_instruction *first = instructions;
    while (first->generation > (int)generation) first++;
    return first;
}

const tw_async_copy tw_cp_async = {
    .name = "cp.async",
    .least_bytes = 4,
    .copy = "tw_copy_async<$4>($0, $1, $2, $3)",
    .commit = TW_PTX("cp.async.commit_group"),
    .wait = TW_PTX("cp.async.wait_group $0"),
};

/* A producing warpgroup gives up registers that the consumers' sums need. Counts are multiples of 8. */
static void trade_registers(tw_kernel_builder *b, int threads, int producers, bool produces) {
    enum { UNIT_REGISTERS = 65536, OF_PRODUCER = 40, ENOUGH = 232 };
    if (producers != TW_WARPGROUP) return;
    const int groups = threads / TW_WARPGROUP, at_launch = UNIT_REGISTERS / (threads * b->kernel->resident) / 8 * 8;
    const int64_t of_consumer = tw_min((at_launch * groups - OF_PRODUCER) / (groups - 1) / 8 * 8, ENOUGH);
    if (at_launch < ENOUGH)
        tw_instruction(
            b, produces ? TW_PTX("setmaxnreg.dec.sync.aligned.u32 $0") : TW_PTX("setmaxnreg.inc.sync.aligned.u32 $0"),
            TW_OPERANDS(tw_number(b->ctx, produces ? OF_PRODUCER : of_consumer)));
}

const tw_copy_engine tw_tma = {
    .name = "TMA",
    .stride_bytes = 16,
    .shortest_line = 32,
    .last_index = INT32_MAX - 1024,
    .prefetch = "tw_prefetch_map(m$0)",
    .init = "tw_barrier_init($0, $1)",
    .publish = TW_PTX("fence.mbarrier_init.release.cluster; fence.proxy.async"),
    .expect = "tw_barrier_expect($0, $1)",
    .copy = "tw_copy_box($1, m$2, $3, $4, $5, $0)",
    .retire = TW_PTX("fence.proxy.async.shared::cta"),
    .arrive = "tw_barrier_arrive($0, $1)",
    .wait = "tw_barrier_wait($0, $1)",
    .enter_role = trade_registers,
};
