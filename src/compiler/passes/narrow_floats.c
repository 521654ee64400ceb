#include <math.h>

#include "compiler/passes/passes.h"

static Value with_float(Function *function, Op op, Value value, double number) {
    return ir_binary(function, op, value, ir_float(function, ir_type_of(function, value), number));
}

static Value exceeds(Function *function, Value value, int64_t number) {
    return ir_binary(function, OP_LT, ir_int(function, ir_type_of(function, value), number), value);
}

static Value int_where(Function *function, Value condition, int64_t number, Value otherwise) {
    return ir_select(function, condition, ir_int(function, ir_type_of(function, otherwise), number), otherwise);
}

Value widen_by_arithmetic(Function *function, Value value) {
    NarrowFormat format = narrow_format(ir_type_of(function, value)->dtype);
    int size = type_size(ir_type_of(function, value)), sign_bit = 1 << (8 * size - 1);
    Value bits = ir_cast(function, ir_bitcast(function, value, integer_dtype(size, false)), LL_I32);
    Value magnitude = ir_with_int(function, OP_AND, bits, sign_bit - 1);
    Value normal = ir_with_int(function, OP_ADD, ir_with_int(function, OP_SHL, magnitude, 23 - format.mantissa_bits),
                               (127 - format.bias) << 23);
    Value subnormal = with_float(function, OP_MUL, ir_cast(function, magnitude, LL_F32),
                                 ldexp(1, 1 - format.bias - format.mantissa_bits));
    Value wide = ir_select(function, exceeds(function, magnitude, (1 << format.mantissa_bits) - 1), normal,
                           ir_bitcast(function, subnormal, LL_I32));
    if (format.has_infinity) wide = int_where(function, exceeds(function, magnitude, format.largest), 0x7f800000, wide);
    wide = int_where(function, exceeds(function, magnitude, format.largest + format.has_infinity), 0x7fc00000, wide);
    Value sign = ir_with_int(function, OP_SHL, ir_with_int(function, OP_AND, bits, sign_bit), 32 - 8 * size);
    return ir_bitcast(function, ir_binary(function, OP_OR, wide, sign), LL_F32);
}

Value narrow_by_arithmetic(Function *function, Value value, ll_dtype dtype) {
    NarrowFormat format = narrow_format(dtype);
    int dropped = 23 - format.mantissa_bits, size = (int)ll_dtype_size(dtype);
    Value bits = ir_bitcast(function, value, LL_I32), magnitude = ir_with_int(function, OP_AND, bits, 0x7fffffff);
    Value odd = ir_with_int(function, OP_AND, ir_with_int(function, OP_SHR, magnitude, dropped), 1);
    Value rounded = ir_with_int(function, OP_ADD, ir_binary(function, OP_ADD, magnitude, odd),
                                (1 << (dropped - 1)) - 1 - ((127 - format.bias) << 23));
    Value normal = ir_with_int(function, OP_MIN, ir_with_int(function, OP_SHR, rounded, dropped),
                               format.largest + !format.saturates);
    /* Adding a number whose last place is the smallest subnormal rounds to a count of those. */
    double aligner = ldexp(1, dropped + 1 - format.bias);
    Value aligned = with_float(function, OP_ADD, ir_bitcast(function, magnitude, LL_F32), aligner);
    Value subnormal =
        ir_with_int(function, OP_SUB, ir_bitcast(function, aligned, LL_I32), float_to_bits(LL_F32, aligner));
    Value narrow = ir_select(function, exceeds(function, magnitude, (128 - format.bias) << 23), normal, subnormal);
    narrow = int_where(function, exceeds(function, magnitude, 0x7f800000), format.nan, narrow);
    Value sign = ir_with_int(function, OP_AND, ir_with_int(function, OP_SHR, bits, 32 - 8 * size), 1 << (8 * size - 1));
    return ir_bitcast(function, ir_cast(function, ir_binary(function, OP_OR, narrow, sign), integer_dtype(size, false)),
                      dtype);
}

