/* The tile plan itself: its loops, the regions that flow backwards from a tile, and the text that shows them. */
#include "mlir/print/print.h"
#include "mlir/read.h"
#include "support/harness.h"
#include "tile/regions.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define SIZES(...) .size_count = TW_COUNT(((int64_t[]){__VA_ARGS__})), .sizes = {__VA_ARGS__}
#define ORDER(...) .order_count = TW_COUNT(((int[]){__VA_ARGS__})), .order = {__VA_ARGS__}
#define AT(...) ((const int64_t[TW_MAX_LOOPS]){__VA_ARGS__})

/* A program of one dispatch, tiled. */
typedef struct {
    tw_context *ctx;
    const tw_function *function;
    const tw_dispatch *dispatch;
    tw_tile_plan plan;
    tw_regions regions;
    const char *text;
    int64_t *symbols;
    const int64_t *tile; /* for each of the plan's loops, the number of the tile in question */
} tiled;

static tiled tile(tw_context *ctx, const char *source, tw_tiling tiling) {
    tiled t = {ctx, tw_fuse(ctx, tw_mlir_read(ctx, source, strlen(source), false, NULL), NULL)};
    TW_EACH (step, t.function->body.steps) {
        if ((*step)->kind != TW_STEP_DISPATCH) continue;
        CU_ASSERT_PTR_NULL_FATAL(t.dispatch);
        t.dispatch = (*step)->dispatch;
    }
    if (!t.dispatch) tw_raise(ctx, TW_INVALID, TW_NOWHERE, "the program has no dispatch");
    t.plan = tw_plan_tiles(ctx, t.dispatch, &tiling);
    t.regions = tw_plan_regions(ctx, &t.plan);
    t.text = tw_mlir_print(ctx, t.function, &tiling, NULL);
    t.symbols = TW_NEW(ctx, int64_t, t.function->symbol_count);
    return t;
}

/* Sets the symbols in order of their making: the arguments' dynamic sizes, then what the host defines. */
static void give_symbols(tiled *t, const int64_t *values) {
    TW_EACH (argument, t->function->body.parameters) {
        for (int d = 0; d < (*argument)->rank; d++)
            if ((*argument)->shape[d]->kind == TW_IX_SYMBOL) t->symbols[(*argument)->shape[d]->constant] = *values++;
    }
    TW_EACH (step, t->function->body.steps) {
        if ((*step)->kind != TW_STEP_DEFINE) continue;
        const tw_ix *value = tw_scalar_to_ix(t->ctx, (*step)->value);
        t->symbols[(*step)->symbol->constant] = value->has_opaque ? *values++ : tw_ix_value(value, t->symbols);
    }
}

static int64_t leaf_value(const tw_ix *leaf, void *data) {
    const tiled *t = data;
    if (leaf->kind == TW_IX_SYMBOL) return t->symbols[leaf->constant];
    for (int i = 0; i < t->plan.loops.count; i++)
        if (t->plan.loops.items[i].number == leaf) return t->tile[i];
    CU_FAIL("a box depends on something other than tile numbers and symbols");
    return 0;
}

/* Such as "0:8, 16:20", or "empty". */
static const char *box_at(tiled *t, tw_box box, const int64_t *numbers) {
    const char *text = "";
    t->tile = numbers;
    for (int d = 0; d < box.rank; d++) {
        const int64_t offset = tw_ix_evaluate(box.offsets[d], leaf_value, t),
                      size = tw_ix_evaluate(box.sizes[d], leaf_value, t);
        if (size == 0) return "empty";
        text = tw_format(t->ctx, "%s%s%" PRId64 ":%" PRId64, text, d ? ", " : "", offset, offset + size);
    }
    return text;
}

/* The box of the loops of the op at a line of the source. */
static const char *op_at(tiled *t, uint32_t line, const int64_t *numbers) {
    for (int i = 0; i < t->dispatch->ops.count; i++)
        if (t->dispatch->ops.items[i]->loc.line == line) return box_at(t, t->regions.ops[i], numbers);
    return "not fused";
}

static const char *argument_at(tiled *t, int number, const int64_t *numbers) {
    for (int i = 0; i < t->dispatch->inputs.count; i++)
        if (t->dispatch->inputs.items[i] == t->function->body.parameters.items[number])
            return box_at(t, t->regions.inputs[i], numbers);
    return "not read";
}

