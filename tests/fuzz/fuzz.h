/* What libFuzzer calls, and how a target reports a broken promise. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <tilewright.h>

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
TW_API size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/* Frees the error, which may be NULL. */
static inline void promise(bool is_kept, const char *what, tw_error *error) {
    if (!is_kept) {
        fprintf(stderr, "broken promise: %s: %s\n", what, error ? tw_error_message(error) : "no error");
        abort();
    }
    tw_error_free(error);
}

#endif
