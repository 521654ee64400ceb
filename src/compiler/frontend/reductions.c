/* Reductions, scans, sorting and histograms. */
#include <inttypes.h>

#include "compiler/frontend/operations.h"

typedef struct {
    Value value;
    const Type *type;
    int axis;
} Along;

static Along along(Builder *builder, const ll_operand *operands) {
    Value value = value_of(builder, &operands[0]);
    const Type *type = type_of(builder, value);
    if (type->pointer_depth) reject(builder, "unexpected type %s: expected numbers", element_text(builder, type));
    return (Along){value, type, checked_axis(builder, type, operands[1].as.integer)};
}

static Value reduce(Builder *builder, Op op, Value value, int axis) {
    return IR(builder->function, OP_REDUCE, .type = ir_without_axis(builder->function, type_of(builder, value), axis),
              OPERANDS(value), .imm = {op, axis});
}

static ll_dtype sum_dtype(Builder *builder, const Type *type, const ll_operand *asked) {
    if (asked->kind == LL_OPERAND_ELEMENT) {
        if (asked->as.element.pointer_depth) reject(builder, "a sum cannot be a pointer");
        return asked->as.element.dtype;
    }
    if (type_is_float(type) || type_size(type) >= 4) return type->dtype;
    if (type_is_bool(type) && builder->rules->counts_bools) return LL_I32;
    return ll_dtype_is_signed(type->dtype) ? LL_I32 : LL_U32;
}

static Op addition_in(ll_dtype dtype) { return dtype == LL_BOOL ? OP_XOR : OP_ADD; }

Value build_sum(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Along input = along(builder, operands);
    ll_dtype dtype = sum_dtype(builder, input.type, &operands[2]);
    return reduce(builder, addition_in(dtype), ir_cast(builder->function, input.value, dtype), input.axis);
}

Value build_extreme(Builder *builder, int op, const ll_operand *operands) {
    Along input = along(builder, operands);
    if (type_is_float(input.type)) return reduce(builder, op, at_least_f32(builder, input.value), input.axis);
    Value extreme = reduce(builder, op == OP_MIN || op == OP_MIN_NAN ? OP_MIN : OP_MAX, input.value, input.axis);
    return type_size(input.type) < 4 ? ir_cast(builder->function, extreme, LL_I32) : extreme;
}

/* The first position that holds the extreme; 0 if all are NaN. */
Value build_position(Builder *builder, int op, const ll_operand *operands) {
    Function *function = builder->function;
    Along input = along(builder, operands);
    Value values = at_least_f32(builder, input.value);
    Type kept = *input.type;
    kept.shape[input.axis] = 1;
    Value extreme = reshape_to(builder, reduce(builder, op, values, input.axis),
                               ir_type(function, LL_I32, 0, kept.rank, kept.shape));
    Value positions = positions_along(builder, input.type, input.axis);
    Value found = ir_binary(function, OP_EQ, values, stretch_to(builder, extreme, input.type));
    Value nowhere = ir_int(function, type_of(builder, positions), INT32_MAX);
    Value first = reduce(builder, OP_MIN, ir_select(function, found, positions, nowhere), input.axis);
    const Type *type = type_of(builder, first);
    return ir_select(function, ir_binary(function, OP_EQ, first, ir_int(function, type, INT32_MAX)),
                     ir_int(function, type, 0), first);
}

Value build_bit_sum(Builder *builder, int op, const ll_operand *operands) {
    Along input = along(builder, operands);
    if (type_is_float(input.type))
        reject(builder, "a reduction by %s is only supported for integers, not %s", op_info[op].text,
               dtype_text(input.type->dtype));
    return reduce(builder, op, input.value, input.axis);
}

