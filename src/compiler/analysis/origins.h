/* Which arguments each pointer may come from, and so which of them a kernel reads and writes. */
#pragma once

#include "compiler/ir/ir.h"
#include "lowland/compiler.h"

typedef struct {
    uint32_t count;
    const uint32_t *slots; /* rising */
    bool elsewhere;        /* it may have been loaded from memory, or made from an integer */
    bool by_lane;          /* the elements of one tile may differ in where they come from */
} Origin;

/* By value; empty for what is no pointer. */
const Origin *find_origins(const Function *function);
/* Whether this instruction gives a pointer into the same memory as its first operand. */
bool inherits_origin(const Function *function, const Inst *inst);
static inline bool is_one_argument(Origin origin) { return origin.count == 1 && !origin.elsewhere; }

/* Whether an instruction from `first` to before `end` is an atomic or a volatile load, by which programs may talk. */
bool may_communicate(const Function *function, Value first, Value end);

/* Dead values count, so remove them first. */
ll_memory_uses find_memory_uses(const Function *function);
