/* What `run` and `bench` share: one run whose results are saved and judged, and the report on it. */
#ifndef CLI_SESSION_OUTCOME_H
#define CLI_SESSION_OUTCOME_H

#include "cli/session/session.h"

#include <jansson.h>

/* The launches of one kernel; a loop on the host makes several. */
typedef struct {
    tw_launch_info info; /* `workgroups` and `ms` are sums */
    int64_t launches;
} kernel_row;

typedef struct {
    kernel_row *items;
    int64_t count;
} kernel_list;

typedef struct {
    int exit_status;     /* 0 or EXIT_MISMATCH */
    const char *verdict; /* of --check, or NULL */
    bool check_passed, expectations_met;
    const char **results; /* a summary of each */
    kernel_list kernels;
    json_t *json;
} outcome;

/* Loads the data, compiles and runs. A mismatch has been reported on standard error when this returns. */
outcome run_once(session *s, bool upload);
kernel_list list_kernels(const session *s); /* of the last run, which was traced */

void print_hardware(const tw_device_info *device); /* part of a line */
void print_device(const session *s);
void print_kernels(kernel_list kernels, bool are_timed);
void print_results(const session *s, const outcome *o);

json_t *require_json(json_t *value); /* fails on NULL, which means no memory */
void print_json(json_t *object);     /* and releases it */

#endif
