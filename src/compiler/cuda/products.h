/* Plans for matrix products on tensor cores, and for the loops that feed them. */
#pragma once

#include "compiler/cuda/plan.h"

/* One instruction takes this much of the depth, whatever the type. Shared memory holds a factor as panels of rows. */
enum { DEPTH_STEP_BYTES = 32, PANEL_ROW_BYTES = 128, PANEL_ALIGNMENT = 1024 };

typedef struct {
    Value source; /* the factor, before any transposition */
    int depth_axis, inner;
    int32_t padded[2];
    bool in_registers; /* it already lies as the instruction wants it */
    bool hoisted;      /* it is staged where it is made, outside the product's region */
    bool streamed;     /* it is a load that a pipeline copies straight to shared memory */
    int map;           /* its number from 1, if the copy engine can do that, in trips where the tile is regular */
} Factor;

typedef struct Product {
    Value dot;
    ll_dtype dtype; /* in which the factors are multiplied */
    int width;      /* the columns of one warpgroup instruction; 0 to use those of single warps */
    Factor factors[2];
    /* If set, the sum stays in this variable and in flight from one trip to the next, and the `get` and `set` go. */
    Value accumulator;
    struct Product *next;
} Product;

/* A loop whose streamed loads are issued some trips ahead, by a second copy of the code that they depend on. */
typedef struct Pipeline {
    int stages, ahead;
    Value feeding_dot; /* the copies are issued while it runs; if 0, before the trip's products */
    bool in_bulk;      /* some factor has a map */
    bool *copied;      /* by value */
} Pipeline;

/* The type in which tensor cores would multiply the factors of a dot; LL_BOOL if they cannot, or it is no dot. */
ll_dtype tensor_dtype(const Function *tiles, const Inst *inst, int arch);
/* Leaves the threads at 0 if no product goes to tensor cores. */
void choose_threads_for_products(Plan *plan, int hinted_warps);
/* False if this product does not go to tensor cores. */
bool plan_product(Plan *plan, Value dot, Layout *layout);
/* Once all layouts are known. */
void plan_factors(Plan *plan);
void plan_pipelines(Plan *plan);
size_t factor_bytes(const Product *product, const Factor *factor);
