/* A tile that lies in memory at fixed strides, which is how the routines take one: in a buffer, or still in the user's
 * tensor. */
#pragma once

#include "compiler/target/cpu/lower/lowering.h"

typedef struct {
    const Type *type;
    int inner_axis; /* the contiguous one */
    Value first;
    Value strides[IR_MAX_RANK]; /* i64, in bytes */
    const Buffer *buffer;       /* null if it may be in the user's tensor */
    Value in_tensor;            /* then: whether it is, at run time */
} View;

View view_of_buffer(Lowering *lowering, const Buffer *buffer);
/* Of the tile being lowered, or of one that it reads. One that has to be computed gets this element type; others keep
 * their own, or the narrower one that they were cast from. */
View view_of_tile(Lowering *lowering, Value tile, ll_dtype dtype);

View permuted_view(const View *source, const Inst *permute, const Function *out);
Value view_address(Lowering *lowering, const View *view, const Value *index);
Value view_read(Lowering *lowering, const View *view, const Value *index);
void view_write(Lowering *lowering, const View *view, const Value *index, Value element);

/* Converts and transposes as needed. */
void copy_view(Lowering *lowering, const View *target, const View *source);
/* A temporary copy. */
View copy_of_view(Lowering *lowering, const View *source, ll_dtype dtype, int inner_axis);
/* The view itself if it has this element type and contiguous axis, and otherwise a copy that does. */
View view_as(Lowering *lowering, const View *source, ll_dtype dtype, int inner_axis);
