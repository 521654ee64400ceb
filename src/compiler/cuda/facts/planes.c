#include "compiler/cuda/facts/planes.h"

#include "compiler/ir/numbers.h"

/* Within these, no sum of 64-bit steps over a tile can overflow. */
#define SAFE_FIRST (INT64_C(1) << 60)
#define SAFE_STEP (INT64_C(1) << 39)

typedef struct {
    PlaneQuery *query;
    Function *function;
    Plane *known; /* by value, from the first placeholder on */
    bool *seen;
    Value *tests;
} Solver;

PlaneQuery plane_query_start(Function *function, Alignments *alignments, const Type *matrix) {
    PlaneQuery query = {function, alignments, {0}, {matrix->shape[0], matrix->shape[1]}, ir_bool(function, true)};
    for (int axis = 0; axis < 2; axis++)
        query.index[axis] = IR(function, OP_TARGET_READ, .type = ir_scalar_type(function, LL_I32), .string = "0");
    return query;
}

static void require(Solver *solver, Value condition) {
    solver->query->guard = ir_binary(solver->function, OP_AND, solver->query->guard, condition);
}

static bool is_flat(const Solver *solver, Plane plane) {
    return ir_is_constant(solver->function, plane.steps[0], 0) && ir_is_constant(solver->function, plane.steps[1], 0);
}

static Plane flat(Solver *solver, Value value) {
    const Type *type = ir_type_of(solver->function, value);
    Value zero = type->pointer_depth ? ir_i64(solver->function, 0) : ir_int(solver->function, type, 0);
    return (Plane){true, value, {zero, zero}};
}

static Plane cast(Solver *solver, Plane plane, ll_dtype dtype) {
    Function *function = solver->function;
    return (Plane){true,
                   ir_cast(function, plane.first, dtype),
                   {ir_cast(function, plane.steps[0], dtype), ir_cast(function, plane.steps[1], dtype)}};
}

/* How far the least or the greatest element of a 64-bit plane is from its first. */
static Value reach(Solver *solver, Plane plane, Op extreme) {
    Function *function = solver->function;
    Value sum = ir_i64(function, 0);
    for (int axis = 0; axis < 2; axis++) {
        Value across = ir_with_int(function, OP_MUL, plane.steps[axis], solver->query->shape[axis] - 1);
        sum = ir_binary(function, OP_ADD, sum, ir_with_int(function, extreme, across, 0));
    }
    return sum;
}

static void require_within(Solver *solver, Value value, Value low, Value high) {
    require(solver, ir_binary(solver->function, OP_LE, low, value));
    require(solver, ir_binary(solver->function, OP_LE, value, high));
}

/* Integers wrap, so a plane is ordered, and survives widening, only while it stays inside its type. */
static Plane widened(Solver *solver, Plane plane) {
    Function *function = solver->function;
    const Type *type = ir_type_of(function, plane.first);
    if (type->pointer_depth || type_is_float(type) || !ll_dtype_is_signed(type->dtype)) return (Plane){0};
    Plane wide = cast(solver, plane, LL_I64);
    if (type_size(type) == 8) {
        require_within(solver, wide.first, ir_i64(function, -SAFE_FIRST), ir_i64(function, SAFE_FIRST));
        for (int axis = 0; axis < 2; axis++)
            require_within(solver, wide.steps[axis], ir_i64(function, -SAFE_STEP), ir_i64(function, SAFE_STEP));
        return wide;
    }
    Value below = reach(solver, wide, OP_MIN), above = reach(solver, wide, OP_MAX);
    int zeros = low_zeros(solver->query->alignments, plane.first), width = 8 * type_size(type);
    int64_t span = 0;
    if (ir_is_constant(function, below, 0) && ir_constant(function, above, &span) &&
        !(span >> (zeros < width ? zeros : width - 1)))
        return wide;
    require_within(solver, wide.first, ir_binary(function, OP_SUB, ir_i64(function, integer_min(type->dtype)), below),
                   ir_binary(function, OP_SUB, ir_i64(function, integer_max(type->dtype)), above));
    return wide;
}

static Plane combine(Solver *solver, Op op, Plane left, Plane right) {
    Function *function = solver->function;
    Plane result = {true, ir_binary(function, op, left.first, right.first)};
    for (int axis = 0; axis < 2; axis++) {
        if (op == OP_ADDPTR) {
            int size = type_pointee_size(ir_type_of(function, left.first));
            result.steps[axis] =
                ir_binary(function, OP_ADD, left.steps[axis], ir_with_int(function, OP_MUL, right.steps[axis], size));
        } else {
            bool scales = op == OP_MUL || op == OP_SHL;
            result.steps[axis] = ir_binary(function, op, left.steps[axis], scales ? right.first : right.steps[axis]);
        }
    }
    return result;
}

static Value ordered_everywhere(Solver *solver, Op op, Plane left, Plane right) {
    Function *function = solver->function;
    if (left.found) left = widened(solver, left);
    if (right.found) right = widened(solver, right);
    if (!left.found || !right.found) return ir_bool(function, false);
    Value furthest = reach(solver, combine(solver, OP_SUB, left, right), OP_MAX);
    return ir_binary(function, op, ir_binary(function, OP_ADD, left.first, furthest), right.first);
}

static Plane derive(Solver *solver, Value value);
static Value test_of(Solver *solver, Value condition);

