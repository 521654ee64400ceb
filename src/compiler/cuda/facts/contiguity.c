/* Finds how an access lies in memory, by computing one of its addresses in a function that is thrown away. */
#include "compiler/cuda/facts/planes.h"
#include "compiler/cuda/plan/plan.h"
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

static bool reads_kept(const Plan *plan, Value value, bool *seen) {
    const Inst *inst = ir_inst(plan->tiles, value);
    if (!inst->type->rank || seen[value]) return false;
    seen[value] = true;
    if (plan->values[value].kept) return true;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        if (reads_kept(plan, inst->operands[slot], seen)) return true;
    return false;
}

bool is_computed_from_indices(const Plan *plan, Value tile) {
    return !reads_kept(plan, tile, ARENA_NEW(&plan->tiles->context->arena, bool, plan->tiles->count));
}

static Value unknown_unless_arithmetic(Elements *elements, Value value, const Value *index) {
    const Inst *inst = ir_inst(elements->tiles, value);
    bool computed = inst->type->rank || inst->op == OP_CONST || inst->op == OP_PARAM || op_is(inst->op, MAP);
    return computed ? 0 : unknown(elements->scalars, inst->type, value, index, 0);
}

static bool add_stride_factors(const Function *scalars, Value value, ll_cuda_tile_map *map) {
    const Inst *inst = ir_inst(scalars, value);
    switch (inst->op) {
    case OP_CONST: return !__builtin_mul_overflow(map->stride_constant, inst->imm[0], &map->stride_constant);
    case OP_CAST: return add_stride_factors(scalars, inst->operands[0], map);
    case OP_MUL:
        return add_stride_factors(scalars, inst->operands[0], map) &&
               add_stride_factors(scalars, inst->operands[1], map);
    case OP_PARAM:
        if (map->stride_argument_count == 2) return false;
        map->stride_arguments[map->stride_argument_count++] = (uint32_t)inst->imm[0];
        return true;
    default: return false;
    }
}

bool find_row_stride(const Plan *plan, Value load, ll_cuda_tile_map *map) {
    const Inst *inst = ir_inst(plan->tiles, load);
    Origin origin = plan->origins[inst->operands[0]];
    if (!origin.count || !is_computed_from_indices(plan, inst->operands[0]) ||
        !is_computed_from_indices(plan, inst->operands[1]))
        return false;
    Function *scalars = ir_function(plan->tiles->context, "probe");
    Elements elements = {plan->tiles, scalars, unknown_unless_arithmetic};
    Alignments alignments = {scalars};
    PlaneQuery query = plane_query_start(scalars, &alignments, inst->type);
    Plane addresses = plane_of(&query, element_at(&elements, inst->operands[0], query.index));
    Value live = true_everywhere(&query, element_at(&elements, inst->operands[1], query.index));
    map->pointer = origin.slots[0];
    map->stride_constant = 1;
    return addresses.found && !ir_is_constant(scalars, live, 0) &&
           add_stride_factors(scalars, addresses.steps[1 - plan->values[load].contiguous_axis], map);
}

bool has_span(const Plan *plan, Value access) {
    Value addresses = ir_inst(plan->tiles, access)->operands[0];
    Function *scalars = ir_function(plan->tiles->context, "probe");
    return is_computed_from_indices(plan, addresses) &&
           span_of(&(Elements){plan->tiles, scalars, unknown_unless_arithmetic}, &(Alignments){scalars}, addresses)
               .start;
}
