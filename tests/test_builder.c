/* The public builder. Each program runs on the reference device, and again after being printed and read back. */
#include "support/harness.h"

#include <stdlib.h>
#include <string.h>

#define SIZES(...) \
    TW_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]) { __VA_ARGS__ }
#define FLOATS(...) \
    (float[]) { __VA_ARGS__ }

static DLTensor floats(int rank, int64_t *sizes, float *data) {
    return (DLTensor){data, {kDLCPU}, rank, {kDLFloat, 32, 1}, sizes};
}

static bool is_equal(const DLTensor *got, const DLTensor *want) {
    int64_t count = 1;
    for (int d = 0; d < want->ndim; d++) {
        if (got->ndim != want->ndim || got->shape[d] != want->shape[d]) return false;
        count *= want->shape[d];
    }
    return got->dtype.code == want->dtype.code && !memcmp(got->data, want->data, (size_t)count * sizeof(float));
}

/* TW_MISMATCH when the result is not `want`. */
static tw_status run(tw_module *module, const DLTensor *inputs, const DLTensor *want, tw_error **error) {
    tw_device *device = NULL;
    tw_program *program = NULL;
    tw_call *call = NULL;
    const DLTensor *got;
    tw_status status = tw_device_open("ref", NULL, &device, error);
    if (!status) status = tw_compile(module, device, NULL, &program, error);
    if (!status) status = tw_call_create(program, &call, error);
    for (int i = 0; !status && i < tw_module_interface(module)->argument_count; i++)
        status = tw_call_set_input(call, i, &inputs[i], error);
    if (!status) status = tw_call_run(call, error);
    if (!status) status = tw_call_result(call, 0, TW_ON_HOST, &got, error);
    if (!status && !is_equal(got, want)) status = TW_MISMATCH;
    tw_call_free(call);
    tw_program_free(program);
    tw_device_free(device);
    return status;
}

static bool gives(tw_builder *b, const tw_expr *result, const DLTensor *inputs, DLTensor want) {
    tw_module *built = NULL, *read = NULL;
    char *text = NULL;
    tw_error *error = NULL;
    const bool failed = tw_builder_finish(b, 1, &result, &built, &error) || run(built, inputs, &want, &error) ||
                        tw_emit_mlir(built, &text, &error) ||
                        tw_module_parse(text, strlen(text), NULL, &read, &error) || run(read, inputs, &want, &error);
    if (error) CU_assertImplementation(CU_FALSE, __LINE__, tw_error_message(error), __FILE__, "", CU_FALSE);
    tw_error_free(error);
    free(text);
    tw_module_free(read);
    tw_module_free(built);
    return !failed;
}

static bool says(tw_error *error, uint32_t line, const char *message) {
    const bool matches = error && tw_error_line(error) == line && strstr(tw_error_message(error), message);
    tw_error_free(error);
    return matches;
}

static bool is_refused(tw_builder *b, const tw_expr *result, uint32_t call, const char *message) {
    tw_module *module;
    tw_error *error = NULL;
    const tw_status status = tw_builder_finish(b, 1, &result, &module, &error);
    tw_module_free(module);
    return says(error, call, message) && status == TW_INVALID && !module;
}

static const tw_expr *matrix(tw_builder *b) {
    return tw_expr_constant(b, "f32", SIZES(2, 3), FLOATS(1, 2, 3, 4, 5, 6));
}

static void a_dense_layer_takes_any_number_of_rows(void) {
    tw_builder *b = tw_builder_create("dense");
    const tw_expr *x = tw_expr_input(b, "f32", SIZES(-1, 2));
    const tw_expr *bias = tw_expr_input(b, "f32", SIZES(3));
    const tw_expr *sum = tw_expr_binary(b, "add", tw_expr_einsum(b, "mk,kn->mn", x, matrix(b), NULL), bias);
    const DLTensor inputs[] = {floats(SIZES(2, 2), FLOATS(1, 1, -2, 0)), floats(SIZES(3), FLOATS(0, 10, -10))};
    CU_ASSERT(gives(b, tw_expr_binary(b, "max", sum, tw_expr_float(b, "f32", 0)), inputs,
                    floats(SIZES(2, 3), FLOATS(5, 17, 0, 0, 6, 0))));
}

