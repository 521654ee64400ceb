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
    const Type *type = ir_type_of(at.function, at.inst->operands[slot]);
    EXPECT(type, "an operand with a value");
    return type;
}

static const Type *stated_type(Checking at) {
    EXPECT(at.inst->type, "a type");
    return at.inst->type;
}

static bool is_dtype(const Type *type, ll_dtype dtype) { return !type->pointer_depth && type->dtype == dtype; }

/* Whether a type is of the kind that a letter of a signature asks for. */
static bool is_of_kind(const Type *type, char letter) {
    switch (letter) {
    case 'N': return !type->pointer_depth && !type_is_bool(type);
    case 'F': return type_is_float(type);
    case 'Z': return is_of_kind(type, 'N') && !type_is_float(type);
    case 'B': return !type->pointer_depth && !type_is_float(type);
    case 'O': return !type->pointer_depth;
    case 'p': return type->pointer_depth && !type->rank;
    case 's': return !type->rank;
    default: return true;
    }
}

static bool names_common_type(char letter) {
    return letter >= 'A' && letter <= 'Z' && letter != 'E' && letter != 'M' && letter != 'I';
}

/* Null for a letter that allows several types. */
static const Type *type_of_letter(Checking at, char letter, const Type *common) {
    static const ll_dtype scalars[128] = {['b'] = LL_BOOL, ['i'] = LL_I32, ['l'] = LL_I64, ['q'] = LL_U64};
    if (letter == 'b' || scalars[(int)letter]) return ir_scalar_type(at.function, scalars[(int)letter]);
    if (letter < 'A' || letter > 'Z') return NULL;
    EXPECT(common && (letter != 'E' || common->rank == 1), "a vector");
    if (letter == 'M') return ir_with_dtype(at.function, common, LL_BOOL);
    return letter == 'E'   ? ir_element_type(at.function, common)
           : letter == 'I' ? ir_bits_type(at.function, common)
                           : common;
}

/* Gives the type of the result, if the signature tells it. */
static const Type *check_signature(Checking at) {
    const Inst *inst = at.inst;
    const char *signature = op_info[inst->op].signature, *letters = signature + 1;
    uint32_t count = 0, first = 0;
    while (letters[count] && letters[count] != '*') count++;
    while (first < count && !names_common_type(letters[first])) first++;
    EXPECT(letters[count] ? inst->operand_count + 1 >= count : inst->operand_count == count,
           "another number of operands");
    const Type *common = first < count || *letters == 'M' ? operand(at, first % count) : inst->type;
    for (uint32_t slot = 0; slot < inst->operand_count; slot++) {
        char letter = letters[slot < count ? slot : count - 1];
        Op source = ir_inst(at.function, inst->operands[slot])->op;
        EXPECT((letter == 'a' || letter == 'A') == op_is(source, VARIABLE), "a variable only where one belongs");
        EXPECT((letter == 'm') == (source == OP_SHARED_BUFFER || source == OP_SCRATCH_BUFFER),
               "a buffer only where one belongs");
        EXPECT(letter != 'n' || source == OP_CONST, "a constant");
        if (letter == 'r') continue;
        const Type *given = operand(at, slot), *wanted = type_of_letter(at, letter, common);
        EXPECT((!wanted || given == wanted) && is_of_kind(given, letter), "operands of other types");
        EXPECT(!op_is(inst->op, ELEMENTWISE) || type_same_shape(given, operand(at, 0)), "operands of one shape");
    }
    EXPECT(!inst->type || is_of_kind(inst->type, *signature), "another result type");
    return type_of_letter(at, *signature, common);
}

static int axis_of(Checking at, const Type *type, int64_t axis) {
    EXPECT(axis >= 0 && axis < type->rank, "an axis of its operand");
    return (int)axis;
}

static void check_combiner(Checking at, const Type *type) {
    Op op = (Op)at.inst->imm[0];
    bool associates = op > OP_NONE && op < OP_COUNT && op_is(op, ASSOCIATES);
    EXPECT(associates && is_of_kind(type, op_info[op].signature[1]), "an associative operation on its operand's type");
}

