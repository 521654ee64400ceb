/* Making tiles, broadcasting and reshaping. */
#include <inttypes.h>

#include "compiler/frontend/operations.h"

const Type *tile_type(Builder *builder, const Type *element, int rank, const int64_t *lengths) {
    int32_t shape[IR_MAX_RANK];
    double count = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (lengths[axis] < 1)
            reject(builder, "axis %d of a tile has length %" PRId64 "; expected at least 1", axis, lengths[axis]);
        count *= (double)lengths[axis];
        shape[axis] = (int32_t)lengths[axis];
    }
    if (count > IR_MAX_ELEMENTS)
        reject(builder, "a tile of %.0f elements exceeds the maximum tensor numel (%d): loop over smaller blocks",
               count, IR_MAX_ELEMENTS);
    return ir_type(builder->function, element->dtype, element->pointer_depth, rank, shape);
}

const Type *listed_type(Builder *builder, const Type *element, const ll_operand *lengths) {
    if (lengths->count > IR_MAX_RANK)
        reject(builder, "a tile has %u axes; at most %d fit", lengths->count, IR_MAX_RANK);
    int64_t shape[IR_MAX_RANK];
    for (uint32_t axis = 0; axis < lengths->count; axis++) shape[axis] = lengths->as.items[axis].as.integer;
    return tile_type(builder, element, (int)lengths->count, shape);
}

int checked_axis(Builder *builder, const Type *type, int64_t axis) {
    if (axis < -type->rank || axis >= type->rank)
        reject(builder, "invalid axis %" PRId64 " for a tensor of shape %s", axis, shape_text(builder, type));
    return (int)(axis < 0 ? axis + type->rank : axis);
}

static Value view(Builder *builder, Op op, Value value, const Type *shape) {
    const Type *from = type_of(builder, value), *to = ir_shaped_like(builder->function, from, shape);
    return from == to ? value : IR(builder->function, op, .type = to, OPERANDS(value));
}

Value reshape_to(Builder *builder, Value value, const Type *shape) { return view(builder, OP_RESHAPE, value, shape); }

/* Its length along an axis of a shape of this rank, with the last axes lined up. */
static int32_t aligned_length(const Type *type, int rank, int axis) {
    return axis < rank - type->rank ? 1 : type->shape[axis - (rank - type->rank)];
}

Value stretch_to(Builder *builder, Value value, const Type *shape) {
    const Type *from = type_of(builder, value);
    int32_t padded[IR_MAX_RANK];
    int32_t count = 1;
    bool fits = true;
    for (int axis = 0; axis < shape->rank; axis++) {
        padded[axis] = aligned_length(from, shape->rank, axis);
        fits &= padded[axis] == 1 || padded[axis] == shape->shape[axis];
        count *= padded[axis];
    }
    if (!fits || count != from->count)
        reject(builder, "Cannot broadcast shape %s to %s", shape_text(builder, from), shape_text(builder, shape));
    if (from->rank) value = reshape_to(builder, value, ir_type(builder->function, LL_I32, 0, shape->rank, padded));
    return view(builder, OP_BROADCAST, value, shape);
}

static const Type *common_shape(Builder *builder, const Type *left, const Type *right) {
    int rank = left->rank > right->rank ? left->rank : right->rank;
    int64_t lengths[IR_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        int32_t one = aligned_length(left, rank, axis), other = aligned_length(right, rank, axis);
        if (one != other && one != 1 && other != 1)
            reject(builder, "shapes %s and %s do not broadcast: incompatible dimensions at index %d: %d and %d",
                   shape_text(builder, left), shape_text(builder, right), axis, one, other);
        lengths[axis] = one == 1 ? other : one;
    }
    return tile_type(builder, left, rank, lengths);
}

void stretch_together(Builder *builder, Value *values, int count) {
    const Type *shape = type_of(builder, values[0]);
    for (int index = 1; index < count; index++) shape = common_shape(builder, shape, type_of(builder, values[index]));
    for (int index = 0; index < count; index++) values[index] = stretch_to(builder, values[index], shape);
}

