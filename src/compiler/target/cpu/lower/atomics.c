/* Lowers atomics on tiles. Sums that nothing waits for go to the thread's own window, where the run time has opened one
 * over their addresses; lowland/source.h has the contract. */
#include <stddef.h>

#include "compiler/target/cpu/lower/lowering.h"

enum { MAX_WINDOWS = 8, SCATTER_WEIGHT = 16 /* a lock for each element, beside one for each row */ };

#define FIELD(name) (offsetof(ll_sum_window, name) / sizeof(int64_t))

static bool can_defer(const Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    return is_lockable(inst) && is_tile(inst->type) && inst->imm[0] == ATOMIC_ADD && type_size(inst->type) >= 4 &&
           !lowering->plans[value].uses;
}

/* Whether an access may come after the first deferred sum, and so must first look whether it meets a window. */
static bool follows_sums(const Lowering *lowering, Value access) {
    Value last = ir_last_read(lowering->tiles, 0, access);
    return lowering->first_sum && last > lowering->first_sum && is_access(ir_inst(lowering->tiles, access)->op) &&
           !can_defer(lowering, access);
}

/* Another program could tell that a sum is late only by an atomic or a volatile load that says when to look. */
static bool can_defer_sums(const Lowering *lowering) {
    const Function *tiles = lowering->tiles;
    for (Value value = 1; value < tiles->count; value++) {
        const Inst *inst = ir_inst(tiles, value);
        bool signals = inst->op == OP_CAS || (inst->op == OP_ATOMIC && inst->imm[0] == ATOMIC_XCHG) ||
                       (inst->op == OP_ATOMIC && lowering->plans[value].uses) || (inst->op == OP_LOAD && inst->imm[0]);
        bool releases = inst->op == OP_ATOMIC && !(inst->imm[1] & RELAXED) && follows_sums(lowering, value);
        if (signals || releases || inst->op == OP_LOOP || inst->op == OP_HOST ||
            (follows_sums(lowering, value) && !lowering->plans[inst->operands[0]].index_cost))
            return false;
    }
    return true;
}

uint32_t plan_windows(Lowering *lowering) {
    int32_t count = 0;
    for (Value value = lowering->tiles->count - 1; value && lowering->uses_locks; value--)
        if (can_defer(lowering, value)) count++, lowering->first_sum = value;
    if (!count || count > MAX_WINDOWS || !can_defer_sums(lowering)) return lowering->first_sum = 0;
    int32_t words = count * (int32_t)(sizeof(ll_sum_window) / sizeof(int64_t));
    lowering->windows =
        new_buffer(lowering, ir_type(lowering->out, LL_I64, 0, 1, &words), 0, 0, lowering->tiles->count);
    return (uint32_t)count;
}

static Value word(Lowering *lowering, int window, size_t field) {
    return ir_i32(lowering->out, (int64_t)((size_t)window * sizeof(ll_sum_window) / sizeof(int64_t) + field));
}

static Value read_field(Lowering *lowering, int window, size_t field) {
    return buffer_read(lowering, lowering->windows, (Value[]){word(lowering, window, field)});
}

static void write_field(Lowering *lowering, int window, size_t field, Value value) {
    buffer_write(lowering, lowering->windows, (Value[]){word(lowering, window, field)}, value);
}

static void notify(Lowering *lowering, int window, int64_t weight) {
    write_field(lowering, window, FIELD(weight), ir_i64(lowering->out, weight));
    Value address = buffer_address(lowering, lowering->windows, (Value[]){word(lowering, window, 0)});
    IR(lowering->out, OP_HOST, .type = ir_scalar_type(lowering->out, LL_BOOL),
       OPERANDS(read_field(lowering, window, FIELD(notify)), address));
}

void close_windows_in_the_way(Lowering *lowering) {
    Function *out = lowering->out;
    if (!follows_sums(lowering, lowering->position)) return;
    Span span = span_of(&lowering->ranges, ir_inst(lowering->tiles, lowering->position)->operands[0]);
    for (int window = 0; (size_t)window * sizeof(ll_sum_window) < lowering->windows->type->count * sizeof(int64_t);
         window++) {
        Value before = ir_binary(out, OP_LE, span.end, read_field(lowering, window, FIELD(start)));
        Value after = ir_binary(out, OP_LE, read_field(lowering, window, FIELD(end)), span.start);
        IR(out, OP_IF, OPERANDS(ir_not(out, ir_and(out, span.holds, ir_binary(out, OP_OR, before, after)))),
           .imm = {1});
        notify(lowering, window, 0);
        IR(out, OP_END);
    }
}

/* From `terms`, if they have been computed beforehand. */
static void read_operands(Lowering *lowering, const Inst *atomic, const Buffer *terms, const Value *index,
                          Value *operands) {
    for (int slot = 0; slot < 3; slot++)
        operands[slot] = terms && slot == 2 ? buffer_read(lowering, terms, index)
                                            : element_at(&lowering->elements, atomic->operands[slot], index);
}

