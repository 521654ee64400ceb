/* Every axis of one length is cut in two. The head is computed as before. The tail is one element, if all its lanes are
 * known to be equal, and otherwise unknown; the cut is given up if an effect needs more than that. */
#include "compiler/analysis/facts.h"
#include "compiler/passes/speed.h"

enum { NO_SUCH_AXIS = -1, SEVERAL_AXES = -2, WHOLE_VECTORS = 16, MIN_LIMITED_LENGTH = 128, MAX_LIMITED_RANK = 3 };

typedef struct {
    int32_t length, head;
    Value limit;     /* an old scalar that says where the tail starts; or 0, if it starts after the head */
    bool *is_uneven; /* by variable: its tail is unknown */
    Rewrite rewrite; /* to the heads */
    Value *tails;
    Value tail_length; /* an i32; 0 until the limit is known */
    Facts facts;       /* of the old values' tails */
    bool starts_again;
} Cut;

static int cut_axis(const Cut *cut, const Type *type) {
    int found = NO_SUCH_AXIS;
    for (int axis = 0; type && axis < type->rank; axis++)
        if (type->shape[axis] == cut->length) found = found == NO_SUCH_AXIS ? axis : SEVERAL_AXES;
    return found;
}

static int axis_of_value(const Cut *cut, Value value) { return cut_axis(cut, ir_type_of(cut->rewrite.old, value)); }

static const Type *resized(const Cut *cut, const Type *type, int32_t length) {
    if (cut_axis(cut, type) < 0) return type;
    Type shorter = *type;
    shorter.shape[cut_axis(cut, type)] = length;
    return ir_shaped_like(cut->rewrite.new, type, &shorter);
}

static int32_t elements_before_cut(const Cut *cut, const Type *type) {
    int32_t count = 1;
    for (int axis = 0; axis < cut_axis(cut, type); axis++) count *= type->shape[axis];
    return cut_axis(cut, type) < 0 ? 0 : count;
}

static Value tail_of(const Cut *cut, Value value) {
    return axis_of_value(cut, value) < 0 ? cut->rewrite.map[value] : cut->tails[value];
}

static bool tail_is(const Cut *cut, Value value, int64_t bits) {
    return tail_of(cut, value) && ir_is_constant(cut->rewrite.new, tail_of(cut, value), bits);
}

/* The loop of `range(0, n, step)` makes one trip at most where n is less than a tile, so its lanes count too. */
static bool is_lane_below(const Function *function, Value value, Value limit) {
    const Inst *inst = ir_inst(function, value);
    if (inst->op == OP_RESHAPE || inst->op == OP_BROADCAST ||
        (inst->op == OP_CAST && !type_is_float(inst->type) && type_size(inst->type) >= 4))
        return is_lane_below(function, inst->operands[0], limit);
    for (int slot = 0; slot < 2 && inst->op == OP_ADD; slot++) {
        const Inst *loop = ir_inst(function, ir_splat_source(function, inst->operands[slot]));
        int64_t step = 0;
        if (loop->op == OP_FOR && ir_is_constant(function, loop->operands[0], 0) && loop->operands[1] == limit &&
            ir_constant(function, loop->operands[2], &step) && step > 0)
            return is_lane_below(function, inst->operands[1 - slot], 0);
    }
    return inst->op == OP_IOTA;
}

/* The n of a mask `lane < n`, or 0. */
static Value limit_of_mask(const Function *function, const Inst *inst) {
    Value limit = inst->op == OP_LT ? ir_splat_source(function, inst->operands[1]) : 0;
    return limit && is_lane_below(function, inst->operands[0], limit) ? limit : 0;
}

static Value tail_computed(Cut *cut, const Inst *old) {
    Inst inst = *old;
    Value operands[3];
    for (uint32_t slot = 0; slot < old->operand_count; slot++)
        if (!(operands[slot] = tail_of(cut, old->operands[slot]))) return 0;
    inst.operands = operands;
    inst.type = resized(cut, old->type, 1);
    return ir_add(cut->rewrite.new, inst);
}

