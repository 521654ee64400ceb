#include "compiler/emit/scalar.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "compiler/emit/library.h"
#include "compiler/ir/numbers.h"

#define SAY(...) arena_printf(emitter->arena, __VA_ARGS__)

void emitter_start(Emitter *emitter, const Function *function, const Dialect *dialect) {
    Arena *arena = &function->context->arena;
    *emitter = (Emitter){function, dialect, arena, .helpers = {arena}, .body = {arena}};
}

const char *finish_source(Emitter *emitter, const char *library) {
    static const char types[] = "typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;\n"
                                "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;\n"
                                "typedef unsigned long long u64; typedef float f32; typedef double f64;\n"
                                "typedef u8 i1, f8e4m3, f8e5m2, f8e4m3b15; typedef u16 f16, bf16;\n";
    const char *own = SAY("%s\n%s", text_string(&emitter->helpers), text_string(&emitter->body));
    return SAY("%s%s\n\n%s%s", types, emitter->dialect->prelude, helpers_used_by(emitter->arena, library, own), own);
}

const char *line_marker(const Emitter *emitter) {
    const char *marker = emitter->site < emitter->marker_count ? emitter->line_markers[emitter->site] : NULL;
    return marker ? marker : "";
}

void define_helper(Emitter *emitter, const char *text) {
    for (const char *line = text; *line; line += strcspn(line, "\n") + 1)
        text_printf(&emitter->helpers, "%s%.*s\n", line_marker(emitter), (int)strcspn(line, "\n"), line);
}

void emit_line(Emitter *emitter, const char *format, ...) {
    va_list arguments, measuring;
    va_start(arguments, format);
    va_copy(measuring, arguments);
    size_t length = (size_t)vsnprintf(NULL, 0, format, measuring);
    char *line = arena_alloc(emitter->arena, length + 1, 1);
    vsnprintf(line, length + 1, format, arguments);
    va_end(measuring);
    va_end(arguments);
    if (line[0] == '}') emitter->depth--;
    text_printf(&emitter->body, "%s%*s%s\n", line_marker(emitter), 2 * emitter->depth, "", line);
    if (length && line[length - 1] == '{') emitter->depth++;
}

bool emitter_has(const Emitter *emitter, const char *name) {
    for (size_t index = 0; index < emitter->defined_count; index++)
        if (!strcmp(emitter->defined[index], name)) return true;
    return false;
}

bool emitter_needs(Emitter *emitter, const char *name) {
    if (emitter_has(emitter, name)) return false;
    emitter->defined = arena_grow(emitter->arena, emitter->defined, &emitter->defined_capacity,
                                  emitter->defined_count + 1, sizeof *emitter->defined);
    emitter->defined[emitter->defined_count++] = SAY("%s", name);
    return true;
}

const char *c_type(const Type *type) { return ll_dtype_name(type_storage(type)); }

static const char *reinterpret(Emitter *emitter, ll_dtype from, ll_dtype to, const char *operand) {
    const char *source = ll_dtype_name(from), *target = ll_dtype_name(to), *name = SAY("%s_as_%s", source, target);
    bool both_bits = from != LL_F32 && from != LL_F64 && to != LL_F32 && to != LL_F64;
    if (both_bits) return SAY("(%s)%s", target, operand);
    if (emitter_needs(emitter, name))
        text_printf(&emitter->helpers, "INLINE %s %s(%s x) { union { %s from; %s to; } both = {x}; return both.to; }\n",
                    target, name, source, source, target);
    return SAY("%s(%s)", name, operand);
}

const char *scalar_literal(Emitter *emitter, ll_dtype dtype, int64_t bits) {
    if (dtype == LL_F32 || dtype == LL_F64) {
        double number = float_from_bits(dtype, bits);
        ll_dtype raw = dtype == LL_F32 ? LL_U32 : LL_U64;
        if (!isfinite(number)) return reinterpret(emitter, raw, dtype, SAY("0x%" PRIx64 "U", (uint64_t)bits));
        /* The decimal point follows the locale. */
        char digits[32];
        snprintf(digits, sizeof digits, "%.*g", dtype == LL_F32 ? 9 : 17, number);
        char *comma = strchr(digits, ',');
        if (comma) *comma = '.';
        return SAY(signbit(number) ? "(%s%s%s)" : "%s%s%s", digits, strpbrk(digits, ".e") ? "" : ".0",
                   dtype == LL_F32 ? "f" : "");
    }
    if (dtype == LL_U32 || dtype == LL_U64) return SAY("%" PRIu64 "%s", (uint64_t)bits, dtype == LL_U32 ? "U" : "ULL");
    const char *suffix = dtype == LL_I64 ? "LL" : "";
    return bits < 0 ? SAY(bits == integer_min(dtype) ? "(%" PRId64 "%s - 1)" : "(%" PRId64 "%s)",
                          bits + (bits == integer_min(dtype)), suffix)
                    : SAY("%" PRId64 "%s", bits, suffix);
}

