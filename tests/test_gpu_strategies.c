/* Each special path of the GPU strategies, at sizes with ragged edges, against the reference. The FMA forms run on
 * OpenCL with a GPU's profile, and the others on CUDA where there is a device. */
#include "support/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ON_OPENCL "TILEWRIGHT_OPENCL_PROFILE=gpu tilewright run program.mlir --check --device opencl "
#define ON_CUDA "tilewright run program.mlir --check --device cuda "

#define LAYOUT(a, b)                                                                 \
    "indexing_maps = [affine_map<(m, n, k) -> (" a ")>, affine_map<(m, n, k) -> (" b \
    ")>, affine_map<(m, n, k) -> (m, n)>]"
#define MATMUL(maps, a, b, c)                                                                                       \
    "!a = tensor<" a ">\n!b = tensor<" b ">\n!c = tensor<" c ">\nfunc.func @main(%a: !a, %b: !b, %c: !c) -> !c {\n" \
    "%r = linalg.matmul " maps " ins(%a, %b : !a, !b) outs(%c : !c) -> !c\nreturn %r : !c }"

#define CONVOLUTION                                                                             \
    "!x = tensor<3x24x10x12xf16>\n!p = tensor<3x24x12x14xf16>\n!w = tensor<40x24x3x3xf16>\n"    \
    "!c = tensor<3x40x10x12xf32>\nfunc.func @main(%x: !x, %w: !w, %c: !c) -> !c {\n"            \
    "%zero = arith.constant 0.0 : f16\n%p = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {\n" \
    "^bb0(%i: index, %j: index, %k: index, %l: index): tensor.yield %zero : f16 } : !x to !p\n" \
    "%r = linalg.conv_2d_nchw_fchw ins(%p, %w : !p, !w) outs(%c : !c) -> !c\nreturn %r : !c }"

/* 150 queries and 200 keys. A query sees the keys for which `key TEST query` holds. */
#define ATTENTION(type, narrowing, test)                                                                               \
    "!q = tensor<150x40x" type ">\n!k = tensor<200x40x" type ">\n!s = tensor<150x200xf32>\n!o = tensor<150x40xf32>\n"  \
    "!p = tensor<150x200x" type ">\n#all = affine_map<(m, n) -> (m, n)>\n"                                             \
    "func.func @main(%q: !q, %k: !k, %v: !k, %o: !o) -> !o {\n"                                                        \
    "%zero = arith.constant 0.0 : f32\n%hidden = arith.constant 0xFF800000 : f32\n%e = tensor.empty() : !s\n"          \
    "%z = linalg.fill ins(%zero : f32) outs(%e : !s) -> !s\n"                                                          \
    "%s = linalg.matmul " LAYOUT(                                                                                      \
        "m, k",                                                                                                        \
        "n, k") " ins(%q, %k : !q, !k) outs(%z : !s) -> !s\n"                                                          \
                "%m = linalg.generic {indexing_maps = [#all], iterator_types = [\"parallel\", \"parallel\"]} outs(%s " \
                ": !s) {\n"                                                                                            \
                "^bb0(%x: f32): %i = linalg.index 0 : index\n%j = linalg.index 1 : index\n"                            \
                "%seen = arith.cmpi " test ", %j, %i : index\n%y = arith.select %seen, %x, %hidden : f32\n"            \
                "linalg.yield %y : f32 } -> !s\n%w = linalg.softmax dimension(1) ins(%m : !s) outs(%e : !s) -> !s\n"   \
                "%p = " narrowing "\n%r = linalg.matmul ins(%p, %v : !p, !k) outs(%o : !o) -> !o\nreturn %r : !o }"
#define HALF_ATTENTION(test) ATTENTION("f16", "arith.truncf %w : !s to !p", test)

/* Skips the test when the device is missing. */
static bool has_device(const char *run) {
    write_scratch_text("program.mlir", "func.func @main(%a: f32) -> f32 { return %a : f32 }");
    const bool is_missing = run_shell("%s", run).status == 3;
    if (is_missing) skip_test("there is no such device");
    return !is_missing;
}

static const char *device_arch(void) {
    static char arch[16];
    const char *found = *arch ? arch : strstr(run_shell("tilewright devices").out, "sm_");
    if (!*arch && found) snprintf(arch, sizeof arch, "%.*s", (int)strspn(found, "sm_0123456789a"), found);
    return arch;
}

static bool has_tma(void) {
    const bool has = strtol(device_arch() + strlen("sm_"), NULL, 10) >= 90;
    if (!has) skip_test("the device has no TMA");
    return has;
}

/* The program passes in that many launches. */
static void check_run(const char *run, const char *source, const char *options, int launches) {
    write_scratch_text("program.mlir", source);
    const command_result result = run_shell("%s%s --json", run, options);
    const char *count = strstr(result.out, "\"kernels\": ");
    const bool passed = !result.status && count && strtol(strchr(count, ' '), NULL, 10) == launches;
    if (!passed) printf("%s\n%s\n%s%s", source, options, result.out, result.err);
    CU_ASSERT(passed);
}

