/* The operations of the IR. The enum, builder, checker, printer and parser all read these tables. */
#pragma once

#include <stddef.h>

#include "compiler/ir/intrinsics.h"

enum {
    PURE = 1 << 0,        /* its value depends on its operands alone, and it cannot fault */
    ELEMENTWISE = 1 << 1, /* all operands have the result's shape */
    COMMUTES = 1 << 2,
    OPENS = 1 << 3,      /* starts a region, which `end` closes */
    EFFECT = 1 << 4,     /* stays even if its value is unused */
    WRITES = 1 << 5,     /* may change memory, or orders accesses to it */
    TYPED = 1 << 6,      /* has a value */
    VIEW = 1 << 7,       /* only moves the elements of its first operand */
    ASSOCIATES = 1 << 8, /* so a reduction may use it */
    DECLARED = 1 << 9,   /* in scope everywhere, wherever it stands */
    VARIABLE = 1 << 10,
    MAP = PURE | ELEMENTWISE | TYPED,
};

enum { ANY_COUNT = -1 };

/* Immediates: n a number, k a constant, o an operation, m a maths function, a an atomic kind, d a dtype, f flags that
 * are left out when 0; then l a list of axes or lanes and s a string. Typing is strict: nothing is promoted or
 * broadcast implicitly. Integers wrap. */
