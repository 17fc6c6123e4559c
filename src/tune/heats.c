/* The search for one kernel: heats of candidates that are compiled side by side, and then, while nothing compiles,
 * checked and timed one after another. */
#include "runtime/parallel.h"
#include "tune/key.h"
#include "tune/tuner.h"

#include <math.h>
#include <string.h>

enum { LARGEST_HEAT = 16, MOST_SAMPLES = 7 };
/* Source this many times the default's, and of some size, would take the compiler longer than it could be worth. */
enum { LONGEST_SOURCE = 4, SHORT_SOURCE_BYTES = 16 << 10 };
static const double final_share = 0.08; /* of the kernel's time, for rounds beyond the least */

typedef struct {
    tw_contest *contest;
    tw_map identities; /* of the candidates so far */
    tw_candidate *heat;
    int count;
} heats;

static double fastest_ms(const tw_contest *c) {
    const tw_observations seen = tw_search_observations(c->search);
    return seen.count ? seen.items[0].ms : INFINITY;
}

/* The least of a few samples. The more there have been, the nearer to the fastest it must be to earn another. */
static tw_measurement time_slot(tw_contest *c, int slot) {
    tw_measurement least = {.ms = INFINITY};
    for (int samples = 1; samples <= MOST_SAMPLES; samples++) {
        const tw_measurement m = tw_bench_time(&c->tuner->bench, slot);
        if (m.outcome) return m;
        least.ms = fmin(least.ms, m.ms);
        if (least.ms > fastest_ms(c) * (1 + 0.6 / samples)) break;
        if (samples >= 2 && samples * m.ms / 1e3 > c->compile_seconds) break;
    }
    return least;
}

static void try_candidate(tw_contest *c, const tw_candidate *candidate) {
    tw_measurement m = tw_bench_check(c->maker.ctx, &c->tuner->bench, 1, candidate);
    if (!m.outcome) m = time_slot(c, 1);
    if (!m.outcome) TW_PUSH(c->maker.ctx, c->passed, candidate);
    c->result->tried++;
    tw_search_learn(c->search, &candidate->schedule, m.outcome ? INFINITY : m.ms);
    tw_note_trial(c, &candidate->schedule, &m);
}

static bool is_new_code(heats *h, const tw_candidate *candidate) {
    return tw_map_visit(h->contest->maker.ctx, &h->identities, (const void *)(uintptr_t)(candidate->identity | 1));
}

static bool add_to_heat(const tw_schedule *schedule, void *data) {
    heats *h = data;
    tw_contest *c = h->contest;
    tw_candidate *candidate = &h->heat[h->count];
    const tw_status status = tw_make_candidate(&c->maker, schedule, candidate, NULL);
    if (status == TW_NO_MEMORY) tw_raise(c->maker.ctx, status, TW_NOWHERE, "out of memory");
    const bool fits =
        !status && strlen(candidate->source) <= LONGEST_SOURCE * strlen(c->standard.source) + SHORT_SOURCE_BYTES;
    c->result->unfit += !fits;
    if (!fits || !is_new_code(h, candidate)) return tw_tuner_seconds(c->tuner) > c->deadline;
    h->count++;
    return true;
}

static void time_default(tw_contest *c, tw_schedule schedule) {
    tw_context *ctx = c->maker.ctx;
    tw_tuner *t = c->tuner;
    const double start = tw_tuner_seconds(t);
    tw_require(ctx, tw_make_candidate(&c->maker, &schedule, &c->standard, &t->error), &t->error);
    tw_compile_candidates(&c->maker, 1, &c->standard);
    if (c->standard.failure) tw_raise(ctx, TW_DEVICE_FAILED, TW_NOWHERE, "%s", c->standard.failure);
    c->compile_seconds = tw_tuner_seconds(t) - start;
    tw_bench_prepare(ctx, &t->bench, c->maker.subject, &c->standard);

    const tw_measurement m = time_slot(c, 0);
    if (m.outcome) tw_raise(ctx, m.status, TW_NOWHERE, "the default schedule could not be timed: %s", m.reason);
    c->result->schedule = c->result->default_schedule = tw_schedule_format(ctx, &schedule);
    c->result->ms = c->result->default_ms = m.ms;
    tw_note_trial(c, &schedule, &m);
}

