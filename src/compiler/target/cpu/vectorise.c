#include "compiler/analysis/forms.h"
#include "compiler/target/cpu/machine.h"

/* In a shorter loop, comparing all lanes costs less than ending a run. */
enum { MIN_LENGTH_CUT_BY_VALUES = 256, MIN_LENGTH_CUT_BY_MASKS = 17 };

typedef struct {
    Rewrite rewrite;
    Facts old_facts, new_facts;
    bool *steers; /* by old value, as is `forms`: an address or a mask depends on it */
    Form *forms;
    int shortest_run; /* that is worth starting */
} Vectoriser;

/* What a run rests on. */
typedef struct {
    Value holds, length;
    bool is_scalar; /* its atomics may meet at one address */
} Run;

int64_t constant_period(const Function *function, const Inst *inst) {
    int64_t number = 0;
    if (!ir_constant(function, inst->operands[1], &number) || number <= 0 || number > INT32_MAX) return 0;
    if (inst->op == OP_SHR) return number < 31 ? INT64_C(1) << number : 0;
    if (inst->op == OP_AND) return number & (number + 1) ? 0 : number + 1;
    return number;
}

static bool *find_steering(const Function *function) {
    bool *steers = ARENA_NEW(&function->context->arena, bool, function->count);
    for (Value value = function->count; value-- > 1;) {
        const Inst *inst = ir_inst(function, value);
        uint32_t count = inst->op == OP_LOAD || inst->op == OP_STORE ? 2 : steers[value] ? inst->operand_count : 0;
        for (uint32_t slot = 0; slot < count; slot++) steers[inst->operands[slot]] = true;
    }
    return steers;
}

/* Whether a value with a moving operand is better off with a form, which may end runs, than as a vector. */
static bool is_worth_a_form(const Vectoriser *self, Value value, const Form *of) {
    const Function *old = self->rewrite.old;
    const Inst *inst = ir_inst(old, value);
    int64_t length = ir_inst(old, inst->region)->imm[0], step = 0;
    if (inst->op >= OP_EQ && inst->op <= OP_LE) {
        bool halves_the_lanes = type_size(ir_type_of(old, inst->operands[0])) == 8;
        return length >= MIN_LENGTH_CUT_BY_VALUES ||
               (inst->op >= OP_LT && (halves_the_lanes || (self->steers[value] && length >= MIN_LENGTH_CUT_BY_MASKS)));
    }
    if (type_size(inst->type) < 4) return false;
    bool divides = inst->op == OP_DIV || inst->op == OP_REM;
    if (!divides && inst->op != OP_AND && inst->op != OP_SHR) return true;
    if (!of[0].steps || !ir_constant(self->rewrite.new, of[0].steps[0], &step) || step <= 0) return false;
    return (divides && ir_inst(old, inst->operands[1])->op != OP_CONST) ||
           constant_period(old, inst) / step >= self->shortest_run;
}

static Form form_of_operand(const Vectoriser *self, Value loop, Value value) {
    return value >= loop ? self->forms[value] : (Form){ir_bool(self->rewrite.new, true), self->rewrite.map[value]};
}

/* A lock covers one page. */
static bool hold_for_run(Box *box, Form address, bool needs_lock) {
    Function *new = box->function;
    if (!address.holds || !address.steps) return false;
    int size = type_pointee_size(ir_type_of(new, address.first));
    if (!ir_is_constant(new, address.steps[0], size)) return false;
    if (!needs_lock) return true;
    ir_unary(new, OP_HOLD, address.first);
    Value inverted = ir_with_int(new, OP_XOR, ir_bitcast(new, address.first, LL_U64), -1);
    shorten_box(box, ir_bool(new, true), ir_with_int(new, OP_AND, inverted, LL_LOCKED_BYTES - 1), size);
    return true;
}

