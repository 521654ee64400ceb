/* x86-64 with AVX2 or AVX-512. What C's operators do badly is assembly, which GCC and Clang take with no header. */
#include "compiler/target/cpu/machine.h"

static bool has_avx512(const Function *code) { return code->context->target.isa == LL_ISA_AVX512; }

static Value as_lanes_of(Function *code, Value vector, ll_dtype dtype) {
    int lanes = type_bytes(ir_type_of(code, vector)) / (int)ll_dtype_size(dtype);
    return IR(code, OP_REINTERPRET, ir_vector_type(code, dtype, lanes), OPERANDS(vector));
}

/* A vector smaller than a register rides in the low bytes of one. */
static Value convert_by(Function *code, Op op, Value vector, const Type *to) {
    const Type *from = ir_type_of(code, vector);
    if (type_bytes(from) < 16) {
        Value bits =
            IR(code, OP_REINTERPRET, ir_scalar_type(code, integer_dtype(type_bytes(from), true)), OPERANDS(vector));
        vector = as_lanes_of(
            code, IR(code, OP_VECTOR, ir_vector_type(code, LL_I64, 2), OPERANDS(ir_cast(code, bits, LL_I64))),
            from->dtype);
    }
    if (type_bytes(to) >= 16) return IR(code, op, to, OPERANDS(vector));
    vector = IR(code, op, ir_vector_type(code, to->dtype, 16 / type_size(to)), OPERANDS(vector));
    Value low = ir_binary(code, OP_TAKE, as_lanes_of(code, vector, LL_I64), ir_i32(code, 0));
    return IR(code, OP_REINTERPRET, to, OPERANDS(ir_cast(code, low, integer_dtype(type_bytes(to), true))));
}

/* AVX2 converts only to 32 bits, and gives the lowest integer for what does not fit. */
static Value floats_to_i64(Function *code, Value floats, const Type *type) {
    Value low = convert_by(code, OP_X86_TO_I32, floats, ir_with_dtype(code, type, LL_I32));
    Value fits = SELECTED(code, OP_NE, OPERANDS(low, ir_int(code, ir_type_of(code, low), INT32_MIN)));
    Value result = ir_variable(code, SELECTED(code, OP_CAST, type, OPERANDS(low)));
    IR(code, OP_IF, OPERANDS(ir_not(code, SELECTED(code, OP_REDUCE, OPERANDS(fits)))), .imm = {1});
    ir_set(code, result, IR(code, OP_CONVERT_LANES, type, OPERANDS(floats)));
    IR(code, OP_END);
    return ir_get(code, result);
}

static Value cast(Function *code, Inst inst) {
    Value source = inst.operands[0];
    const Type *from = ir_type_of(code, source), *to = inst.type;
    if (from->dtype == LL_F16 || to->dtype == LL_F16)
        return convert_by(code, to->dtype == LL_F16 ? OP_X86_TO_F16 : OP_X86_FROM_F16, source, to);
    if (type_is_float(from) && to->dtype == LL_I64 && to->count == 4 && !has_avx512(code))
        return floats_to_i64(code, source, to);
    if (type_is_float(from) || type_is_float(to)) return 0;
    if (type_size(to) > type_size(from) && type_bytes(to) >= 16)
        return convert_by(code, ll_dtype_is_signed(from->dtype) ? OP_X86_SIGN_EXTEND : OP_X86_ZERO_EXTEND, source, to);
    if (type_size(to) >= type_size(from) || type_bytes(from) < 16) return 0;
    if (has_avx512(code)) return convert_by(code, OP_X86_TRUNCATE, source, to);
    if (type_bytes(from) != 32 || type_size(from) == 8) return 0;
    /* AVX2 narrows only with saturation, so the numbers must fit already. */
    ll_dtype half = integer_dtype(type_size(from) / 2, false);
    if (!high_half_source(code, source)) source = ir_with_int(code, OP_AND, source, integer_max(half));
    return SELECTED(code, OP_CAST, to,
                    OPERANDS(IR(code, OP_X86_PACK, ir_with_dtype(code, from, half), OPERANDS(source))));
}

