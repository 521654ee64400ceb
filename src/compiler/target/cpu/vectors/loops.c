#include "compiler/target/cpu/vectors/widening.h"

static Value splat(Widening *self, Value scalar) {
    return ir_splat(self->code, scalar, ir_vector_type(self->code, LL_BOOL, self->loop->width));
}

Value vector_of(Widening *self, Value value) {
    return self->lanes[value].kind == SAME ? splat(self, self->rewrite.map[value]) : self->vectors[value][self->copy];
}

Value live_lanes(Widening *self) {
    Value all = splat(self, ir_bool(self->code, true));
    return self->rest ? IR(self->code, OP_FIRST_LANES, ir_type_of(self->code, all), OPERANDS(self->rest)) : all;
}

Value scalar_in_lane(Widening *self, Value value, Value lane) {
    Function *code = self->code;
    const Inst *ramp = ir_inst(self->old, value);
    if (self->lanes[value].kind == SAME) return self->rewrite.map[value];
    Value first = self->rewrite.map[ramp->operands[0]], step = self->rewrite.map[ramp->operands[1]];
    Value position = ir_with_int(code, OP_ADD, self->position, (int64_t)self->copy * self->loop->width);
    if (ramp->type->pointer_depth && is_contiguous(self->old, self->lanes, value))
        return ir_binary(code, OP_ADDPTR, first, ir_binary(code, OP_ADD, position, lane));
    ll_dtype dtype = type_storage(ramp->type);
    Value sum = ir_binary(code, OP_ADD, ir_bitcast(code, first, dtype),
                          ir_cast(code, ir_binary(code, OP_MUL, position, step), dtype));
    return ir_bitcast_to(code, ir_binary(code, OP_ADD, sum, ir_cast(code, ir_binary(code, OP_MUL, lane, step), dtype)),
                         ramp->type);
}

static Value widen_ramp(Widening *self, Value value) {
    Function *code = self->code;
    const Inst *ramp = ir_inst(self->old, value);
    ll_dtype dtype = type_storage(ramp->type);
    Value first = splat(self, ir_bitcast(code, scalar_in_lane(self, value, ir_i64(code, 0)), dtype));
    Value step = splat(self, ir_cast(code, self->rewrite.map[ramp->operands[1]], dtype));
    Value offsets = ir_binary(code, OP_MUL, lane_numbers(code, ir_type_of(code, first)), step);
    return ir_bitcast_to(code, ir_binary(code, OP_ADD, first, offsets), ramp->type);
}

/* Masks cannot be kept in variables, so bools accumulate as integers. */
static Value as_partial(Widening *self, Value vector) {
    bool is_mask = type_is_bool(ir_type_of(self->code, vector));
    return is_mask ? ir_cast(self->code, vector, integer_dtype(self->loop->widest, true)) : vector;
}

static Value identity(Widening *self, const Inst *accumulate) {
    return splat(self, ir_identity(self->code, (Op)accumulate->imm[0], ir_type_of(self->old, accumulate->operands[0])));
}

static void finish_partials(Widening *self, Value value) {
    Function *code = self->code;
    const Inst *inst = ir_inst(self->old, value);
    Op op = (Op)inst->imm[0];
    Value totals[MAX_COPIES] = {0}, variable = self->rewrite.map[inst->operands[0]];
    for (int copy = 0; copy < self->loop->copies; copy++) totals[copy] = ir_get(code, self->partials[value][copy]);
    for (int half = self->loop->copies / 2; half; half /= 2)
        for (int copy = 0; copy < half; copy++) totals[copy] = ir_binary(code, op, totals[copy], totals[copy + half]);
    for (int distance = self->loop->width / 2; distance; distance /= 2)
        *totals = ir_binary(code, op, *totals, merge_lanes(code, *totals, *totals, 0, distance));
    Value total = ir_cast(code, ir_binary(code, OP_TAKE, *totals, ir_i32(code, 0)), ir_type_of(code, variable)->dtype);
    ir_set(code, variable, ir_binary(code, op, ir_get(code, variable), total));
}

/* The first `count` lanes of `low`, and then lane i - shift of `high`. */
static Value shift_in(Function *code, Value low, Value high, int count, int shift) {
    int32_t order[MAX_LANES], lanes = ir_type_of(code, low)->count;
    for (int lane = 0; lane < lanes; lane++) order[lane] = lane < count ? lane : lanes + lane - shift;
    return IR(code, OP_SHUFFLE, OPERANDS(low, high), .list = order);
}

/* Each round combines a lane with the one twice as far back as before. */
static Value widen_running(Widening *self, const Inst *inst) {
    Function *code = self->code;
    Op op = (Op)inst->imm[0];
    Value totals = vector_of(self, inst->operands[1]), variable = self->rewrite.map[inst->operands[0]];
    for (int distance = 1; distance < self->loop->width; distance *= 2)
        totals = shift_in(code, totals, ir_binary(code, op, shift_in(code, totals, totals, distance, distance), totals),
                          distance, 0);
    totals = ir_binary(code, op, splat(self, ir_get(code, variable)), totals);
    Value count = ir_i64(code, self->loop->width);
    if (self->rest) count = ir_binary(code, OP_MIN, self->rest, count);
    ir_set(code, variable,
           ir_binary(code, OP_TAKE, totals, ir_cast(code, ir_with_int(code, OP_SUB, count, 1), LL_I32)));
    return totals;
}

