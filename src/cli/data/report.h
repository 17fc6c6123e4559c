/* How the command line fails and warns. A failure prints one message and ends the process, so callers check nothing. */
#ifndef CLI_DATA_REPORT_H
#define CLI_DATA_REPORT_H

#include <stddef.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum { EXIT_MISMATCH = 1, EXIT_BAD_INPUT = 2, EXIT_DEVICE = 3 };

_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1); /* with EXIT_BAD_INPUT */
_Noreturn void fail_with(int exit_status, const char *format, ...) PRINTF_LIKE(2);
/* Ends the process after a message has been printed, and removes the output files that are not yet whole. */
_Noreturn void abandon(int exit_status);
void note(const char *format, ...) PRINTF_LIKE(1);

/* Fails if anything printed so far has not reached standard output. */
void flush_output(void);

double now_ms(void); /* on a steady clock */

/* The host memory that the process may use, in bytes. */
double memory_limit(void);
/* Fails if that many more bytes would pass the limit. Call it before slow work that will allocate them in parts. */
void require_memory(double bytes, const char *purpose);

/* Memory that lasts until release_memory. Running out of it is a failure. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull)); /* zeroed, and aligned for any vector */
char *format_text(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));
void release_memory(void);

const char *list_names(const char *const *names, size_t count); /* such as "a, b, c and 40 more" */

#endif
