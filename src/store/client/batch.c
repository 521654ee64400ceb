#include "store/client/batch.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "store/client/interruption.h"

enum { RETRY_WINDOW_MS = 2000, FIRST_PAUSE_US = 100, LONGEST_PAUSE_US = 3200 };
#define UNANSWERED ((ll_store_outcome)STORE_BUSY)

ll_status store_check_batch(const ll_store_item *items, size_t count, bool keyed, ll_error *error) {
    if (count > LL_STORE_MAX_BATCH)
        return ll_fail(error, LL_INVALID, "a batch of %zu keys; expected at most %d", count, LL_STORE_MAX_BATCH);
    if (count && !items) return ll_fail(error, LL_INVALID, "the batch has no items");
    for (size_t index = 0; keyed && index < count; index++)
        if (!items[index].key || !items[index].key_bytes || items[index].key_bytes > LL_STORE_MAX_KEY_BYTES)
            return ll_fail(error, LL_INVALID, "key %zu has %zu bytes; expected 1 to %d", index,
                           items[index].key ? items[index].key_bytes : 0, LL_STORE_MAX_KEY_BYTES);
    return LL_OK;
}

/* Fills the grant, and the item that it names, from the reply at `*position`. */
static bool read_answer(const StoreConnection *connection, size_t *position, StoreGrant *grant) {
    const StoreBuffer *reply = &connection->reply;
    if (reply->bytes - *position < sizeof(StoreAnswer)) return false;
    const StoreAnswer *answer = (const StoreAnswer *)(reply->data + *position);
    *position += sizeof *answer + answer->extent_count * sizeof(StoreExtent);
    if (*position > reply->bytes) return false;
    ll_store_item *item = grant->item;
    *grant = (StoreGrant){item, answer->hold, answer->extent_count, (const StoreExtent *)(answer + 1)};
    item->outcome = answer->outcome;
    if (item->outcome == UNANSWERED) return true; /* it will be sent again as it is */
    item->address = answer->address;
    item->on_disk = answer->on_disk;
    item->value_bytes = answer->value_bytes;
    return true;
}

/* Before any copy: the extents must lie in the pool, and be as long as the caller's memory. */
static bool fits(const StorePool *pool, const StoreGrant *grant, uint64_t wanted_bytes) {
    uint64_t total = 0;
    for (const StoreExtent *extent = grant->extents; extent < grant->extents + grant->extent_count; extent++) {
        if (extent->offset > pool->bytes || extent->bytes > pool->bytes - extent->offset) return false;
        total += extent->bytes;
    }
    return total == grant->item->value_bytes && (wanted_bytes == STORE_ANY_SIZE || total == wanted_bytes);
}

static ll_status fail_garbled(StoreConnection *connection, ll_error *error) {
    connection->broken = true;
    return ll_fail(error, LL_SYSTEM, "the store at %s sent a reply that makes no sense", connection->options->socket);
}

static uint64_t number_of(const StoreBatch *batch, const ll_store_item *item) {
    return batch->op == STORE_FETCH_LEASED ? item->address : batch->sized ? item->value_bytes : STORE_ANY_SIZE;
}

static ll_status run_round(const StoreBatch *batch, StoreConnection *connection, size_t *answered, ll_error *error) {
    StoreOp op = batch->op == STORE_HOSTS && !connection->in_cluster ? STORE_DESCRIBE : batch->op;
    store_request_begin(&connection->request, op, batch->flags, batch->argument);
    store_buffer_clear(&connection->grants);
    StoreGrant *grants = store_buffer_extend(&connection->grants, batch->count * sizeof *grants);
    if (!grants) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    ll_store_item *end = batch->items + batch->count;
    for (const ll_store_item *item = batch->items; item < end; item++)
        if (item->outcome == UNANSWERED)
            store_request_add(&connection->request, number_of(batch, item), item->key, item->key_bytes);
    LL_TRY(store_exchange(connection, error));
    bool holds = batch->op == STORE_RESERVE || batch->op == STORE_FETCH || batch->op == STORE_FETCH_LEASED;
    size_t position = sizeof(StoreReply);
    for (ll_store_item *item = batch->items; item < end; item++) {
        if (item->outcome != UNANSWERED) continue;
        uint64_t wanted_bytes = batch->sized ? item->value_bytes : STORE_ANY_SIZE;
        StoreGrant *grant = &grants[*answered];
        grant->item = item;
        if (!read_answer(connection, &position, grant) ||
            (holds && item->outcome == LL_STORE_DONE && !fits(connection->pool, grant, wanted_bytes)))
            return fail_garbled(connection, error);
        /* What is at a duplicate's address can be written to only if it is the size that the caller has in mind. */
        if (item->outcome == LL_STORE_DUPLICATE && (batch->flags & STORE_LASTING) && item->value_bytes != wanted_bytes)
            item->outcome = LL_STORE_WRONG_SIZE;
        *answered += item->outcome != UNANSWERED;
    }
    return batch->use && *answered ? batch->use(batch, connection, grants, *answered, error) : LL_OK;
}

