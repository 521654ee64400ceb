#include "compiler/ir/numbers.h"
#include "compiler/passes/passes.h"

static bool is_native(const Inst *atomic) {
    AtomicKind kind = (AtomicKind)atomic->imm[0];
    return kind >= ATOMIC_AND || (kind == ATOMIC_ADD && !type_is_float(atomic->type));
}

static Value retry_until_swapped(Function *function, const Inst *atomic) {
    const Type *type = atomic->type;
    ll_dtype dtype = type_storage(type), wide = type_is_narrow_float(type) ? LL_F32 : dtype,
             bits = integer_dtype(type_size(type), false);
    Op op = atomic->imm[0] == ATOMIC_ADD ? OP_ADD : atomic->imm[0] == ATOMIC_MIN ? OP_MIN : OP_MAX;
    if (type->pointer_depth) ir_fail(function, LL_BAD_KERNEL, "an atomic min or max needs numbers, not pointers");
    Value address = atomic->operands[0], zero = ir_int(function, type, 0), seen = IR(function, OP_VAR, .type = type);
    ir_binary(function, OP_SET, seen, IR(function, OP_LOAD, OPERANDS(address, atomic->operands[1], zero), .imm = {1}));
    ir_unary(function, OP_IF, atomic->operands[1]);
    Value loop = IR(function, OP_LOOP), expected = ir_unary(function, OP_GET, seen);
    Value wanted = ir_binary(function, op, cast_through_f32(function, expected, wide),
                             cast_through_f32(function, atomic->operands[2], wide));
    Value found = IR(function, OP_CAS, OPERANDS(address, expected, cast_through_f32(function, wanted, dtype)));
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
        bool expands = inst.op == OP_ATOMIC && !is_native(&inst);
        rewrite.map[value] = expands ? retry_until_swapped(rewrite.new, &inst) : ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
