/* Printing and parsing schedules, from one table of settings. */
#include "schedule/schedule.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define TW_STRATEGY_NAME(id, name) name,
static const char *const strategy_names[] = {TW_STRATEGIES(TW_STRATEGY_NAME)};

typedef struct {
    const char *name;
    tw_knob first;
    int count;
} setting;

static const setting settings[] = {
    {"block", TW_KNOB_BLOCK_ROWS, 2},   {"subgroup", TW_KNOB_SUBGROUP_ROWS, 2},
    {"thread", TW_KNOB_THREAD_ROWS, 2}, {"step", TW_KNOB_STEP, 1},
    {"split", TW_KNOB_SPLIT, 1},        {"vector", TW_KNOB_VECTOR, 1},
    {"stages", TW_KNOB_STAGES, 1},      {"staged", TW_KNOB_STAGED, 1},
    {"group", TW_KNOB_GROUP, 1},        {"matrix", TW_KNOB_MATRIX, 1},
    {"stream", TW_KNOB_STREAM, 1},
};

const char *tw_strategy_name(tw_strategy strategy) { return strategy_names[strategy]; }

const char *tw_schedule_format(tw_context *ctx, const tw_schedule *schedule) {
    tw_text text = {0};
    tw_text_printf(ctx, &text, "%s", tw_strategy_name(schedule->strategy));
    for (const setting *s = settings; s < settings + TW_COUNT(settings); s++) {
        const int *values = schedule->knobs + s->first;
        if (!values[0] && !values[s->count - 1]) continue;
        tw_text_printf(ctx, &text, " %s=%d", s->name, values[0]);
        if (s->count == 2) tw_text_printf(ctx, &text, "x%d", values[1]);
    }
    const tw_tiling *tiling = &schedule->tiling;
    for (int i = 0; i < tiling->size_count; i++)
        tw_text_printf(ctx, &text, "%s%" PRId64, i ? "," : " tile=", tiling->sizes[i]);
    for (int i = 0; i < tiling->order_count; i++)
        tw_text_printf(ctx, &text, "%s%d", i ? "," : " order=", tiling->order[i]);
    return text.chars;
}

static _Noreturn void refuse(tw_context *ctx, const char *word, const char *reason) {
    tw_raise(ctx, TW_INVALID, TW_NOWHERE, "'%.60s' in the schedule %s", word, reason);
}

/* Reads the numbers after the '=' of `word` and returns how many there were. */
static int parse_numbers(tw_context *ctx, const char *word, char separator, int64_t limit,
                         int64_t numbers[TW_MAX_LOOPS]) {
    const char *at = strchr(word, '=');
    for (int count = 0; count < TW_MAX_LOOPS && isdigit((unsigned char)at[1]);) {
        char *end;
        numbers[count] = strtoll(at + 1, &end, 10);
        if (numbers[count++] > limit) refuse(ctx, word, "is too large");
        if (!*end) return count;
        if (*end != separator) break;
        at = end;
    }
    refuse(ctx, word, tw_format(ctx, "needs whole numbers separated by '%c'", separator));
}

static bool sets(const char *word, const char *name) {
    return !strncmp(word, name, strlen(name)) && word[strlen(name)] == '=';
}

static void parse_setting(tw_context *ctx, const char *word, tw_schedule *schedule) {
    int64_t numbers[TW_MAX_LOOPS];
    tw_tiling *tiling = &schedule->tiling;
    if (sets(word, "tile")) {
        tiling->size_count = parse_numbers(ctx, word, ',', TW_MAX_SIZE, tiling->sizes);
        return;
    }
    if (sets(word, "order")) {
        tiling->order_count = parse_numbers(ctx, word, ',', TW_MAX_LOOPS - 1, numbers);
        for (int i = 0; i < tiling->order_count; i++) tiling->order[i] = (int)numbers[i];
        return;
    }
    for (const setting *s = settings; s < settings + TW_COUNT(settings); s++) {
        if (!sets(word, s->name)) continue;
        if (parse_numbers(ctx, word, 'x', TW_MAX_KNOB, numbers) != s->count)
            refuse(ctx, word, s->count == 2 ? "needs ROWSxCOLUMNS" : "needs one number");
        for (int i = 0; i < s->count; i++) schedule->knobs[s->first + i] = (int)numbers[i];
        return;
    }
    tw_text names = {0};
    for (int i = 0; i < TW_COUNT(settings); i++) tw_text_printf(ctx, &names, "%s, ", settings[i].name);
    refuse(ctx, word, tw_format(ctx, "is no setting; those are %stile and order, as NAME=VALUE", names.chars));
}

tw_schedule tw_schedule_parse(tw_context *ctx, const char *text) {
    static const char spaces[] = " \t\r\n";
    char *rest;
    const char *word = strtok_r(tw_format(ctx, "%s", text), spaces, &rest);
    tw_schedule schedule = {0};
    while (word && schedule.strategy < TW_STRATEGY_COUNT && strcmp(word, strategy_names[schedule.strategy]) != 0)
        schedule.strategy++;
    if (!word || schedule.strategy == TW_STRATEGY_COUNT)
        refuse(ctx, word ? word : "", "is no strategy; it starts with map, reduce, contract or attention");
    while ((word = strtok_r(NULL, spaces, &rest))) parse_setting(ctx, word, &schedule);
    return schedule;
}
