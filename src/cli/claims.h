/* Keeping a command's outputs off the files that it reads, and off each other. */
#ifndef CLI_CLAIMS_H
#define CLI_CLAIMS_H

#include "settings.h"

/* Claims the store, the program, which may be NULL, and every file that the options name. */
void claim_files(const settings *given, const char *program);

/* Fails unless `path` could be written, and is no file that has been claimed under any name. `option` is for the
 * message. NULL and "-" are passed over. */
void claim_output(const char *path, const char *option);

#endif
