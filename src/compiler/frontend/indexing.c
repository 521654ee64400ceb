/* Operations that pick elements by index. Indices that come from the user are clamped into the tile. */
#include <inttypes.h>

#include "compiler/frontend/operations.h"

/* indices[axis] is an int32 tile of this shape, or 0 to keep each element's own position on that axis. */
static Value take(Builder *builder, Value source, const Type *shape, const Value *indices) {
    const Type *from = type_of(builder, source);
    Value operands[IR_MAX_RANK + 1] = {source};
    for (int axis = 0; axis < from->rank; axis++)
        operands[axis + 1] = indices[axis] ? indices[axis] : positions_along(builder, shape, axis);
    return IR(builder->function, OP_TAKE, .type = ir_shaped_like(builder->function, from, shape), .operands = operands,
              .operand_count = from->rank + 1);
}

static Value take_along(Builder *builder, Value source, int axis, Value index) {
    Value indices[IR_MAX_RANK] = {0};
    indices[axis] = index;
    return take(builder, source, type_of(builder, index), indices);
}

static Value with_number(Builder *builder, Op op, Value value, int64_t number) {
    return ir_binary(builder->function, op, value, ir_int(builder->function, type_of(builder, value), number));
}

static Value clamp(Builder *builder, Value index, int64_t last) {
    return with_number(builder, OP_MIN, with_number(builder, OP_MAX, index, 0), last);
}

static Value as_index(Builder *builder, Value value) {
    if (!type_is_integer(type_of(builder, value)))
        reject(builder, "an index must be an integer, not %s", value_text(builder, value));
    return ir_cast(builder->function, value, LL_I32);
}

static bool same_but_for(const Type *left, const Type *right, int axis) {
    bool same = left->rank == right->rank;
    for (int other = 0; same && other < left->rank; other++)
        same = other == axis || left->shape[other] == right->shape[other];
    return same;
}

Value build_flip(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value value = value_of(builder, &operands[0]);
    const Type *type = type_of(builder, value);
    int axis = checked_axis(builder, type, operands[1].as.integer);
    Value position = positions_along(builder, type, axis);
    Value last = ir_int(builder->function, type_of(builder, position), type->shape[axis] - 1);
    return take_along(builder, value, axis, ir_binary(builder->function, OP_SUB, last, position));
}

Value build_cat(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value first = value_of(builder, &operands[0]), second = value_of(builder, &operands[1]);
    const Type *head = type_of(builder, first), *tail = type_of(builder, second);
    int axis = checked_axis(builder, head, operands[2].as.integer);
    if (!same_but_for(head, tail, axis) || head->dtype != tail->dtype || head->pointer_depth != tail->pointer_depth)
        reject(builder, "cannot put %s and %s together along axis %d", value_text(builder, first),
               value_text(builder, second), axis);
    int64_t lengths[IR_MAX_RANK];
    for (int other = 0; other < head->rank; other++) lengths[other] = head->shape[other];
    lengths[axis] += tail->shape[axis];
    const Type *whole = tile_type(builder, head, head->rank, lengths);
    int32_t split = head->shape[axis];
    Value position = positions_along(builder, whole, axis);
    Value past = with_number(builder, OP_MAX, with_number(builder, OP_SUB, position, split), 0);
    first = split == 1 ? stretch_to(builder, first, whole)
                       : take_along(builder, first, axis, with_number(builder, OP_MIN, position, split - 1));
    second = tail->shape[axis] == 1 ? stretch_to(builder, second, whole) : take_along(builder, second, axis, past);
    return ir_select(builder->function, with_number(builder, OP_LT, position, split), first, second);
}

