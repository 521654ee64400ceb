/* Prints a thread's scalar code as a CUDA kernel. */
#include <inttypes.h>
#include <string.h>

#include "compiler/emit/emit.h"
#include "compiler/emit/library.h"
#include "compiler/emit/scalar.h"
#include "compiler/target/cuda/lower/lowering.h"

#define SPELL(...) arena_printf(emitter->arena, __VA_ARGS__)

static const char *fill_in(Emitter *emitter, const Inst *inst) {
    Text text = {emitter->arena};
    for (const char *rest = inst->string; *rest;) {
        size_t plain = strcspn(rest, "$");
        text_printf(&text, "%.*s", (int)plain, rest);
        rest += plain;
        if (!*rest) break;
        text_printf(&text, "%s", scalar_name(emitter, inst->operands[rest[1] - '0']));
        rest += 2;
    }
    return text_string(&text);
}

static const char *call(Emitter *emitter, const char *name, const Inst *inst, const char *const *operands) {
    Text text = {emitter->arena};
    text_printf(&text, "%s%s(", name, inst->type->dtype == LL_F32 ? "f" : "");
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        text_printf(&text, "%s%s", slot ? ", " : "", operands[slot]);
    text_printf(&text, ")");
    return text_string(&text);
}

static const char *narrow_cast(Emitter *emitter, const Inst *inst, const char *operand) {
    const Type *from = ir_type_of(emitter->function, inst->operands[0]);
    if (!type_is_float(from) && type_size(from) < 4 && !type_is_bool(from) && inst->type->dtype == LL_F32)
        return SPELL("small_to_f32((u%d)%s, %d)", 8 * type_size(from), operand,
                     ll_dtype_is_signed(from->dtype) ? 1 << (8 * type_size(from) - 1) : 0);
    if (!type_is_narrow_float(from) && !type_is_narrow_float(inst->type)) return NULL;
    return SPELL("%s_to_%s(%s)", c_type(from), c_type(inst->type), operand);
}

/* Of 32-bit integers by a number that is not known, without branches. Null for any other. */
static const char *division(Emitter *emitter, const Inst *inst, const char *const *operands) {
    if (type_is_float(inst->type) || type_size(inst->type) != 4 ||
        ir_inst(emitter->function, inst->operands[1])->op == OP_CONST)
        return NULL;
    const char *quotient = SPELL("divide_%s(%s, %s)", c_type(inst->type), operands[0], operands[1]);
    if (inst->op == OP_DIV) return quotient;
    return SPELL("(%s)((u32)%s - (u32)%s * %s)", c_type(inst->type), operands[0], quotient, operands[1]);
}

static const char *expression(Emitter *emitter, const Inst *inst, const char *const *operands) {
    bool is_float = type_is_float(inst->type);
    int axis = (int)inst->imm[0];
    switch (inst->op) {
    case OP_TARGET:
    case OP_TARGET_READ: return fill_in(emitter, inst);
    case OP_OPAQUE: return SPELL("opaque(%s)", operands[0]);
    case OP_PROGRAM_ID: return SPELL("launch.first[%d] + blockIdx.%c", axis, 'x' + axis);
    case OP_NUM_PROGRAMS: return SPELL("launch.grid[%d]", axis);
    case OP_PARAM: return SPELL("from_bits<%s>(launch.arguments[%" PRId64 "])", c_type(inst->type), inst->imm[0]);
    case OP_FMA: return call(emitter, "fma", inst, operands);
    case OP_MULHI: return call(emitter, type_size(inst->type) == 8 ? "__umul64hi" : "__umulhi", inst, operands);
    case OP_MATH:
        if (inst->imm[1] == APPROXIMATE)
            return SPELL("quick_exp2(%s%s)", operands[0], inst->imm[0] == MATH_EXP ? " * 1.44269504f" : "");
        return call(emitter, math_info[inst->imm[0]].text, inst, operands);
    case OP_DIV:
        if (!inst->imm[0]) return division(emitter, inst, operands);
        return SPELL("%s_divide(%s, %s)", inst->imm[0] == APPROXIMATE ? "quick" : "corrected", operands[0],
                     operands[1]);
    case OP_REM: return is_float ? call(emitter, "fmod", inst, operands) : division(emitter, inst, operands);
    case OP_MIN: return is_float ? call(emitter, "fmin", inst, operands) : NULL;
    case OP_MAX: return is_float ? call(emitter, "fmax", inst, operands) : NULL;
    case OP_CAST: return narrow_cast(emitter, inst, operands[0]);
    default: return NULL;
    }
}

