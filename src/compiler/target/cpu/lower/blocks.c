/* Asks the analysis about tiles of addresses, and gives it the values that it cannot derive. */
#include "compiler/analysis/forms.h"
#include "compiler/target/cpu/lower/lowering.h"

Range measure_tile(Ranges *ranges, Value value, bool must) {
    Lowering *lowering = ranges->asker;
    Function *out = lowering->out;
    const Type *tile = ir_type_of(lowering->tiles, value), *type = ir_scalar_type(out, type_storage(tile));
    if (!is_tile(tile)) return range_between(out, lowering->scalars[value], lowering->scalars[value]);
    if (ir_inst(lowering->tiles, value)->op == OP_IOTA)
        return range_between(out, ir_i32(out, 0), ir_with_int(out, OP_SUB, axis_end(lowering, tile->count), 1));
    if (!must && !lowering->plans[value].kept) return (Range){0};
    Value least = ir_accumulator(lowering->out, OP_MIN, type), most = ir_accumulator(lowering->out, OP_MAX, type);
    Nest nest = open_nest(lowering, tile, inner_axis_of(lowering, value), tile->count > 32 ? VECTORISED : IN_ORDER);
    Value element = ir_bitcast(out, element_at(&lowering->elements, value, nest.index), type->dtype);
    IR(out, OP_ACCUMULATE, OPERANDS(least, element), .imm = {OP_MIN});
    IR(out, OP_ACCUMULATE, OPERANDS(most, element), .imm = {OP_MAX});
    close_loops(lowering, &nest, 0);
    Value low = ir_get(out, least);
    return range_between(out, low, ir_get(out, most));
}

static bool is_made_of_indices(const TilePlan *plan) { return plan->index_cost && !plan->spreads_data; }

bool find_block(Lowering *lowering, Value addresses, int inner_axis, Value mask, Block *block) {
    Function *out = lowering->out;
    const Type *type = ir_type_of(lowering->tiles, addresses);
    if (lowering->plans[addresses].contiguous_axis != inner_axis || !is_made_of_indices(&lowering->plans[addresses]) ||
        (mask && !is_made_of_indices(&lowering->plans[mask])))
        return false;
    elements_forget(&lowering->elements);
    Box box = open_box(out, &lowering->facts, type->rank, type->shape);
    Form form = form_of(&box, element_at(&lowering->elements, addresses, box.index));
    Value live = mask ? true_everywhere(&box, element_at(&lowering->elements, mask, box.index)) : ir_bool(out, true);
    for (int axis = 0; axis < type->rank && mask; axis++)
        live = ir_and(out, live, ir_with_int(out, OP_EQ, axis_end(lowering, type->shape[axis]), type->shape[axis]));
    if (!form.holds) return false;
    *block = (Block){.first = ir_bitcast(out, form.first, LL_I64)};
    for (int axis = 0; axis < type->rank; axis++) block->strides[axis] = step_along(&box, form, axis);
    Value is_dense = ir_with_int(out, OP_EQ, block->strides[inner_axis], type_pointee_size(type));
    block->holds = ir_and(out, ir_and(out, form.holds, live), is_dense);
    return !ir_is_constant(out, block->holds, 0);
}
