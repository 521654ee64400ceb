/* Lets Ctrl-C stop a program, in the loops that could keep it running for long. */
#include "compiler/target/cuda/lower/lowering.h"

enum { FEW_TRIPS = 1024, LONG_STEP = 1024, PRODUCT_TRIP_BITS = 19 };

/* More than FEW_TRIPS if the count is not known. */
static int64_t own_trips(const Function *tiles, const Inst *loop) {
    int64_t bounds[3];
    for (int slot = 0; slot < 3; slot++)
        if (loop->op != OP_FOR || !ir_constant(tiles, loop->operands[slot], &bounds[slot]) ||
            bounds[slot] != (int32_t)bounds[slot])
            return FEW_TRIPS + 1;
    int64_t span = bounds[1] - bounds[0];
    return bounds[2] && span / bounds[2] > 0 ? span / bounds[2] : 1;
}

/* With the trips of those inner loops that have too few to look for themselves. */
static int64_t all_trips(const Function *tiles, Value loop) {
    const Inst *inst = ir_inst(tiles, loop);
    int64_t trips = own_trips(tiles, inst), most_inside = 1;
    for (Value value = loop + 1; trips <= FEW_TRIPS && value < inst->end; value++) {
        if (!op_is(ir_inst(tiles, value)->op, REPEATS)) continue;
        int64_t inside = all_trips(tiles, value);
        if (inside <= FEW_TRIPS && inside > most_inside) most_inside = inside;
        value = ir_inst(tiles, value)->end;
    }
    return trips * most_inside;
}

static bool is_innermost_for(const Function *tiles, Value loop) {
    for (Value value = loop + 1; value < ir_inst(tiles, loop)->end; value++)
        if (op_is(ir_inst(tiles, value)->op, REPEATS)) return false;
    return ir_inst(tiles, loop)->op == OP_FOR;
}

/* A single pass over a row, in long steps of a 32-bit index, has two million trips at most. Such loops are common, and
 * short of registers. */
static bool is_pass_over_row(const Function *tiles, Value loop) {
    const Inst *inst = ir_inst(tiles, loop);
    if (!is_innermost_for(tiles, loop) || inst->type->dtype != LL_I32 || !ir_is_constant(tiles, inst->operands[0], 0))
        return false;
    if (ir_innermost(tiles, inst->region, REPEATS)) return false;
    const Inst *stop = ir_inst(tiles, inst->operands[1]);
    int64_t step = 0, divisor = 0;
    if (!ir_constant(tiles, inst->operands[2], &step) || step < 1) return false;
    return step >= LONG_STEP ||
           (stop->op == OP_DIV && ir_constant(tiles, stop->operands[1], &divisor) && divisor >= LONG_STEP);
}

void heed_requests_to_stop(Lowering *lowering, Value loop) {
    if (all_trips(lowering->tiles, loop) <= FEW_TRIPS || is_pass_over_row(lowering->tiles, loop)) return;
    lowering->can_be_stopped = true;
    if (is_innermost_for(lowering->tiles, loop))
        lowering->code->insts[lowering->scalars[loop]].imm[0] = FEW_TRIPS;
    else
        IR(lowering->code, OP_HEED_SELDOM);
}

/* Such a loop is short of registers, so its counter stands in for the timer: half a million trips take long enough. */
void heed_requests_in_pipeline(Lowering *lowering, Value loop) {
    const Inst *inst = ir_inst(lowering->tiles, loop);
    int64_t step = 0;
    if (own_trips(lowering->tiles, inst) <= FEW_TRIPS) return;
    lowering->can_be_stopped = true;
    if (!ir_constant(lowering->tiles, inst->operands[2], &step) || step % LONG_STEP == 0) {
        IR(lowering->code, OP_HEED_SELDOM);
        return;
    }
    Function *code = lowering->code;
    Value counter = lowering->scalars[loop], region = code->region;
    Value gone = ir_binary(code, OP_SUB, counter, ir_inst(code, counter)->operands[0]);
    int64_t half_period = INT64_C(1) << (PRODUCT_TRIP_BITS + __builtin_ctzll((uint64_t)step));
    ir_only_if(code, ir_with_int(code, OP_EQ, ir_with_int(code, OP_AND, gone, 2 * half_period - 1), half_period));
    IR(code, OP_HEED_NOW);
    close_to(lowering, region);
}
