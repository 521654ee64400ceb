/* Every difference between a kernel of upstream Triton and one of a program that asked for Ascend. They are differences
 * of definition; where Ascend's compiler departs from a kernel's source, both follow the source. */
#pragma once

#include "lowland/compiler.h"

// clang-format off
/*    field                      upstream  Ascend */
#define DIALECT_FIELDS(X) \
    X(counts_bools,              false,    true)  /* +, -, << and sums of bools are in int32 */ \
    X(joins_narrow_integers,     false,    true)  /* a name may be a narrow integer on one path and wider on another */ \
    X(dot_defaults_to_tf32,      true,     false) \
    X(tile_exchanges_in_order,   false,    true)  /* programs swap or compare-and-swap tiles in their order */ \
    X(int8_scales_are_exponents, false,    true)  /* in dot_scaled; otherwise a scale is biased by 127 */ \
    X(ilogb_gives_a_float,       false,    true)  \
    X(negates_by_subtracting,    false,    true)  /* so the negative of 0.0 is 0.0 */ \
    X(numbers_keep_their_type,   false,    true)  /* in comparisons, minimum, maximum, clamp and fma */ \
    X(widens_bf16,               false,    true)  /* in minimum, maximum, clamp and scans */ \
    X(fdiv_keeps_its_type,       false,    true)  /* otherwise it gives at least fp32 */ \
    X(cumprod_keeps_its_type,    false,    true)  /* otherwise narrow integers widen, as in a sum */ \
    X(returns_tensors,           false,    true)  /* otherwise a helper's constant result stays a constant */ \
    X(default_num_warps,         4,        32)    \
    X(default_num_stages,        3,        1)
// clang-format on

#define AS_DIALECT_FIELD(field, upstream, ascend) int field;
typedef struct {
    DIALECT_FIELDS(AS_DIALECT_FIELD)
} DialectRules;

enum { DIALECT_COUNT = LL_DIALECT_ASCEND + 1 };
extern const DialectRules dialect_rules[DIALECT_COUNT];
