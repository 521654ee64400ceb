/* C compilers move cheap arithmetic out of loops, and know better what it costs in registers. They leave a division by
 * a number that they do not know, and some calls. So such a value is computed here, before its loop. Where it differs
 * between the steps of unrolled loops, it goes into an array with an element for each. */
#include "compiler/passes/lowered.h"

enum { MAX_ELEMENTS = 32, MAX_COUNTERS = 5 };

typedef struct {
    Value counters[MAX_COUNTERS], array;
    int counter_count, length;
} Hoist;

typedef struct {
    Rewrite rewrite;
    Hoist *hoists;    /* by old value */
    Value *needed_by; /* by old value: the last one to be tried that depends on it */
} Hoister;

static bool is_unrolled(const Inst *inst) { return inst->op == OP_REPEAT && !inst->imm[1]; }

static bool has_trips(const Inst *inst) { return op_is(inst->op, REPEATS) && !is_unrolled(inst); }

/* False if the value changes from one trip to the next. */
static bool mark_needed(Hoister *self, Value loop, Value costly, Value value) {
    const Inst *inst = ir_inst(self->rewrite.old, value);
    Hoist *hoist = &self->hoists[costly];
    if (value < loop || self->needed_by[value] == costly) return true;
    self->needed_by[value] = costly;
    if (is_unrolled(inst) && hoist->counter_count < MAX_COUNTERS && inst->imm[0] <= MAX_ELEMENTS) {
        hoist->counters[hoist->counter_count++] = value;
        return ir_inst(self->rewrite.old, costly)->op != OP_MATH &&
               (hoist->length *= (int)inst->imm[0]) <= MAX_ELEMENTS;
    }
    if (!op_is(inst->op, PURE) && inst->op != OP_OPAQUE) return false;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        if (!mark_needed(self, loop, costly, inst->operands[slot])) return false;
    return true;
}

static Value position(Rewrite *rewrite, const Hoist *hoist) {
    Value flat = ir_i32(rewrite->new, 0);
    for (const Value *counter = hoist->counters; counter < hoist->counters + hoist->counter_count; counter++) {
        flat = ir_with_int(rewrite->new, OP_MUL, flat, ir_inst(rewrite->old, *counter)->imm[0]);
        flat = ir_binary(rewrite->new, OP_ADD, flat, rewrite->map[*counter]);
    }
    return flat;
}

static void try_hoisting(Hoister *self, Value loop, Value costly) {
    Rewrite *rewrite = &self->rewrite;
    const Inst *inst = ir_inst(rewrite->old, costly);
    Hoist *hoist = &self->hoists[costly];
    hoist->length = 1;
    if ((!divides_by_unknown(rewrite->old, inst) && inst->op != OP_MATH) || !mark_needed(self, loop, costly, costly))
        return;
    Value region = rewrite->new->region;
    for (Value value = loop; value <= costly; value++)
        if (self->needed_by[value] == costly) rewrite->map[value] = ir_add(rewrite->new, rewrite_inst(rewrite, value));
    if (rewrite->new->region == region) return; /* the copy in the loop will be a common subexpression */
    hoist->array = IR(rewrite->new, OP_VAR, .type = ir_vector_type(rewrite->new, inst->type->dtype, hoist->length));
    IR(rewrite->new, OP_SET_AT, OPERANDS(hoist->array, position(rewrite, hoist), rewrite->map[costly]));
    ir_close_to(rewrite->new, region);
}

const Function *hoist_invariants(const Function *code) {
    Arena *arena = &code->context->arena;
    Hoister self = {rewrite_start(code), ARENA_NEW(arena, Hoist, code->count), ARENA_NEW(arena, Value, code->count)};
    Rewrite *rewrite = &self.rewrite;
    for (Value value = 1; value < code->count; value++) {
        const Inst *inst = ir_inst(code, value);
        for (Value inner = value + 1; has_trips(inst) && inner < inst->end; inner++)
            if (has_trips(ir_inst(code, inner)))
                inner = ir_inst(code, inner)->end;
            else
                try_hoisting(&self, value, inner);
        const Hoist *hoist = &self.hoists[value];
        Inst copy = rewrite_inst(rewrite, value);
        rewrite->map[value] = hoist->array ? ir_binary(rewrite->new, OP_GET_AT, hoist->array, position(rewrite, hoist))
                                           : ir_add(rewrite->new, copy);
    }
    return rewrite->new;
}
