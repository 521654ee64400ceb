/* Triton's type rules, over the strict IR. Like the IR's own builder, everything here fails by jumping. */
#pragma once

#include "compiler/frontend/dialect.h"
#include "compiler/ir/ir.h"
#include "lowland/compiler.h"

typedef struct ll_builder {
    Context context;
    Function *function;
    const DialectRules *rules;
} Builder;

#define reject(builder, ...) ir_fail((builder)->function, LL_BAD_KERNEL, __VA_ARGS__)

static inline const Type *type_of(const Builder *builder, Value value) { return ir_type_of(builder->function, value); }
static inline bool type_is_integer(const Type *type) { return !type->pointer_depth && !type_is_float(type); }
static inline bool is_number(const ll_operand *operand) {
    return operand->kind >= LL_OPERAND_BOOL && operand->kind <= LL_OPERAND_FLOAT;
}
static inline ll_operand as_operand(Value value) { return (ll_operand){LL_OPERAND_VALUE, .as.value = value}; }

/* Names as a Triton user knows them: "fp32", "pointer<int8>", "[4, 8]". */
const char *dtype_text(ll_dtype dtype);
const char *element_text(Builder *builder, const Type *type);
const char *shape_text(Builder *builder, const Type *type);
const char *value_text(Builder *builder, Value value);

/* Promotion (promotion.c) */
/* A number becomes a constant of its natural type. */
Value value_of(Builder *builder, const ll_operand *operand);
/* A number becomes a constant of this type without passing through its natural one. A value is converted. */
Value value_as(Builder *builder, const ll_operand *operand, ll_element element);
ll_dtype promote_integers(ll_dtype left, ll_dtype right);
enum { FOR_ARITHMETIC, FOR_DIVISION };
/* Brings two operands, neither a pointer, to one type and shape. */
void promote(Builder *builder, const ll_operand *operands, int purpose, Value pair[2]);
/* The same for values, where a number's type counts as much as a tile's. */
void promote_values(Builder *builder, Value *values, int count);
/* In one type and shape. Where the dialect says so, a number takes the tensors' type if that can hold it. */
void promote_all(Builder *builder, const ll_operand *operands, int count, Value *values);

/* Conversions (casts.c) */
Value convert(Builder *builder, Value value, ll_element element);
Value truth_of(Builder *builder, Value value);
/* Gives a narrower float as fp32, and anything else as it is. */
Value at_least_f32(Builder *builder, Value value);
Value widen_bf16(Builder *builder, Value value); /* to fp32, where the dialect says so */
static inline ll_element element_of(const Type *type) { return (ll_element){type->dtype, type->pointer_depth}; }

/* Shapes (shapes.c) */
/* The element of `element` in a shape that the user gave, once checked. */
const Type *tile_type(Builder *builder, const Type *element, int rank, const int64_t *lengths);
const Type *listed_type(Builder *builder, const Type *element, const ll_operand *lengths);
Value reshape_to(Builder *builder, Value value, const Type *shape);
Value stretch_to(Builder *builder, Value value, const Type *shape);
/* Stretches all to the shape that fits them all. */
void stretch_together(Builder *builder, Value *values, int count);
/* An int32 tile of each element's index along the axis. */
Value positions_along(Builder *builder, const Type *shape, int axis);
/* Counts a negative axis from the end. */
int checked_axis(Builder *builder, const Type *type, int64_t axis);

/* Memory (memory.c) */
/* A true constant if there is no mask. */
Value mask_of(Builder *builder, const ll_operand *mask);
