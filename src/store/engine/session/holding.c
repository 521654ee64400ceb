#include "store/engine/session/holding.h"

#include <stdlib.h>

#include "base/clock.h"
#include "store/engine/session/shards.h"

enum { MAX_AWAITED_ITEMS = 256 }; /* of one request, that the disk works for at a time */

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

static void settle_reserved(const Handling *handling, Item *item, Entry *entry) {
    Session *session = handling->session;
    add_hold(handling, item, entry, true);
    cache_unpin(handling->cache, entry);
    if (session->client->role != LL_STORE_USER) entry->address |= DONATED_ADDRESS_BIT;
    entry->writer = session;
    entry->writer_hold = item->answer.hold;
    handler_settle(item, LL_STORE_DONE, entry);
    Hold *hold = &session->holds.slots[item->answer.hold];
    if (!hold->lasting || shards_join(handling->cache, hold)) return;
    holds_drop(&session->holds, handling->service, hold);
    *item = (Item){.settled = true, .answer.outcome = LL_STORE_FULL};
}

Progress handle_reserve(Handling *handling) {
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
        if (room == ROOM_FOUND)
            settle_reserved(handling, item, entry);
        else
            lack_room(handling, item, room, item->number, &awaited);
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

Progress handle_fetch(Handling *handling) {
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

static int compare_addresses(const void *left, const void *right) {
    uint64_t first = (*(Item *const *)left)->number, second = (*(Item *const *)right)->number;
    return (first > second) - (first < second);
}

/* Marks those of the sorted items whose address is within the entry's value. */
static void mark_within(Item **sorted, size_t count, Entry *entry) {
    size_t first = 0;
    for (size_t end = count; first < end;) {
        size_t middle = (first + end) / 2;
        if (sorted[middle]->number < entry->address)
            first = middle + 1;
        else
            end = middle;
    }
    for (; first < count && sorted[first]->number - entry->address < entry->value_bytes; first++)
        sorted[first]->found = entry;
}

/* No index knows values by address, so this goes through the leases. */
Progress handle_fetch_leased(Handling *handling) {
    Request *request = handling->request;
    size_t count = request->header.count;
    Item **sorted = malloc((count + 1) * sizeof *sorted);
    if (!sorted) return handler_fail(handling, PROGRESS_FAILED, LL_NO_MEMORY, "the daemon is out of memory");
    for (size_t index = 0; index < count; index++) sorted[index] = &request->items[index];
    qsort(sorted, count, sizeof *sorted, compare_addresses);
    LIST_EACH(link, &handling->service->lessees) {
        const Holds *holds = LIST_MEMBER(link, Holds, lessee);
        for (const Hold *hold = holds->slots; hold < holds->slots + holds->count; hold++)
            if (hold->entry && hold->lasting && !hold->writes && !hold->entry->loading && !hold->entry->unreadable)
                mark_within(sorted, count, hold->entry);
    }
    free(sorted);
    EACH_ITEM(item, request) {
        bool held = item->found && holds_prepare(&handling->session->holds);
        if (held) add_hold(handling, item, item->found, false);
        handler_settle(item, held ? LL_STORE_DONE : item->found ? LL_STORE_FULL : LL_STORE_NOT_HELD, item->found);
    }
    return handler_answer(handling);
}

Progress handle_end_holds(Handling *handling) {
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
