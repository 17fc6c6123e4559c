/* Each allocation of a whole session fails in turn. The session must then report an error or give the right result,
 * and leak nothing. This program replaces malloc, which a sanitizer has done already. */
#include "backends.h"
#include "runtime/memory/device.h"
#include "support/harness.h"
#include "support/scratch.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define IS_SANITIZED
#endif
#endif

static atomic_long countdown, live_blocks; /* the allocation that brings the first to 0 fails */

#ifndef IS_SANITIZED
void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void real_free(void *block) __asm__("__libc_free");

static bool must_fail(void) {
    if (--countdown) return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block) {
    live_blocks += block != NULL;
    return block;
}

TW_API void *malloc(size_t size) { return must_fail() ? NULL : counted(real_malloc(size)); }
TW_API void *calloc(size_t count, size_t size) { return must_fail() ? NULL : counted(real_calloc(count, size)); }
TW_API void *realloc(void *old, size_t size) {
    return !old ? malloc(size) : must_fail() ? NULL : real_realloc(old, size);
}
TW_API void *aligned_alloc(size_t alignment, size_t size) {
    return must_fail() ? NULL : counted(real_memalign(alignment, size));
}
TW_API int posix_memalign(void **out, size_t alignment, size_t size) {
    *out = aligned_alloc(alignment, size);
    return *out ? 0 : ENOMEM;
}
TW_API void free(void *block) {
    live_blocks -= block != NULL;
    real_free(block);
}
#endif

typedef struct session {
    tw_status (*use)(struct session *s, tw_error **error);
    tw_text file;
    const char *device_id;
    tw_module *module;
    tw_options *options;
    tw_device *device;
    tw_program *program;
    tw_call *call;
} session;

/* Every session has the same kernels, so one run of the C compiler serves them all. */
static tw_status compile_once(tw_driver *driver, const tw_architecture *architecture, const char *source,
                              tw_binary *out, tw_error **error) {
    static tw_binary kept;
    if (!kept.bytes) TW_TRY(tw_cpu_backend.compile(driver, architecture, source, &kept, error));
    *out = (tw_binary){malloc(kept.size), kept.size};
    if (!out->bytes) return tw_fail_no_memory(error);
    memcpy(out->bytes, kept.bytes, kept.size);
    return TW_OK;
}

/* The store answers any failure of its own by compiling again. */
static void avoid_compiling(tw_device *device) {
    static tw_backend backend;
    if (device->driver->backend != &tw_cpu_backend) return;
    backend = tw_cpu_backend;
    backend.compile = compile_once;
    device->driver->backend = &backend;
}

static tw_status read_and_run(session *s, tw_error **error) {
    int64_t ids[] = {2, 0, 1}, doublings = 2;
    const bool is_bundle = tw_is_bundle(s->file.chars, s->file.size);
    TW_TRY(is_bundle ? tw_module_load(s->file.chars, s->file.size, &s->module, error)
                     : tw_module_parse(s->file.chars, s->file.size, NULL, &s->module, error));
    TW_TRY(tw_options_create(&s->options, error));
    TW_TRY(tw_options_set_threads(s->options, 1, error));
    TW_TRY(tw_options_donate(s->options, 0, error));
    TW_TRY(tw_device_open_for(s->module, s->device_id, s->options, &s->device, error));
    avoid_compiling(s->device);
    TW_TRY(tw_compile(s->module, s->device, s->options, &s->program, error));
    TW_TRY(tw_call_create(s->program, &s->call, error));
    tw_call_set_trace(s->call, TW_TRACE_LAUNCHES);
    TW_TRY(tw_call_upload_input(s->call, 0, &(DLTensor){ids, {kDLCPU}, 1, {kDLInt, 64, 1}, (int64_t[]){3}}, error));
    TW_TRY(tw_call_set_input(s->call, 1, &(DLTensor){&doublings, {kDLCPU}, 0, {kDLInt, 64, 1}}, error));
    if (tw_call_run(s->call, NULL)) TW_TRY(tw_call_run(s->call, error)); /* a call survives a failed run */
    if (!is_bundle) TW_TRY(tw_call_check(s->call, NULL, error));
    DLManagedTensor *result;
    TW_TRY(tw_call_take_result(s->call, 0, TW_ON_HOST, &result, error));
    const float *found = result->dl_tensor.data;
    const bool is_right = found[0] == 14 && found[1] == 6 && found[2] == 10;
    result->deleter(result);
    return is_right ? TW_OK : TW_MISMATCH;
}

