/* Element-wise operations. */
#include <string.h>

#include "compiler/frontend/operations.h"

static bool is_pointer(const Builder *builder, const ll_operand *operand) {
    return !is_number(operand) && type_of(builder, operand->as.value)->pointer_depth;
}

/* The IR has no arithmetic on bools, and in Triton they are integers of one bit. */
static Value apply(Builder *builder, Op op, const Value pair[2]) {
    Function *function = builder->function;
    bool on_bools = type_is_bool(type_of(builder, pair[0]));
    if (on_bools && builder->rules->counts_bools && (op == OP_ADD || op == OP_SUB || op == OP_SHL))
        return ir_binary(function, op, ir_cast(function, pair[0], LL_I32), ir_cast(function, pair[1], LL_I32));
    if (on_bools) switch (op) {
        case OP_ADD:
        case OP_SUB: return ir_binary(function, OP_XOR, pair[0], pair[1]);
        case OP_MUL:
        case OP_DIV: return ir_binary(function, OP_AND, pair[0], pair[1]);
        case OP_REM:
        case OP_SHL:
        case OP_SHR: return ir_binary(function, OP_AND, pair[0], ir_not(function, pair[1]));
        default: break;
        }
    return ir_binary(function, op, pair[0], pair[1]);
}

static Value offset_pointer(Builder *builder, Op op, Value pointer, const ll_operand *offset) {
    Value count = value_of(builder, offset);
    if (!type_is_integer(type_of(builder, count)))
        reject(builder, "invalid operands of type %s and %s: a pointer moves by an integer",
               value_text(builder, pointer), value_text(builder, count));
    count = ir_cast(builder->function, count, LL_I64);
    Value pair[2] = {pointer, op == OP_SUB ? ir_unary(builder->function, OP_NEG, count) : count};
    stretch_together(builder, pair, 2);
    return IR(builder->function, OP_ADDPTR, .type = type_of(builder, pair[0]), OPERANDS(pair[0], pair[1]));
}

Value build_arithmetic(Builder *builder, int op, const ll_operand *operands) {
    if (op != OP_MUL && is_pointer(builder, &operands[0]))
        return offset_pointer(builder, op, operands[0].as.value, &operands[1]);
    if (op == OP_ADD && is_pointer(builder, &operands[1]))
        return offset_pointer(builder, op, operands[1].as.value, &operands[0]);
    Value pair[2];
    promote(builder, operands, FOR_ARITHMETIC, pair);
    return apply(builder, op, pair);
}

Value build_truediv(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value pair[2];
    promote(builder, operands, FOR_DIVISION, pair);
    if (!type_is_float(type_of(builder, pair[0])))
        for (int side = 0; side < 2; side++) pair[side] = ir_cast(builder->function, pair[side], LL_F32);
    return apply(builder, OP_DIV, pair);
}

static void expect_float(Builder *builder, const char *name, Value value) {
    const Type *type = type_of(builder, value);
    if (type_is_float(type)) return;
    reject(builder, "Expected dtype fp16, bf16, fp32 or fp64 in %s, but got %s: cast it with .to(tl.float32)", name,
           element_text(builder, type));
}

/* Tiles must be floats. Numbers take the tiles' type, or fp32. */
static void float_operands(Builder *builder, const char *name, const ll_operand *operands, int count, Value *values) {
    ll_element element = {LL_F32};
    for (int index = 0; index < count; index++)
        if (!is_number(&operands[index])) {
            expect_float(builder, name, operands[index].as.value);
            element = element_of(type_of(builder, operands[index].as.value));
        }
    for (int index = 0; index < count; index++) {
        const ll_operand *operand = &operands[index];
        bool is_whole = is_number(operand) && operand->kind != LL_OPERAND_FLOAT;
        bool needs_f64 = is_number(operand) && element.dtype == LL_F64;
        values[index] = is_whole || needs_f64 ? value_as(builder, operand, element) : value_of(builder, operand);
    }
    promote_values(builder, values, count);
}

