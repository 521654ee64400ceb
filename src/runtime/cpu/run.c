/* Kernels contain no checks for any of this, so it costs their loops nothing. While a thread is in one, a timer on its
 * processor time ticks; a tick that finds it in the kernel's own code, which holds none of the C library's locks, may
 * call the supervisor or leave the kernel. A fault leaves it the same way. */
#include "runtime/cpu/run.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "runtime/cpu/locks.h"
#include "runtime/cpu/registers.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/ticks.h"
#include "runtime/supervisor.h"

enum { NEIGHBOURHOOD_BYTES = 1 << 20, GRACE_NS = 500000000, ROOM_BELOW_FRAME = 1024 };

typedef struct {
    sigjmp_buf exit;
    Run *run;
    volatile sig_atomic_t has_missed_a_tick;
} Frame;

/* The thread's Frame, while it is in a kernel. Not _Thread_local: a loaded library's would lie on the heap. */
static pthread_key_t frame_key;
atomic_int shared_launches;
static struct sigaction before[NSIG];
static Segment maths[2]; /* of libm and libmvec, which hold no locks either */

__attribute__((constructor)) static void create_key(void) { pthread_key_create(&frame_key, NULL); }

static bool holds(Segment segment, uintptr_t address) { return address - segment.low < segment.size; }

static int find_segment(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    Segment *wanted = context;
    for (int index = 0; index < object->dlpi_phnum; index++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[index];
        Segment segment = {object->dlpi_addr + header->p_vaddr, header->p_memsz};
        if (header->p_type == PT_LOAD && holds(segment, wanted->low)) return *wanted = segment, 1;
    }
    return 0;
}

Segment segment_around(const void *address) {
    Segment segment = {(uintptr_t)address};
    dl_iterate_phdr(find_segment, &segment);
    return segment;
}

static Segment code_of_library(const char *name, const char *function) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    return library ? segment_around(dlsym(library, function)) : (Segment){0};
}

static void stop(Run *run, uint32_t site) {
    uint32_t none = 0;
    atomic_compare_exchange_strong(&run->stopped_by, &none, site);
}

bool run_entry(Run *run, ll_cpu_entry *entry, int64_t first, int64_t end, void *scratch) {
    Frame frame;
    frame.run = run;
    frame.has_missed_a_tick = false;
    if (sigsetjmp(frame.exit, 0)) {
        pthread_setspecific(frame_key, NULL);
        locks_free_those_of(scratch);
        return false;
    }
    pthread_setspecific(frame_key, &frame);
    ticks_ensure();
    uint32_t site = entry(run->launch->arguments, run->launch->grid, first, end, scratch);
    pthread_setspecific(frame_key, NULL);
    if (site && site != SITE_FAULTED) stop(run, site);
    return !site;
}

void run_attend(Run *run) {
    if (!supervisor.interrupted || run->stopped_by || !pthread_equal(run->launcher, pthread_self())) return;
    uint64_t now_ns = monotonic_ns(), due_ns = run->next_question_ns;
    if (now_ns < due_ns) return;
    run->next_question_ns = now_ns + 2 * UINT64_C(1000000) * ASKING_PERIOD_MS;
    if (!due_ns) return;
    /* The supervisor runs the program's own code, which may launch kernels too. */
    Frame *frame = pthread_getspecific(frame_key);
    pthread_setspecific(frame_key, NULL);
    Scratch kept = scratch_set_aside();
    if (is_interrupted()) stop(run, SITE_INTERRUPTED);
    scratch_take_back(kept);
    pthread_setspecific(frame_key, frame);
    if (frame) ticks_ensure();
}

uint32_t run_reason_to_stop(void) {
    Run *run = ((Frame *)pthread_getspecific(frame_key))->run;
    run_attend(run);
    return run->has_faulted ? SITE_FAULTED : run->stopped_by;
}

static _Noreturn void leave_kernel(void) { siglongjmp(((Frame *)pthread_getspecific(frame_key))->exit, 1); }

void run_may_leave(void) {
    Frame *frame = pthread_getspecific(frame_key);
    if (!frame || !frame->has_missed_a_tick) return;
    frame->has_missed_a_tick = false;
    run_attend(frame->run);
    if (frame->run->stopped_by) leave_kernel();
}

/* A write that blocks takes no processor time, so this does not wait for a tick. */
int run_print_line(int descriptor, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int count = vdprintf(descriptor, format, arguments);
    va_end(arguments);
    Run *run = ((Frame *)pthread_getspecific(frame_key))->run;
    if (count < 0 && pthread_equal(run->launcher, pthread_self())) run->next_question_ns = 1; /* perhaps by a signal */
    run_attend(run);
    if (run->stopped_by) leave_kernel();
    return count;
}

static bool is_in_kernel(const Frame *frame, const ucontext_t *context) {
    return holds(frame->run->code.segment, program_counter(context));
}

