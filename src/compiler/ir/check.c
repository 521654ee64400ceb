/* The IR's typing rules. */
#include <string.h>

#include "compiler/ir/internal.h"

typedef struct {
    const Function *function;
    const Inst *inst;
} Checking;

static _Noreturn void malformed(Checking at, const char *expected) {
    ir_fail(at.function, LL_BAD_KERNEL, "malformed '%s': expected %s", op_info[at.inst->op].text, expected);
}

#define EXPECT(condition, expected) ((condition) ? (void)0 : malformed(at, expected))

static const Type *operand(Checking at, uint32_t slot) {
    EXPECT(slot < at.inst->operand_count, "more operands");
    const Type *type = ir_type_of(at.function, at.inst->operands[slot]);
    EXPECT(type, "an operand with a value");
    return type;
}

static const Type *stated_type(Checking at) {
    EXPECT(at.inst->type, "a type");
    return at.inst->type;
}

static bool is_number(const Type *type) { return !type->pointer_depth && !type_is_bool(type); }
static bool is_bits(const Type *type) { return !type->pointer_depth && !type_is_float(type); }
static bool is_dtype(const Type *type, ll_dtype dtype) { return !type->pointer_depth && type->dtype == dtype; }

static const Type *common_type(Checking at, uint32_t first) {
    for (uint32_t slot = first; slot < at.inst->operand_count; slot++)
        EXPECT(operand(at, slot) == operand(at, first), "operands of one type");
    return operand(at, first);
}

static int axis_of(Checking at, const Type *type, int64_t axis) {
    EXPECT(axis >= 0 && axis < type->rank, "an axis of its operand");
    return (int)axis;
}

static bool arithmetic_takes(Op op, const Type *type) {
    switch (op) {
    case OP_AND:
    case OP_OR:
    case OP_XOR: return is_bits(type);
    case OP_SHL:
    case OP_SHR: return is_bits(type) && is_number(type);
    case OP_MULHI: return is_dtype(type, LL_U32) || is_dtype(type, LL_U64);
    case OP_MIN:
    case OP_MAX: return !type->pointer_depth;
    case OP_FMA:
    case OP_MATH:
    case OP_MIN_NAN:
    case OP_MAX_NAN: return type_is_float(type);
    default: return is_number(type);
    }
}

static void check_combiner(Checking at, const Type *type) {
    Op op = (Op)at.inst->imm[0];
    bool associates = op > OP_NONE && op < OP_COUNT && op_is(op, ASSOCIATES);
    EXPECT(associates && arithmetic_takes(op, type), "an associative operation on its operand's type");
}

static const Type *check_access(Checking at) {
    const Type *pointer = operand(at, 0), *value = operand(at, 2);
    EXPECT(pointer->pointer_depth && !type_is_bool(value), "a pointer to anything but bool");
    EXPECT(value->dtype == pointer->dtype && value->pointer_depth == pointer->pointer_depth - 1, "the pointer's type");
    if (at.inst->op == OP_CAS) return common_type(at, 1);
    EXPECT(type_is_bool(operand(at, 1)), "a bool mask");
    if (at.inst->op == OP_ATOMIC) {
        int64_t kind = at.inst->imm[0];
        EXPECT(kind >= 0 && kind < ATOMIC_COUNT, "a kind of atomic");
        EXPECT(kind < ATOMIC_AND || kind > ATOMIC_XOR || is_bits(value), "integers");
    }
    return at.inst->op == OP_STORE ? NULL : value;
}

static const Type *check_elementwise(Checking at) {
    const Inst *inst = at.inst;
    const Type *first = operand(at, 0);
    for (uint32_t slot = 1; slot < inst->operand_count; slot++)
        EXPECT(type_same_shape(operand(at, slot), first), "operands of one shape");
    switch (inst->op) {
    case OP_EQ:
    case OP_NE:
    case OP_LT:
    case OP_LE: return ir_with_dtype(at.function, common_type(at, 0), LL_BOOL);
    case OP_SELECT: EXPECT(type_is_bool(first), "a bool condition"); return common_type(at, 1);
    case OP_CAST:
        EXPECT(!first->pointer_depth, "a number");
        return ir_with_dtype(at.function, first, stated_type(at)->dtype);
    case OP_CAST_RTZ:
        EXPECT(type_is_float(first) && type_is_float(stated_type(at)) && type_size(inst->type) < type_size(first),
               "a float, and a narrower one");
        return ir_shaped_like(at.function, inst->type, first);
    case OP_BITCAST:
        EXPECT(type_size(first) == type_size(stated_type(at)) && !type_is_bool(first) && !type_is_bool(inst->type),
               "types of one size, neither bool");
        return ir_shaped_like(at.function, inst->type, first);
    case OP_ADDPTR:
        EXPECT(first->pointer_depth && is_dtype(operand(at, 1), LL_I64), "a pointer and an i64");
        return first;
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
    case OP_CAS: return check_access(at);
    case OP_MATH:
        EXPECT(inst->imm[0] >= 0 && inst->imm[0] < MATH_COUNT, "a maths function");
        EXPECT((int)inst->operand_count == math_info[inst->imm[0]].operand_count, "another number of operands");
        break;
    default: break;
    }
    EXPECT(arithmetic_takes(inst->op, common_type(at, 0)), "another element type");
    return first;
}

