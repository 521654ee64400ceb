#include "compiler/cpu/vector/lanes.h"

#include "compiler/ir/numbers.h"

/* Keeps a step times a loop's length well inside 64 bits. */
static const int64_t largest_step = INT64_C(1) << 31;

static int64_t least(int64_t left, int64_t right) { return left < right ? left : right; }
static int64_t most(int64_t left, int64_t right) { return left > right ? left : right; }

static Lane between(int64_t low, int64_t high) { return (Lane){.bounded = true, .low = low, .high = high}; }

static Lane bounds_of(const Inst *inst, const Lane *lanes) {
    if (inst->op == OP_CONST) return between(inst->imm[0], inst->imm[0]);
    if (inst->op == OP_LANES) return between(0, inst->imm[0] - 1);
    if (!inst->operand_count) return (Lane){0};
    Lane left = lanes[inst->operands[0]], right = lanes[inst->operands[inst->operand_count > 1]];
    if (!left.bounded || !right.bounded) return (Lane){0};
    switch (inst->op) {
    case OP_CAST: return between(left.low, left.high);
    case OP_FOR:
    case OP_MIN:
    case OP_MAX: return between(least(left.low, right.low), most(left.high, right.high));
    case OP_ADD: return between(left.low + right.low, left.high + right.high);
    case OP_SUB: return between(left.low - right.high, left.high - right.low);
    case OP_MUL: {
        int64_t a = left.low * right.low, b = left.low * right.high, c = left.high * right.low,
                d = left.high * right.high;
        return between(least(least(a, b), least(c, d)), most(most(a, b), most(c, d)));
    }
    case OP_DIV: return left.low >= 0 && right.low > 0 ? between(0, left.high / right.low) : (Lane){0};
    case OP_REM: return left.low >= 0 && right.low > 0 ? between(0, right.high - 1) : (Lane){0};
    default: return (Lane){0};
    }
}

static bool can_step(const Type *type) { return !type_is_float(type) && type_size(type) >= 4; }

static Lane *find_bounds(const Function *function) {
    Lane *lanes = ARENA_NEW(&function->context->arena, Lane, function->count);
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (!inst->type || !can_step(inst->type)) continue;
        Lane lane = bounds_of(inst, lanes);
        lane.bounded &=
            lane.low >= (ll_dtype_is_signed(type_storage(inst->type)) ? INT32_MIN : 0) && lane.high <= INT32_MAX;
        lane.in_scratch = inst->op == OP_SCRATCH ||
                          ((inst->op == OP_ADDPTR || inst->op == OP_BITCAST) && lanes[inst->operands[0]].in_scratch);
        lanes[value] = lane;
    }
    return lanes;
}

int64_t constant_period(const Function *function, const Inst *inst) {
    int64_t number = 0;
    if (!ir_constant(function, inst->operands[1], &number) || number <= 0 || number >= largest_step) return 0;
    if (inst->op == OP_SHR) return number < 31 ? INT64_C(1) << number : 0;
    if (inst->op == OP_AND) return number & (number + 1) ? 0 : number + 1;
    return number;
}

Value gather_indices(const Function *function, const Lane *lanes, Value address) {
    const Inst *sum = ir_inst(function, address);
    if (lanes[address].kind != VARIED || sum->op != OP_ADDPTR || lanes[sum->operands[0]].kind == VARIED) return 0;
    const Inst *offset = ir_inst(function, sum->operands[1]);
    if (offset->op != OP_CAST) return 0;
    const Type *index = ir_type_of(function, offset->operands[0]);
    return !type_is_float(index) && !type_is_bool(index) ? offset->operands[0] : 0;
}

static void set_step(Lane *lane, const Type *type, uint64_t step, bool at_run_time) {
    lane->step = wrap_integer(integer_dtype(type_size(type), true), step);
    lane->step_at_run_time = at_run_time;
    lane->kind = lane->step || at_run_time ? STEPPED : SAME;
}

static bool has_small_step(const Lane *lane) {
    return !lane->step_at_run_time && lane->step > -largest_step && lane->step < largest_step;
}

static void rely_on_no_wrap(Lane *lane) { lane->must_not_wrap |= lane->kind == STEPPED && !lane->bounded; }

static void classify_division(const Function *function, const Inst *inst, Lane *lanes, Lane *lane, int worthwhile_run) {
    Lane *dividend = &lanes[inst->operands[0]];
    int64_t period = constant_period(function, inst);
    if (lanes[inst->operands[1]].kind != SAME || !has_small_step(dividend) || dividend->step <= 0) return;
    bool by_run_time_divisor =
        (inst->op == OP_DIV || inst->op == OP_REM) && ir_inst(function, inst->operands[1])->op != OP_CONST;
    if (!by_run_time_divisor && period / dividend->step < worthwhile_run) return;
    rely_on_no_wrap(dividend);
    lane->ends_run = true;
    set_step(lane, inst->type, inst->op == OP_REM || inst->op == OP_AND ? (uint64_t)dividend->step : 0, false);
}

