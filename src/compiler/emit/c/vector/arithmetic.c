#include <math.h>

#include "compiler/emit/c/vector/vectors.h"
#include "compiler/ir/numbers.h"

static const char *on_bools(const Vectors *vectors, Op op, const char *left, const char *right) {
    switch (op) {
    case OP_MIN: return VSAY("%s & %s", left, right);
    case OP_MAX: return VSAY("%s | %s", left, right);
    case OP_EQ: return VSAY("~(%s ^ %s)", left, right);
    case OP_NE: return VSAY("%s ^ %s", left, right);
    case OP_LT: return VSAY("~%s & %s", left, right);
    case OP_LE: return VSAY("~%s | %s", left, right);
    default: return VSAY("%s %s %s", left, c_operator(op), right);
    }
}

const char *integer_extremum(const Vectors *vectors, ll_dtype dtype, bool is_min, const char *left, const char *right) {
    const char *type = vector_type(vectors, dtype);
    const char *body = VSAY("return %s(%s, a, b);", vector_blend_helper(vectors, dtype),
                            vector_compare(vectors, dtype, "a", is_min ? "<" : ">", "b"));
    if (fits_assembly(vectors, dtype) && (ll_dtype_size(dtype) < 8 || vectors->isa == LL_ISA_AVX512))
        body = VSAY("__asm__(\"vp%s%c%c %%2, %%1, %%0\" : \"=v\"(a) : \"v\"(a), \"v\"(b)); return a;",
                    is_min ? "min" : "max", ll_dtype_is_signed(dtype) ? 's' : 'u', size_letter(dtype));
    return VSAY("%s(%s, %s)",
                vector_helper(vectors, is_min ? "min" : "max", dtype, VSAY("%s a, %s b", type, type), body), left,
                right);
}

static const char *extremum(const Vectors *vectors, const Inst *inst, ll_dtype dtype, const char *left,
                            const char *right) {
    bool is_min = inst->op == OP_MIN || inst->op == OP_MIN_NAN, nan_wins = inst->op >= OP_MIN_NAN;
    if (!ll_dtype_is_float(dtype)) return integer_extremum(vectors, dtype, is_min, left, right);
    const char *blend = vector_blend_helper(vectors, dtype);
    /* Gives the right operand if either is NaN. */
    const char *plain =
        VSAY("%s(%s, %s, %s)", blend, vector_compare(vectors, dtype, left, is_min ? "<" : ">", right), left, right);
    if (fits_assembly(vectors, dtype))
        plain = VSAY("%s(%s, %s)", float_instruction(vectors, is_min ? "vmin" : "vmax", dtype, 2), left, right);
    int64_t bits = 0;
    if (!nan_wins && ir_constant(vectors->emitter->function, inst->operands[1], &bits) &&
        !isnan(float_from_bits(dtype, bits)))
        return plain;
    const char *decides = nan_wins ? left : right;
    return VSAY("%s(%s, %s, %s)", blend, vector_compare(vectors, dtype, decides, "!=", decides), left, plain);
}

static const char *shift(const Vectors *vectors, const Inst *inst, ll_dtype dtype, const char *left,
                         const char *right) {
    int width = 8 * (int)ll_dtype_size(dtype);
    const char *symbol = c_operator(inst->op), *type = vector_type(vectors, dtype);
    int64_t count = 0;
    if (ir_constant(vectors->emitter->function, inst->operands[1], &count) && count >= 0 && count < width)
        return VSAY("%s %s %d", left, symbol, (int)count);
    const char *inside =
        VSAY("(%s)%s", type,
             vector_compare(vectors, dtype, VSAY("(%s & %s)", right, vector_splat(vectors, dtype, VSAY("-%d", width))),
                            "==", vector_splat(vectors, dtype, "0")));
    if (inst->op == OP_SHR && ll_dtype_is_signed(dtype))
        return VSAY("%s >> ((%s | ~%s) & %d)", left, right, inside, width - 1);
    return VSAY("(%s %s (%s & %d)) & %s", left, symbol, right, width - 1, inside);
}

/* The even lanes and the odd lanes each take one widening multiply. */
static const char *high_product(const Vectors *vectors, const char *left, const char *right) {
    Vectors pairs = {vectors->emitter, vectors->isa, vectors->lanes / 2};
    const char *type = vector_type(vectors, LL_U32), *wide = vector_type(&pairs, LL_U64);
    const char *body =
        VSAY("typedef %s W; W even, odd;\n"
             "  __asm__(\"vpmuludq %%2, %%1, %%0\" : \"=v\"(even) : \"v\"(a), \"v\"(b));\n"
             "  __asm__(\"vpmuludq %%2, %%1, %%0\" : \"=v\"(odd) : \"v\"((W)a >> 32), \"v\"((W)b >> 32));\n"
             "  return (%s)(even >> 32 | (odd & 0xffffffff00000000));",
             wide, type);
    return VSAY("%s(%s, %s)", vector_helper(vectors, "mulhi", LL_U32, VSAY("%s a, %s b", type, type), body), left,
                right);
}

