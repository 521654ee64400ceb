/* From tile IR to source. */
#pragma once

#include "compiler/ir/ir.h"
#include "lowland/compiler.h"

typedef struct {
    ll_target target;
    bool plain;    /* the unfused scalar lowering, which is the oracle for the fast one */
    int num_warps; /* a hint; 0 if the user gave none */
    const ll_place *places;
    uint32_t place_count;
} CompileOptions;

typedef struct {
    ll_source source;
    const char *optimised_ir, *lowered_ir, *explanation;
} Compiled;

/* Call under IR_GUARD. The results live in the function's arena. */
Compiled compile_function(const Function *function, const CompileOptions *options);
