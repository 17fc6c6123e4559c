/* Making the error objects that the public API hands out. */
#ifndef TW_SUPPORT_ERROR_H
#define TW_SUPPORT_ERROR_H

#include <tilewright.h>

#include <stdarg.h>

#define TW_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define TW_UNUSED __attribute__((unused))

typedef struct {
    uint32_t line, column; /* from 1; line 0 means no place in the source */
} tw_loc;

#define TW_NOWHERE ((tw_loc){0, 0})

/* Each stores a new error in *error, unless `error` is NULL, and returns `status`. */
tw_status tw_fail(tw_error **error, tw_status status, const char *format, ...) TW_PRINTF(3);
tw_status tw_fail_at(tw_error **error, tw_status status, tw_loc loc, const char *format, ...) TW_PRINTF(4);
tw_status tw_fail_with(tw_error **error, tw_status status, tw_loc loc, const char *format, va_list arguments);
tw_status tw_fail_no_memory(tw_error **error);

/* Hands on an error that was made earlier, or frees it if `error` is NULL. */
static inline void tw_pass_error(tw_error **error, tw_error *made) {
    if (error)
        *error = made;
    else
        tw_error_free(made);
}

/* Returns the status of `call` from the function around it, if that is a failure. */
#define TW_TRY(call)                       \
    do {                                   \
        const tw_status tw_tried = (call); \
        if (tw_tried) return tw_tried;     \
    } while (0)

#endif
