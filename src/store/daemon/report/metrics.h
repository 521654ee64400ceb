/* The daemon's counters in MemCache's forms. Each function appends to `out`. */
#pragma once

#include "store/engine/session/service.h"

void report_metrics(const Service *service, StoreBuffer *out);
void report_summary(const Service *service, StoreBuffer *out);
void report_latencies(const Service *service, bool allocations_only, StoreBuffer *out);
