#include "compiler/cuda/facts/facts.h"

#include <stdlib.h>

#include "compiler/ir/numbers.h"

enum { ALL_ZEROS = 64, MAX_OPERANDS = 10 };

static int least(int left, int right) { return left < right ? left : right; }
static int zeros_of_number(int64_t number) { return number ? __builtin_ctzll((uint64_t)number) : ALL_ZEROS; }

static int derive_zeros(const Alignments *alignments, const Inst *inst) {
    if (!inst->type || type_is_float(inst->type) || type_is_bool(inst->type)) return 0;
    int of[3] = {0};
    for (uint32_t slot = 0; slot < inst->operand_count && slot < 3; slot++)
        of[slot] = alignments->zeros[inst->operands[slot]];
    int64_t count = 0;
    switch (inst->op) {
    case OP_CONST: return zeros_of_number(inst->imm[0]);
    case OP_PARAM: return inst->imm[1] ? zeros_of_number(inst->imm[1]) : 0;
    case OP_GET:
    case OP_NEG:
    case OP_CAST:
    case OP_BITCAST:
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_TAKE: return of[0];
    case OP_ADD:
    case OP_SUB:
    case OP_REM:
    case OP_OR:
    case OP_XOR:
    case OP_MIN:
    case OP_MAX: return least(of[0], of[1]);
    case OP_AND: return of[0] > of[1] ? of[0] : of[1];
    case OP_MUL: return of[0] + of[1];
    case OP_SHL:
        return ir_constant(alignments->function, inst->operands[1], &count) && count > 0 && count < ALL_ZEROS
                   ? of[0] + (int)count
                   : of[0];
    case OP_ADDPTR: return least(of[0], of[1] + zeros_of_number(type_pointee_size(inst->type)));
    case OP_SELECT: return least(of[1], of[2]);
    case OP_FOR: return least(of[0], of[2]);
    default: return 0;
    }
}

int low_zeros(Alignments *alignments, Value value) {
    const Function *function = alignments->function;
    alignments->zeros = arena_grow(&function->context->arena, alignments->zeros, &alignments->capacity, value + 1, 1);
    for (; alignments->count <= value; alignments->count++)
        alignments->zeros[alignments->count] =
            (uint8_t)least(derive_zeros(alignments, ir_inst(function, alignments->count)), ALL_ZEROS);
    return alignments->zeros[value];
}

void alignments_assume(Alignments *alignments, Value value, int zeros) {
    if (low_zeros(alignments, value) < zeros) alignments->zeros[value] = (uint8_t)zeros;
}

/* Starts from the hope that every variable is zero, and gives up bits until the assignments agree. */
Alignments alignments_solve(const Function *function) {
    Alignments alignments = {function, ARENA_NEW(&function->context->arena, uint8_t, function->count), function->count,
                             function->count};
    uint8_t *zeros = alignments.zeros;
    for (Value value = 1; value < function->count; value++) zeros[value] = ALL_ZEROS;
    for (bool changed = true; changed;) {
        changed = false;
        for (Value value = 1; value < function->count; value++) {
            const Inst *inst = ir_inst(function, value);
            if (inst->op != OP_VAR) zeros[value] = (uint8_t)least(derive_zeros(&alignments, inst), ALL_ZEROS);
            if (inst->op != OP_SET || zeros[inst->operands[1]] >= zeros[inst->operands[0]]) continue;
            zeros[inst->operands[0]] = zeros[inst->operands[1]];
            changed = true;
        }
    }
    return alignments;
}

RunQuery run_query_start(Function *function, Alignments *alignments, int width) {
    Value lane = IR(function, OP_TARGET_READ, .type = ir_scalar_type(function, LL_I32), .string = "0");
    return (RunQuery){function, alignments, lane, width, ir_bool(function, true)};
}

static void require(RunQuery *query, Value condition) {
    query->guard = ir_binary(query->function, OP_AND, query->guard, condition);
}

static bool multiple_of(RunQuery *query, Value value, int64_t power_of_two) {
    return low_zeros(query->alignments, value) >= zeros_of_number(power_of_two);
}

static Value last_of(RunQuery *query, Run run) {
    const Type *type = ir_type_of(query->function, run.first);
    return ir_binary(query->function, OP_ADD, run.first, ir_int(query->function, type, run.step * (query->width - 1)));
}

/* Integers wrap, so a run is ordered, and survives widening, only while it stays inside its type. */
static bool require_no_wrap(RunQuery *query, Run run) {
    const Type *type = ir_type_of(query->function, run.first);
    if (!run.step) return true;
    if (type->pointer_depth || llabs(run.step) * query->width > integer_max(integer_dtype(type_size(type), true)))
        return false;
    if (run.step > 0 && !(run.step & (run.step - 1)) && multiple_of(query, run.first, run.step * query->width))
        return true;
    Value last = last_of(query, run);
    require(query, run.step > 0 ? ir_binary(query->function, OP_LE, run.first, last)
                                : ir_binary(query->function, OP_LE, last, run.first));
    return true;
}

