/* Chooses the threads, the tiles to keep, and where each is kept. */
#include "compiler/target/cuda/plan/planner.h"

enum { REGISTERS_PER_BLOCK = 65536, MAX_SLOTS = 256 };

int accessed_size(const Function *tiles, const Inst *inst) { return type_size(ir_type_of(tiles, inst->operands[2])); }

static int64_t slot_limit(const Plan *plan) {
    int64_t limit = REGISTERS_PER_BLOCK / 2 / plan->threads;
    return limit < MAX_SLOTS ? limit : MAX_SLOTS;
}

bool plan_unrolls(const Plan *plan, const Layout *layout) { return layout_slots(layout) <= slot_limit(plan); }

/* Whether a fold, scan or sort can work on its tile in registers. */
static bool orders_in_registers(const Planner *planner, const Inst *inst) {
    int32_t count = ir_type_of(planner->tiles, inst->operands[0])->count;
    return !(count & (count - 1)) && count <= MAX_ORDERED_SLOTS * planner->plan.threads &&
           count <= slot_limit(&planner->plan) * planner->plan.threads;
}

bool made_in_memory(const Planner *planner, const Inst *inst) {
    if (inst->op == OP_RESULT) inst = ir_inst(planner->tiles, inst->operands[0]);
    return inst->op == OP_HISTOGRAM ||
           ((op_is(inst->op, COMBINES) || inst->op == OP_SORT) && !orders_in_registers(planner, inst));
}

static bool is_tile(const Planner *planner, Value value) {
    const Type *type = ir_type_of(planner->tiles, value);
    return type && type->rank;
}

int choose_threads(const Function *tiles, int hinted_warps) {
    int32_t largest = 1, each = 16;
    for (Value value = 1; value < tiles->count; value++) {
        const Type *type = ir_type_of(tiles, value);
        if (type && type->count > largest) largest = type->count;
        /* Threads share the factors of a product, and wait for each other in every trip that reduces a matrix. */
        const Inst *inst = ir_inst(tiles, value);
        if (inst->op == OP_DOT || (inst->op == OP_REDUCE && inst->region && type && type->rank)) each = 32;
    }
    int32_t wanted = largest <= 512 ? largest / 4 : largest <= 128 * each ? 128 : largest / each;
    int threads = WARP_SIZE;
    while (threads < wanted && threads < MAX_THREADS) threads *= 2;
    /* A hint made for other hardware or another compiler moves the choice by one step at most. */
    int64_t hinted = (int64_t)hinted_warps * WARP_SIZE;
    if (hinted > 0 && hinted < threads && threads > WARP_SIZE) return threads / 2;
    return hinted >= 2 * threads && threads < MAX_THREADS ? threads * 2 : threads;
}

static bool wants_operand_kept(const Planner *planner, const Inst *user, uint32_t slot) {
    const Inst *operand = ir_inst(planner->tiles, user->operands[slot]);
    /* So that a change of layout moves the value as it is stored, which is often narrower than its sources. */
    if (user->op == OP_STORE && slot == 2 && operand->type->count <= planner->plan.threads * slot_limit(&planner->plan))
        return true;
    if (user->op == OP_DOT && slot < 2) return true;
    return operand->region != user->region || op_is(user->op, VIEW) || op_is(user->op, COMBINES);
}

static void choose_kept(Planner *planner) {
    const Function *tiles = planner->tiles;
    Placement *values = planner->plan.values;
    for (Value value = 1; value < tiles->count; value++) {
        const Inst *inst = ir_inst(tiles, value);
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
            Value operand = inst->operands[slot];
            if (!slot || operand != inst->operands[slot - 1]) values[operand].uses++;
            if (is_tile(planner, operand)) planner->nodes[operand].wanted |= wants_operand_kept(planner, inst, slot);
            if (inst->op != OP_DOT || slot == 2) continue;
            if (ir_inst(tiles, operand)->op == OP_PERMUTE) operand = ir_inst(tiles, operand)->operands[0];
            planner->nodes[operand].is_factor = true;
        }
    }
    for (Value value = 1; value < tiles->count; value++) {
        const Inst *inst = ir_inst(tiles, value);
        Node *node = &planner->nodes[value];
        if (!is_tile(planner, value) || inst->op == OP_IOTA) continue;
        if ((!op_is(inst->op, MAP) && !op_is(inst->op, VIEW)) || fact_of(planner->plan.facts, value).is_cut) {
            values[value].kept = values[value].reads_kept = node->full = true;
            continue;
        }
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
            values[value].reads_kept |= values[inst->operands[slot]].reads_kept;
            node->full |= planner->nodes[inst->operands[slot]].full && inst->op != OP_BROADCAST;
        }
        values[value].kept = node->full && !op_is(inst->op, VIEW) && (node->wanted || values[value].uses > 1);
    }
}

static void choose_storage(Planner *planner, Value value) {
    const Inst *inst = ir_inst(planner->tiles, value);
    Plan *plan = &planner->plan;
    Placement *placement = &plan->values[value];
    placement->sweep = plan->values[node_of(planner, value)].sweep;
    placement->location = plan->values[node_of(planner, value)].location;
    if (op_is(inst->op, COMBINES)) placement->in_registers = !made_in_memory(planner, inst);
    if (!inst->type || (!placement->sweep && !made_in_memory(planner, inst))) return;
    /* Only one of the threads that share an element performs these, and the others must be told. */
    bool done_once = inst->op == OP_ATOMIC || inst->op == OP_CAS || (inst->op == OP_LOAD && inst->imm[0]);
    placement->in_registers = !made_in_memory(planner, inst) &&
                              (plan_unrolls(plan, placement->sweep) || layout_slots(placement->location) == 1) &&
                              (!done_once || layout_thread_mask(placement->location) == (uint32_t)plan->threads - 1);
    placement->in_memory = !placement->in_registers && placement->uses;
}

Plan plan_function(const Function *tiles, const CompileOptions *options, Effort effort) {
    Arena *arena = &tiles->context->arena;
    Facts *facts = ARENA_NEW(arena, Facts, 1);
    *facts = solve_facts(tiles);
    Plan plan = {tiles,
                 effort,
                 options->target.cuda_arch,
                 .values = ARENA_NEW(arena, Placement, tiles->count),
                 .facts = facts,
                 .origins = find_origins(tiles),
                 .trial = start_trial(tiles, facts),
                 .trial_ranges = ARENA_NEW(arena, Ranges, 1)};
    *plan.trial_ranges = (Ranges){tiles, plan.trial->elements.scalars, facts, range_of_scalar, &plan.trial->elements};
    choose_threads_for_products(&plan, options->num_warps);
    if (!plan.threads) plan.threads = choose_threads(tiles, options->num_warps);
    Planner planner = {plan, tiles, arena, ARENA_NEW(arena, Node, tiles->count)};
    choose_kept(&planner);
    choose_layouts(&planner);
    for (Value value = 1; value < tiles->count; value++) choose_storage(&planner, value);
    plan_factors(&planner.plan);
    plan_pipelines(&planner.plan);
    return planner.plan;
}
