#include "store/daemon/report/segments.h"

#include <stdio.h>

#include "store/cluster/cluster.h"

bool next_segment(const Service *service, unsigned *cursor, Segment *segment) {
    const Cache *cache = &service->cache;
    unsigned host_count = service->cluster ? cluster_report(service->cluster).host_count : 1;
    while (*cursor / 2 < host_count) {
        bool on_disk = *cursor % 2;
        uint64_t own[HOST_STAT_COUNT] = {[HOST_MEMORY_BYTES] = cache->heap.capacity_bytes,
                                         [HOST_USED_BYTES] = cache_used_bytes(cache),
                                         [HOST_DISK_BYTES] = cache->disk ? cache->disk->capacity_bytes : 0,
                                         [HOST_DISK_USED_BYTES] = cache->disk ? cache->disk->used_bytes : 0};
        HostReport host =
            service->cluster ? cluster_report_host(service->cluster, *cursor / 2) : (HostReport){.stats = own};
        ++*cursor;
        *segment = (Segment){"", on_disk ? "SSD" : "DRAM", host.stats[on_disk ? HOST_DISK_BYTES : HOST_MEMORY_BYTES],
                             host.stats[on_disk ? HOST_DISK_USED_BYTES : HOST_USED_BYTES]};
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
