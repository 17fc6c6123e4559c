/* Arrays written on the command line:
 *
 *     512x768xf32        seeded random data         2x3xf32=1.5      one value everywhere
 *     128xi64=0..30521   random data in a range     2x2xi32=1,2,3,4  each value, in row-major order */
#ifndef CLI_DATA_LITERAL_H
#define CLI_DATA_LITERAL_H

#include "cli/data/array.h"

/* False when `text` does not start as a literal does, and so is a path. Gives the type and shape, without data. */
bool parse_literal_type(const char *text, array *out);
/* Gives data to what parse_literal_type made. `bits` is the width of the integers that the data is meant for. */
void fill_literal(array *a, int bits, uint64_t seed);

/* Floats lie from `least` to `greatest`. Integers of up to 8 bits take any value, as quantised weights do; wider ones
 * are often indices, so they are 0 or 1. */
void fill_random(array *a, int bits, double least, double greatest, uint64_t seed);

#endif
