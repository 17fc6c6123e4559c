/* Cost grows with the program and no faster. These tests count kernels and copies, and compare with the reference. */
#include "runtime/run/call.h"
#include "support/pattern.h"
#include "support/running.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FEW_KERNELS = 8 };

typedef struct {
    int kernels, parameters, packings;
    int64_t copies; /* of whole tensors, in one run */
} tally;

/* Kernels is -1 when the device is missing. */
static tally check_and_count(tw_context *ctx, const char *device, const char *text) {
    runner r = parse_program(text);
    if (!open_device(&r, device)) return (tally){-1};
    compile_program(&r);
    set_random_inputs(ctx, &r);
    REQUIRE(tw_call_check(r.call, NULL, &last_error));
    tw_call_set_trace(r.call, TW_TRACE_LAUNCHES);
    run_program(&r);
    tally found = {.copies = r.call->statistics.kernels - r.call->statistics.launch_count};
    tw_text names = {0};
    for (int i = 0; i < r.call->instance->plan.dispatches.count; i++) {
        const tw_variant *variant = r.call->instance->dispatches[i].variants;
        if (!variant) continue;
        TW_EACH (launch, variant->launches) {
            found.kernels += !names.chars || !strstr(names.chars, launch->name);
            tw_text_printf(ctx, &names, "%s ", launch->name);
            found.parameters += launch->symbols.count;
            found.packings += launch->is_constant;
        }
    }
    finish_program(&r);
    return found;
}

#define ON(type, more) "!t = " type " func.func @f(%v0: !t" more ") -> !t { "
#define RETURN "return %v~ : !t }"
#define LAYER(element, op, constant)                                             \
    ON("tensor<8x8x" element ">", ", %w: !t"),                                   \
        "%c~ = arith.constant dense<" constant                                   \
        "> : !t %m~ = linalg.matmul ins(%v~, %w : !t, !t) outs(%v0 : !t) -> !t " \
        "%v` = arith." op " %m~, %c~ : !t "
#define INSERT \
    "%i~ = arith.constant ~ : index %s~ = arith.constant ~.5 : f32 %v` = tensor.insert %s~ into %v~[%i~] : !t "