static void recall_trials(tw_contest *c) {
    const tw_trial_list trials = tw_store_trials(c->maker.ctx, c->tuner->call->device->store, &c->maker.subject->key);
    TW_EACH (trial, trials) {
        tw_schedule schedule;
        if (!tw_read_stored_schedule(c->maker.ctx, trial->schedule, &schedule) ||
            tw_same_schedule(&schedule, &c->standard.schedule))
            continue;
        const bool is_ok = !strcmp(trial->outcome, tw_trial_outcome_name(TW_TRIAL_OK)) && trial->ms > 0;
        tw_search_learn(c->search, &schedule, is_ok ? trial->ms : INFINITY);
    }
}

/* The search starts from the caller's schedule; or else from the default, and the winner for the nearest sizes. */
static void start_search(heats *h) {
    tw_contest *c = h->contest;
    tw_context *ctx = c->maker.ctx;
    const tw_call *call = c->tuner->call;
    const bool is_given = call->instance->dispatches[c->maker.subject->variants.items[0]->dispatch].takes_schedule;
    const tw_schedule usual = tw_default_schedule(ctx, c->maker.dispatch, c->maker.lowering, NULL);
    tw_schedule first = is_given ? call->program->options.schedule : usual;
    const tw_search_space space =
        tw_space_around(ctx, c->maker.lowering, first.strategy == usual.strategy ? &usual : &first);
    c->result->space = tw_space_size(&space);
    c->search = tw_search_create(ctx, &space, c->settings);
    time_default(c, usual);
    recall_trials(c);
    if (!is_given) {
        tw_search_learn(c->search, &first, c->result->default_ms);
        is_new_code(h, &c->standard);
        double distance;
        const tw_tuning_record *nearest =
            tw_nearest_record(ctx, call->device->store, &c->maker.subject->key, &distance);
        if (c->settings.is_random || !nearest || !tw_read_stored_schedule(ctx, nearest->schedule, &first)) return;
    }
    if (tw_search_visit(c->search, &first)) add_to_heat(&first, h);
}

/* When the search must end for the final to fit. */
static double closing_time(const tw_contest *c) {
    const tw_bench *bench = &c->tuner->bench;
    const double round = TW_WORKER_SLOTS * tw_bench_sample_seconds(bench, 0);
    const double race = fmax((TW_LEAST_ROUNDS + 1) * round, fmin(TW_MOST_ROUNDS * round, final_share * c->seconds));
    return c->deadline - TW_FINALISTS * bench->check_seconds - race - c->compile_seconds - c->tuner->check_seconds;
}

static bool is_over(const tw_contest *c, double seconds_needed) {
    return c->tuner->is_stopped || (c->result->tried && tw_tuner_seconds(c->tuner) + seconds_needed > closing_time(c));
}

void tw_search_schedules(tw_contest *c) {
    const int size = (int)tw_min(tw_core_count(), LARGEST_HEAT);
    heats h = {c, .heat = TW_NEW(c->maker.ctx, tw_candidate, size)};
    start_search(&h);
    for (bool has_more = true; has_more && !is_over(c, c->compile_seconds);) {
        while (h.count < size && has_more && !is_over(c, 0)) has_more = tw_search_offer(c->search, add_to_heat, &h);
        tw_compile_candidates(&c->maker, h.count, h.heat);
        for (int i = 0; i < h.count && !is_over(c, 0); i++) try_candidate(c, &h.heat[i]);
        h = (heats){c, h.identities, TW_NEW(c->maker.ctx, tw_candidate, size)};
    }
}
