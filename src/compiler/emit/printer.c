#include "compiler/emit/printer.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

// clang-format off
static const char *const common[OP_COUNT] = {
    [OP_ADD] = "$0 + $1",  [OP_AND] = "$0 & $1",  [OP_EQ] = "$0 == $1", [OP_NEG] = "-$0",
    [OP_SUB] = "$0 - $1",  [OP_OR]  = "$0 | $1",  [OP_NE] = "$0 != $1", [OP_GET] = "$0",
    [OP_MUL] = "$0 * $1",  [OP_XOR] = "$0 ^ $1",  [OP_LT] = "$0 < $1",  [OP_TAKE] = "$0[$1]",
    [OP_DIV] = "$0 / $1",  [OP_SHL] = "$0 << $1", [OP_LE] = "$0 <= $1", [OP_CAST] = "($t)$0",
    [OP_REM] = "$0 % $1",  [OP_SHR] = "$0 >> $1", [OP_BITCAST] = "($t)$0",
    [OP_ADDPTR]    = "$0 + $1 * $p",                  [OP_SELECT]  = "$0 ? $1 : $2",
    [OP_MIN]       = "$0 < $1 || $1 != $1 ? $0 : $1", [OP_MIN_NAN] = "$0 < $1 || $0 != $0 ? $0 : $1",
    [OP_MAX]       = "$0 > $1 || $1 != $1 ? $0 : $1", [OP_MAX_NAN] = "$0 > $1 || $0 != $0 ? $0 : $1",
    [OP_BROADCAST] = "($c)$0 - ($t){}", /* adding would lose the sign of -0.0 */
    [OP_LOAD]      = "$1 ? *($t *)$0 : $2",           [OP_STORE]   = "if ($1) *($t *)$0 = $2;",
    [OP_VAR]       = "$t $r = 0;",                    [OP_SET]     = "$0 = $1;",
    [OP_STEPS]     = "for ($t $r = $0; $r < $1; $r += $2) {",
    [OP_IF]        = "if ($0) {", [OP_ELSE] = "} else {", [OP_LOOP] = "for (;;) {", [OP_BLOCK] = "{", [OP_END] = "}",
    [OP_CALL]      = "$s($*);",   [OP_LEAVE] = "goto past_$0;", [OP_RETURN] = "goto done;",
};
// clang-format on

Printer start_printer(const Function *code, const Dialect *dialect) {
    Arena *arena = &code->context->arena;
    return (Printer){code, dialect, arena, {arena}, {arena}};
}

void define(Printer *printer, const char *lines) {
    if (!strstr(text_string(&printer->definitions), lines)) text_printf(&printer->definitions, "%s\n", lines);
}

const char *c_type(Printer *printer, const Type *type) {
    const char *element = ll_dtype_name(type_storage(type));
    if (!type->rank) return element;
    const char *name = SPELL("%sx%d", element, type->count);
    uint32_t *defined = &printer->vector_types[type_storage(type)];
    if (!(*defined & (uint32_t)type->count))
        define(printer,
               SPELL("typedef %s %s __attribute__((vector_size(%d), aligned(1)));", element, name, type_bytes(type)));
    *defined |= (uint32_t)type->count;
    return name;
}

static const char *quoted(Printer *printer, const char *string) {
    Text text = {printer->arena};
    for (const unsigned char *byte = (const unsigned char *)string; *byte; byte++)
        text_printf(&text, *byte < ' ' || *byte > '~' || strchr("\"\\?", *byte) ? "\\%03o" : "%c", *byte);
    return SPELL("\"%s\"", text_string(&text));
}

void print_line(Printer *printer, const char *line) {
    const ll_place *place = printer->site < printer->place_count ? &printer->places[printer->site] : NULL;
    if (place && place->file && place->line > 0)
        text_printf(&printer->body, "#line %d %s\n", place->line, quoted(printer, place->file));
    if (*line == '}') printer->depth--;
    text_printf(&printer->body, "%*s%s\n", 2 * printer->depth, "", line);
    const char *brace = strrchr(line, '{');
    if (brace && !brace[1]) printer->depth++;
}

/* The function that takes one type's bits for another's. */
static const char *reinterpreter(Printer *printer, ll_dtype from, ll_dtype to) {
    const char *source = ll_dtype_name(from), *target = ll_dtype_name(to), *name = SPELL("%s_as_%s", source, target);
    define(printer, SPELL("INLINE %s %s(%s x) { union { %s from; %s to; } both = {x}; return both.to; }", target, name,
                          source, source, target));
    return name;
}

