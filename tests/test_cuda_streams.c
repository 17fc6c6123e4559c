/* The runtime among a CUDA program's streams, graphs and allocator. The simulator runs work as late as it may and
 * faults on freed memory, so a missing dependency or an early release fails here. */
#include "support/cuda_host.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef TW_HAVE_CUDA

enum { MOST_ROWS = 4096, ROW_BYTES = 2 * sizeof(float) };

static float exchange[] = {0, 1, 1, 0};

/* Appends kernels that each exchange the two columns of %x0, and returns the last result. */
static const char *with_layers(tw_context *ctx, const char *head, int layers) {
    tw_text text = {0};
    tw_text_printf(ctx, &text, "!t = tensor<?x2xf32>\n%s  %%zero = arith.constant 0.0 : f32\n", head);
    tw_text_printf(ctx, &text, "  %%z = linalg.fill ins(%%zero : f32) outs(%%x0 : !t) -> !t\n");
    for (int i = 0; i < layers; i++)
        tw_text_printf(ctx, &text,
                       "  %%x%d = linalg.matmul ins(%%x%d, %%w : !t, tensor<2x2xf32>) outs(%%z : !t) -> !t\n", i + 1,
                       i);
    tw_text_printf(ctx, &text, "  return %%x%d : !t\n}\n", layers);
    return text.chars;
}

static const char *chain(tw_context *ctx) {
    return with_layers(ctx, "func.func @f(%x0: !t, %w: tensor<2x2xf32>) -> !t {\n", 5);
}

/* Looks rows up in a table and scales them, then takes that through the layers. */
static const char *lookup(tw_context *ctx, int layers) {
    return with_layers(ctx,
                       "func.func @f(%table: !t, %w: tensor<2x2xf32>, %ids: tensor<?xi64>, %scale: f32) -> !t {\n"
                       "  %c0 = arith.constant 0 : index\n"
                       "  %n = tensor.dim %ids, %c0 : tensor<?xi64>\n"
                       "  %x0 = tensor.generate %n { ^bb0(%i: index, %j: index):\n"
                       "    %id = tensor.extract %ids[%i] : tensor<?xi64>\n"
                       "    %row = arith.index_cast %id : i64 to index\n"
                       "    %e = tensor.extract %table[%row, %j] : !t\n"
                       "    %scaled = arith.mulf %e, %scale : f32\n"
                       "    tensor.yield %scaled : f32 } : !t\n",
                       layers);
}

/* Element i is first + i. */
static float *counting(float first) {
    static float values[2 * MOST_ROWS];
    for (int i = 0; i < TW_COUNT(values); i++) values[i] = first + (float)i;
    return values;
}

static void *device_rows(cuda_host *h, float first) {
    return device_copy(h, counting(first), (size_t)MOST_ROWS * ROW_BYTES);
}

static bool holds_exchanged(void *stream, const void *memory, int rows, float first) {
    static float found[2 * MOST_ROWS];
    fetch(stream, found, memory, (size_t)rows * ROW_BYTES);
    for (int i = 0; i < 2 * rows; i++)
        if (found[i] != first + (float)(i ^ 1)) return false;
    return true;
}

/* The weight lies on the host, so the program has to keep a copy. */
static bool start_with_weight(cuda_host *h, const char *source) {
    if (!start_cuda_host(h, source)) return false;
    REQUIRE(tw_options_bind_argument(h->r.options, 1, FLOATS(exchange, 2, 2), &last_error));
    compile_program(&h->r);
    return true;
}

static void start_on(cuda_host *h, void *stream, void *input, int rows) {
    tw_call_set_stream(h->r.call, stream);
    set_input(&h->r, 0, on_device(h, FLOATS(input, rows, 2)));
    REQUIRE(tw_call_start(h->r.call, &last_error));
}

static void *lent_result(const cuda_host *h) {
    const DLTensor *result;
    REQUIRE(tw_call_result(h->r.call, 0, TW_ON_DEVICE, &result, &last_error));
    return result->data;
}

