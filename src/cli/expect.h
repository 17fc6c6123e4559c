/* Comparing a result with an array that the user expects. */
#ifndef CLI_EXPECT_H
#define CLI_EXPECT_H

#include "array.h"

/* NULL when they agree, else how they differ. A negative tolerance stands for its default. */
const char *compare_with_expected(const array *result, const array *expected, double rtol, double atol);

#endif
