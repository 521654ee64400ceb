#include "store/client/copy/transfer.h"

#include "base/error.h"
#include "store/client/copy/gpu.h"
#include "store/client/copy/host.h"

enum { MAX_SPAN_BYTES = 2 << 20 }; /* so that threads can share a large piece */

ll_status store_transfer_begin(StoreTransfer *transfer, ll_store_item *items, size_t count, bool to_pool,
                               ll_error *error) {
    *transfer = (StoreTransfer){.to_pool = to_pool, .items = items};
    StoreLocator locator;
    store_locator_init(&locator, !to_pool);
    for (size_t index = 0; index < count; index++) {
        ll_store_item *item = &items[index];
        if (item->piece_count && !item->pieces) return ll_fail(error, LL_INVALID, "item %zu has no pieces", index);
        store_buffer_append(&transfer->first_pieces, &transfer->devices.bytes, sizeof(size_t));
        signed char *devices = store_buffer_extend(&transfer->devices, item->piece_count);
        if (!devices || transfer->first_pieces.failed) return ll_fail(error, LL_NO_MEMORY, "out of memory");
        item->value_bytes = 0;
        for (size_t piece = 0; piece < item->piece_count; piece++) {
            if (item->pieces[piece].bytes > LL_STORE_MAX_VALUE_BYTES - item->value_bytes)
                return ll_fail(error, LL_INVALID, "value %zu is larger than the limit of 1 TiB", index);
            int device = STORE_HOST;
            LL_TRY(store_locate(&locator, item->pieces[piece], &device, error));
            devices[piece] = (signed char)device;
            transfer->uses_gpu |= device != STORE_HOST;
            item->value_bytes += item->pieces[piece].bytes;
        }
    }
    return LL_OK;
}

void store_transfer_end(StoreTransfer *transfer) {
    store_buffer_free(&transfer->first_pieces);
    store_buffer_free(&transfer->devices);
    store_buffer_free(&transfer->spans);
}

StoreExtent store_extent_take(const StoreExtent **extent, uint64_t *skipped, uint64_t bytes) {
    for (; *skipped >= (*extent)->bytes; ++*extent) *skipped -= (*extent)->bytes;
    uint64_t left = (*extent)->bytes - *skipped;
    StoreExtent run = {(*extent)->offset + *skipped, bytes < left ? bytes : left};
    *skipped += run.bytes;
    return run;
}

static void add_piece(StoreTransfer *transfer, ll_store_piece piece, int device, const StoreExtent **extent,
                      uint64_t *skipped) {
    for (size_t done = 0; done < piece.bytes;) {
        StoreExtent run = store_extent_take(extent, skipped,
                                            piece.bytes - done < MAX_SPAN_BYTES ? piece.bytes - done : MAX_SPAN_BYTES);
        StoreSpan span = {run.offset, (char *)piece.start + done, (uint32_t)run.bytes, device};
        store_buffer_append(&transfer->spans, &span, sizeof span);
        done += run.bytes;
    }
}

void store_transfer_add(StoreTransfer *transfer, const ll_store_item *item, const StoreExtent *extents,
                        uint64_t skipped) {
    size_t first = ((const size_t *)transfer->first_pieces.data)[item - transfer->items];
    const signed char *devices = (const signed char *)transfer->devices.data + first;
    for (size_t piece = 0; piece < item->piece_count; piece++)
        add_piece(transfer, item->pieces[piece], devices[piece], &extents, &skipped);
}

void store_transfer_add_host(StoreTransfer *transfer, ll_store_piece piece, const StoreExtent *extents) {
    add_piece(transfer, piece, STORE_HOST, &extents, &(uint64_t){0});
}

ll_status store_transfer_run(StoreTransfer *transfer, StorePool *pool, const ll_store_options *options,
                             ll_error *error) {
    if (transfer->spans.failed) return ll_fail(error, LL_NO_MEMORY, "out of memory");
    const StoreSpan *spans = (const StoreSpan *)transfer->spans.data;
    size_t count = transfer->spans.bytes / sizeof *spans;
    transfer->spans.bytes = 0;
    uint64_t host_bytes = 0, gpus = 0;
    for (size_t index = 0; index < count; index++) {
        if (spans[index].device == STORE_HOST)
            host_bytes += spans[index].bytes;
        else
            gpus |= UINT64_C(1) << spans[index].device;
    }
    for (; gpus; gpus &= gpus - 1)
        LL_TRY(store_gpu_copy(pool, __builtin_ctzll(gpus), spans, count, transfer->to_pool, options, error));
    return host_bytes ? store_host_copy(pool, spans, count, host_bytes, transfer->to_pool, options, error) : LL_OK;
}
