#include <inttypes.h>

#include "compiler/emit/c/atomics.h"
#include "compiler/emit/c/vector/loop.h"

#define SAY(...) arena_printf(emitter->arena, __VA_ARGS__)

const char *step_text(Emitter *emitter, const Lane *lanes, Value value) {
    if (lanes[value].step_at_run_time) return SAY("s%u", value);
    return SAY(lanes[value].step < 0 ? "(i64)%" PRIu64 "ULL" : "%" PRIu64 "LL", (uint64_t)lanes[value].step);
}

static void emit_step(Emitter *emitter, const Lane *lanes, Value value) {
    const Inst *inst = ir_inst(emitter->function, value);
    Value first = inst->operands[inst->op == OP_SELECT], last = inst->operands[inst->operand_count - 1];
    const char *left = step_text(emitter, lanes, first), *right = step_text(emitter, lanes, last), *step = left;
    switch (inst->op) {
    case OP_ADD:
    case OP_SUB: step = SAY("%s %s %s", left, c_operator(inst->op), right); break;
    case OP_NEG: step = SAY("-%s", left); break;
    case OP_ADDPTR: step = SAY("%s + %s * %d", left, right, type_pointee_size(inst->type)); break;
    case OP_SELECT: step = SAY("%s ? %s : %s", scalar_name(emitter, inst->operands[0]), left, right); break;
    case OP_SHL: step = SAY("(u64)%s << %s", left, scalar_name(emitter, last)); break;
    case OP_MUL:
        step = lanes[first].kind == SAME ? SAY("%s * %s", right, scalar_name(emitter, first))
                                         : SAY("%s * %s", left, scalar_name(emitter, last));
        break;
    case OP_MIN:
    case OP_MAX: {
        /* On a tie the operand that is about to win counts as having won. */
        bool is_min = inst->op == OP_MIN, left_wins_tie = (lanes[first].step < lanes[last].step) == is_min;
        step = SAY("%s %c%s %s ? %s : %s", scalar_name(emitter, first), is_min ? '<' : '>', left_wins_tie ? "=" : "",
                   scalar_name(emitter, last), left, right);
        break;
    }
    default: break;
    }
    emit_line(emitter, "i64 s%u = (i%d)(%s);", value, 8 * type_size(inst->type), step);
}

/* The run ends before it has moved further than `room`, which is a u64. */
static void emit_limit(Emitter *emitter, const char *condition, const char *room, int64_t step) {
    const char *steps = step == 1 ? room : SAY("%s / %" PRId64, room, step);
    emit_line(emitter, "if (%s && %s < (u64)run) run = %s + 1;", condition, steps, steps);
}

/* One operand gains on the other: the answer changes once, when it draws level or when it passes. */
static void end_at_crossing(Emitter *emitter, const Lane *lanes, const Inst *inst) {
    int64_t gain = lanes[inst->operands[0]].step - lanes[inst->operands[1]].step;
    const char *chaser = scalar_name(emitter, inst->operands[gain < 0]),
               *chased = scalar_name(emitter, inst->operands[gain > 0]);
    if (inst->op == OP_EQ || inst->op == OP_NE) emit_line(emitter, "if (%s == %s) run = 1;", chaser, chased);
    bool holds_when_level = inst->op == (gain > 0 ? OP_LE : OP_LT);
    /* A clamp's last value belongs to the run that moves, which is then as long as the tile that it keeps to. */
    bool ends_level =
        (inst->op == OP_MIN || inst->op == OP_MAX) && lanes[inst->operands[(gain < 0) == (inst->op == OP_MIN)]].step;
    emit_limit(emitter, SAY("%s %s %s", chaser, holds_when_level ? "<=" : "<", chased),
               SAY("((u64)%s - (u64)%s%s)", chased, chaser, holds_when_level || ends_level ? "" : " - 1"),
               gain > 0 ? gain : -gain);
}

static void end_at_next_quotient(Emitter *emitter, const Lane *lanes, const Inst *inst) {
    const char *dividend = scalar_name(emitter, inst->operands[0]), *divisor = scalar_name(emitter, inst->operands[1]);
    int64_t step = lanes[inst->operands[0]].step;
    if (inst->op == OP_AND || inst->op == OP_SHR) {
        emit_limit(emitter, "1",
                   SAY("(~(u64)%s & %" PRId64 ")", dividend, constant_period(emitter->function, inst) - 1), step);
        return;
    }
    emit_line(emitter, "if (%s < 0 || %s <= 0) run = 1;", dividend, divisor);
    emit_limit(emitter, SAY("%s > 0", divisor), SAY("(u64)(%s - 1 - %s %% %s)", divisor, dividend, divisor), step);
}

static void emit_wrap_test(Emitter *emitter, const Lane *lanes, Value value) {
    const Type *type = ir_type_of(emitter->function, value);
    const char *last = SAY("(v%u + %s * (run - 1))", value, step_text(emitter, lanes, value));
    if (type_size(type) == 4)
        emit_line(emitter, "if (SELDOM(%s != (%s)%s)) run = 1;", last, c_type(type), last);
    else
        emit_line(emitter, "if (SELDOM(%s %c v%u)) run = 1;", last, lanes[value].step > 0 ? '<' : '>', value);
}

void emit_run_start(Emitter *emitter, const Lane *lanes, Value loop) {
    for (Value value = loop + 1; value < ir_inst(emitter->function, loop)->end; value++) {
        const Inst *inst = ir_inst(emitter->function, value);
        const Lane *lane = &lanes[value];
        if (lane->kind == VARIED) continue;
        if (inst->op == OP_HOLD) {
            emit_hold(emitter, inst);
            emit_limit(emitter, "1", SAY("(~(u64)v%u & %d)", inst->operands[0], LL_LOCKED_BYTES - 1),
                       lanes[inst->operands[0]].step);
            continue;
        }
        emit_statement(emitter, value);
        if (lane->step_at_run_time) emit_step(emitter, lanes, value);
        bool compares = (inst->op >= OP_EQ && inst->op <= OP_LE) || inst->op == OP_MIN || inst->op == OP_MAX;
        if (lane->ends_run) (compares ? end_at_crossing : end_at_next_quotient)(emitter, lanes, inst);
        if (lane->must_not_wrap) emit_wrap_test(emitter, lanes, value);
    }
}
