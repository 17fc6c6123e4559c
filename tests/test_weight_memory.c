/* Large weights take memory once: not again as text, nor again once packed if the module is donated. */
#include "runtime/program/program.h"
#include "support/running.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIDE = 2048, ROWS = 16, WEIGHT_BYTES = SIDE * SIDE * sizeof(float) };

static const char product[] = "%p = linalg.matmul ins(%x, %w : !x, !w) outs(%zero : !x) -> !x\n";

/* A function of one argument whose weight is all ones. `rest` goes on from the product %p, and returns one !x. */
static tw_text model(tw_context *ctx, const char *rest) {
    tw_text text = {0};
    tw_text_printf(ctx, &text,
                   "!x = tensor<%dx%dxf32>\n!w = tensor<%dx%dxf32>\nfunc.func @main(%%x: !x) -> !x {\n"
                   "%%zero = arith.constant dense<0.0> : !x\n%%w = arith.constant dense<\"0x",
                   ROWS, SIDE, SIDE, SIDE);
    for (int i = 0; i < SIDE * SIDE; i++) tw_text_append(ctx, &text, "0000803F", 8);
    tw_text_printf(ctx, &text, "\"> : !w\n%s%s }", product, rest);
    return text;
}

static int64_t resident_bytes(const void *start, size_t size) {
    const size_t page = (size_t)getpagesize(), first = (uintptr_t)start / page;
    FILE *pages = fopen("/proc/self/pagemap", "rb");
    CU_ASSERT_FATAL(pages && !fseek(pages, (long)(first * sizeof(uint64_t)), SEEK_SET));
    int64_t present = 0;
    uint64_t entry;
    for (size_t i = 0; i < size / page && fread(&entry, sizeof entry, 1, pages); i++) present += (int64_t)(entry >> 63);
    (void)fclose(pages);
    return present * (int64_t)page;
}

static void expect_everywhere(runner *r, float expected) {
    static float ones[ROWS * SIDE], all[ROWS * SIDE];
    for (int i = 0; i < ROWS * SIDE; i++) {
        ones[i] = 1;
        all[i] = expected;
    }
    set_input(r, 0, FLOATS(ones, ROWS, SIDE));
    for (int run = 0; run < 2; run++) {
        run_program(r);
        CU_ASSERT(result_is(r, 0, TW_COUNT(all), all));
    }
}

static void a_mapped_text_is_given_back_as_it_is_read(tw_context *ctx) {
    const tw_text text = model(ctx, "return %p : !x");
    FILE *file = tmpfile();
    CU_ASSERT_FATAL(file && fwrite(text.chars, text.size, 1, file) && !fflush(file));
    const char *mapped = mmap(NULL, text.size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    runner r = {0};
    REQUIRE(tw_module_parse_mapped(mapped, text.size, NULL, &r.module, &last_error));
    CU_ASSERT(resident_bytes(mapped, text.size) < (int64_t)text.size / 4);
    CU_ASSERT(!memcmp(mapped, text.chars, text.size));
    CU_ASSERT(resident_bytes(mapped, text.size) > (int64_t)text.size / 2);
    compile_program(&r);
    expect_everywhere(&r, SIDE);
    finish_program(&r);
    munmap((void *)mapped, text.size);
    (void)fclose(file);
}

static runner start_donated(tw_context *ctx, const char *rest) {
    runner r = parse_program(model(ctx, rest).chars);
    tw_options_set_donate_module(r.options, true);
    compile_program(&r);
    return r;
}

static void a_donated_weight_is_freed_once_it_is_packed(tw_context *ctx) {
    runner r = start_donated(ctx, "return %p : !x");
    const void *weight = r.program->instances->plan.constants.items[0].data;
    CU_ASSERT(resident_bytes(weight, WEIGHT_BYTES) > WEIGHT_BYTES / 2);
    expect_everywhere(&r, SIDE);
    CU_ASSERT(resident_bytes(weight, WEIGHT_BYTES) < WEIGHT_BYTES / 4);
    char *summary;
    tw_program *second;
    REFUSED(tw_call_check(r.call, &summary, &last_error), TW_UNSUPPORTED, "donated");
    REFUSED(tw_compile(r.module, r.device, NULL, &second, &last_error), TW_UNSUPPORTED, "donated");
    finish_program(&r);
}

static void a_donated_weight_stays_while_anything_reads_it(tw_context *ctx) {
    static const struct {
        const char *rest;
        float expected;
    } readers[] = {
        {"%r = linalg.matmul_transpose_b ins(%p, %w : !x, !w) outs(%zero : !x) -> !x\nreturn %r : !x", SIDE * SIDE},
        {"%s = tensor.extract_slice %w[999, 0] [16, 2048] [1, 1] : !w to !x\n"
         "%r = arith.addf %p, %s : !x\nreturn %r : !x",
         SIDE + 1},
        {"%c = arith.constant 9 : index\n%f = tensor.extract %x[%c, %c] : !x\n%i = arith.fptosi %f : f32 to i64\n"
         "%at = arith.index_cast %i : i64 to index\n%v = tensor.extract %w[%at, %c] : !w\n"
         "%is_one = arith.cmpf oeq, %v, %f : f32\n"
         "%r = scf.if %is_one -> !x { scf.yield %p : !x } else { scf.yield %zero : !x }\nreturn %r : !x",
         SIDE},
    };
    for (int i = 0; i < TW_COUNT(readers); i++) {
        runner r = start_donated(ctx, readers[i].rest);
        expect_everywhere(&r, readers[i].expected);
        finish_program(&r);
    }
}

static void a_module_that_another_program_uses_cannot_be_donated(void) {
    runner r = start_program("func.func @main() { return }");
    tw_program *second;
    tw_options_set_donate_module(r.options, true);
    REFUSED(tw_compile(r.module, r.device, r.options, &second, &last_error), TW_INVALID, "another program");
    finish_program(&r);
}

TEST_MAIN(CONTEXT_TEST(a_mapped_text_is_given_back_as_it_is_read),
          CONTEXT_TEST(a_donated_weight_is_freed_once_it_is_packed),
          CONTEXT_TEST(a_donated_weight_stays_while_anything_reads_it),
          TEST(a_module_that_another_program_uses_cannot_be_donated))
