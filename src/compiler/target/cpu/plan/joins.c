/* Finds the stores that can share one loop nest. */
#include "compiler/target/cpu/plan/plan.h"

enum {
    MIN_JOINED_ELEMENTS = 64,
    MAX_DISTANCE = 2048, /* in instructions; each store of an unrolled loop would otherwise go through all its trips */
};

static bool can_join(const Function *function, const TilePlan *plans, Value store) {
    const Inst *inst = ir_inst(function, store);
    return inst->op == OP_STORE && ir_type_of(function, inst->operands[0])->count >= MIN_JOINED_ELEMENTS &&
           plans[inst->operands[0]].index_cost && plans[inst->operands[1]].index_cost &&
           plans[inst->operands[0]].contiguous_axis == loop_axis(function, plans, store);
}

/* Stamps the tiles that a store computes element by element, and tells whether an earlier store has stamped one. */
static bool stamp_sources(const Function *function, const TilePlan *plans, Value store, Value *stamps, Value *stack,
                          Value earlier) {
    bool shares = false;
    size_t depth = 0;
    for (stack[depth++] = store; depth;) {
        const Inst *inst = ir_inst(function, stack[--depth]);
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
            Value operand = inst->operands[slot];
            if (plans[operand].index_cost || stamps[operand] == store) continue;
            Op op = ir_inst(function, operand)->op;
            shares |= stamps[operand] == earlier && (op == OP_LOAD || op_is(op, MAP));
            stamps[operand] = store;
            if (op_is(op, MAP) && store - operand < MAX_DISTANCE) stack[depth++] = operand;
        }
    }
    return shares;
}

static bool has_same_loops(const Function *function, const TilePlan *plans, Value first, Value second) {
    return type_same_shape(ir_type_of(function, ir_inst(function, first)->operands[0]),
                           ir_type_of(function, ir_inst(function, second)->operands[0])) &&
           loop_axis(function, plans, first) == loop_axis(function, plans, second);
}

void join_stores(const Function *function, TilePlan *plans) {
    Value *stamps = ARENA_NEW(&function->context->arena, Value, function->count), group[MAX_JOINED_STORES];
    Value *stack = ARENA_NEW(&function->context->arena, Value, function->count);
    int count = 0;
    for (Value value = 1; value < function->count; value++) {
        Op op = ir_inst(function, value)->op;
        if (op_is(op, MAP) || op == OP_CONST || (op >= OP_IOTA && op <= OP_PERMUTE)) continue;
        if (!can_join(function, plans, value)) {
            count = 0;
            continue;
        }
        Value previous = count ? group[count - 1] : value;
        bool shares = stamp_sources(function, plans, value, stamps, stack, previous);
        if (!shares || count == MAX_JOINED_STORES || !has_same_loops(function, plans, previous, value)) count = 0;
        for (int index = 0; index < count; index++) plans[group[index]].joins = value;
        plans[value].follows = count ? previous : 0;
        group[count++] = value;
    }
}
