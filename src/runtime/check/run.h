/* Shared by the files of the checker's run time. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/check/check.h"
#include "runtime/cpu/run.h"

typedef struct {
    Window window; /* first: its address is the origin */
    int slot;      /* -1 for an allocation that is reached through an integer */
    const Reach *reach;
} Region;

typedef struct Allocations {
    struct Allocations *older; /* programs may still hold their origins */
    size_t count;
    Region regions[];
} Allocations;

typedef struct Shadow Shadow;

struct CheckRun {
    CheckHeader header; /* first, so that the kernel's calls find the rest */
    const CheckPlan *plan;
    Reach *reaches;
    Region *arguments;
    _Atomic(Allocations *) allocations;
    pthread_mutex_t searching, noting;
    AllocationSearch *search;
    void *search_context;
    atomic_bool has_searched_all, ran_out_of_memory;
    Finding *findings;
    size_t finding_count, finding_capacity;
    Shadow *shadow; /* null where there can be no race */
};

/* What every call from the kernel starts with. */
typedef struct {
    CheckRun *run;
    const Probe *probe;
    int64_t program;
} Caller;

static inline Caller caller_of(void *const *frame) {
    run_may_leave();
    CheckRun *run = (CheckRun *)*(const uintptr_t *)frame[FRAME_HEADER];
    return (Caller){run, &run->plan->probes[*(const int64_t *)frame[FRAME_PROBE]],
                    *(const int64_t *)frame[FRAME_PROGRAM]};
}

static inline bool window_holds(const Window *window, uint64_t address, uint64_t bytes) {
    return window->size >= bytes && address - window->low <= window->size - bytes;
}

/* run.c */
void note_finding(Caller caller, Finding finding);
/* Null if the address is in no live allocation. */
const Region *find_allocation(CheckRun *run, uint64_t address);

/* bounds.c */
HostFunction inspect_lanes;

/* races.c */
/* Null if memory runs out. `written_bytes` is a guess at how much the launch writes. */
Shadow *shadow_new(const CheckPlan *plan, int64_t program_count, uint64_t written_bytes);
void shadow_free(Shadow *shadow);
HostFunction track_lanes;