static const tw_store *store_of(const tiled *t, int result) {
    TW_EACH (store, t->dispatch->stores) {
        if (store->tensor == t->function->body.results.items[result]) return store;
    }
    tw_raise(t->ctx, TW_INVALID, TW_NOWHERE, "result %d is not stored", result);
}

static const char *result_at(tiled *t, int number, const int64_t *numbers) {
    return box_at(t, tw_store_region(t->ctx, &t->plan, store_of(t, number)), numbers);
}

/* The count of tiles in each loop, outermost first, with those of a reduction in brackets. */
static const char *counts(const tiled *t) {
    const char *text = "";
    TW_EACH (loop, t->plan.loops) {
        const int64_t count = tw_ix_value(loop->number->extent, t->symbols);
        text =
            tw_format(t->ctx, loop->is_reduction ? "%s%s[%" PRId64 "]" : "%s%s%" PRId64, text, *text ? " " : "", count);
    }
    return text;
}

/* What is left of the first result's value inside one tile. */
static const tw_scalar *value_at(const tiled *t, const int64_t *numbers) {
    tw_rewriter in_tile = {t->ctx};
    for (int i = 0; i < t->plan.loops.count; i++) {
        const tw_tiled_loop *loop = &t->plan.loops.items[i];
        const tw_ix *size = tw_ix_substitute(t->ctx, loop->size, loop->number, tw_ix_const(t->ctx, numbers[i]));
        tw_bind(&in_tile, loop->loop, tw_ix_plus(t->ctx, tw_ix_var(t->ctx, size), numbers[i] * loop->step));
    }
    return tw_rewrite(&in_tile, store_of(t, 0)->value);
}

static void expect_text(const char *got, const char *want, unsigned line) {
    if (strcmp(got, want) != 0) printf("line %u: got \"%s\", expected \"%s\"\n", line, got, want);
    CU_ASSERT_STRING_EQUAL(got, want);
}

#define EXPECT(got, want) expect_text(got, want, __LINE__)
#define SHOWS(t, words) (strstr((t).text, words) != NULL)

/* Producers through pack and unpack */

static void a_packs_producer_gets_the_tile_that_the_pack_needs(tw_context *ctx) {
    tiled t = tile(
        ctx,
        "#id = affine_map<(i, j) -> (i, j)>\n"
        "func.func @f(%a: tensor<384x512xf32>) -> (tensor<384x512xf32>, tensor<384x512xf32>, tensor<48x512x8x1xf32>) "
        "{\n"
        "  %e = tensor.empty() : tensor<384x512xf32>\n"
        "  %s, %p = linalg.generic {indexing_maps = [#id, #id, #id], iterator_types = [\"parallel\", \"parallel\"]}\n"
        "      ins(%a : tensor<384x512xf32>) outs(%e, %e : tensor<384x512xf32>, tensor<384x512xf32>) {\n"
        "  ^bb0(%x: f32, %o: f32, %q: f32):\n"
        "    %0 = arith.addf %x, %x : f32\n"
        "    %1 = arith.mulf %x, %x : f32\n"
        "    linalg.yield %0, %1 : f32, f32\n"
        "  } -> (tensor<384x512xf32>, tensor<384x512xf32>)\n"
        "  %d = tensor.empty() : tensor<48x512x8x1xf32>\n"
        "  %k = linalg.pack %s inner_dims_pos = [0, 1] inner_tiles = [8, 1] into %d\n"
        "      : tensor<384x512xf32> -> tensor<48x512x8x1xf32>\n"
        "  return %s, %p, %k : tensor<384x512xf32>, tensor<384x512xf32>, tensor<48x512x8x1xf32>\n}",
        (tw_tiling){SIZES(8, 64)});
    EXPECT(counts(&t), "6 8");
    EXPECT(op_at(&t, 4, AT(2, 1)), "128:192, 64:128");
    EXPECT(result_at(&t, 0, AT(2, 1)), "128:192, 64:128");
    EXPECT(result_at(&t, 1, AT(2, 1)), "128:192, 64:128");
    EXPECT(result_at(&t, 2, AT(2, 1)), "16:24, 64:128, 0:8, 0:1");
    CU_ASSERT(SHOWS(t, "scf.forall") && SHOWS(t, "-> (tensor<64x64xf32>, tensor<64x64xf32>)"));
}

