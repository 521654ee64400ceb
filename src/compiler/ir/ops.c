#include "compiler/ir/ops.h"

#define AS_OP_INFO(id, text, operands, immediates, flags) {text, operands, immediates, flags},
#define AS_INTRINSIC_INFO(id, text, signature, immediates, flags, spelling)                                            \
    {text, ANY_COUNT, immediates, flags, signature, spelling},
const OpInfo op_info[OP_COUNT] = {IR_OPS(AS_OP_INFO) IR_INTRINSICS(AS_INTRINSIC_INFO)};

#define AS_MATH_INFO(id, name, operands) {name, operands},
const OpInfo math_info[MATH_COUNT] = {IR_MATH(AS_MATH_INFO)};

#define AS_ATOMIC_INFO(id, name) {name},
const OpInfo atomic_info[ATOMIC_COUNT] = {IR_ATOMICS(AS_ATOMIC_INFO)};
