/* Environment variables as text and as numbers. */
#include "support/environment.h"

#include <stdlib.h>

const char *tw_setting(const char *variable, const char *otherwise) {
    const char *text = getenv(variable);
    return text && *text ? text : otherwise;
}

tw_status tw_integer_setting(const char *variable, int lo, int hi, int *value, tw_error **error) {
    const char *text = tw_setting(variable, NULL);
    if (!text) return TW_OK;
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < lo || number > hi)
        return tw_fail(error, TW_INVALID, "%s is '%s'; it must be a whole number from %d to %d", variable, text, lo,
                       hi);
    *value = (int)number;
    return TW_OK;
}
