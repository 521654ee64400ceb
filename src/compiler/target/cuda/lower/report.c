/* What a kernel tells the host: failed assertions and printed values. */
#include "compiler/target/cuda/lower/lowering.h"

/* The whole program stops, but not by a trap, which would take the process's CUDA context with it. */
void cuda_lower_assert(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    Function *code = lowering->code;
    Value region = code->region, failed = 0;
    lowering->reports = true;
    if (ir_type_of(lowering->tiles, inst->operands[0])->rank) {
        Sweep sweep;
        Value any = ir_variable(code, ir_bool(code, false));
        begin_step(lowering);
        sweep_all(lowering, &sweep, lowering->plan->values[value].sweep);
        Value here = ir_and(code, sweep_valid(lowering), ir_not(code, swept_element(lowering, inst->operands[0])));
        ir_set(code, any, ir_binary(code, OP_OR, ir_get(code, any), here));
        sweep_end(lowering);
        failed = DO(lowering, OP_IN_ANY_THREAD, ir_get(code, any));
    } else {
        failed = ir_not(code, element_at(&lowering->elements, inst->operands[0], NULL));
    }
    ir_only_if(code, failed);
    IR(code, OP_FAIL);
    if (!lowering->arguments) IR(code, OP_RETURN);
    close_to(lowering, region);
}

/* One thread prints, so that a program's lines are in order. */
void cuda_lower_print(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    Value region = lowering->code->region;
    lowering->reports = true;
    begin_step(lowering);
    if (!lowering->arguments) ir_only_if(lowering->code, is_owner(lowering, 0));
    if (!inst->operand_count) print_element(lowering->code, inst, 0, 0, NULL, 0);
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        const Type *type = ir_type_of(lowering->tiles, inst->operands[slot]);
        Value printing = lowering->code->region;
        Index index = unflatten(lowering->code, type->shape, type->rank, open_repeat(lowering, type->count, 1));
        print_element(lowering->code, inst, slot, type->rank, index.at,
                      element_at(&lowering->elements, inst->operands[slot], index.at));
        close_to(lowering, printing);
    }
    close_to(lowering, region);
}
