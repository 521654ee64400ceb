#include "store/engine/session/answer.h"

#include "base/error.h"

enum {
    LOOKAHEAD = 12, /* keys between the stages of a prefetch */
    MAX_REPLY_EXTENTS = 1 << 20,
};

void handler_settle_absent(const Cache *cache, Item *item) {
    bool unfinished = cache->reserved.count && table_find(&cache->reserved, item->key);
    handler_settle(item, unfinished ? LL_STORE_UNFINISHED : LL_STORE_MISSING, NULL);
}

/* An index of a million keys is far larger than the processor's cache, and this overlaps the misses of several lookups.
 */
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
