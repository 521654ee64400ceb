#include "store/daemon/report/routes.h"

#include <inttypes.h>
#include <time.h>

#include "store/daemon/report/metrics.h"
#include "store/daemon/report/segments.h"
#include "store/daemon/report/status.h"
#include "store/daemon/report/text.h"

static const char JSON[] = "application/json", TEXT[] = "text/plain; charset=utf-8";

typedef struct {
    Service *service;
    Key argument;
    StoreBuffer *out;
} Page;

/* A writer gives null, or the message of a failure. */
typedef const char *Writer(const Page *page);

static double ratio(uint64_t part, uint64_t whole) { return whole ? (double)part / (double)whole : 0; }

static const char *metrics(const Page *page) { return report_metrics(page->service, page->out), NULL; }
static const char *summary(const Page *page) { return report_summary(page->service, page->out), NULL; }
static const char *latencies(const Page *page) { return report_latencies(page->service, false, page->out), NULL; }
static const char *allocation_latencies(const Page *page) {
    return report_latencies(page->service, true, page->out), NULL;
}
static const char *status(const Page *page) { return report_status(page->service, page->out), NULL; }

static const char *all_keys(const Page *page) {
    const Table *table = &page->service->cache.stored;
    page->service->listings++;
    for (size_t index = 0; index <= table->mask; index++) {
        const Entry *entry = table->slots[index].entry;
        if (!entry) continue;
        report_text(page->out, entry->key, entry->key_bytes);
        store_buffer_append(page->out, "\n", 1);
    }
    return NULL;
}

static bool describe_key(const Page *page, const char *text, size_t bytes) {
    const Cache *cache = &page->service->cache;
    const Entry *entry = table_find(&cache->stored, table_key(cache->seed, text, bytes));
    bool in_memory = entry && entry_in_memory(entry), on_disk = entry && entry->record;
    store_buffer_print(page->out, "{\"key\": ");
    report_json_string(page->out, text, bytes);
    store_buffer_print(page->out, ", \"size\": %" PRIu64 ", \"prot\": 0, \"numBlobs\": %d, \"valid\": %s, \"blobs\": [",
                       entry ? entry->value_bytes : 0, in_memory + on_disk, entry ? "true" : "false");
    unsigned rank = page->service->cluster ? cluster_report(page->service->cluster).rank : 0;
    if (in_memory) store_buffer_print(page->out, "{\"rank\": %u, \"medium\": \"DRAM\"}%s", rank, on_disk ? ", " : "");
    if (on_disk) store_buffer_print(page->out, "{\"rank\": %u, \"medium\": \"SSD\"}", rank);
    store_buffer_print(page->out, "]}");
    return entry;
}

static const char *one_key(const Page *page) {
    return describe_key(page, page->argument.text, page->argument.bytes) ? NULL : "no such key";
}

static const char *many_keys(const Page *page) {
    store_buffer_print(page->out, "{\"success\": true, \"data\": [");
    for (const char *key = page->argument.text, *end = key + page->argument.bytes;;) {
        const char *comma = memchr(key, ',', (size_t)(end - key));
        describe_key(page, key, (size_t)((comma ? comma : end) - key));
        store_buffer_print(page->out, comma ? ", " : "]}");
        if (!comma) return NULL;
        key = comma + 1;
    }
}

static const char *all_segments(const Page *page) {
    Segment segment;
    for (unsigned cursor = 0; next_segment(page->service, &cursor, &segment);)
        store_buffer_print(page->out, "%s\n", segment.name);
    return NULL;
}

static const Segment *named_segment(const Page *page, Segment *segment) {
    for (unsigned cursor = 0; next_segment(page->service, &cursor, segment);)
        if (strlen(segment->name) == page->argument.bytes &&
            !memcmp(segment->name, page->argument.text, page->argument.bytes))
            return segment;
    return NULL;
}

static void describe_segment(StoreBuffer *out, const char *label, const Segment *segment) {
    uint64_t remaining = segment->total_bytes - segment->used_bytes;
    store_buffer_print(out,
                       "{\"%s\": \"%s\", \"medium\": \"%s\", \"total_bytes\": %" PRIu64 ", \"used_bytes\": %" PRIu64
                       ", \"remaining_bytes\": %" PRIu64 ", \"remaining_ratio\": %.10f}",
                       label, segment->name, segment->medium, segment->total_bytes, segment->used_bytes, remaining,
                       ratio(remaining, segment->total_bytes));
}

static const char *one_segment(const Page *page) {
    const Segment *segment = named_segment(page, &(Segment){0});
    if (segment) describe_segment(page->out, "segment", segment);
    return segment ? NULL : "no such segment";
}

static const char *segment_status(const Page *page) {
    const Segment *segment = named_segment(page, &(Segment){0});
    if (!segment) return "no such segment";
    store_buffer_print(page->out, "{\"success\": true, \"segment\": \"%s\", \"status\": 1, \"status_name\": \"OK\"}",
                       segment->name);
    return NULL;
}