static void an_einsum_sums_in_the_type_that_is_asked_for(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = tw_expr_constant(b, "i8", SIZES(2), (int8_t[]){100, -128});
    CU_ASSERT(gives(b, tw_expr_convert(b, tw_expr_einsum(b, "k,k->", x, x, "i32"), "f32"), NULL,
                    floats(0, NULL, FLOATS(26384))));
}

static void an_einsum_takes_a_diagonal(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = tw_expr_input(b, "f32", SIZES(-1, -1));
    const DLTensor input = floats(SIZES(2, 2), FLOATS(-0.0F, 2, 3, 4));
    CU_ASSERT(gives(b, tw_expr_einsum(b, "ii->i", x, NULL, NULL), &input, floats(SIZES(2), FLOATS(-0.0F, 4))));
}

static void a_reduction_can_keep_its_dimension_and_broadcast_back(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = tw_expr_unary(b, "neg", matrix(b));
    const tw_expr *is_top = tw_expr_binary(b, "ge", x, tw_expr_reduce(b, "max", "mn->m1", x));
    CU_ASSERT(gives(b, tw_expr_select(b, is_top, x, tw_expr_convert(b, is_top, "f32")), NULL,
                    floats(SIZES(2, 3), FLOATS(-1, 0, 0, -4, 0, 0))));
}

static void a_convolution_has_strides_dilations_and_fused_padding(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = tw_expr_input(b, "f32", SIZES(2, -1));
    const tw_expr *padded = tw_expr_pad(b, x, SIZES(0, 1), (int64_t[]){0, 0}, tw_expr_float(b, "f32", 0));
    const tw_expr *filter = tw_expr_constant(b, "f32", SIZES(1, 2, 2), FLOATS(1, 10, 100, 1000));
    const DLTensor input = floats(SIZES(2, 6), FLOATS(1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3));
    CU_ASSERT(gives(b, tw_expr_convolve(b, "cW,fcW->fW", padded, filter, (int64_t[]){2}, (int64_t[]){3}, NULL), &input,
                    floats(SIZES(1, 2), FLOATS(9030, 2852))));
}

static const tw_expr *horner(tw_builder *b, const tw_expr *const *elements, void *base) {
    return tw_expr_binary(b, "add", tw_expr_binary(b, "mul", elements[1], base), elements[0]);
}

static void a_body_reduces_in_order(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = matrix(b), *ten = tw_expr_float(b, "f32", 10);
    CU_ASSERT(gives(b, tw_expr_generic(b, "mn->m", 1, &x, ten, horner, (void *)ten), NULL,
                    floats(SIZES(2), FLOATS(10123, 10456))));
}

static const tw_expr *look_up(tw_builder *b, const tw_expr *const *elements, void *table) {
    return tw_expr_element(b, table, 2, (const tw_expr *[]){elements[0], tw_expr_position(b, 'd')});
}

static const tw_expr *rows_of_matrix(tw_builder *b) {
    const tw_expr *ids = tw_expr_convert(b, tw_expr_input(b, "f32", SIZES(-1)), "i32"), *table = matrix(b);
    const int64_t sizes[] = {tw_size_of(b, ids, 0), tw_size_of(b, table, 1)};
    const tw_expr *init = tw_expr_broadcast(b, tw_expr_float(b, "f32", 0), 2, sizes);
    return tw_expr_generic(b, "n->nd", 1, &ids, init, look_up, (void *)table);
}

static void a_body_gathers_and_an_index_out_of_range_fails_the_run(void) {
    tw_builder *b = tw_builder_create("f");
    const DLTensor ids = floats(SIZES(2), FLOATS(1, 0)), outside = floats(SIZES(1), FLOATS(2));
    CU_ASSERT(gives(b, rows_of_matrix(b), &ids, floats(SIZES(2, 3), FLOATS(4, 5, 6, 1, 2, 3))));

    b = tw_builder_create("f");
    tw_module *module;
    tw_error *error = NULL;
    CU_ASSERT_EQUAL_FATAL(tw_builder_finish(b, 1, (const tw_expr *[]){rows_of_matrix(b)}, &module, NULL), TW_OK);
    CU_ASSERT_EQUAL(run(module, &outside, &outside, &error), TW_INVALID);
    CU_ASSERT(says(error, 10, "element: an index is out of range"));
    tw_module_free(module);
}

