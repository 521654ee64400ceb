/* A sort's elements as signed integers that ascend in the order it asks for. */
#pragma once

#include "compiler/ir/ir.h"

static inline ll_dtype key_dtype(const Inst *sort) { return type_size(sort->type) == 8 ? LL_I64 : LL_I32; }
/* The same order, ascending, on the elements themselves. A NaN is larger than every number. */
Value precedes(Function *out, Value left, Value right);
Value key_of(Function *out, Value element, const Inst *sort);
Value element_of_key(Function *out, Value key, const Inst *sort);
