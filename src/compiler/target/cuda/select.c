#include "compiler/target/cuda/cuda.h"

/* The instruction for 8 and 16 bits runs at an eighth of the rate of an addition. */
static Value small_integer_to_f32(Function *code, Value value) {
    const Type *type = ir_type_of(code, value);
    int64_t bias = -integer_min(type->dtype);
    Value bits = ir_cast(code, ir_bitcast(code, value, integer_dtype(type_size(type), false)), LL_U32);
    Value biased = ir_bitcast(code, ir_with_int(code, OP_XOR, bits, float_to_bits(LL_F32, 0x1p23) | bias), LL_F32);
    return ir_with_int(code, OP_SUB, biased, (1 << 23) + bias);
}

Value select_for_cuda(Function *code, Inst inst) {
    if (!op_is(inst.op, MAP)) return ir_add(code, inst);
    Value first = inst.operands[0], last = inst.operands[inst.operand_count - 1];
    const Type *from = ir_type_of(code, first);
    if (divides_by_unknown(code, &inst) && type_size(from) == 4) {
        Value quotient = ir_binary(code, OP_DIVIDE, first, last);
        return inst.op == OP_DIV ? quotient : ir_binary(code, OP_SUB, first, ir_binary(code, OP_MUL, quotient, last));
    }
    switch (inst.op) {
    case OP_DIV:
        return inst.imm[0]
                   ? ir_binary(code, inst.imm[0] == APPROXIMATE ? OP_QUICK_DIVIDE : OP_CORRECTED_DIVIDE, first, last)
                   : ir_add(code, inst);
    case OP_MULHI:
        return IR(code, OP_EXTERNAL, OPERANDS(first, last), .string = type_size(from) == 8 ? "__umul64hi" : "__umulhi");
    case OP_MATH:
        if (inst.imm[1] != APPROXIMATE) return call_maths_library(code, inst);
        if (inst.imm[0] == MATH_EXP) first = ir_binary(code, OP_MUL, first, ir_float(code, from, 1.44269504));
        return ir_unary(code, OP_QUICK_EXP2, first);
    case OP_FMA:
    case OP_REM:
    case OP_MIN:
    case OP_MAX: return type_is_float(from) ? call_maths_library(code, inst) : ir_add(code, inst);
    case OP_CAST:
        if (type_is_narrow_float(from) || type_is_narrow_float(inst.type))
            return IR(code, OP_CONVERT, inst.type, OPERANDS(first));
        if (type_size(from) < 4 && !type_is_bool(from) && inst.type->dtype == LL_F32)
            return small_integer_to_f32(code, first);
        return ir_add(code, inst);
    default: return ir_add(code, inst);
    }
}
