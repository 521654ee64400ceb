/* C has no vectors of bools. While instructions are selected, a mask is one of three things, which its users look
 * through and then leave dead: `first_lanes`, the broadcast of a scalar, or the cast of integers that are 0 or -1. */
#include <math.h>

#include "compiler/target/cpu/machine.h"

/* 0 if the processor has nothing for it. */
static Value by_choice(Function *code, Inst inst, const Type *type) {
    const Choice *choice = find_choice(code, inst.op, (Math)inst.imm[0], type);
    if (!choice) return 0;
    return choice->rewrite ? choice->rewrite(code, inst)
                           : IR(code, choice->intrinsic, NULL, inst.operand_count, inst.operands);
}

static Value convert(Function *code, Value vector, ll_dtype to) {
    const Type *from = ir_type_of(code, vector), *type = ir_with_dtype(code, from, to);
    if (type == from) return vector;
    Value chosen = by_choice(code, (Inst){OP_CAST, type, OPERANDS(vector)}, type);
    if (chosen) return chosen;
    /* Compilers keep a conversion in vectors only when it halves or doubles the size, or makes floats of words. */
    int size = type_size(from), next = type_size(type) > size ? 2 * size : size / 2;
    if (type_is_float(type) && size < 4) return convert(code, convert(code, vector, LL_I32), to);
    if (type_is_float(from) || type_is_float(type) || type_size(type) == size || type_size(type) == next)
        return IR(code, OP_CONVERT_LANES, type, OPERANDS(vector));
    return convert(code, convert(code, vector, integer_dtype(next, ll_dtype_is_signed(from->dtype))), to);
}

static Value compare(Function *code, Op op, Value left, Value right) {
    const Type *bits = ir_bits_type(code, ir_type_of(code, left));
    if (bits->count != 2) return IR(code, OP_COMPARE, OPERANDS(left, right), .imm = {op});
    /* GCC 12 can crash where it would select between two lanes by a comparison, which SSE2 cannot always do. */
    Value lanes[2];
    for (int lane = 0; lane < 2; lane++) {
        Value first = ir_binary(code, OP_TAKE, left, ir_i32(code, lane)),
              second = ir_binary(code, OP_TAKE, right, ir_i32(code, lane));
        lanes[lane] = ir_unary(code, OP_NEG, ir_cast(code, ir_binary(code, op, first, second), bits->dtype));
    }
    return IR(code, OP_VECTOR, bits, 2, lanes);
}

static int size_at_hand(const Function *code, Value mask) {
    const Inst *inst = ir_inst(code, mask);
    return inst->op == OP_CAST ? type_size(ir_type_of(code, inst->operands[0])) : 0;
}

Value mask_bits(Function *code, Value mask, int size) {
    Inst inst = *ir_inst(code, mask);
    int room = machine_of(code)->vector_bytes / inst.type->count;
    if (!size) size = inst.op == OP_CAST ? size_at_hand(code, mask) : room < 4 ? room : 4;
    const Type *type = ir_with_dtype(code, inst.type, integer_dtype(size, true));
    Value source = inst.operands[0];
    if (inst.op == OP_CAST) return convert(code, source, type->dtype);
    if (inst.op == OP_BROADCAST)
        return ir_splat(code, ir_unary(code, OP_NEG, ir_cast(code, source, type->dtype)), type);
    Value count = ir_splat(code, ir_cast(code, ir_with_int(code, OP_MIN, source, type->count), type->dtype), type);
    return compare(code, OP_LT, lane_numbers(code, type), count);
}

static Value blend(Function *code, Value bits, Value if_true, Value if_false) {
    const Type *type = ir_type_of(code, if_true);
    if (ir_is_constant(code, if_false, 0))
        return ir_bitcast_to(code, ir_and(code, bits, ir_bitcast_to(code, if_true, ir_type_of(code, bits))), type);
    return SELECTED(code, OP_BLEND, OPERANDS(bits, if_true, if_false));
}

static Value all_lanes(Function *code, Value bits) {
    const Type *type = ir_type_of(code, bits);
    Value all = by_choice(code, (Inst){OP_REDUCE, NULL, OPERANDS(bits)}, type);
    if (all) return all;
    for (int distance = type->count / 2; distance; distance /= 2)
        bits = ir_and(code, bits, merge_lanes(code, bits, bits, 0, distance));
    return ir_cast(code, ir_binary(code, OP_TAKE, bits, ir_i32(code, 0)), LL_BOOL);
}

/* The first operand is a mask. */
static Value on_mask(Function *code, Inst inst) {
    Value mask = inst.operands[0], last = inst.operands[inst.operand_count - 1];
    if (inst.op == OP_REDUCE) return all_lanes(code, mask_bits(code, mask, 0));
    if (inst.op == OP_TAKE) return ir_cast(code, ir_binary(code, OP_TAKE, mask_bits(code, mask, 0), last), LL_BOOL);
    if (inst.op == OP_CAST)
        return blend(code, mask_bits(code, mask, type_size(inst.type)), ir_int(code, inst.type, 1),
                     ir_int(code, inst.type, 0));
    bool gives_mask = type_is_bool(ir_type_of(code, last));
    int size = gives_mask ? 0 : type_size(ir_type_of(code, last));
    Value operands[3], scalar = inst.op == OP_SELECT ? ir_splat_source(code, mask) : 0;
    for (uint32_t slot = 0; gives_mask && slot < inst.operand_count; slot++)
        if (size_at_hand(code, inst.operands[slot]) > size) size = size_at_hand(code, inst.operands[slot]);
    for (uint32_t slot = 0; slot < inst.operand_count; slot++)
        operands[slot] = gives_mask || !slot ? mask_bits(code, inst.operands[slot], size) : inst.operands[slot];
    Value result = scalar                 ? IR(code, OP_CHOOSE, OPERANDS(scalar, operands[1], operands[2]))
                   : inst.op == OP_SELECT ? blend(code, operands[0], operands[1], operands[2])
                                          : ir_binary(code, inst.op, operands[0], operands[1]);
    return gives_mask ? ir_cast(code, result, LL_BOOL) : result;
}

