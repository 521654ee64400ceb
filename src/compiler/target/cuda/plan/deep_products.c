/* Ascend kernels multiply factors so deep that shared memory holds one pair at most, and nothing could be copied ahead.
 * This turns each trip of such a loop into several, which each load and multiply a part of the depth. */
#include "compiler/passes/passes.h"
#include "compiler/target/cuda/plan/products.h"

enum { FEWEST_STAGES = 3, WANTED_STAGES = 4 };

typedef struct {
    Value loop, dot;
    int32_t depth, parts;  /* the depth of one part */
    Value offset, is_last; /* of the current part, in the new function */
} Split;

static Value load_behind(const Function *tiles, Value factor) {
    if (ir_inst(tiles, factor)->op == OP_PERMUTE) factor = ir_inst(tiles, factor)->operands[0];
    return ir_inst(tiles, factor)->op == OP_LOAD ? factor : 0;
}

static bool is_mentioned_after(const Function *tiles, Value variable, Value after, Value end) {
    for (Value value = after + 1; value < end; value++)
        if (ir_inst(tiles, value)->operand_count && ir_inst(tiles, value)->operands[0] == variable) return true;
    return false;
}

/* The dot of a loop that does nothing but `x = dot(load, load, x)` and update scalars; or 0. */
static Value find_lone_product(const Function *tiles, Value loop, const uint32_t *uses) {
    Value end = ir_inst(tiles, loop)->end, dot = 0, variable = 0;
    int tiles_read = 0, loads = 0;
    for (Value value = loop + 1; value < end; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (inst->op == OP_SET) {
            if (is_mentioned_after(tiles, inst->operands[0], value, end)) return 0;
            if (!ir_type_of(tiles, inst->operands[0])->rank) continue;
            if (dot) return 0;
            variable = inst->operands[0];
            dot = inst->operands[1];
        } else if (op_is(inst->op, EFFECT) || op_is(inst->op, OPENS) || (inst->op == OP_LOAD && inst->imm[0])) {
            return 0;
        }
        tiles_read += inst->op == OP_GET && inst->type->rank;
        loads += inst->op == OP_LOAD && inst->type->rank;
    }
    const Inst *inst = ir_inst(tiles, dot);
    if (inst->op != OP_DOT || uses[dot] != 1 || tiles_read != 1 || loads != 2) return 0;
    for (int slot = 0; slot < 3; slot++) {
        Value source = slot < 2 ? load_behind(tiles, inst->operands[slot]) : inst->operands[slot];
        if (source < loop || uses[source] != 1 || uses[inst->operands[slot]] != 1) return 0;
    }
    const Inst *start = ir_inst(tiles, inst->operands[2]);
    return start->op == OP_GET && start->operands[0] == variable ? dot : 0;
}

static Split plan_split(const Function *tiles, Value loop, const uint32_t *uses, int arch) {
    const Inst *opener = ir_inst(tiles, loop);
    int64_t step = 0;
    if (!ll_dtype_is_signed(opener->type->dtype) || !ir_constant(tiles, opener->operands[2], &step) || step <= 0)
        return (Split){0};
    Split split = {loop, find_lone_product(tiles, loop, uses)};
    const Inst *dot = ir_inst(tiles, split.dot);
    ll_dtype dtype = tensor_dtype(tiles, dot, arch);
    if (dtype == LL_BOOL || dot->type->rank != 2) return (Split){0};
    int32_t size = (int32_t)ll_dtype_size(dtype), whole = ir_type_of(tiles, dot->operands[0])->shape[1];
    int64_t fits = (int64_t)shared_limit(arch) / size / (dot->type->shape[0] + dot->type->shape[1]);
    if ((int64_t)whole * FEWEST_STAGES <= fits) return (Split){0};
    for (int32_t depth = WIDEST_PANEL_BYTES / size; depth < whole; depth += WIDEST_PANEL_BYTES / size)
        if (whole % depth == 0 && (!split.depth || (int64_t)depth * WANTED_STAGES <= fits)) split.depth = depth;
    split.parts = split.depth ? whole / split.depth : 0;
    return split.parts ? split : (Split){0};
}

