/* Each vector width that this processor runs, against scalar arithmetic written from the formats' definitions. */
#include <math.h>

#include "collective/reducer.h"
#include "ranks.h"

enum { MOST_OPERANDS = 5 };

typedef struct {
    int exponent_bits, mantissa_bits;
} Layout;
static const Layout FLOAT16 = {5, 10}, BFLOAT16 = {8, 7}, E5M2 = {5, 2}, E4M3 = {4, 3};

static float decode(Layout layout, unsigned bits) {
    int top = (1 << layout.exponent_bits) - 1, one = 1 << layout.mantissa_bits;
    int exponent = (int)(bits >> layout.mantissa_bits) & top, mantissa = (int)bits & (one - 1);
    float sign = bits >> (layout.exponent_bits + layout.mantissa_bits) ? -1.0F : 1.0F;
    bool has_infinity = layout.exponent_bits != E4M3.exponent_bits;
    if (exponent == top && has_infinity) return mantissa ? NAN : sign * INFINITY;
    if (exponent == top && mantissa == one - 1) return NAN;
    return ldexpf(sign * (float)(exponent ? one + mantissa : mantissa),
                  (exponent ? exponent : 1) - top / 2 - layout.mantissa_bits);
}

static double round_to(ll_dtype dtype, double value) {
    if (dtype == LL_F32 || dtype == LL_F64 || !isfinite(value) || value == 0) return value;
    Layout layout = dtype == LL_F16 ? FLOAT16 : BFLOAT16;
    int highest = (1 << (layout.exponent_bits - 1)) - 1, exponent = ilogb(value);
    double spacing = ldexp(1, (exponent < 1 - highest ? 1 - highest : exponent) - layout.mantissa_bits);
    double rounded = rint(value / spacing) * spacing;
    return fabs(rounded) >= ldexp(2, highest) ? rounded * INFINITY : rounded;
}

static uint64_t bits_at(const void *values, size_t width, size_t index) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)values + index * width, width);
    return bits;
}

static double float_at(ll_dtype dtype, const void *values, size_t index) {
    union {
        uint64_t bits;
        float single;
        double wide;
    } value = {bits_at(values, ll_dtype_size(dtype), index)};
    if (dtype == LL_F32 || dtype == LL_F64) return dtype == LL_F32 ? value.single : value.wide;
    return decode(dtype == LL_F16 ? FLOAT16 : BFLOAT16, (unsigned)value.bits);
}

static __int128 integer_at(ll_dtype dtype, const void *values, size_t index) {
    size_t width = ll_dtype_size(dtype);
    __int128 value = bits_at(values, width, index), range = (__int128)1 << 8 * width;
    return ll_dtype_is_signed(dtype) && value >= range / 2 ? value - range : value;
}

static bool same(double first, double second) {
    return isnan(first) ? isnan(second) : first == second && !signbit(first) == !signbit(second);
}

/* One operation on floats, done in double and rounded, is exactly the float operation. */
static double accumulated(const Reducer *reducer, double value) {
    return reducer->dtype == LL_F64 ? value : (float)value;
}

static double expected_float(const Reducer *reducer, const Operand *operands, size_t at) {
    ll_reduce_op op = reducer->op;
    double total = 0;
    for (int index = 0; index < reducer->operand_count; index++) {
        double next = float_at(reducer->dtype, operands[index].values, at);
        if (op == LL_REDUCE_PREMUL_SUM) next = accumulated(reducer, next * reducer->factors[index]);
        if (index == 0 || isnan(next))
            total = next;
        else if (op == LL_REDUCE_MIN || op == LL_REDUCE_MAX)
            total = (op == LL_REDUCE_MIN ? next < total : next > total) ? next : total;
        else
            total = accumulated(reducer, op == LL_REDUCE_PRODUCT ? total * next : total + next);
    }
    return round_to(reducer->dtype, op == LL_REDUCE_AVG ? accumulated(reducer, total / reducer->operand_count) : total);
}

static uint64_t expected_integer(ll_dtype dtype, ll_reduce_op op, const Operand *operands, int count, size_t at) {
    __int128 total = integer_at(dtype, operands[0].values, at);
    for (int index = 1; index < count; index++) {
        __int128 next = integer_at(dtype, operands[index].values, at);
        switch (op) {
        case LL_REDUCE_PRODUCT: total = (uint64_t)total * (uint64_t)next; break;
        case LL_REDUCE_MIN: total = next < total ? next : total; break;
        case LL_REDUCE_MAX: total = next > total ? next : total; break;
        case LL_REDUCE_AND: total &= next; break;
        case LL_REDUCE_OR: total |= next; break;
        case LL_REDUCE_XOR: total ^= next; break;
        default: total += next;
        }
    }
    if (op == LL_REDUCE_AVG) total /= count;
    return dtype == LL_BOOL ? total != 0 : bits_at(&total, ll_dtype_size(dtype), 0);
}

static void free_operands(Operand *operands) {
    for (int index = 0; index < MOST_OPERANDS; index++) {
        free((void *)operands[index].values);
        free((void *)operands[index].scales);
    }
}

