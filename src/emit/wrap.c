/* Breaks long lines of C without changing what they mean: between tokens, or inside a string, which becomes two. */
#include "emit/template.h"

#include <string.h>

enum { MAX_COLUMNS = 160, HANGING_INDENT = 4, MAX_INDENT = 60, LONGEST_ENDING = 3 };

typedef struct {
    int size; /* of what stays on the line; 0 when there is no place to break */
    bool is_in_string;
} line_break;

/* The last place within `room`: after a comma or before a colon if that fills half of it, else at any space. */
static line_break find_break(const char *line, int room, bool is_in_string) {
    line_break any = {0}, clean = {0};
    for (int i = 0; i < room; i++) {
        if (is_in_string && line[i] == '\\')
            i++;
        else if (line[i] == '"')
            is_in_string = !is_in_string;
        else if (is_in_string ? line[i] == ' ' || line[i] == ',' : line[i] == ' ' && i > 0) {
            any = (line_break){i + is_in_string, is_in_string};
            if (!is_in_string && (line[i - 1] == ',' || line[i + 1] == ':')) clean = any;
        }
    }
    return clean.size > room / 2 ? clean : any;
}

static void wrap_line(tw_context *ctx, tw_text *out, const char *line, const char *end) {
    int indent = (int)strspn(line, " ");
    line += indent;
    indent = (int)tw_min(indent, MAX_INDENT);
    const int hanging = indent + HANGING_INDENT;
    const bool is_comment = line[0] == '/' && line[1] == '/';
    const bool is_directive = *line == '#' || end[-1] == '\\' || (out->size > 1 && out->chars[out->size - 2] == '\\');
    for (line_break at = {0}, last = {0};; last = at, indent = hanging) {
        const char *opening = is_comment && last.size ? "//" : "";
        tw_text_printf(ctx, out, "%-*s%s", indent, opening, last.is_in_string ? "\"" : "");
        const int room = MAX_COLUMNS - indent - last.is_in_string;
        at = end - line > room ? find_break(line, room - LONGEST_ENDING, last.is_in_string) : (line_break){0};
        if (!at.size) break;
        tw_text_printf(ctx, out, "%.*s%s%s\n", at.size, line, at.is_in_string ? "\"" : "", is_directive ? " \\" : "");
        line += at.size + !at.is_in_string;
    }
    tw_text_append(ctx, out, line, (size_t)(end - line));
}

void tw_append_wrapped(tw_context *ctx, tw_text *out, const char *text) {
    const char *done = text;
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        if (end - text <= MAX_COLUMNS) continue;
        tw_text_append(ctx, out, done, (size_t)(text - done));
        wrap_line(ctx, out, text, end);
        done = end;
    }
    tw_text_append(ctx, out, done, strlen(done));
}