Value positions_along(Builder *builder, const Type *shape, int axis) {
    Function *function = builder->function;
    int32_t thin[IR_MAX_RANK];
    for (int other = 0; other < shape->rank; other++) thin[other] = other == axis ? shape->shape[axis] : 1;
    Value line = IR(function, OP_IOTA, .type = ir_type(function, LL_I32, 0, 1, &shape->shape[axis]));
    return stretch_to(builder, reshape_to(builder, line, ir_type(function, LL_I32, 0, shape->rank, thin)), shape);
}

Value build_param(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Function *function = builder->function;
    ll_element element = operands[0].as.element;
    int64_t multiple = operands[1].as.integer;
    if (multiple < 1 || (multiple & (multiple - 1)))
        reject(builder, "a parameter's known factor must be a power of two");
    return IR(function, OP_PARAM, .type = ir_type(function, element.dtype, element.pointer_depth, 0, NULL),
              .imm = {function->param_count, multiple});
}

Value build_grid(Builder *builder, int op, const ll_operand *operands) {
    int64_t axis = operands[0].as.integer;
    if (axis < 0 || axis > 2) reject(builder, "%s axis must be 0, 1, or 2 but got %" PRId64, op_info[op].text, axis);
    return IR(builder->function, op, .type = ir_scalar_type(builder->function, LL_I32), .imm = {axis});
}

Value build_arange(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Function *function = builder->function;
    int64_t start = operands[0].as.integer, end = operands[1].as.integer;
    if (end <= start)
        reject(builder, "arange's end (%" PRId64 ") must be greater than its start (%" PRId64 ")", end, start);
    if (start < INT32_MIN || end - 1 > INT32_MAX) reject(builder, "arange must fit in int32");
    const Type *type = tile_type(builder, ir_scalar_type(function, LL_I32), 1, &(int64_t){end - start});
    return ir_binary(function, OP_ADD, positions_along(builder, type, 0), ir_int(function, type, start));
}

static bool is_combining(const Builder *builder) {
    for (const Inst *open = ir_inst(builder->function, builder->function->region); open->op != OP_NONE;
         open = ir_inst(builder->function, open->region))
        if (open->op == OP_FOLD || open->op == OP_SCAN) return true;
    return false;
}

Value build_full(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_as(builder, &operands[1], operands[2].as.element);
    const Type *type = type_of(builder, value);
    if (type->count != 1) reject(builder, "`full` fills with one value, not with %s", value_text(builder, value));
    const Type *shape = listed_type(builder, type, &operands[0]);
    /* A combining function has no tiles, but TorchInductor's make one of one element to learn a scalar's dtype. */
    return shape->count == 1 && is_combining(builder) ? value : stretch_to(builder, value, shape);
}

Value build_broadcast(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_of(builder, &operands[0]), other = value_of(builder, &operands[1]);
    return stretch_to(builder, value, common_shape(builder, type_of(builder, value), type_of(builder, other)));
}

Value build_stretch(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_of(builder, &operands[0]);
    return stretch_to(builder, value, listed_type(builder, type_of(builder, value), &operands[1]));
}

Value build_reshape(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_of(builder, &operands[0]);
    const Type *from = type_of(builder, value), *to = listed_type(builder, from, &operands[1]);
    if (from->count != to->count)
        reject(builder, "reshape cannot change the number of elements: %s to %s", shape_text(builder, from),
               shape_text(builder, to));
    return reshape_to(builder, value, to);
}

Value build_permute(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_of(builder, &operands[0]);
    const Type *from = type_of(builder, value);
    if (operands[1].count != (uint32_t)from->rank)
        reject(builder, "a permutation of shape %s needs %d axes, not %u", shape_text(builder, from), from->rank,
               operands[1].count);
    if (!from->rank) return value;
    int32_t order[IR_MAX_RANK];
    int64_t lengths[IR_MAX_RANK];
    bool seen[IR_MAX_RANK] = {false};
    for (int axis = 0; axis < from->rank; axis++) {
        order[axis] = checked_axis(builder, from, operands[1].as.items[axis].as.integer);
        if (seen[order[axis]]) reject(builder, "axis %d appears twice in a permutation", order[axis]);
        seen[order[axis]] = true;
        lengths[axis] = from->shape[order[axis]];
    }
    return IR(builder->function, OP_PERMUTE, .type = tile_type(builder, from, from->rank, lengths), OPERANDS(value),
              .list = order);
}