const char *scalar_name(Emitter *emitter, Value value) {
    const Inst *inst = ir_inst(emitter->function, value);
    return inst->op == OP_CONST ? scalar_literal(emitter, type_storage(inst->type), inst->imm[0]) : SAY("v%u", value);
}

static const char *const symbols[OP_COUNT] = {
    [OP_ADD] = "+", [OP_SUB] = "-",  [OP_MUL] = "*",  [OP_DIV] = "/", [OP_REM] = "%", [OP_AND] = "&", [OP_OR] = "|",
    [OP_XOR] = "^", [OP_SHL] = "<<", [OP_SHR] = ">>", [OP_EQ] = "==", [OP_NE] = "!=", [OP_LT] = "<",  [OP_LE] = "<=",
};

const char *c_operator(Op op) { return symbols[op]; }

/* Unsigned and at least as wide as int, where C's arithmetic wraps. */
const char *wrapping_type(const Type *type) { return type_size(type) == 8 ? "u64" : "u32"; }

static const char *division(Emitter *emitter, const Inst *inst, const char *left, const char *right) {
    const char *type = c_type(inst->type), *plain = SAY("(%s)(%s %s %s)", type, left, symbols[inst->op], right);
    int64_t divisor = 0;
    if (inst->operands && ir_constant(emitter->function, inst->operands[1], &divisor) && divisor > 0) return plain;
    /* Processors trap on a zero, and on the most negative number over -1. */
    bool divides = inst->op == OP_DIV;
    if (ll_dtype_is_signed(inst->type->dtype))
        plain = SAY("%s == -1 ? %s : %s", right,
                    divides ? SAY("(%s)-(%s)%s", type, wrapping_type(inst->type), left) : "0", plain);
    return SAY("%s == 0 ? %s : %s", right, divides ? "0" : left, plain);
}

static const char *shift(Emitter *emitter, const Inst *inst, const char *left, const char *right) {
    const char *type = c_type(inst->type), *wide = wrapping_type(inst->type);
    int width = 8 * type_size(inst->type);
    int64_t count = 0;
    const char *shifted = inst->op == OP_SHL ? SAY("(%s)((%s)%s << %s)", type, wide, left, right)
                                             : SAY("(%s)(%s >> %s)", type, left, right);
    if (inst->operands && ir_constant(emitter->function, inst->operands[1], &count) && count >= 0 && count < width)
        return shifted;
    bool fills = inst->op == OP_SHR && ll_dtype_is_signed(inst->type->dtype);
    return SAY("(%s)%s < %d ? %s : %s", wide, right, width, shifted, fills ? SAY("%s >> %d", left, width - 1) : "0");
}

static const char *extremum(Emitter *emitter, const Inst *inst, const char *left, const char *right) {
    const char *wins = SAY("%s %s %s", left, inst->op == OP_MIN || inst->op == OP_MIN_NAN ? "<" : ">", right);
    const char *decides = inst->op == OP_MIN || inst->op == OP_MAX ? right : left;
    if (type_is_float(inst->type)) wins = SAY("%s || %s != %s", wins, decides, decides);
    return SAY("%s ? %s : %s", wins, left, right);
}

