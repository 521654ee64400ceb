/* A GPU can stream 16-bit data faster than it can compute exact exponentials and quotients of it. Where the kernel's
 * results are inexact anyway, because it uses tensor cores, or loads 16-bit data and sums it or stores nothing wider,
 * this marks float32 exponentials, and the quotients that they go into, for the hardware's approximations. Other
 * quotients by a shared divisor are marked for a shorter way that errs only at the ends of the range. */
#include "compiler/passes/passes.h"
#include "compiler/target/cuda/plan/products.h"

static bool is_exponential(const Inst *inst) {
    return inst->op == OP_MATH && (inst->imm[0] == MATH_EXP || inst->imm[0] == MATH_EXP2);
}

/* An approximate exponential, or a constant plus one, as in a sigmoid. */
static bool is_approximate(const Function *tiles, Value value) {
    const Inst *inst = ir_inst(tiles, value);
    if (inst->op == OP_ADD && ir_constant(tiles, inst->operands[1], &(int64_t){0}))
        inst = ir_inst(tiles, inst->operands[0]);
    return inst->op == OP_MATH && inst->imm[1] == APPROXIMATE;
}

static bool is_inexact_anyway(const Function *tiles, int arch) {
    bool reads_halves = false, sums = false, stores_wider = false, has_exponentials = false;
    for (Value value = 1; value < tiles->count; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (inst->op == OP_STORE || inst->op == OP_ATOMIC)
            stores_wider |= !type_is_narrow_float(ir_type_of(tiles, inst->operands[2]));
        if (!inst->type || !type_is_float(inst->type)) continue;
        if (tensor_dtype(tiles, inst, arch) != LL_BOOL) return true;
        reads_halves |= inst->op == OP_LOAD && type_is_narrow_float(inst->type);
        sums |= inst->op == OP_REDUCE && inst->imm[0] == OP_ADD;
        has_exponentials |= is_exponential(inst);
    }
    return reads_halves && (sums || (has_exponentials && !stores_wider));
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
        bool exponential = is_exponential(&inst);
        bool quotient = inst.op == OP_DIV && (is_approximate(rewrite.new, inst.operands[0]) ||
                                              is_approximate(rewrite.new, inst.operands[1]));
        bool shares_divisor = inst.op == OP_DIV && ir_inst(rewrite.new, inst.operands[1])->op == OP_BROADCAST;
        if (shares_divisor && inst.type->dtype == LL_F32) inst.imm[0] = CORRECTED;
        if (is_inexact && (exponential || quotient) && inst.type->dtype == LL_F32) inst.imm[exponential] = APPROXIMATE;
        rewrite.map[value] = ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
