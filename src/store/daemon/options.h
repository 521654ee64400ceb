/* The daemon's command line. */
#pragma once

#include "store/cluster/cluster.h"

typedef struct {
    CacheOptions cache;
    ClusterOptions cluster;
    const char *socket, *group, *metrics;
    uint64_t idle_ns, lease_ms;
    bool detach, is_private, ends_with_donors, with_parent, metrics_keys, help;
} DaemonOptions;

extern const char DAEMON_USAGE[];

/* Fills in the defaults too. */
ll_status options_parse(int count, char **arguments, DaemonOptions *options, ll_error *error);
