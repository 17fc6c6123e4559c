/* Showing the library's errors. */
#ifndef CLI_DIAGNOSTIC_H
#define CLI_DIAGNOSTIC_H

#include "files.h"

#include <tilewright.h>

int exit_status_of(tw_status status);
/* One that has a place in `source` is shown as FILE:LINE:COL, with that line and a caret. */
void print_error(const tw_error *error, file_contents source);

#endif