/* Rounds to nearest, and steps back where that moved away from zero. */
static Value cast_toward_zero(Function *function, Value value, ll_dtype to) {
    ll_dtype from = ir_type_of(function, value)->dtype, bits = integer_dtype((int)ll_dtype_size(to), false);
    if (from != LL_F64) value = cast_through_f32(function, value, from = LL_F32);
    Value nearest = cast_through_f32(function, value, to);
    Value grew = ir_binary(function, OP_LT, ir_unary(function, OP_ABS, value),
                           ir_unary(function, OP_ABS, cast_through_f32(function, nearest, from)));
    Value stepped = ir_binary(function, OP_SUB, ir_bitcast(function, nearest, bits), ir_cast(function, grew, bits));
    return ir_bitcast(function, stepped, to);
}

/* An f32 whose last bit records inexactness, so that rounding it again is the same as rounding the f64 once. */
static Value round_to_odd(Function *function, Value value) {
    Value cut = cast_toward_zero(function, value, LL_F32);
    Value inexact = ir_cast(function, ir_binary(function, OP_NE, ir_cast(function, cut, LL_F64), value), LL_U32);
    return ir_bitcast(function, ir_binary(function, OP_OR, ir_bitcast(function, cut, LL_U32), inexact), LL_F32);
}

static bool needs_arithmetic(const Function *function, ll_dtype narrow) {
    return ll_dtype_size(narrow) == 1 &&
           !(function->context->target.cuda_arch >= OLDEST_ARCH_WITH_FP8 && is_standard_fp8(narrow));
}

Value cast_through_f32(Function *function, Value value, ll_dtype to) {
    const Type *from = ir_type_of(function, value);
    if (from->dtype == to) return value;
    if (type_is_narrow_float(from)) {
        Value wide = needs_arithmetic(function, from->dtype)
                         ? widen_by_arithmetic(function, value)
                         : ir_cast(function, value, type_size(from) == 1 && to == LL_F16 ? to : LL_F32);
        return cast_through_f32(function, wide, to);
    }
    size_t size = ll_dtype_size(to);
    if (ll_dtype_is_float(to) && size < 4) {
        Value single = from->dtype == LL_F64 ? round_to_odd(function, value) : ir_cast(function, value, LL_F32);
        return needs_arithmetic(function, to) ? narrow_by_arithmetic(function, single, to)
                                              : ir_cast(function, single, to);
    }
    if (type_is_float(from) && !ll_dtype_is_float(to) && to != LL_BOOL && size < 8)
        value = ir_cast(function, value, to == LL_U32 ? LL_I64 : LL_I32);
    return ir_cast(function, value, to);
}

static bool computes(Op op) {
    if (op == OP_SELECT || op == OP_BITCAST) return false;
    return op_is(op, MAP) || op == OP_REDUCE || op == OP_SORT || op == OP_DOT || op == OP_PRINT;
}

Value widen_narrow_floats(Function *function, Inst inst) {
    if (inst.op == OP_CAST) return cast_through_f32(function, inst.operands[0], inst.type->dtype);
    if (inst.op == OP_CAST_RTZ) return cast_toward_zero(function, inst.operands[0], inst.type->dtype);
    if (!computes(inst.op)) return ir_add(function, inst);
    Value *operands = ARENA_NEW(&function->context->arena, Value, inst.operand_count);
    for (uint32_t slot = 0; slot < inst.operand_count; slot++) {
        bool stays =
            !type_is_narrow_float(ir_type_of(function, inst.operands[slot])) || (inst.op == OP_DOT && slot < 2);
        operands[slot] = stays ? inst.operands[slot] : cast_through_f32(function, inst.operands[slot], LL_F32);
    }
    const Type *result = inst.type;
    inst.operands = operands;
    inst.type = NULL;
    Value value = ir_add(function, inst);
    return result && type_is_narrow_float(result) ? cast_through_f32(function, value, result->dtype) : value;
}