static DLManagedTensor *taken_result(const cuda_host *h, int number) {
    DLManagedTensor *result;
    REQUIRE(tw_call_take_result(h->r.call, number, TW_ON_DEVICE, &result, &last_error));
    return result;
}

static void free_call_and_program(cuda_host *h) {
    tw_call_free(h->r.call);
    tw_program_free(h->r.program);
    h->r.call = NULL;
    h->r.program = NULL;
}

/* Streams */

static void runs_keep_their_place_in_the_devices_cuda_stream(tw_context *ctx) {
    cuda_host h;
    if (!start_cuda_host(&h, chain(ctx))) return;
    tw_device_free(h.r.device);
    tw_options_set_stream(h.r.options, h.streams[1]);
    CU_ASSERT_FATAL(open_device(&h.r, "cuda"));
    compile_program(&h.r);
    set_input(&h.r, 1, FLOATS(exchange, 2, 2));
    void *input = device_rows(&h, 0), *sources[3], *copies[3];
    for (int i = 0; i < 3; i++) sources[i] = device_rows(&h, (float)(10 * i)), copies[i] = device_rows(&h, -1);
    for (int i = 0; i < 3; i++) {
        queue_copy(h.streams[1], input, sources[i], ROW_BYTES);
        start_on(&h, NULL, input, 1);
        queue_copy(h.streams[1], copies[i], lent_result(&h), ROW_BYTES);
    }
    for (int i = 0; i < 3; i++) CU_ASSERT(holds_exchanged(h.streams[1], copies[i], 1, (float)(10 * i)));
    finish_cuda_host(&h);
}

static void a_call_moves_between_cuda_streams_in_order_with_one_copy_of_the_weights(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    void *input = device_rows(&h, 5), *outputs[] = {device_rows(&h, 0), device_rows(&h, 0), device_rows(&h, 0)};
    int allocations = 0;
    for (int i = 0; i < 3; i++) {
        REQUIRE(tw_call_set_output(h.r.call, 0, on_device(&h, FLOATS(outputs[i], 8, 2)), &last_error));
        start_on(&h, h.streams[i % 2], i ? outputs[i - 1] : input, 8);
        if (!i) allocations = h.r.spy->allocations;
    }
    CU_ASSERT_EQUAL(h.r.spy->allocations, allocations);
    CU_ASSERT(holds_exchanged(h.streams[0], outputs[2], 8, 5));
    finish_cuda_host(&h);
}

static void a_deleted_cuda_result_outlasts_the_work_on_its_stream(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    void *first = device_rows(&h, 1), *second = device_rows(&h, 100), *copy = device_rows(&h, 0);
    start_on(&h, h.streams[0], first, 8);
    DLManagedTensor *result = taken_result(&h, 0);
    queue_copy(h.streams[0], copy, result->dl_tensor.data, (size_t)8 * ROW_BYTES);
    result->deleter(result);
    start_on(&h, h.streams[1], second, 8);
    CU_ASSERT(holds_exchanged(h.streams[1], lent_result(&h), 8, 100));
    CU_ASSERT(holds_exchanged(h.streams[0], copy, 8, 1));
    finish_cuda_host(&h);
}

static void spare_cuda_memory_goes_with_its_program(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    void *input = device_rows(&h, 1);
    DLManagedTensor *results[2];
    for (int i = 0; i < 2; i++) {
        start_on(&h, h.streams[i], input, MOST_ROWS - i);
        results[i] = taken_result(&h, 0);
    }
    results[0]->deleter(results[0]);
    free_call_and_program(&h);
    CU_ASSERT(holds_exchanged(h.streams[1], results[1]->dl_tensor.data, MOST_ROWS - 1, 1));
    CU_ASSERT(pool_bytes(&h) > 0);
    results[1]->deleter(results[1]);
    CU_ASSERT(pool_empties(&h));
    finish_cuda_host(&h);
}

/* Captures */

