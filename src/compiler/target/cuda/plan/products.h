/* Plans for matrix products on tensor cores, and for the loops that feed them. */
#pragma once

#include "compiler/target/cuda/plan/plan.h"

/* One instruction takes this much of the depth, whatever the type. */
enum { DEPTH_STEP_BYTES = 32, WIDEST_PANEL_BYTES = 128, PANEL_ALIGNMENT = 1024 };

/* A matrix in shared memory as tensor cores want it: cut into panels, each with a piece of every row. */
typedef struct {
    int inner; /* the axis that a row runs along */
    int32_t rows, row_bytes;
    int32_t matrices; /* of a batch, one after the other */
} Panels;

/* The bytes of a row in one panel: 32, 64 or 128. */
int panel_width(Panels panels);
int32_t matrix_bytes(Panels panels);
size_t panels_bytes(Panels panels);

typedef struct {
    Value source;          /* the factor, before any transposition */
    int depth_axis, inner; /* of its matrices */
    int32_t padded[2], matrices;
    bool in_registers; /* it already lies as the instruction wants it */
    bool hoisted;      /* it is staged where it is made, outside the product's region */
    bool streamed;     /* it is read where a pipeline copied it */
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

/* A load that a pipeline copies straight to a ring of stages in shared memory. */
typedef struct Stream {
    Value load;
    Panels panels; /* with no rows if a stage is an ordinary buffer */
    size_t stage_bytes;
    Layout layout; /* of the threads that copy it */
    int width;     /* the elements of one copy */
    int map;       /* its number from 1, if the copy engine can bring it, in trips where the tile is regular */
    struct Stream *next;
} Stream;

/* A loop whose streams are issued some trips ahead, by a second copy of the code that they depend on. */
typedef struct Pipeline {
    Stream *streams;
    int stages, ahead;
    Value feeding_dot; /* the copies are issued while it runs; if 0, before the trip's products */
    bool in_bulk;      /* some stream has a map */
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
/* The products of a loop's own body, in no order. Null starts and ends them. */
Product *next_in_loop(const Plan *plan, Value loop, Product *product);
#define FOR_EACH_PRODUCT(product, plan, loop)                                                                          \
    for (Product *product = NULL; (product = next_in_loop(plan, loop, product));)
Panels factor_panels(const Product *product, const Factor *factor);
