/* The daemon's sizes and counters, and the JSON that holds them. */
#pragma once

#include "store/cluster/cluster.h"

typedef struct {
    const char *name, *metric, *help; /* a metric whose name ends in _total is a counter */
    uint64_t value;
} Statistic;

typedef struct {
    Statistic rows[24]; /* up to one without a name */
} Stats;

Stats gather_stats(const Service *service);
/* The names of what each host of a cluster reports. */
extern const Statistic host_stats[HOST_STAT_COUNT];

/* Appends to `out`. */
void report_status(const Service *service, StoreBuffer *out);
