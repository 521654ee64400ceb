/* A lowered `host` takes the function and then the addresses that it is given. */
#include "compiler/target/cpu/lower/lowering.h"

/* One row, so that it has no padding. */
static const Buffer *dense_copy(Lowering *lowering, Value value) {
    Function *out = lowering->out;
    const Type *type = ir_type_of(lowering->tiles, value);
    const Type *row = ir_type(out, type->dtype, type->pointer_depth, 1, &type->count);
    const Buffer *copy = temporary_buffer(lowering, row, 0);
    Nest nest = open_nest(lowering, type, inner_axis_of(lowering, value), VECTORISED_BRIEFLY);
    Value position = flat_index(out, type, nest.index);
    buffer_write(lowering, copy, &position, element_at(&lowering->elements, value, nest.index));
    close_loops(lowering, &nest, 0);
    return copy;
}

void lower_host_call(Lowering *lowering) {
    Function *out = lowering->out;
    const Inst *inst = ir_inst(lowering->tiles, lowering->position);
    Value *operands = ARENA_NEW(&out->context->arena, Value, inst->operand_count + 1), first = ir_i32(out, 0);
    operands[0] = element_at(&lowering->elements, inst->operands[0], &first);
    operands[1] = buffer_address(lowering, result_buffer(lowering, 0), &first);
    for (uint32_t slot = 1; slot < inst->operand_count; slot++)
        operands[slot + 1] = buffer_address(lowering, dense_copy(lowering, inst->operands[slot]), &first);
    IR(out, OP_HOST, .type = ir_scalar_type(out, LL_BOOL), .operands = operands,
       .operand_count = inst->operand_count + 1);
}