static void a_captured_cuda_graph_owns_what_it_touches(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    void *input = device_rows(&h, 1), *other = device_rows(&h, 7), *copy = device_rows(&h, 0);
    start_on(&h, h.streams[0], input, 8);
    begin_capture(h.streams[1]);
    start_on(&h, h.streams[1], input, 8);
    queue_copy(h.streams[1], copy, lent_result(&h), (size_t)8 * ROW_BYTES);
    cuda_graph *graph = end_capture(h.streams[1]);

    start_on(&h, h.streams[0], other, 8);
    CU_ASSERT(holds_exchanged(h.streams[0], lent_result(&h), 8, 7));
    replay_graph(graph, h.streams[1]);
    CU_ASSERT(holds_exchanged(h.streams[1], copy, 8, 1));
    CU_ASSERT(holds_exchanged(h.streams[0], lent_result(&h), 8, 7));

    start_on(&h, h.streams[0], other, MOST_ROWS);
    free_call_and_program(&h);
    queue_copy(h.streams[1], input, other, (size_t)8 * ROW_BYTES);
    replay_graph(graph, h.streams[1]);
    free_graph(graph);
    CU_ASSERT(holds_exchanged(h.streams[1], copy, 8, 7));
    CU_ASSERT(pool_empties(&h));
    finish_cuda_host(&h);
}

static void a_first_run_may_be_captured_by_cuda(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    void *input = device_rows(&h, 3);
    begin_capture(h.streams[1]);
    start_on(&h, h.streams[1], input, 64);
    DLManagedTensor *result = taken_result(&h, 0);
    cuda_graph *graph = end_capture(h.streams[1]);
    start_on(&h, h.streams[0], input, 64); /* whose weights the capture must not have kept to itself */
    CU_ASSERT(holds_exchanged(h.streams[0], lent_result(&h), 64, 3));
    replay_graph(graph, h.streams[1]);
    free_graph(graph);
    CU_ASSERT(holds_exchanged(h.streams[1], result->dl_tensor.data, 64, 3));
    result->deleter(result);
    finish_cuda_host(&h);
}

static void a_call_keeps_its_order_on_the_branches_of_a_cuda_capture(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    void *tensors[] = {device_rows(&h, 5), device_rows(&h, 0), device_rows(&h, 0), device_rows(&h, 0)};
    begin_capture(h.streams[0]);
    follow_stream(h.streams[1], h.streams[0]);
    for (int i = 0; i < 3; i++) {
        REQUIRE(tw_call_set_output(h.r.call, 0, on_device(&h, FLOATS(tensors[i + 1], 8, 2)), &last_error));
        start_on(&h, h.streams[i % 2], tensors[i], 8);
    }
    follow_stream(h.streams[0], h.streams[1]);
    cuda_graph *graph = end_capture(h.streams[0]);
    replay_graph(graph, h.streams[0]);
    CU_ASSERT(holds_exchanged(h.streams[0], tensors[3], 8, 5));
    free_graph(graph);
    finish_cuda_host(&h);
}

/* Nothing waits for the first run, whose result's memory must not go with a graph that never ran. */
static void a_cuda_result_deleted_during_a_capture_outlasts_its_own_run(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    start_on(&h, h.streams[0], device_rows(&h, 1), 8);
    DLManagedTensor *result = taken_result(&h, 0);
    const int users = h.r.device->users; /* of which each block is one */
    begin_capture(h.streams[0]);
    result->deleter(result);
    free_graph(end_capture(h.streams[0]));
    for (int i = 0; i < 5000 && h.r.device->users >= users; i++) usleep(1000);
    CU_ASSERT(h.r.device->users < users);
    REQUIRE(tw_call_wait(h.r.call, &last_error));
    finish_cuda_host(&h);
}

