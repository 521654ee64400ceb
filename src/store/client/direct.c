/* Reservations and leases: the holds that last from one call to the next. A claim leaves its table, under the exclusive
 * lock, before the daemon hears that its hold has ended, so no thread is copying when the space is reused. */
#include "base/clock.h"
#include "base/error.h"
#include "store/client/batch.h"
#include "store/client/copy/transfer.h"
#include "store/client/handle.h"
#include "store/client/interruption.h"

/* A claim is remembered for a while after it ends, so that a late call is told what happened. */
#define GRACE_NS UINT64_C(10000000000)
#define SWEEP_PAUSE_NS UINT64_C(1000000000)

static void drop_connection(ll_store *store, ll_status status) {
    StoreDirect *direct = &store->direct;
    pthread_rwlock_wrlock(&direct->lock);
    store_claims_clear(&direct->reservations);
    store_claims_clear(&direct->leases);
    StoreConnection *connection = direct->connection;
    direct->connection = NULL;
    pthread_rwlock_unlock(&direct->lock);
    connection->broken = true;
    store_give_back(store, connection, status);
}

/* `interrupted` may run a signal handler of the caller's, on a thread that holds the locks. */
static _Thread_local bool in_call;

static ll_status enter(ll_error *error) {
    if (in_call)
        return ll_fail(error, LL_INVALID,
                       "a handler cannot use leases or reservations while it interrupts a call on them");
    in_call = true;
    return LL_OK;
}

