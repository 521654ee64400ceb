#include "compiler/cpu/lower/ranges.h"

#include "compiler/ir/numbers.h"

/* Spans stay far enough below 2^64 that their sums cannot wrap. */
enum { FACTOR_BITS = 31, SPAN_BITS = 48 };

static Value u64(const Bounds *bounds, int64_t number) {
    return ir_int(bounds->out, ir_scalar_type(bounds->out, LL_U64), number);
}

static Value as_integer(const Bounds *bounds, Value value) {
    return ir_type_of(bounds->out, value)->pointer_depth ? ir_bitcast(bounds->out, value, LL_I64) : value;
}

static Value as_u64(const Bounds *bounds, Value value) {
    return ir_cast(bounds->out, as_integer(bounds, value), LL_U64);
}

static void require(Bounds *bounds, Op comparison, Value left, Value right) {
    bounds->trusted = ir_binary(bounds->out, OP_AND, bounds->trusted, ir_binary(bounds->out, comparison, left, right));
}

static Value limited(Bounds *bounds, Value span, int bits) {
    require(bounds, OP_LT, span, u64(bounds, INT64_C(1) << bits));
    return span;
}

static void require_no_wrap(Bounds *bounds, Range range) {
    Value largest = u64(bounds, integer_max(ir_type_of(bounds->out, range.low)->dtype));
    require(bounds, OP_LE, range.span, ir_binary(bounds->out, OP_SUB, largest, as_u64(bounds, range.low)));
}

/* Looks at every element. */
static Range measure(Bounds *bounds, Value value) {
    Lowering *lowering = bounds->lowering;
    const Type *tile = ir_type_of(lowering->tiles, value), *type = ir_scalar_type(bounds->out, type_storage(tile));
    Value least = new_accumulator(lowering, OP_MIN, type), most = new_accumulator(lowering, OP_MAX, type);
    Nest nest = open_nest(lowering, tile, inner_axis_of(lowering, value), tile->count > 32 ? VECTORISED : IN_ORDER);
    Value element = as_integer(bounds, element_at(&lowering->elements, value, nest.index));
    IR(bounds->out, OP_ACCUMULATE, OPERANDS(least, element), .imm = {OP_MIN});
    IR(bounds->out, OP_ACCUMULATE, OPERANDS(most, element), .imm = {OP_MAX});
    close_loops(lowering, &nest, 0);
    Value low = ir_unary(bounds->out, OP_GET, least), high = ir_unary(bounds->out, OP_GET, most);
    return (Range){
        low, limited(bounds, ir_binary(bounds->out, OP_SUB, as_u64(bounds, high), as_u64(bounds, low)), SPAN_BITS)};
}

static Range scaled(Bounds *bounds, Range range, Value factor) {
    Function *out = bounds->out;
    const Type *type = ir_type_of(out, factor);
    Value wide = ir_cast(out, factor, LL_I64),
          size = limited(bounds, as_u64(bounds, ir_unary(out, OP_ABS, wide)), FACTOR_BITS);
    Value span = ir_binary(out, OP_MUL, limited(bounds, range.span, FACTOR_BITS), size);
    Value below = ir_select(out, ir_binary(out, OP_LT, wide, ir_i64(out, 0)), ir_cast(out, span, type->dtype),
                            ir_int(out, type, 0));
    return (Range){ir_binary(out, OP_SUB, ir_binary(out, OP_MUL, range.low, factor), below),
                   limited(bounds, span, SPAN_BITS)};
}

static Range divided(Bounds *bounds, Op op, Range range, Value divisor) {
    Function *out = bounds->out;
    Value zero = ir_int(out, ir_type_of(out, divisor), 0), wide = as_u64(bounds, divisor);
    require_no_wrap(bounds, range);
    require(bounds, OP_LE, zero, range.low);
    require(bounds, OP_LT, zero, divisor);
    if (op == OP_REM) return (Range){zero, limited(bounds, ir_binary(out, OP_SUB, wide, u64(bounds, 1)), SPAN_BITS)};
    return (Range){ir_binary(out, OP_DIV, range.low, divisor),
                   ir_binary(out, OP_ADD, ir_binary(out, OP_DIV, range.span, wide), u64(bounds, 1))};
}

