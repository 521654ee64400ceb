/* Decides, before any code is written, how many threads run a program, which tiles are kept, and their layouts.
 * A tile that is not kept is computed where it is used, at whatever index the user wants. */
#pragma once

#include "compiler/analysis/contiguity.h"
#include "compiler/analysis/origins.h"
#include "compiler/analysis/ranges.h"
#include "compiler/target/cuda/cuda.h"
#include "compiler/target/cuda/plan/layout.h"

typedef struct {
    uint32_t uses;
    bool kept;
    bool reads_kept; /* at least through views and element-wise operations */
    bool in_registers;
    bool in_memory;            /* lowering also sets this, when a thread wants an element that it does not hold */
    const Layout *sweep;       /* which thread performs the instruction for which element */
    const Layout *location;    /* where the result lies */
    int contiguous_axis;       /* of a load or store: along it the addresses seem to be consecutive */
    struct Product *product;   /* of a dot on tensor cores */
    struct Pipeline *pipeline; /* of a loop */
    struct Stream *stream;     /* of a load in such a loop */
} Placement;

/* Each needs more shared memory than the one before. */
typedef enum { PLAIN_PRODUCTS, TENSOR_CORES, STREAMED_FACTORS, STREAMED_LOADS } Effort;

typedef struct {
    const Function *tiles;
    Effort effort;
    int arch, threads;
    bool paired; /* registers and shared memory are rationed, so that two blocks fit on a multiprocessor */
    Placement *values;
    Facts *facts;
    const Origin *origins;
    Trial *trial;
    Ranges *trial_ranges;
    struct Product *products;
    uint32_t tile_map_count;
    ll_cuda_tile_map tile_maps[LL_CUDA_MAX_TILE_MAPS];
} Plan;

/* For a kernel that leaves tensor cores alone. */
int choose_threads(const Function *tiles, int hinted_warps);
Plan plan_function(const Function *tiles, const CompileOptions *options, Effort effort);

/* The most shared memory that one block may have. */
size_t shared_limit(int arch);
/* What an ordinary buffer takes for such a tile. */
size_t tile_bytes(const Type *type);

/* Whether a thread's share of a tile is small enough for registers, and so for unrolled code. */
bool plan_unrolls(const Plan *plan, const Layout *layout);
/* The size of the elements that a load or store moves. */
int accessed_size(const Function *tiles, const Inst *inst);

/* Whether a tile is made of indices and scalars alone, so that any thread can compute any element of it. */
static inline bool is_computed_from_indices(const Plan *plan, Value tile) { return !plan->values[tile].reads_kept; }
/* Fills in the pointer and the stride of a load's map. False unless its rows seem evenly spaced, and wholly live. */
bool find_row_stride(const Plan *plan, Value load, ll_cuda_tile_map *map);

/* Whether scalar code can tell between which addresses an access lies. */
bool has_range(const Plan *plan, Value access);
/* For a `Ranges` whose asker is an `Elements`. No thread has all of a kept tile, so none is measured. */
Range range_of_scalar(Ranges *ranges, Value value, bool must);

/* Either suggests that a `for` belongs to one of many programs. In the first, each tile starts where the last ended. */
bool walks_along_row(const Function *tiles, Value loop);
bool makes_few_trips(const Function *tiles, Value loop);
