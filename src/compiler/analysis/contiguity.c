#include "compiler/analysis/contiguity.h"

static Value unknown_unless_arithmetic(Elements *elements, Value value, const Value *index) {
    const Inst *inst = ir_inst(elements->tiles, value);
    bool is_arithmetic = op_is(inst->op, MAP) || op_is(inst->op, VIEW) || inst->op == OP_IOTA || inst->op == OP_CONST ||
                         inst->op == OP_PARAM;
    if (is_arithmetic && !fact_of(((Trial *)elements)->tile_facts, value).is_cut) return 0;
    Value moving[IR_MAX_RANK];
    uint32_t count = 0;
    /* A loaded index stays the same where its address does. Following further loads could recurse without bound. */
    Trial *trial = (Trial *)elements;
    if (inst->op == OP_LOAD && inst->type->rank && !trial->is_inside_load) {
        trial->is_inside_load = true;
        moving[count++] = element_at(elements, inst->operands[0], index);
        trial->is_inside_load = false;
    } else {
        for (int axis = 0; axis < inst->type->rank; axis++)
            if (inst->type->shape[axis] > 1) moving[count++] = index[axis];
    }
    return IR(elements->scalars, OP_UNKNOWN, .type = ir_element_type(elements->scalars, inst->type), .operands = moving,
              .operand_count = count);
}

Trial *start_trial(const Function *tiles, Facts *tile_facts) {
    Trial *trial = ARENA_NEW(&tiles->context->arena, Trial, 1);
    Function *scalars = ir_function(tiles->context, "trial");
    *trial = (Trial){{tiles, scalars, unknown_unless_arithmetic}, tile_facts, {scalars}};
    return trial;
}

/* Two neighbours along an axis, anywhere in any tile. The accesses share it, and so the work on what they share. */
typedef struct {
    Trial *trial;
    Box box;
    Value index[IR_MAX_RANK];
} Pair;

static Pair *start_pair(const Function *tiles, Facts *tile_facts, int axis) {
    Pair *pair = ARENA_NEW(&tiles->context->arena, Pair, 1);
    pair->trial = start_trial(tiles, tile_facts);
    Function *scalars = pair->trial->elements.scalars;
    for (int other = 0; other < IR_MAX_RANK; other++)
        pair->index[other] = IR(scalars, OP_UNKNOWN, .type = ir_scalar_type(scalars, LL_I32));
    pair->box = open_box(scalars, &pair->trial->facts, 1, (int32_t[]){2});
    pair->index[axis] =
        ir_binary(scalars, OP_ADD, ir_with_int(scalars, OP_MUL, pair->index[axis], 2), pair->box.index[0]);
    return pair;
}

static bool are_neighbours(Pair *pair, Value addresses, const Type *type) {
    Form form = form_of(&pair->box, element_at(&pair->trial->elements, addresses, pair->index));
    return form.holds && ir_is_constant(pair->box.function, step_along(&pair->box, form, 0), type_pointee_size(type));
}

const int8_t *find_contiguous_axes(const Function *tiles, Facts *tile_facts) {
    int8_t *axes = ARENA_NEW(&tiles->context->arena, int8_t, tiles->count);
    Pair *pairs[IR_MAX_RANK] = {0};
    for (Value value = 0; value < tiles->count; value++) {
        axes[value] = NO_AXIS;
        if (!is_access(ir_inst(tiles, value)->op)) continue;
        Value addresses = ir_inst(tiles, value)->operands[0];
        const Type *type = ir_type_of(tiles, addresses);
        for (int axis = type->rank - 1; axis >= 0 && axes[addresses] == NO_AXIS; axis--) {
            if (type->shape[axis] == 1) continue;
            if (!pairs[axis]) pairs[axis] = start_pair(tiles, tile_facts, axis);
            if (are_neighbours(pairs[axis], addresses, type)) axes[addresses] = (int8_t)axis;
        }
    }
    return axes;
}
