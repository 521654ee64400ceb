#include "runtime/cpu/ticks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { TICK_NS = 10000000 };

static void (*_Atomic our_handler)(int, siginfo_t *, void *);
static pthread_key_t delete_at_exit;

static _Thread_local struct {
    volatile sig_atomic_t is_ordered; /* or cannot be */
    bool has_timer;
    timer_t timer;
} own;

static void delete_timer(void *unused) {
    (void)unused;
    if (own.has_timer) timer_delete(own.timer);
}

static void forget_timer(void) { own.is_ordered = own.has_timer = false; }

__attribute__((constructor)) static void prepare(void) {
    pthread_key_create(&delete_at_exit, delete_timer);
    pthread_atfork(NULL, NULL, forget_timer);
}

void ticks_enable(void (*handler)(int, siginfo_t *, void *)) { our_handler = handler; }

static bool create_timer(void) {
    struct sigevent event = {
        .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TICK_SIGNAL, .sigev_value.sival_ptr = &delete_at_exit};
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    sigset_t tick;
    sigemptyset(&tick);
    sigaddset(&tick, TICK_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &tick, NULL);
    pthread_setspecific(delete_at_exit, &own);
    return timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &own.timer) == 0;
}

__attribute__((noinline)) static void order_tick(void) {
    struct sigaction now;
    if (!our_handler || sigaction(TICK_SIGNAL, NULL, &now) != 0 || now.sa_sigaction != our_handler) return;
    own.is_ordered = true;
    own.has_timer = own.has_timer || create_timer();
    if (own.has_timer) timer_settime(own.timer, 0, &(struct itimerspec){.it_value.tv_nsec = TICK_NS}, NULL);
}

void ticks_ensure(void) {
    if (!own.is_ordered) order_tick();
}

bool ticks_take(const siginfo_t *info) {
    if (info->si_code != SI_TIMER || info->si_value.sival_ptr != &delete_at_exit) return false;
    own.is_ordered = false;
    return true;
}