static void a_padded_permuted_pack_clamps_its_producer_and_guards_its_store(tw_context *ctx) {
    tiled t = tile(ctx,
                   "func.func @f(%a: tensor<13x10xf32>, %v: f32) -> (tensor<3x4x4x4xf32>, tensor<13x10xf32>) {\n"
                   "  %s = math.exp %a : tensor<13x10xf32>\n"
                   "  %d = tensor.empty() : tensor<3x4x4x4xf32>\n"
                   "  %k = linalg.pack %s padding_value(%v : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1]\n"
                   "      inner_tiles = [4, 4] into %d : tensor<13x10xf32> -> tensor<3x4x4x4xf32>\n"
                   "  return %k, %s : tensor<3x4x4x4xf32>, tensor<13x10xf32>\n}",
                   (tw_tiling){SIZES(1, 2)});
    EXPECT(counts(&t), "3 2");
    EXPECT(op_at(&t, 2, AT(1, 0)), "0:8, 4:8");
    EXPECT(op_at(&t, 2, AT(2, 1)), "8:13, 8:10");
    EXPECT(result_at(&t, 1, AT(2, 1)), "8:13, 8:10");
    CU_ASSERT_FALSE(tw_is_true(store_of(&t, 1)->guard));
    CU_ASSERT_FALSE(tw_scalar_contains(value_at(&t, AT(1, 0)), TW_SCALAR_IF));
    CU_ASSERT(tw_scalar_contains(value_at(&t, AT(2, 1)), TW_SCALAR_IF));
}

static void a_dynamic_inner_tile_scales_the_producers_region(tw_context *ctx) {
    tiled t = tile(ctx,
                   "func.func @f(%a: tensor<?xf32>, %d: tensor<?x?xf32>, %v: f32) -> tensor<?x?xf32> {\n"
                   "  %s = math.exp %a : tensor<?xf32>\n"
                   "  %c1 = arith.constant 1 : index\n"
                   "  %n = tensor.dim %d, %c1 : tensor<?x?xf32>\n"
                   "  %k = linalg.pack %s padding_value(%v : f32) inner_dims_pos = [0] inner_tiles = [%n] into %d\n"
                   "      : tensor<?xf32> -> tensor<?x?xf32>\n"
                   "  return %k : tensor<?x?xf32>\n}",
                   (tw_tiling){SIZES(2)});
    give_symbols(&t, AT(23, 5, 5));
    EXPECT(counts(&t), "3");
    EXPECT(op_at(&t, 2, AT(1)), "10:20");
    EXPECT(op_at(&t, 2, AT(2)), "20:23");
}

static void an_unpacks_producer_gets_the_blocks_that_the_tile_touches(tw_context *ctx) {
    const char *source =
        "func.func @f(%a: tensor<4x8xf32>) -> tensor<30xf32> {\n"
        "  %s = math.exp %a : tensor<4x8xf32>\n"
        "  %d = tensor.empty() : tensor<30xf32>\n"
        "  %u = linalg.unpack %s inner_dims_pos = [0] inner_tiles = [8] into %d : tensor<4x8xf32> -> tensor<30xf32>\n"
        "  return %u : tensor<30xf32>\n}";
    tiled aligned = tile(ctx, source, (tw_tiling){SIZES(16)}), across = tile(ctx, source, (tw_tiling){SIZES(5)});
    EXPECT(op_at(&aligned, 2, AT(0)), "0:2, 0:8");
    EXPECT(op_at(&across, 2, AT(3)), "1:3, 0:8");
}

/* Reshapes */

