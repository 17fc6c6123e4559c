/* Running the built program as a user does: from a shell, in a scratch folder that is removed at exit. */
#ifndef TESTS_COMMAND_H
#define TESTS_COMMAND_H

#include "support/harness.h"

typedef struct {
    int status;            /* as the shell reports it */
    const char *out, *err; /* live until the next command */
} command_result;

/* In the command, `tilewright` is the built program and $SOURCE the root of the source tree. */
command_result run_shell(const char *format, ...) TW_PRINTF(1);

/* Each returns whether the command ended so, and prints what it did if not. */
bool command_prints(const char *text, const char *command); /* success, with `text` in its output */
/* That status, and one error on standard error, which holds `text`. */
bool command_fails(int status, const char *text, const char *command);

void write_scratch(const char *name, const void *bytes, size_t size);
void write_scratch_text(const char *name, const char *text);

#endif
