/* NumPy's .npy format. */
#ifndef CLI_DATA_NPY_H
#define CLI_DATA_NPY_H

#include "cli/data/array.h"

#include <stdio.h>

typedef struct {
    char text[200];
    bool is_of_type; /* the file may be sound, but no program takes such elements */
} npy_problem;

bool is_npy(const char *bytes, size_t size);
/* On success `out` points into `bytes`. */
bool parse_npy(const char *bytes, size_t size, array *out, npy_problem *problem);
void write_npy(FILE *stream, const array *a);

#endif
