/* The kernels that accumulate in float32 registers. The INLINE functions get constant types and operations, so each
 * switch in a loop folds away. */
#pragma once

enum { UNROLL = 4, QUANT_SPAN = 32, QUANT_VECTORS = QUANT_SPAN / LANES };

INLINE size_t width_of(ll_dtype dtype) { return dtype == LL_F32 ? 4 : 2; }

INLINE Floats load_floats(ll_dtype dtype, const unsigned char *source, size_t lanes) {
    if (dtype == LL_F32) {
        Floats floats = {0};
        memcpy(&floats, source, 4 * lanes);
        return floats;
    }
    Halves halves = {0};
    memcpy(&halves, source, 2 * lanes);
    return dtype == LL_F16 ? from_float16(halves) : (Floats)(widen(halves) << 16);
}

INLINE Words is_nan(Floats floats) { return (Words)(floats != floats); } // NOLINT(misc-redundant-expression)

INLINE Halves to_bfloat16(Floats floats) {
    Words bits = (Words)floats, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return narrow(choose(is_nan(floats), (Words){0} + 0x7fc00000, rounded) >> 16);
}

INLINE void store_floats(ll_dtype dtype, unsigned char *target, Floats floats, size_t lanes) {
    if (dtype == LL_F32) {
        memcpy(target, &floats, 4 * lanes);
        return;
    }
    Halves halves = dtype == LL_F16 ? to_float16(floats) : to_bfloat16(floats);
    memcpy(target, &halves, 2 * lanes);
}

INLINE Floats combine(ll_reduce_op op, Floats total, Floats next) {
    switch (op) {
    case LL_REDUCE_PRODUCT: return total * next;
    case LL_REDUCE_MIN: return (Floats)choose((Words)(next < total) | is_nan(next), (Words)next, (Words)total);
    case LL_REDUCE_MAX: return (Floats)choose((Words)(next > total) | is_nan(next), (Words)next, (Words)total);
    default: return total + next;
    }
}

INLINE Floats load_term(ll_dtype dtype, ll_reduce_op op, const Reducer *reducer, const Operand *operands, int index,
                        size_t element, size_t lanes) {
    Floats term = load_floats(dtype, (const unsigned char *)operands[index].values + element * width_of(dtype), lanes);
    return op == LL_REDUCE_PREMUL_SUM ? term * (float)reducer->factors[index] : term;
}

INLINE void reduce_vectors(ll_dtype dtype, ll_reduce_op op, const Reducer *reducer, Outputs outputs,
                           const Operand *operands, size_t first, size_t vectors, size_t lanes) {
    int operand_count = reducer->operand_count;
    Floats totals[UNROLL];
    for (size_t at = 0; at < vectors; at++)
        totals[at] = load_term(dtype, op, reducer, operands, 0, first + at * LANES, lanes);
    for (int index = 1; index < operand_count; index++)
        for (size_t at = 0; at < vectors; at++)
            totals[at] =
                combine(op, totals[at], load_term(dtype, op, reducer, operands, index, first + at * LANES, lanes));
    for (size_t at = 0; op == LL_REDUCE_AVG && at < vectors; at++) totals[at] /= (float)operand_count;
    for (int index = 0; index < outputs.count; index++) {
        unsigned char *output = outputs.buffers[index];
        for (size_t at = 0; at < vectors; at++)
            store_floats(dtype, output + (first + at * LANES) * width_of(dtype), totals[at], lanes);
    }
}

static void reduce_tail(const Reducer *reducer, Outputs outputs, const Operand *operands, size_t first, size_t count) {
    for (; first < count; first += LANES)
        reduce_vectors(reducer->dtype, reducer->op, reducer, outputs, operands, first, 1,
                       count - first < LANES ? count - first : LANES);
}

INLINE void reduce_body(ll_dtype dtype, ll_reduce_op op, const Reducer *reducer, Outputs outputs,
                        const Operand *operands, size_t count) {
    for (size_t first = 0; first < count; first += (size_t)UNROLL * LANES)
        reduce_vectors(dtype, op, reducer, outputs, operands, first, UNROLL, LANES);
}

INLINE void reduce_body_of(ll_dtype dtype, const Reducer *reducer, Outputs outputs, const Operand *operands,
                           size_t count) {
    switch (reducer->op) {
    case LL_REDUCE_PRODUCT: reduce_body(dtype, LL_REDUCE_PRODUCT, reducer, outputs, operands, count); break;
    case LL_REDUCE_MIN: reduce_body(dtype, LL_REDUCE_MIN, reducer, outputs, operands, count); break;
    case LL_REDUCE_MAX: reduce_body(dtype, LL_REDUCE_MAX, reducer, outputs, operands, count); break;
    case LL_REDUCE_AVG: reduce_body(dtype, LL_REDUCE_AVG, reducer, outputs, operands, count); break;
    case LL_REDUCE_PREMUL_SUM: reduce_body(dtype, LL_REDUCE_PREMUL_SUM, reducer, outputs, operands, count); break;
    default: reduce_body(dtype, LL_REDUCE_SUM, reducer, outputs, operands, count);
    }
}

