/* From tile IR to source. Call these under IR_GUARD; the results live in the function's arena. */
#pragma once

#include "compiler/passes/passes.h"

Compiled compile_function(const Function *function, const CompileOptions *options);

/* For tests: the name of a row of the table of passes, or null past the last; and that pass alone. */
const char *pass_name(size_t row);
const Function *run_pass(size_t row, const Function *function, Compilation *compilation);
