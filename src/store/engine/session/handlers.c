#include "store/engine/session/handlers.h"

#include <errno.h>

#include "base/error.h"
#include "store/engine/session/holding.h"
#include "store/engine/session/shards.h"

static Progress hello(Handling *handling) {
    Session *session = handling->session;
    const Item *item = handling->request->items;
    if (!(session->client = service_join(handling->service, item->key, item->number)))
        return handler_fail(handling, PROGRESS_REFUSED, LL_NO_MEMORY, "the daemon is out of memory");
    uint16_t flags = handling->request->header.flags;
    if (flags & (STORE_AS_DONOR | STORE_AS_GUEST))
        service_give_role(handling->service, session->client, flags & STORE_AS_DONOR ? LL_STORE_DONOR : LL_STORE_GUEST);
    StoreWelcome welcome = {handling->cache->instance, handling->cache->mapped_bytes, handling->service->is_private,
                            handling->service->cluster != NULL, handling->service->ends_with_donors};
    store_buffer_append(&session->output, &welcome, sizeof welcome);
    session->owed_pool = true;
    return PROGRESS_ANSWERED;
}

static Progress goodbye(Handling *handling) {
    handling->session->gpu_writes = false;
    return PROGRESS_SILENT;
}

static Progress query(Handling *handling) {
    Request *request = handling->request;
    bool gap = false;
    EACH_ITEM(item, request) {
        item->found = gap ? NULL : handler_look_up(handling, item);
        if (item->found)
            handler_settle(item, LL_STORE_DONE, item->found);
        else if (gap)
            handler_settle(item, LL_STORE_MISSING, NULL);
        else
            handler_settle_absent(handling->cache, item);
        gap = !item->found && request->header.op == STORE_PREFIX;
    }
    handler_answer(handling);
    if (request->header.op == STORE_DESCRIBE) return PROGRESS_ANSWERED;
    handling->missed = false; /* "no" is a good answer to this question */
    request->owes_touches = true;
    return PROGRESS_ANSWERED;
}

/* Batches are used back to front, here and as holds end. A batch is usually a prefix's blocks in order, and a block is
 * worthless without those before it, so the last should be the first to go. */
void handle_touches(Cache *cache, Request *request) {
    if (!request->owes_touches) return;
    request->owes_touches = false;
    EACH_ITEM(item, request) {
        if (!item->found || !entry_evictable(item->found)) continue;
        __builtin_prefetch(item->found->queue.next, 1);
        __builtin_prefetch(item->found->queue.previous, 1);
    }
    for (uint32_t index = request->header.count; index-- > 0;)
        if (request->items[index].found) cache_touch(cache, request->items[index].found, false);
}

static Progress answer_once_synced(Handling *handling) {
    Disk *disk = handling->cache->disk;
    Request *request = handling->request;
    if (disk && !request->begun) {
        request->removals = disk->removals;
        request->failed_syncs = disk->failed_syncs;
    }
    if (!disk || disk->synced_removals >= request->removals) return handler_answer(handling);
    bool failed = disk->failed_syncs != request->failed_syncs;
    if (!failed && disk_sync(disk)) return PROGRESS_WAITING;
    ll_set_error(&handling->error, LL_SYSTEM, failed ? disk->sync_failure : ENOMEM,
                 "the keys are gone, but a power cut may bring them back, since %s could not be synced", disk->path);
    return PROGRESS_FAILED;
}

static Progress remove_keys(Handling *handling) {
    Cache *cache = handling->cache;
    EACH_ITEM(item, handling->request) {
        if (item->settled) break;
        Entry *entry = handler_look_up(handling, item);
        int outcome = !entry ? LL_STORE_MISSING : cache_remove(cache, entry) ? LL_STORE_DONE : LL_STORE_DISK_FAILED;
        while ((entry = table_find(&cache->reserved, item->key))) {
            cache_remove(cache, entry);
            if (outcome == LL_STORE_MISSING) outcome = LL_STORE_DONE;
        }
        handler_settle(item, outcome, NULL);
    }
    return answer_once_synced(handling);
}

static Progress clear(Handling *handling) {
    if (!handling->request->begun && !cache_clear(handling->cache))
        return handler_fail(handling, PROGRESS_FAILED, LL_SYSTEM,
                            "the store is empty, but files on its disk could not be removed");
    return answer_once_synced(handling);
}

static Progress spill(Handling *handling) {
    Cache *cache = handling->cache;
    if (!cache->disk)
        return handler_fail(handling, PROGRESS_FAILED, LL_UNSUPPORTED,
                            "the store has no disk tier; serve it with --disk");
    bool waiting = false;
    EACH_ITEM(item, handling->request) {
        if (item->settled) continue;
        Entry *entry = table_find(&cache->stored, item->key);
        if (entry && !entry->record && disk_footprint(entry) > cache->disk->capacity_bytes) {
            handler_settle(item, LL_STORE_FULL, entry);
            continue;
        }
        if (entry && entry_evictable(entry)) {
            if (!cache_evict(cache, entry)) return PROGRESS_WAITING;
            entry = table_find(&cache->stored, item->key);
        }
        if (!entry)
            handler_settle_absent(cache, item);
        else if (entry->spilling)
            waiting = true;
        else
            handler_settle(item, LL_STORE_DONE, entry); /* a pinned value stays in memory */
    }
    return waiting ? PROGRESS_WAITING : handler_answer(handling);
}

/* The daemon writes the reply, which covers the cluster too. */
static Progress status(Handling *handling) { return (void)handling, PROGRESS_ANSWERED; }

static Progress stop(Handling *handling) {
    if (!handling->session->is_owner)
        return handler_fail(handling, PROGRESS_FAILED, LL_DENIED, "only the store's owner may stop it");
    handling->service->stopping = true;
    return PROGRESS_WAITING;
}

static Progress need_cluster(Handling *handling) {
    return handler_fail(handling, PROGRESS_FAILED, LL_UNSUPPORTED, "this store is in no cluster; serve it with --etcd");
}

Progress handle_request(Handling *handling) {
    static Progress (*const handlers[STORE_OP_END])(Handling *) = {
        [STORE_HELLO] = hello,
        [STORE_GOODBYE] = goodbye,
        [STORE_EXISTS] = query,
        [STORE_PREFIX] = query,
        [STORE_DESCRIBE] = query,
        [STORE_RESERVE] = handle_reserve,
        [STORE_FETCH] = handle_fetch,
        [STORE_COMMIT] = handle_end_holds,
        [STORE_RELEASE] = handle_end_holds,
        [STORE_REMOVE] = remove_keys,
        [STORE_CLEAR] = clear,
        [STORE_SPILL] = spill,
        [STORE_STATUS] = status,
        [STORE_STOP] = stop,
        [STORE_DRAIN] = need_cluster,
        [STORE_HOSTS] = need_cluster,
        [STORE_CONFIGURE] = need_cluster,
        [STORE_FETCH_LEASED] = handle_fetch_leased,
        [STORE_MERGE] = handle_merge,
    };
    return handlers[handling->request->header.op](handling);
}
