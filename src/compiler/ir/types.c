#include "compiler/ir/ir.h"

static const char *shape_text(const Function *function, int rank, const int32_t *shape) {
    Text text = {.arena = &function->context->arena};
    for (int axis = 0; axis < rank; axis++) text_printf(&text, "%s%d", axis ? "," : "[", shape[axis]);
    if (rank) text_printf(&text, "]");
    return text_string(&text);
}

static int32_t count_elements(const Function *function, int rank, const int32_t *shape) {
    if (rank < 0 || rank > IR_MAX_RANK)
        ir_fail(function, LL_BAD_KERNEL, "a tile has %d axes; expected at most %d", rank, IR_MAX_RANK);
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 1)
            ir_fail(function, LL_BAD_KERNEL, "a tile has the shape %s; every length must be at least 1",
                    shape_text(function, rank, shape));
        count *= shape[axis];
        if (count > IR_MAX_ELEMENTS)
            ir_fail(function, LL_BAD_KERNEL,
                    "a tile of shape %s exceeds the maximum of %d elements; use a smaller block and loop over it",
                    shape_text(function, rank, shape), IR_MAX_ELEMENTS);
    }
    return (int32_t)count;
}

static bool has_shape(const Type *type, const int32_t *shape) {
    for (int axis = 0; axis < type->rank; axis++)
        if (type->shape[axis] != shape[axis]) return false;
    return true;
}

bool type_same_shape(const Type *left, const Type *right) {
    return left->rank == right->rank && has_shape(left, right->shape);
}

const Type *ir_type(const Function *function, ll_dtype dtype, int pointer_depth, int rank, const int32_t *shape) {
    Context *context = function->context;
    for (const Type *type = context->types; type; type = type->older)
        if (type->dtype == dtype && type->rank == rank && type->pointer_depth == pointer_depth &&
            has_shape(type, shape))
            return type;
    Type *type = ARENA_NEW(&context->arena, Type, 1);
    *type = (Type){dtype, pointer_depth, rank, .count = count_elements(function, rank, shape), context->types};
    for (int axis = 0; axis < rank; axis++) type->shape[axis] = shape[axis];
    return context->types = type;
}

const Type *ir_scalar_type(const Function *function, ll_dtype dtype) { return ir_type(function, dtype, 0, 0, NULL); }

const Type *ir_vector_type(const Function *function, ll_dtype dtype, int32_t lanes) {
    return ir_type(function, dtype, 0, 1, &lanes);
}

const Type *ir_bits_type(const Function *function, const Type *type) {
    return ir_with_dtype(function, type, integer_dtype(type_size(type), true));
}

const Type *ir_shaped_like(const Function *function, const Type *element, const Type *shape) {
    return ir_type(function, element->dtype, element->pointer_depth, shape->rank, shape->shape);
}

const Type *ir_with_dtype(const Function *function, const Type *shape, ll_dtype dtype) {
    return ir_type(function, dtype, 0, shape->rank, shape->shape);
}

const Type *ir_element_type(const Function *function, const Type *type) {
    return ir_type(function, type->dtype, type->pointer_depth, 0, NULL);
}

const Type *ir_without_axis(const Function *function, const Type *type, int axis) {
    int32_t shape[IR_MAX_RANK] = {0};
    for (int kept = 0; kept < type->rank - 1; kept++) shape[kept] = type->shape[kept + (kept >= axis)];
    return ir_type(function, type->dtype, type->pointer_depth, type->rank - 1, shape);
}

const char *ir_type_text(const Function *function, const Type *type) {
    Text text = {.arena = &function->context->arena};
    for (int depth = 0; depth < type->pointer_depth; depth++) text_printf(&text, "*");
    text_printf(&text, "%s%s", ll_dtype_name(type->dtype), shape_text(function, type->rank, type->shape));
    return text_string(&text);
}
