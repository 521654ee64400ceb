/* Lowers a store, with the loads and the earlier stores that share its loops. Whole tiles must still seem to be loaded
 * and stored in order. So if a test at run time finds that they may overlap, the stores go through copies. */
#include "compiler/target/cpu/lower/lowering.h"

/* The one long axis beside `inner`; `inner` if there is none, and -1 if there are several. */
static int outer_axis(const Type *type, int inner) {
    int outer = inner;
    for (int axis = 0; axis < type->rank; axis++)
        if (axis != inner && type->shape[axis] > 1) outer = outer == inner ? axis : -1;
    return outer;
}

/* For two blocks of one layout, whose rows do not overlap: whether they are side by side or, if `may_coincide`, the
 * same. */
static Value rows_agree(Lowering *lowering, Value first, Value second, bool may_coincide) {
    Function *out = lowering->out;
    const Type *type = ir_type_of(lowering->tiles, first), *other = ir_type_of(lowering->tiles, second);
    int inner = inner_axis_of(lowering, lowering->position), outer = outer_axis(type, inner);
    Block blocks[2];
    if (outer < 0 || !type_same_shape(type, other) || type_pointee_size(type) != type_pointee_size(other) ||
        !find_block(lowering, first, inner, 0, &blocks[0]) || !find_block(lowering, second, inner, 0, &blocks[1]))
        return ir_bool(out, false);
    Value holds = ir_and(out, blocks[0].holds, blocks[1].holds);
    Value distance = ir_unary(out, OP_ABS, ir_binary(out, OP_SUB, blocks[0].first, blocks[1].first));
    Value agree = may_coincide ? ir_with_int(out, OP_EQ, distance, 0) : ir_bool(out, false);
    if (outer == inner) return ir_and(out, holds, agree);
    Value width =
        ir_with_int(out, OP_MUL, ir_cast(out, axis_end(lowering, type->shape[inner]), LL_I64), type_pointee_size(type));
    Value stride = blocks[0].strides[outer];
    Value beside = ir_and(out, ir_binary(out, OP_LE, width, distance),
                          ir_binary(out, OP_LE, distance, ir_binary(out, OP_SUB, stride, width)));
    holds = ir_and(out, holds, ir_binary(out, OP_EQ, stride, blocks[1].strides[outer]));
    holds = ir_and(out, holds, ir_binary(out, OP_LE, width, stride));
    return ir_and(out, holds, ir_binary(out, OP_OR, agree, beside));
}

/* What an address tile is offset from, if that is one pointer. */
static Value base_of(const Function *tiles, Value addresses) {
    const Inst *inst = ir_inst(tiles, addresses);
    return inst->op == OP_ADDPTR || (inst->op >= OP_BROADCAST && inst->op <= OP_PERMUTE)
               ? base_of(tiles, inst->operands[0])
               : addresses;
}

/* Whether an access may touch what one of `stores` writes in another step of the loops. */
static Value may_overlap(Lowering *lowering, Value access, const Value *stores, int count) {
    const Function *tiles = lowering->tiles;
    Function *out = lowering->out;
    const TilePlan *plan = &lowering->plans[access];
    Value addresses = ir_inst(tiles, access)->operands[0], safe = ir_bool(out, true);
    for (int index = 0; index < count; index++) {
        Value written = ir_inst(tiles, stores[index])->operands[0];
        Range target = range_of(&lowering->ranges, written), other = range_of(&lowering->ranges, addresses);
        Value apart = ranges_apart(out, target, type_pointee_size(ir_type_of(tiles, written)), other,
                                   type_pointee_size(ir_type_of(tiles, addresses)));
        /* The finer test takes time to compile, so it is kept for single rows and for what is one tensor. */
        bool is_row = ir_type_of(tiles, written)->rank == 1 && ir_inst(tiles, access)->op == OP_LOAD;
        if (!plan->reordered && (is_row || base_of(tiles, written) == base_of(tiles, addresses)))
            apart = ir_binary(out, OP_OR, apart,
                              rows_agree(lowering, written, addresses, ir_inst(tiles, access)->op == OP_LOAD));
        safe = ir_and(out, safe, apart);
    }
    return ir_not(out, safe);
}

Value loads_may_overlap(Lowering *lowering, const Value *writes, int count) {
    Value any = ir_bool(lowering->out, false);
    for (Value load = lowering->plans[lowering->position].next_guarded; load; load = lowering->plans[load].next_guarded)
        any = ir_binary(lowering->out, OP_OR, any, may_overlap(lowering, load, writes, count));
    return any;
}

static void store_from_copy(Lowering *lowering, const Inst *store, const Buffer *copy) {
    Nest nest = open_nest(lowering, copy->type, copy->inner_axis, VECTORISED_BRIEFLY);
    Value address = element_at(&lowering->elements, store->operands[0], nest.index);
    Value mask = element_at(&lowering->elements, store->operands[1], nest.index);
    IR(lowering->out, OP_STORE, OPERANDS(address, mask, buffer_read(lowering, copy, nest.index)));
    close_loops(lowering, &nest, 0);
}

void lower_stores(Lowering *lowering) {
    const Function *tiles = lowering->tiles;
    Function *out = lowering->out;
    Value last = lowering->position, stores[MAX_JOINED_STORES] = {0}, operands[MAX_JOINED_STORES][3];
    if (lowering->plans[last].joins) return;
    int count = 0, inner = inner_axis_of(lowering, last);
    for (Value store = last; store; store = lowering->plans[store].follows) count++;
    for (Value store = last, index = count; store; store = lowering->plans[store].follows) stores[--index] = store;
    bool is_otherwise = try_storing_turned(lowering, count == 1);
    Value diverted = loads_may_overlap(lowering, stores, count);
    for (int index = 1; index < count; index++)
        diverted = ir_binary(out, OP_OR, diverted, may_overlap(lowering, stores[index], stores, index));
    const Buffer *copies[MAX_JOINED_STORES] = {0};
    for (int index = 0; index < count && !ir_is_constant(out, diverted, 0); index++)
        copies[index] =
            temporary_buffer(lowering, ir_type_of(tiles, ir_inst(tiles, stores[index])->operands[2]), inner);
    Nest nest = open_nest(lowering, ir_type_of(tiles, ir_inst(tiles, last)->operands[0]), inner, VECTORISED);
    /* A step loads all that it needs before it stores, so it may update memory in place. */
    for (int index = 0; index < count; index++)
        for (int slot = 0; slot < 3; slot++)
            operands[index][slot] =
                element_at(&lowering->elements, ir_inst(tiles, stores[index])->operands[slot], nest.index);
    for (int index = 0; index < count; index++) {
        Value *own = operands[index];
        out->site = ir_inst(tiles, stores[index])->site;
        if (copies[index])
            own[0] = ir_select(out, diverted, buffer_address(lowering, copies[index], nest.index), own[0]);
        IR(out, OP_STORE, OPERANDS(own[0], own[1], own[2]));
    }
    close_loops(lowering, &nest, 0);
    if (copies[0]) {
        ir_unary(out, OP_IF, diverted);
        for (int index = 0; index < count; index++)
            store_from_copy(lowering, ir_inst(tiles, stores[index]), copies[index]);
        IR(out, OP_END);
    }
    if (is_otherwise) IR(out, OP_END);
}
