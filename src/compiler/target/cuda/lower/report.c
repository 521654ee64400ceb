/* What a kernel tells the host: failed assertions and printed values. */
#include "compiler/ir/numbers.h"
#include "compiler/target/cuda/lower/lowering.h"

/* The whole program stops, but not by a trap, which would take the process's CUDA context with it. */
void cuda_lower_assert(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    Function *code = lowering->code;
    Value region = code->region, failed = 0;
    lowering->reports = true;
    if (ir_type_of(lowering->tiles, inst->operands[0])->rank) {
        Sweep sweep;
        Value any = var_new(lowering, ir_bool(code, false));
        begin_step(lowering);
        sweep_all(lowering, &sweep, lowering->plan->values[value].sweep);
        Value here =
            both_true(lowering, sweep_valid(lowering), ir_not(code, swept_element(lowering, inst->operands[0])));
        var_set(lowering, any, ir_binary(code, OP_OR, var_get(lowering, any), here));
        sweep_end(lowering);
        failed =
            TARGET_READ(lowering, scalar_type(lowering, LL_BOOL), "__syncthreads_or($0) != 0", var_get(lowering, any));
    } else {
        failed = ir_not(code, element_at(&lowering->elements, inst->operands[0], NULL));
    }
    only_if(lowering, failed);
    target_line(lowering, SAY(lowering, "*(volatile u32 *)launch.failure = %uU", inst->site));
    if (!lowering->arguments) IR(code, OP_RETURN);
    close_to(lowering, region);
}

/* For a format string inside a template, where `$` and `%` also mean something. */
static const char *escaped(Lowering *lowering, const char *label) {
    Text text = {lowering->arena};
    for (const unsigned char *byte = (const unsigned char *)label; *byte; byte++) {
        bool plain = *byte >= ' ' && *byte <= '~' && *byte != '"' && *byte != '\\' && *byte != '$' && *byte != '(';
        text_printf(&text, *byte == '%' ? "%%%c" : plain ? "%c" : "\\%03o", *byte);
    }
    return text_string(&text);
}

static const char *conversion(Lowering *lowering, Value *value, bool hexadecimal) {
    Function *code = lowering->code;
    const Type *type = ir_type_of(code, *value);
    hexadecimal |= type->pointer_depth;
    if (type_is_float(type) && !hexadecimal) {
        *value = ir_cast(code, *value, LL_F64);
        return "%f";
    }
    if (!type_is_bool(type) && hexadecimal) *value = ir_bitcast(code, *value, integer_dtype(type_size(type), false));
    *value = ir_cast(code, *value, LL_I64);
    if (hexadecimal) return SAY(lowering, "0x%%0%dllx", 2 * type_size(type));
    return ll_dtype_is_signed(type->dtype) ? "%lld" : "%llu";
}

static const char program_format[] = "pid (%d, %d, %d)";
static const char program_arguments[] =
    "launch.first[0] + blockIdx.x, launch.first[1] + blockIdx.y, launch.first[2] + blockIdx.z";

static void print_tile(Lowering *lowering, Value tile, const char *label, bool hexadecimal) {
    const Type *type = ir_type_of(lowering->tiles, tile);
    Value region = lowering->code->region, flat = open_repeat(lowering, type->count, 1), index[IR_MAX_RANK];
    unflatten(lowering, type, flat, index);
    Value shown = element_at(&lowering->elements, tile, index);
    Text places = {lowering->arena}, arguments = {lowering->arena};
    for (int axis = 0, stride = type->count; axis < type->rank; axis++) {
        stride /= type->shape[axis];
        text_printf(&places, "%s%%d", axis ? ", " : "");
        text_printf(&arguments, "$0 / %d %% %d, ", stride, type->shape[axis]);
    }
    const char *format = conversion(lowering, &shown, hexadecimal);
    TARGET_DO(lowering,
              SAY(lowering, "printf(\"%s idx (%s)%s%s\\n\", %s, %s$1)", program_format, text_string(&places), label,
                  format, program_arguments, text_string(&arguments)),
              flat, shown);
    close_to(lowering, region);
}

/* One thread prints, so that a program's lines are in order. */
void cuda_lower_print(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const char *label = escaped(lowering, inst->string);
    Value region = lowering->code->region;
    lowering->reports = true;
    begin_step(lowering);
    if (!lowering->arguments) only_if(lowering, is_owner(lowering, 0));
    if (!inst->operand_count)
        target_line(lowering, SAY(lowering, "printf(\"%s%s\\n\", %s)", program_format, label, program_arguments));
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        print_tile(lowering, inst->operands[slot],
                   inst->operand_count > 1 ? SAY(lowering, "%s(operand %u) ", label, slot) : label, inst->imm[0]);
    close_to(lowering, region);
}
