#include "runtime/interruptible.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "runtime/cpu/pool.h"
#include "runtime/supervisor.h"

enum { STACK_BYTES = 32 << 20 }; /* compilers recurse along a kernel's longest chain of values */

typedef struct {
    void (*work)(void *context), (*discard)(void *context);
    void *context;
    atomic_bool one_has_left;
    sem_t done;
} Task;

static atomic_int abandoned;

static void *carry_out(void *shared) {
    Task *task = shared;
    task->work(task->context);
    if (!atomic_exchange(&task->one_has_left, true)) {
        sem_post(&task->done);
        return NULL;
    }
    task->discard(task->context);
    free(task);
    abandoned--;
    return NULL;
}

/* The rest of exit would destroy a library's static objects under the thread that is still in it. */
static void skip_destructors(int status, void *process) {
    if (!abandoned || getpid() != (pid_t)(intptr_t)process) return;
    fflush(NULL);
    _exit(status);
}

static bool is_done_soon(Task *task) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 1000000L * ASKING_PERIOD_MS;
    until = (struct timespec){until.tv_sec + until.tv_nsec / 1000000000, until.tv_nsec % 1000000000};
    return sem_timedwait(&task->done, &until) == 0;
}

bool run_interruptibly(void (*work)(void *context), void (*discard)(void *context), void *context) {
    Task *task = supervisor.interrupted ? malloc(sizeof *task) : NULL;
    if (task) *task = (Task){work, discard, context};
    if (!task || sem_init(&task->done, 0, 0) != 0 || !start_quiet_thread(carry_out, task, STACK_BYTES)) {
        free(task);
        work(context);
        return true;
    }
    bool is_done = false;
    while (!(is_done = is_done_soon(task)) && !is_interrupted()) continue;
    if (!is_done && !atomic_exchange(&task->one_has_left, true)) {
        abandoned++;
        on_exit(skip_destructors, (void *)(intptr_t)getpid());
        return false;
    }
    while (!is_done && sem_wait(&task->done) != 0 && errno == EINTR) continue;
    free(task);
    if (!is_done) discard(context);
    return is_done;
}