static bool is_c_float(const Type *type) { return type_is_float(type) && !type_is_narrow_float(type); }

const char *name_of(Printer *printer, Value value) {
    const Inst *inst = ir_inst(printer->code, value);
    if (inst->op != OP_CONST) return SPELL("v%u", value);
    ll_dtype dtype = type_storage(inst->type);
    int64_t bits = inst->imm[0];
    if (is_c_float(inst->type)) {
        double number = float_from_bits(dtype, bits);
        if (!isfinite(number))
            return SPELL("%s(0x%" PRIx64 "U)", reinterpreter(printer, dtype == LL_F32 ? LL_U32 : LL_U64, dtype),
                         (uint64_t)bits);
        char *digits = SPELL("%.*g", dtype == LL_F32 ? 9 : 17, number), *comma = strchr(digits, ',');
        if (comma) *comma = '.'; /* the decimal point follows the locale */
        return SPELL(signbit(number) ? "(%s%s%s)" : "%s%s%s", digits, strpbrk(digits, ".e") ? "" : ".0",
                     dtype == LL_F32 ? "f" : "");
    }
    if (dtype == LL_U32 || dtype == LL_U64)
        return SPELL("%" PRIu64 "%s", (uint64_t)bits, dtype == LL_U32 ? "U" : "ULL");
    const char *suffix = dtype == LL_I64 ? "LL" : "";
    if (bits < 0 && bits == integer_min(dtype)) return SPELL("(%" PRId64 "%s - 1)", bits + 1, suffix);
    return SPELL(bits < 0 ? "(%" PRId64 "%s)" : "%" PRId64 "%s", bits, suffix);
}

/* What `$` and this letter stand for in a spelling. "The type" is the result's, or else that of the last operand. */
static const char *filled_in(Printer *printer, Value value, char letter) {
    const Function *code = printer->code;
    const Inst *inst = ir_inst(code, value);
    if (isdigit(letter)) return name_of(printer, inst->operands[letter - '0']);
    uint32_t count = inst->operand_count;
    const Type *first = ir_type_of(code, count ? inst->operands[0] : value);
    const Type *type = ir_type_of(code, op_is(inst->op, TYPED) || !count ? value : inst->operands[count - 1]);
    Text list = {printer->arena};
    switch (letter) {
    case 'r': return name_of(printer, value);
    case '*':
        for (uint32_t slot = 0; slot < inst->operand_count; slot++)
            text_printf(&list, "%s%s", slot ? ", " : "", name_of(printer, inst->operands[slot]));
        return text_string(&list);
    /* Of the immediates */
    case '#': return SPELL("%" PRId64, inst->imm[0]);
    case 'a': return printer->dialect->atomics[inst->imm[0]];
    case 'o': return SPELL("%.2s", common[inst->imm[0]] + 3); /* a comparison's symbol */
    case 's': return inst->string;
    case 'q': return quoted(printer, inst->string);
    case 'u': return SPELL("%uU", inst->site ? inst->site : UINT32_MAX);
    case 'l':
        for (int lane = 0; lane < ir_list_length(inst); lane++) text_printf(&list, ", %d", inst->list[lane]);
        return text_string(&list);
    /* Of the type: itself, its integers, where it wraps, the bytes of all and the bits of one, what it points to */
    case 't': return c_type(printer, type);
    case 'i': return c_type(printer, ir_bits_type(code, type));
    case 'w': return type_size(type) == 8 ? "u64" : "u32";
    case 'b': return SPELL("%d", type_bytes(type));
    case 'e': return SPELL("%d", 8 * type_size(type));
    case 'p': return SPELL("%d", type_pointee_size(type));
    /* The first operand's type, and its precision, sign and size in x86's mnemonics; then the type's size there */
    case 'c': return c_type(printer, first);
    case 'f': return first->dtype == LL_F32 ? "s" : "d";
    case 'g': return ll_dtype_is_signed(first->dtype) ? "s" : "u";
    case 'y':
    case 'z': return SPELL("%c", "bw d   q"[type_size(letter == 'y' ? first : type) - 1]);
    default: return "$";
    }
}

