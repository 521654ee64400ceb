/* The run-time test that lets a load be fused into a store: the two must touch no common byte. */
#include "compiler/cpu/lowering.h"
#include "compiler/ir/numbers.h"

/* Every element is `low` plus 0 to `span`, wrapping as its type does. `low` has that type; `span` is a u64. */
typedef struct {
    Value low, span;
} Range;

typedef struct {
    Lowering *lowering;
    Function *out;
    Range *ranges; /* by value */
    Value trusted; /* false at run time if a range may be wrong */
} Bounds;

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

static Range range_of(Bounds *bounds, Value value);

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

static Range range_of(Bounds *bounds, Value value) {
    if (!bounds->ranges[value].low) bounds->ranges[value] = derive(bounds, value);
    return bounds->ranges[value];
}

/* Whether the bytes of `first`, whose elements have this size, end before `second` starts. Addresses go round a circle.
 */
static Value ends_before(Bounds *bounds, Range first, int size, Range second) {
    Value distance = as_u64(bounds, ir_binary(bounds->out, OP_SUB, second.low, first.low));
    return ir_binary(bounds->out, OP_LE, ir_binary(bounds->out, OP_ADD, first.span, u64(bounds, size)), distance);
}

static void copy_load(Lowering *lowering, Value load) {
    const Buffer *copy = lowering->buffers[load];
    Nest nest = open_nest(lowering, copy->type, copy->inner_axis, VECTORISED_BRIEFLY);
    buffer_write(lowering, copy, nest.index, element_computed(&lowering->elements, load, nest.index));
    close_loops(lowering, &nest, 0);
}

void guard_loads(Lowering *lowering) {
    const Function *tiles = lowering->tiles;
    Function *out = lowering->out;
    Value store = lowering->position, target = ir_inst(tiles, store)->operands[0];
    Bounds bounds = {lowering, out, NULL, ir_bool(out, true)};
    for (Value load = 1; load < store; load++) {
        if (lowering->plans[load].guarded_by != store) continue;
        if (!bounds.ranges) bounds.ranges = ARENA_NEW(&out->context->arena, Range, store);
        Range written = range_of(&bounds, target), read = range_of(&bounds, ir_inst(tiles, load)->operands[0]);
        Value apart =
            ir_binary(out, OP_AND, ends_before(&bounds, written, type_pointee_size(ir_type_of(tiles, target)), read),
                      ends_before(&bounds, read, type_size(ir_type_of(tiles, load)), written));
        lowering->scalars[load] = ir_not(out, ir_binary(out, OP_AND, apart, bounds.trusted));
        ir_unary(out, OP_IF, lowering->scalars[load]);
        copy_load(lowering, load);
        IR(out, OP_END);
    }
}
