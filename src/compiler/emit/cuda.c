/* The CUDA C dialect, and the kernel around a thread's code. */
#include "compiler/emit/printer.h"

/* So many operands of assembly from `*next` on, in braces. */
static const char *registers(Printer *printer, int *next, int count) {
    Text list = {printer->arena};
    for (int index = 0; index < count; index++) text_printf(&list, "%s%%%d", index ? ", " : "", (*next)++);
    return SPELL(count > 1 ? "{%s}" : "%s", text_string(&list));
}

/* PTX lists each register of these instructions, so there is an overload for each Shape<columns, dtype, left
 * transposed, right transposed>. */
static const char *spell_product(Printer *printer, const Inst *inst) {
    static const char *const own_names[LL_DTYPE_COUNT] = {
        [LL_I8] = "s8", [LL_F32] = "tf32", [LL_F8E4M3] = "e4m3", [LL_F8E5M2] = "e5m2"};
    ll_dtype dtype = (ll_dtype)inst->imm[0];
    bool by_group = inst->op != OP_MMA, by_registers = inst->op != OP_WGMMA, exact = dtype == LL_I8;
    int columns = (int)ir_inst(printer->code, inst->operands[3])->imm[0], depth = 32 / (int)ll_dtype_size(dtype),
        next = 0;
    const char *type = own_names[dtype] ? own_names[dtype] : ll_dtype_name(dtype), *sum = exact ? "s32" : "f32";
    const char *name = SPELL("%s(Shape<%d, %d, %d, %d>", by_group ? "wgmma" : "mma", columns, dtype,
                             (int)inst->imm[1] % 2, (int)inst->imm[1] / 2);
    const char *sums = registers(printer, &next, columns / 2), *left = registers(printer, &next, by_registers ? 4 : 1);
    const char *right = registers(printer, &next, by_group ? 1 : 2);
    Text text = {printer->arena}, bound = {printer->arena};
    if (by_group)
        text_printf(&text, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s %s, %s, %s, 1%s", columns, depth, sum, type,
                    type, sums, left, right, exact ? "" : ", 1, 1");
    else
        text_printf(&text, "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s %s, %s, %s, %s", depth, sum, type, type, sum,
                    sums, left, right, sums);
    for (int side = by_registers; by_group && depth == 16 && side < 2; side++)
        text_printf(&text, ", %d", (int)inst->imm[1] >> side & 1);
    for (int index = 0; index < columns / 2; index++)
        text_printf(&bound, "%s\"+%c\"(%s[%d])", index ? ", " : "", exact ? 'r' : 'f', index & 2 ? "lower" : "upper",
                    index / 4 * 2 + index % 2);
    sum = exact ? "i32" : "f32";
    define(printer, SPELL("\nINLINE void %s, %s *upper, %s *lower, %s, %s) { asm volatile(\"%s;\" : %s : %s, %s); }\n",
                          name, sum, sum, by_registers ? "const u32 *a_upper, const u32 *a_lower" : "u64 a",
                          by_group ? "u64 b" : "const u32 *b", text_string(&text), text_string(&bound),
                          by_registers ? "\"r\"(a_upper[0]), \"r\"(a_lower[0]), \"r\"(a_upper[1]), \"r\"(a_lower[1])"
                                       : "\"l\"(a)",
                          by_group ? "\"l\"(b)" : "\"r\"(b[0]), \"r\"(b[1])"));
    return SPELL("%s{}, $0 + $1, $0 + $2, %s, $4);", name, by_registers ? "$5 + $6, $5 + $7" : "$5");
}

static const char *spell_addition(Printer *printer, const Inst *inst) {
    ll_dtype dtype = ir_type_of(printer->code, inst->operands[0])->dtype;
    int words = (int)ir_inst(printer->code, inst->operands[4])->imm[0], next = 2;
    Text bound = {printer->arena};
    for (int word = 0; word < words; word++) text_printf(&bound, ", \"r\"(w[%d])", word);
    define(
        printer,
        SPELL("\nINLINE void add_words(Shape<%d, %d>, i64 at, u32 live, const u32 *w) { asm volatile(\"{ .reg .pred p; "
              "setp.ne.u32 p, %%1, 0; @p red.global.add%s%s.%s%s [%%0], %s; }\" :: \"l\"(at), \"r\"(live)%s : "
              "\"memory\"); }\n",
              words, dtype, dtype == LL_F32 ? "" : ".noftz", words > 1 ? SPELL(".v%d", words) : "",
              ll_dtype_name(dtype), dtype == LL_F32 ? "" : "x2", registers(printer, &next, words),
              text_string(&bound)));
    return SPELL("add_words(Shape<%d, %d>{}, $0, $1, $2 + $3);", words, dtype);
}

