/* Asks the daemon about a batch of items. */
#pragma once

#include "store/client/connection.h"

/* One item's answer. The extents are good until the connection's next exchange. */
typedef struct {
    ll_store_item *item;
    uint32_t hold; /* or 0 */
    size_t extent_count;
    const StoreExtent *extents;
} StoreGrant;

typedef struct StoreBatch {
    StoreOp op;
    uint16_t flags;
    uint32_t argument;
    bool sized; /* sends each item's `value_bytes` */
    ll_store_item *items;
    size_t count;
    /* Given each round's answers, unless it is null. It must see to the holds among them, even if it fails. */
    ll_status (*use)(const struct StoreBatch *batch, StoreConnection *connection, StoreGrant *grants, size_t count,
                     ll_error *error);
    void *context;
    ll_store_placement placement; /* of what a reserve leads to */
} StoreBatch;

ll_status store_check_batch(const ll_store_item *items, size_t count, bool keyed, ll_error *error);

/* One round, unless the pool is taken up by copies in progress: then the items that found no room are asked about
 * again, for as long as others get through and for a moment more. */
ll_status store_run_batch(const StoreBatch *batch, StoreConnection *connection, ll_error *error);

/* Tells the daemon which ranges of a reserved value were written. Unless `*kept`, the hold has ended. */
ll_status store_merge(StoreConnection *connection, uint32_t hold, const StoreExtent *ranges, size_t count, bool *kept,
                      ll_error *error);

/* Sends the holds of those grants whose outcome is DONE. A commit updates their outcomes. */
ll_status store_end_holds(StoreConnection *connection, StoreOp op, const StoreGrant *grants, size_t count,
                          ll_error *error);
