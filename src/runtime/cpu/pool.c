#include "runtime/cpu/pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "runtime/cpu/waiting.h"

/* Long enough to bridge the gap between launches in a loop, and short enough not to starve other work. */
enum { SPIN_NS = 100000 };
enum { GATE_OPEN = 1 << 30 };

static struct {
    atomic_bool in_use;
    int started; /* workers; guarded by `in_use` */
    alignas(64) Signal round;
    alignas(64) Signal gate; /* GATE_OPEN, plus the number of workers inside, who alone may read what follows */
    ThreadTask *task;
    void *context;
    int threads;
} pool;

static bool enter_gate(void) {
    uint32_t gate = atomic_load(&pool.gate.value);
    while (gate & GATE_OPEN)
        if (atomic_compare_exchange_weak(&pool.gate.value, &gate, gate + 1)) return true;
    return false;
}

static void *work(void *number) {
    int thread = (int)(intptr_t)number;
    pthread_setname_np(pthread_self(), "lowland");
    bool wanted = true;
    for (uint32_t round = atomic_load(&pool.round.value);;
         round = wait_for_change(&pool.round, round, wanted ? SPIN_NS : 0, NULL)) {
        if (!enter_gate()) continue;
        wanted = thread < pool.threads;
        if (wanted) pool.task(pool.context, thread);
        if (atomic_fetch_sub(&pool.gate.value, 1) == 1) wake_sleepers(&pool.gate);
    }
    return NULL;
}

bool start_quiet_thread(void *(*run)(void *), void *context, size_t stack_bytes) {
    sigset_t blocked, before;
    sigfillset(&blocked); /* signals are for the program's own threads, but a fault must still reach its handler */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t index = 0; index < sizeof faults / sizeof *faults; index++) sigdelset(&blocked, faults[index]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (stack_bytes) pthread_attr_setstacksize(&attributes, stack_bytes);
    bool started = !pthread_create(&thread, &attributes, run, context);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

static void forget_workers(void) { memset(&pool, 0, sizeof pool); }

__attribute__((constructor)) static void watch_for_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

bool pool_try_run(ThreadTask *task, void *context, int threads, Run *run) {
    if (atomic_exchange(&pool.in_use, true)) return false;
    /* If the system refuses a thread, the ones that exist do its share. */
    while (pool.started < threads - 1 && start_quiet_thread(work, (void *)(intptr_t)(pool.started + 1), 0))
        pool.started++;
    pool.task = task;
    pool.context = context;
    pool.threads = threads;
    atomic_store(&pool.gate.value, GATE_OPEN);
    pool.round.value++;
    wake_sleepers(&pool.round);
    task(context, 0);
    uint32_t inside = atomic_fetch_sub(&pool.gate.value, GATE_OPEN) - GATE_OPEN;
    while (inside) inside = wait_for_change(&pool.gate, inside, SPIN_NS, run);
    atomic_store(&pool.in_use, false);
    return true;
}
