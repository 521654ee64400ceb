/* The GPU back end: one block of threads runs one program. */
#pragma once

#include "compiler/compile.h"

enum { OLDEST_ARCH_WITH_FP8 = 89 };

/* From a function that the passes have prepared. Fills all of the result but `optimised_ir`. */
Compiled compile_for_cuda(const Function *tiles, const CompileOptions *options);
