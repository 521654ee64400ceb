/* Guesses from a loop's shape whether the grid is too small to hide the latency of its loads. No result depends on it.
 */
#include "compiler/target/cuda/plan/plan.h"

enum { FEW_TRIPS = 16, SEARCH_DEPTH = 12 };

/* A value as `factor * base + offset`. In a loop, the offset leaves out the terms that are not constants. */
typedef struct {
    bool is_known;
    uint64_t factor, offset;
} Linear;

static Linear gain_of_variable(const Function *tiles, Value loop, Value variable) {
    int64_t step = 0;
    for (Value value = loop + 1; value < ir_inst(tiles, loop)->end; value++) {
        const Inst *set = ir_inst(tiles, value);
        if (set->op != OP_SET || set->operands[0] != variable) continue;
        const Inst *sum = ir_inst(tiles, set->operands[1]);
        bool is_known = (sum->op == OP_ADD || sum->op == OP_ADDPTR) && ir_constant(tiles, sum->operands[1], &step);
        return (Linear){is_known, (uint64_t)step};
    }
    return (Linear){true};
}

/* In the trips of `loop`, or with a loop of 0, in the program's number. */
static Linear linear_of(const Function *tiles, Value loop, Value value, int depth) {
    const Inst *inst = ir_inst(tiles, value);
    int64_t number = 0;
    if (ir_constant(tiles, value, &number)) return (Linear){true, 0, (uint64_t)number};
    if (value < loop || inst->op == OP_IOTA || (inst->op == OP_PARAM && loop)) return (Linear){true};
    if (value == loop)
        return ir_constant(tiles, inst->operands[2], &number) ? (Linear){true, (uint64_t)number} : (Linear){0};
    if (inst->op == OP_PROGRAM_ID) return (Linear){true, !loop};
    if (inst->op == OP_GET && loop) return gain_of_variable(tiles, loop, inst->operands[0]);
    if (!depth || !(op_is(inst->op, MAP) || op_is(inst->op, VIEW))) return (Linear){0};
    Linear left = linear_of(tiles, loop, inst->operands[0], depth - 1);
    if (inst->op == OP_CAST || op_is(inst->op, VIEW)) return left;
    Linear right = inst->operand_count == 2 ? linear_of(tiles, loop, inst->operands[1], depth - 1) : (Linear){0};
    bool are_known = left.is_known && right.is_known;
    if (inst->op == OP_ADD || inst->op == OP_ADDPTR)
        return (Linear){are_known, left.factor + right.factor, left.offset + right.offset};
    if (inst->op == OP_MUL && ir_constant(tiles, inst->operands[1], &number))
        return (Linear){are_known, left.factor * (uint64_t)number, left.offset * (uint64_t)number};
    return (Linear){loop && are_known && !left.factor && !right.factor};
}

bool walks_along_row(const Function *tiles, Value loop) {
    for (Value value = loop + 1; value < ir_inst(tiles, loop)->end; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (inst->op != OP_LOAD) continue;
        Linear address = linear_of(tiles, loop, inst->operands[0], SEARCH_DEPTH);
        for (int axis = 0; axis < inst->type->rank && address.is_known; axis++)
            if (address.factor == (uint64_t)inst->type->shape[axis] && address.factor > 1) return true;
    }
    return false;
}

static bool is_near(const Function *tiles, const Inst *loop, Value stop) {
    const Inst *inst = ir_inst(tiles, stop);
    int64_t step = 0;
    if (inst->op == OP_MIN) return is_near(tiles, loop, inst->operands[0]) || is_near(tiles, loop, inst->operands[1]);
    Linear from = linear_of(tiles, 0, loop->operands[0], SEARCH_DEPTH), to = linear_of(tiles, 0, stop, SEARCH_DEPTH);
    return from.is_known && to.is_known && from.factor == to.factor && ir_constant(tiles, loop->operands[2], &step) &&
           step > 0 && (to.offset - from.offset) / (uint64_t)step <= FEW_TRIPS;
}

bool makes_few_trips(const Function *tiles, Value loop) {
    return is_near(tiles, ir_inst(tiles, loop), ir_inst(tiles, loop)->operands[1]);
}