/* The program passes in one launch, and the code of its kernel, comments aside, has `sign`. */
static void check(const char *run, const char *source, const char *options, const char *sign) {
    const bool is_cuda = strstr(run, "cuda");
    check_run(run, source, options, 1);
    char emit[256];
    snprintf(emit, sizeof emit, "tilewright emit program.mlir --target %s --arch %s %s | grep -v '^ *//'",
             is_cuda ? "cuda" : "opencl", is_cuda ? device_arch() : "gpu", options);
    CU_ASSERT(command_prints(sign, emit));
}

static void fma_products_read_either_major(void) {
    if (!has_device(ON_OPENCL)) return;
    check(ON_OPENCL, MATMUL(LAYOUT("k, m", "n, k"), "52x67xf32", "70x52xf32", "67x70xf32"), "", "left0");
    check(ON_OPENCL, MATMUL("", "100x37xf16", "37x72xf16", "100x72xf32"),
          "--schedule 'contract block=16x32 group=3 stages=1'", "right0");
}

static void fma_attention_skips_what_a_mask_hides(void) {
    if (!has_device(ON_OPENCL)) return;
    check(ON_OPENCL, ATTENTION("f32", "tensor.cast %w : !s to !p", "sle"), "", "scores0");
    check(ON_OPENCL, HALF_ATTENTION("sge"), "--tile-sizes 70", "scores0");
}

static void a_skinny_product_fits_in_local_memory(void) {
    if (has_device(ON_OPENCL)) check_run(ON_OPENCL, MATMUL("", "7x200xi8", "200x512xi8", "7x512xi32"), "", 1);
}

static void a_row_of_bytes_is_multiplied_four_at_a_time(void) {
    const char *source = MATMUL(LAYOUT("m, k", "n, k"), "1x4112xi8", "37x4112xi8", "1x37xi32");
    write_scratch_text("program.mlir", source);
    CU_ASSERT(command_prints("dp4a", "tilewright emit program.mlir --target cuda --arch sm_75"));
    if (has_device(ON_CUDA)) check(ON_CUDA, source, "", "dp4a");
}

static void tensor_cores_read_either_major(void) {
    if (!has_device(ON_CUDA)) return;
    check(ON_CUDA, MATMUL(LAYOUT("k, m", "n, k"), "200x136xf16", "72x200xf16", "136x72xf32"), "", "mma");
    check(ON_CUDA, MATMUL("", "67x131xf16", "131x45xf16", "67x45xf16"), "", "mma");
    check(ON_CUDA, MATMUL("", "5x128xf16", "128x264xf16", "5x264xf32"), "", "mma.sync");
    check(ON_CUDA, MATMUL("{cast = #linalg.type_fn<cast_unsigned>}", "70x144xi8", "144x48xi8", "70x48xi32"), "", "mma");
    check(ON_CUDA, MATMUL("", "70x52xf32", "52x44xf32", "70x44xf32"), "--tf32",
          strcmp(device_arch(), "sm_75") ? ".tf32.tf32" : "fma");
}

static void tensor_cores_multiply_f64(void) {
    if (!has_device(ON_CUDA)) return;
    const char *sign = strcmp(device_arch(), "sm_75") ? "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64" : "fma";
    check(ON_CUDA, MATMUL("", "70x52xf64", "52x134xf64", "70x134xf64"), "", sign);
    check(ON_CUDA, MATMUL(LAYOUT("k, m", "n, k"), "37x67xf64", "45x37xf64", "67x45xf64"), "", sign);
}

static void rings_go_round_in_every_block_of_a_workgroup(void) {
    if (!has_device(ON_CUDA)) return;
    const char *source = MATMUL("", "?x?xf16", "?x?xf16", "?x?xf32");
    check_run(ON_CUDA, source, "--input 1104x80xf16 --input 80x1104xf16 --input 1104x1104xf32", 1);
    check_run(ON_CUDA, source, "--input 144x272xf16 --input 272x208xf16 --input 144x208xf32 --tile-sizes 130,0,32", 1);
    check_run(ON_CUDA, source, "--input 48x4112xf16 --input 4112x48xf16 --input 48x48xf32", 2);
    check_run(ON_CUDA, MATMUL("", "48x4160xf16", "4160x48xf16", "48x48xf32"), "", 2);
}

static void packed_operands_give_the_same_result(void) {
    if (!has_device(ON_CUDA)) return;
    check_run(ON_CUDA, MATMUL("", "67x131xi8", "131x45xi8", "67x45xi32"), "--schedule 'contract matrix=1 prepack=both'",
              3);
    check_run(ON_CUDA, CONVOLUTION, "--schedule 'contract matrix=1 prepack=channels'", 3);
    check(ON_CUDA, CONVOLUTION, "", "mma");
}

static void attention_runs_on_tensor_cores(void) {
    if (!has_device(ON_CUDA)) return;
    check(ON_CUDA, HALF_ATTENTION("sle"), "", "mma");
    check(ON_CUDA, HALF_ATTENTION("sge"), "--schedule 'attention matrix=1 block=128x0 step=32 stages=2'", "mma.sync");
}