static const Type *check_view(Checking at) {
    const Type *source = operand(at, 0);
    if (at.inst->op == OP_TAKE) {
        EXPECT(source->rank && (int)at.inst->operand_count == source->rank + 1, "a tile, and an index an axis");
        EXPECT(is_dtype(common_type(at, 1), LL_I32), "i32 indices");
        return ir_shaped_like(at.function, source, operand(at, 1));
    }
    if (at.inst->op == OP_PERMUTE) {
        int32_t shape[IR_MAX_RANK] = {0};
        uint64_t seen = 0;
        EXPECT(at.inst->list, "a list of axes");
        for (int axis = 0; axis < source->rank; axis++) {
            int from = axis_of(at, source, at.inst->list[axis]);
            shape[axis] = source->shape[from];
            seen |= UINT64_C(1) << from;
        }
        EXPECT(__builtin_popcountll(seen) == source->rank, "each axis once");
        return ir_type(at.function, source->dtype, source->pointer_depth, source->rank, shape);
    }
    const Type *result = stated_type(at);
    if (at.inst->op == OP_RESHAPE) {
        EXPECT(source->count == result->count, "as many elements");
    } else {
        EXPECT(!source->rank || source->rank == result->rank, "the same rank");
        for (int axis = 0; axis < source->rank; axis++)
            EXPECT(source->shape[axis] == 1 || source->shape[axis] == result->shape[axis], "only lengths of 1 to grow");
    }
    return ir_shaped_like(at.function, source, result);
}

static const Type *check_dot(Checking at) {
    const Type *left = operand(at, 0), *right = operand(at, 1), *sum = operand(at, 2);
    int rank = sum->rank, row = rank - 2, column = rank - 1;
    EXPECT((rank == 2 || rank == 3) && left->rank == rank && right->rank == rank, "operands of rank 2 or 3");
    EXPECT(is_number(left) && is_number(sum) && is_dtype(right, left->dtype), "factors of one type of number");
    EXPECT(type_is_float(left) == type_is_float(sum), "all floats or all integers");
    EXPECT(left->shape[row] == sum->shape[row] && right->shape[column] == sum->shape[column] &&
               left->shape[column] == right->shape[row] &&
               (rank == 2 || (left->shape[0] == sum->shape[0] && right->shape[0] == sum->shape[0])),
           "shapes that multiply");
    return sum;
}

static bool is_combining(const Inst *inst) { return inst->op == OP_FOLD || inst->op == OP_SCAN; }

static const Type *check_combining_part(Checking at) {
    const Function *function = at.function;
    const Inst *inst = at.inst,
               *opener = ir_inst(function, inst->op == OP_YIELD ? function->region : inst->operands[0]);
    EXPECT(is_combining(opener) && (inst->op == OP_RESULT) == (opener->end != 0), "a fold or scan");
    uint32_t count = opener->operand_count;
    if (inst->op == OP_YIELD) {
        EXPECT(inst->operand_count == count, "a value for each tile");
        for (uint32_t slot = 0; slot < count; slot++)
            EXPECT(operand(at, slot) == ir_element_type(function, ir_type_of(function, opener->operands[slot])),
                   "scalars of the tiles' types");
        return NULL;
    }
    EXPECT(inst->imm[0] >= 0 && inst->imm[0] < (inst->op == OP_ARGUMENT ? 2 : 1) * (int64_t)count, "a smaller number");
    const Type *tile = ir_type_of(function, opener->operands[inst->imm[0] % count]);
    if (inst->op == OP_ARGUMENT) return ir_element_type(function, tile);
    return opener->op == OP_SCAN ? tile : ir_without_axis(function, tile, (int)opener->imm[0]);
}

