/* Loads and stores of vectors. A lane that is masked off never touches the user's memory. */
#include "compiler/target/cpu/vectors/widening.h"

typedef struct {
    Widening *self;
    Function *code;
    Value address; /* in the old function */
    Value mask, vector;
    Value result; /* of a load: a variable */
    const Type *type;
    bool stays_apart;
} Access;

static Value address_in_lane(const Access *access, Value lane) {
    Widening *self = access->self;
    Function *code = access->code;
    Value indices = gather_indices(self->old, self->lanes, access->address), wide = ir_cast(code, lane, LL_I64);
    if (self->lanes[access->address].kind != VARIED) return scalar_in_lane(self, access->address, wide);
    if (!indices) return ir_binary(code, OP_TAKE, vector_of(self, access->address), lane);
    Value base = scalar_in_lane(self, ir_inst(self->old, access->address)->operands[0], wide);
    return ir_binary(code, OP_ADDPTR, base,
                     ir_cast(code, ir_binary(code, OP_TAKE, vector_of(self, indices), lane), LL_I64));
}

static Value address_at(const Access *access, int lane) { return address_in_lane(access, ir_i32(access->code, lane)); }

static Value move_element(const Access *access, Value lane) {
    Function *code = access->code;
    Value address = address_in_lane(access, lane), yes = ir_bool(code, true);
    Value element = access->result ? ir_int(code, ir_element_type(code, access->type), 0)
                                   : ir_binary(code, OP_TAKE, access->vector, lane);
    return IR(code, access->result ? OP_LOAD : OP_STORE, OPERANDS(address, yes, element));
}

static void move_vector(const Access *access, Value mask) {
    if (access->stays_apart && ir_is_constant(access->code, mask, 1)) {
        ir_set(access->code, access->result,
               IR(access->code, OP_LOAD_APART, access->type, OPERANDS(address_at(access, 0))));
        return;
    }
    Value moved = IR(access->code, access->result ? OP_LOAD_VECTOR : OP_STORE_VECTOR,
                     OPERANDS(address_at(access, 0), mask, access->vector));
    if (access->result) ir_set(access->code, access->result, moved);
}

/* Leaves its regions open, as the next does. */
static void move_under_mask(const Access *access) {
    Function *code = access->code;
    Value all = ir_splat(code, ir_bool(code, true), access->type);
    if (is_contiguous(access->self->old, access->self->lanes, access->address)) {
        if (access->mask == all || ir_inst(code, access->mask)->op == OP_FIRST_LANES ||
            find_choice(code, OP_LOAD_VECTOR, 0, access->type)) {
            move_vector(access, access->mask);
            return;
        }
        ir_unary(code, OP_IF, IR(code, OP_REDUCE, OPERANDS(access->mask), .imm = {OP_AND}));
        move_vector(access, all);
        IR(code, OP_ELSE);
    }
    if (access->result) ir_set(code, access->result, access->vector);
    Value lane = IR(code, OP_STEPS, OPERANDS(ir_i32(code, 0), ir_i32(code, access->type->count), ir_i32(code, 1)));
    ir_unary(code, OP_IF, ir_binary(code, OP_TAKE, access->mask, lane));
    Value element = move_element(access, lane);
    if (access->result) IR(code, OP_SET_AT, OPERANDS(access->result, lane, element));
}

static void move_spaced(const Access *access) {
    Function *code = access->code;
    const Lane *spacing = &access->self->lanes[access->address];
    int lanes = access->type->count, size = type_size(access->type);
    int32_t order[MAX_LANES];
    Value elements[MAX_LANES];
    if (access->result && spacing->step == -size) {
        Value backwards = load_whole(code, address_at(access, lanes - 1), access->type);
        ir_set(code, access->result, merge_lanes(code, backwards, backwards, 0, lanes - 1));
        return;
    }
    if (access->result && spacing->step == 2 * (int64_t)size && machine_of(code)->vector_bytes > 16 &&
        lanes * size >= 16) {
        /* The second vector starts one element early, so that it ends with the last lane. */
        Value first = address_at(access, 0), low = load_whole(code, first, access->type);
        Value high = load_whole(code, ir_binary(code, OP_ADDPTR, first, ir_i64(code, lanes - 1)), access->type);
        for (int lane = 0; lane < lanes; lane++) order[lane] = 2 * lane + (2 * lane >= lanes);
        ir_set(code, access->result, IR(code, OP_SHUFFLE, OPERANDS(low, high), .list = order));
        return;
    }
    if (spacing->step_at_run_time) {
        Value step = access->self->rewrite.map[ir_inst(access->self->old, access->address)->operands[1]];
        ir_unary(code, OP_IF, ir_with_int(code, OP_EQ, step, size));
        move_vector(access, access->mask);
        IR(code, OP_ELSE);
        if (access->result) {
            ir_unary(code, OP_IF, ir_with_int(code, OP_EQ, step, 0));
            ir_set(code, access->result, ir_splat(code, move_element(access, ir_i32(code, 0)), access->type));
            IR(code, OP_ELSE);
        }
    }
    for (int lane = 0; lane < lanes; lane++) elements[lane] = move_element(access, ir_i32(code, lane));
    if (access->result) ir_set(code, access->result, IR(code, OP_VECTOR, access->type, (uint32_t)lanes, elements));
}

Value widen_access(Widening *self, const Inst *inst) {
    Function *code = self->code;
    Value mask = inst->operands[1], region = code->region;
    Access access = {self, code, inst->operands[0], live_lanes(self), vector_of(self, inst->operands[2])};
    access.stays_apart = inst->op == OP_LOAD && inst->imm[1];
    access.type = ir_type_of(code, access.vector);
    if (inst->op == OP_LOAD) access.result = IR(code, OP_VAR, access.type);
    if (self->lanes[mask].kind != SAME) {
        access.mask = ir_and(code, vector_of(self, mask), access.mask);
    } else if (mask != self->loop->true_mask && !ir_is_constant(self->old, mask, 1)) {
        IR(code, OP_IF, OPERANDS(ir_not(code, self->rewrite.map[mask])), .imm = {1});
        if (access.result) ir_set(code, access.result, access.vector);
        IR(code, OP_ELSE);
    }
    bool is_whole = ir_is_constant(code, access.mask, 1);
    if (!is_whole && is_contiguous(self->old, self->lanes, access.address) && self->lanes[access.address].in_scratch) {
        if (!access.result)
            access.vector =
                ir_select(code, access.mask, access.vector, load_whole(code, address_at(&access, 0), access.type));
        access.mask = ir_splat(code, ir_bool(code, true), access.type);
    }
    (is_whole && !is_contiguous(self->old, self->lanes, access.address) ? move_spaced : move_under_mask)(&access);
    ir_close_to(code, region);
    const Inst *last = ir_inst(code, code->count - 1);
    return !access.result ? 0 : last->op == OP_SET ? last->operands[1] : ir_get(code, access.result);
}