Value build_gather(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Value source = value_of(builder, &operands[0]), index = as_index(builder, value_of(builder, &operands[1]));
    const Type *type = type_of(builder, source);
    int axis = checked_axis(builder, type, operands[2].as.integer);
    if (!same_but_for(type, type_of(builder, index), axis))
        reject(builder, "gather's index, of shape %s, must match its source, of shape %s, on every axis but %d",
               shape_text(builder, type_of(builder, index)), shape_text(builder, type), axis);
    /* A negative index counts from the end. */
    Value wrapped = ir_select(builder->function, with_number(builder, OP_LT, index, 0),
                              with_number(builder, OP_ADD, index, type->shape[axis]), index);
    return take_along(builder, source, axis, clamp(builder, wrapped, type->shape[axis] - 1));
}

/* One axis of a slice. */
typedef struct {
    Value offset;
    int64_t stride, span; /* from its first element to its last */
} Window;

static Window window_on(Builder *builder, const Type *whole, const Type *part, const ll_operand *offsets,
                        const ll_operand *strides, int axis) {
    if (offsets->count != (uint32_t)whole->rank || strides->count != offsets->count || part->rank != whole->rank)
        reject(builder, "a slice of shape %s needs %d offsets, sizes and strides", shape_text(builder, whole),
               whole->rank);
    Value offset = as_index(builder, value_of(builder, &offsets->as.items[axis]));
    int64_t stride = strides->as.items[axis].as.integer;
    if (stride < 0 || stride > IR_MAX_ELEMENTS) reject(builder, "a slice cannot have the stride %" PRId64, stride);
    Window window = {stretch_to(builder, offset, ir_scalar_type(builder->function, LL_I32)), stride,
                     stride * (part->shape[axis] - 1)};
    if (window.span >= whole->shape[axis])
        reject(builder, "%d elements, %" PRId64 " apart, do not fit in axis %d of shape %s", part->shape[axis], stride,
               axis, shape_text(builder, whole));
    return window;
}

Value build_slice(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Function *function = builder->function;
    Value source = value_of(builder, &operands[0]);
    const Type *whole = type_of(builder, source), *part = listed_type(builder, whole, &operands[2]);
    if (!whole->rank) reject(builder, "a scalar has no slices");
    Value indices[IR_MAX_RANK] = {0};
    for (int axis = 0; axis < whole->rank; axis++) {
        Window window = window_on(builder, whole, part, &operands[1], &operands[3], axis);
        Value steps = with_number(builder, OP_MUL, positions_along(builder, part, axis), window.stride);
        Value index = ir_binary(function, OP_ADD, steps, stretch_to(builder, window.offset, part));
        int64_t offset, last = whole->shape[axis] - 1;
        bool is_inside = ir_constant(function, window.offset, &offset) && offset >= 0 && offset + window.span <= last;
        indices[axis] = is_inside ? index : clamp(builder, index, last);
    }
    return take(builder, source, part, indices);
}

Value build_insert(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Function *function = builder->function;
    Value target = value_of(builder, &operands[0]);
    const Type *whole = type_of(builder, target);
    Value piece = value_as(builder, &operands[1], element_of(whole));
    const Type *part = type_of(builder, piece);
    if (!whole->rank) reject(builder, "a scalar has no slices");
    Value indices[IR_MAX_RANK] = {0}, inside = stretch_to(builder, ir_bool(function, true), whole);
    for (int axis = 0; axis < whole->rank; axis++) {
        Window window = window_on(builder, whole, part, &operands[2], &operands[3], axis);
        Value position = positions_along(builder, whole, axis);
        if (window.stride == 1 && part->shape[axis] == whole->shape[axis] &&
            ir_is_constant(function, window.offset, 0)) {
            indices[axis] = position;
            continue;
        }
        Value distance = ir_binary(function, OP_SUB, position, stretch_to(builder, window.offset, whole));
        Value steps = window.stride > 1 ? with_number(builder, OP_DIV, distance, window.stride) : distance;
        indices[axis] = clamp(builder, steps, part->shape[axis] - 1);
        Value reached = with_number(builder, OP_MUL, indices[axis], window.stride);
        inside = ir_binary(function, OP_AND, inside, ir_binary(function, OP_EQ, reached, distance));
    }
    return ir_select(function, inside, take(builder, piece, whole, indices), target);
}