/* The even lanes and the odd lanes each take one widening multiply. */
static Value high_product(Function *code, Inst inst) {
    Value left = as_lanes_of(code, inst.operands[0], LL_U64), right = as_lanes_of(code, inst.operands[1], LL_U64);
    Value even = ir_with_int(code, OP_SHR, ir_binary(code, OP_X86_MULTIPLY_EVEN, left, right), 32);
    Value odd = ir_binary(code, OP_X86_MULTIPLY_EVEN, ir_with_int(code, OP_SHR, left, 32),
                          ir_with_int(code, OP_SHR, right, 32));
    return as_lanes_of(code, ir_binary(code, OP_OR, even, ir_with_int(code, OP_AND, odd, ~(int64_t)UINT32_MAX)),
                       LL_U32);
}

static Value all_set(Function *code, Inst inst) {
    int bytes = type_bytes(ir_type_of(code, inst.operands[0]));
    Value signs = ir_unary(code, bytes == 64 ? OP_X86_SIGNS_512 : OP_X86_SIGNS, inst.operands[0]);
    return ir_with_int(code, OP_EQ, signs, (int64_t)(UINT64_MAX >> (64 - bytes)));
}

static Value round_to_whole(Function *code, Inst inst) {
    static const int modes[MATH_COUNT] = {
        [MATH_RINT] = 8, [MATH_FLOOR] = 9, [MATH_CEIL] = 10, [MATH_TRUNC] = 11, [MATH_ROUND] = 11};
    Value x = inst.operands[0];
    if (inst.imm[0] == MATH_ROUND) { /* adds the number just under a half, with x's sign */
        const Type *bits = ir_bits_type(code, inst.type);
        Value sign = ir_with_int(code, OP_AND, ir_bitcast_to(code, x, bits), integer_min(bits->dtype));
        Value nearly_half = ir_with_int(code, OP_OR, sign, float_to_bits(inst.type->dtype, 0.5) - 1);
        x = ir_binary(code, OP_ADD, x, ir_bitcast_to(code, nearly_half, inst.type));
    }
    return IR(code, has_avx512(code) ? OP_X86_ROUND_SCALED : OP_X86_ROUND, OPERANDS(x), .imm = {modes[inst.imm[0]]});
}

/* The GNU C library's vector form, where the process has one. */
static Value call_libmvec(Function *code, Inst inst) {
    const char *symbol =
        arena_printf(&code->context->arena, "_ZGV%cN%d%s_%s", "bde"[type_bytes(inst.type) / 32], inst.type->count,
                     inst.operand_count == 2 ? "vv" : "v", name_in_maths_library(code, &inst));
    Value result = IR(code, OP_VAR, inst.type);
    ir_unary(code, OP_IF, IR(code, OP_IS_LINKED, .string = symbol));
    ir_set(code, result, IR(code, OP_EXTERNAL, NULL, inst.operand_count, inst.operands, .imm = {1}, .string = symbol));
    IR(code, OP_ELSE);
    ir_set(code, result, compute_by_lanes(code, inst, 0, call_maths_library));
    IR(code, OP_END);
    return ir_get(code, result);
}

static Value masked_load(Function *code, Inst inst) {
    Value bits = mask_bits(code, inst.operands[1], type_size(inst.type));
    Value loaded = IR(code, OP_X86_MASKED_LOAD, inst.type, OPERANDS(bits, inst.operands[0]));
    return ir_is_constant(code, inst.operands[2], 0)
               ? loaded
               : SELECTED(code, OP_BLEND, OPERANDS(bits, loaded, inst.operands[2]));
}

/* The instruction is slow on some processors, so it is the last resort. */
static Value masked_store(Function *code, Inst inst) {
    Value address = inst.operands[0], mask = inst.operands[1], vector = inst.operands[2];
    if (ir_inst(code, mask)->op == OP_FIRST_LANES) return 0;
    ir_unary(code, OP_IF, SELECTED(code, OP_REDUCE, OPERANDS(mask)));
    store_whole(code, address, vector);
    IR(code, OP_ELSE);
    IR(code, OP_X86_MASKED_STORE,
       OPERANDS(mask_bits(code, mask, type_size(ir_type_of(code, vector))), address, vector));
    return IR(code, OP_END);
}