const char *scalar_expression(Emitter *emitter, const Inst *inst, const char *const *operands) {
    const char *spelled = emitter->dialect->expression(emitter, inst, operands);
    if (spelled) return spelled;
    const char *type = c_type(inst->type), *wide = wrapping_type(inst->type);
    bool is_float = type_is_float(inst->type);
    switch (inst->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
        if (is_float) break;
        return SAY("(%s)((%s)%s %s (%s)%s)", type, wide, operands[0], symbols[inst->op], wide, operands[1]);
    case OP_DIV:
    case OP_REM:
        if (is_float) break;
        return division(emitter, inst, operands[0], operands[1]);
    case OP_NEG: return is_float ? SAY("-%s", operands[0]) : SAY("(%s)-(%s)%s", type, wide, operands[0]);
    case OP_ABS: {
        if (!is_float) return SAY("%s < 0 ? (%s)-(%s)%s : %s", operands[0], type, wide, operands[0], operands[0]);
        ll_dtype bits = integer_dtype(type_size(inst->type), true);
        const char *cleared = SAY("%s & %s", reinterpret(emitter, inst->type->dtype, bits, operands[0]),
                                  scalar_literal(emitter, bits, integer_max(bits)));
        return reinterpret(emitter, bits, inst->type->dtype, cleared);
    }
    case OP_SHL:
    case OP_SHR: return shift(emitter, inst, operands[0], operands[1]);
    case OP_MIN:
    case OP_MAX:
    case OP_MIN_NAN:
    case OP_MAX_NAN: return extremum(emitter, inst, operands[0], operands[1]);
    case OP_SELECT: return SAY("%s ? %s : %s", operands[0], operands[1], operands[2]);
    case OP_CAST: return type_is_bool(inst->type) ? SAY("%s != 0", operands[0]) : SAY("(%s)%s", type, operands[0]);
    case OP_BITCAST:
        return reinterpret(emitter, type_storage(ir_type_of(emitter->function, inst->operands[0])),
                           type_storage(inst->type), operands[0]);
    case OP_ADDPTR:
        return SAY("(i64)((u64)%s + (u64)%s * %d)", operands[0], operands[1], type_pointee_size(inst->type));
    case OP_GET: return operands[0];
    case OP_LOAD: {
        const char *read = SAY("*(%s%s *)%s", inst->imm[0] ? "volatile " : "", type, operands[0]);
        return !strcmp(operands[1], "1") ? read : SAY("%s ? %s : %s", operands[1], read, operands[2]);
    }
    default: break;
    }
    if (!symbols[inst->op])
        ir_fail(emitter->function, LL_UNSUPPORTED, "'%s' is not built for this back end", op_info[inst->op].text);
    return SAY("%s %s %s", operands[0], symbols[inst->op], operands[1]);
}

/* Counts the trips first, so that a counter near its type's limit cannot wrap and run on. */
const char *trips_of(Emitter *emitter, const Inst *loop) {
    const char *start = scalar_name(emitter, loop->operands[0]), *stop = scalar_name(emitter, loop->operands[1]),
               *step = scalar_name(emitter, loop->operands[2]), *wide = wrapping_type(loop->type);
    int64_t stride = 0;
    bool known = ir_constant(emitter->function, loop->operands[2], &stride);
    if (known && stride == 0) return "0";
    const char *trips = SAY("%s > 0 && %s < %s ? ((%s)%s - (%s)%s - 1) / (%s)%s + 1 : ", step, start, stop, wide, stop,
                            wide, start, wide, step);
    if (ll_dtype_is_signed(loop->type->dtype) && (!known || stride < 0))
        trips = SAY("%s%s < 0 && %s > %s ? ((%s)%s - (%s)%s - 1) / -(%s)%s + 1 : ", trips, step, start, stop, wide,
                    start, wide, stop, wide, step);
    return SAY("%s0", trips);
}

static void emit_for(Emitter *emitter, Value value, const char *const *operands) {
    const Inst *inst = ir_inst(emitter->function, value);
    const char *type = c_type(inst->type), *start = operands[0], *stop = operands[1], *step = operands[2];
    if (ir_is_constant(emitter->function, inst->operands[2], 1)) {
        emit_line(emitter, "for (%s v%u = %s; v%u < %s; v%u++) {", type, value, start, value, stop, value);
        return;
    }
    emit_line(emitter, "for (%s left%u = %s, at%u = %s; left%u; left%u--, at%u += %s) {", wrapping_type(inst->type),
              value, trips_of(emitter, inst), value, start, value, value, value, step);
    emit_line(emitter, "%s v%u = (%s)at%u;", type, value, type, value);
}

