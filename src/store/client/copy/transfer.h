/* Moves a batch's pieces to or from the pool, wherever each of them is. */
#pragma once

#include "store/client/pool.h"

typedef struct {
    bool to_pool, uses_gpu;
    const ll_store_item *items;
    StoreBuffer first_pieces; /* a size_t for each item: its place among... */
    StoreBuffer devices;      /* ...these, a signed char for each piece */
    StoreBuffer spans;
} StoreTransfer;

/* Checks every piece, and sets each item's `value_bytes` to their sum. Call store_transfer_end even if this fails. */
ll_status store_transfer_begin(StoreTransfer *transfer, ll_store_item *items, size_t count, bool to_pool,
                               ll_error *error);
void store_transfer_end(StoreTransfer *transfer);

/* Plans to pair an item's pieces with the extents, from `skipped` bytes into them. They must be long enough. */
void store_transfer_add(StoreTransfer *transfer, const ll_store_item *item, const StoreExtent *extents,
                        uint64_t skipped);
/* The same for host memory that the library itself has been given. */
void store_transfer_add_host(StoreTransfer *transfer, ll_store_piece piece, const StoreExtent *extents);
/* Carries out the plan, and forgets it. */
ll_status store_transfer_run(StoreTransfer *transfer, StorePool *pool, const ll_store_options *options,
                             ll_error *error);

/* The next run of at most `bytes` in the pool, for a walk over extents that is `*skipped` bytes into `**extent`. */
StoreExtent store_extent_take(const StoreExtent **extent, uint64_t *skipped, uint64_t bytes);
