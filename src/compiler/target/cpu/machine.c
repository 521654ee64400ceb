#include "compiler/target/cpu/machine.h"

const Machine *machine_of(const Function *code) {
    static const Choice none[1];
    static const Machine portable = {.vector_bytes = 16, .accumulators = 12, none};
    static const Machine *const by_isa[] = {&portable, &x86_avx2, &x86_avx512};
    return code->context->target.has_neon ? &arm_neon : by_isa[code->context->target.isa];
}

const Choice *find_choice(const Function *code, Op op, Math function, const Type *type) {
    for (const Machine *machine = machine_of(code); machine && (type_bytes(type) >= 16 || op == OP_CAST);
         machine = machine->older)
        for (const Choice *choice = machine->choices; choice->op; choice++)
            if (choice->op == op && choice->dtypes & BIT(type_storage(type)) &&
                (op != OP_MATH || choice->functions & BIT(function)))
                return choice;
    return NULL;
}

bool has_vector_form(const Function *code, const Inst *inst, int lanes) {
    const Type *type = ir_vector_type(code, type_storage(inst->type), lanes);
    Math function = inst->imm[0] == MATH_RSQRT ? MATH_SQRT : (Math)inst->imm[0];
    int64_t divisor = 0;
    switch (inst->op) {
    case OP_DIV:
    case OP_REM:
        if (type_is_float(type)) return inst->op == OP_DIV;
        return type->dtype == LL_I32 || (ir_constant(code, inst->operands[1], &divisor) && divisor > 0);
    case OP_MATH:
        return has_own_form(function, type->dtype, find_choice(code, OP_FMA, 0, type)) ||
               find_choice(code, OP_MATH, function, type);
    case OP_MULHI:
    case OP_FMA: return find_choice(code, inst->op, 0, type);
    default: return true;
    }
}

Value lane_numbers(Function *code, const Type *type) {
    Value numbers[MAX_LANES];
    for (int lane = 0; lane < type->count; lane++) numbers[lane] = ir_int(code, ir_element_type(code, type), lane);
    return IR(code, OP_VECTOR, type, (uint32_t)type->count, numbers);
}

Value merge_lanes(Function *code, Value low, Value high, int from_high, int flip) {
    int32_t order[MAX_LANES], lanes = ir_type_of(code, low)->count;
    for (int lane = 0; lane < lanes; lane++) order[lane] = (lane ^ flip) + (lane & from_high ? lanes : 0);
    return IR(code, OP_SHUFFLE, OPERANDS(low, high), .list = order);
}

Value load_whole(Function *code, Value address, const Type *type) {
    Value all = ir_splat(code, ir_bool(code, true), type);
    return IR(code, OP_LOAD_VECTOR, OPERANDS(address, all, ir_int(code, type, 0)));
}

Value store_whole(Function *code, Value address, Value vector) {
    return IR(code, OP_STORE_VECTOR,
              OPERANDS(address, ir_splat(code, ir_bool(code, true), ir_type_of(code, vector)), vector));
}
