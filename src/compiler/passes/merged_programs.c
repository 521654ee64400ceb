/* A value that differs between the programs gets the new axis, and the others stay as they are. A branch or a return
 * that differs becomes a mask on all that follows it. */
#include "compiler/passes/speed.h"

enum { MAX_TRIPS = 16, MAX_MERGED = 256 };
/* In elements of the largest tile. Programs that all add to one place gain far more than their start. */
enum { SMALL_ON_CPU = 8, MERGED_TILE = 1024, MERGED_TILE_OF_SUMS = 8192, MERGED_WARPS = 2 };

typedef struct {
    Rewrite rewrite;
    int32_t count;
    bool *differs;  /* by old value */
    bool *is_gated; /* by old value: some of the programs may not reach it */
    Value ids, all;
    Value running;   /* a bool for each program: it exists, and has not returned */
    Value *branches; /* by old region: the same, for having taken the branches that lead there; or 0 */
} Merge;

static Value opener_closed_by(const Function *function, Value closer) {
    Value opener = closer - 1;
    while (ir_inst(function, opener)->end != closer) opener--;
    return opener;
}

static bool is_short_loop(const Function *function, const Inst *loop) {
    int64_t bounds[3];
    for (int slot = 0; slot < 3; slot++)
        if (!ir_constant(function, loop->operands[slot], &bounds[slot]) || bounds[slot] != (int32_t)bounds[slot])
            return false;
    return bounds[2] && (bounds[1] - bounds[0]) / bounds[2] <= MAX_TRIPS;
}

/* The elements of its largest tile, or 0 if a program may run long, or does what takes no axis. */
static int32_t measure_program(const Function *function, bool allows_atomics) {
    int32_t largest = 1;
    bool is_one_of_many = false;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        Op op = inst->op;
        if (op == OP_LEAVE || op == OP_DOT || op == OP_HISTOGRAM || (op == OP_FOR && !is_short_loop(function, inst)) ||
            (op == OP_ATOMIC && !allows_atomics) || (inst->type && inst->type->rank == IR_MAX_RANK))
            return 0;
        if (inst->type && inst->type->count > largest) largest = inst->type->count;
        is_one_of_many |= op == OP_PROGRAM_ID && !inst->imm[0];
    }
    return is_one_of_many ? largest : 0;
}

static bool is_combining(const Inst *inst) { return inst->op == OP_FOLD || inst->op == OP_SCAN; }

/* One sweep. Returns whether another is needed. */
static bool spread_differences(Merge *merge) {
    const Function *old = merge->rewrite.old;
    bool changed = false, may_have_returned = false;
    for (Value value = 1; value < old->count; value++) {
        const Inst *inst = ir_inst(old, value);
        bool branched = merge->is_gated[inst->region] ||
                        (merge->differs[inst->region] && !is_combining(ir_inst(old, inst->region)));
        bool gated = merge->is_gated[value] = branched || (may_have_returned && !op_is(inst->op, OPENS));
        bool differs = (inst->op == OP_PROGRAM_ID && !inst->imm[0]) || inst->op == OP_STORE || inst->op == OP_ATOMIC;
        differs |= gated && (inst->op == OP_LOAD || inst->op == OP_ASSERT);
        differs |= branched && (inst->op == OP_SET || inst->op == OP_RETURN);
        for (uint32_t slot = 0; slot < inst->operand_count && inst->op != OP_ARGUMENT; slot++)
            differs |= merge->differs[inst->operands[slot]];
        if (inst->op == OP_ELSE || inst->op == OP_END) differs = merge->differs[opener_closed_by(old, value)];
        merge->differs[value] |= differs;
        may_have_returned |= differs && inst->op == OP_RETURN;
        if (differs && inst->op == OP_SET && !merge->differs[inst->operands[0]])
            changed = merge->differs[inst->operands[0]] = true;
    }
    return changed;
}

/* The user's function of a fold works on scalars, and the mask of the running programs cannot leave a real region. */
static bool can_mask_differences(const Merge *merge) {
    const Function *old = merge->rewrite.old;
    for (Value value = 1; value < old->count; value++) {
        const Inst *inst = ir_inst(old, value);
        for (Value outer = inst->region; outer && merge->differs[value]; outer = ir_inst(old, outer)->region)
            if (is_combining(ir_inst(old, outer)) || (inst->op == OP_RETURN && !merge->differs[outer])) return false;
    }
    return true;
}