/* For an instruction with a stepped operand and no varied one. Leaves it varied where no rule applies. */
static void classify_stepped(const Function *function, const Inst *inst, Lane *lanes, Lane *lane, int worthwhile_run) {
    const Type *type = inst->type;
    Value first = inst->operands[inst->op == OP_SELECT], last = inst->operands[inst->operand_count - 1];
    Lane *left = &lanes[first], *right = &lanes[last];
    uint64_t left_step = (uint64_t)left->step, right_step = (uint64_t)right->step;
    bool unknown = left->step_at_run_time || right->step_at_run_time;
    int64_t constant = 0;
    if (!can_step(type) && inst->op != OP_LT && inst->op != OP_LE) return;
    switch (inst->op) {
    case OP_ADD: set_step(lane, type, left_step + right_step, unknown); break;
    case OP_SUB: set_step(lane, type, left_step - right_step, unknown); break;
    case OP_NEG: set_step(lane, type, -left_step, unknown); break;
    case OP_ADDPTR: set_step(lane, type, left_step + right_step * (uint64_t)type_pointee_size(type), unknown); break;
    case OP_SELECT: set_step(lane, type, left_step, unknown || left_step != right_step); break;
    case OP_MUL:
        if (ir_constant(function, last, &constant))
            set_step(lane, type, left_step * (uint64_t)constant, unknown);
        else if (left->kind == SAME || right->kind == SAME)
            set_step(lane, type, 0, true);
        break;
    case OP_SHL:
        if (ir_constant(function, last, &constant) && constant >= 0 && constant < 31)
            set_step(lane, type, left_step << constant, unknown);
        break;
    case OP_CAST:
    case OP_BITCAST:
        if (type_size(type) > type_size(ir_type_of(function, first))) rely_on_no_wrap(left);
        set_step(lane, type, left_step, unknown);
        break;
    case OP_DIV:
    case OP_REM:
    case OP_AND:
    case OP_SHR: classify_division(function, inst, lanes, lane, worthwhile_run); break;
    case OP_LT:
    case OP_LE:
    case OP_MIN:
    case OP_MAX:
        if (!has_small_step(left) || !has_small_step(right)) break;
        rely_on_no_wrap(left);
        rely_on_no_wrap(right);
        lane->ends_run = left_step != right_step;
        if (type_is_bool(type))
            lane->kind = SAME;
        else
            set_step(lane, type, left_step, lane->ends_run);
        break;
    default: break;
    }
}

bool is_contiguous(const Function *function, const Lane *lanes, Value address) {
    const Lane *lane = &lanes[address];
    return lane->kind == STEPPED && !lane->step_at_run_time &&
           lane->step == type_pointee_size(ir_type_of(function, address));
}

/* Marks the operands that `inst` needs as vectors. Returns the size of the widest element that it handles. */
static int need_operands(const Function *function, Lane *lanes, const Inst *inst) {
    int64_t widest = inst->type ? type_size(inst->type) : 1;
    for (uint32_t slot = inst->op == OP_ACCUMULATE; slot < inst->operand_count; slot++) {
        Value operand = inst->operands[slot];
        if (slot == 0 && (inst->op == OP_LOAD || inst->op == OP_STORE)) {
            /* Many narrow lanes would only lengthen the code that handles them one by one. */
            if (!is_contiguous(function, lanes, operand)) widest = most(widest, 4);
            if (lanes[operand].kind != VARIED) continue;
            Value indices = gather_indices(function, lanes, operand);
            if (indices) operand = indices;
        }
        lanes[operand].as_vector = true;
        widest = most(widest, type_size(ir_type_of(function, operand)));
    }
    return (int)widest;
}

static void classify_loop(const Function *function, Lane *lanes, Value loop, int worthwhile_run) {
    Value end = ir_inst(function, loop)->end;
    set_step(&lanes[loop], ir_type_of(function, loop), 1, false);
    for (Value value = loop + 1; value < end; value++) {
        const Inst *inst = ir_inst(function, value);
        Lane *lane = &lanes[value];
        LaneKind widest = inst->type ? SAME : VARIED;
        for (uint32_t slot = 0; slot < inst->operand_count; slot++)
            if (lanes[inst->operands[slot]].kind > widest) widest = lanes[inst->operands[slot]].kind;
        lane->kind = widest == SAME ? SAME : VARIED;
        if (widest == STEPPED) classify_stepped(function, inst, lanes, lane, worthwhile_run);
    }
    Lane *whole = &lanes[loop];
    whole->widest = 1;
    for (Value value = end; value-- > loop;) {
        const Inst *inst = ir_inst(function, value);
        Lane *lane = &lanes[value];
        whole->has_runs |= lane->ends_run;
        whole->has_wrap_tests |= lane->must_not_wrap;
        lane->as_vector |= !inst->type;
        if (lane->as_vector && lane->kind == VARIED)
            whole->widest = (int)most(whole->widest, need_operands(function, lanes, inst));
    }
}

const Lane *classify_lanes(const Function *function, int worthwhile_run) {
    Lane *lanes = find_bounds(function);
    for (Value value = 1; value < function->count; value++)
        if (ir_inst(function, value)->op == OP_LANES) classify_loop(function, lanes, value, worthwhile_run);
    return lanes;
}
