#include "compiler/passes/passes.h"

static bool is_bare_dot(const Function *function, const uint32_t *uses, Value value, Value region) {
    const Inst *inst = ir_inst(function, value);
    return inst->op == OP_DOT && uses[value] == 1 && inst->region == region &&
           ir_is_constant(function, inst->operands[2], 0);
}

const Function *add_inside_dots(const Function *function) {
    const uint32_t *uses = ir_count_uses(function);
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++) {
        const Inst *old = ir_inst(function, value);
        Inst inst = rewrite_inst(&rewrite, value);
        Value operands[3];
        for (int slot = 1; slot >= 0 && inst.op == OP_ADD; slot--) {
            if (!is_bare_dot(function, uses, old->operands[slot], old->region)) continue;
            operands[2] = inst.operands[1 - slot];
            inst = rewrite_inst(&rewrite, old->operands[slot]);
            operands[0] = inst.operands[0];
            operands[1] = inst.operands[1];
            inst.operands = operands;
        }
        rewrite.map[value] = ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
