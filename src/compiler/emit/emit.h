/* The printers. Each fills in the source's text and, if the options have places, the explanation. */
#pragma once

#include "compiler/passes/passes.h"

void emit_c(const Function *function, Compilation *compilation);
void emit_cuda(const Function *function, Compilation *compilation);
