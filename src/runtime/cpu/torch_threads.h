/* PyTorch's OpenMP threads, where the process has them. They spin for milliseconds after each operator, so a second set
 * of threads would fight them for the cores; running kernels on the same ones avoids that, and finds the data warm. */
#pragma once

#include "runtime/cpu/pool.h"

/* Looks for PyTorch among the loaded libraries, and never loads it. Too slow for every launch. */
void torch_threads_find(void);

/* torch.get_num_threads(), or 0 without PyTorch. */
int torch_thread_count(void);

bool torch_team_usable(void);
bool torch_team_pinned(void);

/* Calls `task` on every thread of the caller's team. Always the whole team: OpenMP ends the threads it does not use.
 * False, with nothing run, while the team is short of cores. */
bool torch_team_try_run(ThreadTask *task, void *context, Run *run);
