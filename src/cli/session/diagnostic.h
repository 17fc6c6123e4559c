/* Showing the library's errors. */
#ifndef CLI_SESSION_DIAGNOSTIC_H
#define CLI_SESSION_DIAGNOSTIC_H

#include "cli/data/files.h"

#include <tilewright.h>

int exit_status_of(tw_status status);
/* One that has a place in `source` is shown as FILE:LINE:COL, with that line and a caret. */
void print_error(const tw_error *error, file_contents source);

#endif
