/* Inline f32 maths. docs/compiler.md has the measured error bounds.
 *
 * In a body, F, I and U are vectors of f32, i32 and u32, K(c) is a constant in every lane, and $name is a helper.
 * Each polynomial is a minimax fit of the relative error over the interval that its function is reduced to. */
#include <ctype.h>
#include <string.h>

#include "compiler/cpu/vector/vectors.h"

/* Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits. */
#define ROUNDER "0x1.8p23f"

/* e^x = 2^n (1 + t), where `shifted` holds n + 254. The polynomials go in pairs of terms, since the length of the chain
 * limits the speed, not the count of operations. */
#define BIASED_ROUNDER "(" ROUNDER " + 254)"
#define SPLIT_EXPONENTIAL(x)                                                                                           \
    "F shifted = $fma(" x ", K(1.44269502f), K(" BIASED_ROUNDER ")), n = shifted - " BIASED_ROUNDER ";\n"              \
    "F r = $fma(n, K(-1.42860677e-06f), $fma(n, K(-0.693145752f), " x ")), s = r * r;\n"                               \
    "F p = $fma(K(0.00138198247f), s, $fma(K(0.00836868677f), r, K(0.0416682772f)));\n"                                \
    "F t = $fma($fma(p, s, $fma(K(0.166665211f), r, K(0.49999994f))), s, r);\n"

/* Two factors reach subnormals and infinity. At the lower clamp both are exactly 0, which avoids a slow underflow. */
#define TIMES_TWO_TO_THE_N                                                                                             \
    "I half = (I)shifted >> 1;\n"                                                                                      \
    "F scale = (F)(half << 23);\n"                                                                                     \
    "return $fma(t, scale, scale) * (F)(((I)shifted - half) << 23);"

static const char exp_body[] = "x = $max(K(-176.0f), $min(K(89.0f), x));\n" SPLIT_EXPONENTIAL("x") TIMES_TWO_TO_THE_N;

static const char exp2_body[] =
    "x = $max(K(-254.0f), $min(K(129.0f), x));\n"
    "F shifted = x + " BIASED_ROUNDER ", r = x - (shifted - " BIASED_ROUNDER "), s = r * r;\n"
    "F p = $fma(K(0.000153264613f), s, $fma(K(0.00133908063f), r, K(0.00961850584f)));\n"
    "F t = $fma(r, K(0.693147182f), s * $fma(p, s, $fma(K(0.0555035993f), r, K(0.240226477f))));\n" TIMES_TWO_TO_THE_N;

/* Where f(x) rounds to x, this keeps the sign of zero and the last bit of a subnormal. */
#define X_WHERE_TINY(y) "return $blend((I)((F)((I)x & 0x7fffffff) < 0x1p-25f), x, " y ");"

static const char expm1_body[] = "F a = $max(K(-20.0f), $min(K(89.0f), x));\n" SPLIT_EXPONENTIAL(
    "a") "F half = (F)(((I)shifted - 128) << 23), y = $fma(t, half, half - 0.5f);\n" X_WHERE_TINY("y + y");

/* x = 2^e (1 + f) with 1 + f between sqrt(1/2) and sqrt(2); log(1 + f) = f + tail. */
#define SPLIT_LOGARITHM                                                                                                \
    "I tiny = (I)(x < 0x1p-126f), bits = (I)$blend(tiny, x * 0x1p23f, x), power = (bits - 0x3f3504f3) >> 23;\n"        \
    "F e = __builtin_convertvector(power - (tiny & 23), F), f = (F)(bits - (power << 23)) - 1.0f;\n"                   \
    "F p = $fma($fma($fma(K(-0.0762317032f), f, K(0.129147291f)), f, K(-0.132475004f)), f, K(0.141805962f));\n"        \
    "p = $fma($fma($fma(p, f, K(-0.166084304f)), f, K(0.200020134f)), f, K(-0.250016093f));\n"                         \
    "F tail = $fma($fma(p, f, K(0.333333254f)), f, K(-0.499999881f)) * (f * f);\n"
