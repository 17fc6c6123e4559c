/* Reading settings from the environment, where an empty variable counts as unset. */
#ifndef TW_SUPPORT_ENVIRONMENT_H
#define TW_SUPPORT_ENVIRONMENT_H

#include "support/error.h"

const char *tw_setting(const char *variable, const char *otherwise);
/* Leaves *value alone if the variable is unset, and fails with TW_INVALID unless it is a number from lo to hi. */
tw_status tw_integer_setting(const char *variable, int lo, int hi, int *value, tw_error **error);

#endif
