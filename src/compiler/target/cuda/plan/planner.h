/* What plan.c and spreading.c share. */
#pragma once

#include "compiler/target/cuda/plan/products.h"

enum { MAX_ORDERED_SLOTS = 32 }; /* of a fold, scan or sort in registers */

/* `user` reads the kept tile `source`, whose axis i runs along the user's axis along[i]. */
typedef struct Edge {
    Value user, source;
    int32_t count; /* of the source's elements */
    int8_t along[IR_MAX_RANK];
    const struct Edge *next_of_user, *next_of_source;
} Edge;

typedef struct {
    Value value;
    const Type *swept; /* null if the instruction sweeps over no tile */
    int urgency;
    bool full; /* it reads a kept tile, and not only through broadcasts, so computing it again would repeat real work */
    bool wanted; /* some user is better off if it is kept */
    bool is_factor;
    Value visitor;
    const Edge *sources, *users;
} Node;

typedef struct {
    Plan plan;
    const Function *tiles;
    Arena *arena;
    Node *nodes;
    int32_t run_count, run; /* the last answer of choose_run, which is asked about equal tiles in a row */
} Planner;

/* A variable and all its reads and writes share one layout, and so do a fold or scan and its results. */
static inline Value node_of(const Planner *planner, Value value) {
    const Inst *inst = ir_inst(planner->tiles, value);
    return inst->op == OP_GET || inst->op == OP_SET || inst->op == OP_RESULT ? inst->operands[0] : value;
}

bool made_in_memory(const Planner *planner, const Inst *inst);
/* Once it is known which tiles are kept. */
void choose_layouts(Planner *planner);
