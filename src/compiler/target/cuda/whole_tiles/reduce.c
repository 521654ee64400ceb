/* Reductions: over a thread's own slots, then across the warp by shuffles, then across warps through memory. */
#include "compiler/target/cuda/lower/lowering.h"

enum { LANE_MASK = WARP_SIZE - 1, FEW_WARPS = 8, FEW_READS = 16 };

/* Both partners of an exchange get the same bits, so every thread ends with the same result. */
static Value across_lanes(Lowering *lowering, Op op, Value partial, uint32_t lanes) {
    for (int bit = WARP_SIZE / 2; bit; bit /= 2) {
        if (!(lanes & (uint32_t)bit)) continue;
        Value other = DO(lowering, OP_FROM_PARTNER, partial, ir_i32(lowering->code, bit));
        partial = ir_binary(lowering->code, op, partial, other);
    }
    return partial;
}

static void result_index(const Sweep *sweep, int axis, Value *index) {
    for (int kept = 0; kept < sweep->layout->rank - 1; kept++) index[kept] = sweep->index[kept + (kept >= axis)];
}

/* Leaves the loops of the other axes open. */
static Value within_warp(Lowering *lowering, const Inst *inst, Sweep *sweep, const Layout *layout) {
    Function *code = lowering->code;
    Op op = (Op)inst->imm[0];
    int axis = (int)inst->imm[1], run = axis_run(&layout->axes[axis]);
    sweep_begin(lowering, sweep, layout, axis, run < VECTOR_BYTES ? run : VECTOR_BYTES);
    sweep_axes(lowering, ~(1U << axis));
    Value identity = ir_identity(code, op, ir_element_type(code, inst->type));
    Value total = var_new(lowering, identity), region = code->region;
    sweep_axes(lowering, 1U << axis);
    sweep_lanes(lowering);
    Value term = ir_select(code, sweep_valid(lowering), swept_element(lowering, inst->operands[0]), identity);
    var_set(lowering, total, ir_binary(code, op, var_get(lowering, total), term));
    close_to(lowering, region);
    sweep->inner = NO_AXIS;
    sweep->index[axis] = 0;
    return across_lanes(lowering, op, var_get(lowering, total), axis_thread_mask(&layout->axes[axis]) & LANE_MASK);
}

/* With many results to a thread, each is summed by one thread and then read by all that want it. */
static Value shared_out(Lowering *lowering, const Inst *inst, Sweep *sweep, Value partial, uint32_t warp_mask,
                        Value writes) {
    Function *code = lowering->code;
    Op op = (Op)inst->imm[0];
    int axis = (int)inst->imm[1], warps = 1 << __builtin_popcount(warp_mask), count = inst->type->count;
    Buffer *partials = new_flat_buffer(lowering, inst->type, (int64_t)count * warps),
           *totals = new_flat_buffer(lowering, inst->type, count);
    Value index[IR_MAX_RANK];
    result_index(sweep, axis, index);
    Value at = times_plus(lowering, thread_bits(lowering, warp_mask), count, flat_index(code, inst->type, index));
    buffer_set(lowering, partials, &at, writes, partial);
    sweep_rewind(lowering);

    begin_step(lowering);
    Value item = deal_out(lowering, count), region = code->region;
    Value total = var_new(lowering, ir_identity(code, op, ir_type_of(code, partial)));
    at = times_plus(lowering, open_repeat(lowering, warps, 0), count, item);
    var_set(lowering, total, ir_binary(code, op, var_get(lowering, total), buffer_get(lowering, partials, &at)));
    close_to(lowering, region);
    buffer_set(lowering, totals, &item, ir_bool(code, true), var_get(lowering, total));
    sweep_rewind(lowering);

    begin_step(lowering);
    sweep_axes(lowering, ~(1U << axis));
    result_index(sweep, axis, index);
    at = flat_index(code, inst->type, index);
    return buffer_get(lowering, totals, &at);
}

/* Moves on to a new step, with the same loops open. */
static Value across_warps(Lowering *lowering, const Inst *inst, Sweep *sweep, Value partial) {
    Function *code = lowering->code;
    Op op = (Op)inst->imm[0];
    int axis = (int)inst->imm[1];
    uint32_t threads = axis_thread_mask(&sweep->layout->axes[axis]), warp_mask = threads & ~(uint32_t)LANE_MASK;
    int warps = 1 << __builtin_popcount(warp_mask);
    uint32_t lanes = warps > FEW_WARPS ? threads & LANE_MASK : 0;
    while (1 << __builtin_popcount(lanes) > warps) lanes &= lanes - 1;
    int each = warps >> __builtin_popcount(lanes);
    Value writes = is_owner(lowering, layout_thread_mask(sweep->layout) & ~(threads & LANE_MASK));
    writes = both_true(lowering, writes, sweep_valid(lowering));
    if (layout_slots(sweep->layout) / sweep->layout->axes[axis].slots * each > FEW_READS && warps > 2)
        return shared_out(lowering, inst, sweep, partial, warp_mask, writes);
    Buffer *partials = new_flat_buffer(lowering, inst->type, (int64_t)inst->type->count * warps);
    Value index[IR_MAX_RANK];
    result_index(sweep, axis, index);
    Value at = times_plus(lowering, flat_index(code, inst->type, index), warps, thread_bits(lowering, warp_mask));
    buffer_set(lowering, partials, &at, writes, partial);
    sweep_rewind(lowering);

    begin_step(lowering);
    sweep_axes(lowering, ~(1U << axis));
    result_index(sweep, axis, index);
    Value first = times_plus(lowering, thread_bits(lowering, lanes), each,
                             with_constant(lowering, OP_MUL, flat_index(code, inst->type, index), warps));
    Value total = var_new(lowering, ir_identity(code, op, ir_type_of(code, partial))), region = code->region;
    at = ir_binary(code, OP_ADD, first, open_repeat(lowering, each, 0));
    var_set(lowering, total, ir_binary(code, op, var_get(lowering, total), buffer_get(lowering, partials, &at)));
    close_to(lowering, region);
    return across_lanes(lowering, op, var_get(lowering, total), lanes);
}

void cuda_lower_reduce(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const Layout *layout = lowering->plan->values[value].sweep;
    int axis = (int)inst->imm[1];
    Sweep sweep;
    Value index[IR_MAX_RANK];
    begin_step(lowering);
    make_home(lowering, value);
    Value total = within_warp(lowering, inst, &sweep, layout);
    if (axis_thread_mask(&layout->axes[axis]) >= WARP_SIZE) total = across_warps(lowering, inst, &sweep, total);
    result_index(&sweep, axis, index);
    write_home(lowering, value, index, total);
    sweep_end(lowering);
    finish_home(lowering, value);
}
