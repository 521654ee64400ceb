#include "compiler/passes/passes.h"

Rewrite rewrite_start(const Function *old) {
    Rewrite rewrite = {old, ir_function(old->context, old->name), ARENA_NEW(&old->context->arena, Value, old->count)};
    ir_reserve(rewrite.new, old->count + old->count / 8);
    rewrite.new->param_count = old->param_count;
    return rewrite;
}

Inst rewrite_inst(Rewrite *rewrite, Value value) {
    Inst inst = *ir_inst(rewrite->old, value);
    Value *operands = ARENA_NEW(&rewrite->old->context->arena, Value, inst.operand_count);
    for (uint32_t slot = 0; slot < inst.operand_count; slot++) operands[slot] = rewrite->map[inst.operands[slot]];
    inst.operands = operands;
    rewrite->new->site = inst.site;
    return inst;
}

const Function *rewrite_each(const Function *old, Rule *rule) {
    Rewrite rewrite = rewrite_start(old);
    for (Value value = 1; value < old->count; value++)
        rewrite.map[value] = rule(rewrite.new, rewrite_inst(&rewrite, value));
    return rewrite.new;
}
