/* Finds an access's contiguous axis by computing one of its addresses in a function that is thrown away. */
#include "compiler/cuda/plan.h"
#include "compiler/emit/elements.h"

typedef struct {
    Elements elements;
    const Plan *plan;
} Probe;

static Value unknown(Function *scalars, const Type *type, int64_t name, const Value *operands, int count) {
    return IR(scalars, OP_TARGET, .type = ir_element_type(scalars, type), .operands = operands, .operand_count = count,
              .imm = {name}, .string = "");
}

static Value unknown_if_kept(Elements *elements, Value value, const Value *index) {
    const Inst *inst = ir_inst(elements->tiles, value);
    bool kept = inst->type->rank ? ((Probe *)elements)->plan->values[value].kept : inst->op != OP_CONST;
    return kept ? unknown(elements->scalars, inst->type, value, index, inst->type->rank) : 0;
}

int find_contiguous_axis(const Plan *plan, Value access) {
    const Inst *inst = ir_inst(plan->tiles, access);
    const Type *type = ir_type_of(plan->tiles, inst->operands[0]);
    if (type->count == 1) return NO_AXIS;
    Function *scalars = ir_function(plan->tiles->context, "probe");
    Probe probe = {{plan->tiles, scalars, unknown_if_kept}, plan};
    Alignments alignments = {scalars};
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        if (type->shape[axis] == 1) continue;
        RunQuery query = run_query_start(scalars, &alignments, 2);
        Value index[IR_MAX_RANK] = {0};
        for (int other = 0; other < type->rank; other++)
            index[other] = unknown(scalars, ir_scalar_type(scalars, LL_I32), -other, NULL, 0);
        index[axis] =
            ir_binary(scalars, OP_ADD, ir_binary(scalars, OP_MUL, index[axis], ir_i32(scalars, 2)), query.lane);
        Run run = run_of(&query, element_at(&probe.elements, inst->operands[0], index));
        if (run.found && run.step == accessed_size(plan->tiles, inst)) return axis;
    }
    return NO_AXIS;
}