static const char *absolute(const Vectors *vectors, ll_dtype dtype, const char *vector) {
    ll_dtype bits = bits_dtype(vectors, dtype);
    if (ll_dtype_is_float(dtype))
        return VSAY("(%s)((%s)%s & %s)", vector_type(vectors, dtype), vector_type(vectors, bits), vector,
                    bits == LL_I32 ? "0x7fffffff" : "0x7fffffffffffffff");
    if (!ll_dtype_is_signed(dtype)) return vector;
    const char *negative = vector_compare(vectors, dtype, vector, "<", vector_splat(vectors, dtype, "0"));
    return VSAY("(%s ^ %s) - %s", vector, negative, negative);
}

/* A quotient of 32-bit integers is never so near a whole number that a double would round it to one. */
static const char *divide_through_doubles(const Vectors *vectors, Op op, const char *left, const char *right) {
    Vectors half = {vectors->emitter, vectors->isa, vectors->lanes / 2, 4};
    const char *type = vector_type(vectors, LL_I32);
    const char *body =
        VSAY("union { %s whole; %s halves[2]; } x = {a}, y = {b};\n"
             "  _Pragma(\"GCC unroll 2\") for (int h = 0; h < 2; h++) {\n    %s p, q;\n"
             "    __asm__(\"vcvtdq2pd %%3, %%1; vcvtdq2pd %%4, %%2; vdivpd %%2, %%1, %%1; vcvttpd2dq %%1, %%0\"\n"
             "            : \"=v\"(x.halves[h]), \"=&v\"(p), \"=&v\"(q) : \"v\"(x.halves[h]), \"v\"(y.halves[h]));\n"
             "  }\n  return x.whole & (%s)(b != 0);",
             type, vector_type(&half, LL_I32), vector_type(&half, LL_F64), type);
    const char *quotient =
        VSAY("%s(%s, %s)", vector_helper(vectors, "divide", LL_I32, VSAY("%s a, %s b", type, type), body), left, right);
    return op == OP_DIV ? quotient : VSAY("%s - %s * %s", left, quotient, right);
}

const char *vector_operation(const Vectors *vectors, const Inst *inst, const char *const *operands) {
    const Function *function = vectors->emitter->function;
    ll_dtype dtype = type_storage(ir_type_of(function, inst->operands[0])), result = type_storage(inst->type);
    const char *left = operands[0], *right = operands[inst->operand_count > 1];
    int64_t divisor = 0;
    if (inst->op == OP_SELECT) return vector_select(vectors, result, left, right, operands[2]);
    const Inst *source = ir_inst(function, inst->operands[0]);
    if (inst->op == OP_CAST && dtype == LL_U32 && result == LL_U16 && source->op == OP_SHR &&
        ir_is_constant(function, source->operands[1], 16))
        return vector_narrow(vectors, left);
    if (inst->op == OP_CAST) return vector_cast(vectors, dtype, result, left);
    if (dtype == LL_BOOL) return on_bools(vectors, inst->op, left, right);
    switch (inst->op) {
    case OP_BITCAST: return VSAY("(%s)%s", vector_type(vectors, result), left);
    case OP_ADDPTR: return VSAY("%s + %s * %d", left, right, type_pointee_size(inst->type));
    case OP_NEG: return VSAY("-%s", left);
    case OP_ABS: return absolute(vectors, dtype, left);
    case OP_DIV:
    case OP_REM:
        if (ll_dtype_is_float(dtype)) return inst->op == OP_DIV ? VSAY("%s / %s", left, right) : NULL;
        if (ir_constant(function, inst->operands[1], &divisor) && divisor > 0)
            return VSAY("%s %s %s", left, c_operator(inst->op), right);
        return dtype == LL_I32 && vector_bytes(vectors, dtype) >= 32
                   ? divide_through_doubles(vectors, inst->op, left, right)
                   : NULL;
    case OP_MULHI: return dtype == LL_U32 && fits_assembly(vectors, dtype) ? high_product(vectors, left, right) : NULL;
    case OP_FMA:
        return fits_assembly(vectors, dtype)
                   ? VSAY("%s(%s, %s, %s)", vector_fma_helper(vectors, dtype), left, right, operands[2])
                   : NULL;
    case OP_SHL:
    case OP_SHR: return shift(vectors, inst, dtype, left, right);
    case OP_MIN:
    case OP_MAX:
    case OP_MIN_NAN:
    case OP_MAX_NAN: return extremum(vectors, inst, dtype, left, right);
    case OP_EQ:
    case OP_NE:
    case OP_LT:
    case OP_LE:
        return vector_cast(vectors, bits_dtype(vectors, dtype), bits_dtype(vectors, LL_BOOL),
                           vector_compare(vectors, dtype, left, c_operator(inst->op), right));
    case OP_MATH: {
        const char *helper = vector_math_helper(vectors, (Math)inst->imm[0], dtype);
        if (!helper) return NULL;
        return inst->operand_count > 1 ? VSAY("%s(%s, %s)", helper, left, right) : VSAY("%s(%s)", helper, left);
    }
    default: return VSAY("%s %s %s", left, c_operator(inst->op), right);
    }
}