/* Narrow floats run in fp32, or a long scan would lose all its digits. */
static Value scan(Builder *builder, Op op, Value value, int axis, bool reverse) {
    Function *function = builder->function;
    ll_dtype dtype = type_of(builder, value)->dtype;
    value = at_least_f32(builder, value);
    const Type *type = type_of(builder, value), *element = ir_element_type(function, type);
    Value region = IR(function, OP_SCAN, OPERANDS(value), .imm = {axis, reverse});
    Value earlier = IR(function, OP_ARGUMENT, .type = element, OPERANDS(region), .imm = {0});
    Value later = IR(function, OP_ARGUMENT, .type = element, OPERANDS(region), .imm = {1});
    IR(function, OP_YIELD, OPERANDS(ir_binary(function, op, earlier, later)));
    IR(function, OP_END);
    return ir_cast(function, IR(function, OP_RESULT, .type = type, OPERANDS(region), .imm = {0}), dtype);
}

Value build_cumsum(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Along input = along(builder, operands);
    ll_dtype dtype = sum_dtype(builder, type_of(builder, widen_bf16(builder, input.value)), &operands[3]);
    return scan(builder, addition_in(dtype), ir_cast(builder->function, input.value, dtype), input.axis,
                operands[2].as.integer);
}

Value build_cumprod(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Along input = along(builder, operands);
    Value value = widen_bf16(builder, input.value);
    if (!builder->rules->cumprod_keeps_its_type)
        value = ir_cast(builder->function, value, sum_dtype(builder, input.type, &(ll_operand){LL_OPERAND_NONE}));
    Op op = type_is_bool(type_of(builder, value)) ? OP_AND : OP_MUL;
    return scan(builder, op, value, input.axis, operands[2].as.integer);
}

Value build_sort(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Along input = along(builder, operands);
    return IR(builder->function, OP_SORT, .type = input.type, OPERANDS(input.value),
              .imm = {input.axis, operands[2].as.integer != 0});
}

Value build_histogram(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Function *function = builder->function;
    Value value = value_of(builder, &operands[0]);
    const Type *type = type_of(builder, value), *count = ir_scalar_type(function, LL_I32);
    if (!type_is_integer(type))
        reject(builder, "histogram only supports integer input, not %s", element_text(builder, type));
    const Type *bins = tile_type(builder, count, 1, &operands[1].as.integer);
    const Type *flat = tile_type(builder, count, 1, &(int64_t){type->count});
    Value mask = stretch_to(builder, mask_of(builder, &operands[2]), type), narrow = ir_cast(function, value, LL_I32);
    if (type_size(type) == 8) /* or a large value would wrap into a bin */
        mask = ir_binary(function, OP_AND, mask,
                         ir_binary(function, OP_EQ, ir_cast(function, narrow, type->dtype), value));
    return IR(function, OP_HISTOGRAM, .type = bins,
              OPERANDS(reshape_to(builder, narrow, flat), reshape_to(builder, mask, flat)));
}

Value build_combining(Builder *builder, int op, const ll_operand *operands) {
    uint32_t count = operands[0].count;
    if (!count) reject(builder, "there is no tensor to combine");
    Value *values = ARENA_NEW(&builder->context.arena, Value, count);
    for (uint32_t index = 0; index < count; index++) {
        values[index] = value_of(builder, &operands[0].as.items[index]);
        if (!type_same_shape(type_of(builder, values[index]), type_of(builder, values[0])))
            reject(builder, "the tensors to combine must have the same shape, but are %s and %s",
                   value_text(builder, values[0]), value_text(builder, values[index]));
    }
    int axis = checked_axis(builder, type_of(builder, values[0]), operands[1].as.integer);
    return IR(builder->function, op, .operands = values, .operand_count = count,
              .imm = {axis, op == OP_SCAN && operands[2].as.integer});
}

static Inst combining_region(Builder *builder, const ll_operand *operand) {
    Inst inst = *ir_inst(builder->function, operand->as.value);
    if (inst.op != OP_FOLD && inst.op != OP_SCAN) reject(builder, "expected a fold or a scan");
    return inst;
}

static const Type *input_type(Builder *builder, const Inst *region, int64_t which, int64_t limit) {
    if (which < 0 || which >= limit) reject(builder, "there is no value %" PRId64 " among %" PRId64, which, limit);
    return type_of(builder, region->operands[which % region->operand_count]);
}

