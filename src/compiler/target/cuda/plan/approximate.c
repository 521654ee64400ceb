/* A GPU can stream 16-bit data faster than it can compute exact exponentials and quotients of it. Where the kernel's
 * results are inexact anyway, because it sums 16-bit data or uses tensor cores, this marks float32 exponentials, and
 * the quotients of them, for the hardware's approximations. Other quotients by a shared divisor
 * are marked for a shorter way that errs only at the ends of the range. */
#include "compiler/passes/passes.h"
#include "compiler/target/cuda/plan/products.h"

static bool is_inexact_anyway(const Function *tiles, int arch) {
    bool reads_halves = false, sums = false;
    for (Value value = 1; value < tiles->count; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (!inst->type || !type_is_float(inst->type)) continue;
        if (tensor_dtype(tiles, inst, arch) != LL_BOOL) return true;
        reads_halves |= inst->op == OP_LOAD && type_is_narrow_float(inst->type);
        sums |= inst->op == OP_REDUCE && inst->imm[0] == OP_ADD;
    }
    return reads_halves && sums;
}

static bool makes_fp8(const Function *tiles) {
    for (Value value = 1; value < tiles->count; value++)
        if (ir_inst(tiles, value)->op == OP_CAST && is_standard_fp8(ir_type_of(tiles, value)->dtype)) return true;
    return false;
}

const Function *mark_approximations(const Function *tiles) {
    int arch = tiles->context->target.cuda_arch;
    bool is_inexact = is_inexact_anyway(tiles, arch);
    if (!is_inexact && !makes_fp8(tiles)) return tiles;
    Rewrite rewrite = rewrite_start(tiles);
    for (Value value = 1; value < tiles->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        const Inst *first = ir_inst(rewrite.new, inst.operand_count ? inst.operands[0] : 0);
        bool exponential = inst.op == OP_MATH && (inst.imm[0] == MATH_EXP || inst.imm[0] == MATH_EXP2);
        bool quotient = inst.op == OP_DIV && first->op == OP_MATH && first->imm[1] == APPROXIMATE;
        bool shares_divisor = inst.op == OP_DIV && ir_inst(rewrite.new, inst.operands[1])->op == OP_BROADCAST;
        if (shares_divisor && inst.type->dtype == LL_F32) inst.imm[0] = CORRECTED;
        if (is_inexact && (exponential || quotient) && inst.type->dtype == LL_F32) inst.imm[exponential] = APPROXIMATE;
        rewrite.map[value] = ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
