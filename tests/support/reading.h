/* Reading a program's text and seeing what comes of it. */
#ifndef TESTS_READING_H
#define TESTS_READING_H

#include "ir/graph.h"

const tw_function *read_text(tw_context *ctx, const char *text);

/* Reads a program and runs it on the reference. Returns its results, as in "[2x2] 1 2 3 4; 0.5", or the error, as in
 * "invalid at 3:5: ..." or "unsupported at 3:5: ...". A scalar argument is 3, and so is a dynamic size; a tensor's
 * elements count up from 1. */
const char *outcome_of(tw_context *ctx, const char *text, size_t size);

/* Fails the test unless the outcome is `expected`. An expected error need only be the start of the real one. */
void expect_outcome(tw_context *ctx, const char *text, const char *expected);

#endif