static void results_that_die_in_a_cuda_capture_stay_with_the_graph(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    void *input = device_rows(&h, 1), *other = device_rows(&h, 50),
         *copies[] = {device_rows(&h, 0), device_rows(&h, 0)};
    start_on(&h, h.streams[1], other, 8);
    DLManagedTensor *results[2] = {taken_result(&h, 0)};
    begin_capture(h.streams[1]);
    start_on(&h, h.streams[1], input, 8);
    results[1] = taken_result(&h, 0);
    for (int i = 0; i < 2; i++) {
        queue_copy(h.streams[1], copies[i], results[i]->dl_tensor.data, (size_t)8 * ROW_BYTES);
        results[i]->deleter(results[i]);
    }
    cuda_graph *graph = end_capture(h.streams[1]);
    start_on(&h, h.streams[1], other, 8);
    replay_graph(graph, h.streams[1]);
    CU_ASSERT(holds_exchanged(h.streams[1], lent_result(&h), 8, 50));
    CU_ASSERT(holds_exchanged(h.streams[1], copies[0], 8, 50) && holds_exchanged(h.streams[1], copies[1], 8, 1));
    free_graph(graph);
    finish_cuda_host(&h);
}

static void what_would_wait_is_refused_without_spoiling_a_cuda_capture(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    void *input = device_rows(&h, 2);
    const DLTensor *on_host;
    begin_capture(h.streams[0]);
    start_on(&h, h.streams[0], input, 8);
    REFUSED(tw_call_result(h.r.call, 0, TW_ON_HOST, &on_host, &last_error), TW_INVALID, "being captured");
    REFUSED(tw_call_run(h.r.call, &last_error), TW_INVALID, "being captured");
    set_input(&h.r, 0, FLOATS(counting(0), 1, 2));
    REFUSED(tw_call_start(h.r.call, &last_error), TW_INVALID, "host memory");
    start_on(&h, h.streams[0], input, 8);
    cuda_graph *graph = end_capture(h.streams[0]);
    replay_graph(graph, h.streams[0]);
    CU_ASSERT(holds_exchanged(h.streams[0], lent_result(&h), 8, 2));
    free_graph(graph);
    finish_cuda_host(&h);
}

/* Our own graphs */

static void our_cuda_graphs_serve_fresh_tensors_and_may_go_during_a_capture(tw_context *ctx) {
    enum { TENSORS = 20 };
    cuda_host h;
    if (!driver_counts_calls() || !start_with_weight(&h, chain(ctx))) return;
    void *inputs[TENSORS], *outputs[TENSORS];
    for (int i = 0; i < TENSORS; i++) inputs[i] = device_rows(&h, (float)i), outputs[i] = device_rows(&h, 0);
    const int64_t made = driver_calls("cuGraphInstantiate"), replayed = driver_calls("cuGraphLaunch");
    for (int i = 0; i < TENSORS; i++) {
        REQUIRE(tw_call_set_output(h.r.call, 0, on_device(&h, FLOATS(outputs[i], 8, 2)), &last_error));
        start_on(&h, h.streams[0], inputs[i], 8);
    }
    CU_ASSERT_EQUAL(driver_calls("cuGraphInstantiate") - made, 1);
    CU_ASSERT_EQUAL(driver_calls("cuGraphLaunch") - replayed, TENSORS - 1);
    for (int i = 0; i < TENSORS; i++) CU_ASSERT(holds_exchanged(h.streams[0], outputs[i], 8, (float)i));

    begin_capture(h.streams[1]);
    start_on(&h, h.streams[1], inputs[3], 8);
    free_call_and_program(&h);
    cuda_graph *graph = end_capture(h.streams[1]);
    replay_graph(graph, h.streams[1]);
    CU_ASSERT(holds_exchanged(h.streams[1], outputs[TENSORS - 1], 8, 3));
    free_graph(graph);
    finish_cuda_host(&h);
}

/* No waiting */

/* Its table is every other row of a buffer, so row i holds 4i and 4i + 1. */
static void set_lookup_inputs(cuda_host *h, void *table, void *ids, int count, float *scale) {
    DLTensor strided = *on_device(h, FLOATS(table, 16, 2));
    strided.strides = (int64_t[]){4, 1};
    set_input(&h->r, 0, &strided);
    set_input(&h->r, 2, on_device(h, TENSOR(kDLInt, 64, ids, count)));
    set_input(&h->r, 3, &(DLTensor){scale, {kDLCPU}, 0, {kDLFloat, 32, 1}});
}

static bool starts_with(void *stream, const void *memory, float first, float second) {
    float found[2];
    fetch(stream, found, memory, sizeof found);
    return found[0] == first && found[1] == second;
}

