/* The passes of the CPU's own. */
#pragma once

#include "compiler/passes/passes.h"

/* Turns tiles into loop nests over scalars, and calls of routines. */
const Function *lower_to_loops(const Function *function, Compilation *compilation);
