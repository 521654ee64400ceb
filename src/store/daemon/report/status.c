#include "store/daemon/report/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

/* The length of the well-formed character at `text`, or 0. */
static size_t decode_utf8(const unsigned char *text, size_t bytes, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = *text < 0x80 ? 1 : *text < 0xc0 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : *text < 0xf8 ? 4 : 0;
    if (!length || length > bytes) return 0;
    *code = length == 1 ? *text : *text & (0x7fU >> length);
    for (size_t index = 1; index < length; index++) {
        if ((text[index] & 0xc0) != 0x80) return 0;
        *code = *code << 6 | (text[index] & 0x3fU);
    }
    return *code < least[length] || *code > 0x10ffff || (*code >= 0xd800 && *code < 0xe000) ? 0 : length;
}

static bool needs_escape(uint32_t code) {
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool breaks_or_reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return control || breaks_or_reorders || code == '"' || code == '\\' || code == '<' || code == '>';
}

void report_text(StoreBuffer *out, const char *text, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        uint32_t code = 0;
        size_t length = decode_utf8((const unsigned char *)text + done, bytes - done, &code);
        if (!length)
            store_buffer_print(out, "\\udc%02x", (unsigned char)text[done]);
        else if (needs_escape(code))
            store_buffer_print(out, "\\u%04" PRIx32, code);
        else
            store_buffer_append(out, text + done, length);
        done += length ? length : 1;
    }
}

void report_json_string(StoreBuffer *out, const char *text, size_t bytes) {
    store_buffer_append(out, "\"", 1);
    report_text(out, text, bytes);
    store_buffer_append(out, "\"", 1);
}

typedef struct {
    const char *name, *metric, *help; /* a metric whose name ends in _total is a counter */
    uint64_t value;
} Figure;

typedef struct {
    Figure rows[24]; /* up to one without a name */
} Figures;

static Figures gather_figures(const Service *service) {
    static const Disk no_disk;
    const Cache *cache = &service->cache;
    const Disk *disk = cache->disk ? cache->disk : &no_disk;
    return (Figures){{
        {"uptime_seconds", "uptime_seconds", "Time since the daemon started",
         (monotonic_ns() - service->started_ns) / 1000000000},
        {"clients", "clients", "Connected clients", service->client_count},
        {"keys", "stored_keys", "Keys with a value, in memory or on disk", cache->stored.count},
        {"unfinished", "unfinished_values", "Values being written", cache->reserved.count},
        {"memory_bytes", "memory_bytes", "Size of the pool", cache->heap.capacity_bytes},
        {"max_memory_bytes", "max_memory_bytes", "Size that the pool may grow to", service->max_memory_bytes},
        {"used_bytes", "used_bytes", "Bytes of the pool in use", used_bytes(cache)},
        {"held_bytes", "held_bytes", "Bytes reserved, leased or being copied",
         used_bytes(cache) - cache->evictable_bytes},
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
        {"lease_ms", "default_lease_milliseconds", "Lifetime of a MemCache lease that names none", service->lease_ms},
        {"epoch", "epoch", "Rises with each start of a daemon on this disk tier", disk->epoch},
    }};
}

bool next_segment(const Service *service, unsigned *cursor, Segment *segment) {
    const Cache *cache = &service->cache;
    unsigned host_count = service->cluster ? cluster_report(service->cluster).host_count : 1;
    while (*cursor / 2 < host_count) {
        bool on_disk = *cursor % 2;
        uint64_t own[HOST_FIGURE_COUNT] = {[HOST_MEMORY_BYTES] = cache->heap.capacity_bytes,
                                           [HOST_USED_BYTES] = used_bytes(cache),
                                           [HOST_DISK_BYTES] = cache->disk ? cache->disk->capacity_bytes : 0,
                                           [HOST_DISK_USED_BYTES] = cache->disk ? cache->disk->used_bytes : 0};
        HostReport host =
            service->cluster ? cluster_report_host(service->cluster, *cursor / 2) : (HostReport){.figures = own};
        ++*cursor;
        *segment = (Segment){"", on_disk ? "SSD" : "DRAM", host.figures[on_disk ? HOST_DISK_BYTES : HOST_MEMORY_BYTES],
                             host.figures[on_disk ? HOST_DISK_USED_BYTES : HOST_USED_BYTES]};
        snprintf(segment->name, sizeof segment->name, "rank-%u-%s", host.rank, on_disk ? "ssd" : "dram");
        if (!on_disk || segment->total_bytes) return true;
    }
    return false;
}