static Value tail_of_map(Cut *cut, const Inst *old) {
    const Value *of = old->operands;
    bool truth = false;
    if (old->op == OP_SELECT && (tail_is(cut, of[0], 0) || tail_is(cut, of[0], 1)))
        return tail_of(cut, of[tail_is(cut, of[0], 1) ? 1 : 2]);
    for (int slot = 0; slot < 2 && (old->op == OP_AND || old->op == OP_OR) && type_is_bool(old->type); slot++)
        if (tail_is(cut, of[slot], old->op == OP_OR)) return tail_of(cut, of[slot]);
    if (cut->limit && limit_of_mask(cut->rewrite.old, old) == cut->limit)
        return ir_int(cut->rewrite.new, resized(cut, old->type, 1), false);
    if (!cut->limit && old->operand_count == 2 &&
        is_decided(old->op, fact_of(&cut->facts, of[0]), fact_of(&cut->facts, of[1]), &truth))
        return ir_int(cut->rewrite.new, resized(cut, old->type, 1), truth);
    return tail_computed(cut, old);
}

static bool add_tail_to_reduction(Cut *cut, Value value) {
    Function *new = cut->rewrite.new;
    const Inst *old = ir_inst(cut->rewrite.old, value);
    Op op = (Op)old->imm[0];
    if (!cut->tail_length || (op == OP_ADD && tail_is(cut, old->operands[0], 0))) return true;
    Value tail = tail_of(cut, old->operands[0]);
    if (!tail || op == OP_MUL || op == OP_XOR) return false;
    tail = IR(new, OP_RESHAPE, .type = old->type, OPERANDS(tail));
    Value head = cut->rewrite.map[value];
    Value count = IR(new, OP_BROADCAST, .type = ir_with_dtype(new, old->type, LL_I32), OPERANDS(cut->tail_length));
    if (op == OP_ADD) tail = ir_binary(new, OP_MUL, tail, ir_cast(new, count, old->type->dtype));
    cut->rewrite.map[value] = ir_select(new, ir_with_int(new, OP_EQ, count, 0), head, ir_binary(new, op, head, tail));
    return true;
}

/* Whether the head can do without the tails of its operands. */
static bool can_cut(const Cut *cut, const Inst *old) {
    const Value *of = old->operands;
    switch (old->op) {
    case OP_RESHAPE:
        return elements_before_cut(cut, old->type) == elements_before_cut(cut, ir_type_of(cut->rewrite.old, of[0]));
    case OP_LOAD: return !old->imm[0];
    case OP_STORE:
    case OP_ATOMIC: return tail_is(cut, of[1], 0);
    case OP_ASSERT: return tail_is(cut, of[0], 1);
    case OP_DOT:
        return axis_of_value(cut, of[0]) != old->type->rank - 1 || (tail_is(cut, of[0], 0) && tail_is(cut, of[1], 0));
    case OP_FOLD:
    case OP_SORT: return axis_of_value(cut, of[0]) != old->imm[0];
    case OP_SCAN: return axis_of_value(cut, of[0]) != old->imm[0] || !old->imm[1];
    case OP_TAKE:
    case OP_CAS:
    case OP_ASM:
    case OP_HISTOGRAM:
    case OP_PRINT:
    case OP_HOST: return false;
    default: return true;
    }
}

static bool cut_value(Cut *cut, Value value) {
    Function *new = cut->rewrite.new;
    const Inst *old = ir_inst(cut->rewrite.old, value);
    const Value *of = old->operands;
    bool is_touched = axis_of_value(cut, value) >= 0;
    for (uint32_t slot = 0; slot < old->operand_count; slot++) is_touched |= axis_of_value(cut, of[slot]) >= 0;
    if (axis_of_value(cut, value) == SEVERAL_AXES || (is_touched && !can_cut(cut, old))) return false;
    Inst inst = rewrite_inst(&cut->rewrite, value);
    inst.type = resized(cut, inst.type, cut->head);
    cut->rewrite.map[value] = ir_add(new, inst);
    if (!is_touched) return true;
    if (old->op == OP_REDUCE && axis_of_value(cut, value) < 0) return add_tail_to_reduction(cut, value);
    if (old->op == OP_IOTA && !cut->limit) assume_at_least(&cut->facts, value, cut->head);
    if (old->op == OP_SET && !cut->is_uneven[of[0]] && !tail_of(cut, of[1]))
        cut->starts_again = cut->is_uneven[of[0]] = true;
    if (op_is(old->op, MAP))
        cut->tails[value] = tail_of_map(cut, old);
    else if (old->op == OP_LOAD && tail_is(cut, of[1], 0))
        cut->tails[value] = tail_of(cut, of[2]);
    else if (op_is(old->op, VIEW) || old->op == OP_REDUCE || old->op == OP_GET || old->op == OP_SET ||
             (old->op == OP_VAR && !cut->is_uneven[value]))
        cut->tails[value] = tail_computed(cut, old);
    return true;
}

