/* Pads whose amounts are negative. The reference shares their builder, so the right values are written out here. */
#include "support/command.h"

#include <string.h>

#define RUN "tilewright run --device ref "

static void a_negative_pad_crops_on_every_path(void) {
    write_scratch_text("crop.mlir", "func.func @main(%x: tensor<?xi32>, %low: index, %high: index) -> tensor<?xi32> {\n"
                                    "%nine = arith.constant 9 : i32\n"
                                    "%r = tensor.pad %x low[%low] high[%high] { ^bb0(%i: index):\n"
                                    "tensor.yield %nine : i32 } : tensor<?xi32> to tensor<?xi32>\n"
                                    "return %r : tensor<?xi32> }");
    static const char *const paths[] = {RUN "crop.mlir", "tilewright run --device cpu crop.mlir",
                                        "tilewright tile crop.mlir --tile-sizes 2 | " RUN "-"};
    static const char *const cases[][3] = {{"-1", "2", "[2, 3, 4, 9, 9]"},
                                           {"1", "-3", "[9, 1]"},
                                           {"-1", "-1", "[2, 3]"},
                                           {"-6", "5", "[9, 9, 9]"},
                                           {"-2", "-2", "0xi32 = []"}};
    for (int p = 0; p < TW_COUNT(paths); p++)
        for (int i = 0; i < TW_COUNT(cases); i++)
            CU_ASSERT_PTR_NOT_NULL(strstr(
                run_shell("%s --input 4xi32=1,2,3,4 --input %s --input %s", paths[p], cases[i][0], cases[i][1]).out,
                cases[i][2]));
    CU_ASSERT(command_fails(2, "a padding of -3 and -2 crops more than all of dimension 0, of size 4",
                            RUN "crop.mlir --input 4xi32=1 --input -3 --input -2"));
}

static void a_static_pad_crops_one_side_and_fills_the_other(void) {
    write_scratch_text("crop.mlir", "func.func @main(%x: tensor<2x3xi32>) -> tensor<2x3xi32> {\n"
                                    "%nine = arith.constant 9 : i32\n"
                                    "%r = tensor.pad %x low[-1, 1] high[1, -1] { ^bb0(%i: index, %j: index):\n"
                                    "tensor.yield %nine : i32 } : tensor<2x3xi32> to tensor<2x3xi32>\n"
                                    "return %r : tensor<2x3xi32> }");
    CU_ASSERT(
        command_prints("[9, 4, 5, 9, 9, 9]", "tilewright run crop.mlir --device cpu --input 2x3xi32=1,2,3,4,5,6"));
}

TEST_MAIN(TEST(a_negative_pad_crops_on_every_path), TEST(a_static_pad_crops_one_side_and_fills_the_other))