static tw_status build_and_print(session *s, tw_error **error) {
    tw_builder *b = tw_builder_create("squares");
    const tw_expr *x = tw_expr_input(b, "f32", 2, (int64_t[]){8, 8});
    const tw_expr *y = tw_expr_unary(b, "exp", tw_expr_einsum(b, "mk,kn->mn", x, x, NULL));
    TW_TRY(tw_builder_finish(b, 1, &y, &s->module, error));
    char *texts[3] = {NULL};
    tw_status status = tw_emit_mlir(s->module, &texts[0], error);
    if (!status) status = tw_emit_tiled_mlir(s->module, NULL, &texts[1], error);
    if (!status) status = tw_emit_source(s->module, "cuda", NULL, NULL, &texts[2], error);
    for (int i = 0; i < TW_COUNT(texts); i++) {
        if (!status && !strstr(texts[i], "exp")) status = TW_MISMATCH;
        free(texts[i]);
    }
    return status;
}

static tw_status run_session(session s) {
    tw_error *error = NULL;
    const tw_status status = s.use(&s, &error);
    tw_error_free(error);
    tw_call_free(s.call);
    tw_program_free(s.program);
    tw_device_free(s.device);
    tw_options_free(s.options);
    tw_module_free(s.module);
    return status;
}

static session reading(tw_context *ctx, const char *fixture, const char *device) {
    return (session){read_and_run, read_scratch_file(ctx, tw_format(ctx, SOURCE_DIR "/tests/fixtures/%s", fixture)),
                     device};
}

static void fail_each_allocation(session s) {
    const tw_status first = run_session(s); /* which also fills the C library's own caches */
    if (!countdown || first == TW_UNAVAILABLE) {
        skip_test(countdown ? "this machine cannot run it" : "a sanitizer has replaced malloc");
        return;
    }
    CU_ASSERT_EQUAL_FATAL(first, TW_OK);
    int refusals = 0;
    for (long failing = 1, has_failed = true; has_failed; failing++) {
        countdown = failing;
        run_session(s); /* the C library keeps some things from a first failure, such as the loader's message */
        const long before = live_blocks;
        countdown = failing;
        const tw_status status = run_session(s);
        has_failed = atomic_exchange(&countdown, -1) <= 0;
        const long leaked = live_blocks - before;
        /* The dynamic loader's failure is not told apart from a bad binary's. */
        const bool is_fine = (status == TW_OK || status == TW_NO_MEMORY || status == TW_DEVICE_FAILED) && leaked <= 0;
        if (!is_fine) printf("  allocation %ld: status %d, %ld blocks leaked\n", failing, (int)status, leaked);
        CU_ASSERT(is_fine);
        refusals += status == TW_NO_MEMORY;
    }
    CU_ASSERT(refusals > 10);
}

static void any_allocation_may_fail_on_the_reference(tw_context *ctx) {
    fail_each_allocation(reading(ctx, "bundle.mlir", "ref"));
}
static void any_allocation_may_fail_on_the_cpu(tw_context *ctx) {
    fail_each_allocation(reading(ctx, "bundle.mlir", "cpu"));
}
static void any_allocation_may_fail_for_a_bundle(tw_context *ctx) {
    fail_each_allocation(reading(ctx, "bundle-v1.twb", "auto"));
}
static void any_allocation_may_fail_in_the_builder_and_the_printers(void) {
    fail_each_allocation((session){build_and_print});
}

TEST_MAIN(TEST(any_allocation_may_fail_in_the_builder_and_the_printers),
          CONTEXT_TEST(any_allocation_may_fail_on_the_reference), CONTEXT_TEST(any_allocation_may_fail_on_the_cpu),
          CONTEXT_TEST(any_allocation_may_fail_for_a_bundle))
