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
    REPEATS = 1 << 11,  /* its region is a loop */
    COMBINES = 1 << 12, /* its region is the user's function */
    MAP = PURE | ELEMENTWISE | TYPED,
};

/* A signature has a letter for the result (`-` for none), and then one for each operand. check.c has the further rules.
 *   T  all of one type, which may have to be:  N numbers  F floats  Z integers  B integers or bools  O no pointers
 *   E  its element       M  bools in its shape       I  signed integers of its size and shape
 *   A  a variable of it  a  any variable             m  a buffer       r  a region's opener
 *   b i l q  a scalar i1, i32, i64, u64              p  a scalar pointer        s  any scalar
 *   n  a constant        _  anything                 *  the letter before it, any number of times
 *
 * Immediates: n a number, k a constant, o an operation, m a maths function, a an atomic kind, d a dtype, f flags that
 * are left out when 0; then l a list of axes or lanes and s a string. Typing is strict: nothing is promoted or
 * broadcast implicitly. Integers wrap. */
// clang-format off
/*    id            text            signature  immediates  flags */
#define IR_OPS(X) \
    X(NONE,         "none",         "-",       "",   0) \
    X(CONST,        "const",        "s",       "k",  PURE | TYPED | DECLARED) /* a scalar */ \
    X(PARAM,        "param",        "s",       "nn", PURE | TYPED)            /* its slot; a power of two that divides it (an address: in bytes) */ \
    X(PROGRAM_ID,   "program_id",   "i",       "n",  PURE | TYPED)            /* axis */ \
    X(NUM_PROGRAMS, "num_programs", "i",       "n",  PURE | TYPED) \
    X(IOTA,         "iota",         "_",       "",   PURE | TYPED)            /* i32[n]: 0 to n - 1 */ \
    /* Views */ \
    X(BROADCAST,    "broadcast",    "__",      "",   PURE | TYPED | VIEW)     /* of a scalar, or of a tile of the same rank */ \
    X(RESHAPE,      "reshape",      "__",      "",   PURE | TYPED | VIEW)     /* row-major; also between a scalar and one element */ \
    X(PERMUTE,      "permute",      "__",      "l",  PURE | TYPED | VIEW)     /* result axis i is operand axis list[i] */ \
    X(TAKE,         "take",         "___*",    "",   PURE | TYPED | VIEW)     /* x, an i32 index an axis: x[i0[p], i1[p], ...]. Indices must be in range. */ \
    /* Arithmetic. A bool takes and, or, xor, min, max and the comparisons; a pointer, the comparisons. */ \
    X(ADD,          "add",          "TNN",     "",   MAP | COMMUTES | ASSOCIATES) \
    X(SUB,          "sub",          "TNN",     "",   MAP) \
    X(MUL,          "mul",          "TNN",     "",   MAP | COMMUTES | ASSOCIATES) \
    X(DIV,          "div",          "TNN",     "f",  MAP)                     /* integers truncate; x / 0 is 0. How a GPU may approximate it. */ \
    X(REM,          "rem",          "TNN",     "",   MAP)                     /* has the dividend's sign; for integers x % 0 is x */ \
    X(NEG,          "neg",          "TN",      "",   MAP) \
    X(ABS,          "abs",          "TN",      "",   MAP) \
    X(MULHI,        "mulhi",        "TZZ",     "",   MAP | COMMUTES)          /* the high half of the product; u32 and u64 */ \
    X(FMA,          "fma",          "TFFF",    "f",  MAP)                     /* floats; 1 if it may round twice */ \
    X(AND,          "and",          "TBB",     "",   MAP | COMMUTES | ASSOCIATES) \
    X(OR,           "or",           "TBB",     "",   MAP | COMMUTES | ASSOCIATES) \
    X(XOR,          "xor",          "TBB",     "",   MAP | COMMUTES | ASSOCIATES) \
    X(SHL,          "shl",          "TZZ",     "",   MAP)                     /* a count past the width, or negative, shifts all bits out */ \
    X(SHR,          "shr",          "TZZ",     "",   MAP)                     /* arithmetic for signed types */ \
    X(MIN,          "min",          "TOO",     "",   MAP | COMMUTES | ASSOCIATES) /* a NaN loses to a number */ \
    X(MAX,          "max",          "TOO",     "",   MAP | COMMUTES | ASSOCIATES) \
    X(MIN_NAN,      "min_nan",      "TFF",     "",   MAP | COMMUTES | ASSOCIATES) /* floats; a NaN wins */ \
    X(MAX_NAN,      "max_nan",      "TFF",     "",   MAP | COMMUTES | ASSOCIATES) \
    X(EQ,           "eq",           "MTT",     "",   MAP | COMMUTES) \
    X(NE,           "ne",           "MTT",     "",   MAP | COMMUTES)          /* true for NaN */ \
    X(LT,           "lt",           "MTT",     "",   MAP) \
    X(LE,           "le",           "MTT",     "",   MAP) \
    X(SELECT,       "select",       "TMTT",    "",   MAP)                     /* condition, if true, if false */ \
    X(CAST,         "cast",         "_O",      "",   MAP)                     /* numbers. To a float: nearest even, fp8 saturating. To an integer: truncates, then wraps. To bool: != 0. */ \
    X(CAST_RTZ,     "cast_rtz",     "_F",      "",   MAP)                     /* to a narrower float, toward zero */ \
    X(BITCAST,      "bitcast",      "__",      "",   MAP)                     /* same size, not bool; a pointer is 8 bytes */ \
    X(ADDPTR,       "addptr",       "TT_",     "",   MAP)                     /* pointer, i64 count of elements */ \
    X(MATH,         "math",         "TFF*",    "mf", MAP)                     /* floats; the same flag */ \
    /* Memory. A lane whose mask is false touches none. Pointers to bool are not accessed: bitcast them to i8. */ \
    X(LOAD,         "load",         "T_MT",    "nf", ELEMENTWISE | TYPED)     /* pointer, mask, other; 1 if volatile; in lowered code, 1 to keep it an instruction of its own */ \
    X(STORE,        "store",        "-_MT",    "",   ELEMENTWISE | EFFECT | WRITES)         /* pointer, mask, value */ \
    X(ATOMIC,       "atomic",       "T_MT",    "af", ELEMENTWISE | EFFECT | WRITES | TYPED) /* pointer, mask, value; gives the old value, or 0; flags */ \
    X(CAS,          "cas",          "T_TT",    "",   ELEMENTWISE | EFFECT | WRITES | TYPED) /* pointer, expected, value */ \
    X(ASM,          "asm",          "TZZ*",    "s",  ELEMENTWISE | EFFECT | WRITES | TYPED) /* GPU only. The user's PTX, on u64s: %0 is the result, and %1 the first operand. */ \
    X(BARRIER,      "barrier",      "-",       "",   EFFECT | WRITES) \
    /* Whole tiles */ \
    X(REDUCE,       "reduce",       "__",      "on", PURE | TYPED)            /* by add, mul, and, or, xor or a min or max, along an axis, which goes */ \
    X(DOT,          "dot",          "T__N",    "n",  PURE | TYPED)            /* a, b, c: a @ b + c, rank 2 or 3; a and b of one type; 1 if tf32, or fp8's short sums, will do */ \
    X(SORT,         "sort",         "TO",      "nn", PURE | TYPED)            /* axis; 1 if descending. NaN is largest. */ \
    X(HISTOGRAM,    "histogram",    "_ZM",     "",   PURE | TYPED)            /* i32 values, mask: i32[bins]; a value out of range is dropped */ \
    /* With the user's function. The region holds pure scalar code, variables and control flow; it reads `argument` \
     * 0 to n - 1 (earlier elements) and n to 2n - 1 (later ones), and its last instruction is `yield`. */ \
    X(FOLD,         "fold",         "-__*",    "n",  OPENS | COMBINES)        /* n tiles of one shape; axis */ \
    X(SCAN,         "scan",         "-__*",    "nn", OPENS | COMBINES)        /* axis; 1 to start from the far end */ \
    X(ARGUMENT,     "argument",     "_r",      "n",  PURE | TYPED)            /* the fold or scan; which */ \
    X(YIELD,        "yield",        "-_*",     "",   EFFECT) \
    X(RESULT,       "result",       "_r",      "n",  PURE | TYPED)            /* after `end`: the fold or scan; which */ \
    /* A variable lasts for the whole program, wherever it is declared, and is set before it is read. */ \
    X(VAR,          "var",          "_",       "",   TYPED | DECLARED | VARIABLE) \
    X(GET,          "get",          "TA",      "",   TYPED) \
    X(SET,          "set",          "-AT",     "",   EFFECT) \
    /* Control flow, on scalars */ \
    X(IF,           "if",           "-b",      "f",  OPENS | EFFECT)          /* 1 if seldom taken */ \
    X(ELSE,         "else",         "-",       "",   OPENS | EFFECT)          /* closes the region of an `if` */ \
    X(FOR,          "for",          "TZZZ",    "f",  OPENS | REPEATS | EFFECT | TYPED) /* as range(start, stop, step); its value is the counter; a step of 0 runs nothing. On a GPU, the trips between looks for Ctrl-C. */ \
    X(LOOP,         "loop",         "-",       "",   OPENS | REPEATS | EFFECT) /* until left */ \
    X(BLOCK,        "block",        "-",       "",   OPENS | EFFECT)          /* once */ \
    X(LEAVE,        "leave",        "-r",      "",   EFFECT)                  /* jumps past the end of an open for, loop or block */ \
    X(END,          "end",          "-",       "",   EFFECT) \
    X(RETURN,       "return",       "-",       "",   EFFECT) \
    X(ASSERT,       "assert",       "-M",      "",   EFFECT)                  /* on a false element the launch fails with this site */ \
    X(PRINT,        "print",        "-_*",     "ns", EFFECT)                  /* a line an element of each operand, after the string; 1 for hexadecimal */ \
    /* CPU only. Calls the `void (void *const *)` at the first operand with the addresses of its result, of rank 0 or 1, and \
     * of a row-major copy of each other operand. If it writes memory, a `barrier` must follow. */ \
    X(HOST,         "host",         "_l_*",    "",   EFFECT | TYPED) \
    /* CPU only, and at the top level. From here on, an axis of this length ends at the operand, an i32 of at least 1. */ \
    X(LIMIT,        "limit",        "-i",      "n",  EFFECT) \
    /* Only in lowered code, which also has the operations of intrinsics.h */ \
    X(UNKNOWN,      "unknown",      "__*",     "",   TYPED)                   /* stands for any value while the analysis asks; never printed */ \
    X(SCRATCH,      "scratch",      "s",       "n",  PURE | TYPED)            /* a pointer into the program's own memory, at this byte */ \
    X(LANES,        "lanes",        "ii*",     "nn", OPENS | REPEATS | EFFECT | TYPED) /* a loop of so many independent steps; 1 if seldom run. An i32 operand, of 1 or more, ends it sooner. */ \
    X(STEPS,        "steps",        "TZZZ",    "",   OPENS | REPEATS | EFFECT | TYPED) /* a `for` whose step is positive, and whose counter cannot wrap */ \
    /* Vectors with no width yet: a value from outside `vectors` is the same in all its steps, and one from inside is a vector */ \
    X(RUNS,         "runs",         "ii*",     "n",  OPENS | EFFECT | TYPED)  /* so many steps, or as the operand says, in runs; gives where this one starts. It ends with `vectors`, which says how long it is. */ \
    X(VECTORS,      "vectors",      "-l",      "nn", OPENS | EFFECT)          /* an i64 count of independent steps, at least 1; the most that it can be; 1 if seldom run */ \
    X(RAMP,         "ramp",         "TTl",     "",   PURE | TYPED)            /* a value in the first step, and the i64 that each step adds to it; for a pointer, in bytes */ \
    X(ACCUMULATE,   "accumulate",   "-AT",     "o",  EFFECT)                  /* variable, value: combines them, in any order */ \
    X(RUNNING,      "running",      "TAT",     "o",  EFFECT | TYPED)          /* the same, and gives the total so far */ \
    X(HOLD,         "hold",         "-_",      "f",  EFFECT)                  /* an address, whose lock takes the place of the one held. 1 if it needs no lock, but steps may meet at it. */ \
    X(CALL,         "call",         "-_*",     "s",  EFFECT | WRITES)         /* a routine */ \
    X(REPEAT,       "repeat",       "s",       "nn", OPENS | REPEATS | EFFECT | TYPED) /* a loop of so many steps in order; how many to unroll, 0 for all */ \
    X(NOTE,         "note",         "-",       "s",  EFFECT)                  /* for `lowland explain`: a form, a tab and the reason. It leaves no code. */ \
    X(BOUNDARY,     "boundary",     "-",       "",   EFFECT)                  /* ends the C compiler's basic block */ \
    X(OPAQUE,       "opaque",       "TT",      "",   TYPED)                   /* its operand, by a way that the C compiler cannot see through; on a GPU, an i32 */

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
#define AS_MATH(id, ...) MATH_##id,
typedef enum { IR_MATH(AS_MATH) MATH_COUNT } Math;
#define AS_ATOMIC(id, name) ATOMIC_##id,
typedef enum { IR_ATOMICS(AS_ATOMIC) ATOMIC_COUNT } AtomicKind;
enum { AMONG_PROCESSES = 1, RELAXED = 2 }; /* an atomic's flags */
enum { APPROXIMATE = 1, CORRECTED = 2 };   /* those of a maths function, a quotient or `fma` */

typedef struct {
    const char *text, *signature, *immediates;
    unsigned flags;
    const char *spelling; /* of an intrinsic */
    int operand_count;    /* of a maths function */
} OpInfo;

extern const OpInfo op_info[OP_COUNT], math_info[MATH_COUNT], atomic_info[ATOMIC_COUNT];
