/* Turns tile expressions into scalar ones: the element of a tile at an index, as scalar IR. Views become index
 * arithmetic and element-wise operations become their scalar forms, down to the values that the back end keeps. */
#pragma once

#include "compiler/ir/ir.h"

typedef struct ElementMemo ElementMemo;

typedef struct Elements {
    const Function *tiles;
    Function *scalars;
    /* Asked first about every value, scalars too: its element if the back end has it somewhere, or 0 to compute it. */
    Value (*kept)(struct Elements *elements, Value value, const Value *index);
    ElementMemo **memos; /* by value of `tiles` */
    Value *remembered;
    size_t remembered_count, remembered_capacity;
} Elements;

/* `index` holds an i32 scalar for each axis of the value. */
Value element_at(Elements *elements, Value value, const Value *index);
/* The same, without asking `kept` about `value` itself. */
Value element_computed(Elements *elements, Value value, const Value *index);
/* Call when a region of `scalars` closes, or what `kept` answers changes. */
void elements_forget(Elements *elements);

/* The row-major position of `index` in a tile of this type. */
Value flat_index(Function *scalars, const Type *type, const Value *index);

typedef struct {
    Value at[IR_MAX_RANK];
} Index;

/* The reverse, for the first `rank` axes of a shape. */
Index unflatten(Function *scalars, const int32_t *shape, int rank, Value flat);
/* Of an index that has `rank` axes. */
Index index_without_axis(const Value *index, int rank, int axis);
Index index_with_axis(const Value *index, int rank, int axis, Value position);
Index index_replacing(const Value *index, int axis, Value position);

/* Gives the operand's axis that each axis of a view or an element-wise operation runs along, or -1 for a new one of
 * length 1. False if they merge, split or are chosen by data. */
bool follow_axes(const Inst *view, const Type *source, int *source_axes);
