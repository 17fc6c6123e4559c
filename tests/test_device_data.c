/* What lies on the device stays there: strides are undone and offsets are read without the host looking. */
#include "support/running.h"

#include <stdlib.h>
#include <string.h>

/* A tensor that is taken from this program is a device buffer of the test's own. */
static DLManagedTensor *device_bytes(const runner *owner, const void *bytes, int64_t count) {
    runner r = parse_program("func.func @f(%x: tensor<?xi8>) -> tensor<?xi8> { return %x : tensor<?xi8> }");
    r.device = tw_device_retain(owner->device);
    compile_program(&r);
    set_input(&r, 0, TENSOR(kDLInt, 8, (void *)bytes, count));
    run_program(&r);
    DLManagedTensor *buffer;
    REQUIRE(tw_call_take_result(r.call, 0, TW_ON_DEVICE, &buffer, &last_error));
    finish_program(&r);
    return buffer;
}

enum { BUFFER_BYTES = 1 << 14, RANK = 3 };

static void try_random_view(const runner *r, int size, const DLTensor *buffer, const unsigned char *bytes,
                            uint64_t *seed) {
    int64_t sizes[RANK], strides[RANK], dense = 1;
    for (int d = RANK - 1; d >= 0; dense *= sizes[d--]) {
        sizes[d] = random_between(seed, 1, 5);
        strides[d] = random_between(seed, 0, 1) ? dense : random_between(seed, -40, 40);
    }
    const int64_t offset = BUFFER_BYTES / 2 + random_between(seed, 0, 9) * (random_between(seed, 0, 3) ? size : 1);
    const int reads = r->spy->reads;
    set_input(
        r, 0,
        &(DLTensor){
            buffer->data, buffer->device, RANK, {kDLInt, (uint8_t)(8 * size), 1}, sizes, strides, (uint64_t)offset});
    run_program(r);
    CU_ASSERT_EQUAL(r->spy->reads, reads);
    const char *found = host_result(r, 0)->data;
    int wrong = 0;
    for (int64_t i = 0; i < dense; i++) {
        const int64_t at =
            i / sizes[2] / sizes[1] * strides[0] + i / sizes[2] % sizes[1] * strides[1] + i % sizes[2] * strides[2];
        wrong += memcmp(found + i * size, bytes + offset + at * size, (size_t)size) != 0;
    }
    CU_ASSERT_EQUAL(wrong, 0);
}

static void try_strides(tw_context *ctx, const char *device) {
    static unsigned char bytes[BUFFER_BYTES];
    uint64_t seed = 12;
    for (int i = 0; i < BUFFER_BYTES; i++) bytes[i] = (unsigned char)random_between(&seed, 0, 255);
    for (int size = 1; size <= 8; size *= 2) {
        runner r = parse_program(
            tw_format(ctx, "!t = tensor<?x?x?xi%d>\nfunc.func @f(%%x: !t) -> !t { return %%x : !t }", 8 * size));
        if (!open_device(&r, device)) return;
        compile_program(&r);
        DLManagedTensor *buffer = device_bytes(&r, bytes, BUFFER_BYTES);
        for (int i = 0; i < 40; i++) try_random_view(&r, size, &buffer->dl_tensor, bytes, &seed);
        buffer->deleter(buffer);
        finish_program(&r);
    }
}

static void strides_are_undone_on_opencl(tw_context *ctx) { try_strides(ctx, "opencl"); }
static void strides_are_undone_on_cuda(tw_context *ctx) { try_strides(ctx, "cuda"); }

/* Adds two rows to the two at a position. A small cache is written anew, and a large one in place. */
static void try_offset(tw_context *ctx, const char *device, int rows) {
    enum { WIDTH = 20 };
    runner r =
        parse_program(tw_format(ctx,
                                "!c = tensor<%dx20xf32>\n!r = tensor<2x20xf32>\n"
                                "func.func @f(%%cache: !c, %%at: tensor<1xi64>) -> !c {\n"
                                "  %%c0 = arith.constant 0 : index\n"
                                "  %%p = tensor.extract %%at[%%c0] : tensor<1xi64>\n"
                                "  %%i = arith.index_cast %%p : i64 to index\n"
                                "  %%old = tensor.extract_slice %%cache[1, 0] [2, 20] [1, 1] : !c to !r\n"
                                "  %%far = tensor.extract_slice %%cache[%%i, 0] [2, 20] [1, 1] : !c to !r\n"
                                "  %%sum = arith.addf %%old, %%far : !r\n"
                                "  %%new = tensor.insert_slice %%sum into %%cache[%%i, 0] [2, 20] [1, 1] : !r into !c\n"
                                "  return %%new : !c\n}\n",
                                rows));
    if (!open_device(&r, device)) return;
    compile_program(&r);
    float *cache = TW_NEW(ctx, float, rows *WIDTH), *expected = TW_NEW(ctx, float, rows *WIDTH);
    for (int i = 0; i < rows * WIDTH; i++) cache[i] = (float)i;
    set_input(&r, 0, FLOATS(cache, rows, WIDTH));
    const int64_t positions[] = {0, rows - 2, rows - 1, -1, INT64_MAX, INT64_MIN, 3};
    for (const int64_t *at = positions; at < positions + TW_COUNT(positions); at++) {
        DLManagedTensor *buffer = device_bytes(&r, at, sizeof *at);
        set_input(&r, 1,
                  &(DLTensor){buffer->dl_tensor.data, buffer->dl_tensor.device, 1, {kDLInt, 64, 1}, (int64_t[]){1}});
        const int reads = r.spy->reads;
        if (*at < 0 || *at > rows - 2) {
            REFUSED(tw_call_run(r.call, &last_error), TW_INVALID, "a slice is out of range");
        } else {
            run_program(&r);
            CU_ASSERT_EQUAL(r.spy->reads, reads);
            memcpy(expected, cache, (size_t)rows * WIDTH * sizeof *cache);
            for (int i = 0; i < 2 * WIDTH; i++) expected[*at * WIDTH + i] += cache[WIDTH + i];
            CU_ASSERT(result_is(&r, 0, (int64_t)rows * WIDTH, expected));
            REQUIRE(tw_call_check(r.call, NULL, &last_error));
        }
        buffer->deleter(buffer);
    }
    char *text;
    REQUIRE(tw_call_explain(r.call, TW_FORMAT_TEXT, &text, &last_error));
    free(text);
    REQUIRE(tw_emit_tiled_mlir(r.module, NULL, &text, &last_error));
    free(text);
    finish_program(&r);
}

static void try_offsets(tw_context *ctx, const char *device) {
    try_offset(ctx, device, 8);
    try_offset(ctx, device, 300);
}

static void offsets_are_read_by_kernels_on_the_cpu(tw_context *ctx) { try_offsets(ctx, "cpu"); }
static void offsets_are_read_by_kernels_on_opencl(tw_context *ctx) { try_offsets(ctx, "opencl"); }
static void offsets_are_read_by_kernels_on_cuda(tw_context *ctx) { try_offsets(ctx, "cuda"); }

TEST_MAIN(CONTEXT_TEST(strides_are_undone_on_opencl), CONTEXT_TEST(strides_are_undone_on_cuda),
          CONTEXT_TEST(offsets_are_read_by_kernels_on_the_cpu), CONTEXT_TEST(offsets_are_read_by_kernels_on_opencl),
          CONTEXT_TEST(offsets_are_read_by_kernels_on_cuda))
