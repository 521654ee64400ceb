/* The C dialect: how lowered code is spelled for a CPU, and the entry point around it. */
#include <string.h>

#include "compiler/emit/c/atomics.h"
#include "compiler/emit/c/explain.h"
#include "compiler/emit/c/routines/routines.h"
#include "compiler/emit/c/vector/loop.h"
#include "compiler/emit/emit.h"
#include "compiler/emit/library.h"

#define SAY(...) arena_printf(emitter->arena, __VA_ARGS__)

typedef struct {
    Emitter emitter; /* first, so that the dialect's functions find the rest */
    ll_target target;
    const Lane *lanes;
    Streams streams;
    bool may_wait; /* the kernel has a `while` of its own */
} CpuEmitter;

static const char *call_libm(Emitter *emitter, const char *stem, const Inst *inst, const char *const *operands) {
    const char *type = c_type(inst->type), *name = SAY("%s%s", stem, inst->type->dtype == LL_F32 ? "f" : "");
    Text parameters = {emitter->arena}, arguments = {emitter->arena};
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        text_printf(&parameters, "%s%s", slot ? ", " : "", type);
        text_printf(&arguments, "%s%s", slot ? ", " : "", operands[slot]);
    }
    if (emitter_needs(emitter, name))
        text_printf(&emitter->helpers, "%s %s(%s);\n", type, name, text_string(&parameters));
    return SAY("%s(%s)", name, text_string(&arguments));
}

/* Through the vector form, so that each conversion is written once. */
static const char *cast_half(Emitter *emitter, ll_dtype from, ll_dtype to, const char *operand) {
    Vectors vectors = {emitter, ((CpuEmitter *)emitter)->target.isa, 4, 4};
    return SAY("(%s)[0]", vector_cast(&vectors, from, to, SAY("(%s){%s}", vector_type(&vectors, from), operand)));
}

static const char *expression(Emitter *emitter, const Inst *inst, const char *const *operands) {
    const char *type = c_type(inst->type);
    int number = (int)inst->imm[0];
    switch (inst->op) {
    case OP_PARAM: return SAY("*(const %s *)&arguments[%d]", type, number);
    case OP_PROGRAM_ID: return SAY("id%d", number);
    case OP_NUM_PROGRAMS: return SAY("grid[%d]", number);
    case OP_SCRATCH: return SAY("(i64)scratch + %lld", (long long)inst->imm[0]);
    case OP_OPAQUE: return SAY("({ volatile %s kept = %s; kept; })", type, operands[0]);
    case OP_FMA: return call_libm(emitter, "fma", inst, operands);
    case OP_REM: return type_is_float(inst->type) ? call_libm(emitter, "fmod", inst, operands) : NULL;
    case OP_MULHI:
        return SAY("(%s)((unsigned __int128)%s * %s >> %d)", type, operands[0], operands[1], 8 * type_size(inst->type));
    case OP_MATH:
        if (number == MATH_RSQRT) return SAY("1 / %s", call_libm(emitter, "sqrt", inst, operands));
        return call_libm(emitter, math_info[number].text, inst, operands);
    case OP_CAST: {
        const Type *from = ir_type_of(emitter->function, inst->operands[0]);
        if (!type_is_narrow_float(from) && !type_is_narrow_float(inst->type)) return NULL;
        return cast_half(emitter, from->dtype, inst->type->dtype, operands[0]);
    }
    default: return NULL;
    }
}

/* For a string in C, which with `is_format` is one of printf's. */
static const char *quoted(Emitter *emitter, const char *string, bool is_format) {
    Text text = {emitter->arena};
    for (const unsigned char *byte = (const unsigned char *)string; *byte; byte++) {
        if (*byte < ' ' || *byte > '~' || strchr("\"\\?", *byte))
            text_printf(&text, "\\%03o", *byte);
        else
            text_printf(&text, *byte == '%' && is_format ? "%c%%" : "%c", *byte);
    }
    return text_string(&text);
}

static void emit_print(Emitter *emitter, const Inst *inst) {
    Text format = {emitter->arena}, arguments = {emitter->arena};
    for (uint32_t slot = 0; slot + 1 < inst->operand_count; slot++) {
        text_printf(&format, slot ? ", %%d" : "%%d");
        text_printf(&arguments, ", %s", scalar_name(emitter, inst->operands[slot]));
    }
    const char *index = inst->operand_count ? SAY(" idx (%s)", text_string(&format)) : "", *conversion = "";
    if (inst->operand_count) {
        const Type *type = ir_type_of(emitter->function, inst->operands[inst->operand_count - 1]);
        const char *element = scalar_name(emitter, inst->operands[inst->operand_count - 1]);
        int size = type_size(type);
        if (inst->imm[0] || type->pointer_depth) {
            conversion = SAY("0x%%0%dllx", 2 * size);
            text_printf(&arguments, ", (u64)*(u%d *)&(%s){%s}", 8 * size, c_type(type), element);
        } else {
            conversion = type_is_float(type) ? "%f" : ll_dtype_is_signed(type->dtype) ? "%lld" : "%llu";
            text_printf(&arguments, ", (%s)%s", type_is_float(type) ? "f64" : "i64", element);
        }
    }
    if (emitter_needs(emitter, "print_line"))
        text_printf(&emitter->helpers,
                    "int dprintf(int, const char *, ...), (*print_line)(int, const char *, ...) = dprintf;\n");
    emit_line(emitter, "print_line(1, \"pid (%%d, %%d, %%d)%s%s%s\\n\", id0, id1, id2%s);", index,
              quoted(emitter, inst->string, true), conversion, text_string(&arguments));
}