/* Gives the counter of the loop as it was written. */
static Value open_longer_loop(Function *function, const Inst *loop, Split *split) {
    Value bounds[3];
    for (int which = 0; which < 3; which++) bounds[which] = ir_cast(function, loop->operands[which], LL_I64);
    Value length = ir_binary(function, OP_SUB, ir_binary(function, OP_MAX, bounds[0], bounds[1]), bounds[0]);
    length = ir_with_int(function, OP_ADD, ir_binary(function, OP_ADD, length, bounds[2]), -1);
    Value trips = ir_with_int(function, OP_MUL, ir_binary(function, OP_DIV, length, bounds[2]), split->parts);
    Value trip = IR(function, OP_FOR, OPERANDS(ir_i64(function, 0), trips, ir_i64(function, 1)));
    trip = ir_cast(function, trip, LL_U64);
    Value part = ir_cast(function, ir_with_int(function, OP_REM, trip, split->parts), LL_I32);
    split->offset = ir_with_int(function, OP_MUL, part, split->depth);
    split->is_last = ir_with_int(function, OP_EQ, part, split->parts - 1);
    Value done = ir_cast(function, ir_with_int(function, OP_DIV, trip, split->parts), LL_I64);
    return ir_cast(function, ir_binary(function, OP_ADD, bounds[0], ir_binary(function, OP_MUL, done, bounds[2])),
                   loop->type->dtype);
}

static Value part_of(Function *function, Value tile, int depth_axis, const Split *split) {
    const Type *type = ir_type_of(function, tile);
    int32_t shape[2] = {type->shape[0], type->shape[1]};
    shape[depth_axis] = split->depth;
    const Type *indices = ir_type(function, LL_I32, 0, 2, shape);
    Value index[2];
    for (int axis = 0; axis < 2; axis++) {
        int32_t line[2] = {1, 1};
        line[axis] = shape[axis];
        Value along = IR(function, OP_IOTA, .type = ir_type(function, LL_I32, 0, 1, &shape[axis]));
        along = IR(function, OP_RESHAPE, .type = ir_type(function, LL_I32, 0, 2, line), OPERANDS(along));
        index[axis] = IR(function, OP_BROADCAST, .type = indices, OPERANDS(along));
    }
    Value offset = IR(function, OP_BROADCAST, .type = indices, OPERANDS(split->offset));
    index[depth_axis] = ir_binary(function, OP_ADD, index[depth_axis], offset);
    return IR(function, OP_TAKE, OPERANDS(tile, index[0], index[1]));
}

static Value rewrite_in_split_loop(Rewrite *rewrite, Value value, Inst inst, const Split *split) {
    const Inst *dot = ir_inst(rewrite->old, split->dot);
    Function *function = rewrite->new;
    if (inst.op == OP_SET && !ir_type_of(function, inst.operands[0])->rank) {
        Value unchanged = ir_get(function, inst.operands[0]);
        return ir_binary(function, OP_SET, inst.operands[0],
                         ir_select(function, split->is_last, inst.operands[1], unchanged));
    }
    for (int side = 0; side < 2; side++) {
        Value load = load_behind(rewrite->old, dot->operands[side]), parts[3];
        if (value == dot->operands[side]) inst.type = NULL;
        if (value != load) continue;
        for (int slot = 0; slot < 3; slot++)
            parts[slot] = part_of(function, inst.operands[slot], load == dot->operands[side] ? 1 - side : side, split);
        return IR(function, OP_LOAD, OPERANDS(parts[0], parts[1], parts[2]));
    }
    return ir_add(function, inst);
}

const Function *split_deep_products(const Function *tiles) {
    int arch = tiles->context->target.cuda_arch;
    const uint32_t *uses = ir_count_uses(tiles);
    Rewrite rewrite = rewrite_start(tiles);
    Split split = {0};
    for (Value value = 1; value < tiles->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        if (inst.op == OP_FOR) split = plan_split(tiles, value, uses, arch);
        if (value == split.loop)
            rewrite.map[value] = open_longer_loop(rewrite.new, &inst, &split);
        else if (split.loop && inst.region == split.loop)
            rewrite.map[value] = rewrite_in_split_loop(&rewrite, value, inst, &split);
        else
            rewrite.map[value] = ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
