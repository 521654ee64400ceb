/* The IR, of tiles and of lowered code: one flat array of instructions in program order, with regions bracketed by an
 * opener and `end`. An instruction is checked, simplified and deduplicated as it is added.
 *
 * Nothing here returns a status. A mistake or a lack of memory jumps to the latest IR_GUARD; all memory is in one
 * arena, so nothing leaks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"
#include "compiler/ir/numbers.h"
#include "lowland/dtype.h"
#include "lowland/source.h"

enum { IR_MAX_RANK = 32, IR_MAX_ELEMENTS = 1 << 20 };

/* An instruction's index. 0 is no value, and as a region the function's top level. */
typedef uint32_t Value;

/* Interned: equal types are the same pointer. A scalar has rank 0. */
typedef struct Type {
    ll_dtype dtype; /* of the element, or of what it finally points to */
    int pointer_depth;
    int rank;
    int32_t shape[IR_MAX_RANK];
    int32_t count; /* of elements */
    const struct Type *older;
} Type;

typedef struct {
    Op op;
    const Type *type; /* null if it has no value */
    uint32_t operand_count;
    const Value *operands;
    int64_t imm[2];      /* a constant: an integer extended to 64 bits by its signedness, or a float's own bits */
    const int32_t *list; /* one number an axis, or a lane */
    const char *string;
    /* Set by the builder: */
    uint32_t site; /* the front end's number for a place in the source */
    Value region;  /* the opener around it */
    Value end;     /* of an opener: its `end` or `else`; 0 while open */
    Value same_hash;
} Inst;

/* What the functions of one compilation share. Zero it to start; free it with arena_free. */
typedef struct {
    Arena arena;
    const Type *types;
    ll_target target; /* what the passes compile for */
    ll_error *error;
    jmp_buf guard;
} Context;

typedef struct {
    Context *context;
    const char *name;
    Inst *insts; /* moves as it grows */
    uint32_t count;
    size_t capacity;
    uint32_t param_count;
    uint32_t site;  /* given to the instructions added next */
    Value region;   /* the innermost open one */
    Value *buckets; /* of the pure instructions, by hash */
} Function;

/* First statement of an entry point that returns ll_status: it returns from there when ir_fail is called. */
#define IR_GUARD(context, error_out)                                                                                   \
    (context)->arena.on_exhaustion = &(context)->guard;                                                                \
    (context)->error = (error_out);                                                                                    \
    switch (setjmp((context)->guard)) {                                                                                \
    case 0: break;                                                                                                     \
    case 1: return ll_fail((context)->error, LL_NO_MEMORY, "out of memory while compiling");                           \
    default: return (context)->error->status;                                                                          \
    }

/* Fails at the function's current site. */
__attribute__((format(printf, 3, 4))) _Noreturn void ir_fail(const Function *function, ll_status status,
                                                             const char *format, ...);

/* Types */
const Type *ir_type(const Function *function, ll_dtype dtype, int pointer_depth, int rank, const int32_t *shape);
const Type *ir_scalar_type(const Function *function, ll_dtype dtype);
/* The element of one type in the shape of another. */
const Type *ir_shaped_like(const Function *function, const Type *element, const Type *shape);
const Type *ir_with_dtype(const Function *function, const Type *shape, ll_dtype dtype);
const Type *ir_element_type(const Function *function, const Type *type);
const Type *ir_without_axis(const Function *function, const Type *type, int axis);
const char *ir_type_text(const Function *function, const Type *type);
bool type_same_shape(const Type *left, const Type *right);
const Type *ir_vector_type(const Function *function, ll_dtype dtype, int32_t lanes);
/* The signed integers of a type's size and shape. */
const Type *ir_bits_type(const Function *function, const Type *type);
/* A pointer counts as an i64 in these. */
static inline ll_dtype type_storage(const Type *type) { return type->pointer_depth ? LL_I64 : type->dtype; }
static inline int type_size(const Type *type) { return (int)ll_dtype_size(type_storage(type)); }
static inline int type_bytes(const Type *type) { return type->count * type_size(type); }
static inline bool type_is_float(const Type *type) { return ll_dtype_is_float(type_storage(type)); }
static inline bool type_is_bool(const Type *type) { return type_storage(type) == LL_BOOL; }
static inline bool type_is_narrow_float(const Type *type) { return type_is_float(type) && type_size(type) < 4; }
static inline int type_pointee_size(const Type *type) {
    return type->pointer_depth > 1 ? 8 : (int)ll_dtype_size(type->dtype);
}

