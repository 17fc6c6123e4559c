/* What every test program shares: a main over CUnit, skipping, and seeded random numbers. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include "support/containers.h"

#include <CUnit/CUnit.h>

typedef struct {
    const char *name;
    void (*run)(void);                    /* either this, */
    void (*run_in_context)(tw_context *); /* or this, with a new context; raising fails the test */
} test_case;

#define TEST(function) \
    { #function, function, NULL }
#define CONTEXT_TEST(function) \
    { #function, NULL, function }
#define TEST_MAIN(...)                                                     \
    int main(int argc, char **argv) {                                      \
        static const test_case cases[] = {__VA_ARGS__};                    \
        return run_tests(cases, TW_COUNT(cases), argc > 1 ? argv[1] : ""); \
    }

/* Runs the cases whose names contain `filter`. Returns 1 if any failed, 77 if all were skipped, else 0. */
int run_tests(const test_case *cases, int count, const char *filter);

/* Counts the running test as skipped. The caller then returns. */
void skip_test(const char *reason);

/* From lo to hi, both included. */
int64_t random_between(uint64_t *state, int64_t lo, int64_t hi);

#endif
