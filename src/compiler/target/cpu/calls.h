/* The routines that lowered code calls by name. Strides are in bytes. */
#pragma once

#include <stdbool.h>

#include "lowland/source.h"

/* "transpose": from, to, from's row stride, to's row stride, from's rows, from's columns; at least this many of both.
 */
static inline int transposed_side(int element_size) { return 16 / element_size; }

static inline bool transposes_by_lines(ll_isa isa, int size, int64_t rows, int64_t columns) {
    return isa == LL_ISA_AVX512 && size >= 4 && (rows < columns ? rows : columns) * size >= 64;
}

/* "sort": row, spare row, length, descending.
 * "sort_keys": signed integers, how many, and the length of a row, which is a power of two. Ascending. */

/* "dot": sum += left @ right. The pointers' types tell the engine what it multiplies. */
typedef enum {
    ENGINE_VECTORS, /* `right` has contiguous rows, and may be of a narrower type */
    ENGINE_COLUMNS, /* `right` has contiguous columns instead; depth and columns are whole vectors */
    ENGINE_WORDS,   /* `right` is 32-bit words, each of neighbouring elements of a column; `left` has contiguous rows */
    ENGINE_MATRICES, /* the same, in whole tiles of AMX */
} Engine;

/* A block of memory to prefetch meanwhile. */
enum { AHEAD_ADDRESS, AHEAD_STRIDE, AHEAD_ROWS, AHEAD_BYTES, AHEAD_SLOTS };

enum {
    DOT_LEFT,
    DOT_RIGHT,
    DOT_SUM,
    DOT_LEFT_STRIDE,
    DOT_RIGHT_STRIDE,
    DOT_DEPTH,
    /* Constants: */
    DOT_LEFT_STEP, /* along the depth */
    DOT_SUM_STRIDE,
    DOT_ROWS,
    DOT_COLUMNS,
    DOT_FRESH,      /* the sum starts from 0, whatever its memory holds */
    DOT_TILE_DEPTH, /* of one of AMX's tiles */
    DOT_ENGINE,
    DOT_AHEAD, /* up to two blocks */
    DOT_MAX_OPERANDS = DOT_AHEAD + 2 * AHEAD_SLOTS
};