static void alike_steps_share_kernels_on(tw_context *ctx, const char *device) {
    static const pattern patterns[] = {
        {"scaled softmaxes", ON("tensor<64x128xf32>", ""),
         "%c~ = arith.constant dense<0.3~1> : !t %m~ = arith.mulf %v~, %c~ : !t "
         "%v` = linalg.softmax dimension(1) ins(%m~ : !t) outs(%v0 : !t) -> !t ",
         RETURN, 20},
        {"f16 scales", LAYER("f16", "mulf", "-0.1~1"), RETURN, 40},
        {"f64 scales", LAYER("f64", "mulf", "0.3~1"), RETURN, 40},
        {"i8 terms", LAYER("i8", "addi", "-`"), RETURN, 40},
        {"i64 seeds", LAYER("i64", "xori", "-`6543210987654321"), RETURN, 40},
        {"i32 divisors", LAYER("i32", "divsi", "`1"), RETURN, 40},
        {"dynamic sizes", ON("tensor<?x16xf32>", ", %w: tensor<16x16xf32>"),
         "%c~ = arith.constant 0.3~1 : f32 %k~ = linalg.fill ins(%c~ : f32) outs(%v0 : !t) -> !t "
         "%m~ = linalg.matmul ins(%v~, %w : !t, tensor<16x16xf32>) outs(%v0 : !t) -> !t %v` = arith.mulf %m~, %k~ : "
         "!t ",
         RETURN, 40},
        {"sorts", ON("tensor<2x8xf32>", ""),
         "%s~ = iree_linalg_ext.sort dimension(1) outs(%v~ : !t) { ^bb0(%x: f32, %y: f32): "
         "%c = arith.cmpf olt, %x, %y : f32 iree_linalg_ext.yield %c : i1 } -> !t %v` = arith.negf %s~ : !t ",
         RETURN, 20},
        {"inserts in place", ON("tensor<4096xf32>", ""), INSERT, RETURN, 100},
        {"fused inserts", ON("tensor<600xf32>", ""), INSERT, RETURN, 560},
        {"an unrolled recurrence", ON("tensor<16x16xf32>", ", %x: tensor<40x16x16xf32>, %w: !t"),
         "%a~ = tensor.extract_slice %x[~, 0, 0][1, 16, 16][1, 1, 1] : tensor<40x16x16xf32> to !t "
         "%m~ = linalg.matmul ins(%a~, %w : !t, !t) outs(%v~ : !t) -> !t %v` = math.tanh %m~ : !t ",
         RETURN, 40},
    };
    for (int i = 0; i < TW_COUNT(patterns); i++) {
        const int kernels = check_and_count(ctx, device, text_of(ctx, &patterns[i])).kernels;
        if (kernels < 0) return;
        if (kernels > FEW_KERNELS) printf("  %s: %d kernels\n", patterns[i].name, kernels);
        CU_ASSERT(kernels <= FEW_KERNELS);
    }
    tw_text text = {0};
    enum { STEPS = 30, SIZE = 250 };
    tw_text_printf(ctx, &text, "func.func @f(%%v0: tensor<40x%dxf32>) -> tensor<40x%dxf32> {", SIZE, SIZE - STEPS);
    for (int i = 0; i < STEPS; i++) {
        const char *type = tw_format(ctx, "tensor<40x%dxf32>", SIZE - i - 1);
        for (int j = 0; j < 2; j++)
            tw_text_printf(ctx, &text,
                           "%%s%d_%d = tensor.extract_slice %%v%d[0, %d][40, %d][1, 1] : tensor<40x%dxf32> to %s\n", i,
                           j, i, j, SIZE - i - 1, SIZE - i, type);
        tw_text_printf(ctx, &text, "%%a%d = arith.subf %%s%d_0, %%s%d_1 : %s\n", i, i, i, type);
        tw_text_printf(ctx, &text, "%%v%d = linalg.softmax dimension(1) ins(%%a%d : %s) outs(%%a%d : %s) -> %s\n",
                       i + 1, i, type, i, type, type);
    }
    tw_text_printf(ctx, &text, "return %%v%d : tensor<40x%dxf32> }", STEPS, SIZE - STEPS);
    CU_ASSERT(check_and_count(ctx, device, text.chars).kernels <= FEW_KERNELS);
}

static void alike_steps_share_kernels_on_cpu(tw_context *ctx) { alike_steps_share_kernels_on(ctx, "cpu"); }
static void alike_steps_share_kernels_on_opencl(tw_context *ctx) { alike_steps_share_kernels_on(ctx, "opencl"); }
static void alike_steps_share_kernels_on_cuda(tw_context *ctx) { alike_steps_share_kernels_on(ctx, "cuda"); }

static void numbers_stay_in_the_code_unless_many_kernels_are_saved(tw_context *ctx) {
    static const pattern patterns[] = {{"a few scales", LAYER("f32", "mulf", "0.3~1"), RETURN, 5},
                                       {"equal scales", LAYER("f32", "mulf", "0.3"), RETURN, 40},
                                       {"a dozen divisors", LAYER("i32", "divsi", "`1"), RETURN, 12}};
    for (int i = 0; i < TW_COUNT(patterns); i++)
        CU_ASSERT_EQUAL(check_and_count(ctx, "cpu", text_of(ctx, &patterns[i])).parameters, 0);
}

