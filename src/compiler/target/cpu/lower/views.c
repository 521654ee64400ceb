#include "compiler/target/cpu/lower/views.h"

#include "compiler/passes/passes.h"
#include "compiler/target/cpu/calls.h"

/* Copying a smaller tile costs less than testing whether it can stay where it is. */
enum { MIN_VIEWED_ELEMENTS = 64 };

View view_of_buffer(Lowering *lowering, const Buffer *buffer) {
    const Type *type = buffer->type;
    View view = {type_is_bool(type) ? ir_with_dtype(lowering->out, type, LL_I8) : type, buffer->inner_axis,
                 buffer_address(lowering, buffer, first_index(lowering).at), .buffer = buffer};
    for (int axis = 0; axis < type->rank; axis++)
        view.strides[axis] = ir_i64(lowering->out, (int64_t)buffer->strides[axis] * type_size(type));
    return view;
}

Value view_address(Lowering *lowering, const View *view, const Value *index) {
    Function *out = lowering->out;
    Value row = IR(out, OP_BITCAST, .type = ir_type(out, LL_I8, 1, 0, NULL), OPERANDS(view->first));
    for (int axis = 0; axis < view->type->rank; axis++) {
        if (axis == view->inner_axis) continue;
        Value offset = ir_binary(out, OP_MUL, ir_cast(out, index[axis], LL_I64), view->strides[axis]);
        row = ir_binary(out, OP_ADDPTR, row, offset);
    }
    const Type *pointer = ir_type(out, view->type->dtype, view->type->pointer_depth + 1, 0, NULL);
    return ir_binary(out, OP_ADDPTR, ir_bitcast_to(out, row, pointer), ir_cast(out, index[view->inner_axis], LL_I64));
}

Value view_read(Lowering *lowering, const View *view, const Value *index) {
    Function *out = lowering->out;
    Value address = view_address(lowering, view, index);
    return IR(out, OP_LOAD, OPERANDS(address, ir_bool(out, true), ir_int(out, ir_element_type(out, view->type), 0)));
}

void view_write(Lowering *lowering, const View *view, const Value *index, Value element) {
    Function *out = lowering->out;
    if (!view->type->pointer_depth) element = cast_through_f32(out, element, view->type->dtype);
    IR(out, OP_STORE, OPERANDS(view_address(lowering, view, index), ir_bool(out, true), element));
}

/* The load's own memory if, at run time, it is a whole strided block. Otherwise it is copied to `spare`. */
static bool view_in_place(Lowering *lowering, Value load, const Buffer *spare, View *view) {
    Function *out = lowering->out;
    const Inst *inst = ir_inst(lowering->tiles, load);
    Block block;
    if (inst->imm[0] || inst->type->count < MIN_VIEWED_ELEMENTS ||
        !ir_splat_source(lowering->tiles, inst->operands[2]) ||
        !find_block(lowering, inst->operands[0], spare->inner_axis, inst->operands[1], &block))
        return false;
    Value first = ir_bitcast_to(out, block.first, ir_type_of(out, view->first));
    view->first = ir_select(out, block.holds, first, view->first);
    for (int axis = 0; axis < inst->type->rank; axis++)
        if (axis != view->inner_axis)
            view->strides[axis] = ir_select(out, block.holds, block.strides[axis], view->strides[axis]);
    view->buffer = NULL;
    view->in_tensor = block.holds;
    ir_unary(out, OP_IF, ir_not(out, block.holds));
    fill_buffer(lowering, spare, load);
    IR(out, OP_END);
    return true;
}

View permuted_view(const View *source, const Inst *permute, const Function *out) {
    View view = *source;
    view.type = ir_shaped_like(out, source->type, permute->type);
    for (int axis = 0; axis < view.type->rank; axis++) {
        view.strides[axis] = source->strides[permute->list[axis]];
        if (permute->list[axis] == source->inner_axis) view.inner_axis = axis;
    }
    return view;
}

static bool widens_stored_half(const Lowering *lowering, const Inst *inst) {
    if (inst->op != OP_CAST) return false;
    const Inst *source = ir_inst(lowering->tiles, inst->operands[0]);
    return type_is_narrow_float(source->type) &&
           (source->op == OP_LOAD || source->op == OP_PERMUTE || lowering->plans[inst->operands[0]].kept);
}

View view_of_tile(Lowering *lowering, Value tile, ll_dtype dtype) {
    const Inst *inst = ir_inst(lowering->tiles, tile);
    if (tile != lowering->position && is_tile(inst->type)) {
        if (lowering->plans[tile].kept) return view_of_buffer(lowering, lowering->buffers[tile]);
        if (widens_stored_half(lowering, inst)) return view_of_tile(lowering, inst->operands[0], dtype);
        if (inst->op == OP_PERMUTE) {
            View source = view_of_tile(lowering, inst->operands[0], dtype);
            return permuted_view(&source, inst, lowering->out);
        }
    }
    bool is_load = inst->op == OP_LOAD && is_tile(inst->type);
    const Type *type =
        is_load || dtype == inst->type->dtype ? inst->type : ir_with_dtype(lowering->out, inst->type, dtype);
    const Buffer *buffer = temporary_buffer(lowering, type, inner_axis_of(lowering, tile));
    View view = view_of_buffer(lowering, buffer);
    if (!is_load || !view_in_place(lowering, tile, buffer, &view)) fill_buffer(lowering, buffer, tile);
    return view;
}

void copy_view(Lowering *lowering, const View *target, const View *source) {
    Function *out = lowering->out;
    const Type *type = source->type;
    int made = source->inner_axis, read = target->inner_axis, side = transposed_side(type_size(type));
    if (made == read || type->shape[made] < side || type->shape[read] < side) {
        Nest nest = open_nest(lowering, type, read, VECTORISED);
        view_write(lowering, target, nest.index, view_read(lowering, source, nest.index));
        close_loops(lowering, &nest, 0);
    } else if (type != target->type) {
        View turned = copy_of_view(lowering, source, type->dtype, read);
        copy_view(lowering, target, &turned);
    } else {
        Nest nest = open_outer_loops(lowering, with_unit_axis(out, type, made), read);
        IR(out, OP_CALL, .string = "transpose",
           OPERANDS(view_address(lowering, source, nest.index), view_address(lowering, target, nest.index),
                    source->strides[read], target->strides[made], ir_i32(out, type->shape[read]),
                    ir_i32(out, type->shape[made])));
        close_loops(lowering, &nest, 0);
    }
}

View copy_of_view(Lowering *lowering, const View *source, ll_dtype dtype, int inner_axis) {
    const Type *type = ir_with_dtype(lowering->out, source->type, dtype);
    View copy = view_of_buffer(lowering, temporary_buffer(lowering, type, inner_axis));
    copy_view(lowering, &copy, source);
    return copy;
}

View view_as(Lowering *lowering, const View *source, ll_dtype dtype, int inner_axis) {
    if (source->type->dtype == dtype && source->inner_axis == inner_axis) return *source;
    return copy_of_view(lowering, source, dtype, inner_axis);
}
