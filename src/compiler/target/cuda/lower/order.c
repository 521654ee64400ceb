/* A GPU starts blocks in the order of their numbers. Where another order of the programs is better, this renumbers
 * them: the grid is cut into bands, and within a band one axis changes slowest. */
#include "compiler/target/cuda/lower/lowering.h"

/* Enough programs for two turns of a large GPU, and few enough that their data stays in its cache. */
enum { PROGRAMS_A_BAND = 512, SQUARE_BAND = 16 };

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

/* Such programs may wait for those with lower numbers. */
static bool may_communicate(const Function *tiles) {
    for (Value value = 1; value < tiles->count; value++) {
        const Inst *inst = ir_inst(tiles, value);
        if (inst->op == OP_ATOMIC || inst->op == OP_CAS || (inst->op == OP_LOAD && inst->imm[0])) return true;
    }
    return false;
}

static void renumber(Lowering *lowering, int slowest, bool descending, int width) {
    const Type *type = scalar_type(lowering, LL_I32);
    const Array *place = new_array(lowering, type, 3, false, NO_AXIS);
    const char *band =
        width ? SAY(lowering, "%d", width) : SAY(lowering, "%d / gridDim.%c + 1", PROGRAMS_A_BAND - 1, 'x' + slowest);
    target_line(lowering, SAY(lowering, "place_in_bands<%d, %d>(%s, %s)", slowest, descending, band, place->name));
    for (int axis = 0; axis < 3; axis++)
        lowering->program_ids[axis] = TARGET_READ(
            lowering, type, SAY(lowering, "launch.first[$0] + %s[$0]", place->name), ir_i32(lowering->code, axis));
}

void order_programs(Lowering *lowering) {
    const Function *tiles = lowering->tiles;
    if (!lowering->plan->products || may_communicate(tiles)) return;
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
