/* Which tests of an access lowering will be able to make. */
#include "compiler/target/cuda/plan/plan.h"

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
    Elements *elements = &plan->trial->elements;
    Function *scalars = elements->scalars;
    Box box = open_box(scalars, &plan->trial->facts, inst->type->rank, inst->type->shape);
    Form addresses = form_of(&box, element_at(elements, inst->operands[0], box.index));
    Value live = true_everywhere(&box, element_at(elements, inst->operands[1], box.index));
    map->pointer = origin.slots[0];
    map->stride_constant = 1;
    return addresses.holds && !ir_is_constant(scalars, live, 0) &&
           add_stride_factors(scalars, step_along(&box, addresses, 1 - plan->values[load].contiguous_axis), map);
}

Range range_of_scalar(Ranges *ranges, Value value, bool must) {
    if (ir_type_of(ranges->tiles, value)->rank) return must ? no_range(ranges->out) : (Range){0};
    Value scalar = element_at(ranges->asker, value, NULL);
    return range_between(ranges->out, scalar, scalar);
}

bool has_range(const Plan *plan, Value access) {
    Range range = range_of(plan->trial_ranges, ir_inst(plan->tiles, access)->operands[0]);
    return !ir_is_constant(plan->trial_ranges->out, range.holds, 0);
}
