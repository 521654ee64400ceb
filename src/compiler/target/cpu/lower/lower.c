/* Walks the tile IR in order. Scalars and control flow are copied; each sink becomes a loop nest. */
#include "compiler/passes/passes.h"
#include "compiler/target/cpu/lower/lowering.h"

static Value kept_element(Elements *elements, Value value, const Value *index) {
    Lowering *lowering = (Lowering *)elements;
    const TilePlan *plan = &lowering->plans[value];
    const Inst *inst = ir_inst(lowering->tiles, value);
    if (!is_tile(inst->type)) return inst->op == OP_CONST ? 0 : lowering->scalars[value];
    if (plan->kept && plan->filled_at != lowering->position)
        return buffer_read(lowering, lowering->buffers[value], index);
    if (!plan->kept && inst->op == OP_LOAD && ir_inst(lowering->tiles, lowering->position)->op == OP_ATOMIC) {
        /* Folded into the atomic's arithmetic, its fault would be put down to that line, which reads memory too. */
        Value load = element_computed(elements, value, index);
        lowering->out->insts[load].imm[1] = 1;
        return load;
    }
    if (!plan->kept) return 0;
    Value element = element_computed(elements, value, index);
    buffer_write(lowering, lowering->buffers[value], index, element);
    return element;
}

const Buffer *result_buffer(Lowering *lowering, int inner_axis) {
    Value value = lowering->position;
    const TilePlan *plan = &lowering->plans[value];
    if (plan->location) return lowering->buffers[value] = lowering->buffers[plan->location];
    return lowering->buffers[value] =
               new_buffer(lowering, ir_type_of(lowering->tiles, value), inner_axis, value, plan->live_until);
}

static void lower_assert(Lowering *lowering, Value condition) {
    const Type *type = ir_type_of(lowering->tiles, condition);
    Value holds = ir_accumulator(lowering->out, OP_AND, type);
    Nest nest = open_nest(lowering, type, inner_axis_of(lowering, condition), VECTORISED);
    IR(lowering->out, OP_ACCUMULATE, OPERANDS(holds, element_at(&lowering->elements, condition, nest.index)),
       .imm = {OP_AND});
    close_loops(lowering, &nest, 0);
    ir_unary(lowering->out, OP_ASSERT, ir_get(lowering->out, holds));
}

static void lower_print(Lowering *lowering, const Inst *print) {
    if (!print->operand_count) print_element(lowering->out, print, 0, 0, NULL, 0);
    for (uint32_t slot = 0; slot < print->operand_count; slot++) {
        const Type *type = ir_type_of(lowering->tiles, print->operands[slot]);
        Nest nest = open_outer_loops(lowering, type, -1);
        print_element(lowering->out, print, slot, type->rank, nest.index,
                      element_at(&lowering->elements, print->operands[slot], nest.index));
        close_loops(lowering, &nest, 0);
    }
}

static void copy_variable(Lowering *lowering, const Buffer *variable) {
    const Buffer *copy = result_buffer(lowering, variable->inner_axis);
    if (copy == variable) return;
    Nest nest = open_nest(lowering, copy->type, copy->inner_axis, VECTORISED);
    buffer_write(lowering, copy, nest.index, buffer_read(lowering, variable, nest.index));
    close_loops(lowering, &nest, 0);
}

static void lower_tile(Lowering *lowering, const Inst *inst) {
    Value value = lowering->position;
    const TilePlan *plan = &lowering->plans[value];
    switch (inst->op) {
    case OP_VAR: break;
    case OP_GET: copy_variable(lowering, lowering->buffers[inst->operands[0]]); break;
    case OP_ATOMIC:
    case OP_CAS: lower_atomic(lowering); break;
    default:
        if (plan->transposed) {
            lower_transposed(lowering);
            break;
        }
        if (plan->kept) result_buffer(lowering, inner_axis_of(lowering, value));
        if (plan->kept && plan->filled_at == value) fill_buffer(lowering, lowering->buffers[value], value);
    }
}

static Value lower_scalar(Lowering *lowering, const Inst *inst) {
    if (op_is(inst->op, ELEMENTWISE) || (inst->op >= OP_IOTA && inst->op <= OP_TAKE)) {
        Nest nest = open_outer_loops(lowering, inst->type, -1);
        return element_computed(&lowering->elements, lowering->position, nest.index);
    }
    if (inst->op >= OP_UNKNOWN)
        ir_fail(lowering->out, LL_BAD_KERNEL, "'%s' belongs to lowered code", op_info[inst->op].text);
    Inst copy = *inst;
    Value operands[3];
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        operands[slot] = lowering->scalars[inst->operands[slot]];
    copy.operands = operands;
    if (inst->type) copy.type = ir_element_type(lowering->out, inst->type);
    return ir_add(lowering->out, copy);
}

