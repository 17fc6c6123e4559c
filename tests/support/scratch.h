/* Folders and files that a test makes for itself. */
#ifndef TESTS_SCRATCH_H
#define TESTS_SCRATCH_H

#include "support/containers.h"

const char *scratch_directory(tw_context *ctx); /* new and empty */
void remove_scratch_directory(const char *directory);

/* Makes the folders that `name` passes through, and returns the file's path. */
const char *write_scratch_file(tw_context *ctx, const char *directory, const char *name, const char *text);
tw_text read_scratch_file(tw_context *ctx, const char *path);

#endif
