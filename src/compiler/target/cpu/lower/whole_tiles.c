/* Lowers the operations whose result elements each depend on many elements. */
#include "compiler/passes/sort_keys.h"
#include "compiler/target/cpu/lower/lowering.h"

enum { BUNDLED_ROWS = 4, MIN_BUNDLED_ELEMENTS = 1024 };

static void reduce_along_rows(Lowering *lowering, Op op, Value tile, int axis) {
    Function *out = lowering->out;
    Value value = lowering->position;
    const Type *type = ir_type_of(lowering->tiles, tile);
    const Buffer *result =
        is_tile(ir_type_of(lowering->tiles, value)) ? result_buffer(lowering, inner_axis_of(lowering, value)) : NULL;
    Nest nest = open_outer_loops(lowering, type, axis);
    int outer_depth = nest.depth;
    Value total = ir_accumulator(lowering->out, op, type);
    open_inner_loop(lowering, &nest, type, axis, VECTORISED);
    IR(out, OP_ACCUMULATE, OPERANDS(total, element_at(&lowering->elements, tile, nest.index)), .imm = {op});
    close_loops(lowering, &nest, outer_depth);
    lowering->scalars[value] = ir_get(out, total);
    if (result)
        buffer_write(lowering, result, index_without_axis(nest.index, type->rank, axis).at, lowering->scalars[value]);
    close_loops(lowering, &nest, 0);
}

static bool is_worth_bundling(const Lowering *lowering, Value tile, int axis) {
    const Type *type = ir_type_of(lowering->tiles, tile);
    int32_t length = type->shape[axis];
    return !lowering->plain && length % BUNDLED_ROWS == 0 && type->count >= MIN_BUNDLED_ELEMENTS &&
           length != lowering->limited_length && length / BUNDLED_ROWS != lowering->limited_length &&
           !lowering->plans[tile].has_maths && lowering->plans[lowering->position].fused_loads <= 1;
}

void lower_reduce(Lowering *lowering) {
    Function *out = lowering->out;
    const Inst *inst = ir_inst(lowering->tiles, lowering->position);
    Op op = (Op)inst->imm[0];
    Value tile = inst->operands[0];
    const Type *type = ir_type_of(lowering->tiles, tile);
    int axis = (int)inst->imm[1], inner = inner_axis_of(lowering, tile);
    if (inner == axis || !is_tile(inst->type)) {
        reduce_along_rows(lowering, op, tile, axis);
        return;
    }
    const Buffer *result = result_buffer(lowering, inner - (inner > axis));
    fill_buffer_with(lowering, result, ir_identity(out, op, ir_element_type(out, type)));
    /* A step takes in several rows, in their order, so that the result is read and written less often. */
    Type bundles = *type;
    int rows = is_worth_bundling(lowering, tile, axis) ? BUNDLED_ROWS : 1;
    bundles.shape[axis] /= rows;
    Nest nest = open_nest(lowering, ir_shaped_like(out, type, &bundles), inner, VECTORISED);
    Index target = index_without_axis(nest.index, type->rank, axis);
    Value total = buffer_read(lowering, result, target.at), first = ir_with_int(out, OP_MUL, nest.index[axis], rows);
    for (int row = 0; row < rows; row++) {
        Index index = index_replacing(nest.index, axis, ir_with_int(out, OP_ADD, first, row));
        total = ir_binary(out, op, total, element_at(&lowering->elements, tile, index.at));
    }
    buffer_write(lowering, result, target.at, total);
    close_loops(lowering, &nest, 0);
}

static Value key_position(Function *out, const Inst *sort, const Value *index, int32_t length) {
    int axis = (int)sort->imm[0];
    Value row = flat_index(out, with_unit_axis(out, sort->type, axis), index_replacing(index, axis, ir_i32(out, 0)).at);
    return ir_binary(out, OP_ADD, ir_with_int(out, OP_MUL, row, length), index[axis]);
}

/* As integer keys, in rows that are padded to `length` with the largest. */
static void sort_by_keys(Lowering *lowering, const Inst *inst, int32_t length, int32_t count) {
    Function *out = lowering->out;
    ll_dtype key = key_dtype(inst);
    int inner = choose_inner_axis(inst->type, (int)inst->imm[0]);
    const Buffer *result = result_buffer(lowering, inner),
                 *keys = temporary_buffer(lowering, ir_type(out, key, 0, 1, &count), 0);
    if (count != inst->type->count)
        fill_buffer_with(lowering, keys, ir_int(out, ir_scalar_type(out, key), integer_max(key)));
    Nest nest = open_nest(lowering, inst->type, inner_axis_of(lowering, inst->operands[0]), VECTORISED);
    Value position = key_position(out, inst, nest.index, length);
    buffer_write(lowering, keys, &position,
                 key_of(out, element_at(&lowering->elements, inst->operands[0], nest.index), inst));
    close_loops(lowering, &nest, 0);
    IR(out, OP_CALL, .string = "sort_keys",
       OPERANDS(buffer_address(lowering, keys, first_index(lowering).at), ir_i32(out, count), ir_i32(out, length)));
    nest = open_nest(lowering, inst->type, inner, VECTORISED);
    position = key_position(out, inst, nest.index, length);
    buffer_write(lowering, result, nest.index, element_of_key(out, buffer_read(lowering, keys, &position), inst));
    close_loops(lowering, &nest, 0);
}

void lower_sort(Lowering *lowering) {
    Function *out = lowering->out;
    const Inst *inst = ir_inst(lowering->tiles, lowering->position);
    int axis = (int)inst->imm[0];
    int32_t length = 1;
    while (length < inst->type->shape[axis]) length *= 2;
    int32_t padded_count = inst->type->count / inst->type->shape[axis] * length;
    if (!lowering->plain && padded_count <= IR_MAX_ELEMENTS) {
        sort_by_keys(lowering, inst, length, padded_count);
        return;
    }
    const Buffer *result = result_buffer(lowering, axis);
    const Buffer *spare =
        temporary_buffer(lowering, ir_type(out, inst->type->dtype, 0, 1, &inst->type->shape[axis]), 0);
    fill_buffer(lowering, result, inst->operands[0]);
    Nest nest = open_outer_loops(lowering, inst->type, axis);
    IR(out, OP_CALL, .string = "sort",
       OPERANDS(buffer_address(lowering, result, nest.index), buffer_address(lowering, spare, &nest.index[axis]),
                ir_i32(out, inst->type->shape[axis]), ir_bool(out, inst->imm[1])));
    close_loops(lowering, &nest, 0);
}

void lower_histogram(Lowering *lowering) {
    Function *out = lowering->out;
    const Inst *inst = ir_inst(lowering->tiles, lowering->position);
    const Buffer *bins = result_buffer(lowering, 0);
    fill_buffer_with(lowering, bins, ir_i32(out, 0));
    Nest nest = open_outer_loops(lowering, ir_type_of(lowering->tiles, inst->operands[0]), -1);
    Value bin = element_at(&lowering->elements, inst->operands[0], nest.index);
    Value in_range =
        ir_binary(out, OP_LT, ir_cast(out, bin, LL_U32), ir_cast(out, ir_i32(out, inst->type->count), LL_U32));
    ir_unary(out, OP_IF, ir_and(out, in_range, element_at(&lowering->elements, inst->operands[1], nest.index)));
    buffer_write(lowering, bins, &bin, ir_binary(out, OP_ADD, buffer_read(lowering, bins, &bin), ir_i32(out, 1)));
    IR(out, OP_END);
    close_loops(lowering, &nest, 0);
}
