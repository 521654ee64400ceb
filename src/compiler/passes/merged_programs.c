/* A value that differs between the programs gets the new axis, and the others stay as they are. A branch or a return
 * that differs becomes a mask on all that follows it. */
#include "compiler/passes/speed.h"

enum { MAX_TRIPS = 16, MAX_MERGED = 256 };
/* In elements of the largest tile. Programs that all add to one place gain far more than their start. */
enum {
    SMALL_ON_CPU = 128,
    MERGED_TILE_ON_CPU = 2048,
    MERGED_TILE = 1024,
    MERGED_TILE_OF_SUMS = 8192,
    MERGED_WARPS = 2
};
enum { MAX_SHARING = 8, MIN_SHARED_ELEMENTS = 256, MAX_SHARING_TILE = 1 << 17 };

typedef struct {
    Rewrite rewrite;
    int axis;
    int32_t count;
    bool *differs;  /* by old value */
    bool *is_gated; /* by old value: some of the programs may not reach it */
    Group group;
    Value ids;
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

static bool takes_another_axis(const Function *function, bool allows_atomics) {
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op == OP_LEAVE || inst->op == OP_DOT || inst->op == OP_HISTOGRAM ||
            (inst->op == OP_ATOMIC && !allows_atomics) || (inst->type && inst->type->rank == IR_MAX_RANK))
            return false;
    }
    return true;
}

static int32_t largest_tile(const Function *function) {
    int32_t largest = 1;
    for (Value value = 1; value < function->count; value++)
        if (ir_type_of(function, value) && ir_type_of(function, value)->count > largest)
            largest = ir_type_of(function, value)->count;
    return largest;
}

static bool is_multiple(const Function *function, Value value, int32_t count) {
    int64_t number = 0;
    return ir_constant(function, value, &number) && number > 0 && number % count == 0;
}

/* If a value is a program's number, or a remainder of it that no group of `count` passes through 0 in: that number. */
static const Inst *number_behind(const Function *function, Value value, int32_t count) {
    const Inst *inst = ir_inst(function, value);
    if ((inst->op == OP_CAST && inst->type->dtype == LL_I64) ||
        (inst->op == OP_REM && is_multiple(function, inst->operands[1], count)))
        return number_behind(function, inst->operands[0], count);
    return inst->op == OP_PROGRAM_ID ? inst : NULL;
}

/* Whether it divides the program's number so that the whole group has one quotient. */
static bool is_common_quotient(const Merge *merge, const Inst *inst) {
    const Function *old = merge->rewrite.old;
    return inst->op == OP_DIV && merge->count > 1 && is_multiple(old, inst->operands[1], merge->count) &&
           number_behind(old, inst->operands[0], merge->count);
}

static Value in_first_program(Merge *merge, Value value) {
    const Inst *old = ir_inst(merge->rewrite.old, value);
    if (old->op == OP_PROGRAM_ID) return old->imm[0] == merge->axis ? merge->group.first : merge->rewrite.map[value];
    Inst inst = rewrite_inst(&merge->rewrite, value);
    Value operands[] = {in_first_program(merge, old->operands[0]), inst.operands[inst.operand_count - 1]};
    inst.operands = operands;
    return ir_add(merge->rewrite.new, inst);
}

/* One sweep. Returns whether another is needed. */
static bool spread_differences(Merge *merge) {
    const Function *old = merge->rewrite.old;
    bool changed = false, may_have_returned = false;
    for (Value value = 1; value < old->count; value++) {
        const Inst *inst = ir_inst(old, value);
        bool branched = merge->is_gated[inst->region] ||
                        (merge->differs[inst->region] && !op_is(ir_inst(old, inst->region)->op, COMBINES));
        bool gated = merge->is_gated[value] = branched || (may_have_returned && !op_is(inst->op, OPENS));
        bool differs =
            (inst->op == OP_PROGRAM_ID && inst->imm[0] == merge->axis) || inst->op == OP_STORE || inst->op == OP_ATOMIC;
        differs |= gated && (inst->op == OP_LOAD || inst->op == OP_ASSERT);
        differs |= branched && (inst->op == OP_SET || inst->op == OP_RETURN);
        for (uint32_t slot = 0; slot < inst->operand_count && inst->op != OP_ARGUMENT; slot++)
            differs |= merge->differs[inst->operands[slot]];
        differs &= !is_common_quotient(merge, inst);
        if (inst->op == OP_ELSE || inst->op == OP_END) differs = merge->differs[opener_closed_by(old, value)];
        merge->differs[value] |= differs;
        may_have_returned |= differs && inst->op == OP_RETURN;
        if (differs && inst->op == OP_SET && !merge->differs[inst->operands[0]])
            changed = merge->differs[inst->operands[0]] = true;
    }
    return changed;
}

/* The programs must agree on their loops. The user's function of a fold works on scalars, and the mask of the running
 * programs cannot leave a real region. */
