/* Sorting, by a bitonic network in memory. All its exchanges point the same way, so a line of any length behaves as if
 * it were padded with elements that never move. */
#include "compiler/passes/sort_keys.h"
#include "compiler/target/cuda/lower/lowering.h"

void cuda_sort_in_memory(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    Function *code = lowering->code;
    Value outside = code->region, yes = ir_bool(code, true), one = ir_i32(code, 1);
    int axis = (int)inst->imm[0], length = inst->type->shape[axis];
    Buffer *buffer = lowering->locations[value].buffer = new_tile_buffer(lowering, inst->type);
    begin_step(lowering);
    Index own = unflatten(code, inst->type->shape, inst->type->rank, deal_out(lowering, inst->type->count));
    buffer_set(lowering, buffer, own.at, yes, element_at(&lowering->elements, inst->operands[0], own.at));
    close_to(lowering, outside);
    if (length == 1) return;

    int levels = 32 - __builtin_clz((unsigned)length - 1), pairs = 1 << (levels - 1);
    const Type *lines = ir_without_axis(code, inst->type, axis);
    Value level = open_repeat(lowering, levels, 1);
    Value bit = IR(code, OP_FOR, OPERANDS(level, ir_i32(code, -1), ir_i32(code, -1)));
    begin_step(lowering);
    Value item = deal_out(lowering, (int64_t)lines->count * pairs), pair = ir_with_int(code, OP_AND, item, pairs - 1);
    Index line = unflatten(code, lines->shape, lines->rank, ir_with_int(code, OP_SHR, item, levels - 1));
    Value distance = ir_binary(code, OP_SHL, one, bit), below = ir_binary(code, OP_SUB, distance, one);
    Value lower = ir_binary(code, OP_SUB, ir_with_int(code, OP_MUL, pair, 2), ir_and(code, pair, below));
    /* The first exchange of a level mirrors each block; the later ones halve it. */
    Value flips =
        ir_select(code, ir_binary(code, OP_EQ, bit, level), ir_binary(code, OP_OR, distance, below), distance);
    Index low = index_with_axis(line.at, lines->rank, axis, lower),
          high = index_replacing(low.at, axis, ir_binary(code, OP_XOR, lower, flips));
    ir_only_if(code, ir_with_int(code, OP_LT, high.at[axis], length));
    Value first = buffer_get(lowering, buffer, low.at), second = buffer_get(lowering, buffer, high.at);
    ir_only_if(code, inst->imm[1] ? precedes(code, first, second) : precedes(code, second, first));
    buffer_set(lowering, buffer, low.at, yes, second);
    buffer_set(lowering, buffer, high.at, yes, first);
    close_to(lowering, outside);
}
