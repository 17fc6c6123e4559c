/* Making the error objects that the public API hands out. */
#ifndef TW_SUPPORT_ERROR_H
#define TW_SUPPORT_ERROR_H

#include "tilewright.h"

#include <stdarg.h>

#define TW_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef struct {
    uint32_t line, column; /* from 1; line 0 means no place in the source */
} tw_loc;

#define TW_NOWHERE ((tw_loc){0, 0})

/* Each stores a new error in *error, unless `error` is NULL, and returns `status`. */
tw_status tw_fail(tw_error **error, tw_status status, const char *format, ...) TW_PRINTF(3);
tw_status tw_fail_at(tw_error **error, tw_status status, tw_loc loc, const char *format, ...) TW_PRINTF(4);
tw_status tw_fail_with(tw_error **error, tw_status status, tw_loc loc, const char *format, va_list arguments);
tw_status tw_fail_no_memory(tw_error **error);

#endif
