/* The reference runs a program as it was written, so a check sees a fault in the graph that the compiler starts from.
 */
#include "runtime/program/module.h"
#include "support/reading.h"
#include "support/running.h"

static const char twice_times_one[] = "!t = tensor<4xf32>\n"
                                      "func.func @f(%x: !t) -> !t {\n"
                                      "  %one = arith.constant dense<1.0> : !t\n"
                                      "  %a = math.exp %x : !t\n"
                                      "  %b = math.exp %x : !t\n"
                                      "  %c = arith.addf %a, %b : !t\n"
                                      "  %d = tensor.generate { ^bb0(%i: index):\n"
                                      "    %k = arith.constant 1.0 : f32\n"
                                      "    %e = tensor.extract %c[%i] : !t\n"
                                      "    %f = arith.mulf %e, %k : f32\n"
                                      "    tensor.yield %f : f32 } : !t\n"
                                      "  return %d : !t\n}\n";

static const tw_scalar *result_value(const tw_function *function) {
    return function->body.results.items[0]->op->results[0].value;
}

static void nothing_is_simplified_or_shared_as_read(tw_context *ctx) {
    const tw_function *function = read_text(ctx, twice_times_one);
    const tw_scalar *simple = result_value(function), *literal = result_value(function->as_read);
    CU_ASSERT_FATAL(simple->kind == TW_SCALAR_READ && tw_is_op(literal, TW_OP_MULF));
    const tw_scalar *const *shared = simple->tensor->op->results[0].value->args;
    const tw_scalar *const *apart = literal->args[0]->tensor->op->results[0].value->args;
    CU_ASSERT(shared[0]->tensor == shared[1]->tensor && apart[0]->tensor != apart[1]->tensor);
}

/* Stands for a wrong simplification: the compiler's graph gets another result. */
static void check_sees_a_planted_fault(runner *r) {
    static float x[] = {1, 2, 3, 4};
    for (int is_planted = 0; is_planted < 2; is_planted++) {
        tw_result *result = (tw_result *)r->module->function->body.results.items[0]->op->results;
        tw_call_free(r->call);
        tw_program_free(r->program);
        if (is_planted) result->value = tw_scalar_unary(r->module->ctx, TW_OP_NEGF, TW_F32, result->value);
        compile_program(r);
        set_input(r, 0, FLOATS(x, 4));
        CU_ASSERT_EQUAL(tw_call_check(r->call, NULL, NULL), is_planted ? TW_MISMATCH : TW_OK);
    }
    finish_program(r);
}

static void a_check_sees_a_fault_in_the_graph_of_a_text(void) {
    runner r = parse_program(twice_times_one);
    check_sees_a_planted_fault(&r);
}

static const tw_expr *times_one(tw_builder *b, const tw_expr *const *elements, void *calls) {
    ++*(int *)calls;
    char op[] = "mul";
    const tw_expr *product = tw_expr_binary(b, op, elements[0], tw_expr_float(b, "f32", 1));
    *(volatile char *)op = 'x';
    return product;
}

static void a_check_sees_a_fault_in_the_graph_of_a_builder(void) {
    tw_builder *b = tw_builder_create("f");
    int calls = 0;
    const tw_expr *x = tw_expr_input(b, "f32", 1, (int64_t[]){-1});
    const tw_expr *one = tw_expr_constant(b, "f32", 0, NULL, &(float){1});
    const tw_expr *y = tw_expr_binary(b, "add", x, tw_expr_broadcast(b, one, 1, (int64_t[]){tw_size_of(b, x, 0)}));
    y = tw_expr_generic(b, "i->i", 1, &y, x, times_one, &calls);
    runner r = {0};
    REQUIRE(tw_builder_finish(b, 1, &y, &r.module, &last_error));
    CU_ASSERT_EQUAL(calls, 1);
    CU_ASSERT(result_value(r.module->function)->kind == TW_SCALAR_READ);
    CU_ASSERT(tw_is_op(result_value(r.module->for_reference), TW_OP_MULF));
    check_sees_a_planted_fault(&r);
}

TEST_MAIN(CONTEXT_TEST(nothing_is_simplified_or_shared_as_read), TEST(a_check_sees_a_fault_in_the_graph_of_a_text),
          TEST(a_check_sees_a_fault_in_the_graph_of_a_builder))
