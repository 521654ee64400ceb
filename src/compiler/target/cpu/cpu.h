/* The passes of the CPU's own. */
#pragma once

#include "compiler/passes/lowered.h"

/* Turns tiles into loop nests over scalars, and calls of routines. */
const Function *lower_to_loops(const Function *function, Compilation *compilation);

/* The argument slots, a bit each, that atomics on tiles may do under this process's locks. None, if the address of one
 * cannot be traced to the first 64. */
uint64_t find_lockable_slots(const Function *function);
bool is_lockable(const Inst *inst);
/* Puts each atomic under its address's lock, and turns those that processors lack (min, max, and adding floats) into
 * loops of swaps. A loop that may wait for another program gets to tell the run time. */
const Function *expand_atomics(const Function *function);

/* Turns each `lanes` loop into `vectors`, and what moves evenly along it into ramps. The loop is cut into runs in which
 * `i < n` has one answer and `i / n` one quotient, so a mask becomes a loop bound and an address stays a base and a
 * step. Each run starts from exact scalar values, and a run of one step assumes nothing, so the result is exact
 * whatever the indices do. A `lanes` loop that is left is scalar. */
const Function *vectorise(const Function *function);
/* For `x / n`, `x % n`, `x >> n` or `x & (n - 1)` with a constant power or divisor: that divisor. Otherwise 0. */
int64_t constant_period(const Function *function, const Inst *inst);

/* Turns `runs` and `vectors` into plain loops over vectors of the processor's width, and masks for their edges. */
const Function *widen_vectors(const Function *function, Compilation *compilation);

/* Writes a routine for each `call`, with the call's constants built in. */
const Function *write_routines(const Function *function);

/* Turns operations into the processor's intrinsics where its table has them, and otherwise into what C can say. */
Value select_for_cpu(Function *code, Inst inst);
