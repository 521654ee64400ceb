/* Walks the tile IR in order, and computes the tiles that are kept. */
#include "compiler/target/cuda/lower/lowering.h"

enum { MASK_SEARCH_DEPTH = 4 };

/* A condition on indices alone, on which the elements of a matrix between two products depend; or 0. */
static Value find_mask(const Lowering *lowering, Value value, int depth) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    if (!op_is(inst->op, MAP) || !depth) return 0;
    if (inst->op == OP_SELECT && is_computed_from_indices(lowering->plan, inst->operands[0])) return inst->operands[0];
    Value mask = 0;
    for (uint32_t slot = 0; slot < inst->operand_count && !mask; slot++)
        if (!lowering->plan->values[inst->operands[slot]].kept)
            mask = find_mask(lowering, inst->operands[slot], depth - 1);
    return mask;
}

static void compute_location(Lowering *lowering, Value target, Value source) {
    Sweep sweep;
    sweep_all(lowering, &sweep, lowering->plan->values[target].sweep);
    const Inst *inst = ir_inst(lowering->tiles, source);
    Value computed = source != target     ? swept_element(lowering, source)
                     : inst->op == OP_GET ? swept_element(lowering, inst->operands[0])
                                          : element_computed(&lowering->elements, source, sweep.index);
    write_location(lowering, target, sweep.index, computed);
    sweep_end(lowering);
}

/* Computes `source` in the layout of `target`, and keeps it there. Most tiles of a causal mask, or of one for the end
 * of a sequence, are true everywhere, and one test saves a comparison and a choice for each element. */
static void materialise(Lowering *lowering, Value target, Value source) {
    Function *code = lowering->code;
    const Type *type = ir_type_of(lowering->tiles, source);
    bool between_products = source == target && type->rank == 2 && lowering->plan->products &&
                            ir_inst(lowering->tiles, source)->region && lowering->locations[target].array;
    Value mask = between_products ? find_mask(lowering, source, MASK_SEARCH_DEPTH) : 0, region = code->region;
    begin_step(lowering);
    if (mask) {
        Box box = open_box(code, &lowering->facts, type->rank, type->shape);
        Value unmasked = true_everywhere(&box, element_at(&lowering->elements, mask, box.index));
        if (!ir_is_constant(code, unmasked, 0)) {
            ir_unary(code, OP_IF, unmasked);
            lowering->assumed = mask;
            compute_location(lowering, target, source);
            lowering->assumed = 0;
            IR(code, OP_ELSE);
        }
    }
    compute_location(lowering, target, source);
    close_to(lowering, region);
    finish_location(lowering, target);
}

static void lower_tile(Lowering *lowering, Value value) {
    if (!lowering->plan->values[value].kept) return;
    make_location(lowering, value);
    if (ir_inst(lowering->tiles, value)->op != OP_VAR) materialise(lowering, value, value);
}

/* Control flow, variables and arithmetic carry over as they are. */
void cuda_lower_scalar(Lowering *lowering, Value value) {
    Inst inst = *ir_inst(lowering->tiles, value);
    if (op_is(inst.op, VIEW)) {
        begin_step(lowering);
        lowering->scalars[value] = element_computed(&lowering->elements, value, NULL);
        return;
    }
    if (inst.op == OP_PROGRAM_ID && lowering->program_ids[inst.imm[0]]) {
        lowering->scalars[value] = lowering->program_ids[inst.imm[0]];
        return;
    }
    Value *operands = ARENA_NEW(lowering->arena, Value, inst.operand_count);
    for (uint32_t slot = 0; slot < inst.operand_count; slot++) {
        Value operand = inst.operands[slot];
        bool is_constant = ir_inst(lowering->tiles, operand)->op == OP_CONST;
        operands[slot] = is_constant ? element_at(&lowering->elements, operand, NULL) : lowering->scalars[operand];
    }
    inst.operands = operands;
    Value lowered = lowering->scalars[value] = ir_add(lowering->code, inst);
    if (inst.op == OP_VAR) assume_zeros(&lowering->facts, lowered, low_zeros(lowering->plan->facts, value));
}

static void lower_value(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    bool in_registers = lowering->plan->values[value].in_registers;
    switch (inst->op) {
    case OP_LOAD:
        if (!lowering->arguments) {
            cuda_lower_load(lowering, value);
            return;
        }
        note_access(lowering, NULL, false);
        break;
    case OP_STORE: cuda_lower_store(lowering, value); return;
    case OP_ATOMIC:
    case OP_CAS: cuda_lower_atomic(lowering, value); return;
    case OP_ASM: cuda_lower_assembly(lowering, value); return;
    case OP_BARRIER: return; /* accesses that could conflict are ordered anyway */
    case OP_REDUCE: cuda_lower_reduce(lowering, value); return;
    case OP_DOT:
        if (lowering->plan->values[value].product)
            cuda_lower_tensor_product(lowering, lowering->plan->values[value].product);
        else
            cuda_lower_dot(lowering, value);
        return;
    case OP_SORT: (in_registers ? cuda_sort_in_registers : cuda_sort_in_memory)(lowering, value); return;
    case OP_HISTOGRAM: cuda_lower_histogram(lowering, value); return;
    case OP_FOLD:
    case OP_SCAN: (in_registers ? cuda_combine_in_registers : cuda_combine_in_memory)(lowering, value); return;
    case OP_ARGUMENT: lowering->scalars[value] = lowering->arguments[inst->imm[0]]; return;
    case OP_RESULT: finish_location(lowering, value); return;
    case OP_ASSERT: cuda_lower_assert(lowering, value); return;
    case OP_PRINT: cuda_lower_print(lowering, value); return;
    case OP_FOR:
    case OP_LOOP:
        cuda_lower_scalar(lowering, value);
        heed_requests_to_stop(lowering, value);
        return;
    case OP_SET:
        if (!ir_type_of(lowering->tiles, inst->operands[0])->rank) break;
        materialise(lowering, inst->operands[0], inst->operands[1]);
        return;
    default: break;
    }
    if (inst->type && inst->type->rank)
        lower_tile(lowering, value);
    else
        cuda_lower_scalar(lowering, value);
}

void cuda_lower_range(Lowering *lowering, Value first, Value end) {
    for (Value value = first; value < end; value++) {
        const Inst *inst = ir_inst(lowering->tiles, value);
        lowering->code->site = inst->site;
        elements_forget(&lowering->elements);
        const Layout *layout = lowering->plan->values[value].sweep;
        if (layout && layout->rank)
            IR(lowering->code, OP_COMMENT,
               .string = SAY(lowering, "%s, layout %s", op_info[inst->op].text, layout_text(lowering->arena, layout)));
        note_placement(lowering, value);
        bool pipelined = lowering->plan->values[value].pipeline;
        (pipelined ? cuda_lower_pipelined_loop : lower_value)(lowering, value);
        stage_hoisted_factors(lowering, value);
        if (pipelined || op_is(inst->op, COMBINES)) value = inst->end;
    }
    elements_forget(&lowering->elements);
}
