/* One thread's runs of a program: what is behind the public handle, and the parts of a run. */
#ifndef TW_RUNTIME_CALL_H
#define TW_RUNTIME_CALL_H

#include "runtime/program.h"
#include "runtime/queue.h"

typedef struct {
    bool is_set;
    tw_view view;
    bool may_overwrite;    /* it is donated, and no other input overlaps it */
    tw_allocation direct;  /* for when it is used in place */
    tw_allocation *pinned; /* the call's own memory that it lies in: an upload or an earlier result; or NULL */
    bool has_copy;         /* a small upload stays on the host too, so that a size or a branch need not wait for it */
    int64_t copy[TW_MAX_RANK];
} tw_input;

/* A result as it is handed to the caller. */
typedef struct {
    tw_view view;
    DLTensor tensor;
} tw_shown_result;

typedef struct {
    bool has_target;
    tw_view target;       /* the caller's tensor */
    bool is_direct;       /* kernels may write the target */
    tw_allocation direct; /* for when they do */

    tw_allocation *held; /* the last run's result, or NULL */
    int64_t sizes[TW_MAX_RANK];
    tw_shown_result shown[2]; /* by tw_place */
    tw_allocation *host_copy; /* where a result that is not on the host is shown; or NULL */
} tw_output;

struct tw_call {
    tw_program *program;
    tw_device *device;
    tw_input *inputs;
    tw_output *outputs;
    bool is_changed; /* an input or an output was set since the last run */
    tw_heap heap;
    tw_queue queue;

    /* The tables of the instance that ran last. */
    tw_instance *instance;
    tw_allocation **tensors;
    int64_t *symbols;
    tw_evaluator evaluator;
    tw_status read_status; /* why a read stopped the evaluator */
    tw_error *read_error;

    tw_memory status_word;
    bool may_have_fault; /* a kernel that has the status word was launched since that was read */
    bool is_busy;        /* work was queued since the last wait */

    /* For the tuner, or NULL: sees each dispatch that has just been launched, while its tensors are alive. */
    tw_status (*observe)(void *observer, const tw_variant *variant, tw_error **error);
    void *observer;

    tw_trace trace;
    tw_statistics statistics;
    tw_launch_info *launches;
    int64_t launch_capacity;

    tw_status damage_status; /* of the first guard band that this run damaged */
    tw_error *damage;
    struct tw_inspection *inspection;
};

/* A whole run but for the wait. */
tw_status tw_start_run(tw_call *call, bool is_guarded, tw_error **error);
void tw_drop_results(tw_call *call);

/* Each of these two runs the function, and sets `held` and `sizes` of each output. `error` is not NULL. */
tw_status tw_execute(tw_call *call, tw_error **error);
tw_status tw_interpret(tw_call *call, tw_error **error);

/* Runs the dispatch of the plan's step at `position`. */
tw_status tw_run_dispatch(tw_call *call, int position, tw_error **error);
/* The compiled variant for that dispatch and the present symbols. */
tw_status tw_choose_variant(tw_call *call, int position, tw_variant **out, tw_error **error);

/* `buffers` has the allocation behind each of planned->tensors. An empty grid is skipped. */
tw_status tw_launch_kernel(tw_call *call, const tw_variant *variant, const tw_planned_launch *planned,
                           tw_allocation *const *buffers, tw_error **error);
/* A copy on the device, which counts as a kernel. */
tw_status tw_copy_allocation(tw_call *call, tw_allocation *to, const tw_allocation *from, tw_error **error);
/* Flushes the queue, waits for the status word if a kernel may have set it, and returns that kernel's fault. */
tw_status tw_report_fault(tw_call *call, tw_error **error);
/* Fails with check `id`, whose message shows `count` values. */
tw_status tw_fail_check(const tw_host_plan *plan, int id, int count, const int64_t *values, tw_error **error);

/* The evaluator's `read`, with a call for its data. */
bool tw_read_element(void *call, int tensor, tw_type type, int64_t position, tw_value *out);

/* The last run's result in the device's memory. */
tw_view tw_result_view(const tw_call *call, int result);
tw_status tw_check_result_number(const tw_call *call, int result, tw_error **error);
void tw_free_inspection(tw_call *call);

#endif