#define FINISH_LOGARITHM                                                                                               \
    "y = $blend((I)(x < __builtin_inff()), y, x);\n"                                                                   \
    "return (F)((I)$blend((I)(x == 0), K(-__builtin_inff()), y) | ((I)(x < 0) & 0x7fc00000));"

static const char log_body[] =
    SPLIT_LOGARITHM "F y = $fma(e, K(0.693145752f), f + $fma(e, K(1.42860677e-06f), tail));\n" FINISH_LOGARITHM;

static const char log2_body[] =
    SPLIT_LOGARITHM "F y = e + (f + $fma(f, K(0.442695041f), tail * 1.44269502f));\n" FINISH_LOGARITHM;

static const char log1p_body[] = "F u = x + 1.0f, y = $log(u), lost = (x - (u - 1.0f)) / u;\n" X_WHERE_TINY(
    "$blend((I)(lost == lost), y + lost, y)");

/* sin(x - n pi), with the sign bit `flip`. Three terms of pi are exact enough only for moderate x, and only with FMA.
 */
#define SINE_OF_REMAINDER(name)                                                                                        \
    "F r = $fma(n, K(0x1.ee59dap-49f), $fma(n, K(0x1.777a5cp-24f), $fma(n, K(-0x1.921fb6p+1f), a))), s = r * r;\n"     \
    "F p = $fma($fma(K(-2.54352788e-08f), s, K(2.76244964e-06f)), s, K(-0.000198430702f));\n"                          \
    "p = $fma($fma(p, s, K(0.00833335053f)), s, K(-0.166666672f));\n"                                                  \
    "F y = (F)((I)$fma(p * s, r, r) ^ flip);\n"                                                                        \
    "if (__builtin_expect(!$all((I)(a < 0x1p18f)), 0))\n"                                                              \
    "  for (int l = 0; l < sizeof x / 4; l++) if (!(a[l] < 0x1p18f)) y[l] = __builtin_" name "(x[l]);\n"               \
    "return y;"

static const char sin_body[] =
    "F a = (F)((I)x & 0x7fffffff), shifted = $fma(a, K(0.318309873f), K(" ROUNDER ")), n = shifted - " ROUNDER ";\n"
    "I flip = (I)shifted << 31 ^ (I)x ^ (I)a;\n" SINE_OF_REMAINDER("sinf");

static const char cos_body[] =
    "F a = (F)((I)x & 0x7fffffff), shifted = $fma(a, K(0.318309873f), K(0.5f)) + " ROUNDER ";\n"
    "F n = shifted - " ROUNDER " - 0.5f;\n"
    "I flip = (I)shifted << 31;\n" SINE_OF_REMAINDER("cosf");

static const char tanh_body[] =
    "F a = (F)((I)x & 0x7fffffff), s = a * a;\n"
    "F p = $fma($fma(K(-0.0056922962f), s, K(0.0206281673f)), s, K(-0.0537365153f));\n"
    "p = $fma($fma(p, s, K(0.133314058f)), s, K(-0.333332807f));\n"
    "F y = $blend((I)(a < 0.625f), $fma(p * s, a, a), 1.0f - 2.0f / ($exp($min(K(20.0f), a + a)) + 1.0f));\n"
    "return (F)((I)y | ((I)x ^ (I)a));";

static const char atan_body[] =
    "F a = (F)((I)x & 0x7fffffff), z = $min(1.0f / a, a), s = z * z;\n"
    "F p = $fma($fma($fma(K(0.00292035984f), s, K(-0.0163665209f)), s, K(0.0432094261f)), s, K(-0.0755199343f));\n"
    "F q = $fma($fma($fma(K(0.106658928f), s, K(-0.142110243f)), s, K(0.199937686f)), s, K(-0.333331525f));\n"
    "F y = $fma($fma(p, s * s * (s * s), q), s * z, z);\n"
    "return (F)((I)$blend((I)(a > 1.0f), 1.57079637f - (y + 4.37113883e-08f), y) | ((I)x ^ (I)a));";