/* Another thread may be waiting for the daemon. */
static ll_status begin_request(ll_store *store, ll_error *error) {
    LL_TRY(enter(error));
    for (int failure = pthread_mutex_trylock(&store->direct.request_lock); failure;) {
        if (store_check_interrupt(&store->options, error) != LL_OK) {
            in_call = false;
            return LL_INTERRUPTED;
        }
        struct timespec end;
        clock_gettime(CLOCK_REALTIME, &end);
        long nanoseconds = end.tv_nsec + STORE_INTERRUPT_MS * 1000000L;
        end = (struct timespec){end.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        failure = pthread_mutex_timedlock(&store->direct.request_lock, &end);
    }
    return LL_OK;
}

static ll_status end_request(ll_store *store, ll_status status) {
    if (store->direct.connection && store->direct.connection->broken) drop_connection(store, status);
    if (store->direct.connection) store->direct.connection->waited_ns = 0;
    pthread_mutex_unlock(&store->direct.request_lock);
    in_call = false;
    return status;
}

/* Collects holds to release, under the exclusive lock. */
static void begin_releases(StoreDirect *direct) {
    pthread_rwlock_wrlock(&direct->lock);
    store_request_begin(&direct->connection->request, STORE_RELEASE, STORE_LASTING, 0);
}

static void release_claim(StoreDirect *direct, StoreClaims *claims, StoreClaim *claim) {
    if (claim->hold) store_request_add(&direct->connection->request, claim->hold, NULL, 0);
    store_claims_remove(claims, claim);
}

/* Waits for the reply: a put does not wait for lasting holds, so the caller's next must not overtake this. */
static ll_status send_releases(StoreDirect *direct, ll_error *error) {
    pthread_rwlock_unlock(&direct->lock);
    const StoreBuffer *request = &direct->connection->request;
    return request->bytes == sizeof(StoreRequest) && !request->failed ? LL_OK
                                                                      : store_exchange(direct->connection, error);
}

static ll_status sweep(StoreDirect *direct, uint64_t now_ns, ll_error *error) {
    if (now_ns < direct->next_sweep_ns) return LL_OK;
    size_t swept = 0;
    begin_releases(direct);
    StoreClaims *tables[] = {&direct->reservations, &direct->leases};
    for (size_t table = 0; table < 2; table++) {
        LIST_EACH(link, &tables[table]->all) {
            StoreClaim *claim = LIST_MEMBER(link, StoreClaim, link);
            if (claim->expiry_ns >= now_ns || now_ns - claim->expiry_ns < GRACE_NS) continue;
            if (claim->hold && swept++ >= LL_STORE_MAX_BATCH) break;
            release_claim(direct, tables[table], claim);
        }
    }
    if (swept <= LL_STORE_MAX_BATCH) direct->next_sweep_ns = now_ns + SWEEP_PAUSE_NS;
    return send_releases(direct, error);
}

typedef struct {
    StoreDirect *direct;
    StoreClaims *claims;
    uint64_t expiry_ns;
} Claiming;

static bool note_claim(const Claiming *claiming, const StoreGrant *grant) {
    ll_store_item *item = grant->item;
    StoreClaim *claim = store_claims_by_key(claiming->claims, item);
    if (item->outcome == LL_STORE_DUPLICATE && grant->hold) { /* our own reservation, asked for again */
        item->outcome = LL_STORE_DONE;
    } else {
        if (claim) release_claim(claiming->direct, claiming->claims, claim);
        if ((claim = store_claims_add(claiming->claims, item, grant->extents, grant->extent_count)))
            claim->hold = grant->hold;
    }
    if (claim) claim->expiry_ns = claiming->expiry_ns;
    return claim;
}

static ll_status note_claims(const StoreBatch *batch, StoreConnection *connection, StoreGrant *grants, size_t count,
                             ll_error *error) {
    const Claiming *claiming = batch->context;
    bool noted = true;
    begin_releases(claiming->direct);
    for (size_t index = 0; index < count && noted; index++) {
        ll_store_item *item = grants[index].item;
        if (item->outcome == LL_STORE_DONE || item->outcome == LL_STORE_DUPLICATE)
            noted = note_claim(claiming, &grants[index]);
        else
            item->address = 0;
    }
    LL_TRY(send_releases(claiming->direct, error));
    connection->broken = !noted;
    return noted ? LL_OK : ll_fail(error, LL_NO_MEMORY, "out of memory, or two hosts gave values one address");
}

static ll_status connect_direct(ll_store *store, ll_error *error) {
    StoreDirect *direct = &store->direct;
    if (direct->connection && store_connection_lost(direct->connection)) drop_connection(store, LL_OK);
    if (direct->connection) return LL_OK;
    StoreConnection *connection = NULL;
    LL_TRY(store_borrow(store, &connection, error));
    pthread_rwlock_wrlock(&direct->lock);
    direct->connection = connection;
    pthread_rwlock_unlock(&direct->lock);
    return LL_OK;
}

static ll_status claim_items(ll_store *store, StoreBatch batch, StoreClaims *claims, uint32_t lifetime_ms,
                             ll_error *error) {
    StoreDirect *direct = &store->direct;
    LL_TRY(begin_request(store, error));
    /* Read before the daemon reads its clock, so that a lease ends here no later than it does there. */
    uint64_t now_ns = monotonic_ns();
    batch.use = note_claims;
    batch.context = &(Claiming){direct, claims, lifetime_ms ? now_ns + lifetime_ms * UINT64_C(1000000) : UINT64_MAX};
    ll_status status = connect_direct(store, error);
    if (status == LL_OK) status = sweep(direct, now_ns, error);
    if (status == LL_OK) status = store_run_batch(&batch, direct->connection, error);
    return end_request(store, status);
}

ll_status ll_store_reserve(ll_store *store, ll_store_item *items, size_t count, uint32_t lifetime_ms, ll_error *error) {
    LL_TRY(store_check_batch(items, count, true, error));
    for (size_t index = 0; index < count; index++)
        if (items[index].value_bytes > LL_STORE_MAX_VALUE_BYTES)
            return ll_fail(error, LL_INVALID, "value %zu is larger than the limit of 1 TiB", index);
    StoreBatch batch = {STORE_RESERVE, STORE_LASTING | STORE_GPU_WRITES, .sized = true, items, count};
    return claim_items(store, batch, &store->direct.reservations, lifetime_ms, error);
}

ll_status ll_store_lease(ll_store *store, ll_store_item *items, size_t count, uint32_t lifetime_ms, ll_error *error) {
    LL_TRY(store_check_batch(items, count, true, error));
    StoreBatch batch = {STORE_FETCH, STORE_LASTING, lifetime_ms, .items = items, count};
    return claim_items(store, batch, &store->direct.leases, lifetime_ms, error);
}

static ll_status release_claims(StoreDirect *direct, StoreClaims *claims, ll_store_item *items, size_t count,
                                ll_error *error) {
    begin_releases(direct);
    for (size_t index = 0; index < count; index++) {
        StoreClaim *claim = store_claims_by_key(claims, &items[index]);
        if (!claim) continue;
        items[index].outcome = LL_STORE_DONE;
        release_claim(direct, claims, claim);
    }
    return send_releases(direct, error);
}

/* What was written to a duplicate's address was skipped, which is no loss only while the key has a value. */
static ll_status confirm_duplicates(StoreConnection *connection, ll_store_item *items, size_t count, ll_error *error) {
    StoreBuffer copies = {0};
    for (const ll_store_item *item = items; item < items + count; item++)
        if (item->outcome == LL_STORE_DUPLICATE) store_buffer_append(&copies, item, sizeof *item);
    StoreBatch batch = {STORE_EXISTS, .items = (ll_store_item *)copies.data, copies.bytes / sizeof *items};
    ll_status status =
        copies.failed ? ll_fail(error, LL_NO_MEMORY, "out of memory") : store_run_batch(&batch, connection, error);
    const ll_store_item *copy = batch.items;
    for (ll_store_item *item = items; status == LL_OK && copy && item < items + count; item++)
        if (item->outcome == LL_STORE_DUPLICATE && copy++->outcome != LL_STORE_DONE) item->outcome = LL_STORE_MISSING;
    store_buffer_free(&copies);
    return status;
}

/* The gaps in a value may be for other processes to fill. If one of them has given up, ours is dropped too. */
static ll_status merge_if_partial(StoreConnection *connection, StoreClaim *claim, const StoreGrant *grant,
                                  ll_error *error) {
    const StoreExtent *ranges = (const StoreExtent *)claim->written.data;
    size_t count = claim->written.bytes / sizeof *ranges;
    bool kept = true;
    if ((count ? ranges->bytes : 0) != claim->value_bytes)
        LL_TRY(store_merge(connection, grant->hold, ranges, count, &kept, error));
    if (!kept) grant->item->outcome = LL_STORE_DUPLICATE; /* which is confirmed, or becomes MISSING */
    store_buffer_free(&claim->written);
    return LL_OK;
}

static ll_status publish_claims(StoreDirect *direct, StoreClaims *claims, ll_store_item *items, size_t count,
                                ll_error *error) {
    StoreConnection *connection = direct->connection;
    store_buffer_clear(&connection->grants);
    StoreGrant *grants = store_buffer_extend(&connection->grants, count * sizeof *grants);
    if (!grants) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    size_t grant_count = 0;
    ll_status status = LL_OK;
    uint64_t now_ns = monotonic_ns();
    pthread_rwlock_wrlock(&direct->lock);
    for (ll_store_item *item = items; item < items + count; item++) {
        StoreClaim *claim = store_claims_by_key(claims, item);
        if (!claim) continue;
        item->outcome = claim->hold ? LL_STORE_DONE : LL_STORE_DUPLICATE;
        claim->expiry_ns = now_ns;
        if (!claim->hold) continue;
        if ((status = store_claim_zero_unwritten(claim, connection->pool->base, connection->options, error)) != LL_OK)
            break;
        grants[grant_count++] = (StoreGrant){item, claim->hold};
        claim->hold = 0;
    }
    pthread_rwlock_unlock(&direct->lock);
    for (size_t index = 0; index < grant_count && status == LL_OK; index++)
        status = merge_if_partial(connection, store_claims_by_key(claims, grants[index].item), &grants[index], error);
    connection->broken = status != LL_OK; /* nothing else would end the holds that have left their claims */
    LL_TRY(status);
    LL_TRY(store_end_holds(connection, STORE_COMMIT, grants, grant_count, error));
    return confirm_duplicates(connection, items, count, error);
}

typedef ll_status Ending(StoreDirect *direct, StoreClaims *claims, ll_store_item *items, size_t count, ll_error *error);

static ll_status end_claims(ll_store *store, Ending *end, StoreClaims *claims, ll_store_item *items, size_t count,
                            ll_error *error) {
    LL_TRY(store_check_batch(items, count, true, error));
    for (size_t index = 0; index < count; index++) items[index].outcome = LL_STORE_NOT_HELD;
    LL_TRY(begin_request(store, error));
    return end_request(store, store->direct.connection ? end(&store->direct, claims, items, count, error) : LL_OK);
}

ll_status ll_store_publish(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return end_claims(store, publish_claims, &store->direct.reservations, items, count, error);
}

ll_status ll_store_discard(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return end_claims(store, release_claims, &store->direct.reservations, items, count, error);
}

ll_status ll_store_release(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return end_claims(store, release_claims, &store->direct.leases, items, count, error);
}

/* Sets the item's outcome, and gives the claim to copy through, if there is to be a copy. */
static StoreClaim *admit_copy(const StoreDirect *direct, ll_store_item *item, bool writes, uint64_t now_ns) {
    StoreClaim *lease = store_claims_by_address(&direct->leases, item);
    StoreClaim *reservation = lease ? NULL : store_claims_by_address(&direct->reservations, item);
    bool open = reservation && reservation->hold;
    if (!lease && !reservation)
        item->outcome = LL_STORE_NOT_HELD;
    else if (writes)
        item->outcome = open ? LL_STORE_DONE : LL_STORE_DUPLICATE;
    else
        item->outcome = open                                 ? LL_STORE_UNFINISHED
                        : lease && now_ns < lease->expiry_ns ? LL_STORE_DONE
                                                             : LL_STORE_EXPIRED;
    return item->outcome != LL_STORE_DONE ? NULL : writes ? reservation : lease;
}

static ll_status copy_claimed(ll_store *store, StoreTransfer *transfer, ll_store_item *items, size_t count,
                              ll_error *error) {
    StoreDirect *direct = &store->direct;
    bool writes = transfer->to_pool, noted = true;
    uint64_t now_ns = monotonic_ns();
    for (ll_store_item *item = items; item < items + count; item++) {
        const StoreClaim *claim = admit_copy(direct, item, writes, now_ns);
        if (claim) store_transfer_add(transfer, item, claim->extents, item->address - claim->address);
    }
    if (!direct->connection) return LL_OK;
    /* A daemon that has gone hands out no more space, so what was leased is still there to read. */
    if (writes && store_connection_lost(direct->connection))
        return store_connection_fail_lost(direct->connection, error);
    LL_TRY(store_transfer_run(transfer, direct->connection->pool, &store->options, error));
    /* A reader that was stopped in mid-copy may have outlasted its lease, and read another value's bytes. */
#ifndef __SANITIZE_THREAD__ /* which has no model of a fence */
    atomic_thread_fence(memory_order_seq_cst);
#endif
    now_ns = monotonic_ns();
    pthread_mutex_lock(&direct->ranges_lock);
    for (ll_store_item *item = items; item < items + count; item++) {
        StoreClaim *claim = item->outcome == LL_STORE_DONE ? admit_copy(direct, item, writes, now_ns) : NULL;
        if (claim && writes)
            noted &= store_claim_note_written(claim, item->address - claim->address, item->value_bytes);
    }
    pthread_mutex_unlock(&direct->ranges_lock);
    return noted ? LL_OK : ll_fail(error, LL_NO_MEMORY, "out of memory");
}

static ll_status copy_directly(ll_store *store, ll_store_item *items, size_t count, bool writes, ll_error *error) {
    if (count && !items) return ll_fail(error, LL_INVALID, "the batch has no items");
    LL_TRY(enter(error));
    StoreTransfer transfer;
    ll_status status = store_transfer_begin(&transfer, items, count, writes, error);
    if (status == LL_OK) {
        pthread_rwlock_rdlock(&store->direct.lock);
        status = copy_claimed(store, &transfer, items, count, error);
        pthread_rwlock_unlock(&store->direct.lock);
    }
    store_transfer_end(&transfer);
    in_call = false;
    return status;
}

ll_status ll_store_write(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return copy_directly(store, items, count, true, error);
}

ll_status ll_store_read(ll_store *store, ll_store_item *items, size_t count, ll_error *error) {
    return copy_directly(store, items, count, false, error);
}
