/* Matrix products on the ordinary arithmetic units, with both factors in memory. */
#include "compiler/passes/passes.h"
#include "compiler/target/cuda/lower/lowering.h"

enum { DEPTH_UNROLL = 4 };

static Value add_product(Lowering *lowering, const Inst *inst, Value depth, Value sum) {
    Function *code = lowering->code;
    int rank = inst->type->rank;
    Value factors[2];
    for (int side = 0; side < 2; side++) {
        Value index[3];
        for (int axis = 0; axis < rank; axis++) index[axis] = lowering->sweep->index[axis];
        index[rank - 1 - side] = depth;
        factors[side] =
            cast_through_f32(code, element_at(&lowering->elements, inst->operands[side], index), inst->type->dtype);
    }
    if (type_is_float(inst->type)) return IR(code, OP_FMA, OPERANDS(factors[0], factors[1], sum));
    return ir_binary(code, OP_ADD, ir_binary(code, OP_MUL, factors[0], factors[1]), sum);
}

/* In runs that are unrolled, so that the left factor is read by vectors. */
static Value open_depth(Lowering *lowering, int32_t depth) {
    if (depth % DEPTH_UNROLL) return open_repeat(lowering, depth, DEPTH_UNROLL);
    Value run = open_repeat(lowering, depth / DEPTH_UNROLL, 2);
    return times_plus(lowering, run, DEPTH_UNROLL, open_repeat(lowering, DEPTH_UNROLL, 0));
}

void cuda_lower_dot(Lowering *lowering, Value value) {
    const Inst *inst = ir_inst(lowering->tiles, value);
    const Layout *layout = lowering->plan->values[value].sweep;
    int32_t depth = ir_type_of(lowering->tiles, inst->operands[0])->shape[inst->type->rank - 1];
    Value outside = lowering->code->region;
    Sweep sweep;
    begin_step(lowering);
    make_location(lowering, value);
    const Array *sums = lowering->locations[value].array;
    sweep_all(lowering, &sweep, layout);
    Value start = swept_element(lowering, inst->operands[2]);
    if (sums) { /* the depth goes outside, so that one read of a factor serves a whole row or column of sums */
        write_location(lowering, value, sweep.index, start);
        sweep_end(lowering);
        Value level = open_depth(lowering, depth);
        sweep_all(lowering, &sweep, layout);
        Value slot = sweep_slot(lowering, sums->inner);
        array_set(lowering, sums, slot, add_product(lowering, inst, level, array_get(lowering, sums, slot)));
    } else {
        Value sum = ir_variable(lowering->code, start), region = lowering->code->region;
        Value level = open_depth(lowering, depth);
        ir_set(lowering->code, sum, add_product(lowering, inst, level, ir_get(lowering->code, sum)));
        close_to(lowering, region);
        write_location(lowering, value, sweep.index, ir_get(lowering->code, sum));
    }
    sweep_end(lowering);
    close_to(lowering, outside);
    finish_location(lowering, value);
}
