/* Two companions for each value that goes into an address. Its extent lets a few scalar operations clear a whole tile.
 * Its exact twin, computed in 64 bits, shows which lanes wrapped when they cannot. */
#include "compiler/check/probing.h"

/* Extents are trusted only within these many bits, so that their own sums and products cannot wrap. */
enum { SUM_BITS = 56, FACTOR_BITS = 32 };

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

Offsets find_offsets(Rewrite *rewrite) {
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
    return (Offsets){rewrite, marked, ARENA_NEW(arena, Value, old->count), ARENA_NEW(arena, Extent, old->count)};
}

static Value as_i64(Function *new, Value value) {
    return ir_type_of(new, value)->pointer_depth ? ir_bitcast(new, value, LL_I64) : ir_cast(new, value, LL_I64);
}

static Value exact_or_actual(const Offsets *offsets, Value value) {
    return offsets->exact[value] ? offsets->exact[value] : as_i64(offsets->rewrite->new, offsets->rewrite->map[value]);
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
    if (old->op == OP_GET) return ir_unary(new, OP_GET, offsets->exact[old->operands[0]]);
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

static Value either(Function *new, Value left, Value right) { return ir_binary(new, OP_OR, left, right); }

/* Not 0 unless both ends fit in so many bits. */
static Value overflow(Function *new, Extent extent, int bits, bool is_signed) {
    int64_t bias = is_signed ? INT64_C(1) << (bits - 1) : 0;
    Value ends = either(new, ir_with_int(new, OP_ADD, extent.low, bias), ir_with_int(new, OP_ADD, extent.high, bias));
    return ir_with_int(new, OP_SHR, ends, bits);
}

static Extent held_to(Function *new, Extent extent, const Type *type) {
    int bits = type_size(type) == 8 ? SUM_BITS : 8 * type_size(type);
    extent.doubt = either(new, extent.doubt, overflow(new, extent, bits, ll_dtype_is_signed(type_storage(type))));
    return extent;
}

static Extent measured(const Offsets *offsets, Value value) {
    Function *new = offsets->rewrite->new;
    Value actual = offsets->rewrite->map[value];
    const Type *type = ir_type_of(new, actual);
    Value numbers = type->pointer_depth ? as_i64(new, actual) : actual;
    Value drift = ir_binary(new, OP_XOR, exact_or_actual(offsets, value), as_i64(new, actual));
    Extent extent = {as_i64(new, reduce_all(new, OP_MIN, numbers)), as_i64(new, reduce_all(new, OP_MAX, numbers)),
                     reduce_all(new, OP_OR, drift)};
    return type_size(type) == 8 ? held_to(new, extent, type) : extent;
}

static Extent product(Function *new, Extent left, Extent right) {
    Value a = ir_binary(new, OP_MUL, left.low, right.low), b = ir_binary(new, OP_MUL, left.low, right.high),
          c = ir_binary(new, OP_MUL, left.high, right.low), d = ir_binary(new, OP_MUL, left.high, right.high);
    return (Extent){ir_binary(new, OP_MIN, ir_binary(new, OP_MIN, a, b), ir_binary(new, OP_MIN, c, d)),
                    ir_binary(new, OP_MAX, ir_binary(new, OP_MAX, a, b), ir_binary(new, OP_MAX, c, d)),
                    either(new, overflow(new, left, FACTOR_BITS, true), overflow(new, right, FACTOR_BITS, true))};
}

static Extent quotient(Function *new, Op op, Extent left, Extent right) {
    Value signs = either(new, left.low, ir_with_int(new, OP_SUB, right.low, 1)),
          doubt = ir_with_int(new, OP_SHR, signs, 63);
    if (op == OP_DIV)
        return (Extent){ir_binary(new, OP_DIV, left.low, right.high), ir_binary(new, OP_DIV, left.high, right.low),
                        doubt};
    return (Extent){ir_i64(new, 0), ir_binary(new, OP_MIN, left.high, ir_with_int(new, OP_SUB, right.high, 1)), doubt};
}

static Extent endwise(Function *new, Op low_op, Op high_op, Extent left, Extent right) {
    return (Extent){ir_binary(new, low_op, left.low, right.low), ir_binary(new, high_op, left.high, right.high),
                    ir_i64(new, 0)};
}

static Extent extent_of(const Offsets *offsets, Value value) {
    const Function *old = offsets->rewrite->old;
    Function *new = offsets->rewrite->new;
    const Inst *inst = ir_inst(old, value);
    Value zero = ir_i64(new, 0);
    if (inst->op == OP_IOTA) return (Extent){zero, ir_i64(new, inst->type->count - 1), zero};
    uint32_t first = inst->op == OP_SELECT;
    bool derives = inst->type->rank && inst->op != OP_GET && inst->op != OP_SHL && inst->operand_count &&
                   (carries(old, inst, first) || divides(inst));
    if (!derives) return measured(offsets, value);
    Extent left = offsets->extents[inst->operands[first]], result;
    if (!op_is(inst->op, MAP) || (inst->op == OP_CAST && inst->type->dtype == LL_I64)) return left;
    Extent right = offsets->extents[inst->operands[inst->operand_count - 1]];
    switch (inst->op) {
    case OP_ADDPTR:
        right.low = ir_with_int(new, OP_MUL, right.low, type_pointee_size(inst->type));
        right.high = ir_with_int(new, OP_MUL, right.high, type_pointee_size(inst->type));
        /* fall through */
    case OP_ADD: result = endwise(new, OP_ADD, OP_ADD, left, right); break;
    case OP_NEG: left = (Extent){zero, zero, zero}; /* fall through */
    case OP_SUB: result = endwise(new, OP_SUB, OP_SUB, left, (Extent){right.high, right.low}); break;
    case OP_MIN:
    case OP_MAX: result = endwise(new, inst->op, inst->op, left, right); break;
    case OP_SELECT: result = endwise(new, OP_MIN, OP_MAX, left, right); break;
    case OP_MUL: result = product(new, left, right); break;
    case OP_DIV:
    case OP_REM: result = quotient(new, inst->op, left, right); break;
    default: result = left;
    }
    result.doubt = either(new, result.doubt, either(new, left.doubt, right.doubt));
    return held_to(new, result, inst->type);
}

void follow_offset(Offsets *offsets, Value value) {
    const Inst *inst = ir_inst(offsets->rewrite->old, value);
    if (inst->op == OP_SET && offsets->in_address[inst->operands[0]])
        ir_binary(offsets->rewrite->new, OP_SET, offsets->exact[inst->operands[0]],
                  exact_or_actual(offsets, inst->operands[1]));
    if (!offsets->in_address[value]) return;
    offsets->exact[value] = exact_twin(offsets, value);
    if (inst->op != OP_VAR) offsets->extents[value] = extent_of(offsets, value);
}