/* As processors have it: the right operand if they are equal, or either is NaN. */
static Value plain_extremum(Function *code, bool is_min, Value left, Value right) {
    Value chosen = by_choice(code, (Inst){is_min ? OP_MIN : OP_MAX, OPERANDS(left, right)}, ir_type_of(code, left));
    return chosen ? chosen
                  : blend(code, compare(code, OP_LT, is_min ? left : right, is_min ? right : left), left, right);
}

static Value extremum(Function *code, Op op, Value left, Value right) {
    const Type *type = ir_type_of(code, left);
    bool is_min = op == OP_MIN || op == OP_MIN_NAN, nan_wins = op >= OP_MIN_NAN;
    int64_t bits = 0;
    double bound = type_is_float(type) && ir_constant(code, right, &bits) ? float_from_bits(type->dtype, bits) : NAN;
    if (nan_wins && !isnan(bound) && bound != 0) return plain_extremum(code, is_min, right, left);
    Value plain = plain_extremum(code, is_min, left, right), decides = nan_wins ? left : right;
    if (!type_is_float(type) || (!nan_wins && !isnan(bound))) return plain;
    return blend(code, compare(code, OP_NE, decides, decides), left, plain);
}

/* A quotient of 32-bit integers is never so near a whole number that a double would round it to one. */
static Value divide_through_doubles(Function *code, Op op, Value left, Value right) {
    const Type *type = ir_type_of(code, left), *wide = ir_with_dtype(code, type, LL_F64);
    Value dividend = IR(code, OP_CONVERT_LANES, wide, OPERANDS(left)),
          divisor = IR(code, OP_CONVERT_LANES, wide, OPERANDS(right));
    Value quotient = IR(code, OP_CONVERT_LANES, type, OPERANDS(ir_binary(code, OP_DIV, dividend, divisor)));
    return op == OP_DIV ? quotient : ir_binary(code, OP_SUB, left, ir_binary(code, OP_MUL, quotient, right));
}

/* C compilers would give each address of a tile of registers a register of its own. */
static Value whole_access(Function *code, Inst inst) {
    const Inst *sum = ir_inst(code, inst.operands[0]);
    int64_t count = 0;
    if (sum->op != OP_ADDPTR || !ir_constant(code, sum->operands[1], &count) || count != (int32_t)count)
        return ir_add(code, inst);
    return IR(code, inst.op, OPERANDS(sum->operands[0], inst.operands[1], inst.operands[2]),
              .imm = {count * type_pointee_size(sum->type)});
}

static Value on_vectors(Function *code, Inst inst, const Type *type) {
    const Value *of = inst.operands;
    switch (inst.op) {
    case OP_CAST:
        if (!type_is_bool(inst.type)) return convert(code, of[0], inst.type->dtype);
        return SELECTED(code, OP_NE, OPERANDS(of[0], ir_int(code, type, 0)));
    case OP_EQ:
    case OP_NE:
    case OP_LT:
    case OP_LE: return ir_cast(code, compare(code, inst.op, of[0], of[1]), LL_BOOL);
    case OP_MIN:
    case OP_MAX:
    case OP_MIN_NAN:
    case OP_MAX_NAN: return extremum(code, inst.op, of[0], of[1]);
    case OP_DIV:
    case OP_REM:
        return divides_by_unknown(code, &(Inst){inst.op, type, 2, of})
                   ? divide_through_doubles(code, inst.op, of[0], of[1])
                   : ir_add(code, inst);
    case OP_LOAD_VECTOR:
    case OP_STORE_VECTOR:
        if (ir_is_constant(code, of[1], 1)) return whole_access(code, inst);
        break;
    default: break;
    }
    Value chosen = by_choice(code, inst, type);
    if (chosen) return chosen;
    if (inst.op == OP_FMA) return ir_binary(code, OP_ADD, ir_binary(code, OP_MUL, of[0], of[1]), of[2]);
    if (inst.op != OP_LOAD_VECTOR && inst.op != OP_STORE_VECTOR) return ir_add(code, inst);
    Value count = ir_inst(code, of[1])->operands[0]; /* any other mask has gone lane by lane */
    return IR(code, inst.type ? OP_LOAD_FIRST : OP_STORE_FIRST, OPERANDS(of[0], count, of[2]));
}

Value select_for_cpu(Function *code, Inst inst) {
    if (!inst.operand_count || !ir_type_of(code, inst.operands[0])) return ir_add(code, inst);
    const Type *first = ir_type_of(code, inst.operands[0]),
               *last = ir_type_of(code, inst.operands[inst.operand_count - 1]);
    if (first->rank && type_is_bool(first)) return on_mask(code, inst);
    if (last->rank) return on_vectors(code, inst, last);
    if (inst.op == OP_MATH || inst.op == OP_FMA || (inst.op == OP_REM && type_is_float(first)))
        return call_maths_library(code, inst);
    if (inst.op != OP_CAST || (!type_is_narrow_float(first) && !type_is_narrow_float(inst.type)))
        return ir_add(code, inst);
    Value vector = IR(code, OP_VECTOR, ir_vector_type(code, first->dtype, 4), 1, inst.operands);
    return ir_binary(code, OP_TAKE, convert(code, vector, inst.type->dtype), ir_i32(code, 0));
}
