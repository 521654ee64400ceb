/* What each program of a small grid took last time. If they differ much, as causal attention's do, the longest should
 * start first, or one thread is left with it at the end. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { MOST_REMEMBERED_PROGRAMS = 2048 };

typedef struct {
    atomic_bool in_use;
    int count;
    uint64_t *entries; /* the microseconds above the program's number */
} History;

/* For one launch at a time; false if another has it. `uneven` tells whether to follow history_program's order. */
bool history_open(History *history, int count, bool *uneven);
void history_close(History *history);
void history_free(History *history);

static inline int64_t history_program(const History *history, int64_t turn) { return (uint32_t)history->entries[turn]; }
static inline void history_record(History *history, int64_t turn, uint64_t nanoseconds) {
    history->entries[turn] = nanoseconds / 1000 << 32 | (uint32_t)history->entries[turn];
}
