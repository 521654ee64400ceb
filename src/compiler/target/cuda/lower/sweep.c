/* Loops over a thread's slots. Those over tiles in registers are marked for unrolling, so the source stays short. */
#include "compiler/target/cuda/lower/lowering.h"

void begin_step(Lowering *lowering) {
    if (!lowering->arguments) lowering->step = IR(lowering->code, OP_BARRIER);
}

void note_access(Lowering *lowering, Buffer *buffer, bool writes) {
    const Touch *last = lowering->touches;
    if (last && last->step == lowering->step && last->buffer == buffer && last->writes == writes) return;
    Touch *added = ARENA_NEW(lowering->arena, Touch, 1);
    *added = (Touch){lowering->step, buffer, writes, last};
    lowering->touches = added;
    if (!buffer) return;
    if (!buffer->first) buffer->first = lowering->step;
    buffer->last = lowering->step;
}

Value index_of_slot(Lowering *lowering, const AxisLayout *axis, Value slot) {
    Value from_thread = ir_i32(lowering->code, 0), from_slot = from_thread;
    for (int bit = 0, length = 1; bit < axis->bit_count; bit += length) {
        int source = axis->source[bit];
        for (length = 1; bit + length < axis->bit_count; length++)
            if (axis->source[bit + length] != (source == FROM_SLOT ? FROM_SLOT : source + length)) break;
        uint32_t field = (1U << length) - 1;
        if (source != FROM_SLOT) {
            from_thread = times_plus(lowering, thread_bits(lowering, field << source), 1 << bit, from_thread);
            continue;
        }
        from_slot = times_plus(lowering, ir_with_int(lowering->code, OP_AND, slot, field), 1 << bit, from_slot);
        slot = ir_with_int(lowering->code, OP_SHR, slot, length);
    }
    return ir_binary(lowering->code, OP_ADD, from_thread, times_plus(lowering, slot, 1 << axis->bit_count, from_slot));
}

void sweep_begin(Lowering *lowering, Sweep *sweep, const Layout *layout, int inner, int width) {
    *sweep = (Sweep){layout, inner, width, plan_unrolls(lowering->plan, layout), lowering->code->region};
    lowering->sweep = sweep;
    elements_forget(&lowering->elements);
}

void sweep_set_lane(Lowering *lowering, Value lane) {
    Sweep *sweep = lowering->sweep;
    elements_forget(&lowering->elements);
    if (sweep->inner == NO_AXIS) return;
    sweep->lane = lane;
    sweep->slots[sweep->inner] = ir_binary(lowering->code, OP_ADD, sweep->run_slot, lane);
    sweep->index[sweep->inner] = ir_binary(lowering->code, OP_ADD, sweep->run_index, lane);
}

void sweep_axes(Lowering *lowering, uint32_t axes) {
    Sweep *sweep = lowering->sweep;
    int unroll = sweep->unrolled ? 0 : 1;
    for (int axis = 0; axis < sweep->layout->rank; axis++) {
        if (!(axes >> axis & 1) || axis == sweep->inner) continue;
        sweep->slots[axis] = open_repeat(lowering, sweep->layout->axes[axis].slots, unroll);
        sweep->index[axis] = index_of_slot(lowering, &sweep->layout->axes[axis], sweep->slots[axis]);
    }
    elements_forget(&lowering->elements);
    if (sweep->inner == NO_AXIS || !(axes >> sweep->inner & 1)) return;
    const AxisLayout *inner = &sweep->layout->axes[sweep->inner];
    sweep->run_slot =
        ir_with_int(lowering->code, OP_MUL, open_repeat(lowering, inner->slots / sweep->width, unroll), sweep->width);
    sweep->run_index = index_of_slot(lowering, inner, sweep->run_slot);
    sweep_set_lane(lowering, ir_i32(lowering->code, 0));
}

void sweep_lanes(Lowering *lowering) { sweep_set_lane(lowering, open_repeat(lowering, lowering->sweep->width, 0)); }

/* The last axis, unless threads take its elements by ones and another's by runs. */
static int axis_of_runs(const Layout *layout) {
    int last = layout->rank - 1;
    for (int axis = 0; axis < last && axis_run(&layout->axes[last]) == 1; axis++)
        if (layout->axes[axis].bit_count && axis_run(&layout->axes[axis]) > 1) return axis;
    return last;
}

void sweep_begin_runs(Lowering *lowering, Sweep *sweep, const Layout *layout) {
    int inner = axis_of_runs(layout), run = layout->rank ? axis_run(&layout->axes[inner]) : 1;
    sweep_begin(lowering, sweep, layout, inner, run < VECTOR_BYTES ? run : VECTOR_BYTES);
}

void sweep_all(Lowering *lowering, Sweep *sweep, const Layout *layout) {
    sweep_begin_runs(lowering, sweep, layout);
    sweep_axes(lowering, UINT32_MAX);
    sweep_lanes(lowering);
}

void sweep_rewind(Lowering *lowering) {
    Sweep *sweep = lowering->sweep;
    close_to(lowering, sweep->region);
    *sweep = (Sweep){sweep->layout, sweep->inner, sweep->width, sweep->unrolled, sweep->region};
}

void sweep_end(Lowering *lowering) {
    close_to(lowering, lowering->sweep->region);
    lowering->sweep = NULL;
}

Value sweep_valid(Lowering *lowering) {
    const Sweep *sweep = lowering->sweep;
    Value valid = ir_bool(lowering->code, true);
    for (int axis = 0; sweep && axis < sweep->layout->rank; axis++) {
        const AxisLayout *spread = &sweep->layout->axes[axis];
        if (sweep->index[axis] && axis_padded(spread))
            valid =
                ir_and(lowering->code, valid, ir_with_int(lowering->code, OP_LT, sweep->index[axis], spread->extent));
    }
    return valid;
}

Value swept_element(Lowering *lowering, Value tile) {
    return element_at(&lowering->elements, tile, lowering->sweep->index);
}

Value deal_out(Lowering *lowering, int64_t count) {
    int threads = lowering->plan->threads;
    Value number =
        times_plus(lowering, open_repeat(lowering, (count + threads - 1) / threads, 1), threads, lowering->thread);
    if (count % threads) ir_only_if(lowering->code, ir_with_int(lowering->code, OP_LT, number, count));
    return number;
}
