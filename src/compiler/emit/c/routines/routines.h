/* Writes the routines of calls.h, each for the constants of its call. */
#pragma once

#include "compiler/emit/c/vector/vectors.h"

/* Prints a call, and its routine the first time. */
void emit_routine_call(Emitter *emitter, ll_target target, const Inst *call);

/* For the files that write a routine's body. Its operands are named variables; pointers are to char. */
typedef struct {
    Emitter *emitter;
    ll_target target;
    const Inst *call;
    Text body;
} Routine;

static inline int64_t routine_constant(const Routine *routine, int slot) {
    return ir_inst(routine->emitter->function, routine->call->operands[slot])->imm[0];
}
static inline const Type *routine_type(const Routine *routine, int slot) {
    return ir_type_of(routine->emitter->function, routine->call->operands[slot]);
}
#define WRITE(...) text_printf(&routine->body, __VA_ARGS__)

void write_dot(Routine *routine);
void write_matrix_dot(Routine *routine);
/* The share of the prefetches that falls to one of `turns`. */
void write_prefetches(Routine *routine, int64_t turns);
void write_sort(Routine *routine);
void write_sort_keys(Routine *routine);
void write_transpose(Routine *routine);