static void an_unaligned_slice_does_not_share_the_kernel_of_aligned_ones(tw_context *ctx) {
    for (int offset = 3; offset <= 4; offset++) {
        tw_text text = {0};
        tw_text_printf(ctx, &text, "%s", ON("tensor<16x16xf32>", ", %x: tensor<16x1000xf32>"));
        for (int i = 0; i < 12; i++)
            tw_text_printf(ctx, &text,
                           "%%s%d = tensor.extract_slice %%x[0, %d][16, 16][1, 1] : tensor<16x1000xf32> to !t "
                           "%%v%d = linalg.matmul ins(%%s%d, %%v%d : !t, !t) outs(%%s%d : !t) -> !t\n",
                           i, i ? 16 * i : offset, i + 1, i, i, i);
        tw_text_printf(ctx, &text, "return %%v12 : !t }");
        CU_ASSERT_EQUAL(check_and_count(ctx, "cpu", text.chars).kernels, offset == 3 ? 2 : 1);
    }
}

static void a_long_chain_of_elementwise_ops_shares_a_kernel(tw_context *ctx) {
    const pattern chain = {
        "", ON("tensor<8xf32>", ""),
        "%c~ = arith.constant dense<0.~1> : !t %a~ = math.absf %v~ : !t %v` = arith.subf %a~, %c~ : !t ", RETURN, 1500};
    CU_ASSERT(check_and_count(ctx, "cpu", text_of(ctx, &chain)).kernels <= FEW_KERNELS);
}

static void shared_kernels_still_have_their_weights_packed_once(tw_context *ctx) {
    tw_text weights = {0};
    for (int i = 0; i < 64 * 64; i++)
        tw_text_printf(ctx, &weights, "%s%d.0%s", i % 64 ? ", " : i ? ", [" : "[", i % 7 - 3, i % 64 == 63 ? "]" : "");
    const char *start =
        tw_format(ctx, "%s%%w = arith.constant dense<[%s]> : !t", ON("tensor<64x64xf32>", ""), weights.chars);
    const pattern layers = {
        "", start,
        "%c~ = arith.constant dense<0.00~1> : !t "
        "%m~ = linalg.matmul ins(%v~, %w : !t, !t) outs(%v0 : !t) -> !t %v` = arith.mulf %m~, %c~ : !t ",
        RETURN, 20};
    const tally found = check_and_count(ctx, "cpu", text_of(ctx, &layers));
    CU_ASSERT(found.kernels <= FEW_KERNELS && found.packings == layers.count);
}

static void a_bundle_keeps_the_numbers_of_shared_kernels(tw_context *ctx) {
    const pattern inserts = {"", ON("tensor<4096xf32>", ""), INSERT, RETURN, 20};
    runner r = parse_program(text_of(ctx, &inserts));
    void *bundle;
    size_t size;
    REQUIRE(tw_compile_bundle(r.module, "cpu", NULL, &bundle, &size, &last_error));
    tw_module_free(r.module);
    REQUIRE(tw_module_load(bundle, size, &r.module, &last_error));
    compile_program(&r);
    float *zeros = TW_NEW(ctx, float, 4096), *right = TW_NEW(ctx, float, 4096);
    for (int i = 0; i < inserts.count; i++) right[i] = (float)i + 0.5f;
    set_input(&r, 0, FLOATS(zeros, 4096));
    run_program(&r);
    CU_ASSERT(result_is(&r, 0, 4096, right));
    finish_program(&r);
    free(bundle);
}

static void a_fault_in_a_shared_kernel_names_its_own_line(tw_context *ctx) {
    const pattern lookups = {
        "", ON("tensor<4xi32>", ", %table: tensor<30xi32>"),
        "%g~ = tensor.generate { ^bb0(%i: index): %e = tensor.extract %v~[%i] : !t %j = arith.index_cast %e : i32 to "
        "index "
        "%x = tensor.extract %table[%j] : tensor<30xi32> tensor.yield %x : i32 } : !t "
        "%c~ = arith.constant 0 : index %z~ = tensor.extract %g~[%c~] : !t %n~ = arith.index_cast %z~ : i32 to index "
        "%v` = scf.for %k = %c~ to %n~ step %n~ iter_args(%u = %g~) -> !t { scf.yield %u : !t }\n",
        RETURN, 20};
    runner r = start_program(text_of(ctx, &lookups));
    int32_t table[30], start[] = {1, 2, 3, 17};
    for (int i = 0; i < TW_COUNT(table); i++) table[i] = i + 1;
    set_input(&r, 0, TENSOR(kDLInt, 32, start, 4));
    set_input(&r, 1, TENSOR(kDLInt, 32, table, 30));
    REFUSED(tw_call_run(r.call, &last_error), TW_INVALID, "out of range");
    CU_ASSERT_EQUAL((int)refused_line, 2 + TW_COUNT(table) - start[3]);
    const tw_dispatch_state *dispatches = r.call->instance->dispatches;
    CU_ASSERT_STRING_EQUAL(dispatches[1].variants->launches.items->name, dispatches[2].variants->launches.items->name);
    finish_program(&r);
}