static void a_warm_cuda_call_of_100_kernels_with_a_lookup_never_blocks(tw_context *ctx) {
    cuda_host h;
    if (!driver_counts_calls() || !start_with_weight(&h, lookup(ctx, 101))) return;
    void *table = device_rows(&h, 0), *ids = device_copy(&h, (int64_t[64]){3, 15}, 64 * sizeof(int64_t));
    float scale = 1;
    int64_t before = 0;
    DLManagedTensor *result = NULL;
    for (int i = 0; i < 8; i++) {
        if (i == 1) before = blocking_calls();
        if (result) result->deleter(result);
        scale++;
        tw_call_set_stream(h.r.call, h.streams[i % 2]);
        set_lookup_inputs(&h, table, ids, i < 4 ? 33 : 35, &scale);
        REQUIRE(tw_call_start(h.r.call, &last_error));
        result = taken_result(&h, 0);
    }
    CU_ASSERT_EQUAL(blocking_calls() - before, 0);
    CU_ASSERT(tw_call_statistics(h.r.call)->kernels >= 100);
    CU_ASSERT(starts_with(h.streams[1], result->dl_tensor.data, 13 * 9, 12 * 9));
    result->deleter(result);
    finish_cuda_host(&h);
}

static void uploading_to_cuda_and_freeing_there_never_block(tw_context *ctx) {
    cuda_host h;
    if (!driver_counts_calls() || !start_with_weight(&h, chain(ctx))) return;
    int64_t before = 0;
    for (int i = 0; i < 4; i++) {
        if (i == 1) before = blocking_calls();
        tw_call_set_stream(h.r.call, h.streams[i % 2]);
        const DLTensor *input = FLOATS(counting((float)i), 1024 * (i + 1), 2);
        REQUIRE((i % 2 ? tw_call_upload_input : tw_call_set_input)(h.r.call, 0, input, &last_error));
        REQUIRE(tw_call_start(h.r.call, &last_error));
    }
    counting(-1);
    CU_ASSERT_EQUAL(blocking_calls() - before, 0);
    CU_ASSERT(holds_exchanged(h.streams[1], lent_result(&h), MOST_ROWS, 3));
    finish_cuda_host(&h);
}

static void a_cuda_capture_takes_scalars_strides_and_lookups_and_reports_their_faults(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, lookup(ctx, 1))) return;
    void *table = device_rows(&h, 0), *ids = device_copy(&h, (int64_t[]){1, 2}, 2 * sizeof(int64_t));
    void *good = device_copy(&h, &(int64_t){5}, sizeof(int64_t)),
         *bad = device_copy(&h, &(int64_t){16}, sizeof(int64_t));
    float scale = 2;
    set_lookup_inputs(&h, table, ids, 2, &scale);
    tw_call_set_stream(h.r.call, h.streams[0]);
    REQUIRE(tw_call_start(h.r.call, &last_error));
    tw_call_set_stream(h.r.call, h.streams[1]);
    begin_capture(h.streams[1]);
    REQUIRE(tw_call_start(h.r.call, &last_error));
    void *result = lent_result(&h);
    cuda_graph *graph = end_capture(h.streams[1]);
    scale = 0;

    queue_copy(h.streams[1], ids, bad, sizeof(int64_t));
    replay_graph(graph, h.streams[1]);
    REFUSED(tw_call_wait(h.r.call, &last_error), TW_INVALID, "out of range");
    CU_ASSERT_EQUAL(refused_line, 8);
    queue_copy(h.streams[1], ids, good, sizeof(int64_t));
    replay_graph(graph, h.streams[1]);
    REQUIRE(tw_call_wait(h.r.call, &last_error));
    CU_ASSERT(starts_with(h.streams[1], result, 42, 40));
    free_graph(graph);
    finish_cuda_host(&h);
}

