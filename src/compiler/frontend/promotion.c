/* Which type an operation computes in. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "compiler/frontend/operations.h"

static ll_dtype natural_dtype(const ll_operand *number) {
    if (number->kind == LL_OPERAND_BOOL) return LL_BOOL;
    if (number->kind == LL_OPERAND_LARGE_INT) return LL_U64;
    if (number->kind == LL_OPERAND_FLOAT) {
        double size = fabs(number->as.real);
        return isfinite(size) && size != 0 && (size < FLT_MIN || size > FLT_MAX) ? LL_F64 : LL_F32;
    }
    int64_t integer = number->as.integer;
    if (integer >= INT32_MIN && integer <= INT32_MAX) return LL_I32;
    return integer >= 0 && integer <= UINT32_MAX ? LL_U32 : LL_I64;
}

static Value constant(Builder *builder, const ll_operand *number, ll_dtype dtype) {
    Function *function = builder->function;
    const Type *type = ir_scalar_type(function, dtype);
    double real = number->kind == LL_OPERAND_FLOAT       ? number->as.real
                  : number->kind == LL_OPERAND_LARGE_INT ? (double)(uint64_t)number->as.integer
                                                         : (double)number->as.integer;
    if (dtype == LL_BOOL) return ir_bool(function, real != 0);
    if (ll_dtype_is_float(dtype)) return ir_float(function, type, real);
    if (number->kind != LL_OPERAND_FLOAT) return ir_int(function, type, wrap_integer(dtype, number->as.integer));
    return ir_cast(function, ir_float(function, ir_scalar_type(function, LL_F64), real), dtype);
}

Value value_of(Builder *builder, const ll_operand *operand) {
    return is_number(operand) ? constant(builder, operand, natural_dtype(operand)) : operand->as.value;
}

Value value_as(Builder *builder, const ll_operand *operand, ll_element element) {
    if (is_number(operand) && !element.pointer_depth) return constant(builder, operand, element.dtype);
    return convert(builder, value_of(builder, operand), element);
}

static int bit_width(ll_dtype dtype) { return dtype == LL_BOOL ? 1 : 8 * (int)ll_dtype_size(dtype); }

ll_dtype promote_integers(ll_dtype left, ll_dtype right) {
    if (bit_width(left) != bit_width(right)) return bit_width(left) > bit_width(right) ? left : right;
    return ll_dtype_is_signed(left) ? right : left;
}

/* Bools, then integers, then floats. */
static int category(ll_dtype dtype) { return ll_dtype_is_float(dtype) ? 2 : dtype != LL_BOOL; }

static ll_dtype common_dtype(Builder *builder, ll_dtype left, ll_dtype right, int purpose) {
    static const ll_dtype winners[] = {LL_F64, LL_F32, LL_F16};
    if (purpose == FOR_DIVISION && left != LL_F64 && right != LL_F64 &&
        (ll_dtype_is_float(left) || ll_dtype_is_float(right)))
        return LL_F32;
    for (size_t index = 0; index < sizeof winners / sizeof *winners; index++)
        if (left == winners[index] || right == winners[index]) return winners[index];
    if (left == LL_BF16 || right == LL_BF16) return left == right ? LL_BF16 : LL_F32;
    if (ll_dtype_is_float(left) && ll_dtype_is_float(right)) return left == right ? left : LL_F16;
    if (ll_dtype_is_float(left) || ll_dtype_is_float(right))
        reject(builder, "unexpected type %s and %s: cast one to the other's type", dtype_text(left), dtype_text(right));
    if (purpose == FOR_DIVISION && ll_dtype_is_signed(left) != ll_dtype_is_signed(right))
        reject(builder, "Cannot use /, // or %% on %s and %s because they have different signedness; cast one of them",
               dtype_text(left), dtype_text(right));
    return promote_integers(left, right);
}

