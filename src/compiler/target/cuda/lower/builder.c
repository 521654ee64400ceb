/* Shorthand for writing a thread's scalar code. */
#include "compiler/target/cuda/lower/lowering.h"

const Type *scalar_type(const Lowering *lowering, ll_dtype dtype) { return ir_scalar_type(lowering->code, dtype); }

const Type *element_type(const Lowering *lowering, Value tile) {
    return ir_element_type(lowering->code, ir_type_of(lowering->tiles, tile));
}

Value with_constant(Lowering *lowering, Op op, Value value, int64_t number) {
    return ir_binary(lowering->code, op, value, ir_int(lowering->code, ir_type_of(lowering->code, value), number));
}

Value times_plus(Lowering *lowering, Value value, int64_t factor, Value addend) {
    return ir_binary(lowering->code, OP_ADD, with_constant(lowering, OP_MUL, value, factor), addend);
}

Value both_true(Lowering *lowering, Value left, Value right) { return ir_binary(lowering->code, OP_AND, left, right); }

Value var_new(Lowering *lowering, Value initial) {
    Value variable = IR(lowering->code, OP_VAR, .type = ir_type_of(lowering->code, initial));
    var_set(lowering, variable, initial);
    return variable;
}

Value var_get(Lowering *lowering, Value variable) { return ir_unary(lowering->code, OP_GET, variable); }
void var_set(Lowering *lowering, Value variable, Value value) { ir_binary(lowering->code, OP_SET, variable, value); }

Value open_repeat(Lowering *lowering, int64_t count, int unroll) {
    if (count == 1) return ir_i32(lowering->code, 0);
    return IR(lowering->code, OP_REPEAT, .type = scalar_type(lowering, LL_I32), .imm = {count, unroll});
}

void only_if(Lowering *lowering, Value condition) {
    if (!ir_is_constant(lowering->code, condition, 1)) ir_unary(lowering->code, OP_IF, condition);
}

void close_to(Lowering *lowering, Value region) {
    while (lowering->code->region != region) IR(lowering->code, OP_END);
    elements_forget(&lowering->elements);
}

Value thread_bits(Lowering *lowering, uint32_t mask) {
    Value packed = ir_i32(lowering->code, 0);
    for (int filled = 0; mask;) {
        int low = __builtin_ctz(mask), length = __builtin_ctz(~(mask >> low));
        Value field = with_constant(lowering, OP_SHR, lowering->thread, low);
        field = with_constant(lowering, OP_AND, field, (1 << length) - 1);
        packed = times_plus(lowering, field, 1 << filled, packed);
        filled += length;
        mask &= ~0U << (low + length);
    }
    return packed;
}

Value is_owner(Lowering *lowering, uint32_t mask) {
    uint32_t others = (uint32_t)(lowering->plan->threads - 1) & ~mask;
    return with_constant(lowering, OP_EQ, with_constant(lowering, OP_AND, lowering->thread, others), 0);
}