static const char erf_body[] =
    "F a = $min(K(4.0f), (F)((I)x & 0x7fffffff)), s = a * a;\n"
    "F p = $fma($fma($fma(K(7.80690316e-05f), s, K(-0.00079978531f)), s, K(0.0051871622f)), s, K(-0.0268533472f));\n"
    "p = $fma($fma($fma(p, s, K(0.112835787f)), s, K(-0.37612626f)), s, K(0.128379166f));\n"
    "F q = $fma($fma($fma(K(-1.39585973e-05f), a, K(0.000350555201f)), a, K(-0.00375733338f)), a, K(0.0240097791f));\n"
    "q = $fma($fma($fma(q, a, K(-0.106530547f)), a, K(-0.634969711f)), a, K(-1.1286943f));\n"
    "return (F)((I)$blend((I)(a < 1.0f), $fma(p, a, a), 1.0f - $exp(q * a)) | ((I)x & ~0x7fffffff));";

static const char *const bodies[MATH_COUNT] = {
    [MATH_EXP] = exp_body,     [MATH_EXP2] = exp2_body,   [MATH_LOG] = log_body,   [MATH_LOG2] = log2_body,
    [MATH_SIN] = sin_body,     [MATH_COS] = cos_body,     [MATH_TANH] = tanh_body, [MATH_ERF] = erf_body,
    [MATH_EXPM1] = expm1_body, [MATH_LOG1P] = log1p_body, [MATH_ATAN] = atan_body,
};

/* As on x86: the second operand if either is NaN. */
static const char *extremum_helper(const Vectors *vectors, bool is_min) {
    if (fits_assembly(vectors, LL_F32)) return float_instruction(vectors, is_min ? "vmin" : "vmax", LL_F32, 2);
    const char *type = vector_type(vectors, LL_F32);
    return vector_helper(vectors, is_min ? "min" : "max", LL_F32, VSAY("%s a, %s b", type, type),
                         VSAY("return %s((%s)(a %c b), a, b);", vector_blend_helper(vectors, LL_F32),
                              vector_type(vectors, LL_I32), is_min ? '<' : '>'));
}

static const char *cast_helper(const Vectors *vectors, const char *name, ll_dtype from, ll_dtype to) {
    return vector_helper(vectors, name, to, VSAY("%s a", vector_type(vectors, from)),
                         VSAY("return %s;", vector_cast(vectors, from, to, "a")));
}

static const char *named_helper(const Vectors *vectors, const char *name) {
    if (!strcmp(name, "fma")) return vector_fma_helper(vectors, LL_F32);
    if (!strcmp(name, "blend")) return vector_blend_helper(vectors, LL_F32);
    if (!strcmp(name, "all")) return vector_all_helper(vectors, LL_F32);
    if (!strcmp(name, "exp")) return vector_math_helper(vectors, MATH_EXP, LL_F32);
    if (!strcmp(name, "log")) return vector_math_helper(vectors, MATH_LOG, LL_F32);
    if (!strcmp(name, "widen")) return cast_helper(vectors, name, LL_U16, LL_I32);
    if (!strcmp(name, "narrow")) return cast_helper(vectors, name, LL_I32, LL_U16);
    return extremum_helper(vectors, !strcmp(name, "min"));
}

const char *vector_from_template(const Vectors *vectors, const char *name, ll_dtype from, ll_dtype to,
                                 const char *body) {
    Text text = {vectors->emitter->arena};
    text_printf(&text, "typedef %s F; typedef %s I; typedef %s U;\n  ", vector_type(vectors, LL_F32),
                vector_type(vectors, LL_I32), vector_type(vectors, LL_U32));
    while (*body) {
        int length = (int)strcspn(body, "$\n");
        text_printf(&text, "%.*s%s", length, body, body[length] == '\n' ? "\n  " : "");
        body += length;
        if (!*body || *body++ == '\n') continue;
        for (length = 0; isalpha((unsigned char)body[length]);) length++;
        text_printf(&text, "%s", named_helper(vectors, VSAY("%.*s", length, body)));
        body += length;
    }
    return vector_helper(vectors, name, to, VSAY("%s x", vector_type(vectors, from)), text_string(&text));
}