static void a_unit_dimension_anywhere_in_a_group_is_not_linearised(tw_context *ctx) {
    static const struct {
        const char *shape, *groups, *region;
    } cases[] = {{"1x11x100", "[0, 1], [2]", "0:1, 5:7, 30:60"},
                 {"11x1x100", "[0, 1], [2]", "5:7, 0:1, 30:60"},
                 {"1x11x1x1x100", "[0, 1, 2], [3, 4]", "0:1, 5:7, 0:1, 0:1, 30:60"}};
    for (int i = 0; i < TW_COUNT(cases); i++) {
        const char *source = tw_format(
            ctx,
            "func.func @f(%%a: tensor<%sxf32>) -> tensor<6x100xf32> {\n"
            "  %%c = tensor.collapse_shape %%a [%s] : tensor<%sxf32> into tensor<11x100xf32>\n"
            "  %%s = tensor.extract_slice %%c[3, 0] [6, 100] [1, 1] : tensor<11x100xf32> to tensor<6x100xf32>\n"
            "  return %%s : tensor<6x100xf32>\n}",
            cases[i].shape, cases[i].groups, cases[i].shape);
        tiled t = tile(ctx, source, (tw_tiling){SIZES(2, 30)});
        EXPECT(argument_at(&t, 0, AT(1, 1)), cases[i].region);
        CU_ASSERT_FALSE(SHOWS(t, " mod ") || SHOWS(t, "floordiv") || SHOWS(t, "scf.for "));
    }
}

static void a_linearised_group_needs_the_rows_that_the_tile_crosses(tw_context *ctx) {
    tiled t = tile(ctx,
                   "func.func @f(%a: tensor<6x10xf32>) -> tensor<40xf32> {\n"
                   "  %c = tensor.collapse_shape %a [[0, 1]] : tensor<6x10xf32> into tensor<60xf32>\n"
                   "  %s = tensor.extract_slice %c[7] [40] [1] : tensor<60xf32> to tensor<40xf32>\n"
                   "  return %s : tensor<40xf32>\n}",
                   (tw_tiling){SIZES(8)});
    EXPECT(op_at(&t, 2, AT(1)), "15:23");
    EXPECT(argument_at(&t, 0, AT(1)), "1:3, 0:10");
}

static void a_slice_of_an_expansion_needs_one_run_of_the_source(tw_context *ctx) {
    tiled t = tile(
        ctx,
        "func.func @f(%a: tensor<60xf32>) -> tensor<4x10xf32> {\n"
        "  %x = tensor.expand_shape %a [[0, 1, 2]] output_shape [6, 1, 10] : tensor<60xf32> into tensor<6x1x10xf32>\n"
        "  %s = tensor.extract_slice %x[1, 0, 0] [4, 1, 10] [1, 1, 1] : tensor<6x1x10xf32> to tensor<4x10xf32>\n"
        "  return %s : tensor<4x10xf32>\n}",
        (tw_tiling){SIZES(2)});
    EXPECT(argument_at(&t, 0, AT(1)), "30:50");
}

/* Pads */

static const char static_pad[] = "func.func @f(%a: tensor<7x9xf32>, %v: f32) -> tensor<15x16xf32> {\n"
                                 "  %p = tensor.pad %a low[3, 4] high[5, 3] {\n"
                                 "  ^bb0(%i: index, %j: index):\n"
                                 "    tensor.yield %v : f32\n"
                                 "  } : tensor<7x9xf32> to tensor<15x16xf32>\n"
                                 "  return %p : tensor<15x16xf32>\n}";

static void a_pads_tile_is_inside_across_or_wholly_in_the_padding(tw_context *ctx) {
    tiled t = tile(ctx, static_pad, (tw_tiling){SIZES(2, 3)});
    EXPECT(counts(&t), "8 6");
    EXPECT(argument_at(&t, 0, AT(2, 2)), "1:3, 2:5");
    CU_ASSERT_FALSE(tw_scalar_contains(value_at(&t, AT(2, 2)), TW_SCALAR_IF));
    EXPECT(argument_at(&t, 0, AT(1, 4)), "0:1, 8:9");
    CU_ASSERT(tw_scalar_contains(value_at(&t, AT(1, 4)), TW_SCALAR_IF));
    EXPECT(argument_at(&t, 0, AT(0, 2)), "empty");
    EXPECT(argument_at(&t, 0, AT(7, 5)), "empty");
    CU_ASSERT_PTR_EQUAL(value_at(&t, AT(0, 2)), tw_scalar_read(ctx, t.function->body.parameters.items[1], NULL));
    CU_ASSERT(SHOWS(t, "tensor.pad") && SHOWS(t, "scf.forall"));
}

