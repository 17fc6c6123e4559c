/* tilewright: tiles, fuses, compiles and runs tensor programs on CUDA, OpenCL and the CPU.
 *
 * A call that can fail returns a tw_status and takes a last argument `error`. That may be NULL. Otherwise a failed
 * call stores there an object that the caller frees with tw_error_free. The library never prints or exits. */
#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TW_API __attribute__((visibility("default")))

/* Errors */

typedef enum {
    TW_OK,
    TW_INVALID,       /* a wrong program, input or option, or a run-time check that failed */
    TW_UNSUPPORTED,   /* a valid program that is outside the language or past a stated limit */
    TW_UNAVAILABLE,   /* the device or a library that it needs is missing */
    TW_NO_MEMORY,     /* on the host or on the device */
    TW_DEVICE_FAILED, /* a kernel compiler or a driver refused the work */
    TW_DEVICE_LOST,   /* the device cannot be used again in this process */
    TW_MISMATCH       /* results differ from the expected ones */
} tw_status;

typedef struct tw_error tw_error;

/* The whole message, a compiler's log included. It lives as long as `error`. */
TW_API const char *tw_error_message(const tw_error *error);
/* The place in the program's text, counted from 1; 0 when the error has none. */
TW_API uint32_t tw_error_line(const tw_error *error);
TW_API uint32_t tw_error_column(const tw_error *error);
TW_API void tw_error_free(tw_error *error); /* accepts NULL */

#ifdef __cplusplus
}
#endif

#endif
