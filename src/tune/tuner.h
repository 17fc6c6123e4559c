/* The tuner's state, and the stages that each kernel goes through. They all raise in the kernel's context. */
#ifndef TW_TUNE_TUNER_H
#define TW_TUNE_TUNER_H

#include "check/check.h"
#include "tune/bench.h"
#include "tune/search.h"

struct tw_tuning {
    tw_context *ctx; /* in which this lives */
    TW_LIST(tw_tuned_kernel) kernels;
};

typedef struct {
    tw_call *call;
    tw_tune_options options;
    tw_tuning *report;
    tw_context *subjects_ctx;
    int64_t start;
    bool is_stopped;
    tw_bench bench;
    tw_validator *validator; /* NULL if the budget does not allow for the reference */
    double run_seconds;      /* that the kernels of one run of the program take */
    double check_seconds;    /* that checking the whole program against the reference takes */
    double shortest_contest; /* the seconds that the last kernel needed for one candidate and its verdict */
    tw_error *error;         /* for tw_require */
} tw_tuner;

/* The tuning of one kernel. */
typedef struct {
    tw_tuner *tuner;
    tw_tuned_kernel *result;
    tw_search_settings settings;
    double seconds, deadline; /* that it has, the verdict included; and when they end, from the start of all */

    tw_candidate_maker maker;
    tw_candidate standard;  /* the default schedule */
    double compile_seconds; /* that it took */
    /* Times are kept as they would have been in the kernel's first tuning: multiplied by this, the default's time then
     * over its time now. */
    double stored_scale;
    tw_search *search;
    TW_LIST(const tw_candidate *) passed; /* the candidates that this tuning found ok */
} tw_contest;

enum { TW_FINALISTS = TW_WORKER_SLOTS - 1, TW_LEAST_ROUNDS = 5, TW_MOST_ROUNDS = 101 };

/* Times the default schedule, and then candidates while there is time. */
void tw_search_schedules(tw_contest *contest);
/* Races the fastest against the default, checks the winner against the reference, and saves the verdict. */
void tw_hold_final(tw_contest *contest);
/* About how long that takes, with so many finalists beside the default. */
double tw_final_seconds(const tw_contest *contest, int finalists, int rounds);

/* Whether `ms` is below `default_ms` by more than their noise; each has a sample from each round. */
bool tw_is_clearly_faster(int rounds, const double *ms, const double *default_ms);

/* For those stages */

double tw_median(int count, const double *values); /* of at most TW_MOST_ROUNDS */
double tw_tuner_seconds(const tw_tuner *tuner);
bool tw_same_schedule(const tw_schedule *a, const tw_schedule *b);
/* Runs the whole program between guard bands, compares it with the reference if there is a validator, and notes how
 * long that took. A failure is left in tuner->error. */
tw_status tw_check_program(tw_tuner *tuner);
/* Saves the trial and reports it. */
void tw_note_trial(tw_contest *contest, const tw_schedule *schedule, const tw_measurement *measurement);

/* Makes tuner->report in `ctx`. The caller releases what the tuner then holds. */
void tw_tune_program(tw_context *ctx, void *tuner);

#endif