static void a_dynamic_pad_is_tiled_as_a_producer(tw_context *ctx) {
    tiled t = tile(ctx,
                   "func.func @f(%a: tensor<?xf32>, %low: index, %v: f32) -> tensor<?xf32> {\n"
                   "  %x = math.exp %a : tensor<?xf32>\n"
                   "  %p = tensor.pad %x low[%low] high[6] {\n"
                   "  ^bb0(%i: index):\n"
                   "    tensor.yield %v : f32\n"
                   "  } : tensor<?xf32> to tensor<?xf32>\n"
                   "  %y = math.absf %p : tensor<?xf32>\n"
                   "  return %y : tensor<?xf32>\n}",
                   (tw_tiling){SIZES(4)});
    give_symbols(&t, AT(9, 5));
    EXPECT(counts(&t), "5");
    EXPECT(op_at(&t, 3, AT(1)), "4:8");
    static const char *const sources[] = {"empty", "0:3", "3:7", "7:9", "empty"};
    for (int i = 0; i < TW_COUNT(sources); i++) EXPECT(op_at(&t, 2, AT(i)), sources[i]);
}

/* Tile sizes and loop order */

static const char matmul[] =
    "func.func @f(%a: tensor<30x90xf32>, %b: tensor<90x40xf32>, %c: tensor<30x40xf32>) -> tensor<30x40xf32> {\n"
    "  %m = linalg.matmul ins(%a, %b : tensor<30x90xf32>, tensor<90x40xf32>) outs(%c : tensor<30x40xf32>)\n"
    "      -> tensor<30x40xf32>\n"
    "  return %m : tensor<30x40xf32>\n}";

static void missing_and_zero_sizes_leave_loops_untiled(tw_context *ctx) {
    tiled short_list = tile(ctx, static_pad, (tw_tiling){SIZES(2)}),
          zero = tile(ctx, static_pad, (tw_tiling){SIZES(0, 3)});
    EXPECT(counts(&short_list), "8");
    EXPECT(result_at(&short_list, 0, AT(3)), "6:8, 0:16");
    EXPECT(counts(&zero), "6");
    EXPECT(result_at(&zero, 0, AT(3)), "0:15, 9:12");
    const tiled none = tile(ctx, matmul, (tw_tiling){0}), extra = tile(ctx, matmul, (tw_tiling){SIZES(10, 0, 0, 5, 5)});
    EXPECT(counts(&none), "");
    EXPECT(counts(&extra), "3");
}

static void a_size_may_leave_a_remainder_or_exceed_the_extent(tw_context *ctx) {
    tiled t = tile(ctx, matmul, (tw_tiling){SIZES(7, 1000, 64)});
    EXPECT(counts(&t), "5 1 [2]");
    CU_ASSERT(tw_ix_equals(t.plan.workgroups, 5));
    EXPECT(op_at(&t, 2, AT(4, 0, 1)), "28:30, 0:40, 64:90");
    EXPECT(argument_at(&t, 1, AT(4, 0, 1)), "64:90, 0:40");
}

static void an_interchange_reorders_the_loops_and_keeps_their_sizes(tw_context *ctx) {
    tiled t = tile(ctx, matmul, (tw_tiling){SIZES(10, 20, 18), ORDER(1, 2, 0)});
    EXPECT(counts(&t), "2 [5] 3");
    EXPECT(op_at(&t, 2, AT(1, 3, 2)), "20:30, 20:40, 54:72");
    CU_ASSERT(SHOWS(t, "in (2, 3)") && SHOWS(t, "tensor<10x18xf32>, tensor<18x20xf32>"));
}

static void steps_never_reorder_an_order_dependent_reduction(tw_context *ctx) {
    const char *pattern =
        "func.func @f(%%a: tensor<6x8xf32>, %%z: tensor<f32>) -> tensor<f32> {\n"
        "  %%r = linalg.reduce ins(%%a : tensor<6x8xf32>) outs(%%z : tensor<f32>) dimensions = [0, 1]\n"
        "    (%%x: f32, %%total: f32) {\n"
        "      %%0 = arith.%s %%x, %%total : f32\n"
        "      linalg.yield %%0 : f32\n"
        "    }\n"
        "  return %%r : tensor<f32>\n}";
    const tiled sum = tile(ctx, tw_format(ctx, pattern, "addf"), (tw_tiling){SIZES(2, 2)});
    const tiled ordered = tile(ctx, tw_format(ctx, pattern, "subf"), (tw_tiling){SIZES(2, 2)});
    EXPECT(counts(&sum), "[3] [4]");
    EXPECT(counts(&ordered), "[3]");
}

