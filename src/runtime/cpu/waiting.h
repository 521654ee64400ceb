/* A word that threads wait on: they spin for a while, and then sleep. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "runtime/cpu/run.h"

typedef struct {
    _Atomic uint32_t value, sleepers;
} Signal;

/* Gives the new value. If `run` is not null, the sleeper wakes now and then to attend to it. */
uint32_t wait_for_change(Signal *signal, uint32_t old, uint64_t spin_ns, Run *run);
void wake_sleepers(Signal *signal);
