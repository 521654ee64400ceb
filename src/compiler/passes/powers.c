#include <math.h>

#include "compiler/passes/speed.h"

/* NaN if it is none. */
static double constant_of(const Function *function, Value value) {
    int64_t bits = 0;
    return ir_constant(function, value, &bits) ? float_from_bits(ir_type_of(function, value)->dtype, bits) : NAN;
}

/* Unlike a square root, `pow` drops the sign of a zero or an infinity. */
static Value half_power(Function *function, Math root, Value base) {
    const Type *type = ir_type_of(function, base);
    Value is_lowest = ir_binary(function, OP_EQ, base, ir_float(function, type, -INFINITY));
    Value unsigned_zero = ir_binary(function, OP_ADD, base, ir_float(function, type, 0));
    Value operand = ir_select(function, is_lowest, ir_float(function, type, INFINITY), unsigned_zero);
    return IR(function, OP_MATH, OPERANDS(operand), .imm = {root});
}

static Value expanded(Function *function, Value base, Value power) {
    double exponent = constant_of(function, power);
    Value one = ir_float(function, ir_type_of(function, base), 1);
    if (constant_of(function, base) == 2) return IR(function, OP_MATH, OPERANDS(power), .imm = {MATH_EXP2});
    if (fabs(exponent) == 0.5) return half_power(function, exponent > 0 ? MATH_SQRT : MATH_RSQRT, base);
    if (exponent == -1) return ir_binary(function, OP_DIV, one, base);
    if (exponent == 0) return one;
    if (exponent == 1) return base;
    if (exponent != 2 && exponent != 3 && exponent != 4) return 0;
    Value square = ir_binary(function, OP_MUL, base, base);
    return exponent == 2 ? square : ir_binary(function, OP_MUL, square, exponent == 3 ? base : square);
}

static Value is_whole(Function *function, Value number) {
    return ir_binary(function, OP_EQ, IR(function, OP_MATH, OPERANDS(number), .imm = {MATH_TRUNC}), number);
}

/* The C library's vector code goes lane by lane for a base that is not above 0. */
static Value power_of_size(Function *function, Value base, Value power) {
    const Type *type = ir_type_of(function, base);
    Value zero = ir_float(function, type, 0), one = ir_float(function, type, 1),
          infinity = ir_float(function, type, INFINITY);
    Value is_zero = ir_binary(function, OP_EQ, base, zero);
    Value size =
        IR(function, OP_MATH, OPERANDS(ir_select(function, is_zero, one, ir_unary(function, OP_ABS, base)), power),
           .imm = {MATH_POW});
    Value of_zero = ir_select(function, ir_binary(function, OP_LT, zero, power), zero,
                              ir_binary(function, OP_MUL, ir_unary(function, OP_ABS, power), infinity));
    size = ir_select(function, ir_and(function, is_zero, ir_binary(function, OP_NE, power, zero)), of_zero, size);
    Value half = ir_binary(function, OP_MUL, power, ir_float(function, type, 0.5));
    Value is_odd = ir_and(function, is_whole(function, power), ir_not(function, is_whole(function, half)));
    Value has_sign = ir_with_int(function, OP_LT, ir_bitcast(function, base, integer_dtype(type_size(type), true)), 0);
    Value is_negative = ir_and(function, ir_binary(function, OP_LT, base, zero),
                               ir_binary(function, OP_LT, ir_unary(function, OP_NEG, infinity), base));
    return ir_select(function, ir_and(function, is_negative, ir_not(function, is_whole(function, power))),
                     ir_float(function, type, NAN),
                     ir_select(function, ir_and(function, has_sign, is_odd), ir_unary(function, OP_NEG, size), size));
}

Value expand_powers(Function *function, Inst inst) {
    if (inst.op != OP_MATH || inst.imm[0] != MATH_POW) return ir_add(function, inst);
    Value base = inst.operands[0], power = inst.operands[1], cheaper = expanded(function, base, power);
    if (cheaper) return cheaper;
    bool has_slow_path =
        function->context->target.isa != LL_ISA_PORTABLE && inst.type->rank && !(constant_of(function, base) > 0);
    return has_slow_path ? power_of_size(function, base, power) : ir_add(function, inst);
}
