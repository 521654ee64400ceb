#include "compiler/ir/numbers.h"

#include <math.h>
#include <string.h>

int64_t wrap_integer(ll_dtype dtype, uint64_t bits) {
    if (dtype == LL_BOOL) return (int64_t)(bits & 1);
    int spare = 64 - 8 * (int)ll_dtype_size(dtype);
    return ll_dtype_is_signed(dtype) ? (int64_t)(bits << spare) >> spare : (int64_t)(bits << spare >> spare);
}

int64_t integer_min(ll_dtype dtype) {
    return ll_dtype_is_signed(dtype) ? wrap_integer(dtype, UINT64_C(1) << (8 * ll_dtype_size(dtype) - 1)) : 0;
}

int64_t integer_max(ll_dtype dtype) { return wrap_integer(dtype, (uint64_t)integer_min(dtype) - 1); }

ll_dtype integer_dtype(int bytes, bool is_signed) {
    return (ll_dtype)((is_signed ? LL_I8 : LL_U8) + __builtin_ctz((unsigned)bytes));
}

NarrowFormat narrow_format(ll_dtype dtype) {
    switch (dtype) {
    case LL_F16: return (NarrowFormat){10, 15, 0x7bff, 0x7e00, .has_infinity = true};
    case LL_BF16: return (NarrowFormat){7, 127, 0x7f7f, 0x7fc0, .has_infinity = true};
    case LL_F8E5M2: return (NarrowFormat){2, 15, 0x7b, 0x7f, .has_infinity = true, .saturates = true};
    case LL_F8E4M3B15: return (NarrowFormat){3, 15, 0x7e, 0x7f, .saturates = true};
    default: return (NarrowFormat){3, 7, 0x7e, 0x7f, .saturates = true};
    }
}

static uint32_t sign_bit(ll_dtype dtype) { return 1U << (8 * ll_dtype_size(dtype) - 1); }

static int64_t narrow_to_bits(ll_dtype dtype, double number) {
    NarrowFormat format = narrow_format(dtype);
    if (isnan(number)) return format.nan;
    uint32_t overflow = format.largest + !format.saturates;
    double size = fabs(number), bits = overflow;
    if (!isinf(size)) {
        int exponent = size == 0 || ilogb(size) < 1 - format.bias ? 1 - format.bias : ilogb(size);
        /* The leading one lands in the exponent field, and so does a carry from rounding. */
        bits = rint(ldexp(size, format.mantissa_bits - exponent)) +
               ldexp(exponent + format.bias - 1, format.mantissa_bits);
    }
    return (bits > format.largest ? overflow : (uint32_t)bits) | (signbit(number) ? sign_bit(dtype) : 0);
}

static double narrow_from_bits(ll_dtype dtype, uint32_t bits) {
    NarrowFormat format = narrow_format(dtype);
    uint32_t magnitude = bits & (sign_bit(dtype) - 1), one = 1U << format.mantissa_bits;
    int field = (int)(magnitude / one);
    double size = ldexp(magnitude % one + (field ? one : 0), (field ? field : 1) - format.bias - format.mantissa_bits);
    if (magnitude > format.largest) size = format.has_infinity && magnitude == format.largest + 1 ? INFINITY : NAN;
    return bits & sign_bit(dtype) ? -size : size;
}

int64_t float_to_bits(ll_dtype dtype, double number) {
    if (dtype == LL_F64) {
        int64_t bits = 0;
        memcpy(&bits, &number, sizeof bits);
        return bits;
    }
    if (dtype != LL_F32) return narrow_to_bits(dtype, number);
    float single = (float)number;
    uint32_t bits = 0;
    memcpy(&bits, &single, sizeof bits);
    return bits;
}

double float_from_bits(ll_dtype dtype, int64_t bits) {
    if (dtype == LL_F64) {
        double number = 0;
        memcpy(&number, &bits, sizeof number);
        return number;
    }
    uint32_t low = (uint32_t)bits;
    if (dtype != LL_F32) return narrow_from_bits(dtype, low);
    float single = 0;
    memcpy(&single, &low, sizeof single);
    return single;
}

int64_t identity_bits(Op op, ll_dtype dtype) {
    bool is_float = ll_dtype_is_float(dtype);
    switch (op) {
    case OP_MUL: return is_float ? float_to_bits(dtype, 1) : 1;
    case OP_AND: return wrap_integer(dtype, UINT64_MAX);
    case OP_MIN: return is_float ? float_to_bits(dtype, NAN) : integer_max(dtype);
    case OP_MAX: return is_float ? float_to_bits(dtype, NAN) : integer_min(dtype);
    case OP_MIN_NAN: return float_to_bits(dtype, INFINITY);
    case OP_MAX_NAN: return float_to_bits(dtype, -INFINITY);
    default: return is_float ? float_to_bits(dtype, -0.0) : 0;
    }
}
