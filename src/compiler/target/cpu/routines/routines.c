#include "compiler/target/cpu/routines/routines.h"

#include <string.h>

static const struct {
    const char *name;
    void (*write)(Routine *routine);
} writers[] = {{"dot", write_dot},
               {"sort", write_merge_sort},
               {"sort_keys", write_sorting_network},
               {"transpose", write_transpose}};

static bool is_built_in(const Inst *operand) { return operand->op == OP_CONST && !operand->type->pointer_depth; }

/* The same call with only its inputs, to a routine whose name holds the rest. */
static Inst specialised(const Function *function, Inst call) {
    Text name = {&function->context->arena};
    Value *inputs = ARENA_NEW(name.arena, Value, call.operand_count);
    uint32_t count = 0;
    text_printf(&name, "%s", call.string);
    for (uint32_t slot = 0; slot < call.operand_count; slot++) {
        const Inst *operand = ir_inst(function, call.operands[slot]);
        if (is_built_in(operand))
            text_printf(&name, "_%llu", (unsigned long long)operand->imm[0]);
        else
            text_printf(&name, "_%s%.*s", ll_dtype_name(operand->type->dtype), operand->type->pointer_depth, "pp");
        if (!is_built_in(operand)) inputs[count++] = call.operands[slot];
    }
    return (Inst){OP_CALL, NULL, count, inputs, .string = text_string(&name)};
}

static void write_routine(Function *code, const Function *caller, const Inst *call) {
    Inst named = specialised(caller, *call);
    for (const Inst *inst = code->insts; inst < code->insts + code->count; inst++)
        if (inst->op == OP_ROUTINE && !strcmp(inst->string, named.string)) return;
    Routine routine = {code, call->operand_count};
    code->site = call->site;
    IR(code, OP_ROUTINE, .imm = {named.operand_count}, .string = named.string);
    for (uint32_t slot = 0, inputs = 0; slot < call->operand_count; slot++) {
        const Inst *operand = ir_inst(caller, call->operands[slot]);
        const Type *type =
            operand->type->pointer_depth ? ir_type(code, LL_I8, 1, 0, NULL) : ir_scalar_type(code, LL_I64);
        routine.at[slot] =
            is_built_in(operand) ? ir_i64(code, operand->imm[0]) : IR(code, OP_INPUT, type, .imm = {inputs++});
        routine.numbers[slot] = is_built_in(operand) ? (int)operand->imm[0] : 0;
        routine.types[slot] = operand->type;
    }
    for (size_t row = 0; row < sizeof writers / sizeof *writers; row++)
        if (!strcmp(writers[row].name, call->string)) writers[row].write(&routine);
    ir_close_to(code, 0);
}

const Function *write_routines(const Function *function) {
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++)
        if (ir_inst(function, value)->op == OP_CALL) write_routine(rewrite.new, function, ir_inst(function, value));
    for (Value value = 1; value < function->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        rewrite.map[value] = ir_add(rewrite.new, inst.op == OP_CALL ? specialised(rewrite.new, inst) : inst);
    }
    return rewrite.new;
}
