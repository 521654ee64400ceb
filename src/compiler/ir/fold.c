/* Evaluates operations on constants, exactly as the generated code would. */
#include <math.h>

#include "compiler/ir/internal.h"

static Value bits_of_type(Function *function, const Type *type, uint64_t bits) {
    return IR(function, OP_CONST, .type = type, .imm = {(int64_t)bits});
}

static uint64_t divide(Op op, bool is_signed, uint64_t left, uint64_t right) {
    uint64_t quotient = 0;
    if (is_signed && right == UINT64_MAX)
        quotient = -left;
    else if (right)
        quotient = is_signed ? (uint64_t)((int64_t)left / (int64_t)right) : left / right;
    return op == OP_DIV ? quotient : left - quotient * right;
}

static Value fold_integers(Function *function, const Inst *inst, const Type *type, uint64_t left, uint64_t right) {
    bool is_signed = ll_dtype_is_signed(type_storage(type)), negative = is_signed && (int64_t)left < 0;
    bool less = is_signed ? (int64_t)left < (int64_t)right : left < right;
    bool shifts_out = right >= 8 * (uint64_t)type_size(type);
    uint64_t result = 0, fill = negative ? UINT64_MAX : 0;
    switch (inst->op) {
    case OP_ADD: result = left + right; break;
    case OP_SUB: result = left - right; break;
    case OP_MUL: result = left * right; break;
    case OP_DIV:
    case OP_REM: result = divide(inst->op, is_signed, left, right); break;
    case OP_NEG: result = -left; break;
    case OP_ABS: result = negative ? -left : left; break;
    case OP_AND: result = left & right; break;
    case OP_OR: result = left | right; break;
    case OP_XOR: result = left ^ right; break;
    case OP_SHL: result = shifts_out ? 0 : left << right; break;
    case OP_SHR: result = shifts_out ? fill : ((left ^ fill) >> right) ^ fill; break;
    case OP_MIN: result = less ? left : right; break;
    case OP_MAX: result = less ? right : left; break;
    case OP_EQ: result = left == right; break;
    case OP_NE: result = left != right; break;
    case OP_LT: result = less; break;
    case OP_LE: result = less || left == right; break;
    case OP_CAST:
        /* An integer reaches a narrow float through f32. */
        if (!type_is_float(inst->type)) return ir_int(function, inst->type, (int64_t)left);
        if (inst->type->dtype == LL_F64)
            return ir_float(function, inst->type, is_signed ? (double)(int64_t)left : (double)left);
        return ir_float(function, inst->type, is_signed ? (float)(int64_t)left : (float)left);
    default: return 0;
    }
    return bits_of_type(function, inst->type, result);
}

/* A double holds the exact result well enough that rounding it again to a narrower float changes nothing. */
static Value fold_floats(Function *function, const Inst *inst, double left, double right) {
    switch (inst->op) {
    case OP_ADD: return ir_float(function, inst->type, left + right);
    case OP_SUB: return ir_float(function, inst->type, left - right);
    case OP_MUL: return ir_float(function, inst->type, left * right);
    case OP_DIV: return ir_float(function, inst->type, left / right);
    case OP_NEG: return ir_float(function, inst->type, -left);
    case OP_EQ: return ir_bool(function, left == right);
    case OP_NE: return ir_bool(function, left != right);
    case OP_LT: return ir_bool(function, left < right);
    case OP_LE: return ir_bool(function, left <= right);
    case OP_CAST:
        if (type_is_float(inst->type)) return ir_float(function, inst->type, left);
        if (type_is_bool(inst->type)) return ir_bool(function, left != 0);
        return fabs(left) < 0x1p31 ? ir_int(function, inst->type, (int64_t)left) : 0;
    default: return 0;
    }
}

Value ir_fold(Function *function, const Inst *inst) {
    int64_t bits[2] = {0, 0};
    if (!inst->operand_count || inst->operand_count > 2) return 0;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        if (!ir_constant(function, inst->operands[slot], &bits[slot])) return 0;
    if (inst->op == OP_BITCAST) return bits_of_type(function, inst->type, (uint64_t)bits[0]);
    const Type *type = ir_type_of(function, inst->operands[0]);
    if (!type_is_float(type)) return fold_integers(function, inst, type, (uint64_t)bits[0], (uint64_t)bits[1]);
    return fold_floats(function, inst, float_from_bits(type->dtype, bits[0]), float_from_bits(type->dtype, bits[1]));
}
