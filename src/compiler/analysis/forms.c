#include "compiler/analysis/forms.h"

#include <stdlib.h>

/* Within this, no sum of steps over a tile can overflow. */
#define SAFE_STEP (INT64_C(1) << 39)

enum {
    MAX_OPERANDS = 10,
    SHORT_STEP = 16,
    SHORT_BOX = 16, /* a longer one seldom has one quotient by a divisor that is not known */
};

typedef struct Answer {
    bool is_known;
    Form form;
    Value everywhere[2]; /* tests that it is false in every element, and that it is true */
} Answer;

/* The least and the greatest element, in the form's own type. */
typedef struct {
    Value holds, low, high;
    Value span; /* an i64 */
} Ends;

Box open_box(Function *function, Facts *facts, int rank, const int32_t *shape) {
    Value zero = ir_i32(function, 0);
    Box box = {function, facts, rank, .start = function->count};
    for (int axis = 0; axis < rank; axis++) {
        box.shape[axis] = shape[axis];
        box.index[axis] = shape[axis] > 1 ? IR(function, OP_UNKNOWN, .type = ir_type_of(function, zero)) : zero;
    }
    return box;
}

/* Moves when another is asked for. */
static Answer *answer_for(Box *box, Value value) {
    box->answers = arena_grow(&box->function->context->arena, box->answers, &box->capacity, value - box->start + 1,
                              sizeof(Answer));
    return &box->answers[value - box->start];
}

static Value *new_steps(const Box *box) { return ARENA_NEW(&box->function->context->arena, Value, box->rank); }
static ll_dtype step_dtype(const Type *type) { return integer_dtype(type_size(type), true); }

static Value step_of(const Box *box, Form form, int axis) {
    Function *function = box->function;
    if (form.steps) return form.steps[axis];
    return ir_int(function, ir_scalar_type(function, step_dtype(ir_type_of(function, form.first))), 0);
}

Value step_along(const Box *box, Form form, int axis) {
    return ir_cast(box->function, step_of(box, form, axis), LL_I64);
}

static Form provided(const Box *box, Form form, Value condition) {
    form.holds = form.holds && condition ? ir_and(box->function, form.holds, condition) : 0;
    return form;
}

/* How far the least or the greatest element is from the first. */
static Value reach(const Box *box, Form form, Op extreme) {
    Function *function = box->function;
    Value sum = ir_i64(function, 0);
    for (int axis = 0; axis < box->rank; axis++) {
        Value step = step_along(box, form, axis), last = ir_i64(function, box->shape[axis] - 1);
        /* A constant makes for a cheaper test, which by short steps fails only at the very ends of a type. */
        int64_t size = 0;
        if (box->length && !(ir_constant(function, step, &size) && size >= -SHORT_STEP && size <= SHORT_STEP))
            last = ir_with_int(function, OP_SUB, box->length, 1);
        Value across = ir_binary(function, OP_MUL, step, last);
        sum = ir_binary(function, OP_ADD, sum, ir_with_int(function, extreme, across, 0));
    }
    return sum;
}

/* If only the form's low bits change, and they start from 0: how many. Otherwise -1. */
static int aligned_bits(const Box *box, Form form) {
    int64_t span = 0;
    if (!ir_is_constant(box->function, reach(box, form, OP_MIN), 0) ||
        !ir_constant(box->function, reach(box, form, OP_MAX), &span) || span < 0)
        return -1;
    int bits = span ? 64 - __builtin_clzll((uint64_t)span) : 0;
    bool fits = bits < 8 * type_size(ir_type_of(box->function, form.first));
    return fits && low_zeros(box->facts, form.first) >= bits ? bits : -1;
}

