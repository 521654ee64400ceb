/* The daemon's state as text. Each function appends to `out`. */
#pragma once

#include "store/cluster/cluster.h"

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

/* Any bytes as the inside of a JSON string. What could pass for markup, a line break or a terminal's command is
 * escaped, and a byte that is not UTF-8 becomes \udcXX, as in Python's "surrogateescape". */
void report_text(StoreBuffer *out, const char *text, size_t bytes);
void report_json_string(StoreBuffer *out, const char *text, size_t bytes);

void report_status(const Service *service, StoreBuffer *out);
void report_metrics(const Service *service, StoreBuffer *out);
void report_summary(const Service *service, StoreBuffer *out);
void report_latencies(const Service *service, bool allocations_only, StoreBuffer *out);

static inline uint64_t used_bytes(const Cache *cache) { return cache->heap.capacity_bytes - cache->heap.free_bytes; }
