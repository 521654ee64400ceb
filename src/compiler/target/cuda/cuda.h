/* The passes of the GPU's own. One block of threads runs one program. */
#pragma once

#include "compiler/passes/lowered.h"

enum { OLDEST_ARCH = 75 };

/* Each of these four says at the top of its file what it does to the tile IR. */
Value narrow_factors(Function *tiles, Inst inst);
const Function *split_deep_products(const Function *tiles);
const Function *mark_approximations(const Function *tiles);
const Function *load_trips_ahead(const Function *tiles, Compilation *compilation);

/* Turns tiles into the scalar code of one thread, with its buffers and barriers placed. */
const Function *lower_to_threads(const Function *tiles, Compilation *compilation);
/* Turns what CUDA C has no operator for, or a slow one, into intrinsics and calls of its library. */
Value select_for_cuda(Function *code, Inst inst);
