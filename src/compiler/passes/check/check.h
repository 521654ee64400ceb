/* The compiler's side of `lowland check`. Call these under IR_GUARD; the results live in the function's arena. */
#pragma once

#include <stddef.h>

#include "compiler/ir/ir.h"
#include "compiler/passes/check/contract.h"

/* A function with the same results that reports its faults, and drops the lanes that leave their memory. It can be
 * compiled for the CPU only. */
Function *instrument(const Function *function, unsigned checks, CheckPlan *plan);

/* How an Ascend chip's compiler is believed to lay tiles out. */
typedef struct {
    bool multibuffers;   /* tiles that are loaded or stored are held twice */
    bool holds_unrolled; /* each trip of an unrolled loop keeps what it loaded */
} BufferRules;

typedef struct {
    uint32_t site;
    const Type *type;
    int64_t bytes; /* of one copy, with padding */
    int copies;
} HeldTile;

typedef struct {
    int64_t bytes;
    uint32_t site; /* where the peak is */
    const HeldTile *tiles;
    size_t tile_count;
} BufferPeak;

/* An estimate of the most that the kernel holds at once in the unified buffer of a vector core. */
BufferPeak estimate_buffer(const Function *function, BufferRules rules);
