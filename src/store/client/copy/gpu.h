/* Copies between the pool and GPU memory. */
#pragma once

#include "store/client/copy/locate.h"
#include "store/client/copy/span.h"
#include "store/client/pool.h"

/* The GPU allocation around an address. Never starts CUDA: that would stop the process from using it after a fork. */
bool store_gpu_region(uintptr_t address, StoreRegion *region);

/* Moves those of the spans that are on `device`, after the work already queued on its default stream. Whatever the
 * status, nothing is still being copied when it returns. */
ll_status store_gpu_copy(StorePool *pool, int device, const StoreSpan *spans, size_t count, bool to_pool,
                         const ll_store_options *options, ll_error *error);
void store_gpu_unpin(StorePool *pool);
