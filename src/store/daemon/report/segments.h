/* The pool as MemCache's tools see it. */
#pragma once

#include "store/engine/session/service.h"

/* A part of the pool, under the name that MemCache would give it. */
typedef struct {
    char name[24];
    const char *medium;
    uint64_t total_bytes, used_bytes;
} Segment;

/* Each host's memory and disk. `*cursor` starts at 0. */
bool next_segment(const Service *service, unsigned *cursor, Segment *segment);
/* The sum of the segments of "DRAM" or "SSD". */
Segment sum_segments(const Service *service, const char *medium);
