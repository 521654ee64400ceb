/* The CPU back end. */
#pragma once

#include "compiler/compile.h"

/* From a function that the passes have prepared. Fills all of the result but `optimised_ir`. */
Compiled compile_for_cpu(const Function *function, const CompileOptions *options);