static Plane derive_moving(Solver *solver, const Inst *inst, const Plane *of) {
    Function *function = solver->function;
    if (type_is_float(inst->type) || type_is_bool(inst->type)) return (Plane){0};
    switch (inst->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_ADDPTR: return combine(solver, inst->op, of[0], of[1]);
    case OP_MUL:
        if (is_flat(solver, of[0])) return combine(solver, OP_MUL, of[1], of[0]);
        /* fall through */
    case OP_SHL: return is_flat(solver, of[1]) ? combine(solver, inst->op, of[0], of[1]) : (Plane){0};
    case OP_CAST: {
        bool widens = type_size(inst->type) > type_size(ir_type_of(function, of[0].first));
        Plane source = widens ? widened(solver, of[0]) : of[0];
        return source.found ? cast(solver, source, inst->type->dtype) : source;
    }
    case OP_REM: /* which keeps an index in bounds, and changes nothing away from the edge */
        require(solver, ordered_everywhere(solver, OP_LE, flat(solver, ir_int(function, inst->type, 0)), of[0]));
        require(solver, ordered_everywhere(solver, OP_LT, of[0], of[1]));
        return of[0];
    default: return (Plane){0};
    }
}

static Plane derive_anew(Solver *solver, Value value) {
    Inst inst = *ir_inst(solver->function, value);
    if (inst.op == OP_CONST) return flat(solver, value);
    if (!op_is(inst.op, PURE) || inst.operand_count > 3) return (Plane){0};
    Plane of[3] = {0};
    Value firsts[3] = {0};
    bool moves = false;
    for (uint32_t slot = 0; slot < inst.operand_count; slot++) {
        of[slot] = derive(solver, inst.operands[slot]);
        if (!of[slot].found && inst.op == OP_SELECT && !slot) {
            require(solver, test_of(solver, inst.operands[0]));
            return derive(solver, inst.operands[1]);
        }
        if (!of[slot].found) return of[slot];
        firsts[slot] = of[slot].first;
        moves |= !is_flat(solver, of[slot]);
    }
    if (moves) return derive_moving(solver, &inst, of);
    inst.operands = firsts;
    return flat(solver, ir_add(solver->function, inst));
}

static Plane derive(Solver *solver, Value value) {
    const Value *index = solver->query->index;
    Function *function = solver->function;
    if (value < index[0]) return flat(solver, value);
    if (value == index[0] || value == index[1])
        return (Plane){
            true, ir_i32(function, 0), {ir_i32(function, value == index[0]), ir_i32(function, value == index[1])}};
    if (!solver->seen[value - index[0]]) solver->known[value - index[0]] = derive_anew(solver, value);
    solver->seen[value - index[0]] = true;
    return solver->known[value - index[0]];
}

static Value test_of(Solver *solver, Value condition) {
    Plane plane = derive(solver, condition);
    if (plane.found) return plane.first;
    Inst inst = *ir_inst(solver->function, condition);
    Value *test = &solver->tests[condition - solver->query->index[0]];
    if (*test) return *test;
    if (inst.op == OP_AND || inst.op == OP_OR) {
        Value left = test_of(solver, inst.operands[0]);
        return *test = ir_binary(solver->function, inst.op, left, test_of(solver, inst.operands[1]));
    }
    if (inst.op != OP_LT && inst.op != OP_LE) return *test = ir_bool(solver->function, false);
    Plane left = derive(solver, inst.operands[0]);
    return *test = ordered_everywhere(solver, inst.op, left, derive(solver, inst.operands[1]));
}

static Solver solver_for(PlaneQuery *query) {
    Arena *arena = &query->function->context->arena;
    size_t count = query->function->count - query->index[0];
    return (Solver){query, query->function, ARENA_NEW(arena, Plane, count), ARENA_NEW(arena, bool, count),
                    ARENA_NEW(arena, Value, count)};
}

Plane plane_of(PlaneQuery *query, Value value) {
    Solver solver = solver_for(query);
    return derive(&solver, value);
}

Value true_everywhere(PlaneQuery *query, Value condition) {
    Solver solver = solver_for(query);
    Value test = test_of(&solver, condition);
    return ir_binary(query->function, OP_AND, test, query->guard);
}

Span span_of(Elements *elements, Alignments *alignments, Value addresses) {
    Function *function = elements->scalars;
    const Type *type = ir_type_of(elements->tiles, addresses);
    if (type->rank > 2) return (Span){0};
    int32_t shape[2] = {type->rank ? type->shape[0] : 1, type->rank == 2 ? type->shape[1] : 1};
    elements_forget(elements);
    PlaneQuery query = plane_query_start(function, alignments, ir_type(function, LL_I32, 0, 2, shape));
    Value address = element_at(elements, addresses, query.index);
    Solver solver = solver_for(&query);
    Plane plane = derive(&solver, address);
    if (!plane.found) return (Span){0};
    plane.first = ir_bitcast(function, plane.first, LL_I64);
    plane = widened(&solver, plane);
    Value start = ir_binary(function, OP_ADD, plane.first, reach(&solver, plane, OP_MIN));
    Value last = ir_binary(function, OP_ADD, plane.first, reach(&solver, plane, OP_MAX));
    Value end = ir_with_int(function, OP_ADD, last, type_pointee_size(type));
    return (Span){ir_select(function, query.guard, start, ir_i64(function, INT64_MIN)),
                  ir_select(function, query.guard, end, ir_i64(function, INT64_MAX))};
}
