/* Lowers a fold or a scan with the user's own function, one step along its axis at a time. */

#include "compiler/target/cpu/lower/lowering.h"

/* Copies the user's function here, on `arguments`, and leaves what it yields at the start of them. */
static void apply_function(Lowering *lowering, Value opener, Value *arguments) {
    const Function *tiles = lowering->tiles;
    Value end = ir_inst(tiles, opener)->end;
    for (Value value = opener; value < end; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (inst->op == OP_ARGUMENT) lowering->scalars[value] = arguments[inst->imm[0]];
    }
    lower_range(lowering, opener + 1, end);
    lowering->position = opener;
    const Inst *yield = ir_inst(tiles, end - 1);
    for (uint32_t slot = 0; slot < yield->operand_count; slot++)
        arguments[slot] = lowering->scalars[yield->operands[slot]];
}

static bool is_straight_line(const Function *tiles, Value opener) {
    for (Value value = opener + 1; value < ir_inst(tiles, opener)->end - 1; value++)
        if (!op_is(ir_inst(tiles, value)->op, PURE)) return false;
    return true;
}

typedef struct {
    Lowering *lowering;
    const Inst *inst;
    const Type *type;
    int axis, first, step;
    const Buffer **results;
    Value *arguments; /* the running values, then the next elements */
} Combining;

static Index result_index(const Combining *work, const Nest *nest, Value position) {
    return work->inst->op == OP_SCAN ? index_replacing(nest->index, work->axis, position)
                                     : index_without_axis(nest->index, work->type->rank, work->axis);
}

static void read_elements(const Combining *work, const Nest *nest, Value position, Value *elements) {
    for (uint32_t slot = 0; slot < work->inst->operand_count; slot++)
        elements[slot] = element_at(&work->lowering->elements, work->inst->operands[slot],
                                    index_replacing(nest->index, work->axis, position).at);
}

static void write_results(const Combining *work, const Nest *nest, Value position) {
    for (uint32_t slot = 0; slot < work->inst->operand_count; slot++)
        buffer_write(work->lowering, work->results[slot], result_index(work, nest, position).at, work->arguments[slot]);
}

static void start(const Combining *work, const Nest *nest) {
    Value first = ir_i32(work->lowering->out, work->first);
    read_elements(work, nest, first, work->arguments);
    write_results(work, nest, first);
}

static Value open_steps(const Combining *work) {
    Function *out = work->lowering->out;
    int stop = work->first + work->step * work->type->shape[work->axis];
    return IR(out, OP_FOR, OPERANDS(ir_i32(out, work->first + work->step), ir_i32(out, stop), ir_i32(out, work->step)),
              .string = loop_purpose(work->lowering));
}

static void advance(const Combining *work, const Nest *nest, Value position) {
    read_elements(work, nest, position, work->arguments + work->inst->operand_count);
    apply_function(work->lowering, work->lowering->position, work->arguments);
    write_results(work, nest, position);
}

/* The other axes fill the vectors, and the running values stay in the results. */
static void combine_slices(const Combining *work, const Type *slice, int inner) {
    Lowering *lowering = work->lowering;
    Nest nest = open_nest(lowering, slice, inner, VECTORISED);
    start(work, &nest);
    close_loops(lowering, &nest, 0);
    Value here = open_steps(work), before = ir_with_int(lowering->out, OP_SUB, here, work->step);
    nest = open_nest(lowering, slice, inner, VECTORISED);
    for (uint32_t slot = 0; slot < work->inst->operand_count; slot++)
        work->arguments[slot] = buffer_read(lowering, work->results[slot], result_index(work, &nest, before).at);
    advance(work, &nest, here);
    close_loops(lowering, &nest, 0);
    IR(lowering->out, OP_END);
}

