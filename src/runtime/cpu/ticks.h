/* A signal to a thread once it has computed for a few milliseconds more. An idle thread gets none. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Debuggers pass it on in silence, and hardly any program uses it. */
enum { TICK_SIGNAL = SIGVTALRM };

/* There are no ticks before this, nor while the signal has another handler. */
void ticks_enable(void (*handler)(int, siginfo_t *, void *));

/* Orders this thread's next tick, unless one is on its way. */
void ticks_ensure(void);

/* For the handler: whether the signal is a tick. */
bool ticks_take(const siginfo_t *info);