/* Integers wrap, so a form is ordered, and survives widening, only while it stays inside its type. */
static Ends ends_of(const Box *box, Form form) {
    Function *function = box->function;
    const Type *type = ir_type_of(function, form.first);
    if (!form.holds || type->pointer_depth || type_is_float(type) || type_is_bool(type)) return (Ends){0};
    if (!form.steps) return (Ends){form.holds, form.first, form.first, ir_i64(function, 0)};
    Value below = reach(box, form, OP_MIN), above = reach(box, form, OP_MAX), holds = form.holds;
    Value span = ir_binary(function, OP_SUB, above, below);
    for (int axis = 0; axis < box->rank && type_size(type) == 8; axis++) {
        Value shifted = ir_cast(function, ir_with_int(function, OP_ADD, form.steps[axis], SAFE_STEP), LL_U64);
        holds = ir_and(function, holds, ir_with_int(function, OP_LE, shifted, 2 * SAFE_STEP));
    }
    int64_t length = 0;
    bool is_short = ir_constant(function, span, &length) && length <= integer_max(step_dtype(type));
    ll_dtype work = is_short || type_size(type) == 8 ? type->dtype : LL_I64;
    Value first = ir_cast(function, form.first, work);
    for (int side = 0; side < 2 && !form.is_bounded && aligned_bits(box, form) < 0; side++) {
        Value limit = ir_int(function, ir_type_of(function, first), (side ? integer_max : integer_min)(type->dtype));
        Value room = ir_binary(function, OP_SUB, limit, ir_cast(function, side ? above : below, work));
        if (room != limit)
            holds = ir_and(function, holds, ir_binary(function, OP_LE, side ? first : room, side ? room : first));
    }
    return (Ends){holds, ir_binary(function, OP_ADD, form.first, ir_cast(function, below, type->dtype)),
                  ir_binary(function, OP_ADD, form.first, ir_cast(function, above, type->dtype)), span};
}

/* Of add, sub and addptr; and of mul and shl, where only the left operand moves. */
static Form combined(const Box *box, Op op, Form left, Form right) {
    Function *function = box->function;
    const Type *type = ir_type_of(function, left.first);
    Value *steps = new_steps(box);
    for (int axis = 0; axis < box->rank; axis++) {
        Value other =
            op == OP_MUL || op == OP_SHL ? ir_cast(function, right.first, step_dtype(type)) : step_of(box, right, axis);
        if (op == OP_ADDPTR) other = ir_with_int(function, OP_MUL, other, type_pointee_size(type));
        steps[axis] = ir_binary(function, op == OP_ADDPTR ? OP_ADD : op, step_of(box, left, axis), other);
    }
    return provided(box, (Form){left.holds, ir_binary(function, op, left.first, right.first), steps}, right.holds);
}

/* A test that `left op right` has this truth in every element, where `op` is lt or le. */
static Value ordered(const Box *box, Op op, Form left, Form right, bool truth) {
    Function *function = box->function;
    if (!truth) return ordered(box, op == OP_LT ? OP_LE : OP_LT, right, left, true);
    Ends lower = ends_of(box, left), upper = ends_of(box, right);
    if (!lower.holds || !upper.holds) return ir_bool(function, false);
    /* Along an axis on which they move together, only the difference counts. */
    for (int axis = 0; axis < box->rank && left.steps && right.steps; axis++) {
        int64_t own = 0, other = 0;
        if (!ir_constant(function, left.steps[axis], &own) || !ir_constant(function, right.steps[axis], &other) ||
            own <= 0 || other <= 0)
            continue;
        uint64_t shared = (uint64_t)(own < other ? own : other) * (uint64_t)(box->shape[axis] - 1);
        lower.high = ir_with_int(function, OP_SUB, lower.high, (int64_t)shared);
    }
    return ir_and(function, ir_and(function, lower.holds, upper.holds), ir_binary(function, op, lower.high, upper.low));
}

static Value everywhere(Box *box, Value condition, bool truth);

static Value derive_everywhere(Box *box, Value condition, bool truth) {
    Function *function = box->function;
    Inst inst = *ir_inst(function, condition);
    Form form = form_of(box, condition);
    if (!ir_is_constant(function, form.holds, 1)) {
        if (inst.op == OP_XOR && ir_is_constant(function, inst.operands[1], 1))
            return everywhere(box, inst.operands[0], !truth);
        if (inst.op == OP_AND || inst.op == OP_OR) {
            Value left = everywhere(box, inst.operands[0], truth), right = everywhere(box, inst.operands[1], truth);
            return ir_binary(function, (inst.op == OP_AND) == truth ? OP_AND : OP_OR, left, right);
        }
        if (inst.op == OP_LT || inst.op == OP_LE) {
            Form left = form_of(box, inst.operands[0]), right = form_of(box, inst.operands[1]);
            if (left.holds && right.holds && (left.steps || right.steps))
                return ordered(box, inst.op, left, right, truth);
        }
    }
    if (!form.holds) return ir_bool(function, false);
    return ir_and(function, form.holds, truth ? form.first : ir_not(function, form.first));
}

