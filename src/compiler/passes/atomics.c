#include "compiler/analysis/origins.h"
#include "compiler/ir/numbers.h"
#include "compiler/passes/passes.h"

/* An exchange keeps the order of its lanes, and other processes know nothing of our locks. */
bool is_lockable(const Inst *inst) {
    return inst->op == OP_ATOMIC && inst->type->rank && inst->imm[0] != ATOMIC_XCHG &&
           !(inst->imm[1] & AMONG_PROCESSES);
}

uint64_t find_lockable_slots(const Function *function) {
    const Origin *origins = find_origins(function);
    uint64_t slots = 0;
    for (Value value = 1; value < function->count; value++) {
        if (!is_lockable(ir_inst(function, value))) continue;
        Origin origin = origins[ir_inst(function, value)->operands[0]];
        if (origin.elsewhere || !origin.count || origin.slots[origin.count - 1] >= 64) return 0;
        for (uint32_t index = 0; index < origin.count; index++) slots |= UINT64_C(1) << origin.slots[index];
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

const Function *expand_atomics(const Function *function) {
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
