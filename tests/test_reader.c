/* The MLIR reader: choosing a function, weights, refusals and limits. */
#include "mlir/parse/text_limits.h"
#include "mlir/read.h"
#include "support/harness.h"
#include "support/reading.h"

#include <math.h>
#include <string.h>

/* `ops` start at line 2, column 1. */
static const char *in_function(tw_context *ctx, const char *ops) {
    return tw_format(ctx, "func.func @main(%%x: f32, %%n: index, %%t: tensor<2x3xf32>) {\n%s\nreturn\n}\n", ops);
}

static const char *repeat(tw_context *ctx, const char *piece, int count) {
    tw_text text = {0};
    while (count--) tw_text_append(ctx, &text, piece, strlen(piece));
    return text.chars;
}

static void a_wrong_op_is_named_with_its_place(tw_context *ctx) {
    static const char *const cases[][2] = {
        {"%r = arith.frob %x : f32", "unsupported at 2:6: unsupported op 'arith.frob'"},
        {"%r = arith.negf %y : f32", "invalid at 2:17: undefined value '%y'"},
        {"%r = arith.negf %x#1 : f32", "invalid at 2:17: '%x' has no result #1"},
        {"%x = arith.negf %x : f32", "invalid at 2:1: '%x' is defined twice"},
        {"%r:2 = arith.negf %x : f32", "invalid at 2:8: 'arith.negf' has 1 results, but 2 are named"},
        {"%r = arith.negf %x : f64", "invalid at 2:6: 'arith.negf' uses a value of type f32 as f64"},
        {"%r = arith.addi %x, %x : f32", "invalid at 2:6: 'arith.addi' needs integers, not f32"},
        {"%r = arith.addf %x : f32", "invalid at 2:6: 'arith.addf' has the wrong number of operands: 1 instead of 2"},
        {"%r = arith.extf %x : f32 to f16", "invalid at 2:6: 'arith.extf' cannot turn f32 into f16"},
        {"%r = arith.truncf %x upward : f32 to f16", "unsupported at 2:6: 'arith.truncf' is unsupported with a round"},
        {"%r = arith.cmpf slt, %x, %x : f32", "invalid at 2:6: 'arith.cmpf' has an unknown predicate"},
        {"%r = arith.constant 256 : i8", "invalid at 2:21: this is not a value of type i8"},
        {"%r = arith.constant 1 : f32", "invalid at 2:21: a value of type f32 needs a decimal point"},
        {"%r = arith.constant dense<[1, 2, 3]> : tensor<2xi8>", "invalid at 2:27: this list must have 2 items"},
        {"%r = arith.constant dense<\"0x010203\"> : tensor<2xi8>", "invalid at 2:21: this constant has 3 bytes"},
        {"%r = arith.constant dense<\"0x01G2\"> : tensor<2xi8>", "invalid at 2:21: this constant's data has a char"},
        {"%r = arith.constant dense<\"0x0a0B0c0D0e0F1:203040\"> : tensor<10xi8>",
         "invalid at 2:21: this constant's data has"},
        {"%r = tensor.empty() : tensor<?xf32>", "invalid at 2:6: 'tensor.empty' has the wrong number of dynamic"},
        {"%r = tensor.empty(%x) : tensor<?xf32>", "invalid at 2:6: 'tensor.empty' needs an index as its operand"},
        {"%r = tensor.empty() : tensor<2xcomplex<f32>>", "unsupported at 2:6: unsupported type 'complex<f32>'"},
        {"%r = tensor.cast %t : tensor<2x3xf32> to tensor<*xf32>", "unsupported at 2:6: unsupported type 'tensor<*x"},
        {"%r = tensor.extract %t[%n] : tensor<2x3xf32>", "invalid at 2:6: 'tensor.extract' has the wrong number of"},
        {"%r = tensor.extract_slice %t[0, 0] [2, 3] [1, 1] : tensor<2x3xf32> to tensor<3xf32>",
         "invalid at 2:6: 'tensor.extract_slice' has sizes that do not match tensor<3xf32>"},
        {"%r = tensor.collapse_shape %t [[1, 0]] : tensor<2x3xf32> into tensor<6xf32>",
         "invalid at 2:6: 'tensor.collapse_shape' needs groups that name each of 2 dimensions in order"},
        {"%r = linalg.index 0 : index", "invalid at 2:6: 'linalg.index' must be in the body of a linalg op"},
        {"%r = affine.apply affine_map<(d) -> (d * d)>(%n)", "invalid at 2:43: this '*' is not affine"},
        {"%r = affine.apply affine_map<(d) -> (d mod 0)>(%n)", "invalid at 2:6: the right side of 'mod' must be"},
        {"call @other() : () -> ()", "invalid at 2:1: 'func.call' names '@other', which is no function"},
        {"return", "invalid at 2:1: 'func.return' is out of place here"},
        {"%r = arith.negf %x : f32\n^bb1:", "unsupported at 3:1: a region with several blocks is unsupported"},
        {"%r = arith.negf\xC2\xA0%x : f32", "invalid at 2:16: expected ':', but found the byte 0xC2"},
    };
    for (int i = 0; i < TW_COUNT(cases); i++) expect_outcome(ctx, in_function(ctx, cases[i][0]), cases[i][1]);
}

