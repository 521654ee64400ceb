#include "compiler/analysis/ranges.h"

enum { FACTOR_BITS = 31, SPAN_BITS = 48 };

static Value as_u64(Function *out, Value value) { return ir_cast(out, value, LL_U64); }
static Value high_of(Function *out, Range range) {
    return ir_binary(out, OP_ADD, range.low, ir_as_i64(out, range.span));
}

static Range provided(Function *out, Range range, Value condition) {
    range.holds = ir_and(out, range.holds, condition);
    return range;
}

static Value is_within(Function *out, Value size, int bits) {
    return ir_with_int(out, OP_LT, size, INT64_C(1) << bits);
}
static Range limited(Function *out, Range range) { return provided(out, range, is_within(out, range.span, SPAN_BITS)); }

Range range_between(Function *out, Value least, Value greatest) {
    Value low = ir_as_i64(out, least);
    Range range = {ir_bool(out, true), low, as_u64(out, ir_binary(out, OP_SUB, ir_as_i64(out, greatest), low))};
    return type_size(ir_type_of(out, least)) == 8 ? limited(out, range) : range;
}

Range no_range(Function *out) { return (Range){ir_bool(out, false), ir_i64(out, 0), as_u64(out, ir_i64(out, 0))}; }

/* Requires that the elements are what they would be in 64 bits, and are ordered as i64s. */
static Range fitted(Function *out, Range range, const Type *type) {
    ll_dtype dtype = type_storage(type);
    int64_t lowest = integer_min(dtype), highest = dtype == LL_U64 ? INT64_MAX : integer_max(dtype);
    Value room = as_u64(out, ir_i64(out, (int64_t)((uint64_t)highest - (uint64_t)lowest)));
    if (type_size(type) < 8) range = provided(out, range, ir_binary(out, OP_LE, range.span, room));
    Value height = as_u64(out, ir_with_int(out, OP_SUB, range.low, lowest));
    return provided(out, range, ir_binary(out, OP_LE, height, ir_binary(out, OP_SUB, room, range.span)));
}

static Range added(Function *out, Range left, Range right) {
    return (Range){ir_and(out, left.holds, right.holds), ir_binary(out, OP_ADD, left.low, right.low),
                   ir_binary(out, OP_ADD, left.span, right.span)};
}

static Range negated(Function *out, Range range) {
    return (Range){range.holds, ir_unary(out, OP_NEG, high_of(out, range)), range.span};
}

static Range scaled(Function *out, Range range, Range factor) {
    Value size = as_u64(out, ir_unary(out, OP_ABS, factor.low));
    Value corner = ir_select(out, ir_with_int(out, OP_LT, factor.low, 0), high_of(out, range), range.low);
    Value is_small = ir_and(out, is_within(out, size, FACTOR_BITS), is_within(out, range.span, FACTOR_BITS));
    return limited(out, (Range){ir_and(out, ir_and(out, range.holds, factor.holds), is_small),
                                ir_binary(out, OP_MUL, corner, factor.low), ir_binary(out, OP_MUL, range.span, size)});
}

static Range divided(Function *out, Op op, Range range, Range divisor) {
    Value zero = ir_i64(out, 0), high = high_of(out, range);
    Value signs = ir_and(out, ir_binary(out, OP_LE, zero, range.low), ir_binary(out, OP_LT, zero, divisor.low));
    Value is_below = ir_binary(out, OP_LT, high, divisor.low);
    Range result =
        op == OP_DIV
            ? range_between(out, ir_binary(out, op, range.low, divisor.low), ir_binary(out, op, high, divisor.low))
            : range_between(out, ir_select(out, is_below, range.low, zero),
                            ir_select(out, is_below, high, ir_with_int(out, OP_SUB, divisor.low, 1)));
    return provided(out, result, ir_and(out, ir_and(out, range.holds, divisor.holds), signs));
}

/* Of min, max and select. */
static Range chosen(Function *out, Op op, Range left, Range right) {
    Value low = ir_binary(out, op == OP_MAX ? OP_MAX : OP_MIN, left.low, right.low);
    Value high = ir_binary(out, op == OP_MIN ? OP_MIN : OP_MAX, high_of(out, left), high_of(out, right));
    return provided(out, range_between(out, low, high), ir_and(out, left.holds, right.holds));
}

static bool is_one_number(const Function *out, Range range) { return ir_is_constant(out, range.span, 0); }