static void views_take_sizes_that_only_a_run_knows(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = tw_expr_input(b, "f32", SIZES(-1, 2));
    const tw_expr *flat = tw_expr_reshape(b, tw_expr_transpose(b, x, SIZES(1, 0)), SIZES(-1)); /* 1 3 5 2 4 6 */
    const int64_t rows = tw_size_of(b, x, 0);
    const int64_t fewer =
        tw_size_from_expr(b, tw_expr_binary(b, "sub", tw_expr_from_size(b, rows), tw_expr_integer(b, "index", 1)));
    const tw_expr *part = tw_expr_slice(b, flat, 1, &rows, &fewer, (int64_t[]){2}); /* 2 6 */
    const tw_expr *parts[] = {tw_expr_insert(b, part, flat, SIZES(1), NULL), part};
    const DLTensor input = floats(SIZES(3, 2), FLOATS(1, 2, 3, 4, 5, 6));
    CU_ASSERT(gives(b, tw_expr_concat(b, 0, 2, parts), &input, floats(SIZES(8), FLOATS(1, 2, 6, 2, 4, 6, 2, 6))));
}

static void inputs_that_share_a_token_must_agree(void) {
    tw_builder *b = tw_builder_create("f");
    const int64_t size = tw_size_of(b, tw_expr_input(b, "f32", SIZES(-1)), 0);
    const tw_expr *second = tw_expr_input(b, "f32", 1, &size);
    tw_module *module;
    tw_error *error = NULL;
    CU_ASSERT_EQUAL_FATAL(tw_builder_finish(b, 1, &second, &module, NULL), TW_OK);
    const DLTensor inputs[] = {floats(SIZES(1), FLOATS(1)), floats(SIZES(2), FLOATS(1, 2))};
    CU_ASSERT_EQUAL(run(module, inputs, &inputs[1], &error), TW_INVALID);
    CU_ASSERT(says(error, 3, "dimension 0 of argument 1 has size 2, not 1"));
    tw_module_free(module);
}

static void the_first_mistake_is_reported_with_its_call(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = matrix(b), *wrong = tw_expr_einsum(b, "mk,kn->mn", x, x, NULL);
    CU_ASSERT_PTR_NULL(wrong);
    CU_ASSERT_PTR_NULL(tw_expr_float(b, "f32", 0));
    CU_ASSERT(is_refused(b, tw_expr_unary(b, "frob", wrong), 2, "einsum: k has size 3 in one place and 2 in another"));

    tw_module *module;
    CU_ASSERT_EQUAL(tw_builder_finish(NULL, 1, (const tw_expr *[]){matrix(NULL)}, &module, NULL), TW_NO_MEMORY);
    CU_ASSERT(is_refused(tw_builder_create("a b"), NULL, 1, "a function's name must be"));
}

#define REFUSES(expression, call, message)                       \
    do {                                                         \
        tw_builder *b = tw_builder_create("f");                  \
        const tw_expr *x = matrix(b);                            \
        CU_ASSERT(x &&is_refused(b, expression, call, message)); \
    } while (0)

static void sum_and_product(tw_builder *b, const tw_expr *const *values, const tw_expr **results, void *data) {
    (void)data;
    results[0] = tw_expr_binary(b, "add", values[1], values[0]);
    results[1] = tw_expr_binary(b, "mul", values[2], values[0]);
}

static void a_body_may_have_several_results(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = matrix(b), *inits[] = {tw_expr_float(b, "f32", 0), tw_expr_float(b, "f32", 1)}, *results[2];
    tw_expr_generic_several(b, "mn->m", 1, &x, 2, inits, sum_and_product, NULL, results);
    CU_ASSERT(gives(b, tw_expr_concat(b, 0, 2, results), NULL, floats(SIZES(4), FLOATS(6, 15, 6, 120))));
}

