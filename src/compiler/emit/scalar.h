/* Prints lowered IR, where every value is a scalar, as C or CUDA C. Value N is the variable vN. Types are spelled as
 * in the IR (i32, f32); a pointer is an i64, and a narrow float is its bits. A back end's dialect supplies the rest. */
#pragma once

#include "compiler/ir/ir.h"

typedef struct Emitter Emitter;

typedef struct {
    const char *prelude; /* defines INLINE, which starts a helper */
    /* Asked first about each instruction: prints it and returns the last instruction that it printed, or returns 0. */
    Value (*statement)(Emitter *emitter, Value value);
    /* Asked first about each pure operation: its expression over `operands`, or null. It must spell program_id,
     * num_programs, param, scratch, fma, mulhi, the maths functions, a float's rem, and the casts between f32 and the
     * two half types. */
    const char *(*expression)(Emitter *emitter, const Inst *inst, const char *const *operands);
} Dialect;

struct Emitter {
    const Function *function;
    const Dialect *dialect;
    Arena *arena;
    Text helpers, body;
    int depth;
    const char **line_markers; /* by site, if the code carries its kernel's lines */
    uint32_t marker_count, site;
    const char **defined;
    size_t defined_count, defined_capacity;
};

void emitter_start(Emitter *emitter, const Function *function, const Dialect *dialect);
/* The scalar types, what is needed of a file of library.h, the helpers and the body. */
const char *finish_source(Emitter *emitter, const char *library);
/* Declares the variables, then prints all instructions. `return` jumps to the label `done`, which the caller places.
 * The dialect prints atomic, cas, barrier, assert and print. */
void emit_function_body(Emitter *emitter);

/* One instruction, without asking the dialect's `statement`. */
const char *wrapping_type(const Type *type);
/* An expression for a `for` loop's number of trips, in its wrapping type. */
const char *trips_of(Emitter *emitter, const Inst *loop);
void emit_statement(Emitter *emitter, Value value);
/* The function's name as an identifier that no library has. */
const char *entry_name(const Function *function);

/* One indented line of the body. Braces at its ends change the depth. */
__attribute__((format(printf, 2, 3))) void emit_line(Emitter *emitter, const char *format, ...);
/* Empty, or the line that tells the C compiler where the current site is. */
const char *line_marker(const Emitter *emitter);
/* Appends whole lines to `helpers`, as part of the current site. */
void define_helper(Emitter *emitter, const char *text);
/* True the first time for each name: the caller then appends that helper's definition to `helpers`. */
bool emitter_needs(Emitter *emitter, const char *name);
bool emitter_has(const Emitter *emitter, const char *name);
const char *c_type(const Type *type);
/* C's symbol for a binary operation, or null. */
const char *c_operator(Op op);
const char *scalar_literal(Emitter *emitter, ll_dtype dtype, int64_t bits);
/* A constant's literal, or the value's variable. */
const char *scalar_name(Emitter *emitter, Value value);
/* The expression of a pure operation or a load, over these operands. */
const char *scalar_expression(Emitter *emitter, const Inst *inst, const char *const *operands);