static void a_file_in_another_form_gets_the_command_that_converts_it(tw_context *ctx) {
    static const char *const cases[][2] = {
        {"ML\xEFR\x0D", "mlir-opt FILE"},
        {"func.func @f(%x: !torch.vtensor<[2,?],f32>) {\n}", "torch-mlir-opt FILE"},
        {"func.func @f(%x: tensor<f32>) {\n%r = tosa.abs %x", "tosa-to-linalg"},
        {"func.func @f(%x: tensor<f32>) {\n%r = \"stablehlo.abs\"(%x)", "--iree-stablehlo-input-transformation"},
        {"util.func public @f(%x: !hal.buffer_view) {\n}", "--iree-torch-emit-async-entry-points=false"},
    };
    for (int i = 0; i < TW_COUNT(cases); i++) {
        const char *outcome = outcome_of(ctx, cases[i][0], strlen(cases[i][0]));
        CU_ASSERT(!strncmp(outcome, "unsupported", strlen("unsupported")) && strstr(outcome, cases[i][1]));
    }
}

static void utf16_is_named_with_or_without_its_mark(tw_context *ctx) {
    static const char starts[][5] = {"\xFF\xFE/\0", "\xFE\xFF\0/", "/\0/\0", "\0/\0/"};
    for (int i = 0; i < TW_COUNT(starts); i++) CU_ASSERT_PTR_NOT_NULL(strstr(outcome_of(ctx, starts[i], 4), "UTF-16"));
}

static void a_model_in_another_format_is_named(tw_context *ctx) {
    static const char cases[][2][16] = {
        {"\x08\x0a\x12\x07pytorch", "ONNX"},
        {"\x08\x07\x3a\x40\x0a", "ONNX"},
        {"PK\3\4", "PyTorch"},
        {"\x80\x02}q", "pickle"},
        {"\x1c\0\0\0TFL3", "TensorFlow Lite"},
        {"GGUF\3", "GGUF"},
        {"\x08\0\0\0\0\0\0\0{\"a\"", "safetensors"},
        {"\x93NUMPY\1", "NumPy"},
    };
    for (int i = 0; i < TW_COUNT(cases); i++)
        CU_ASSERT_PTR_NOT_NULL(strstr(outcome_of(ctx, cases[i][0], sizeof cases[i][0]), cases[i][1]));
}

static void the_function_is_the_named_one_or_the_obvious_one(tw_context *ctx) {
    static const char two[] = "func.func @a() { return }\nfunc.func @b() { return }\nfunc.func private @c() { return }";
    CU_ASSERT_STRING_EQUAL(tw_mlir_read(ctx, two, strlen(two), false, "b")->name, "b");
    CU_ASSERT_STRING_EQUAL(read_text(ctx, strchr(two, '\n'))->name, "b");
    CU_ASSERT_STRING_EQUAL(read_text(ctx, tw_format(ctx, "%s func.func @main() { return }", two))->name, "main");
    expect_outcome(ctx, two, "invalid at 0:0: the program has several functions, so name one: a, b, c");
    expect_outcome(ctx, "", "invalid at 0:0: the program has no function");
}

static void a_function_that_is_not_called_is_verified_too(tw_context *ctx) {
    expect_outcome(ctx, "func.func @main() { return }\nfunc.func private @f(%x: f32) -> f64 { return %x : f32 }",
                   "invalid at 2:40: 'func.return' has a value of type f32 where f64 is needed");
}

