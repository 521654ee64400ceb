/* A GPU starts blocks in the order of their numbers. Where another order of the programs is better, this renumbers
 * them: the grid is cut into bands, and within a band one axis changes slowest. */
#include "compiler/target/cuda/lower/lowering.h"

enum { SQUARE_BAND = 16 };

/* For each value, a bit for each axis of the grid. */
typedef struct {
    uint8_t depends, rises, falls;
} Trend;

static Trend *find_trends(const Lowering *lowering) {
    const Function *tiles = lowering->tiles;
    Trend *trends = ARENA_NEW(lowering->arena, Trend, tiles->count);
    for (Value value = 1; value < tiles->count; value++) {
        const Inst *inst = ir_inst(tiles, value);
        Trend *trend = &trends[inst->op == OP_SET ? inst->operands[0] : value];
        if (inst->op == OP_PROGRAM_ID) trend->depends = trend->rises = (uint8_t)(1 << inst->imm[0]);
        bool keeps_order = inst->op == OP_ADD || inst->op == OP_SUB || inst->op == OP_MUL || inst->op == OP_DIV ||
                           inst->op == OP_MIN || inst->op == OP_MAX || inst->op == OP_CAST || inst->op == OP_GET ||
                           inst->op == OP_SET;
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
            Trend of = trends[inst->operands[slot]];
            bool turns = slot && (inst->op == OP_SUB || inst->op == OP_DIV);
            trend->depends |= of.depends;
            if (!keeps_order) continue;
            trend->rises |= turns ? of.falls : of.rises;
            trend->falls |= turns ? of.rises : of.falls;
        }
    }
    return trends;
}

static void renumber(Lowering *lowering, int slowest, bool descending, int width) {
    Function *code = lowering->code;
    Value place = IR(code, OP_VAR, .type = ir_vector_type(code, LL_I32, 3));
    DO(lowering, OP_PLACE_IN_BANDS, place, ir_i32(code, slowest), ir_i32(code, descending), ir_i32(code, width));
    for (int axis = 0; axis < 3; axis++)
        lowering->program_ids[axis] = ir_binary(code, OP_ADD, IR(code, OP_FIRST_PROGRAM, .imm = {axis}),
                                                DO(lowering, OP_GET_AT, place, ir_i32(code, axis)));
}

void order_programs(Lowering *lowering) {
    const Function *tiles = lowering->tiles;
    /* Programs that talk may wait for those with lower numbers, and a printed line names its block. */
    if (!lowering->plan->products || may_communicate(tiles, 1, tiles->count) || ir_has(tiles, OP_PRINT)) return;
    const Trend *trends = find_trends(lowering);
    unsigned longer = 0, shorter = 0;
    bool crossed = false;
    for (const Product *product = lowering->plan->products; product; product = product->next) {
        const Inst *dot = ir_inst(tiles, product->dot), *loop = ir_inst(tiles, dot->region);
        if (loop->op != OP_FOR) continue;
        Trend start = trends[loop->operands[0]], stop = trends[loop->operands[1]];
        longer |= stop.rises & ~stop.falls & ~start.depends;
        shorter |= (start.rises & ~start.falls & ~stop.depends) | (stop.falls & ~stop.rises & ~start.depends);
        unsigned left = trends[dot->operands[0]].depends & 3, right = trends[dot->operands[1]].depends & 3;
        crossed |= left && right && !(left & right);
    }
    /* The longest programs of a causal loop start first, or the GPU would end up waiting for a few of them. */
    if (longer ^ shorter) {
        int axis = __builtin_ctz(longer ^ shorter);
        renumber(lowering, axis, longer >> axis & 1, 0);
    } else if (crossed) { /* a square patch of a matrix product reads less than a strip of it */
        renumber(lowering, 1, false, SQUARE_BAND);
    }
}
