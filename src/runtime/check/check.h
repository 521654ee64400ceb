/* The run time of `lowland check`: one launch of an instrumented kernel (see compiler/passes/check/contract.h). */
#pragma once

#include <stddef.h>

#include "compiler/passes/check/contract.h"
#include "lowland/error.h"

typedef struct {
    uint64_t low, size;
} Span;

enum { MAX_VIEW_AXES = 16 };

/* What one pointer argument may touch. */
typedef struct {
    Span storage, view;
    /* A view with gaps is made of rows of `row_bytes`, along these axes, of which each holds the later ones. */
    int axis_count;
    struct {
        uint64_t stride_bytes, length;
    } axes[MAX_VIEW_AXES];
    uint64_t row_bytes;
} Reach;

typedef struct CheckRun CheckRun;

/* Asked, by one thread at a time, about an address that is in no known allocation. Calls check_set_allocations if it
 * learns of more, and returns whether it is worth asking again. */
typedef bool AllocationSearch(void *context, CheckRun *run, uint64_t address);

typedef struct {
    FindingKind kind;
    const Probe *probe; /* where it was seen; the lane is one of this probe's */
    uint32_t site;      /* where it arose */
    int64_t program;
    int32_t lane, lane_count; /* the first, and how many of this tile's there are */
    int slot;                 /* of the pointer's argument, or -1 */
    uint64_t address;
    Span storage;
    int64_t drift; /* of a wrapped offset: the bytes from the address to where it should have been */
    bool is_nan;
    /* The earlier side of a race: */
    uint32_t other_site;
    int64_t other_program;
    AccessKind other_access;
} Finding;

/* `reaches` has one for each of the plan's slots. The plan must outlive the run. */
ll_status check_begin(const CheckPlan *plan, const Reach *reaches, int64_t program_count, AllocationSearch *search,
                      void *context, CheckRun **run, ll_error *error);
/* The live allocations, in order of address and apart from each other. Call it before the launch or from the search. */
void check_set_allocations(CheckRun *run, const Span *spans, size_t count);
/* The kernel's last argument. */
uint64_t check_header(CheckRun *run);
/* After the launch: of each kind at each place, the finding with the lowest program number. Gives LL_NO_MEMORY if some
 * could not be looked for or kept. */
ll_status check_findings(const CheckRun *run, const Finding **findings, size_t *count, ll_error *error);
void check_end(CheckRun *run);
