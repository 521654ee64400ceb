/* Spells operations on GNU C vectors. Each function returns an expression and defines the helpers that it calls.
 * Arguments may be evaluated twice. What C's operators do badly on x86 is inline assembly, which both GCC and Clang
 * take with no header. */
#pragma once

#include "compiler/emit/scalar.h"
#include "compiler/target/cpu/calls.h"

typedef struct {
    Emitter *emitter;
    ll_isa isa;
    int lanes;
    int mask_size; /* a vector of bools is signed integers of this size, each 0 or -1 */
} Vectors;

#define VSAY(...) arena_printf(vectors->emitter->arena, __VA_ARGS__)

static inline int vector_bytes(const Vectors *vectors, ll_dtype dtype) {
    return vectors->lanes * (dtype == LL_BOOL ? vectors->mask_size : (int)ll_dtype_size(dtype));
}
/* Whether such a vector fills an x86 register. */
static inline bool fits_assembly(const Vectors *vectors, ll_dtype dtype) {
    return vectors->isa != LL_ISA_PORTABLE && vector_bytes(vectors, dtype) >= 16;
}

/* As in x86's mnemonics. */
static inline char size_letter(ll_dtype dtype) { return "bw d   q"[ll_dtype_size(dtype) - 1]; }

/* basics.c */
const char *vector_type(const Vectors *vectors, ll_dtype dtype);
/* The signed integers of a type's size. */
ll_dtype bits_dtype(const Vectors *vectors, ll_dtype dtype);
const char *vector_splat(const Vectors *vectors, ll_dtype dtype, const char *scalar);
/* A comparison, as a mask of its operands' own size. */
const char *vector_compare(const Vectors *vectors, ll_dtype dtype, const char *left, const char *symbol,
                           const char *right);
const char *vector_iota(const Vectors *vectors, ll_dtype dtype);
const char *vector_helper_name(const Vectors *vectors, const char *stem, ll_dtype result);
/* Defines an inline helper once, and returns its name. */
const char *vector_helper(const Vectors *vectors, const char *stem, ll_dtype result, const char *parameters,
                          const char *body);
/* The helper for an x86 instruction on floats of one type, whose last operand wins a tie. Its suffix is added. */
const char *float_instruction(const Vectors *vectors, const char *mnemonic, ll_dtype dtype, int operand_count);
const char *vector_fma_helper(const Vectors *vectors, ll_dtype dtype);
/* The helper (mask, if true, if false), with a mask of the type's own size. */
const char *vector_blend_helper(const Vectors *vectors, ll_dtype dtype);
const char *vector_select(const Vectors *vectors, ll_dtype dtype, const char *mask, const char *if_true,
                          const char *if_false);
/* The helper that tells whether every lane of a mask of this type is set. */
const char *vector_all_helper(const Vectors *vectors, ll_dtype dtype);
/* Lane i gets lane i ^ distance. */
const char *vector_swap(const Vectors *vectors, ll_dtype dtype, const char *vector, int distance);
/* Lanes whose number lacks the bit `distance` come from `low`, and the others from `high`; swapped first if asked. */
const char *vector_merge(const Vectors *vectors, ll_dtype dtype, const char *low, const char *high, int distance,
                         bool swapped);
/* The first `count` lanes of `low`, and then lane i - shift of `high`. */
const char *vector_shift_in(const Vectors *vectors, ll_dtype dtype, const char *low, const char *high, int count,
                            int shift);

/* casts.c */
const char *vector_cast(const Vectors *vectors, ll_dtype from, ll_dtype to, const char *vector);
/* From u32 to u16, for numbers that fit. */
const char *vector_narrow(const Vectors *vectors, const char *vector);
/* A vector of bools as a mask for elements of this type. */
const char *vector_mask_for(const Vectors *vectors, ll_dtype dtype, const char *mask);

/* arithmetic.c: a pure operation, or null if it has to go lane by lane. */
const char *vector_operation(const Vectors *vectors, const Inst *inst, const char *const *operands);
const char *integer_extremum(const Vectors *vectors, ll_dtype dtype, bool is_min, const char *left, const char *right);

/* maths.c: the helper for a function, or null if it has to go lane by lane. */
const char *vector_math_helper(const Vectors *vectors, Math function, ll_dtype dtype);
/* The helper made from library.inc's pattern v_NAME, or null if there is none. */
const char *vector_from_pattern(const Vectors *vectors, const char *name, ll_dtype from, ll_dtype to);

/* memory.c. `mask` is a vector of bools, or null for all lanes. */
typedef struct {
    ll_dtype dtype;
    const char *first; /* the address of lane 0, or null if `offsets` holds whole addresses */
    const char *step;  /* in bytes */
    bool contiguous, maybe_contiguous, backwards, alternate;
    const char *live_count; /* if the mask is just the first so many lanes, which may be more than there are */
    const char *offsets;    /* a vector, or null */
    int offset_scale;
    bool overhang_is_safe; /* the lanes that are masked off may be read and written back */
} Access;

/* Statements that assign to `target`, which already holds the value for masked-off lanes. */
void emit_vector_load(const Vectors *vectors, const Access *access, const char *target, const char *mask);
void emit_vector_store(const Vectors *vectors, const Access *access, const char *value, const char *mask);
