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

const Function *expand_constant_powers(const Function *function) {
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        if (inst.op == OP_MATH && inst.imm[0] == MATH_POW)
            rewrite.map[value] = expanded(rewrite.new, inst.operands[0], inst.operands[1]);
        if (!rewrite.map[value]) rewrite.map[value] = ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
