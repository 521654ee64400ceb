/* Prints low-level IR as C or CUDA C, a line for each instruction. Value N is the variable vN. Types are spelled as in
 * the IR (i32, f32, and f32x8 for a vector); a pointer is an i64, and a narrow float is its bits. */
#pragma once

#include "compiler/emit/emit.h"

typedef struct Printer Printer;

typedef struct {
    const char *prelude; /* defines INLINE, which starts a helper */
    const char *helpers; /* the text of its source file */
    /* Asked first: a spelling that depends on more than the operation, or null. It may define what that needs. */
    const char *(*spell)(Printer *printer, const Inst *inst);
    const char *atomics[ATOMIC_COUNT], *spellings[OP_COUNT];
} Dialect;

struct Printer {
    const Function *code;
    const Dialect *dialect;
    Arena *arena;
    Text definitions, body;
    int depth;
    const ll_place *places; /* by site, if the code carries its kernel's lines */
    uint32_t place_count, site;
    uint32_t vector_types[LL_DTYPE_COUNT]; /* the counts of lanes that are defined, as bits */
};

#define SPELL(...) arena_printf(printer->arena, __VA_ARGS__)

Printer start_printer(const Function *code, const Dialect *dialect);
const char *name_of(Printer *printer, Value value);
/* One indented line of the body. Braces at its ends change the depth. */
void print_line(Printer *printer, const char *line);
void print_instruction(Printer *printer, Value value);
/* The variables of these instructions, and then the rest. `return` jumps to the label `done`, which the caller places.
 */
void print_range(Printer *printer, Value first, Value end);
/* Adds lines before the body, unless they are there. */
void define(Printer *printer, const char *lines);
const char *c_type(Printer *printer, const Type *type);
/* The function's name as an identifier that no library has. */
const char *entry_name(const Function *code);
const char *finish_source(Printer *printer);

/* The source files of the targets' helpers, which the build embeds. Blank lines part the helpers, and each comes after
 * those that it uses. A helper's name is its first word that is followed by `(` or ` {`, and does not start with `_`.
 */
extern const char cpu_helpers[], cuda_helpers[];
/* Those that the text names, and those that they name in turn. */
const char *helpers_used_by(Arena *arena, const char *helpers, const char *text);
