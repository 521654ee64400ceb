#include "runtime/errand.h"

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
} Errand;

static atomic_int abandoned;

static void *carry_out(void *shared) {
    Errand *errand = shared;
    errand->work(errand->context);
    if (!atomic_exchange(&errand->one_has_left, true)) {
        sem_post(&errand->done);
        return NULL;
    }
    errand->discard(errand->context);
    free(errand);
    abandoned--;
    return NULL;
}

/* The rest of exit would destroy a library's static objects under the thread that is still in it. */
static void skip_destructors(int status, void *process) {
    if (!abandoned || getpid() != (pid_t)(intptr_t)process) return;
    fflush(NULL);
    _exit(status);
}

static bool is_done_soon(Errand *errand) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 1000000L * ASKING_PERIOD_MS;
    until = (struct timespec){until.tv_sec + until.tv_nsec / 1000000000, until.tv_nsec % 1000000000};
    return sem_timedwait(&errand->done, &until) == 0;
}

bool errand_run(void (*work)(void *context), void (*discard)(void *context), void *context) {
    Errand *errand = supervisor.interrupted ? malloc(sizeof *errand) : NULL;
    if (errand) *errand = (Errand){work, discard, context};
    if (!errand || sem_init(&errand->done, 0, 0) != 0 || !start_quiet_thread(carry_out, errand, STACK_BYTES)) {
        free(errand);
        work(context);
        return true;
    }
    bool is_done = false;
    while (!(is_done = is_done_soon(errand)) && !is_interrupted()) continue;
    if (!is_done && !atomic_exchange(&errand->one_has_left, true)) {
        abandoned++;
        on_exit(skip_destructors, (void *)(intptr_t)getpid());
        return false;
    }
    while (!is_done && sem_wait(&errand->done) != 0 && errno == EINTR) continue;
    free(errand);
    if (!is_done) discard(context);
    return is_done;
}
