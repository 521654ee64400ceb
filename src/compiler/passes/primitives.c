#include "compiler/passes/lowered.h"

/* Processors trap on a zero, and on the most negative number over -1. */
static Value guarded_division(Function *code, Inst inst) {
    Value left = inst.operands[0], right = inst.operands[1];
    Value by_zero = ir_with_int(code, OP_EQ, right, 0);
    Value negates = ll_dtype_is_signed(inst.type->dtype) ? ir_with_int(code, OP_EQ, right, -1) : by_zero;
    Value divisor = ir_select(code, ir_binary(code, OP_OR, by_zero, negates), ir_int(code, inst.type, 1), right);
    Value result = ir_binary(code, inst.op, left, divisor);
    if (inst.op == OP_REM) return ir_select(code, by_zero, left, result);
    if (negates != by_zero) result = ir_select(code, negates, ir_unary(code, OP_NEG, left), result);
    return ir_select(code, by_zero, ir_int(code, inst.type, 0), result);
}

static Value guarded_shift(Function *code, Inst inst) {
    int width = 8 * type_size(inst.type);
    Value left = inst.operands[0], count = inst.operands[1];
    Value fits = ir_with_int(code, OP_EQ, ir_with_int(code, OP_AND, count, -width), 0);
    if (inst.op == OP_SHR && ll_dtype_is_signed(inst.type->dtype))
        return ir_binary(code, OP_SHR, left, ir_select(code, fits, count, ir_int(code, inst.type, width - 1)));
    Value shifted = ir_binary(code, inst.op, left, ir_with_int(code, OP_AND, count, width - 1));
    return ir_select(code, fits, shifted, ir_int(code, inst.type, 0));
}

static Value on_bools(Function *code, Inst inst) {
    Value left = inst.operands[0], right = inst.operands[1];
    switch (inst.op) {
    case OP_MIN: return ir_and(code, left, right);
    case OP_MAX: return ir_binary(code, OP_OR, left, right);
    case OP_EQ: return ir_binary(code, OP_XOR, ir_not(code, left), right);
    case OP_NE: return ir_binary(code, OP_XOR, left, right);
    case OP_LT: return ir_and(code, ir_not(code, left), right);
    case OP_LE: return ir_binary(code, OP_OR, ir_not(code, left), right);
    default: return ir_add(code, inst);
    }
}

Value expand_to_primitives(Function *code, Inst inst) {
    if (inst.op == OP_ACCUMULATE || inst.op == OP_RUNNING) {
        Value total = ir_binary(code, (Op)inst.imm[0], ir_get(code, inst.operands[0]), inst.operands[1]);
        ir_set(code, inst.operands[0], total);
        return total;
    }
    if (inst.op == OP_LANES)
        return IR(code, OP_STEPS, OPERANDS(ir_i32(code, 0), count_of_lanes(code, inst), ir_i32(code, 1)));
    if (!op_is(inst.op, MAP)) return ir_add(code, inst);
    Value first = inst.operands[0];
    int64_t right = -1;
    if (inst.operand_count == 2 && type_is_bool(ir_type_of(code, first))) return on_bools(code, inst);
    if (inst.operand_count == 2) ir_constant(code, inst.operands[1], &right);
    switch (inst.op) {
    case OP_DIV:
    case OP_REM: return type_is_float(inst.type) || right > 0 ? ir_add(code, inst) : guarded_division(code, inst);
    case OP_SHL:
    case OP_SHR:
        return (uint64_t)right / 8 < (uint64_t)type_size(inst.type) ? ir_add(code, inst) : guarded_shift(code, inst);
    case OP_ABS: {
        const Type *bits = ir_bits_type(code, inst.type);
        if (!type_is_float(inst.type))
            return ir_select(code, ir_with_int(code, OP_LT, first, 0), ir_unary(code, OP_NEG, first), first);
        return ir_bitcast_to(
            code, ir_with_int(code, OP_AND, ir_bitcast_to(code, first, bits), integer_max(bits->dtype)), inst.type);
    }
    default: return ir_add(code, inst);
    }
}