Segment sum_segments(const Service *service, const char *medium) {
    Segment sum = {.medium = medium}, segment;
    for (unsigned cursor = 0; next_segment(service, &cursor, &segment);) {
        if (strcmp(segment.medium, medium) != 0) continue;
        sum.total_bytes += segment.total_bytes;
        sum.used_bytes += segment.used_bytes;
    }
    return sum;
}

#define AS_ROW(id, name, help) {name, "host_" name, help},
static const Figure host_figures[HOST_FIGURE_COUNT] = {HOST_FIGURES(AS_ROW)};

static const char *truth(bool value) { return value ? "true" : "false"; }

static void text_field(StoreBuffer *out, const char *name, const char *text) {
    store_buffer_print(out, ", \"%s\": ", name);
    report_json_string(out, text, strlen(text));
}

static void cluster_status(Cluster *cluster, StoreBuffer *out) {
    ClusterReport report = cluster_report(cluster);
    store_buffer_print(out,
                       ", \"cluster\": {\"rank\": %u, \"replicas\": %u, \"epoch\": %" PRIu64 ", \"removals\": %" PRIu64
                       ", \"serving\": %s, \"draining\": %s, \"tls\": %s",
                       report.rank, report.replicas, report.epoch, report.removals, truth(report.serving),
                       truth(report.draining), truth(report.tls));
    text_field(out, "name", report.name);
    text_field(out, "trouble", report.trouble);
    store_buffer_print(out, ", \"hosts\": [");
    for (unsigned index = 0; index < report.host_count; index++) {
        HostReport host = cluster_report_host(cluster, index);
        store_buffer_print(out, "%s{\"rank\": %u, \"reachable\": %s, \"draining\": %s", index ? ", " : "", host.rank,
                           truth(host.reachable), truth(host.draining));
        text_field(out, "address", host.address);
        text_field(out, "trouble", host.trouble);
        for (int row = 0; row < HOST_FIGURE_COUNT; row++)
            store_buffer_print(out, ", \"%s\": %" PRIu64, host_figures[row].name, host.figures[row]);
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
    Figures figures = gather_figures(service);
    for (const Figure *figure = figures.rows; figure->name; figure++)
        store_buffer_print(out, ", \"%s\": %" PRIu64, figure->name, figure->value);
    if (service->cluster) cluster_status(service->cluster, out);
    store_buffer_print(out, "}");
}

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
    for (int row = 0; row <= HOST_FIGURE_COUNT; row++) {
        bool counted = row < HOST_FIGURE_COUNT;
        const Figure *figure =
            counted ? &host_figures[row] : &(Figure){.metric = "host_reachable", .help = "1 if this host reaches it"};
        begin_metric(out, figure->metric, figure->help);
        for (unsigned index = 0; index < report.host_count; index++) {
            HostReport host = cluster_report_host(cluster, index);
            store_buffer_print(out, "memcache_%s{rank=\"%u\"} %" PRIu64 "\n", figure->metric, host.rank,
                               counted ? host.figures[row] : host.reachable);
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
    Figures figures = gather_figures(service);
    for (const Figure *figure = figures.rows; figure->name; figure++)
        plain_metric(out, figure->metric, figure->help, figure->value);
    segment_metric(out, service, "segment_capacity_bytes", true);
    segment_metric(out, service, "segment_allocated_bytes", false);
    medium_metric(out, service, "total_capacity_bytes", true);
    medium_metric(out, service, "allocated_bytes", false);
    if (service->cluster) cluster_metrics(service->cluster, out);
}

void report_summary(const Service *service, StoreBuffer *out) {
    const Cache *cache = &service->cache;
    store_buffer_print(out, "keys=%zu evict=%" PRIu64 " hbm_used=0/0 dram_used=%" PRIu64 "/%" PRIu64,
                       cache->stored.count, cache->evictions, used_bytes(cache), cache->heap.capacity_bytes);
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