static const char *spelling_of(Printer *printer, const Inst *inst) {
    const char *own = printer->dialect->spell(printer, inst);
    if (!own)
        own =
            printer->dialect->spellings[inst->op] ? printer->dialect->spellings[inst->op] : op_info[inst->op].spelling;
    if (own) return own;
    const Type *from = ir_type_of(printer->code, inst->operand_count ? inst->operands[0] : 0);
    if (inst->op == OP_LOAD && inst->imm[0]) return "$1 ? *(volatile $t *)$0 : $2";
    if (is_access(inst->op) && ir_is_constant(printer->code, inst->operands[1], 1))
        return inst->type ? "*($t *)$0" : "*($t *)$0 = $2;";
    if (inst->op == OP_CAST && type_is_bool(inst->type)) return "$0 != 0";
    if (inst->op == OP_BITCAST && !from->rank && (is_c_float(from) || is_c_float(inst->type)))
        return SPELL("%s($0)", reinterpreter(printer, type_storage(from), type_storage(inst->type)));
    if ((inst->op == OP_MIN || inst->op == OP_MAX) && !type_is_float(from))
        return inst->op == OP_MIN ? "$0 < $1 ? $0 : $1" : "$0 > $1 ? $0 : $1";
    if (!common[inst->op])
        ir_fail(printer->code, LL_UNSUPPORTED, "'%s' is not built for this back end", op_info[inst->op].text);
    return common[inst->op];
}

void print_instruction(Printer *printer, Value value) {
    const Inst *inst = ir_inst(printer->code, value);
    bool is_mask = inst->op == OP_BROADCAST && type_is_bool(inst->type); /* of a whole access, which does not name it */
    if (inst->op == OP_CONST || inst->op == OP_NOTE || is_mask) return;
    const char *spelling = spelling_of(printer, inst);
    Text line = {printer->arena};
    bool is_expression = inst->type && !strstr(spelling, "$r");
    if (inst->type && !op_is(inst->op, DECLARED) && !op_is(inst->op, OPENS))
        text_printf(&line, is_expression ? "%s v%u = " : "%s v%u; ", c_type(printer, inst->type), value);
    for (const char *mark; (mark = strchr(spelling, '$')); spelling = mark + 2)
        text_printf(&line, "%.*s%s", (int)(mark - spelling), spelling, filled_in(printer, value, mark[1]));
    text_printf(&line, is_expression ? "%s;" : "%s", spelling);
    printer->site = inst->site;
    print_line(printer, text_string(&line));
}

void print_range(Printer *printer, Value first, Value end) {
    const Function *code = printer->code;
    Value *left = ARENA_NEW(printer->arena, Value, end - first); /* by an `end`: its opener, if that is jumped out of */
    for (Value value = first; value < end; value++) {
        const Inst *inst = ir_inst(code, value);
        if (op_is(inst->op, DECLARED) && inst->op != OP_LASTING) print_instruction(printer, value);
        if (inst->op == OP_LEAVE) left[ir_inst(code, inst->operands[0])->end - first] = inst->operands[0];
    }
    print_line(printer, "{"); /* C++ lets no jump to `done` pass a declaration */
    for (Value value = first; value < end; value++) {
        if (!op_is(ir_inst(code, value)->op, DECLARED)) print_instruction(printer, value);
        if (left[value - first]) print_line(printer, SPELL("past_v%u:;", left[value - first]));
    }
    print_line(printer, "}");
    printer->site = 0;
}

const char *entry_name(const Function *code) {
    char *name = arena_printf(&code->context->arena, "kernel_%.200s", code->name);
    for (char *letter = name; *letter; letter++)
        if (!isalnum((unsigned char)*letter) || (unsigned char)*letter > '~') *letter = '_';
    return name;
}

const char *finish_source(Printer *printer) {
    static const char types[] = "typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;\n"
                                "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;\n"
                                "typedef unsigned long long u64; typedef float f32; typedef double f64;\n"
                                "typedef u8 i1, f8e4m3, f8e5m2, f8e4m3b15; typedef u16 f16, bf16;\n";
    const Dialect *dialect = printer->dialect;
    const char *own = SPELL("%s\n%s", text_string(&printer->definitions), text_string(&printer->body));
    return SPELL("%s%s\n\n%s%s", types, dialect->prelude, helpers_used_by(printer->arena, dialect->helpers, own), own);
}
