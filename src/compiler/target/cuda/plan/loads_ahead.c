/* A loop that only reads waits for memory once a trip. So several trips become one, which issues the loads of all of
 * them first, and then does the rest of each in the old order. A load of a trip that does not exist is masked off. */
#include <stdlib.h>

#include "compiler/target/cuda/plan/plan.h"

enum { MAX_TRIPS = 32, MAX_ROUNDS = 4, MAX_INSTRUCTIONS = 800, MAX_STEP = 1 << 20, NOT_EARLY = 0, FIRST_ROUND = 1 };
/* For the loads in flight. Where there are many programs, more would only leave room for fewer of them. */
enum { REGISTERS = 64, REGISTERS_AMONG_MANY = 16, VECTOR_REGISTERS = 4 };

typedef struct {
    Value loop;
    int64_t step;
    /* By value: in which round of the early code it is computed. What needs a load comes a round after it, so that the
     * loads of a round are in flight together. */
    uint8_t *rounds;
    int last_round, trips;
} Batch;

static bool only_reads(const Function *tiles, Value loop) {
    for (Value value = loop + 1; value < ir_inst(tiles, loop)->end; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (op_is(inst->op, WRITES) || inst->op == OP_DOT || (inst->op >= OP_FOR && inst->op != OP_END) ||
            (inst->op == OP_LOAD && inst->imm[0]))
            return false;
    }
    return true;
}

static bool is_scalar_arithmetic(const Function *tiles, const Batch *batch, const bool *counts, Value value) {
    const Inst *inst = ir_inst(tiles, value);
    if (inst->region != batch->loop || (inst->type && inst->type->rank)) return false;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        if (inst->operands[slot] > batch->loop && !counts[inst->operands[slot]]) return false;
    return inst->op == OP_GET || inst->op == OP_SET ? counts[inst->operands[0]]
                                                    : op_is(inst->op, MAP) || inst->op <= OP_NUM_PROGRAMS;
}

/* The variables that the loop advances by scalar arithmetic alone, such as offsets, and that arithmetic. */
static const bool *find_counting(const Function *tiles, const Batch *batch) {
    bool *counts = ARENA_NEW(&tiles->context->arena, bool, tiles->count);
    for (Value value = 1; value < batch->loop; value++) {
        const Inst *inst = ir_inst(tiles, value);
        counts[value] = inst->op == OP_VAR && !inst->type->rank && !type_is_float(inst->type);
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (Value value = batch->loop + 1; value < ir_inst(tiles, batch->loop)->end; value++) {
            const Inst *inst = ir_inst(tiles, value);
            counts[value] = is_scalar_arithmetic(tiles, batch, counts, value);
            if (inst->op != OP_SET || counts[value] || !counts[inst->operands[0]]) continue;
            counts[inst->operands[0]] = false;
            changed = true;
        }
    }
    return counts;
}

static void assign_rounds(const Function *tiles, Batch *batch) {
    const bool *counts = find_counting(tiles, batch);
    Value end = ir_inst(tiles, batch->loop)->end;
    for (Value value = batch->loop + 1; value < end; value++) {
        const Inst *inst = ir_inst(tiles, value);
        bool can = inst->region == batch->loop && (inst->op <= OP_TAKE || op_is(inst->op, MAP) || inst->op == OP_LOAD);
        int round = FIRST_ROUND;
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
            Value operand = inst->operands[slot];
            int ready = batch->rounds[operand] + (ir_inst(tiles, operand)->op == OP_LOAD);
            if (operand <= batch->loop) continue;
            can &= batch->rounds[operand] != NOT_EARLY;
            if (ready > round) round = ready;
        }
        batch->rounds[value] = (can && round <= MAX_ROUNDS) || counts[value] ? (uint8_t)round : NOT_EARLY;
    }
    bool *needed = ARENA_NEW(&tiles->context->arena, bool, tiles->count);
    for (Value value = end - 1; value > batch->loop; value--) {
        const Inst *inst = ir_inst(tiles, value);
        if (!needed[value] && !counts[value] && inst->op != OP_LOAD) batch->rounds[value] = NOT_EARLY;
        for (uint32_t slot = 0; slot < inst->operand_count && batch->rounds[value]; slot++)
            needed[inst->operands[slot]] = true;
        if (batch->rounds[value] > batch->last_round) batch->last_round = batch->rounds[value];
    }
}

static int count_trips(const Function *tiles, const Batch *batch, int threads) {
    const Inst *loop = ir_inst(tiles, batch->loop);
    int64_t registers = 0, start = 0, stop = 0, most = MAX_TRIPS;
    for (Value value = batch->loop + 1; value < loop->end; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (inst->op == OP_LOAD && batch->rounds[value])
            registers += (inst->type->count * type_size(inst->type) - 1) / (4 * threads) + 1;
    }
    if (ir_constant(tiles, loop->operands[0], &start) && ir_constant(tiles, loop->operands[1], &stop) &&
        start == (int32_t)start && stop == (int32_t)stop && (stop - start) / batch->step < most)
        most = (stop - start) / batch->step;
    int trips = 1, room = threads > 256 ? REGISTERS / 2 : REGISTERS;
    if (walks_along_row(tiles, batch->loop)) room = registers <= VECTOR_REGISTERS ? REGISTERS_AMONG_MANY : 0;
    while (registers && 2 * trips <= most && 2 * trips * registers <= room &&
           2 * trips * (int)(loop->end - batch->loop) <= MAX_INSTRUCTIONS)
        trips *= 2;
    return trips;
}