static Value everywhere(Box *box, Value condition, bool truth) {
    if (condition < box->start) return truth ? condition : ir_not(box->function, condition);
    Value test = answer_for(box, condition)->everywhere[truth];
    if (!test) test = derive_everywhere(box, condition, truth);
    return answer_for(box, condition)->everywhere[truth] = test;
}

Value true_everywhere(Box *box, Value condition) { return everywhere(box, condition, true); }

void shorten_box(Box *box, Value condition, Value room, int64_t step) {
    Function *function = box->function;
    Value steps = ir_with_int(function, OP_DIV, room, step);
    Value is_sooner =
        ir_and(function, condition, ir_binary(function, OP_LT, steps, ir_cast(function, box->length, LL_U64)));
    box->length =
        ir_select(function, is_sooner, ir_with_int(function, OP_ADD, ir_cast(function, steps, LL_I64), 1), box->length);
}

static bool has_small_step(const Box *box, Form form, int64_t *step) {
    return ir_constant(box->function, step_of(box, form, 0), step) && *step > INT32_MIN && *step < INT32_MAX;
}

/* For a comparison, min or max in a box that may be cut short. One operand gains on the other, so the answer changes
 * once: when it draws level, or when it passes. */
static Form until_crossing(Box *box, Op op, Form left, Form right) {
    Function *function = box->function;
    int64_t steps[2] = {0};
    Value holds = provided(box, (Form){ends_of(box, left).holds}, ends_of(box, right).holds).holds;
    if (!holds || !has_small_step(box, left, &steps[0]) || !has_small_step(box, right, &steps[1])) return (Form){0};
    bool is_clamp = op == OP_MIN || op == OP_MAX, left_gains = steps[0] > steps[1];
    Form form = {holds, ir_binary(function, op, left.first, right.first), is_clamp ? left.steps : NULL};
    if (steps[0] == steps[1]) return form;
    Value chaser = left_gains ? left.first : right.first, chased = left_gains ? right.first : left.first;
    Value room = ir_binary(function, OP_SUB, ir_cast(function, chased, LL_U64), ir_cast(function, chaser, LL_U64));
    bool holds_when_level = op == (left_gains ? OP_LE : OP_LT);
    Value is_behind = ir_binary(function, holds_when_level ? OP_LE : OP_LT, chaser, chased);
    /* A clamp's last value belongs to the run that moves, which is then as long as the tile that it keeps to. */
    int winner = left_gains != (op == OP_MIN);
    if (!holds_when_level && !(is_clamp && steps[winner])) room = ir_with_int(function, OP_SUB, room, 1);
    shorten_box(box, is_behind, room, llabs(steps[0] - steps[1]));
    if (op == OP_EQ || op == OP_NE)
        box->length = ir_select(function, ir_binary(function, OP_EQ, chaser, chased), ir_i64(function, 1), box->length);
    if (!is_clamp) return form;
    Value *step = new_steps(box);
    *step =
        ir_select(function, is_behind, step_of(box, winner ? right : left, 0), step_of(box, winner ? left : right, 0));
    form.steps = step;
    return form;
}

/* In a box that may be cut short: keeps `form` while `moving` rises by no more than `room`. */
static Form until_carry(Box *box, Form form, Form moving, Value room) {
    int64_t step = 0;
    if (!has_small_step(box, moving, &step) || step <= 0) return (Form){0};
    shorten_box(box, ir_bool(box->function, true), ir_cast(box->function, room, LL_U64), step);
    return form;
}

static Form compared(Box *box, Op op, Form left, Form right) {
    Function *function = box->function;
    Form moving = op == OP_LT ? left : right, limit = op == OP_LT ? right : left;
    Form answer = provided(box, (Form){left.holds, ir_binary(function, op, left.first, right.first)}, right.holds);
    int bits = limit.steps ? -1 : aligned_bits(box, moving);
    if (bits >= 0 && low_zeros(box->facts, limit.first) >= bits)
        return provided(box, answer, ends_of(box, moving).holds);
    if (box->length) return until_crossing(box, op, left, right);
    Value always = ordered(box, op, left, right, true), never = ordered(box, op, left, right, false);
    return (Form){ir_binary(function, OP_OR, always, never), answer.first};
}

static bool is_too_long(const Box *box, Ends ends, Value period) {
    int64_t span = 0, length = 0;
    return !box->length && ir_constant(box->function, ends.span, &span) &&
           ir_constant(box->function, period, &length) && (uint64_t)span >= (uint64_t)length;
}

