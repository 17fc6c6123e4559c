/* The main of every test program, over CUnit. */
#include "support/harness.h"

#include <CUnit/Basic.h>
#include <stdio.h>
#include <string.h>

static const test_case *current;
static char skip_reason[256]; /* a copy, since the test's context may own the text */

void skip_test(const char *reason) { (void)snprintf(skip_reason, sizeof skip_reason, "%s", reason); }

int64_t random_between(uint64_t *state, int64_t lo, int64_t hi) {
    *state += 0x9e3779b97f4a7c15u;
    return lo + (int64_t)(tw_hash_mix(tw_hash_mix(0, *state), 1) % (uint64_t)(hi - lo + 1));
}

static void call_with_context(tw_context *ctx, void *unused) {
    (void)unused;
    current->run_in_context(ctx);
}

static void run_current(void) {
    if (current->run) {
        current->run();
        return;
    }
    tw_context *ctx = tw_context_create(NULL);
    tw_error *error = NULL;
    if (tw_protect(ctx, call_with_context, NULL, &error) != TW_OK) {
        printf("  raised: %s\n", tw_error_message(error));
        CU_FAIL("the test raised an error");
    }
    tw_error_free(error);
    tw_context_free(ctx);
}

int run_tests(const test_case *cases, int count, const char *filter) {
    int passed = 0, failed = 0, skipped = 0;
    if (CU_initialize_registry() != CUE_SUCCESS) return 1;
    CU_pSuite suite = CU_add_suite("tilewright", NULL, NULL);
    for (current = cases; current < cases + count; current++) {
        if (!strstr(current->name, filter)) continue;
        *skip_reason = '\0';
        CU_run_test(suite, CU_add_test(suite, current->name, run_current));
        if (CU_get_number_of_failures()) {
            failed++;
            printf("FAILED %s", current->name);
            CU_basic_show_failures(CU_get_failure_list());
            printf("\n");
        } else if (*skip_reason) {
            skipped++;
            printf("skipped %s: %s\n", current->name, skip_reason);
        } else {
            passed++;
        }
        (void)fflush(stdout);
    }
    CU_cleanup_registry();
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    return failed ? 1 : passed ? 0 : 77;
}
