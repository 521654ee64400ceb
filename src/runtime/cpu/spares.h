/* On a card, programs run at once and may wait for each other. Here a program that keeps polling gets a spare thread
 * started, which runs one of those that no thread has reached yet. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "runtime/cpu/run.h"

/* One launch's. */
typedef struct {
    void (*run_one)(void *context);
    bool (*has_more)(void *context);
    void *context;
    _Atomic uint64_t progress; /* counts the programs that have ended */
    _Atomic int running;
} Spares;

/* The programs that this thread runs belong to that launch, or with null to none. Gives the one before. */
Spares *spares_serve(Spares *spares);
/* What a kernel's `when_polling` points to. */
uint32_t spares_when_polling(void);
void spares_await(const Spares *spares, Run *run);