static Form divided(Box *box, Op op, Form dividend, Form divisor) {
    Function *function = box->function;
    Ends ends = ends_of(box, dividend);
    int64_t count = 1, unused = 0;
    for (int axis = 0; axis < box->rank && !box->length; axis++) count *= box->shape[axis];
    if (!ends.holds || divisor.steps || is_too_long(box, ends, divisor.first) ||
        (op == OP_DIV && count > SHORT_BOX && !ir_constant(function, divisor.first, &unused)))
        return (Form){0};
    Value zero = ir_int(function, ir_type_of(function, ends.low), 0);
    Value signs =
        ir_and(function, ir_binary(function, OP_LE, zero, ends.low), ir_binary(function, OP_LT, zero, divisor.first));
    Form form = {ir_and(function, ir_and(function, ends.holds, divisor.holds), signs),
                 ir_binary(function, op, dividend.first, divisor.first), op == OP_REM ? dividend.steps : NULL};
    int bits = aligned_bits(box, dividend);
    if (bits >= 0 && low_zeros(box->facts, divisor.first) >= bits) return form;
    Value room = ir_binary(function, OP_SUB, divisor.first, ir_binary(function, OP_REM, ends.low, divisor.first));
    if (box->length) return until_carry(box, form, dividend, ir_with_int(function, OP_SUB, room, 1));
    return provided(box, form, ir_binary(function, OP_LT, ir_binary(function, OP_SUB, ends.high, ends.low), room));
}

/* `x >> n` drops x's low bits, and `x & n` keeps or drops them. Either has a form while none of them carries. */
static Form masked(Box *box, Op op, Form moving, Form other) {
    Function *function = box->function;
    Ends ends = ends_of(box, moving);
    if (!ends.holds || other.steps) return (Form){0};
    const Type *type = ir_type_of(function, moving.first);
    int64_t mask = 0;
    bool keeps = op == OP_AND && (!ir_constant(function, other.first, &mask) || mask & 1);
    Value edge = keeps ? ir_with_int(function, OP_ADD, other.first, 1) : other.first;
    Value period = op == OP_SHR ? ir_binary(function, OP_SHL, ir_int(function, type, 1), other.first)
                                : ir_and(function, edge, ir_unary(function, OP_NEG, edge));
    if (is_too_long(box, ends, period)) return (Form){0};
    Form form = {ir_and(function, ends.holds, other.holds), ir_binary(function, op, moving.first, other.first),
                 keeps ? moving.steps : NULL};
    int bits = aligned_bits(box, moving);
    if (bits >= 0 && ir_inst(function, period)->op == OP_CONST && low_zeros(box->facts, period) >= bits) return form;
    ll_dtype raw = integer_dtype(type_size(type), false);
    if (box->length) {
        Value low_bits = ir_with_int(function, OP_SUB, period, 1);
        Value room = ir_and(function, ir_with_int(function, OP_XOR, moving.first, -1), low_bits);
        return until_carry(box, provided(box, form, ir_with_int(function, OP_NE, period, 0)), moving,
                           ir_cast(function, room, raw));
    }
    Value changed = ir_binary(function, OP_XOR, ends.low, ends.high);
    return provided(box, form,
                    ir_binary(function, OP_LT, ir_cast(function, changed, raw), ir_cast(function, period, raw)));
}

static Form converted(const Box *box, const Inst *inst, Form source) {
    Function *function = box->function;
    if (type_size(inst->type) > type_size(ir_type_of(function, source.first)))
        source.holds = ends_of(box, source).holds;
    Value *steps = new_steps(box);
    for (int axis = 0; axis < box->rank; axis++)
        steps[axis] = ir_cast(function, source.steps[axis], step_dtype(inst->type));
    return (Form){source.holds, IR(function, inst->op, .type = inst->type, OPERANDS(source.first)), steps};
}

static Form selected(const Box *box, const Form *of) {
    Function *function = box->function;
    Value *steps = of[1].steps || of[2].steps ? new_steps(box) : NULL;
    for (int axis = 0; axis < box->rank && steps; axis++)
        steps[axis] = ir_select(function, of[0].first, step_of(box, of[1], axis), step_of(box, of[2], axis));
    return (Form){ir_and(function, of[0].holds, ir_and(function, of[1].holds, of[2].holds)),
                  ir_select(function, of[0].first, of[1].first, of[2].first), steps};
}