void emit_statement(Emitter *emitter, Value value) {
    const Inst *inst = ir_inst(emitter->function, value);
    const char **operands = ARENA_NEW(emitter->arena, const char *, inst->operand_count);
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        operands[slot] = scalar_name(emitter, inst->operands[slot]);
    switch (inst->op) {
    case OP_CONST:
    case OP_VAR: break;
    case OP_SET: emit_line(emitter, "%s = %s;", operands[0], operands[1]); break;
    case OP_RUNNING:
    case OP_ACCUMULATE: {
        Inst combine = {(Op)inst->imm[0], ir_type_of(emitter->function, inst->operands[0]), 2, inst->operands};
        emit_line(emitter, "%s = %s;", operands[0], scalar_expression(emitter, &combine, operands));
        if (inst->type) emit_line(emitter, "%s v%u = %s;", c_type(inst->type), value, operands[0]);
        break;
    }
    case OP_STORE:
        emit_line(emitter, "%s*(%s *)%s = %s;", strcmp(operands[1], "1") ? SAY("if (%s) ", operands[1]) : "",
                  c_type(ir_type_of(emitter->function, inst->operands[2])), operands[0], operands[2]);
        break;
    case OP_IF: emit_line(emitter, inst->imm[0] ? "if (SELDOM(%s)) {" : "if (%s) {", operands[0]); break;
    case OP_ELSE: emit_line(emitter, "} else {"); break;
    case OP_FOR: emit_for(emitter, value, operands); break;
    case OP_LANES:
        emit_line(emitter, "for (i32 v%u = 0; v%u < %s; v%u++) {", value, value,
                  inst->operand_count ? operands[0] : SAY("%" PRId64, inst->imm[0]), value);
        break;
    case OP_LOOP: emit_line(emitter, "for (;;) {"); break;
    case OP_BLOCK: emit_line(emitter, "{"); break;
    case OP_LEAVE: emit_line(emitter, "goto after%u;", ir_inst(emitter->function, inst->operands[0])->end); break;
    case OP_END: emit_line(emitter, "}"); break;
    case OP_RETURN: emit_line(emitter, "goto done;"); break;
    case OP_HOST: {
        Text list = {emitter->arena};
        for (uint32_t slot = 1; slot < inst->operand_count; slot++) text_printf(&list, "(void *)%s, ", operands[slot]);
        emit_line(emitter, "((void (*)(void *const *))%s)((void *const[]){%s});", operands[0], text_string(&list));
        break;
    }
    case OP_CALL: {
        Text list = {emitter->arena};
        for (uint32_t slot = 0; slot < inst->operand_count; slot++)
            text_printf(&list, "%s%s", slot ? ", " : "", operands[slot]);
        emit_line(emitter, "%s(%s);", inst->string, text_string(&list));
        break;
    }
    default:
        if (!inst->type)
            ir_fail(emitter->function, LL_UNSUPPORTED, "'%s' is not built for this back end", op_info[inst->op].text);
        emit_line(emitter, "%s v%u = %s;", c_type(inst->type), value, scalar_expression(emitter, inst, operands));
    }
}

void emit_function_body(Emitter *emitter) {
    const Function *function = emitter->function;
    bool *jumped_to = ARENA_NEW(emitter->arena, bool, function->count);
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op == OP_VAR) emit_line(emitter, "%s v%u = 0;", c_type(inst->type), value);
        if (inst->op == OP_LEAVE) jumped_to[ir_inst(function, inst->operands[0])->end] = true;
    }
    /* Its own scope, since C++ lets no jump to `done` pass a declaration. */
    emit_line(emitter, "{");
    for (Value value = 1; value < function->count; value++) {
        emitter->site = ir_inst(function, value)->site;
        Value last = emitter->dialect->statement(emitter, value);
        if (last)
            value = last;
        else
            emit_statement(emitter, value);
        if (jumped_to[value]) emit_line(emitter, "after%u:;", value);
    }
    emit_line(emitter, "}");
}

const char *entry_name(const Function *function) {
    char *name = arena_printf(&function->context->arena, "kernel_%.200s", function->name);
    for (char *letter = name; *letter; letter++)
        if (!isalnum((unsigned char)*letter) || (unsigned char)*letter > '~') *letter = '_';
    return name;
}