static Value move_under_mask(Function *code, Inst inst) {
    Value bits = mask_bits(code, inst.operands[1], 0);
    if (type_bytes(ir_type_of(code, bits)) < 16)
        bits = mask_bits(code, inst.operands[1], type_size(ir_type_of(code, inst.operands[2])));
    return IR(code, inst.type ? OP_X86_LOAD_UNDER : OP_X86_STORE_UNDER,
              OPERANDS(bits, inst.operands[0], inst.operands[2]));
}

#define ANY UINT64_MAX
#define LONGS (BIT(LL_I64) | BIT(LL_U64))
#define WORDS (FLOATS | LONGS | BIT(LL_I32) | BIT(LL_U32))
#define ROUNDINGS (BIT(MATH_FLOOR) | BIT(MATH_CEIL) | BIT(MATH_TRUNC) | BIT(MATH_RINT) | BIT(MATH_ROUND))
/* It has more, but those miss whole results such as log10(1e7) in the last place. */
#define IN_LIBMVEC                                                                                                     \
    (BIT(MATH_EXP) | BIT(MATH_EXPM1) | BIT(MATH_LOG) | BIT(MATH_LOG1P) | BIT(MATH_POW) | BIT(MATH_SIN) |               \
     BIT(MATH_COS) | BIT(MATH_TAN) | BIT(MATH_ASIN) | BIT(MATH_ACOS) | BIT(MATH_ATAN) | BIT(MATH_ATAN2) |              \
     BIT(MATH_SINH) | BIT(MATH_COSH) | BIT(MATH_TANH) | BIT(MATH_ASINH) | BIT(MATH_ACOSH) | BIT(MATH_ATANH) |          \
     BIT(MATH_ERF) | BIT(MATH_ERFC))

// clang-format off
static const Choice avx2_choices[] = {
    {OP_MIN,          FLOATS,      OP_X86_MIN},
    {OP_MAX,          FLOATS,      OP_X86_MAX},
    {OP_MIN,          ~LONGS,      OP_X86_INTEGER_MIN},
    {OP_MAX,          ~LONGS,      OP_X86_INTEGER_MAX},
    {OP_FMA,          FLOATS,      OP_X86_FMA},
    {OP_BLEND,        WORDS,       OP_X86_BLEND},
    {OP_BLEND,        ANY,         OP_X86_BLEND_BYTES},
    {OP_MATH,         FLOATS,      OP_X86_SQRT,               .functions = BIT(MATH_SQRT)},
    {OP_MATH,         FLOATS,      .rewrite = round_to_whole, .functions = ROUNDINGS},
    {OP_MATH,         FLOATS,      .rewrite = call_libmvec,   .functions = IN_LIBMVEC},
    {OP_CAST,         ANY,         .rewrite = cast},
    {OP_MULHI,        BIT(LL_U32), .rewrite = high_product},
    {OP_REDUCE,       ANY,         .rewrite = all_set},
    {OP_LOAD_VECTOR,  WORDS,       .rewrite = masked_load},
    {OP_STORE_VECTOR, WORDS,       .rewrite = masked_store},
    {0}};

static const Choice avx512_choices[] = {
    {OP_MIN,          LONGS,       OP_X86_INTEGER_MIN},
    {OP_MAX,          LONGS,       OP_X86_INTEGER_MAX},
    {OP_BLEND,        ANY,         OP_BLEND}, /* C's operators are one instruction */
    {OP_LOAD_VECTOR,  ANY,         .rewrite = move_under_mask},
    {OP_STORE_VECTOR, ANY,         .rewrite = move_under_mask},
    {0}};
// clang-format on

const Machine x86_avx2 = {.vector_bytes = 32, .accumulators = 12, avx2_choices};
const Machine x86_avx512 = {.vector_bytes = 64, .accumulators = 24, avx512_choices, &x86_avx2};
