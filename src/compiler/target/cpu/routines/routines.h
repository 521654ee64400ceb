/* Writes the routines of calls.h, each for the constants of its call and the width of the processor's vectors. */
#pragma once

#include "compiler/target/cpu/calls.h"
#include "compiler/target/cpu/machine.h"

typedef struct {
    Function *code;
    uint32_t count;
    Value at[DOT_MAX_OPERANDS];          /* the call's operands: i64s, and pointers to bytes */
    int numbers[DOT_MAX_OPERANDS];       /* those that are constants */
    const Type *types[DOT_MAX_OPERANDS]; /* as the call has them */
    Value fetched[2];                    /* of a product: variables that count the rows of each block to prefetch */
} Routine;

static inline Value open_range(Function *code, int64_t first, int64_t end, int64_t step) {
    return IR(code, OP_STEPS, OPERANDS(ir_i64(code, first), ir_i64(code, end), ir_i64(code, step)));
}
static inline Value advanced(Function *code, Value pointer, Value count, Value stride) {
    return ir_binary(code, OP_ADDPTR, pointer, ir_binary(code, OP_MUL, count, stride));
}
static inline Value advanced_by(Function *code, Value pointer, Value count, int64_t stride) {
    return advanced(code, pointer, count, ir_i64(code, stride));
}

void write_dot(Routine *routine);
void write_amx_dot(Routine *routine);
/* The share of a product's prefetches that falls to one of `turns`. */
void write_prefetches(const Routine *routine, int turns);
void write_merge_sort(Routine *routine);
void write_sorting_network(Routine *routine);
void write_transpose(Routine *routine);
