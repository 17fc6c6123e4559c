/* An error's message, and a window on the source line that it points at. */
#include "cli/session/diagnostic.h"

#include "cli/data/report.h"

#include <string.h>

enum { CONTEXT_BYTES = 100 }; /* on each side of the caret: a line of weights can take hundreds of megabytes */

int exit_status_of(tw_status status) {
    if (status == TW_OK) return 0;
    if (status == TW_MISMATCH) return EXIT_MISMATCH;
    return status == TW_INVALID || status == TW_UNSUPPORTED ? EXIT_BAD_INPUT : EXIT_DEVICE;
}

static bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

/* As for the reader, a line ends at LF, CRLF or CR. */
static const char *line_end(const char *at, const char *end) {
    while (at < end && *at != '\n' && *at != '\r') at++;
    return at;
}

static const char *find_line(file_contents source, uint32_t number) {
    const char *line = source.bytes, *end = line + source.size;
    if (source.size >= 3 && memcmp(line, "\xef\xbb\xbf", 3) == 0) line += 3;
    for (; number > 1; number--) {
        if ((line = line_end(line, end)) == end) return NULL;
        line += end - line >= 2 && memcmp(line, "\r\n", 2) == 0 ? 2 : 1;
    }
    return line;
}

static void print_window(const char *line, size_t length, size_t caret) {
    size_t from = caret > CONTEXT_BYTES ? caret - CONTEXT_BYTES : 0;
    size_t to = length - caret > CONTEXT_BYTES ? caret + CONTEXT_BYTES : length;
    while (from < caret && continues_character(line[from])) from++;
    while (to > caret && to < length && continues_character(line[to])) to--;

    char shown[2 * CONTEXT_BYTES + 1], margin[CONTEXT_BYTES + 1];
    int shown_size = 0, margin_size = 0;
    for (size_t i = from; i < to; i++) {
        const bool is_control = ((unsigned char)line[i] < ' ' && line[i] != '\t') || line[i] == 0x7f;
        shown[shown_size++] = is_control ? '?' : line[i];
        if (i < caret && !continues_character(line[i])) margin[margin_size++] = line[i] == '\t' ? '\t' : ' ';
    }
    fprintf(stderr, "%s%.*s%s\n%s%.*s^\n", from ? "..." : "", shown_size, shown, to < length ? "..." : "",
            from ? "   " : "", margin_size, margin);
}

void print_error(const tw_error *error, file_contents source) {
    fflush(stdout);
    const uint32_t number = tw_error_line(error), column = tw_error_column(error) ? tw_error_column(error) : 1;
    if (number == 0 || !source.name) {
        fprintf(stderr, "tilewright: error: %s\n", tw_error_message(error));
        return;
    }
    fprintf(stderr, "%s:%u:%u: error: %s\n", source.name, number, column, tw_error_message(error));
    const char *line = find_line(source, number), *end = source.bytes + source.size;
    if (!line) return;
    const size_t needed = (size_t)column + CONTEXT_BYTES + 1; /* the rest may be gigabytes that were never read */
    if ((size_t)(end - line) > needed) end = line + needed;
    const size_t length = (size_t)(line_end(line, end) - line);
    const bool is_text = !memchr(line, '\0', length < CONTEXT_BYTES ? length : CONTEXT_BYTES);
    if (length && is_text) print_window(line, length, column - 1 < length ? column - 1 : length);
}
