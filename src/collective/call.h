/* What a rank says that it is doing, so that the others can check that they do the same. */
#pragma once

#include "lowland/collective.h"

/* IN_PARTS: each pair of ranks agrees on a count of its own, in PartCounts. */
enum { REDUCES = 1 << 0, QUANTISED = 1 << 1, ROOTED = 1 << 2, IN_PARTS = 1 << 3, NO_DATA = 1 << 4 };
#define CALL_KINDS(X)                                                                                                  \
    X(JOIN, "joining the group", NO_DATA)                                                                              \
    X(BARRIER, "barrier", NO_DATA)                                                                                     \
    X(ALL_REDUCE, "all_reduce", REDUCES)                                                                               \
    X(REDUCE, "reduce", REDUCES | ROOTED)                                                                              \
    X(REDUCE_SCATTER, "reduce_scatter", REDUCES | IN_PARTS)                                                            \
    X(BROADCAST, "broadcast", ROOTED)                                                                                  \
    X(ALL_GATHER, "all_gather", IN_PARTS)                                                                              \
    X(ALL_TO_ALL, "all_to_all", IN_PARTS)                                                                              \
    X(GATHER, "gather", ROOTED | IN_PARTS)                                                                             \
    X(SCATTER, "scatter", ROOTED | IN_PARTS)                                                                           \
    X(QUANT_ALL_REDUCE, "quant_all_reduce", QUANTISED)                                                                 \
    X(QUANT_REDUCE_SCATTER, "quant_reduce_scatter", QUANTISED)

#define CALL_AS_ENUM(id, name, traits) CALL_##id,
typedef enum { CALL_KINDS(CALL_AS_ENUM) } CallKind;

/* Fields that do not apply to the kind are zero. */
typedef struct {
    uint64_t count;
    double factor; /* the one field in which ranks may differ */
    uint8_t kind, dtype, op, root, quant_values, quant_scales;
} Call;

/* The elements that a rank sends to one peer, and expects from it. */
typedef struct {
    uint64_t sends, expects;
} PartCounts;

const char *call_name(CallKind kind);
const char *reduce_op_name(ll_reduce_op op);
/* As PyTorch and NumPy spell it. */
const char *dtype_long_name(ll_dtype dtype);

/* Compares what the ranks posted in the step just taken. All read the same, so all come to the same verdict. */
ll_status check_agreement(const ll_group *group, ll_error *error);
