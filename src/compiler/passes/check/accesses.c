/* Puts a test before each load, store and atomic. While its addresses' range lies in the quiet window of their origin,
 * that is all; otherwise the run time looks at each lane. Either way the access keeps its place in the fused code,
 * under a mask that drops the lanes outside the storage. */
#include "compiler/passes/check/probing.h"

typedef struct {
    Prober *prober;
    Rewrite rewrite;
    Origins origins;
    Offsets offsets;
    bool *is_used; /* by old value */
    Roots flags;   /* the memory that some `while` loop waits on */
} Guard;

#define FIELD(origin, name) read_word(new, origin, offsetof(Window, name))
#define HEADER_FIELD(name) ir_with_int(new, OP_ADD, header_address(guard->prober, new), offsetof(CheckHeader, name))

static Roots roots_of(const Guard *guard, Value pointer) {
    Origin origin = guard->origins.of[pointer];
    Roots roots = (Roots)origin.elsewhere << ROOT_OF_INTEGERS;
    for (uint32_t index = 0; index < origin.count; index++) roots |= root_of_slot(origin.slots[index]);
    return roots;
}

static bool acquires(const Guard *guard, Value value) {
    const Inst *inst = ir_inst(guard->rewrite.old, value);
    return guard->is_used[value] && (inst->op != OP_LOAD || inst->imm[0]);
}

static bool is_in_while_loop(const Function *function, Value value) {
    do value = ir_inst(function, value)->region;
    while (value && ir_inst(function, value)->op != OP_LOOP);
    return value;
}

static Probe describe(const Guard *guard, Value value) {
    const Inst *inst = ir_inst(guard->rewrite.old, value);
    Value pointer = inst->operands[0];
    const Type *type = ir_type_of(guard->rewrite.old, pointer);
    return (Probe){
        .access = inst->op == OP_LOAD    ? ACCESS_READ
                  : inst->op == OP_STORE ? ACCESS_WRITE
                                         : ACCESS_ATOMIC,
        .element_bytes = type_pointee_size(type),
        .origin_by_lane = guard->origins.of[pointer].by_lane,
        .is_volatile = inst->op == OP_LOAD && inst->imm[0],
        .releases =
            inst->op == OP_STORE ? type->count == 1 && roots_of(guard, pointer) & guard->flags : inst->op != OP_LOAD,
        .acquires = acquires(guard, value),
    };
}

/* Whether an element of this size at each address lies in the `size` bytes from `low`. */
static Value lies_within(Function *new, Value addresses, int element_bytes, Value low, Value size) {
    const Type *shape = ir_type_of(new, addresses);
    Value starts = ir_with_int(new, OP_MAX, ir_with_int(new, OP_SUB, size, element_bytes - 1), 0);
    Value offsets =
        ir_binary(new, OP_SUB, ir_bitcast(new, addresses, LL_U64), ir_splat(new, ir_cast(new, low, LL_U64), shape));
    return ir_binary(new, OP_LT, offsets, ir_splat(new, ir_cast(new, starts, LL_U64), shape));
}

typedef struct {
    Value pointer, mask, origin; /* new values */
    int64_t probe;
} Access;

/* Opens regions that run only if some lane may have wrapped or left the quiet window. */
static void open_unless_quiet(Function *new, const Access *access, Range range, Value origin) {
    int bytes = type_pointee_size(ir_type_of(new, access->pointer));
    Value low = FIELD(origin, quiet_low), size = FIELD(origin, quiet_size);
    Value last = ir_binary(new, OP_ADD, range.low, ir_cast(new, range.span, LL_I64));
    Value inside = ir_and(new, lies_within(new, range.low, bytes, low, size), lies_within(new, last, bytes, low, size));
    Value is_doubtful = ir_not(new, range.holds);
    ir_unary(new, OP_IF, ir_binary(new, OP_OR, is_doubtful, ir_not(new, inside)));
    if (ir_splat_source(new, access->mask)) return;
    /* The range counts masked lanes too, and a block is often longer than its tensor. */
    Value strays = ir_and(new, access->mask, ir_not(new, lies_within(new, access->pointer, bytes, low, size)));
    ir_unary(new, OP_IF, ir_binary(new, OP_OR, is_doubtful, reduce_all(new, OP_OR, strays)));
}

