/* tilewright bench: the wall time of the whole program, warm and with its data on the device, and each kernel's part.
 */
#include "command.h"
#include "outcome.h"
#include "report.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LEAST_REPEATS = 3, MOST_REPEATS = 1000000, PROFILED_RUNS = 5 };
static const double warm_up_share = 0.1; /* of the time; clocks and caches take a while to settle */

typedef struct {
    double median_ms, min_ms;
    int64_t repeats;
} timing;

static double time_run(session *s) {
    const double start = now_ms();
    require(s, tw_call_run(s->call, &s->error));
    return now_ms() - start;
}

static int by_value(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static timing time_program(session *s) {
    const int64_t asked = s->settings->repeats, most = asked ? asked : MOST_REPEATS,
                  least = asked ? asked : LEAST_REPEATS;
    const double budget_ms = asked ? 0 : s->settings->seconds > 0 ? 1e3 * s->settings->seconds : 1e3;
    tw_call_set_trace(s->call, TW_TRACE_OFF);
    for (double spent = time_run(s); spent < warm_up_share * budget_ms;) spent += time_run(s);

    double *times = allocate((size_t)most, sizeof *times);
    int64_t count = 0;
    for (double spent = 0; count < most && (count < least || spent < budget_ms); count++)
        spent += times[count] = time_run(s);
    qsort(times, (size_t)count, sizeof *times, by_value);
    return (timing){(times[(count - 1) / 2] + times[count / 2]) / 2, times[0], count};
}

static int slowest_first(const void *a, const void *b) {
    return by_value(&((const kernel_row *)b)->info.ms, &((const kernel_row *)a)->info.ms);
}

/* Timing a kernel means waiting for it, so these runs are apart from those that time the program. */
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
                                                 gflops(first_run, t), "ranking", ranking)))
        require_json(NULL);
}

static int bench(const settings *given) {
    if (given->repeats && given->seconds > 0) fail("give either --repeats or --time, not both");
    session s = open_session(given);
    const outcome o = run_once(&s, true);
    const tw_statistics first_run = *tw_call_statistics(s.call);
    const timing t = time_program(&s);
    const kernel_list kernels = rank_kernels(&s, t.repeats);
    if (given->json) {
        add_timing(o.json, t, first_run, kernels);
        print_json(o.json);
    } else {
        print_device(&s);
        print_kernels(kernels, true);
        print_results(&s, &o);
        printf("time     median %.4g ms, least %.4g ms, of %" PRId64 " runs; compiled in %.0f ms\n", t.median_ms,
               t.min_ms, t.repeats, first_run.compile_ms);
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
    .examples = "  tilewright bench model.mlir --check\n"
                "  tilewright bench model.mlir --device cpu --threads 4 --input 8x512xi64 --time 5s --json\n",
    .options = OPTIONS_TO_RUN | OPTIONS_RESULTS | OPTIONS_TIMING,
    .run = bench,
};