static void many_elements_make_few_small_kernels(tw_context *ctx) {
    static const char *const steps[] = {
        "%i~ = arith.constant ~ : index %s~ = tensor.extract %v0[%i~] : tensor<1000xf32> ",
        "%c~ = arith.constant 2~.5 : f32 %s~ = arith.mulf %x, %c~ : f32 ", "%s~ = arith.constant ~.5 : f32 "};
    tw_text end = {0};
    tw_text_printf(ctx, &end, "%%r = tensor.from_elements %%x");
    for (int i = 1; i < 1000; i++) tw_text_printf(ctx, &end, ", %%s%d", i * 7 % 1000);
    tw_text_printf(ctx, &end, " : tensor<10x100xf32> return %%r : tensor<10x100xf32> }");
    for (int i = 0; i < TW_COUNT(steps); i++) {
        const pattern p = {"", "func.func @f(%v0: tensor<1000xf32>, %x: f32) -> tensor<10x100xf32> {", steps[i],
                           end.chars, 1000};
        CU_ASSERT(check_and_count(ctx, "cpu", text_of(ctx, &p)).kernels <= FEW_KERNELS);
        runner r = parse_program(text_of(ctx, &p));
        char *source;
        REQUIRE(tw_emit_source(r.module, "cpu", NULL, NULL, &source, &last_error));
        int statements = 0;
        for (const char *c = source; *c; c++) statements += *c == ';';
        CU_ASSERT(statements < 1500);
        free(source);
        finish_program(&r);
    }
}

static void taking_memory_searches_only_the_blocks_that_are_idle(tw_context *ctx) {
    enum { RESULTS = 500 };
    tw_text end = {0}, types = {0};
    for (int i = 1; i <= RESULTS; i++) {
        tw_text_printf(ctx, &end, "%s%%v%d", i > 1 ? ", " : "return ", i);
        tw_text_printf(ctx, &types, "%s!t", i > 1 ? ", " : "");
    }
    const pattern p = {"", tw_format(ctx, "!t = tensor<4xf32> func.func @f(%%v0: !t) -> (%s) {", types.chars),
                       "%v` = arith.addf %v~, %v0 : !t ", tw_format(ctx, "%s : %s }", end.chars, types.chars), RESULTS};
    runner r = start_program(text_of(ctx, &p));
    set_input(&r, 0, FLOATS(((float[]){1, 2, 3, 4}), 4));
    for (int run = 0; run < 2; run++) {
        run_program(&r);
        CU_ASSERT(r.call->heap.used_count == RESULTS && r.spy->allocations == RESULTS && !r.call->heap.idle);
    }
    RESULT_IS(&r, RESULTS - 1, 501, 1002, 1503, 2004);
    finish_program(&r);
}

#define ROW(name, from) "%" name " = tensor.extract_slice %" from "[%i, 0][1, 8][1, 1] : !t to !r "
#define PUT(name, row, into) "%" name " = tensor.insert_slice %" row " into %" into "[%i, 0][1, 8][1, 1] : !r into !t "
#define IF(name, test, then, other) \
    "%" name " = scf.if %" test " -> !t { " then " : !t } else { scf.yield %" other " : !t } "
#define DOUBLE_ROW ROW("row", "a") "%twice = arith.addf %row, %row : !r " PUT("new", "twice", "a") "scf.yield %new"

