/* The C dialect: how low-level code is spelled for a CPU, and the entry point around it. It is compiled with
 * -fwrapv, and unsigned casts in its place would take the C compiler a tenth longer. */
#include "compiler/emit/printer.h"

static const char *spell(Printer *printer, const Inst *inst) {
    if (inst->op == OP_EXTERNAL) {
        const char *type = c_type(printer, inst->type), *more = SPELL(", %s", type);
        define(printer, SPELL("%s%s %s(%s%s%s);", inst->imm[0] ? "__attribute__((weak)) " : "", type, inst->string,
                              type, inst->operand_count > 1 ? more : "", inst->operand_count > 2 ? more : ""));
    }
    if (inst->op == OP_HOLD || inst->op == OP_RELEASE)
        define(printer,
               SPELL("enum { LOCK_BITS = %d, LOCKED_BYTES = %d };\nu32 *atomic_locks = (u32[16 << LOCK_BITS]){};",
                     LL_LOCK_BITS, LL_LOCKED_BYTES));
    /* Through a pointer, since GCC would add the bytes to the integer. */
    if (inst->op == OP_LOAD_VECTOR && inst->imm[0]) return "{ char *at = (char *)$0; $r = *($t *)(at + $#); }";
    if (inst->op == OP_STORE_VECTOR && inst->imm[0]) return "{ char *at = (char *)$0; *($t *)(at + $#) = $2; }";
    if (inst->op == OP_REPEAT)
        return SPELL("_Pragma(\"GCC unroll %d\") for ($t $r = 0; $r < $#; $r++) {", (int)inst->imm[1]);
    return inst->op == OP_VAR && inst->type->rank ? "$t $r;"
           : inst->op == OP_IF && inst->imm[0]    ? "if (SELDOM($0)) {"
                                                  : NULL;
}

static const Dialect c = {
    "#define INLINE static inline __attribute__((always_inline))",
    cpu_helpers,
    spell,
    {"fetch_add", [ATOMIC_AND] = "fetch_and", "fetch_or", "fetch_xor", "exchange_n"},
    {
        [OP_PARAM] = "*(const $t *)&arguments[$#]",
        [OP_PROGRAM_ID] = "id$#",
        [OP_NUM_PROGRAMS] = "grid[$#]",
        [OP_SCRATCH] = "(i64)scratch + $#",
        [OP_MULHI] = "($t)((unsigned __int128)$0 * $1 >> $e)",
        [OP_FETCH] = "__atomic_$a(($t *)$0, $1, __ATOMIC_SEQ_CST)",
        [OP_SWAP] = "__sync_val_compare_and_swap(($t *)$0, $1, $2)",
        [OP_HOLD] = "held = hold_lock(held, atomic_locks, LOCK_BITS, (u64)$0 / LOCKED_BYTES, scratch);",
        [OP_BARRIER] = "__asm__ volatile(\"\" ::: \"memory\");",
        [OP_BOUNDARY] = "__asm__ goto(\"\" :::: next_$r); next_$r:;",
        [OP_OPAQUE] = "({ volatile $t kept = $0; kept; })",
        [OP_ASSERT] = "if (SELDOM(!$0)) return $u;",
        [OP_PRINTF] = "PRINT($q, $*);",
        [OP_HOST] = "((void (*)(const i64 *))$0)((const i64[]){$*} + 1); $r = 0;",
    },
};

void emit_c(const Function *code, Compilation *compilation) {
    ll_source *source = &compilation->result.source;
    Printer state = start_printer(code, &c), *printer = &state;
    printer->places = compilation->options->places;
    printer->place_count = compilation->options->place_count;
    source->has_lines = printer->place_count;
    Value first = 1;
    for (; ir_inst(code, first)->op == OP_ROUTINE; first = ir_inst(code, first)->end + 1) {
        const Inst *routine = ir_inst(code, first);
        Text inputs = {printer->arena};
        for (int input = 0; input < routine->imm[0]; input++)
            text_printf(&inputs, "%si64 input%d", input ? ", " : "", input);
        printer->site = routine->site;
        print_line(printer,
                   SPELL("static __attribute__((noinline)) void %s(%s) {", routine->string, text_string(&inputs)));
        print_range(printer, first + 1, routine->end);
        print_line(printer, "}");
    }
    source->name = entry_name(code);
    print_line(printer, SPELL("u32 %s(const u64 *arguments, const i32 *grid, i64 first, i64 end, void *scratch) {",
                              source->name));
    print_line(printer, "i32 id0 = first, id1 = 0, id2 = 0;");
    print_line(printer, "if (first >= grid[0]) id0 = first % grid[0], id1 = first / grid[0] % grid[1], id2 = first / "
                        "grid[0] / grid[1];");
    print_line(printer, "u32 *held = 0;");
    for (Value value = first; value < code->count; value++)
        if (ir_inst(code, value)->op == OP_LASTING) print_instruction(printer, value);
    print_line(printer, "for (; first < end; first++) {");
    print_range(printer, first, code->count);
    print_line(printer, "done: if (++id0 == grid[0]) { id0 = 0; if (++id1 == grid[1]) id1 = 0, id2++; }");
    print_line(printer, "}");
    print_line(printer, "return 0;");
    print_line(printer, "}");
    source->text = finish_source(printer);
}