/* Scalar code, with the running values in registers. */
static void combine_rows(const Combining *work) {
    Function *out = work->lowering->out;
    uint32_t count = work->inst->operand_count;
    Value *running = ARENA_NEW(&out->context->arena, Value, count);
    Nest nest = open_outer_loops(work->lowering, work->type, work->axis);
    start(work, &nest);
    for (uint32_t slot = 0; slot < count; slot++) running[slot] = ir_variable(out, work->arguments[slot]);
    Value here = open_steps(work);
    nest.depth++;
    for (uint32_t slot = 0; slot < count; slot++) work->arguments[slot] = ir_get(out, running[slot]);
    advance(work, &nest, here);
    for (uint32_t slot = 0; slot < count; slot++) ir_set(out, running[slot], work->arguments[slot]);
    close_loops(work->lowering, &nest, 0);
}

/* If the function of a scan is one operation that may be done in any order: that. */
static Op sole_operation(const Function *tiles, Value opener) {
    const Inst *scan = ir_inst(tiles, opener), *result = ir_inst(tiles, ir_inst(tiles, scan->end - 1)->operands[0]);
    if (scan->op != OP_SCAN || scan->operand_count != 1 || !op_is(result->op, ASSOCIATES) ||
        type_is_bool(result->type) || !is_straight_line(tiles, opener) || result->operands[0] == result->operands[1])
        return OP_NONE;
    return ir_inst(tiles, result->operands[0])->op == OP_ARGUMENT &&
                   ir_inst(tiles, result->operands[1])->op == OP_ARGUMENT
               ? result->op
               : OP_NONE;
}

/* The axis of the scan fills the vectors. */
static void scan_rows(const Combining *work, Op op) {
    Lowering *lowering = work->lowering;
    Function *out = lowering->out;
    Nest nest = open_outer_loops(lowering, work->type, work->axis);
    Value total = ir_accumulator(lowering->out, op, work->type);
    open_inner_loop(lowering, &nest, work->type, work->axis, VECTORISED);
    Value position =
        ir_with_int(out, OP_ADD, ir_with_int(out, OP_MUL, nest.index[work->axis], work->step), work->first);
    read_elements(work, &nest, position, work->arguments);
    work->arguments[0] = IR(out, OP_RUNNING, OPERANDS(total, work->arguments[0]), .imm = {op});
    write_results(work, &nest, position);
    close_loops(lowering, &nest, 0);
}

void lower_fold_or_scan(Lowering *lowering) {
    Function *out = lowering->out;
    Value opener = lowering->position;
    const Inst *inst = ir_inst(lowering->tiles, opener);
    const Type *type = ir_type_of(lowering->tiles, inst->operands[0]);
    int axis = (int)inst->imm[0], layout = inner_axis_of(lowering, inst->operands[0]);
    Combining work = {lowering, inst, type, axis, inst->imm[1] ? type->shape[axis] - 1 : 0, inst->imm[1] ? -1 : 1};
    work.arguments = ARENA_NEW(&out->context->arena, Value, 2 * (size_t)inst->operand_count);
    work.results = lowering->results[opener] = ARENA_NEW(&out->context->arena, const Buffer *, inst->operand_count);
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        const Type *result = ir_type_of(lowering->tiles, inst->operands[slot]);
        if (inst->op == OP_FOLD) result = ir_without_axis(out, result, axis);
        work.results[slot] = new_buffer(lowering, result, inst->op == OP_SCAN ? layout : choose_inner_axis(result, -1),
                                        opener, lowering->plans[opener].live_until);
    }
    const Type *slice = with_unit_axis(out, type, axis);
    int inner = choose_inner_axis(slice, layout);
    Op op = lowering->plain || layout != axis ? OP_NONE : sole_operation(lowering->tiles, opener);
    if (op)
        scan_rows(&work, op);
    else if (slice->shape[inner] >= 8 && !lowering->plain && is_straight_line(lowering->tiles, opener))
        combine_slices(&work, slice, inner);
    else
        combine_rows(&work);
}