// clang-format off
/*    id            text            operands   immediates  flags */
#define IR_OPS(X) \
    X(NONE,         "none",         0,         "",   0) \
    X(CONST,        "const",        0,         "k",  PURE | TYPED | DECLARED) /* a scalar */ \
    X(PARAM,        "param",        0,         "nn", PURE | TYPED)            /* its slot; a power of two that divides it (an address: in bytes) */ \
    X(PROGRAM_ID,   "program_id",   0,         "n",  PURE | TYPED)            /* axis */ \
    X(NUM_PROGRAMS, "num_programs", 0,         "n",  PURE | TYPED) \
    X(IOTA,         "iota",         0,         "",   PURE | TYPED)            /* i32[n]: 0 to n - 1 */ \
    /* Views */ \
    X(BROADCAST,    "broadcast",    1,         "",   PURE | TYPED | VIEW)     /* of a scalar, or of a tile of the same rank */ \
    X(RESHAPE,      "reshape",      1,         "",   PURE | TYPED | VIEW)     /* row-major; also between a scalar and one element */ \
    X(PERMUTE,      "permute",      1,         "l",  PURE | TYPED | VIEW)     /* result axis i is operand axis list[i] */ \
    X(TAKE,         "take",         ANY_COUNT, "",   PURE | TYPED | VIEW)     /* x, an i32 index an axis: x[i0[p], i1[p], ...]. Indices must be in range. */ \
    /* Arithmetic. A bool takes and, or, xor, min, max and the comparisons; a pointer, the comparisons. */ \
    X(ADD,          "add",          2,         "",   MAP | COMMUTES | ASSOCIATES) \
    X(SUB,          "sub",          2,         "",   MAP) \
    X(MUL,          "mul",          2,         "",   MAP | COMMUTES | ASSOCIATES) \
    X(DIV,          "div",          2,         "f",  MAP)                     /* integers truncate; x / 0 is 0. How a GPU may approximate it. */ \
    X(REM,          "rem",          2,         "",   MAP)                     /* has the dividend's sign; for integers x % 0 is x */ \
    X(NEG,          "neg",          1,         "",   MAP) \
    X(ABS,          "abs",          1,         "",   MAP) \
    X(MULHI,        "mulhi",        2,         "",   MAP | COMMUTES)          /* the high half of the product; u32 and u64 */ \
    X(FMA,          "fma",          3,         "f",  MAP)                     /* floats; 1 if it may round twice */ \
    X(AND,          "and",          2,         "",   MAP | COMMUTES | ASSOCIATES) \
    X(OR,           "or",           2,         "",   MAP | COMMUTES | ASSOCIATES) \
    X(XOR,          "xor",          2,         "",   MAP | COMMUTES | ASSOCIATES) \
    X(SHL,          "shl",          2,         "",   MAP)                     /* a count past the width, or negative, shifts all bits out */ \
    X(SHR,          "shr",          2,         "",   MAP)                     /* arithmetic for signed types */ \
    X(MIN,          "min",          2,         "",   MAP | COMMUTES | ASSOCIATES) /* a NaN loses to a number */ \
    X(MAX,          "max",          2,         "",   MAP | COMMUTES | ASSOCIATES) \
    X(MIN_NAN,      "min_nan",      2,         "",   MAP | COMMUTES | ASSOCIATES) /* floats; a NaN wins */ \
    X(MAX_NAN,      "max_nan",      2,         "",   MAP | COMMUTES | ASSOCIATES) \
    X(EQ,           "eq",           2,         "",   MAP | COMMUTES) \
    X(NE,           "ne",           2,         "",   MAP | COMMUTES)          /* true for NaN */ \
    X(LT,           "lt",           2,         "",   MAP) \
    X(LE,           "le",           2,         "",   MAP) \
    X(SELECT,       "select",       3,         "",   MAP)                     /* condition, if true, if false */ \
    X(CAST,         "cast",         1,         "",   MAP)                     /* numbers. To a float: nearest even, fp8 saturating. To an integer: truncates, then wraps. To bool: != 0. */ \
    X(CAST_RTZ,     "cast_rtz",     1,         "",   MAP)                     /* to a narrower float, toward zero */ \
    X(BITCAST,      "bitcast",      1,         "",   MAP)                     /* same size, not bool; a pointer is 8 bytes */ \
    X(ADDPTR,       "addptr",       2,         "",   MAP)                     /* pointer, i64 count of elements */ \
    X(MATH,         "math",         ANY_COUNT, "mf", MAP)                     /* floats; the same flag */ \
    /* Memory. A lane whose mask is false touches none. Pointers to bool are not accessed: bitcast them to i8. */ \
    X(LOAD,         "load",         3,         "n",  ELEMENTWISE | TYPED)     /* pointer, mask, other; 1 if volatile */ \
    X(STORE,        "store",        3,         "",   ELEMENTWISE | EFFECT | WRITES)         /* pointer, mask, value */ \
    X(ATOMIC,       "atomic",       3,         "af", ELEMENTWISE | EFFECT | WRITES | TYPED) /* pointer, mask, value; gives the old value, or 0; flags */ \
    X(CAS,          "cas",          3,         "",   ELEMENTWISE | EFFECT | WRITES | TYPED) /* pointer, expected, value */ \
    X(BARRIER,      "barrier",      0,         "",   EFFECT | WRITES) \
    /* Whole tiles */ \
    X(REDUCE,       "reduce",       1,         "on", PURE | TYPED)            /* by add, mul, and, or, xor or a min or max, along an axis, which goes */ \
    X(DOT,          "dot",          3,         "n",  PURE | TYPED)            /* a, b, c: a @ b + c, rank 2 or 3; a and b of one type; 1 if tf32, or fp8's short sums, will do */ \
    X(SORT,         "sort",         1,         "nn", PURE | TYPED)            /* axis; 1 if descending. NaN is largest. */ \
    X(HISTOGRAM,    "histogram",    2,         "",   PURE | TYPED)            /* i32 values, mask: i32[bins]; a value out of range is dropped */ \
    /* With the user's function. The region holds pure scalar code, variables and control flow; it reads `argument` \
     * 0 to n - 1 (earlier elements) and n to 2n - 1 (later ones), and its last instruction is `yield`. */ \
    X(FOLD,         "fold",         ANY_COUNT, "n",  OPENS)                   /* n tiles of one shape; axis */ \
    X(SCAN,         "scan",         ANY_COUNT, "nn", OPENS)                   /* axis; 1 to start from the far end */ \
    X(ARGUMENT,     "argument",     1,         "n",  PURE | TYPED)            /* the fold or scan; which */ \
    X(YIELD,        "yield",        ANY_COUNT, "",   EFFECT) \
    X(RESULT,       "result",       1,         "n",  PURE | TYPED)            /* after `end`: the fold or scan; which */ \
    /* A variable lasts for the whole program, wherever it is declared, and is set before it is read. */ \
    X(VAR,          "var",          0,         "",   TYPED | DECLARED | VARIABLE) \
    X(GET,          "get",          1,         "",   TYPED) \
    X(SET,          "set",          2,         "",   EFFECT) \
    /* Control flow, on scalars */ \
    X(IF,           "if",           1,         "f",  OPENS | EFFECT)          /* 1 if seldom taken */ \
    X(ELSE,         "else",         0,         "",   OPENS | EFFECT)          /* closes the region of an `if` */ \
    X(FOR,          "for",          3,         "f",  OPENS | EFFECT | TYPED)  /* as range(start, stop, step); its value is the counter; a step of 0 runs nothing. On a GPU, the trips between looks for Ctrl-C. */ \
    X(LOOP,         "loop",         0,         "",   OPENS | EFFECT)          /* until left */ \
    X(BLOCK,        "block",        0,         "",   OPENS | EFFECT)          /* once */ \
    X(LEAVE,        "leave",        1,         "",   EFFECT)                  /* jumps past the end of an open for, loop or block */ \
    X(END,          "end",          0,         "",   EFFECT) \
    X(RETURN,       "return",       0,         "",   EFFECT) \
    X(ASSERT,       "assert",       1,         "",   EFFECT)                  /* on a false element the launch fails with this site */ \
    X(PRINT,        "print",        ANY_COUNT, "ns", EFFECT)                  /* a line an element of each operand, after the string; 1 for hexadecimal */ \
    /* CPU only. Calls the `void (void *const *)` at the first operand with the addresses of its result, of rank 0 or 1, and \
     * of a row-major copy of each other operand. If it writes memory, a `barrier` must follow. */ \
    X(HOST,         "host",         ANY_COUNT, "",   EFFECT | TYPED) \
    /* CPU only, and at the top level. From here on, an axis of this length ends at the operand, an i32 of at least 1. */ \
    X(LIMIT,        "limit",        1,         "n",  EFFECT) \
    /* Only in lowered code, which also has the operations of intrinsics.h */ \
    X(UNKNOWN,      "unknown",      ANY_COUNT, "",   TYPED)                   /* stands for any value while the analysis asks; never printed */ \
    X(SCRATCH,      "scratch",      0,         "n",  PURE | TYPED)            /* a pointer into the program's own memory, at this byte */ \
    X(LANES,        "lanes",        ANY_COUNT, "nn", OPENS | EFFECT | TYPED)  /* a loop of so many independent steps; 1 if seldom run. An i32 operand, of 1 or more, ends it sooner. */ \
    X(STEPS,        "steps",        3,         "",   OPENS | EFFECT | TYPED)  /* a `for` whose step is positive, and whose counter cannot wrap */ \
    /* Vectors with no width yet: a value from outside `vectors` is the same in all its steps, and one from inside is a vector */ \
    X(RUNS,         "runs",         ANY_COUNT, "n",  OPENS | EFFECT | TYPED)  /* so many steps, or as the operand says, in runs; gives where this one starts. It ends with `vectors`, which says how long it is. */ \
    X(VECTORS,      "vectors",      1,         "nn", OPENS | EFFECT)          /* an i64 count of independent steps, at least 1; the most that it can be; 1 if seldom run */ \
    X(RAMP,         "ramp",         2,         "",   PURE | TYPED)            /* a value in the first step, and the i64 that each step adds to it; for a pointer, in bytes */ \
    X(ACCUMULATE,   "accumulate",   2,         "o",  EFFECT)                  /* variable, value: combines them, in any order */ \
    X(RUNNING,      "running",      2,         "o",  EFFECT | TYPED)          /* the same, and gives the total so far */ \
    X(HOLD,         "hold",         1,         "f",  EFFECT)                  /* an address, whose lock takes the place of the one held. 1 if it needs no lock, but steps may meet at it. */ \
    X(CALL,         "call",         ANY_COUNT, "s",  EFFECT | WRITES)         /* a routine */ \
    X(REPEAT,       "repeat",       0,         "nn", OPENS | EFFECT | TYPED)  /* a loop of so many steps in order; how many to unroll, 0 for all */ \
    X(NOTE,         "note",         0,         "s",  EFFECT)                  /* for `lowland explain`: a form, a tab and the reason. It leaves no code. */ \
    X(BOUNDARY,     "boundary",     0,         "",   EFFECT)                  /* ends the C compiler's basic block */ \
    X(OPAQUE,       "opaque",       1,         "",   TYPED)                   /* its operand, by a way that the C compiler cannot see through; on a GPU, an i32 */