Value build_argument(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Inst region = combining_region(builder, &operands[0]);
    const Type *type = input_type(builder, &region, operands[1].as.integer, 2 * region.operand_count);
    return IR(builder->function, OP_ARGUMENT, .type = ir_element_type(builder->function, type),
              OPERANDS(operands[0].as.value), .imm = {operands[1].as.integer});
}

Value build_yield(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Inst region = combining_region(builder, &operands[0]);
    if (operands[1].count != region.operand_count)
        reject(builder, "the combining function returns %u values for %u tensors", operands[1].count,
               region.operand_count);
    for (Value value = operands[0].as.value + 1; value < builder->function->count; value++) {
        Op op = ir_inst(builder->function, value)->op;
        const Type *type = type_of(builder, value);
        if (op == OP_LOAD || op == OP_ASSERT || op == OP_PRINT || op_is(op, WRITES) || (type && type->rank))
            ir_fail(builder->function, LL_UNSUPPORTED,
                    "a combining function can only compute with scalars; it cannot use tiles or memory");
    }
    Value *values = ARENA_NEW(&builder->context.arena, Value, region.operand_count);
    for (uint32_t index = 0; index < region.operand_count; index++)
        values[index] =
            value_as(builder, &operands[1].as.items[index], element_of(type_of(builder, region.operands[index])));
    IR(builder->function, OP_YIELD, .operands = values, .operand_count = region.operand_count);
    return 0;
}

/* The built-in reduction that a closed fold amounts to, or OP_NONE. */
static Op built_in_form(const Function *function, const Inst *fold) {
    if (fold->op != OP_FOLD || fold->operand_count != 1 || !fold->end) return OP_NONE;
    const Inst *step = ir_inst(function, ir_inst(function, fold->end - 1)->operands[0]);
    if (!op_is(step->op, ASSOCIATES) || step->operands[0] == step->operands[1]) return OP_NONE;
    for (int side = 0; side < 2; side++)
        if (ir_inst(function, step->operands[side])->op != OP_ARGUMENT) return OP_NONE;
    return step->op;
}

/* Which argument of a combining function it is, or -1. */
static int64_t argument_number(const Function *function, Value value) {
    return ir_inst(function, value)->op == OP_ARGUMENT ? ir_inst(function, value)->imm[0] : -1;
}

static bool are_the_two_values(const Function *function, const Value *pair) {
    int64_t first = argument_number(function, pair[0]), second = argument_number(function, pair[1]);
    return (first == 0 && second == 2) || (first == 2 && second == 0);
}

static bool is_arg_reduce(const Function *function, Value region) {
    const Inst *fold = ir_inst(function, region);
    if (fold->op != OP_FOLD || fold->operand_count != 2 || !fold->end) return false;
    const Value *yielded = ir_inst(function, fold->end - 1)->operands;
    const Inst *value = ir_inst(function, yielded[0]), *index = ir_inst(function, yielded[1]);
    if (value->op != OP_SELECT || index->op != OP_SELECT || value->operands[0] != index->operands[0]) return false;
    if (!type_is_integer(index->type) || !are_the_two_values(function, &value->operands[1])) return false;
    for (int side = 1; side < 3; side++)
        if (argument_number(function, index->operands[side]) != argument_number(function, value->operands[side]) + 1)
            return false;
    for (Value step = region + 1; step < fold->end; step++) {
        const Inst *inst = ir_inst(function, step);
        if (inst->op == OP_LT && are_the_two_values(function, inst->operands)) return true;
    }
    return false;
}

Value build_is_arg(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    return ir_bool(builder->function, is_arg_reduce(builder->function, operands[0].as.value));
}

Value build_result(Builder *builder, NO_VARIANT, const ll_operand *operands) {
    Inst region = combining_region(builder, &operands[0]);
    const Type *type = input_type(builder, &region, operands[1].as.integer, region.operand_count);
    int axis = (int)region.imm[0];
    Op op = built_in_form(builder->function, &region);
    if (op != OP_NONE) return reduce(builder, op, region.operands[0], axis);
    return IR(builder->function, OP_RESULT, OPERANDS(operands[0].as.value), .imm = {operands[1].as.integer},
              .type = region.op == OP_FOLD ? ir_without_axis(builder->function, type, axis) : type);
}
