#include "store/engine/session/shards.h"

#include <stdlib.h>

bool shards_join(const Cache *cache, Hold *hold) {
    const Entry *own = hold->entry;
    size_t probes = 0;
    for (const Entry *other; (other = table_next(&cache->reserved, entry_key(own), &probes));) {
        if (other == own || !other->writer || other->value_bytes != own->value_bytes) continue;
        Hold *theirs = holds_find(&((const Session *)other->writer)->holds, other->writer_hold);
        if (!theirs->lasting) continue;
        if (!theirs->writers && !(theirs->writers = calloc(1, sizeof *theirs->writers))) return false;
        hold->writers = theirs->writers;
        hold->writers->count += hold->writers->count ? 1 : 2;
        break;
    }
    return true;
}

/* Where a value's byte is in the pool, and how many follow it there. */
static StoreExtent locate(const Heap *heap, const Entry *entry, uint64_t offset) {
    const HeapRun *run = &heap->runs[entry->first_run];
    for (; offset >= run->bytes; run = &heap->runs[run->next]) offset -= run->bytes;
    return (StoreExtent){run->offset + offset, run->bytes - offset};
}

static void copy_range(const Cache *cache, const Entry *target, const Entry *source, uint64_t offset, uint64_t bytes) {
    for (uint64_t end = offset + bytes; offset < end; offset += bytes) {
        StoreExtent to = locate(&cache->heap, target, offset), from = locate(&cache->heap, source, offset);
        bytes = to.bytes < from.bytes ? to.bytes : from.bytes;
        if (bytes > end - offset) bytes = end - offset;
        memcpy(cache->pool + to.offset, cache->pool + from.offset, bytes);
    }
}

static bool ranges_are_in_order(const Request *request, uint64_t value_bytes) {
    if (request->header.count % 2) return false;
    uint64_t end = 0;
    for (const Item *range = request->items; range < request->items + request->header.count; range += 2) {
        uint64_t offset = range[0].number, bytes = range[1].number;
        if (offset < end || offset > value_bytes || bytes > value_bytes - offset) return false;
        end = offset + bytes;
    }
    return true;
}

/* The commit that follows publishes the entry if this was the last writer. Any other's entry has been removed. */
static void merge(const Handling *handling, Hold *hold) {
    const Request *request = handling->request;
    Writers *writers = hold->writers;
    Entry *own = hold->entry;
    if (!writers->merged) {
        cache_pin(handling->cache, writers->merged = own);
    } else {
        for (const Item *range = request->items; range < request->items + request->header.count; range += 2)
            copy_range(handling->cache, writers->merged, own, range[0].number, range[1].number);
    }
    if (writers->count > 1) {
        cache_remove(handling->cache, own);
    } else {
        uint32_t merged_run = writers->merged->first_run;
        writers->merged->first_run = own->first_run;
        own->first_run = merged_run;
    }
    holds_leave_writers(hold, handling->service);
}

Progress handle_merge(Handling *handling) {
    Session *session = handling->session;
    Hold *hold = holds_find(&session->holds, handling->request->header.argument);
    if (!hold || !hold->writes || !ranges_are_in_order(handling->request, hold->entry->value_bytes))
        return handler_fail(handling, PROGRESS_REFUSED, LL_INVALID, "the connection has no such hold or range");
    handling->missed = hold->writers && hold->writers->abandoned; /* a part may be lacking */
    if (handling->missed)
        holds_drop(&session->holds, handling->service, hold);
    else if (hold->writers)
        merge(handling, hold);
    StoreAnswer answer = {.outcome = handling->missed ? LL_STORE_MISSING : LL_STORE_DONE};
    store_buffer_append(&session->output, &answer, sizeof answer);
    return PROGRESS_ANSWERED;
}