static const Type *variable_type(Checking at) {
    EXPECT(op_is(ir_inst(at.function, at.inst->operands[0])->op, VARIABLE), "a variable");
    return operand(at, 0);
}

static const Type *check_control(Checking at) {
    const Function *function = at.function;
    const Inst *open = ir_inst(function, function->region);
    switch (at.inst->op) {
    case OP_IF: EXPECT(operand(at, 0) == ir_scalar_type(function, LL_BOOL), "a scalar bool"); break;
    case OP_ELSE: EXPECT(open->op == OP_IF, "an open 'if'"); break;
    case OP_FOR:
    case OP_STEPS: {
        const Type *counter = common_type(at, 0);
        EXPECT(!counter->rank && is_bits(counter) && is_number(counter), "scalar integers");
        return counter;
    }
    case OP_LEAVE: {
        const Inst *target = ir_inst(function, at.inst->operands[0]);
        bool can_be_left = (target->op >= OP_FOR && target->op <= OP_BLOCK) || target->op == OP_STEPS;
        EXPECT(can_be_left && !target->end, "an open for, loop or block");
        break;
    }
    case OP_END:
        EXPECT(function->region, "an open region");
        EXPECT(!is_combining(open) || ir_inst(function, function->count - 1)->op == OP_YIELD, "a yield before it");
        break;
    default: break;
    }
    return NULL;
}

/* Null for a letter of a signature that allows several types. */
static const Type *type_of_letter(Checking at, char letter, const Type *common) {
    static const ll_dtype scalars[128] = {['b'] = LL_BOOL, ['i'] = LL_I32, ['l'] = LL_I64, ['q'] = LL_U64};
    if (strchr("bilq", letter)) return ir_scalar_type(at.function, scalars[(int)letter]);
    if (!strchr("TAEMI", letter)) return NULL;
    EXPECT(common && (letter == 'T' || common->rank == 1), "a vector");
    if (letter == 'M') return ir_with_dtype(at.function, common, LL_BOOL);
    return letter == 'E'   ? ir_element_type(at.function, common)
           : letter == 'I' ? ir_bits_type(at.function, common)
                           : common;
}

static const Type *check_intrinsic(Checking at) {
    const Inst *inst = at.inst;
    const char *signature = op_info[inst->op].signature, *letters = signature + 1;
    uint32_t count = (uint32_t)strcspn(letters, "+"), first = (uint32_t)strcspn(letters, "TA");
    EXPECT(inst->operand_count == count || (letters[count] && inst->operand_count > count),
           "another number of operands");
    const Type *common = first < count ? operand(at, first) : inst->type;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        char letter = letters[slot < count ? slot : count - 1];
        const Type *given = operand(at, slot), *wanted = type_of_letter(at, letter, common);
        Op source = ir_inst(at.function, inst->operands[slot])->op;
        EXPECT((!wanted || given == wanted) && (letter != 'p' || (given->pointer_depth && !given->rank)) &&
                   (letter != 'n' || source == OP_CONST) &&
                   (letter == 'm') == (source == OP_SHARED_BUFFER || source == OP_SCRATCH_BUFFER) &&
                   (letter == 'a' || letter == 'A') == op_is(source, VARIABLE),
               "the operands of its signature");
    }
    for (int lane = 0; inst->op == OP_SHUFFLE && lane < common->count; lane++)
        EXPECT(inst->list && inst->list[lane] >= 0 && inst->list[lane] < 2 * common->count, "lanes of its operands");
    if (*signature == '-') return NULL;
    const Type *result = type_of_letter(at, *signature, common);
    return result ? result : stated_type(at);
}

