/* What is known of a function's integers and addresses before it runs. A fact of a tile holds for every element. */
#pragma once

#include "compiler/ir/ir.h"

typedef struct {
    int32_t low, high;
    bool bounded;  /* it is always between those, with no wrapping on the way */
    uint8_t zeros; /* so many of its low bits are 0 */
    uint8_t depth; /* of the arithmetic and views that it is computed by, back to a cut */
    bool is_cut;   /* whoever follows a chain of arithmetic stops here, so that no walk is long */
} Fact;

/* `(Facts){function}` follows a function as it grows, and knows nothing of its variables. */
typedef struct {
    const Function *function;
    Fact *known;
    size_t count, capacity;
} Facts;

/* For a finished function, whose variables can be followed round its loops. */
Facts solve_facts(const Function *function);
Fact fact_of(Facts *facts, Value value);
static inline int low_zeros(Facts *facts, Value value) { return fact_of(facts, value).zeros; }
/* Whether `op` is lt or le, and has one answer for all values with these facts. */
bool is_decided(Op op, Fact left, Fact right, bool *truth);
/* These record what is known from elsewhere about a variable, or a value that has no user yet. */
void assume_zeros(Facts *facts, Value value, int zeros);
void assume_at_least(Facts *facts, Value bounded, int32_t low);
