/* The printers. Each fills in the source's name and text. */
#pragma once

#include "compiler/passes/passes.h"

void emit_c(const Function *function, Compilation *compilation);
void emit_cuda(const Function *function, Compilation *compilation);
