/* Lets any thread learn of Ctrl-C. Python acts on it only on the main thread, and not while that waits in C++ for a
 * call on another, as it does in a future's wait and in DistributedDataParallel's backward pass. */
#pragma once

#include "binding/binding.h"

#include <stdbool.h>
#include <stdint.h>

/* Starts to count presses of Ctrl-C. Needs the interpreter's lock; -1 comes with an exception. */
int ctrl_c_watch(void);
/* The same for a thread without the lock, since `signal.signal` undoes the watch. */
void ctrl_c_renew_watch(void);
uint64_t ctrl_c_presses(void);
/* How many launches on GPUs came before the last press that raises KeyboardInterrupt; 0 if that has been taken. */
uint64_t ctrl_c_take_gpu_launches(void);
/* Whether a call that is not on the main thread should give up. True may come with an exception. */
bool ctrl_c_ends_call(uint64_t presses_at_start);
