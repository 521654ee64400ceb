#include "compiler/target/cuda/lower/lowering.h"

void cuda_lower_histogram(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const Layout *layout = lowering->plan->values[value].sweep;
    Function *code = lowering->code;
    Buffer *bins = lowering->locations[value].buffer = new_tile_buffer(lowering, inst->type);
    Value outside = code->region;
    begin_step(lowering);
    Value bin = deal_out(lowering, inst->type->count);
    buffer_set(lowering, bins, &bin, ir_bool(code, true), ir_i32(code, 0));
    close_to(lowering, outside);

    Sweep sweep;
    begin_step(lowering);
    note_access(lowering, bins, true);
    sweep_all(lowering, &sweep, layout);
    bin = swept_element(lowering, inst->operands[0]);
    Value counts = ir_with_int(code, OP_LT, ir_cast(code, bin, LL_U32), inst->type->count);
    counts = ir_and(code, ir_and(code, counts, swept_element(lowering, inst->operands[1])),
                    ir_and(code, sweep_valid(lowering), is_owner(lowering, layout_thread_mask(layout))));
    DO(lowering, OP_COUNT_IN, counts, bins->address, ir_with_int(code, OP_MUL, bin, 4));
    sweep_end(lowering);
}