static const Type *implied_type(Checking at) {
    const Function *function = at.function;
    const Inst *inst = at.inst;
    if (op_info[inst->op].signature) return check_intrinsic(at);
    if (op_is(inst->op, ELEMENTWISE)) return check_elementwise(at);
    switch (inst->op) {
    case OP_PARAM: EXPECT(inst->imm[0] >= 0 && inst->imm[0] < 65536, "a slot below 65536"); /* fall through */
    case OP_CONST:
    case OP_SCRATCH: return ir_element_type(function, stated_type(at));
    case OP_PROGRAM_ID:
    case OP_NUM_PROGRAMS: EXPECT(inst->imm[0] >= 0 && inst->imm[0] < 3, "axis 0, 1 or 2"); /* fall through */
    case OP_RUNS:
    case OP_LANES: return ir_scalar_type(function, LL_I32);
    case OP_IOTA: return ir_type(function, LL_I32, 0, 1, stated_type(at)->shape);
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_TAKE: return check_view(at);
    case OP_REDUCE:
        check_combiner(at, operand(at, 0));
        return ir_without_axis(function, operand(at, 0), axis_of(at, operand(at, 0), inst->imm[1]));
    case OP_DOT: return check_dot(at);
    case OP_SORT:
        axis_of(at, operand(at, 0), inst->imm[0]);
        EXPECT(!operand(at, 0)->pointer_depth, "numbers");
        return operand(at, 0);
    case OP_HISTOGRAM:
        EXPECT(is_dtype(operand(at, 0), LL_I32) && operand(at, 1) == ir_with_dtype(function, operand(at, 0), LL_BOOL),
               "i32 values and their mask");
        return ir_type(function, LL_I32, 0, 1, stated_type(at)->shape);
    case OP_FOLD:
    case OP_SCAN:
        axis_of(at, operand(at, 0), inst->imm[0]);
        for (uint32_t slot = 0; slot < inst->operand_count; slot++)
            EXPECT(type_same_shape(operand(at, slot), operand(at, 0)), "tiles of one shape");
        return NULL;
    case OP_ARGUMENT:
    case OP_YIELD:
    case OP_RESULT: return check_combining_part(at);
    case OP_RAMP:
        EXPECT(ir_inst(function, function->region)->op == OP_VECTORS, "open 'vectors'");
        EXPECT(!type_is_float(operand(at, 0)) && is_dtype(operand(at, 1), LL_I64),
               "an integer or a pointer, and an i64");
        return operand(at, 0);
    case OP_VECTORS: EXPECT(operand(at, 0) == ir_scalar_type(function, LL_I64), "an i64"); return NULL;
    case OP_LIMIT:
        EXPECT(operand(at, 0) == ir_scalar_type(function, LL_I32) && !function->region, "an i32, at the top level");
        return NULL;
    case OP_VAR: return stated_type(at);
    case OP_GET: return variable_type(at);
    case OP_RUNNING:
    case OP_ACCUMULATE: check_combiner(at, operand(at, 1)); /* fall through */
    case OP_SET:
        EXPECT(variable_type(at) == operand(at, 1), "a value of the variable's type");
        return inst->op == OP_RUNNING ? operand(at, 1) : NULL;
    case OP_ASSERT: EXPECT(type_is_bool(operand(at, 0)), "a bool"); return NULL;
    case OP_HOST:
        EXPECT(operand(at, 0) == ir_scalar_type(function, LL_I64), "a function's address");
        for (uint32_t slot = 1; slot < inst->operand_count; slot++) operand(at, slot);
        EXPECT(stated_type(at)->rank <= 1, "a result of rank 0 or 1");
        return inst->type;
    case OP_PRINT:
    case OP_NOTE:
    case OP_CALL:
        EXPECT(inst->string, "a string");
        for (uint32_t slot = 0; slot < inst->operand_count; slot++) operand(at, slot);
        return NULL;
    default:
        return op_is(inst->op, TYPED) && inst->op != OP_FOR && inst->op != OP_STEPS ? stated_type(at)
                                                                                    : check_control(at);
    }
}

static bool inside_combining_function(const Function *function) {
    for (Value region = function->region; region; region = ir_inst(function, region)->region)
        if (is_combining(ir_inst(function, region))) return true;
    return false;
}

const Type *ir_check(const Function *function, const Inst *inst) {
    if (inst->op <= OP_NONE || inst->op >= OP_COUNT) ir_fail(function, LL_BAD_KERNEL, "no such operation");
    Checking at = {function, inst};
    int expected_count = op_info[inst->op].operand_count;
    EXPECT(expected_count == ANY_COUNT || expected_count == (int)inst->operand_count, "another number of operands");
    bool takes_variable =
        inst->op == OP_GET || inst->op == OP_SET || inst->op == OP_ACCUMULATE || inst->op == OP_RUNNING;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        Value value = inst->operands[slot];
        EXPECT(value && value < function->count && ir_visible(function, value), "operands that are in scope");
        EXPECT(!op_is(ir_inst(function, value)->op, VARIABLE) || (takes_variable && !slot) ||
                   op_info[inst->op].signature,
               "a value, not a variable");
    }
    const Type *type = implied_type(at);
    EXPECT(!inst->type || inst->type == type, "another result type");
    bool beyond_scalars =
        (type && type->rank) || op_is(inst->op, WRITES) || is_combining(inst) || inst->op == OP_RETURN;
    if (beyond_scalars && inside_combining_function(function))
        ir_fail(function, LL_UNSUPPORTED, "the function of a reduction or scan can only compute with scalars");
    return type;
}
