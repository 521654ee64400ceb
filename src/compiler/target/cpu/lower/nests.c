/* Loops over the elements of a tile. */
#include "compiler/passes/passes.h"
#include "compiler/target/cpu/lower/lowering.h"

enum {
    MIN_VECTOR_LENGTH = 4,
    MAX_OUTER_LOOPS = 4, /* C compilers unroll short loops whole, which doubles the code with each one */
};

Value axis_end(Lowering *lowering, int32_t length) {
    return length == lowering->limited_length ? lowering->limit : ir_i32(lowering->out, length);
}

void open_inner_loop(Lowering *lowering, Nest *nest, const Type *type, int axis, LoopKind kind) {
    Function *out = lowering->out;
    int32_t length = type->rank ? type->shape[axis] : 1;
    if (length == 1) return;
    if (kind != IN_ORDER && !lowering->plain && length >= MIN_VECTOR_LENGTH)
        nest->index[axis] =
            IR(out, OP_LANES, .operands = &lowering->limit, .operand_count = length == lowering->limited_length,
               .imm = {length, kind == VECTORISED_BRIEFLY});
    else
        nest->index[axis] = IR(out, OP_FOR, OPERANDS(ir_i32(out, 0), axis_end(lowering, length), ir_i32(out, 1)),
                               .string = loop_purpose(lowering));
    nest->depth++;
}

/* One loop for all the axes before `end`. */
static void open_merged_loop(Lowering *lowering, Nest *nest, const Type *type, int end) {
    Function *out = lowering->out;
    int32_t count = 1;
    for (int axis = 0; axis < end; axis++) count *= type->shape[axis];
    open_inner_loop(lowering, nest, ir_type(out, LL_I32, 0, 1, &count), 0, IN_ORDER);
    Index merged = unflatten(out, type->shape, end, nest->index[0]);
    for (int axis = 0; axis < end; axis++) nest->index[axis] = merged.at[axis];
}

Nest open_outer_loops(Lowering *lowering, const Type *type, int skipped) {
    Nest nest = {0};
    elements_forget(&lowering->elements);
    if (skipped >= 0 && type->rank) type = with_unit_axis(lowering->out, type, skipped);
    int loops = 0, merged = 0;
    for (int axis = type->rank - 1; axis >= 0; axis--)
        if (type->shape[axis] > 1 && ++loops == MAX_OUTER_LOOPS) merged = axis + 1;
    if (loops > MAX_OUTER_LOOPS) open_merged_loop(lowering, &nest, type, merged);
    for (int axis = loops > MAX_OUTER_LOOPS ? merged : 0; axis < type->rank; axis++) {
        nest.index[axis] = ir_i32(lowering->out, 0);
        open_inner_loop(lowering, &nest, type, axis, IN_ORDER);
    }
    return nest;
}

Nest open_nest(Lowering *lowering, const Type *type, int inner_axis, LoopKind kind) {
    Nest nest = open_outer_loops(lowering, type, inner_axis);
    open_inner_loop(lowering, &nest, type, inner_axis, kind);
    return nest;
}

void close_loops(Lowering *lowering, Nest *nest, int depth) {
    for (; nest->depth > depth; nest->depth--) IR(lowering->out, OP_END);
    elements_forget(&lowering->elements);
}

void fill_buffer(Lowering *lowering, const Buffer *buffer, Value value) {
    Nest nest = open_nest(lowering, buffer->type, buffer->inner_axis, VECTORISED);
    Value element =
        (value == lowering->position ? element_computed : element_at)(&lowering->elements, value, nest.index);
    if (!buffer->type->pointer_depth) element = cast_through_f32(lowering->out, element, buffer->type->dtype);
    buffer_write(lowering, buffer, nest.index, element);
    close_loops(lowering, &nest, 0);
}

void fill_buffer_with(Lowering *lowering, const Buffer *buffer, Value scalar) {
    Nest nest = open_nest(lowering, buffer->type, buffer->inner_axis, VECTORISED);
    buffer_write(lowering, buffer, nest.index, scalar);
    close_loops(lowering, &nest, 0);
}

Index first_index(Lowering *lowering) {
    Index first;
    for (int axis = 0; axis < IR_MAX_RANK; axis++) first.at[axis] = ir_i32(lowering->out, 0);
    return first;
}

const Type *with_unit_axis(const Function *function, const Type *type, int axis) {
    Type flat = *type;
    flat.shape[axis] = 1;
    return ir_shaped_like(function, type, &flat);
}
