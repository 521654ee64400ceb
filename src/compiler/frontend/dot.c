/* Matrix products. */
#include <string.h>
#include <strings.h>

#include "compiler/frontend/operations.h"

static bool tf32_will_do(Builder *builder, const char *precision) {
    if (!*precision) return builder->rules->dot_defaults_to_tf32;
    if (!strcasecmp(precision, "tf32") || !strcasecmp(precision, "hf32")) return true;
    static const char *const exact[] = {"ieee", "tf32x3", "bf16x3", "bf16x6"};
    for (size_t index = 0; index < sizeof exact / sizeof *exact; index++)
        if (!strcasecmp(precision, exact[index])) return false;
    reject(builder, "input_precision must be one of ieee, tf32, hf32 and tf32x3, not `%s`", precision);
}

static const Type *product_shape(Builder *builder, const Type *left, const Type *right) {
    int rank = left->rank;
    if (rank != right->rank || rank < 2)
        reject(builder, "dot needs two tiles of one rank, at least 2, but got shapes %s and %s",
               shape_text(builder, left), shape_text(builder, right));
    if (left->shape[rank - 1] != right->shape[rank - 2] ||
        memcmp(left->shape, right->shape, (size_t)(rank - 2) * sizeof *left->shape) != 0)
        reject(builder, "shapes %s and %s are not compatible for matmul", shape_text(builder, left),
               shape_text(builder, right));
    int64_t *lengths = ARENA_NEW(&builder->context.arena, int64_t, rank);
    for (int axis = 0; axis < rank; axis++) lengths[axis] = left->shape[axis];
    lengths[rank - 1] = right->shape[rank - 1];
    return tile_type(builder, left, rank, lengths);
}

/* The IR's product has at most one axis of batches. */
static Value merge_batches(Builder *builder, Value value) {
    const Type *type = type_of(builder, value);
    if (type->rank <= 3) return value;
    int64_t rows = type->shape[type->rank - 2], columns = type->shape[type->rank - 1];
    return reshape_to(builder, value,
                      tile_type(builder, type, 3, (int64_t[]){type->count / (rows * columns), rows, columns}));
}

static bool is_fp8(const Type *type) { return type_is_float(type) && type_size(type) == 1; }

Value build_dot(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Function *function = builder->function;
    Value left = value_of(builder, &operands[0]), right = value_of(builder, &operands[1]);
    const Type *type = type_of(builder, left), *other = type_of(builder, right);
    const Type *shape = product_shape(builder, type, other);
    bool mixes_fp8 = is_fp8(type) && is_fp8(other) && type->dtype != other->dtype;
    if (type->pointer_depth || other->pointer_depth || (type->dtype != other->dtype && !mixes_fp8))
        reject(builder, "the operands of dot must have the same dtype, but are %s and %s", element_text(builder, type),
               element_text(builder, other));
    if (!type_is_float(type) && type_size(type) > 1)
        reject(builder, "Unsupported dtype %s in dot: its integers have 8 bits", dtype_text(type->dtype));
    /* No processor multiplies fp8e4b15, and fp16 holds each of its values. */
    ll_dtype factor = mixes_fp8 || type->dtype == LL_F8E4M3B15 ? LL_F16 : type_is_bool(type) ? LL_I8 : type->dtype;
    ll_dtype wide = !type_is_float(type) ? LL_I32 : type->dtype == LL_F64 ? LL_F64 : LL_F32, result = wide;
    ll_element asked = operands[3].as.element;
    if ((factor == LL_F16 || is_fp8(type)) && asked.dtype == LL_F16) result = LL_F16;
    if (wide == LL_F32 && asked.dtype == LL_BF16) result = LL_BF16;
    Value start = value_as(builder, &(ll_operand){LL_OPERAND_INT}, (ll_element){wide});
    if (operands[2].kind != LL_OPERAND_NONE) {
        start = value_of(builder, &operands[2]);
        const Type *given = type_of(builder, start);
        if (!type_same_shape(given, shape) || given->pointer_depth || type_is_float(given) != type_is_float(type))
            reject(builder, "dot's accumulator is %s; expected %s%s", value_text(builder, start), dtype_text(result),
                   shape_text(builder, shape));
        result = given->dtype;
    }
    start = stretch_to(builder, ir_cast(function, start, wide), shape);
    bool is_rough = tf32_will_do(builder, operands[4].as.string) && (factor == LL_F32 || is_fp8(type));
    left = merge_batches(builder, ir_cast(function, left, factor));
    right = merge_batches(builder, ir_cast(function, right, factor));
    start = merge_batches(builder, start);
    Value product =
        IR(function, OP_DOT, .type = type_of(builder, start), OPERANDS(left, right, start), .imm = {is_rough});
    if (shape->rank > 3) product = reshape_to(builder, product, shape);
    return ir_cast(function, product, result);
}