static void add_limit(Cut *cut) {
    Function *new = cut->rewrite.new;
    Value clamped = ir_with_int(new, OP_MIN, ir_with_int(new, OP_MAX, cut->rewrite.map[cut->limit], 1), cut->length);
    Value limit = ir_cast(new, clamped, LL_I32);
    IR(new, OP_LIMIT, OPERANDS(limit), .imm = {cut->length});
    cut->tail_length = ir_binary(new, OP_SUB, ir_i32(new, cut->length), limit);
}

static const Function *try_cut(const Function *function, int32_t length, int32_t head, Value limit) {
    Arena *arena = &function->context->arena;
    Cut cut = {.is_uneven = ARENA_NEW(arena, bool, function->count)};
    do {
        cut = (Cut){length,
                    head,
                    limit,
                    cut.is_uneven,
                    rewrite_start(function),
                    ARENA_NEW(arena, Value, function->count),
                    .facts = {function}};
        if (!limit) cut.tail_length = ir_i32(cut.rewrite.new, length - head);
        for (Value value = 1; value < function->count; value++) {
            if (!cut_value(&cut, value)) return function;
            if (value == limit) add_limit(&cut);
        }
    } while (cut.starts_again);
    return remove_dead_values(cut.rewrite.new);
}

/* The lanes, of a range of this length, that pass the loosest constant mask that stops any. 0 if there is none. */
static int32_t count_live_lanes(const Function *function, int32_t length) {
    Facts facts = {function};
    int64_t most = 0;
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if ((inst->op != OP_LT && inst->op != OP_LE) || inst->type->count != length) continue;
        Fact index = fact_of(&facts, inst->operands[0]), limit = fact_of(&facts, inst->operands[1]);
        int64_t live = (int64_t)limit.high - index.low + (inst->op == OP_LE);
        if (index.bounded && limit.bounded && live < length && live > most) most = live;
    }
    return (int32_t)most;
}

const Function *trim_masked_lanes(const Function *function, Compilation *compilation) {
    const Function *whole = function;
    bool for_cpu = compilation->options->target.backend == LL_BACKEND_CPU;
    uint32_t tried = 0; /* blocks are mostly powers of two; of other lengths, one for each power is tried */
    for (Value value = 1; value < whole->count; value++) {
        if (ir_inst(whole, value)->op != OP_IOTA) continue;
        int32_t length = ir_type_of(whole, value)->count, head = 1;
        uint32_t size_class = 1U << __builtin_clz((uint32_t)length);
        int32_t live = tried & size_class ? 0 : count_live_lanes(function, length);
        tried |= size_class;
        while (head < live) head = for_cpu && head >= WHOLE_VECTORS ? head + WHOLE_VECTORS : 2 * head;
        if (live && head < length) function = try_cut(function, length, head, 0);
    }
    return function;
}

bool can_limit_lanes(const Function *function) {
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        if (inst->op == OP_DOT || inst->op == OP_SORT || inst->op == OP_HISTOGRAM || inst->op == OP_HOST ||
            inst->op == OP_LIMIT || (inst->type && inst->type->rank > MAX_LIMITED_RANK))
            return false;
    }
    return true;
}

const Function *limit_masked_lanes(const Function *function) {
    int32_t length = MIN_LIMITED_LENGTH - 1;
    Value limit = 0;
    bool has_unmasked_loops = false; /* a loop that only stores skips its dead lanes anyway */
    for (Value value = 1; value < function->count; value++) {
        const Inst *inst = ir_inst(function, value);
        Value own = limit_of_mask(function, inst);
        const Inst *source = ir_inst(function, own);
        has_unmasked_loops |= inst->op == OP_REDUCE || inst->op == OP_SCAN || (inst->op == OP_VAR && inst->type->rank);
        if (own && !source->region && !op_is(source->op, OPENS) && source->op != OP_CONST && inst->type->count > length)
            length = inst->type->count, limit = own;
    }
    return limit && has_unmasked_loops && can_limit_lanes(function) ? try_cut(function, length, length, limit)
                                                                    : function;
}
