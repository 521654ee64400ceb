/* Constants as the IR holds them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "compiler/ir/ops.h"
#include "lowland/dtype.h"

static inline int64_t least(int64_t left, int64_t right) { return left < right ? left : right; }
static inline int64_t most(int64_t left, int64_t right) { return left > right ? left : right; }

/* Wraps to the type's width, then extends by its signedness. */
int64_t wrap_integer(ll_dtype dtype, uint64_t bits);
int64_t integer_min(ll_dtype dtype);
int64_t integer_max(ll_dtype dtype);
ll_dtype integer_dtype(int bytes, bool is_signed);

typedef struct {
    int mantissa_bits, bias;
    uint32_t largest, nan; /* as bits */
    bool has_infinity, saturates;
} NarrowFormat;

/* Of a float type narrower than f32. */
NarrowFormat narrow_format(ll_dtype dtype);
/* Rounds to nearest even. */
int64_t float_to_bits(ll_dtype dtype, double number);
double float_from_bits(ll_dtype dtype, int64_t bits);

/* See ir_identity. */
int64_t identity_bits(Op op, ll_dtype dtype);