/* Building */
Function *ir_function(Context *context, const char *name);
/* Makes room for so many instructions. */
void ir_reserve(Function *function, size_t capacity);
/* Copies what `inst` points to. May give an older value, or another instruction with the same meaning. */
Value ir_add(Function *function, Inst inst);
/* Forgets the instructions from index `count` on, and reopens the regions that they closed. */
void ir_truncate(Function *function, uint32_t count);

#define OPERANDS(...)                                                                                                  \
    .operands = (const Value[]){__VA_ARGS__}, .operand_count = sizeof((const Value[]){__VA_ARGS__}) / sizeof(Value)
/* IR(function, OP_STORE, OPERANDS(pointer, mask, value)). `.type` may be left out where the operands imply it. */
#define IR(function, ...) ir_add(function, (Inst){.op = __VA_ARGS__})

Value ir_unary(Function *function, Op op, Value operand);
Value ir_binary(Function *function, Op op, Value left, Value right);
/* With a constant of the same type as the right operand. */
Value ir_with_int(Function *function, Op op, Value value, int64_t number);
Value ir_select(Function *function, Value condition, Value if_true, Value if_false);
Value ir_and(Function *function, Value left, Value right);
Value ir_not(Function *function, Value condition);
Value ir_cast(Function *function, Value value, ll_dtype dtype);
Value ir_bitcast(Function *function, Value value, ll_dtype dtype);
Value ir_bitcast_to(Function *function, Value value, const Type *element);
/* An integer, or a pointer's address. */
static inline Value ir_as_i64(Function *function, Value value) {
    return (function->insts[value].type->pointer_depth ? ir_bitcast : ir_cast)(function, value, LL_I64);
}
/* Broadcasts to this shape. */
Value ir_splat(Function *function, Value value, const Type *shape);
Value ir_variable(Function *function, Value initial);
/* A scalar variable that starts from the identity of `op`. */
Value ir_accumulator(Function *function, Op op, const Type *type);
Value ir_get(Function *function, Value variable);
void ir_set(Function *function, Value variable, Value value);
/* Opens an `if`, unless the condition is known to hold. */
void ir_only_if(Function *function, Value condition);
/* Ends the regions opened since `region` was the innermost. */
void ir_close_to(Function *function, Value region);
/* Constants of any type and shape. */
Value ir_int(Function *function, const Type *type, int64_t number);
Value ir_float(Function *function, const Type *type, double number);
Value ir_i32(Function *function, int64_t number);
Value ir_i64(Function *function, int64_t number);
Value ir_bool(Function *function, bool truth);
/* What a reduction by `op` starts from. For a float's min and max that is NaN, which loses to every number. */
Value ir_identity(Function *function, Op op, const Type *type);

/* Reading */
static inline const Inst *ir_inst(const Function *function, Value value) { return &function->insts[value]; }
static inline const Type *ir_type_of(const Function *function, Value value) { return function->insts[value].type; }
static inline bool op_is(Op op, unsigned flags) { return (op_info[op].flags & flags) == flags; }
static inline bool ir_is_pointer(const Function *function, Value value) {
    return ir_type_of(function, value) && ir_type_of(function, value)->pointer_depth;
}
static inline bool is_access(Op op) { return op == OP_LOAD || op == OP_STORE || op == OP_ATOMIC || op == OP_CAS; }
static inline int32_t ir_list_length(const Inst *inst) {
    return !inst->type ? 0 : inst->op == OP_SHUFFLE ? inst->type->count : inst->type->rank;
}
bool ir_has(const Function *function, Op op);
/* By value: how many operands name it. */
const uint32_t *ir_count_uses(const Function *function);
/* The scalar that every element of `value` is, or 0. A scalar is its own. */
Value ir_splat_source(const Function *function, Value value);
/* Whether `value` is a constant, or a tile of one; `bits` gets its immediate. */
bool ir_constant(const Function *function, Value value, int64_t *bits);
bool ir_is_constant(const Function *function, Value value, int64_t bits);
/* Whether an instruction added now may use this value. */
bool ir_visible(const Function *function, Value value);
/* Whether the region `outer` is `inner` or holds it. */
bool ir_encloses(const Function *function, Value outer, Value inner);

/* This region, or else the nearest around it, whose opener has these flags; or 0. */
Value ir_innermost(const Function *function, Value region, unsigned flags);
/* The value itself if it is at the top level, and otherwise the opener there that it is inside. */
Value ir_outermost(const Function *function, Value value);
/* The last point at which `user` may read `value`: the end of any loop that holds the one but not the other. */
Value ir_last_read(const Function *function, Value value, Value user);

/* Text */
const char *ir_print(const Function *function);
Function *ir_parse(Context *context, const char *name, const char *text);
