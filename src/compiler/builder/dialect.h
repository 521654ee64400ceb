/* Every difference between upstream Triton's results and Triton-Ascend's. docs/kernels.md has the same table. */
#pragma once

#include <stdbool.h>

// clang-format off
/*    rule                       upstream  Ascend */
#define DIALECT_RULES(X) \
    X(loads_bools_as_int8,       false,    true)  /* tagged as bools until the next operation */ \
    X(sum_widens_integers,       true,     false) /* from 8 and 16 bits to 32 */ \
    X(sum_obeys_dtype,           true,     false) \
    X(extremes_widen_integers,   true,     false) /* max and min, from 8 and 16 bits to int32 */ \
    X(not_is_bitwise,            false,    true)  /* on integers */ \
    X(dot_defaults_to_tf32,      true,     false) \
    X(tile_exchanges_in_order,   false,    true)  /* programs swap or compare-and-swap tiles in their order */ \
    X(arg_reduce_gives_position, false,    true)  /* a user's argmax or argmin ignores the indices it is given */ \
    X(int8_scales_are_exponents, false,    true)  /* in dot_scaled; otherwise a scale is biased by 127 */ \
    X(ilogb_gives_a_float,       false,    true)
// clang-format on

#define AS_RULE_FIELD(rule, upstream, ascend) bool rule;
typedef struct {
    DIALECT_RULES(AS_RULE_FIELD)
} DialectRules;
