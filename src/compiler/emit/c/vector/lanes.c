#include "compiler/emit/c/vector/lanes.h"

static int64_t most(int64_t left, int64_t right) { return left > right ? left : right; }

Value gather_indices(const Function *function, const Lane *lanes, Value address) {
    const Inst *sum = ir_inst(function, address);
    if (lanes[address].kind != VARIED || sum->op != OP_ADDPTR || lanes[sum->operands[0]].kind == VARIED) return 0;
    const Inst *offset = ir_inst(function, sum->operands[1]);
    if (offset->op != OP_CAST) return 0;
    const Type *index = ir_type_of(function, offset->operands[0]);
    return !type_is_float(index) && !type_is_bool(index) ? offset->operands[0] : 0;
}

bool is_contiguous(const Function *function, const Lane *lanes, Value address) {
    const Lane *lane = &lanes[address];
    return lane->kind == STEPPED && !lane->step_at_run_time &&
           lane->step == type_pointee_size(ir_type_of(function, address));
}

/* Marks the operands that `inst` needs as vectors. Returns the size of the widest element that it handles. */
static int need_operands(const Function *function, Lane *lanes, const Inst *inst) {
    int64_t widest = inst->type ? type_size(inst->type) : 1;
    for (uint32_t slot = inst->op == OP_ACCUMULATE || inst->op == OP_RUNNING; slot < inst->operand_count; slot++) {
        Value operand = inst->operands[slot];
        if (slot == 0 && (inst->op == OP_LOAD || inst->op == OP_STORE)) {
            /* Many narrow lanes would only lengthen the code that handles them one by one. */
            if (!is_contiguous(function, lanes, operand)) widest = most(widest, 4);
            if (lanes[operand].kind != VARIED) continue;
            Value indices = gather_indices(function, lanes, operand);
            if (indices) operand = indices;
        }
        lanes[operand].as_vector = true;
        widest = most(widest, type_size(ir_type_of(function, operand)));
    }
    return (int)widest;
}

const Lane *read_lanes(const Function *function) {
    Lane *lanes = ARENA_NEW(&function->context->arena, Lane, function->count);
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        Lane *lane = &lanes[value];
        bool inherits = inst->op == OP_ADDPTR || inst->op == OP_BITCAST || inst->op == OP_RAMP;
        lane->in_scratch = inst->op == OP_SCRATCH || (inherits && lanes[inst->operands[0]].in_scratch);
        lane->widest = 1;
        if (ir_inst(function, inst->region)->op != OP_VECTORS || inst->op == OP_CONST) continue;
        lane->kind = inst->op == OP_RAMP ? STEPPED : VARIED;
        lane->step_at_run_time = inst->op == OP_RAMP && !ir_constant(function, inst->operands[1], &lane->step);
    }
    for (Value value = function->count; value-- > 1;) {
        const Inst *inst = ir_inst(function, value);
        if (lanes[value].kind != VARIED || !(lanes[value].as_vector |= op_is(inst->op, EFFECT))) continue;
        lanes[inst->region].widest = (int)most(lanes[inst->region].widest, need_operands(function, lanes, inst));
    }
    return lanes;
}
