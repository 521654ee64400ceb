/* Ascend kernels often widen both factors of a product to float32. Products of 16-bit floats are exact in float32
 * anyway, so tensor cores can take the factors as they were. */
#include "compiler/passes/passes.h"
#include "compiler/target/cuda/plan/plan.h"

/* The 16-bit floats that a factor was widened from, before any transposition; or 0. */
static Value halves_behind(const Function *function, Value factor) {
    const Inst *inst = ir_inst(function, factor);
    if (inst->op == OP_PERMUTE) return halves_behind(function, inst->operands[0]);
    if (inst->op != OP_CAST || inst->type->dtype != LL_F32) return 0;
    const Type *source = ir_type_of(function, inst->operands[0]);
    return type_is_float(source) && type_size(source) == 2 ? inst->operands[0] : 0;
}

static Value narrowed(Function *function, Value factor) {
    Inst inst = *ir_inst(function, factor);
    if (inst.op == OP_CAST) return inst.operands[0];
    return IR(function, OP_PERMUTE, OPERANDS(narrowed(function, inst.operands[0])), .list = inst.list);
}

static bool multiplies_halves(const Function *function, const Inst *inst) {
    if (inst->op != OP_DOT) return false;
    Value left = halves_behind(function, inst->operands[0]), right = halves_behind(function, inst->operands[1]);
    return left && right && ir_type_of(function, left)->dtype == ir_type_of(function, right)->dtype;
}

Value narrow_factors(Function *tiles, Inst inst) {
    if (!multiplies_halves(tiles, &inst)) return ir_add(tiles, inst);
    Value left = narrowed(tiles, inst.operands[0]), right = narrowed(tiles, inst.operands[1]);
    return IR(tiles, OP_DOT, .type = inst.type, OPERANDS(left, right, inst.operands[2]));
}
