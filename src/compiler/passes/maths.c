/* Maths functions of f32, for any width. Each polynomial is a minimax fit of the relative error over the interval that
 * its function is reduced to. docs/internals/compiler.md has the measured error bounds. */
#include <math.h>

#include "compiler/passes/lowered.h"

typedef struct {
    Function *code;
    const Type *floats, *integers;
} Maths;

static Value as_it_is(const Maths *maths, Value value) { return (void)maths, value; }
static Value of_float(const Maths *maths, float number) { return ir_float(maths->code, maths->floats, number); }
static Value of_int(const Maths *maths, int number) { return ir_int(maths->code, maths->integers, number); }

/* An operand is a value, or a float or an int of C's, which stands for that constant in every lane. */
#define VALUE(x) _Generic(x, Value : as_it_is, float : of_float, int : of_int)(maths, x)
#define APPLY(op, x, y) ir_binary(maths->code, OP_##op, VALUE(x), VALUE(y))
#define FMA(x, y, z) IR(maths->code, OP_FMA, OPERANDS(VALUE(x), VALUE(y), VALUE(z)), .imm = {APPROXIMATE})
#define WHERE(condition, x, y) ir_select(maths->code, condition, VALUE(x), VALUE(y))
#define ABS(x) ir_unary(maths->code, OP_ABS, x)
#define BITS(x) ir_bitcast(maths->code, x, LL_I32)
#define FLOAT(x) ir_bitcast(maths->code, x, LL_F32)
/* From the highest power down. */
#define POLYNOMIAL(x, ...) polynomial(maths, x, (float[]){__VA_ARGS__, NAN})

/* Adding this rounds to an integer, and leaves that in the low bits. */
static const float rounder = 0x1.8p23f;

static Value polynomial(const Maths *maths, Value x, const float *terms) {
    Value sum = VALUE(*terms);
    while (!isnan(*++terms)) sum = FMA(sum, x, *terms);
    return sum;
}

static Value clamp(const Maths *maths, Value x, float low, float high) {
    return APPLY(MAX_NAN, APPLY(MIN_NAN, x, high), low);
}

static Value with_sign_of(const Maths *maths, Value size, Value x) {
    return FLOAT(APPLY(OR, BITS(size), APPLY(XOR, BITS(x), BITS(ABS(x)))));
}

/* Where f(x) rounds to x, this keeps the sign of zero and the last bit of a subnormal. */
static Value x_where_tiny(const Maths *maths, Value x, Value y) { return WHERE(APPLY(LT, ABS(x), 0x1p-25f), x, y); }

/* e^x = 2^n (1 + t). Gives t, and n + 254 in the low bits of `shifted`. The polynomials go in pairs of terms, since the
 * length of the chain limits the speed, not the count of operations. */
static Value split_exponential(const Maths *maths, Value x, Value *shifted) {
    *shifted = FMA(x, 1.44269502f, rounder + 254);
    Value n = APPLY(SUB, *shifted, rounder + 254);
    Value r = FMA(n, -1.42860677e-06f, FMA(n, -0.693145752f, x)), s = APPLY(MUL, r, r);
    Value p = FMA(0.00138198247f, s, FMA(0.00836868677f, r, 0.0416682772f));
    return FMA(FMA(p, s, FMA(0.166665211f, r, 0.49999994f)), s, r);
}

/* Two factors reach subnormals and infinity. At the lower clamp both are exactly 0, which avoids a slow underflow. */
static Value scaled(const Maths *maths, Value t, Value shifted) {
    Value half = APPLY(SHR, BITS(shifted), 1), scale = FLOAT(APPLY(SHL, half, 23));
    return APPLY(MUL, FMA(t, scale, scale), FLOAT(APPLY(SHL, APPLY(SUB, BITS(shifted), half), 23)));
}

static Value own_exp(const Maths *maths, Value x) {
    Value shifted = 0, t = split_exponential(maths, clamp(maths, x, -176, 89), &shifted);
    return scaled(maths, t, shifted);
}

static Value own_exp2(const Maths *maths, Value x) {
    x = clamp(maths, x, -254, 129);
    Value shifted = APPLY(ADD, x, rounder + 254), r = APPLY(SUB, x, APPLY(SUB, shifted, rounder + 254)),
          s = APPLY(MUL, r, r);
    Value p = FMA(0.000153264613f, s, FMA(0.00133908063f, r, 0.00961850584f));
    p = FMA(p, s, FMA(0.0555035993f, r, 0.240226477f));
    return scaled(maths, FMA(r, 0.693147182f, APPLY(MUL, s, p)), shifted);
}

