#include "compiler/analysis/origins.h"

bool inherits_origin(const Function *function, const Inst *inst) {
    bool keeps = inst->op == OP_ADDPTR || inst->op == OP_BITCAST || inst->op == OP_GET || op_is(inst->op, VIEW);
    return keeps && ir_is_pointer(function, inst->operands[0]);
}

static Origin united(Arena *arena, Origin left, Origin right) {
    Origin both = left.count ? left : right;
    both.elsewhere = left.elsewhere || right.elsewhere;
    both.by_lane = left.by_lane || right.by_lane;
    if (!left.count || !right.count || left.slots == right.slots) return both;
    uint32_t *slots = ARENA_NEW(arena, uint32_t, left.count + right.count);
    both.slots = slots;
    both.count = 0;
    for (uint32_t i = 0, j = 0; i < left.count || j < right.count;) {
        uint32_t first = i < left.count ? left.slots[i] : UINT32_MAX;
        uint32_t second = j < right.count ? right.slots[j] : UINT32_MAX;
        slots[both.count++] = first < second ? first : second;
        i += first <= second;
        j += second <= first;
    }
    return both;
}

static Origin derive_origin(const Function *function, const Origin *origins, const Inst *inst) {
    Arena *arena = &function->context->arena;
    if (inst->op == OP_PARAM) {
        uint32_t *slot = ARENA_NEW(arena, uint32_t, 1);
        *slot = (uint32_t)inst->imm[0];
        return (Origin){1, slot};
    }
    if (inherits_origin(function, inst)) return origins[inst->operands[0]];
    if (inst->op != OP_SELECT) return (Origin){.elsewhere = true, .by_lane = true};
    Origin either = united(arena, origins[inst->operands[1]], origins[inst->operands[2]]);
    either.by_lane |= !ir_splat_source(function, inst->operands[0]) && !is_one_argument(either);
    return either;
}

const Origin *find_origins(const Function *function) {
    Arena *arena = &function->context->arena;
    Origin *origins = ARENA_NEW(arena, Origin, function->count);
    /* A variable may be set after it is read, so sweep until none of them grows. */
    for (bool grew = true; grew;) {
        grew = false;
        for (Value value = 1; value < function->count; value++) {
            const Inst *inst = ir_inst(function, value);
            if (inst->op == OP_SET) {
                Origin *held = &origins[inst->operands[0]], more = united(arena, *held, origins[inst->operands[1]]);
                grew |= more.count > held->count || more.elsewhere > held->elsewhere || more.by_lane > held->by_lane;
                *held = more;
            } else if (inst->op != OP_VAR && ir_is_pointer(function, value)) {
                origins[value] = derive_origin(function, origins, inst);
                origins[value].by_lane &= inst->type->rank > 0;
            }
        }
    }
    return origins;
}

static uint8_t use_by(Op op) {
    if (op == OP_LOAD) return LL_USE_READS;
    if (op == OP_STORE) return LL_USE_WRITES;
    return op == OP_ATOMIC || op == OP_CAS || op == OP_HOST || op == OP_ASM ? LL_USE_READS | LL_USE_WRITES : 0;
}

/* Whether this operand's address goes where origins do not follow it: into an integer, memory or a user's function. */
static bool escapes(const Function *function, Value user, uint32_t slot) {
    const Inst *inst = ir_inst(function, user);
    if (is_access(inst->op)) return slot > 0;
    bool is_followed = ir_is_pointer(function, user) && (inst->op == OP_SELECT || inherits_origin(function, inst));
    return !is_followed && inst->op != OP_SET && inst->op != OP_PRINT && !(inst->op >= OP_EQ && inst->op <= OP_LE);
}

static void note_use(uint8_t *slots, Origin origin, uint8_t use) {
    for (uint32_t index = 0; index < origin.count; index++) slots[origin.slots[index]] |= use;
}

ll_memory_uses find_memory_uses(const Function *function) {
    const Origin *origins = find_origins(function);
    uint8_t *slots = ARENA_NEW(&function->context->arena, uint8_t, function->param_count), anywhere = 0, elsewhere = 0;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op == OP_PARAM) slots[inst->imm[0]] |= LL_USE_VALUE;
        anywhere |= use_by(inst->op);
        if (inst->op == OP_ASM) elsewhere |= use_by(inst->op);
        uint32_t addresses = inst->op == OP_HOST ? inst->operand_count : is_access(inst->op);
        for (uint32_t slot = 0; slot < addresses; slot++) {
            note_use(slots, origins[inst->operands[slot]], use_by(inst->op));
            if (origins[inst->operands[slot]].elsewhere) elsewhere |= use_by(inst->op);
        }
    }
    /* An address that got away may come back in any access, if only as an offset from another. */
    for (Value value = 1; value < function->count; value++)
        for (uint32_t slot = 0; slot < ir_inst(function, value)->operand_count; slot++)
            if (escapes(function, value, slot))
                note_use(slots, origins[ir_inst(function, value)->operands[slot]], anywhere);
    return (ll_memory_uses){slots, elsewhere};
}

bool may_communicate(const Function *function, Value first, Value end) {
    for (const Inst *inst = ir_inst(function, first); inst < ir_inst(function, end); inst++)
        if (inst->op == OP_ATOMIC || inst->op == OP_CAS || inst->op == OP_ASM || (inst->op == OP_LOAD && inst->imm[0]))
            return true;
    return false;
}
