/* Error objects: making, reading and freeing them. */
#include "support/error.h"

#include <stdio.h>
#include <stdlib.h>

struct tw_error {
    tw_loc loc;
    char *message;
};

/* Shared and never written, so that running out of memory can be reported without memory. */
static tw_error no_memory = {{0, 0}, "out of memory"};

tw_status tw_fail_no_memory(tw_error **error) {
    if (error) *error = &no_memory;
    return TW_NO_MEMORY;
}

tw_status tw_fail_with(tw_error **error, tw_status status, tw_loc loc, const char *format, va_list arguments) {
    if (!error) return status;
    tw_error *made = malloc(sizeof *made);
    if (!made || vasprintf(&made->message, format, arguments) < 0) {
        free(made);
        return tw_fail_no_memory(error);
    }
    made->loc = loc;
    *error = made;
    return status;
}

tw_status tw_fail(tw_error **error, tw_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status = tw_fail_with(error, status, TW_NOWHERE, format, arguments);
    va_end(arguments);
    return status;
}

tw_status tw_fail_at(tw_error **error, tw_status status, tw_loc loc, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    status = tw_fail_with(error, status, loc, format, arguments);
    va_end(arguments);
    return status;
}

const char *tw_error_message(const tw_error *error) { return error->message; }
uint32_t tw_error_line(const tw_error *error) { return error->loc.line; }
uint32_t tw_error_column(const tw_error *error) { return error->loc.column; }

void tw_error_free(tw_error *error) {
    if (!error || error == &no_memory) return;
    free(error->message);
    free(error);
}
