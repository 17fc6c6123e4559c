/* Messages on standard error, and memory whose lack is a failure. */
#include "cli/data/report.h"

#include "cli/data/files.h"

#include <tilewright.h>

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ALIGNMENT = 64, MIB = 1 << 20, MAX_NAMES_SHOWN = 8 };

typedef struct block {
    struct block *next;
} block;

static block *blocks;
static double allocated_bytes;

static void say(const char *kind, const char *format, va_list arguments) {
    fflush(stdout);
    fprintf(stderr, "tilewright: %s: ", kind);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void abandon(int exit_status) {
    discard_outputs();
    fflush(stdout);
    _Exit(exit_status); /* not exit: a driver's handlers may wait for work that will never end */
}

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("error", format, arguments);
    va_end(arguments);
    abandon(EXIT_BAD_INPUT);
}

void fail_with(int exit_status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("error", format, arguments);
    va_end(arguments);
    abandon(exit_status);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("note", format, arguments);
    va_end(arguments);
}

void flush_output(void) {
    if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write to standard output: %s", strerror(errno));
}

double memory_limit(void) {
    static double limit;
    if (limit) return limit;
    tw_device *host;
    tw_error *error;
    if (tw_device_open("ref", NULL, &host, &error) != TW_OK) fail("%s", tw_error_message(error));
    limit = (double)tw_device_describe(host)->memory_bytes;
    tw_device_free(host);
    return limit;
}

void require_memory(double bytes, const char *purpose) {
    if (allocated_bytes + bytes > MIB && allocated_bytes + bytes > memory_limit())
        fail_with(EXIT_DEVICE,
                  "out of memory: %.0f MiB are needed for %s beside the %.0f in use, and the limit is %.0f MiB",
                  ceil(bytes / MIB), purpose, allocated_bytes / MIB, memory_limit() / MIB);
}

void *allocate(size_t count, size_t size) {
    const double bytes = (double)count * (double)size;
    require_memory(bytes, "an array");
    const size_t overhead = sizeof(block) + ALIGNMENT;
    block *fresh = calloc(1, overhead + count * size);
    if (!fresh) fail_with(EXIT_DEVICE, "out of memory: %.0f bytes were needed", bytes);
    allocated_bytes += bytes;
    fresh->next = blocks;
    blocks = fresh;
    char *start = (char *)(fresh + 1);
    return start + -(uintptr_t)start % ALIGNMENT;
}

char *format_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = allocate(size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

const char *list_names(const char *const *names, size_t count) {
    const char *text = "";
    for (size_t i = 0; i < count && i < MAX_NAMES_SHOWN; i++)
        text = format_text("%s%s%s", text, i ? ", " : "", names[i]);
    return count > MAX_NAMES_SHOWN ? format_text("%s and %zu more", text, count - MAX_NAMES_SHOWN) : text;
}

void release_memory(void) {
    allocated_bytes = 0;
    while (blocks) {
        block *next = blocks->next;
        free(blocks);
        blocks = next;
    }
}

double now_ms(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec * 1e3 + (double)t.tv_nsec * 1e-6;
}
