/* One backward sweep: a tile's users are all decided before it is. */
#include "compiler/target/cpu/plan/plan.h"

enum {
    MIN_GUARDED_ELEMENTS = 32, /* copying a smaller tile costs less than testing it for overlap */
    MAX_FUSED_DEPTH = 400,     /* lowering recurses this deep */
    MAX_FUSED_LOADS = 32,      /* more addresses than registers make a loop slow, and slow to compile */
};

typedef struct {
    const Function *function;
    TilePlan *plans;
    uint32_t *writes_before;
    bool plain;
} Planner;

/* The first `op` on the variable after `after` and up to `until`, or 0. */
static Value next_access(const Function *function, Op op, Value variable, Value after, Value until) {
    for (Value value = after + 1; value <= until; value++)
        if (ir_inst(function, value)->op == op && ir_inst(function, value)->operands[0] == variable) return value;
    return 0;
}

static bool is_computed_by_element(Op op) {
    return op_is(op, MAP) || op_is(op, VIEW) || op == OP_LOAD || op == OP_IOTA;
}

/* Whether the first sink's loops visit every element of the tile before any other sink needs one. */
static bool first_sink_can_fill(const Planner *planner, Value value) {
    const TilePlan *plan = &planner->plans[value];
    const Inst *sink = ir_inst(planner->function, plan->first_sink);
    if (plan->repeated || sink->region != ir_inst(planner->function, value)->region) return false;
    return sink->op == OP_REDUCE || sink->op == OP_STORE || sink->op == OP_SET || is_computed_by_element(sink->op);
}

/* An atomic that vectors can carry out, and whose result is unused. */
static bool adds_rows(const Planner *planner, Value value) {
    const Inst *inst = ir_inst(planner->function, value);
    return inst->op == OP_ATOMIC && !planner->plans[value].uses &&
           planner->plans[inst->operands[0]].contiguous_axis == loop_axis(planner->function, planner->plans, value);
}

/* A whole tile is loaded before anything later is stored, so a load moves only where that cannot be told. */
static void place_load(const Planner *planner, Value value) {
    const Inst *load = ir_inst(planner->function, value);
    TilePlan *plan = &planner->plans[value];
    Value place = plan->kept ? plan->filled_at : plan->first_sink;
    if (place == value) return;
    const Inst *sink = ir_inst(planner->function, place);
    bool moves = !load->imm[0] && planner->writes_before[place] == planner->writes_before[value];
    if (moves && op_is(sink->op, WRITES)) {
        moves = (sink->op == OP_STORE || adds_rows(planner, place)) && load->type->count >= MIN_GUARDED_ELEMENTS &&
                planner->plans[load->operands[0]].index_cost && planner->plans[sink->operands[0]].index_cost &&
                planner->plans[sink->operands[1]].index_cost;
        if (moves) {
            plan->next_guarded = planner->plans[place].next_guarded;
            planner->plans[place].next_guarded = value;
        }
    }
    if (moves) return;
    plan->kept = true;
    plan->filled_at = value;
}

/* A `get` is the variable's own memory, unless that changes while it is still wanted. */
static void place_get(const Planner *planner, Value value) {
    TilePlan *plan = &planner->plans[value];
    Value variable = ir_inst(planner->function, value)->operands[0];
    Value set = next_access(planner->function, OP_SET, variable, value, plan->live_until);
    bool updated_in_place = set == plan->live_until && !plan->repeated && !plan->reordered;
    if (!planner->plain && (!set || updated_in_place)) plan->location = variable;
}

/* Whether reading the tile along another axis than it is made along would take it lane by lane. */
static bool is_worth_transposing(const Planner *planner, Value value) {
    const Type *type = ir_type_of(planner->function, value);
    const TilePlan *plan = &planner->plans[value];
    int made = loop_axis(planner->function, planner->plans, value), side = type_size(type) == 1 ? 16 : 8;
    if (plan->inner_axis != made || __builtin_popcount(plan->read_along) != 1 || plan->read_along == 1U << made)
        return false;
    return type->shape[made] >= side && type->shape[__builtin_ctz(plan->read_along)] >= side;
}

