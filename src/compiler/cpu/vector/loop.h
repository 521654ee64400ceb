/* Prints a `lanes` loop as vector code. Value N is vN at the start of a run, sN its step, and xN a vector of it. */
#pragma once

#include "compiler/cpu/vector/lanes.h"
#include "compiler/cpu/vector/vectors.h"

void emit_lanes(Emitter *emitter, ll_isa isa, Lane *lanes, Value loop);

/* runs.c: computes the values that are not varied at the start of a run, and shortens `run` to where they hold. */
void emit_run_start(Emitter *emitter, const Lane *lanes, Value loop);
/* An i64. */
const char *step_text(Emitter *emitter, const Lane *lanes, Value value);
