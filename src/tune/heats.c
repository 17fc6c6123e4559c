/* The search for one kernel: heats of candidates that are compiled side by side, and then, while nothing compiles,
 * checked and timed one after another. */
#include "runtime/program/tuning_key.h"
#include "support/parallel.h"
#include "tune/tuner.h"

#include <math.h>
#include <string.h>

enum { LARGEST_HEAT = 16, DEFAULT_SAMPLES = 5, MOST_PAIRS = 15, MOST_UNFIT = 256 };
/* Source this many times the default's, and of some size, would take the compiler longer than it could be worth. */
enum { LONGEST_SOURCE = 4, SHORT_SOURCE_BYTES = 16 << 10 };
static const double final_share = 0.12; /* of the kernel's time, if the least rounds take less */
static const double steady = 1.02;      /* the spread of three samples that need no more */

typedef struct {
    tw_contest *contest;
    tw_map identities; /* of the candidates so far */
    tw_candidate *heat;
    int count;
    double compile_seconds; /* that the last heat took */
} heats;

static double fastest_ms(const tw_contest *c) {
    const tw_observations seen = tw_search_observations(c->search);
    return seen.count ? seen.items[0].ms : INFINITY;
}

/* A machine's speed drifts, so a candidate takes turns with the default, and its time is a multiple of the default's.
 * The more turns it has had, the nearer to the fastest it must be to earn another. */
static tw_measurement time_candidate(tw_contest *c) {
    tw_bench *bench = &c->tuner->bench;
    const double start = tw_tuner_seconds(c->tuner);
    double ratios[MOST_PAIRS], least = INFINITY, most = 0;
    for (int pairs = 1;; pairs++) {
        const tw_measurement standard = tw_bench_time(bench, 0);
        tw_measurement m = standard.outcome ? standard : tw_bench_time(bench, 1);
        if (m.outcome) return m;
        const double ratio = ratios[pairs - 1] = m.ms / standard.ms;
        least = fmin(least, ratio);
        most = fmax(most, ratio);
        m.ms = tw_median(pairs, ratios) * c->result->default_ms;
        if (pairs == MOST_PAIRS || m.ms > fastest_ms(c) * (1 + 0.5 / pairs) || (pairs >= 3 && most < steady * least) ||
            tw_tuner_seconds(c->tuner) - start > c->compile_seconds)
            return m;
    }
}

static void try_candidate(tw_contest *c, const tw_candidate *candidate) {
    tw_measurement m = tw_bench_check(c->maker.ctx, &c->tuner->bench, 1, candidate);
    if (!m.outcome) m = time_candidate(c);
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

    double samples[DEFAULT_SAMPLES], spent = 0;
    int count = 0;
    while (count < DEFAULT_SAMPLES && spent <= c->compile_seconds) {
        const tw_measurement m = tw_bench_time(&t->bench, 0);
        if (m.outcome) tw_raise(ctx, m.status, TW_NOWHERE, "the default schedule could not be timed: %s", m.reason);
        samples[count++] = m.ms;
        spent += m.ms / 1e3;
    }
    c->result->schedule = c->result->default_schedule = tw_schedule_format(ctx, &schedule);
    c->result->ms = c->result->default_ms = tw_median(count, samples);
    t->shortest_contest = 2 * c->compile_seconds + tw_final_seconds(c, 2, TW_LEAST_ROUNDS);
}

static bool is_ok(const tw_tuning_trial *trial) {
    return !strcmp(trial->outcome, tw_trial_outcome_name(TW_TRIAL_OK)) && trial->ms > 0;
}

static void recall_trials(tw_contest *c, tw_strategy strategy) {
    const tw_trial_list trials = tw_store_trials(c->maker.ctx, c->tuner->call->device->store, &c->maker.subject->key);
    c->stored_scale = 1;
    TW_EACH (trial, trials)
        if (is_ok(trial) && !strcmp(trial->schedule, c->result->default_schedule))
            c->stored_scale = trial->ms / c->result->default_ms;
    TW_EACH (trial, trials) {
        tw_schedule schedule;
        if (tw_read_stored_schedule(c->maker.ctx, trial->schedule, &schedule) && schedule.strategy == strategy &&
            !tw_same_schedule(&schedule, &c->standard.schedule))
            tw_search_learn(c->search, &schedule, is_ok(trial) ? trial->ms / c->stored_scale : INFINITY);
    }
}

/* The search starts from the caller's schedule, and is then not told of the default; or else from the default, and the
 * winner for the nearest sizes. */
static void start_search(heats *h) {
    tw_contest *c = h->contest;
    tw_context *ctx = c->maker.ctx;
    const tw_call *call = c->tuner->call;
    const bool is_given = call->instance->dispatches[c->maker.subject->variants.items[0]->dispatch].takes_schedule;
    const tw_schedule usual = tw_default_schedule(ctx, c->maker.dispatch, c->maker.lowering, NULL);
    tw_schedule first =
        is_given ? tw_complete_schedule(ctx, c->maker.dispatch, c->maker.lowering, &call->program->options.schedule)
                 : usual;
    const tw_schedule_space space = tw_space_of(ctx, c->maker.dispatch, c->maker.lowering, c->maker.subject->symbols,
                                                first.strategy == usual.strategy ? &usual : &first);
    c->result->space = tw_space_size(&space);
    c->search = tw_search_create(ctx, &space, c->settings);
    time_default(c, usual);
    recall_trials(c, first.strategy);
    tw_note_trial(c, &usual, &(tw_measurement){.ms = c->result->default_ms});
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

static bool is_over(const tw_contest *c, double seconds_needed) {
    const double least = tw_final_seconds(c, c->result->tried_before ? 2 : 1, TW_LEAST_ROUNDS);
    const double ample = fmin(tw_final_seconds(c, TW_FINALISTS, TW_MOST_ROUNDS), final_share * c->seconds);
    const bool has_begun = c->result->tried || c->result->unfit > MOST_UNFIT;
    return c->tuner->is_stopped ||
           (has_begun && tw_tuner_seconds(c->tuner) + seconds_needed + fmax(least, ample) > c->deadline);
}

static void run_heat(heats *h) {
    tw_contest *c = h->contest;
    const double start = tw_tuner_seconds(c->tuner);
    tw_compile_candidates(&c->maker, h->count, h->heat);
    h->compile_seconds = tw_tuner_seconds(c->tuner) - start;
    for (int i = 0; i < h->count && !is_over(c, 0); i++) try_candidate(c, &h->heat[i]);
}

void tw_search_schedules(tw_contest *c) {
    const int size = (int)tw_min(tw_core_count(), LARGEST_HEAT);
    heats h = {c, .heat = TW_NEW(c->maker.ctx, tw_candidate, size)};
    start_search(&h);
    for (bool has_more = true; has_more && !is_over(c, h.compile_seconds);) {
        while (h.count < size && has_more && !is_over(c, h.compile_seconds))
            has_more = tw_search_offer(c->search, add_to_heat, &h);
        run_heat(&h);
        h.heat = TW_NEW(c->maker.ctx, tw_candidate, size);
        h.count = 0;
    }
}