/* A loop has only as many lanes as its widest values allow, so costly 4-byte work gets a loop of its own. */
static bool parts_widths(const Planner *planner, Value value) {
    const Inst *inst = ir_inst(planner->function, value);
    const TilePlan *plan = &planner->plans[value];
    if (!op_is(inst->op, MAP) || type_size(inst->type) == 8 || inst->type->count < MIN_GUARDED_ELEMENTS) return false;
    bool narrows = type_size(ir_type_of(planner->function, inst->operands[0])) == 8;
    return (plan->widened && plan->has_maths) || (narrows && plan->feeds_maths);
}

static void decide(const Planner *planner, Value value) {
    const Inst *inst = ir_inst(planner->function, value);
    TilePlan *plan = &planner->plans[value];
    plan->filled_at = value;
    plan->kept = true;
    if (inst->op == OP_GET) place_get(planner, value);
    if (planner->plain || !is_computed_by_element(inst->op) || !plan->first_sink) return;
    bool shared = plan->first_sink != plan->last_sink || (plan->uses > 1 && plan->reordered);
    bool in_later_loop = plan->live_until != plan->last_sink;
    bool is_free = plan->index_cost || (op_is(inst->op, VIEW) && inst->op != OP_TAKE);
    bool is_deep = plan->depth > MAX_FUSED_DEPTH ||
                   (inst->op != OP_LOAD && planner->plans[plan->first_sink].fused_loads >= MAX_FUSED_LOADS);
    plan->kept = !is_free && (shared || in_later_loop || plan->repeated || is_deep || parts_widths(planner, value));
    bool feeds_dot = ir_inst(planner->function, plan->first_sink)->op == OP_DOT; /* which turns it only if it must */
    plan->transposed = (plan->kept || (inst->op == OP_LOAD && !feeds_dot)) && is_worth_transposing(planner, value);
    plan->kept |= plan->transposed;
    if (plan->kept && !plan->transposed && !is_deep && plan->first_sink != plan->last_sink &&
        first_sink_can_fill(planner, value))
        plan->filled_at = plan->first_sink;
    if (inst->op != OP_LOAD) return;
    place_load(planner, value);
    planner->plans[plan->first_sink].fused_loads += !plan->kept;
}

/* The axes of an operand that the innermost loops walk when they read it for `value`. */
static uint32_t axes_read(const Planner *planner, Value value, Value operand) {
    const Function *function = planner->function;
    const Inst *inst = ir_inst(function, value);
    const Type *source = ir_type_of(function, operand);
    if (inst->op == OP_DOT) return 1U << (source->rank - 1);
    if (inst->op == OP_SET) return 1U << loop_axis(function, planner->plans, inst->operands[0]);
    if (inst->op == OP_STORE) return 1U << loop_axis(function, planner->plans, value);
    if (!is_tile(inst->type) || !is_computed_by_element(inst->op) || inst->op == OP_TAKE)
        return 1U << loop_axis(function, planner->plans, operand);
    const TilePlan *plan = &planner->plans[value];
    return axes_of_source(function, inst,
                          plan->kept ? 1U << loop_axis(function, planner->plans, value) : plan->read_along, 0);
}

