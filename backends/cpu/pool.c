/* The caller posts a job, opens a gate and starts on the workgroups itself. Workers that arrive while the gate is open
 * join in. When no work is left the caller closes it, and waits only for those inside, never for one still waking. */
#include "cpu/pool.h"

#include "support/machine.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CACHE_LINE = 64, PAGE = 4096, HUGE_PAGE = 2 << 20 };
enum { SPIN_NANOSECONDS = 60000, CLAIMS_PER_THREAD = 64 };
enum { GATE_OPEN = 1 << 30 };

/* A word that threads wait on: by spinning at first, since the next launch is usually near, and then asleep. */
typedef struct {
    atomic_uint value, sleepers;
} beacon;

typedef struct {
    tw_cpu_kernel *kernel;
    void *const *buffers;
    const int64_t *symbols;
    int64_t workgroups, chunk;
} job;

typedef struct crew crew;

typedef struct {
    crew *crew;
    pthread_t thread;
} worker;

/* The part of a pool that does not survive a fork. */
struct crew {
    pid_t process;
    crew *inherited; /* the parent process's, kept only to be freed */
    worker *workers; /* [0] stands for the caller */
    char *local;
    size_t local_stride;
    atomic_bool is_stopping;

    alignas(CACHE_LINE) pthread_mutex_t lock; /* held for a whole launch */
    int started;                              /* threads, the caller included */

    alignas(CACHE_LINE) beacon posted; /* counts the jobs */
    job job;
    alignas(CACHE_LINE) beacon gate; /* GATE_OPEN, plus the number of workers inside */
    _Atomic int64_t next_workgroup;
};

struct tw_pool {
    int threads;
    _Atomic(crew *) crew;
};

