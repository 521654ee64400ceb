/* Builds a kernel under Triton's type rules, or parses its IR, and compiles it to source for ll_kernel_load. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lowland/dtype.h"
#include "lowland/error.h"
#include "lowland/source.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One kernel. Every string and shape that it gives out lasts until it is freed. One thread may use it at a time. */
typedef struct ll_builder ll_builder;

/* Whose definitions a kernel gets where the two differ: see the table in docs/reference/kernels.md. */
typedef enum { LL_DIALECT_UPSTREAM, LL_DIALECT_ASCEND } ll_dialect;

ll_status ll_builder_new(const char *name, ll_dialect dialect, ll_builder **builder, ll_error *error);
/* From the text that ll_builder_print gives. */
ll_status ll_builder_parse(const char *name, const char *text, ll_builder **builder, ll_error *error);
void ll_builder_free(ll_builder *builder);
/* A scalar, a tile, a variable or a region. Never 0. */
typedef uint32_t ll_value;

typedef struct {
    ll_dtype dtype; /* of the element, or of what it finally points to */
    int pointer_depth;
} ll_element;

typedef enum {
    LL_OPERAND_NONE,
    LL_OPERAND_VALUE,
    /* A number takes the type of the tile that it meets, as a Python scalar does. */
    LL_OPERAND_BOOL,
    LL_OPERAND_INT,
    LL_OPERAND_LARGE_INT, /* 2^63 or more: `integer` holds its bits */
    LL_OPERAND_FLOAT,
    LL_OPERAND_ELEMENT,
    LL_OPERAND_STRING,
    LL_OPERAND_LIST,
} ll_operand_kind;

typedef struct ll_operand {
    ll_operand_kind kind;
    uint32_t count; /* of a list's items */
    union {
        ll_value value;
        int64_t integer;
        double real;
        ll_element element;
        const char *string;
        const struct ll_operand *items;
    } as;
} ll_operand;

/* Adds one operation. `result` gets 0 if it has none. A mistake gives LL_BAD_KERNEL with `site`, the caller's own
 * number for a place in its source, and the builder stays usable.
 *
 * Operands: x y z are values or numbers, [x] may be none, i j are integers, t is an element, s a string, (..) a list.
 *
 *   param t i                 the next argument slot, known to be a multiple of i
 *   value x                   program_id i        num_programs i        arange i j        full (i..) x t
 *   add sub mul truediv floordiv mod and or xor shl shr eq ne lt le gt ge logical_and logical_or: x y
 *   minimum maximum minimum_nan maximum_nan umulhi fdiv: x y
 *   neg invert not abs truth: x
 *   where fma clamp clamp_nan: x y z              math s (x..)          s is named as in C's maths library
 *   cast cast_rtz cast_saturating bitcast: x t
 *   promote x y               x in the type and shape of x + y
 *   broadcast x y             x in the shape of x + y
 *   broadcast_to reshape permute: x (i..)
 *   flip x i                  cat x y i           gather x y i
 *   slice x (y..) (i..) (j..)                     offsets, sizes, strides
 *   insert x y (z..) (j..)                        y into x; offsets, strides
 *   load load_volatile: x [y] [z]                 pointer, mask, other
 *   store x [y] z             atomic s x [y] z    cas x y z             barrier
 *   atomic_system s x [y] z   for a tile in memory that other processes change too
 *   atomic_relaxed s x [y] z  need not order other accesses
 *   sum x i [t]               cumsum x i j [t]    cumprod x i j         axis; j is 1 to start from the far end
 *   max min max_nan min_nan argmax argmin xor_sum or_sum: x i
 *   sort x i j                j is 1 if descending
 *   histogram x i [y]         dot x y [z] t s     z accumulates; s is a precision, or empty
 *   fold (x..) i              scan (x..) i j      argument region i     yield region (x..)    result region i
 *   is_arg_reduce region      a constant: whether a closed fold keeps the larger or smaller value with its index
 *   var x                     get variable        set variable x
 *   if x    else    for x y z    loop    block    leave region    end    return
 *   assert x                  print s i (x..)     i is 1 for hexadecimal */
ll_status ll_build(ll_builder *builder, uint32_t site, const char *operation, const ll_operand *operands, size_t count,
                   ll_value *result, ll_error *error);

typedef struct {
    ll_element element;
    int rank;
    const int32_t *shape;
    ll_operand constant; /* the number that a scalar is known to be, or none */
} ll_value_info;

/* False if `value` is not a scalar, a tile or a variable. */
bool ll_builder_describe(const ll_builder *builder, ll_value value, ll_value_info *info);

/* Values from the mark on were built after it. Rewinding forgets them. */
uint32_t ll_builder_mark(const ll_builder *builder);
void ll_builder_rewind(ll_builder *builder, uint32_t mark);

ll_status ll_builder_print(ll_builder *builder, const char **text, ll_error *error);

typedef struct {
    const char *file; /* or null */
    int line;
} ll_place;

typedef struct {
    ll_target target;
    bool plain;    /* the unfused scalar lowering, which is the oracle for the fast one */
    int num_warps; /* a hint, or 0 */
    /* Where each site is. If given, the code is explained, and a CPU's carries those lines for debuggers and profilers.
     */
    const ll_place *places;
    uint32_t place_count;
    bool shares_memory; /* CPU: other processes may change what its atomics do, so each is as `atomic_system` */
    bool keeps_stages;  /* the result has the IR after each pass */
} ll_compile_options;

enum {
    LL_USE_VALUE = 1,  /* the kernel needs the argument at all */
    LL_USE_READS = 2,  /* it may load through it, or use an atomic */
    LL_USE_WRITES = 4, /* it may store through it, or use an atomic */
};

/* An argument whose address the kernel stores or turns into an integer has the uses of all its accesses. */
typedef struct {
    const uint8_t *slots; /* LL_USE_ bits for each argument */
    uint8_t elsewhere;    /* of addresses loaded from memory or made from integers, which may lie in any argument */
} ll_memory_uses;

typedef struct {
    const char *pass, *ir;
} ll_stage;

typedef struct {
    ll_source source;
    const char *optimised_ir, *lowered_ir;
    const char *explanation; /* null, or lines of a site, the form that its code took and why, with tabs between */
    uint64_t private_slots;  /* CPU: a bit for each argument whose atomics are atomic only within this process */
    ll_memory_uses uses;
    const ll_stage *stages;
    uint32_t stage_count;
} ll_compiled;

ll_status ll_builder_compile(ll_builder *builder, const ll_compile_options *options, ll_compiled *compiled,
                             ll_error *error);

#ifdef __cplusplus
}
#endif
