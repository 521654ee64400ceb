#include "compiler/analysis/facts.h"
#include "compiler/passes/passes.h"

/* What an instruction over these two intervals must give, or 0. */
static Value decided(Function *function, const Inst *inst, Fact left, Fact right) {
    if (!left.bounded || !right.bounded) return 0;
    bool below = left.high < right.low, truth = false;
    if (is_decided(inst->op, left, right, &truth)) return ir_int(function, inst->type, truth);
    bool at_most = left.high <= right.low, at_least = right.high <= left.low;
    switch (inst->op) {
    case OP_MIN: return at_most || at_least ? inst->operands[!at_most] : 0;
    case OP_MAX: return at_most || at_least ? inst->operands[at_most] : 0;
    case OP_REM: return below && left.low >= 0 ? inst->operands[0] : 0;
    case OP_DIV: return below && left.low >= 0 ? ir_int(function, inst->type, 0) : 0;
    default: return 0;
    }
}

const Function *decide_comparisons(const Function *function) {
    Facts facts = {function};
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++) {
        const Inst *old = ir_inst(function, value);
        Inst inst = rewrite_inst(&rewrite, value);
        if (old->operand_count == 2)
            rewrite.map[value] =
                decided(rewrite.new, &inst, fact_of(&facts, old->operands[0]), fact_of(&facts, old->operands[1]));
        if (!rewrite.map[value]) rewrite.map[value] = ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
