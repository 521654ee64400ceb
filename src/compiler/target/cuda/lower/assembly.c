/* The user's own PTX. As in Triton, every thread that holds an element runs it, so that it may involve a whole warp. */
#include "compiler/target/cuda/lower/lowering.h"

void cuda_lower_assembly(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const Placement *placement = &lowering->plan->values[value];
    Function *code = lowering->code;
    const Type *word = ir_scalar_type(code, LL_U64);
    Sweep sweep;
    begin_step(lowering);
    note_access(lowering, NULL, true);
    make_location(lowering, value);
    sweep_all(lowering, &sweep, placement->sweep);
    Value *operands = ARENA_NEW(&code->context->arena, Value, inst->operand_count);
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        operands[slot] = swept_element(lowering, inst->operands[slot]);
    Value result = IR(code, OP_VAR, .type = word);
    IR(code, OP_SET, OPERANDS(result, operands[0]));
    IR(code, OP_IF, OPERANDS(sweep_valid(lowering)));
    Value given = IR(code, OP_ASM, .operands = operands, .operand_count = inst->operand_count, .string = inst->string);
    IR(code, OP_SET, OPERANDS(result, given));
    IR(code, OP_END);
    if (placement->uses) write_location(lowering, value, sweep.index, IR(code, OP_GET, OPERANDS(result)));
    sweep_end(lowering);
    if (placement->uses) finish_location(lowering, value);
}