static bool is_polling_loop(const Function *function, Value loop) {
    for (Value value = loop + 1; ir_inst(function, loop)->op == OP_LOOP && value < ir_inst(function, loop)->end;
         value++) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op == OP_ATOMIC || inst->op == OP_CAS || (inst->op == OP_LOAD && inst->imm[0])) return true;
    }
    return false;
}

static void emit_polling_loop(Emitter *emitter, Value loop) {
    if (emitter_needs(emitter, "when_polling")) text_printf(&emitter->helpers, "u32 (*when_polling)(void);\n");
    emit_line(emitter, "for (u32 polls%u = 1, site;; polls%u++) {", loop, loop);
    emit_line(emitter,
              "if (SELDOM(polls%u %% 256 == 0) && when_polling && !held && (site = when_polling())) return site;",
              loop);
}

static Value statement(Emitter *emitter, Value value) {
    CpuEmitter *cpu = (CpuEmitter *)emitter;
    const Inst *inst = ir_inst(emitter->function, value);
    switch (inst->op) {
    case OP_RUNS:
    case OP_VECTORS: emit_vector_loop(emitter, cpu->target.isa, cpu->lanes, &cpu->streams, value); return inst->end;
    case OP_LOOP:
        if (!cpu->may_wait || !is_polling_loop(emitter->function, value)) return 0;
        emit_polling_loop(emitter, value);
        break;
    case OP_HOLD: emit_hold(emitter, inst); break;
    case OP_ATOMIC:
    case OP_CAS: emit_atomic(emitter, value); break;
    case OP_BARRIER: emit_line(emitter, "__asm__ volatile(\"\" ::: \"memory\");"); break;
    case OP_BOUNDARY: emit_line(emitter, "__asm__ goto(\"\" :::: next%u); next%u:;", value, value); break;
    case OP_ASSERT:
        emit_line(emitter, "if (SELDOM(!%s)) return %uU;", scalar_name(emitter, inst->operands[0]),
                  inst->site ? inst->site : UINT32_MAX);
        break;
    case OP_PRINT: emit_print(emitter, inst); break;
    case OP_CALL: emit_routine_call(emitter, cpu->target, inst); break;
    default: return 0;
    }
    return value;
}

static void mark_lines(Emitter *emitter, const CompileOptions *options) {
    emitter->marker_count = options->place_count;
    emitter->line_markers = ARENA_NEW(emitter->arena, const char *, options->place_count);
    for (uint32_t site = 0; site < options->place_count; site++) {
        ll_place place = options->places[site];
        if (place.file && place.line > 0)
            emitter->line_markers[site] = SAY("#line %d \"%s\"\n", place.line, quoted(emitter, place.file, false));
    }
}

void emit_c(const Function *function, Compilation *compilation) {
    const CompileOptions *options = compilation->options;
    Compiled *compiled = &compilation->result;
    static const Dialect dialect = {"#define INLINE static inline __attribute__((always_inline))", statement,
                                    expression};
    ll_target target = options->plain ? (ll_target){LL_BACKEND_CPU} : options->target;
    const char *name = compiled->source.name = entry_name(function);
    CpuEmitter cpu = {.target = target, .lanes = read_lanes(function)};
    cpu.may_wait = !compiled->source.in_any_order;
    cpu.streams = find_streams(function, cpu.lanes);
    Emitter *emitter = &cpu.emitter;
    emitter_start(emitter, function, &dialect);
    mark_lines(emitter, options);
    emit_line(emitter, "u32 %s(const u64 *arguments, const i32 *grid, i64 first, i64 end, void *scratch) {", name);
    emit_line(emitter, "i32 id0 = first, id1 = 0, id2 = 0;");
    emit_line(emitter, "if (first >= grid[0]) id0 = first %% grid[0], id1 = first / grid[0] %% grid[1], id2 = first / "
                       "grid[0] / grid[1];");
    emit_line(emitter, "u32 *held = 0;");
    declare_streams(emitter, &cpu.streams);
    emit_line(emitter, "for (; first < end; first++) {");
    emit_function_body(emitter);
    emitter->site = 0;
    emit_line(emitter, "done:");
    emit_line(emitter, "if (++id0 == grid[0]) { id0 = 0; if (++id1 == grid[1]) id1 = 0, id2++; }");
    emit_line(emitter, "}");
    emit_line(emitter, "return 0;");
    emit_line(emitter, "}");
    compiled->source.text = finish_source(emitter, c_library);
    compiled->source.has_lines = options->place_count;
    if (options->place_count) compiled->explanation = explain(emitter, target, cpu.lanes, options->plain);
}