static Value widen(Widening *self, Value value) {
    Function *code = self->code;
    const Inst *old = ir_inst(self->old, value);
    code->site = old->site;
    if (old->op == OP_RAMP) return widen_ramp(self, value);
    if (old->op == OP_LOAD || old->op == OP_STORE) return widen_access(self, old);
    if (old->op == OP_RUNNING) return widen_running(self, old);
    if (old->op == OP_ACCUMULATE) {
        Value partial = self->partials[value][self->copy];
        Value term =
            as_partial(self, ir_select(code, live_lanes(self), vector_of(self, old->operands[1]), identity(self, old)));
        return ir_binary(code, OP_SET, partial, ir_binary(code, (Op)old->imm[0], ir_get(code, partial), term));
    }
    Value operands[3] = {0};
    for (uint32_t slot = 0; slot < old->operand_count; slot++) operands[slot] = vector_of(self, old->operands[slot]);
    Inst inst = {old->op,
                 ir_shaped_like(code, old->type, ir_type_of(code, *operands)),
                 old->operand_count,
                 operands,
                 {old->imm[0], old->imm[1]}};
    if (has_vector_form(self->old, old, self->loop->width)) return ir_add(code, inst);
    Value count = self->rest ? ir_cast(code, ir_with_int(code, OP_MIN, self->rest, self->loop->width), LL_I32) : 0;
    return compute_by_lanes(code, inst, count, ir_add);
}

/* The steps from `first` to `end` of a run that starts at `start`. */
static void write_trips(Widening *self, Value loop, Value start, Value first, Value end, bool at_edge) {
    Function *code = self->code;
    int copies = at_edge ? 1 : self->loop->copies;
    self->position = IR(code, OP_STEPS, OPERANDS(first, end, ir_i64(code, (int64_t)copies * self->loop->width)));
    self->rest = at_edge ? ir_binary(code, OP_SUB, end, self->position) : 0;
    if (loop == self->fetcher && !at_edge) prefetch_streams(self, start);
    for (Value value = loop + 1; value < ir_inst(self->old, loop)->end; value++) {
        const Lane *lane = &self->lanes[value];
        if (lane->kind == SAME) self->rewrite.map[value] = ir_add(code, rewrite_inst(&self->rewrite, value));
        for (self->copy = 0; lane->as_vector && lane->kind != SAME && self->copy < copies; self->copy++)
            self->vectors[value][self->copy] = widen(self, value);
    }
    code->site = ir_inst(self->old, loop)->site;
    IR(code, OP_END);
}

/* Whole vectors, and then the edge, whose code takes whole vectors too, only more slowly. */
static void write_run(Widening *self, Value loop, Value start, Value length) {
    Function *code = self->code;
    const Inst *inst = ir_inst(self->old, loop);
    Value region = code->region,
          whole = ir_with_int(code, OP_AND, length, -(int64_t)self->loop->width * self->loop->copies);
    bool has_edge = whole != length;
    code->site = inst->site;
    record_stream_ends(self, loop, length);
    if (self->loop->true_mask) ir_only_if(code, self->rewrite.map[self->loop->true_mask]);
    if (inst->imm[0] < self->loop->width || (has_edge && inst->imm[1]))
        whole = ir_i64(code, 0);
    else
        write_trips(self, loop, start, ir_i64(code, 0), whole, false);
    if (has_edge) write_trips(self, loop, start, whole, length, true);
    ir_close_to(code, region);
}

/* From a `vectors`, or from the `runs` around it. */
static void write_loop(Widening *self, Value opener) {
    Function *code = self->code;
    Value *map = self->rewrite.map, loop = opener, start = ir_i64(code, 0), next = 0, runs = 0, region = code->region;
    while (ir_inst(self->old, loop)->op != OP_VECTORS) loop++;
    const Inst *inst = ir_inst(self->old, loop);
    self->loop = &self->lanes[loop];
    for (Value value = loop; value < inst->end; value++)
        for (int copy = 0; ir_inst(self->old, value)->op == OP_ACCUMULATE && copy < self->loop->copies; copy++)
            self->partials[value][copy] =
                ir_variable(code, as_partial(self, identity(self, ir_inst(self->old, value))));
    if (loop != opener) {
        next = ir_variable(code, start);
        runs = IR(code, OP_LOOP);
        start = ir_get(code, next);
        map[opener] = ir_cast(code, start, LL_I32);
        for (Value value = opener + 1; value < loop; value++)
            map[value] = ir_add(code, rewrite_inst(&self->rewrite, value));
    }
    write_run(self, loop, start, map[inst->operands[0]]);
    if (runs) {
        Value end = ir_binary(code, OP_ADD, start, map[inst->operands[0]]);
        ir_set(code, next, end);
        ir_unary(code, OP_IF,
                 ir_binary(code, OP_LE,
                           ir_cast(code, count_of_lanes(code, rewrite_inst(&self->rewrite, opener)), LL_I64), end));
        ir_unary(code, OP_LEAVE, runs);
        ir_close_to(code, region);
    }
    for (Value value = loop; value < inst->end; value++)
        if (ir_inst(self->old, value)->op == OP_ACCUMULATE) finish_partials(self, value);
}

const Function *widen_vectors(const Function *function, Compilation *compilation) {
    Arena *arena = &function->context->arena;
    Rewrite rewrite = rewrite_start(function);
    Widening self = {rewrite,
                     function,
                     rewrite.new,
                     plan_lanes(function),
                     arena_alloc(arena, function->count, sizeof *self.vectors),
                     arena_alloc(arena, function->count, sizeof *self.partials)};
    if (compilation->options->place_count) note_forms(&self, compilation->options->plain);
    plan_streams(&self);
    for (Value value = 1; value < function->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        if (inst.op != OP_RUNS && inst.op != OP_VECTORS) {
            rewrite.map[value] = ir_add(rewrite.new, inst);
            continue;
        }
        write_loop(&self, value);
        value = inst.end;
    }
    return rewrite.new;
}
