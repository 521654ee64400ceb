/* The passes of the CPU's own. */
#pragma once

#include "compiler/passes/passes.h"

/* Turns tiles into loop nests over scalars, and calls of routines. */
const Function *lower_to_loops(const Function *function, Compilation *compilation);

/* Turns each `lanes` loop into `vectors`, and what moves evenly along it into ramps. The loop is cut into runs in which
 * `i < n` has one answer and `i / n` one quotient, so a mask becomes a loop bound and an address stays a base and a
 * step. Each run starts from exact scalar values, and a run of one step assumes nothing, so the result is exact
 * whatever the indices do. A `lanes` loop that is left is scalar. */
const Function *vectorise(const Function *function, Compilation *compilation);
/* For `x / n`, `x % n`, `x >> n` or `x & (n - 1)` with a constant power or divisor: that divisor. Otherwise 0. */
int64_t constant_period(const Function *function, const Inst *inst);
