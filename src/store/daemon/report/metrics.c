#include "store/daemon/report/metrics.h"

#include <inttypes.h>
#include <stdio.h>

#include "store/daemon/report/segments.h"
#include "store/daemon/report/status.h"

/* Our requests under MemCache's names for them. */
typedef struct {
    const char *prefix, *name;
    OpCounters counters;
} Operation;

typedef struct {
    Operation rows[24]; /* up to one without a name */
} Operations;

static Operations gather_operations(const Service *service) {
    static const struct {
        const char *name;
        StoreOp op;
    } batched[] = {{"alloc", STORE_RESERVE},       {"remove", STORE_REMOVE},  {"get", STORE_FETCH},
                   {"update_state", STORE_COMMIT}, {"query", STORE_DESCRIBE}, {"exist_key", STORE_EXISTS},
                   {"prefix", STORE_PREFIX}};
    Operations all = {0};
    Operation *row = all.rows;
    for (size_t index = 0; index < sizeof batched / sizeof *batched; index++) {
        *row++ = (Operation){"", batched[index].name, service->counters[batched[index].op][0]};
        *row++ = (Operation){"batch_", batched[index].name, service->counters[batched[index].op][1]};
    }
    *row++ = (Operation){"", "remove_all", service->counters[STORE_CLEAR][0]};
    *row++ = (Operation){"", "get_all_keys", {.requests = service->listings}};
    *row++ = (Operation){"", "mount", {.requests = service->connections}};
    *row = (Operation){"", "unmount", {.requests = service->disconnections}};
    return all;
}

static void begin_metric(StoreBuffer *out, const char *name, const char *help) {
    const char *suffix = strrchr(name, '_');
    store_buffer_print(out, "# HELP memcache_%s %s\n# TYPE memcache_%s %s\n", name, help, name,
                       suffix && !strcmp(suffix, "_total") ? "counter" : "gauge");
}

static void plain_metric(StoreBuffer *out, const char *name, const char *help, uint64_t value) {
    begin_metric(out, name, help);
    store_buffer_print(out, "memcache_%s %" PRIu64 "\n", name, value);
}

static void segment_metric(StoreBuffer *out, const Service *service, const char *name, bool capacity) {
    begin_metric(out, name, capacity ? "Size in bytes" : "Bytes in use");
    Segment segment;
    for (unsigned cursor = 0; next_segment(service, &cursor, &segment);)
        store_buffer_print(out, "memcache_%s{segment=\"%s\"} %" PRIu64 "\n", name, segment.name,
                           capacity ? segment.total_bytes : segment.used_bytes);
}

static void medium_metric(StoreBuffer *out, const Service *service, const char *name, bool capacity) {
    begin_metric(out, name, capacity ? "Size in bytes" : "Bytes in use");
    Segment memory = sum_segments(service, "DRAM"), disk = sum_segments(service, "SSD");
    store_buffer_print(out, "memcache_%s{medium=\"hbm\"} 0\nmemcache_%s{medium=\"dram\"} %" PRIu64 "\n", name, name,
                       capacity ? memory.total_bytes : memory.used_bytes);
    if (disk.total_bytes)
        store_buffer_print(out, "memcache_%s{medium=\"ssd\"} %" PRIu64 "\n", name,
                           capacity ? disk.total_bytes : disk.used_bytes);
}

static void cluster_metrics(Cluster *cluster, StoreBuffer *out) {
    ClusterReport report = cluster_report(cluster);
    plain_metric(out, "cluster_hosts", "Members of the cluster", report.host_count);
    plain_metric(out, "cluster_serving", "1 while this host's membership is live", report.serving);
    plain_metric(out, "cluster_epoch", "The revision in etcd as of which the members are known", report.epoch);
    plain_metric(out, "cluster_removals_total", "Batches of removals that this host has caught up with",
                 report.removals);
    for (int row = 0; row <= HOST_STAT_COUNT; row++) {
        bool counted = row < HOST_STAT_COUNT;
        const Statistic *statistic =
            counted ? &host_stats[row] : &(Statistic){.metric = "host_reachable", .help = "1 if this host reaches it"};
        begin_metric(out, statistic->metric, statistic->help);
        for (unsigned index = 0; index < report.host_count; index++) {
            HostReport host = cluster_report_host(cluster, index);
            store_buffer_print(out, "memcache_%s{rank=\"%u\"} %" PRIu64 "\n", statistic->metric, host.rank,
                               counted ? host.stats[row] : host.reachable);
        }
    }
}

void report_metrics(const Service *service, StoreBuffer *out) {
    Operations operations = gather_operations(service);
    for (const Operation *row = operations.rows; row->name; row++) {
        char name[64];
        snprintf(name, sizeof name, "%s%s_requests_total", row->prefix, row->name);
        plain_metric(out, name, "Requests", row->counters.requests);
        snprintf(name, sizeof name, "%s%s_failures_total", row->prefix, row->name);
        plain_metric(out, name, "Requests that failed for at least one key", row->counters.failures);
    }
    Stats stats = gather_stats(service);
    for (const Statistic *statistic = stats.rows; statistic->name; statistic++)
        plain_metric(out, statistic->metric, statistic->help, statistic->value);
    segment_metric(out, service, "segment_capacity_bytes", true);
    segment_metric(out, service, "segment_allocated_bytes", false);
    medium_metric(out, service, "total_capacity_bytes", true);
    medium_metric(out, service, "allocated_bytes", false);
    if (service->cluster) cluster_metrics(service->cluster, out);
}

void report_summary(const Service *service, StoreBuffer *out) {
    const Cache *cache = &service->cache;
    store_buffer_print(out, "keys=%zu evict=%" PRIu64 " hbm_used=0/0 dram_used=%" PRIu64 "/%" PRIu64,
                       cache->stored.count, cache->evictions, cache_used_bytes(cache), cache->heap.capacity_bytes);
    Operations operations = gather_operations(service);
    for (const Operation *row = operations.rows; row->name; row++)
        store_buffer_print(out, " %s%s_req=%" PRIu64 " %s%s_fail=%" PRIu64, row->prefix, row->name,
                           row->counters.requests, row->prefix, row->name, row->counters.failures);
    store_buffer_print(out, "\n");
}

void report_latencies(const Service *service, bool allocations_only, StoreBuffer *out) {
    store_buffer_print(out, "%-20s %12s %12s %12s %12s %12s %12s %16s\n", "NAME", "BEGIN", "GOOD_END", "BAD_END",
                       "MIN(us)", "MAX(us)", "AVG(us)", "TOTAL(us)");
    Operations operations = gather_operations(service);
    for (const Operation *row = operations.rows; row->name; row++) {
        const OpCounters *counted = &row->counters;
        if (!counted->total_ns ||
            (allocations_only && strcmp(row->name, "alloc") != 0 && strcmp(row->name, "remove") != 0))
            continue;
        double total_us = (double)counted->total_ns / 1e3;
        store_buffer_print(out, "%s%-*s %12" PRIu64 " %12" PRIu64 " %12" PRIu64 " %12.3f %12.3f %12.3f %16.3f\n",
                           row->prefix, 20 - (int)strlen(row->prefix), row->name, counted->requests,
                           counted->requests - counted->failures, counted->failures, (double)counted->least_ns / 1e3,
                           (double)counted->most_ns / 1e3, total_us / (double)counted->requests, total_us);
    }
}
