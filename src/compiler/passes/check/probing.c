#include "compiler/passes/check/probing.h"

/* Comes last, so that no pass takes the loads of the functions' addresses for the kernel's own. */
static Function *link_calls(const Function *function) {
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        Value *operands = (Value *)inst.operands;
        if (inst.op == OP_HOST)
            operands[0] =
                read_word(rewrite.new, operands[FRAME_HEADER], (size_t)ir_inst(rewrite.new, operands[0])->imm[0]);
        rewrite.map[value] = ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}

Function *instrument(const Function *function, unsigned checks, CheckPlan *plan) {
    if (function->region) ir_fail(function, LL_INVALID, "the kernel has a region that was never ended");
    *plan = (CheckPlan){checks, function->param_count};
    Prober prober = {plan};
    const Function *checked = remove_dead_values(simplify_variables(remove_dead_values(function)));
    checked = report_faults(&prober, checked, FOUND_DIVISION_BY_ZERO);
    if (checks & CHECK_WIDE_REMAINDERS) checked = report_faults(&prober, checked, FOUND_WIDE_REMAINDER);
    if (checks & CHECK_NON_FINITE) checked = report_faults(&prober, checked, FOUND_NON_FINITE);
    return link_calls(guard_accesses(&prober, checked));
}

int64_t add_probe(Prober *prober, const Function *function, const Type *lanes, Probe probe) {
    CheckPlan *plan = prober->plan;
    plan->probes = arena_grow(&function->context->arena, plan->probes, &prober->probe_capacity, plan->probe_count + 1,
                              sizeof probe);
    probe.site = function->site;
    probe.rank = lanes->rank;
    probe.shape = lanes->shape;
    probe.count = lanes->count;
    plan->probes[plan->probe_count] = probe;
    return plan->probe_count++;
}

Value header_address(const Prober *prober, Function *function) {
    return IR(function, OP_PARAM, .type = ir_scalar_type(function, LL_I64), .imm = {prober->plan->slot_count, 1});
}

Value read_word(Function *function, Value address, size_t offset) {
    Value pointer = IR(function, OP_BITCAST, .type = ir_type(function, LL_I64, 1, 0, NULL),
                       OPERANDS(ir_with_int(function, OP_ADD, address, (int64_t)offset)));
    return IR(function, OP_LOAD, OPERANDS(pointer, ir_bool(function, true), ir_i64(function, 0)));
}

static Value program_number(Function *function) {
    Value number = ir_i64(function, 0);
    for (int axis = 2; axis >= 0; axis--) {
        Value count = ir_cast(function, IR(function, OP_NUM_PROGRAMS, .imm = {axis}), LL_I64);
        Value id = ir_cast(function, IR(function, OP_PROGRAM_ID, .imm = {axis}), LL_I64);
        number = ir_binary(function, OP_ADD, ir_binary(function, OP_MUL, number, count), id);
    }
    return number;
}

Value call_checker(const Prober *prober, Function *function, size_t offset, int64_t probe, const Type *result,
                   const Value *lanes, uint32_t lane_count) {
    Value *operands = ARENA_NEW(&function->context->arena, Value, FRAME_LANES + lane_count);
    operands[0] = ir_i64(function, (int64_t)offset); /* until link_calls */
    operands[FRAME_HEADER] = header_address(prober, function);
    operands[FRAME_PROBE] = ir_i64(function, probe);
    operands[FRAME_PROGRAM] = program_number(function);
    for (uint32_t slot = 0; slot < lane_count; slot++) operands[FRAME_LANES + slot] = lanes[slot];
    const Type *row = ir_type(function, result->dtype, 0, result->rank > 0, &result->count);
    Value given = IR(function, OP_HOST, .type = row, .operands = operands, .operand_count = FRAME_LANES + lane_count);
    return row == result ? given : IR(function, OP_RESHAPE, .type = result, OPERANDS(given));
}

Value reduce_all(Function *function, Op op, Value value) {
    while (ir_inst(function, value)->op == OP_BROADCAST || ir_inst(function, value)->op == OP_RESHAPE)
        value = ir_inst(function, value)->operands[0];
    while (ir_type_of(function, value)->rank) value = IR(function, OP_REDUCE, OPERANDS(value), .imm = {op, 0});
    return value;
}