/* Computes, at the step `start`, every value of the loop that has a form. */
static Run start_run(Vectoriser *self, Value loop, Value start) {
    const Function *old = self->rewrite.old;
    Function *new = self->rewrite.new;
    const Inst *opener = ir_inst(old, loop);
    Value always = ir_bool(new, true), holds = always, *one = ARENA_NEW(&new->context->arena, Value, 1);
    Box box = {new, &self->new_facts, 1, {(int32_t)opener->imm[0]}};
    Value steps = opener->operand_count ? self->rewrite.map[opener->operands[0]] : ir_i32(new, opener->imm[0]);
    box.length = ir_binary(new, OP_SUB, ir_cast(new, steps, LL_I64), ir_cast(new, start, LL_I64));
    *one = ir_i32(new, 1);
    self->forms[loop] = (Form){always, start, one, true};
    for (Value value = loop + 1; value < opener->end; value++) {
        const Inst *inst = ir_inst(old, value);
        Form of[3] = {0}, *form = &self->forms[value];
        bool moves = false;
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
            of[slot] = form_of_operand(self, loop, inst->operands[slot]);
            moves |= of[slot].steps != NULL;
        }
        new->site = inst->site;
        *form = (Form){0};
        if (inst->op == OP_HOLD && !hold_for_run(&box, of[0], !inst->imm[0])) return (Run){.is_scalar = true};
        if (op_is(inst->op, EFFECT) || (moves && !is_worth_a_form(self, value, of))) continue;
        Form found = form_from(&box, *inst, of);
        if (!found.holds || ir_is_constant(new, found.holds, 0)) continue;
        holds = ir_and(new, holds, found.holds);
        *form = (Form){always, found.first, found.steps, fact_of(&self->old_facts, value).bounded};
    }
    new->site = opener->site;
    return (Run){holds, box.length};
}

static void write_vectors(Vectoriser *self, Value loop, Value length) {
    Rewrite *rewrite = &self->rewrite;
    Function *new = rewrite->new;
    const Inst *opener = ir_inst(rewrite->old, loop);
    for (Value value = loop; value < opener->end; value++)
        if (self->forms[value].steps) rewrite->map[value] = ir_cast(new, self->forms[value].steps[0], LL_I64);
    IR(new, OP_VECTORS, OPERANDS(length), .imm = {opener->imm[0], opener->imm[1]});
    for (Value value = loop; value < opener->end; value++) {
        Form form = self->forms[value];
        Inst inst = rewrite_inst(rewrite, value);
        if (form.holds)
            rewrite->map[value] = form.steps ? ir_binary(new, OP_RAMP, form.first, rewrite->map[value]) : form.first;
        else if (inst.op != OP_HOLD)
            rewrite->map[value] = ir_add(new, inst);
    }
    new->site = opener->site;
    IR(new, OP_END);
}

static Value add_scalar(Function *new, Inst inst) { return inst.op == OP_HOLD && inst.imm[0] ? 0 : ir_add(new, inst); }

static void write_scalars(Rewrite *rewrite, Value loop, bool is_seldom_run) {
    for (Value value = loop; value <= ir_inst(rewrite->old, loop)->end; value++) {
        Inst inst = rewrite_inst(rewrite, value);
        if (value == loop) inst.imm[1] = is_seldom_run;
        rewrite->map[value] = add_scalar(rewrite->new, inst);
    }
}

static void vectorise_loop(Vectoriser *self, Value loop) {
    Function *new = self->rewrite.new;
    const Inst *opener = ir_inst(self->rewrite.old, loop);
    uint32_t mark = new->count;
    Run run = start_run(self, loop, ir_i32(new, 0));
    if (!run.is_scalar && ir_is_constant(new, run.length, opener->imm[0])) {
        /* A wrapping index is left to scalar code, so that the vector loop has a fixed length. */
        bool may_wrap = !ir_is_constant(new, run.holds, 1);
        if (may_wrap) {
            IR(new, OP_IF, OPERANDS(ir_not(new, run.holds)), .imm = {1});
            write_scalars(&self->rewrite, loop, true);
            IR(new, OP_ELSE);
        }
        write_vectors(self, loop, run.length);
        if (may_wrap) IR(new, OP_END);
        return;
    }
    ir_truncate(new, mark);
    if (self->new_facts.count > mark) self->new_facts.count = mark;
    if (run.is_scalar) {
        write_scalars(&self->rewrite, loop, false);
        return;
    }
    Inst runs = rewrite_inst(&self->rewrite, loop);
    runs.op = OP_RUNS;
    runs.imm[1] = 0;
    run = start_run(self, loop, ir_add(new, runs));
    write_vectors(self, loop, ir_select(new, run.holds, run.length, ir_i64(new, 1)));
    IR(new, OP_END);
}

const Function *vectorise(const Function *function) {
    Rewrite rewrite = rewrite_start(function);
    Vectoriser self = {rewrite,
                       {function},
                       {rewrite.new},
                       find_steering(function),
                       ARENA_NEW(&function->context->arena, Form, function->count),
                       machine_of(function)->vector_bytes / 4};
    for (Value value = 1; value < function->count; value++) {
        Inst inst = rewrite_inst(&rewrite, value);
        if (inst.op != OP_LANES) {
            rewrite.map[value] = add_scalar(rewrite.new, inst);
            continue;
        }
        vectorise_loop(&self, value);
        value = inst.end;
    }
    return rewrite.new;
}
