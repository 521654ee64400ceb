/* Sorting by a bitonic network on integer keys, where each thread has one run of a line and the lowest bits of its
 * number say which. A block that should descend has its keys inverted, so all exchanges point the same way. */
#include "compiler/passes/sort_keys.h"
#include "compiler/target/cuda/lower/lowering.h"

typedef struct {
    Lowering *lowering;
    const Array *keys;
    int slots, run, run_bits, thread_bits;
    Value start; /* of this thread's run in its line */
} Sort;

static Value bit_of(const Sort *sort, Value number, Value bit) {
    return ir_with_int(sort->lowering->code, OP_AND, ir_binary(sort->lowering->code, OP_SHR, number, bit), 1);
}

/* Before blocks of 2 << level are merged: undoes the last level's inversions, and makes this one's. */
static void turn_blocks(const Sort *sort, Value level) {
    Lowering *lowering = sort->lowering;
    Function *code = lowering->code;
    Value region = code->region, slot = open_repeat(lowering, sort->slots, 0);
    Value index = ir_binary(code, OP_ADD, sort->start, ir_with_int(code, OP_AND, slot, sort->run - 1));
    index = ir_with_int(code, OP_AND, index, ~1);
    Value turns = bit_of(sort, ir_binary(code, OP_XOR, index, ir_with_int(code, OP_SHR, index, 1)), level);
    turns = ir_cast(code, ir_unary(code, OP_NEG, turns), sort->keys->element->dtype);
    array_set(lowering, sort->keys, slot, ir_binary(code, OP_XOR, array_get(lowering, sort->keys, slot), turns));
    close_to(lowering, region);
}

static void merge_within_thread(const Sort *sort, int bits) {
    Lowering *lowering = sort->lowering;
    Function *code = lowering->code;
    if (!bits) return;
    Value region = code->region,
          distance = ir_binary(code, OP_SHR, ir_i32(code, 1 << (bits - 1)), open_repeat(lowering, bits, 0));
    Value pair = open_repeat(lowering, sort->slots / 2, 0);
    Value low = ir_binary(code, OP_SUB, ir_with_int(code, OP_MUL, pair, 2),
                          ir_and(code, pair, ir_with_int(code, OP_SUB, distance, 1)));
    Value high = ir_binary(code, OP_ADD, low, distance);
    Value first = array_get(lowering, sort->keys, low), second = array_get(lowering, sort->keys, high);
    array_set(lowering, sort->keys, low, ir_binary(code, OP_MIN, first, second));
    array_set(lowering, sort->keys, high, ir_binary(code, OP_MAX, first, second));
    close_to(lowering, region);
}

/* With the thread whose number differs in `bit`: through the buffer if there is one, and otherwise by shuffles. */
static void exchange(const Sort *sort, Value bit, Buffer *buffer) {
    Lowering *lowering = sort->lowering;
    Function *code = lowering->code;
    int threads = lowering->plan->threads;
    Value region = code->region,
          partner = ir_binary(code, OP_XOR, lowering->thread, ir_binary(code, OP_SHL, ir_i32(code, 1), bit));
    if (buffer) {
        begin_step(lowering);
        Value slot = open_repeat(lowering, sort->slots, 0),
              place = times_plus(lowering, slot, threads, lowering->thread);
        buffer_set(lowering, buffer, &place, ir_bool(code, true), array_get(lowering, sort->keys, slot));
        close_to(lowering, region);
        begin_step(lowering);
    }
    Value slot = open_repeat(lowering, sort->slots, 0), place = times_plus(lowering, slot, threads, partner);
    Value own = array_get(lowering, sort->keys, slot);
    Value other = buffer ? buffer_get(lowering, buffer, &place) : DO(lowering, OP_FROM_LANE, own, partner);
    array_set(lowering, sort->keys, slot,
              ir_select(code, ir_binary(code, OP_LT, lowering->thread, partner), ir_binary(code, OP_MIN, own, other),
                        ir_binary(code, OP_MAX, own, other)));
    close_to(lowering, region);
}

static void merge_across_threads(const Sort *sort) {
    Lowering *lowering = sort->lowering;
    Function *code = lowering->code;
    Value outside = code->region, top = open_repeat(lowering, sort->thread_bits, 1), region = code->region,
          down = ir_i32(code, -1);
    turn_blocks(sort, ir_with_int(code, OP_ADD, top, sort->run_bits));
    if (sort->thread_bits > WARP_BITS) {
        Buffer *buffer = new_flat_buffer(lowering, sort->keys->element, (int64_t)sort->slots * lowering->plan->threads);
        exchange(sort, IR(code, OP_FOR, OPERANDS(top, ir_i32(code, WARP_BITS - 1), down)), buffer);
        close_to(lowering, region);
    }
    exchange(sort, IR(code, OP_FOR, OPERANDS(ir_with_int(code, OP_MIN, top, WARP_BITS - 1), down, down)), NULL);
    close_to(lowering, region);
    merge_within_thread(sort, sort->run_bits);
    close_to(lowering, outside);
}

void cuda_sort_in_registers(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const Layout *layout = lowering->plan->values[value].sweep;
    Function *code = lowering->code;
    int axis = (int)inst->imm[0], run = layout->axes[axis].slots, slots = (int)layout_slots(layout);
    Sort sort = {lowering,
                 new_array(lowering, ir_scalar_type(code, key_dtype(inst)), slots, false, axis),
                 slots,
                 run,
                 __builtin_ctz(run),
                 __builtin_popcount(axis_thread_mask(&layout->axes[axis])),
                 index_of_slot(lowering, &layout->axes[axis], ir_i32(code, 0))};
    Sweep sweep;
    begin_step(lowering);
    sweep_all(lowering, &sweep, layout);
    array_set(lowering, sort.keys, sweep_slot(lowering, axis),
              key_of(code, swept_element(lowering, inst->operands[0]), inst));
    sweep_end(lowering);
    for (int level = 0; level < sort.run_bits; level++) {
        turn_blocks(&sort, ir_i32(code, level));
        merge_within_thread(&sort, level + 1);
    }
    if (sort.thread_bits) merge_across_threads(&sort);
    make_location(lowering, value);
    sweep_all(lowering, &sweep, layout);
    write_location(lowering, value, sweep.index,
                   element_of_key(code, array_get(lowering, sort.keys, sweep_slot(lowering, axis)), inst));
    sweep_end(lowering);
    finish_location(lowering, value);
}
