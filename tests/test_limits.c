/* Input that is too large is refused quickly and with the reason, under a cap on time and memory, and large weights
 * still load. The files are sparse, so they take no room. */
#include "cli/data/file_limits.h"
#include "mlir/parse/text_limits.h"
#include "support/command.h"
#include "support/running.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* The command is told of half the memory that the system will give it. A sanitizer cannot run under the second cap. */
#ifdef __SANITIZE_ADDRESS__
#define CAPPED "ulimit -t 60; export TILEWRIGHT_MEMORY_MB=128 ASAN_OPTIONS=allocator_may_return_null=1; "
#else
#define CAPPED "ulimit -t 10; ulimit -d 262144; export TILEWRIGHT_MEMORY_MB=128 TILEWRIGHT_THREADS=1; "
#endif
#define RUN "tilewright run --device ref "
#define GIVEN CAPPED RUN "first.mlir --input "

static void write_first_byte_program(void) {
    write_scratch_text("first.mlir", "func.func @f(%a: tensor<?xi8>) -> tensor<1xi8> {\n"
                                     "  %b = tensor.extract_slice %a[0] [1] [1] : tensor<?xi8> to tensor<1xi8>\n"
                                     "  return %b : tensor<1xi8>\n}\n");
}

static void an_endless_stream_is_refused(void) {
    write_first_byte_program();
    CU_ASSERT(command_fails(2, "<stdin> is longer than the limit of 64 MiB", CAPPED "yes // | " RUN "-"));
    CU_ASSERT(command_fails(2, "<stdin> is longer than the limit", CAPPED "yes | " RUN "first.mlir --input -"));
    CU_ASSERT(command_fails(2, "it is a device", CAPPED RUN "/dev/zero"));
    CU_ASSERT(command_fails(2, "it is a device", CAPPED RUN "- </dev/urandom"));
}

static void a_huge_file_is_refused(void) {
    write_first_byte_program();
    CU_ASSERT_EQUAL_FATAL(run_shell("truncate -s %dG huge && truncate -s 8G zeros", MAX_FILE_GIB + 1).status, 0);
    CU_ASSERT(command_fails(2, "huge is larger than the limit of 128 GiB", CAPPED RUN "huge"));
    CU_ASSERT(command_fails(2, "huge is larger than the limit of 128 GiB", GIVEN "huge"));
    CU_ASSERT(command_fails(2, "zeros:1:1: error: expected", CAPPED RUN "zeros"));
    CU_ASSERT(command_fails(2, "longer than the limit of 65536 bytes", CAPPED "tilewright store import zeros"));
}

static void the_library_refuses_a_huge_text_or_bundle_unread(void) {
    const size_t size = ((size_t)TW_MAX_FILE_GIB << 30) + 1;
    char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) {
        skip_test("128 GiB of addresses could not be reserved");
        return;
    }
    tw_module *module;
    REFUSED(tw_module_parse(bytes, size, NULL, &module, &last_error), TW_UNSUPPORTED, "limit of 128 GiB");
    REFUSED(tw_module_load(bytes, size, &module, &last_error), TW_UNSUPPORTED, "limit of 128 GiB");
    munmap(bytes, size);
}

/* A function on the type !t, whose `body` makes %r on line 3. */
static void write_program(const char *type, const char *arguments, const char *body) {
    char text[1024];
    snprintf(text, sizeof text, "!t = %s\nfunc.func @f(%s) -> !t {\n%s\nreturn %%r : !t }", type, arguments, body);
    write_scratch_text("p.mlir", text);
}

