#include "compiler/passes/sort_keys.h"

/* A negative float's bits count the wrong way. This is its own inverse. */
static Value mirror_negatives(Function *out, Value bits) {
    const Type *type = ir_type_of(out, bits);
    Value sign = ir_with_int(out, OP_SHR, bits, 8 * type_size(type) - 1);
    return ir_binary(out, OP_XOR, bits, ir_with_int(out, OP_AND, sign, integer_max(type->dtype)));
}

/* What makes a key that ascends as a signed integer. */
static int64_t flipped_bits(const Inst *sort, ll_dtype key) {
    bool is_unsigned = sort->type->dtype == LL_U32 || sort->type->dtype == LL_U64;
    return (is_unsigned ? integer_min(key) : 0) ^ (sort->imm[1] ? -1 : 0);
}

Value key_of(Function *out, Value element, const Inst *sort) {
    ll_dtype key = key_dtype(sort);
    if (type_is_float(sort->type)) { /* a NaN is largest whatever its sign */
        Value is_nan = ir_binary(out, OP_NE, element, element);
        element = mirror_negatives(
            out, ir_bitcast(out, ir_select(out, is_nan, ir_unary(out, OP_ABS, element), element), key));
    }
    return ir_with_int(out, OP_XOR, ir_cast(out, element, key), flipped_bits(sort, key));
}

Value element_of_key(Function *out, Value key, const Inst *sort) {
    Value bits = ir_with_int(out, OP_XOR, key, flipped_bits(sort, ir_type_of(out, key)->dtype));
    if (!type_is_float(sort->type)) return ir_cast(out, bits, sort->type->dtype);
    return ir_bitcast(out, mirror_negatives(out, bits), sort->type->dtype);
}

Value precedes(Function *out, Value left, Value right) {
    Value only_right_is_nan = ir_and(out, ir_binary(out, OP_NE, right, right), ir_binary(out, OP_EQ, left, left));
    return ir_binary(out, OP_OR, ir_binary(out, OP_LT, left, right), only_right_is_nan);
}