static void begin_capacity(StoreBuffer *out) {
    store_buffer_print(out, "{\"timestamp\": %lld, \"data_source_ready\": true, \"degraded\": false",
                       (long long)time(NULL));
}

static void describe_usage(StoreBuffer *out, const char *label, const Segment *segment) {
    store_buffer_print(out,
                       ", \"%s\": {\"total_bytes\": %" PRIu64 ", \"used_bytes\": %" PRIu64 ", \"free_bytes\": %" PRIu64
                       ", \"usage_ratio\": %.10f}",
                       label, segment->total_bytes, segment->used_bytes, segment->total_bytes - segment->used_bytes,
                       ratio(segment->used_bytes, segment->total_bytes));
}

static const char *usage(const Page *page) {
    begin_capacity(page->out);
    describe_usage(page->out, "npu", &(Segment){0});
    Segment memory = sum_segments(page->service, "DRAM");
    describe_usage(page->out, "cpu", &memory);
    store_buffer_print(page->out, "}");
    return NULL;
}

static const char *remaining(const Page *page) {
    begin_capacity(page->out);
    store_buffer_print(page->out, ", \"segments\": [");
    Segment segment;
    for (unsigned cursor = 0; next_segment(page->service, &cursor, &segment);) {
        if (cursor > 1) store_buffer_print(page->out, ", ");
        describe_segment(page->out, "segment_name", &segment);
    }
    store_buffer_print(page->out, "]}");
    return NULL;
}

#define LEADER "\"leader_address\": \"unknown\", \"view_version\": 0}"

static const char *health(const Page *page) {
    bool serving = !page->service->cluster || cluster_report(page->service->cluster).serving;
    store_buffer_print(
        page->out, "{\"status\": \"%s\", \"role\": \"leader\", \"ha_state\": \"%s\", \"service_ready\": %s, " LEADER,
        serving ? "ok" : "cut off", serving ? "serving" : "waiting", serving ? "true" : "false");
    return NULL;
}

typedef struct {
    const char *path, *type;
    Writer *write;
    const char *parameter;      /* that it cannot do without */
    const char *body, *failure; /* in place of a writer */
    bool shows_keys;
} Route;

static const Route routes[] = {
    {"/health", JSON, health},
    {"/role", TEXT, .body = "leader"},
    {"/ha_status", TEXT, .body = "serving"},
    {"/leader", JSON, .body = "{\"present\": true, " LEADER},
    {"/status", JSON, status},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", metrics},
    {"/metrics/summary", TEXT, summary},
    {"/metrics/ptracer", TEXT, latencies},
    {"/api/v1/analysis/alloc_free_latency", TEXT, allocation_latencies},
    {"/get_all_keys", TEXT, all_keys, .shows_keys = true},
    {"/query_key", JSON, one_key, "key", .shows_keys = true},
    {"/batch_query_keys", JSON, many_keys, "keys", .shows_keys = true},
    {"/get_all_segments", TEXT, all_segments},
    {"/query_segment", JSON, one_segment, "segment"},
    {"/api/v1/segments/status", JSON, segment_status, "segment"},
    {"/api/v1/capacity/usage", JSON, usage},
    {"/api/v1/capacity/segment_remaining", JSON, remaining},
    {"/metadata", .failure = "this store keeps no metadata entries"},
    {"/api/v1/drain_jobs", .failure = "draining is not supported over HTTP"},
    {"/api/v1/drain_jobs/query", .failure = "draining is not supported over HTTP"},
    {"/api/v1/drain_jobs/cancel", .failure = "draining is not supported over HTTP"},
    {NULL},
};

static const char *write_page(Service *service, const Route *found, const WebRequest *request, StoreBuffer *out) {
    Page page = {service, .out = out};
    if (found->parameter && !(page.argument = request->parameter(request->context, found->parameter)).bytes)
        return "a parameter is missing";
    if (found->write) return found->write(&page);
    store_buffer_print(out, "%s", found->body);
    return NULL;
}

WebReply route(Service *service, const WebRequest *request) {
    const Route *found = routes;
    while (found->path && strcmp(found->path, request->path) != 0) found++;
    WebReply reply = {200, found->type}; /* MemCache's clients expect 200 with a failure too */
    const char *failure = found->failure;
    if (!found->path) {
        reply.code = 404;
        failure = "no such route";
    } else if (!failure && strcmp(request->method, "GET") != 0 && strcmp(request->method, "HEAD") != 0) {
        reply.code = 405;
        failure = "this route is read-only";
    } else if (found->shows_keys && !service->shows_keys) {
        reply.code = 403;
        failure = "this store shows no keys over HTTP; serve it with --metrics-keys";
    }
    if (!failure) failure = write_page(service, found, request, &reply.body);
    if (!failure) return reply;
    store_buffer_clear(&reply.body);
    reply.type = JSON;
    store_buffer_print(&reply.body, "{\"success\": false, \"error_message\": \"%s\", \"timestamp\": %lld}", failure,
                       (long long)time(NULL));
    return reply;
}