static void pass_to_operands(const Planner *planner, Value value) {
    const Function *function = planner->function;
    const Inst *inst = ir_inst(function, value);
    const TilePlan *plan = &planner->plans[value];
    bool lazy = is_tile(inst->type) && !plan->kept, moved = lazy || (plan->kept && plan->filled_at != value);
    Value place = plan->joins ? plan->joins : plan->kept ? plan->filled_at : value;
    int unused[IR_MAX_RANK];
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        const Type *type = ir_type_of(function, inst->operands[slot]);
        TilePlan *operand = &planner->plans[inst->operands[slot]];
        if (inst->op == OP_RESULT) operand->live_until = most(operand->live_until, plan->live_until);
        if (!is_tile(type)) continue;
        Value first = lazy ? plan->first_sink : place;
        if (!operand->first_sink || first < operand->first_sink) operand->first_sink = first;
        operand->last_sink = most(operand->last_sink, lazy ? plan->last_sink : place);
        operand->uses++;
        operand->widened |= inst->op == OP_CAST && type_size(inst->type) == 8;
        operand->feeds_maths |= (lazy && plan->feeds_maths) || (inst->op == OP_MATH && type_size(inst->type) == 4);
        if (moved && plan->depth >= operand->depth) operand->depth = plan->depth + 1;
        operand->read_along |= axes_read(planner, value, inst->operands[slot]);
        operand->repeated |= (lazy && plan->repeated) || inst->op == OP_BROADCAST || (inst->op == OP_TAKE && !slot) ||
                             op_is(inst->op, COMBINES);
        operand->reordered |= (moved && plan->reordered) || inst->op == OP_PERMUTE ||
                              (inst->op == OP_RESHAPE && !follow_axes(inst, type, unused));
    }
}

/* Lets a dot that is about to be assigned accumulate in the variable's own memory. */
static void accumulate_in_place(const Planner *planner, Value set) {
    const Function *function = planner->function;
    Value variable = ir_inst(function, set)->operands[0], dot = ir_inst(function, set)->operands[1];
    const Inst *inst = ir_inst(function, dot);
    TilePlan *plan = &planner->plans[dot];
    if (inst->op != OP_DOT || !plan->kept || plan->location || inst->region != ir_inst(function, set)->region) return;
    if (choose_inner_axis(inst->type, planner->plans[variable].inner_axis) != inst->type->rank - 1) return;
    if (next_access(function, OP_SET, variable, dot, set) != set || next_access(function, OP_GET, variable, dot, set) ||
        next_access(function, OP_SET, variable, set, plan->live_until))
        return;
    for (Value value = dot; value < set; value++)
        if (ir_inst(function, value)->op == OP_LEAVE) return;
    for (Value value = 1; value < dot; value++) {
        const TilePlan *old = &planner->plans[value];
        if (old->location == variable && old->live_until + (old->repeated || old->reordered) > dot) return;
    }
    plan->location = variable;
}

/* A variable's memory is held from its first use to its last, and through any loop around either. */
static void extend_variable(const Planner *planner, Value variable, Value value) {
    TilePlan *plan = &planner->plans[variable];
    if (!plan->live_from) plan->live_from = ir_outermost(planner->function, value);
    plan->live_until = most(plan->live_until, ir_last_read(planner->function, 0, planner->plans[value].live_until));
}

const TilePlan *plan_tiles(const Function *function, Facts *facts, bool plain) {
    Arena *arena = &function->context->arena;
    Planner planner = {function, ARENA_NEW(arena, TilePlan, function->count),
                       ARENA_NEW(arena, uint32_t, function->count), plain};
    follow_operands(function, facts, planner.plans);
    if (!plain) join_stores(function, planner.plans);
    for (Value value = 1; value < function->count; value++)
        planner.writes_before[value] =
            planner.writes_before[value - 1] +
            (op_is(ir_inst(function, value - 1)->op, WRITES) && !planner.plans[value - 1].joins);
    for (Value value = function->count; value-- > 1;) {
        const Inst *inst = ir_inst(function, value);
        TilePlan *plan = &planner.plans[value];
        if (inst->op == OP_VAR) continue;
        plan->live_until = most(most(plan->live_until, value), ir_last_read(function, value, plan->last_sink));
        if (is_tile(inst->type)) decide(&planner, value);
        pass_to_operands(&planner, value);
    }
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op != OP_SET && inst->op != OP_GET) continue;
        if (inst->op == OP_SET && !plain) accumulate_in_place(&planner, value);
        if (inst->op == OP_SET && planner.plans[inst->operands[1]].location == inst->operands[0])
            extend_variable(&planner, inst->operands[0], inst->operands[1]);
        extend_variable(&planner, inst->operands[0], value);
    }
    return planner.plans;
}
