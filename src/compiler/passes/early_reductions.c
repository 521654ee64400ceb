#include "compiler/passes/passes.h"

/* A shorter row costs more to fold into one number at each trip than to keep. */
enum { MIN_ROW_LENGTH = 128 };

typedef struct {
    Value reduce; /* one of those that read it */
    bool refused;
} Variable;

static bool is_same_reduction(const Inst *left, const Inst *right) {
    return left->imm[0] == right->imm[0] && left->imm[1] == right->imm[1];
}

static bool is_worthwhile(const Function *function, const Inst *reduce) {
    const Type *type = ir_type_of(function, reduce->operands[0]);
    return reduce->imm[1] != type->rank - 1 || type->shape[type->rank - 1] >= MIN_ROW_LENGTH;
}

/* `users` holds the only user of each value, or 0. */
static Variable *find_variables(const Function *function, const Value *users) {
    Variable *variables = ARENA_NEW(&function->context->arena, Variable, function->count);
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value), *user = ir_inst(function, users[value]);
        if (inst->op == OP_GET && user->op == OP_REDUCE && is_worthwhile(function, user))
            variables[inst->operands[0]].reduce = users[value];
    }
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value), *user = ir_inst(function, users[value]);
        if (inst->op != OP_GET || !variables[inst->operands[0]].reduce) continue;
        const Inst *reduce = ir_inst(function, variables[inst->operands[0]].reduce);
        const Inst *set = ir_inst(function, users[users[value]]);
        bool updates = user->op == (Op)reduce->imm[0] && set->op == OP_SET && set->operands[0] == inst->operands[0];
        variables[inst->operands[0]].refused |= !updates && (user->op != OP_REDUCE || !is_same_reduction(user, reduce));
    }
    return variables;
}

static Value reduced(Function *function, const Inst *reduce, Value tile) {
    Op op = (Op)reduce->imm[0];
    Value scalar = ir_splat_source(function, tile);
    if (scalar && (op == OP_MIN || op == OP_MAX || (op == OP_ADD && ir_is_constant(function, scalar, 0))))
        return IR(function, OP_BROADCAST, .type = reduce->type, OPERANDS(scalar));
    return IR(function, OP_REDUCE, OPERANDS(tile), .imm = {op, reduce->imm[1]});
}

const Function *reduce_inside_loops(const Function *function) {
    Arena *arena = &function->context->arena;
    Value *users = ARENA_NEW(arena, Value, function->count);
    uint32_t *uses = ARENA_NEW(arena, uint32_t, function->count);
    for (Value value = 1; value < function->count; value++)
        for (uint32_t slot = 0; slot < ir_inst(function, value)->operand_count; slot++) {
            Value operand = ir_inst(function, value)->operands[slot];
            users[operand] = uses[operand]++ ? 0 : value;
        }
    const Variable *variables = find_variables(function, users);
    /* By old value: the reduction that its new value has been through. */
    const Inst **through = ARENA_NEW(arena, const Inst *, function->count);
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++) {
        const Inst *old = ir_inst(function, value), *reduce = NULL;
        Inst inst = rewrite_inst(&rewrite, value);
        if (variables[value].reduce && !variables[value].refused) reduce = ir_inst(function, variables[value].reduce);
        for (uint32_t slot = 0; slot < old->operand_count && !reduce; slot++) reduce = through[old->operands[slot]];
        if (reduce && old->op == OP_REDUCE) {
            rewrite.map[value] = inst.operands[0];
            continue;
        }
        Value operands[2];
        if (reduce) {
            for (uint32_t slot = 0; slot < old->operand_count; slot++) {
                Value operand = inst.operands[slot];
                operands[slot] = through[old->operands[slot]] ? operand : reduced(rewrite.new, reduce, operand);
            }
            inst.operands = operands;
            if (inst.type) inst.type = reduce->type;
        }
        through[value] = reduce;
        rewrite.map[value] = ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
