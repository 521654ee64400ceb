/* The passes of the GPU's own. One block of threads runs one program. */
#pragma once

#include "compiler/passes/passes.h"

enum { OLDEST_ARCH = 75, OLDEST_ARCH_WITH_FP8 = 89 };

/* Each of these four says at the top of its file what it does to the tile IR. */
const Function *narrow_factors(const Function *tiles);
const Function *split_deep_products(const Function *tiles, Compilation *compilation);
const Function *mark_approximations(const Function *tiles, Compilation *compilation);
const Function *load_trips_ahead(const Function *tiles, Compilation *compilation);

/* Turns tiles into the scalar code of one thread, with its buffers and barriers placed. */
const Function *lower_to_threads(const Function *tiles, Compilation *compilation);
/* Computes before a loop the quotients that do not change in it. */
const Function *hoist_divisions(const Function *code, Compilation *compilation);
