#include "compiler/ir/ops.h"

#define AS_OP_INFO(id, text, operands, immediates, flags) {text, operands, immediates, flags},
const OpInfo op_info[OP_COUNT] = {IR_OPS(AS_OP_INFO)};

#define AS_MATH_INFO(id, name, operands) {name, operands},
const OpInfo math_info[MATH_COUNT] = {IR_MATH(AS_MATH_INFO)};

#define AS_ATOMIC_INFO(id, name) {name},
const OpInfo atomic_info[ATOMIC_COUNT] = {IR_ATOMICS(AS_ATOMIC_INFO)};