static Value own_expm1(const Maths *maths, Value x) {
    Value shifted = 0, t = split_exponential(maths, clamp(maths, x, -20, 89), &shifted);
    Value half = FLOAT(APPLY(SHL, APPLY(SUB, BITS(shifted), 128), 23)), y = FMA(t, half, APPLY(SUB, half, 0.5f));
    return x_where_tiny(maths, x, APPLY(ADD, y, y));
}

/* x = 2^e (1 + f) with 1 + f between sqrt(1/2) and sqrt(2); log(1 + f) = f + tail. */
static Value logarithm(const Maths *maths, Value x, bool is_binary) {
    Value tiny = APPLY(LT, x, 0x1p-126f), bits = BITS(WHERE(tiny, APPLY(MUL, x, 0x1p23f), x));
    Value power = APPLY(SHR, APPLY(SUB, bits, 0x3f3504f3), 23);
    Value e = ir_cast(maths->code, APPLY(SUB, power, WHERE(tiny, 23, 0)), LL_F32);
    Value f = APPLY(SUB, FLOAT(APPLY(SUB, bits, APPLY(SHL, power, 23))), 1.0f);
    Value p = POLYNOMIAL(f, -0.0762317032f, 0.129147291f, -0.132475004f, 0.141805962f, -0.166084304f, 0.200020134f,
                         -0.250016093f, 0.333333254f, -0.499999881f);
    Value tail = APPLY(MUL, p, APPLY(MUL, f, f));
    Value y = is_binary ? APPLY(ADD, e, APPLY(ADD, f, FMA(f, 0.442695041f, APPLY(MUL, tail, 1.44269502f))))
                        : FMA(e, 0.693145752f, APPLY(ADD, f, FMA(e, 1.42860677e-06f, tail)));
    y = WHERE(APPLY(LT, x, INFINITY), y, x);
    y = WHERE(APPLY(EQ, x, 0.0f), -INFINITY, y);
    return FLOAT(APPLY(OR, BITS(y), WHERE(APPLY(LT, x, 0.0f), 0x7fc00000, 0)));
}

static Value own_log(const Maths *maths, Value x) { return logarithm(maths, x, false); }
static Value own_log2(const Maths *maths, Value x) { return logarithm(maths, x, true); }

static Value own_log1p(const Maths *maths, Value x) {
    Value u = APPLY(ADD, x, 1.0f), y = own_log(maths, u), lost = APPLY(DIV, APPLY(SUB, x, APPLY(SUB, u, 1.0f)), u);
    return x_where_tiny(maths, x, WHERE(APPLY(EQ, lost, lost), APPLY(ADD, y, lost), y));
}

/* sin(|x| - n pi), with the sign bit `flip`. Three terms of pi are exact enough only for moderate x, and with FMA. */
static Value sine(const Maths *maths, Math function, Value x, Value n, Value flip) {
    Function *code = maths->code;
    Value r = FMA(n, -0x1.921fb6p+1f, ABS(x));
    r = FMA(n, 0x1.ee59dap-49f, FMA(n, 0x1.777a5cp-24f, r));
    Value s = APPLY(MUL, r, r), is_moderate = APPLY(LT, ABS(x), 0x1p18f);
    Value p = POLYNOMIAL(s, -2.54352788e-08f, 2.76244964e-06f, -0.000198430702f, 0.00833335053f, -0.166666672f);
    Value y = FLOAT(APPLY(XOR, BITS(FMA(APPLY(MUL, p, s), r, r)), flip)), result = ir_variable(code, y);
    IR(code, OP_IF, OPERANDS(ir_not(code, IR(code, OP_REDUCE, OPERANDS(is_moderate), .imm = {OP_AND}))), .imm = {1});
    /* A variable of its own, since C compilers keep a vector in memory if its lanes are read in a loop. */
    Value copy = ir_get(code, ir_variable(code, x));
    Value exact = compute_by_lanes(code, (Inst){OP_MATH, maths->floats, OPERANDS(copy), .imm = {function}}, 0, ir_add);
    ir_set(code, result, WHERE(is_moderate, y, exact));
    IR(code, OP_END);
    return ir_get(code, result);
}

static Value own_sin(const Maths *maths, Value x) {
    Value shifted = FMA(ABS(x), 0.318309873f, rounder), sign = APPLY(XOR, BITS(x), BITS(ABS(x)));
    return sine(maths, MATH_SIN, x, APPLY(SUB, shifted, rounder), APPLY(XOR, APPLY(SHL, BITS(shifted), 31), sign));
}