static const Type *with_programs(const Merge *merge, const Type *type, int32_t count) {
    int32_t shape[IR_MAX_RANK] = {count};
    for (int axis = 0; axis < type->rank; axis++) shape[axis + 1] = type->shape[axis];
    return ir_type(merge->rewrite.new, type->dtype, type->pointer_depth, type->rank + 1, shape);
}

/* From one element for each program to an old shape for each. */
static Value spread(const Merge *merge, Value each, const Type *shape) {
    Function *new = merge->rewrite.new;
    Type column = *with_programs(merge, shape, merge->count);
    for (int axis = 1; axis < column.rank; axis++) column.shape[axis] = 1;
    each = IR(new, OP_RESHAPE, .type = ir_shaped_like(new, ir_type_of(new, each), &column), OPERANDS(each));
    return IR(new, OP_BROADCAST,
              .type = ir_shaped_like(new, ir_type_of(new, each), with_programs(merge, shape, merge->count)),
              OPERANDS(each));
}

/* The new form of an old value, with the programs' axis even if it does not differ. */
static Value for_each_program(const Merge *merge, Value value) {
    Function *new = merge->rewrite.new;
    const Type *type = ir_type_of(merge->rewrite.old, value);
    Value shared = merge->rewrite.map[value];
    if (merge->differs[value]) return shared;
    const Inst *inst = ir_inst(merge->rewrite.old, value);
    if (inst->op == OP_BROADCAST) /* so that it still shows along which axes it is the same */
        shared = merge->rewrite.map[inst->operands[0]];
    if (ir_type_of(new, shared)->rank)
        shared = IR(new, OP_RESHAPE, .type = with_programs(merge, ir_type_of(new, shared), 1), OPERANDS(shared));
    return IR(new, OP_BROADCAST, .type = with_programs(merge, type, merge->count), OPERANDS(shared));
}

static Value reaching(const Merge *merge, Value region) {
    return merge->branches[region] ? ir_and(merge->rewrite.new, merge->running, merge->branches[region])
                                   : merge->running;
}

/* Whether the programs all add to the same addresses, and none asks what was there. */
static bool is_common_sum(const Merge *merge, Value value) {
    const Function *old = merge->rewrite.old;
    const Inst *inst = ir_inst(old, value);
    if (inst->op != OP_ATOMIC || inst->imm[0] != ATOMIC_ADD || merge->differs[inst->operands[0]] ||
        type_size(inst->type) < 4)
        return false;
    for (Value user = value + 1; user < old->count; user++)
        for (uint32_t slot = 0; slot < ir_inst(old, user)->operand_count; slot++)
            if (ir_inst(old, user)->operands[slot] == value) return false;
    return true;
}

static Value add_once(Merge *merge, Value value, Value masks, Value terms) {
    const Inst *atomic = ir_inst(merge->rewrite.old, value);
    Function *new = merge->rewrite.new;
    terms = ir_select(new, masks, terms, ir_identity(new, OP_ADD, ir_type_of(new, terms)));
    bool is_common = !merge->differs[atomic->operands[1]] && !merge->is_gated[value];
    Value mask =
        is_common ? merge->rewrite.map[atomic->operands[1]] : IR(new, OP_REDUCE, OPERANDS(masks), .imm = {OP_OR});
    Value sum = IR(new, OP_REDUCE, OPERANDS(terms), .imm = {OP_ADD});
    return IR(new, OP_ATOMIC, OPERANDS(merge->rewrite.map[atomic->operands[0]], mask, sum),
              .imm = {ATOMIC_ADD, atomic->imm[1]});
}