static void lower_inst(Lowering *lowering) {
    Value value = lowering->position;
    const Inst *inst = ir_inst(lowering->tiles, value);
    switch (inst->op) {
    case OP_STORE: lower_stores(lowering); break;
    case OP_ASSERT: lower_assert(lowering, inst->operands[0]); break;
    case OP_PRINT: lower_print(lowering, inst); break;
    case OP_HOST: lower_host_call(lowering); break;
    case OP_REDUCE: lower_reduce(lowering); break;
    case OP_DOT: lower_dot(lowering); break;
    case OP_SORT: lower_sort(lowering); break;
    case OP_HISTOGRAM: lower_histogram(lowering); break;
    case OP_FOLD:
    case OP_SCAN: lower_fold_or_scan(lowering); return;
    case OP_RESULT: lowering->buffers[value] = lowering->results[inst->operands[0]][inst->imm[0]]; break;
    case OP_LIMIT:
        lowering->limit = lowering->scalars[inst->operands[0]];
        lowering->limited_length = (int32_t)inst->imm[0];
        return;
    case OP_ARGUMENT:
    case OP_YIELD: return;
    default:
        if (is_tile(inst->type)) {
            lower_tile(lowering, inst);
        } else if (inst->op == OP_SET && is_tile(ir_type_of(lowering->tiles, inst->operands[0]))) {
            const Buffer *variable = lowering->buffers[inst->operands[0]];
            if (lowering->buffers[inst->operands[1]] != variable) fill_buffer(lowering, variable, inst->operands[1]);
        } else {
            lowering->scalars[value] = lower_scalar(lowering, inst);
        }
        return;
    }
    /* The operations on whole tiles leave even one element in a buffer. */
    if (lowering->buffers[value] && !is_tile(inst->type))
        lowering->scalars[value] =
            buffer_read(lowering, lowering->buffers[value], open_outer_loops(lowering, inst->type, -1).index);
}

void lower_range(Lowering *lowering, Value first, Value end) {
    for (Value value = first; value < end; value++) {
        const Inst *inst = ir_inst(lowering->tiles, value);
        lowering->position = value;
        lowering->out->site = inst->site;
        if (inst->op == OP_FOR) start_panels(lowering);
        close_windows_in_the_way(lowering);
        lower_inst(lowering);
        if (inst->op == OP_END) finish_panels(lowering);
        if (op_is(inst->op, COMBINES)) value = inst->end;
    }
}

const Function *lower_to_loops(const Function *function, Compilation *compilation) {
    const CompileOptions *options = compilation->options;
    Compiled *compiled = &compilation->result;
    compiled->source.in_any_order = !ir_has(function, OP_LOOP);
    compiled->private_slots = options->plain || options->shares_memory ? 0 : find_lockable_slots(function);
    Arena *arena = &function->context->arena;
    Function *out = ir_function(function->context, function->name);
    Facts tile_facts = {function};
    Lowering lowering = {
        .elements = {function, out, kept_element},
        .tiles = function,
        .out = out,
        .plans = plan_tiles(function, &tile_facts, options->plain),
        .facts = {out},
        .ranges = {function, out, &tile_facts, measure_tile, &lowering},
        .plain = options->plain,
        .uses_locks = compiled->private_slots != 0,
        .target = options->target,
        .scalars = ARENA_NEW(arena, Value, function->count),
        .buffers = ARENA_NEW(arena, const Buffer *, function->count),
        .results = ARENA_NEW(arena, const Buffer **, function->count),
    };
    compiled->source.window_count = plan_windows(&lowering);
    compiled->source.zeroed_bytes = plan_panels(&lowering);
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        const TilePlan *plan = &lowering.plans[value];
        if (inst->op == OP_VAR && is_tile(inst->type))
            lowering.buffers[value] =
                new_buffer(&lowering, inst->type, inner_axis_of(&lowering, value), plan->live_from, plan->live_until);
    }
    lower_range(&lowering, 1, function->count);
    out->param_count = function->param_count;
    compiled->source.scratch_bytes = lowering.scratch_bytes;
    return out;
}
