/* Shared by the passes that instrument a kernel. */
#pragma once

#include "compiler/analysis/origins.h"
#include "compiler/analysis/ranges.h"
#include "compiler/passes/check/check.h"
#include "compiler/passes/passes.h"

typedef struct {
    CheckPlan *plan;
    size_t probe_capacity;
} Prober;

/* probing.c */
/* Numbers a probe with the shape of `lanes`, at the function's current site. */
int64_t add_probe(Prober *prober, const Function *function, const Type *lanes, Probe probe);
Value header_address(const Prober *prober, Function *function);
/* The i64 that is `offset` bytes past an address, which is an i64 too. */
Value read_word(Function *function, Value address, size_t offset);
/* Calls the function at this offset of the header. A result of several elements comes back in the shape of its type. */
Value call_checker(const Prober *prober, Function *function, size_t offset, int64_t probe, const Type *result,
                   const Value *lanes, uint32_t lane_count);
#define CALL_CHECKER(prober, function, name, probe, result, ...)                                                       \
    call_checker(prober, function, offsetof(CheckHeader, name), probe, result, (const Value[]){__VA_ARGS__},           \
                 sizeof((const Value[]){__VA_ARGS__}) / sizeof(Value))
/* Combines every element into a scalar. */
Value reduce_all(Function *function, Op op, Value value);

/* faults.c: follows the results of one kind of silent fault, and reports those that are used. */
Function *report_faults(Prober *prober, const Function *function, FindingKind fault);

/* accesses.c */
Function *guard_accesses(Prober *prober, const Function *function);

/* origins.c: the window on the memory that each pointer came from, at run time. */
typedef struct {
    Prober *prober;
    Rewrite *rewrite;
    const Origin *of; /* by old value */
    Value *origins;   /* a tile like the pointer if its origin is by lane, and otherwise a scalar */
} Origins;

/* Call after copying each instruction. */
void follow_origin(Origins *origins, Value value);

/* offsets.c: what is known of the integers that addresses are made of. */
typedef struct {
    Rewrite *rewrite;
    bool *in_address; /* by old value */
    Value *exact;     /* its value had nothing wrapped, in 64 bits; or 0 where nothing could have */
    Facts facts;
    Ranges ranges;
} Offsets;

void find_offsets(Offsets *offsets, Rewrite *rewrite);
/* Call after copying each instruction. */
void follow_offset(Offsets *offsets, Value value);