static void a_scan_feeds_a_top_k(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *results[2];
    tw_expr_top(b, tw_expr_scan(b, "add", matrix(b), 1), 1, 2, true, results);
    results[1] = tw_expr_convert(b, results[1], "f32");
    CU_ASSERT(gives(b, tw_expr_concat(b, 1, 2, results), NULL, floats(SIZES(2, 4), FLOATS(6, 3, 2, 1, 15, 9, 2, 1))));
}

static void a_scatter_combines_repeated_updates(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = matrix(b), *rows = tw_expr_constant(b, "i32", SIZES(2, 1), (int32_t[]){1, 1});
    CU_ASSERT(gives(b, tw_expr_scatter(b, "sub", x, SIZES(0), rows, x), NULL,
                    floats(SIZES(2, 3), FLOATS(1, 2, 3, -1, -2, -3))));
}

static void attention_gives_zeros_to_a_query_that_sees_no_key(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = matrix(b), *mask = tw_expr_constant(b, "i1", SIZES(2, 2), (bool[]){true, true, false, false});
    CU_ASSERT(gives(b, tw_expr_attention(b, x, x, x, mask, tw_expr_float(b, "f32", 0)), NULL,
                    floats(SIZES(2, 3), FLOATS(2.5F, 3.5F, 4.5F, 0, 0, 0))));
}

static void twice(tw_builder *b, const tw_expr *const *values, const tw_expr **results, void *leaked) {
    *results = tw_expr_binary(b, "add", values[0], values[0]);
    if (leaked) *(const tw_expr **)leaked = *results;
}

static void is_small(tw_builder *b, const tw_expr *const *values, const tw_expr **results, void *data) {
    (void)data;
    *results = tw_expr_binary(b, "lt", tw_expr_reduce(b, "add", "n->", values[0]), tw_expr_float(b, "f32", 40));
}

static void loops_run_by_a_count_or_by_a_test(void) {
    tw_builder *b = tw_builder_create("f");
    const tw_expr *x = tw_expr_input(b, "f32", SIZES(-1)), *results[2];
    tw_expr_repeat(b, tw_size_of(b, x, 0), 1, &x, twice, NULL, &results[0]);
    tw_expr_while(b, 1, &x, is_small, twice, NULL, &results[1]);
    const DLTensor input = floats(SIZES(2), FLOATS(1, 2));
    CU_ASSERT(gives(b, tw_expr_concat(b, 0, 2, results), &input, floats(SIZES(4), FLOATS(4, 8, 16, 32))));
}