static void check_access(Checking at) {
    const Type *pointer = operand(at, 0), *value = operand(at, 2);
    int64_t kind = at.inst->op == OP_ATOMIC ? at.inst->imm[0] : ATOMIC_XCHG;
    EXPECT(pointer->pointer_depth && !type_is_bool(value), "a pointer to anything but bool");
    EXPECT(value->dtype == pointer->dtype && value->pointer_depth == pointer->pointer_depth - 1, "the pointer's type");
    EXPECT(kind >= 0 && kind < ATOMIC_COUNT, "a kind of atomic");
    EXPECT(kind < ATOMIC_AND || kind > ATOMIC_XOR || is_of_kind(value, 'B'), "integers");
}

static const Type *check_cast(Checking at) {
    const Type *from = operand(at, 0), *to = stated_type(at);
    if (at.inst->op == OP_BITCAST)
        EXPECT(type_size(from) == type_size(to) && !type_is_bool(from) && !type_is_bool(to),
               "types of one size, neither bool");
    else
        EXPECT(at.inst->op == OP_CAST ? !to->pointer_depth : type_is_float(to) && type_size(to) < type_size(from),
               "another result type");
    return ir_shaped_like(at.function, to, from);
}

static const Type *check_view(Checking at) {
    const Type *source = operand(at, 0);
    if (at.inst->op == OP_TAKE) {
        EXPECT(source->rank && (int)at.inst->operand_count == source->rank + 1, "a tile, and an index an axis");
        for (uint32_t slot = 1; slot < at.inst->operand_count; slot++)
            EXPECT(operand(at, slot) == ir_with_dtype(at.function, operand(at, 1), LL_I32), "i32 indices of one shape");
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

static void check_dot(Checking at) {
    const Type *left = operand(at, 0), *right = operand(at, 1), *sum = operand(at, 2);
    int rank = sum->rank, row = rank - 2, column = rank - 1;
    EXPECT((rank == 2 || rank == 3) && left->rank == rank && right->rank == rank, "operands of rank 2 or 3");
    EXPECT(is_of_kind(left, 'N') && is_dtype(right, left->dtype), "factors of one type of number");
    EXPECT(type_is_float(left) == type_is_float(sum), "all floats or all integers");
    EXPECT(left->shape[row] == sum->shape[row] && right->shape[column] == sum->shape[column] &&
               left->shape[column] == right->shape[row] &&
               (rank == 2 || (left->shape[0] == sum->shape[0] && right->shape[0] == sum->shape[0])),
           "shapes that multiply");
}

static const Type *check_combining_part(Checking at) {
    const Function *function = at.function;
    const Inst *inst = at.inst,
               *opener = ir_inst(function, inst->op == OP_YIELD ? function->region : inst->operands[0]);
    EXPECT(op_is(opener->op, COMBINES) && (inst->op == OP_RESULT) == (opener->end != 0), "a fold or scan");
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

/* The rules that a signature cannot state. Gives the type of the result, if they tell it. */
static const Type *check_particulars(Checking at) {
    const Function *function = at.function;
    const Inst *inst = at.inst, *open = ir_inst(function, function->region);
    const Inst *first = ir_inst(function, inst->operand_count ? inst->operands[0] : 0);
    if (is_access(inst->op)) check_access(at);
    if (op_is(inst->op, VIEW)) return check_view(at);
    switch (inst->op) {
    case OP_PARAM: EXPECT(inst->imm[0] >= 0 && inst->imm[0] < 65536, "a slot below 65536"); break;
    case OP_PROGRAM_ID:
    case OP_NUM_PROGRAMS: EXPECT(inst->imm[0] >= 0 && inst->imm[0] < 3, "axis 0, 1 or 2"); break;
    case OP_HISTOGRAM: EXPECT(is_dtype(first->type, LL_I32), "i32 values"); /* fall through */
    case OP_IOTA: return ir_type(function, LL_I32, 0, 1, stated_type(at)->shape);
    case OP_MULHI: EXPECT(is_dtype(first->type, LL_U32) || is_dtype(first->type, LL_U64), "u32 or u64"); break;
    case OP_CAST:
    case OP_CAST_RTZ:
    case OP_BITCAST: return check_cast(at);
    case OP_ADDPTR:
        EXPECT(first->type->pointer_depth && is_dtype(operand(at, 1), LL_I64), "a pointer and an i64");
        break;
    case OP_MATH:
        EXPECT(inst->imm[0] >= 0 && inst->imm[0] < MATH_COUNT, "a maths function");
        EXPECT((int)inst->operand_count == math_info[inst->imm[0]].operand_count, "another number of operands");
        break;
    case OP_REDUCE:
        check_combiner(at, first->type);
        return ir_without_axis(function, first->type, axis_of(at, first->type, inst->imm[1]));
    case OP_DOT: check_dot(at); break;
    case OP_SORT:
    case OP_FOLD:
    case OP_SCAN:
        axis_of(at, first->type, inst->imm[0]);
        for (uint32_t slot = 0; slot < inst->operand_count; slot++)
            EXPECT(type_same_shape(operand(at, slot), first->type), "tiles of one shape");
        break;
    case OP_ARGUMENT:
    case OP_YIELD:
    case OP_RESULT: return check_combining_part(at);
    case OP_ELSE: EXPECT(open->op == OP_IF, "an open 'if'"); break;
    case OP_FOR:
    case OP_STEPS: EXPECT(!first->type->rank, "scalars"); break;
    case OP_LEAVE:
        EXPECT((op_is(first->op, REPEATS) || first->op == OP_BLOCK) && !first->end, "an open loop or block");
        break;
    case OP_END:
        EXPECT(function->region, "an open region");
        EXPECT(!op_is(open->op, COMBINES) || ir_inst(function, function->count - 1)->op == OP_YIELD,
               "a yield before it");
        break;
    case OP_HOST: EXPECT(stated_type(at)->rank <= 1, "a result of rank 0 or 1"); break;
    case OP_LIMIT: EXPECT(!function->region, "the top level"); break;
    case OP_RAMP: EXPECT(open->op == OP_VECTORS && !type_is_float(first->type), "open 'vectors', and no float"); break;
    case OP_RUNNING:
    case OP_ACCUMULATE: check_combiner(at, first->type); break;
    case OP_VECTOR: EXPECT((int)inst->operand_count <= stated_type(at)->count, "no more operands than lanes"); break;
    case OP_REINTERPRET: EXPECT(type_bytes(first->type) == type_bytes(stated_type(at)), "as many bytes"); break;
    case OP_CONVERT_LANES: EXPECT(type_same_shape(first->type, stated_type(at)), "as many lanes"); break;
    case OP_COMPARE: EXPECT(inst->imm[0] >= OP_EQ && inst->imm[0] <= OP_LE, "a comparison"); break;
    case OP_SHUFFLE:
        for (int lane = 0; lane < first->type->count; lane++)
            EXPECT(inst->list && inst->list[lane] >= 0 && inst->list[lane] < 2 * first->type->count,
                   "lanes of its operands");
        break;
    default: break;
    }
    return NULL;
}

const Type *ir_check(const Function *function, const Inst *inst) {
    if (inst->op <= OP_NONE || inst->op >= OP_COUNT) ir_fail(function, LL_BAD_KERNEL, "no such operation");
    Checking at = {function, inst};
    for (uint32_t slot = 0; slot < inst->operand_count; slot++)
        EXPECT(inst->operands[slot] && inst->operands[slot] < function->count &&
                   ir_visible(function, inst->operands[slot]),
               "operands that are in scope");
    EXPECT(inst->string || !strchr(op_info[inst->op].immediates, 's'), "a string");
    const Type *type = check_signature(at), *particular = check_particulars(at);
    if (!type && op_is(inst->op, TYPED)) type = particular ? particular : stated_type(at);
    EXPECT(!inst->type || inst->type == type, "another result type");
    bool beyond_scalars =
        (type && type->rank) || op_is(inst->op, WRITES) || op_is(inst->op, COMBINES) || inst->op == OP_RETURN;
    if (beyond_scalars && ir_innermost(function, function->region, COMBINES))
        ir_fail(function, LL_UNSUPPORTED, "the function of a reduction or scan can only compute with scalars");
    return type;
}