static const char *spell_assembly(Printer *printer, const Inst *inst) {
    Text bound = {printer->arena};
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        text_printf(&bound, "%s\"l\"((u64)%s)", slot ? ", " : "", name_of(printer, inst->operands[slot]));
    return SPELL("asm volatile($q : \"=l\"($r) : %s : \"memory\");", text_string(&bound));
}

static const char *spell(Printer *printer, const Inst *inst) {
    /* NVRTC has no -fwrapv. */
    static const char *const wrapping[OP_COUNT] = {
        [OP_ADD] = "($t)(($w)$0 + ($w)$1)", [OP_SUB] = "($t)(($w)$0 - ($w)$1)",
        [OP_MUL] = "($t)(($w)$0 * ($w)$1)", [OP_SHL] = "($t)(($w)$0 << $1)",
        [OP_NEG] = "($t)-($w)$0",           [OP_ADDPTR] = "(i64)((u64)$0 + (u64)$1 * $p)"};
    if (wrapping[inst->op] && !type_is_float(inst->type)) return wrapping[inst->op];
    switch (inst->op) {
    case OP_MMA:
    case OP_WGMMA:
    case OP_WGMMA_OF_REGISTERS: return spell_product(printer, inst);
    case OP_ADD_WORDS: return spell_addition(printer, inst);
    case OP_ASM: return spell_assembly(printer, inst);
    case OP_PROGRAM_ID: return SPELL("launch.first[$#] + blockIdx.%c", 'x' + (int)inst->imm[0]);
    case OP_VAR:
        return inst->type->rank ? SPELL("%s $r[%d];", ll_dtype_name(type_storage(inst->type)), inst->type->count)
                                : NULL;
    case OP_REPEAT:
        print_line(printer, inst->imm[1] ? SPELL("#pragma unroll %d", (int)inst->imm[1]) : "#pragma unroll");
        return "for ($t $r = 0; $r < $#; $r++) {";
    case OP_STEPS:
    case OP_LOOP: print_line(printer, "#pragma unroll 1"); return NULL;
    default: return NULL;
    }
}

static const Dialect cuda = {
    "#define INLINE static __device__ __forceinline__",
    cuda_helpers,
    spell,
    {"Add", "Min", "Max", "And", "Or", "Xor", "Exch"},
    {
        [OP_PARAM] = "from_bits<$t>(launch.arguments[$#])",
        [OP_NUM_PROGRAMS] = "launch.grid[$#]",
        [OP_FETCH] = "atomic$a(global_at<$t>($0), $1)",
        [OP_SWAP] = "atomicCAS(global_at<$t>($0), $1, $2)",
        [OP_BARRIER] = "__syncthreads();",
        [OP_OPAQUE] = "opaque($0)",
        [OP_PRINTF] = "printf($q, $*);",
    },
};

void emit_cuda(const Function *code, Compilation *compilation) {
    ll_source *source = &compilation->result.source;
    Printer state = start_printer(code, &cuda), *printer = &state;
    uint32_t maps = source->tile_map_count;
    source->name = entry_name(code);
    print_line(printer,
               SPELL("struct Launch { i32 grid[3], first[3]; u64 scratch, failure, requests, number, kernel%s; };",
                     code->param_count ? SPELL(", arguments[%u]", code->param_count) : ""));
    print_line(printer, "extern __shared__ __align__(1024) u8 shared[];");
    if (maps) print_line(printer, SPELL("struct TileMaps { TileMap maps[%u]; i64 strides[%u]; };", maps, maps));
    print_line(printer, SPELL("extern \"C\" __global__ void __launch_bounds__(%u%s) %s(const Launch launch%s) {",
                              source->threads, compilation->runs_in_pairs ? ", 2" : "", source->name,
                              maps ? ", const __grid_constant__ TileMaps maps" : ""));
    if (source->can_be_stopped) print_line(printer, "u32 pulse = 0;");
    if (source->scratch_bytes)
        print_line(
            printer,
            SPELL("u8 *scratch = global_at<u8>(launch.scratch + %zuULL * (blockIdx.x + gridDim.x * (blockIdx.y + "
                  "gridDim.y * blockIdx.z)));",
                  source->scratch_bytes));
    print_range(printer, 1, code->count);
    print_line(printer, "done:;");
    print_line(printer, "}");
    source->text = finish_source(printer);
}
