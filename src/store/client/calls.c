/* The calls that hold nothing once they have returned. */
#include <stdlib.h>

#include "base/error.h"
#include "store/client/batch.h"
#include "store/client/copy/transfer.h"
#include "store/client/handle.h"

static ll_status run(ll_store *store, const StoreBatch *batch, ll_error *error) {
    LL_TRY(store_check_batch(batch->items, batch->count, batch->op != STORE_FETCH_LEASED, error));
    StoreConnection *connection = NULL;
    LL_TRY(store_borrow(store, &connection, error));
    return store_give_back(store, connection, store_run_batch(batch, connection, error));
}

typedef struct {
    StoreTransfer transfer;
    ll_store_allocator *allocate; /* or null, for the items' own pieces */
    void *context;
    ll_store_item *parts; /* or null. For a read by address: the caller's items, each a part of the batch's item */
} Copying;

static void plan_part(StoreTransfer *transfer, ll_store_item *part, const StoreGrant *grant) {
    uint64_t skipped = part->address - grant->item->address, value_bytes = grant->item->value_bytes;
    if (skipped > value_bytes || part->value_bytes > value_bytes - skipped) return;
    store_transfer_add(transfer, part, grant->extents, skipped);
    part->outcome = LL_STORE_DONE;
}

static ll_status plan(const StoreBatch *batch, const StoreGrant *grant, ll_error *error) {
    Copying *copying = batch->context;
    if (copying->parts) {
        plan_part(&copying->transfer, &copying->parts[grant->item - batch->items], grant);
        return LL_OK;
    }
    if (!copying->allocate) {
        store_transfer_add(&copying->transfer, grant->item, grant->extents, 0);
        return LL_OK;
    }
    size_t bytes = grant->item->value_bytes;
    void *memory = copying->allocate(copying->context, (size_t)(grant->item - batch->items), bytes);
    if (!memory && bytes) return ll_fail(error, LL_NO_MEMORY, "no memory for a value of %zu bytes", bytes);
    store_transfer_add_host(&copying->transfer, (ll_store_piece){memory, bytes}, grant->extents);
    return LL_OK;
}

static ll_status copy(const StoreBatch *batch, StoreConnection *connection, StoreGrant *grants, size_t count,
                      ll_error *error) {
    Copying *copying = batch->context;
    ll_status status = LL_OK;
    for (size_t index = 0; index < count && status == LL_OK; index++)
        if (grants[index].item->outcome == LL_STORE_DONE) status = plan(batch, &grants[index], error);
    if (status == LL_OK) status = store_transfer_run(&copying->transfer, connection->pool, connection->options, error);
    if (status != LL_OK) {
        store_end_holds(connection, STORE_RELEASE, grants, count, NULL);
        return status;
    }
    return store_end_holds(connection, batch->op == STORE_RESERVE ? STORE_COMMIT : STORE_RELEASE, grants, count, error);
}

static ll_status copy_pieces(ll_store *store, StoreOp op, ll_store_item *items, size_t count,
                             ll_store_placement placement, ll_error *error) {
    LL_TRY(store_check_batch(items, count, false, error));
    Copying copying = {0};
    ll_status status = store_transfer_begin(&copying.transfer, items, count, op == STORE_RESERVE, error);
    uint16_t flags = op == STORE_RESERVE && copying.transfer.uses_gpu ? STORE_GPU_WRITES : 0;
    if (status == LL_OK)
        status = run(store, &(StoreBatch){op, flags, .sized = true, items, count, copy, &copying, placement}, error);
    store_transfer_end(&copying.transfer);
    return status;
}

ll_status ll_store_put(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return copy_pieces(store, STORE_RESERVE, items, count, (ll_store_placement){0}, error);
}

ll_status ll_store_put_placed(ll_store *store, ll_store_item *items, size_t count, const ll_store_placement *placement,
                              ll_error *error) {
    if (!placement) return ll_store_put(store, items, count, error);
    if (placement->replicas > LL_STORE_MAX_REPLICAS)
        return ll_fail(error, LL_INVALID, "%u replicas; expected at most %d", placement->replicas,
                       LL_STORE_MAX_REPLICAS);
    if (placement->host_count > (placement->replicas ? placement->replicas : LL_STORE_MAX_REPLICAS))
        return ll_fail(error, LL_INVALID, "%u hosts are named, which is more than there are replicas",
                       placement->host_count);
    for (uint32_t index = 0; index < placement->host_count; index++)
        for (uint32_t earlier = 0; earlier < index; earlier++)
            if (placement->hosts[earlier] == placement->hosts[index])
                return ll_fail(error, LL_INVALID, "host %u is named twice", placement->hosts[index]);
    return copy_pieces(store, STORE_RESERVE, items, count, *placement, error);
}