/* Zeros where no rule applies. */
static Range derive(Ranges *ranges, const Inst *inst) {
    Function *out = ranges->out;
    Op op = inst->op;
    if (op == OP_IOTA) return range_between(out, ir_i32(out, 0), ir_i32(out, inst->type->count - 1));
    if (op_is(op, VIEW)) return range_of(ranges, inst->operands[0]);
    if (!op_is(op, MAP)) return (Range){0};
    Value first = inst->operands[op == OP_SELECT], last = inst->operands[inst->operand_count - 1];
    const Type *source = ir_type_of(ranges->tiles, first);
    if (type_is_float(source) || type_is_bool(source)) return (Range){0};
    bool has_rule = op == OP_CAST || op == OP_BITCAST || op == OP_ADDPTR || op == OP_SELECT || op == OP_MIN ||
                    op == OP_MAX || (op >= OP_ADD && op <= OP_NEG);
    if (!has_rule) return (Range){0};
    Range left = range_of(ranges, first), right = range_of(ranges, last);
    switch (op) {
    case OP_CAST:
    case OP_BITCAST:
        if (type_size(source) < 8) left = fitted(out, left, source);
        bool keeps_all = type_size(inst->type) > type_size(source) &&
                         (ll_dtype_is_signed(inst->type->dtype) || !ll_dtype_is_signed(source->dtype));
        return keeps_all || type_size(inst->type) == 8 ? left : fitted(out, left, inst->type);
    case OP_ADDPTR:
        right.low = ir_with_int(out, OP_MUL, right.low, type_pointee_size(source));
        right.span = ir_with_int(out, OP_MUL, right.span, type_pointee_size(source));
        return limited(out, added(out, left, right));
    case OP_ADD:
    case OP_SUB: {
        Range sum = added(out, left, op == OP_SUB ? negated(out, right) : right);
        return is_one_number(out, left) || is_one_number(out, right) ? sum : limited(out, sum);
    }
    case OP_NEG: return negated(out, left);
    case OP_MUL:
        if (is_one_number(out, right)) return scaled(out, left, right);
        return is_one_number(out, left) ? scaled(out, right, left) : (Range){0};
    case OP_DIV:
    case OP_REM:
        if (!is_one_number(out, right)) return (Range){0};
        return divided(out, op, fitted(out, left, source), fitted(out, right, source));
    default: return chosen(out, op, fitted(out, left, source), fitted(out, right, source));
    }
}

Range range_of(Ranges *ranges, Value value) {
    const Function *tiles = ranges->tiles, *out = ranges->out;
    if (!ranges->known) ranges->known = ARENA_NEW(&tiles->context->arena, Range, tiles->count);
    Range range = ranges->known[value];
    if (range.holds && ir_visible(out, range.holds) && ir_visible(out, range.low) && ir_visible(out, range.span))
        return range;
    bool is_leaf = !ir_type_of(tiles, value)->rank || fact_of(ranges->tile_facts, value).is_cut;
    range = ranges->measure(ranges, value, is_leaf);
    if (!range.holds) range = derive(ranges, ir_inst(tiles, value));
    return ranges->known[value] = range.holds ? range : ranges->measure(ranges, value, true);
}

/* Addresses go round a circle. */
static Value ends_before(Function *out, Range first, int size, Range second) {
    Value distance = as_u64(out, ir_binary(out, OP_SUB, second.low, first.low));
    return ir_binary(out, OP_LE, ir_with_int(out, OP_ADD, first.span, size), distance);
}

Value ranges_apart(Function *out, Range first, int first_size, Range second, int second_size) {
    Value apart =
        ir_and(out, ends_before(out, first, first_size, second), ends_before(out, second, second_size, first));
    return ir_and(out, apart, ir_and(out, first.holds, second.holds));
}

Span span_of(Ranges *ranges, Value addresses) {
    Function *out = ranges->out;
    Range range = range_of(ranges, addresses);
    Value end = ir_with_int(out, OP_ADD, high_of(out, range), type_pointee_size(ir_type_of(ranges->tiles, addresses)));
    Value holds = ir_and(out, range.holds, ir_binary(out, OP_LT, range.low, end));
    return (Span){holds, ir_select(out, holds, range.low, ir_i64(out, INT64_MIN)),
                  ir_select(out, holds, end, ir_i64(out, INT64_MAX))};
}