static void a_tensor_of_terabytes_is_refused(void) {
    static const char terabytes[] = "tensor<1000000x1000000xf32>";
    write_program(terabytes, "", "%r = arith.constant dense<1.0> : !t");
    CU_ASSERT(command_fails(3, "out of memory", CAPPED RUN "p.mlir"));
    CU_ASSERT(command_fails(3, "p.mlir:3:6: error: a tensor needs 4000000000000 bytes",
                            CAPPED "tilewright run p.mlir --device cpu"));
    write_program(terabytes, "", "%r = arith.constant dense_resource<__elided__> : !t");
    CU_ASSERT(command_fails(3, "3814698 MiB are needed for the weights", CAPPED RUN "p.mlir --random-weights"));
    write_program(terabytes, "%a: !t", "%r = math.exp %a : !t");
    CU_ASSERT(command_fails(3, "3814698 MiB are needed for the inputs", CAPPED RUN "p.mlir"));
}

static void an_intermediate_of_terabytes_is_refused(void) {
    write_scratch_text("p.mlir", "!v = tensor<1000000xf32> !m = tensor<1000000x1000000xf32>\n"
                                 "func.func @f(%v: !v) -> !v { %z = arith.constant dense<0.0> : !m\n"
                                 "%a = linalg.broadcast ins(%v : !v) outs(%z : !m) dimensions = [0]\n"
                                 "%b = linalg.matmul ins(%a, %a : !m, !m) outs(%z : !m) -> !m\n"
                                 "%c = linalg.matmul ins(%b, %b : !m, !m) outs(%z : !m) -> !m\n"
                                 "%r = linalg.matvec ins(%c, %v : !m, !v) outs(%v : !v) -> !v return %r : !v }");
    CU_ASSERT(command_fails(3, "out of memory", CAPPED RUN "p.mlir"));
    CU_ASSERT(
        command_fails(3, "error: a tensor needs 4000000000000 bytes", CAPPED "tilewright run p.mlir --device cpu"));
}

static void tensors_that_fit_only_one_by_one_are_refused(void) {
    write_scratch_text("p.mlir", "!t = tensor<20000000xf32>\nfunc.func @f(%x: f32, %y: f32) -> (!t, !t) {\n"
                                 "%a = tensor.splat %x : !t\n%b = tensor.splat %y : !t\nreturn %a, %b : !t, !t }");
    CU_ASSERT(command_fails(3, "the limit on cpu is 128 MiB", CAPPED "tilewright run p.mlir --device cpu"));
    CU_ASSERT(command_fails(3, "the limit is 128 MiB", CAPPED RUN "p.mlir"));
    write_program("tensor<20000000xf32>", "%a: !t", "%r = math.absf %a : !t");
    CU_ASSERT(command_fails(3, "the limit is 128 MiB", CAPPED "tilewright run p.mlir --device cpu"));
    write_program("tensor<20000000xf32>", "",
                  "%a = arith.constant dense_resource<a> : !t\n%b = arith.constant dense_resource<b> : !t\n"
                  "%r = arith.addf %a, %b : !t");
    CU_ASSERT(command_fails(3, "153 MiB are needed for the weights", CAPPED RUN "p.mlir --random-weights"));
}

static void a_text_that_takes_too_much_memory_to_read_is_refused(void) {
    CU_ASSERT(command_fails(3, "the limit is 128 MiB",
                            CAPPED "(echo '#list = ['; yes 1, | head -n 10000000; echo '1]') | " RUN "-"));
}

static void the_limit_follows_ulimit_and_its_variable_is_checked(void) {
    CU_ASSERT(command_fails(2, "TILEWRIGHT_MEMORY_MB is '8G'",
                            "TILEWRIGHT_MEMORY_MB=8G " RUN "$SOURCE/kernels/matmul_bias_relu.mlir"));
#ifndef __SANITIZE_ADDRESS__
    CU_ASSERT(command_fails(2, "the limit of 64 MiB", "ulimit -t 10; ulimit -v 131072; yes | " RUN "-"));
#endif
}

/* Tensor files and bundles. Every supported host is little-endian, as they are. */

static void write_safetensors(uint64_t index_size, const char *index) {
    char bytes[256];
    memcpy(bytes, &index_size, sizeof index_size);
    write_scratch("x", bytes, (size_t)(stpcpy(bytes + sizeof index_size, index) - bytes));
}

