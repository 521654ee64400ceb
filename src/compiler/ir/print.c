/* A line is `[%name =] operation [type] operands, immediates`. */
#include <inttypes.h>
#include <math.h>

#include "compiler/ir/ir.h"

static void print_constant(Text *text, const Inst *inst) {
    ll_dtype dtype = type_storage(inst->type);
    if (!ll_dtype_is_float(dtype)) {
        text_printf(text, "%" PRId64, inst->imm[0]);
        return;
    }
    double number = float_from_bits(dtype, inst->imm[0]);
    if (isfinite(number))
        text_printf(text, "%.*g", dtype == LL_F64 ? 17 : 9, number);
    else
        text_printf(text, "#%" PRIx64, (uint64_t)inst->imm[0]);
}

static void print_string(Text *text, const char *string) {
    text_printf(text, "\"");
    for (const unsigned char *byte = (const unsigned char *)string; *byte; byte++) {
        if (*byte < ' ' || *byte == '"' || *byte == '\\')
            text_printf(text, "\\%02x", *byte);
        else
            text_printf(text, "%c", *byte);
    }
    text_printf(text, "\"");
}

static void print_immediate(Text *text, const Inst *inst, int position) {
    switch (op_info[inst->op].immediates[position]) {
    case 'k':
        if (inst->type) print_constant(text, inst);
        break;
    case 'o': text_printf(text, "%s", op_info[inst->imm[position]].text); break;
    case 'm': text_printf(text, "%s", math_info[inst->imm[position]].text); break;
    case 'a': text_printf(text, "%s", atomic_info[inst->imm[position]].text); break;
    case 'd': text_printf(text, "%s", ll_dtype_name((ll_dtype)inst->imm[position])); break;
    case 's': print_string(text, inst->string); break;
    case 'l':
        for (int item = 0; item < ir_list_length(inst); item++)
            text_printf(text, "%s%d", item ? ", " : "", inst->list[item]);
        break;
    default: text_printf(text, "%" PRId64, inst->imm[position]);
    }
}

const char *ir_print(const Function *function) {
    Text text = {.arena = &function->context->arena};
    uint32_t *names = ARENA_NEW(text.arena, uint32_t, function->count), name_count = 0;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        for (Value region = inst->region; region; region = ir_inst(function, region)->region) text_printf(&text, "  ");
        if (inst->type || (op_is(inst->op, OPENS) && inst->op != OP_IF && inst->op != OP_ELSE))
            text_printf(&text, "%%%u = ", names[value] = ++name_count);
        text_printf(&text, "%s", op_info[inst->op].text);
        if (inst->type) text_printf(&text, " %s", ir_type_text(function, inst->type));
        for (uint32_t slot = 0; slot < inst->operand_count; slot++)
            text_printf(&text, "%s %%%u", slot ? "," : "", names[inst->operands[slot]]);
        for (int position = 0, printed = (int)inst->operand_count; op_info[inst->op].immediates[position]; position++) {
            if (op_info[inst->op].immediates[position] == 'f' && !inst->imm[position]) continue;
            text_printf(&text, printed++ ? ", " : " ");
            print_immediate(&text, inst, position);
        }
        text_printf(&text, "\n");
    }
    return text_string(&text);
}
