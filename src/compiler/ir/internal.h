/* The steps of ir_add. */
#pragma once

#include "compiler/ir/ir.h"

/* Fails unless the instruction is well formed here. Returns its type, or null if it has no value. */
const Type *ir_check(const Function *function, const Inst *inst);
/* A simpler value with the same meaning, or 0. Rules only go one way, so simplifying ends. */
Value ir_simplify(Function *function, const Inst *inst);
/* The constant that a scalar operation on constants gives, or 0. */
Value ir_fold(Function *function, const Inst *inst);