static void a_cuda_fault_reaches_the_first_run_after_it_and_only_that(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, lookup(ctx, 1))) return;
    void *table = device_rows(&h, 0), *ids = device_copy(&h, (int64_t[]){1, -1}, 2 * sizeof(int64_t));
    float scale = 1;
    tw_call_set_stream(h.r.call, h.streams[0]);
    set_lookup_inputs(&h, table, ids, 2, &scale);
    REQUIRE(tw_call_start(h.r.call, &last_error));
    CU_ASSERT(starts_with(h.streams[0], table, 0, 1));
    set_lookup_inputs(&h, table, ids, 1, &scale);
    REFUSED(tw_call_start(h.r.call, &last_error), TW_INVALID, "out of range");
    REQUIRE(tw_call_run(h.r.call, &last_error));
    CU_ASSERT(starts_with(h.streams[0], lent_result(&h), 5, 4));
    finish_cuda_host(&h);
}

/* The caller's allocator */

enum { SLOTS = 8, SLOT_BYTES = 1024 };

typedef struct {
    char *memory;
    size_t sizes[SLOTS]; /* 0 for a free slot */
    void *stream;        /* that it expects */
    bool is_empty;
} slots;

static void *take_slot(size_t bytes, void *stream, void *data) {
    slots *s = data;
    CU_ASSERT(bytes <= SLOT_BYTES && stream == s->stream);
    for (size_t i = 0; i < SLOTS && !s->is_empty; i++) {
        if (s->sizes[i]) continue;
        s->sizes[i] = bytes;
        return s->memory + i * SLOT_BYTES;
    }
    return NULL;
}

static size_t *slot_of(slots *s, const void *memory) {
    const size_t offset = (size_t)((const char *)memory - s->memory);
    CU_ASSERT_FATAL(offset < (size_t)SLOTS * SLOT_BYTES && offset % SLOT_BYTES == 0);
    return &s->sizes[offset / SLOT_BYTES];
}

static void return_slot(void *memory, size_t bytes, void *stream, void *data) {
    CU_ASSERT(*slot_of(data, memory) == bytes && stream == ((slots *)data)->stream);
    *slot_of(data, memory) = 0;
}

static int taken_slots(const slots *s) {
    int count = 0;
    for (int i = 0; i < SLOTS; i++) count += s->sizes[i] != 0;
    return count;
}

static void results_and_intermediates_come_from_the_callers_cuda_allocator(tw_context *ctx) {
    cuda_host h;
    if (!start_with_weight(&h, chain(ctx))) return;
    slots s = {device_rows(&h, 0)};
    void *input = device_rows(&h, 9);
    tw_call_set_allocator(h.r.call, &(tw_allocator){take_slot, return_slot, &s});
    int allocations = 0;
    for (int i = 0; i < 2; i++) {
        s.stream = h.streams[i];
        if (i) begin_capture(s.stream);
        start_on(&h, s.stream, input, 7 - 2 * i);
        cuda_graph *graph = i ? end_capture(s.stream) : NULL;
        if (graph) replay_graph(graph, s.stream);
        if (!i) allocations = h.r.spy->allocations;
        DLManagedTensor *result = taken_result(&h, 0);
        CU_ASSERT(taken_slots(&s) == 1 && *slot_of(&s, result->dl_tensor.data) == (size_t)(7 - 2 * i) * ROW_BYTES);
        CU_ASSERT(holds_exchanged(s.stream, result->dl_tensor.data, 7 - 2 * i, 9));
        result->deleter(result);
        CU_ASSERT_EQUAL(taken_slots(&s), 0);
        if (graph) free_graph(graph);
    }
    CU_ASSERT_EQUAL(h.r.spy->allocations, allocations);
    s.is_empty = true;
    REFUSED(tw_call_start(h.r.call, &last_error), TW_NO_MEMORY, "caller's allocator");
    finish_cuda_host(&h);
}

