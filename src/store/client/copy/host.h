#pragma once

#include "store/client/copy/span.h"
#include "store/client/pool.h"

/* Moves those of the spans that are in host memory, which come to `bytes`, on up to the options' `copy_threads`. */
ll_status store_host_copy(StorePool *pool, const StoreSpan *spans, size_t count, uint64_t bytes, bool to_pool,
                          const ll_store_options *options, ll_error *error);
