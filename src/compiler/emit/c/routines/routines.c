#include "compiler/emit/c/routines/routines.h"

#include <string.h>

static const struct {
    const char *name;
    void (*write)(Routine *routine);
    const char *operands[DOT_MAX_OPERANDS];
} routines[] = {
    {"dot", write_dot, {"left",          "right",       "sum",           "left_stride", "right_stride", "depth",
                        "left_step",     "sum_stride",  "rows",          "columns",     "fresh",        "tile_depth",
                        "engine",        "ahead0",      "ahead0_stride", "ahead0_rows", "ahead0_bytes", "ahead1",
                        "ahead1_stride", "ahead1_rows", "ahead1_bytes"}},
    {"sort", write_sort, {"row", "spare", "length", "descending"}},
    {"sort_keys", write_sort_keys, {"keys", "count", "length"}},
    {"transpose", write_transpose, {"from", "to", "from_stride", "to_stride", "rows", "columns"}},
};

/* The call's constants are built in, and its name holds them. */
void emit_routine_call(Emitter *emitter, ll_target target, const Inst *call) {
    size_t which = 0;
    while (strcmp(routines[which].name, call->string) != 0) which++;
    Text name = {emitter->arena}, parameters = {emitter->arena}, arguments = {emitter->arena};
    Routine *routine = &(Routine){emitter, target, call, {emitter->arena}};
    text_printf(&name, "%s", call->string);
    for (int slot = 0, passed = 0; slot < (int)call->operand_count; slot++) {
        const Inst *operand = ir_inst(emitter->function, call->operands[slot]);
        bool is_pointer = operand->type->pointer_depth;
        if (operand->op == OP_CONST && !is_pointer) {
            text_printf(&name, "_%llu", (unsigned long long)operand->imm[0]);
            WRITE("  const i64 %s = %lld;\n", routines[which].operands[slot], (long long)operand->imm[0]);
            continue;
        }
        text_printf(&name, "_%s",
                    !is_pointer                        ? "n"
                    : operand->type->pointer_depth > 1 ? "p"
                                                       : ll_dtype_name(operand->type->dtype));
        const char *comma = passed++ ? ", " : "";
        text_printf(&parameters, "%s%s%s", comma, is_pointer ? "char *" : "i64 ", routines[which].operands[slot]);
        text_printf(&arguments, "%s%s%s", comma, is_pointer ? "(char *)" : "",
                    scalar_name(emitter, call->operands[slot]));
    }
    if (emitter_needs(emitter, text_string(&name))) {
        routines[which].write(routine);
        define_helper(emitter, arena_printf(emitter->arena, "static __attribute__((noinline)) void %s(%s) {\n%s}\n",
                                            text_string(&name), text_string(&parameters), text_string(&routine->body)));
    }
    emit_line(emitter, "%s(%s);", text_string(&name), text_string(&arguments));
}