static Value merge_operation(Merge *merge, Value value) {
    Function *new = merge->rewrite.new;
    const Inst *old = ir_inst(merge->rewrite.old, value);
    Inst inst = rewrite_inst(&merge->rewrite, value);
    Value *operands = ARENA_NEW(&new->context->arena, Value, old->operand_count + 1);
    for (uint32_t slot = 0; slot < old->operand_count; slot++)
        operands[slot] = for_each_program(merge, old->operands[slot]);
    inst.operands = operands;
    if (inst.type) inst.type = with_programs(merge, inst.type, merge->count);
    const Type *first = old->operand_count ? ir_type_of(merge->rewrite.old, old->operands[0]) : NULL;
    int32_t axes[IR_MAX_RANK] = {0};
    switch (old->op) {
    case OP_PROGRAM_ID: return merge->ids;
    case OP_BROADCAST:
        if (!first->rank) return spread(merge, operands[0], old->type);
        break;
    case OP_PERMUTE:
        for (int axis = 0; axis < old->type->rank; axis++) axes[axis + 1] = old->list[axis] + 1;
        inst.list = axes;
        break;
    case OP_TAKE:
        for (uint32_t slot = inst.operand_count++; slot > 1; slot--) operands[slot] = operands[slot - 1];
        operands[1] = spread(merge, IR(new, OP_IOTA, .type = ir_type_of(new, merge->ids)), old->type);
        break;
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC: operands[1] = ir_and(new, operands[1], spread(merge, reaching(merge, old->region), first)); break;
    case OP_ASSERT:
        operands[0] =
            ir_binary(new, OP_OR, operands[0], ir_not(new, spread(merge, reaching(merge, old->region), first)));
        break;
    case OP_SET:
        if (!merge->branches[old->region]) break;
        operands[1] = ir_select(new, spread(merge, merge->branches[old->region], first), operands[1],
                                ir_unary(new, OP_GET, operands[0]));
        break;
    case OP_REDUCE: inst.imm[1]++; break;
    case OP_SORT:
    case OP_FOLD:
    case OP_SCAN: inst.imm[0]++; break;
    default: break;
    }
    return is_common_sum(merge, value) ? add_once(merge, value, operands[1], operands[2]) : ir_add(new, inst);
}

static void merge_value(Merge *merge, Value value) {
    Function *new = merge->rewrite.new;
    const Function *function = merge->rewrite.old;
    const Inst *old = ir_inst(function, value);
    Value outer = merge->branches[value] = merge->branches[old->region];
    const Inst *opener =
        old->op == OP_ELSE || old->op == OP_END ? ir_inst(function, opener_closed_by(function, value)) : old;
    if (old->op == OP_NUM_PROGRAMS && !old->imm[0]) {
        merge->rewrite.map[value] = merge->all;
    } else if (!merge->differs[value] || (old->op == OP_END && is_combining(opener))) {
        merge->rewrite.map[value] = ir_add(new, rewrite_inst(&merge->rewrite, value));
    } else if (old->op == OP_IF || old->op == OP_ELSE) {
        Value taken = merge->rewrite.map[opener->operands[0]];
        if (old->op == OP_ELSE) taken = ir_not(new, taken);
        merge->branches[value] = outer ? ir_and(new, outer, taken) : taken;
    } else if (old->op == OP_RETURN) {
        merge->running = ir_and(new, merge->running, ir_not(new, outer));
    } else if (old->op != OP_END) {
        merge->rewrite.map[value] = merge_operation(merge, value);
    }
}

static void number_programs(Merge *merge, const ll_source *source) {
    Function *new = merge->rewrite.new;
    Group group = number_group(new, source);
    merge->all = group.all;
    const Type *type = ir_type(new, LL_I32, 0, 1, &merge->count);
    merge->ids = ir_binary(new, OP_ADD, IR(new, OP_BROADCAST, .type = type, OPERANDS(group.first)),
                           IR(new, OP_IOTA, .type = type));
    merge->running = ir_binary(new, OP_LT, merge->ids, IR(new, OP_BROADCAST, .type = type, OPERANDS(group.all)));
}

const Function *merge_programs(const Function *function, Compilation *compilation) {
    bool for_cpu = compilation->options->target.backend == LL_BACKEND_CPU;
    int32_t largest = measure_program(function, !for_cpu), room = MERGED_TILE;
    if (!largest || largest > (for_cpu ? SMALL_ON_CPU : MERGED_TILE_OF_SUMS) || !can_merge(function, compilation))
        return function;
    Arena *arena = &function->context->arena;
    Merge merge = {rewrite_start(function), 1, ARENA_NEW(arena, bool, function->count),
                   ARENA_NEW(arena, bool, function->count), .branches = ARENA_NEW(arena, Value, function->count)};
    while (spread_differences(&merge)) continue;
    for (Value value = 1; value < function->count; value++)
        if (is_common_sum(&merge, value) && ir_type_of(function, value)->rank) room = MERGED_TILE_OF_SUMS;
    while (merge.count < MAX_MERGED && 2 * merge.count * largest <= room) merge.count *= 2;
    if (merge.count == 1 || !can_mask_differences(&merge)) return function;
    compilation->result.source.merging = (ll_merging){0, merge.count, merge.count};
    number_programs(&merge, &compilation->result.source);
    for (Value value = 1; value < function->count; value++) merge_value(&merge, value);
    CompileOptions *options = ARENA_NEW(arena, CompileOptions, 1);
    *options = *compilation->options;
    options->num_warps = MERGED_WARPS; /* the caller's hint was about one program */
    compilation->options = options;
    return remove_dead_values(merge.rewrite.new);
}
