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
