/* Prints atomics. A tile's are plain vector code under the lock of the memory that they touch. One lock at most is
 * held, and none from one operation to the next, so none can deadlock. */
#pragma once

#include "compiler/emit/scalar.h"
#include "lowland/source.h"

void emit_atomic(Emitter *emitter, Value value);
void emit_hold(Emitter *emitter, const Inst *hold);