static void a_cuda_graph_steps_a_donated_cache_at_a_position_on_the_device(void) {
    cuda_host h;
    if (!start_cuda_host(&h, "!c = tensor<2048x2xf32>\n!r = tensor<2xf32>\n"
                             "func.func @f(%cache: !c, %row: !r, %at: tensor<i64>) -> (!c, !r) {\n"
                             "  %p = tensor.extract %at[] : tensor<i64>\n"
                             "  %i = arith.index_cast %p : i64 to index\n"
                             "  %old = tensor.extract_slice %cache[%i, 0] [1, 2] [1, 1] : !c to !r\n"
                             "  %sum = arith.addf %old, %row : !r\n"
                             "  %new = tensor.insert_slice %sum into %cache[%i, 0] [1, 2] [1, 1] : !r into !c\n"
                             "  return %new, %sum : !c, !r\n}\n"))
        return;
    REQUIRE(tw_options_donate(h.r.options, 0, &last_error));
    compile_program(&h.r);
    slots s = {device_rows(&h, 0), .stream = h.streams[1]};
    float *cache = device_rows(&h, 0);
    int64_t *positions = device_copy(&h, (int64_t[]){0, 3, 2048}, 3 * sizeof(int64_t));
    tw_call_set_allocator(h.r.call, &(tw_allocator){take_slot, return_slot, &s});
    set_input(&h.r, 1, on_device(&h, FLOATS(device_rows(&h, 100), 2)));
    set_input(&h.r, 2, on_device(&h, INDEX_SCALAR(positions)));
    begin_capture(s.stream);
    start_on(&h, s.stream, cache, 2048);
    CU_ASSERT_PTR_EQUAL(lent_result(&h), cache);
    DLManagedTensor *sum = taken_result(&h, 1);
    cuda_graph *graph = end_capture(s.stream);
    CU_ASSERT_EQUAL(*slot_of(&s, sum->dl_tensor.data), ROW_BYTES);

    queue_copy(s.stream, positions, positions + 1, sizeof *positions);
    replay_graph(graph, s.stream);
    CU_ASSERT(starts_with(s.stream, cache + 6, 106, 108) && starts_with(s.stream, sum->dl_tensor.data, 106, 108));
    queue_copy(s.stream, positions, positions + 2, sizeof *positions);
    replay_graph(graph, s.stream);
    REFUSED(tw_call_wait(h.r.call, &last_error), TW_INVALID, "out of range");
    CU_ASSERT(starts_with(s.stream, cache, 0, 1) && starts_with(s.stream, cache + 4096, 4096, 4097));
    sum->deleter(sum);
    free_graph(graph);
    finish_cuda_host(&h);
}

TEST_MAIN(CONTEXT_TEST(runs_keep_their_place_in_the_devices_cuda_stream),
          CONTEXT_TEST(a_call_moves_between_cuda_streams_in_order_with_one_copy_of_the_weights),
          CONTEXT_TEST(a_deleted_cuda_result_outlasts_the_work_on_its_stream),
          CONTEXT_TEST(spare_cuda_memory_goes_with_its_program),
          CONTEXT_TEST(a_captured_cuda_graph_owns_what_it_touches), CONTEXT_TEST(a_first_run_may_be_captured_by_cuda),
          CONTEXT_TEST(a_call_keeps_its_order_on_the_branches_of_a_cuda_capture),
          CONTEXT_TEST(a_cuda_result_deleted_during_a_capture_outlasts_its_own_run),
          CONTEXT_TEST(results_that_die_in_a_cuda_capture_stay_with_the_graph),
          CONTEXT_TEST(what_would_wait_is_refused_without_spoiling_a_cuda_capture),
          CONTEXT_TEST(our_cuda_graphs_serve_fresh_tensors_and_may_go_during_a_capture),
          CONTEXT_TEST(a_warm_cuda_call_of_100_kernels_with_a_lookup_never_blocks),
          CONTEXT_TEST(uploading_to_cuda_and_freeing_there_never_block),
          CONTEXT_TEST(a_cuda_capture_takes_scalars_strides_and_lookups_and_reports_their_faults),
          CONTEXT_TEST(a_cuda_fault_reaches_the_first_run_after_it_and_only_that),
          CONTEXT_TEST(results_and_intermediates_come_from_the_callers_cuda_allocator),
          TEST(a_cuda_graph_steps_a_donated_cache_at_a_position_on_the_device))

#else
static void cuda_streams(void) { skip_test("this build has no CUDA backend"); }
TEST_MAIN(TEST(cuda_streams))
#endif
