/* Comparing a result with an array that the user expects. */
#ifndef CLI_SESSION_EXPECT_H
#define CLI_SESSION_EXPECT_H

#include "cli/data/array.h"

/* NULL when they agree, else how they differ. `has_sign` is true for a result declared as ui8 or si8, and false
 * for an i8. A negative tolerance stands for its default. */
const char *compare_with_expected(const array *result, bool has_sign, const array *expected, double rtol, double atol);

#endif