static ll_status place(const ll_store_placement *placement, StoreConnection *connection, ll_error *error) {
    const ll_store_placement *last = &connection->placement;
    bool known = !placement->binding && placement->replicas == last->replicas &&
                 placement->host_count == last->host_count &&
                 !memcmp(placement->hosts, last->hosts, placement->host_count * sizeof *last->hosts);
    if (connection->in_cluster) return known ? LL_OK : store_connection_configure(connection, placement, error);
    for (uint32_t index = 0; placement->binding && index < placement->host_count; index++)
        if (placement->hosts[index]) return ll_fail(error, LL_NOT_FOUND, "the store is on one host, whose rank is 0");
    return LL_OK;
}

ll_status store_run_batch(const StoreBatch *batch, StoreConnection *connection, ll_error *error) {
    if (batch->op == STORE_RESERVE) LL_TRY(place(&batch->placement, connection, error));
    for (size_t index = 0; index < batch->count; index++) batch->items[index].outcome = UNANSWERED;
    uint64_t window_ms =
        connection->options->timeout_ms < RETRY_WINDOW_MS ? connection->options->timeout_ms : RETRY_WINDOW_MS;
    uint64_t deadline_ns = 0;
    unsigned pause_us = FIRST_PAUSE_US;
    ll_status status = LL_OK;
    size_t left = batch->count;
    while (left && status == LL_OK) {
        size_t answered = 0;
        status = run_round(batch, connection, &answered, error);
        left -= answered;
        if (left && status == LL_OK) status = store_check_interrupt(connection->options, error);
        if (answered || status != LL_OK) {
            deadline_ns = 0;
            continue;
        }
        if (!deadline_ns)
            deadline_ns = monotonic_ns() + window_ms * 1000000;
        else if (monotonic_ns() > deadline_ns)
            break;
        usleep(pause_us);
        connection->waited_ns += pause_us * UINT64_C(1000);
        if (pause_us < LONGEST_PAUSE_US) pause_us *= 2;
    }
    for (size_t index = 0; left && index < batch->count; index++)
        if (batch->items[index].outcome == UNANSWERED) {
            batch->items[index].outcome = LL_STORE_FULL;
            batch->items[index].address = 0;
        }
    return status;
}

ll_status store_merge(StoreConnection *connection, uint32_t hold, const StoreExtent *ranges, size_t count, bool *kept,
                      ll_error *error) {
    if (count > STORE_MAX_RANGES)
        return ll_fail(error, LL_INVALID, "a value was written in %zu separate ranges; expected at most %d", count,
                       STORE_MAX_RANGES);
    store_request_begin(&connection->request, STORE_MERGE, 0, hold);
    for (const StoreExtent *range = ranges; count--; range++) {
        store_request_add(&connection->request, range->offset, NULL, 0);
        store_request_add(&connection->request, range->bytes, NULL, 0);
    }
    LL_TRY(store_exchange(connection, error));
    ll_store_item item;
    if (!read_answer(connection, &(size_t){sizeof(StoreReply)}, &(StoreGrant){&item}))
        return fail_garbled(connection, error);
    *kept = item.outcome == LL_STORE_DONE;
    return LL_OK;
}

ll_status store_end_holds(StoreConnection *connection, StoreOp op, const StoreGrant *grants, size_t count,
                          ll_error *error) {
    store_request_begin(&connection->request, op, 0, 0);
    for (size_t index = 0; index < count; index++)
        if (grants[index].item->outcome == LL_STORE_DONE)
            store_request_add(&connection->request, grants[index].hold, NULL, 0);
    if (connection->request.bytes == sizeof(StoreRequest) && !connection->request.failed) return LL_OK;
    if (op == STORE_RELEASE) return store_send(connection, error);
    LL_TRY(store_exchange(connection, error));
    size_t position = sizeof(StoreReply);
    for (size_t index = 0; index < count; index++)
        if (grants[index].item->outcome == LL_STORE_DONE &&
            !read_answer(connection, &position, &(StoreGrant){grants[index].item}))
            return fail_garbled(connection, error);
    return LL_OK;
}
