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

static Index result_index(const Inst *inst, const Sweep *sweep) {
    return index_without_axis(sweep->index, sweep->layout->rank, (int)inst->imm[1]);
}

/* Starts a step with the loops of the other axes open, and gives the result's place in a flat buffer. */
static Value sweep_results(Lowering *lowering, const Inst *inst, Sweep *sweep) {
    sweep_rewind(lowering);
    begin_step(lowering);
    sweep_axes(lowering, ~(1U << inst->imm[1]));
    return flat_index(lowering->code, inst->type, result_index(inst, sweep).at);
}

static Value total_of(Lowering *lowering, const Inst *inst, Buffer *partials, Value first, int count, int stride) {
    Function *code = lowering->code;
    Value total = ir_accumulator(code, (Op)inst->imm[0], inst->type), region = code->region;
    Value at = times_plus(lowering, open_repeat(lowering, count, 0), stride, first);
    Value term = buffer_get(lowering, partials, &at);
    ir_set(code, total, ir_binary(code, (Op)inst->imm[0], ir_get(code, total), term));
    close_to(lowering, region);
    return ir_get(code, total);
}

/* Leaves the loops of the other axes open. */
static Value within_warp(Lowering *lowering, const Inst *inst, Sweep *sweep, const Layout *layout) {
    Function *code = lowering->code;
    Op op = (Op)inst->imm[0];
    int axis = (int)inst->imm[1], run = axis_run(&layout->axes[axis]);
    sweep_begin(lowering, sweep, layout, axis, run < VECTOR_BYTES ? run : VECTOR_BYTES);
    sweep_axes(lowering, ~(1U << axis));
    Value identity = ir_identity(code, op, ir_element_type(code, inst->type));
    Value total = ir_variable(code, identity), region = code->region;
    sweep_axes(lowering, 1U << axis);
    sweep_lanes(lowering);
    Value term = ir_select(code, sweep_valid(lowering), swept_element(lowering, inst->operands[0]), identity);
    ir_set(code, total, ir_binary(code, op, ir_get(code, total), term));
    close_to(lowering, region);
    sweep->inner = NO_AXIS;
    sweep->index[axis] = 0;
    return across_lanes(lowering, op, ir_get(code, total), axis_thread_mask(&layout->axes[axis]) & LANE_MASK);
}

/* Moves on to a new step, with the same loops open. */
static Value across_warps(Lowering *lowering, const Inst *inst, Sweep *sweep, Value partial) {
    Function *code = lowering->code;
    int axis = (int)inst->imm[1], count = inst->type->count;
    uint32_t threads = axis_thread_mask(&sweep->layout->axes[axis]), warp_mask = threads & ~(uint32_t)LANE_MASK;
    int warps = 1 << __builtin_popcount(warp_mask);
    uint32_t lanes = warps > FEW_WARPS ? threads & LANE_MASK : 0;
    while (1 << __builtin_popcount(lanes) > warps) lanes &= lanes - 1;
    int each = warps >> __builtin_popcount(lanes);
    Value writes = is_owner(lowering, layout_thread_mask(sweep->layout) & ~(threads & LANE_MASK));
    writes = ir_and(code, writes, sweep_valid(lowering));
    /* With many results to a thread, each is summed by one thread and then read by all that want it. */
    bool is_shared_out = layout_slots(sweep->layout) / sweep->layout->axes[axis].slots * each > FEW_READS && warps > 2;
    Buffer *partials = new_flat_buffer(lowering, inst->type, (int64_t)count * warps);
    Value place = flat_index(code, inst->type, result_index(inst, sweep).at), warp = thread_bits(lowering, warp_mask);
    Value at = is_shared_out ? times_plus(lowering, warp, count, place) : times_plus(lowering, place, warps, warp);
    buffer_set(lowering, partials, &at, writes, partial);
    if (!is_shared_out) {
        place = ir_with_int(code, OP_MUL, sweep_results(lowering, inst, sweep), warps);
        Value first = times_plus(lowering, thread_bits(lowering, lanes), each, place);
        return across_lanes(lowering, (Op)inst->imm[0], total_of(lowering, inst, partials, first, each, 1), lanes);
    }
    Buffer *totals = new_flat_buffer(lowering, inst->type, count);
    sweep_rewind(lowering);
    begin_step(lowering);
    Value item = deal_out(lowering, count);
    buffer_set(lowering, totals, &item, ir_bool(code, true), total_of(lowering, inst, partials, item, warps, count));
    place = sweep_results(lowering, inst, sweep);
    return buffer_get(lowering, totals, &place);
}

void cuda_lower_reduce(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const Layout *layout = lowering->plan->values[value].sweep;
    int axis = (int)inst->imm[1];
    Sweep sweep;
    begin_step(lowering);
    make_location(lowering, value);
    Value total = within_warp(lowering, inst, &sweep, layout);
    if (axis_thread_mask(&layout->axes[axis]) >= WARP_SIZE) total = across_warps(lowering, inst, &sweep, total);
    write_location(lowering, value, result_index(inst, &sweep).at, total);
    sweep_end(lowering);
    finish_location(lowering, value);
}