static const tw_function *two_weights(tw_context *ctx, const char *value, const char *trailer) {
    return read_text(
        ctx, tw_format(ctx,
                       "!w = tensor<2x2xf32> util.global private @a = %s : !w util.global private @b = %s : !w\n"
                       "func.func @main() -> (!w, !w) {\n"
                       "  %%a = util.global.load @a : !w\n  %%b = util.global.load @b : !w\n"
                       "  return %%a, %%b : !w, !w\n}\n%s",
                       value, value, trailer));
}

static void a_missing_blob_is_a_weight_of_its_name(tw_context *ctx) {
    const tw_tensor_list results = two_weights(ctx, "dense_resource<lost>", "")->body.results;
    CU_ASSERT_PTR_EQUAL(results.items[0], results.items[1]);
    CU_ASSERT_PTR_NULL(results.items[0]->data);
    CU_ASSERT_STRING_EQUAL(results.items[0]->name, "lost");
}

static void elided_weights_are_told_apart_by_their_places(tw_context *ctx) {
    const tw_tensor_list results = two_weights(ctx, "dense_resource<__elided__>", "")->body.results;
    CU_ASSERT(!results.items[0]->data && !results.items[1]->data);
    CU_ASSERT_STRING_EQUAL(results.items[0]->name, "__elided__@1:47");
    CU_ASSERT_STRING_EQUAL(results.items[1]->name, "__elided__@1:104");
}

static void tied_weights_are_decoded_once(tw_context *ctx) {
    const char *trailer =
        tw_format(ctx, "{-# dialect_resources: {builtin: {w: \"0x04000000%s\"}} #-}", repeat(ctx, "0000803F", 4));
    const tw_function *function = two_weights(ctx, "dense_resource<w>", trailer);
    CU_ASSERT_PTR_EQUAL(function->body.results.items[0], function->body.results.items[1]);
    CU_ASSERT_EQUAL(((const float *)function->body.results.items[0]->data)[3], 1);
    CU_ASSERT_EQUAL(function->warnings.count, 0);
}

static void a_named_weight_is_left_for_the_user(tw_context *ctx) {
    const tw_function *function = two_weights(ctx, "#stream.parameter.named<\"model\"::\"fc.weight\">", "");
    const tw_tensor *weight = function->body.results.items[0];
    CU_ASSERT(weight->kind == TW_TENSOR_CONSTANT && !weight->data);
    CU_ASSERT_STRING_EQUAL(weight->name, "fc.weight");
}

static void one_key_in_two_scopes_is_refused(tw_context *ctx) {
    expect_outcome(ctx,
                   "util.global private @a = #stream.parameter.named<\"text\"::\"w\"> : tensor<4xf32>\n"
                   "util.global private @b = #stream.parameter.named<\"image\"::\"w\"> : tensor<4xf32>\n"
                   "func.func @main() -> (tensor<4xf32>, tensor<4xf32>) {\n"
                   "  %a = util.global.load @a : tensor<4xf32>\n  %b = util.global.load @b : tensor<4xf32>\n"
                   "  return %a, %b : tensor<4xf32>, tensor<4xf32>\n}",
                   "unsupported at 2:26: the scopes 'text' and 'image' both have a weight 'w'");
}

static void an_unsigned_result_is_declared_so(tw_context *ctx) {
    const tw_function *function =
        read_text(ctx, "func.func @f(%a: ui8, %b: i8) -> (ui8, i8) { return %a, %b : ui8, i8 }");
    CU_ASSERT(function->declared_results[0].sign == 'u' && function->declared_results[1].sign != 'u');
}

static void a_shape_tensor_folds_while_it_is_read(tw_context *ctx) {
    const tw_function *function =
        read_text(ctx, "func.func @main(%x: tensor<6xf32>) -> tensor<?x?xf32> {\n"
                       "  %two = arith.constant 2 : i64\n"
                       "  %three = arith.constant 3 : i64\n"
                       "  %shape = tensor.from_elements %two, %three : tensor<2xi64>\n"
                       "  %r = tensor.reshape %x(%shape) : (tensor<6xf32>, tensor<2xi64>) -> tensor<?x?xf32>\n"
                       "  return %r : tensor<?x?xf32>\n}");
    const tw_ix *const *shape = function->body.results.items[0]->shape;
    CU_ASSERT(tw_ix_equals(shape[0], 2) && tw_ix_equals(shape[1], 3));
}