/* Two loops, so that the inner one has no more to do in a trip than a plain one. */
static void emit_for_in_stretches(Emitter *emitter, Value value) {
    const Inst *inst = ir_inst(emitter->function, value);
    const char *start = scalar_name(emitter, inst->operands[0]), *stop = scalar_name(emitter, inst->operands[1]);
    const char *type = c_type(inst->type), *wide = wrapping_type(inst->type), *counter = SPELL("v%u", value);
    const char *look = "(heed_requests(pulse, " REQUEST_ARGUMENTS "), 0)";
    int most = (int)inst->imm[0];
    if (ir_is_constant(emitter->function, inst->operands[2], 1)) {
        emit_line(emitter, "for (%s %s = %s, end%u; %s < %s; %s < %s && %s)", type, counter, start, value, counter,
                  stop, counter, stop, look);
        emit_line(emitter, "#pragma unroll 1");
        emit_line(emitter, "for (end%u = (%s)%s - (%s)%s > %d ? %s + %d : %s; %s < end%u; %s++) {", value, wide, stop,
                  wide, counter, most, counter, most, stop, counter, value, counter);
        return;
    }
    const char *rest = SPELL("rest%u", value), *left = SPELL("left%u", value);
    emit_line(emitter, "for (%s %s = %s, at%u = %s, %s; %s; %s && %s)", wide, rest, trips_of(emitter, inst), value,
              start, left, rest, rest, look);
    emit_line(emitter, "#pragma unroll 1");
    emit_line(emitter, "for (%s -= %s = %s < %d ? %s : %d; %s; %s--, at%u += %s) {", rest, left, rest, most, rest, most,
              left, left, value, scalar_name(emitter, inst->operands[2]));
    emit_line(emitter, "%s %s = (%s)at%u;", type, counter, type, value);
}

static Value statement_of_dialect(Emitter *emitter, Value value) {
    const Inst *inst = ir_inst(emitter->function, value);
    switch (inst->op) {
    case OP_TARGET_DO:
        emit_line(emitter, "%s%s", fill_in(emitter, inst), inst->string[0] == '/' ? "" : ";");
        return value;
    case OP_NOTE: return value;
    case OP_BARRIER: emit_line(emitter, "__syncthreads();"); return value;
    case OP_REPEAT:
        emit_line(emitter, "#pragma unroll%s", inst->imm[1] ? SPELL(" %" PRId64, inst->imm[1]) : "");
        emit_line(emitter, "for (i32 v%u = 0; v%u < %" PRId64 "; v%u++) {", value, value, inst->imm[0], value);
        return value;
    case OP_FOR:
        emit_line(emitter, "#pragma unroll 1");
        if (!inst->imm[0]) return 0;
        emit_for_in_stretches(emitter, value);
        return value;
    default: return 0;
    }
}

static void declare_storage(Emitter *emitter, const Lowering *lowering) {
    if (lowering->can_be_stopped) emit_line(emitter, "u32 pulse = 0;");
    if (lowering->scratch_bytes)
        emit_line(emitter,
                  "u8 *scratch = global_at<u8>(launch.scratch + %zuULL * (blockIdx.x + gridDim.x * (blockIdx.y + "
                  "gridDim.y * blockIdx.z)));",
                  lowering->scratch_bytes);
    for (const Buffer *buffer = lowering->buffers; buffer; buffer = buffer->older)
        if (buffer->first)
            emit_line(emitter, "u8 *const %s = %s + %zu;", buffer->name, buffer->is_shared ? "shared" : "scratch",
                      buffer->offset);
    for (const Array *array = lowering->arrays; array; array = array->older)
        emit_line(emitter, "%s %s[%" PRId64 "];", array->packed ? "u32" : c_type(array->element), array->name,
                  array->packed ? (array->length * type_size(array->element) + 3) / 4 : array->length);
}

static const char *collect_notes(const Function *code) {
    Text text = {&code->context->arena};
    for (Value value = 1; value < code->count; value++) {
        const Inst *inst = ir_inst(code, value);
        if (inst->op == OP_NOTE) text_printf(&text, "%u\t%s\n", inst->site, inst->string);
    }
    return text_string(&text);
}

void emit_cuda(const Function *code, Compilation *compilation) {
    const Lowering *lowering = compilation->threads;
    const char *name = compilation->result.source.name = entry_name(code);
    static const Dialect dialect = {"#define INLINE static __device__ __forceinline__", statement_of_dialect,
                                    expression};
    Emitter state, *emitter = &state;
    emitter_start(emitter, code, &dialect);
    emit_line(emitter, "struct Launch { i32 grid[3], first[3]; u64 scratch, failure, requests, number, kernel%s; };",
              code->param_count ? SAY(lowering, ", arguments[%u]", code->param_count) : "");
    emit_line(emitter, "extern __shared__ __align__(1024) u8 shared[];");
    bool paired = lowering->plan->paired && 2 * lowering->shared_bytes < shared_limit(lowering->plan->arch);
    uint32_t maps = lowering->plan->tile_map_count;
    if (maps) emit_line(emitter, "struct TileMaps { TileMap maps[%u]; i64 strides[%u]; };", maps, maps);
    emit_line(emitter, "extern \"C\" __global__ void __launch_bounds__(%d%s) %s(const Launch launch%s) {",
              lowering->plan->threads, paired ? ", 2" : "", name,
              maps ? ", const __grid_constant__ TileMaps maps" : "");
    declare_storage(emitter, lowering);
    emit_function_body(emitter);
    emit_line(emitter, "done:;");
    emit_line(emitter, "}");
    text_printf(&emitter->helpers, "%s", text_string(&lowering->definitions));
    compilation->result.source.text = finish_source(emitter, cuda_library);
    if (compilation->options->place_count) compilation->result.explanation = collect_notes(code);
}
