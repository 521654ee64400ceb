#include "store/daemon/report/status.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "store/daemon/report/text.h"
#include "store/engine/system/process.h"

Stats gather_stats(const Service *service) {
    static const Disk no_disk;
    const Cache *cache = &service->cache;
    const Disk *disk = cache->disk ? cache->disk : &no_disk;
    return (Stats){{
        {"uptime_seconds", "uptime_seconds", "Time since the daemon started",
         (monotonic_ns() - service->started_ns) / 1000000000},
        {"clients", "clients", "Connected clients", service->client_count},
        {"keys", "stored_keys", "Keys with a value, in memory or on disk", cache->stored.count},
        {"unfinished", "unfinished_values", "Values being written", cache->reserved.count},
        {"memory_bytes", "memory_bytes", "Size of the pool", cache->heap.capacity_bytes},
        {"max_memory_bytes", "max_memory_bytes", "Size that the pool may grow to", service->max_memory_bytes},
        {"used_bytes", "used_bytes", "Bytes of the pool in use", cache_used_bytes(cache)},
        {"held_bytes", "held_bytes", "Bytes reserved, leased or being copied",
         cache_used_bytes(cache) - cache->evictable_bytes},
        {"hits", "hits_total", "Keys that a get or lease found", service->hits},
        {"misses", "misses_total", "Keys that a get or lease did not find", service->misses},
        {"evictions", "evict_operations_total", "Values evicted from memory", cache->evictions},
        {"disk_bytes", "disk_bytes", "Size of the disk tier", disk->capacity_bytes},
        {"disk_used_bytes", "disk_used_bytes", "Bytes of the disk tier in use", disk->used_bytes},
        {"disk_keys", "disk_keys", "Keys with a copy on disk", disk->record_count},
        {"disk_writes", "disk_writes_total", "Values written to disk", cache->spills},
        {"disk_reads", "disk_reads_total", "Values read back from disk", cache->loads},
        {"disk_failed_writes", "disk_failed_writes_total", "Values dropped because a write failed",
         disk->failed_writes},
        {"disk_damaged", "disk_damaged_total", "Values dropped because their file was unreadable", disk->damaged_count},
        {"descriptor_shortages", "descriptor_shortages_total", "Times that the daemon lacked a file descriptor",
         process_descriptor_shortages()},
        {"lease_ms", "default_lease_milliseconds", "Lifetime of a MemCache lease that names none", service->lease_ms},
        {"epoch", "epoch", "Rises with each start of a daemon on this disk tier", disk->epoch},
    }};
}

#define AS_ROW(id, name, help) {name, "host_" name, help},
const Statistic host_stats[HOST_STAT_COUNT] = {HOST_STATS(AS_ROW)};

static const char *truth(bool value) { return value ? "true" : "false"; }

static void text_field(StoreBuffer *out, const char *name, const char *text) {
    store_buffer_print(out, ", \"%s\": ", name);
    report_json_string(out, text, strlen(text));
}

static void cluster_status(Cluster *cluster, StoreBuffer *out) {
    ClusterReport report = cluster_report(cluster);
    store_buffer_print(out,
                       ", \"cluster\": {\"rank\": %u, \"replicas\": %u, \"epoch\": %" PRIu64 ", \"removals\": %" PRIu64
                       ", \"version\": %u, \"serving\": %s, \"draining\": %s, \"tls\": %s",
                       report.rank, report.replicas, report.epoch, report.removals, report.version,
                       truth(report.serving), truth(report.draining), truth(report.tls));
    text_field(out, "name", report.name);
    text_field(out, "trouble", report.trouble);
    store_buffer_print(out, ", \"hosts\": [");
    for (unsigned index = 0; index < report.host_count; index++) {
        HostReport host = cluster_report_host(cluster, index);
        store_buffer_print(out, "%s{\"rank\": %u, \"reachable\": %s, \"draining\": %s", index ? ", " : "", host.rank,
                           truth(host.reachable), truth(host.draining));
        text_field(out, "address", host.address);
        text_field(out, "trouble", host.trouble);
        for (int row = 0; row < HOST_STAT_COUNT; row++)
            store_buffer_print(out, ", \"%s\": %" PRIu64, host_stats[row].name, host.stats[row]);
        store_buffer_print(out, "}");
    }
    store_buffer_print(out, "]}");
}

void report_status(const Service *service, StoreBuffer *out) {
    const Disk *disk = service->cache.disk;
    const char *const texts[][2] = {{"version", ll_version()},
                                    {"socket", service->socket_path},
                                    {"disk", disk ? disk->path : ""},
                                    {"metrics_url", service->metrics_url}};
    store_buffer_print(out, "{\"pid\": %d, \"private\": %s", getpid(), truth(service->is_private));
    for (size_t index = 0; index < sizeof texts / sizeof *texts; index++)
        text_field(out, texts[index][0], texts[index][1]);
    Stats stats = gather_stats(service);
    for (const Statistic *statistic = stats.rows; statistic->name; statistic++)
        store_buffer_print(out, ", \"%s\": %" PRIu64, statistic->name, statistic->value);
    if (service->cluster) cluster_status(service->cluster, out);
    store_buffer_print(out, "}");
}
