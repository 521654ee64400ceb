#include "compiler/passes/lowered.h"

/* The counter of a `for`, and the loops that stand for it. */
typedef struct {
    Value counter, outermost;
    Value rest; /* of one in stretches: the trips after this stretch */
} Loop;

/* In unsigned arithmetic, where the distance between the ends always fits. */
static Value trips_of(Function *code, const Value *bounds, const Value *bits) {
    Value backwards = ir_with_int(code, OP_LT, bounds[2], 0);
    Value rises = ir_and(code, ir_not(code, ir_with_int(code, OP_LE, bounds[2], 0)),
                         ir_binary(code, OP_LT, bounds[0], bounds[1]));
    Value runs = ir_select(code, backwards, ir_binary(code, OP_LT, bounds[1], bounds[0]), rises);
    Value distance = ir_binary(code, OP_SUB, bits[1], bits[0]);
    distance = ir_select(code, backwards, ir_unary(code, OP_NEG, distance), distance);
    Value stride = ir_select(code, backwards, ir_unary(code, OP_NEG, bits[2]), bits[2]);
    Value trips = ir_with_int(code, OP_ADD, ir_binary(code, OP_DIV, ir_with_int(code, OP_SUB, distance, 1), stride), 1);
    return ir_select(code, runs, trips, ir_int(code, ir_type_of(code, trips), 0));
}

/* A loop that takes up to `most` from the count in each trip, until none is left. Gives what this trip takes. */
static Value count_down(Function *code, Value count, int64_t most, Loop *loop) {
    Value left = ir_variable(code, count), opener = IR(code, OP_LOOP), all = ir_get(code, left);
    if (!loop->outermost) loop->outermost = opener;
    ir_unary(code, OP_IF, ir_with_int(code, OP_EQ, all, 0));
    ir_unary(code, OP_LEAVE, opener);
    IR(code, OP_END);
    Value taken = most == 1 ? ir_int(code, ir_type_of(code, all), 1) : ir_with_int(code, OP_MIN, all, most);
    Value rest = ir_binary(code, OP_SUB, all, taken);
    ir_set(code, left, rest);
    if (most > 1) loop->rest = rest;
    return taken;
}

/* Stretches are two loops, so that the inner one has no more to do in a trip than a plain one. */
static Loop open_loop(Function *code, Inst inst) {
    int64_t stretch = inst.imm[0];
    if (!stretch && ir_is_constant(code, inst.operands[2], 1)) {
        Value steps = IR(code, OP_STEPS, NULL, 3, inst.operands);
        return (Loop){steps, steps};
    }
    Value bits[3];
    for (int slot = 0; slot < 3; slot++)
        bits[slot] = ir_cast(code, inst.operands[slot], type_size(inst.type) == 8 ? LL_U64 : LL_U32);
    Value next = ir_variable(code, bits[0]), trips = trips_of(code, inst.operands, bits);
    Loop loop = {0};
    count_down(code, stretch ? count_down(code, trips, stretch, &loop) : trips, 1, &loop);
    Value counter = ir_get(code, next);
    ir_set(code, next, ir_binary(code, OP_ADD, counter, bits[2]));
    loop.counter = ir_cast(code, counter, inst.type->dtype);
    return loop;
}

const Function *count_steps(const Function *code) {
    Rewrite rewrite = rewrite_start(code);
    Loop *loops = ARENA_NEW(&code->context->arena, Loop, code->count); /* by the `end` of a `for` */
    for (Value value = 1; value < code->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        const Inst *left = ir_inst(code, inst.op == OP_LEAVE ? ir_inst(code, value)->operands[0] : 0);
        if (inst.op == OP_FOR)
            rewrite.map[value] = (loops[inst.end] = open_loop(rewrite.new, inst)).counter;
        else if (left->op == OP_FOR)
            ir_unary(rewrite.new, OP_LEAVE, loops[left->end].outermost);
        else
            rewrite.map[value] = ir_add(rewrite.new, inst);
        if (!loops[value].rest) continue;
        ir_unary(rewrite.new, OP_IF, ir_with_int(rewrite.new, OP_NE, loops[value].rest, 0));
        IR(rewrite.new, OP_HEED);
        ir_close_to(rewrite.new, ir_inst(rewrite.new, loops[value].outermost)->region);
    }
    return rewrite.new;
}
