/* What both back ends do an element at a time. */
#include "compiler/passes/lowered.h"

Value compute_by_lanes(Function *code, Inst inst, Value count, Rule *add_scalar) {
    Value result = ir_variable(code, ir_int(code, inst.type, 0)), operands[3];
    Value lane =
        IR(code, OP_STEPS, OPERANDS(ir_i32(code, 0), count ? count : ir_i32(code, inst.type->count), ir_i32(code, 1)));
    for (uint32_t slot = 0; slot < inst.operand_count; slot++)
        operands[slot] = ir_binary(code, OP_TAKE, inst.operands[slot], lane);
    inst.operands = operands;
    inst.type = ir_element_type(code, inst.type);
    IR(code, OP_SET_AT, OPERANDS(result, lane, add_scalar(code, inst)));
    IR(code, OP_END);
    return ir_get(code, result);
}

const char *name_in_maths_library(const Function *code, const Inst *inst) {
    const char *stem = inst->op == OP_MATH  ? math_info[inst->imm[0]].text
                       : inst->op == OP_REM ? "fmod"
                                            : op_info[inst->op].text;
    return arena_printf(&code->context->arena, "%s%s%s", inst->op == OP_MIN || inst->op == OP_MAX ? "f" : "", stem,
                        inst->type->dtype == LL_F32 ? "f" : "");
}

Value call_maths_library(Function *code, Inst inst) {
    return IR(code, OP_EXTERNAL, NULL, inst.operand_count, inst.operands, .string = name_in_maths_library(code, &inst));
}

/* Gives the element as printf takes it. */
static Value add_conversion(Function *code, Text *format, Value element, bool hexadecimal) {
    const Type *type = ir_type_of(code, element);
    if (hexadecimal || type->pointer_depth) {
        text_printf(format, "0x%%0%dllx", 2 * type_size(type));
        if (!type_is_bool(type)) element = ir_bitcast(code, element, integer_dtype(type_size(type), false));
        return ir_cast(code, element, LL_I64);
    }
    text_printf(format, "%s", type_is_float(type) ? "%f" : ll_dtype_is_signed(type->dtype) ? "%lld" : "%llu");
    return ir_cast(code, element, type_is_float(type) ? LL_F64 : LL_I64);
}

void print_element(Function *code, const Inst *print, uint32_t slot, int rank, const Value *index, Value element) {
    Text format = {&code->context->arena};
    Value operands[3 + IR_MAX_RANK + 1];
    uint32_t count = 0;
    for (; count < 3; count++) operands[count] = IR(code, OP_PROGRAM_ID, .imm = {count});
    text_printf(&format, "pid (%%d, %%d, %%d)%s", element ? " idx (" : "");
    for (int axis = 0; axis < rank; axis++) {
        text_printf(&format, axis ? ", %%d" : "%%d");
        operands[count++] = index[axis];
    }
    if (element) text_printf(&format, ")");
    for (const char *letter = print->string; *letter; letter++)
        text_printf(&format, *letter == '%' ? "%c%%" : "%c", *letter);
    if (print->operand_count > 1) text_printf(&format, "(operand %u) ", slot);
    if (element) operands[count++] = add_conversion(code, &format, element, print->imm[0]);
    text_printf(&format, "\n");
    IR(code, OP_PRINTF, NULL, count, operands, .string = text_string(&format));
}
