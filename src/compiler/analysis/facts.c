#include "compiler/analysis/facts.h"

enum { ALL_ZEROS = 64, MAX_DEPTH = 200 };

typedef struct {
    int64_t low, high;
} Interval;

static const Interval unbounded = {INT64_MIN, INT64_MAX};

static int zeros_of_number(int64_t number) { return number ? __builtin_ctzll((uint64_t)number) : ALL_ZEROS; }

static int64_t derive_zeros(const Function *function, const Inst *inst, const Fact *of) {
    int64_t count = 0;
    if (op_is(inst->op, VIEW)) return of[0].zeros;
    switch (inst->op) {
    case OP_CONST: return zeros_of_number(inst->imm[0]);
    case OP_PARAM: return inst->imm[1] ? zeros_of_number(inst->imm[1]) : 0;
    case OP_GET:
    case OP_NEG:
    case OP_CAST:
    case OP_BITCAST: return of[0].zeros;
    case OP_ADD:
    case OP_SUB:
    case OP_REM:
    case OP_OR:
    case OP_XOR:
    case OP_MIN:
    case OP_MAX: return least(of[0].zeros, of[1].zeros);
    case OP_AND: return most(of[0].zeros, of[1].zeros);
    case OP_MUL: return of[0].zeros + of[1].zeros;
    case OP_SHL:
        return of[0].zeros + (ir_constant(function, inst->operands[1], &count) ? least(most(count, 0), ALL_ZEROS) : 0);
    case OP_ADDPTR: return least(of[0].zeros, of[1].zeros + zeros_of_number(type_pointee_size(inst->type)));
    case OP_SELECT: return least(of[1].zeros, of[2].zeros);
    case OP_FOR: return least(of[0].zeros, of[2].zeros);
    default: return 0;
    }
}

static Interval counter_interval(Interval start, Interval stop, Fact step) {
    if (!step.bounded || step.low <= 0 || start.low >= stop.high)
        return (Interval){least(start.low, stop.low), most(start.high, stop.high)};
    bool is_regular = start.low == start.high && step.low == step.high;
    return (Interval){start.low, stop.high - 1 - (is_regular ? (stop.high - 1 - start.low) % step.low : 0)};
}

static Interval derive_interval(const Inst *inst, const Fact *of) {
    if (inst->op == OP_CONST) return (Interval){inst->imm[0], inst->imm[0]};
    if (inst->op == OP_LANES || inst->op == OP_RUNS || inst->op == OP_REPEAT) return (Interval){0, inst->imm[0] - 1};
    if (inst->op == OP_IOTA) return (Interval){0, inst->type->count - 1};
    if (op_is(inst->op, VIEW) && of[0].bounded) return (Interval){of[0].low, of[0].high};
    Fact second = of[inst->operand_count > 1];
    if (!of[0].bounded || !second.bounded) return unbounded;
    Interval left = {of[0].low, of[0].high}, right = {second.low, second.high};
    switch (inst->op) {
    case OP_CAST: return left;
    case OP_FOR: return counter_interval(left, right, of[2]);
    case OP_MIN: return (Interval){least(left.low, right.low), least(left.high, right.high)};
    case OP_MAX: return (Interval){most(left.low, right.low), most(left.high, right.high)};
    case OP_ADD: return (Interval){left.low + right.low, left.high + right.high};
    case OP_SUB: return (Interval){left.low - right.high, left.high - right.low};
    case OP_MUL: {
        int64_t a = left.low * right.low, b = left.low * right.high, c = left.high * right.low,
                d = left.high * right.high;
        return (Interval){least(least(a, b), least(c, d)), most(most(a, b), most(c, d))};
    }
    case OP_DIV: return left.low >= 0 && right.low > 0 ? (Interval){0, left.high / right.low} : unbounded;
    case OP_REM: return left.low >= 0 && right.low > 0 ? (Interval){0, right.high - 1} : unbounded;
    default: return unbounded;
    }
}

/* A tile's chain starts anew at its scalars, which the back ends always have at hand. */
static int derive_depth(const Facts *facts, const Inst *inst) {
    int depth = 0;
    for (uint32_t slot = 0; slot < inst->operand_count && (op_is(inst->op, MAP) || op_is(inst->op, VIEW)); slot++) {
        Fact operand = facts->known[inst->operands[slot]];
        if (!operand.is_cut && !ir_type_of(facts->function, inst->operands[slot])->rank == !inst->type->rank)
            depth = (int)most(depth, operand.depth + 1);
    }
    return depth;
}

static Fact derive(const Facts *facts, const Inst *inst) {
    if (!inst->type) return (Fact){0};
    int depth = derive_depth(facts, inst);
    Fact fact = {.depth = (uint8_t)least(depth, MAX_DEPTH), .is_cut = depth >= MAX_DEPTH && op_is(inst->op, MAP)},
         of[3] = {0};
    if (type_is_float(inst->type) || type_is_bool(inst->type)) return fact;
    for (uint32_t slot = 0; slot < inst->operand_count && slot < 3; slot++)
        of[slot] = facts->known[inst->operands[slot]];
    fact.zeros = (uint8_t)least(derive_zeros(facts->function, inst, of), ALL_ZEROS);
    Interval interval = derive_interval(inst, of);
    int64_t lowest = ll_dtype_is_signed(type_storage(inst->type)) ? INT32_MIN : 0;
    fact.bounded = type_size(inst->type) >= 4 && interval.low >= lowest && interval.high <= INT32_MAX;
    if (fact.bounded) fact.low = (int32_t)interval.low, fact.high = (int32_t)interval.high;
    return fact;
}

Fact fact_of(Facts *facts, Value value) {
    const Function *function = facts->function;
    facts->known = arena_grow(&function->context->arena, facts->known, &facts->capacity, value + 1, sizeof(Fact));
    for (; facts->count <= value; facts->count++)
        facts->known[facts->count] = derive(facts, ir_inst(function, facts->count));
    return facts->known[value];
}

bool is_decided(Op op, Fact left, Fact right, bool *truth) {
    if ((op != OP_LT && op != OP_LE) || !left.bounded || !right.bounded) return false;
    *truth = op == OP_LT ? left.high < right.low : left.high <= right.low;
    return *truth || (op == OP_LT ? right.high <= left.low : right.high < left.low);
}

void assume_at_least(Facts *facts, Value bounded, int32_t low) {
    if (fact_of(facts, bounded).low < low) facts->known[bounded].low = low;
}

void assume_zeros(Facts *facts, Value value, int zeros) {
    if (low_zeros(facts, value) < zeros) facts->known[value].zeros = (uint8_t)zeros;
}

/* Starts from the hope that every variable is zero, and gives up bits until the assignments agree. */
Facts solve_facts(const Function *function) {
    Fact *known = ARENA_NEW(&function->context->arena, Fact, function->count);
    Facts facts = {function, known, function->count, function->count};
    for (Value value = 1; value < function->count; value++) known[value].zeros = ALL_ZEROS;
    for (bool changed = true; changed;) {
        changed = false;
        for (Value value = 1; value < function->count; value++) {
            const Inst *inst = ir_inst(function, value);
            if (inst->op != OP_VAR) known[value] = derive(&facts, inst);
            if (inst->op != OP_SET || known[inst->operands[1]].zeros >= known[inst->operands[0]].zeros) continue;
            known[inst->operands[0]].zeros = known[inst->operands[1]].zeros;
            changed = true;
        }
    }
    return facts;
}
