/* The kernel for integers, bool and float64: plain loops over a block that stays in the first-level cache. */
#pragma once

#include <math.h>

enum { BLOCK_BYTES = 2048 };

/* Sets each `total`, of `type`, to `expression` of it and `next`. */
#define FOLD(type, expression)                                                                                         \
    for (size_t at = 0; at < bytes; at += sizeof(type)) {                                                              \
        type total, next;                                                                                              \
        memcpy(&total, totals + at, sizeof total);                                                                     \
        memcpy(&next, operand + at, sizeof next);                                                                      \
        total = (type)(expression);                                                                                    \
        memcpy(totals + at, &total, sizeof total);                                                                     \
    }

/* `prefix` is int or uint. */
#define FOLD_INTEGERS(prefix, expression)                                                                              \
    switch (width) {                                                                                                   \
    case 1: FOLD(prefix##8_t, expression) break;                                                                       \
    case 2: FOLD(prefix##16_t, expression) break;                                                                      \
    case 4: FOLD(prefix##32_t, expression) break;                                                                      \
    default: FOLD(prefix##64_t, expression)                                                                            \
    }

static void fold_integers(ll_reduce_op op, size_t width, bool is_signed, unsigned char *restrict totals,
                          const unsigned char *restrict operand, size_t bytes) {
    if (op == LL_REDUCE_SUM) FOLD_INTEGERS(uint, total + next)
    if (op == LL_REDUCE_PRODUCT) FOLD_INTEGERS(uint, 1U * total * next)
    if (op == LL_REDUCE_MIN && is_signed) FOLD_INTEGERS(int, next < total ? next : total)
    if (op == LL_REDUCE_MIN && !is_signed) FOLD_INTEGERS(uint, next < total ? next : total)
    if (op == LL_REDUCE_MAX && is_signed) FOLD_INTEGERS(int, next > total ? next : total)
    if (op == LL_REDUCE_MAX && !is_signed) FOLD_INTEGERS(uint, next > total ? next : total)
    if (op == LL_REDUCE_AND) FOLD(uint8_t, total & next)
    if (op == LL_REDUCE_OR) FOLD(uint8_t, total | next)
    if (op == LL_REDUCE_XOR) FOLD(uint8_t, total ^ next)
}

/* The first operand is in `totals` already, and is only scaled. */
static void fold_doubles(const Reducer *reducer, int index, unsigned char *restrict totals,
                         const unsigned char *restrict operand, size_t bytes) {
    ll_reduce_op op = reducer->op;
    double factor = op == LL_REDUCE_PREMUL_SUM ? reducer->factors[index] : 1, count = reducer->operand_count;
    if (index == 0) {
        if (op == LL_REDUCE_PREMUL_SUM) FOLD(double, next *factor)
        return;
    }
    if (op == LL_REDUCE_PRODUCT)
        FOLD(double, total *next)
    else if (op == LL_REDUCE_MIN)
        FOLD(double, next < total || isnan(next) ? next : total)
    else if (op == LL_REDUCE_MAX)
        FOLD(double, next > total || isnan(next) ? next : total)
    else if (op == LL_REDUCE_AVG && index + 1 == reducer->operand_count)
        FOLD(double, (total + next) / count)
    else
        FOLD(double, total + next * factor)
}

INLINE void average_integers(size_t width, const Reducer *reducer, unsigned char *totals, const Operand *operands,
                             size_t offset, size_t bytes) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a narrow integer is the start of a wide one");
    uint64_t sign = ll_dtype_is_signed(reducer->dtype) ? (uint64_t)1 << (8 * width - 1) : 0;
    for (size_t at = 0; at < bytes; at += width) {
        __int128 total = 0;
        for (int index = 0; index < reducer->operand_count; index++) {
            uint64_t bits = 0;
            memcpy(&bits, (const unsigned char *)operands[index].values + offset + at, width);
            total += (__int128)(bits ^ sign) - sign;
        }
        total = width < 8 ? (int64_t)total / reducer->operand_count : total / reducer->operand_count;
        memcpy(totals + at, &total, width);
    }
}

static void reduce_block(const Reducer *reducer, unsigned char *totals, const Operand *operands, size_t offset,
                         size_t bytes) {
    size_t width = reducer->value_bytes;
    if (reducer->op == LL_REDUCE_AVG && reducer->dtype != LL_F64) {
        switch (width) {
        case 1: average_integers(1, reducer, totals, operands, offset, bytes); return;
        case 2: average_integers(2, reducer, totals, operands, offset, bytes); return;
        case 4: average_integers(4, reducer, totals, operands, offset, bytes); return;
        default: average_integers(8, reducer, totals, operands, offset, bytes); return;
        }
    }
    for (int index = 0; index < reducer->operand_count; index++) {
        const unsigned char *operand = (const unsigned char *)operands[index].values + offset;
        if (index == 0) memcpy(totals, operand, bytes);
        if (reducer->dtype == LL_F64)
            fold_doubles(reducer, index, totals, operand, bytes);
        else if (index > 0)
            fold_integers(reducer->op, width, ll_dtype_is_signed(reducer->dtype), totals, operand, bytes);
    }
}

static void reduce_others(const Reducer *reducer, Outputs outputs, const Operand *operands, size_t count) {
    _Alignas(64) unsigned char totals[BLOCK_BYTES];
    size_t end = count * reducer->value_bytes;
    for (size_t offset = 0; offset < end; offset += BLOCK_BYTES) {
        size_t bytes = end - offset < BLOCK_BYTES ? end - offset : BLOCK_BYTES;
        reduce_block(reducer, totals, operands, offset, bytes);
        for (int index = 0; index < outputs.count; index++)
            memcpy((unsigned char *)outputs.buffers[index] + offset, totals, bytes);
    }
}
