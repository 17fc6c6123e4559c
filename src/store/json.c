/* Tuning records as JSON lines, for moving them between machines. */
#include "store/store.h"

#include "schedule/schedule.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINE_BYTES = 65536 };

typedef struct {
    const char *line;
    tw_text *text;
} addition;

static void add_line(tw_context *ctx, void *data) {
    addition *a = data;
    tw_text_printf(ctx, a->text, "%s\n", a->line);
}

const char *tw_format_records(tw_context *ctx, tw_record_list records) {
    tw_text text = {0};
    TW_EACH (r, records) {
        json_t *object = json_pack("{s:i, s:s, s:s, s:s, s:s, s:b, s:f, s:f}", "version", TW_STORE_VERSION, "device",
                                   r->key.device, "structure", r->key.structure, "sizes", r->key.sizes, "schedule",
                                   r->schedule, "is_default", r->is_default, "ms", r->ms, "default_ms", r->default_ms);
        char *line = json_dumps(object, 0);
        json_decref(object);
        bool is_added = line && !tw_protect(ctx, add_line, &(addition){line, &text}, NULL);
        free(line);
        if (!is_added) tw_raise_no_memory(ctx);
    }
    return text.chars ? text.chars : "";
}

static void parse_schedule(tw_context *ctx, void *text) { tw_schedule_parse(ctx, text); }

/* Or a record that nothing can use would take the place of a slower one that works. */
static void require_schedule(tw_context *ctx, const char *text, tw_loc loc) {
    tw_error *error = NULL;
    const tw_status status = tw_protect(ctx, parse_schedule, (void *)text, &error);
    if (!status) return;
    char cause[256];
    snprintf(cause, sizeof cause, "%s", tw_error_message(error));
    tw_error_free(error);
    tw_raise(ctx, status, loc, "%s", cause);
}

/* `strings` has room for the whole line, so nothing is raised while jansson's object is alive. */
static tw_tuning_record parse_record(tw_context *ctx, const char *line, size_t size, uint32_t number) {
    char *strings = TW_NEW(ctx, char, size + 1);
    tw_tuning_record r = {0};
    int version = 0, is_default = 0;
    json_error_t problem;
    json_t *object = json_loadb(line, size, JSON_REJECT_DUPLICATES, &problem);
    bool is_whole = object && !json_unpack_ex(object, &problem, 0, "{s:i, s:s, s:s, s:s, s:s, s:b, s:F, s:F}",
                                              "version", &version, "device", &r.key.device, "structure",
                                              &r.key.structure, "sizes", &r.key.sizes, "schedule", &r.schedule,
                                              "is_default", &is_default, "ms", &r.ms, "default_ms", &r.default_ms);
    const char **texts[] = {&r.key.device, &r.key.structure, &r.key.sizes, &r.schedule};
    for (int i = 0; i < TW_COUNT(texts) && is_whole; i++) {
        const char *text = *texts[i];
        *texts[i] = strings;
        strings = stpcpy(strings, text) + 1;
    }
    tw_loc loc = {number, object ? 1 : (uint32_t)tw_max(problem.column, 1)};
    json_decref(object);
    if (version > TW_STORE_VERSION)
        tw_raise(ctx, TW_INVALID, loc, "this record has version %d, which needs a newer tilewright", version);
    if (!is_whole) tw_raise(ctx, TW_INVALID, loc, "not a tuning record: %s", problem.text);
    if (r.ms <= 0 || r.default_ms <= 0) tw_raise(ctx, TW_INVALID, loc, "a tuning record's times must be positive");
    r.schedule = tw_respell_schedule(ctx, r.key.device, r.schedule);
    require_schedule(ctx, r.schedule, loc);
    r.is_default = is_default;
    return r;
}

static bool is_blank(const char *line, const char *end) {
    while (line < end && (*line == ' ' || *line == '\t' || *line == '\r')) line++;
    return line == end;
}

tw_record_list tw_parse_records(tw_context *ctx, const char *text, size_t size) {
    tw_record_list records = {0};
    size_t at = size >= 3 && !memcmp(text, "\xEF\xBB\xBF", 3) ? 3 : 0;
    for (uint32_t number = 1; at < size; number++) {
        const char *line = text + at,
                   *newline = memchr(line, '\n', (size_t)tw_min((int64_t)(size - at), MAX_LINE_BYTES + 1));
        size_t length = newline ? (size_t)(newline - line) : size - at;
        if (length > MAX_LINE_BYTES)
            tw_raise(ctx, TW_UNSUPPORTED, (tw_loc){number, 1},
                     "this line is longer than the limit of %d bytes for a tuning record", MAX_LINE_BYTES);
        if (!is_blank(line, line + length)) TW_PUSH(ctx, records, parse_record(ctx, line, length, number));
        at += length + 1;
    }
    return records;
}
