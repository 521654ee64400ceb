/* One launch, as the threads that run its programs share it; and how they get out of a kernel that must stop. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "lowland/runtime.h"

typedef struct {
    uintptr_t low, size;
} Segment;

/* The loaded segment that holds the address; empty if none does. */
Segment segment_around(const void *address);

typedef struct {
    ll_cpu_entry *entry;
    Segment segment;
    bool writes;
} Code;

/* Results of run_programs that are no assertion's site. */
#define SITE_INTERRUPTED (UINT32_MAX - 1)
#define SITE_FAULTED (UINT32_MAX - 2)

/* On the launcher's stack, with copies of all that a fault's report needs: a stray store may have spoilt the heap. */
typedef struct {
    Code code;
    const ll_launch *launch;
    pthread_t launcher;
    bool has_several_programs;
    uint64_t next_question_ns; /* the launcher's; 0 until the launch is first seen to last */
    _Atomic uint32_t stopped_by;
    /* A fault stops only its own thread and those that poll. If the others are running over the end of their memory,
     * their own faults tell so. */
    atomic_bool has_faulted;
} Run;

/* How many launches are running on several threads. */
extern atomic_int shared_launches;

/* Calls an entry point, and catches its faults. False if the launch is over for this thread. */
bool run_entry(Run *run, ll_cpu_entry *entry, int64_t first, int64_t end, void *scratch);
static inline bool run_programs(Run *run, int64_t first, int64_t end, void *scratch) {
    return run_entry(run, run->code.entry, first, end, scratch);
}

/* For a thread that waits for others: on the launcher, it now and then asks whether the program wants to stop. */
void run_attend(Run *run);

/* From inside a kernel, at a point where it can be left. */
uint32_t run_reason_to_stop(void);
/* For the start of a function that kernels call and may spend most of their time in, where ticks cannot stop them. */
void run_may_leave(void);
int run_print_line(int descriptor, const char *format, ...);

/* Installs the handlers of faults and ticks, if there is a supervisor. */
void run_take_signals(void);
