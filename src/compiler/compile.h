/* From tile IR to source. */
#pragma once

#include "compiler/ir/ir.h"
#include "lowland/compiler.h"

typedef ll_compile_options CompileOptions;
typedef ll_compiled Compiled;

/* Call under IR_GUARD. The results live in the function's arena. */
Compiled compile_function(const Function *function, const CompileOptions *options);
