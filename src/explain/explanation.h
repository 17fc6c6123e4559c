/* What `explain` knows of a program's kernels, as plain data, and its three renderings. */
#ifndef TW_EXPLAIN_EXPLANATION_H
#define TW_EXPLAIN_EXPLANATION_H

#include "runtime/program/batch.h"
#include "runtime/run/call.h"

typedef struct {
    const char *name;
    uint32_t line;
} tw_source_op;

/* A loop of the root op. */
typedef struct {
    int64_t extent;
    int64_t offset, size; /* of the tile that is shown */
    bool is_reduction;
} tw_loop_facts;

typedef struct {
    tw_axis axis;
    const char *loops; /* such as "d1:56 x d2:56" */
    int64_t extent;
} tw_axis_facts;

typedef struct {
    const char *name; /* it may quote the program's text */
    const char *type; /* such as "512x768xf32" */
    bool is_written;
    int rank;
    const int64_t *shape;
    const int64_t *offsets, *sizes; /* the region of the tile that is shown */
} tw_operand_facts;

typedef struct {
    int64_t workgroups, local_bytes;
    int threads;
    bool is_constant; /* only a first run does it */
} tw_launch_facts;

typedef struct {
    int number;
    tw_source_op root;
    TW_LIST(tw_source_op) ops;
    const char *stopped_by;
    const char *strategy, *schedule, *origin;
    TW_LIST(tw_launch_facts) launches;
    TW_LIST(tw_loop_facts) loops;
    TW_LIST(tw_axis_facts) axes;
    TW_LIST(tw_operand_facts) operands;
    double flops, bytes; /* bytes: each operand read or written once */
    double ms;           /* 0 when it was not timed */
    double cycles;       /* that the cost model expects, or 0 */
    TW_LIST(const char *) missed;
    tw_trial_list history;
} tw_kernel_facts;

typedef struct {
    const char *function, *device, *hardware;
    bool guesses_sizes;
    double total_ms;                  /* 0 when nothing was timed */
    TW_LIST(tw_kernel_facts) kernels; /* the slowest first if they were timed, else in the program's order */
    /* The device's roofs, in billions a second; 0 when they were not measured. */
    double peak_gflops, peak_gbytes;
} tw_explanation;

/* A table of symbols with likely values for those of one dispatch. */
int64_t *tw_guess_symbols(tw_context *ctx, const tw_instance *instance, int number);
/* All but times and history. With no `found` there is no schedule either, and the tile is the whole dispatch. */
tw_kernel_facts tw_gather_kernel(tw_context *ctx, const tw_instance *instance, int number, int64_t *symbols,
                                 const tw_scheduled *found);
/* See tw_call_explain. `ctx` is a child of the instance's. The roofs are left out. */
tw_explanation tw_gather_explanation(tw_context *ctx, const tw_call *call, tw_instance *instance);

const char *tw_explanation_text(tw_context *ctx, const tw_explanation *explanation);
const char *tw_explanation_json(tw_context *ctx, const tw_explanation *explanation);
const char *tw_explanation_html(tw_context *ctx, const tw_explanation *explanation);

/* Phrases that the text and the page share. */

typedef struct {
    const char *label, *text;
} tw_fact_line;
typedef TW_LIST(tw_fact_line) tw_fact_lines;

const char *tw_describe_program(tw_context *ctx, const tw_explanation *explanation);
const char *tw_kernel_title(tw_context *ctx, const tw_kernel_facts *kernel);
const char *tw_describe_region(tw_context *ctx, const tw_operand_facts *operand); /* such as "[64:128, 0:16]" */
tw_fact_lines tw_describe_kernel(tw_context *ctx, const tw_explanation *explanation, const tw_kernel_facts *kernel);

#endif