static int64_t copies_in_loop(tw_context *ctx, const char *body) {
    const char *text =
        tw_format(ctx,
                  "!t = tensor<30x8xf32> !r = tensor<1x8xf32> func.func @f(%%x: !t, %%y: !t) -> (!t, !t) {"
                  "%%c0 = arith.constant 0 : index %%c1 = arith.constant 1 : index %%n = arith.constant 30 : index "
                  "%%c9 = arith.constant 9 : index "
                  "%%r:2 = scf.for %%i = %%c0 to %%n step %%c1 iter_args(%%a = %%x, %%b = %%y) -> (!t, !t) {"
                  "%%bit = arith.andi %%i, %%c1 : index %%even = arith.cmpi eq, %%bit, %%c0 : index "
                  "%%late = arith.cmpi sgt, %%i, %%c9 : index %s : !t, !t } return %%r#0, %%r#1 : !t, !t }",
                  body);
    return check_and_count(ctx, "cpu", text).copies;
}

static void a_loop_copies_each_argument_once(tw_context *ctx) {
    static const char *const bodies[] = {
        IF("p", "even", DOUBLE_ROW, "a") "scf.yield %p, %b",
        IF("p", "even", IF("q", "late", DOUBLE_ROW, "a") "scf.yield %q", "a") "scf.yield %p, %b",
        IF("p", "even",
           "%q = scf.for %j = %c0 to %c9 step %c1 iter_args(%u = %a) -> !t { " ROW("row", "b")
               PUT("new", "row", "u") "scf.yield %new : !t } scf.yield %q",
           "a") "scf.yield %p, %b",
        ROW("u", "a") ROW("v", "b") PUT("p", "v", "a") PUT("q", "u", "b") "scf.yield %p, %q",
        ROW("v", "b") PUT("p", "v", "a") ROW("u", "a") PUT("q", "u", "b") "scf.yield %p, %q",
        ROW("u", "a") IF("p", "even", DOUBLE_ROW, "a") PUT("q", "u", "b") "scf.yield %p, %q",
        "%minus = arith.negf %a : !t " ROW("u", "minus") ROW("v", "b") PUT("p", "v", "a")
            PUT("q", "u", "b") "scf.yield %p, %q"};
    for (int i = 0; i < TW_COUNT(bodies); i++) {
        const int64_t copies = copies_in_loop(ctx, bodies[i]);
        if (copies != 2) printf("  body %d: %d copies\n", i, (int)copies);
        CU_ASSERT_EQUAL(copies, 2);
    }
}

static void a_branch_leaves_alone_what_is_needed_after_it(tw_context *ctx) {
    CU_ASSERT_EQUAL(copies_in_loop(ctx, IF("p", "even", DOUBLE_ROW, "a") "scf.yield %p, %a"), 15);
}

TEST_MAIN(CONTEXT_TEST(alike_steps_share_kernels_on_cpu), CONTEXT_TEST(alike_steps_share_kernels_on_opencl),
          CONTEXT_TEST(alike_steps_share_kernels_on_cuda),
          CONTEXT_TEST(numbers_stay_in_the_code_unless_many_kernels_are_saved),
          CONTEXT_TEST(an_unaligned_slice_does_not_share_the_kernel_of_aligned_ones),
          CONTEXT_TEST(a_long_chain_of_elementwise_ops_shares_a_kernel),
          CONTEXT_TEST(shared_kernels_still_have_their_weights_packed_once),
          CONTEXT_TEST(a_bundle_keeps_the_numbers_of_shared_kernels),
          CONTEXT_TEST(a_fault_in_a_shared_kernel_names_its_own_line),
          CONTEXT_TEST(many_elements_make_few_small_kernels),
          CONTEXT_TEST(taking_memory_searches_only_the_blocks_that_are_idle),
          CONTEXT_TEST(a_loop_copies_each_argument_once), CONTEXT_TEST(a_branch_leaves_alone_what_is_needed_after_it))