static bool can_mask_differences(const Merge *merge) {
    const Function *old = merge->rewrite.old;
    for (Value value = 1; value < old->count; value++) {
        const Inst *inst = ir_inst(old, value);
        if (inst->op == OP_FOR && (merge->differs[value] || (merge->is_gated[value] && !is_short_loop(old, inst))))
            return false;
        for (Value outer = inst->region; outer && merge->differs[value]; outer = ir_inst(old, outer)->region)
            if (op_is(ir_inst(old, outer)->op, COMBINES) || (inst->op == OP_RETURN && !merge->differs[outer]))
                return false;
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
    const Type *first = ir_type_of(merge->rewrite.old, old->operand_count ? old->operands[0] : value);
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
        operands[1] =
            ir_select(new, spread(merge, merge->branches[old->region], first), operands[1], ir_get(new, operands[0]));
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
    if (old->op == OP_NUM_PROGRAMS && old->imm[0] == merge->axis) {
        merge->rewrite.map[value] = merge->group.all;
    } else if (is_common_quotient(merge, old)) {
        merge->rewrite.map[value] = in_first_program(merge, value);
    } else if (!merge->differs[value] || (old->op == OP_END && op_is(opener->op, COMBINES))) {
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
    Group group = merge->group = number_group(new, source);
    const Type *type = ir_type(new, LL_I32, 0, 1, &merge->count);
    merge->ids = ir_binary(new, OP_ADD, IR(new, OP_BROADCAST, .type = type, OPERANDS(group.first)),
                           IR(new, OP_IOTA, .type = type));
    merge->running = ir_binary(new, OP_LT, merge->ids, IR(new, OP_BROADCAST, .type = type, OPERANDS(group.all)));
}

static Merge find_differences(const Function *function, int axis, int32_t count) {
    Arena *arena = &function->context->arena;
    Merge merge = {
        {function}, axis, count, ARENA_NEW(arena, bool, function->count), ARENA_NEW(arena, bool, function->count)};
    while (spread_differences(&merge)) continue;
    return merge;
}

/* Programs whose work is less than their start. The count is 1 if these are not. */
static Merge plan_small_programs(const Function *function, bool for_cpu) {
    int32_t largest = largest_tile(function), room = for_cpu ? MERGED_TILE_ON_CPU : MERGED_TILE, count = 1;
    if (largest > (for_cpu ? SMALL_ON_CPU : MERGED_TILE_OF_SUMS)) return (Merge){.count = 1};
    Merge merge = find_differences(function, 0, 1);
    bool is_one_of_many = false;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op == OP_FOR && !is_short_loop(function, inst)) return merge;
        if (is_common_sum(&merge, value) && inst->type->rank) room = MERGED_TILE_OF_SUMS;
        is_one_of_many |= inst->op == OP_PROGRAM_ID && !inst->imm[0];
    }
    while (is_one_of_many && count < MAX_MERGED && 2 * count * largest <= room) count *= 2;
    return count == 1 ? merge : find_differences(function, 0, count);
}

static bool shares_its_loads(const Merge *merge) {
    const Function *old = merge->rewrite.old;
    int64_t shared = 0, own = 0;
    for (Value value = 1; value < old->count; value++)
        if (ir_inst(old, value)->op == OP_LOAD && ir_inst(old, value)->region)
            *(merge->differs[value] ? &own : &shared) += ir_type_of(old, value)->count;
    return shared >= MIN_SHARED_ELEMENTS && shared >= 4 * own;
}

/* Programs that load the same tiles because they divide their numbers, as the heads of grouped attention do. */
static Merge plan_sharing_programs(const Function *function) {
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op != OP_DIV) continue;
        int32_t count = MAX_SHARING;
        while (count > 1 && !is_multiple(function, inst->operands[1], count)) count--;
        const Inst *number = count > 1 ? number_behind(function, inst->operands[0], count) : NULL;
        if (!number || count * largest_tile(function) > MAX_SHARING_TILE) continue;
        Merge merge = find_differences(function, (int)number->imm[0], count);
        if (shares_its_loads(&merge)) return merge;
    }
    return (Merge){.count = 1};
}

const Function *merge_programs(const Function *function, Compilation *compilation) {
    bool for_cpu = compilation->options->target.backend == LL_BACKEND_CPU;
    if (!can_merge(function, compilation) || !takes_another_axis(function, !for_cpu)) return function;
    Merge merge = plan_small_programs(function, for_cpu);
    if (merge.count == 1 && for_cpu) merge = plan_sharing_programs(function);
    if (merge.count == 1 || !can_mask_differences(&merge)) return function;
    Arena *arena = &function->context->arena;
    merge.rewrite = rewrite_start(function);
    merge.branches = ARENA_NEW(arena, Value, function->count);
    compilation->result.source.merging = (ll_merging){merge.axis, merge.count, merge.count};
    number_programs(&merge, &compilation->result.source);
    for (Value value = 1; value < function->count; value++) merge_value(&merge, value);
    CompileOptions *options = ARENA_NEW(arena, CompileOptions, 1);
    *options = *compilation->options;
    options->num_warps = MERGED_WARPS; /* the caller's hint was about one program */
    compilation->options = options;
    return remove_dead_values(merge.rewrite.new);
}