static Range derive(Bounds *bounds, Value value) {
    Function *out = bounds->out;
    const Function *tiles = bounds->lowering->tiles;
    const Inst *inst = ir_inst(tiles, value);
    if (!is_tile(inst->type)) return (Range){as_integer(bounds, bounds->lowering->scalars[value]), u64(bounds, 0)};
    if (inst->op == OP_IOTA) return (Range){ir_i32(out, 0), u64(bounds, inst->type->count - 1)};
    if (bounds->lowering->plans[value].kept) return measure(bounds, value);
    const Type *source = ir_type_of(tiles, inst->operands[0]);
    switch (inst->op) {
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE: return range_of(bounds, inst->operands[0]);
    case OP_CAST:
    case OP_BITCAST: {
        if (type_is_float(source) || type_is_bool(source)) break;
        Range range = range_of(bounds, inst->operands[0]);
        if (type_size(inst->type) > type_size(source)) require_no_wrap(bounds, range);
        return (Range){ir_cast(out, range.low, type_storage(inst->type)), range.span};
    }
    case OP_ADD:
    case OP_SUB:
    case OP_ADDPTR: {
        Range left = range_of(bounds, inst->operands[0]), right = range_of(bounds, inst->operands[1]);
        if (inst->op == OP_SUB)
            right.low =
                ir_unary(out, OP_NEG, ir_binary(out, OP_ADD, right.low, ir_cast(out, right.span, source->dtype)));
        if (inst->op == OP_ADDPTR) {
            right.low = ir_binary(out, OP_MUL, right.low, ir_i64(out, type_pointee_size(source)));
            right.span = ir_binary(out, OP_MUL, right.span, u64(bounds, type_pointee_size(source)));
        }
        return (Range){ir_binary(out, OP_ADD, left.low, right.low), ir_binary(out, OP_ADD, left.span, right.span)};
    }
    case OP_MUL:
    case OP_DIV:
    case OP_REM: {
        Range left = range_of(bounds, inst->operands[0]), right = range_of(bounds, inst->operands[1]);
        if (ir_is_constant(out, right.span, 0))
            return inst->op == OP_MUL ? scaled(bounds, left, right.low) : divided(bounds, inst->op, left, right.low);
        if (inst->op == OP_MUL && ir_is_constant(out, left.span, 0)) return scaled(bounds, right, left.low);
        break;
    }
    default: break;
    }
    return measure(bounds, value);
}

Range range_of(Bounds *bounds, Value value) {
    if (!bounds->ranges[value].low) bounds->ranges[value] = derive(bounds, value);
    return bounds->ranges[value];
}

Bounds start_bounds(Lowering *lowering) {
    Function *out = lowering->out;
    return (Bounds){lowering, out, ARENA_NEW(&out->context->arena, Range, lowering->position), ir_bool(out, true)};
}

/* Addresses go round a circle. */
static Value ends_before(Bounds *bounds, Range first, int size, Range second) {
    Value distance = as_u64(bounds, ir_binary(bounds->out, OP_SUB, second.low, first.low));
    return ir_binary(bounds->out, OP_LE, ir_binary(bounds->out, OP_ADD, first.span, u64(bounds, size)), distance);
}

Value ranges_apart(Bounds *bounds, Range first, int first_size, Range second, int second_size) {
    return ir_binary(bounds->out, OP_AND, ends_before(bounds, first, first_size, second),
                     ends_before(bounds, second, second_size, first));
}

/* These give false if no test can tell. This one: that a tile is its first element plus a step along each axis. */
static bool require_affine(Bounds *bounds, Value value);

/* That the comparison holds between every element of one tile and every element of the other. */
static bool require_ordered(Bounds *bounds, Op comparison, Value left, Value right) {
    const Type *type = ir_type_of(bounds->lowering->tiles, left);
    if (type_is_float(type) || type_is_bool(type) || !require_affine(bounds, left) || !require_affine(bounds, right))
        return false;
    Range lower = range_of(bounds, left), upper = range_of(bounds, right);
    require_no_wrap(bounds, lower);
    require_no_wrap(bounds, upper);
    Value span = ir_cast(bounds->out, lower.span, type_storage(type));
    require(bounds, comparison, ir_binary(bounds->out, OP_ADD, lower.low, span), upper.low);
    return true;
}

