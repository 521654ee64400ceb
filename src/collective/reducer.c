#include <math.h>

#include "collective/group.h"

const Kernels *kernels_for(ll_isa isa) {
#if defined(__x86_64__)
    if (isa == LL_ISA_AVX512) return &avx512_kernels;
    if (isa == LL_ISA_AVX2) return &avx2_kernels;
#endif
    (void)isa;
    return &portable_kernels;
}

static bool is_defined_on(ll_reduce_op op, ll_dtype dtype) {
    bool is_float = ll_dtype_is_float(dtype);
    if (is_float && ll_dtype_size(dtype) == 1) return false;
    if (op == LL_REDUCE_PREMUL_SUM) return is_float;
    if (op == LL_REDUCE_AVG) return dtype != LL_BOOL;
    return !is_float || op < LL_REDUCE_AND;
}

ll_status reducer_plain(Reducer *reducer, const Kernels *kernels, int operand_count, ll_dtype dtype, ll_reduce_op op,
                        ll_error *error) {
    LL_TRY(check_span((ll_span){0}, dtype, error));
    if ((unsigned)op > LL_REDUCE_XOR) return ll_fail(error, LL_INVALID, "%d is not a reduce operation", op);
    if (!is_defined_on(op, dtype))
        return ll_fail(error, LL_UNSUPPORTED, "cannot reduce %s with %s", dtype_long_name(dtype), reduce_op_name(op));
    if (dtype == LL_BOOL && op == LL_REDUCE_SUM) op = LL_REDUCE_OR;
    size_t bytes = ll_dtype_size(dtype);
    *reducer = (Reducer){.kernel = ll_dtype_is_float(dtype) && bytes <= 4 ? kernels->floats : kernels->others,
                         .operand_count = operand_count,
                         .dtype = dtype,
                         .op = op,
                         .unit_values = 1,
                         .value_bytes = bytes,
                         .output_bytes = bytes};
    return LL_OK;
}

ll_status reducer_quantised(Reducer *reducer, const Kernels *kernels, int operand_count, ll_quant_format format,
                            size_t count, ll_error *error) {
    if ((unsigned)format.values > LL_QUANT_HIFLOAT8 || (unsigned)format.scales > LL_SCALES_E8M0_PER_32)
        return ll_fail(error, LL_INVALID, "values %d with scales %d is not a format", format.values, format.scales);
    if (format.output != LL_F16 && format.output != LL_BF16 && format.output != LL_F32)
        return ll_fail(error, LL_INVALID, "a quantised sum gives float16, bfloat16 or float32");
    bool float_scales = format.scales == LL_SCALES_F32_PER_128;
    size_t block = float_scales ? 128 : 32;
    if (count % block) return ll_fail(error, LL_INVALID, "%zu values are not whole blocks of %zu", count, block);
    *reducer = (Reducer){.kernel = kernels->quantised,
                         .operand_count = operand_count,
                         .dtype = format.output,
                         .quant = format,
                         .unit_values = block,
                         .value_bytes = block,
                         .scale_bytes = float_scales ? sizeof(float) : 1,
                         .output_bytes = block * ll_dtype_size(format.output)};
    return LL_OK;
}

ll_status reducer_check_buffers(const Reducer *reducer, const void *output, Operand input, size_t units,
                                ll_error *error) {
    size_t count = units * reducer->unit_values;
    LL_TRY(check_span((ll_span){(void *)output, count}, reducer->dtype, error));
    LL_TRY(check_span((ll_span){(void *)input.values, count}, reducer->dtype, error));
    return check_span((ll_span){(void *)input.scales, reducer->scale_bytes ? units : 0}, reducer->dtype, error);
}

/* A rank that flushes subnormals, or rounds another way, must still get the bits that the others get. */
#if defined(__x86_64__)
static const uint64_t NONSTANDARD_FLOAT_MODES = 0xe040; /* flush to zero, rounding, subnormals are zero */
static uint64_t float_control(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_control(uint64_t bits) { __builtin_ia32_ldmxcsr((unsigned)bits); }
#elif defined(__aarch64__)
static const uint64_t NONSTANDARD_FLOAT_MODES = 0x1c00000; /* flush to zero, rounding */
static uint64_t float_control(void) {
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
}
static void set_float_control(uint64_t bits) { __asm__ volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
static const uint64_t NONSTANDARD_FLOAT_MODES = 0;
static uint64_t float_control(void) { return 0; }
static void set_float_control(uint64_t bits) { (void)bits; }
#endif

void reducer_run(const Reducer *reducer, Outputs outputs, const Operand *operands, size_t units) {
    uint64_t control = float_control();
    if (control & NONSTANDARD_FLOAT_MODES) set_float_control(control & ~NONSTANDARD_FLOAT_MODES);
    reducer->kernel(reducer, outputs, operands, units);
    if (control & NONSTANDARD_FLOAT_MODES) set_float_control(control);
}

/* After the sign, a prefix gives the exponent's width. The exponent is a sign and a magnitude whose leading 1 is
 * implied; the mantissa takes what is left. */
static float decode_hifloat8(unsigned code) {
    unsigned bits = code & 0x7f;
    float sign = code & 0x80 ? -1.0F : 1.0F;
    if (bits == 0) return code ? NAN : 0.0F;
    if (bits == 0x6f) return sign * INFINITY;
    if (bits < 0x08) return ldexpf(sign, (int)bits - 23);
    int exponent_width = bits >= 0x20 ? (int)(bits >> 5) + 1 : bits >= 0x10;
    int mantissa_width = exponent_width > 2 ? 5 - exponent_width : 3;
    int exponent = 0;
    if (exponent_width) {
        unsigned field = bits >> mantissa_width, top = 1U << (exponent_width - 1);
        exponent = (int)(top | (field & (top - 1))) * (field & top ? -1 : 1);
    }
    unsigned one = 1U << mantissa_width;
    return ldexpf(sign * (float)(one | (bits & (one - 1))), exponent - mantissa_width);
}

static float hifloat8_table[256];

static void fill_hifloat8_table(void) {
    for (unsigned code = 0; code < 256; code++) hifloat8_table[code] = decode_hifloat8(code);
}

const float *hifloat8_values(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_hifloat8_table);
    return hifloat8_table;
}
