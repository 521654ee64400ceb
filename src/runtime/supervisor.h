/* What the program has given to ll_runtime_supervise. */
#pragma once

#include "lowland/runtime.h"

/* All null until then. */
extern ll_supervisor supervisor;

enum { ASKING_PERIOD_MS = 50 };

static inline bool is_interrupted(void) { return supervisor.interrupted && supervisor.interrupted(); }