static void wrong_arguments_are_refused(void) {
    REFUSES(tw_expr_softmax(b, x, 2), 2, "rank 2 has no dimension 2");
    REFUSES(tw_expr_softmax(b, tw_expr_convert(b, x, "i32"), 0), 3, "it takes floats, not i32");
    REFUSES(tw_expr_scan(b, "exp", x, 0), 2, "operands of 'exp' is 1, not 2");
    REFUSES(tw_expr_scatter(b, NULL, x, SIZES(0, 0), x, x), 2, "dimension 0 is indexed twice");
    REFUSES(tw_expr_scatter(b, NULL, x, SIZES(0), x, x), 2, "each slice needs 1 integer indices");
    REFUSES(tw_expr_weight(b, "w", "f32", SIZES(-1)), 2, "must have a static size");
    REFUSES(tw_expr_unary(b, "frob", x), 2, "there is no op 'frob'");
    REFUSES(tw_expr_unary(b, "add", x), 2, "operands of 'add' is 2, not 1");
    REFUSES(tw_expr_binary(b, "xor", x, x), 2, "cannot apply 'xor' to f32");
    REFUSES(tw_expr_binary(b, "add", x, NULL), 2, "an operand is NULL");
    REFUSES(tw_expr_binary(b, "add", x, tw_expr_float(b, "f16", 1)), 3, "has type f16, not f32");
    REFUSES(tw_expr_binary(b, "add", x, tw_expr_input(b, "f32", SIZES(2))), 3, "sizes 3 and 2 do not broadcast");
    REFUSES(tw_expr_convert(b, x, "float"), 2, "'float' is not an element type");
    REFUSES(tw_expr_integer(b, "i8", 256), 2, "256 does not fit in i8");
    REFUSES(tw_expr_input(b, "f32", -1, NULL), 2, "a rank is -1");
    REFUSES(tw_expr_input(b, "f32", SIZES(-2)), 2, "has size -2");
    REFUSES(tw_expr_einsum(b, "mn", x, NULL, NULL), 2, "'->' is missing");
    REFUSES(tw_expr_einsum(b, "mn,n->m", x, NULL, NULL), 2, "the number of operands is not 1");
    REFUSES(tw_expr_einsum(b, "m->m", x, NULL, NULL), 2, "operand 0 should have 2 letters");
    REFUSES(tw_expr_einsum(b, "mn->mm", x, NULL, NULL), 2, "repeats a letter");
    REFUSES(tw_expr_einsum(b, "mn->q", x, NULL, NULL), 2, "a letter that no operand has");
    REFUSES(tw_expr_reduce(b, "sub", "mn->m", x), 2, "cannot reduce with 'sub'");
    REFUSES(tw_expr_convolve(b, "cW,cW->c", x, x, NULL, NULL, NULL), 2, "a capital must occur once");
    REFUSES(tw_expr_convolve(b, "cW,cW->W", x, x, NULL, (int64_t[]){2}, NULL), 2, "the filter spans 5");
    REFUSES(tw_expr_reshape(b, x, SIZES(4, -1)), 2, "the source has 6 elements");
    REFUSES(tw_expr_slice(b, x, SIZES(1, 0), (int64_t[]){2, 3}, NULL), 2, "out of range in dimension 0");
    REFUSES(tw_expr_transpose(b, x, SIZES(1, 1)), 2, "must name each dimension");
    REFUSES(tw_expr_position(b, 'm'), 2, "only a body has loops");
    REFUSES(tw_expr_from_size(b, tw_size_of(b, tw_expr_input(b, "f32", SIZES(-1)), 0) + 1), 4,
            "nor one of this builder's tokens");
}

static const tw_expr *leak(tw_builder *b, const tw_expr *const *elements, void *leaked) {
    (void)b;
    return *(const tw_expr **)leaked = elements[0];
}

static const tw_expr *make_a_tensor(tw_builder *b, const tw_expr *const *elements, void *tensor) {
    return tw_expr_binary(b, "add", elements[0], tensor);
}

static void an_expression_stays_where_it_belongs(void) {
    const tw_expr *leaked = NULL;
    REFUSES(tw_expr_generic(b, "mn->mn", 1, &x, x, leak, &leaked) ? leaked : NULL, 3, "outside the body that made it");
    REFUSES(tw_expr_generic(b, "mn->mn", 1, &x, x, make_a_tensor, (void *)x), 3, "a body may make only scalars");
    REFUSES((tw_expr_repeat(b, 2, 1, &x, twice, &leaked, &x), leaked), 5, "outside the branch or the loop");
    tw_builder *other = tw_builder_create("g");
    REFUSES(matrix(other), 2, "comes from another builder");
    tw_builder_free(other);
}

TEST_MAIN(TEST(a_dense_layer_takes_any_number_of_rows), TEST(an_einsum_sums_in_the_type_that_is_asked_for),
          TEST(an_einsum_takes_a_diagonal), TEST(a_reduction_can_keep_its_dimension_and_broadcast_back),
          TEST(a_convolution_has_strides_dilations_and_fused_padding), TEST(a_body_reduces_in_order),
          TEST(a_body_gathers_and_an_index_out_of_range_fails_the_run), TEST(views_take_sizes_that_only_a_run_knows),
          TEST(inputs_that_share_a_token_must_agree), TEST(the_first_mistake_is_reported_with_its_call),
          TEST(a_body_may_have_several_results), TEST(a_scan_feeds_a_top_k), TEST(a_scatter_combines_repeated_updates),
          TEST(attention_gives_zeros_to_a_query_that_sees_no_key), TEST(loops_run_by_a_count_or_by_a_test),
          TEST(wrong_arguments_are_refused), TEST(an_expression_stays_where_it_belongs))
