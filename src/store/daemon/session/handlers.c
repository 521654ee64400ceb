#include "store/daemon/session/handlers.h"

#include "base/clock.h"
#include "base/error.h"
#include "store/daemon/report/status.h"

enum {
    LOOKAHEAD = 12,          /* keys between the stages of a prefetch */
    MAX_AWAITED_ITEMS = 256, /* of one request, that the disk works for at a time */
    MAX_REPLY_EXTENTS = 1 << 20,
};

void handler_settle(Item *item, int outcome, const Entry *entry) {
    item->settled = true;
    item->answer.outcome = (uint8_t)outcome;
    if (!entry) return;
    item->answer.value_bytes = entry->value_bytes;
    item->answer.address = entry->address;
    item->answer.on_disk = !entry_in_memory(entry) || entry->loading;
}

void handler_settle_absent(const Cache *cache, Item *item) {
    bool unfinished = cache->reserved.count && table_find(&cache->reserved, item->key);
    handler_settle(item, unfinished ? LL_STORE_UNFINISHED : LL_STORE_MISSING, NULL);
}

/* For a walk through the items in order. An index of a million keys is far larger than the processor's cache, and this
 * overlaps the misses of several lookups. */
Entry *handler_look_up(const Handling *handling, const Item *item) {
    const Table *table = &handling->cache->stored;
    const Item *items = handling->request->items;
    size_t index = (size_t)(item - items), count = handling->request->header.count;
    for (size_t ahead = index ? index + 2 * LOOKAHEAD : 0; ahead <= index + 2 * LOOKAHEAD && ahead < count; ahead++)
        table_prefetch_slot(table, items[ahead].key);
    for (size_t ahead = index ? index + LOOKAHEAD : 0; ahead <= index + LOOKAHEAD && ahead < count; ahead++)
        table_prefetch_entry(table, items[ahead].key);
    Entry *entry = table_find(table, item->key);
    if (entry && handling->request->header.op == STORE_FETCH && entry_evictable(entry)) { /* a pin unlinks it */
        __builtin_prefetch(entry->queue.next, 1);
        __builtin_prefetch(entry->queue.previous, 1);
    }
    return entry;
}

static uint16_t append_extents(StoreBuffer *output, const Heap *heap, const Entry *entry) {
    uint16_t count = 0;
    uint64_t left = entry->value_bytes;
    for (uint32_t run = entry->first_run; left; run = heap->runs[run].next, count++) {
        StoreExtent extent = {heap->runs[run].offset, heap->runs[run].bytes < left ? heap->runs[run].bytes : left};
        store_buffer_append(output, &extent, sizeof extent);
        left -= extent.bytes;
    }
    return count;
}

Progress handler_answer(Handling *handling) {
    Session *session = handling->session;
    StoreBuffer *output = &session->output;
    size_t extent_count = 0;
    EACH_ITEM(item, handling->request) {
        size_t position = output->bytes;
        if (!store_buffer_extend(output, sizeof item->answer)) break;
        Hold *hold = item->holding ? holds_find(&session->holds, item->answer.hold) : NULL;
        if (hold && !hold->writes && extent_count > MAX_REPLY_EXTENTS) {
            holds_drop(&session->holds, handling->service, hold);
            item->answer = (StoreAnswer){.outcome = STORE_BUSY};
        } else if (hold) {
            extent_count += item->answer.extent_count = append_extents(output, &handling->cache->heap, hold->entry);
        }
        memcpy(output->data + position, &item->answer, sizeof item->answer);
        int outcome = item->answer.outcome;
        handling->missed |= outcome != LL_STORE_DONE && outcome != LL_STORE_DUPLICATE && outcome != STORE_BUSY;
    }
    return PROGRESS_ANSWERED;
}

Progress handler_fail(Handling *handling, Progress progress, ll_status status, const char *message) {
    ll_set_error(&handling->error, status, 0, "%s", message);
    return progress;
}