/* Returning from the handler, rather than jumping out of it, restores the signal mask and the floating-point modes. */
static void leave_on_return(Frame *frame, ucontext_t *context) {
    resume_in(context, leave_kernel, (uintptr_t)frame - ROOM_BELOW_FRAME);
}

static bool has_handler(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static void pass_on(int number, siginfo_t *info, void *context) {
    const struct sigaction *action = &before[number];
    if (has_handler(action)) {
        action->sa_flags &SA_SIGINFO ? action->sa_sigaction(number, info, context) : action->sa_handler(number);
    } else if (action->sa_handler == SIG_DFL || info->si_code > 0) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static void on_tick(int number, siginfo_t *info, void *context) {
    if (!ticks_take(info)) {
        pass_on(number, info, context);
        return;
    }
    Frame *frame = pthread_getspecific(frame_key);
    if (!frame) return;
    int errnum = errno;
    uintptr_t at = program_counter(context);
    if (is_in_kernel(frame, context) || holds(maths[0], at) || holds(maths[1], at)) {
        run_attend(frame->run);
        if (frame->run->stopped_by) leave_on_return(frame, context);
    } else {
        frame->has_missed_a_tick = true;
    }
    ticks_ensure();
    errno = errnum;
}

/* If so, the kernel has probably come through that memory on its way here. */
static bool borders_on_memory(uintptr_t address) {
    uintptr_t page = (uintptr_t)getpagesize(), start = address / page * page;
    for (uintptr_t distance = page; distance <= NEIGHBOURHOOD_BYTES; distance *= 2)
        if (!mincore((void *)(start - distance), 1, &(unsigned char){0}) ||
            !mincore((void *)(start + distance), 1, &(unsigned char){0}))
            return true;
    return false;
}

static ll_fault describe_fault(const Frame *frame, const siginfo_t *info, const ucontext_t *context) {
    const Run *run = frame->run;
    ll_fault fault = {.has_address = info->si_code != SI_KERNEL,
                      .address = (uintptr_t)info->si_addr,
                      .access = faulting_access(context),
                      .is_in_kernel = is_in_kernel(frame, context),
                      .code_offset = (int64_t)(program_counter(context) - (uintptr_t)run->code.entry)};
    bool others_may_have_stored = fault.access == LL_ACCESS_WRITE && run->has_several_programs;
    fault.is_unsafe = run->code.writes && info->si_signo == SIGSEGV &&
                      (others_may_have_stored || !fault.is_in_kernel || borders_on_memory(fault.address));
    return fault;
}

/* A kernel on another thread may have spoilt what this one uses, and be about to say so. */
static void on_other_crash(int number, siginfo_t *info, void *context) {
    if (shared_launches > 0) nanosleep(&(struct timespec){0, GRACE_NS}, NULL);
    pass_on(number, info, context);
}

static void on_fault(int number, siginfo_t *info, void *context) {
    Frame *frame = pthread_getspecific(frame_key);
    bool was_sent = info->si_code <= 0;
    /* A later handler, such as Python's faulthandler, has stepped aside and sent it on. The fault will come again. */
    if (frame && was_sent && info->si_code == SI_TKILL) return;
    if (!frame || was_sent) {
        on_other_crash(number, info, context);
        return;
    }
    Run *run = frame->run;
    ll_fault fault = describe_fault(frame, info, context);
    if (fault.is_unsafe) {
        static atomic_flag has_spoken = ATOMIC_FLAG_INIT;
        while (atomic_flag_test_and_set(&has_spoken)) pause(); /* the first thread ends the process */
        supervisor.last_words(run->launch, &fault);
        pthread_setspecific(frame_key, NULL);
        if (has_handler(&before[number])) pass_on(number, info, context);
        signal(number, SIG_DFL);
        raise(number);
        return;
    }
    if (!atomic_exchange(&run->has_faulted, true) && run->launch->fault) *run->launch->fault = fault;
    leave_on_return(frame, context);
}

/* Once, and again only if the signal was reset since: going in front of a handler that passes on to us would loop. */
static void take(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    static bool was_taken[NSIG];
    struct sigaction now, ours = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    if (sigaction(number, NULL, &now) != 0 || (was_taken[number] && has_handler(&now))) return;
    before[number] = now;
    was_taken[number] = sigaction(number, &ours, NULL) == 0;
}

void run_take_signals(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (pthread_mutex_trylock(&lock) != 0) return; /* another thread is at it */
    if (!maths[0].size) {
        maths[1] = code_of_library("libmvec.so.1", "_ZGVbN2v_sin");
        maths[0] = code_of_library("libm.so.6", "fmod");
    }
    if (supervisor.last_words) {
        take(SIGSEGV, on_fault, SA_ONSTACK);
        take(SIGBUS, on_fault, SA_ONSTACK);
        take(SIGABRT, on_other_crash, SA_ONSTACK);
    }
    if (supervisor.interrupted) take(TICK_SIGNAL, on_tick, SA_RESTART), ticks_enable(on_tick);
    pthread_mutex_unlock(&lock);
}