static void reduce_floats(const Reducer *reducer, Outputs outputs, const Operand *operands, size_t count) {
    size_t body = count - count % ((size_t)UNROLL * LANES);
    switch (reducer->dtype) {
    case LL_F16: reduce_body_of(LL_F16, reducer, outputs, operands, body); break;
    case LL_BF16: reduce_body_of(LL_BF16, reducer, outputs, operands, body); break;
    default: reduce_body_of(LL_F32, reducer, outputs, operands, body);
    }
    reduce_tail(reducer, outputs, operands, body, count);
}

INLINE Floats decode(ll_quant_values format, const unsigned char *codes, const float *hifloat8) {
    switch (format) {
    case LL_QUANT_INT8: return load_int8(codes);
    case LL_QUANT_E5M2: return from_float16(load_sign_extended(codes) << 8);
    case LL_QUANT_E4M3: {
        /* Read as a float16 with the exponent's top bit clear, the value is 256 times too small. */
        Halves halves = (load_sign_extended(codes) << 7) & 0xbf80;
        return from_float16(halves | (Halves)((halves & 0x3f80) == 0x3f80)) * 256.0F;
    }
    default: return look_up(hifloat8, codes);
    }
}

INLINE float scale_at(ll_quant_scales format, const unsigned char *scales, size_t value) {
    float scale = 0;
    if (format == LL_SCALES_F32_PER_128) {
        memcpy(&scale, scales + value / 128 * sizeof scale, sizeof scale);
        return scale;
    }
    uint32_t exponent = scales[value / 32];
    /* With the top bit of the mantissa, exponent 0 gives 2^-127 and 255 gives NaN. */
    uint32_t bits = exponent << 23 | (exponent == 0 || exponent == 255 ? 1U << 22 : 0);
    memcpy(&scale, &bits, sizeof scale);
    return scale;
}

INLINE void sum_spans(ll_quant_values values, ll_quant_scales scales, const Reducer *reducer, unsigned char *output,
                      const Operand *operands, size_t count) {
    const float *hifloat8 = values == LL_QUANT_HIFLOAT8 ? hifloat8_values() : NULL;
    int operand_count = reducer->operand_count;
    ll_dtype dtype = reducer->dtype;
    for (size_t first = 0; first < count; first += QUANT_SPAN) {
        Floats totals[QUANT_VECTORS];
        for (size_t at = 0; at < QUANT_VECTORS; at++) totals[at] = -(Floats){0}; /* adding to -0 changes nothing */
        for (int index = 0; index < operand_count; index++) {
            const unsigned char *codes = (const unsigned char *)operands[index].values + first;
            float scale = scale_at(scales, operands[index].scales, first);
            for (size_t at = 0; at < QUANT_VECTORS; at++)
                totals[at] += decode(values, codes + at * LANES, hifloat8) * scale;
        }
        for (size_t at = 0; at < QUANT_VECTORS; at++)
            store_floats(dtype, output + (first + at * LANES) * width_of(dtype), totals[at], LANES);
    }
}

INLINE void sum_spans_of(ll_quant_values values, const Reducer *reducer, void *output, const Operand *operands,
                         size_t count) {
    if (reducer->quant.scales == LL_SCALES_F32_PER_128)
        sum_spans(values, LL_SCALES_F32_PER_128, reducer, output, operands, count);
    else
        sum_spans(values, LL_SCALES_E8M0_PER_32, reducer, output, operands, count);
}

static void sum_quantised(const Reducer *reducer, Outputs outputs, const Operand *operands, size_t blocks) {
    void *output = outputs.buffers[0];
    size_t count = blocks * reducer->unit_values;
    switch (reducer->quant.values) {
    case LL_QUANT_INT8: sum_spans_of(LL_QUANT_INT8, reducer, output, operands, count); break;
    case LL_QUANT_E4M3: sum_spans_of(LL_QUANT_E4M3, reducer, output, operands, count); break;
    case LL_QUANT_E5M2: sum_spans_of(LL_QUANT_E5M2, reducer, output, operands, count); break;
    default: sum_spans_of(LL_QUANT_HIFLOAT8, reducer, output, operands, count);
    }
}