static const char *rounding_helper(const Vectors *vectors, Math function, ll_dtype dtype) {
    int mode = function == MATH_FLOOR ? 1 : function == MATH_CEIL ? 2 : function == MATH_TRUNC ? 3 : 0;
    const char *body =
        VSAY("__asm__(\"%sp%c $%d, %%1, %%0\" : \"=v\"(x) : \"v\"(x)); return x;",
             vectors->isa == LL_ISA_AVX512 ? "vrndscale" : "vround", dtype == LL_F32 ? 's' : 'd', 8 + mode);
    return vector_helper(vectors, math_info[function].text, dtype, VSAY("%s x", vector_type(vectors, dtype)), body);
}

/* It has more, but those miss whole results such as log10(1e7) in the last place. */
static const bool in_library[MATH_COUNT] = {
    [MATH_EXP] = true,  [MATH_EXPM1] = true, [MATH_LOG] = true,   [MATH_LOG1P] = true, [MATH_POW] = true,
    [MATH_SIN] = true,  [MATH_COS] = true,   [MATH_TAN] = true,   [MATH_ASIN] = true,  [MATH_ACOS] = true,
    [MATH_ATAN] = true, [MATH_ATAN2] = true, [MATH_SINH] = true,  [MATH_COSH] = true,  [MATH_TANH] = true,
    [MATH_ERF] = true,  [MATH_ERFC] = true,  [MATH_ASINH] = true, [MATH_ACOSH] = true, [MATH_ATANH] = true,
};

/* The GNU C library's vector form, where the process has one. */
static const char *library_helper(const Vectors *vectors, Math function, ll_dtype dtype) {
    if (!in_library[function]) return NULL;
    bool is_binary = math_info[function].operand_count == 2;
    const char *type = vector_type(vectors, dtype),
               *name = VSAY("%s%s", math_info[function].text, dtype == LL_F32 ? "f" : "");
    const char *symbol = VSAY("_ZGV%cN%d%s_%s", "bde"[vector_bytes(vectors, dtype) / 32], vectors -> lanes,
                              is_binary ? "vv" : "v", name);
    const char *parameters = is_binary ? VSAY("%s a, %s b", type, type) : VSAY("%s a", type);
    if (emitter_needs(vectors->emitter, symbol))
        text_printf(&vectors->emitter->helpers, "__attribute__((weak)) %s %s(%s);\n", type, symbol, parameters);
    const char *body =
        VSAY("if (%s) return %s(%s);\n  for (int l = 0; l < %d; l++) a[l] = __builtin_%s(%s);\n  return a;", symbol,
             symbol, is_binary ? "a, b" : "a", vectors->lanes, name, is_binary ? "a[l], b[l]" : "a[l]");
    return vector_helper(vectors, math_info[function].text, dtype, parameters, body);
}

const char *vector_math_helper(const Vectors *vectors, Math function, ll_dtype dtype) {
    bool has_instructions = fits_assembly(vectors, dtype);
    if (dtype == LL_F32 && bodies[function] && (has_instructions || (function != MATH_SIN && function != MATH_COS)))
        return vector_from_template(vectors, math_info[function].text, dtype, dtype, bodies[function]);
    if (!has_instructions) return NULL;
    if (function >= MATH_FLOOR && function <= MATH_RINT) return rounding_helper(vectors, function, dtype);
    if (function == MATH_ROUND) { /* adds the number just under a half, with x's sign */
        const char *type = vector_type(vectors, dtype), *bits = vector_type(vectors, bits_dtype(vectors, dtype));
        const char *body =
            VSAY("return %s(x + (%s)(((%s)x & (%s)%s) | (%s)%s));", rounding_helper(vectors, MATH_TRUNC, dtype), type,
                 bits, bits, vector_splat(vectors, dtype, "-0.0"), bits,
                 vector_splat(vectors, dtype, dtype == LL_F32 ? "0x1.fffffep-2" : "0x1.fffffffffffffp-2"));
        return vector_helper(vectors, "round", dtype, VSAY("%s x", type), body);
    }
    if (function != MATH_SQRT && function != MATH_RSQRT) return library_helper(vectors, function, dtype);
    const char *root = float_instruction(vectors, "vsqrt", dtype, 1);
    if (function == MATH_SQRT) return root;
    return vector_helper(vectors, "rsqrt", dtype, VSAY("%s x", vector_type(vectors, dtype)),
                         VSAY("return 1 / %s(x);", root));
}
