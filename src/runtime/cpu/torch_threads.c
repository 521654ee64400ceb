#include "runtime/cpu/torch_threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "runtime/cpu/waiting.h"
#include "runtime/files.h"

enum { KERNEL_FLAG_FORKED_WITHOUT_EXEC = 0x40, OMP_PAUSE_SOFT = 1 };
enum { SPIN_NS = 5000000 }; /* about as long as OpenMP's own barrier spins */
enum { STALL_NS = 1000000, SHUNNING_NS = 200000000, SUSPICION_A_STALL = 4, SUSPICION_LIMIT = 10 };

static struct {
    int (*thread_count)(void);
    void (*parallel)(void (*body)(void *), void *context, unsigned threads, unsigned flags);
    int (*thread_number)(void);
    void (*set_thread_count)(int count);
    int (*end_threads)(int kind); /* null before OpenMP 5 */
    bool pinned;
} torch;

static atomic_bool found;
/* A forked child inherits OpenMP's record of its threads but not the threads, and would wait for them for ever. */
static atomic_bool forked;
static _Thread_local bool team_started_here;

/* The auxiliary vector holds addresses that exec draws at random, so only a fork has the same one as its parent. */
static bool laid_out_like_parent(void) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/auxv", (int)getppid());
    Bytes own = {0}, parents = {0};
    bool same = read_file("/proc/self/auxv", &own) && read_file(path, &parents) && own.size == parents.size &&
                memcmp(own.data, parents.data, own.size) == 0;
    free(own.data);
    free(parents.data);
    return same;
}

/* For a fork that came before this library was loaded. When in doubt it says yes, which only costs speed. */
static bool born_by_fork(void) {
    Bytes status = {0};
    if (!read_file("/proc/self/stat", &status)) return true;
    const char *field = strrchr((char *)status.data, ')');
    for (int skipped = 0; field && skipped < 7; skipped++) field = strchr(field + 1, ' ');
    unsigned long flags = field ? strtoul(field, NULL, 10) : KERNEL_FLAG_FORKED_WITHOUT_EXEC;
    free(status.data);
    return flags ? flags & KERNEL_FLAG_FORKED_WITHOUT_EXEC : laid_out_like_parent(); /* sandboxes show no flags */
}

static void bind_library(void *library) {
    torch.thread_count = (int (*)(void))dlsym(library, "_ZN2at15get_num_threadsEv");
    torch.parallel = (void (*)(void (*)(void *), void *, unsigned, unsigned))dlsym(library, "GOMP_parallel");
    torch.thread_number = (int (*)(void))dlsym(library, "omp_get_thread_num");
    torch.set_thread_count = (void (*)(int))dlsym(library, "omp_set_num_threads");
    torch.end_threads = (int (*)(int))dlsym(library, "omp_pause_resource_all");
    int (*binding)(void) = (int (*)(void))dlsym(library, "omp_get_proc_bind");
    torch.pinned = binding && binding();
    if (born_by_fork()) forked = true;
    found = true;
}

void torch_threads_find(void) {
    static atomic_flag claimed = ATOMIC_FLAG_INIT;
    void *library = found ? NULL : dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library && !atomic_flag_test_and_set(&claimed)) bind_library(library);
}

int torch_thread_count(void) { return found && torch.thread_count ? torch.thread_count() : 0; }
bool torch_team_usable(void) {
    return found && !forked && torch.parallel && torch.thread_number && torch.set_thread_count;
}
bool torch_team_pinned(void) { return torch.pinned; }

typedef struct {
    ThreadTask *task;
    void *context;
    Run *run;
    _Atomic uint64_t longest_ns;
    Signal busy; /* how many threads but the caller are in the task */
} Call;

static void call_task(void *shared) {
    Call *call = shared;
    int thread = torch.thread_number();
    if (thread) call->busy.value++;
    uint64_t start_ns = monotonic_ns();
    call->task(call->context, thread);
    uint64_t taken_ns = monotonic_ns() - start_ns, longest_ns = 0;
    while (taken_ns > longest_ns && !atomic_compare_exchange_weak(&call->longest_ns, &longest_ns, taken_ns)) continue;
    if (thread && --call->busy.value == 0) wake_sleepers(&call->busy);
    /* The caller waits here, since nothing could interrupt it in OpenMP's barrier. */
    for (uint32_t busy = thread ? 0 : call->busy.value; busy;)
        busy = wait_for_change(&call->busy, busy, SPIN_NS, call->run);
}

/* A team waits for every member, so when other programs crowd the cores a launch can cost several time slices. Once
 * that has happened repeatedly, the team is left alone for long enough that trying it again costs little. */
bool torch_team_try_run(ThreadTask *task, void *context, Run *run) {
    static _Thread_local struct {
        int suspicion;
        uint64_t shunned_until_ns;
    } team;
    uint64_t start_ns = monotonic_ns();
    if (start_ns < team.shunned_until_ns) return false;
    team_started_here = true;
    Call call = {task, context, run};
    torch.parallel(call_task, &call, 0, 0);

    uint64_t end_ns = monotonic_ns(), lost_ns = end_ns - start_ns - call.longest_ns;
    if (lost_ns < STALL_NS || torch.pinned) {
        team.suspicion -= team.suspicion > 0;
    } else if ((team.suspicion += SUSPICION_A_STALL) >= SUSPICION_LIMIT) {
        team.suspicion = SUSPICION_LIMIT;
        team.shunned_until_ns = end_ns + SHUNNING_NS;
    }
    return true;
}

/* A kernel may be what started the team, and that must not make PyTorch hang in a child. So the team ends before a
 * fork or, where OpenMP is too old for that, the child's operators keep to one thread. */
static void before_fork(void) {
    if (team_started_here && torch.end_threads && torch.end_threads(OMP_PAUSE_SOFT) == 0) team_started_here = false;
}

static void in_child(void) {
    forked = true;
    if (team_started_here) torch.set_thread_count(1);
}

__attribute__((constructor)) static void watch_for_forks(void) { pthread_atfork(before_fork, NULL, in_child); }
