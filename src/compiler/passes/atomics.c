#include "compiler/passes/lowered.h"

Value atomic_result(Function *code, AtomicKind kind, Value old, Value operand) {
    static const Op ops[ATOMIC_COUNT] = {[ATOMIC_ADD] = OP_ADD, [ATOMIC_MIN] = OP_MIN, [ATOMIC_MAX] = OP_MAX,
                                         [ATOMIC_AND] = OP_AND, [ATOMIC_OR] = OP_OR,   [ATOMIC_XOR] = OP_XOR};
    const Type *type = ir_type_of(code, old);
    if (kind == ATOMIC_XCHG) return operand;
    if (type->pointer_depth) ir_fail(code, LL_BAD_KERNEL, "this atomic needs numbers, not pointers");
    ll_dtype wide = type_is_narrow_float(type) ? LL_F32 : type->dtype;
    Value first = cast_through_f32(code, old, wide), second = cast_through_f32(code, operand, wide);
    return cast_through_f32(code, ir_binary(code, ops[kind], first, second), type->dtype);
}

/* Swaps the word around the element, until no other thread has changed it meanwhile. */
static void swap_until_done(Function *code, const Inst *inst, Value result, int smallest_swap) {
    const Type *type = ir_type_of(code, result);
    int size = type_size(type), word_size = size < smallest_swap ? smallest_swap : size;
    ll_dtype bits = integer_dtype(size, false), word = integer_dtype(word_size, false);
    Value address = ir_bitcast(code, inst->operands[0], LL_I64),
          skipped = ir_with_int(code, OP_AND, address, word_size - size);
    Value shift = ir_with_int(code, OP_MUL, ir_cast(code, skipped, word), 8), yes = ir_bool(code, true);
    address = ir_bitcast_to(code, ir_binary(code, OP_SUB, address, skipped), ir_type(code, word, 1, 0, NULL));
    Value guess = ir_variable(code, IR(code, OP_LOAD, OPERANDS(address, yes, shift), .imm = {1}));
    Value loop = IR(code, OP_LOOP), seen = ir_get(code, guess);
    Value old_bits = ir_cast(code, ir_binary(code, OP_SHR, seen, shift), bits),
          old = ir_bitcast_to(code, old_bits, type);
    Value new = inst->operands[2];
    if (inst->op == OP_ATOMIC)
        new = atomic_result(code, (AtomicKind)inst->imm[0], old, new);
    else
        new = ir_select(code, ir_binary(code, OP_EQ, old_bits, ir_bitcast(code, inst->operands[1], bits)), new, old);
    Value change = ir_cast(code, ir_binary(code, OP_XOR, old_bits, ir_bitcast(code, new, bits)), word);
    Value found = IR(code, OP_SWAP,
                     OPERANDS(address, seen, ir_binary(code, OP_XOR, seen, ir_binary(code, OP_SHL, change, shift))));
    ir_set(code, result, old);
    ir_set(code, guess, found);
    ir_unary(code, OP_IF, ir_binary(code, OP_EQ, found, seen));
    ir_unary(code, OP_LEAVE, loop);
}

Value atomic_element(Function *code, Inst inst, Value live, Op native, int smallest_swap) {
    const Type *type = ir_type_of(code, inst.operands[2]);
    Value result = ir_variable(code, ir_int(code, type, 0)), region = code->region;
    ir_only_if(code, live);
    if (native) {
        bool needs_type =
            inst.op == OP_ATOMIC && inst.imm[0] <= ATOMIC_MAX && (inst.imm[0] != ATOMIC_ADD || type_is_float(type));
        ll_dtype dtype = needs_type ? type_storage(type) : integer_dtype(type_size(type), false);
        Value operand = ir_bitcast(code, inst.operands[2], dtype);
        Value old =
            native == OP_SWAP
                ? IR(code, native, OPERANDS(inst.operands[0], ir_bitcast(code, inst.operands[1], dtype), operand))
                : IR(code, native, OPERANDS(inst.operands[0], operand), .imm = {inst.imm[0]});
        ir_set(code, result, ir_bitcast_to(code, old, type));
    } else {
        swap_until_done(code, &inst, result, smallest_swap);
    }
    ir_close_to(code, region);
    return ir_get(code, result);
}