static Value own_cos(const Maths *maths, Value x) {
    Value shifted = APPLY(ADD, FMA(ABS(x), 0.318309873f, 0.5f), rounder);
    return sine(maths, MATH_COS, x, APPLY(SUB, APPLY(SUB, shifted, rounder), 0.5f), APPLY(SHL, BITS(shifted), 31));
}

static Value own_tanh(const Maths *maths, Value x) {
    Value a = ABS(x), s = APPLY(MUL, a, a);
    Value p = POLYNOMIAL(s, -0.0056922962f, 0.0206281673f, -0.0537365153f, 0.133314058f, -0.333332807f);
    Value e = own_exp(maths, APPLY(MIN_NAN, APPLY(ADD, a, a), 20.0f));
    Value large = APPLY(SUB, 1.0f, APPLY(DIV, 2.0f, APPLY(ADD, e, 1.0f)));
    return with_sign_of(maths, WHERE(APPLY(LT, a, 0.625f), FMA(APPLY(MUL, p, s), a, a), large), x);
}

static Value own_atan(const Maths *maths, Value x) {
    Value a = ABS(x), is_large = APPLY(LT, 1.0f, a), z = WHERE(is_large, APPLY(DIV, 1.0f, a), a);
    Value s = APPLY(MUL, z, z), t = APPLY(MUL, s, s);
    Value p = POLYNOMIAL(s, 0.00292035984f, -0.0163665209f, 0.0432094261f, -0.0755199343f);
    Value q = POLYNOMIAL(s, 0.106658928f, -0.142110243f, 0.199937686f, -0.333331525f);
    Value y = FMA(FMA(p, APPLY(MUL, t, t), q), APPLY(MUL, s, z), z);
    return with_sign_of(maths, WHERE(is_large, APPLY(SUB, 1.57079637f, APPLY(ADD, y, 4.37113883e-08f)), y), x);
}

/* For 16 pieces of [0, 4]: a point whose erf is very near a float, and a polynomial around it from the constant up. The
 * first piece leaves out a term x. */
static const float erf_pieces[][16] = {
    {0.0f, 0.2214055f, 0.5286309f, 0.7870053f, 1.0516632f, 1.3107821f, 1.5889395f, 1.8480453f, 2.1064093f, 2.3678842f,
     2.6331496f, 2.8855565f, 3.1610334f, 3.4147518f, 3.6911771f, 0.0f},
    {0.0f, 0.24580646f, 0.5452967f, 0.7342888f, 0.86305815f, 0.9362216f, 0.97536635f, 0.9910388f, 0.99710727f,
     0.99918807f, 0.9998038f, 0.9999551f, 0.9999922f, 0.9999986f, 0.9999998f, 1.0f},
    {0.12837917f, 1.0743991f, 0.85327935f, 0.6073834f, 0.37335965f, 0.20242876f, 0.09036058f, 0.037086967f,
     0.013350813f, 0.004144002f, 0.0010997269f, 2.7310295e-04f, 5.163348e-05f, 9.735218e-06f, 1.3655447e-06f, 0.0f},
    {3.0835054e-07f, -0.23787889f, -0.45106363f, -0.47801116f, -0.39264974f, -0.26534274f, -0.14357945f, -0.06853905f,
     -0.028122082f, -0.009812118f, -0.002895456f, -7.8792823e-04f, -1.6316364e-04f, -3.322887e-05f, -5.0368694e-06f,
     0.0f},
    {-0.37614313f, -0.32290855f, -0.12548888f, 0.048335418f, 0.15083042f, 0.1643817f, 0.12198774f, 0.0720835f,
     0.03504155f, 0.014108734f, 0.004716151f, 0.0014257443f, 3.265424e-04f, 7.2479175e-05f, 1.1921565e-05f, 0.0f},
    {3.07441e-04f, 0.114922374f, 0.18235785f, 0.13979122f, 0.051795784f, -0.01876757f, -0.04868016f, -0.04363635f,
     -0.027568268f, -0.013507815f, -0.0052978527f, -0.0018185534f, -4.7137836e-04f, -1.1543537e-04f, -2.1011881e-05f,
     0.0f},
    {0.11087503f, 0.07738755f, 5.0327234e-04f, -0.058241002f, -0.06644191f, -0.038525082f, -0.006587023f, 0.010369638f,
     0.012626921f, 0.008483383f, 0.004152548f, 0.0015995278f, 5.0149905e-04f, 1.303842e-04f, 2.8431446e-05f, 0.0f},
};

