#include "compiler/ir/numbers.h"
#include "compiler/passes/passes.h"

/* An exchange keeps the order of its lanes, and other processes know nothing of our locks. */
bool is_lockable(const Inst *inst) {
    return inst->op == OP_ATOMIC && inst->type->rank && inst->imm[0] != ATOMIC_XCHG &&
           !(inst->imm[1] & AMONG_PROCESSES);
}

static bool is_pointer(const Function *function, Value value) {
    return ir_type_of(function, value) && ir_type_of(function, value)->pointer_depth;
}

/* Marks the pointers that this one is made from. False if it is made from anything else, such as a load. */
static bool mark_sources(const Function *function, const Inst *inst, bool *is_target) {
    bool is_derived = inst->op == OP_VAR;
    if (!op_is(inst->op, PURE) && inst->op != OP_GET) return is_derived;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        if (is_pointer(function, inst->operands[slot])) is_derived = is_target[inst->operands[slot]] = true;
    return is_derived;
}

uint64_t find_lockable_slots(const Function *function) {
    bool *is_target = ARENA_NEW(&function->context->arena, bool, function->count);
    uint64_t slots = 0;
    /* A variable may be set after it is read, so sweep until no more are marked. */
    for (uint32_t marked = 0, before = 1; marked != before;) {
        before = marked;
        marked = 0;
        for (Value value = function->count; value-- > 1;) {
            const Inst *inst = ir_inst(function, value);
            if (is_lockable(inst)) is_target[inst->operands[0]] = true;
            if (inst->op == OP_SET && is_target[inst->operands[0]]) is_target[inst->operands[1]] = true;
            if (!is_target[value]) continue;
            marked++;
            if (inst->op == OP_PARAM && inst->imm[0] < 64)
                slots |= UINT64_C(1) << inst->imm[0];
            else if (!mark_sources(function, inst, is_target))
                return 0;
        }
    }
    return slots;
}

static bool is_native(const Inst *atomic) {
    AtomicKind kind = (AtomicKind)atomic->imm[0];
    return kind >= ATOMIC_AND || (kind == ATOMIC_ADD && !type_is_float(atomic->type));
}

Value atomic_result(Function *function, AtomicKind kind, Value old, Value operand) {
    static const Op ops[ATOMIC_COUNT] = {[ATOMIC_ADD] = OP_ADD, [ATOMIC_MIN] = OP_MIN, [ATOMIC_MAX] = OP_MAX,
                                         [ATOMIC_AND] = OP_AND, [ATOMIC_OR] = OP_OR,   [ATOMIC_XOR] = OP_XOR};
    const Type *type = ir_type_of(function, old);
    if (kind == ATOMIC_XCHG) return operand;
    if (type->pointer_depth) ir_fail(function, LL_BAD_KERNEL, "this atomic needs numbers, not pointers");
    ll_dtype wide = type_is_narrow_float(type) ? LL_F32 : type->dtype;
    Value first = cast_through_f32(function, old, wide), second = cast_through_f32(function, operand, wide);
    return cast_through_f32(function, ir_binary(function, ops[kind], first, second), type->dtype);
}

static Value retry_until_swapped(Function *function, const Inst *atomic) {
    const Type *type = atomic->type;
    ll_dtype bits = integer_dtype(type_size(type), false);
    Value address = atomic->operands[0], zero = ir_int(function, type, 0), seen = IR(function, OP_VAR, .type = type);
    ir_binary(function, OP_SET, seen, IR(function, OP_LOAD, OPERANDS(address, atomic->operands[1], zero), .imm = {1}));
    ir_unary(function, OP_IF, atomic->operands[1]);
    Value loop = IR(function, OP_LOOP), expected = ir_unary(function, OP_GET, seen);
    Value wanted = atomic_result(function, (AtomicKind)atomic->imm[0], expected, atomic->operands[2]);
    Value found = IR(function, OP_CAS, OPERANDS(address, expected, wanted));
    ir_unary(function, OP_IF,
             ir_binary(function, OP_EQ, ir_bitcast(function, found, bits), ir_bitcast(function, expected, bits)));
    ir_unary(function, OP_LEAVE, loop);
    IR(function, OP_END);
    ir_binary(function, OP_SET, seen, found);
    IR(function, OP_END);
    IR(function, OP_END);
    return ir_unary(function, OP_GET, seen);
}

Function *expand_atomics(const Function *function) {
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        bool locks = inst.op == OP_ATOMIC || inst.op == OP_CAS, expands = inst.op == OP_ATOMIC && !is_native(&inst);
        if (locks) ir_unary(rewrite.new, OP_HOLD, inst.operands[0]);
        rewrite.map[value] = expands ? retry_until_swapped(rewrite.new, &inst) : ir_add(rewrite.new, inst);
        if (locks) ir_unary(rewrite.new, OP_HOLD, ir_i64(rewrite.new, 0));
    }
    return rewrite.new;
}
