#include "store/client/claims.h"

#include <search.h>
#include <stdlib.h>

#include "base/error.h"
#include "store/client/copy/transfer.h"
#include "store/client/interruption.h"

static int compare_keys(const void *left, const void *right) {
    const StoreClaim *first = left, *second = right;
    if (first->key_bytes != second->key_bytes) return first->key_bytes < second->key_bytes ? -1 : 1;
    return memcmp(first->key, second->key, first->key_bytes);
}

/* Ranges that touch are equal. Those of one host's values never do. */
static int compare_ranges(const void *left, const void *right) {
    const StoreClaim *first = left, *second = right;
    return (first->address > second->address + second->value_bytes) -
           (first->address + first->value_bytes < second->address);
}

void store_claims_init(StoreClaims *claims) {
    *claims = (StoreClaims){0};
    list_init(&claims->all);
}

void store_claims_clear(StoreClaims *claims) {
    LIST_EACH(link, &claims->all) store_claims_remove(claims, LIST_MEMBER(link, StoreClaim, link));
}

StoreClaim *store_claims_add(StoreClaims *claims, const ll_store_item *item, const StoreExtent *extents,
                             size_t extent_count) {
    StoreClaim *claim = malloc(sizeof *claim + extent_count * sizeof *extents + item->key_bytes);
    if (!claim) return NULL;
    char *key = (char *)(claim->extents + extent_count);
    *claim = (StoreClaim){
        .key = key, .key_bytes = item->key_bytes, .address = item->address, .value_bytes = item->value_bytes};
    memcpy(claim->extents, extents, extent_count * sizeof *extents);
    memcpy(key, item->key, item->key_bytes);
    if (tfind(claim, &claims->by_address, compare_ranges)) { /* two hosts' may, once in 10^11 pairs or so */
        free(claim);
        return NULL;
    }
    list_append(&claims->all, &claim->link);
    if (tsearch(claim, &claims->by_key, compare_keys) && tsearch(claim, &claims->by_address, compare_ranges))
        return claim;
    store_claims_remove(claims, claim);
    return NULL;
}

void store_claims_remove(StoreClaims *claims, StoreClaim *claim) {
    tdelete(claim, &claims->by_key, compare_keys);
    tdelete(claim, &claims->by_address, compare_ranges);
    list_remove(&claim->link);
    store_buffer_free(&claim->written);
    free(claim);
}

StoreClaim *store_claims_by_key(const StoreClaims *claims, const ll_store_item *item) {
    StoreClaim **found =
        tfind(&(StoreClaim){.key = item->key, .key_bytes = item->key_bytes}, &claims->by_key, compare_keys);
    return found ? *found : NULL;
}

StoreClaim *store_claims_by_address(const StoreClaims *claims, const ll_store_item *item) {
    StoreClaim **found = tfind(&(StoreClaim){.address = item->address}, &claims->by_address, compare_ranges);
    return found && item->value_bytes <= (*found)->address + (*found)->value_bytes - item->address ? *found : NULL;
}

bool store_claim_note_written(StoreClaim *claim, uint64_t offset, uint64_t bytes) {
    if (!store_buffer_reserve(&claim->written, sizeof(StoreExtent))) return false;
    StoreExtent *ranges = (StoreExtent *)claim->written.data;
    size_t count = claim->written.bytes / sizeof *ranges, after = count;
    uint64_t end = offset + bytes;
    while (after && ranges[after - 1].offset > end) after--;
    size_t first = after; /* those from `first` to `after` touch the new range, and merge with it */
    while (first && ranges[first - 1].offset + ranges[first - 1].bytes >= offset) first--;
    if (first < after && ranges[first].offset < offset) offset = ranges[first].offset;
    if (first < after && ranges[after - 1].offset + ranges[after - 1].bytes > end)
        end = ranges[after - 1].offset + ranges[after - 1].bytes;
    memmove(ranges + first + 1, ranges + after, (count - after) * sizeof *ranges);
    ranges[first] = (StoreExtent){offset, end - offset};
    claim->written.bytes = (first + 1 + count - after) * sizeof *ranges;
    return true;
}

ll_status store_claim_zero_unwritten(const StoreClaim *claim, char *pool, const ll_store_options *options,
                                     ll_error *error) {
    const StoreExtent *ranges = (const StoreExtent *)claim->written.data, *extent = claim->extents;
    size_t count = claim->written.bytes / sizeof *ranges;
    uint64_t position = 0, skipped = 0;
    for (size_t index = 0; index <= count; index++) {
        StoreExtent written = index < count ? ranges[index] : (StoreExtent){claim->value_bytes, 0};
        while (position < written.offset) {
            LL_TRY(store_check_interrupt(options, error));
            uint64_t gap = written.offset - position;
            StoreExtent run =
                store_extent_take(&extent, &skipped, gap < STORE_INTERRUPT_BYTES ? gap : STORE_INTERRUPT_BYTES);
            memset(pool + run.offset, 0, run.bytes);
            position += run.bytes;
        }
        position += written.bytes;
        skipped += written.bytes;
    }
    return LL_OK;
}