/* Sizes of slices */

static void the_size_of_a_slice_folds_to_the_operand_that_it_came_from(tw_context *ctx) {
    const char *source =
        "func.func @f(%a: tensor<?x?x?xf32>, %b: tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?x?xf32>) {\n"
        "  %c0 = arith.constant 0 : index\n"
        "  %c1 = arith.constant 1 : index\n"
        "  %m = tensor.dim %b, %c0 : tensor<?x?xf32>\n"
        "  %n = tensor.dim %b, %c1 : tensor<?x?xf32>\n"
        "  %s = tensor.extract_slice %a[0, 0, 0] [1, %n, %m] [1, 1, 1] : tensor<?x?x?xf32> to tensor<?x?xf32>\n"
        "  %i = tensor.insert_slice %b into %a[0, 0, 0] [%m, 1, %n] [1, 1, 1] : tensor<?x?xf32> into "
        "tensor<?x?x?xf32>\n"
        "  return %s, %i : tensor<?x?xf32>, tensor<?x?x?xf32>\n}";
    const tw_block body = tw_mlir_read(ctx, source, strlen(source), false, NULL)->body;
    const tw_tensor *a = body.parameters.items[0], *b = body.parameters.items[1];
    CU_ASSERT_PTR_EQUAL(body.results.items[0]->shape[0], b->shape[1]);
    CU_ASSERT_PTR_EQUAL(body.results.items[0]->shape[1], b->shape[0]);
    for (int d = 0; d < a->rank; d++) CU_ASSERT_PTR_EQUAL(body.results.items[1]->shape[d], a->shape[d]);
}

/* Indices, windows and chains */

static void linalg_index_counts_from_the_start_of_the_tensor(tw_context *ctx) {
    const tiled t =
        tile(ctx,
             "func.func @f(%e: tensor<20xindex>) -> tensor<20xindex> {\n"
             "  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = [\"parallel\"]}\n"
             "      outs(%e : tensor<20xindex>) {\n"
             "  ^bb0(%o: index):\n"
             "    %i = linalg.index 0 : index\n"
             "    linalg.yield %i : index\n"
             "  } -> tensor<20xindex>\n"
             "  return %r : tensor<20xindex>\n}",
             (tw_tiling){SIZES(8)});
    const tw_ix *index = tw_scalar_to_ix(ctx, value_at(&t, AT(2)));
    CU_ASSERT(index->lo == 16 && index->hi == 19);
    CU_ASSERT(SHOWS(t, "linalg.index 0") && SHOWS(t, "(d0 * 8 + d1)"));
}

static void a_convolution_needs_its_halo_through_a_chain_of_producers(tw_context *ctx) {
    tiled t = tile(
        ctx,
        "func.func @f(%a: tensor<2x1x40xf32>, %w: tensor<3x2x4xf32>, %c: tensor<1x19x4xf32>, %v: f32)\n"
        "    -> tensor<1x19x4xf32> {\n"
        "  %e = tensor.empty() : tensor<1x40x2xf32>\n"
        "  %t = linalg.transpose ins(%a : tensor<2x1x40xf32>) outs(%e : tensor<1x40x2xf32>) permutation = [1, 2, 0]\n"
        "  %p = tensor.pad %t low[0, 2, 0] high[0, 1, 0] {\n"
        "  ^bb0(%i: index, %j: index, %k: index):\n"
        "    tensor.yield %v : f32\n"
        "  } : tensor<1x40x2xf32> to tensor<1x43x2xf32>\n"
        "  %r = linalg.conv_1d_nwc_wcf {strides = dense<2> : tensor<1xi64>, dilations = dense<3> : tensor<1xi64>}\n"
        "      ins(%p, %w : tensor<1x43x2xf32>, tensor<3x2x4xf32>) outs(%c : tensor<1x19x4xf32>) -> "
        "tensor<1x19x4xf32>\n"
        "  %y = math.absf %r : tensor<1x19x4xf32>\n"
        "  return %y : tensor<1x19x4xf32>\n}",
        (tw_tiling){SIZES(0, 5, 2)});
    EXPECT(counts(&t), "4 2");
    EXPECT(op_at(&t, 11, AT(1, 1)), "0:1, 5:10, 2:4");
    EXPECT(op_at(&t, 5, AT(1, 1)), "0:1, 10:25, 0:2");
    EXPECT(argument_at(&t, 0, AT(1, 1)), "0:2, 0:1, 8:23");
    EXPECT(argument_at(&t, 0, AT(0, 0)), "0:2, 0:1, 0:13");
    EXPECT(argument_at(&t, 0, AT(3, 0)), "0:2, 0:1, 28:40");
    EXPECT(argument_at(&t, 1, AT(1, 1)), "0:3, 0:2, 2:4");
}