/* An ordering of two runs changes at most once, so it is the same in all lanes if it is at both ends. */
static bool require_same_order(RunQuery *query, Op op, Value in_first, Run left, Run right) {
    if (!require_no_wrap(query, left) || !require_no_wrap(query, right)) return false;
    bool bounds_whole_runs = op == OP_LT ? left.step == 1 && !right.step : !left.step && right.step == 1;
    if (bounds_whole_runs && multiple_of(query, left.first, query->width) &&
        multiple_of(query, right.first, query->width))
        return true;
    Value in_last = ir_binary(query->function, op, last_of(query, left), last_of(query, right));
    require(query, ir_binary(query->function, OP_EQ, in_first, in_last));
    return true;
}

static bool require_same_quotient(RunQuery *query, Run dividend, Run divisor) {
    Function *function = query->function;
    if (dividend.step != 1 || divisor.step || !require_no_wrap(query, dividend)) return false;
    const Type *type = ir_type_of(function, dividend.first);
    require(query, ir_binary(function, OP_LE, ir_int(function, type, 0), dividend.first));
    require(query, ir_binary(function, OP_LT, ir_int(function, type, 0), divisor.first));
    if (multiple_of(query, dividend.first, query->width) && multiple_of(query, divisor.first, query->width))
        return true;
    Value room = ir_binary(function, OP_SUB, divisor.first, ir_binary(function, OP_REM, dividend.first, divisor.first));
    require(query, ir_binary(function, OP_LE, ir_int(function, type, query->width), room));
    return true;
}

/* The step of an instruction, some of whose operands move. */
static bool find_step(RunQuery *query, const Inst *inst, const Run *of, Run *run) {
    int64_t constant = 0;
    bool by_constant = inst->operand_count == 2 && ir_constant(query->function, of[1].first, &constant);
    bool within_run = of[0].step == 1 && by_constant && multiple_of(query, of[0].first, query->width);
    if (type_is_float(inst->type)) return false;
    switch (inst->op) {
    case OP_ADD: run->step = of[0].step + of[1].step; return true;
    case OP_SUB: run->step = of[0].step - of[1].step; return true;
    case OP_NEG: run->step = -of[0].step; return true;
    case OP_ADDPTR: run->step = of[0].step + of[1].step * type_pointee_size(inst->type); return true;
    case OP_BITCAST: run->step = of[0].step; return type_size(inst->type) == 8;
    case OP_MUL: return by_constant && !__builtin_mul_overflow(of[0].step, constant, &run->step);
    case OP_SHL:
        return by_constant && constant >= 0 && constant < 8 * type_size(inst->type) - 1 &&
               !__builtin_mul_overflow(of[0].step, INT64_C(1) << constant, &run->step);
    case OP_SHR: return within_run && constant >= zeros_of_number(query->width);
    case OP_AND:
        run->step = constant & 1;
        return within_run && (constant & (query->width - 1)) == run->step * (query->width - 1);
    case OP_SELECT: run->step = of[1].step; return !of[0].step && of[1].step == of[2].step;
    case OP_CAST:
        run->step = of[0].step;
        return !type_is_bool(inst->type) &&
               (type_size(inst->type) <= type_size(ir_type_of(query->function, of[0].first)) ||
                require_no_wrap(query, of[0]));
    case OP_LT:
    case OP_LE: return require_same_order(query, inst->op, run->first, of[0], of[1]);
    case OP_REM: run->step = 1; /* fall through */
    case OP_DIV: return require_same_quotient(query, of[0], of[1]);
    default: return false;
    }
}

static Run derive_run(RunQuery *query, Run *known, bool *seen, Value value) {
    if (value < query->lane) return (Run){true, value};
    if (value == query->lane) return (Run){true, ir_i32(query->function, 0), 1};
    Run *run = &known[value - query->lane];
    if (seen[value - query->lane]) return *run;
    seen[value - query->lane] = true;
    Inst inst = *ir_inst(query->function, value);
    if (inst.operand_count > MAX_OPERANDS) return *run;
    Run of[MAX_OPERANDS] = {0};
    Value firsts[MAX_OPERANDS] = {0};
    bool moves = false, differs = false;
    for (uint32_t slot = 0; slot < inst.operand_count; slot++) {
        of[slot] = derive_run(query, known, seen, inst.operands[slot]);
        if (!of[slot].found) return *run;
        firsts[slot] = of[slot].first;
        moves |= of[slot].step != 0;
        differs |= firsts[slot] != inst.operands[slot];
    }
    inst.operands = firsts;
    run->first = differs ? ir_add(query->function, inst) : value;
    run->found = !moves || (find_step(query, &inst, of, run) && run->step > INT32_MIN && run->step < INT32_MAX);
    return *run;
}

Run run_of(RunQuery *query, Value value) {
    Arena *arena = &query->function->context->arena;
    size_t count = query->function->count - query->lane;
    return derive_run(query, ARENA_NEW(arena, Run, count), ARENA_NEW(arena, bool, count), value);
}