static const Buffer *compute_terms(Lowering *lowering, const Inst *atomic) {
    const Buffer *terms = temporary_buffer(lowering, atomic->type, inner_axis_of(lowering, lowering->position));
    fill_buffer(lowering, terms, atomic->operands[2]);
    return terms;
}

/* Under the lock, or `shift` bytes away in a window, a plain load and store will do. */
static void update_plainly(Lowering *lowering, const Inst *atomic, const Buffer *results, const Buffer *terms,
                           Value shift) {
    Function *out = lowering->out;
    Nest nest = open_nest(lowering, atomic->type, results->inner_axis, terms ? VECTORISED_BRIEFLY : VECTORISED);
    Value operands[3];
    read_operands(lowering, atomic, terms, nest.index, operands);
    Value address = operands[0];
    if (shift)
        address = IR(out, OP_BITCAST, .type = ir_type_of(out, address),
                     OPERANDS(ir_binary(out, OP_ADD, ir_bitcast(out, address, LL_I64), shift)));
    IR(out, OP_HOLD, OPERANDS(address), .imm = {shift != 0});
    Value old = IR(out, OP_LOAD, OPERANDS(address, operands[1], ir_int(out, ir_type_of(out, operands[2]), 0)));
    IR(out, OP_STORE, OPERANDS(address, operands[1], atomic_result(out, (AtomicKind)atomic->imm[0], old, operands[2])));
    if (lowering->plans[lowering->position].uses) buffer_write(lowering, results, nest.index, old);
    close_loops(lowering, &nest, 0);
    if (!shift) IR(out, OP_RELEASE);
}

/* All the terms are loaded before any is added, or so it must seem. */
static void update_under_locks(Lowering *lowering, const Inst *atomic, const Buffer *results) {
    Value overlaps = loads_may_overlap(lowering, &lowering->position, 1);
    bool may_overlap = !ir_is_constant(lowering->out, overlaps, 0);
    if (may_overlap) {
        IR(lowering->out, OP_IF, OPERANDS(overlaps), .imm = {1});
        update_plainly(lowering, atomic, results, compute_terms(lowering, atomic), 0);
        IR(lowering->out, OP_ELSE);
    }
    update_plainly(lowering, atomic, results, NULL, 0);
    if (may_overlap) IR(lowering->out, OP_END);
}

static void add_in_window(Lowering *lowering, const Inst *atomic, const Buffer *results) {
    Function *out = lowering->out;
    int window = 0;
    for (Value value = lowering->first_sum; value < lowering->position; value++) window += can_defer(lowering, value);
    Span span = span_of(&lowering->ranges, atomic->operands[0]);
    Value inside = ir_and(out, ir_binary(out, OP_LE, read_field(lowering, window, FIELD(start)), span.start),
                          ir_binary(out, OP_LE, span.end, read_field(lowering, window, FIELD(end))));
    ir_unary(out, OP_IF, ir_and(out, span.holds, inside));
    update_plainly(lowering, atomic, results, NULL, read_field(lowering, window, FIELD(shift)));
    IR(out, OP_ELSE);
    update_under_locks(lowering, atomic, results);
    ir_unary(out, OP_IF, span.holds);
    write_field(lowering, window, FIELD(missed_start), span.start);
    write_field(lowering, window, FIELD(missed_end), span.end);
    write_field(lowering, window, FIELD(dtype), ir_i64(out, atomic->type->dtype));
    bool scatters = lowering->plans[atomic->operands[0]].contiguous_axis != results->inner_axis;
    notify(lowering, window, (int64_t)atomic->type->count * type_size(atomic->type) * (scatters ? SCATTER_WEIGHT : 1));
    IR(out, OP_END);
    IR(out, OP_END);
}

void lower_atomic(Lowering *lowering) {
    Value value = lowering->position;
    const Inst *atomic = ir_inst(lowering->tiles, value);
    const Buffer *results = result_buffer(lowering, inner_axis_of(lowering, value));
    if (lowering->first_sum && can_defer(lowering, value)) {
        add_in_window(lowering, atomic, results);
    } else if (lowering->uses_locks && is_lockable(atomic)) {
        update_under_locks(lowering, atomic, results);
    } else {
        const Buffer *terms = lowering->plans[value].next_guarded ? compute_terms(lowering, atomic) : NULL;
        Nest nest = open_outer_loops(lowering, atomic->type, -1);
        Value operands[3];
        read_operands(lowering, atomic, terms, nest.index, operands);
        Value old = IR(lowering->out, atomic->op, .operands = operands, .operand_count = 3,
                       .imm = {atomic->imm[0], atomic->imm[1]});
        if (lowering->plans[value].uses) buffer_write(lowering, results, nest.index, old);
        close_loops(lowering, &nest, 0);
    }
}
