/* Two companions for each value that goes into an address. Its range lets a few scalar operations clear a whole tile.
 * Its exact twin, computed in 64 bits, shows which lanes wrapped when they cannot. */
#include "compiler/passes/check/probing.h"

static bool is_whole(const Type *type) { return type && !type_is_float(type); }

/* Whether this operand's value is carried into the result. Anything else is measured, and taken as it is. */
static bool carries(const Function *function, const Inst *inst, uint32_t slot) {
    const Type *from = ir_type_of(function, inst->operands[slot]);
    if (!is_whole(from) || type_is_bool(from)) return false;
    switch (inst->op) {
    case OP_CAST: return type_size(inst->type) >= type_size(from) && !type_is_bool(inst->type);
    case OP_BITCAST: return type_size(from) == 8;
    case OP_TAKE: return slot == 0;
    case OP_MIN:
    case OP_MAX: return ll_dtype_is_signed(from->dtype);
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_NEG:
    case OP_SHL:
    case OP_SELECT:
    case OP_ADDPTR:
    case OP_GET: return true;
    default: return false;
    }
}

/* These bound their results, and hashes wrap on purpose before them. */
static bool divides(const Inst *inst) {
    return inst->type && inst->type->rank && (inst->op == OP_DIV || inst->op == OP_REM);
}

static Range measure(Ranges *ranges, Value value, bool must);

void find_offsets(Offsets *offsets, Rewrite *rewrite) {
    const Function *old = rewrite->old;
    Arena *arena = &old->context->arena;
    bool *marked = ARENA_NEW(arena, bool, old->count);
    for (bool changed = true; changed;) {
        changed = false;
        for (Value value = old->count; value-- > 1;) {
            const Inst *inst = ir_inst(old, value);
            for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
                bool feeds = is_access(inst->op)  ? slot == 0
                             : inst->op == OP_SET ? marked[inst->operands[0]]
                                                  : marked[value] && (carries(old, inst, slot) || divides(inst));
                if (feeds && !marked[inst->operands[slot]]) changed = marked[inst->operands[slot]] = true;
            }
        }
    }
    *offsets = (Offsets){rewrite,
                         marked,
                         ARENA_NEW(arena, Value, old->count),
                         {old},
                         {old, rewrite->new, &offsets->facts, measure, offsets}};
}

static Value exact_or_actual(const Offsets *offsets, Value value) {
    return offsets->exact[value] ? offsets->exact[value]
                                 : ir_as_i64(offsets->rewrite->new, offsets->rewrite->map[value]);
}

static bool may_wrap(const Function *old, const Inst *inst) {
    if (type_size(inst->type) == 8) return false;
    if (inst->op == OP_CAST)
        return ll_dtype_is_signed(ir_type_of(old, inst->operands[0])->dtype) && !ll_dtype_is_signed(inst->type->dtype);
    return inst->op == OP_ADD || inst->op == OP_SUB || inst->op == OP_MUL || inst->op == OP_NEG || inst->op == OP_SHL;
}

static Value exact_twin(const Offsets *offsets, Value value) {
    Rewrite *rewrite = offsets->rewrite;
    Function *new = rewrite->new;
    const Inst *old = ir_inst(rewrite->old, value);
    if (old->op == OP_VAR) return IR(new, OP_VAR, .type = ir_with_dtype(new, old->type, LL_I64));
    if (old->op == OP_GET) return ir_get(new, offsets->exact[old->operands[0]]);
    bool differs = false;
    for (uint32_t slot = 0; slot < old->operand_count; slot++)
        if (carries(rewrite->old, old, slot))
            differs |= offsets->exact[old->operands[slot]] || may_wrap(rewrite->old, old);
    if (!differs) return 0;
    Inst twin = rewrite_inst(rewrite, value);
    Value *operands = (Value *)twin.operands;
    for (uint32_t slot = 0; slot < old->operand_count; slot++)
        if (carries(rewrite->old, old, slot)) operands[slot] = exact_or_actual(offsets, old->operands[slot]);
    int64_t constant = 0;
    /* Adding a large unsigned constant is how a negative one is added. */
    if (old->op == OP_ADD && old->type->dtype == LL_U32 && ir_constant(new, operands[1], &constant))
        operands[1] = ir_int(new, ir_type_of(new, operands[1]), (int32_t)constant);
    if (old->op == OP_CAST || old->op == OP_BITCAST) return operands[0];
    if (old->op == OP_ADDPTR)
        return ir_binary(new, OP_ADD, operands[0], ir_with_int(new, OP_MUL, operands[1], type_pointee_size(old->type)));
    twin.type = ir_with_dtype(new, old->type, LL_I64);
    return ir_add(new, twin);
}

/* It does not hold if anything has wrapped on the way here. */
static Range measure(Ranges *ranges, Value value, bool must) {
    if (!must) return (Range){0};
    const Offsets *offsets = ranges->asker;
    Function *new = ranges->out;
    Value actual = offsets->rewrite->map[value];
    Value numbers = ir_type_of(new, actual)->pointer_depth ? ir_as_i64(new, actual) : actual;
    Value drift =
        reduce_all(new, OP_OR, ir_binary(new, OP_XOR, exact_or_actual(offsets, value), ir_as_i64(new, actual)));
    Value least = reduce_all(new, OP_MIN, numbers);
    Range range = range_between(new, least, reduce_all(new, OP_MAX, numbers));
    range.holds = ir_and(new, range.holds, ir_with_int(new, OP_EQ, drift, 0));
    return range;
}

void follow_offset(Offsets *offsets, Value value) {
    const Inst *inst = ir_inst(offsets->rewrite->old, value);
    if (inst->op == OP_SET && offsets->in_address[inst->operands[0]])
        ir_set(offsets->rewrite->new, offsets->exact[inst->operands[0]], exact_or_actual(offsets, inst->operands[1]));
    if (!offsets->in_address[value]) return;
    offsets->exact[value] = exact_twin(offsets, value);
    if (inst->op != OP_VAR) range_of(&offsets->ranges, value); /* here, so that the tile need not be kept for it */
}