/* The text */

static void a_reductions_init_stays_outside_its_steps(tw_context *ctx) {
    const tiled t = tile(ctx, matmul, (tw_tiling){SIZES(10, 20, 30)});
    const char *init = strstr(t.text, "extract_slice %arg2"), *steps = strstr(t.text, "scf.for ");
    CU_ASSERT(init && steps && init < steps && steps < strstr(t.text, "extract_slice %arg0"));
}

static void a_chain_of_conditionals_prints_in_proportion_to_its_length(tw_context *ctx) {
    const char *source = "func.func @f(%x0: f32) -> f32 {\n";
    enum { LINKS = 40 };
    for (int i = 1; i <= LINKS; i++)
        source = tw_format(ctx,
                           "%1$s%%c%2$d = math.isnan %%x0 : f32\n%%x%2$d = scf.if %%c%2$d -> f32 {\n"
                           "  %%a = math.sin %%x%3$d : f32\n  scf.yield %%a : f32\n} else {\n"
                           "  %%a = math.cos %%x%3$d : f32\n  scf.yield %%a : f32\n}\n",
                           source, i, i - 1);
    source = tw_format(ctx, "%sreturn %%x%d : f32\n}", source, LINKS);
    CU_ASSERT(strlen(tw_mlir_print(ctx, tw_mlir_read(ctx, source, strlen(source), false, NULL), NULL, NULL)) <
              10 * strlen(source));
}

TEST_MAIN(CONTEXT_TEST(a_packs_producer_gets_the_tile_that_the_pack_needs),
          CONTEXT_TEST(a_padded_permuted_pack_clamps_its_producer_and_guards_its_store),
          CONTEXT_TEST(a_dynamic_inner_tile_scales_the_producers_region),
          CONTEXT_TEST(an_unpacks_producer_gets_the_blocks_that_the_tile_touches),
          CONTEXT_TEST(a_unit_dimension_anywhere_in_a_group_is_not_linearised),
          CONTEXT_TEST(a_linearised_group_needs_the_rows_that_the_tile_crosses),
          CONTEXT_TEST(a_slice_of_an_expansion_needs_one_run_of_the_source),
          CONTEXT_TEST(a_pads_tile_is_inside_across_or_wholly_in_the_padding),
          CONTEXT_TEST(a_dynamic_pad_is_tiled_as_a_producer), CONTEXT_TEST(missing_and_zero_sizes_leave_loops_untiled),
          CONTEXT_TEST(a_size_may_leave_a_remainder_or_exceed_the_extent),
          CONTEXT_TEST(an_interchange_reorders_the_loops_and_keeps_their_sizes),
          CONTEXT_TEST(steps_never_reorder_an_order_dependent_reduction),
          CONTEXT_TEST(the_size_of_a_slice_folds_to_the_operand_that_it_came_from),
          CONTEXT_TEST(linalg_index_counts_from_the_start_of_the_tensor),
          CONTEXT_TEST(a_convolution_needs_its_halo_through_a_chain_of_producers),
          CONTEXT_TEST(a_reductions_init_stays_outside_its_steps),
          CONTEXT_TEST(a_chain_of_conditionals_prints_in_proportion_to_its_length))
