#include "compiler/target/cpu/vectors/widening.h"

Value gather_indices(const Function *function, const Lane *lanes, Value address) {
    const Inst *sum = ir_inst(function, address);
    if (lanes[address].kind != VARIED || sum->op != OP_ADDPTR || lanes[sum->operands[0]].kind == VARIED) return 0;
    const Inst *offset = ir_inst(function, sum->operands[1]);
    if (offset->op != OP_CAST) return 0;
    const Type *index = ir_type_of(function, offset->operands[0]);
    return !type_is_float(index) && !type_is_bool(index) ? offset->operands[0] : 0;
}

bool is_contiguous(const Function *function, const Lane *lanes, Value address) {
    return lanes[address].step == type_pointee_size(ir_type_of(function, address));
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

/* The mask, fixed for a run, under which the loop has all its effects; or 0. */
static Value common_mask(const Function *function, Value loop) {
    Value mask = 0;
    for (Value value = loop + 1; value < ir_inst(function, loop)->end; value++) {
        const Inst *inst = ir_inst(function, value);
        if (!op_is(inst->op, EFFECT)) continue;
        if (inst->op != OP_STORE || inst->operands[1] > loop || (mask && mask != inst->operands[1])) return 0;
        mask = inst->operands[1];
    }
    return mask;
}

/* Copies hide the loop's own cost in a short body, and the latency of a long chain of maths. Each costs compile time.
 */
static void plan_loop(const Function *function, Lane *lanes, Value loop) {
    const Inst *opener = ir_inst(function, loop);
    Lane *plan = &lanes[loop];
    int size = 0, functions = 0;
    for (Value value = loop; value < opener->end; value++) {
        bool is_vector = lanes[value].as_vector && lanes[value].kind != SAME;
        size += is_vector && ir_inst(function, value)->op != OP_BITCAST;
        functions += is_vector && ir_inst(function, value)->op == OP_MATH;
    }
    plan->width = machine_of(function)->vector_bytes / plan->widest;
    while (plan->width > 4 && plan->width / 2 >= opener->imm[0]) plan->width /= 2;
    bool is_worth_copies = !opener->imm[1] && opener->imm[0] / plan->width >= 32 && size <= 24 && functions <= 1;
    plan->copies = !is_worth_copies ? 1 : size <= 8 && !functions ? MAX_COPIES : 2;
    plan->true_mask = common_mask(function, loop);
}

const Lane *plan_lanes(const Function *function) {
    Lane *lanes = ARENA_NEW(&function->context->arena, Lane, function->count);
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        Lane *lane = &lanes[value];
        bool inherits = inst->op == OP_ADDPTR || inst->op == OP_BITCAST || inst->op == OP_RAMP;
        lane->in_scratch = inst->op == OP_SCRATCH || (inherits && lanes[inst->operands[0]].in_scratch);
        lane->widest = 1;
        if (ir_inst(function, inst->region)->op != OP_VECTORS || op_is(inst->op, DECLARED)) continue;
        lane->kind = inst->op == OP_RAMP ? STEPPED : VARIED;
        lane->step_at_run_time = inst->op == OP_RAMP && !ir_constant(function, inst->operands[1], &lane->step);
    }
    for (Value value = function->count; value-- > 1;) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op == OP_VECTORS) plan_loop(function, lanes, value);
        if (lanes[value].kind != VARIED || !(lanes[value].as_vector |= op_is(inst->op, EFFECT))) continue;
        lanes[inst->region].widest = (int)most(lanes[inst->region].widest, need_operands(function, lanes, inst));
    }
    return lanes;
}
