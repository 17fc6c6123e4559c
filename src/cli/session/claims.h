/* Keeping a command's outputs off the files that it reads, and off each other. */
#ifndef CLI_SESSION_CLAIMS_H
#define CLI_SESSION_CLAIMS_H

#include "cli/session/settings.h"

/* Fails if an output that the options name cannot be written, or is the same file as the store, the program (which may
 * be NULL), anything else that they name, or standard output. An option that names a file needs a line there. */
void claim_files(const settings *given, const char *program);

#endif