static Value look_up(const Maths *maths, const float table[16], Value index) {
    Value lanes[16];
    for (int lane = 0; lane < 16; lane++)
        lanes[lane] = ir_float(maths->code, ir_element_type(maths->code, maths->floats), table[lane]);
    return IR(maths->code, OP_X86_LOOK_UP, OPERANDS(index, IR(maths->code, OP_VECTOR, maths->floats, 16, lanes)));
}

static Value erf_by_pieces(const Maths *maths, Value x) {
    Value a = APPLY(MIN_NAN, ABS(x), 4.0f), shifted = FMA(a, 3.8f, rounder), piece = BITS(shifted);
    Value r = APPLY(SUB, a, look_up(maths, erf_pieces[0], piece)), p = look_up(maths, erf_pieces[6], piece);
    for (int term = 5; term > 1; term--) p = FMA(p, r, look_up(maths, erf_pieces[term], piece));
    Value constant = WHERE(APPLY(EQ, shifted, rounder), a, look_up(maths, erf_pieces[1], piece));
    return with_sign_of(maths, FMA(p, r, constant), x);
}

static Value own_erf(const Maths *maths, Value x) {
    if (maths->floats->count == 16) return erf_by_pieces(maths, x); /* only AVX-512 has so many lanes */
    Value a = APPLY(MIN_NAN, ABS(x), 4.0f), s = APPLY(MUL, a, a);
    Value p = POLYNOMIAL(s, 7.80690316e-05f, -0.00079978531f, 0.0051871622f, -0.0268533472f, 0.112835787f, -0.37612626f,
                         0.128379166f);
    Value q = POLYNOMIAL(a, -1.39585973e-05f, 0.000350555201f, -0.00375733338f, 0.0240097791f, -0.106530547f,
                         -0.634969711f, -1.1286943f);
    Value large = APPLY(SUB, 1.0f, own_exp(maths, APPLY(MUL, q, a)));
    return with_sign_of(maths, WHERE(APPLY(LT, a, 1.0f), FMA(p, a, a), large), x);
}

static const struct {
    Value (*expand)(const Maths *maths, Value x);
    bool needs_fma;
} own_forms[MATH_COUNT] = {
    [MATH_EXP] = {own_exp},   [MATH_EXP2] = {own_exp2},   [MATH_EXPM1] = {own_expm1},   [MATH_LOG] = {own_log},
    [MATH_LOG2] = {own_log2}, [MATH_LOG1P] = {own_log1p}, [MATH_SIN] = {own_sin, true}, [MATH_COS] = {own_cos, true},
    [MATH_TANH] = {own_tanh}, [MATH_ATAN] = {own_atan},   [MATH_ERF] = {own_erf},
};

bool has_own_form(Math function, ll_dtype dtype, bool target_fuses) {
    return dtype == LL_F32 && own_forms[function].expand && (target_fuses || !own_forms[function].needs_fma);
}

Value expand_maths(Function *code, Inst inst) {
    if (inst.op != OP_MATH) return ir_add(code, inst);
    if (inst.imm[0] == MATH_RSQRT) {
        Value root = IR(code, OP_MATH, OPERANDS(inst.operands[0]), .imm = {MATH_SQRT});
        return ir_binary(code, OP_DIV, ir_int(code, inst.type, 1), root);
    }
    /* Such a scalar steers a running softmax, whose vectors a call would drive out of their registers. */
    bool is_exponential = inst.imm[0] == MATH_EXP || inst.imm[0] == MATH_EXP2;
    if (!inst.type->rank && is_exponential && inst.type->dtype == LL_F32 &&
        code->context->target.isa != LL_ISA_PORTABLE) {
        inst.type = ir_vector_type(code, LL_F32, 4);
        Value vector = IR(code, OP_BROADCAST, inst.type, OPERANDS(inst.operands[0]));
        inst.operands = &vector;
        return ir_binary(code, OP_TAKE, expand_maths(code, inst), ir_i32(code, 0));
    }
    if (!inst.type->rank || !has_own_form((Math)inst.imm[0], inst.type->dtype, true)) return ir_add(code, inst);
    return own_forms[inst.imm[0]].expand(&(Maths){code, inst.type, ir_bits_type(code, inst.type)}, inst.operands[0]);
}