/* Three heads of 330 queries. Scores have a factor, and a query sees the keys for which `key + SHIFT TEST query`. */
static const char *scaled_attention(tw_context *ctx, const char *test, int shift, const char *factor) {
    return tw_format(
        ctx,
        "!q = tensor<3x330x32xbf16>\n!k = tensor<3x300x32xbf16>\n!m = tensor<3x330x300xi1>\n"
        "func.func @main(%%q: !q, %%k: !k, %%v: !k) -> !q {\n%%shift = arith.constant %d : index\n"
        "%%mask = tensor.generate { ^bb0(%%h: index, %%i: index, %%j: index): %%s = arith.addi %%j, %%shift : index\n"
        "%%seen = arith.cmpi %s, %%s, %%i : index\ntensor.yield %%seen : i1 } : !m\n"
        "%%o = tm_tensor.attention {scale = %s : f32} ins(%%q, %%k, %%v, %%mask : !q, !k, !k, !m) outs(%%q : !q) -> "
        "!q\n"
        "return %%o : !q }",
        shift, test, factor);
}

/* With few multiprocessors each workgroup takes several blocks, of unequal lengths, and some with no keys at all. */
static void attention_blocks_follow_each_other_through_the_rings(tw_context *ctx) {
    const char *run = "PTXSIM_SMS=2 " ON_CUDA;
    if (!has_device(run)) return;
    if (strcmp(device_arch(), "sm_90a") != 0) {
        skip_test("the device has no wgmma");
        return;
    }
    check(run, scaled_attention(ctx, "sle", 140, "0.2"),
          "--schedule 'attention matrix=2 block=64x0 step=32 stages=3 persistent=2'", "wgmma");
    check(run, scaled_attention(ctx, "sge", 0, "0.2"),
          "--schedule 'attention matrix=2 block=128x0 step=64 stages=1 persistent=1'", "wgmma");
    check(run, scaled_attention(ctx, "sle", 0, "3.0"), "", "wgmma");
    check(run, scaled_attention(ctx, "sle", 0, "0.2"), "--schedule 'attention matrix=2 copy=threads'",
          "cp.async.wait_group");
}

static void the_engine_copies_for_any_instruction(tw_context *ctx) {
    const char *run = "PTXSIM_SMS=2 " ON_CUDA, *tma = "cp.async.bulk.tensor";
    if (!has_device(run) || !has_tma()) return;
    check(run, MATMUL("", "200x136xf16", "136x264xf16", "200x264xf32"),
          "--schedule 'contract matrix=1 copy=tma block=64x128 step=32'", tma);
    check(run, MATMUL(LAYOUT("m, k", "n, k"), "130x208xi8", "70x208xi8", "130x70xi32"),
          "--schedule 'contract matrix=1 copy=tma stages=1'", tma);
    check(run, MATMUL("", "100x72xf32", "72x92xf32", "100x92xf32"),
          "--schedule 'contract copy=tma block=32x64 step=16 stages=2'", tma);
    check(run, scaled_attention(ctx, "sle", 0, "0.2"), "--schedule 'attention matrix=1 copy=tma persistent=2'", tma);
}

/* ptxas makes a call of what a chip has no instruction for. */
static void a_copy_by_the_engine_is_no_call_into_the_driver(void) {
    if (!has_device(ON_CUDA)) return;
    write_scratch_text("program.mlir", MATMUL("", "64x64xf16", "64x64xf16", "64x64xf32"));
    const command_result compiled = run_shell(
        "tilewright compile program.mlir --target cuda:sm_120 --schedule 'contract matrix=1 copy=tma' -o p.twb");
    CU_ASSERT_EQUAL(compiled.status, 0);
    CU_ASSERT_EQUAL(run_shell("grep -q __cuda_syscall p.twb").status, 1);
}

/* Every score is the same huge number, so each result is the mean of the values. */
static void huge_scores_keep_their_weights(tw_context *ctx) {
    if (!has_device(ON_CUDA)) return;
    write_scratch_text("program.mlir", scaled_attention(ctx, "sle", 0, "0.3"));
    CU_ASSERT_EQUAL(
        run_shell("tilewright run program.mlir --device cuda --input 3x330x32xbf16=3e8 --input 3x300x32xbf16=7e8 "
                  "--input 3x300x32xbf16=2 --expect 3x330x32xbf16=2")
            .status,
        0);
}

TEST_MAIN(TEST(fma_products_read_either_major), TEST(fma_attention_skips_what_a_mask_hides),
          TEST(a_skinny_product_fits_in_local_memory), TEST(a_row_of_bytes_is_multiplied_four_at_a_time),
          TEST(tensor_cores_read_either_major), TEST(tensor_cores_multiply_f64),
          TEST(rings_go_round_in_every_block_of_a_workgroup), TEST(packed_operands_give_the_same_result),
          TEST(attention_runs_on_tensor_cores), CONTEXT_TEST(attention_blocks_follow_each_other_through_the_rings),
          CONTEXT_TEST(the_engine_copies_for_any_instruction), TEST(a_copy_by_the_engine_is_no_call_into_the_driver),
          CONTEXT_TEST(huge_scores_keep_their_weights))
