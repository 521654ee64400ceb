/* Reads what print.c writes. Names may be any word, `;` starts a comment, and an instruction's site is its line. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/ir/ir.h"

typedef struct Name {
    const char *word;
    Value value;
    const struct Name *older;
} Name;

typedef struct {
    Function *function;
    Arena *arena;
    const char *cursor;
    const Name *names;
} Parser;

static _Noreturn void expected(const Parser *parser, const char *what) {
    int shown = (int)strcspn(parser->cursor, "\n");
    ir_fail(parser->function, LL_BAD_KERNEL, "line %u: expected %s before '%.*s'", parser->function->site, what, shown,
            parser->cursor);
}

static char peek(Parser *parser) {
    parser->cursor += strspn(parser->cursor, " \t\r,");
    if (*parser->cursor == ';') parser->cursor += strcspn(parser->cursor, "\n");
    return *parser->cursor;
}

static bool take(Parser *parser, char wanted) {
    if (peek(parser) != wanted) return false;
    parser->cursor++;
    return true;
}

static const char *parse_word(Parser *parser) {
    peek(parser);
    const char *start = parser->cursor;
    while (isalnum((unsigned char)*parser->cursor) || *parser->cursor == '_' || *parser->cursor == '.')
        parser->cursor++;
    return arena_printf(parser->arena, "%.*s", (int)(parser->cursor - start), start);
}

static int parse_row(Parser *parser, const OpInfo *table, int count, const char *what) {
    const char *start = parser->cursor, *word = parse_word(parser);
    for (int row = 0; row < count; row++)
        if (!strcmp(table[row].text, word)) return row;
    parser->cursor = start;
    expected(parser, what);
}

static int64_t parse_integer(Parser *parser, int base) {
    char *end = NULL;
    if (peek(parser) == '\n') expected(parser, "a number");
    int64_t number = (int64_t)strtoull(parser->cursor, &end, base);
    if (end == parser->cursor) expected(parser, "a number");
    parser->cursor = end;
    return number;
}

static int32_t parse_length(Parser *parser) {
    int64_t number = parse_integer(parser, 10);
    if (number != (int32_t)number) expected(parser, "a smaller number");
    return (int32_t)number;
}

static ll_dtype parse_dtype(Parser *parser) {
    const char *word = parse_word(parser);
    for (ll_dtype dtype = 0; dtype < LL_DTYPE_COUNT; dtype++)
        if (!strcmp(ll_dtype_name(dtype), word)) return dtype;
    expected(parser, "a type");
}

static const Type *parse_type(Parser *parser) {
    int depth = 0, rank = 0;
    int32_t shape[IR_MAX_RANK];
    while (take(parser, '*')) depth++;
    ll_dtype dtype = parse_dtype(parser);
    if (take(parser, '['))
        while (!take(parser, ']')) {
            if (rank == IR_MAX_RANK) expected(parser, "fewer axes");
            shape[rank++] = parse_length(parser);
        }
    return ir_type(parser->function, dtype, depth, rank, shape);
}

static int64_t parse_constant(Parser *parser, const Type *type) {
    if (take(parser, '#')) return parse_integer(parser, 16);
    if (!type || !type_is_float(type)) return parse_integer(parser, 10);
    char *end = NULL;
    double number = strtod(parser->cursor, &end);
    if (end == parser->cursor || peek(parser) == '\n') expected(parser, "a number");
    parser->cursor = end;
    return float_to_bits(type->dtype, number);
}

static const char *parse_string(Parser *parser) {
    Text text = {.arena = parser->arena};
    if (!take(parser, '"')) expected(parser, "a string");
    for (; *parser->cursor != '"'; parser->cursor++) {
        const char *at = parser->cursor;
        if (!*at || *at == '\n') expected(parser, "a closing quote");
        bool escaped = *at == '\\' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        text_printf(&text, "%c", escaped ? (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : *at);
        if (escaped) parser->cursor += 2;
    }
    parser->cursor++;
    return text_string(&text);
}

static Value parse_operand(Parser *parser) {
    const char *start = parser->cursor - 1, *word = parse_word(parser);
    for (const Name *name = parser->names; name; name = name->older)
        if (!strcmp(name->word, word)) return name->value;
    parser->cursor = start;
    expected(parser, "a value defined earlier");
}

static void parse_immediate(Parser *parser, Inst *inst, int position) {
    switch (op_info[inst->op].immediates[position]) {
    case 'k': inst->imm[position] = parse_constant(parser, inst->type); break;
    case 'o': inst->imm[position] = parse_row(parser, op_info, OP_COUNT, "an operation"); break;
    case 'm': inst->imm[position] = parse_row(parser, math_info, MATH_COUNT, "a maths function"); break;
    case 'a': inst->imm[position] = parse_row(parser, atomic_info, ATOMIC_COUNT, "a kind of atomic"); break;
    case 'd': inst->imm[position] = parse_dtype(parser); break;
    case 'f': inst->imm[position] = isdigit((unsigned char)peek(parser)) ? parse_integer(parser, 10) : 0; break;
    case 's': inst->string = parse_string(parser); break;
    case 'l': {
        int32_t *list = ARENA_NEW(parser->arena, int32_t, IR_MAX_RANK + (size_t)ir_list_length(inst));
        for (int item = 0; item < ir_list_length(inst); item++) list[item] = parse_length(parser);
        inst->list = list;
        break;
    }
    default: inst->imm[position] = parse_integer(parser, 10);
    }
}

static void parse_inst(Parser *parser) {
    const char *word = take(parser, '%') ? parse_word(parser) : NULL;
    if (word && !take(parser, '=')) expected(parser, "'='");
    Inst inst = {.op = (Op)parse_row(parser, op_info, OP_COUNT, "an operation")};
    if (op_is(inst.op, TYPED)) inst.type = parse_type(parser);
    Value *operands = NULL;
    size_t capacity = 0;
    while (take(parser, '%')) {
        operands = arena_grow(parser->arena, operands, &capacity, inst.operand_count + 1, sizeof *operands);
        operands[inst.operand_count++] = parse_operand(parser);
    }
    inst.operands = operands;
    for (int position = 0; op_info[inst.op].immediates[position]; position++) parse_immediate(parser, &inst, position);
    if (peek(parser) && peek(parser) != '\n') expected(parser, "the end of the line");
    Value value = ir_add(parser->function, inst);
    if (!word) return;
    Name *name = ARENA_NEW(parser->arena, Name, 1);
    *name = (Name){word, value, parser->names};
    parser->names = name;
}

Function *ir_parse(Context *context, const char *name, const char *text) {
    Parser parser = {ir_function(context, name), &context->arena, text};
    for (parser.function->site = 1; peek(&parser);) {
        if (take(&parser, '\n'))
            parser.function->site++;
        else
            parse_inst(&parser);
    }
    if (parser.function->region) expected(&parser, "'end'");
    return parser.function;
}
