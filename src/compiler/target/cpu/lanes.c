#include "compiler/target/cpu/lanes.h"

#include "compiler/analysis/facts.h"
#include "compiler/ir/numbers.h"

/* Keeps a step times a loop's length well inside 64 bits. */
static const int64_t largest_step = INT64_C(1) << 31;

/* In a shorter loop, comparing all lanes costs less than ending a run. */
enum { MIN_LENGTH_CUT_BY_VALUES = 256, MIN_LENGTH_CUT_BY_MASKS = 17 };

static int64_t most(int64_t left, int64_t right) { return left > right ? left : right; }

static bool can_step(const Type *type) { return !type_is_float(type) && type_size(type) >= 4; }

static Lane *start_lanes(const Function *function) {
    Lane *lanes = ARENA_NEW(&function->context->arena, Lane, function->count);
    Facts facts = {function};
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        lanes[value].bounded = fact_of(&facts, value).bounded;
        lanes[value].in_scratch = inst->op == OP_SCRATCH || ((inst->op == OP_ADDPTR || inst->op == OP_BITCAST) &&
                                                             lanes[inst->operands[0]].in_scratch);
    }
    for (Value value = function->count; value-- > 1;) {
        const Inst *inst = ir_inst(function, value);
        uint32_t steering = inst->op == OP_LOAD || inst->op == OP_STORE ? 2
                            : lanes[value].steers                       ? inst->operand_count
                                                                        : 0;
        for (uint32_t slot = 0; slot < steering; slot++) lanes[inst->operands[slot]].steers = true;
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

static bool is_worth_a_run(const Function *function, const Inst *comparison, const Lane *lane) {
    int64_t length = ir_inst(function, comparison->region)->imm[0];
    if (length >= MIN_LENGTH_CUT_BY_VALUES) return true;
    if (comparison->op == OP_EQ || comparison->op == OP_NE) return false;
    bool halves_the_lanes = type_size(ir_type_of(function, comparison->operands[0])) == 8;
    return halves_the_lanes || (lane->steers && length >= MIN_LENGTH_CUT_BY_MASKS);
}

/* For an instruction with a stepped operand and no varied one. Leaves it varied where no rule applies. */
static void classify_stepped(const Function *function, const Inst *inst, Lane *lanes, Lane *lane, int worthwhile_run) {
    const Type *type = inst->type;
    Value first = inst->operands[inst->op == OP_SELECT], last = inst->operands[inst->operand_count - 1];
    Lane *left = &lanes[first], *right = &lanes[last];
    uint64_t left_step = (uint64_t)left->step, right_step = (uint64_t)right->step;
    bool unknown = left->step_at_run_time || right->step_at_run_time;
    int64_t constant = 0;
    bool compares = inst->op >= OP_EQ && inst->op <= OP_LE;
    if (compares ? !is_worth_a_run(function, inst, lane) : !can_step(type)) return;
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
    case OP_EQ:
    case OP_NE:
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
    for (uint32_t slot = inst->op == OP_ACCUMULATE || inst->op == OP_RUNNING; slot < inst->operand_count; slot++) {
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
        if (inst->op == OP_HOLD) {
            lane->ends_run = true;
            lanes[loop].is_scalar |= !is_contiguous(function, lanes, inst->operands[0]);
            continue;
        }
        LaneKind widest = op_is(inst->op, EFFECT) ? VARIED : SAME;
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
        lane->as_vector |= value != loop && op_is(inst->op, EFFECT) && inst->op != OP_HOLD;
        if (lane->as_vector && lane->kind == VARIED)
            whole->widest = (int)most(whole->widest, need_operands(function, lanes, inst));
    }
}

const Lane *classify_lanes(const Function *function, int worthwhile_run) {
    Lane *lanes = start_lanes(function);
    for (Value value = 1; value < function->count; value++)
        if (ir_inst(function, value)->op == OP_LANES) classify_loop(function, lanes, value, worthwhile_run);
    return lanes;
}