static bool check_plain(const Kernels *kernels, ll_dtype dtype, ll_reduce_op op, int operand_count, size_t count) {
    static const double factors[MOST_OPERANDS] = {0.75, -3, 1, 0.001953125, 7};
    Reducer reducer;
    if (reducer_plain(&reducer, kernels, operand_count, dtype, op, NULL) != LL_OK) return false;
    reducer.factors = factors;
    size_t width = ll_dtype_size(dtype);
    Operand operands[MOST_OPERANDS] = {0};
    for (int index = 0; index < MOST_OPERANDS; index++) {
        unsigned char *values = random_bytes(count * width, 1000 * count + (size_t)index);
        for (size_t at = 0; dtype == LL_BOOL && at < count * width; at++) values[at] &= 1;
        operands[index].values = values;
    }
    unsigned char *output = random_bytes(count * width, 0);
    reducer_run(&reducer, (Outputs){(void *[]){output}, 1}, operands, count);
    for (size_t at = 0; at < count; at++)
        CHECK(ll_dtype_is_float(dtype)
                  ? same(float_at(dtype, output, at), expected_float(&reducer, operands, at))
                  : bits_at(output, width, at) == expected_integer(dtype, op, operands, operand_count, at));
    free(output);
    free_operands(operands);
    return true;
}

static float dequantised(ll_quant_format format, Operand operand, size_t at) {
    unsigned code = (unsigned)bits_at(operand.values, 1, at);
    float values[] = {(int8_t)code, decode(E4M3, code), decode(E5M2, code), hifloat8_values()[code]};
    if (format.scales == LL_SCALES_F32_PER_128)
        return values[format.values] * (float)float_at(LL_F32, operand.scales, at / 128);
    int exponent = (int)bits_at(operand.scales, 1, at / 32);
    return values[format.values] * (exponent == 255 ? NAN : ldexpf(1, exponent - 127));
}

static void check_quantised(const Kernels *kernels, ll_quant_format format, int operand_count) {
    enum { COUNT = 256 * 32 };
    Reducer reducer;
    CHECK(reducer_quantised(&reducer, kernels, operand_count, format, COUNT, NULL) == LL_OK);
    Operand operands[MOST_OPERANDS] = {0};
    for (int index = 0; index < operand_count; index++) {
        unsigned char *scales = random_bytes(COUNT / 32, (uint64_t)index);
        /* Alone, an operand has every exponent; in a sum they are close, so that each term counts. */
        for (size_t at = 0; at < COUNT / 32; at++) {
            if (format.scales == LL_SCALES_E8M0_PER_32)
                scales[at] = operand_count == 1 ? at : 120U + scales[at] % 8;
            else if (at % 4 == 3 && operand_count > 1)
                scales[at] = 0x3c + scales[at] % 4;
        }
        operands[index] = (Operand){random_bytes(COUNT, 50 + (uint64_t)index), scales};
    }
    unsigned char *output = random_bytes(COUNT * ll_dtype_size(format.output), 0);
    reducer_run(&reducer, (Outputs){(void *[]){output}, 1}, operands, COUNT / reducer.unit_values);
    for (size_t at = 0; at < COUNT; at++) {
        float total = dequantised(format, operands[0], at);
        for (int index = 1; index < operand_count; index++) total += dequantised(format, operands[index], at);
        CHECK(same(float_at(format.output, output, at), round_to(format.output, total)));
    }
    free(output);
    free_operands(operands);
}

static void check_hifloat8(void) {
    const float *values = hifloat8_values();
    CHECK(values[0] == 0 && isnan(values[0x80]) && values[0x6f] == INFINITY && values[0xef] == -INFINITY);
    CHECK(values[0x01] == 0x1p-22F && values[0x07] == 0x1p-16F && values[0x7e] == 0x1p-15F && values[0x6e] == 0x1p15F);
    CHECK(values[0x08] == 1 && values[0x0f] == 1.875F && values[0x10] == 2 && values[0x18] == 0.5F);
    CHECK(values[0x20] == 4 && values[0x3f] == 0.234375F && values[0x40] == 16 && values[0x4f] == 224);
    for (int code = 1; code < 128; code++) {
        CHECK(values[code + 128] == -values[code]);
        for (int other = 0; other < code; other++) CHECK(values[other] != values[code]);
    }
}

int main(void) {
    check_hifloat8();
    for (ll_isa isa = LL_ISA_PORTABLE; isa <= ll_cpu_isa(); isa++) {
        fprintf(stderr, "%s\n", ll_isa_name(isa));
        const Kernels *kernels = kernels_for(isa);
        int defined = 0;
        for (ll_dtype dtype = 0; dtype < LL_DTYPE_COUNT; dtype++) {
            for (ll_reduce_op op = 0; op <= LL_REDUCE_XOR; op++) {
                defined += check_plain(kernels, dtype, op, 2, 3001);
                for (int operands = 1; operands <= MOST_OPERANDS; operands++)
                    check_plain(kernels, dtype, op, operands, 41 * (size_t)operands - 38);
            }
        }
        CHECK(defined == 7 + 8 * 8 + 4 * 6);                        /* bool, the integers, the floats */
        check_plain(kernels, LL_F16, LL_REDUCE_PRODUCT, 2, 200000); /* enough to meet ties, subnormals and overflow */
        for (int index = 0; index < 4 * 2 * 3; index++) {
            ll_quant_format format = {index % 4, index / 4 % 2, LL_F16 + index / 8};
            check_quantised(kernels, format, 1);
            check_quantised(kernels, format, 3);
        }
    }
    return 0;
}
