/* Variables, control flow and debugging output. */
#include "compiler/frontend/operations.h"

Value build_bare(Builder *builder, int op, NO_OPERANDS) {
    Value value = IR(builder->function, op);
    return op_is(op, OPENS) ? value : 0;
}

Value build_var(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    return IR(builder->function, OP_VAR, .type = type_of(builder, value_of(builder, operands)));
}

static const Type *variable_type(Builder *builder, Value variable) {
    if (ir_inst(builder->function, variable)->op != OP_VAR) reject(builder, "expected a variable");
    return type_of(builder, variable);
}

Value build_get(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value variable = operands[0].as.value;
    return IR(builder->function, OP_GET, .type = variable_type(builder, variable), OPERANDS(variable));
}

Value build_set(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value variable = operands[0].as.value, value = operands[1].as.value;
    const Type *type = variable_type(builder, variable);
    if (is_number(&operands[1])) value = stretch_to(builder, value_as(builder, &operands[1], element_of(type)), type);
    if (type_of(builder, value) != type)
        reject(builder, "a variable of type %s cannot hold %s", value_text(builder, variable),
               value_text(builder, value));
    IR(builder->function, OP_SET, OPERANDS(variable, value));
    return 0;
}

static Value scalar_of(Builder *builder, const char *role, const ll_operand *operand) {
    Value value = value_of(builder, operand);
    if (type_of(builder, value)->count != 1)
        reject(builder, "%s must be one value, but is %s; for a choice in each element use tl.where", role,
               value_text(builder, value));
    return stretch_to(builder, value, ir_scalar_type(builder->function, LL_BOOL));
}

Value build_if(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    return IR(builder->function, OP_IF, OPERANDS(truth_of(builder, scalar_of(builder, "a condition", operands))));
}

Value build_for(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value bounds[3];
    ll_dtype dtype = LL_I8;
    for (int index = 0; index < 3; index++) {
        bounds[index] = scalar_of(builder, "a loop's bound", &operands[index]);
        if (!type_is_integer(type_of(builder, bounds[index])))
            reject(builder, "a loop's bounds and step must be integers, but one is %s",
                   value_text(builder, bounds[index]));
        dtype = promote_integers(dtype, type_of(builder, bounds[index])->dtype);
    }
    if (is_number(&operands[2]) && operands[2].as.integer == 0) reject(builder, "a loop's step must not be zero");
    /* An unsigned counter could not tell a step down from a large step up. */
    if (!ll_dtype_is_signed(dtype) && operands[2].kind == LL_OPERAND_INT && operands[2].as.integer < 0) dtype = LL_I64;
    for (int index = 0; index < 3; index++) bounds[index] = ir_cast(builder->function, bounds[index], dtype);
    return IR(builder->function, OP_FOR, .type = type_of(builder, bounds[0]), .operands = bounds, .operand_count = 3);
}

Value build_leave(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    IR(builder->function, OP_LEAVE, OPERANDS(operands[0].as.value));
    return 0;
}

Value build_assert(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    IR(builder->function, OP_ASSERT, OPERANDS(truth_of(builder, value_of(builder, operands))));
    return 0;
}

Value build_print(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    uint32_t count = operands[2].count;
    Value *values = ARENA_NEW(&builder->context.arena, Value, count);
    for (uint32_t index = 0; index < count; index++) values[index] = value_of(builder, &operands[2].as.items[index]);
    IR(builder->function, OP_PRINT, .operands = values, .operand_count = count, .imm = {operands[1].as.integer != 0},
       .string = operands[0].as.string);
    return 0;
}
