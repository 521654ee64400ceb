/* The library's own threads. They start when first needed, and again in a forked child. */
#pragma once

#include <stdbool.h>

#include "runtime/cpu/run.h"

typedef void ThreadTask(void *context, int thread);

/* Calls `task` on the caller as thread 0, and on each of threads 1 to `threads - 1` that gets there before the caller's
 * call returns; so nobody waits for a thread that has no core. False, with nothing run, while the pool is in use. */
bool pool_try_run(ThreadTask *task, void *context, int threads, Run *run);

/* A detached thread that takes no signals but faults. A stack of 0 bytes is the usual one. False if the system refuses.
 */
bool start_quiet_thread(void *(*run)(void *), void *context, size_t stack_bytes);
