/* The operations of ll_build. A row's function gets its variant, and operands that fit its signature:
 * x a value or a number, h any value, variable or region, i an integer, t an element, s a string,
 * n a list of integers, l a list of values or numbers. A capital letter also takes none. */
#pragma once

#include "compiler/frontend/builder.h"

enum { CAST_NEAREST, CAST_TOWARD_ZERO, CAST_SATURATING };

// clang-format off
/*    name               function          variant           signature */
#define BUILDER_OPERATIONS(X) \
    X("add",             build_arithmetic, OP_ADD,           "xx") \
    X("sub",             build_arithmetic, OP_SUB,           "xx") \
    X("mul",             build_arithmetic, OP_MUL,           "xx") \
    X("truediv",         build_truediv,    0,                "xx") \
    X("fdiv",            build_fdiv,       0,                "xx") \
    X("floordiv",        build_division,   OP_DIV,           "xx") \
    X("mod",             build_division,   OP_REM,           "xx") \
    X("and",             build_bitwise,    OP_AND,           "xx") \
    X("or",              build_bitwise,    OP_OR,            "xx") \
    X("xor",             build_bitwise,    OP_XOR,           "xx") \
    X("shl",             build_bitwise,    OP_SHL,           "xx") \
    X("shr",             build_bitwise,    OP_SHR,           "xx") \
    X("eq",              build_compare,    OP_EQ,            "xx") \
    X("ne",              build_compare,    OP_NE,            "xx") \
    X("lt",              build_compare,    OP_LT,            "xx") \
    X("le",              build_compare,    OP_LE,            "xx") \
    X("gt",              build_mirrored,   OP_LT,            "xx") \
    X("ge",              build_mirrored,   OP_LE,            "xx") \
    X("logical_and",     build_logical,    OP_AND,           "xx") \
    X("logical_or",      build_logical,    OP_OR,            "xx") \
    X("minimum",         build_choice,     OP_MIN,           "xx") \
    X("maximum",         build_choice,     OP_MAX,           "xx") \
    X("minimum_nan",     build_choice,     OP_MIN_NAN,       "xx") \
    X("maximum_nan",     build_choice,     OP_MAX_NAN,       "xx") \
    X("clamp",           build_clamp,      false,            "xxx") \
    X("clamp_nan",       build_clamp,      true,             "xxx") \
    X("umulhi",          build_umulhi,     0,                "xx") \
    X("neg",             build_neg,        0,                "x") \
    X("invert",          build_invert,     0,                "x") \
    X("not",             build_not,        0,                "x") \
    X("abs",             build_abs,        0,                "x") \
    X("truth",           build_truth,      0,                "x") \
    X("where",           build_where,      0,                "xxx") \
    X("fma",             build_fma,        0,                "xxx") \
    X("math",            build_math,       0,                "sl") \
    X("value",           build_value,      0,                "x") \
    X("promote",         build_promote,    0,                "xx") \
    X("cast",            build_cast,       CAST_NEAREST,     "xt") \
    X("cast_rtz",        build_cast,       CAST_TOWARD_ZERO, "xt") \
    X("cast_saturating", build_cast,       CAST_SATURATING,  "xt") \
    X("bitcast",         build_bitcast,    0,                "xt") \
    X("param",           build_param,      0,                "ti") \
    X("program_id",      build_grid,       OP_PROGRAM_ID,    "i") \
    X("num_programs",    build_grid,       OP_NUM_PROGRAMS,  "i") \
    X("arange",          build_arange,     0,                "ii") \
    X("full",            build_full,       0,                "nxt") \
    X("broadcast",       build_broadcast,  0,                "xx") \
    X("broadcast_to",    build_stretch,    0,                "xn") \
    X("reshape",         build_reshape,    0,                "xn") \
    X("permute",         build_permute,    0,                "xn") \
    X("flip",            build_flip,       0,                "xi") \
    X("cat",             build_cat,        0,                "xxi") \
    X("gather",          build_gather,     0,                "xxi") \
    X("slice",           build_slice,      0,                "xlnn") \
    X("insert",          build_insert,     0,                "xxln") \
    X("load",            build_load,       false,            "xXX") \
    X("load_volatile",   build_load,       true,             "xXX") \
    X("store",           build_store,      0,                "xXx") \
    X("atomic",          build_atomic,     false,            "sxXx") \
    X("atomic_system",   build_atomic,     AMONG_PROCESSES,  "sxXx") \
    X("atomic_relaxed",  build_atomic,     RELAXED,          "sxXx") \
    X("cas",             build_cas,        0,                "xxx") \
    X("asm",             build_asm,        0,                "sl") \
    X("barrier",         build_bare,       OP_BARRIER,       "") \
    X("sum",             build_sum,        0,                "xiT") \
    X("max",             build_extreme,    OP_MAX,           "xi") \
    X("min",             build_extreme,    OP_MIN,           "xi") \
    X("max_nan",         build_extreme,    OP_MAX_NAN,       "xi") \
    X("min_nan",         build_extreme,    OP_MIN_NAN,       "xi") \
    X("argmax",          build_position,   OP_MAX,           "xi") \
    X("argmin",          build_position,   OP_MIN,           "xi") \
    X("xor_sum",         build_bit_sum,    OP_XOR,           "xi") \
    X("or_sum",          build_bit_sum,    OP_OR,            "xi") \
    X("cumsum",          build_cumsum,     0,                "xiiT") \
    X("cumprod",         build_cumprod,    0,                "xii") \
    X("sort",            build_sort,       0,                "xii") \
    X("histogram",       build_histogram,  0,                "xiX") \
    X("dot",             build_dot,        0,                "xxXts") \
    X("fold",            build_combining,  OP_FOLD,          "li") \
    X("scan",            build_combining,  OP_SCAN,          "lii") \
    X("argument",        build_argument,   0,                "hi") \
    X("yield",           build_yield,      0,                "hl") \
    X("result",          build_result,     0,                "hi") \
    X("is_arg_reduce",   build_is_arg,     0,                "h") \
    X("var",             build_var,        0,                "x") \
    X("get",             build_get,        0,                "h") \
    X("set",             build_set,        0,                "hx") \
    X("if",              build_if,         0,                "x") \
    X("else",            build_bare,       OP_ELSE,          "") \
    X("for",             build_for,        0,                "xxx") \
    X("loop",            build_bare,       OP_LOOP,          "") \
    X("block",           build_bare,       OP_BLOCK,         "") \
    X("leave",           build_leave,      0,                "h") \
    X("end",             build_bare,       OP_END,           "") \
    X("return",          build_bare,       OP_RETURN,        "") \
    X("assert",          build_assert,     0,                "x") \
    X("print",           build_print,      0,                "sil")
// clang-format on

typedef Value BuildFunction(Builder *builder, int variant, const ll_operand *operands);
#define NO_VARIANT __attribute__((unused)) int variant
#define NO_OPERANDS __attribute__((unused)) const ll_operand *operands
#define AS_BUILD_DECLARATION(name, function, variant, signature) BuildFunction function;
BUILDER_OPERATIONS(AS_BUILD_DECLARATION)
