#include "compiler/ir/ops.h"

#define AS_INFO(id, ...) {__VA_ARGS__},
#define AS_MATH_INFO(id, name, operands) {name, .operand_count = (operands)},

const OpInfo op_info[OP_COUNT] = {IR_OPS(AS_INFO) IR_INTRINSICS(AS_INFO)};
const OpInfo math_info[MATH_COUNT] = {IR_MATH(AS_MATH_INFO)};
const OpInfo atomic_info[ATOMIC_COUNT] = {IR_ATOMICS(AS_INFO)};