/* Narrows the access's mask. */
static void check_bounds(Guard *guard, Value old_pointer, Access *access) {
    Function *new = guard->rewrite.new;
    const Type *mask_type = ir_type_of(new, access->mask), *word = ir_scalar_type(new, LL_I64);
    Value exact = guard->offsets.exact[old_pointer] ? guard->offsets.exact[old_pointer] : access->pointer;
    if (guard->origins.of[old_pointer].by_lane) {
        access->mask = CALL_CHECKER(guard->prober, new, inspect, access->probe, mask_type, access->pointer,
                                    access->mask, access->origin, exact);
        return;
    }
    int bytes = type_pointee_size(ir_type_of(new, access->pointer));
    Value known = access->origin, region = new->region;
    if (guard->origins.of[old_pointer].elsewhere)
        known = ir_select(new, ir_with_int(new, OP_EQ, known, 0), HEADER_FIELD(nowhere), known);
    Value origin = ir_variable(new, known);
    open_unless_quiet(new, access, range_of(&guard->offsets.ranges, old_pointer), known);
    ir_binary(
        new, OP_SET, origin,
        CALL_CHECKER(guard->prober, new, inspect, access->probe, word, access->pointer, access->mask, known, exact));
    ir_close_to(new, region);
    access->origin = ir_get(new, origin);
    Value low = FIELD(access->origin, low), size = FIELD(access->origin, size);
    access->mask = ir_and(new, access->mask, lies_within(new, access->pointer, bytes, low, size));
}

static void track(Guard *guard, const Access *access, bool by_lane) {
    Function *new = guard->rewrite.new;
    if (!by_lane) ir_unary(new, OP_IF, ir_with_int(new, OP_NE, FIELD(access->origin, is_shared), 0));
    CALL_CHECKER(guard->prober, new, track, access->probe, ir_scalar_type(new, LL_BOOL), access->pointer, access->mask);
    if (!by_lane) IR(new, OP_END);
}

static Value guard_access(Guard *guard, Value value) {
    Function *new = guard->rewrite.new;
    Inst inst = rewrite_inst(&guard->rewrite, value);
    Value *operands = (Value *)inst.operands, old_pointer = ir_inst(guard->rewrite.old, value)->operands[0];
    const Type *type = ir_type_of(new, operands[0]);
    Probe probe = describe(guard, value);
    Access access = {operands[0], inst.op == OP_CAS ? ir_splat(new, ir_bool(new, true), type) : operands[1],
                     guard->origins.origins[old_pointer], add_probe(guard->prober, new, type, probe)};
    check_bounds(guard, old_pointer, &access);
    if (inst.op != OP_LOAD) guard->prober->plan->written |= roots_of(guard, old_pointer);
    if (guard->prober->plan->checks & CHECK_RACES) {
        if (inst.op == OP_STORE) {
            /* The run time stores, so that it compares with what another program wrote while it holds the lock. */
            CALL_CHECKER(guard->prober, new, track, access.probe, ir_scalar_type(new, LL_BOOL), access.pointer,
                         access.mask, operands[2]);
            return IR(new, OP_BARRIER);
        }
        track(guard, &access, probe.origin_by_lane);
    }
    if (inst.op != OP_CAS) {
        operands[1] = access.mask;
        return ir_add(new, inst);
    }
    Value spare = IR(new, OP_BITCAST, .type = ir_element_type(new, type), OPERANDS(HEADER_FIELD(spare)));
    operands[0] = ir_select(new, access.mask, operands[0], ir_splat(new, spare, type));
    /* A dropped `cas` seems to succeed, so that a loop that waits for a lock ends. */
    return ir_select(new, access.mask, ir_add(new, inst), operands[1]);
}

Function *guard_accesses(Prober *prober, const Function *function) {
    Guard guard = {prober, rewrite_start(function),
                   .is_used = ARENA_NEW(&function->context->arena, bool, function->count)};
    guard.origins = (Origins){prober, &guard.rewrite, find_origins(function),
                              ARENA_NEW(&function->context->arena, Value, function->count)};
    find_offsets(&guard.offsets, &guard.rewrite);
    for (Value value = function->count; value-- > 1;) {
        const Inst *inst = ir_inst(function, value);
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) guard.is_used[inst->operands[slot]] = true;
        if (is_access(inst->op) && acquires(&guard, value) && is_in_while_loop(function, value))
            guard.flags |= roots_of(&guard, inst->operands[0]);
    }
    for (Value value = 1; value < function->count; value++) {
        bool guarded = is_access(ir_inst(function, value)->op);
        guard.rewrite.map[value] =
            guarded ? guard_access(&guard, value) : ir_add(guard.rewrite.new, rewrite_inst(&guard.rewrite, value));
        follow_origin(&guard.origins, value);
        follow_offset(&guard.offsets, value);
    }
    return guard.rewrite.new;
}
