/* Which axis of each tile runs innermost, and which tiles are only index arithmetic. No result depends on either. */
#include "compiler/analysis/contiguity.h"
#include "compiler/target/cpu/plan/plan.h"

enum { MAX_INDEX_COST = 200, SHORT_AXIS = 8 };

int choose_inner_axis(const Type *type, int preferred) {
    int longest = 0, last = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        if (type->shape[axis] >= type->shape[longest]) longest = axis;
        if (type->shape[axis] > 1) last = axis;
    }
    int inner = preferred >= 0 && type->shape[preferred] > 1 ? preferred : last;
    /* Strided full vectors beat contiguous ones that are nearly empty. */
    return type->shape[inner] < SHORT_AXIS && type->shape[longest] >= 4 * type->shape[inner] ? longest : inner;
}

int loop_axis(const Function *function, const TilePlan *plans, Value value) {
    const Inst *inst = ir_inst(function, value);
    if (inst->op != OP_STORE) return choose_inner_axis(inst->type, plans[value].inner_axis);
    int axis = plans[inst->operands[0]].contiguous_axis;
    return choose_inner_axis(ir_type_of(function, inst->operands[0]),
                             axis < 0 ? plans[inst->operands[2]].inner_axis : axis);
}

uint32_t axes_of_source(const Function *function, const Inst *inst, uint32_t axes, uint32_t if_regrouped) {
    const Type *source = ir_type_of(function, inst->operands[0]);
    int from[IR_MAX_RANK];
    if (!follow_axes(inst, source, from)) return if_regrouped;
    uint32_t found = 0;
    for (int axis = 0; axis < inst->type->rank && source->rank; axis++)
        if (axes >> axis & 1 && from[axis] >= 0 && source->shape[from[axis]] > 1) found |= 1U << from[axis];
    return found;
}

static int last_long_axis(const Type *type) {
    int axis = type->rank - 1;
    while (axis > 0 && type->shape[axis] == 1) axis--;
    return axis;
}

static void follow_view(const Inst *inst, const Type *source, const TilePlan *from, TilePlan *plan) {
    int source_axes[IR_MAX_RANK], rank = inst->type->rank;
    bool regroups = !follow_axes(inst, source, source_axes);
    plan->index_cost = inst->op == OP_BROADCAST && !from->index_cost ? 1 : from->index_cost;
    plan->spreads_data = from->spreads_data || !from->index_cost;
    /* That is no address any more, and each use would repeat the divisions that find its elements. */
    if (regroups && plan->spreads_data) plan->index_cost = 0;
    if (!is_tile(source)) return;
    for (int axis = 0; axis < rank; axis++) {
        int other = regroups ? last_long_axis(source) : source_axes[axis];
        if (inst->type->shape[axis] == 1 || (regroups && axis != last_long_axis(inst->type))) continue;
        if (from->inner_axis == other && inst->op != OP_BROADCAST) plan->inner_axis = axis;
    }
}

static void follow_map(const Inst *inst, const TilePlan *plans, TilePlan *plan) {
    bool is_index = !type_is_float(inst->type);
    plan->index_cost = 1;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        const TilePlan *operand = &plans[inst->operands[slot]];
        is_index &= operand->index_cost > 0;
        plan->index_cost += operand->index_cost;
        plan->spreads_data |= operand->spreads_data;
        plan->has_maths |= operand->has_maths || inst->op == OP_MATH;
        if (plan->inner_axis < 0) plan->inner_axis = operand->inner_axis;
    }
    if (!is_index || plan->index_cost > MAX_INDEX_COST || plan->picks_rows) plan->index_cost = 0;
}

static void follow_value(const Function *function, TilePlan *plans, Value value) {
    const Inst *inst = ir_inst(function, value);
    TilePlan *plan = &plans[value];
    const TilePlan *first = &plans[inst->operand_count ? inst->operands[0] : 0];
    if (inst->op == OP_SET && plans[inst->operands[1]].inner_axis >= 0)
        plans[inst->operands[0]].inner_axis = plans[inst->operands[1]].inner_axis;
    if (inst->op == OP_VAR) return;
    *plan = (TilePlan){.index_cost = !is_tile(inst->type),
                       .contiguous_axis = plan->contiguous_axis,
                       .inner_axis = -1,
                       .picks_rows = plan->picks_rows};
    if (!is_tile(inst->type)) return;
    switch (inst->op) {
    case OP_IOTA: plan->index_cost = 1; break;
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE: follow_view(inst, ir_type_of(function, inst->operands[0]), first, plan); break;
    case OP_ATOMIC:
    case OP_LOAD: plan->inner_axis = first->contiguous_axis; break;
    case OP_GET: plan->inner_axis = first->inner_axis; break;
    case OP_RESULT: {
        const Inst *opener = ir_inst(function, inst->operands[0]);
        if (opener->op == OP_SCAN) plan->inner_axis = plans[opener->operands[0]].inner_axis;
        break;
    }
    case OP_DOT: plan->inner_axis = inst->type->rank - 1; break;
    case OP_REDUCE:
        if (first->inner_axis != inst->imm[1])
            plan->inner_axis = first->inner_axis - (first->inner_axis > inst->imm[1]);
        break;
    default:
        if (op_is(inst->op, MAP)) follow_map(inst, plans, plan);
    }
}

/* Finds the quotients by unknown divisors that only choose the rows of accesses, and so are not walked by their
 * vectors. */
static void find_row_quotients(const Function *function, TilePlan *plans) {
    const uint32_t in_address = 1U << 31, along_any = in_address - 1;
    uint32_t *walked = ARENA_NEW(&function->context->arena, uint32_t, function->count); /* a bit for each axis */
    for (Value value = function->count; value-- > 1;) {
        const Inst *inst = ir_inst(function, value);
        if (is_access(inst->op)) {
            int axis = plans[inst->operands[0]].contiguous_axis;
            for (int slot = 0; slot < 2; slot++)
                walked[inst->operands[slot]] |= in_address | (axis < 0 ? along_any : 1U << axis);
        } else if (walked[value] && op_is(inst->op, MAP)) {
            for (uint32_t slot = 0; slot < inst->operand_count; slot++) walked[inst->operands[slot]] |= walked[value];
            plans[value].picks_rows = inst->op == OP_DIV && walked[value] == in_address &&
                                      inst->type->count >= SHORT_AXIS &&
                                      !ir_constant(function, inst->operands[1], &(int64_t){0});
        } else if (walked[value] && op_is(inst->op, VIEW)) {
            walked[inst->operands[0]] |=
                in_address | axes_of_source(function, inst, walked[value] & along_any, along_any);
        }
    }
}

void follow_operands(const Function *function, Facts *facts, TilePlan *plans) {
    const int8_t *contiguous_axes = find_contiguous_axes(function, facts);
    for (Value value = 0; value < function->count; value++)
        plans[value] = (TilePlan){.contiguous_axis = contiguous_axes[value], .inner_axis = -1};
    find_row_quotients(function, plans);
    /* The second sweep carries a variable's layout round its loop. */
    for (int sweep = 0; sweep < 2; sweep++)
        for (Value value = 1; value < function->count; value++) follow_value(function, plans, value);
}
