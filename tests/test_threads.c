/* Threads share what tilewright.h says that they may. CI runs this under ThreadSanitizer too. */
#include "support/running.h"

#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 8, RUNS = 30, MOST_ROWS = 300, WIDTH = 64 };

/* With a variant for each class of sizes, a bound weight that is packed once, and enough tiles to wake the pool. */
static const char source[] = "!x = tensor<?x64xf32>\n"
                             "func.func @f(%x: !x, %w: tensor<64x64xf32>) -> !x {\n"
                             "  %y = linalg.matmul ins(%x, %w : !x, tensor<64x64xf32>) outs(%x : !x) -> !x\n"
                             "  return %y : !x\n}\n";

typedef struct {
    const runner *shared;
    pthread_t thread;
    int number;
    bool has_own_program, is_right;
    DLManagedTensor *taken;
} worker;

static bool run_once(const worker *w, tw_call *call, float *x, int run) {
    const int rows = 1 + (97 * run + 41 * w->number) % MOST_ROWS;
    const DLTensor *y;
    for (int i = 0; i < rows * WIDTH; i++) x[i] = (float)(w->number + run);
    if (!succeeded(tw_call_set_input(call, 0, FLOATS(x, rows, WIDTH), &last_error)) ||
        !succeeded(run ? tw_call_run(call, &last_error) : tw_call_check(call, NULL, &last_error)) ||
        !succeeded(tw_call_result(call, 0, TW_ON_HOST, &y, &last_error)))
        return false;
    for (int i = 0; i < rows * WIDTH; i++)
        if (((const float *)y->data)[i] != (WIDTH + 1) * x[i]) return false;
    return true;
}

static void *work(void *data) {
    worker *w = data;
    const runner *r = w->shared;
    tw_program *own = NULL;
    tw_call *call = NULL;
    char *explanation = NULL;
    float *x = malloc(sizeof(float[MOST_ROWS][WIDTH]));
    w->is_right = (!w->has_own_program || succeeded(tw_compile(r->module, r->device, r->options, &own, &last_error))) &&
                  succeeded(tw_call_create(own ? own : r->program, &call, &last_error));
    for (int run = 0; run < RUNS && w->is_right; run++) w->is_right = run_once(w, call, x, run);
    w->is_right = w->is_right && succeeded(tw_call_explain(call, TW_FORMAT_TEXT, &explanation, &last_error)) &&
                  succeeded(tw_call_take_result(call, 0, TW_ON_HOST, &w->taken, &last_error));
    tw_call_free(call);
    tw_program_free(own);
    free(explanation);
    free(x);
    return NULL;
}

static void threads_share_a_module_a_device_and_a_program(void) {
    static float ones[WIDTH * WIDTH];
    for (int i = 0; i < TW_COUNT(ones); i++) ones[i] = 1;
    runner r = parse_program(source);
    REQUIRE(tw_options_set_threads(r.options, 3, &last_error));
    REQUIRE(tw_options_set_tile_sizes(r.options, 1, (int64_t[]){16}, &last_error));
    REQUIRE(tw_options_bind_argument(r.options, 1, FLOATS(ones, WIDTH, WIDTH), &last_error));
    compile_program(&r);
    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){&r, .number = i, .has_own_program = i % 4 == 0};
        CU_ASSERT_FATAL(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        CU_ASSERT(workers[i].is_right);
        if (workers[i].taken) workers[i].taken->deleter(workers[i].taken);
    }
    finish_program(&r);
}

TEST_MAIN(TEST(threads_share_a_module_a_device_and_a_program))
