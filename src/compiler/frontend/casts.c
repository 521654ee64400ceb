/* Conversions between numbers, pointers and bits. */
#include <math.h>

#include "compiler/frontend/operations.h"

static const Type *with_element(Builder *builder, const Type *shape, ll_element element) {
    return ir_type(builder->function, element.dtype, element.pointer_depth, shape->rank, shape->shape);
}

Value convert(Builder *builder, Value value, ll_element element) {
    Function *function = builder->function;
    const Type *from = type_of(builder, value), *to = with_element(builder, from, element);
    if (from == to) return value;
    if (!from->pointer_depth && !to->pointer_depth) return ir_cast(function, value, to->dtype);
    if (type_is_float(from) || type_is_float(to))
        reject(builder, "cannot cast %s to %s", element_text(builder, from), element_text(builder, to));
    if (!to->pointer_depth) return ir_cast(function, ir_bitcast(function, value, LL_I64), to->dtype);
    if (!from->pointer_depth) value = ir_cast(function, value, LL_I64);
    return IR(function, OP_BITCAST, .type = to, OPERANDS(value));
}

Value truth_of(Builder *builder, Value value) { return convert(builder, value, (ll_element){LL_BOOL}); }

Value at_least_f32(Builder *builder, Value value) {
    return type_is_narrow_float(type_of(builder, value)) ? ir_cast(builder->function, value, LL_F32) : value;
}

Value widen_bf16(Builder *builder, Value value) {
    bool widens = builder->rules->widens_bf16 && type_storage(type_of(builder, value)) == LL_BF16;
    return widens ? at_least_f32(builder, value) : value;
}

static uint64_t largest(ll_dtype dtype) { return (uint64_t)integer_max(dtype); }

static Value saturate_integer(Builder *builder, Value value, ll_dtype dtype) {
    Function *function = builder->function;
    const Type *from = type_of(builder, value);
    if (integer_min(from->dtype) < integer_min(dtype))
        value = ir_binary(function, OP_MAX, value, ir_int(function, from, integer_min(dtype)));
    if (largest(from->dtype) > largest(dtype))
        value = ir_binary(function, OP_MIN, value, ir_int(function, from, integer_max(dtype)));
    return ir_cast(function, value, dtype);
}

/* NaN becomes 0. */
static Value saturate_float(Builder *builder, Value value, ll_dtype dtype) {
    Function *function = builder->function;
    value = at_least_f32(builder, value);
    const Type *from = type_of(builder, value), *to = ir_with_dtype(function, from, dtype);
    /* Both limits are powers of two or zero, so that a float holds them exactly. */
    double too_large = ldexp(1, 8 * type_size(to) - ll_dtype_is_signed(dtype));
    Value over = ir_binary(function, OP_LE, ir_float(function, from, too_large), value);
    Value unusable = ir_binary(function, OP_OR, over, ir_binary(function, OP_NE, value, value));
    Value raised = ir_binary(function, OP_MAX, value, ir_float(function, from, (double)integer_min(dtype)));
    Value inside = ir_cast(function, ir_select(function, unusable, ir_float(function, from, 0), raised), dtype);
    return ir_select(function, over, ir_int(function, to, integer_max(dtype)), inside);
}

Value build_cast(Builder *builder, int mode, const ll_operand *operands) {
    Value value = value_of(builder, &operands[0]);
    const Type *from = type_of(builder, value), *to = with_element(builder, from, operands[1].as.element);
    if (from == to) return value;
    if (mode == CAST_TOWARD_ZERO) {
        if (!type_is_float(from) || !type_is_float(to) || type_size(to) >= type_size(from))
            reject(builder, "fp_downcast_rounding needs a cast to a narrower float, not one from %s to %s",
                   element_text(builder, from), element_text(builder, to));
        return IR(builder->function, OP_CAST_RTZ, .type = to, OPERANDS(value));
    }
    if (mode == CAST_SATURATING && type_is_integer(to) && !type_is_bool(to) && !type_is_bool(from)) {
        if (type_is_float(from)) return saturate_float(builder, value, to->dtype);
        if (type_is_integer(from)) return saturate_integer(builder, value, to->dtype);
    }
    return convert(builder, value, element_of(to));
}

Value build_bitcast(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_of(builder, &operands[0]);
    const Type *from = type_of(builder, value), *to = with_element(builder, from, operands[1].as.element);
    if (from == to || from->pointer_depth || to->pointer_depth) return convert(builder, value, element_of(to));
    /* A bool that Ascend has loaded is an int8, and its kernels say so. */
    if (type_is_bool(from) && type_is_integer(to) && type_size(to) == 1) return convert(builder, value, element_of(to));
    if (type_size(from) != type_size(to) || type_is_bool(from) || type_is_bool(to))
        reject(builder, "Cannot bitcast %s to %s: their sizes differ", element_text(builder, from),
               element_text(builder, to));
    return ir_bitcast(builder->function, value, to->dtype);
}

Value build_truth(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    return truth_of(builder, value_of(builder, operands));
}
