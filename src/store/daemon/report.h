/* The daemon's state as text. Each function appends to `out`. */
#pragma once

#include "store/daemon/service.h"

/* The names that MemCache gives to the parts of its pool. */
#define MEMORY_SEGMENT "rank-0-dram"
#define DISK_SEGMENT "rank-0-ssd"

/* Any bytes as the inside of a JSON string. What could pass for markup, a line break or a terminal's command is
 * escaped, and a byte that is not UTF-8 becomes \udcXX, as in Python's "surrogateescape". */
void report_text(StoreBuffer *out, const char *text, size_t bytes);
void report_json_string(StoreBuffer *out, const char *text, size_t bytes);

void report_status(const Service *service, StoreBuffer *out);
void report_metrics(const Service *service, StoreBuffer *out);
void report_summary(const Service *service, StoreBuffer *out);
void report_latencies(const Service *service, bool allocations_only, StoreBuffer *out);

static inline uint64_t used_bytes(const Cache *cache) { return cache->heap.capacity_bytes - cache->heap.free_bytes; }
