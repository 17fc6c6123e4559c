/* Stores and exports may hold schedules in which `staged`, `step`, `group` and a block's columns mean different things
 * to each strategy. None of those uses is a setting now, so respelling a current schedule changes nothing. */
#include "store/store.h"

#include "schedule/schedule.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *text;
    bool is_cpu;
} respelling;

static void move(int *knobs, tw_knob from, tw_knob to) {
    if (knobs[from]) knobs[to] = knobs[from];
    knobs[from] = 0;
}

static void respell(tw_context *ctx, void *data) {
    static const char staged_word[] = " staged=";
    respelling *r = data;
    const char *at = strstr(r->text, staged_word);
    char *rest = NULL;
    const long staged = at ? strtol(at + strlen(staged_word), &rest, 10) : 0;
    tw_schedule s = tw_schedule_parse(ctx, at ? tw_format(ctx, "%.*s%s", (int)(at - r->text), r->text, rest) : r->text);
    int *knobs = s.knobs;
    if (s.strategy == TW_STRATEGY_MAP) {
        move(knobs, TW_KNOB_STEP, TW_KNOB_BATCH);
        knobs[TW_KNOB_TRANSPOSE] |= staged != 0;
    } else if (s.strategy == TW_STRATEGY_REDUCE) {
        move(knobs, TW_KNOB_STEP, TW_KNOB_REUSE);
        if (r->is_cpu) move(knobs, TW_KNOB_BLOCK_COLUMNS, TW_KNOB_SWEEP);
        knobs[TW_KNOB_KEEP] |= staged != 0;
    } else if (s.strategy == TW_STRATEGY_CONTRACT) {
        if (r->is_cpu) move(knobs, TW_KNOB_GROUP, TW_KNOB_RUN);
        if (staged > 0) knobs[r->is_cpu ? TW_KNOB_PANELS : TW_KNOB_PREPACK] = (int)tw_min(staged, TW_WINDOWED);
    } else {
        move(knobs, TW_KNOB_GROUP, TW_KNOB_PERSISTENT);
    }
    tw_drop_unused_knobs(NULL, s.strategy, r->is_cpu, knobs);
    r->text = tw_schedule_format(ctx, &s);
}

static bool starts(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

const char *tw_respell_schedule(tw_context *ctx, const char *device, const char *schedule) {
    respelling r = {schedule, !starts(device, "cuda") && (!starts(device, "opencl") || starts(device, "opencl cpu"))};
    if (tw_protect(ctx, respell, &r, NULL) == TW_NO_MEMORY) tw_raise_no_memory(ctx);
    return r.text;
}