/* A zip archive of a MiB, whose directory says that its one member unpacks to `size` bytes. */
static void write_npz(uint32_t size) {
    static struct __attribute__((packed)) {
        char member[1 << 20], entry[20];
        uint32_t packed_size, size;
        char entry_end[18], name[5], end[12];
        uint32_t directory_size, directory_start;
        uint16_t comment_size;
    } zip = {"PK\3\4", "PK\1\2\24\0\24\0\0\0\10", 1 << 19, 0, "\5", "a.npy", "PK\5\6\0\0\0\0\1\0\1", 51, 1 << 20};
    zip.size = size;
    write_scratch("x", &zip, sizeof zip);
}

static void a_header_that_claims_a_huge_size_is_refused(void) {
    write_first_byte_program();
    static const char npy[] = "\x93NUMPY\1\0\x43\0{'descr': '|i1', 'fortran_order': False, 'shape': (9000000000000,)}";
    write_scratch("x", npy, sizeof npy - 1);
    CU_ASSERT(command_fails(2, "its shape takes 9000000000000 bytes", GIVEN "x"));
    write_scratch("x", "\x93NUMPY\2\0\xff\xff\xff\xff{", 13);
    CU_ASSERT(command_fails(2, "cut short in its header", GIVEN "x"));

    write_npz(1 << 30);
    CU_ASSERT(command_fails(3, "1024 MiB are needed for x", GIVEN "x"));
    write_npz(UINT32_MAX - 1);
    CU_ASSERT(command_fails(2, "the recorded size of a.npy is impossible", GIVEN "x"));

    static const char index[] =
        "{\"a\":{\"dtype\":\"I8\",\"shape\":[9000000000000],\"data_offsets\":[0,9000000000000]}}";
    write_safetensors(strlen(index), index);
    CU_ASSERT(command_fails(2, "it lies outside the file", GIVEN "x"));
    write_safetensors(UINT64_C(1) << 32, index);
    CU_ASSERT(command_fails(2, "cut short in its index", GIVEN "x"));
    CU_ASSERT(command_fails(2, "its index is larger than the limit of 16 MiB", "truncate -s 5G x; " GIVEN "x"));

    const uint64_t bundle[] = {0x0a1a0a0d42575489, 1, 0, UINT64_C(1) << 50, UINT64_C(1) << 49};
    write_scratch("x", bundle, sizeof bundle);
    CU_ASSERT(command_fails(2, "it has 40 bytes and should have 1125899906842624", CAPPED RUN "x"));
}

static void gigabytes_of_weights_load_without_being_copied(void) {
    static const char index[] = "{\"w\":{\"dtype\":\"I8\",\"shape\":[6000000000],\"data_offsets\":[0,6000000000]}}";
    write_safetensors(strlen(index), index);
    CU_ASSERT_EQUAL_FATAL(run_shell("truncate -s +5999999998 x && printf '\\5\\7' >>x").status, 0);
    write_program("tensor<3xi8>", "",
                  "%w = arith.constant #stream.parameter.named<\"w\"> : tensor<6000000000xi8>\n"
                  "%r = tensor.extract_slice %w[5999999997] [3] [1] : tensor<6000000000xi8> to !t");
    CU_ASSERT(command_prints("[0, 5, 7]", CAPPED "tilewright run p.mlir --device cpu --weights x"));
}

TEST_MAIN(TEST(an_endless_stream_is_refused), TEST(a_huge_file_is_refused),
          TEST(the_library_refuses_a_huge_text_or_bundle_unread), TEST(a_tensor_of_terabytes_is_refused),
          TEST(an_intermediate_of_terabytes_is_refused), TEST(tensors_that_fit_only_one_by_one_are_refused),
          TEST(a_text_that_takes_too_much_memory_to_read_is_refused),
          TEST(the_limit_follows_ulimit_and_its_variable_is_checked), TEST(a_header_that_claims_a_huge_size_is_refused),
          TEST(gigabytes_of_weights_load_without_being_copied))