static void expect_limit(tw_context *ctx, const char *text, const char *message) {
    const char *outcome = outcome_of(ctx, text, strlen(text));
    CU_ASSERT(!strncmp(outcome, "unsupported", strlen("unsupported")) && strstr(outcome, message));
}

static void text_past_a_limit_is_refused(tw_context *ctx) {
    static const struct {
        const char *before, *piece;
        int count;
        const char *after, *message;
    } cases[] = {
        {"", "scf.execute_region {", 10000, "", "nesting is deeper than the limit"},
        {"%r = arith.constant ", "[", 10000, "", "nesting is deeper than the limit"},
        {"%r = arith.constant 1 loc", "(", 10000, "", "nesting is deeper than the limit"},
        {"%r = tensor.empty() : ", "tensor<", 10000, "", "nesting is deeper than the limit"},
        {"%r = affine.apply affine_map<(d) -> ", "(", 10000, "", "nesting is deeper than the limit"},
        {"%r = affine.apply affine_map<(d) -> (", "d + ", 10000, "", "more terms than the limit"},
        {"%r = tensor.empty() : tensor<", "1x", TW_MAX_RANK + 1, "f32>", "rank is above the limit"},
        {"%r = tensor.empty() : tensor<", "65536x", 4, "f32>", "more elements than the limit"},
        {"%r = tensor.from_elements ", "%x, ", TW_MAX_OPERANDS + 1, "", "longer than the limit"},
        {"%", "r", TW_MAX_NAME, "", "longer than the limit"},
    };
    for (int i = 0; i < TW_COUNT(cases); i++) {
        const char *ops =
            tw_format(ctx, "%s%s%s", cases[i].before, repeat(ctx, cases[i].piece, cases[i].count), cases[i].after);
        expect_limit(ctx, in_function(ctx, ops), cases[i].message);
    }
}

static const char *call_chain(tw_context *ctx, int length, int calls_each, const char *last_op) {
    tw_text text = {0};
    for (int i = 0; i < length; i++)
        tw_text_printf(ctx, &text, "func.func %s @f%d() {\n%s return\n}\n", i ? "private" : "", i,
                       repeat(ctx, tw_format(ctx, "call @f%d() : () -> ()\n", i + 1), calls_each));
    tw_text_printf(ctx, &text, "func.func private @f%d() {\n%s\nreturn\n}\n", length, last_op);
    return text.chars;
}

static void inlining_has_limits(tw_context *ctx) {
    expect_outcome(ctx, call_chain(ctx, TW_MAX_NESTING - 1, 1, ""), "");
    expect_limit(ctx, call_chain(ctx, TW_MAX_NESTING, 1, ""), "nest deeper than the limit");
    expect_limit(ctx, call_chain(ctx, 60, 2, ""), "more ops than the limit");
    expect_limit(ctx, call_chain(ctx, 2, 1, "call @f1() : () -> ()"), "recursive");
}

TEST_MAIN(CONTEXT_TEST(a_wrong_op_is_named_with_its_place),
          CONTEXT_TEST(a_file_in_another_form_gets_the_command_that_converts_it),
          CONTEXT_TEST(utf16_is_named_with_or_without_its_mark), CONTEXT_TEST(a_model_in_another_format_is_named),
          CONTEXT_TEST(the_function_is_the_named_one_or_the_obvious_one),
          CONTEXT_TEST(a_function_that_is_not_called_is_verified_too),
          CONTEXT_TEST(a_missing_blob_is_a_weight_of_its_name),
          CONTEXT_TEST(elided_weights_are_told_apart_by_their_places), CONTEXT_TEST(tied_weights_are_decoded_once),
          CONTEXT_TEST(a_named_weight_is_left_for_the_user), CONTEXT_TEST(one_key_in_two_scopes_is_refused),
          CONTEXT_TEST(a_shape_tensor_folds_while_it_is_read), CONTEXT_TEST(text_past_a_limit_is_refused),
          CONTEXT_TEST(inlining_has_limits), CONTEXT_TEST(an_unsigned_result_is_declared_so))