static Progress hello(Handling *handling) {
    Session *session = handling->session;
    const Item *item = handling->request->items;
    if (!(session->client = service_join(handling->service, item->key, item->number)))
        return handler_fail(handling, PROGRESS_REFUSED, LL_NO_MEMORY, "the daemon is out of memory");
    StoreWelcome welcome = {handling->cache->instance, handling->cache->mapped_bytes, handling->service->is_private,
                            handling->service->cluster != NULL};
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

/* What a pass over the items has been told is coming from the disk. */
typedef struct {
    uint64_t bytes;
    uint32_t items;
} Awaited;

static void lack_room(const Handling *handling, Item *item, Room room, uint64_t bytes, Awaited *awaited) {
    const Cache *cache = handling->cache;
    bytes = heap_footprint(bytes);
    if (room == ROOM_COMING) {
        awaited->bytes += bytes;
        awaited->items++;
        return;
    }
    uint64_t brief = handling->service->brief_bytes;
    bool soon = brief && bytes <= cache->heap.capacity_bytes &&
                bytes <= cache->heap.free_bytes + cache->evictable_bytes + cache->spilling_bytes + brief;
    handler_settle(item, soon ? STORE_BUSY : LL_STORE_FULL, NULL);
}

void handler_settle_no_room(const Handling *handling, Item *item, uint64_t bytes) {
    lack_room(handling, item, ROOM_NONE, bytes, &(Awaited){0});
}

static void add_hold(const Handling *handling, Item *item, Entry *entry, bool writes) {
    bool lasting = handling->request->header.flags & STORE_LASTING;
    item->answer.hold = holds_add(&handling->session->holds, handling->service, entry, writes, lasting);
    item->holding = true;
}

static bool settle_duplicate(const Handling *handling, Item *item, Entry *stored) {
    if (stored) {
        cache_touch(handling->cache, stored, true);
        handler_settle(item, LL_STORE_DUPLICATE, stored);
        return true;
    }
    /* Another session's reservation is no obstacle, since that writer may be stopped for ever. */
    size_t probes = 0;
    for (Entry *own; (own = table_next(&handling->cache->reserved, item->key, &probes));) {
        if (own->writer != handling->session) continue;
        item->answer.hold = own->writer_hold;
        handler_settle(item, LL_STORE_DUPLICATE, own);
        return true;
    }
    return false;
}

static Progress reserve(Handling *handling) {
    Request *request = handling->request;
    Session *session = handling->session;
    session->gpu_writes |= (request->header.flags & STORE_GPU_WRITES) != 0;
    if (!request->begun) { /* first, so that the batch does not evict its own keys */
        EACH_ITEM(item, request) {
            Entry *stored = handler_look_up(handling, item);
            if (stored) settle_duplicate(handling, item, stored);
        }
    }
    Awaited awaited = {0};
    EACH_ITEM(item, request) {
        if (item->settled || settle_duplicate(handling, item, table_find(&handling->cache->stored, item->key)))
            continue;
        Entry *entry = NULL;
        Room room = !holds_prepare(&session->holds)
                        ? ROOM_NONE
                        : cache_reserve(handling->cache, item->key, item->number, awaited.bytes, &entry);
        if (room == ROOM_FOUND) {
            add_hold(handling, item, entry, true);
            cache_unpin(handling->cache, entry);
            entry->writer = session;
            entry->writer_hold = item->answer.hold;
            handler_settle(item, LL_STORE_DONE, entry);
        } else {
            lack_room(handling, item, room, item->number, &awaited);
        }
        if (awaited.items == MAX_AWAITED_ITEMS) break;
    }
    if (awaited.items) return PROGRESS_WAITING;
    /* A block that has been seen before implies that those before it have, whether or not the policy remembers. */
    bool reused = false;
    for (uint32_t index = request->header.count; index-- > 0;) {
        const Item *item = &request->items[index];
        if (item->holding)
            reused = session->holds.slots[item->answer.hold].entry->reused |= reused;
        else
            reused |= item->answer.outcome == LL_STORE_DUPLICATE;
    }
    return handler_answer(handling);
}

/* Takes a hold on the item's value, unless it is only on disk and `awaited` is null. */
static void fetch_one(const Handling *handling, Item *item, Entry *entry, Awaited *awaited) {
    if (!entry) {
        handler_settle_absent(handling->cache, item);
    } else if (item->number != STORE_ANY_SIZE && item->number != entry->value_bytes) {
        handler_settle(item, LL_STORE_WRONG_SIZE, entry);
    } else if (!holds_prepare(&handling->session->holds)) {
        handler_settle(item, LL_STORE_FULL, NULL);
    } else if (!entry_in_memory(entry) && !awaited) {
        cache_touch(handling->cache, entry, true);
    } else {
        Room room = entry_in_memory(entry) ? ROOM_FOUND : cache_load(handling->cache, entry, awaited->bytes);
        if (room != ROOM_FOUND) {
            lack_room(handling, item, room, entry->value_bytes, awaited);
            return;
        }
        add_hold(handling, item, entry, false);
        cache_touch(handling->cache, entry, true);
    }
}

void handler_hold_in_memory(const Handling *handling, Item *item, Entry *entry) {
    fetch_one(handling, item, entry, NULL);
}

static Progress fetch(Handling *handling) {
    Request *request = handling->request;
    Service *service = handling->service;
    Holds *holds = &handling->session->holds;
    if (!request->begun) /* pin what is in memory first, so that loading the rest does not evict it */
        EACH_ITEM(item, request) fetch_one(handling, item, handler_look_up(handling, item), NULL);
    Awaited awaited = {0};
    EACH_ITEM(item, request) {
        if (!item->settled && !item->holding)
            fetch_one(handling, item, table_find(&handling->cache->stored, item->key), &awaited);
        if (!item->settled && item->holding) {
            Hold *hold = &holds->slots[item->answer.hold];
            if (hold->entry->loading) {
                awaited.items++;
            } else if (hold->entry->unreadable) {
                holds_drop(holds, service, hold);
                *item = (Item){.settled = true, .answer.outcome = LL_STORE_MISSING};
            } else {
                handler_settle(item, LL_STORE_DONE, hold->entry);
            }
        }
        if (awaited.items == MAX_AWAITED_ITEMS) break;
    }
    if (awaited.items) return PROGRESS_WAITING;
    uint64_t expiry_ns =
        request->header.argument ? monotonic_ns() + request->header.argument * UINT64_C(1000000) : UINT64_MAX;
    if (expiry_ns < service->next_expiry_ns) service->next_expiry_ns = expiry_ns;
    EACH_ITEM(item, request) {
        if (item->holding) holds->slots[item->answer.hold].expiry_ns = expiry_ns;
        service->hits += item->holding;
        service->misses += item->answer.outcome == LL_STORE_MISSING || item->answer.outcome == LL_STORE_UNFINISHED;
    }
    return handler_answer(handling);
}

static Progress end_holds(Handling *handling) {
    Request *request = handling->request;
    Holds *holds = &handling->session->holds;
    bool commits = request->header.op == STORE_COMMIT;
    for (uint32_t index = request->header.count; index-- > 0;) {
        Item *item = &request->items[index];
        Hold *hold = holds_find(holds, item->number);
        if (!hold || (commits && !hold->writes))
            return handler_fail(handling, PROGRESS_REFUSED, LL_INVALID, "the connection has no such hold");
        if (commits) handler_settle(item, cache_commit(handling->cache, hold->entry), hold->entry);
        holds_drop(holds, handling->service, hold);
    }
    return commits                                 ? handler_answer(handling)
           : request->header.flags & STORE_LASTING ? PROGRESS_ANSWERED
                                                   : PROGRESS_SILENT;
}

static bool removals_synced(const Handling *handling) {
    Disk *disk = handling->cache->disk;
    if (disk && !handling->request->begun) handling->request->removals = disk->removals;
    return !disk || disk_sync(disk, handling->request->removals);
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
    return removals_synced(handling) ? handler_answer(handling) : PROGRESS_WAITING;
}

static Progress clear(Handling *handling) {
    if (!handling->request->begun && !cache_clear(handling->cache))
        return handler_fail(handling, PROGRESS_FAILED, LL_SYSTEM,
                            "the store is empty, but files on its disk could not be removed");
    return removals_synced(handling) ? PROGRESS_ANSWERED : PROGRESS_WAITING;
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

static Progress status(Handling *handling) {
    report_status(handling->service, &handling->session->output);
    return PROGRESS_ANSWERED;
}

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
        [STORE_RESERVE] = reserve,
        [STORE_FETCH] = fetch,
        [STORE_COMMIT] = end_holds,
        [STORE_RELEASE] = end_holds,
        [STORE_REMOVE] = remove_keys,
        [STORE_CLEAR] = clear,
        [STORE_SPILL] = spill,
        [STORE_STATUS] = status,
        [STORE_STOP] = stop,
        [STORE_DRAIN] = need_cluster,
        [STORE_HOSTS] = need_cluster,
        [STORE_CONFIGURE] = need_cluster,
    };
    return handlers[handling->request->header.op](handling);
}
