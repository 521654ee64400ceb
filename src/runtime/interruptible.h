/* Runs a call that cannot be interrupted, such as NVRTC's, on another thread, so that the caller can still be. */
#pragma once

#include <stdbool.h>

/* True once `work` has returned. False if the caller was interrupted first: `work` then goes on, and `discard` is
 * called on its thread afterwards, so `context` must not be on the caller's stack. */
bool run_interruptibly(void (*work)(void *context), void (*discard)(void *context), void *context);