Value build_fdiv(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value pair[2];
    if (builder->rules->fdiv_keeps_its_type || (is_number(&operands[0]) && is_number(&operands[1])))
        float_operands(builder, "a float division", operands, 2, pair);
    else
        promote(builder, operands, FOR_DIVISION, pair);
    expect_float(builder, "a float division", pair[0]);
    return apply(builder, OP_DIV, pair);
}

Value build_division(Builder *builder, int op, const ll_operand *operands) {
    Value pair[2];
    promote(builder, operands, FOR_DIVISION, pair);
    const Type *type = type_of(builder, pair[0]);
    if (op == OP_DIV && type_is_float(type))
        reject(builder, "unexpected type %s: // is for integers; use tl.floor(x / y)", element_text(builder, type));
    return apply(builder, op, pair);
}

Value build_bitwise(Builder *builder, int op, const ll_operand *operands) {
    Function *function = builder->function;
    Value pair[2];
    promote(builder, operands, FOR_ARITHMETIC, pair);
    const Type *type = type_of(builder, pair[0]);
    if (type_is_float(type))
        reject(builder, "invalid operands of type %s and %s: a float is an unexpected type for bit operations",
               value_text(builder, value_of(builder, &operands[0])),
               value_text(builder, value_of(builder, &operands[1])));
    bool keeps_sign = op == OP_SHR && !is_number(&operands[0]) && !ll_dtype_is_signed(type->dtype) &&
                      ll_dtype_is_signed(type_of(builder, operands[0].as.value)->dtype);
    if (!keeps_sign) return apply(builder, op, pair);
    for (int side = 0; side < 2; side++)
        pair[side] = ir_cast(function, pair[side], integer_dtype(type_size(type), true));
    return ir_cast(function, apply(builder, op, pair), type->dtype);
}

Value build_compare(Builder *builder, int op, const ll_operand *operands) {
    ll_operand sides[2] = {operands[0], operands[1]};
    for (int side = 0; side < 2; side++)
        if (is_pointer(builder, &sides[side]))
            sides[side] = as_operand(value_as(builder, &sides[side], (ll_element){LL_I64}));
    Value pair[2];
    promote_all(builder, sides, 2, pair);
    return apply(builder, op, pair);
}

Value build_mirrored(Builder *builder, int op, const ll_operand *operands) {
    return build_compare(builder, op, (ll_operand[]){operands[1], operands[0]});
}

Value build_logical(Builder *builder, int op, const ll_operand *operands) {
    Value pair[2];
    for (int side = 0; side < 2; side++) pair[side] = truth_of(builder, value_of(builder, &operands[side]));
    stretch_together(builder, pair, 2);
    return apply(builder, op, pair);
}

static void choice_operands(Builder *builder, const ll_operand *operands, int count, Value *values) {
    ll_operand widened[3];
    for (int index = 0; index < count; index++) {
        widened[index] = operands[index];
        if (!is_number(&operands[index])) widened[index] = as_operand(widen_bf16(builder, operands[index].as.value));
    }
    promote_all(builder, widened, count, values);
}

static Value choose(Builder *builder, Op op, Value left, Value right) {
    if (!type_is_float(type_of(builder, left))) op = op == OP_MIN || op == OP_MIN_NAN ? OP_MIN : OP_MAX;
    return apply(builder, op, (Value[]){left, right});
}

Value build_choice(Builder *builder, int op, const ll_operand *operands) {
    Value pair[2];
    choice_operands(builder, operands, 2, pair);
    return choose(builder, op, pair[0], pair[1]);
}

Value build_clamp(Builder *builder, int keeps_nan, const ll_operand *operands) {
    Value values[3];
    choice_operands(builder, operands, 3, values);
    Value raised = choose(builder, keeps_nan ? OP_MAX_NAN : OP_MAX, values[0], values[1]);
    return choose(builder, keeps_nan ? OP_MIN_NAN : OP_MIN, raised, values[2]);
}