static bool plan_batch(const Function *tiles, Value loop, int threads, Batch *batch) {
    const Inst *inst = ir_inst(tiles, loop);
    *batch = (Batch){loop};
    if (inst->op != OP_FOR || type_size(inst->type) < 4 || !ll_dtype_is_signed(inst->type->dtype) ||
        !ir_constant(tiles, inst->operands[2], &batch->step) || !batch->step || batch->step > MAX_STEP ||
        batch->step < -MAX_STEP || !only_reads(tiles, loop))
        return false;
    batch->rounds = ARENA_NEW(&tiles->context->arena, uint8_t, tiles->count);
    assign_rounds(tiles, batch);
    return (batch->trips = count_trips(tiles, batch, threads)) > 1;
}

/* Copies the instructions of one round, for one trip. */
static void copy_round(Rewrite *trip, const Batch *batch, int round, Value exists) {
    Function *new = trip->new;
    for (Value value = batch->loop + 1; value < ir_inst(trip->old, batch->loop)->end; value++) {
        if (batch->rounds[value] != round) continue;
        Inst inst = rewrite_inst(trip, value);
        Value operands[3] = {0};
        if (round != NOT_EARLY && (inst.op == OP_LOAD || inst.op == OP_SET)) {
            for (uint32_t slot = 0; slot < inst.operand_count; slot++) operands[slot] = inst.operands[slot];
            operands[1] = inst.op == OP_SET
                              ? ir_select(new, exists, operands[1], ir_get(new, operands[0]))
                              : ir_and(new, operands[1],
                                       IR(new, OP_BROADCAST, .type = ir_type_of(new, operands[1]), OPERANDS(exists)));
            inst.operands = operands;
        }
        trip->map[value] = ir_add(new, inst);
    }
}

static void write_batch(Rewrite *rewrite, const Batch *batch) {
    Function *new = rewrite->new;
    Inst loop = rewrite_inst(rewrite, batch->loop);
    Value stop = loop.operands[1], exists[MAX_TRIPS];
    Value first = IR(new, OP_FOR, OPERANDS(loop.operands[0], stop, ir_int(new, loop.type, batch->step * batch->trips)));
    Value left = batch->step > 0 ? ir_binary(new, OP_SUB, stop, first) : ir_binary(new, OP_SUB, first, stop);
    left = ir_cast(new, left, type_size(loop.type) == 8 ? LL_U64 : LL_U32);
    Rewrite trips[MAX_TRIPS];
    for (int trip = 0; trip < batch->trips; trip++) {
        trips[trip] = (Rewrite){rewrite->old, new, ARENA_NEW(&new->context->arena, Value, loop.end)};
        for (Value value = 1; value < batch->loop; value++) trips[trip].map[value] = rewrite->map[value];
        trips[trip].map[batch->loop] = ir_with_int(new, OP_ADD, first, trip * batch->step);
        Value distance = ir_int(new, ir_type_of(new, left), trip * llabs(batch->step));
        exists[trip] = trip ? ir_binary(new, OP_LT, distance, left) : ir_bool(new, true);
    }
    for (int round = FIRST_ROUND; round <= batch->last_round; round++)
        for (int trip = 0; trip < batch->trips; trip++) copy_round(&trips[trip], batch, round, exists[trip]);
    for (int trip = 0; trip < batch->trips; trip++) {
        if (trip) ir_unary(new, OP_IF, exists[trip]);
        copy_round(&trips[trip], batch, NOT_EARLY, 0);
        if (trip) IR(new, OP_END);
    }
    IR(new, OP_END);
}

/* A variable or a constant is in scope wherever it is declared, so those of a loop go before it. */
static const Function *declare_first(const Function *tiles) {
    Rewrite rewrite = rewrite_start(tiles);
    for (int declaring = 1; declaring >= 0; declaring--)
        for (Value value = 1; value < tiles->count; value++)
            if ((ir_inst(tiles, value)->op == OP_VAR || ir_inst(tiles, value)->op == OP_CONST) == declaring)
                rewrite.map[value] = ir_add(rewrite.new, rewrite_inst(&rewrite, value));
    return rewrite.new;
}

const Function *load_trips_ahead(const Function *function, Compilation *compilation) {
    const Function *tiles = declare_first(function);
    int threads = choose_threads(tiles, compilation->options->num_warps);
    Rewrite rewrite = rewrite_start(tiles);
    bool changed = false;
    for (Value value = 1; value < tiles->count; value++) {
        Batch batch;
        if (plan_batch(tiles, value, threads, &batch)) {
            write_batch(&rewrite, &batch);
            value = ir_inst(tiles, value)->end;
            changed = true;
        } else {
            rewrite.map[value] = ir_add(rewrite.new, rewrite_inst(&rewrite, value));
        }
    }
    return changed ? remove_dead_values(rewrite.new) : function;
}
