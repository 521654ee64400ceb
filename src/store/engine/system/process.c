#include "store/engine/system/process.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

#define LOG_PAUSE_NS UINT64_C(60000000000)

static sigset_t stop_signals, parent_signal;
static atomic_uint_fast64_t shortages, next_log_ns;

/* The kernel sends the signal whenever the thread that started us ends, though its process may live on. */
static void *follow_parent(void *parent) {
    while (getppid() == (pid_t)(intptr_t)parent) sigwaitinfo(&parent_signal, NULL);
    kill(getpid(), SIGTERM);
    return NULL;
}

static ll_status start_following_parent(ll_error *error) {
    pid_t parent = getppid();
    sigemptyset(&parent_signal);
    sigaddset(&parent_signal, SIGUSR1);
    sigprocmask(SIG_BLOCK, &parent_signal, NULL);
    /* A parent outside our namespace has no number here, and only its signal to show for itself. */
    if (prctl(PR_SET_PDEATHSIG, parent ? SIGUSR1 : SIGTERM) < 0)
        return ll_fail_errno(error, errno, "cannot follow the parent");
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, follow_parent, (void *)(intptr_t)parent);
    return failure ? ll_fail_errno(error, failure, "cannot follow the parent") : LL_OK;
}

ll_status process_prepare(bool with_parent, int *stop_fd, ll_error *error) {
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGINT);
    sigaddset(&stop_signals, SIGTERM);
    if (signal(SIGHUP, SIG_DFL) != SIG_IGN)
        sigaddset(&stop_signals, SIGHUP);
    else
        signal(SIGHUP, SIG_IGN); /* under nohup */
    sigprocmask(SIG_SETMASK, &stop_signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (with_parent) LL_TRY(start_following_parent(error));
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    *stop_fd = signalfd(-1, &stop_signals, SFD_NONBLOCK | SFD_CLOEXEC);
    return *stop_fd < 0 ? ll_fail_errno(error, errno, "cannot wait for signals") : LL_OK;
}

ll_status process_check_stop(ll_error *error) {
    sigset_t pending;
    sigemptyset(&pending);
    sigpending(&pending);
    sigandset(&pending, &pending, &stop_signals);
    return sigisemptyset(&pending) ? LL_OK : ll_fail(error, LL_INTERRUPTED, "stopped before serving");
}

bool process_lacks_descriptors(int failure, ll_error *error) {
    if (failure != EMFILE && failure != ENFILE) return false;
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    ll_error told;
    if (failure == ENFILE)
        ll_set_error(&told, LL_SYSTEM, 0,
                     "the daemon is out of file descriptors, as is the whole system; raise fs.file-max");
    else
        ll_set_error(&told, LL_SYSTEM, 0,
                     "the daemon is out of file descriptors: its limit is %llu. Raise that with `ulimit -n`, or "
                     "LimitNOFILE under systemd",
                     (unsigned long long)files.rlim_cur);
    shortages++;
    uint_fast64_t now_ns = monotonic_ns(), due_ns = next_log_ns;
    if (now_ns >= due_ns && atomic_compare_exchange_strong(&next_log_ns, &due_ns, now_ns + LOG_PAUSE_NS))
        fprintf(stderr, "lowland store: %s\n", told.message);
    if (error) *error = told;
    return true;
}

int process_try_descriptor(void) {
    int fd = eventfd(0, EFD_CLOEXEC);
    if (fd < 0) return errno;
    close(fd);
    return 0;
}

uint64_t process_descriptor_shortages(void) { return shortages; }
