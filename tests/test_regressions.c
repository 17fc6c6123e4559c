/* Faults that the differential tester found, each as the smallest program that showed it. */
#include "support/running.h"

/* A reduction too short for its split has one part, whose number is a variable that no loop defines. */
static void a_split_that_leaves_one_part_still_runs(void) {
    runner r = parse_program("func.func @f(%a: tensor<5xf32>, %z: tensor<f32>) -> tensor<f32> {\n"
                             "  %r = linalg.reduce { arith.addf } ins(%a : tensor<5xf32>) outs(%z : tensor<f32>)\n"
                             "      dimensions = [0]\n"
                             "  return %r : tensor<f32>\n}");
    REQUIRE(tw_options_set_schedule(r.options, "reduce block=1x0 thread=1x4 step=1 split=2 vector=4", &last_error));
    compile_program(&r);
    set_input(&r, 0, FLOATS(((float[]){1, 2, 3, 4, 5}), 5));
    set_input(&r, 1, &(DLTensor){&(float){100}, {kDLCPU}, 0, {kDLFloat, 32, 1}});
    run_program(&r);
    RESULT_IS(&r, 0, 115);
    finish_program(&r);
}

TEST_MAIN(TEST(a_split_that_leaves_one_part_still_runs))
