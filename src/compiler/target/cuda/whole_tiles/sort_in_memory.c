/* Sorting, by a bitonic network in memory. All its exchanges point the same way, so a line of any length behaves as if
 * it were padded with elements that never move. */
#include "compiler/passes/sort_keys.h"
#include "compiler/target/cuda/lower/lowering.h"

void cuda_sort_in_memory(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    Function *code = lowering->code;
    Value outside = code->region, yes = ir_bool(code, true), one = ir_i32(code, 1);
    Value low[IR_MAX_RANK], high[IR_MAX_RANK], line[IR_MAX_RANK];
    int axis = (int)inst->imm[0], length = inst->type->shape[axis];
    Buffer *buffer = lowering->homes[value].buffer = new_tile_buffer(lowering, inst->type);
    begin_step(lowering);
    unflatten(lowering, inst->type, deal_out(lowering, inst->type->count), low);
    buffer_set(lowering, buffer, low, yes, element_at(&lowering->elements, inst->operands[0], low));
    close_to(lowering, outside);
    if (length == 1) return;

    int levels = 32 - __builtin_clz((unsigned)length - 1), pairs = 1 << (levels - 1);
    const Type *lines = ir_without_axis(code, inst->type, axis);
    Value level = open_repeat(lowering, levels, 1);
    Value bit = IR(code, OP_FOR, OPERANDS(level, ir_i32(code, -1), ir_i32(code, -1)));
    begin_step(lowering);
    Value item = deal_out(lowering, (int64_t)lines->count * pairs),
          pair = with_constant(lowering, OP_AND, item, pairs - 1);
    unflatten(lowering, lines, with_constant(lowering, OP_SHR, item, levels - 1), line);
    for (int other = 0; other < inst->type->rank; other++)
        if (other != axis) low[other] = high[other] = line[other - (other > axis)];
    Value distance = ir_binary(code, OP_SHL, one, bit), below = ir_binary(code, OP_SUB, distance, one);
    low[axis] = ir_binary(code, OP_SUB, with_constant(lowering, OP_MUL, pair, 2), ir_binary(code, OP_AND, pair, below));
    /* The first exchange of a level mirrors each block; the later ones halve it. */
    Value flips =
        ir_select(code, ir_binary(code, OP_EQ, bit, level), ir_binary(code, OP_OR, distance, below), distance);
    high[axis] = ir_binary(code, OP_XOR, low[axis], flips);
    only_if(lowering, with_constant(lowering, OP_LT, high[axis], length));
    Value first = buffer_get(lowering, buffer, low), second = buffer_get(lowering, buffer, high);
    only_if(lowering, inst->imm[1] ? precedes(code, first, second) : precedes(code, second, first));
    buffer_set(lowering, buffer, low, yes, second);
    buffer_set(lowering, buffer, high, yes, first);
    close_to(lowering, outside);
}
