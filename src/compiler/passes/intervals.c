#include "compiler/passes/passes.h"

static int64_t least(int64_t left, int64_t right) { return left < right ? left : right; }
static int64_t most(int64_t left, int64_t right) { return left > right ? left : right; }

static Interval between(int64_t low, int64_t high) { return (Interval){true, low, high}; }

static Interval counter_interval(Interval start, Interval stop, Interval step) {
    if (!step.known || step.low <= 0 || start.low >= stop.high)
        return between(least(start.low, stop.low), most(start.high, stop.high));
    bool is_regular = start.low == start.high && step.low == step.high;
    return between(start.low, stop.high - 1 - (is_regular ? (stop.high - 1 - start.low) % step.low : 0));
}

static Interval interval_of(const Inst *inst, const Interval *intervals) {
    if (inst->op == OP_CONST) return between(inst->imm[0], inst->imm[0]);
    if (inst->op == OP_LANES) return between(0, inst->imm[0] - 1);
    if (!inst->operand_count) return (Interval){0};
    Interval left = intervals[inst->operands[0]], right = intervals[inst->operands[inst->operand_count > 1]];
    if (!left.known || !right.known) return (Interval){0};
    switch (inst->op) {
    case OP_CAST: return left;
    case OP_FOR: return counter_interval(left, right, intervals[inst->operands[2]]);
    case OP_MIN: return between(least(left.low, right.low), least(left.high, right.high));
    case OP_MAX: return between(most(left.low, right.low), most(left.high, right.high));
    case OP_ADD: return between(left.low + right.low, left.high + right.high);
    case OP_SUB: return between(left.low - right.high, left.high - right.low);
    case OP_MUL: {
        int64_t a = left.low * right.low, b = left.low * right.high, c = left.high * right.low,
                d = left.high * right.high;
        return between(least(least(a, b), least(c, d)), most(most(a, b), most(c, d)));
    }
    case OP_DIV: return left.low >= 0 && right.low > 0 ? between(0, left.high / right.low) : (Interval){0};
    case OP_REM: return left.low >= 0 && right.low > 0 ? between(0, right.high - 1) : (Interval){0};
    default: return (Interval){0};
    }
}

const Interval *find_intervals(const Function *function) {
    Interval *intervals = ARENA_NEW(&function->context->arena, Interval, function->count);
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (!inst->type || type_is_float(inst->type) || type_size(inst->type) < 4) continue;
        Interval interval = interval_of(inst, intervals);
        int64_t lowest = ll_dtype_is_signed(type_storage(inst->type)) ? INT32_MIN : 0;
        if (interval.low >= lowest && interval.high <= INT32_MAX) intervals[value] = interval;
    }
    return intervals;
}

/* What an instruction over these two intervals must give, or 0. */
static Value decided(Function *function, const Inst *inst, Interval left, Interval right) {
    bool below = left.high < right.low, above = right.high < left.low;
    bool at_most = left.high <= right.low, at_least = right.high <= left.low;
    switch (inst->op) {
    case OP_LT: return below || at_least ? ir_bool(function, below) : 0;
    case OP_LE: return at_most || above ? ir_bool(function, at_most) : 0;
    case OP_MIN: return at_most || at_least ? inst->operands[!at_most] : 0;
    case OP_MAX: return at_most || at_least ? inst->operands[at_most] : 0;
    case OP_REM: return below && left.low >= 0 ? inst->operands[0] : 0;
    case OP_DIV: return below && left.low >= 0 ? ir_int(function, inst->type, 0) : 0;
    default: return 0;
    }
}

Function *decide_comparisons(const Function *function) {
    const Interval *intervals = find_intervals(function);
    Rewrite rewrite = rewrite_start(function);
    for (Value value = 1; value < function->count; value++) {
        const Inst *old = ir_inst(function, value);
        Inst inst = rewrite_inst(&rewrite, value);
        if (old->operand_count == 2 && intervals[old->operands[0]].known && intervals[old->operands[1]].known)
            rewrite.map[value] = decided(rewrite.new, &inst, intervals[old->operands[0]], intervals[old->operands[1]]);
        if (!rewrite.map[value]) rewrite.map[value] = ir_add(rewrite.new, inst);
    }
    return rewrite.new;
}
