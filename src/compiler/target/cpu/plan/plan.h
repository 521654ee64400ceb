/* Decides which tiles are kept in memory. Every other tile is computed element by element inside the loops of its
 * sinks: the stores, reductions and kept tiles that depend on it. A tile of one element counts as a scalar. */
#pragma once

#include "compiler/analysis/elements.h"
#include "compiler/analysis/facts.h"

typedef struct {
    /* From its operands: */
    int index_cost;      /* above 0 for plain index arithmetic, which is never kept, so that addresses stay symbolic */
    int contiguous_axis; /* of the addresses of an access, or -1 */
    int inner_axis;      /* the one that is contiguous where it came from, or -1 */
    bool spreads_data;   /* such arithmetic takes in a broadcast of a tile that is not */
    bool has_maths;      /* a maths function is computed on the way to it */
    /* From its users: */
    bool picks_rows;           /* a quotient that is better computed once, by vectors, than for each row of an access */
    bool widened, feeds_maths; /* it is cast to 8 bytes; it goes into a maths function of 4 */
    Value first_sink, last_sink;
    uint32_t uses;
    int depth;           /* of the operations between it and a sink */
    bool repeated;       /* some elements are read several times, or never */
    bool reordered;      /* it is read through a view that moves elements */
    uint32_t read_along; /* by axis: some sink's innermost loop walks it */
    /* Decided: */
    bool transposed; /* it is made along one axis and then turned in registers, since it is read along another */
    bool kept;
    Value filled_at;    /* a kept tile: itself, or the first sink, whose loops store it on the way */
    Value next_guarded; /* a store or an atomic: the first load that its loops carry out, which it may overlap; a load:
                           the next */
    Value joins;        /* a store: the later one whose loops carry it out */
    Value follows;      /* a store: the one before it in those loops */
    int fused_loads;    /* a sink: how many its loops carry out */
    Value location;     /* the variable whose memory it uses */
    Value live_from, live_until;
} TilePlan;

/* By value. With `plain`, every tile is kept. */
const TilePlan *plan_tiles(const Function *function, Facts *facts, bool plain);

enum { MAX_JOINED_STORES = 4 };
/* Fills `joins`, for neighbouring stores that need the same tile, which then need not be kept. */
void join_stores(const Function *function, TilePlan *plans);

/* Fills the fields that come from operands. */
void follow_operands(const Function *function, Facts *facts, TilePlan *plans);

/* The axis to run innermost, given the preferred one or -1. */
int choose_inner_axis(const Type *type, int preferred);
/* The innermost axis of the loops that compute this tile, or that carry out this store. */
int loop_axis(const Function *function, const TilePlan *plans, Value value);

/* Which long axes of the first operand run along these of a view or an element-wise operation, a bit each. */
uint32_t axes_of_source(const Function *function, const Inst *inst, uint32_t axes, uint32_t if_regrouped);

static inline bool is_tile(const Type *type) { return type && type->count > 1; }