void *tw_cpu_allocate(size_t bytes) {
    bool is_large = bytes >= HUGE_PAGE;
    void *memory;
    if (posix_memalign(&memory, is_large ? HUGE_PAGE : TW_LOCAL_ALIGNMENT, bytes)) return NULL;
    if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

/* Waiting */

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

static unsigned await_change(beacon *b, unsigned old) {
    unsigned value;
    int64_t deadline = 0;
    for (unsigned spins = 1; (value = atomic_load(&b->value)) == old; spins++) {
        relax();
        if (spins % 32) continue;
        if (!deadline) deadline = tw_nanoseconds() + SPIN_NANOSECONDS;
        if (tw_nanoseconds() < deadline) continue;
        atomic_fetch_add(&b->sleepers, 1);
        syscall(SYS_futex, &b->value, FUTEX_WAIT_PRIVATE, old, NULL);
        atomic_fetch_sub(&b->sleepers, 1);
    }
    return value;
}

static void wake(beacon *b, int64_t count) {
    if (atomic_load(&b->sleepers)) syscall(SYS_futex, &b->value, FUTEX_WAKE_PRIVATE, (int)tw_min(count, INT_MAX));
}

/* Working */

static void run_range(const job *j, int64_t first, int64_t end, void *local) {
    for (int64_t workgroup = first; workgroup < end; workgroup++) j->kernel(j->buffers, j->symbols, workgroup, local);
}

static void work(crew *c, size_t seat) {
    const job j = c->job;
    void *local = c->local + seat * c->local_stride;
    for (int64_t first; (first = atomic_fetch_add(&c->next_workgroup, j.chunk)) < j.workgroups;)
        run_range(&j, first, tw_min(first + j.chunk, j.workgroups), local);
}

static bool enter(crew *c) {
    for (unsigned gate = atomic_load(&c->gate.value); gate & GATE_OPEN;)
        if (atomic_compare_exchange_weak(&c->gate.value, &gate, gate + 1)) return true;
    return false;
}

static void *serve(void *argument) {
    worker *self = argument;
    crew *c = self->crew;
    for (unsigned seen = 0;;) {
        seen = await_change(&c->posted, seen);
        if (atomic_load(&c->is_stopping)) return NULL;
        if (!enter(c)) continue;
        work(c, (size_t)(self - c->workers));
        if (atomic_fetch_sub(&c->gate.value, 1) == 1) wake(&c->gate, 1);
    }
}

static void share(crew *c, job j) {
    j.chunk = tw_max(1, j.workgroups / ((int64_t)c->started * CLAIMS_PER_THREAD));
    c->job = j;
    atomic_store_explicit(&c->next_workgroup, 0, memory_order_relaxed);
    atomic_store_explicit(&c->gate.value, GATE_OPEN, memory_order_release);
    atomic_fetch_add(&c->posted.value, 1);
    wake(&c->posted, j.workgroups - 1);
    work(c, 0);
    unsigned inside = atomic_fetch_sub(&c->gate.value, GATE_OPEN) - GATE_OPEN;
    while (inside) inside = await_change(&c->gate, inside);
}

/* The crew */

/* Workers block the host program's signals, but not those that a kernel can cause. */
static tw_status start_workers(crew *c, int threads, tw_error **error) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF};
    for (int i = 0; i < TW_COUNT(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int failure = 0;
    while (c->started < threads && !failure) {
        worker *w = &c->workers[c->started];
        w->crew = c;
        failure = pthread_create(&w->thread, NULL, serve, w);
        c->started += !failure;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure) return TW_OK;
    return tw_fail(error, TW_NO_MEMORY, "cannot start thread %d of %d: %s", c->started + 1, threads, strerror(failure));
}

static bool reserve_local(crew *c, int threads, int64_t bytes) {
    if (c->local && (size_t)bytes <= c->local_stride) return true;
    size_t stride = (size_t)tw_round_up(tw_max(bytes, 1), PAGE), total = stride * (size_t)threads;
    /* On huge pages a panel is spread evenly over the cache's sets. */
    char *local = tw_cpu_allocate(stride > (size_t)16 * PAGE ? (size_t)tw_round_up((int64_t)total, HUGE_PAGE) : total);
    if (!local) return false;
    char *old = c->local;
    c->local = local;
    c->local_stride = stride;
    free(old);
    return true;
}

static void free_crew(crew *c) {
    free(c->workers);
    free(c->local);
    free(c);
}

/* This process's crew, or NULL when out of memory. */
static crew *current_crew(tw_pool *pool) {
    pid_t process = getpid();
    crew *known = atomic_load(&pool->crew);
    if (known && known->process == process) return known;
    crew *c = tw_cpu_allocate(sizeof *c);
    if (!c) return NULL;
    *c = (crew){.process = process, .inherited = known, .lock = PTHREAD_MUTEX_INITIALIZER, .started = 1};
    c->workers = calloc((size_t)pool->threads, sizeof *c->workers);
    if (c->workers && atomic_compare_exchange_strong(&pool->crew, &known, c)) return c;
    crew *winner = c->workers ? known : NULL;
    free_crew(c);
    return winner;
}

/* For a caller that needs no help while another thread has the crew. */
static tw_status run_apart(const job *j, int64_t local_bytes, tw_error **error) {
    void *local = tw_cpu_allocate((size_t)tw_max(local_bytes, 1));
    if (!local) return tw_fail_no_memory(error);
    run_range(j, 0, j->workgroups, local);
    free(local);
    return TW_OK;
}

tw_status tw_pool_run(tw_pool *pool, tw_cpu_kernel *kernel, const tw_launch *launch, tw_error **error) {
    crew *c = current_crew(pool);
    if (!c) return tw_fail_no_memory(error);
    job j = {kernel, launch->buffers, launch->symbols, launch->workgroups};
    bool is_alone = j.workgroups == 1 || pool->threads == 1;
    if (!is_alone)
        pthread_mutex_lock(&c->lock);
    else if (pthread_mutex_trylock(&c->lock))
        return run_apart(&j, launch->local_bytes, error);

    tw_status status = reserve_local(c, pool->threads, launch->local_bytes) ? TW_OK : tw_fail_no_memory(error);
    if (!status && !is_alone && c->started < pool->threads) status = start_workers(c, pool->threads, error);
    if (!status && is_alone) run_range(&j, 0, j.workgroups, c->local);
    if (!status && !is_alone) share(c, j);
    pthread_mutex_unlock(&c->lock);
    return status;
}

tw_pool *tw_pool_create(int threads) {
    tw_pool *pool = calloc(1, sizeof *pool);
    if (pool) pool->threads = threads;
    return pool;
}

void tw_pool_free(tw_pool *pool) {
    crew *c = atomic_load(&pool->crew);
    if (c && c->process == getpid()) {
        atomic_store(&c->is_stopping, true);
        atomic_fetch_add(&c->posted.value, 1);
        wake(&c->posted, INT_MAX);
        for (int i = 1; i < c->started; i++) pthread_join(c->workers[i].thread, NULL);
    }
    for (crew *next; c; c = next) {
        next = c->inherited;
        free_crew(c);
    }
    free(pool);
}