/* Named as in C's maths library, which has all but rsqrt. */
/*    id, name, operands */
#define IR_MATH(X) \
    X(EXP, "exp", 1)     X(EXP2, "exp2", 1)     X(EXP10, "exp10", 1)   X(EXPM1, "expm1", 1) \
    X(LOG, "log", 1)     X(LOG2, "log2", 1)     X(LOG10, "log10", 1)   X(LOG1P, "log1p", 1)   X(LOGB, "logb", 1) \
    X(SQRT, "sqrt", 1)   X(RSQRT, "rsqrt", 1)   X(CBRT, "cbrt", 1)     X(POW, "pow", 2)       X(HYPOT, "hypot", 2) \
    X(SIN, "sin", 1)     X(COS, "cos", 1)       X(TAN, "tan", 1) \
    X(ASIN, "asin", 1)   X(ACOS, "acos", 1)     X(ATAN, "atan", 1)     X(ATAN2, "atan2", 2) \
    X(SINH, "sinh", 1)   X(COSH, "cosh", 1)     X(TANH, "tanh", 1) \
    X(ASINH, "asinh", 1) X(ACOSH, "acosh", 1)   X(ATANH, "atanh", 1) \
    X(ERF, "erf", 1)     X(ERFC, "erfc", 1)     X(LGAMMA, "lgamma", 1) X(TGAMMA, "tgamma", 1) \
    X(J0, "j0", 1)       X(J1, "j1", 1)         X(Y0, "y0", 1)         X(Y1, "y1", 1) \
    X(FLOOR, "floor", 1) X(CEIL, "ceil", 1)     X(TRUNC, "trunc", 1)   X(RINT, "rint", 1)     X(ROUND, "round", 1) \
    X(REMAINDER, "remainder", 2)

#define IR_ATOMICS(X) X(ADD, "add") X(MIN, "min") X(MAX, "max") X(AND, "and") X(OR, "or") X(XOR, "xor") X(XCHG, "xchg")
// clang-format on

#define AS_OP(id, ...) OP_##id,
typedef enum { IR_OPS(AS_OP) IR_INTRINSICS(AS_OP) OP_COUNT } Op;
#define AS_MATH(id, name, operands) MATH_##id,
typedef enum { IR_MATH(AS_MATH) MATH_COUNT } Math;
#define AS_ATOMIC(id, name) ATOMIC_##id,
typedef enum { IR_ATOMICS(AS_ATOMIC) ATOMIC_COUNT } AtomicKind;
enum { AMONG_PROCESSES = 1, RELAXED = 2 }; /* an atomic's flags */
enum { APPROXIMATE = 1, CORRECTED = 2 };   /* those of a maths function, a quotient or `fma` */

typedef struct {
    const char *text;
    int operand_count;
    const char *immediates;
    unsigned flags;
    const char *signature, *spelling; /* of an intrinsic */
} OpInfo;

extern const OpInfo op_info[OP_COUNT], math_info[MATH_COUNT], atomic_info[ATOMIC_COUNT];
