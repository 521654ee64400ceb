/* A handle's reservations, or its leases, by key and by address. No locks here. */
#pragma once

#include "store/protocol/list.h"
#include "store/protocol/messages.h"

typedef struct {
    Link link;
    const char *key;
    size_t key_bytes;
    uint64_t address, value_bytes, expiry_ns;
    uint32_t hold;       /* 0 for a reservation whose key has a value by now: writes to it are skipped */
    StoreBuffer written; /* StoreExtents within the value, in order and apart */
    StoreExtent extents[];
} StoreClaim;

typedef struct {
    Link all;
    void *by_key, *by_address;
} StoreClaims;

void store_claims_init(StoreClaims *claims);
void store_claims_clear(StoreClaims *claims);
/* Takes the item's key, address and size. The key must have no claim yet. Null without memory, or if
 * the address is taken. */
StoreClaim *store_claims_add(StoreClaims *claims, const ll_store_item *item, const StoreExtent *extents,
                             size_t extent_count);
void store_claims_remove(StoreClaims *claims, StoreClaim *claim);

StoreClaim *store_claims_by_key(const StoreClaims *claims, const ll_store_item *item);
/* The one that holds all the item's `value_bytes` from its `address` on. */
StoreClaim *store_claims_by_address(const StoreClaims *claims, const ll_store_item *item);

bool store_claim_note_written(StoreClaim *claim, uint64_t offset, uint64_t bytes);
/* The space held another value before, which must not show through. */
ll_status store_claim_zero_unwritten(const StoreClaim *claim, char *pool, const ll_store_options *options,
                                     ll_error *error);
