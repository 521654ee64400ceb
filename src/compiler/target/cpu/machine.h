/* What one kind of processor has. Its table says which operations on vectors it does better than C's operators. */
#pragma once

#include "compiler/target/cpu/cpu.h"

enum { MAX_LANES = 64 };

#define BIT(number) (UINT64_C(1) << (number))
#define FLOATS (BIT(LL_F32) | BIT(LL_F64))

/* For an operation on at least 16 bytes of these dtypes, or any cast: one intrinsic, or else a rewrite. That may give
 * 0, and leave the operation to C. */
typedef struct {
    Op op;
    uint64_t dtypes;
    Op intrinsic;
    Rule *rewrite;
    uint64_t functions; /* of `math` */
} Choice;

typedef struct Machine {
    int vector_bytes;
    int accumulators;            /* how many registers the sums of a product may take */
    const Choice *choices;       /* ended by a row of zeros */
    const struct Machine *older; /* whose choices come next */
} Machine;

extern const Machine x86_avx2, x86_avx512, arm_neon;

const Machine *machine_of(const Function *code);
const Choice *find_choice(const Function *code, Op op, Math function, const Type *type);
/* Whether this scalar instruction can be done on so many lanes at once. */
bool has_vector_form(const Function *code, const Inst *inst, int lanes);

/* For rewrites: adds an instruction that needs selecting itself. */
#define SELECTED(code, ...) select_for_cpu(code, (Inst){.op = __VA_ARGS__})
/* A mask as integers of this size, or with 0 of the size that it has at hand. */
Value mask_bits(Function *code, Value mask, int size);
Value lane_numbers(Function *code, const Type *type);
/* Lane i gets lane i ^ flip: of `high` if i has a bit of `from_high`, and otherwise of `low`. */
Value merge_lanes(Function *code, Value low, Value high, int from_high, int flip);
/* All lanes, from consecutive addresses. */
Value load_whole(Function *code, Value address, const Type *type);
Value store_whole(Function *code, Value address, Value vector);