/* Of an instruction whose operands have forms, some of which move. */
static Form derive_moving(Box *box, const Inst *inst, Form left, Form right) {
    Function *function = box->function;
    if (op_is(inst->op, COMMUTES) && !left.steps) return derive_moving(box, inst, right, left);
    if (inst->op == OP_LT || inst->op == OP_LE) return compared(box, inst->op, left, right);
    if (box->length && (inst->op == OP_EQ || inst->op == OP_NE || inst->op == OP_MIN || inst->op == OP_MAX))
        return until_crossing(box, inst->op, left, right);
    if (type_is_float(inst->type) || type_is_bool(inst->type)) return (Form){0};
    switch (inst->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_ADDPTR: return combined(box, inst->op, left, right);
    case OP_NEG: return combined(box, OP_SUB, (Form){left.holds, ir_int(function, inst->type, 0)}, left);
    case OP_MUL:
    case OP_SHL: return right.steps ? (Form){0} : combined(box, inst->op, left, right);
    case OP_CAST:
    case OP_BITCAST: return converted(box, inst, left);
    case OP_MIN:
    case OP_MAX: {
        Form winner = box->clamps_bite ? right : left, loser = box->clamps_bite ? left : right;
        return provided(box, winner,
                        inst->op == OP_MIN ? ordered(box, OP_LE, winner, loser, true)
                                           : ordered(box, OP_LE, loser, winner, true));
    }
    case OP_DIV:
    case OP_REM: return divided(box, inst->op, left, right);
    case OP_AND:
    case OP_SHR: return masked(box, inst->op, left, right);
    default: return (Form){0};
    }
}

Form form_from(Box *box, Inst inst, const Form *of) {
    Function *function = box->function;
    Value holds = ir_bool(function, true), firsts[MAX_OPERANDS] = {0};
    bool moves = false;
    for (uint32_t slot = 0; slot < inst.operand_count; slot++) {
        if (!of[slot].holds) return (Form){0};
        moves |= of[slot].steps != NULL;
        firsts[slot] = of[slot].first;
    }
    inst.operands = firsts;
    for (uint32_t slot = 0; slot < inst.operand_count && !moves; slot++)
        holds = ir_and(function, holds, of[slot].holds);
    if (!moves) return (Form){holds, ir_add(function, inst)};
    Form form = inst.op == OP_SELECT ? selected(box, of) : derive_moving(box, &inst, of[0], of[inst.operand_count > 1]);
    moves = false;
    for (int axis = 0; axis < box->rank && form.steps; axis++) moves |= !ir_is_constant(function, form.steps[axis], 0);
    return (Form){form.holds, form.first, moves ? form.steps : NULL};
}

static Form derive(Box *box, Value value) {
    Function *function = box->function;
    Inst inst = *ir_inst(function, value);
    Value always = ir_bool(function, true);
    for (int axis = 0; axis < box->rank; axis++) {
        if (value != box->index[axis]) continue;
        Value *steps = new_steps(box);
        for (int other = 0; other < box->rank; other++) steps[other] = ir_i32(function, other == axis);
        return (Form){always, ir_i32(function, 0), steps};
    }
    if (inst.operand_count > MAX_OPERANDS) return (Form){0};
    Form of[MAX_OPERANDS] = {0};
    bool differs = false;
    for (uint32_t slot = 0; slot < inst.operand_count; slot++) {
        of[slot] = form_of(box, inst.operands[slot]);
        differs |= of[slot].holds != always || of[slot].steps || of[slot].first != inst.operands[slot];
    }
    if (!differs) return (Form){always, value};
    /* Between an index and a fixed value, it is the index that a clamp lets through in all but the last tile. */
    bool is_clamp = of[1].holds && of[2].holds && !of[1].steps != !of[2].steps;
    if (inst.op != OP_SELECT || (!is_clamp && of[0].holds && of[1].holds && of[2].holds))
        return form_from(box, inst, of);
    bool truth = is_clamp ? !of[1].steps == box->clamps_bite : of[1].holds;
    return provided(box, of[truth ? 1 : 2], everywhere(box, inst.operands[0], truth));
}

Form form_of(Box *box, Value value) {
    if (value < box->start) return (Form){ir_bool(box->function, true), value};
    if (answer_for(box, value)->is_known) return answer_for(box, value)->form;
    Form form = derive(box, value);
    if (!form.holds || ir_is_constant(box->function, form.holds, 0)) form = (Form){0};
    *answer_for(box, value) = (Answer){true, form};
    return form;
}