ll_status ll_store_get(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return copy_pieces(store, STORE_FETCH, items, count, (ll_store_placement){0}, error);
}

ll_status ll_store_get_new(ll_store *store, ll_store_item *items, size_t count, ll_store_allocator *allocate,
                           void *context, ll_error *error) {
    if (!allocate) return ll_fail(error, LL_INVALID, "there is no allocator");
    Copying copying = {.allocate = allocate, .context = context};
    ll_status status = run(store, &(StoreBatch){STORE_FETCH, .items = items, count, copy, &copying}, error);
    store_transfer_end(&copying.transfer);
    return status;
}

ll_status ll_store_read_leased(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    LL_TRY(store_check_batch(items, count, false, error));
    ll_store_item *values = calloc(count + 1, sizeof *values);
    if (!values) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    for (size_t index = 0; index < count; index++) {
        values[index].address = items[index].address;
        items[index].outcome = LL_STORE_NOT_HELD;
    }
    Copying copying = {.parts = items};
    ll_status status = store_transfer_begin(&copying.transfer, items, count, false, error);
    if (status == LL_OK)
        status = run(store, &(StoreBatch){STORE_FETCH_LEASED, .items = values, count, copy, &copying}, error);
    store_transfer_end(&copying.transfer);
    free(values);
    return status;
}

static ll_status let_go(const StoreBatch *batch, StoreConnection *connection, StoreGrant *grants, size_t count,
                        ll_error *error) {
    (void)batch;
    return store_end_holds(connection, STORE_RELEASE, grants, count, error);
}

ll_status ll_store_prefetch(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return run(store, &(StoreBatch){STORE_FETCH, .items = items, count, let_go}, error);
}

ll_status ll_store_spill(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return run(store, &(StoreBatch){STORE_SPILL, .items = items, count}, error);
}

ll_status ll_store_exists(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return run(store, &(StoreBatch){STORE_EXISTS, .items = items, count}, error);
}

ll_status ll_store_describe(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return run(store, &(StoreBatch){STORE_DESCRIBE, .items = items, count}, error);
}

static ll_status note_holders(const StoreBatch *batch, StoreConnection *connection, StoreGrant *grants, size_t count,
                              ll_error *error) {
    (void)error;
    for (const StoreGrant *grant = grants; grant < grants + count; grant++) {
        ll_store_holders *holders = (ll_store_holders *)batch->context + (grant->item - batch->items);
        *holders = (ll_store_holders){!connection->in_cluster && grant->item->outcome == LL_STORE_DONE};
        for (size_t index = 0; index < grant->extent_count && index < LL_STORE_MAX_HOLDERS; index++)
            holders->ranks[holders->count++] = (uint32_t)grant->extents[index].offset;
    }
    return LL_OK;
}

ll_status ll_store_find_holders(ll_store *store, ll_store_item *items, size_t count, ll_store_holders *holders,
                                ll_error *error) {
    if (count && !holders) return ll_fail(error, LL_INVALID, "there is nowhere to put the holders");
    return run(store, &(StoreBatch){STORE_HOSTS, .items = items, count, note_holders, holders}, error);
}

ll_status ll_store_remove(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return run(store, &(StoreBatch){STORE_REMOVE, .items = items, count}, error);
}

ll_status ll_store_prefix(ll_store *store, ll_store_item *items, size_t count, size_t *length, ll_error *error) {
    *length = 0;
    LL_TRY(run(store, &(StoreBatch){STORE_PREFIX, .items = items, count}, error));
    while (*length < count && items[*length].outcome == LL_STORE_DONE) ++*length;
    return LL_OK;
}

/* A request without items. `text`, unless it is null, gets a copy of the reply's body. */
static ll_status command(ll_store *store, StoreOp op, char **text, ll_error *error) {
    StoreConnection *connection = NULL;
    LL_TRY(store_borrow(store, &connection, error));
    store_request_begin(&connection->request, op, 0, 0);
    ll_status status = store_exchange(connection, error);
    const StoreBuffer *reply = &connection->reply;
    if (status == LL_OK && text &&
        !(*text = strndup(reply->data + sizeof(StoreReply), reply->bytes - sizeof(StoreReply))))
        status = ll_fail(error, LL_NO_MEMORY, "out of memory");
    return store_give_back(store, connection, status);
}

ll_status ll_store_clear(ll_store *store, ll_error *error) { return command(store, STORE_CLEAR, NULL, error); }
ll_status ll_store_status(ll_store *store, char **json, ll_error *error) {
    return command(store, STORE_STATUS, json, error);
}
ll_status ll_store_drain(ll_store *store, ll_error *error) { return command(store, STORE_DRAIN, NULL, error); }
ll_status ll_store_stop(ll_store *store, ll_error *error) { return command(store, STORE_STOP, NULL, error); }