static bool require_true(Bounds *bounds, Value mask) {
    const Inst *inst = ir_inst(bounds->lowering->tiles, mask);
    if (!is_tile(inst->type)) {
        bounds->trusted = ir_binary(bounds->out, OP_AND, bounds->trusted, bounds->lowering->scalars[mask]);
        return true;
    }
    if (!bounds->lowering->plans[mask].index_cost) return false;
    switch (inst->op) {
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE: return require_true(bounds, inst->operands[0]);
    case OP_AND: return require_true(bounds, inst->operands[0]) && require_true(bounds, inst->operands[1]);
    case OP_LT:
    case OP_LE: return require_ordered(bounds, inst->op, inst->operands[0], inst->operands[1]);
    default: return false;
    }
}

/* For `value`, which is `same` as long as the requirements so far are met. */
static bool equals_affine(Bounds *bounds, Value value, Value same) {
    if (!require_affine(bounds, same)) return false;
    bounds->ranges[value] = range_of(bounds, same);
    return true;
}

static bool require_affine(Bounds *bounds, Value value) {
    const Function *tiles = bounds->lowering->tiles;
    const Inst *inst = ir_inst(tiles, value);
    if (!is_tile(inst->type) || inst->op == OP_IOTA) return true;
    if (!bounds->lowering->plans[value].index_cost || type_is_bool(inst->type)) return false;
    Value first = inst->operands[0], last = inst->operands[inst->operand_count - 1];
    const Type *source = ir_type_of(tiles, first);
    int unused[IR_MAX_RANK];
    switch (inst->op) {
    case OP_RESHAPE:
        return (source->rank <= 1 || reshape_keeps_axes(source, inst->type, unused)) && require_affine(bounds, first);
    case OP_BROADCAST:
    case OP_PERMUTE: return require_affine(bounds, first);
    case OP_CAST:
    case OP_BITCAST:
        /* Its range requires that the narrower integer does not wrap. */
        return !type_is_float(source) && require_affine(bounds, first) && range_of(bounds, value).low;
    case OP_MUL:
        if (!ir_splat_source(tiles, first) && !ir_splat_source(tiles, last)) return false; /* fall through */
    case OP_ADD:
    case OP_SUB:
    case OP_ADDPTR: return require_affine(bounds, first) && require_affine(bounds, last);
    case OP_REM: {
        if (!require_ordered(bounds, OP_LT, first, last)) return false;
        Value low = range_of(bounds, first).low;
        require(bounds, OP_LE, ir_int(bounds->out, ir_type_of(bounds->out, low), 0), low);
        return equals_affine(bounds, value, first);
    }
    case OP_MIN: return require_ordered(bounds, OP_LE, first, last) && equals_affine(bounds, value, first);
    case OP_MAX: return require_ordered(bounds, OP_LE, last, first) && equals_affine(bounds, value, first);
    case OP_SELECT: return require_true(bounds, first) && equals_affine(bounds, value, inst->operands[1]);
    default: return false;
    }
}

bool find_block(Lowering *lowering, Value addresses, int inner_axis, Value mask, Block *block) {
    Function *out = lowering->out;
    const Type *type = ir_type_of(lowering->tiles, addresses);
    Bounds bounds = start_bounds(lowering);
    if (contiguous_axis(&lowering->plans[addresses]) != inner_axis || !require_affine(&bounds, addresses) ||
        (mask && !require_true(&bounds, mask)))
        return false;
    elements_forget(&lowering->elements);
    Index origin = first_index(lowering);
    *block = (Block){.first = as_integer(&bounds, element_at(&lowering->elements, addresses, origin.at))};
    for (int axis = 0; axis < type->rank; axis++) {
        Index next = index_replacing(origin.at, axis, ir_i32(out, type->shape[axis] > 1));
        Value address = as_integer(&bounds, element_at(&lowering->elements, addresses, next.at));
        block->strides[axis] = ir_binary(out, OP_SUB, address, block->first);
    }
    require(&bounds, OP_EQ, block->strides[inner_axis], ir_i64(out, type_pointee_size(type)));
    block->holds = bounds.trusted;
    return true;
}
