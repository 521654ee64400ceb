/* Algebraic rules. Each keeps the result's type and its exact value. */
#include "compiler/ir/internal.h"

enum { MAX_ELEMENTWISE_OPERANDS = 3 };

static Value simplify_view(Function *function, const Inst *inst) {
    Value source = inst->operands[0], scalar = ir_splat_source(function, source);
    const Inst *inner = ir_inst(function, source);
    if (scalar && (scalar != source || inst->op != OP_BROADCAST)) return ir_splat(function, scalar, inst->type);
    if (inst->op == OP_TAKE) return 0;
    if (inst->op == OP_PERMUTE) {
        int32_t combined[IR_MAX_RANK];
        bool moves = false;
        for (int axis = 0; axis < inst->type->rank; axis++) {
            moves |= inst->list[axis] != axis;
            combined[axis] = inner->op == OP_PERMUTE ? inner->list[inst->list[axis]] : 0;
        }
        if (!moves) return source;
        return inner->op == OP_PERMUTE ? IR(function, OP_PERMUTE, OPERANDS(inner->operands[0]), .list = combined) : 0;
    }
    if (inner->type == inst->type) return source;
    return inner->op == inst->op ? IR(function, inst->op, .type = inst->type, OPERANDS(inner->operands[0])) : 0;
}

/* Computes on the smallest shape that the operands vary over, and broadcasts afterwards. */
static Value compute_before_broadcasting(Function *function, const Inst *inst) {
    Value sources[MAX_ELEMENTWISE_OPERANDS];
    int32_t shape[IR_MAX_RANK] = {0};
    int rank = 0;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        const Inst *operand = ir_inst(function, inst->operands[slot]);
        if (operand->op != OP_BROADCAST) return 0;
        sources[slot] = operand->operands[0];
        const Type *type = ir_type_of(function, sources[slot]);
        if (type->rank) rank = type->rank;
        for (int axis = 0; axis < type->rank; axis++)
            if (type->shape[axis] > shape[axis]) shape[axis] = type->shape[axis];
    }
    Inst smaller = *inst;
    smaller.type = ir_type(function, inst->type->dtype, inst->type->pointer_depth, rank, shape);
    if (smaller.type == inst->type) return 0;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        sources[slot] = ir_splat(function, sources[slot], smaller.type);
    smaller.operands = sources;
    return ir_splat(function, ir_add(function, smaller), inst->type);
}

static Value simplify_cast(Function *function, const Inst *inst) {
    const Inst *inner = ir_inst(function, inst->operands[0]);
    if (inner->type == inst->type) return inst->operands[0];
    if (inner->op != inst->op) return 0;
    const Type *first = ir_type_of(function, inner->operands[0]), *middle = inner->type;
    bool widened = type_size(middle) > type_size(first) && !type_is_float(first) && !type_is_float(middle) &&
                   (ll_dtype_is_signed(middle->dtype) || !ll_dtype_is_signed(first->dtype));
    if (inst->op != OP_BITCAST && !widened) return 0;
    return IR(function, inst->op, .type = inst->type, OPERANDS(inner->operands[0]));
}

static Value simplify_with_constant(Function *function, const Inst *inst, int64_t constant) {
    Value left = inst->operands[0], right = inst->operands[1];
    const Inst *inner = ir_inst(function, left);
    bool all_ones = constant == wrap_integer(type_storage(inner->type), UINT64_MAX);
    int64_t unused = 0;
    if (inner->op == inst->op && (inst->op == OP_ADD || inst->op == OP_MUL || inst->op == OP_XOR) &&
        ir_constant(function, inner->operands[1], &unused))
        return ir_binary(function, inst->op, inner->operands[0],
                         ir_binary(function, inst->op, inner->operands[1], right));
    switch (inst->op) {
    case OP_ADD:
    case OP_ADDPTR:
    case OP_SUB:
    case OP_XOR:
    case OP_SHL:
    case OP_SHR: return constant == 0 ? left : 0;
    case OP_MUL: return constant == 1 ? left : constant == 0 ? right : 0;
    case OP_DIV: return constant == 1 ? left : 0;
    case OP_REM: return constant == 1 ? ir_int(function, inst->type, 0) : 0;
    case OP_AND: return all_ones ? left : constant == 0 ? right : 0;
    case OP_OR: return all_ones ? right : constant == 0 ? left : 0;
    default: return 0;
    }
}

/* An unrolled loop that advances a tile would otherwise leave a chain that each of its accesses computes again. */
static Value merge_advances(Function *function, const Inst *inst) {
    Inst inner = *ir_inst(function, inst->operands[0]);
    if ((inst->op != OP_ADD && inst->op != OP_ADDPTR) || inner.op != inst->op || !inst->type->rank) return 0;
    if (!ir_splat_source(function, inst->operands[1]) || !ir_splat_source(function, inner.operands[1])) return 0;
    return ir_binary(function, inst->op, inner.operands[0],
                     ir_binary(function, OP_ADD, inner.operands[1], inst->operands[1]));
}

static Value simplify_binary(Function *function, const Inst *inst) {
    Value left = inst->operands[0], right = inst->operands[1];
    int64_t constant = 0;
    bool right_is_constant = ir_constant(function, right, &constant);
    if (op_is(inst->op, COMMUTES) && !right_is_constant && ir_constant(function, left, &constant))
        return ir_binary(function, inst->op, right, left);
    if (type_is_float(ir_type_of(function, left))) return 0;
    Value simpler = right_is_constant ? simplify_with_constant(function, inst, constant) : 0;
    if (simpler || left != right) return simpler ? simpler : merge_advances(function, inst);
    switch (inst->op) {
    case OP_AND:
    case OP_OR:
    case OP_MIN:
    case OP_MAX: return left;
    case OP_SUB:
    case OP_XOR:
    case OP_NE:
    case OP_LT: return ir_int(function, inst->type, 0);
    case OP_EQ:
    case OP_LE: return ir_int(function, inst->type, 1);
    default: return 0;
    }
}

Value ir_simplify(Function *function, const Inst *inst) {
    if (op_is(inst->op, VIEW)) return simplify_view(function, inst);
    if (inst->op == OP_IOTA && inst->type->count == 1) return ir_int(function, inst->type, 0);
    if (!op_is(inst->op, MAP)) return 0;
    Value simpler = inst->type->rank ? compute_before_broadcasting(function, inst) : ir_fold(function, inst);
    if (simpler) return simpler;
    if (inst->op == OP_CAST || inst->op == OP_BITCAST) return simplify_cast(function, inst);
    if (inst->op == OP_SELECT) {
        int64_t condition = 0;
        if (ir_constant(function, inst->operands[0], &condition)) return inst->operands[condition ? 1 : 2];
        return inst->operands[1] == inst->operands[2] ? inst->operands[1] : 0;
    }
    return inst->operand_count == 2 ? simplify_binary(function, inst) : 0;
}
