#include "compiler/passes/passes.h"

static bool needed_for_itself(const Function *function, const bool *live, const Inst *inst) {
    switch (inst->op) {
    case OP_SET:
    case OP_SET_AT:
    case OP_ACCUMULATE: return live[inst->operands[0]];
    case OP_YIELD: return live[inst->region];
    case OP_LOAD: return inst->imm[0];
    case OP_VECTORS: return ir_inst(function, inst->region)->op == OP_RUNS && live[inst->region];
    case OP_NOTE: return live[inst->region] || !inst->region;
    case OP_LOOP: return true; /* it may never end */
    case OP_STORE: return !ir_is_constant(function, inst->operands[1], 0);
    case OP_LEAVE: return live[inst->operands[0]];
    default: return op_is(inst->op, EFFECT) && !op_is(inst->op, OPENS) && inst->op != OP_END;
    }
}

const Function *remove_dead_values(const Function *function) {
    Arena *arena = &function->context->arena;
    bool *live = ARENA_NEW(arena, bool, function->count);
    Value *closes = ARENA_NEW(arena, Value, function->count);
    for (Value value = 1; value < function->count; value++) closes[ir_inst(function, value)->end] = value;
    /* Operands precede their users, so only a variable or a jump can make another sweep necessary. */
    for (bool changed = true; changed;) {
        changed = false;
        for (Value value = function->count; value-- > 1;) {
            const Inst *inst = ir_inst(function, value);
            if (!live[value] && needed_for_itself(function, live, inst)) changed = live[value] = true;
            if (!live[value]) continue;
            for (uint32_t slot = 0; slot < inst->operand_count; slot++) live[inst->operands[slot]] = true;
            if (inst->op == OP_ELSE) live[closes[value]] = true;
            if (!op_is(inst->op, DECLARED) && !live[inst->region]) changed = live[inst->region] = true;
        }
    }
    bool all_live = true;
    for (Value value = 1; value < function->count; value++) {
        Value opener = closes[value];
        /* An empty `else` goes, and its `end` closes the `if`. */
        if (ir_inst(function, value)->op == OP_END)
            live[value] = live[opener] || (ir_inst(function, opener)->op == OP_ELSE && live[closes[opener]]);
        all_live &= live[value];
    }
    if (all_live) return function;
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++)
        if (live[value]) rewrite.map[value] = ir_add(rewrite.new, rewrite_inst(&rewrite, value));
    return rewrite.new;
}
