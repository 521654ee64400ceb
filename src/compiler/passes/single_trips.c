#include "compiler/passes/speed.h"

static bool makes_one_trip(const Function *function, Value loop) {
    const Inst *inst = ir_inst(function, loop);
    int64_t bounds[3];
    for (int slot = 0; slot < 3; slot++)
        if (inst->op != OP_FOR || !ir_constant(function, inst->operands[slot], &bounds[slot]) ||
            bounds[slot] != (int32_t)bounds[slot] || (bounds[slot] < 0 && !ll_dtype_is_signed(inst->type->dtype)))
            return false;
    for (Value value = loop + 1; value < inst->end; value++)
        if (ir_inst(function, value)->op == OP_LEAVE && ir_inst(function, value)->operands[0] == loop) return false;
    int64_t span = bounds[1] - bounds[0], step = bounds[2];
    return step > 0 ? span > 0 && span <= step : span < 0 && span >= step;
}

const Function *inline_single_trips(const Function *function) {
    Arena *arena = &function->context->arena;
    bool *goes = ARENA_NEW(arena, bool, function->count), any = false;
    for (Value value = 1; value < function->count; value++)
        if (makes_one_trip(function, value)) any = goes[value] = goes[ir_inst(function, value)->end] = true;
    if (!any) return function;
    Rewrite rewrite = rewrite_start(function);
    Value *last_set = ARENA_NEW(arena, Value, function->count), straight_since = 0;
    for (Value value = 1; value < function->count; value++) {
        const Inst *old = ir_inst(function, value);
        Inst inst = rewrite_inst(&rewrite, value);
        if (goes[value]) {
            if (old->op == OP_FOR) rewrite.map[value] = inst.operands[0];
        } else if (old->op == OP_GET && last_set[old->operands[0]] > straight_since) {
            rewrite.map[value] = rewrite.map[ir_inst(function, last_set[old->operands[0]])->operands[1]];
        } else {
            if (old->op == OP_SET) last_set[old->operands[0]] = value;
            if (op_is(old->op, OPENS) || old->op == OP_END) straight_since = value;
            rewrite.map[value] = ir_add(rewrite.new, inst);
        }
    }
    return rewrite.new;
}