Value build_umulhi(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value pair[2] = {value_of(builder, &operands[0]), value_of(builder, &operands[1])};
    promote_values(builder, pair, 2);
    const Type *type = type_of(builder, pair[0]);
    if (type_is_float(type) || type_size(type) < 4)
        reject(builder, "Expected dtype int32, uint32, int64 or uint64 in umulhi, but got %s", dtype_text(type->dtype));
    for (int side = 0; side < 2; side++)
        pair[side] = ir_cast(builder->function, pair[side], integer_dtype(type_size(type), false));
    return ir_cast(builder->function, apply(builder, OP_MULHI, pair), type->dtype);
}

Value build_neg(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_of(builder, operands);
    const Type *type = type_of(builder, value);
    if (type->pointer_depth) reject(builder, "unexpected type %s for unary minus", element_text(builder, type));
    if (type_is_float(type) && !builder->rules->negates_by_subtracting)
        return ir_unary(builder->function, OP_NEG, value);
    Value zero = stretch_to(builder, value_as(builder, &(ll_operand){LL_OPERAND_INT}, element_of(type)), type);
    return apply(builder, OP_SUB, (Value[]){zero, value});
}

Value build_invert(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_of(builder, operands);
    const Type *type = type_of(builder, value);
    if (!type_is_integer(type))
        reject(builder, "unexpected type %s: ~ needs an integer or a bool", element_text(builder, type));
    if (type_is_bool(type)) return ir_not(builder->function, value);
    return apply(builder, OP_XOR, (Value[]){value, ir_int(builder->function, type, wrap_integer(type->dtype, -1))});
}

Value build_not(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    return ir_not(builder->function, truth_of(builder, value_of(builder, operands)));
}

Value build_abs(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_of(builder, operands);
    const Type *type = type_of(builder, value);
    if (type->pointer_depth) reject(builder, "unexpected type %s for abs", element_text(builder, type));
    return ll_dtype_is_signed(type->dtype) ? ir_unary(builder->function, OP_ABS, value) : value;
}

Value build_where(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value values[3] = {truth_of(builder, value_of(builder, &operands[0]))};
    int pointer = is_pointer(builder, &operands[1]) ? 1 : is_pointer(builder, &operands[2]) ? 2 : 0;
    if (pointer) {
        const Type *type = type_of(builder, operands[pointer].as.value);
        const Type *other = type_of(builder, value_of(builder, &operands[3 - pointer]));
        if (other->pointer_depth &&
            ir_element_type(builder->function, type) != ir_element_type(builder->function, other))
            reject(builder, "invalid operands of type %s and %s", element_text(builder, type),
                   element_text(builder, other));
        for (int index = 1; index < 3; index++) values[index] = value_as(builder, &operands[index], element_of(type));
    } else {
        promote(builder, &operands[1], FOR_ARITHMETIC, &values[1]);
    }
    stretch_together(builder, values, 3);
    return ir_select(builder->function, values[0], values[1], values[2]);
}

Value build_fma(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value values[3];
    promote_all(builder, operands, 3, values);
    const Type *type = type_of(builder, values[0]);
    if (!type_is_float(type)) return apply(builder, OP_ADD, (Value[]){apply(builder, OP_MUL, values), values[2]});
    return IR(builder->function, OP_FMA, .type = type, .operands = values, .operand_count = 3);
}

Value build_math(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    const char *name = operands[0].as.string;
    int which = 0, count = (int)operands[1].count;
    while (which < MATH_COUNT && strcmp(math_info[which].text, name) != 0) which++;
    if (which == MATH_COUNT || math_info[which].operand_count != count)
        reject(builder, "there is no maths function `%s` of %d operands", name, count);
    Value *values = ARENA_NEW(&builder->context.arena, Value, count);
    float_operands(builder, name, operands[1].as.items, count, values);
    return IR(builder->function, OP_MATH, .type = type_of(builder, values[0]), .operands = values,
              .operand_count = count, .imm = {which});
}
