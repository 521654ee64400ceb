/* Runs a grid of programs on the CPU: on the caller if that is quick, otherwise spread over the cores. */
#pragma once

#include <stdatomic.h>

#include "lowland/runtime.h"
#include "runtime/cpu/history.h"
#include "runtime/cpu/run.h"

typedef struct {
    Code code;
    size_t scratch_bytes, zeroed_bytes;
    bool in_order, in_any_order;
    bool polls; /* so it may be waiting for any other program */
    ll_merging merging;
    uint32_t argument_count, window_count, divisor_count;
    ll_divisor divisors[LL_MAX_DIVISORS];
    History history;
    _Atomic float recent_ns; /* what one program has taken lately; 0 before the first launch */
} CpuProgram;

ll_status grid_run(CpuProgram *program, const ll_launch *launch, ll_error *error);

/* How many threads a large grid launched from this thread runs on. */
int grid_thread_count(void);