static void check_range(Builder *builder, const ll_operand *number, ll_dtype dtype) {
    if (ll_dtype_is_float(dtype) || number->kind == LL_OPERAND_BOOL) return;
    int64_t integer = number->as.integer;
    if (number->kind == LL_OPERAND_LARGE_INT) {
        if (dtype == LL_U64) return;
        reject(builder, "Scalar %" PRIu64 " is out of range for type %s", (uint64_t)integer, dtype_text(dtype));
    }
    if (integer < 0 && !ll_dtype_is_signed(dtype))
        reject(builder, "an unsigned tensor cannot meet the negative scalar %" PRId64 ": cast one of them", integer);
    if (wrap_integer(dtype, integer) != integer)
        reject(builder, "Scalar %" PRId64 " is out of range for type %s", integer, dtype_text(dtype));
}

void promote(Builder *builder, const ll_operand *operands, int purpose, Value pair[2]) {
    const Type *types[2];
    for (int side = 0; side < 2; side++)
        types[side] = is_number(&operands[side]) ? ir_scalar_type(builder->function, natural_dtype(&operands[side]))
                                                 : type_of(builder, operands[side].as.value);
    if (types[0]->pointer_depth || types[1]->pointer_depth)
        reject(builder, "invalid operands of type %s and %s", element_text(builder, types[0]),
               element_text(builder, types[1]));
    int strong = is_number(&operands[0]);
    bool number_yields = is_number(&operands[0]) != is_number(&operands[1]) &&
                         category(types[!strong]->dtype) <= category(types[strong]->dtype);
    ll_dtype dtype =
        number_yields ? types[strong]->dtype : common_dtype(builder, types[0]->dtype, types[1]->dtype, purpose);
    if (purpose == FOR_DIVISION && ll_dtype_is_float(dtype) && dtype != LL_F64) dtype = LL_F32;
    for (int side = 0; side < 2; side++) {
        if (is_number(&operands[side])) check_range(builder, &operands[side], dtype);
        pair[side] = value_as(builder, &operands[side], (ll_element){dtype});
    }
    stretch_together(builder, pair, 2);
}

void promote_values(Builder *builder, Value *values, int count) {
    /* The first sweep gathers the common type in values[0], and the second hands it out. */
    for (int sweep = 0; sweep < 2; sweep++)
        for (int index = 1; index < count; index++) {
            Value pair[2];
            promote(builder, (ll_operand[]){as_operand(values[0]), as_operand(values[index])}, FOR_ARITHMETIC, pair);
            values[0] = pair[0];
            values[index] = pair[1];
        }
}

static bool takes_type(const ll_operand *number, ll_dtype dtype) {
    if (category(natural_dtype(number)) > category(dtype)) return false;
    if (ll_dtype_is_float(dtype) || number->kind == LL_OPERAND_BOOL) return true;
    if (number->kind == LL_OPERAND_LARGE_INT) return dtype == LL_U64;
    int64_t integer = number->as.integer;
    return (integer >= 0 || ll_dtype_is_signed(dtype)) && wrap_integer(dtype, integer) == integer;
}

void promote_all(Builder *builder, const ll_operand *operands, int count, Value *values) {
    bool has_tensor = false;
    ll_dtype dtype = LL_BOOL;
    for (int index = 0; index < count; index++)
        if (!is_number(&operands[index])) {
            ll_dtype own = type_of(builder, operands[index].as.value)->dtype;
            dtype = has_tensor ? common_dtype(builder, dtype, own, FOR_ARITHMETIC) : own;
            has_tensor = true;
        }
    bool numbers_yield = has_tensor && !builder->rules->numbers_keep_their_type;
    for (int index = 0; index < count; index++) {
        const ll_operand *operand = &operands[index];
        bool yields = numbers_yield && is_number(operand) && takes_type(operand, dtype);
        values[index] = yields ? constant(builder, operand, dtype) : value_of(builder, operand);
    }
    promote_values(builder, values, count);
}

Value build_value(Builder *builder, NO_VARIANT, const ll_operand *operands) { return value_of(builder, operands); }

Value build_promote(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value pair[2];
    promote(builder, operands, FOR_ARITHMETIC, pair);
    return pair[0];
}
