/* tilewright bench: the time of the whole program, with its data on the device, and each kernel's part. */
#include "cli/command.h"
#include "cli/data/files.h"
#include "cli/data/report.h"
#include "cli/session/outcome.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LEAST_REPEATS = 3, MOST_REPEATS = 1000000, PROFILED_RUNS = 5 };
static const double warm_up_share = 0.1; /* of the time; clocks and caches take a while to settle */

typedef struct {
    double median_ms, min_ms;
    double wall_ms; /* the median of calls as the host sees them, with warm caches */
    int64_t repeats;
    bool is_device_time, is_cold;
} timing;

static double time_run(session *s) {
    require(s, tw_call_time(s->call, s->settings->caches, &s->error));
    return tw_call_statistics(s->call)->ms;
}

static double time_call(session *s) {
    const double start = now_ms();
    require(s, tw_call_run(s->call, &s->error));
    return now_ms() - start;
}

static int by_value(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Takes from `least` to `most` samples, for about `budget_ms` on the host's clock. */
static timing sample(session *s, double (*measure)(session *), int64_t least, int64_t most, double budget_ms) {
    double *times = allocate((size_t)most, sizeof *times);
    int64_t count = 0;
    for (const double end = now_ms() + budget_ms; count < most && (count < least || now_ms() < end);)
        times[count++] = measure(s);
    qsort(times, (size_t)count, sizeof *times, by_value);
    return (timing){(times[(count - 1) / 2] + times[count / 2]) / 2, times[0], .repeats = count};
}

static timing time_program(session *s) {
    const int64_t asked = s->settings->repeats;
    const double budget_ms = asked ? 0 : s->settings->seconds > 0 ? 1e3 * s->settings->seconds : 1e3;
    tw_call_set_trace(s->call, TW_TRACE_OFF);
    const double warm = now_ms() + warm_up_share * budget_ms;
    do time_run(s);
    while (now_ms() < warm);

    timing t = sample(s, time_run, asked ? asked : LEAST_REPEATS, asked ? asked : MOST_REPEATS, budget_ms);
    t.is_device_time = tw_call_statistics(s->call)->is_device_time;
    t.is_cold = tw_call_statistics(s->call)->is_cold;
    t.wall_ms = t.is_device_time || t.is_cold
                    ? sample(s, time_call, t.repeats < LEAST_REPEATS ? t.repeats : LEAST_REPEATS, t.repeats,
                             warm_up_share * budget_ms)
                          .median_ms
                    : t.median_ms;
    return t;
}

static int slowest_first(const void *a, const void *b) {
    return by_value(&((const kernel_row *)b)->info.ms, &((const kernel_row *)a)->info.ms);
}

/* Marks between kernels keep those apart, so these runs are separate from those that time the program. */
static kernel_list rank_kernels(session *s, int64_t repeats) {
    tw_call_set_trace(s->call, TW_TRACE_TIMES);
    time_run(s);
    const kernel_list best = list_kernels(s);
    for (int64_t run = 1; run < PROFILED_RUNS && run < repeats / LEAST_REPEATS; run++) {
        time_run(s);
        const kernel_list next = list_kernels(s);
        for (int64_t i = 0; i < best.count && i < next.count; i++)
            if (next.items[i].info.ms < best.items[i].info.ms) best.items[i] = next.items[i];
    }
    qsort(best.items, (size_t)best.count, sizeof *best.items, slowest_first);
    return best;
}

static json_t *trace_event(const char *name, double start_ms, double ms, int track, json_t *details) {
    return require_json(json_pack("{s:s, s:s, s:f, s:f, s:i, s:i, s:o}", "name", name, "ph", "X", "ts", 1e3 * start_ms,
                                  "dur", 1e3 * ms, "pid", 1, "tid", track, "args", details));
}

static json_t *trace_label(const char *kind, int track, const char *name) {
    return require_json(json_pack("{s:s, s:s, s:i, s:i, s:{s:s}}", "name", kind, "ph", "M", "pid", 1, "tid", track,
                                  "args", "name", name));
}

/* The last run, whose kernels were timed, in the Trace Event Format. */
static void write_trace(const session *s) {
    enum { RUN_TRACK = 1, KERNEL_TRACK };
    const tw_statistics *run = tw_call_statistics(s->call);
    json_t *events = require_json(
        json_pack("[o, o, o, o]", trace_label("process_name", RUN_TRACK, tw_device_describe(s->device)->id),
                  trace_label("thread_name", RUN_TRACK, "program"), trace_label("thread_name", KERNEL_TRACK, "kernels"),
                  trace_event(tw_module_interface(s->module)->name, 0, run->ms, RUN_TRACK,
                              json_pack("{s:s}", "caches", run->is_cold ? "cold" : "warm"))));
    const tw_launch_info *launch;
    for (int64_t i = 0; (launch = tw_call_launch(s->call, i)); i++) {
        json_t *details = json_pack("{s:i, s:s, s:I, s:s, s:I}", "kernel", launch->kernel, "op", launch->op, "line",
                                    (json_int_t)launch->line, "schedule", launch->schedule, "workgroups",
                                    (json_int_t)launch->workgroups);
        if (json_array_append_new(events,
                                  trace_event(launch->name, launch->start_ms, launch->ms, KERNEL_TRACK, details)))
            require_json(NULL);
    }
    json_t *trace = require_json(json_pack("{s:o}", "traceEvents", events));
    json_dumpf(trace, open_output(s->settings->trace), JSON_COMPACT); /* a failed write shows at the commit */
    json_decref(trace);
    commit_outputs();
}

static double gflops(tw_statistics run, timing t) { return t.median_ms > 0 ? run.flops / t.median_ms * 1e-6 : 0; }

static void add_timing(json_t *report, timing t, tw_statistics first_run, kernel_list kernels) {
    json_t *ranking = json_array();
    for (const kernel_row *row = kernels.items; row < kernels.items + kernels.count; row++)
        if (json_array_append_new(ranking, json_pack("{s:i, s:s, s:I, s:s, s:I, s:f}", "kernel", row->info.kernel, "op",
                                                     row->info.op, "line", (json_int_t)row->info.line, "schedule",
                                                     row->info.schedule, "launches", (json_int_t)row->launches, "ms",
                                                     row->info.ms)))
            require_json(NULL);
    if (json_object_update_new(report, json_pack("{s:f, s:f, s:f, s:I, s:I, s:f, s:o}", "median_ms", t.median_ms,
                                                 "min_ms", t.min_ms, "compile_ms", first_run.compile_ms, "repeats",
                                                 (json_int_t)t.repeats, "flops", (json_int_t)first_run.flops, "gflops",
                                                 gflops(first_run, t), "ranking", ranking)) ||
        json_object_update_new(report, json_pack("{s:s, s:s, s:f}", "clock", t.is_device_time ? "device" : "host",
                                                 "caches", t.is_cold ? "cold" : "warm", "wall_ms", t.wall_ms)))
        require_json(NULL);
}

static int bench(const settings *given) {
    if (given->repeats && given->seconds > 0) fail("give either --repeats or --time, not both");
    session s = open_session(given);
    const outcome o = run_once(&s, true);
    const tw_statistics first_run = *tw_call_statistics(s.call);
    const timing t = time_program(&s);
    const kernel_list kernels = rank_kernels(&s, t.repeats);
    if (given->trace) write_trace(&s);
    if (given->json) {
        add_timing(o.json, t, first_run, kernels);
        print_json(o.json);
    } else {
        print_device(&s);
        print_kernels(kernels, true);
        print_results(&s, &o);
        printf("time     median %.4g ms, least %.4g ms, of %" PRId64 " runs; compiled in %.0f ms\n", t.median_ms,
               t.min_ms, t.repeats, first_run.compile_ms);
        if (t.is_device_time || t.is_cold)
            printf("clock    the %s's, with %s caches; a warm call takes the host %.4g ms\n",
                   t.is_device_time ? "device" : "host", t.is_cold ? "cold" : "warm", t.wall_ms);
        if (first_run.flops > 0) printf("speed    %.4g GFLOP/s\n", gflops(first_run, t));
    }
    close_session(&s);
    return o.exit_status;
}

const command bench_command = {
    .name = "bench",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Time a program, and rank its kernels",
    .examples = "  tilewright bench model.mlir --check --trace timeline.json\n"
                "  tilewright bench model.mlir --device cpu --threads 4 --input 8x512xi64 --time 5s --json\n",
    .options = OPTIONS_TO_RUN | OPTIONS_RESULTS | OPTIONS_TIMING,
    .run = bench,
};
