/* Shorthand for writing a thread's scalar code. */
#include "compiler/target/cuda/lower/lowering.h"

const Type *element_type(const Lowering *lowering, Value tile) {
    return ir_element_type(lowering->code, ir_type_of(lowering->tiles, tile));
}

Value times_plus(Lowering *lowering, Value value, int64_t factor, Value addend) {
    return ir_binary(lowering->code, OP_ADD, ir_with_int(lowering->code, OP_MUL, value, factor), addend);
}

Value open_repeat(Lowering *lowering, int64_t count, int unroll) {
    if (count == 1) return ir_i32(lowering->code, 0);
    return IR(lowering->code, OP_REPEAT, .type = ir_scalar_type(lowering->code, LL_I32), .imm = {count, unroll});
}

void close_to(Lowering *lowering, Value region) {
    ir_close_to(lowering->code, region);
    elements_forget(&lowering->elements);
}

Value thread_bits(Lowering *lowering, uint32_t mask) {
    Value packed = ir_i32(lowering->code, 0);
    for (int filled = 0; mask;) {
        int low = __builtin_ctz(mask), length = __builtin_ctz(~(mask >> low));
        Value field = ir_with_int(lowering->code, OP_SHR, lowering->thread, low);
        field = ir_with_int(lowering->code, OP_AND, field, (1 << length) - 1);
        packed = times_plus(lowering, field, 1 << filled, packed);
        filled += length;
        mask &= ~0U << (low + length);
    }
    return packed;
}

Value is_owner(Lowering *lowering, uint32_t mask) {
    uint32_t others = (uint32_t)(lowering->plan->threads - 1) & ~mask;
    return ir_with_int(lowering->code, OP_EQ, ir_with_int(lowering->code, OP_AND, lowering->thread, others), 0);
}
