/* Shared by the files that lower `dot`. */
#pragma once

#include "compiler/target/cpu/calls.h"
#include "compiler/target/cpu/lower/views.h"

/* With no more rows, a right factor of the sum's type is not worth copying. */
enum { MAX_UNPACKED_ROWS = 32 };

typedef struct {
    Engine engine;
    ll_dtype factor; /* the type that the engine multiplies */
    int rows, columns, depth;
} Method;

typedef struct {
    Value at[DOT_MAX_OPERANDS];
    uint32_t count;
} Call;

/* products.c */
Method choose_method(const Lowering *lowering, const Inst *dot);
/* Of a right factor of this shape, once it is packed. */
const Type *packed_type(const Function *out, const Method *method, const Type *right);
void pack_right(Lowering *lowering, const Method *method, const View *packed, const View *right);
/* Adds the block that follows a factor along its axis `deep`. Gives that block's operands, or null. */
Value *fetch_ahead(Lowering *lowering, Call *call, const View *factor, int deep, int depth);
/* The call has its depth, freshness and prefetches already. */
void multiply(Lowering *lowering, Call *call, const Method *method, const View *left, const View *right,
              const Buffer *sum);

/* panels.c, for the dot being lowered. Each gives false if its loop has no such plan. */
bool add_to_batch(Lowering *lowering, const View *left, const View *right);
bool pack_into_panel(Lowering *lowering, Call *call, View *right);
